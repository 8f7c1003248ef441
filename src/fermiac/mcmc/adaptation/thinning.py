"""How long chains take to forget, from a window of warm-up."""

import numpy as np

from fermiac.target import Floats


def autocorrelation_time(points: Floats) -> float:
    """The longest among the coordinates of (chain, step, coordinate) and their distances from the median.

    Deviations are from the mean of all chains, so those that stay apart never forget.
    """
    length = points.shape[1]
    gaps = points - np.median(points, (0, 1))
    series = np.concatenate([gaps, np.abs(gaps)], 2).T
    series -= series.mean((1, 2), keepdims=True)
    power = (np.abs(np.fft.rfft(series, 2 * length, axis=1)) ** 2).sum(2)
    covariances = np.fft.irfft(power)[:, :length]
    correlations = covariances / covariances[:, :1]
    times = 2 * np.sum(correlations, 1, where=np.logical_and.accumulate(correlations > 0.02, 1)) - 1
    return float(times.max(initial=1.0))
