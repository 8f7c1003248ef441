"""Reverse-mode automatic differentiation, from graph to graph.

The chain rule would give NaN for 0 times infinity, or times NaN, in three cases where the true term is 0:

- A cotangent of 0 from a branch or an element that went unused. Nodes behind such an op are *masked*.
- A cotangent of 0 from a function that is flat at infinity, as in `exp(s * log(0))`. The nodes that may be
  infinite behind it are *saturated*.
- A *steep* function of something that stays at 0, such as the root of a point's distance from itself.

Masked nodes test the cotangent. The others take an infinite slope for 0.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from fermiac.graph.conversion import as_node
from fermiac.graph.node import Node, literal
from fermiac.graph.op import Shape
from fermiac.graph.ops.elementwise import ADD, apply, where, zeros
from fermiac.graph.ops.outputs import ITEM, outputs_of
from fermiac.graph.ops.structure import PLACE, place, reduce_sum
from fermiac.graph.ops.views import broadcast_shapes, broadcast_to, unbroadcast, view
from fermiac.graph.singularities import INFINITE, Singularities
from fermiac.graph.traverse import toposort


class Guards(NamedTuple):
    """What the derivative of a node must allow for."""

    singularities: Singularities
    masked: bool = False
    saturated: bool = False

    def inside(self, loop: Node, inputs: Sequence[Node]) -> "Guards":
        """The guards for the results of a loop's body, or of a copy of the body that has these inputs."""
        saturated = self.singularities[loop] is INFINITE  # by a later step, if by nothing else
        return Guards(self.singularities.inside(loop, inputs), self.masked, saturated)


def gradient(output: Node, inputs: Sequence[Node], known: Singularities | None = None) -> list[Node]:
    """The derivatives of a scalar. Where variables stand for data, `known` says what those may hold."""
    return pull_back([(output, literal(1))], inputs, Guards(known or Singularities()))


def pull_back(seeds: Iterable[tuple[Node, Node]], inputs: Sequence[Node], guards: Guards) -> list[Node]:
    """The cotangents of `inputs`, given those of some outputs: a vector-Jacobian product."""
    parts: defaultdict[Node, list[Any]] = defaultdict(list)
    for output, seed in seeds:
        parts[output].append(seed)
    leaves, known = set(inputs), guards.singularities
    order = toposort(parts, leaves)
    known.extend(order)
    live = set(leaves)
    for node in order:
        if node.op.differentiable and node.kind == "real" and not live.isdisjoint(node.args):
            live.add(node)
    masked = set(parts if guards.masked else ())
    saturated = {node for node in parts if guards.saturated and known[node] is INFINITE}
    for node in reversed(order):
        if node in leaves or node not in live or node not in parts:
            continue
        wanted = [i for i, arg in enumerate(node.args) if arg in live]
        own = Guards(known, node in masked, node in saturated)
        for i, part in zip(wanted, _back(node, parts.pop(node), wanted, own), strict=True):
            if part is None:
                continue
            parts[arg := node.args[i]].append(part)
            if node.op.finite:
                continue
            if own.masked or node.op.masks(node):
                masked.add(arg)
            if known[arg] is INFINITE and (own.saturated or not _is_affine_in(node, i)):
                saturated.add(arg)
    return [total(parts[node]) if parts[node] else zeros(node.shape) for node in inputs]


def _is_affine_in(node: Node, position: int) -> bool:
    return node.op.affine([i == position for i in range(len(node.args))])


def _back(node: Node, parts: list[Any], wanted: list[int], guards: Guards) -> Sequence[Any]:
    if node.op.outputs:
        outputs = enumerate(outputs_of(node))
        parts = [total([g for j, g in parts if j == i] or [zeros(x.shape)]) for i, x in outputs]
    if node.op.pullback:
        return node.op.pullback(node, parts, wanted, guards)
    g = total(parts)
    results = [_derivative(node, g, i, guards) for i in wanted]
    if node.op is ITEM:
        return results
    return [
        None if part is None else _sum_to(as_node(part), node.args[i].shape, node)
        for i, part in zip(wanted, results, strict=True)
    ]


def _derivative(node: Node, g: Node, position: int, guards: Guards) -> Any:
    op, known = node.op, guards.singularities
    assert op.derivative
    careful = guards.masked or (guards.saturated and not op.elementwise)
    part = (op.masked_derivative if careful and op.masked_derivative else op.derivative)(node, g, position)
    steep = op.steep and known.may_rest_at_zero(node.args[position])
    if part is not None and op.elementwise and (steep or (guards.saturated and not guards.masked)):
        slope = as_node(op.derivative(node, literal(1), position))
        if steep or known.may_be_infinite(slope):
            infinite = abs(slope) == math.inf
            # As a product with the cotangent, the step of a loop's derivative stays linear.
            return where(infinite, 0, part) if guards.masked else g * where(infinite, 0, slope)
    return part


def _sum_to(g: Node, shape: Shape, consumer: Node) -> Node:
    """Undo the broadcast of an argument of this shape."""
    if consumer.op.elementwise:
        g = broadcast_to(g, broadcast_shapes(g.shape, consumer.shape))
    if g.shape == shape:
        return g
    extra = g.ndim - len(shape)
    summed = reduce_sum(g, tuple(i for i in range(g.ndim) if i < extra or shape[i - extra] == 1))
    kept = iter(range(summed.ndim))
    return view(summed, [None if n == 1 else next(kept) for n in shape])


def total(parts: Sequence[Node]) -> Node:
    """The sum of cotangents. Those of slices share one array, so that n slices do not cost n squared."""
    placed = [part for part in parts if part.op is PLACE]
    if len(placed) > 1:
        pieces = [piece for part in placed for piece in part.args]
        merged = place(pieces, [window for part in placed for window in part.param], placed[0].shape)
        parts = [merged, *(part for part in parts if part.op is not PLACE)]
    return reduce(lambda a, b: apply(ADD, a, b), sorted(parts, key=lambda part: unbroadcast(part).size))
