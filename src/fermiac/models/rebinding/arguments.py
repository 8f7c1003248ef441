"""Arguments as rows: joining, replacing and picking them, whatever their type."""

import copy
import numbers
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.distributions import Distribution
from fermiac.errors import ModelError
from fermiac.graph import asarray
from fermiac.graph.sparse import is_sparse
from fermiac.models.tracing.calls import Arguments
from fermiac.models.tracing.foreign import (
    copied,
    is_foreign,
    is_polars,
    is_xarray,
    polars_like,
    rows_for,
    to_pandas,
    xarray_like,
)
from fermiac.models.tracing.positional import only_counts, own_axes
from fermiac.models.tracing.snapshots import is_record, same, snapshot


def fields_of(value: Any) -> dict[Any, Any] | None:
    """The parts of a dict, of a tuple of arrays, or of an object that holds arrays."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, tuple):
        columns = hasattr(value, "_fields") or all(getattr(x, "ndim", 0) for x in value)
        fields = dict(enumerate(value)) if columns else {}
    else:
        is_data = is_record(value) and not (isinstance(value, Distribution) or callable(value))
        fields = vars(value) if is_data else {}
    return fields if any(length(x) is not None for x in fields.values()) else None


def with_fields(value: Any, fields: dict[Any, Any]) -> Any:
    """Such a value with other parts."""
    if isinstance(value, Mapping):
        return _dataset_like(value, fields) if is_xarray(value) else fields
    if isinstance(value, tuple):
        return tuple.__new__(type(value), fields.values())
    own = copy.copy(value)
    vars(own).update(fields)
    return own


def _dataset_like(old: Any, fields: dict[Any, Any]) -> Any:
    arrays = [{key: _conformed(key, old.get(key), x)} for key, x in fields.items() if key in old]
    try:
        return sys.modules["xarray"].merge(arrays, compat="no_conflicts", join="exact")
    except ValueError as error:
        raise ModelError(f"the variables of a Dataset must agree in length and labels: {error}") from None


def length(value: Any) -> int | None:
    """The length of an argument's first axis, if it has one. The columns in a dict share theirs."""
    if (fields := fields_of(value)) is not None:
        return next((n for n in map(length, fields.values()) if n is not None), None)
    if (hasattr(type(value), "__getitem__") or is_sparse(value)) and getattr(value, "shape", None):
        return int(value.shape[0])
    return len(value) if isinstance(value, Sequence) and not isinstance(value, str | bytes) else None


def join(name: str, old: Any, new: Any) -> Any:
    """`new` after `old`, in the type of `old`. A value with one axis fewer than the other is one row."""
    if new is None or isinstance(new, Distribution) or callable(new):
        raise ModelError(f"{name} cannot be extended by {new!r:.60}: pass data, with NaN for what is missing")
    if old is None:
        return new
    new = _readable_as(old, new)
    if isinstance(old, Mapping):
        if not (hasattr(new, "keys") and all(map(old.__contains__, new.keys()))):
            raise ModelError(f"{name} is a dict: pass its new data under the same keys, {list(old)}")
        joined = {key: join(f"{name}[{key!r}]", x, new[key]) if key in new else x for key, x in old.items()}
        return with_fields(old, joined)
    if fields := fields_of(old):
        added = fields_of(new)
        if added is None or added.keys() != fields.keys():
            raise ModelError(
                f"{name} is a {type(old).__name__}: pass its new data as another with the same parts"
            )
        settings = {key: x for key, x in fields.items() if length(x) is None and same(x, added[key])}
        joined = {
            key: x if key in settings else join(f"{name}[{key!r}]", x, added[key])
            for key, x in fields.items()
        }
        return with_fields(old, joined)
    if hasattr(old, "isna"):
        return _join_frame(name, old, new) if old.ndim == 2 else _join_column(name, old, new)
    if is_sparse(old):
        return _join_sparse(name, old, new)
    if is_polars(old):
        return _join_polars(name, old, polars_like(name, old, new))
    if is_xarray(old) and old.ndim:
        return _join_xarray(name, old, xarray_like(name, old, new))
    if isinstance(old, list | tuple | str):
        items = [*(old if length(old) is not None else [old]), *(new if length(new) is not None else [new])]
        return tuple(items) if isinstance(old, tuple) else items
    return _join_arrays(name, old, new)


