"""Recurrences as machine code: a loop around any body, and a prefix scan for a linear one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fermiac.compiler.ir import Loop, Value, select
from fermiac.compiler.lowering import LOWERINGS, Emitter, Lowering, Pass, Routine, Write
from fermiac.compiler.storage import Destination, Memory, Registers, Storage, loops, shift
from fermiac.graph import Node
from fermiac.graph.ops.recurrence import LINEAR, RECUR, ScanBody

_STEEPEST = 1e30  # whose eighth power is still a number


def _recurrence(emitter: Emitter, node: Node) -> list[Memory]:
    """One loop that fills each carry's history. Small carries also stay in registers between steps."""
    code, body = emitter.code, node.param
    assert isinstance(body, ScanBody)
    starts, rows, constants = body.split(node.args)
    histories = [Memory.scratch(code, (body.length + 1, *carry.shape)) for carry in body.carries]
    length = code.integer(body.length, "length")
    for start, history in zip(starts, histories, strict=True):
        emitter.copy(start, history.row(length if body.reverse else 0))
    small = {c: start for c, start in zip(body.carries, starts, strict=True) if not loops(c.shape)}
    first = {c: {i: emitter.value(start, i) for i in np.ndindex(c.shape)} for c, start in small.items()}
    with code.loop(length) as loop:
        t = length - 1 - loop.counter if body.reverse else loop.counter
        now, then = (t + 1, t) if body.reverse else (t, t + 1)
        held = {c: {i: loop.carry(value) for i, value in first[c].items()} for c in small}
        following = {c: Registers(c.shape, code.depth) for c in small}
        leaves: dict[Node, Storage] = {
            **{c: history.row(now) for c, history in zip(body.carries, histories, strict=True)},
            **{c: Registers(c.shape, code.depth, held[c]) for c in small},
            **{v: emitter.alias(row, t) for v, row in zip(body.rows, rows, strict=True)},
            **{v: emitter.alias(x) for v, x in zip(body.constants, constants, strict=True)},
        }
        results: list[tuple[Node, Destination]] = []
        for c, result, history in zip(body.carries, body.results, histories, strict=True):
            results += [(result, history.row(then)), *([(result, following[c])] if c in small else [])]
        emitter.emit(leaves, results)
        for c in small:
            for i, current in held[c].items():
                loop.advance(current, following[c].values[i])
    return histories


class _Linear(Lowering):
    def needs_loop(self, node: Node) -> bool:
        return True

    def writes(self, node: Node) -> list[Write]:
        return [
            Write(
                node, None, node.args, node.args[0].shape, [0], Pass.BACKWARD if node.param else Pass.FORWARD
            )
        ]

    def store(self, emitter: Emitter, write: Write, counters: Sequence[Any]) -> None:
        node, (ramp,) = write.node, counters
        slope, offset, start = (emitter.value(x, (ramp,)[: x.ndim]) for x in node.args)
        after = shift(ramp, 0 if node.param else 1, 1)
        emitter.targets[node].store((after,), _prefix_scan(ramp.loop, slope, offset, start, node.param))

    def finish(self, emitter: Emitter, node: Node) -> None:
        first = emitter.code.integer(len(node) - 1, "length") if node.param else 0
        emitter.targets[node].store((first,), emitter.value(node.args[2], ()))


def _prefix_scan(loop: Loop, slope: Value, offset: Value, start: Value, reverse: bool) -> Value:
    """x after each lane's `x = slope * x + offset`, by a prefix scan of log(lanes) rounds.

    Products of slopes may overflow where x does not. So lanes where they might are redone in order.
    """
    code, lanes, way = start.code, range(loop.lanes), 1 if reverse else -1
    if reverse:  # Lanes past the end come first. They hold 0, and the start enters after them.
        entering = select(loop.mask, slope * start + offset, 0.0)
        inner = replace(loop, length=loop.length - 1).mask
        offset, start = select(inner, offset, entering), code.constant(0)
        slope = select(loop.mask, slope, 0.0) if slope.lanes > 1 else slope
    a, b = code.unify(slope, offset, lanes=loop.lanes)
    for gap in (way << i for i in range(loop.lanes.bit_length() - 1)):
        earlier = [i + gap for i in lanes]
        a, b = a * a.shuffle(earlier, 1), a * b.shuffle(earlier) + b
    carry, last = loop.carry(code.spread(start, loop.lanes)), [0 if reverse else lanes[-1]] * loop.lanes
    x, following = a * carry + b, a.shuffle(last) * carry + b.shuffle(last)  # no shuffle waits for x
    if slope.lanes > 1:
        doubtful = ~(sound := abs(x) < math.inf).all()
    else:  # one slope is judged once, before the loop
        doubtful = ~(sound := (abs(slope) < _STEEPEST) & (abs(slope) > 1 / _STEEPEST))

    def in_order(fast: Value) -> Value:
        slopes, slow = select(inner.here(), slope, 0.0) if reverse else slope, fast
        for _ in lanes:
            slow = slopes * slow.shuffle([i + way for i in lanes], carry) + offset
        return select(sound, fast, slow)

    x = code.branch(doubtful, in_order, x, [x])
    loop.advance(carry, code.branch(doubtful, lambda x: x.shuffle(last), following, [x]))
    return x


LOWERINGS.update({RECUR: Routine(_recurrence), LINEAR: _Linear()})
