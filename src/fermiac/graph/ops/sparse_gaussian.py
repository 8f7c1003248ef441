"""The map from a standard normal vector to a Gaussian one with a sparse precision, and its adjoint.

The Gaussian's log density is `-0.5 * [x, 1] @ A @ [x, 1]`. The lower triangle of A is given by columns, with
room for the fill of its factor `L D L'`. Each column starts on the diagonal and ends in the constant's row.
There may be several such rows, each with a v and an x of its own, which follow each other in one vector.
Pivots count by their size, so that the map is a bijection even where rounding makes one negative.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.graph.node import Node, data
from fermiac.graph.ops.kernels import Kernel
from fermiac.graph.ops.structure import scatter
from fermiac.runtime import jit, kernel

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

_LONG = 8  # entries, from which a run of updates is quicker as a vector
_HUGE = 1e100  # a product of pivots goes into the log before it can overflow


class Pattern(NamedTuple):
    """Where a factor has entries."""

    starts: Ints  # of each column, and the end of the last
    rows: Ints  # of each entry
    targets: Ints  # the entry that each product of two entries of a column updates, in order; then a 0


class _System(NamedTuple):
    starts: Any
    rows: Any
    targets: Any
    entries: Any
    vector: Any


class _Solution(NamedTuple):
    x: Any
    log_det: Any
    factor: Any


class _Backward(NamedTuple):
    starts: Any
    rows: Any
    targets: Any
    factor: Any
    v: Any
    x: Any
    by_x: Any
    by_log_det: Any


class _Slopes(NamedTuple):
    entries: Any
    v: Any


class _Vector(NamedTuple):
    values: Any


def sparse_gaussian(pattern: Pattern, entries: Node, v: Node) -> tuple[Node, Node, Node]:
    """x, the log determinant of dx/dv, and the entries of `L D`, which have no derivative."""
    x, log_det, factor = _FORWARD(*(data(x, "index") for x in pattern), entries, v)
    return x, log_det[..., 0], factor


def standardised(pattern: Pattern, factor: Node, x: Node) -> Any:
    """The v that gives this x, for the first constant."""
    columns = data(np.repeat(np.arange(x.size), np.diff(pattern.starts)), "index")
    signs = np.where(factor < 0, -1.0, 1.0)
    entries = np.where(pattern.rows == columns.param, signs, 1.0) * factor
    sums = scatter(
        entries * np.append(x, np.eye(pattern.rows[-1] + 1 - x.size)[0])[pattern.rows], [columns], x.shape
    )
    return sums / np.sqrt(entries[pattern.starts[:-1]])


@jit(inline=True, fastmath=True)
def _subtract_scaled(factor: float, source: Floats, out: Floats) -> None:
    for i in range(len(source)):
        out[i] -= factor * source[i]


@jit(inline=True, fastmath=True)
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@jit(fastmath=True)
def _factorise(pattern: Pattern, factor: Floats, constants: int) -> float:
    """Eliminate the columns in place, and return the log determinant."""
    targets, at, product, total = pattern.targets, 0, 1.0, 0.0
    for j in range(len(pattern.starts) - 1):
        start, end = pattern.starts[j], pattern.starts[j + 1]
        pivot = abs(factor[start])
        product *= pivot
        if not 1 / _HUGE < product < _HUGE:
            product, total = 1.0, total + math.log(product)
        for a in range(start + 1, end - constants):
            ratio, count, first = factor[a] / pivot, end - a, targets[at]
            if count >= _LONG and targets[at + count - 1] == first + count - 1:
                _subtract_scaled(ratio, factor[a:end], factor[first:])
            else:
                for b in range(count):
                    factor[np.uint64(targets[np.uint64(at + b)])] -= ratio * factor[np.uint64(a + b)]
            at += count
    return total + math.log(product)


@jit(fastmath=True)
def _factorise_adjoint(pattern: Pattern, factor: Floats, slopes: Floats, constants: int) -> None:
    """Turn the cotangents of the factor's entries into those of the matrix's, in place."""
    targets, at = pattern.targets, len(pattern.targets) - 1
    for j in range(len(pattern.starts) - 2, -1, -1):
        start, end = pattern.starts[j], pattern.starts[j + 1]
        inverse, by_pivot = 1 / abs(factor[start]), slopes[start]
        for a in range(end - constants - 1, start, -1):
            ratio, count = factor[a] * inverse, end - a
            at -= count
            first, total = targets[at], 0.0
            if count >= _LONG and targets[at + count - 1] == first + count - 1:
                total = _dot(factor[a:end], slopes[first:])
                _subtract_scaled(ratio, slopes[first : first + count], slopes[a:])
            else:
                for b in range(count):
                    slope = slopes[np.uint64(targets[np.uint64(at + b)])]
                    total += slope * factor[np.uint64(a + b)]
                    slopes[np.uint64(a + b)] -= ratio * slope
            slopes[a] -= total * inverse
            by_pivot += total * ratio * inverse
        slopes[start] = by_pivot if factor[start] > 0 else -by_pivot


@kernel(fastmath=True)
def _forward(system: _System, out: _Solution, _: _Vector) -> None:
    (starts, rows, targets, entries, v), (x, log_det, factor) = system, out
    size = len(starts) - 1
    constants = len(v) // size
    for a in range(len(entries)):
        factor[a] = entries[a]
    log_det[0] = -0.5 * _factorise(Pattern(starts, rows, targets), factor, constants)
    for k in range(constants):
        own = x[k * size :]
        for j in range(size - 1, -1, -1):
            last, inverse = starts[j + 1] - constants, 1 / abs(factor[starts[j]])
            total = factor[last + k]
            for a in range(starts[j] + 1, last):
                total += factor[np.uint64(a)] * own[np.uint64(rows[np.uint64(a)])]
            own[j] = v[k * size + j] * math.sqrt(inverse) - total * inverse


@kernel(fastmath=True)
def _backward(given: _Backward, out: _Slopes, _: _Vector) -> None:
    (starts, rows, targets, factor, v, x, by_x, by_log_det), (by_entries, by_v) = given, out
    size = len(starts) - 1
    constants = len(v) // size
    for j in range(len(v)):
        by_v[j] = by_x[j]
    for a in range(len(by_entries)):
        by_entries[a] = 0.0
    for k in range(constants):
        own, by_own = x[k * size :], by_v[k * size :]
        for j in range(size):
            last, inverse = starts[j + 1] - constants, 1 / abs(factor[starts[j]])
            slope, spread = by_own[j] * inverse, math.sqrt(inverse)
            for a in range(starts[j] + 1, last):
                row = np.uint64(rows[np.uint64(a)])
                by_entries[np.uint64(a)] -= slope * own[row]
                by_own[row] -= slope * factor[np.uint64(a)]
            by_entries[last + k] = -slope
            by_entries[starts[j]] += slope * (0.5 * v[k * size + j] * spread - own[j])
            by_entries[starts[j]] -= 0.0 if k else 0.5 * by_log_det[0] * inverse
            by_own[j] *= spread
    _factorise_adjoint(Pattern(starts, rows, targets), factor, by_entries, constants)


def _pullback(system: _System, _: None, cotangents: _Solution, wanted: list[int]) -> list[Node]:
    (x, _, factor), pattern = _FORWARD(*system), system[: len(Pattern._fields)]
    slopes = _BACKWARD(*pattern, factor, system.vector, x, cotangents.x, cotangents.log_det)
    return [slopes[i - len(pattern)] for i in wanted]


_NO_WORK, _VECTORS = _Vector((1,)), _System(1, 1, 1, 1, 1)
_FORWARD = Kernel(
    _forward, _VECTORS, lambda s, _: (_Solution(s.vector, (1,), s.entries), _NO_WORK), _pullback
)
_BACKWARD = Kernel(_backward, _Backward(*[1] * 8), lambda s, _: (_Slopes(s.factor, s.v), _NO_WORK))
