"""Thinning: the steps between kept draws.

Warm-up chooses it from the autocorrelation time of its last window. No window shows how slowly a long tail is
crossed, so `sample` doubles it, up to the same cap, for as long as the kept draws themselves ask for that.
"""

import math

import numpy as np

from fermiac.mcmc.adaptation.ridges import fit_ridges
from fermiac.mcmc.adaptation.windows import SHORTEST_WINDOW, TOO_FEW_DRAWS, Reason, Stage, growing, run_stage
from fermiac.mcmc.run import Run
from fermiac.mcmc.state import ACCEPTANCE_RATE, DIVERGING, SATURATED, TREE_DEPTH, Trace, Transition
from fermiac.target import Floats

_AIM = 1.8  # kept draws per effective one: well within the verdict's 10, since a window may miss a slow tail
_TRUSTED = 100  # effective draws in a window, from which its autocorrelation time is known to about 30%
_FIRST_WINDOW = 200
_SLOWEST = 32  # coordinates that are measured


def with_thinning(run: Run, transition: Transition, more_steps: bool) -> Transition:
    """The transition with the thinning that it needs. `more_steps` allows further windows to measure that."""
    if run.hopeless:
        return transition._replace(thin=1)
    if transition.mixes_fast or transition.most_thin <= transition.thin or not run.burn_in:
        return transition

    def measured() -> tuple[float, Reason | None]:
        return autocorrelation_time(run.burn_in[-1].trace.points, transition.members)

    def window(run: Run, time: float, steps: int) -> tuple[float, Reason | None]:
        fit_ridges(run, run.burn_in[-1].trace.points)
        run.burn(transition, steps)
        return measured()

    time, reason = measured()
    if more_steps:
        longest = (
            _TRUSTED * _AIM * transition.most_thin / run.count
        )  # a longer time would meet the cap anyway
        first = max(_FIRST_WINDOW, run.burn_in[-1].trace.points.shape[1])
        windows = growing(run, first, 1 + max(math.ceil(math.log2(longest / first)), 0))
        time, _ = run_stage(run, Stage("thinning", window, windows, least=0), time, reason)
    return transition._replace(thin=min(max(math.ceil(time / _AIM), transition.thin), transition.most_thin))


def halved(trace: Trace, transition: Transition) -> Trace:
    """An even number of draws as twice the thinning would have kept them, with all steps' statistics."""
    first, second = trace.stats[..., 0::2], trace.stats[..., 1::2]
    stats, extremes = second.copy(), [DIVERGING, TREE_DEPTH, SATURATED]
    stats[ACCEPTANCE_RATE] = (first[ACCEPTANCE_RATE] + second[ACCEPTANCE_RATE]) / 2
    counts = [row for name, (row, _) in transition.stats.items() if name.startswith("n_")]
    stats[counts] += first[counts]
    stats[extremes] = np.maximum(first[extremes], second[extremes])
    return trace.part(slice(1, None, 2))._replace(stats=stats)


def by_member(points: Floats, members: int) -> Floats:
    """(chain, draw, coordinate) as a series for each of the walkers that give a chain's draws in turn."""
    chains, length, width = len(points), points.shape[1] // members, points.shape[2]
    points = points[:, : length * members].reshape(chains, length, members, width).swapaxes(1, 2)
    return points.reshape(-1, length, width)


def autocorrelation_time(points: Floats, members: int = 1) -> tuple[float, Reason | None]:
    """The integrated autocorrelation time of (chain, draw, coordinate), and a reason if it cannot be trusted.

    It is the longest among the coordinates and their distances from the median. Deviations are from the mean
    of all chains, so chains that stay apart never forget. Each of a chain's `members` is a series of its own.
    """
    length, width = points.shape[1] // members, points.shape[2]
    if length < 2 or length * members < SHORTEST_WINDOW:
        return 1.0, TOO_FEW_DRAWS
    points = by_member(points, members)
    if width > _SLOWEST:  # those whose steps are shortest beside their spread
        jumps = np.square(np.diff(points, axis=1)).mean((0, 1)) / points.var((0, 1))
        points = points[..., np.argsort(jumps)[:_SLOWEST]]
    gaps = points - np.median(points, (0, 1))
    series = np.concatenate([gaps, np.abs(gaps)], 2).T
    series -= series.mean((1, 2), keepdims=True)
    power = (np.abs(np.fft.rfft(series, 2 * length, axis=1)) ** 2).sum(2)
    covariances = np.fft.irfft(power)[:, :length]
    correlations = covariances / covariances[:, :1]
    above_noise = np.logical_and.accumulate(correlations > 0.02, 1)
    time = float((2 * np.sum(correlations, 1, where=above_noise) - 1).max(initial=1.0))
    return time, None if length > time * max(_TRUSTED / len(points), 4) else TOO_FEW_DRAWS
