"""Kernels for sorting draws and replacing their ranks by normal scores.

NumPy's vectorised sort of integers is several times faster than its argsort, so each draw is sorted as one
key: the leading bits of its value, then its position.
"""

import functools
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.diagnostics.columns import Floats
from fermiac.runtime import jit, kernel

Ints = NDArray[np.int64]
_MAGNITUDE = 2**63 - 1


@jit
def _position_mask(count: int) -> int:
    mask = 0
    while mask < count - 1:
        mask = 2 * mask + 1
    return mask


@kernel
def make_keys(rows: Floats, keys: Ints) -> None:
    """Integers that sort as the draws do, but for draws that differ only in their last bits."""
    mask = _position_mask(rows.shape[1])
    for variable in range(len(rows)):
        row, out, origin = rows[variable], keys[variable], rows[variable, 0]
        for i in range(row.size):
            bits: Any = np.float64(row[i] - origin).view(np.int64)
            out[i] = ((bits ^ ((bits >> 63) & _MAGNITUDE)) & ~mask) | i


@jit
def unpack(row: Floats, order: Ints, ascending: Floats) -> bool:
    """Turn sorted keys into positions and values in exact order. False if that takes many moves."""
    mask = _position_mask(row.size)
    disorder = False
    for i in range(row.size):
        order[i] &= mask
        ascending[i] = row[np.uint64(order[i])]
    later = ascending[1:]
    for i in range(later.size):
        disorder |= later[i] < ascending[i]
    moves = 0
    for i in range(1, row.size if disorder else 0):
        while i > 0 and ascending[i] < ascending[i - 1]:
            ascending[i], ascending[i - 1] = ascending[i - 1], ascending[i]
            order[i], order[i - 1] = order[i - 1], order[i]
            i -= 1
            moves += 1
        if moves > 4 * row.size:
            return False
    return True


@jit
def drop_middles(order: Ints, ascending: Floats, count: int) -> None:
    """Move the sorted draws that have a position under `count` to the front."""
    kept = 0
    for i in range(order.size if count < order.size else 0):
        if order[i] < count:
            order[kept], ascending[kept] = order[i], ascending[i]
            kept += 1


@jit
def fold(order: Ints, ascending: Floats, folded_order: Ints, folded: Floats) -> None:
    """Sort the distances from the median, by merging the two tails inwards."""
    count = order.size
    median = (ascending[count // 2 - 1] + ascending[count // 2]) / 2
    low, high, one = np.uint64(0), np.uint64(count - 1), np.uint64(1)  # unsigned indices need no wraparound
    for i in range(count):
        below, above = median - ascending[low], ascending[high] - median
        step = np.uint64(below > above)
        out = np.uint64(count - 1 - i)
        folded[out], folded_order[out] = max(below, above), order[low if step else high]
        low, high = low + step, high + step - one


@jit
def score(order: Ints, ascending: Floats, table: Floats, out: Floats) -> None:
    """Write each draw's normal score at its position. Ties share their average rank."""
    later, tied = ascending[1:], False
    for i in range(order.size):
        out[np.uint64(order[i])] = table[2 * i]
    for i in range(later.size):
        tied |= later[i] == ascending[i]
    first = 0
    for last in range(order.size if tied else 0):
        if last == later.size or later[last] != ascending[last]:
            for i in range(first, last + 1):
                out[order[i]] = table[first + last]
            first = last + 1


@functools.lru_cache(maxsize=4)
def normal_scores(count: int) -> Floats:
    """The normal scores of the ranks 1, 1.5, 2, ..., count, with Blom's offsets."""
    shares = (np.arange(2, 2 * count + 1) / 2 - 3 / 8) / (count + 1 / 4)
    return np.fromiter(map(NormalDist().inv_cdf, shares.tolist()), float)
