"""How each primitive that moves or combines elements gives one of them, or one term of one."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

from fermiac.compiler.elementwise import maximum
from fermiac.compiler.ir import Code
from fermiac.compiler.loops import Combine
from fermiac.compiler.schedule import Write
from fermiac.compiler.storage import Index, cases, shift
from fermiac.compiler.values import Value, select
from fermiac.graph import Node, Shape
from fermiac.graph.ops.linalg import SHORT
from fermiac.graph.ops.structure import Window

if TYPE_CHECKING:
    from fermiac.compiler.emit import Block


class Reducer(NamedTuple):
    combine: Combine
    neutral: float


def reducer(node: Node) -> Reducer:
    return Reducer(maximum, -math.inf) if node.op.name == "max" else Reducer(operator.add, 0.0)


def broadcast(index: Index, shape: Shape) -> Index:
    return tuple(0 if n == 1 else i for i, n in zip(index[len(index) - len(shape) :], shape, strict=True))


def _in_window(code: Code, index: Index, window: Window) -> Index:
    return tuple(shift(i, code.integer(a, "start"), step) for i, (a, step) in zip(index, window, strict=True))


def _view(block: Block, node: Node, index: Index) -> Any:
    source = dict(zip(node.param, index, strict=True))
    return block.value(node.args[0], tuple(source.get(axis, 0) for axis in range(node.args[0].ndim)))


def _short_reduction(block: Block, node: Node, index: Index) -> Any:
    x, kept = node.args[0], iter(index)
    spans = [range(n) if axis in node.param else [next(kept)] for axis, n in enumerate(x.shape)]
    return reduce(reducer(node).combine, [block.value(x, i) for i in itertools.product(*spans)])


def _short_place(block: Block, node: Node, index: Index) -> Any:
    def covering() -> Iterator[Value]:
        for part, window in zip(node.args, node.param, strict=True):
            spans = [range(a, a + step * n, step) for (a, step), n in zip(window, part.shape, strict=True)]
            pairs = list(zip(index, spans, strict=True))
            if all(type(i) is not int or i in span for i, span in pairs):
                yield block.value(part, tuple(span.index(i) if type(i) is int else i for i, span in pairs))

    return reduce(operator.add, list(covering()) or [block.code.constant(0)])


def _product(block: Block, node: Node, index: Index) -> Any:
    *batch, row, column, k = index
    a, b = node.args
    left = block.value(a, broadcast((*batch, row, k), a.shape))
    return left * block.value(b, broadcast((*batch, k, column), b.shape))


def _short_matmul(block: Block, node: Node, index: Index) -> Any:
    terms = [_product(block, node, (*index, k)) for k in range(node.args[0].shape[-1])]
    chains = min(-(-len(terms) // SHORT), 4)  # side by side, since each addition waits for the last
    return reduce(operator.add, [reduce(operator.add, terms[i::chains]) for i in range(chains)])


def _indirect(block: Block, node: Node, index: Index) -> Index:
    """The position that a gather reads, or a scatter writes."""
    rank = node.args[1].ndim
    return (*(block.value(x, index[:rank]) for x in node.args[1:]), *index[rank:])


def _gather(block: Block, node: Node, index: Index) -> Any:
    x = node.args[0]
    (first, _), *others = cases(_indirect(block, node, index), x.shape)
    found = block.value(x, first)
    for at, chosen in others:
        assert chosen is not None
        found = select(chosen, block.value(x, at), found)
    return found


def _reduction_term(block: Block, write: Write, index: Index) -> tuple[Index, Value]:
    kept = tuple(i for axis, i in enumerate(index) if axis not in write.node.param)
    return kept, block.value(write.inputs[0], index)


# How to get the element of a node at an index.
INLINE: dict[str, Callable[[Block, Node, Index], Any]] = {
    "sink": lambda block, node, index: block.value(node.args[0], index),
    "shortcut": lambda block, node, index: block.value(node.args[0], index),
    "view": _view,
    "slice": lambda block, node, index: block.value(node.args[0], _in_window(block.code, index, node.param)),
    "gather": _gather,
    "item": lambda block, node, index: block.histories[node.args[0]][node.param].load(index),
    "sum": _short_reduction,
    "max": _short_reduction,
    "place": _short_place,
    "matmul": _short_matmul,
}

# Where, and what, one element of a write's domain contributes to a node that accumulates.
TERMS: dict[str, Callable[[Block, Write, Index], tuple[Index, Value]]] = {
    "sum": _reduction_term,
    "max": _reduction_term,
    "matmul": lambda block, write, index: (index[:-1], _product(block, write.node, index)),
    "scatter": lambda block, write, index: (
        _indirect(block, write.node, index),
        block.value(write.inputs[0], index),
    ),
    "place": lambda block, write, index: (
        _in_window(block.code, index, write.node.param[write.part]),
        block.value(write.inputs[0], index),
    ),
}
