"""Vectors of `WIDTH` numbers in registers, for jitted code only.

LLVM vectorises a loop of unknown length behind tests that cost more than a short row does. Kernels on small
matrices therefore pad their rows to whole vectors, and say what to do with each.
"""

import functools
from typing import Any

WIDTH = 8


def padded(length: int) -> int:
    """The length of a row in whole vectors."""
    return -(-length // WIDTH) * WIDTH


class _Intrinsic:
    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, *args: Any) -> Any:
        raise TypeError(f"{self.name} works only inside a jitted function")

    @functools.cached_property
    def _numba_type_(self) -> Any:
        from fermiac.runtime import vector_types

        return vector_types.intrinsic_type(self.name)


#: `load(matrix, row, column)` is the vector that starts there.
load = _Intrinsic("load")
#: `store(matrix, row, column, vector)`
store = _Intrinsic("store")
#: `fma(a, b, c)` is the vector `a * b + c`. A number stands for a vector of it.
fma = _Intrinsic("fma")
#: `zero()` is a vector of zeros.
zero = _Intrinsic("zero")
#: `total(vector)` is the sum of its numbers.
total = _Intrinsic("total")
#: `transpose_block(source, target, row, column)` puts a square of vectors at its mirrored place.
transpose_block = _Intrinsic("transpose_block")
