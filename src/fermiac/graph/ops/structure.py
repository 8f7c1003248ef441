"""Primitives that move elements about. They come in adjoint pairs: slice and place, gather and scatter."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import NDArray

from fermiac.errors import ModelError
from fermiac.graph.conversion import as_node
from fermiac.graph.node import Node, data, is_whole, make
from fermiac.graph.op import Axes, Cost, Kind, Op, Shape, always
from fermiac.graph.ops.elementwise import EQUAL, MULTIPLY, apply, as_number, where
from fermiac.graph.ops.outputs import ITEM
from fermiac.graph.ops.views import VIEW, aligned, batched, broadcast_shapes, broadcast_to, move_axes, view

Window = tuple[tuple[int, int], ...]  # start and step along each axis
WHOLE = (0, 1)


def _number_kind(*parts: Node) -> Kind:
    return "int" if all(map(is_whole, parts)) else "real"


def reduce_sum(x: Node, axes: tuple[int, ...]) -> Node:
    x = as_number(x)
    repeats = [axis for axis in axes if x.op is VIEW and x.param[axis] is None and x.shape[axis] > 1]
    if repeats:
        once = view(x.args[0], x.param, tuple(1 if i in repeats else n for i, n in enumerate(x.shape)))
        return apply(MULTIPLY, reduce_sum(once, axes), np.int64(math.prod(x.shape[a] for a in repeats)))
    return _reduce(SUM, x, axes)


def reduce_max(x: Node, axes: tuple[int, ...]) -> Node:
    return _reduce(MAX, as_number(x), axes)


def _reduce(op: Op, x: Node, axes: tuple[int, ...]) -> Node:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    if all(x.shape[axis] == 1 for axis in axes):
        return view(x, kept)
    return make(op, [x], tuple(sorted(axes)), tuple(x.shape[axis] for axis in kept), _number_kind(x))


def _repeated(node: Node, reduced: Node) -> Node:
    """A value of a reduction's shape, repeated along the axes that it reduced."""
    x, kept = node.args[0], iter(range(node.ndim))
    return view(reduced, [None if axis in node.param else next(kept) for axis in range(x.ndim)], x.shape)


def _max_derivative(node: Node, g: Node, position: int) -> Node:
    largest = node.args[0] == _repeated(node, node)
    return where(largest, _repeated(node, g / reduce_sum(largest, node.param)), 0)


def _batch_reduce(node: Node, size: int, x: Node) -> Node:
    return (reduce_sum if node.op is SUM else reduce_max)(x, tuple(axis + 1 for axis in node.param))


def _reduction_axes(node: Node, axis: int) -> Axes:
    return [[i for i in range(node.args[0].ndim) if i not in node.param][axis]]


def _reduction(name: str, ufunc: Any, derivative: Any, **traits: Any) -> Op:
    return Op(
        name,
        lambda node, x: ufunc.reduce(x, node.param),
        derivative,
        _batch_reduce,
        axes=_reduction_axes,
        **traits,
    )


SUM = _reduction("sum", np.add, lambda node, g, _: _repeated(node, g), affine=always, nonzero=all)
MAX = _reduction("max", np.maximum, _max_derivative, masks=always, piecewise=True)


def take_window(x: Node, window: Window, shape: Shape) -> Node:
    if shape == x.shape and all(part == WHOLE for part in window):
        return x
    if x.op is VIEW and not x.args[0].shape:
        return broadcast_to(x.args[0], shape)
    if x.op is SLICE:
        window = tuple((a + b * c, b * d) for (a, b), (c, d) in zip(x.param, window, strict=True))
        x = x.args[0]
    return make(SLICE, [x], window, shape, x.kind)


def place(parts: Sequence[Node], windows: Sequence[Window], shape: Shape) -> Node:
    """Zeros of `shape`, with each part added into its window."""
    filled = [(as_number(part), window) for part, window in zip(parts, windows, strict=True) if part.size]
    if not filled:
        return data(np.zeros(shape))
    parts, windows = zip(*filled, strict=True)
    return make(PLACE, parts, tuple(windows), shape, _number_kind(*parts))


def window_slices(window: Window, shape: Shape) -> tuple[slice, ...]:
    stops = [start + step * n for (start, step), n in zip(window, shape, strict=True)]
    return tuple(slice(a, b if b >= 0 else None, step) for (a, step), b in zip(window, stops, strict=True))


def _evaluate_place(node: Node, *parts: Any) -> NDArray[Any]:
    total = np.zeros(node.shape)
    for part, window in zip(parts, node.param, strict=True):
        total[window_slices(window, part.shape)] += part
    return total


def _batch_place(node: Node, size: int, *parts: Node) -> Node:
    full = [batched(new, old, size) for new, old in zip(parts, node.args, strict=True)]
    return place(full, [(WHOLE, *window) for window in node.param], (size, *node.shape))


def _window_axes(node: Node, windows: Sequence[Window], axis: int) -> Axes | None:
    pairs = zip(node.args, windows, strict=True)
    whole = all(window[axis] == WHOLE and arg.shape[axis] == node.shape[axis] for arg, window in pairs)
    return [axis] * len(node.args) if whole else None


def _slice_masks(node: Node) -> bool:
    """Every row of a recurrence is used by the next, so a slice that reaches its end hides nothing."""
    history = node.args[0]
    loop = history.args[0] if history.op is ITEM else history
    if not loop.op.runs_backwards or node.shape[1:] != history.shape[1:]:
        return True
    start, step = node.param[0]
    ends = start, start + step * (len(node) - 1)
    return bool(min(ends) > 1 if loop.op.runs_backwards(loop) else max(ends) < len(history) - 2)


