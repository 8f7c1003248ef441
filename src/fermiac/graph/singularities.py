"""Which nodes may hold exact zeros or infinities, judged from the graph's structure.

Data often do: a dose of 0, or the distance from a point to itself. A latent does so only by chance.
Derivatives are guarded only where this analysis finds a need, so that all others run at full speed.
"""

import math
from collections.abc import Iterable, Sequence
from enum import IntEnum

import numpy as np

from fermiac.graph.node import Node, is_constant
from fermiac.graph.ops.elementwise import ADD, source_of
from fermiac.graph.traverse import toposort


class Regularity(IntEnum):
    """The worst that a node may hold."""

    INFINITE = 0
    ZERO = 1
    #: It is 0 only by chance.
    NONZERO = 2
    #: It takes any given value only by chance. So does one number that is computed from such nodes alone.
    GENERIC = 3


INFINITE, ZERO, NONZERO, GENERIC = Regularity


@np.errstate(all="ignore")
def regularity_of(constant: Node, zeros_matter: bool = True) -> Regularity:
    """A matrix is taken to hold zeros, which spares a pass over it. NaN counts as infinite."""
    if not math.isfinite(constant.param.sum() if constant.shape else constant.param):
        return INFINITE
    is_vector = constant.size == max(constant.shape, default=1)
    return GENERIC if zeros_matter and is_vector and np.all(constant.param) else ZERO


def before_poles(order: Iterable[Node]) -> set[Node]:
    """The nodes of a graph whose zeros could make another infinite."""
    poles = (x.args if x.op.has_body else [x.args[i] for i in x.op.poles] for x in order)
    return set(toposort(arg for args in poles for arg in args))


class Singularities(dict[Node, Regularity]):
    """The regularity of each node so far. Leaves may be given theirs beforehand."""

    def extend(self, order: Iterable[Node]) -> None:
        """Judge the nodes of a sorted graph."""
        for node in order:
            if node not in self:
                self[node] = self._judge(node) if node.kind in ("real", "int") else ZERO

    def may_be_infinite(self, *nodes: Node) -> bool:
        self.extend(toposort(nodes, self))
        return any(self[node] is INFINITE for node in nodes)

    def may_rest_at_zero(self, x: Node) -> bool:
        """Whether x may be 0 with a slope of 0. An input cannot, nor can one that is added to the like."""
        terms = x.args if x.op is ADD else [x]
        return self[x] is not GENERIC or all(source_of(term).args for term in terms)

    def inside(self, loop: Node, inputs: Sequence[Node]) -> "Singularities":
        """What holds in a loop's body, or in a copy of the body that has these inputs."""
        found = Singularities(zip(inputs, (self[arg] for arg in loop.args), strict=True))
        found.update(dict.fromkeys(inputs[: len(loop.param.carries)], self.get(loop, ZERO)))
        return found

    def _judge(self, node: Node) -> Regularity:
        op, args = node.op, [self.get(arg, GENERIC) for arg in node.args]  # behind an input, all is trusted
        if not args:
            return regularity_of(node) if is_constant(node) else GENERIC if node.kind == "real" else ZERO
        if op.finite:
            return ZERO
        if INFINITE in args or any(args[i] is ZERO for i in op.poles):
            return INFINITE
        if op.has_body:
            infinite = self.inside(node, node.param.inputs).may_be_infinite(*node.param.results)
            return INFINITE if infinite else ZERO
        nonzero = op.nonzero([arg >= NONZERO for arg in args])
        cancels = not nonzero and (node.size > 1 or len(set(node.args)) < len(args))
        if min(args) is GENERIC and op.differentiable and not cancels:
            return GENERIC
        return NONZERO if nonzero else ZERO
