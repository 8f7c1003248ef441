"""Calls from compiled code into the kernels of the sparse Gaussian map."""

import math
from functools import reduce

import numpy as np

from fermiac.compiler.ir import INT, Code, Value
from fermiac.compiler.lowering import LOWERINGS, Emitter, Routine
from fermiac.compiler.storage import Memory
from fermiac.graph import Node
from fermiac.graph.ops.outputs import outputs_of
from fermiac.graph.ops.sparse_gaussian import INDICES, KERNELS, batch_of
from fermiac.runtime.arguments import DATA, DIMENSIONS


def _header(code: Code, pointer: Value, length: int) -> Value:
    """As much of a NumPy vector's object as a kernel reads."""
    header, number = code.allocate(DIMENSIONS + 2), code.integer(length, "length")
    shape = code.offset(header, DIMENSIONS + 1)
    code.effect(f"store {pointer}, {code.offset(header, DATA)}")
    code.effect(f"store {shape}, {code.offset(header, DIMENSIONS)}")
    code.effect(f"store {number if isinstance(number, Value) else code.constant(number, INT)}, {shape}")
    return header


def _call_kernel(emitter: Emitter, node: Node) -> list[Memory]:
    """Call the kernel on dense copies of the arguments, once for each case of a batch."""
    code, batch = emitter.code, batch_of(node)
    indices, args, results = node.args[:INDICES], node.args[INDICES:], outputs_of(node)
    arrays = [Memory.dense(code, x.shape) for x in (*args, *results)]
    for arg, array in zip(args, arrays, strict=False):
        emitter.copy(arg, array)
    address = KERNELS[node.op].entry_address(*(np.empty(0, x.dtype) for x in (*node.args, *results)))
    with code.nest(batch) as counters:
        headers = []
        for x in indices:
            stored = emitter.storage[x]
            assert isinstance(stored, Memory)
            headers.append(_header(code, stored.pointer, x.size))
        for x, array in zip((*args, *results), arrays, strict=True):
            headers.append(
                _header(code, reduce(Memory.row, counters, array).pointer, x.size // math.prod(batch))
            )
        words = code.allocate(len(headers))
        for i, header in enumerate(headers):
            code.effect(f"store {header}, {code.offset(words, i)}")
        code.call(code.function_pointer(address), [words, code.allocate(1)])
    return arrays[len(args) :]


LOWERINGS.update(dict.fromkeys(KERNELS, Routine(_call_kernel)))
