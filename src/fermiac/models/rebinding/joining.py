"""Appends new data to a model's arguments."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.distributions import Distribution
from fermiac.errors import ModelError
from fermiac.graph import asarray
from fermiac.models.definition import Model
from fermiac.models.tracing.trace import Role


def updated(model: Model, data: Mapping[str, Any]) -> Model:
    """The model with the data appended to its arguments. Labels keep their codes, and `fixed` values stay."""
    if not data:
        raise ModelError(f"update needs new data by name, for some of {', '.join(model.named_arguments)}")
    old = model.named_arguments
    model.check_names(data)
    joined = {name: join(name, *pair) for name, pair in _aligned(model, data).items()}
    result = model.changed(joined)
    try:
        result.trace  # noqa: B018
    except (ValueError, IndexError) as error:
        if empty := [name for name in data if old.get(name) is None]:
            raise ModelError(
                f"the model does not run on the joined data: {error}\nThe fit had None for "
                f"{', '.join(empty)}: give those alone, for the fitted rows, or fit with NaN in place of None"
            ) from error
        lengths = {length(old[name]) for name in data if name in old} - {None}
        if not (behind := [name for name in old if name not in data and length(old[name]) in lengths]):
            raise
        raise ModelError(
            f"the model does not run on the joined data: {error}\nNo new rows were given for "
            f"{', '.join(behind)}: pass each argument that has rows, with NaN for outcomes that are not known"
        ) from error
    return result


def _aligned(model: Model, data: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each argument. One that the rows shared is first repeated for each."""
    pairs = {name: (model.named_arguments.get(name), new) for name, new in data.items()}
    counts = {
        (length(old), 1 if length(new) is None else length(new)) for old, new in pairs.values() if length(old)
    }
    if len(counts) == 1:
        ((rows, added),) = counts
        for name, (old, new) in pairs.items():
            if isinstance(old, numbers.Real) and _shared_by_rows(model, name, np.full(rows or 0, old)):
                pairs[name] = np.full(rows or 0, old), [new] * (added or 0) if np.isscalar(new) else new
    return pairs


def _shared_by_rows(model: Model, name: str, repeated: Any) -> bool:
    """Whether a scalar only broadcasts over the rows, so that no outcome or latent multiplies with it."""
    try:
        sites = model.changed({name: repeated}).trace.sites
    except Exception:  # the user's code may fail in any way on an array
        return False
    drawn = model.trace.with_role(Role.LATENT, Role.OBSERVED, Role.FACTOR, Role.PRIOR_FACTOR)
    return all(site.name in sites and sites[site.name].shape == site.shape for site in drawn)


def length(value: Any) -> int | None:
    """The length of an argument's first axis, if it has one. The columns in a dict share theirs."""
    if isinstance(value, dict):
        return next((n for n in map(length, value.values()) if n is not None), None)
    has_axes = isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0
    return len(value) if has_axes else None


def join(name: str, old: Any, new: Any) -> Any:
    """`new` after `old`, in the type of `old`. A value with one axis fewer than the other is one row."""
    if new is None or isinstance(new, Distribution) or callable(new):
        raise ModelError(f"{name} cannot be extended by {new!r:.60}: pass data, with NaN for what is missing")
    if old is None:
        return new
    if isinstance(old, dict):
        if not (hasattr(new, "keys") and set(new.keys()) <= set(old)):
            raise ModelError(f"{name} is a dict: pass its new data under the same keys, {list(old)}")
        return {key: join(f"{name}[{key!r}]", x, new[key]) if key in new else x for key, x in old.items()}
    if hasattr(old, "isna"):
        return _join_frame(name, old, new) if old.ndim == 2 else _join_column(name, old, new)
    if isinstance(old, list | tuple | str):
        items = [*(old if length(old) is not None else [old]), *(new if length(new) is not None else [new])]
        return tuple(items) if isinstance(old, tuple) else items
    return _join_arrays(name, old, new)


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
    array = (
        np.array(new, object)
        if isinstance(new, list) and len(set(map(type, new))) > 1
        else np.asanyarray(new)
    )
    if old.dtype.kind == "M" and array.dtype.kind != "M":
        return array.astype("datetime64")
    if old.dtype.kind in "biuf" and array.dtype == object and not any(isinstance(x, str) for x in array.flat):
        whole = all(isinstance(x, numbers.Integral) for x in array.flat)
        return array.astype(np.int64) if whole else asarray(array)
    return array


def _join_column(name: str, old: Any, new: Any) -> Any:
    import pandas as pd

    if np.ndim(new) > 1:
        raise ModelError(
            f"{name} is one column, but the new data have shape {np.shape(new)}: pass one column"
        )
    first, second = pd.Series(old), pd.Series(new if length(new) is not None else [new])
    if isinstance(first.dtype, pd.CategoricalDtype):
        fresh = [label for label in second.dropna().unique() if label not in first.cat.categories]
        first = first.cat.add_categories(fresh)
        second = second.astype(object).astype(first.dtype)
    elif second.isna().all() and first.dtype.kind in "biuf":
        first, second = first.astype(float), pd.Series(np.nan, second.index)
    joined = pd.concat([first, second] if len(second) else [first], ignore_index=True).rename(first.name)
    if isinstance(old, pd.Series):
        return joined
    return pd.Index(joined) if isinstance(old, pd.Index) else joined.array


def _join_frame(name: str, old: Any, new: Any) -> Any:
    import pandas as pd

    if isinstance(new, pd.Series) or (isinstance(new, dict) and length(new) is None):
        new = pd.DataFrame([dict(new)])
    elif not hasattr(new, "keys"):
        if np.shape(new)[-1:] != old.shape[1:] or np.ndim(new) > 2:
            raise ModelError(
                f"{name} has {old.shape[1]} columns, but the new data have shape {np.shape(new)}"
            )
        new = pd.DataFrame(np.atleast_2d(new), columns=old.columns)
    new = pd.DataFrame(new)
    if absent := [column for column in old.columns if column not in new.columns]:
        raise ModelError(f"the new {name} lacks the columns {absent}: add them, with NaN for what is missing")
    return pd.concat([_join_column(name, old[c], new[c]) for c in old.columns], axis=1).set_axis(
        old.columns, axis=1
    )


def conformed(old: Any, new: Any) -> Any:
    """A replacement in the type that the model function is known to work with."""
    if hasattr(old, "columns") and hasattr(new, "keys"):
        frame = type(old)([dict(new)] if isinstance(new, dict) and length(new) is None else new)
        return frame[list(old.columns)] if set(old.columns) <= set(frame.columns) else frame
    if new is None or length(old) is None or isinstance(old, dict) or hasattr(new, "isna"):
        return new
    if length(new) is None:
        return np.asarray(new)[()] if isinstance(new, int | float) else new
    if hasattr(old, "to_frame") and np.ndim(new) == 1:
        return type(old)(new, name=old.name)
    return _like(old, new) if isinstance(old, np.ndarray) else new


def take(value: Any, rows: slice) -> Any:
    """Some rows of an argument."""
    if isinstance(value, dict):
        return {key: take(item, rows) for key, item in value.items()}
    return value if length(value) is None else getattr(value, "iloc", value)[rows]
