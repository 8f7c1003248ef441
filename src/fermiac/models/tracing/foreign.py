"""Polars and xarray objects. A model function gets them as they are, and they meet latents as pandas' do."""

import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from fermiac.errors import ModelError


def is_polars(value: Any) -> bool:
    """Whether it is a Polars column or frame, lazy or not."""
    polars = sys.modules.get("polars")
    return polars is not None and isinstance(value, polars.Series | polars.DataFrame | polars.LazyFrame)


def is_xarray(value: Any) -> bool:
    """Whether it is a DataArray or a Dataset."""
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray | xarray.Dataset)


def is_foreign(value: Any) -> bool:
    return is_polars(value) or is_xarray(value)


def copied(value: Any) -> Any:
    """A copy in memory. Polars would round a whole result to float32, where NumPy widens it."""
    if is_xarray(value):
        return value.compute().copy(deep=True)
    polars = sys.modules["polars"]
    if isinstance(value, polars.Series):
        return value.cast(polars.Float64) if value.dtype == polars.Float32 else value.clone()
    return value.lazy().cast({polars.Float32: polars.Float64}).collect()


def to_pandas(value: Any) -> Any:
    """A Polars or xarray object as a pandas one, or as an array if it has too many axes. Others stay."""
    if not is_foreign(value):
        return value
    import pandas as pd

    if is_xarray(value):
        if isinstance(value, Mapping):
            table = value.to_dataframe().reset_index() if value.dims else value.to_pandas().to_frame().T  # type: ignore[attr-defined]
            return table.infer_objects()
        return value.to_pandas() if value.ndim in (1, 2) else value.to_numpy()[()]
    if hasattr(value, "lazy"):
        return pd.DataFrame({column.name: to_pandas(column) for column in value.lazy().collect()})
    # Polars' own conversion needs pyarrow. Of its types only an Enum has an order of its own.
    if isinstance(value.dtype, sys.modules["polars"].Enum):
        order = pd.CategoricalDtype(value.dtype.categories.to_list(), ordered=True)
        return pd.Series(value.to_list(), name=value.name, dtype=order)
    array = value.to_list() if getattr(value.dtype, "time_zone", None) else value.to_numpy()
    return pd.Series(array, name=value.name) if np.ndim(array) == 1 else array


def polars_like(name: str, old: Any, new: Any) -> Any:
    """New data of any kind as a Polars column or frame, as `old` is."""
    polars = sys.modules["polars"]
    new = copied(new) if is_polars(new) else to_pandas(new)
    if isinstance(old, polars.Series):
        return _polars_column(name, old.name, old.dtype, new)
    if not (is_polars(new) or hasattr(new, "keys")):
        new = dict(zip(old.columns, rows_for(name, old, new).T, strict=True))
    given = {x.name: x for x in new.lazy().collect()} if hasattr(new, "lazy") else dict(new.items())
    columns = [_polars_column(name, str(key), old.schema.get(key), x) for key, x in given.items()]
    if len(set(map(len, columns))) > 1:
        raise ModelError(f"the columns of the new {name} differ in length: give each a value for every row")
    return polars.DataFrame(columns)


def rows_for(name: str, frame: Any, new: Any) -> Any:
    """Unlabelled data as a matrix with a column for each of a frame's."""
    if np.shape(new)[-1:] != frame.shape[1:] or np.ndim(new) > 2:
        raise ModelError(f"{name} has {frame.shape[1]} columns, but the new data have shape {np.shape(new)}")
    return np.atleast_2d(new)


def _polars_column(name: str, title: str, dtype: Any, new: Any) -> Any:
    """A column with the type `dtype`, unless that would change a value."""
    polars = sys.modules["polars"]
    if not isinstance(new, polars.Series):
        import pandas as pd

        if np.ndim(new) > 1:
            raise ModelError(f"{name} needs one column, but the new data have shape {np.shape(new)}")
        column = pd.Series(new if np.ndim(new) else [new])
        plain = isinstance(column.dtype, np.dtype) and column.dtype != object
        values = column.to_numpy() if plain else column.astype(object).where(column.notna(), None).tolist()
        new = polars.Series(values, strict=False, nan_to_null=True)
    if dtype is not None and new.dtype != dtype and new.dtype.is_numeric() == dtype.is_numeric():
        cast = new.cast(dtype, strict=False)
        new = cast if cast.to_list() == new.to_list() else new
    return new.alias(title)


def xarray_like(name: str, old: Any, new: Any) -> Any:
    """New rows of any kind as a DataArray, with the dimensions of `old` and its labels after the first."""
    rows, *others = old.dims
    fixed = {key: x for key, x in old.coords.items() if rows not in x.dims}
    if is_xarray(new) and set(new.dims) | {rows} == set(old.dims):
        new = (new if rows in new.dims else new.expand_dims(rows)).transpose(*old.dims)
        shared = [dim for dim in others if dim in old.indexes and dim in new.indexes]
        reordered = [dim for dim in shared if _is_permutation(old.indexes[dim], new.indexes[dim])]
        new = new.sel({dim: old.indexes[dim] for dim in reordered})
        lacking = [dim for dim in others if dim in fixed and dim not in new.coords]
        return new.assign_coords({dim: fixed[dim] for dim in lacking if new.sizes[dim] == old.sizes[dim]})
    labelled = to_pandas(new)
    array = np.asarray(labelled)
    array = array[None] if array.shape == old.shape[1:] else array
    if array.ndim != old.ndim:
        raise ModelError(f"{name} has the dimensions {old.dims}, but the new data have shape {array.shape}")
    axes = labelled.axes if len(getattr(labelled, "axes", ())) == old.ndim else ()
    coords = {dim: x.to_numpy() for dim, x in zip(old.dims, axes, strict=False) if dim in old.indexes}
    coords = {dim: x for dim, x in coords.items() if not np.array_equal(x, np.arange(len(x)))}
    return xarray_like(name, old, type(old)(array, coords, old.dims, old.name))


def _is_permutation(a: Any, b: Any) -> bool:
    return len(a) == len(b) and a.is_unique and not a.equals(b) and set(a) == set(b)


def data_arrays(value: Any) -> Iterator[Any]:
    """The DataArrays in an argument, or in a dict of them."""
    if isinstance(value, Mapping | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from data_arrays(item)
    elif is_xarray(value):
        yield value


def give_way_to(*kinds: type) -> None:
    """Make the operators of Polars and xarray, if they are imported, leave these types to their own.

    NumPy and pandas have a protocol for that. With any other operand, nothing changes.
    """
    for library, name in ("polars", "Series"), ("polars", "DataFrame"), ("xarray", "DataArray"):
        if owner := getattr(sys.modules.get(library), name, None):
            _give_way(owner, kinds)


@functools.cache
def _give_way(owner: type, kinds: tuple[type, ...]) -> None:
    def yielding(method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def operator(self: Any, *args: Any, **options: Any) -> Any:
            theirs = any(isinstance(x, kinds) for x in args)
            return NotImplemented if theirs else method(self, *args, **options)

        return operator

    arithmetic = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
    others = ["eq", "ne", "lt", "le", "gt", "ge", "array_ufunc"]
    for name in (f"__{x}__" for x in (*arithmetic, *(f"i{x}" for x in arithmetic), *others)):
        if any(name in vars(base) for base in owner.__mro__):
            setattr(owner, name, yielding(getattr(owner, name)))
