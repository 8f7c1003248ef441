"""Joint moves for coordinates that move one at a time, and so stick to whatever they trade off against."""

import math

import numpy as np

from fermiac.mcmc.run import Run
from fermiac.target import Floats

_MOST_DRAWS = 500  # which is plenty for three directions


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
