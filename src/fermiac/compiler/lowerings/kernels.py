"""Calls from compiled code into jitted functions of arrays."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fermiac.compiler.ir import INT, Code, Value
from fermiac.compiler.lowering import LOWERINGS, Emitter, Routine
from fermiac.compiler.lowerings.lapack import case_of, shared
from fermiac.compiler.storage import Memory
from fermiac.graph import Node, Shape
from fermiac.graph.ops.kernels import KERNEL
from fermiac.runtime import Jitted, arguments


@dataclass(frozen=True)
class Buffer:
    """A dense array of float64 or int64."""

    pointer: Value
    shape: Shape
    dtype: type = float

    @staticmethod
    def scratch(code: Code, shape: Shape, dtype: type = float) -> "Buffer":
        return Buffer(code.allocate(math.prod(shape)), shape, dtype)


def _words(code: Code, values: dict[int, Value | int]) -> Value:
    """Scratch memory with these values at these positions."""
    start = code.allocate(max(values) + 1)
    for i, value in values.items():
        word = value if isinstance(value, Value) else code.constant(value, INT)
        code.effect(f"store {word}, {code.offset(start, i)}")
    return start


def _header(code: Code, data: Value, shape: Shape) -> Value:
    """As much of a NumPy array's object as a kernel reads."""
    lengths = _words(code, {axis: code.integer(n, "length") for axis, n in enumerate(shape)})
    return _words(code, {arguments.DATA: data, arguments.DIMENSIONS: lengths})


def call_kernel(code: Code, address: int, args: Iterable[tuple[Value, Shape] | int]) -> None:
    """Call the entry of a jitted function on integers, and on dense arrays given by start and shape."""
    headers = [code.integer(x, "argument") if isinstance(x, int) else _header(code, *x) for x in args]
    code.call(code.function_pointer(address), [_words(code, dict(enumerate(headers))), code.allocate(1)])


def call_on_buffers(code: Code, kernel: Jitted[..., None], *args: Any) -> None:
    """Call a kernel that takes buffers, integers and nested tuples of them."""
    leaves: list[Any] = []

    def example(x: Any) -> Any:
        """A value of the same type for Numba. Its leaves are noted on the way."""
        if isinstance(x, tuple):
            return getattr(x, "_make", tuple)([example(item) for item in x])
        leaves.append((x.pointer, x.shape) if isinstance(x, Buffer) else x)
        return np.empty([0] * len(x.shape), x.dtype) if isinstance(x, Buffer) else x

    call_kernel(code, kernel.entry_address(*example(args)), leaves)


def _call(emitter: Emitter, node: Node) -> list[Memory]:
    code, (batch, inputs, outputs, work) = emitter.code, node.param.layout(node.args)
    examples = [shapes._make(np.empty([0] * len(x)) for x in shapes) for shapes in (inputs, outputs, work)]
    indices = [x.kind == "index" for x in node.args]
    examples[0] = inputs._make(
        x.astype(np.int64) if i else x for x, i in zip(examples[0], indices, strict=True)
    )
    address = node.param.kernel.function.entry_address(*examples)
    given: list[Any] = [emitter.storage[x] if x.kind == "index" else shared(emitter, x) for x in node.args]
    results = [Memory.dense(code, batch + shape) for shape in outputs]
    room = [Memory.dense(code, shape).pointer for shape in work]
    with code.nest(batch) as counters:
        pointers = [
            case_of(counters, m, x.shape[: len(batch)]) for m, x in zip(given, node.args, strict=True)
        ]
        pointers += [case_of(counters, memory, batch) for memory in results] + room
        call_kernel(code, address, zip(pointers, (*inputs, *outputs, *work), strict=True))
    return results


LOWERINGS[KERNEL] = Routine(_call)