def _readable_as(old: Any, new: Any) -> Any:
    """A Polars or xarray object in a form that suits an old argument of another library."""
    if not is_foreign(new) or is_polars(old) or (is_xarray(old) and is_xarray(new)):
        return new
    new = to_pandas(new)
    if isinstance(old, Mapping) and hasattr(new, "columns"):
        return {key: new[key].to_numpy() for key in new if key in old}
    return new if hasattr(old, "isna") or old is None else np.asarray(new)


def _join_polars(name: str, old: Any, new: Any) -> Any:
    polars = sys.modules["polars"]
    if not hasattr(old, "columns"):
        return _join_polars(name, old.to_frame(), new.to_frame()).to_series()
    _check_columns(name, old, new)
    # An Enum gains the new labels after its own, as a Categorical of pandas does.
    enums = {
        x.name: polars.Enum(list(dict.fromkeys([*x.dtype.categories, *new[x.name].drop_nulls().cast(str)])))
        for x in old
        if isinstance(x.dtype, polars.Enum)
    }
    parts = [x.select(old.columns).cast(dict.fromkeys(enums, str)).cast(enums) for x in (old, new)]
    return polars.concat(parts, how="vertical_relaxed")


def _check_columns(name: str, old: Any, new: Any) -> None:
    if absent := [column for column in old.columns if column not in new.columns]:
        raise ModelError(f"the new {name} lacks the columns {absent}: add them, with NaN for what is missing")


def _join_xarray(name: str, old: Any, new: Any) -> Any:
    rows, xarray = old.dims[0], sys.modules["xarray"]
    new = new.drop_vars([key for key in new.coords if key not in old.coords])
    absent = {key: x for key, x in old.coords.items() if key not in new.coords and x.dims == (rows,)}
    gaps = {key: (rows, _unlabelled(x.to_index(), len(new)).to_numpy()) for key, x in absent.items()}
    try:
        return xarray.concat(
            [old, new.assign_coords(gaps)], rows, coords="minimal", compat="override", join="exact"
        )
    except ValueError as error:
        raise ModelError(f"the new {name} cannot follow the fitted one along {rows}: {error}") from None


def _join_sparse(name: str, old: Any, new: Any) -> Any:
    if np.shape(new)[1:] != old.shape[1:]:
        raise ModelError(
            f"{name} has rows of shape {old.shape[1:]}, but the new one has shape {np.shape(new)}: pass rows "
            "like the fitted ones"
        )
    return type(old)(sys.modules["scipy.sparse"].vstack([old, type(old)(new)]))


def _join_arrays(name: str, old: Any, new: Any) -> Any:
    try:
        old, new = np.asanyarray(old), _like(np.asarray(old), new)
        row = (old if old.ndim >= new.ndim else new).shape[1:]
        if old.ndim == new.ndim - 1 > 0 and old.shape != row:
            raise ValueError
        parts = [x[None] if x.shape == row else x for x in (old, new)]
        if len({x.dtype.kind in "US" for x in parts if x.size}) > 1:  # NumPy would turn numbers into text
            parts = [x.astype(object) for x in parts]
        parts = [x for x in parts if len(x)] or parts
        return (np.ma.concatenate if any(map(np.ma.isMA, parts)) else np.concatenate)(parts)
    except (TypeError, ValueError):
        raise ModelError(
            f"{name} has rows of shape {np.shape(old)[1:]} and type {np.asarray(old).dtype}, "
            f"which {new!r:.60} cannot follow: pass rows like the fitted ones"
        ) from None


def _like(old: Any, new: Any) -> Any:
    """New values as an array, with pandas' gaps and dates in the form that the old array has for them."""
    array = np.asanyarray(new, object if isinstance(new, list) and len(set(map(type, new))) > 1 else None)
    if old.dtype.kind == "M" and array.dtype.kind != "M":
        return array.astype("datetime64")
    if old.dtype.kind in "biuf" and array.dtype == object and not any(isinstance(x, str) for x in array.flat):
        whole = all(isinstance(x, numbers.Integral) for x in array.flat)
        return array.astype(np.int64) if whole else asarray(array)
    return array


