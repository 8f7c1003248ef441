"""A model's own copy of its arguments."""

from typing import Any

import numpy as np

from fermiac.graph import asarray


def snapshot(value: Any) -> Any:
    """A copy that later changes to the original cannot reach. Lists of numbers and gaps become arrays.

    Arrays are frozen, so that every run of the model can share them. pandas objects lose their index.
    """
    if isinstance(value, np.ndarray):
        copy = value.copy()
        copy.flags.writeable = False
        return copy
    if hasattr(value, "reset_index"):
        return value.reset_index(drop=True).copy()
    if hasattr(value, "isna"):
        return value.copy()
    if type(value) is list and _is_numeric(value):
        array = np.array(value)
        return snapshot(asarray(array) if array.dtype == object else array)
    return _map(value, snapshot)


def lend(value: Any, writable: bool) -> Any:
    """An argument for one run, through which that run cannot change the snapshot."""
    if isinstance(value, np.ndarray):
        return value.copy() if writable or type(value) is not np.ndarray else value
    if hasattr(value, "isna"):
        from fermiac.models.tracing.columns import rebinding

        return rebinding(value)
    return _map(value, lambda item: lend(item, writable))


def _map(value: Any, function: Any) -> Any:
    if type(value) is dict:
        return {key: function(item) for key, item in value.items()}
    return type(value)(map(function, value)) if type(value) in (list, tuple) else value


def _is_numeric(items: list[Any]) -> bool:
    if items and all(type(item) is list for item in items):
        return len(set(map(len, items))) == 1 and _is_numeric([x for item in items for x in item])
    known = [item for item in items if item is not None and type(item).__name__ != "NAType"]
    return all(isinstance(item, int | float | np.number | np.bool_) for item in known)
