"""The tolerances and limits of a solve, marked in the graph so that a check can tighten them."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fermiac.compiler.lowering import LOWERINGS, Inline
from fermiac.compiler.lowerings.structure import first_argument
from fermiac.graph import Node, as_node, toposort
from fermiac.graph.node import make
from fermiac.graph.op import Cost, Op, never
from fermiac.solvers.driver import ATOL, FEWEST_STEPS, MOST_STEPS, RTOL

#: Below this, the estimate of a step's error is lost in rounding.
LEAST_RTOL = 1e-14
TIGHTER = 100
_MORE_STEPS = 10  # of which the tighter tolerance takes about 3
_FEWEST = 500  # steps over the whole span, which find a narrow pulse that was leapt over

_CONTROLS = Op("controls", lambda node, x: x, folds=never, cost=Cost.FREE)
LOWERINGS[_CONTROLS] = Inline(first_argument)


def controls(most_steps: int, horizon: float, rtol: float, atol: Any, blind: bool) -> Node:
    """A `blind` solve cannot see where f switches, and so keeps its steps short."""
    fewest = min(2 * _FEWEST, most_steps // 4) if blind else 0
    values = as_node(np.array([most_steps, fewest, horizon, rtol, *atol], float))
    return make(_CONTROLS, [values], None, values.shape)


def tightened(outputs: Iterable[Node]) -> dict[Node, Node]:
    """Stricter controls for each solve that the outputs need."""
    return {node: _tighter(node.args[0].param) for node in toposort(outputs) if node.op is _CONTROLS}


def _tighter(old: Any) -> Node:
    new = old.copy()
    new[MOST_STEPS], new[FEWEST_STEPS] = _MORE_STEPS * old[MOST_STEPS] + _FEWEST, _FEWEST
    new[RTOL], new[ATOL:] = max(old[RTOL] / TIGHTER, LEAST_RTOL), old[ATOL:] / TIGHTER
    return as_node(new)