def _join_column(name: str, old: Any, new: Any) -> Any:
    import pandas as pd

    if getattr(new, "ndim", 1) > 1:
        raise ModelError(
            f"{name} is one column, but the new data have shape {np.shape(new)}: pass one column"
        )
    if isinstance(old, pd.MultiIndex):
        return old.append(pd.MultiIndex.from_tuples([new] if isinstance(new, tuple) else list(new)))
    first, second = pd.Series(old), pd.Series(new if length(new) is not None else [new])
    if isinstance(first.dtype, pd.CategoricalDtype):
        fresh = [label for label in second.dropna().unique() if label not in first.cat.categories]
        first = first.cat.add_categories(fresh)
        second = second.astype(object).astype(first.dtype)
    elif second.isna().all() and first.dtype.kind in "biuf":
        first, second = first.astype(float), pd.Series(np.nan, second.index)
    joined = pd.concat([first, second] if len(second) else [first], ignore_index=True).rename(first.name)
    if isinstance(old, pd.Series):
        return joined.set_axis(_joined_index(old, new, len(second)))
    return pd.Index(joined) if isinstance(old, pd.Index) else joined.array


def _join_frame(name: str, old: Any, new: Any) -> Any:
    import pandas as pd

    given = new.to_frame().T if isinstance(new, pd.Series) and new.name is not None else new
    if isinstance(new, pd.Series) or (isinstance(new, dict) and length(new) is None):
        given, new = None if given is new else given, pd.DataFrame([dict(new)])
    elif not hasattr(new, "keys"):
        new = pd.DataFrame(rows_for(name, old, new), columns=old.columns)
    new = pd.DataFrame(new)
    _check_columns(name, old, new)
    columns = [_join_column(name, old[c], new[c]).reset_index(drop=True) for c in old.columns]
    return (
        pd.concat(columns, axis=1).set_axis(old.columns, axis=1).set_axis(_joined_index(old, given, len(new)))
    )


def _joined_index(old: Any, new: Any, count: int) -> Any:
    import pandas as pd

    index = new.index if hasattr(new, "axes") else _unlabelled(old.index, count)
    if only_counts(old.index) and only_counts(index):
        return pd.RangeIndex(len(old) + count)
    return old.index.append(index) if count else old.index


def _unlabelled(index: Any, count: int) -> Any:
    """An index for rows that came without one. Where labels mean something, they are missing."""
    import pandas as pd

    if only_counts(index):
        return pd.RangeIndex(count)
    if index.nlevels > 1:
        return pd.MultiIndex.from_arrays([[np.nan] * count] * index.nlevels, names=index.names)
    return pd.Index([np.nan] * count, index.dtype if index.dtype.kind in "Mm" else float, name=index.name)


def with_one_index(old: Arguments, new: Mapping[str, Any]) -> Arguments:
    """New rows for pandas columns. Those without an index get that of the others, so that they align."""
    new = {name: _readable_as(old.get(name), x) for name, x in new.items()}
    found = dict(new)
    for name, x in new.items():
        if hasattr(old.get(name), "to_frame") and hasattr(old[name], "axes") and not hasattr(x, "axes"):
            siblings = [s.index for s in new.values() if hasattr(s, "axes") and len(s) == (length(x) or 1)]
            if siblings and x is not None and np.ndim(x) < 2:
                found[name] = type(old[name])(x, siblings[0], name=old[name].name)
    return found


def replacements(old: Arguments, new: Mapping[str, Any]) -> Arguments:
    """New arguments in the types that the model function is known to work with."""
    new = {name: copied(x) if is_foreign(x) else x for name, x in new.items()}
    given = with_one_index(old, {name: snapshot(x) for name, x in new.items() if length(x) is not None})
    return {name: _conformed(name, old.get(name), given.get(name, x)) for name, x in new.items()}


def _conformed(name: str, old: Any, new: Any) -> Any:
    if is_polars(old) and (length(new) is not None or isinstance(new, dict)):
        return in_order(polars_like(name, old, new), columns_in(old))
    if is_xarray(old) and isinstance(old, Mapping) and hasattr(new, "keys"):
        return with_fields(old, in_order(dict(new), list(old)))
    if is_xarray(old) and length(old) is not None and length(new) is not None:
        array = xarray_like(name, old, new)
        keeps_labels = array.shape == old.shape and not is_xarray(new) and old.dims[0] not in array.coords
        return array.assign_coords(old.coords) if keeps_labels else array
    if hasattr(old, "columns") and hasattr(new, "keys"):
        frame = type(old)([dict(new)] if isinstance(new, dict) and length(new) is None else new)
        labelled = hasattr(new, "axes") or any(hasattr(x, "axes") for x in new.values())
        return in_order(
            frame if labelled else frame.set_axis(_index_like(old, len(frame))), list(old.columns)
        )
    if isinstance(old, dict):
        return in_order(new, list(old))
    if new is None or length(old) is None or hasattr(new, "isna"):
        return new
    if length(new) is None:
        return np.asarray(new)[()] if isinstance(new, int | float) else new
    if hasattr(old, "to_frame") and hasattr(old, "axes") and np.ndim(new) == 1:
        return type(old)(new, _index_like(old, len(new)), name=old.name)
    return _like(old, new) if isinstance(old, np.ndarray) else new


