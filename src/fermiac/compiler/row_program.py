"""Runs a compiled graph once for each row of its inputs, without returning to Python in between."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.compiler.ir import INT, POINTER, Code
from fermiac.compiler.program import build, machine_code
from fermiac.graph import Node
from fermiac.runtime import machine

_DRIVER = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)


class RowProgram:
    """The outputs as a function of the inputs, for arrays with a leading axis. Threads may share it."""

    def __init__(self, outputs: Sequence[Node], inputs: Sequence[Node]) -> None:
        self._program = build([[x] for x in inputs], [[x] for x in outputs])
        self._library = _driver(len(inputs) + len(outputs))
        self._run = _DRIVER(self._library.address("entry"))

    def __call__(self, given: Sequence[Any], results: Sequence[Any]) -> None:
        """Fill `results`, which are C-contiguous float64."""
        program, buffers, count = self._program, [*map(_with_dense_rows, given), *results], len(results[0])
        places = [word for buffer in buffers for word in (buffer.ctypes.data, buffer.strides[0])]
        table = np.array([program.address, program.data, count, *places], np.int64)
        scratch = np.zeros(program.scratch_words + 8)
        if count:
            self._run(table.ctypes.data, scratch.ctypes.data)


def _with_dense_rows(array: NDArray[Any]) -> NDArray[Any]:
    dense = array.dtype == np.float64 and array[:1].flags.c_contiguous
    return array if dense else np.ascontiguousarray(array, np.float64)


@functools.lru_cache(32)
def _driver(buffers: int) -> machine.Library:
    """A loop that calls a program. Its table holds the entry, the data, the count and each buffer's place."""
    code = Code(1, 0)
    words = [code.effect(f"load i64, {code.offset(code.data, i)}", INT) for i in range(3 + 2 * buffers)]
    entry, data, count, *places = words
    with code.loop(count) as loop:
        moved = [
            start + loop.counter * stride for start, stride in zip(places[::2], places[1::2], strict=True)
        ]
        function, *pointers = (word.cast("inttoptr", POINTER) for word in (entry, data, *moved))
        pointers.insert(1, code.scratch)
        code.effect(f"call i64 {function.ref}({', '.join(map(str, pointers))})", INT)
    return machine_code(code.text(), 0)
