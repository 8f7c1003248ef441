"""Writes a scheduled graph as fused vector loops."""

import itertools
import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.compiler import callbacks, lapack
from fermiac.compiler.elementwise import LOWERINGS
from fermiac.compiler.ir import Code
from fermiac.compiler.loops import Loop
from fermiac.compiler.lowering import INLINE, TERMS, broadcast, reducer
from fermiac.compiler.schedule import SINK, Pass, Write, loops, schedule
from fermiac.compiler.storage import (
    Alias,
    Index,
    Listed,
    Memory,
    Ramp,
    Registers,
    Storage,
    Target,
    Update,
    cases,
    scatter,
    shift,
    varies,
)
from fermiac.compiler.values import REAL, Value, select
from fermiac.graph import Node, Shape
from fermiac.graph.node import LITERAL
from fermiac.graph.ops.recurrence import LINEAR, Body


def emit(code: Code, leaves: Mapping[Node, Storage], results: Sequence[tuple[Node, Target]]) -> None:
    """Write code that computes each result from the leaves and stores it in its target."""
    sinks = {Node(SINK, (node,), None, node.shape, node.kind): target for node, target in results}
    block = Block(code, leaves, sinks)
    for stage in schedule(list(sinks), leaves, code.lanes):
        for node in stage.small:
            values = {index: block.compute(node, index) for index in np.ndindex(node.shape)}
            block.storage[node] = Registers(node.shape, code.depth, values)
        for node in stage.routines:
            if node.op.name == "recur":
                block.recurrence(node)
            elif node.op.name == "external":
                block.storage[node] = callbacks.lower(code, node, block.value(node.args[1], ()), block.copy)
            else:
                block.storage[node] = lapack.lower(code, node, block.storage, block.copy)
        for kind, lengths in sorted(stage.kernels, key=operator.itemgetter(0)):
            block.kernel(lengths, stage.kernels[kind, lengths], backwards=kind is Pass.BACKWARD)


