"""NumPy's sums, extremes and running totals, on nodes."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fermiac.errors import ModelError, TraceError
from fermiac.graph.control_flow import scan
from fermiac.graph.conversion import as_node, holds_node
from fermiac.graph.node import Array, ArrayLike, Node, data
from fermiac.graph.ops import linalg
from fermiac.graph.ops.elementwise import NOT, WHERE, apply, as_bool, as_number, detach
from fermiac.graph.ops.structure import reduce_max, reduce_sum, scatter
from fermiac.graph.ops.views import expand_dims, move_axes


def reduced(combine: Callable[..., Any], a: ArrayLike, axis: Any = None, *, keepdims: bool = False) -> Node:
    """`combine(x, axes)` under NumPy's arguments. It may put new axes first."""
    x = as_node(a)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    result = combine(x, axes)
    return expand_dims(result, [i - x.ndim for i in axes]) if keepdims else result


def _sum(a: ArrayLike, axis: Any = None, *, keepdims: bool = False, where: ArrayLike = True) -> Node:
    return reduced(reduce_sum, a if where is True else apply(WHERE, where, a, 0), axis, keepdims=keepdims)


def _mean(a: Node, axis: Any = None, *, keepdims: bool = False, where: Any = True) -> Node:
    total = _sum(a, axis, keepdims=keepdims, where=where)
    if where is True:
        return total / np.float64(a.size // max(total.size, 1))
    return total / _sum(np.broadcast_to(where, a.shape), axis, keepdims=keepdims)


def shifted_exp(x: Array, axis: Any) -> tuple[Array, Array]:
    """exp(x - shift) and the shift, which is the largest value where that is finite."""
    top = detach(np.max(x, axis, keepdims=True))
    shift = np.where(np.isfinite(top), top, 0)
    return np.exp(x - shift), shift


def logsumexp(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    scaled, shift = shifted_exp(x, axis)
    result: Array = np.log(np.sum(scaled, axis, keepdims=True)) + shift
    return result if keepdims else result.squeeze(axis)[()]


def _product(x: Node, axes: tuple[int, ...]) -> Node:
    for axis in sorted(axes, reverse=True):
        rows = as_number(move_axes(x, [axis], 0))
        if 0 < len(rows) <= linalg.SHORT:
            x = reduce(operator.mul, rows)
        else:
            x = as_node(scan(lambda product, row: (product * row, None), 1, rows)[0])
    return x


def _var(a: Node, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    squares = np.sum(np.square(a - np.mean(a, axis, keepdims=True)), axis, keepdims=keepdims)
    return squares / np.float64(max(a.size // max(squares.size, 1) - ddof, 0))


def _average(a: ArrayLike, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Node:
    x, w = as_node(a), as_node(np.ones(()) if weights is None else weights)
    if weights is not None and w.shape != x.shape:
        if np.ndim(axis) or axis is None or w.shape != (x.shape[axis],):
            raise ModelError(f"np.average needs weights of shape {x.shape}, or along its axis, not {w.shape}")
        w = w[:, *[None] * (x.ndim - 1 - axis % x.ndim)]
    return _sum(x * w, axis, keepdims=keepdims) / _sum(np.broadcast_to(w, x.shape), axis, keepdims=keepdims)


def _bincount(x: ArrayLike, weights: Any = None, minlength: int = 0) -> Node:
    if holds_node(x):
        raise TraceError("np.bincount cannot count latents: use np.sum(z[:, None] == np.arange(k), axis=0)")
    codes = np.asarray(x)
    if codes.dtype.kind not in "iub" or codes.ndim != 1 or codes.shape != weights.shape or (codes < 0).any():
        raise ModelError("np.bincount needs a vector with an integer from 0 for each weight: use fm.groups")
    length = max(int(codes.max(initial=-1)) + 1, minlength)
    return scatter(as_number(weights), [data(np.array(codes), "index")], (length,))


def _running(combine: Callable[[Any, Any], Any], start: float, default: int | None = 0) -> Callable[..., Any]:
    def call(a: ArrayLike, axis: int | None = default, *, include_initial: bool = False) -> Array:
        x = as_node(a).ravel() if axis is None else as_node(a)
        axis = normalize_axis_index(axis or 0, x.ndim)
        rows = as_number(move_axes(x, [axis], 0))
        if include_initial:
            rows = as_node(np.concatenate([np.full((1, *rows.shape[1:]), start), rows]))
        if 0 < len(rows) <= linalg.SHORT:
            return np.stack(list(accumulate(rows, combine)), axis)
        totals = scan(lambda so_far, row: (combine(so_far, row),) * 2, start, rows)[1]
        return move_axes(as_node(totals), [0], axis)

    return call


def _norm(x: Node, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    of_vectors = (x.ndim if axis is None else np.size(axis)) == 1
    if ord is None or ord == (2 if of_vectors else "fro"):
        return np.sqrt(_sum(x * x, axis, keepdims=keepdims))
    if of_vectors and ord in (1, math.inf):
        return (_sum if ord == 1 else _max)(abs(x), axis, keepdims=keepdims)
    raise TraceError(f"np.linalg.norm of order {ord} cannot be applied to latents: write it with np.sum")


_max = partial(reduced, reduce_max)
_min = partial(reduced, lambda x, axes: -reduce_max(-x, axes))
_prod = partial(reduced, _product)

#: For each ufunc, its reduction and its neutral element.
_FOLDS: dict[Any, tuple[Callable[..., Any], float]] = {
    np.add: (_sum, 0),
    np.multiply: (_prod, 1),
    np.maximum: (_max, -math.inf),
    np.minimum: (_min, math.inf),
    np.logaddexp: (logsumexp, -math.inf),
}

CALLS: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "mean": _mean,
    "prod": _prod,
    "max": _max,
    "min": _min,
    "count_nonzero": partial(reduced, lambda x, axes: reduce_sum(as_bool(x), axes)),
    "all": partial(reduced, lambda x, axes: reduce_sum(apply(NOT, x), axes) == 0),
    "any": partial(reduced, lambda x, axes: reduce_sum(as_bool(x), axes) > 0),
    "var": _var,
    "std": lambda a, axis=None, *, ddof=0, keepdims=False: np.sqrt(
        _var(a, axis, ddof=ddof, keepdims=keepdims)
    ),
    "average": _average,
    "bincount": _bincount,
    **dict.fromkeys(["cumsum", "cumulative_sum"], _running(np.add, 0, None)),
    **dict.fromkeys(["cumprod", "cumulative_prod"], _running(np.multiply, 1, None)),
    **{f"{f.__name__}.accumulate": _running(f, neutral) for f, (_, neutral) in _FOLDS.items()},
    **{f"{f.__name__}.reduce": partial(whole, axis=0) for f, (whole, _) in _FOLDS.items()},
    "norm": _norm,
}