def _index_like(old: Any, count: int) -> Any:
    return old.index if count == len(old) else _unlabelled(old.index, count)


def columns_in(value: Any) -> list[Any]:
    """The names in a table or a dict."""
    return list(value if isinstance(value, Mapping) else getattr(value, "columns", ()))


def in_order(table: Any, columns: list[Any]) -> Any:
    """A frame with just these columns, if it has them all, or a dict with these keys first."""
    if isinstance(table, dict):
        return {key: table[key] for key in columns if key in table} | table
    return table[columns] if columns and set(columns) <= set(columns_in(table)) else table


def take(value: Any, rows: Any) -> Any:
    """Some rows of an argument, by a slice or by positions."""
    if fields := fields_of(value):
        count = length(value)
        return with_fields(
            value, {key: take(x, rows) if length(x) == count else x for key, x in fields.items()}
        )
    if isinstance(value, list | tuple | range) and not isinstance(rows, slice):
        return [value[i] for i in rows]
    if is_sparse(value):
        return type(value)(value.tocsr()[rows])
    if length(value) is None or not hasattr(value, "axes"):
        return value if length(value) is None else value[rows]
    part = value.iloc[rows]
    return part.reset_index(drop=True) if only_counts(value.index) else part


def stretched(value: Any, rows: int) -> Any:
    """A scalar, or a single row, as this many rows."""
    if isinstance(value, Mapping):
        return with_fields(
            value, {key: stretched(x, rows) for key, x in value.items() if length(x) is not None}
        )
    if length(value) is None:
        return [value] * rows
    return take(value, np.zeros(rows, int)) if length(value) == 1 else value


def shared_part(old: Any, new: Any) -> Any:
    """A frame or a dict without the columns that the new one leaves out."""
    if hasattr(old, "columns") and hasattr(new, "columns"):
        shared = [c for c in old.columns if c in new.columns]
        return old if list(old.columns) == list(new.columns) else old[shared]
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return with_fields(
            old, {key: old[key] if length(x) is not None else x for key, x in new.items() if key in old}
        )
    return old


def mixed(name: str, old: Any, new: Any, restore: Any, by_label: bool = True) -> Any:
    """`new`, with the rows of `old` where `restore` is true. A table may be matched `by_label`."""
    positions, rows = np.arange(length(new) or 0), length(old) or 0
    sources = np.where(positions < rows, positions, -1)
    before, after = (None if fields_of(x) else (own_axes(x) or [None])[0] for x in (old, new))
    if by_label and not (before is None or after is None) and before.is_unique and before.isin(after).all():
        sources = before.get_indexer(after)
    result = take(join(name, old, new), np.where(restore & (sources >= 0), sources, rows + positions))
    if is_xarray(result) and is_xarray(new):
        return result.assign_coords(new.coords)
    return result.set_axis(new.index) if hasattr(result, "axes") and hasattr(new, "axes") else result


def map_columns(value: Any, function: Callable[[Any], Any]) -> Any:
    """An argument with the function applied to each array of numbers in it."""
    if fields := fields_of(value):
        return with_fields(value, {key: map_columns(x, function) for key, x in fields.items()})
    if is_sparse(value):
        own = value.tocsr(copy=True)
        own.data = function(own.data)
        return type(value)(own)
    if is_polars(value):
        return polars_like("", value, map_columns(to_pandas(value), function))
    if hasattr(value, "columns") and hasattr(value, "axes"):
        return value.apply(map_columns, args=(function,))
    if length(value) is None or getattr(getattr(value, "dtype", None), "kind", "O") not in "biuf":
        return value
    return labelled_like(value, function(np.asarray(value)))


def labelled_like(old: Any, values: Any) -> Any:
    """Other values for a column, with its labels if it has any."""
    if is_xarray(old) and old.shape == np.shape(values):
        return old.copy(data=values)
    return type(old)(values, old.index, name=old.name) if hasattr(old, "axes") else values
