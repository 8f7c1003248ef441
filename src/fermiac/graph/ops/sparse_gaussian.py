"""The map from a standard normal vector to a Gaussian one with a sparse precision, and its adjoint.

The Gaussian's log density is `-0.5 * [x, 1] @ A @ [x, 1]`. The lower triangle of A is given by columns, with
room for the fill of its factor `L D L'`. Each column starts on the diagonal and ends in the constant's row.
Pivots count by their size, so that the map is a bijection even where rounding makes one negative.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.graph.node import Node, data, make
from fermiac.graph.op import Op
from fermiac.graph.ops.outputs import outputs_of
from fermiac.graph.ops.structure import scatter
from fermiac.graph.ops.views import batched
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


def sparse_gaussian(pattern: Pattern, entries: Node, v: Node) -> list[Node]:
    """x, the log determinant of dx/dv, and the entries of `L D`."""
    return outputs_of(make(SPARSE_GAUSSIAN, [*(data(x, "index") for x in pattern), entries, v], None, ()))


def standardised(pattern: Pattern, factor: Node, x: Node) -> Any:
    """The v that gives this x."""
    columns = data(np.repeat(np.arange(x.size), np.diff(pattern.starts)), "index")
    signs = np.where(factor < 0, -1.0, 1.0)
    entries = np.where(pattern.rows == columns.param, signs, 1.0) * factor
    sums = scatter(entries * np.append(x, 1.0)[pattern.rows], [columns], x.shape)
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
def _factorise(pattern: Pattern, factor: Floats) -> float:
    """Eliminate the columns in place, and return the log determinant."""
    targets, at, product, total = pattern.targets, 0, 1.0, 0.0
    for j in range(len(pattern.starts) - 1):
        start, end = pattern.starts[j], pattern.starts[j + 1]
        pivot = abs(factor[start])
        product *= pivot
        if not 1 / _HUGE < product < _HUGE:
            product, total = 1.0, total + math.log(product)
        for a in range(start + 1, end - 1):
            ratio, count, first = factor[a] / pivot, end - a, targets[at]
            if count >= _LONG and targets[at + count - 1] == first + count - 1:
                _subtract_scaled(ratio, factor[a:end], factor[first:])
            else:
                for b in range(count):
                    factor[np.uint64(targets[np.uint64(at + b)])] -= ratio * factor[np.uint64(a + b)]
            at += count
    return total + math.log(product)


@jit(fastmath=True)
def _factorise_adjoint(pattern: Pattern, factor: Floats, slopes: Floats) -> None:
    """Turn the cotangents of the factor's entries into those of the matrix's, in place."""
    targets, at = pattern.targets, len(pattern.targets) - 1
    for j in range(len(pattern.starts) - 2, -1, -1):
        start, end = pattern.starts[j], pattern.starts[j + 1]
        inverse, by_pivot = 1 / abs(factor[start]), slopes[start]
        for a in range(end - 2, start, -1):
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
def forward(
    starts: Ints,
    rows: Ints,
    targets: Ints,
    entries: Floats,
    v: Floats,
    x: Floats,
    log_det: Floats,
    factor: Floats,
) -> None:
    """Fill the last three arrays with the results of `sparse_gaussian`."""
    for a in range(len(entries)):
        factor[a] = entries[a]
    log_det[0] = -0.5 * _factorise(Pattern(starts, rows, targets), factor)
    for j in range(len(v) - 1, -1, -1):
        last, inverse = starts[j + 1] - 1, 1 / abs(factor[starts[j]])
        total = factor[last]
        for a in range(starts[j] + 1, last):
            total += factor[np.uint64(a)] * x[np.uint64(rows[np.uint64(a)])]
        x[j] = v[j] * math.sqrt(inverse) - total * inverse


@kernel(fastmath=True)
def backward(
    starts: Ints,
    rows: Ints,
    targets: Ints,
    factor: Floats,
    v: Floats,
    x: Floats,
    by_x: Floats,
    by_log_det: Floats,
    by_entries: Floats,
    by_v: Floats,
) -> None:
    """Fill the last two arrays with the cotangents of the entries and of v."""
    for j in range(len(v)):
        by_v[j] = by_x[j]
    for j in range(len(v)):
        last, inverse = starts[j + 1] - 1, 1 / abs(factor[starts[j]])
        slope, spread = by_v[j] * inverse, math.sqrt(inverse)
        for a in range(starts[j] + 1, last):
            row = np.uint64(rows[np.uint64(a)])
            by_entries[np.uint64(a)] = -slope * x[row]
            by_v[row] -= slope * factor[np.uint64(a)]
        by_entries[last] = -slope
        by_entries[starts[j]] = slope * (0.5 * v[j] * spread - x[j]) - 0.5 * by_log_det[0] * inverse
        by_v[j] *= spread
    _factorise_adjoint(Pattern(starts, rows, targets), factor, by_entries)


INDICES = len(Pattern._fields)  # the arguments that come first, and never have a batch


def _evaluate(node: Node, *args: Any) -> list[Floats]:
    """Run the node's kernel on each case of its batch."""
    batch, function = batch_of(node), KERNELS[node.op]
    results = [np.empty(x.shape) for x in outputs_of(node)]
    cases = [np.ascontiguousarray(x).reshape(math.prod(batch), -1) for x in (*args[INDICES:], *results)]
    for case in zip(*cases, strict=True):
        function(*args[:INDICES], *case)
    return results


def batch_of(node: Node) -> tuple[int, ...]:
    """The leading axes of all but the pattern."""
    return node.args[INDICES].shape[:-1]


def _batch(node: Node, size: int, *args: Node) -> list[Node]:
    full = [batched(new, old, size) for new, old in zip(args[INDICES:], node.args[INDICES:], strict=True)]
    return outputs_of(make(node.op, [*args[:INDICES], *full], None, ()))


def _pullback(node: Node, cotangents: Sequence[Node], wanted: Sequence[int], guards: Any) -> list[Node]:
    """The factor is for `standardised`, which needs no derivative."""
    x, _, factor = outputs_of(node)
    args = [*node.args[:INDICES], factor, node.args[-1], x, *cotangents[:2]]
    slopes = outputs_of(make(_ADJOINT, args, None, ()))
    return [slopes[i - INDICES] for i in wanted]


def _shapes(node: Node) -> list[Any]:
    entries, v = (x.shape for x in node.args[INDICES : INDICES + 2])
    shapes = (v, v[:-1], entries) if node.op is SPARSE_GAUSSIAN else (entries, v)
    return [(shape, "real") for shape in shapes]


SPARSE_GAUSSIAN = Op("sparse_gaussian", _evaluate, batch=_batch, outputs=_shapes, pullback=_pullback)
_ADJOINT = Op("sparse_gaussian_adjoint", _evaluate, batch=_batch, outputs=_shapes)
#: Each takes the arguments and then the results of one case, all as vectors.
KERNELS: dict[Op, Any] = {SPARSE_GAUSSIAN: forward, _ADJOINT: backward}
