"""NumPy's functions that only move or copy elements, on nodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fermiac.errors import TraceError
from fermiac.graph import indexing, linalg
from fermiac.graph.elementwise import where
from fermiac.graph.node import FUNCTIONS, Node, as_node, asarray, holds_node
from fermiac.graph.views import broadcast_shapes, broadcast_to, expand_dims, move_axes, view


def _on_node(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(a: Any, *args: Any, **options: Any) -> Any:
        return function(as_node(a), *args, **options)

    call.__wrapped__ = function  # type: ignore[attr-defined]
    return call


def _rearranged(function: Callable[..., Any]) -> Callable[..., Any]:
    """A NumPy function that permutes axes. An empty array with telling lengths shows how."""

    def call(a: Any, *args: Any, **options: Any) -> Node:
        x = as_node(a)
        return view(x, function(np.empty(range(x.ndim)), *args, **options).shape)

    return call


def _reshaped(function: Callable[..., Any]) -> Callable[..., Any]:
    """A NumPy function that only changes the shape."""

    def call(a: Any, *args: Any, **options: Any) -> Node:
        x = as_node(a)
        return indexing.reshape(x, function(np.broadcast_to(0, x.shape), *args, **options).shape)

    return call


def _copied(function: Callable[..., Any]) -> Callable[..., Any]:
    """A NumPy function that only copies elements. Running it on their positions shows which."""

    def call(a: Any, *args: Any, **options: Any) -> Node:
        if holds_node([*args, *options.values()]):
            raise TraceError(f"the shape of np.{function.__name__} cannot depend on latents: use np.where")
        x = as_node(a)
        picked = function(np.arange(x.size).reshape(x.shape), *args, **options)
        return (
            indexing.getitem(x, np.unravel_index(picked, x.shape))
            if x.ndim
            else broadcast_to(x, picked.shape)
        )

    return call


def _diagonal(x: Node, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    matrices = move_axes(x, normalize_axis_tuple((axis1, axis2), x.ndim), x.ndim)
    rows = np.arange(max(-offset, 0), min(matrices.shape[-2], matrices.shape[-1] - offset))
    columns = rows + offset
    if 0 < len(rows) <= linalg.SHORT:
        return np.stack([matrices[..., i, j] for i, j in zip(rows, columns, strict=True)], -1)
    return matrices[..., rows, columns]


def _diag(x: Node, k: int = 0) -> Any:
    if x.ndim != 1:
        return _diagonal(x, k)
    row = indexing.concatenate([np.zeros(k), x] if k > 0 else [x, np.zeros(-k)]) if k else x
    return where(np.eye(len(row), k=k, dtype=bool), row, 0)


def _flip(x: Node, axis: Any = None) -> Any:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    return x[tuple(slice(None, None, -1 if i in axes else 1) for i in range(x.ndim))]


def _between(before: Any, x: Node, after: Any, axis: int) -> Node:
    """x joined with whichever ends are not None. A scalar end is one element thick."""
    thin = [1 if i == axis % x.ndim else n for i, n in enumerate(x.shape)]
    parts = [as_node(part) for part in (before, x, after) if part is not None]
    joined = [part if part.ndim else broadcast_to(part, tuple(thin)) for part in parts]
    return indexing.concatenate(joined, axis) if len(parts) > 1 else x


def _pad(x: Node, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    if mode in ("edge", "reflect", "symmetric", "wrap"):
        return _copied(np.pad)(x, pad_width, mode)
    if mode != "constant":
        raise TraceError("np.pad on latents has the modes constant, edge, reflect, symmetric and wrap")
    values = broadcast_to(as_node(constant_values), (x.ndim, 2))
    for axis, widths in enumerate(np.broadcast_to(pad_width, (x.ndim, 2)).tolist()):
        shapes = [(*x.shape[:axis], width, *x.shape[axis + 1 :]) for width in widths]
        before, after = map(np.broadcast_to, values[axis], shapes)
        x = indexing.concatenate([before, x, after], axis)
    return x


def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    x, new = as_node(arr), as_node(values)
    old, added = np.split(np.arange(x.size + new.size), [x.size])
    positions = np.insert(old.reshape(x.shape), obj, added.reshape(new.shape), axis)
    return indexing.concatenate([x, new], None)[positions]


def _split(ary: Node, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    before = (slice(None),) * normalize_axis_index(axis, ary.ndim)
    parts = np.split(np.arange(ary.shape[axis]), indices_or_sections)
    return [ary[*before, slice(part[0], part[-1] + 1) if part.size else slice(0)] for part in parts]


def _diff(x: Node, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    before = (slice(None),) * normalize_axis_index(axis, x.ndim)
    x = _between(prepend, x, append, axis) if n else x
    for _ in range(n):
        x = x[*before, 1:] - x[*before, :-1]
    return x


def _broadcast_arrays(*arrays: Any) -> tuple[Node, ...]:
    nodes = [as_node(array) for array in arrays]
    shape = broadcast_shapes(*[node.shape for node in nodes])
    return tuple(broadcast_to(node, shape) for node in nodes)


def _hstack(arrays: Any) -> Node:
    parts = [FUNCTIONS["atleast_1d"](part) for part in arrays]
    return indexing.concatenate(parts, min(parts[0].ndim - 1, 1))


def _column_stack(arrays: Any) -> Node:
    parts = [as_node(part) for part in arrays]
    return indexing.concatenate([part if part.ndim > 1 else part.reshape(-1, 1) for part in parts], 1)


CALLS: dict[str, Callable[..., Any]] = {
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "size": lambda a, axis=None: a.size if axis is None else a.shape[axis],
    "zeros_like": lambda a: np.zeros(a.shape),
    "ones_like": lambda a: np.ones(a.shape),
    "full_like": lambda a, fill_value: np.broadcast_to(asarray(fill_value), a.shape),
    "copy": as_node,
    "getitem": indexing.getitem,
    "take": indexing.take,
    "take_along_axis": indexing.take_along_axis,
    "reshape": _on_node(indexing.reshape),
    "ravel": lambda a: indexing.reshape(a, -1),
    "expand_dims": _on_node(expand_dims),
    "broadcast_to": lambda array, shape: broadcast_to(array, np.broadcast_shapes(shape)),
    "broadcast_arrays": _broadcast_arrays,
    "flip": _on_node(_flip),
    "stack": indexing.stack,
    "concatenate": indexing.concatenate,
    "append": lambda arr, values, axis=None: indexing.concatenate([arr, values], axis),
    "hstack": _hstack,
    "vstack": lambda arrays: indexing.concatenate([FUNCTIONS["atleast_2d"](part) for part in arrays]),
    "column_stack": _column_stack,
    **{f.__name__: _rearranged(f) for f in (np.transpose, np.swapaxes, np.moveaxis, np.matrix_transpose)},
    **{f.__name__: _reshaped(f) for f in (np.squeeze, np.atleast_1d, np.atleast_2d)},
    **{f.__name__: _copied(f) for f in (np.repeat, np.tile, np.roll, np.delete)},
    "pad": _on_node(_pad),
    "insert": _insert,
    "split": _split,
    "diff": _on_node(_diff),
    "diag": _diag,
    "diagonal": _on_node(_diagonal),
    "trace": lambda a, offset=0, axis1=0, axis2=1: _diagonal(a, offset, axis1, axis2).sum(-1),
    "linalg.diagonal": lambda x, *, offset=0: _diagonal(x, offset, -2, -1),
    "linalg.trace": lambda x, *, offset=0: _diagonal(x, offset, -2, -1).sum(-1),
}