class Block:
    """The state of one straight run of stages: the whole function, or the body of a recurrence."""

    def __init__(self, code: Code, leaves: Mapping[Node, Storage], sinks: Mapping[Node, Target]) -> None:
        self.code: Code = code
        self.storage: dict[Node, Storage] = dict(leaves)
        self.targets: dict[Node, Target] = dict(sinks)
        self.histories: dict[Node, list[Memory]] = {}
        self.memo: dict[tuple[Node, Index], Any] = {}

    def value(self, node: Node, index: Index) -> Any:
        """An element, or a vector of them: loaded if it was stored, and otherwise computed on the spot."""
        if (node, index) not in self.memo:
            found = self.storage[node].load(index) if node in self.storage else self.compute(node, index)
            self.memo[node, index] = found > 0 if node.kind == "bool" and found.element == REAL else found
        return self.memo[node, index]

    def compute(self, node: Node, index: Index) -> Any:
        if node.op is LITERAL:
            return self.code.constant(node.param)
        if not node.op.elementwise:
            return INLINE[node.op.name](self, node, index)
        args = [self.value(arg, broadcast(index, arg.shape)) for arg in node.args]
        hoistable = node.op.name == "divide" and args[1].depth < args[0].depth
        if hoistable and all(arg.kind != "int" for arg in node.args):
            return args[0] * (1 / args[1])  # the division leaves the loop; whole numbers still divide exactly
        return LOWERINGS[node.op.name](*args)

    def kernel(self, lengths: Shape, writes: Sequence[Write], backwards: bool) -> None:
        """One nest of loops, the innermost over vectors, that does all these writes."""
        code = self.code
        for write in writes:
            if write.node not in self.targets:
                self.targets[write.node] = self._target(write)
        with code.nest(lengths[:-1]) as outer:
            if lengths:
                with code.loop(code.integer(lengths[-1], "length"), code.lanes) as loop:
                    loop = loop.backwards() if backwards else loop
                    totals = self._vector_round(self._sweep(writes, [*outer, Ramp(loop)]), loop)
                totals = {key: total.across(reducer(key[0]).combine) for key, total in totals.items()}
            else:
                totals = self._sweep(writes, [])
            for (node, index), total in totals.items():
                self.targets[node].update(index, total, reducer(node).combine)
        for node in (write.node for write in writes if write.node.op is LINEAR):
            first = code.integer(lengths[0], "length") if backwards else 0
            self.targets[node].store((first,), self.value(node.args[2], ()))
        self.memo.clear()
        self.storage.update((write.node, self.targets[write.node]) for write in writes)

    def _target(self, write: Write) -> Target:
        node = write.node
        if write.part is None:
            return Memory.scratch(self.code, node.shape)
        if node.op.name != "scatter" and not loops(node.shape) and len(write.looped) == 1:
            return Registers(node.shape, self.code.depth)
        return Memory.scratch(self.code, node.shape, reducer(node).neutral)

    def _sweep(self, writes: Sequence[Write], counters: Sequence[Any]) -> dict[tuple[Node, Index], Value]:
        """One round of a kernel. Plain stores are done, and what accumulates is returned."""
        terms: dict[tuple[Node, Index], Value] = {}
        for write in writes:
            node, position = write.node, dict(zip(write.looped, counters, strict=True))
            if node.op is LINEAR:
                slope, offset, start = (self.value(x, tuple(counters[: x.ndim])) for x in node.args)
                after = shift(counters[0], 0 if node.param else 1, 1)
                self.targets[node].store((after,), counters[0].loop.recur(slope, offset, start, node.param))
                continue
            spans = [
                [position[axis]] if axis in position else range(n) for axis, n in enumerate(write.domain)
            ]
            for index in itertools.product(*spans):
                if write.part is None:
                    self.targets[node].store(index, self.value(node, index))
                    continue
                spot, whole = TERMS[node.op.name](self, write, index)
                for at, chosen in cases(spot, node.shape):
                    term = whole if chosen is None else select(chosen, whole, 0.0)
                    known = terms.get((node, at))
                    terms[node, at] = term if known is None else reducer(node).combine(known, term)
        return terms

    def _vector_round(self, terms: dict[tuple[Node, Index], Value], loop: Loop) -> dict[Any, Value]:
        """Add each term to memory if its place moves with the loop, and else to a running vector."""
        totals = {}
        scattered: defaultdict[Listed, list[Update]] = defaultdict(list)
        for (node, index), term in terms.items():
            combine, neutral = reducer(node)
            if not varies(index):
                totals[node, index] = loop.accumulate(term, combine, neutral, len(terms))
            elif isinstance(index[0], Listed) and not varies(index[1:]):
                scattered[index[0]].append((self.targets[node], index[1:], select(loop.mask, term, neutral)))
            else:
                self.targets[node].update(index, select(loop.mask, term, neutral), combine)
        for rows, updates in scattered.items():
            scatter(rows, updates)
        return totals

    def _alias(self, node: Node, *prefix: Any) -> Alias:
        return Alias(lambda index: self._unshared(node, (*prefix, *index)))

    def _unshared(self, node: Node, index: Index) -> Any:
        found = self.value(node, index)
        self.memo.clear()  # the value may belong to a loop of another block
        return found

    def copy(self, node: Node, target: Target) -> None:
        emit(self.code, {node: self._alias(node)}, [(node, target)])

    def recurrence(self, node: Node) -> None:
        """One loop that fills each carry's history. Small carries also stay in registers between steps."""
        code, body = self.code, node.param
        assert isinstance(body, Body)
        starts, rows, constants = body.split(node.args)
        histories = [Memory.scratch(code, (body.length + 1, *carry.shape)) for carry in body.carries]
        length = code.integer(body.length, "length")
        for start, history in zip(starts, histories, strict=True):
            self.copy(start, history.row(length if body.reverse else 0))
        small = {c: start for c, start in zip(body.carries, starts, strict=True) if not loops(c.shape)}
        first = {c: {i: self.value(start, i) for i in np.ndindex(c.shape)} for c, start in small.items()}
        with code.loop(length) as loop:
            t = length - 1 - loop.counter if body.reverse else loop.counter
            now, then = (t + 1, t) if body.reverse else (t, t + 1)
            held = {c: {i: loop.carry(value) for i, value in first[c].items()} for c in small}
            following = {c: Registers(c.shape, code.depth) for c in small}
            leaves: dict[Node, Storage] = {
                **{c: history.row(now) for c, history in zip(body.carries, histories, strict=True)},
                **{c: Registers(c.shape, code.depth, held[c]) for c in small},
                **{v: self._alias(row, t) for v, row in zip(body.rows, rows, strict=True)},
                **{v: self._alias(x) for v, x in zip(body.constants, constants, strict=True)},
            }
            results: list[tuple[Node, Target]] = []
            for c, result, history in zip(body.carries, body.results, histories, strict=True):
                results += [(result, history.row(then)), *([(result, following[c])] if c in small else [])]
            emit(code, leaves, results)
            for c in small:
                for i, current in held[c].items():
                    loop.advance(current, following[c].values[i])
        self.histories[node] = histories
