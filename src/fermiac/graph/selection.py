"""Selects positions along an axis as early in a graph as possible, so that no other is computed."""

from typing import Any, TypeVar

import numpy as np

from fermiac.graph.conversion import as_node
from fermiac.graph.node import Array, Node
from fermiac.graph.ops.structure import PLACE, SLICE, WHOLE, take_window, window_slices
from fermiac.graph.ops.views import VIEW

A = TypeVar("A", Node, Array)

DEEPEST = 60  # operations to go back through, which bounds the recursion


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


def narrowed(x: A, positions: Any, axis: int) -> A:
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
        if depth >= DEEPEST or not node.op.rebuild or (axes := node.op.axes(node, axis)) is None:
            return as_node(np.take(node, positions, axis))
        args = [
            arg if i is None else visit(arg, i, depth + 1) for arg, i in zip(node.args, axes, strict=True)
        ]
        return as_node(node.op.rebuild(node, args, shape))

    return visit(x, x.ndim + axis, 0) if isinstance(x, Node) else np.take(x, positions, axis)
