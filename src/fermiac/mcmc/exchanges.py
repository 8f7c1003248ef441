"""Modes in which two elements of a vector change places, as rival predictors do under a sparse prior.

Coordinates that suit one such mode hide the others from an optimiser. But an exchange keeps volumes, so if
it keeps the density of a chain's draws too, and takes them far away, it shows as much mass there.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from fermiac.approx.modes import MATTERS, Mode
from fermiac.approx.objective import Objective
from fermiac.mcmc.run import Run
from fermiac.target import Floats, Ints

_LONGEST = 1000  # elements, since the time is their square
_OUTSTANDING = 4  # elements of each length, which are tried against all others
_APART = 4.0  # standard deviations between the means of two elements
_HOPEFUL = 20.0  # a fall in log density at one draw, within which the other draws are tried


def exchanged_regions(run: Run, objective: Objective, draws: Floats) -> Iterator[Mode]:
    """The regions of real mass that an exchange makes of one chain's draws."""
    target, settings = run.target, run.settings
    values = target.constrain(draws, settings)
    own = objective.at(draws) - target.log_jacobian(draws, settings)

    def gains(vectors: Mapping[str, Floats], rows: Ints, i: int, others: Ints) -> tuple[Floats, Floats]:
        """The points and their changes in log density, with element i and another exchanged in each row."""
        moved, each = {name: x[rows] for name, x in values.items()}, np.arange(len(rows))
        for name, x in vectors.items():
            moved[name][each, i], moved[name][each, others] = x[rows, others], x[rows, i]
        points = target.unconstrain(moved, draws[rows], settings)
        change = objective.at(points) - target.log_jacobian(points, settings) - own[rows]
        return points, np.where(np.isfinite(change), change, -np.inf)

    for length in {x.shape[1] for x in values.values() if x.ndim == 2 and 1 < x.shape[1] <= _LONGEST}:
        vectors = {name: x for name, x in values.items() if x.shape[1:] == (length,)}
        means, sds = (f([*vectors.values()], axis=1) for f in (np.mean, np.std))
        standing = np.abs(means - np.median(means, 1, keepdims=True)) / (sds + 1e-300)
        for i in np.argsort(-standing.max(0))[:_OUTSTANDING]:
            apart = np.abs(means - means[:, i, None]) > _APART * (sds + sds[:, i, None])
            if not (others := np.flatnonzero(apart.any(0))).size:
                continue
            if (first := gains(vectors, 0 * others, i, others)[1]).max() > -_HOPEFUL:
                rows = np.arange(len(draws))
                points, change = gains(vectors, rows, i, np.full(len(rows), others[first.argmax()]))
                if np.median(change) > math.log(MATTERS):
                    yield Mode(np.median(points, 0), points.std(0))
