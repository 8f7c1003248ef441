"""QR factorisations of a table, whole or by cell, which keep the length of every mix of its columns.

A table is held as (columns, rows), so that each column is contiguous.
"""

from contextlib import nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.models.rewrites.unique_rows import Cells
from fermiac.runtime import blas

_BLOCK = 8192  # elements that stay in the cache, and are too few for BLAS to share between threads
_NEGLIGIBLE = 1e-140  # a length whose square is close to underflow


def project_out(table: NDArray[Any], count: int, cells: Cells) -> NDArray[Any]:
    """Modified Gram-Schmidt on the first `count` columns, in all cells at once.

    It returns the rows of the triangular factors, as (count, cells, columns), and leaves in the other columns
    of `table` what is orthogonal to those. Rank does not matter: taking out the part along any unit vector
    splits a squared length exactly, even if that vector is rounding noise.
    """
    factors = np.zeros((count, len(table), len(cells.examples)))
    for i in range(count):
        size = np.abs(table[i]).max() or 1.0
        unit = table[i] / size
        length = np.sqrt(cells.totals(unit * unit))
        unit *= np.where(length > _NEGLIGIBLE, 1 / length, 0).take(cells.labels)
        factors[i, i] = length * size
        for j in range(i + 1, len(table)):
            for _ in range(2):  # the second pass recovers what the sums lose on a column far from zero
                along = cells.totals(unit * table[j])
                table[j] -= unit * along.take(cells.labels)
                factors[i, j] += along
    return factors.swapaxes(1, 2)


def triangular_factor(table: NDArray[Any]) -> NDArray[Any]:
    """The R of a Householder QR, as (rows, columns), from a tree of blocks of rows. It spoils the table.

    The means are split off as one row first, so that a column far from zero meets few roundings at its size.
    """
    width, count = table.shape
    means = table.mean(1, keepdims=True)
    step, rows = max(_BLOCK // width, 8 * width), np.subtract(table, means, out=table).T
    with blas.one_thread() if step * width > _BLOCK else nullcontext():
        while len(rows) >= step:
            rows = np.vstack([np.linalg.qr(rows[i : i + step], "r") for i in range(0, len(rows), step)])
        return np.asarray(np.linalg.qr(np.vstack([np.sqrt(count) * means.T, rows]), "r"))
