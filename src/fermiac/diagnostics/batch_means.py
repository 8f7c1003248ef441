"""Checks of mixing from running moments, at about two nanoseconds for each draw of each variable.

Four series stand for a variable: its standard score, the size of that, and whether it is in either tail. They
play the parts of the bulk, the folded and the two tail statistics. The variance of each series' means over
batches of three lengths gives its autocorrelation time, and over the longest, the half chains, its R-hat.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.diagnostics import mixing
from fermiac.diagnostics.columns import Floats
from fermiac.diagnostics.ranks import Ints
from fermiac.diagnostics.statistics import GOOD_R_HAT, Statistics
from fermiac.diagnostics.verdict import ENDLESS, ESS_PER_CHAIN
from fermiac.runtime import jit, kernel
from fermiac.runtime.parallel import blocks_of, for_each

_SCORE, _SIZE, _LOW, _HIGH = range(4)
_BATCHES = 40, 8, 2  # of each chain, at each level. Each divides the one before
_CLIP = 4.0  # standard deviations, so that a heavy tail weighs about as much as it does in ranks
_TAIL = 1.44  # standard deviations, beyond which a normal has 7.5%
_TAIL_SHARES = 0.05, 0.10  # a tail must hold the 5% that the tail ESS is about, and dilute it only so much
_MARGIN = 2.5  # on the ESS, for that dilution and for a stay in a tail that two batches share
_NOISY = 1.6  # the half chains are few, so their estimate may be this much higher
_TILE = 512  # variables, whose sums stay in the cache
_PIECE = 1 << 20  # values for one call, which then takes far longer than passing its arguments
_SAMPLE = 1000  # draws that give a centre and a scale, and put the tails' shares within about 0.01
_LEAST_VARIANCE = 1e-300  # on which scale any move of a constant is clipped


class Moments(NamedTuple):
    """Sums over the draws of some variables, which run along the last axis. Those of two runs add up."""

    centre: Floats
    inverse_scale: Floats  # (side, variable): below the centre, and above it
    totals: Floats  # (series, variable)
    #: (level, series, variable): of single draws, then each batch's squared sum over its length.
    squares: Floats
    counts: Floats  # of draws, and of the batches at each level


def _empty(width: int) -> Moments:
    levels = len(_BATCHES) + 1
    shapes = (width,), (2, width), (4, width), (levels, 4, width), (levels,)
    return Moments(*(np.zeros(shape) for shape in shapes))


def scaled_by_sd(draws: Floats) -> Moments:
    """Empty moments on the scale of these draws. It is quick to find, and suits bell-shaped ones only."""
    moments = _empty(draws.shape[2])
    _standardise(draws, max(1, math.prod(draws.shape[:2]) // _SAMPLE), moments)
    return moments


@np.errstate(all="ignore")
def scaled_by_quantiles(draws: Floats) -> Moments:
    """The same on a scale that skew, heavy tails and outliers leave alone, as they do ranks."""
    moments, rows = _empty(draws.shape[2]), draws.reshape(-1, draws.shape[2])
    ascending = np.sort(rows[:: -(-len(rows) // _SAMPLE)].T.copy())
    tail = int(np.mean(_TAIL_SHARES) * ascending.shape[1])
    moments.centre[:] = ascending[:, ascending.shape[1] // 2]
    reach = np.abs(ascending[:, [tail, -1 - tail]].T - moments.centre)
    moments.inverse_scale[:] = _TAIL / np.maximum(reach, math.sqrt(_LEAST_VARIANCE))
    return moments


class Accumulator:
    """Takes the draws of one stretch of a run in order, shaped (chain, draw, variable)."""

    def __init__(self, earlier: Moments, chains: int, length: int) -> None:
        """It adds `length` draws of each chain to a copy of the `earlier` moments."""
        width = len(earlier.centre)
        self._moments = Moments(*map(np.array, earlier))
        self._open, self._done = np.zeros((chains, len(_BATCHES), 4, width)), 0
        self._ends = [np.unique(np.arange(count + 1) * length // count) for count in _BATCHES]

    def add(self, draws: Floats, cores: int = 1) -> None:
        """Take the next draws."""
        chains, count, width = draws.shape
        closing = np.zeros((count, len(_BATCHES)), np.int64)  # the length of each batch that a draw ends
        for level, ends in enumerate(self._ends):
            inside = (ends[1:] > self._done) & (ends[1:] <= self._done + count)
            closing[ends[1:][inside] - self._done - 1, level] = np.diff(ends)[inside]
        for_each(
            lambda at: _add(draws, closing, at.start, at.stop, self._moments, self._open, np.empty(_TILE)),
            blocks_of(width, max(_TILE, _PIECE // (chains * count))),
            cores,
        )
        self._moments.counts[:] += chains * np.array([count, *np.count_nonzero(closing, 0)])
        self._done += count

    def finish(self) -> Moments:
        """The moments. Batches that a stretch has left unfinished count as shorter ones."""
        lengths = np.array([self._done - ends[ends <= self._done][-1] for ends in self._ends])
        for sums in self._open if lengths.any() else ():
            _close(lengths, 0, sums.shape[2], self._moments, sums)
            self._moments.counts[1:] += lengths > 0
        return self._moments


@kernel(fastmath=True)
def _standardise(draws: Floats, stride: int, out: Moments) -> None:
    """The centre and scale of every `stride`th draw. Sums are about the first, so a constant stays exact."""
    origin, sums, squares, count = draws[0, 0], out.centre, out.inverse_scale[0], 0
    for chain in range(len(draws)):
        for draw in range(0, draws.shape[1], stride):
            row, count = draws[chain, draw], count + 1
            for i in range(len(row)):
                gap = row[i] - origin[i]
                sums[i] += gap
                squares[i] += gap * gap
    for i in range(len(origin)):
        mean = sums[i] / count
        sums[i], variance = origin[i] + mean, squares[i] / count - mean * mean
        squares[i] = out.inverse_scale[1, i] = 1 / math.sqrt(max(variance, _LEAST_VARIANCE))


@jit
def _score(row: Floats, centre: Floats, below: Floats, above: Floats, out: Floats) -> None:
    for i in range(len(row)):
        gap, low, high = row[i] - centre[i], below[i], above[i]
        z = gap * (low if gap < 0 else high)
        z = _CLIP if z > _CLIP else z
        z = -_CLIP if z < -_CLIP else z
        out[i] = z if abs(row[i]) <= ENDLESS else math.nan


@jit
def _add_series(x: Floats, sums: Floats, squares: Floats) -> None:
    for i in range(len(sums)):
        value = x[i]
        sums[i] += value
        squares[i] += value * value


@jit
def _fold(z: Floats) -> None:
    """The root of a normal's size is nearly normal, as the scores of its ranks are."""
    for i in range(len(z)):
        z[i] = math.sqrt(abs(z[i]))


