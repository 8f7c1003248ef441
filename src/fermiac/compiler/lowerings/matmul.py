"""Matrix products as machine code: straight code, a loop, or a call of BLAS, by their size."""

import math
import operator
from functools import reduce
from typing import Any

from fermiac.compiler.ir import Value
from fermiac.compiler.lowering import LOWERINGS, Emitter, Routine, Write
from fermiac.compiler.lowerings import lapack
from fermiac.compiler.storage import Index, broadcast, long_axes
from fermiac.graph import Node
from fermiac.graph.ops.linalg import MATMUL, SHORT
from fermiac.graph.ops.views import VIEW

_UNROLL = 32  # multiply-adds per round of a loop
_BLAS_FROM = 16  # the shortest axis at which dgemm beats a plain loop


def _product(emitter: Emitter, node: Node, index: Index) -> Any:
    *batch, row, column, k = index
    a, b = node.args
    left = emitter.value(a, broadcast((*batch, row, k), a.shape))
    return left * emitter.value(b, broadcast((*batch, k, column), b.shape))


def _is_transposed(x: Node) -> bool:
    return x.op is VIEW and None not in x.param[-2:] and x.param[-2] > x.param[-1]


class _Matmul(Routine):
    def is_routine(self, node: Node) -> bool:
        return min(*node.shape[-2:], node.args[0].shape[-1]) >= _BLAS_FROM

    def accumulates(self, node: Node) -> bool:
        return node.args[0].shape[-1] > max(SHORT, min(_UNROLL, max(node.shape)))

    def element(self, emitter: Emitter, node: Node, index: Index) -> Any:
        terms = [_product(emitter, node, (*index, k)) for k in range(node.args[0].shape[-1])]
        chains = min(-(-len(terms) // SHORT), 4)  # side by side, since each addition waits for the last
        return reduce(operator.add, [reduce(operator.add, terms[i::chains]) for i in range(chains)])

    def writes(self, node: Node) -> list[Write]:
        if not self.accumulates(node):
            return super().writes(node)
        domain = (*node.shape, node.args[0].shape[-1])
        # Among axes of equal length, the vector axis is the one along which the larger factor is stored.
        a, b = node.args
        ends = (-3, -1) if a.size >= b.size else (-1, -2)
        along = len(domain) + ends[not _is_transposed(a if a.size >= b.size else b)]
        looped = sorted(long_axes(domain), key=lambda axis: (domain[axis], axis == along))
        while len(looped) > 1 and math.prod(domain) // math.prod(domain[a] for a in looped[1:]) <= _UNROLL:
            del looped[0]
        return [Write(node, 0, node.args, domain, looped)]

    def term(self, emitter: Emitter, write: Write, index: Index) -> tuple[Index, Value]:
        return index[:-1], _product(emitter, write.node, index)


LOWERINGS[MATMUL] = _Matmul(lapack.product, uses_blas=True)