SLICE = Op(
    "slice",
    lambda node, x: x[window_slices(node.param, node.shape)],
    lambda node, g, _: place([g], [node.param], node.args[0].shape),
    lambda node, size, x: take_window(x, (WHOLE, *node.param), (size, *node.shape)),
    cost=Cost.FREE,
    selects=True,
    affine=always,
    axes=lambda node, axis: _window_axes(node, [node.param], axis),
    masks=_slice_masks,
    nonzero=all,
)
PLACE = Op(
    "place",
    _evaluate_place,
    lambda node, g, i: take_window(g, node.param[i], node.args[i].shape),
    _batch_place,
    affine=always,
    axes=lambda node, axis: _window_axes(node, node.param, axis),
)


def join(parts: Sequence[Node], axis: int) -> Node:
    """The parts one after another along an axis."""
    if not all(part.ndim for part in parts):
        raise ModelError("np.concatenate cannot join scalars: use np.stack, np.hstack or np.append")
    axis = normalize_axis_index(axis, parts[0].ndim)
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        listed = ", ".join(dict.fromkeys(str(part.shape) for part in parts))
        raise ModelError(f"shapes {listed} cannot be joined along axis {axis}")
    windows, start = [], 0
    for part in parts:
        windows.append(tuple((start, 1) if i == axis else WHOLE for i in range(part.ndim)))
        start += part.shape[axis]
    joined = place(parts, windows, (*parts[0].shape[:axis], start, *parts[0].shape[axis + 1 :]))
    return apply(EQUAL, joined, 1) if all(part.kind == "bool" for part in parts) else joined


def stack(arrays: Any, axis: int = 0) -> Node:
    parts = [as_node(part) for part in arrays]
    if len({part.shape for part in parts}) > 1:
        listed = ", ".join(dict.fromkeys(str(part.shape) for part in parts))
        raise ModelError(f"np.stack needs equal shapes, but got {listed}: use np.broadcast_arrays first")
    axis = normalize_axis_index(axis, parts[0].ndim + 1)
    axes = [*range(axis), None, *range(axis, parts[0].ndim)]
    return join([view(part, axes) for part in parts], axis)


def gather(x: Node, indices: Sequence[Node]) -> Node:
    """`x[*indices]`, for indices that are known to be in range."""
    shape = broadcast_shapes(*[index.shape for index in indices])
    args = [x, *[broadcast_to(index, shape) for index in indices]]
    return make(GATHER, args, None, shape + x.shape[len(indices) :], x.kind)


def scatter(x: Node, indices: Sequence[Node], shape: Shape) -> Node:
    """Zeros of `shape`, with x added at `indices`."""
    rows = x.shape[: x.ndim - len(shape) + len(indices)]
    return make(SCATTER, [x, *[broadcast_to(index, rows) for index in indices]], None, shape)


def _evaluate_scatter(node: Node, x: NDArray[Any], *indices: Any) -> NDArray[Any]:
    total = np.zeros(node.shape)
    np.add.at(total, indices, x)
    return total


def _batch_indices(node: Node, size: int, indices: Sequence[Node]) -> list[Node]:
    ndim = node.args[1].ndim
    case = data(np.arange(size).reshape(-1, *[1] * ndim), "index")
    return [case, *[aligned(new, old, ndim) for new, old in zip(indices, node.args[1:], strict=True)]]


def _batch_gather(node: Node, size: int, x: Node, *indices: Node) -> Node:
    if all(new is old for new, old in zip(indices, node.args[1:], strict=True)):
        return move_axes(gather(move_axes(x, [0], x.ndim), indices), [node.ndim], 0)
    case, *rest = _batch_indices(node, size, indices)
    return gather(x, rest if x is node.args[0] else [case, *rest])


def _batch_scatter(node: Node, size: int, x: Node, *indices: Node) -> Node:
    return scatter(batched(x, node.args[0], size), _batch_indices(node, size, indices), (size, *node.shape))


def _gather_axes(node: Node, axis: int) -> Axes:
    count, rank = len(node.args) - 1, node.args[1].ndim
    return [None, *[axis] * count] if axis < rank else [axis - rank + count, *[None] * count]


def _indices_are_fixed(moving: Sequence[bool]) -> bool:
    return not any(moving[1:])


GATHER = Op(
    "gather",
    lambda node, x, *indices: x[indices],
    lambda node, g, _: scatter(g, node.args[1:], node.args[0].shape),
    _batch_gather,
    selects=True,
    affine=_indices_are_fixed,
    axes=_gather_axes,
    rebuild=lambda node, args, shape: gather(args[0], args[1:]),
    masks=always,
    nonzero=lambda flags: flags[0],
)
SCATTER = Op(
    "scatter",
    _evaluate_scatter,
    lambda node, g, _: gather(g, node.args[1:]),
    _batch_scatter,
    affine=_indices_are_fixed,
)


def sort_columns(columns: Node) -> Node:
    """Matrices of one column without NaN, sorted. It has no derivative."""
    return make(SORT, [columns], None, columns.shape, columns.kind)


SORT = Op("sort", lambda node, x: np.sort(x, -2), batch=lambda node, size, x: sort_columns(x))
