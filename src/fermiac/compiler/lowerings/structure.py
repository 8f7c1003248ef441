"""The machine code of the primitives that move elements about, and of sums and maxima."""

import itertools
import math
import operator
from collections.abc import Iterator
from functools import reduce
from typing import Any

from fermiac.compiler.ir import Code, Combine, Value, select
from fermiac.compiler.lowering import LOWERINGS, Emitter, Inline, Lowering, Write
from fermiac.compiler.lowerings.elementwise import maximum
from fermiac.compiler.storage import Index, cases, long_axes, shift
from fermiac.graph import Node
from fermiac.graph.node import LITERAL
from fermiac.graph.op import Op
from fermiac.graph.ops.gaussian import HELD, SHORTCUT
from fermiac.graph.ops.linalg import SHORT
from fermiac.graph.ops.outputs import ITEM
from fermiac.graph.ops.structure import GATHER, MAX, PLACE, SCATTER, SLICE, SUM, WHOLE, Window
from fermiac.graph.ops.views import VIEW

#: Writes its argument to a place that the caller gives.
SINK = Op("sink")


def _in_window(code: Code, index: Index, window: Window) -> Index:
    return tuple(shift(i, code.integer(a, "start"), step) for i, (a, step) in zip(index, window, strict=True))


def _view(emitter: Emitter, node: Node, index: Index) -> Any:
    source = dict(zip(node.param, index, strict=True))
    return emitter.value(node.args[0], tuple(source.get(axis, 0) for axis in range(node.args[0].ndim)))


def _slice(emitter: Emitter, node: Node, index: Index) -> Any:
    return emitter.value(node.args[0], _in_window(emitter.code, index, node.param))


def _indirect(emitter: Emitter, node: Node, index: Index) -> Index:
    """The position that a gather reads, or a scatter writes."""
    rank = node.args[1].ndim
    return (*(emitter.value(x, index[:rank]) for x in node.args[1:]), *index[rank:])


def _gather(emitter: Emitter, node: Node, index: Index) -> Any:
    x = node.args[0]
    (first, _), *others = cases(_indirect(emitter, node, index), x.shape)
    found = emitter.value(x, first)
    for at, chosen in others:
        assert chosen is not None
        found = select(chosen, emitter.value(x, at), found)
    return found


def first_argument(emitter: Emitter, node: Node, index: Index) -> Any:
    return emitter.value(node.args[0], index)


class _Sink(Inline):
    def needs_loop(self, node: Node) -> bool:
        return True


class _Reduction(Lowering):
    def __init__(self, combine: Combine, neutral: float) -> None:
        self.combine, self.neutral = combine, neutral

    def accumulates(self, node: Node) -> bool:
        return any(node.args[0].shape[axis] > SHORT for axis in node.param)

    def element(self, emitter: Emitter, node: Node, index: Index) -> Any:
        x, kept = node.args[0], iter(index)
        spans = [range(n) if axis in node.param else [next(kept)] for axis, n in enumerate(x.shape)]
        return reduce(self.combine, [emitter.value(x, i) for i in itertools.product(*spans)])

    def term(self, emitter: Emitter, write: Write, index: Index) -> tuple[Index, Value]:
        kept = tuple(i for axis, i in enumerate(index) if axis not in write.node.param)
        return kept, emitter.value(write.inputs[0], index)


class _Place(Lowering):
    def accumulates(self, node: Node) -> bool:
        return any(
            window[axis] != WHOLE or part.shape[axis] != node.shape[axis]
            for axis in long_axes(node.shape)
            for part, window in zip(node.args, node.param, strict=True)
        )

    def element(self, emitter: Emitter, node: Node, index: Index) -> Value:
        def covering() -> Iterator[Value]:
            for part, window in zip(node.args, node.param, strict=True):
                spans = [
                    range(a, a + step * n, step) for (a, step), n in zip(window, part.shape, strict=True)
                ]
                pairs = list(zip(index, spans, strict=True))
                if all(type(i) is not int or i in span for i, span in pairs):
                    yield emitter.value(
                        part, tuple(span.index(i) if type(i) is int else i for i, span in pairs)
                    )

        return reduce(operator.add, list(covering()) or [emitter.code.constant(0)])

    def writes(self, node: Node) -> list[Write]:
        if not self.accumulates(node):
            return super().writes(node)
        return [Write(node, i, [x], x.shape, long_axes(x.shape)) for i, x in enumerate(node.args)]

    def term(self, emitter: Emitter, write: Write, index: Index) -> tuple[Index, Value]:
        return _in_window(emitter.code, index, write.node.param[write.part]), emitter.value(
            write.inputs[0], index
        )


class _Scatter(Lowering):
    scatters = True

    def accumulates(self, node: Node) -> bool:
        return True

    def term(self, emitter: Emitter, write: Write, index: Index) -> tuple[Index, Value]:
        return _indirect(emitter, write.node, index), emitter.value(write.inputs[0], index)


LOWERINGS.update(
    {
        LITERAL: Inline(lambda emitter, node, index: emitter.code.constant(node.param)),
        SINK: _Sink(first_argument),
        SHORTCUT: Inline(first_argument),
        HELD: Inline(first_argument),
        ITEM: Inline(lambda emitter, node, index: emitter.outputs[node.args[0]][node.param].load(index)),
        VIEW: Inline(_view),
        SLICE: Inline(_slice),
        PLACE: _Place(),
        GATHER: Inline(_gather, looks_up=[0]),
        SCATTER: _Scatter(),
        SUM: _Reduction(operator.add, 0.0),
        MAX: _Reduction(maximum, -math.inf),
    }
)
