"""Evaluates a graph at many draws: by the interpreter or as machine code, in blocks that threads share."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Self

import numpy as np

from fermiac.compiler.lowering import LOWERINGS
from fermiac.compiler.row_program import RowProgram
from fermiac.graph import Node, evaluate, substitute, toposort, variable, vmap
from fermiac.graph.node import DATA, VARIABLE
from fermiac.graph.ops.external import callbacks
from fermiac.graph.ops.linalg import MATMUL, SHORT
from fermiac.graph.ops.views import VIEW
from fermiac.graph.traverse import dependents
from fermiac.runtime import blas
from fermiac.runtime.parallel import blocks_of, for_each

#: Values of nodes, as a rule with a leading axis of draws.
Known = Mapping[Node, Any]

# Machine code pays for itself from this many operations on elements, and this many for each node to compile.
_COMPILE_FROM, _PER_NODE = 2_000_000, 20_000
_BLOCK = 1 << 18  # elements in a block's largest array: few enough for the cache, and enough to hide a call
_STEPWISE = 16  # times as many where Python takes a step for each row of a loop, however many draws there are
_SHARING = 8  # draws that share one pass over a matrix, or one allocation of scratch memory
_CACHED = 1 << 15  # elements of a matrix that stay in the cache from one draw to the next


class Workload(NamedTuple):
    """What one draw of a graph takes. This decides how draws are evaluated, and the cores do not."""

    nodes: int
    #: On single elements.
    operations: int
    #: The elements of the largest array.
    width: int
    uses_blas: bool
    has_loop: bool
    #: Whether it runs a user's code, which is never compiled or called from two threads.
    calls_python: bool

    @classmethod
    def of(cls, outputs: Sequence[Node], known: Collection[Node] = ()) -> Self:
        order = toposort(outputs, known)
        made = [x for x in order if x.args and x not in known]
        return cls(
            nodes=len(order),
            operations=sum(x.size for x in made if x.op is not VIEW),
            width=max([1, *(x.size for x in (*outputs, *made))]),
            uses_blas=any(x.op in LOWERINGS and LOWERINGS[x.op].uses_blas for x in made),
            has_loop=any(x.op.has_body for x in made),
            calls_python=bool(callbacks(made)),
        )

    def is_worth_compiling(self, count: int) -> bool:
        return not self.calls_python and count * self.operations >= max(_COMPILE_FROM, _PER_NODE * self.nodes)

    def blocks(self, count: int, compiled: bool = False) -> list[slice]:
        fewest = min(_SHARING, -(-count // 4)) if compiled or self.uses_blas else 1  # leave some to share out
        elements = _BLOCK * (_STEPWISE if self.has_loop and not compiled else 1)
        return blocks_of(count, max(fewest, elements // self.width))

    def blas_limit(self) -> AbstractContextManager[Any]:
        return blas.one_thread() if self.uses_blas else nullcontext()


def evaluate_draws(
    outputs: Sequence[Node], known: Known, shared: Known, count: int, cores: int, total: int = 0
) -> list[Any]:
    """The outputs at `count` draws of the `known` nodes, and at the one value of each `shared` one.

    Machine code rounds differently. For draws that come in parts, `total` decides in place of `count`.
    """
    workload, order = Workload.of(outputs, known), toposort(outputs, known)
    known = {x: np.asarray(known[x]) for x in order if x in known}
    shared = {x: shared[x] for x in order if x in shared}
    copied = sum(x.size for x in order if x.op is DATA)  # by a program, before it can start
    if (total or count) * workload.operations - copied <= _COMPILE_FROM or not (known and count):
        return _interpret(outputs, known, shared, slice(0, count))
    if not workload.is_worth_compiling(total or count):
        return in_blocks(lambda rows: _interpret(outputs, known, shared, rows), count, workload, cores)
    given = {**known, **{x: np.broadcast_to(value, (count, *x.shape)) for x, value in shared.items()}}
    values = CompiledDraws(outputs, given, products=not total)(given, count, cores)
    return [value.astype(node.dtype, copy=False) for node, value in zip(outputs, values, strict=True)]


def _interpret(outputs: Sequence[Node], known: Known, shared: Known, rows: slice) -> list[Any]:
    count = rows.stop - rows.start
    wide = {x: variable((count, *x.shape), x.kind) for x in known}
    return evaluate(vmap(outputs, wide, count), {**shared, **{wide[x]: known[x][rows] for x in known}})


def in_blocks(work: Callable[[slice], list[Any]], count: int, workload: Workload, cores: int) -> list[Any]:
    """The arrays that NumPy code gives for each block of the draws, joined."""
    blocks = workload.blocks(count)
    with workload.blas_limit():
        if len(blocks) <= 2:  # the second would start only after the first
            return [np.array(value, order="C") for value in work(slice(0, count))]
        first = work(blocks[0])
        joined = [np.empty((count, *x.shape[1:]), x.dtype) for x in first]
        wider: list[tuple[int, slice, Any]] = []

        def store(rows: slice) -> None:
            for i, value in enumerate(work(rows) if rows.start else first):
                if np.can_cast(value.dtype, joined[i].dtype):
                    joined[i][rows] = value
                else:  # whole numbers, with an infinity among them
                    wider.append((i, rows, value))

        for_each(store, blocks, 1 if workload.has_loop or workload.calls_python else cores)
    for i, rows, value in wider:
        joined[i] = joined[i].astype(value.dtype, copy=False)
        joined[i][rows] = value
    return joined


class CompiledDraws:
    """Nodes as machine code, for many draws of the variables or `known` nodes behind them.

    With `products`, a product of known values and a large matrix of data is left to BLAS, which reads the
    matrix once for many draws.
    """

    def __init__(self, outputs: Sequence[Node], known: Collection[Node], products: bool = True) -> None:
        order, self._workload = toposort(outputs, known), Workload.of(outputs, known)
        self._leaves = [x for x in order if x.op is VARIABLE or (x.args and x in known)]
        random = dependents(order, [x for x in self._leaves if x not in known])
        made = [x for x in order if x.args and x not in known]
        self._products = [x for x in made if products and x not in random and _is_large_product(x)]
        cut = {x: variable(x.shape, x.kind) if x.args else x for x in (*self._leaves, *self._products)}
        self._inputs = [x for x in toposort(outputs, cut) if x in cut]
        replaced = {x: new for x, new in cut.items() if x.args}
        self._program = RowProgram(substitute(outputs, replaced), [cut[x] for x in self._inputs])
        self._shapes = [x.shape for x in outputs]

    def __call__(self, known: Known, count: int, cores: int) -> list[Any]:
        """The outputs as float64."""
        results, given = [np.empty((count, *x)) for x in self._shapes], {x: known[x] for x in self._leaves}

        def work(rows: slice) -> None:
            values = {x: value[rows] for x, value in given.items()}
            if self._products:
                values.update(zip(self._products, _interpret(self._products, given, {}, rows), strict=True))
            self._program([values[x] for x in self._inputs], [result[rows] for result in results])

        with self._workload.blas_limit():
            for_each(work, self._workload.blocks(count, compiled=True), cores)
        return results


def _is_large_product(node: Node) -> bool:
    if node.op is not MATMUL or node.args[0].shape[-1] <= SHORT:
        return False
    return any(x.op is DATA and (x.size > _CACHED or LOWERINGS[MATMUL].is_routine(node)) for x in node.args)
