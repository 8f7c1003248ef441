"""Calls from compiled code into SciPy's BLAS and LAPACK.

These read a row-major matrix as its transpose, so sides and triangles are swapped throughout.
"""

import ctypes
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from fermiac.compiler.calls import scipy_address
from fermiac.compiler.ir import INT, POINTER, REAL, Code, Value, select
from fermiac.compiler.lowering import LOWERINGS, Emitter, Routine
from fermiac.compiler.storage import Memory, dense_strides
from fermiac.graph import Node, Shape
from fermiac.graph.node import make
from fermiac.graph.op import Op
from fermiac.graph.ops.gaussian import PRECISION
from fermiac.graph.ops.linalg import CHOLESKY, EIGH, SLOGDET, SOLVE, SOLVE_TRIANGULAR
from fermiac.graph.ops.structure import SORT
from fermiac.graph.ops.views import VIEW
from fermiac.runtime.blas import scipy_linalg

_LU = Op("lu")
_BLAS = {"dgemm", "dtrmm", "dtrsm", "dtrsv"}
_PANEL = 32  # rows of a factor that are inverted at a time


def _call(code: Code, name: str, *args: Value | str | int | float) -> None:
    """Fortran takes everything by reference, and reads the low bytes of a word as a letter or an integer."""
    words, pointers = code.allocate(len(args)), []
    for i, arg in enumerate(args):
        if isinstance(arg, Value) and arg.element == POINTER:
            pointers.append(arg)
            continue
        number = (
            ord(arg) if isinstance(arg, str) else code.integer(arg, "length") if type(arg) is int else arg
        )
        if not isinstance(number, Value):
            number = code.constant(number, REAL if type(number) is float else INT)
        pointers.append(code.offset(words, i))
        code.effect(f"store {number}, {pointers[-1]}")
    module = scipy_linalg("cython_blas" if name in _BLAS else "cython_lapack")
    code.call(code.function_pointer(scipy_address(module, name)), pointers)


@cache
def _integer_bits() -> int:
    """32, or 64 in some builds of SciPy. It shows in how much of a word LAPACK writes its version to."""
    words = [ctypes.c_int64(-1) for _ in range(3)]
    ilaver = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)
    ilaver(scipy_address(scipy_linalg("cython_lapack"), "ilaver"))(*map(ctypes.byref, words))
    return 32 if words[0].value < 0 else 64


def _int32(pointer: Value) -> Value:
    return pointer.code.effect(f"load i32, {pointer}", "i32").cast("sext", INT)


def _spoil_on_failure(status: Value, result: Value, words: int) -> None:
    code = status.code
    fine = _int32(status).equals(0)
    with code.loop(select(fine, code.constant(1, INT), code.integer(words, "words"))) as loop:
        address = code.offset(result, loop.counter)
        code.effect(
            f"store {select(fine, code.effect(f'load double, {address}', REAL), math.nan)}, {address}"
        )


def _matmul(code: Code, node: Node, a: Value, b: Value, result: Value) -> None:
    (m, n), k = node.shape[-2:], node.args[0].shape[-1]
    _call(code, "dgemm", "N", "N", n, m, k, 1.0, b, n, a, k, 0.0, result, n)


def _cholesky(code: Code, node: Node, a: Value) -> None:
    n, status = node.shape[-1], code.allocate(1)
    _call(code, "dpotrf", "U", n, a, n, status)
    _spoil_on_failure(status, a, n * n)
    short = code.integer(n, "length") - code.constant(1, INT)
    _call(code, "dlaset", "L", short, short, 0.0, 0.0, code.offset(a, 1), n)


def _precision(code: Code, node: Node, a: Value) -> None:
    """The steps of `dpotri`. OpenBLAS's own inverts the factor in wide panels, at half the speed."""
    n, status = node.shape[-1], code.allocate(1)
    length = code.integer(n, "length")
    with code.loop(length, _PANEL) as loop:
        start, size = loop.counter, code.intrinsic("smin", length - loop.counter, _PANEL)
        rows = code.offset(a, start * length)
        block = code.offset(rows, start)
        _call(code, "dtrmm", "L", "U", "N", "N", start, size, 1.0, a, n, rows, n)
        _call(code, "dtrsm", "R", "U", "N", "N", start, size, -1.0, block, n, rows, n)
        _call(code, "dtrtri", "U", "N", size, block, n, status)
    _call(code, "dlauum", "U", n, a, n, status)


def _solve_triangular(code: Code, node: Node, a: Value, b: Value) -> None:
    n, k = node.shape[-2:]
    if k == 1:
        _call(code, "dtrsv", "U", "N" if node.param else "T", "N", n, a, n, b, 1)
    else:
        _call(code, "dtrsm", "R", "U", "T" if node.param else "N", "N", k, n, 1.0, a, n, b, k)


def _pivots_and_status(factors: Value, n: int) -> tuple[Value, Value]:
    """These take the two rows below an LU factorisation."""
    code = factors.code
    pivots = code.offset(factors, code.integer(n * n, "words"))
    return pivots, code.offset(pivots, code.integer(n, "length"))


