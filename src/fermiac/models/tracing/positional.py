"""Arrays that meet pandas objects by position, as latents do, and that refuse labels in another order."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.models.tracing.foreign import is_foreign, is_xarray

#: The labels along each axis of an array, or None.
Axes = tuple[Any, ...]


class OrderError(ModelError):
    """The same labels met in two orders."""


def only_counts(index: Any) -> bool:
    """Whether it is the index that pandas gives to rows without labels."""
    return getattr(index, "start", None) == 0 and index.step == 1 and index.name is None


def reordered(a: Any, b: Any) -> bool:
    """Whether two axes have the same labels in different orders."""
    if a is None or b is None or a is b or len(a) != len(b):
        return False
    if any(isinstance(x, np.ndarray) and only_counts(y) for x, y in ((a, b), (b, a))):
        return False  # the rows of a table, beside the labels of a dimension
    import pandas as pd

    a, b = (x if isinstance(x, pd.Index) else pd.Index(list(x)) for x in (a, b))
    return not a.equals(b) and list(a) != list(b) and set(a) == set(b)


def any_reordered(axes: Iterable[Any], dimensions: Iterable[Any]) -> bool:
    """Whether any of these pandas axes has the labels of another, or of a dimension, in another order."""
    distinct: list[Any] = []
    for axis in axes:
        if not any(axis.equals(other) for other in distinct):
            distinct.append(axis)
    return any(reordered(a, b) for i, a in enumerate(distinct) for b in (*distinct[:i], *dimensions))


def own_axes(value: Any) -> Axes:
    """The labels of a value of a type that can have any, and nothing for another."""
    if is_xarray(value):
        return tuple(value.indexes.get(dim) for dim in value.dims)
    return tuple(getattr(value, "axes", ()))


def axes_of(value: Any) -> Axes:
    return own_axes(value) or (None,) * np.ndim(value)


def meet(every: Sequence[Axes]) -> Axes:
    """The labels of the result where arrays with these labels broadcast."""
    found: list[Any] = [None] * max(map(len, every), default=0)
    for axes in every:
        for i, labels in enumerate(axes, len(found) - len(axes)):
            if reordered(found[i], labels):
                a, b = (", ".join(map(str, x[:4])) for x in (found[i], labels))
                raise OrderError(
                    f"two sides have the same labels in different orders, ({a}, ...) and ({b}, ...), but "
                    "where a column meets a latent or a statement it goes by position. If the labels belong "
                    "together, put them in one order, as with y.loc[x.index], or give fm.groups that order "
                    "as levels=. If the rows already match, as after a merge, use .reset_index(drop=True)"
                )
            found[i] = labels if found[i] is None or len(found[i]) == 1 else found[i]
    return tuple(found)


class Positional(np.ndarray[Any, Any]):
    """A value that depends on latents, with the labels of what it came from."""

    __array_priority__ = __pandas_priority__ = 10_000
    axes: Axes = ()
    #: For the codes of `fm.groups`, the labels that they stand for.
    levels: Any = None

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        result, axes = getattr(ufunc, method)(*_bare(inputs), **options), ()
        if ufunc is np.matmul:
            axes = _product(*inputs)
        elif method == "__call__" and not ufunc.signature:
            axes = meet(list(map(axes_of, inputs)))
        elif method == "reduce" and isinstance(axis := options.get("axis"), int):
            axes = tuple(x for i, x in enumerate(axes_of(self)) if i != axis % self.ndim)
        # Where NumPy could not work in place, the name is bound to the result.
        if out and out[0].ndim and (out[0].shape, out[0].dtype) == (result.shape, result.dtype):
            np.asarray(out[0])[...] = result
            result = out[0]
        return labelled(result, axes)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        result, axes = function(*_bare(args), **{key: _bare(x) for key, x in options.items()}), ()
        if function in (np.where, np.clip):
            axes = meet(list(map(axes_of, args)))
        elif function is np.dot and all(map(np.ndim, args)):
            axes = _product(*args)
        return labelled(result, axes) if isinstance(result, np.ndarray | np.floating) else result

    def copy(self, *args: Any, **options: Any) -> Any:
        return labelled(np.array(self), self.axes)

    def __getitem__(self, key: Any) -> Any:
        own, axes = list(axes_of(self)), list[Any]()
        for entry in key if isinstance(key, tuple) else (key,):
            if entry is Ellipsis:
                return labelled(_bare(self)[_bare(key)])
            labels = None if entry is None or not own else own.pop(0)
            if entry is None or isinstance(entry, slice):
                axes.append(None if labels is None else labels[entry])
            else:
                mask = np.asarray(entry).dtype == bool
                meet([(labels,), axes_of(entry)[:1] if mask else (getattr(entry, "levels", None),)])
                axes += [None] if mask else axes_of(entry)
        return labelled(_bare(self)[_bare(key)], (*axes, *own))


def labelled(value: Any, axes: Axes = ()) -> Any:
    """A value as a `Positional`, with these labels if they fit it."""
    if isinstance(value, tuple):
        return value
    array = np.asarray(value).view(Positional)
    if len(axes) == array.ndim:
        array.axes = tuple(
            x if x is not None and len(x) == n else None for x, n in zip(axes, array.shape, strict=True)
        )
    return array


def _bare(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_bare, value))
    if isinstance(value, Positional):
        return np.asarray(value)[()]
    return np.asarray(value) if hasattr(value, "isna") or is_foreign(value) else value


def _product(left: Any, right: Any) -> Axes:
    (*rows, inner), columns = axes_of(left), list(axes_of(right))
    meet([(inner,), (columns.pop(-min(2, len(columns))),)])
    return (*rows, *columns)
