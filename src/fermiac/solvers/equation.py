"""The right side of a differential equation, cut off from the model around it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fermiac.compiler.lowering import LOWERINGS, Inline
from fermiac.compiler.lowerings.structure import first_argument
from fermiac.compiler.program import fingerprint
from fermiac.graph import Node, as_node, depends, substitute, toposort, variable, variables, vmap
from fermiac.graph.node import DATA, LITERAL, make
from fermiac.graph.op import Cost, Op
from fermiac.graph.ops.elementwise import as_number
from fermiac.graph.ops.structure import join
from fermiac.graph.ops.views import expand
from fermiac.graph.singularities import ZERO, Regularity, Singularities
from fermiac.graph.traverse import dependents
from fermiac.solvers.functions import jacobian

_LARGE = 1000  # elements, beyond which data are not copied for each system


def _stage(y: Node) -> Node:
    """A state within a step. Only accepted steps are differentiated, and their states are finite."""
    return make(_STAGE, [y], None, y.shape)


_STAGE = Op(
    "stage",
    lambda node, y: y,
    lambda node, g, _: g,
    lambda node, size, y: _stage(y),
    cost=Cost.FREE,
    finite=True,
)
LOWERINGS[_STAGE] = Inline(first_argument)


class Equation:
    """The `rate` of a flat state `y` at time `t`, given `parameters`. Those that compile alike are equal."""

    def __init__(self, t: Node, y: Node, parameters: Mapping[Node, Regularity], rate: Node) -> None:
        self.t, self.y, self.parameters, self.rate = t, y, list(parameters), rate
        self._regularities = dict(parameters)
        self._key = fingerprint([t, y, *parameters], [rate]), tuple(parameters.values())
        self._hash = hash(self._key)
        self.has_time = depends(rate, t)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Equation) and self._key == other._key

    def singularities(self) -> Singularities:
        """Time and state often start at 0."""
        return Singularities({self.t: ZERO, self.y: ZERO, **self._regularities})

    def at(self, t: Node, y: Node) -> Node:
        return substitute([self.rate], {self.t: t, self.y: _stage(y)})[0]

    def slopes(self, t: Node, y: Node) -> list[Node]:
        """The derivatives of the rate by the time and by the state."""
        return substitute(self._slopes, {self.t: t, self.y: _stage(y)})

    @cached_property
    def _slopes(self) -> list[Node]:
        return [jacobian(self.rate, x, self.singularities()) for x in (self.t, self.y)]


def cut_out(t: Node, y: Node, rate: Node, rows: Mapping[Node, Node], count: int) -> tuple[Equation, Node]:
    """An equation, and a row of its parameters for each of `count` systems.

    `rows` has the values of the variables that differ by system. Whatever depends on neither time nor state
    is computed once, outside. Data stay inside, except where f holds no latent: a loop over plain numbers
    then needs no new machine code.
    """
    order = toposort([rate])
    inside = dependents(order, [t, y]) | {node for node in order if node.kind == "index"}
    free = set(variables([rate])) - {t, y}
    plain = not variables([rows.get(x, x) for x in free])
    varying = dependents(order, free) | {x for x in order if plain and x.op is DATA and x.size <= _LARGE}
    edge = [*(arg for node in order if node in inside for arg in node.args), rate]
    outside = [x for x in dict.fromkeys(edge) if x in varying and x not in inside and x.op is not LITERAL]
    values, known = vmap(outside, rows, count), Singularities()
    known.extend(toposort(values))
    inner = {node: variable(node.shape, node.kind) for node in outside}
    parameters = {inner[node]: known[value] for node, value in zip(outside, values, strict=True)}
    return Equation(t, y, parameters, substitute([rate], inner)[0]), _side_by_side(values, count)


def _side_by_side(values: Sequence[Node], count: int) -> Node:
    """No array in a graph is empty, so an equation without parameters gets one."""
    columns: list[Any] = [as_number(x).reshape(count, -1) for x in values] or [
        expand(as_node(np.zeros(1)), count)
    ]
    return join(columns, 1)
