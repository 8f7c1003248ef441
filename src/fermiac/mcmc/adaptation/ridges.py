"""Warm-up for coordinates that move one at a time, and so stick to whatever they trade off against."""

import math

import numpy as np

from fermiac.mcmc.adaptation.thinning import autocorrelation_time
from fermiac.mcmc.run import Run, Transition
from fermiac.target import Floats

_WINDOWS = 200, 300, 600, 1200, 2400
_TIMES_PER_WINDOW = 100  # autocorrelation times, of all chains, in a window that is long enough to trust
_TIME_PER_LAG, _LONGEST_LAG = 1.7, 40
_MOST_DRAWS = 500


def fit_ridges(run: Run, points: Floats) -> None:
    """Let sweeps also slide along the directions in which the coordinates of these draws vary together."""
    if not run.chains.ridges.size or points.shape[1] < 2:
        return
    gaps = (points - points.mean(1, keepdims=True)).reshape(-1, points.shape[2])
    gaps = gaps[:: -(-len(gaps) // _MOST_DRAWS)]
    spread = gaps.std(0)
    _, lengths, directions = np.linalg.svd(np.nan_to_num(gaps / spread) / len(gaps) ** 0.5, False)
    chance = 1 + math.sqrt(gaps.shape[1] / len(gaps))  # the longest axis of uncorrelated draws
    count = min(np.count_nonzero(lengths > 1.1 * chance), run.chains.ridges.shape[1])
    run.chains.ridges.fill(0.0)
    run.chains.ridges[:, :count] = lengths[:count, None] * directions[:count] * spread


def settled(run: Run, transition: Transition) -> Transition:
    """The final transition, with ridges and with the lag that some more steps show to be needed."""
    for window, length in enumerate(_WINDOWS):
        points = run.burn(transition, length).points
        time = autocorrelation_time(points)
        if length * run.count > _TIMES_PER_WINDOW * time and (window or time < 2 * _TIME_PER_LAG):
            break
        fit_ridges(run, points)
    lag = min(math.ceil(time / _TIME_PER_LAG), _LONGEST_LAG * transition.thin)
    return transition._replace(thin=max(lag, transition.thin))
