"""Picks positions along an axis as early in the graph as it can, so that the others are never computed."""

import functools
from typing import Any

import numpy as np

from fermiac.graph.elementwise import apply
from fermiac.graph.linalg import MATMUL, matmul
from fermiac.graph.node import Array, Node, as_node
from fermiac.graph.structure import GATHER, gather
from fermiac.graph.views import VIEW, view

_DEEPEST = 60  # operations to go back through, which bounds the recursion


def narrowed(x: Array, positions: Any, axis: int) -> Array:
    """`np.take(x, positions, axis)`, for a negative axis. An axis that only broadcasts stays as it is."""

    if not isinstance(x, Node):
        return x if np.ndim(x) < -axis or x.shape[axis] == 1 else np.take(x, positions, axis)
    done: dict[tuple[int, int], Node] = {}

    def visit(node: Node, axis: int, depth: int) -> Node:
        if node.ndim < -axis or node.shape[axis] == 1:
            return node
        if (id(node), axis) not in done:
            back = functools.partial(visit, depth=depth + 1)
            moved = _through(node, axis, len(positions), back) if depth < _DEEPEST else None
            done[id(node), axis] = as_node(np.take(node, positions, axis)) if moved is None else moved
        return done[id(node), axis]

    return visit(x, axis, 0)


def _through(node: Node, axis: int, length: int, back: Any) -> Node | None:
    if node.op.elementwise:
        return apply(node.op.name, *(back(arg, axis) for arg in node.args))
    if node.op is VIEW:
        (x,), source, shape = node.args, node.param[axis], list(node.shape)
        shape[axis] = length
        return view(x if source is None else back(x, source - x.ndim), node.param, tuple(shape))
    if node.op is MATMUL and axis == -2:
        return as_node(matmul(back(node.args[0], axis), node.args[1]))
    if node.op is GATHER and (inner := axis + node.ndim - node.args[1].ndim) < 0:
        return gather(node.args[0], [back(index, inner) for index in node.args[1:]])
    return None
