"""Python values as machine words, and the kinds that say how to read them.

A scalar is one word. So is an array: the address of its Python object, whose header the machine code reads.
The kind of a scalar is its `struct` code, of an array `(dtype name, ndim)`, and of a tuple `(class, kinds)`.
"""

from typing import Any

import numpy as np

Kind = Any

#: The words of NumPy's PyArrayObject_fields after the object header are data, nd and dimensions.
DATA = object.__basicsize__ // 8
DIMENSIONS = DATA + 2

_SCALARS: dict[type, str] = {
    **dict.fromkeys((float, np.float64), "d"),
    **dict.fromkeys((int, np.int64, np.longlong, np.int32, np.uint8), "q"),
    **dict.fromkeys((bool, np.bool), "?"),
    np.uint64: "Q",
}
_DTYPES = {np.dtype(name): name for name in ("float64", "int64", "uint64", "int32", "uint8", "bool")}


def flatten(values: tuple[Any, ...], words: list[Any]) -> Kind:
    """The kind of a tuple, whose words are appended to `words`."""
    kinds: list[Kind] = []
    for value in values:
        if isinstance(value, np.ndarray):
            flags, dtype = value.flags, _DTYPES.get(value.dtype)
            if not (dtype and flags.c_contiguous and flags.aligned):
                raise TypeError(
                    f"a kernel takes C-contiguous arrays of {', '.join(_DTYPES.values())}, "
                    f"not one of {value.dtype} with shape {value.shape} and strides {value.strides}"
                )
            kinds.append((dtype, value.ndim))
            words.append(id(value))
        elif code := _SCALARS.get(type(value)):
            kinds.append(code)
            words.append(value)
        elif isinstance(value, tuple):
            kinds.append(flatten(value, words))
        else:
            raise TypeError(f"a kernel takes numbers, arrays and tuples, not {type(value).__name__}")
    return type(values), tuple(kinds)


def is_tuple(kind: Kind) -> bool:
    """Whether a kind is that of a tuple."""
    return isinstance(kind[0], type)


def layout(kind: Kind) -> str:
    """The `struct` format of a kind's words."""
    if isinstance(kind, str):
        return "?7x" if kind == "?" else kind
    return "".join(map(layout, kind[1])) if is_tuple(kind) else "Q"


def describe(kind: Kind) -> str:
    """A kind as text that is the same in every process."""
    if not is_tuple(kind):
        return repr(kind)
    return f"{kind[0]!r}{getattr(kind[0], '_fields', '')}({','.join(map(describe, kind[1]))})"
