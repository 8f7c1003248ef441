"""What the warm-ups of all tuned samplers share: their windows, and the test for having settled."""

import math
from typing import Any

import numpy as np

from fermiac.mcmc.adaptation.mass_matrix import MetricFit
from fermiac.mcmc.run import Run
from fermiac.target import Floats

_MOVED = 2.0  # the factor on a coordinate's scale
_APART = 2.5


def split(length: int, first: int) -> list[int]:
    """Growing windows for the metric and a last one for the step, of `length` steps in all."""
    last = max(length // 5, min(length, first))
    windows, left = [], length - last
    while left >= first:
        windows.append(first if left >= 3 * first else left)
        left, first = left - windows[-1], 2 * first
    return [*windows, last + left]


def has_moved(before: MetricFit, after: MetricFit) -> bool:
    """Whether some coordinate's scale changed by more than chance explains."""
    ratio = after.spread / before.spread
    return not 1 / _MOVED < ratio.min() <= ratio.max() < _MOVED


def are_apart(points: Floats, fitted: MetricFit) -> bool:
    """Whether the chains' means lie several standard deviations apart in some coordinate."""
    sums = np.add.reduce(points, axis=1)[:, : len(fitted.spread)] / fitted.spread
    return bool(np.abs(sums - sums[0]).max() > _APART * points.shape[1])


def pool_steps(run: Run) -> float:
    """Give all chains the geometric mean of their steps, and return it."""
    step = math.exp(sum(map(math.log, run.chains.steps.tolist())) / run.count)
    run.chains.steps.fill(step)
    return step


def unsettled(run: Run, before: MetricFit, after: MetricFit) -> str:
    """The problem to report when warm-up ends at its cap, with the variables whose scale changes most."""
    worst = np.abs(np.log(after.spread / before.spread)).argmax()
    return (
        f"Warm-up ended at its cap with the scale of {variables_at(run, [worst])} still changing. "
        "The posterior may be improper or unidentified: check the priors, or set a longer warmup=."
    )


def variables_at(run: Run, coordinates: Any) -> str:
    """The names of the first few variables that these coordinates move."""
    points = np.repeat(run.chains.points[:1], 2, axis=0)
    points[:, np.atleast_1d(coordinates)] = [[0.0], [1.0]]
    values = run.target.constrain(points, run.settings)
    names = [name for name, pair in values.items() if not np.array_equal(pair[0], pair[1], equal_nan=True)]
    return ", ".join(names[:3]) or "a variable"