def _factors(emitter: Emitter, a: Node) -> Memory:
    """One LU factorisation serves all systems and determinants of a matrix and of its transpose."""
    code, storage = emitter.code, emitter.storage
    n, a = a.shape[-1], a.mT if _is_transposed(a) else a
    key = make(_LU, [a], None, (*a.shape[:-2], n + 2, n))
    if not isinstance(memory := storage.get(key), Memory):
        storage[key] = memory = Memory.dense(code, key.shape)
        emitter.copy(a, memory)
        with code.nest(a.shape[:-2]) as counters:
            factors = case_of(counters, memory, a.shape[:-2])
            _call(code, "dgetrf", n, n, factors, n, *_pivots_and_status(factors, n))
    return memory


def _is_transposed(a: Node) -> bool:
    return a.op is VIEW and a.mT is a.args[0]


def _solve(code: Code, node: Node, a: Value, b: Value) -> None:
    n, k = node.shape[-2:]
    pivots, status = _pivots_and_status(a, n)
    transpose = "N" if _is_transposed(node.args[0]) else "T"
    _call(code, "dgetrs", transpose, n, k, a, n, pivots, b, n, code.allocate(1))
    _spoil_on_failure(status, b, n * k)


def _slogdet(code: Code, node: Node, a: Value, result: Value) -> None:
    n = node.args[0].shape[-1]
    pivots, _ = _pivots_and_status(a, n)
    with code.loop(code.integer(n, "length")) as loop:
        i, sign, total = loop.counter, loop.carry(code.constant(1)), loop.carry(code.constant(0))
        entry = code.effect(f"load double, {code.offset(a, i * code.integer(n, 'length') + i)}", REAL)
        row = _int32(code.pure(f"getelementptr i{_integer_bits()}, {pivots}, {i}", "ptr", 1, pivots, i))
        flipped = (entry < 0) ^ ~row.equals(i + 1)
        sign = loop.advance(sign, select(entry.equals(0), 0.0, select(flipped, -sign, sign)))
        total = loop.advance(total, total + code.libm("log", abs(entry)))
    code.effect(f"store {sign}, {result}")
    code.effect(f"store {total}, {code.offset(result, 1)}")


def _eigh(code: Code, node: Node, a: Value, result: Value) -> None:
    """NumPy's routine on NumPy's triangle, so that the vectors have the same signs."""
    n, status = node.shape[-1], code.allocate(1)
    values = code.offset(result, code.integer(n * n, "words"))
    reals, integers = 1 + 6 * n + 2 * n * n, 3 + 5 * n  # the room that LAPACK asks for
    room = code.allocate(reals), reals, code.allocate(integers), integers
    _call(code, "dlacpy", "L", n, n, a, n, result, n)
    _call(code, "dsyevd", "V", "L", n, result, n, values, *room, status)
    _spoil_on_failure(status, result, n * n + n)


def _sort(code: Code, node: Node, a: Value) -> None:
    _call(code, "dlasrt", "I", node.shape[-2], a, code.allocate(1))


def shared(emitter: Emitter, x: Node) -> Memory:
    """What an earlier routine left can be read where it is."""
    memory = emitter.storage.get(x)
    if isinstance(memory, Memory) and not memory.padded and memory.strides == dense_strides(x.shape):
        return memory
    return _own(emitter, x)


def _own(emitter: Emitter, x: Node) -> Memory:
    emitter.copy(x, memory := Memory.dense(emitter.code, x.shape))
    return memory


def _by_columns(emitter: Emitter, x: Node) -> Memory:
    memory = Memory.dense(emitter.code, x.shape)
    emitter.copy(x, memory := replace(memory, strides=(*memory.strides[:-2], 1, x.shape[-2])))
    return memory


def _by_matrix(
    routine: Callable[..., None], *takers: Callable[[Emitter, Node], Memory], new_axes: int = 0
) -> Callable[[Emitter, Node], Memory]:
    """A routine for one matrix, applied to each of a batch. Each taker lays out an argument.

    The result overwrites the last argument, or else is new and has `new_axes` axes for each matrix.
    """

    def call(emitter: Emitter, node: Node) -> Memory:
        operands = [take(emitter, x) for take, x in zip(takers, node.args, strict=True)]
        operands += [Memory.dense(emitter.code, node.shape)] if new_axes else []
        batch = node.shape[: -(new_axes or 2)]
        with emitter.code.nest(batch) as counters:
            shapes = [*(x.shape[:-2] for x in node.args), batch]
            routine(emitter.code, node, *map(partial(case_of, counters), operands, shapes))
        return operands[-1]

    return call


def case_of(counters: Sequence[Value], memory: Memory, batch: Shape) -> Value:
    for n, counter in zip(batch, counters[len(counters) - len(batch) :], strict=True):
        memory = memory.row(counter if n > 1 else 0)
    return memory.pointer


product = _by_matrix(_matmul, shared, shared, new_axes=2)
_ROUTINES = {
    CHOLESKY: _by_matrix(_cholesky, _own),
    PRECISION: _by_matrix(_precision, _own),
    SOLVE_TRIANGULAR: _by_matrix(_solve_triangular, shared, _own),
    SOLVE: _by_matrix(_solve, _factors, _by_columns),
    SLOGDET: _by_matrix(_slogdet, _factors, new_axes=1),
    EIGH: _by_matrix(_eigh, _by_columns, new_axes=2),
    SORT: _by_matrix(_sort, _own),
}
LOWERINGS.update({op: Routine(call, uses_blas=True) for op, call in _ROUTINES.items()})
