"""A loop that ends on a condition, as machine code."""

from dataclasses import replace

from fermiac.compiler.ir import select
from fermiac.compiler.lowering import LOWERINGS, Emitter, Routine
from fermiac.compiler.storage import Destination, Memory, Registers, Storage
from fermiac.graph import Node
from fermiac.graph.ops.iteration import MOST_ROUNDS, UNTIL


def _until(emitter: Emitter, node: Node) -> list[Memory]:
    """A round writes beside the carries, since it may read any of them after it has written another."""
    code, body = emitter.code, node.param
    held = [Memory.scratch(code, carry.shape) for carry in body.carries]
    for start, memory in zip(node.args, held, strict=False):
        emitter.copy(start, memory)
    with code.loop(MOST_ROUNDS) as loop:
        following, done = (
            [Memory.scratch(code, carry.shape) for carry in body.carries],
            Registers((), code.depth),
        )
        leaves: dict[Node, Storage] = {
            x: emitter.alias(arg) for x, arg in zip(body.inputs, node.args, strict=True)
        }
        leaves |= {x: replace(memory, depth=code.depth) for x, memory in zip(body.carries, held, strict=True)}
        targets: list[Destination] = [*following, done]
        emitter.emit(leaves, list(zip(body.results, targets, strict=True)))
        emitter.emit(
            dict(zip(body.carries, following, strict=True)), list(zip(body.carries, held, strict=True))
        )
        loop.length = select(done.load(()), loop.counter, loop.length)
    return held


LOWERINGS[UNTIL] = Routine(_until)
