"""NumPy's functions that only move or copy elements, on nodes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from fermiac.errors import TraceError
from fermiac.graph.conversion import as_node, asarray, holds_node
from fermiac.graph.node import FUNCTIONS, Array, ArrayLike, Node
from fermiac.graph.numpy_api import indexing
from fermiac.graph.ops import linalg
from fermiac.graph.ops.elementwise import where
from fermiac.graph.ops.structure import stack
from fermiac.graph.ops.views import broadcast_shapes, broadcast_to, expand_dims, move_axes, view


def _of_shape(function: Callable[..., Any], a: Node, *args: Any, **options: Any) -> Any:
    """A NumPy function that reads only the shape."""
    return function(np.broadcast_to(0, a.shape), *args, **options)


def _rearranged(function: Callable[..., Any], a: Node, *args: Any, **options: Any) -> Node:
    """A NumPy function that permutes axes. An empty array with telling lengths shows how."""
    return view(a, function(np.empty(range(a.ndim)), *args, **options).shape)


def _reshaped(function: Callable[..., Any], a: ArrayLike, *args: Any, **options: Any) -> Node:
    """A NumPy function that only changes the shape."""
    return indexing.reshape(x := as_node(a), _of_shape(function, x, *args, **options).shape)


def _copied(function: Callable[..., Any], a: Any, *args: Any, **options: Any) -> Node:
    """A NumPy function that only copies elements. Running it on their positions shows which."""
    if holds_node([*args, *options.values()]):
        raise TraceError(f"the shape of np.{function.__name__} cannot depend on latents: use np.where")
    picked = function(np.arange(a.size).reshape(a.shape), *args, **options)
    return as_node(a[np.unravel_index(picked, a.shape)] if a.ndim else broadcast_to(a, picked.shape))


def _diagonal(x: Node, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    matrices = move_axes(x, normalize_axis_tuple((axis1, axis2), x.ndim), x.ndim)
    rows = np.arange(max(-offset, 0), min(matrices.shape[-2], matrices.shape[-1] - offset))
    columns = rows + offset
    if 0 < len(rows) <= linalg.SHORT:
        return np.stack([matrices[..., i, j] for i, j in zip(rows, columns, strict=True)], -1)
    return matrices[..., rows, columns]


def _diag(x: Node, k: int = 0) -> Array:
    if x.ndim != 1:
        return _diagonal(x, k)
    row = indexing.concatenate([np.zeros(k), x] if k > 0 else [x, np.zeros(-k)]) if k else x
    return where(np.eye(len(row), k=k, dtype=bool), row, 0)


def _flip(x: Node, axis: Any = None) -> Node:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


def _pad(x: Node, pad_width: Any, mode: str = "constant", *, constant_values: ArrayLike = 0) -> Node:
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return _copied(np.pad, x, pad_width, mode)
    if mode != "constant":
        raise TraceError("np.pad on latents has the modes constant, edge, reflect, symmetric and wrap")
    values = broadcast_to(as_node(constant_values), (x.ndim, 2))
    for axis, widths in enumerate(np.broadcast_to(pad_width, (x.ndim, 2)).tolist()):
        shapes = [(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in widths]
        before, after = map(broadcast_to, values[axis], shapes)
        x = indexing.concatenate([before, x, after], axis)
    return x


def _assembled(function: Callable[..., Any], arrays: Any) -> Any:
    """`_copied` for a function of nested lists of arrays."""
    parts: list[Node] = []
    ends = [0]

    def positions(item: ArrayLike) -> Any:
        if type(item) is list:
            return [positions(inner) for inner in item]
        parts.append(as_node(item))
        ends.append(ends[-1] + parts[-1].size)
        return np.arange(*ends[-2:]).reshape(parts[-1].shape)

    picked = function(positions(arrays))
    return indexing.concatenate(parts, None)[picked]


def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    if holds_node(obj):
        raise TraceError("the place of np.insert cannot depend on latents: use np.where")
    return _assembled(lambda pair: np.insert(pair[0], obj, pair[1], axis), [as_node(arr), as_node(values)])


def _split(
    function: Callable[..., Any], ary: Node, indices_or_sections: ArrayLike, axis: int = 0
) -> list[Any]:
    if holds_node(indices_or_sections):
        raise TraceError("the lengths in np.split cannot depend on latents: use np.where")
    before = (slice(None),) * normalize_axis_index(axis, ary.ndim)
    parts = function(np.arange(ary.shape[axis]), indices_or_sections)
    return [ary[*before, slice(part[0], part[-1] + 1) if part.size else slice(0)] for part in parts]


def _diff(a: ArrayLike, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    x: Any = as_node(a)
    before = (slice(None),) * normalize_axis_index(axis, x.ndim)
    if n and (prepend is not None or append is not None):
        thin = (*x.shape[: len(before)], 1, *x.shape[len(before) + 1 :])
        parts = [as_node(part) for part in (prepend, x, append) if part is not None]
        x = indexing.concatenate([part if part.ndim else broadcast_to(part, thin) for part in parts], axis)
    for _ in range(n):
        x = (np.not_equal if x.kind == "bool" else np.subtract)(x[*before, 1:], x[*before, :-1])
    return x


def _broadcast_arrays(*arrays: Any) -> tuple[Node, ...]:
    nodes = [as_node(array) for array in arrays]
    shape = broadcast_shapes(*[node.shape for node in nodes])
    return tuple(broadcast_to(node, shape) for node in nodes)


def _like_type(a: Node) -> type:
    return bool if a.kind == "bool" else float


def _hstack(arrays: Any) -> Node:
    parts = [FUNCTIONS["atleast_1d"](part) for part in arrays]
    return indexing.concatenate(parts, min(parts[0].ndim - 1, 1))


def _column_stack(arrays: Any) -> Node:
    parts = [as_node(part) for part in arrays]
    return indexing.concatenate([part if part.ndim > 1 else part.reshape(-1, 1) for part in parts], 1)


#: NumPy's own functions, by the way in which each is made to serve nodes.
_BORROWED: dict[Callable[..., Any], list[Callable[..., Any]]] = {
    _of_shape: [np.size, np.diag_indices_from, np.tril_indices_from, np.triu_indices_from],
    _rearranged: [np.transpose, np.swapaxes, np.moveaxis, np.matrix_transpose],
    _reshaped: [np.squeeze, np.atleast_1d, np.atleast_2d],
    _copied: [np.repeat, np.tile, np.roll, np.delete, sliding_window_view],
    _split: [np.split, np.array_split],
}

CALLS: dict[str, Callable[..., Any]] = {
    **{f.__name__: partial(way, f) for way, functions in _BORROWED.items() for f in functions},
    "zeros_like": lambda a, dtype=None: np.zeros(a.shape, dtype or _like_type(a)),
    "ones_like": lambda a, dtype=None: np.ones(a.shape, dtype or _like_type(a)),
    "full_like": lambda a, fill_value: np.broadcast_to(asarray(fill_value), a.shape),
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "copy": as_node,
    "getitem": indexing.getitem,
    "take": indexing.take,
    "take_along_axis": indexing.take_along_axis,
    "reshape": indexing.reshape,
    "ravel": lambda a, order="C": indexing.reshape(a, -1, order),
    "expand_dims": expand_dims,
    "broadcast_to": lambda array, shape: broadcast_to(array, np.broadcast_shapes(shape)),
    "broadcast_arrays": _broadcast_arrays,
    "flip": _flip,
    "flipud": lambda m: m[::-1],
    "fliplr": lambda m: m[:, ::-1],
    "stack": stack,
    "concatenate": indexing.concatenate,
    "append": lambda arr, values, axis=None: indexing.concatenate([arr, values], axis),
    "hstack": _hstack,
    "vstack": lambda arrays: indexing.concatenate([FUNCTIONS["atleast_2d"](part) for part in arrays]),
    "column_stack": _column_stack,
    "pad": _pad,
    "insert": _insert,
    "block": partial(_assembled, np.block),
    "dstack": lambda tup: _assembled(np.dstack, list(tup)),
    "diff": _diff,
    "diag": _diag,
    "diagonal": _diagonal,
    "trace": lambda a, offset=0, axis1=0, axis2=1: _diagonal(a, offset, axis1, axis2).sum(-1),
    "linalg.diagonal": lambda x, *, offset=0: _diagonal(x, offset, -2, -1),
    "linalg.trace": lambda x, *, offset=0: _diagonal(x, offset, -2, -1).sum(-1),
}
