"""Kernels for R-hat and the effective sample size of one series shaped (half chain, draw).

The definitions are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), arXiv 1903.08008.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.diagnostics.columns import Floats
from fermiac.runtime import jit

#: Lags that are summed directly. Beyond about this many, a Fourier transform of all lags is cheaper.
_DIRECT_LAGS = 128


class Fourier(NamedTuple):
    """Tables and room for transforms of one size."""

    cosines: Floats
    sines: Floats
    reversal: NDArray[np.int64]
    real: Floats
    imaginary: Floats
    power: Floats


class Variances(NamedTuple):
    """The mean variance within half chains, and the variance of their means."""

    within: float
    between: float


@functools.lru_cache(maxsize=4)
def _fourier_tables(bits: int) -> tuple[Floats, Floats, NDArray[np.int64]]:
    """The butterflies of span s find their angles at [s, 2s)."""
    angles = np.concatenate([[0.0], *(np.arange(2**level) * (np.pi / 2**level) for level in range(bits))])
    return np.cos(angles), np.sin(angles), np.arange(2**bits).reshape([2] * bits).T.ravel()


def new_fourier(length: int) -> Fourier:
    """What the autocovariances of half chains of this length need."""
    bits = (2 * length - 1).bit_length() if length > _DIRECT_LAGS else 1
    return Fourier(*_fourier_tables(bits), *np.empty((3, 2**bits)))


@jit(fastmath=True)
def total(x: Floats) -> float:
    """The sum, in vector code."""
    result = 0.0
    for i in range(x.size):
        result += x[i]
    return result


@jit(fastmath=True)
def dot(x: Floats, y: Floats) -> float:
    """The dot product over the length of `y`."""
    result = 0.0
    for i in range(y.size):
        result += x[i] * y[i]
    return result


@jit
def centre(series: Floats) -> Variances:
    """Subtract from each half chain its own mean."""
    parts, length = series.shape
    squares = grand_mean = between = 0.0
    for part in range(parts):
        x = series[part]
        mean = total(x) / length
        for i in range(length):
            x[i] -= mean
        squares += dot(x, x)
        change = mean - grand_mean
        grand_mean += change / (part + 1)
        between += change * (mean - grand_mean)
    return Variances(squares / (parts * (length - 1)), between / (parts - 1))


@jit
def r_hat(variances: Variances, length: int) -> float:
    """The potential scale reduction."""
    return math.sqrt(variances.between / variances.within + (length - 1) / length)


@jit
def _transform(fourier: Fourier) -> None:
    """A radix-2 Fourier transform in place, which leaves its result in bit-reversed order."""
    size = fourier.real.size
    span = size // 2
    while span:
        cosines, sines = fourier.cosines[span:], fourier.sines[span:]
        for block in range(size // (2 * span)):
            for i in range(span):
                a, b = np.uint64(2 * span * block + i), np.uint64(2 * span * block + i + span)
                real = fourier.real[a] - fourier.real[b]
                imaginary = fourier.imaginary[a] - fourier.imaginary[b]
                fourier.real[a] += fourier.real[b]
                fourier.imaginary[a] += fourier.imaginary[b]
                fourier.real[b] = real * cosines[i] + imaginary * sines[i]
                fourier.imaginary[b] = imaginary * cosines[i] - real * sines[i]
        span //= 2


@jit
def _transform_all_lags(series: Floats, fourier: Fourier) -> None:
    """Two half chains ride in one complex series, whose autocovariance has their sum as its real part."""
    real, imaginary, power = fourier.real, fourier.imaginary, fourier.power
    length = series.shape[1]
    power[:] = 0.0
    for chain in range(len(series) // 2):
        for i in range(real.size):
            real[i] = series[2 * chain, i] if i < length else 0.0
            imaginary[i] = series[2 * chain + 1, i] if i < length else 0.0
        _transform(fourier)
        for i in range(real.size):
            power[i] += real[i] * real[i] + imaginary[i] * imaginary[i]
    for i in range(real.size):
        real[i], imaginary[i] = power[fourier.reversal[i]] / real.size, 0.0
    _transform(fourier)


@jit
def _autocovariance(series: Floats, lag: int, fourier: Fourier) -> float:
    """The mean autocovariance of centred half chains. Lags must be asked for in order."""
    if lag == _DIRECT_LAGS:
        _transform_all_lags(series, fourier)
    if lag >= _DIRECT_LAGS:
        return float(fourier.real[fourier.reversal[lag]] / series.size)
    result = 0.0
    for part in range(len(series)):
        result += dot(series[part], series[part, lag:])
    return result / series.size


@jit
def _autocorrelation_time(series: Floats, variances: Variances, fourier: Fourier) -> tuple[float, int]:
    """Geyer's initial monotone sequence estimate, and the lag at which it stopped."""
    length = series.shape[1]
    variance = variances.within * (length - 1) / length + variances.between
    time, bound, lag, even = -1.0, math.inf, 0, 1.0
    while True:
        pair = even + 1 - (variances.within - _autocovariance(series, lag + 1, fourier)) / variance
        if lag >= length - 4 or not pair > 0:
            break
        bound = min(bound, pair)
        time += 2 * bound
        lag += 2
        even = 1 - (variances.within - _autocovariance(series, lag, fourier)) / variance
    if even > 0 or pair >= 0:
        time += even
    return max(time, 1 / math.log10(series.size)), lag


@jit
def ess(series: Floats, variances: Variances, fourier: Fourier) -> float:
    """The effective sample size of a series that `centre` has centred. A constant one counts in full."""
    if variances.within == 0 and variances.between == 0:
        return float(series.size)
    return series.size / _autocorrelation_time(series, variances, fourier)[0]


@jit
def chance(series: Floats, variances: Variances, fourier: Fourier) -> float:
    """The probability that half chains of one stationary process have means at least this far apart.

    Each mean then has variance `within * time / length`, and `between` over that is an F statistic.
    The autocorrelation time comes from within the half chains: the usual one grows with their disagreement,
    and would explain any R-hat. Summed over `window` lags, it has `size / window` degrees of freedom, and
    centring makes it too small by the share `window / length`.
    """
    parts, length = series.shape
    time, lag = _autocorrelation_time(series, Variances(variances.within, 0.0), fourier)
    window = min(2 * lag + 3, length / 2)  # the last pair of lags decided the cut-off, so it counts
    ratio = variances.between * (length - window) / (variances.within * time)
    return f_tail(ratio, parts - 1.0, series.size / window)


@jit
def f_tail(ratio: float, numerator: float, denominator: float) -> float:
    """The chance of so large an F statistic, whose cube root is nearly normal (Paulson 1942)."""
    root, above, below = ratio ** (1 / 3), 2 / (9 * numerator), 2 / (9 * denominator)
    z = ((1 - below) * root - (1 - above)) / math.sqrt(above + below * root * root)
    return math.erfc(z / math.sqrt(2)) / 2
