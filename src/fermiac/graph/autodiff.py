"""Reverse-mode differentiation, from graph to graph."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any

from fermiac.graph.node import LITERAL, VARIABLE, Node, Shape, as_node, literal
from fermiac.graph.ops.elementwise import apply, where, zeros
from fermiac.graph.ops.structure import PLACE, SLICE, place, reduce_sum
from fermiac.graph.ops.views import VIEW, broadcast_shapes, broadcast_to, narrow, view
from fermiac.graph.traverse import toposort

_LINEAR = {"add", "subtract", "negative", "absolute", "where", "maximum", "minimum"}
_FACTORISATIONS = {"cholesky", "solve_triangular", "solve", "slogdet"}


def gradient(output: Node, inputs: Sequence[Node]) -> list[Node]:
    """The derivatives of a scalar. A branch that was not taken contributes exactly 0, even if it is NaN."""
    return pull_back([(output, literal(1))], inputs)


def pull_back(seeds: Iterable[tuple[Node, Node]], inputs: Sequence[Node], masked: bool = False) -> list[Node]:
    """The cotangents of `inputs`, given those of some outputs. `masked` says that these may hold zeros."""
    parts: defaultdict[Node, list[Any]] = defaultdict(list)
    for output, seed in seeds:
        parts[output].append(seed)
    leaves = set(inputs)
    order = toposort(parts, leaves)
    live = set(leaves)
    for node in order:
        if node.op.derivative and node.kind == "real" and not live.isdisjoint(node.args):
            live.add(node)
    guarded = set(parts) if masked else set()
    for node in reversed(order):
        if node in leaves or node not in live or node not in parts:
            continue
        wanted = [i for i, arg in enumerate(node.args) if arg in live]
        for i, part in zip(wanted, _back(node, parts.pop(node), wanted, node in guarded), strict=True):
            if part is not None:
                parts[node.args[i]].append(part)
                if node in guarded or _masks(node):
                    guarded.add(node.args[i])
    return [total(parts[node]) if parts[node] else zeros(node.shape) for node in inputs]


def _masks(node: Node) -> bool:
    """Every row of a recurrence is used by the next, so a slice that reaches its end hides nothing."""
    if (
        node.op is SLICE
        and (history := node.args[0]).op.name in ("item", "linear")
        and node.shape[1:] == history.shape[1:]
    ):
        start, step = node.param[0]
        ends = start, start + step * (len(node) - 1)
        reverse = history.param if history.op.name == "linear" else history.args[0].param.reverse
        return bool(min(ends) > 1 if reverse else max(ends) < len(history) - 2)
    return node.op.masks


def _back(node: Node, parts: list[Any], wanted: list[int], guarded: bool) -> list[Any]:
    assert node.op.derivative
    if node.op.name in ("recur", "linear"):  # they find all their cotangents in one pass
        return list(node.op.derivative(node, parts, wanted, guarded))
    g = total(parts)
    if node.op.name == "item":
        return [node.op.derivative(node, g, 0)]
    rule = _guarded_derivative if guarded else node.op.derivative
    results = [rule(node, g, i) for i in wanted]
    return [
        None if part is None else _sum_to(as_node(part), node.args[i].shape, node)
        for i, part in zip(wanted, results, strict=True)
    ]


def _guarded_derivative(node: Node, g: Node, position: int) -> Any:
    """The derivative rule, made to give 0 where g is 0 whatever the node's arguments are."""
    rule = node.op.derivative
    assert rule
    if node.op.name == "matmul":  # an entry that is not finite has spoilt the value, unless it went unused
        node = Node(node.op, tuple(map(finite, node.args)), node.param, node.shape, node.kind)
    part = rule(node, g, position)
    if node.op.name in _FACTORISATIONS:
        unused = (g == 0).all(tuple(range(node.args[0].ndim - 2, g.ndim)))
        return where(unused[..., None, None], 0, part)
    return (
        where(g == 0, 0, part) if part is not None and node.op.elementwise and not _is_linear(node) else part
    )


def finite(x: Node) -> Any:
    source = x
    while source.op in (VIEW, SLICE):
        source = source.args[0]
    return x if source.op is VARIABLE else where(abs(x) < math.inf, x, 0)


def _is_linear(node: Node) -> bool:
    if node.op.name == "multiply":
        return any(arg.op is LITERAL and abs(arg.param) <= 2 for arg in node.args)
    return node.op.name in _LINEAR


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
    return reduce(lambda a, b: apply("add", a, b), sorted(parts, key=lambda part: narrow(part).size))
