"""Writes a scheduled graph as fused vector loops."""

import operator
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.compiler.ir import REAL, Code, Loop, Value, select
from fermiac.compiler.lowering import LOWERINGS, Pass, Write
from fermiac.compiler.lowerings.structure import SINK
from fermiac.compiler.schedule import schedule
from fermiac.compiler.storage import (
    Alias,
    Destination,
    Index,
    Listed,
    Memory,
    Ramp,
    Registers,
    Storage,
    Update,
    cases,
    loops,
    scatter,
    varies,
)
from fermiac.graph import Node, Shape


def emit(code: Code, leaves: Mapping[Node, Storage], results: Sequence[tuple[Node, Destination]]) -> None:
    """Write code that computes each result from the leaves and stores it in its target."""
    sinks = {Node(SINK, (node,), None, node.shape, node.kind): target for node, target in results}
    block = Block(code, leaves, sinks)
    for stage in schedule(list(sinks), leaves, code.lanes):
        for node in stage.small:
            values = {index: block.compute(node, index) for index in np.ndindex(node.shape)}
            block.storage[node] = Registers(node.shape, code.depth, values)
        for node in stage.routines:
            result = LOWERINGS[node.op].call(block, node)
            if isinstance(result, Memory):
                block.storage[node] = result
            else:
                block.outputs[node] = result
        for kind, lengths in sorted(stage.kernels, key=operator.itemgetter(0)):
            block.kernel(lengths, stage.kernels[kind, lengths], backwards=kind is Pass.BACKWARD)


class Block:
    """The `Emitter` of one straight run of stages: the whole function, or the body of a loop."""

    def __init__(self, code: Code, leaves: Mapping[Node, Storage], sinks: Mapping[Node, Destination]) -> None:
        self.code: Code = code
        self.storage: dict[Node, Storage] = dict(leaves)
        self.targets: dict[Node, Destination] = dict(sinks)
        self.outputs: dict[Node, Sequence[Storage]] = {}
        self.memo: dict[tuple[Node, Index], Any] = {}

    def value(self, node: Node, index: Index) -> Any:
        """An element, or a vector of them: loaded if it was stored, and otherwise computed on the spot."""
        if (node, index) not in self.memo:
            found = self.storage[node].load(index) if node in self.storage else self.compute(node, index)
            self.memo[node, index] = found > 0 if node.kind == "bool" and found.element == REAL else found
        return self.memo[node, index]

    def compute(self, node: Node, index: Index) -> Value:
        return LOWERINGS[node.op].element(self, node, index)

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
                totals = {key: total.across(LOWERINGS[key[0].op].combine) for key, total in totals.items()}
            else:
                totals = self._sweep(writes, [])
            for (node, index), total in totals.items():
                self.targets[node].update(index, total, LOWERINGS[node.op].combine)
        for write in writes:
            LOWERINGS[write.node.op].finish(self, write.node)
        self.memo.clear()
        self.storage.update((write.node, self.targets[write.node]) for write in writes)

    def _target(self, write: Write) -> Destination:
        node = write.node
        if write.part is None:
            return Memory.scratch(self.code, node.shape)
        if not LOWERINGS[node.op].scatters and not loops(node.shape) and len(write.looped) == 1:
            return Registers(node.shape, self.code.depth)
        return Memory.scratch(self.code, node.shape, LOWERINGS[node.op].neutral)

    def _sweep(self, writes: Sequence[Write], counters: Sequence[Any]) -> dict[tuple[Node, Index], Value]:
        """One round of a kernel. Plain stores are done, and what accumulates is returned."""
        terms: dict[tuple[Node, Index], Value] = {}
        for write in writes:
            node, lowering = write.node, LOWERINGS[write.node.op]
            if write.part is None:
                lowering.store(self, write, counters)
                continue
            for index in write.indices(counters):
                spot, whole = lowering.term(self, write, index)
                for at, chosen in cases(spot, node.shape):
                    term = whole if chosen is None else select(chosen, whole, 0.0)
                    known = terms.get((node, at))
                    terms[node, at] = term if known is None else lowering.combine(known, term)
        return terms

    def _vector_round(self, terms: dict[tuple[Node, Index], Value], loop: Loop) -> dict[Any, Value]:
        """Add each term to memory if its place moves with the loop, and else to a running vector."""
        totals = {}
        scattered: defaultdict[Listed, list[Update]] = defaultdict(list)
        for (node, index), term in terms.items():
            combine, neutral = LOWERINGS[node.op].combine, LOWERINGS[node.op].neutral
            if not varies(index):
                totals[node, index] = loop.accumulate(term, combine, neutral, len(terms))
            elif isinstance(index[0], Listed) and not varies(index[1:]):
                scattered[index[0]].append((self.targets[node], index[1:], select(loop.mask, term, neutral)))
            else:
                self.targets[node].update(index, select(loop.mask, term, neutral), combine)
        for rows, updates in scattered.items():
            scatter(rows, updates)
        return totals

    def alias(self, node: Node, *prefix: Any) -> Alias:
        return Alias(lambda index: self._unshared(node, (*prefix, *index)))

    def _unshared(self, node: Node, index: Index) -> Any:
        found = self.value(node, index)
        self.memo.clear()  # the value may belong to a loop of another block
        return found

    def emit(self, leaves: Mapping[Node, Storage], results: Sequence[tuple[Node, Destination]]) -> None:
        emit(self.code, leaves, results)

    def copy(self, node: Node, target: Destination) -> None:
        self.emit({node: self.alias(node)}, [(node, target)])