@jit
def _add_tails(z: Floats, low: Floats, high: Floats) -> None:
    for i in range(len(low)):
        value = z[i]
        low[i] += 1.0 if value < -_TAIL else 0.0
        high[i] += 1.0 if value > _TAIL else 0.0


@kernel
def _close(lengths: Ints, first: int, last: int, moments: Moments, sums: Floats) -> None:
    """End a batch at each level that has a length, and hand its sums on to the next level."""
    for level in range(len(lengths)):
        for series in range(4 if lengths[level] else 0):
            own, squares = sums[level, series, first:last], moments.squares[level + 1, series, first:last]
            later = (sums[level + 1] if level + 1 < len(lengths) else moments.totals)[series, first:last]
            weight = 1 / lengths[level]
            for i in range(len(own)):
                squares[i] += own[i] * own[i] * weight
                later[i] += own[i]
                own[i] = 0.0


@jit
def _add_tile(
    draws: Floats, closing: Ints, first: int, last: int, moments: Moments, sums: Floats, z: Floats
) -> None:
    centre, scales = moments.centre[first:last], moments.inverse_scale
    below, above = scales[0, first:last], scales[1, first:last]
    for chain in range(len(draws)):
        own, squares = sums[chain, 0], moments.squares[0]
        for draw in range(draws.shape[1]):
            _score(draws[chain, draw, first:last], centre, below, above, z)
            _add_series(z, own[_SCORE, first:last], squares[_SCORE, first:last])
            _add_tails(z, own[_LOW, first:last], own[_HIGH, first:last])
            _fold(z[: last - first])
            _add_series(z, own[_SIZE, first:last], squares[_SIZE, first:last])
            if closing[draw, 0]:
                _close(closing[draw], first, last, moments, sums[chain])


