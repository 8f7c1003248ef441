"""Calls from compiled code back into Python."""

from functools import reduce

from fermiac.compiler.ir import INT, POINTER
from fermiac.compiler.lowering import LOWERINGS, Emitter, Routine
from fermiac.compiler.storage import Memory
from fermiac.graph import Node
from fermiac.graph.ops.external import EXTERNAL


def _call_back(emitter: Emitter, node: Node) -> Memory:
    """Call the function on dense copies of the arguments, once for each case of a batch."""
    code, address = emitter.code, emitter.value(node.args[1], ())
    args, status = node.args[2:], code.status()
    result, *operands = (Memory.dense(code, x.shape) for x in (node, *args))
    for arg, operand in zip(args, operands, strict=True):
        emitter.copy(arg, operand)
    batch = node.shape[: node.ndim - len(node.param.shape)]
    with code.nest(batch) as counters:
        pointers = [status, *(reduce(Memory.row, counters, x).pointer for x in (result, *operands))]
        pending = code.effect(f"load i64, {status}", INT)  # the callback takes the 1 back when it succeeds
        code.effect(f"store {code.effect(f'add {pending}, 1', INT)}, {status}")
        code.call(address.cast("inttoptr", POINTER), pointers)
    return result


LOWERINGS[EXTERNAL] = Routine(_call_back, uses_blas=True)
