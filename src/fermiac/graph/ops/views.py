"""The one primitive behind transposing, broadcasting, and adding or dropping axes of length 1."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import NDArray

from fermiac.errors import ModelError
from fermiac.graph.node import LITERAL, Node, is_whole, make
from fermiac.graph.op import Axes, Cost, Op, Shape, always


def view(x: Node, axes: Sequence[int | None], shape: Shape | None = None) -> Node:
    """Axis i of the result is axis `axes[i]` of x; along a None, x repeats. Axes left out have length 1."""
    if shape is None:
        shape = tuple(1 if axis is None else x.shape[axis] for axis in axes)
    if x.op is VIEW:
        x, axes = x.args[0], [None if axis is None else x.param[axis] for axis in axes]
    axes = tuple(None if axis is None or x.shape[axis] == 1 else axis for axis in axes)
    if shape == x.shape and all(axis == i or shape[i] == 1 for i, axis in enumerate(axes)):
        return x
    return make(VIEW, [x], axes, shape, "int" if x.op is LITERAL and is_whole(x) else x.kind)


def _evaluate(node: Node, x: NDArray[Any]) -> NDArray[Any]:
    kept = [axis for axis in node.param if axis is not None]
    x = np.transpose(x, kept + [axis for axis in range(np.ndim(x)) if axis not in kept])
    x = x.reshape([1 if axis is None else n for axis, n in zip(node.param, node.shape, strict=True)])
    return x if x.shape == node.shape else np.broadcast_to(x, node.shape)


def _derivative(node: Node, g: Node, position: int) -> Node:
    kept = [axis for axis in node.param if axis is not None]
    total = g.sum(tuple(i for i, axis in enumerate(node.param) if axis is None))
    return view(total, [kept.index(axis) if axis in kept else None for axis in range(node.args[0].ndim)])


def _batch(node: Node, size: int, x: Node) -> Node:
    return view(x, [0, *(None if axis is None else axis + 1 for axis in node.param)], (size, *node.shape))


VIEW = Op(
    "view",
    _evaluate,
    _derivative,
    _batch,
    folds=lambda node: node.size == node.args[0].size,  # a broadcast stays small
    cost=Cost.FREE,
    selects=True,
    affine=always,
    axes=lambda node, axis: [node.param[axis]],
    rebuild=lambda node, args, shape: view(args[0], node.param, shape),
    nonzero=all,
)


def broadcast_shapes(*shapes: Shape) -> Shape:
    distinct = set(shapes) - {()}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        listed = " and ".join(str(shape) for shape in shapes if shape)
        raise ModelError(f"shapes {listed} do not match: make the lengths equal, or add an axis") from None


def broadcasts(shape: Shape, to: Shape) -> bool:
    """Whether the first shape broadcasts to the second, which stays as it is."""
    return len(shape) <= len(to) and all(n in (1, m) for n, m in zip(shape[::-1], to[::-1], strict=False))


def broadcast_axes(node: Node, axis: int) -> Axes:
    """The axis rule of an op whose arguments broadcast."""
    own = [axis - node.ndim + arg.ndim for arg in node.args]
    return [i if i >= 0 and arg.shape[i] > 1 else None for i, arg in zip(own, node.args, strict=True)]


def broadcast_to(x: Node, shape: Shape) -> Node:
    if x.shape == shape:
        return x
    if broadcast_shapes(x.shape, shape) != shape:
        raise ModelError(f"shape {x.shape} does not broadcast to {shape}")
    return view(x, [*[None] * (len(shape) - x.ndim), *range(x.ndim)], shape)


def unbroadcast(x: Node) -> Node:
    """The smallest node that broadcasts to x."""
    if x.op is not VIEW:
        return x
    axes = list(x.param)
    while axes and axes[0] is None:
        del axes[0]
    return view(x.args[0], axes)


def expand(x: Node, size: int) -> Node:
    """x repeated along a new first axis."""
    return view(x, [None, *range(x.ndim)], (size, *x.shape))


def batched(x: Node, original: Node, size: int) -> Node:
    """An argument of a batch rule, given a batch axis if it has none."""
    return x if x.ndim > original.ndim else expand(x, size)


def aligned(x: Node, original: Node, ndim: int) -> Node:
    """An argument of a batch rule, ready to broadcast against a batch of rank `ndim`."""
    if x.ndim == original.ndim:
        return x
    return view(x, [0, *[None] * (ndim - original.ndim), *range(1, x.ndim)])


def move_axes(x: Node, source: Sequence[int], start: int) -> Node:
    """x with the `source` axes side by side from position `start`."""
    rest = [axis for axis in range(x.ndim) if axis not in source]
    return view(x, [*rest[:start], *source, *rest[start:]])


def expand_dims(x: Node, axis: Any) -> Node:
    ndim = x.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    new, old = normalize_axis_tuple(axis, ndim), iter(range(x.ndim))
    return view(x, [None if i in new else next(old) for i in range(ndim)])