@kernel
def _add(
    draws: Floats, closing: Ints, first: int, last: int, moments: Moments, sums: Floats, z: Floats
) -> None:
    for start in range(first, last, _TILE):
        _add_tile(draws, closing, start, min(start + _TILE, last), moments, sums, z)


def _variances(moments: Moments) -> tuple[Floats, Floats]:
    """The sums of squares about the mean at each level, and those as multiples of what chance gives."""
    squares = moments.squares.copy()
    squares[0, _LOW:] = moments.totals[_LOW:]  # 0 and 1 are their own squares
    squares -= moments.totals**2 / moments.counts[0]
    variances = squares / (moments.counts[:, None, None] - 1)
    varies = variances[0] > 1e-9  # by more than rounding
    return squares, np.where(varies, variances / variances[0], 0 * variances)


@np.errstate(all="ignore")
def beyond_doubt(moments: Moments, chains: int) -> NDArray[np.bool]:
    """The variables that pass the verdict's checks by so wide a margin that their ranks need not be seen."""
    (_, short, medium, halves), count = _variances(moments)[1], moments.counts[0]
    longest = count / (_MARGIN * ESS_PER_CHAIN * chains)
    apart = (GOOD_R_HAT**2 - 1) / 2 * count / moments.counts[-1]
    mixed = (np.maximum(short, medium) <= longest) & (halves <= min(_NOISY * longest, 1 + apart))
    shares = moments.totals[_LOW:] / count
    bell_shaped = ((shares >= _TAIL_SHARES[0]) & (shares <= _TAIL_SHARES[1])).all(0)
    return np.asarray((mixed.all(0) & bell_shaped) | (moments.squares[0, _SCORE] == 0))


@np.errstate(all="ignore")
def estimated(moments: Moments) -> Statistics:
    """Statistics for the verdict. The locations are only rough, and all are NaN beyond `ENDLESS`."""
    (squares, times), counts = _variances(moments), moments.counts
    length = counts[0] / counts
    # A batch misses the correlations that cross its ends. Of the longer ones there are few, so their estimate
    # counts only as far as it is a standard error clear.
    short = times[1] / (1 - np.minimum(times[1] / (2 * length[1]), 0.5))
    time = np.maximum(short, times[2] / (1 + np.sqrt(2 / (counts[2] - 1))))
    dilution = np.clip(moments.totals[_LOW:] / counts[0], *_TAIL_SHARES) / _TAIL_SHARES[0]
    time[_LOW:] += (dilution - 1) * np.maximum(time[_LOW:] - time[_SCORE], 0)
    ess = counts[0] / np.maximum(time, 1 / np.log10(counts[0]))
    within = (squares[:3, :_LOW] - squares[3, :_LOW]) / (counts[:3, None, None] - counts[3])
    between = squares[3, :_LOW] / (counts[3] - 1)
    r_hats = np.where(times[0, :_LOW] > 0, np.sqrt(1 + (between / within[0] - 1) / length[3]), np.nan)
    r_hat, ratio = np.fmax.reduce(r_hats), np.fmax.reduce(between / np.fmax(within[1], within[2]))
    chance = np.ones_like(r_hat)
    for i in np.flatnonzero(r_hat > GOOD_R_HAT):
        chance[i] = 2 * mixing.f_tail(ratio[i], counts[3] - 1, counts[1] - counts[3])
    scale = (1 / moments.inverse_scale).mean(0)
    mean = moments.centre + moments.totals[_SCORE] / counts[0] * scale
    sd: Any = np.sqrt(squares[0, _SCORE] / (counts[0] - 1)) * scale
    bulk, tail = ess[_SCORE], ess[_LOW:].min(0)
    return Statistics(
        mean, sd, mean, mean, mean, sd / np.sqrt(bulk), bulk, tail, r_hat, np.minimum(chance, 1)
    )
