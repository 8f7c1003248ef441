"""The statistics of each variable, a block of variables at a time."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.diagnostics import mixing, ranks
from fermiac.diagnostics.columns import Floats
from fermiac.diagnostics.mixing import Fourier
from fermiac.diagnostics.ranks import Ints
from fermiac.runtime import jit, kernel
from fermiac.runtime.parallel import available_cores, blocks_of, for_each

#: The fewest draws per chain that give an R-hat and an effective sample size.
FEWEST_DRAWS = 4
#: An R-hat up to this is never a problem, so its chance is not worked out.
GOOD_R_HAT = 1.01
_BLOCK = 2**16  # draws in a block, so that it stays in the processor's cache
_PER_THREAD = 2 * _BLOCK
_ROUNDING = 2.0**-50  # a relative range this small is the rounding error of a constant


class Statistics(NamedTuple):
    """One value per variable, or NaN where there is none.

    A variable with a draw that is not finite has NaN throughout. A constant has sd 0 and no R-hat.
    """

    mean: Floats
    sd: Floats
    q5: Floats
    q50: Floats
    q95: Floats
    mcse_mean: Floats
    ess_bulk: Floats
    ess_tail: Floats
    r_hat: Floats
    #: For an R-hat above `GOOD_R_HAT`, the probability that chains which agree give one as high.
    r_hat_chance: Floats


class _Scratch(NamedTuple):
    """Room for one variable."""

    ascending: Floats
    series: Floats  # (half chain, draw)
    flat: Floats  # the same memory, with room for the middle draws
    folded: Floats
    folded_order: Ints
    scores: Floats
    fourier: Fourier


def summarize(*arrays: NDArray[Any], cores: int | None = 1) -> Statistics:
    """The statistics of every element of arrays shaped (chain, draw, ...), in order. None uses every core."""
    tables = [array.reshape(*array.shape[:2], math.prod(array.shape[2:])) for array in arrays]
    results = [np.full((len(Statistics._fields), table.shape[2]), np.nan) for table in tables]
    blocks = [
        (table[..., block], out[:, block])
        for table, out in zip(tables, results, strict=True)
        if table.size
        for block in blocks_of(table.shape[2], _BLOCK // math.prod(table.shape[:2]))
    ]
    threads = min(cores or available_cores(), sum(table.size for table in tables) // _PER_THREAD)
    for_each(lambda block: _summarize_block(*block), blocks, threads)
    return Statistics(*np.hstack([np.empty((len(Statistics._fields), 0)), *results]))


def _summarize_block(table: NDArray[Any], out: Floats) -> None:
    """Each variable gets a row: the halves of each chain in turn, then the middle draws of odd chains."""
    (chains, draws), half = table.shape[:2], table.shape[1] // 2
    halves = [part for chain in table for part in (chain[:half], chain[draws - half :])]
    rows = np.concatenate([*halves, *table[:, half : draws - half]], dtype=float).T.copy()
    keys = np.empty(rows.shape, np.int64)
    ranks.make_keys(rows, keys)
    keys.sort()
    results, work = out.copy(), _new_work(chains, draws)
    done = 0
    while (done := _summarize_rows(rows, keys, done, work, Statistics(*results))) < len(rows):
        keys[done] = np.argsort(rows[done])
    out[:] = results


def _new_work(chains: int, draws: int) -> _Scratch:
    half = draws // 2
    count = 2 * chains * half
    ascending, flat, folded = np.empty((3, chains * draws))
    series, folded_order = flat[:count].reshape(2 * chains, half), np.empty(count, np.int64)
    scores, fourier = ranks.normal_scores(count), mixing.new_fourier(half)
    return _Scratch(ascending, series, flat, folded[:count], folded_order, scores, fourier)


@kernel
def _summarize_rows(rows: Floats, keys: Ints, start: int, work: _Scratch, out: Statistics) -> int:
    """Go on from row `start`, and return the first row whose keys were too coarse to sort it."""
    for v in range(start, len(rows)):
        row, order = rows[v], keys[v]
        if not _all_finite(row):
            continue
        if not ranks.unpack(row, order, work.ascending):
            return v
        ascending = work.ascending
        out.q5[v], out.q50[v] = _quantile(ascending, 0.05), _quantile(ascending, 0.5)
        out.q95[v] = _quantile(ascending, 0.95)
        enough = 2 * work.series.shape[1] >= FEWEST_DRAWS
        if ascending[-1] - ascending[0] <= _ROUNDING * abs(out.q50[v]):
            out.mean[v], out.sd[v] = out.q50[v], 0.0 if row.size > 1 else math.nan
            if enough:
                out.mcse_mean[v] = 0.0
                out.ess_bulk[v] = out.ess_tail[v] = work.series.size
            continue
        out.mean[v], out.sd[v] = _moments(row, out.q50[v], work)
        if enough:
            root_ess = math.sqrt(mixing.ess(work.series, mixing.centre(work.series), work.fourier))
            out.mcse_mean[v] = out.sd[v] / root_ess
            out.ess_tail[v] = min(_ess_below(row, out.q5[v], work), _ess_below(row, out.q95[v], work))
            out.ess_bulk[v], out.r_hat[v], out.r_hat_chance[v] = _rank_statistics(order, work)
    return len(rows)


@jit
def _all_finite(row: Floats) -> bool:
    finite = True
    for i in range(row.size):
        finite &= abs(row[i]) < math.inf
    return finite


@jit
def _quantile(ascending: Floats, share: float) -> float:
    """Linear interpolation from the nearer neighbour, which rounds as NumPy does."""
    position = share * (ascending.size - 1)
    index = int(position)
    low, high, weight = ascending[index], ascending[min(index + 1, ascending.size - 1)], position - index
    return float(low + (high - low) * weight if weight < 0.5 else high - (high - low) * (1 - weight))


@jit
def _moments(row: Floats, median: float, work: _Scratch) -> tuple[float, float]:
    """The mean and the sd. Leaves scaled draws in the series."""
    # Scaled to [-1, 1], no power of a draw overflows or vanishes.
    scale = max(work.ascending[-1] - median, median - work.ascending[0], 1e-300)
    x, inverse = work.flat, 1 / scale
    for i in range(row.size):
        x[i] = (row[i] - median) * inverse
    mean = mixing.total(x) / row.size
    for i in range(row.size):
        x[i] -= mean
    return median + scale * mean, scale * math.sqrt(mixing.dot(x, x) / (row.size - 1))


@jit
def _ess_below(row: Floats, quantile: float, work: _Scratch) -> float:
    for i in range(row.size):
        work.flat[i] = 1.0 if row[i] <= quantile else 0.0
    return mixing.ess(work.series, mixing.centre(work.series), work.fourier)


@jit
def _rank_statistics(order: Ints, work: _Scratch) -> tuple[float, float, float]:
    """The bulk ESS, the larger of the bulk and the folded R-hat, and its chance."""
    count = work.series.size
    ranks.drop_middles(order, work.ascending, count)
    order, ascending = order[:count], work.ascending[:count]
    variances, bulk, bulk_chance = _compare_ranks(order, ascending, work)
    ess = mixing.ess(work.series, variances, work.fourier)
    ranks.fold(order, ascending, work.folded_order, work.folded)
    _, folded, folded_chance = _compare_ranks(work.folded_order, work.folded, work)
    return ess, folded if folded > bulk else bulk, min(1.0, 2 * min(bulk_chance, folded_chance))


@jit
def _compare_ranks(order: Ints, ascending: Floats, work: _Scratch) -> tuple[mixing.Variances, float, float]:
    ranks.score(order, ascending, work.scores, work.flat)
    variances = mixing.centre(work.series)
    r_hat = mixing.r_hat(variances, work.series.shape[1])
    chance = mixing.chance(work.series, variances, work.fourier) if r_hat > GOOD_R_HAT else 1.0
    return variances, r_hat, chance
