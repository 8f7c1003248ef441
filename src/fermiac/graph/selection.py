"""Follows an axis back through a graph, so that positions along it can be picked before any work is done."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fermiac.graph.node import Array, Node, Shape, as_node
from fermiac.graph.ops.elementwise import apply
from fermiac.graph.ops.linalg import matmul
from fermiac.graph.ops.structure import PLACE, SLICE, WHOLE, gather, take_window, window_slices
from fermiac.graph.ops.views import VIEW, view

_DEEPEST = 60  # operations to go back through, which bounds the recursion

Axes = list[int | None]  # each argument's own axis, or None for one that is the same all along it


def _aligned(node: Node, axis: int) -> Axes:
    own = [axis - node.ndim + arg.ndim for arg in node.args]
    return [i if i >= 0 and arg.shape[i] > 1 else None for i, arg in zip(own, node.args, strict=True)]


def _gather(node: Node, axis: int) -> Axes:
    count, rank = len(node.args) - 1, node.args[1].ndim
    return [None, *[axis] * count] if axis < rank else [axis - rank + count, *[None] * count]


def _matmul(node: Node, axis: int) -> Axes:
    left, right = _aligned(node, axis)
    return [None if axis == node.ndim - 1 else left, None if axis == node.ndim - 2 else right]


def _reduction(node: Node, axis: int) -> Axes:
    return [[i for i in range(node.args[0].ndim) if i not in node.param][axis]]


def _windows(node: Node, axis: int) -> Axes | None:
    pairs = zip(node.args, node.param if node.op.name == "place" else [node.param], strict=True)
    whole = all(window[axis] == WHOLE and arg.shape[axis] == node.shape[axis] for arg, window in pairs)
    return [axis] * len(node.args) if whole else None


_ARGUMENT_AXES: dict[str, Callable[[Node, int], Axes | None]] = {
    "data": lambda node, axis: [],
    "view": lambda node, axis: [node.param[axis]],
    "gather": _gather,
    "matmul": _matmul,
    "sum": _reduction,
    "max": _reduction,
    "slice": _windows,
    "place": _windows,
}


def argument_axes(node: Node, axis: int) -> Axes | None:
    """Where an axis of a node comes from, or None if the node mixes the positions along it."""
    rule = _aligned if node.op.elementwise else _ARGUMENT_AXES.get(node.op.name)
    return rule(node, axis) if rule else None


#: What `narrowed` goes back through besides elementwise operations, each built anew from its arguments.
_BUILDERS: dict[str, Callable[[Node, list[Node], Shape], Node]] = {
    "view": lambda node, args, shape: view(args[0], node.param, shape),
    "matmul": lambda node, args, shape: as_node(matmul(*args)),
    "gather": lambda node, args, shape: gather(args[0], args[1:]),
}


def _is_joined(x: Node) -> bool:
    return (x.args[0] if x.op is VIEW else x).op is PLACE


def _sole_part(joined: Node, positions: Any, axis: int) -> Node | None:
    """The array that was joined to others at just these positions, if there is one."""
    wanted, hits = [range(n) for n in joined.shape], []
    picked = set(np.ravel(positions).tolist())
    for part, window in zip(joined.args, joined.param, strict=True):
        spans = [line[span] for line, span in zip(wanted, window_slices(window, part.shape), strict=True)]
        hits += [] if picked.isdisjoint(spans[axis]) else [(part, spans)]
    wanted[axis] = positions
    return hits[0][0] if len(hits) == 1 and all(map(np.array_equal, hits[0][1], wanted)) else None


def narrowed(x: Array, positions: Any, axis: int) -> Array:
    """`np.take(x, positions, axis)`, for a negative axis. An axis that only broadcasts stays as it is."""
    if np.ndim(x) < -axis or x.shape[axis] == 1:
        return x
    done: dict[tuple[int, int], Node] = {}

    def visit(node: Node, axis: int, depth: int) -> Node:
        if (id(node), axis) not in done:
            done[id(node), axis] = picked(node, axis, depth)
        return done[id(node), axis]

    def picked(node: Node, axis: int, depth: int) -> Node:
        shape = (*node.shape[:axis], len(positions), *node.shape[axis + 1 :])
        if node.op is PLACE and (part := _sole_part(node, positions, axis)) is not None:
            return part
        if node.op is SLICE and _is_joined(whole := node.args[0]) and whole.shape[axis] > 1:
            start, step = node.param[axis]
            taken = narrowed(whole, start + step * np.arange(node.shape[axis])[positions], axis - node.ndim)
            window = tuple(WHOLE if i == axis else part for i, part in enumerate(node.param))
            return take_window(taken, window, shape)
        passable = depth < _DEEPEST and (node.op.elementwise or node.op.name in _BUILDERS)
        if not passable or (axes := argument_axes(node, axis)) is None:
            return as_node(np.take(node, positions, axis))
        args = [
            arg if i is None else visit(arg, i, depth + 1) for arg, i in zip(node.args, axes, strict=True)
        ]
        return (
            apply(node.op.name, *args) if node.op.elementwise else _BUILDERS[node.op.name](node, args, shape)
        )

    return visit(x, x.ndim + axis, 0) if isinstance(x, Node) else np.take(x, positions, axis)
