"""Calls from compiled code into the kernels of the sparse Gaussian map."""

import math
from functools import reduce

import numpy as np

from fermiac.compiler.lowering import LOWERINGS, Emitter, Routine
from fermiac.compiler.lowerings.kernels import call_kernel
from fermiac.compiler.storage import Memory
from fermiac.graph import Node
from fermiac.graph.ops.outputs import outputs_of
from fermiac.graph.ops.sparse_gaussian import INDICES, KERNELS, batch_of


def _call_kernel(emitter: Emitter, node: Node) -> list[Memory]:
    """Call the kernel on dense copies of the arguments, once for each case of a batch."""
    code, batch = emitter.code, batch_of(node)
    indices, args, results = node.args[:INDICES], node.args[INDICES:], outputs_of(node)
    arrays = [Memory.dense(code, x.shape) for x in (*args, *results)]
    for arg, array in zip(args, arrays, strict=False):
        emitter.copy(arg, array)
    address = KERNELS[node.op].entry_address(*(np.empty(0, x.dtype) for x in (*node.args, *results)))
    with code.nest(batch) as counters:
        vectors = []
        for x in indices:
            stored = emitter.storage[x]
            assert isinstance(stored, Memory)
            vectors.append((stored.pointer, (x.size,)))
        for x, array in zip((*args, *results), arrays, strict=True):
            vectors.append((reduce(Memory.row, counters, array).pointer, (x.size // math.prod(batch),)))
        call_kernel(code, address, vectors)
    return arrays[len(args) :]


LOWERINGS.update(dict.fromkeys(KERNELS, Routine(_call_kernel)))
