"""NumPy's indexing, reshaping and joining, in terms of the primitives."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fermiac.errors import ModelError, TraceError
from fermiac.graph.conversion import as_node, holds_node
from fermiac.graph.listener import LISTENER
from fermiac.graph.node import ArrayLike, Node, data, is_constant, is_whole
from fermiac.graph.ops.elementwise import AND, INDEX, WHERE, apply, where
from fermiac.graph.ops.structure import gather, join, take_window
from fermiac.graph.ops.views import move_axes, view


def getitem(x: Node, key: Any) -> Node:
    entries = [part for entry in (key if isinstance(key, tuple) else (key,)) for part in _entry(entry)]
    fancy = [i for i, entry in enumerate(entries) if isinstance(entry, Node | np.ndarray | int | _Mask)]
    adjacent = not fancy or fancy[-1] - fancy[0] == len(fancy) - 1
    entries = _spell_out(entries, x)
    if all(isinstance(entry, slice | int | None) for entry in entries):
        return _basic(x, entries)
    x = _basic(x, [entry if isinstance(entry, slice | None) else slice(None) for entry in entries])
    axes = [i for i, entry in enumerate(entries) if not isinstance(entry, slice | None)]
    picked = _advanced(move_axes(x, axes, 0), [entries[axis] for axis in axes])
    return move_axes(picked, range(picked.ndim - x.ndim + len(axes)), axes[0] if adjacent else 0)


class _Mask:
    """The positions that a boolean index picks along one of its axes."""

    def __init__(self, positions: Any, length: int) -> None:
        self.positions, self.length = positions, length


def _entry(entry: Any) -> list[Any]:
    if entry is None or entry is Ellipsis or type(entry) in (int, slice):
        return [entry]
    if holds_node(entry):
        node = as_node(entry)
        if node.kind == "bool" and not is_constant(node):
            raise TraceError("a mask that depends on latents has no fixed length: use np.where(mask, x, 0)")
        if not is_whole(node):
            raise TraceError("an index that depends on latents must be whole: use a discrete distribution")
        if not is_constant(node):
            return [node]
        entry = np.asarray(node.param, bool if node.kind == "bool" else int)
    array = LISTENER.get().on_conversion(entry, np.asarray(entry))
    if hasattr(entry, "filled") and entry.mask.any():
        raise ModelError("an index has masked entries: drop those rows, or fill them in")
    if array.dtype == bool and array.ndim:
        return [_Mask(*pair) for pair in zip(array.nonzero(), array.shape, strict=True)]
    if array.dtype.kind not in "iu" and array.size:
        raise ModelError(
            f"an index must hold integers, but this one holds {array.dtype} ({array.ravel()[:3]}...): "
            "use fm.groups(name, labels) to turn labels into codes, or .astype(int)"
        )
    return [array.astype(np.int64) if array.ndim else int(array)]


def _spell_out(entries: list[Any], x: Node) -> list[Any]:
    """The key with one entry per axis, Nones apart."""
    spare = x.ndim - sum(entry is not None and entry is not Ellipsis for entry in entries)
    dots = [i for i, entry in enumerate(entries) if entry is Ellipsis] or [len(entries)]
    if spare < 0 or len(dots) > 1:
        raise ModelError(f"too many indices for shape {x.shape}: give the latent a `shape=` or `dims=`")
    return [*entries[: dots[0]], *[slice(None)] * spare, *entries[dots[0] + 1 :]]


def _basic(x: Node, entries: Sequence[Any]) -> Node:
    spans: list[range] = []
    axes: list[int | None] = []
    for entry in entries:
        if entry is None:
            axes.append(None)
        elif isinstance(entry, slice):
            axes.append(len(spans))
            spans.append(range(*entry.indices(x.shape[len(spans)])))
        else:
            start = int(_in_range(entry, x.shape[len(spans)]))
            spans.append(range(start, start + 1))
    window = tuple((span.start, span.step if len(span) > 1 else 1) for span in spans)
    return view(take_window(x, window, tuple(map(len, spans))), axes)


def _in_range(index: Any, length: int) -> Any:
    if isinstance(index, _Mask):
        if index.length != length:
            raise ModelError(f"a mask of length {index.length} cannot index an axis of length {length}")
        return index.positions
    if type(index) is int and -length <= index < length:
        return index % length
    lowest, highest = np.min(index, initial=0), np.max(index, initial=-1)
    if lowest < -length or highest >= length:
        raise ModelError(
            f"index {highest if highest >= length else lowest} is out of range for an axis of length "
            f"{length}: indices count from 0, and fm.groups makes them from any labels"
        )
    return index if lowest >= 0 else np.where(index < 0, index + length, index)


def _advanced(x: Node, entries: Sequence[Any]) -> Node:
    indices: list[Node] = []
    valid: Any = np.True_
    for entry, length in zip(entries, x.shape, strict=False):
        if isinstance(entry, Node):
            if entry.size and not length:
                raise ModelError("an empty array cannot be indexed by a latent")
            last = np.int64(length - 1)
            valid = valid & (entry <= last) & (entry > -last - 2)
            indices.append(apply(INDEX, where(entry < 0, entry + last + 1, entry), last))
        else:
            indices.append(data(_in_range(entry, length), "index"))
    picked = gather(x, indices)
    if not isinstance(valid, Node):
        return picked
    # A latent index can be checked only at run time. NaN makes the sampler reject the point.
    valid = view(valid, [*range(valid.ndim), *[None] * (x.ndim - len(indices))])
    if picked.kind == "bool":
        return apply(AND, valid, picked)
    filler = data(np.nan, "real" if picked.kind == "real" else "int")
    return apply(WHERE, valid, picked, filler)


def reshape(x: Node, shape: Any, order: str = "C") -> Node:
    if order == "F":
        return as_node(reshape(x.T, np.atleast_1d(shape)[::-1]).T)
    if order != "C":
        raise TraceError(f'latents have no layout in memory, so order must be "C" or "F", not {order!r}')
    try:
        shape = np.broadcast_to(0, x.shape).reshape(shape).shape
    except ValueError as error:
        raise ModelError(str(error)) from None
    if [n for n in shape if n != 1] == [n for n in x.shape if n != 1]:
        sources = (axis for axis, n in enumerate(x.shape) if n != 1)
        return view(x, [None if n == 1 else next(sources) for n in shape])
    kept = 0  # trailing axes that stay as they are need no indices
    while kept < min(x.ndim, len(shape)) - 1 and x.shape[-1 - kept] == shape[-1 - kept]:
        kept += 1
    old, new = x.shape[: x.ndim - kept], shape[: len(shape) - kept]
    return gather(x, [data(index.reshape(new), "index") for index in np.indices(old)])


def concatenate(arrays: Any, axis: int | None = 0) -> Node:
    parts = [as_node(part) for part in arrays]
    return join([reshape(part, -1) for part in parts], 0) if axis is None else join(parts, axis)


def take(a: ArrayLike, indices: Any, axis: int | None = None) -> Node:
    x = as_node(a)
    if axis is None:
        x, axis = reshape(x, -1), 0
    return getitem(x, (*[slice(None)] * normalize_axis_index(axis, x.ndim), indices))


def take_along_axis(arr: ArrayLike, indices: Any, axis: int = -1) -> Node:
    x = as_node(arr)
    key: list[Any] = list(np.indices(x.shape, sparse=True))
    key[operator.index(axis)] = indices
    return getitem(x, tuple(key))
