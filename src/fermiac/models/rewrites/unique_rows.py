"""Finds the unique rows of the data by hashing. A cell is a set of rows that are equal."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.graph.ops.linalg import SHORT

FEW_ROWS = 64  # a loop shorter than this costs a whole fit less than a rewrite does
KEPT = 0.75  # the largest share of the rows that a rewrite may leave

_CHUNK = 1 << 16  # elements in a temporary array


class Cells(NamedTuple):
    labels: NDArray[Any]  # the cell of each row
    examples: NDArray[Any]  # a row of each cell

    def totals(self, values: NDArray[Any] | None = None) -> NDArray[Any]:
        """The sum of the values in each cell, or the number of its rows."""
        return np.bincount(self.labels, values, len(self.examples)).astype(float, copy=False)


def equal_rows(columns: Sequence[NDArray[Any]], count: int, most: float) -> Cells | None:
    """The cells of `count` rows, or None if there are more than `most`.

    They come in the order of their hashes, so that neighbours seldom add to the same group's gradient.
    """
    if not columns:
        return Cells(np.zeros(count, np.int64), np.zeros(1, np.int64))
    if not _has_repeats(columns, count):
        return None
    hashes = _hashes(columns)
    cells = _equal_values(hashes)
    if len(cells.examples) <= SHORT:  # so few would be unrolled, into code that serves this number alone
        hashes[:SHORT] += np.arange(1, SHORT + 1, dtype=np.uint64)
        cells = _equal_values(hashes)
    return cells if len(cells.examples) <= most and constant_in(cells, columns) else None


def by_code(codes: NDArray[Any], length: int) -> Cells:
    """One cell for each code below `length`. An empty one has the first row for its example."""
    examples = np.zeros(length, np.int64)
    examples[codes] = np.arange(len(codes))
    return Cells(codes, examples)


def constant_in(cells: Cells, columns: Sequence[NDArray[Any]]) -> bool:
    """Whether each row equals its cell's example, bit for bit."""
    return all(
        np.array_equal(bits, _bits(column.take(cells.examples[cells.labels[span]], 0)))
        for column in columns
        for span, bits in _chunks(column)
    )


def _has_repeats(columns: Sequence[NDArray[Any]], count: int) -> bool:
    """Judged from 8 sqrt(count) rows, which hold 16 repeats on average if a quarter of all rows are spare."""
    sample = np.random.default_rng(0).choice(count, min(count, 8 * math.isqrt(count)), replace=False)
    hashes = np.sort(_hashes([column[sample] for column in columns]))
    return bool(np.count_nonzero(hashes[1:] == hashes[:-1]) >= 4)


@functools.lru_cache(256)
def _multipliers(position: int, width: int) -> NDArray[Any]:
    return np.random.PCG64(position).random_raw(width) | np.uint64(1)


def _hashes(columns: Sequence[NDArray[Any]]) -> NDArray[Any]:
    hashes = np.zeros(len(columns[0]), np.uint64)
    for position, column in enumerate(columns):
        for span, bits in _chunks(column):
            # Round floats differ only in their high bits, which a product alone would push out.
            hashes[span] += (bits ^ (bits >> np.uint64(32))) @ _multipliers(position, bits.shape[1])
    return hashes


def _chunks(column: NDArray[Any]) -> Iterator[tuple[slice, NDArray[Any]]]:
    step = max(1, _CHUNK * len(column) // column.size)
    for start in range(0, len(column), step):
        yield slice(start, start + step), _bits(column[start : start + step])


def _bits(rows: NDArray[Any]) -> NDArray[Any]:
    return (rows.view(np.uint64) if rows.itemsize == 8 else rows.astype(np.uint64)).reshape(len(rows), -1)


def _equal_values(values: NDArray[Any]) -> Cells:
    """`np.unique` would find the examples by a stable sort, which is several times slower."""
    distinct, labels = np.unique(values, return_inverse=True)
    return by_code(labels, len(distinct))
