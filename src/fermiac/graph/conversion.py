"""Conversion of numbers, lists, pandas objects and masked arrays into nodes and float arrays."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from fermiac.errors import ModelError
from fermiac.graph.listener import LISTENER
from fermiac.graph.node import FUNCTIONS, LITERALS, Array, ArrayLike, Node, data
from fermiac.graph.op import Kind


def as_node(value: Any) -> Node:
    if type(value) is Node:
        return value
    if type(value) in (int, float):
        return LITERALS[value] if value in LITERALS else data(value, "int" if type(value) is int else "real")
    if value is None:
        raise ModelError("expected real numbers, but got None: pass the data, or check for None first")
    if isinstance(value, np.matrix):
        raise ModelError(
            "an np.matrix cannot meet a latent, since its `*` and its shapes differ from an array's: "
            "use np.asarray(matrix), or .toarray() for .todense(), and `@` for the matrix product"
        )
    array = asarray(value)
    if type(array) is Node:
        return array
    return data(array if is_frozen(array) else array.copy(), _kind(value, array))


def _kind(value: Any, array: Any) -> Kind:
    dtype: Any = getattr(value, "dtype", None)
    if not hasattr(dtype, "kind"):
        dtype = np.asarray(value).dtype
    code = getattr(dtype, "categories", np.empty(0)).dtype.kind if dtype.kind == "O" else dtype.kind
    return "int" if code in "iu" else "bool" if code == "b" and not np.isnan(array).any() else "real"


def is_frozen(array: Any) -> bool:
    """Whether nobody can change this array, so that it needs no copy."""
    while isinstance(array, np.ndarray) and not array.flags.writeable:
        array = array.base
    return array is None


def is_boolean(value: Any) -> bool:
    """Whether NumPy would give this the type bool."""
    if isinstance(value, list | tuple):
        return bool(value) and all(map(is_boolean, value))
    dtype = getattr(value, "dtype", None)  # Polars' own has only a name
    return type(value) is bool or getattr(dtype, "kind", None) == "b" or type(dtype).__name__ == "Boolean"


def holds_node(value: Any) -> bool:
    return type(value) is Node or (isinstance(value, list | tuple) and any(map(holds_node, value)))


def asarray(value: ArrayLike) -> Array:
    """A node as it is, a list that holds nodes stacked, and anything else as float64 with NaN for gaps."""
    if type(value) is Node or (type(value) is np.ndarray and value.dtype == float):
        return value
    if holds_node(value):
        return as_node(FUNCTIONS["stack"](value))
    array: Array = LISTENER.get().on_conversion(value, _as_floats(value))
    return array


def moveaxis(x: Array, source: int, destination: int) -> Array:
    """`np.moveaxis`, which NumPy declares for plain arrays alone."""
    return np.moveaxis(cast(NDArray[Any], x), source, destination)


def _as_floats(value: Any) -> Array:
    try:
        if hasattr(value, "to_numpy") and hasattr(value, "isna"):
            value = value.to_numpy()
        if type(value) is not np.ndarray and hasattr(value, "filled"):
            value = value.astype(float).filled(np.nan)
        array = np.asarray(value)
        if array.dtype == object:
            return _from_objects(array)
        if array.dtype.kind not in "fiub":
            raise TypeError(f"its type is {array.dtype}")
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        advice = "convert it, or turn labels into codes with fm.groups"
        if "inhomogeneous" in str(error):
            advice = "give a list rows of one length, and fm.scan its several arrays as a tuple"
        elif hasattr(value, "toarray"):
            advice = "make a sparse matrix dense with .toarray()"
        raise ModelError(
            f"expected real numbers, but got {value!r:.60} ({str(error).partition('. ')[0]}): {advice}"
        ) from None


def _from_objects(array: NDArray[Any]) -> Array:
    import pandas as pd

    if holds_node(array.tolist()):
        return asarray(array.tolist())
    if any(isinstance(item, str | bytes) for item in array.flat):
        raise TypeError("it holds text")
    return np.where(pd.isna(array), np.nan, array).astype(np.float64)
