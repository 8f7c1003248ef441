"""NumPy's sorting, searching and order statistics, on nodes."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.graph.conversion import as_node, holds_node
from fermiac.graph.node import ArrayLike, Node, data
from fermiac.graph.numpy_api.reductions import reduced
from fermiac.graph.ops.elementwise import INDEX, apply, as_number, where
from fermiac.graph.ops.structure import gather, sort_columns
from fermiac.graph.ops.views import move_axes

_FEW = 32  # up to this length it is quicker to compare all pairs


def _pick(rows: Node, places: ArrayLike) -> Node:
    """`np.take_along_axis` on the last axis, for places that are known to be in range."""
    batch = [data(i[..., None], "index") for i in np.indices(rows.shape[:-1], sparse=True)]
    return gather(rows, [*batch, apply(INDEX, places, np.int64(rows.shape[-1] - 1))])


def _count_before(rows: Node, v: Node, side: str) -> Any:
    """How many elements of a sorted row come before v, by bisection."""
    reaches, length = np.less_equal if side == "left" else np.less, rows.shape[-1]
    if length <= _FEW and rows.ndim == 1:
        return np.sum(~reaches(v[..., None], rows), -1)
    count: Any = np.zeros(v.shape, int)
    for bit in reversed(range(length.bit_length())):
        more = np.minimum(count + 2**bit, length)
        count = where(reaches(v, _pick(rows, more - 1)), count, more)
    return count


def _searchsorted(a: ArrayLike, v: ArrayLike, side: str = "left") -> Any:
    if side not in ("left", "right"):
        raise ModelError(f'side must be "left" or "right", not {side!r}')
    if (row := as_node(a)).ndim != 1:
        raise ModelError(f"np.searchsorted looks in a sorted vector, not in shape {row.shape}")
    return _count_before(row, as_node(v), side)


def _ascending(rows: Node) -> Node:
    """Rows without NaN, sorted by LAPACK. Its quicksort is quadratic on a V, so they are shuffled first."""
    columns = rows[..., np.random.default_rng(0).permutation(rows.shape[-1]), None]
    return sort_columns(columns)[..., 0]


def _order(rows: Node) -> Any:
    """A stable argsort of the last axis, with NaN last."""
    length = rows.shape[-1]
    places, gaps = np.arange(length), np.isnan(rows)
    if length <= _FEW:
        earlier = (rows[..., None] < rows[..., None, :]) | (~gaps[..., None] & gaps[..., None, :])
        ranks = np.sum(where(places[:, None] < places, ~earlier.mT, earlier), -2, keepdims=True)
        return np.sum(where(ranks == places[:, None], places, 0), -1)
    # LAPACK sorts values alone. So rank and place go into one number, which is sorted again.
    keys = as_node(where(gaps, np.inf, rows))
    ranks = where(gaps, length, _count_before(_ascending(keys), keys, "left"))
    return _ascending(ranks * length + places) % length


def _sorted(rows: Node) -> Any:
    return _pick(rows, _order(rows))


def _along(function: Callable[[Node], Any]) -> Callable[..., Any]:
    def call(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
        """Every kind of sort is stable."""
        x, axis = (a.ravel(), 0) if axis is None else (a, axis)
        return np.moveaxis(function(as_node(np.moveaxis(x, axis, -1))), -1, axis)

    return call


def _statistic(function: Callable[[Node], Any], x: Node, axes: tuple[int, ...]) -> Any:
    """A function of the last axis, over any axes."""
    if not (length := math.prod(x.shape[i] for i in axes)):
        raise ModelError(f"shape {x.shape} has no elements to put in order")
    moved = move_axes(as_number(x), axes, x.ndim)
    return function(moved.reshape(*moved.shape[: x.ndim - len(axes)], length))


def _argmax(rows: Node) -> Any:
    largest = (rows == rows.max(-1, keepdims=True)) | np.isnan(rows)
    return np.min(where(largest, np.arange(rows.shape[-1]), rows.shape[-1]), -1)


def _quantile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    if holds_node(q) or not np.all(abs(np.subtract(q, 0.5)) <= 0.5):
        raise ModelError("the levels of a quantile must be plain numbers from 0 to 1, or to 100 in per cent")

    def interpolated(rows: Node) -> Any:
        ordered = np.moveaxis(_sorted(rows), -1, 0)
        place = np.multiply(q, len(ordered) - 1)
        below, above = ordered[np.floor(place).astype(int)], ordered[np.ceil(place).astype(int)]
        share = np.asarray(place % 1)[..., *[None] * (rows.ndim - 1)]
        between = where(share == 0, below, (1 - share) * below + share * above)
        return where(np.isnan(ordered[-1]), np.nan, between)

    return reduced(partial(_statistic, interpolated), a, axis, keepdims=keepdims)


CALLS: dict[str, Callable[..., Any]] = {
    "searchsorted": _searchsorted,
    "sort": _along(_sorted),
    "argsort": _along(_order),
    "argmax": partial(reduced, partial(_statistic, _argmax)),
    "argmin": partial(reduced, partial(_statistic, lambda rows: _argmax(-rows))),
    "quantile": _quantile,
    "percentile": lambda a, q, axis=None, *, keepdims=False: _quantile(
        a, np.divide(q, 100), axis, keepdims=keepdims
    ),
    "median": lambda a, axis=None, *, keepdims=False: _quantile(a, 0.5, axis, keepdims=keepdims),
}
