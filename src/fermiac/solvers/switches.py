"""The times at which the right side of a differential equation switches, as `np.where(t < 5, a, b)` does.

A step that ends there cannot leap over a pulse, and its end carries the gradient of a latent time. A smooth
function of the time counts too: a wave at each quarter turn, and a bell or a ramp where it rises.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from fermiac.graph import Node, as_node, gradient, substitute, toposort, variable
from fermiac.graph.op import Cost, Op
from fermiac.graph.ops import elementwise as ops
from fermiac.graph.traverse import dependents
from fermiac.solvers.equation import Equation

#: What passes through 0 where an op switches, or through a whole number.
_AT_ZERO: dict[Op, Callable[..., Any]] = {
    **dict.fromkeys((ops.LESS, ops.LESS_EQUAL, ops.MAXIMUM, ops.MINIMUM), np.subtract),
    ops.ABSOLUTE: np.positive,
}
_AT_WHOLE: dict[Op, Callable[..., Any]] = {
    ops.FLOOR: np.positive,
    ops.RINT: lambda x: x + 0.5,
    ops.FLOOR_DIVIDE: np.divide,
    **dict.fromkeys((ops.SIN, ops.COS), lambda x: x / (math.pi / 2)),
}


def next_switch(equation: Equation, t: Node) -> Node | None:
    """The first switch after t that depends on the time alone, or infinity. None if f has no such switch."""
    order = toposort([equation.rate])
    timed = dependents(order, [equation.t]) - dependents(order, [equation.y])
    switches = [
        node
        for node in order
        if (node.op in _AT_ZERO or node.op in _AT_WHOLE or node.op.cost is Cost.SLOW) and node in timed
        if any(arg.kind == "real" and arg in timed for arg in node.args)
    ]
    if not switches:
        return None
    first = reduce(np.minimum, [_crossing(node, equation.t) for node in switches])
    return substitute([first], {equation.t: t})[0]


def _rise(*args: Node) -> Any:
    """The exponential, the logistic function, tanh and erf have all left their flat tail by -1."""
    return args[-1] + 1


def _crossing(node: Node, t: Node) -> Any:
    """By a step of Newton's method, which is exact for a line and is otherwise repeated by the next step."""
    measure: Callable[..., Any] = (_AT_ZERO | _AT_WHOLE).get(node.op, _rise)
    level = measure(*node.args)
    slope = _slope(level, t)
    gap = np.floor(level) + (slope > 0) - level if node.op in _AT_WHOLE else -level
    time = t + gap / slope
    return np.min(np.where(time > t, time, math.inf))


def _slope(x: Node, t: Node) -> Node:
    """Forward mode, as the pullback of a pullback. Uneven weights do not cancel to a masked 0."""
    weights = variable(x.shape)
    (slope,) = gradient(gradient((weights * x).sum(), [t])[0], [weights])
    return substitute([slope], {weights: as_node(2 + np.cos(np.arange(x.size)).reshape(x.shape))})[0]
