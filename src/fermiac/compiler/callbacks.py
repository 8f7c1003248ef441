"""Calls from compiled code back into Python."""

from collections.abc import Callable
from functools import reduce

from fermiac.compiler.ir import Code
from fermiac.compiler.storage import Memory
from fermiac.compiler.values import INT, POINTER, Value
from fermiac.graph import Node


def lower(code: Code, node: Node, address: Value, copy: Callable[[Node, Memory], None]) -> Memory:
    """Call the function at `address` on dense copies of the arguments, once for each case of a batch."""
    args, status = node.args[2:], code.status()
    result, *operands = (Memory.dense(code, x.shape) for x in (node, *args))
    for arg, operand in zip(args, operands, strict=True):
        copy(arg, operand)
    batch = node.shape[: node.ndim - len(node.param.shape)]
    with code.nest(batch) as counters:
        pointers = [status, *(reduce(Memory.row, counters, x).pointer for x in (result, *operands))]
        pending = code.effect(f"load i64, {status}", INT)  # the callback takes the 1 back when it succeeds
        code.effect(f"store {code.effect(f'add {pending}, 1', INT)}, {status}")
        code.call(address.cast("inttoptr", POINTER), pointers)
    return result
