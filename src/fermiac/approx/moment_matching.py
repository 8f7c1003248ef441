"""Corrects the moments of a posterior that is nearly standard normal, by brief Hamiltonian dynamics.

Laplace's method is biased where many groups have a few 0s and 1s each, and there importance weights are too
uneven to help. The score is a control variate (Stein's identity), so the nearer to normal, the fewer draws.
"""

from collections.abc import Iterator

import numpy as np

from fermiac.approx.gaussians import Gaussian
from fermiac.approx.objective import Objective
from fermiac.target import Floats, Ints

_PARTICLES, _MOST_TURNS = 32, 96  # which then take about as many gradients as a run of NUTS
_BURN_IN, _FEWEST_TURNS = 3, 6  # turns. A quarter of any further ones is burn-in too
_FEWEST_LEAPS, _MOST_LEAPS, _ACCEPTED = 2, 16, 0.6
_PRECISE = 0.035  # standard deviations: three times this is the error that a mean may keep


def moment_matched(objective: Objective, leading: Ints, rng: np.random.Generator) -> Gaussian:
    """The Gaussian with the posterior's means, and with its covariance among the `leading` coordinates."""
    history, means = [], []
    for turn, (points, slopes) in zip(range(1, _MOST_TURNS + 1), _turns(objective, rng), strict=False):
        history.append([points[:, leading], slopes[:, leading]])
        means.append(np.mean(points + slopes, 0))
        if turn >= _FEWEST_TURNS:
            first = max(_BURN_IN, turn // 4)
            centre, covariance, errors = _moments(*np.stack(history[first:], 1))
            if np.all(errors**2 < _PRECISE**2 * covariance.diagonal()):
                break
    mean, basis = np.mean(means[first:], 0), np.zeros((len(leading), objective.size))
    variances, vectors = np.linalg.eigh(covariance)
    mean[leading], basis[:, leading] = centre, vectors.T
    return Gaussian(mean, np.ones(objective.size), basis, np.sqrt(np.abs(variances)))


def _moments(points: Floats, slopes: Floats) -> tuple[Floats, Floats, Floats]:
    """The means, their covariance and their errors, from arrays shaped (turn, particle, coordinate)."""
    x, g = ((a - a.mean((0, 1))).reshape(len(a) * _PARTICLES, -1) for a in (points, slopes))
    shares = -np.sum(x * g, 0) / np.sum(g * g, 0)
    covariance = x.T @ (x + shares * g) / len(x) + np.diag(shares)
    each = np.mean(points + shares * slopes, 0)
    return each.mean(0), (covariance + covariance.T) / 2, each.std(0) / np.sqrt(_PARTICLES - 1)


def _turns(objective: Objective, rng: np.random.Generator) -> Iterator[tuple[Floats, Floats]]:
    """The particles and their gradients after each quarter turn, which is exact for a standard normal."""
    points, leaps = rng.standard_normal((_PARTICLES, objective.size)), _FEWEST_LEAPS
    heights, slopes = objective.with_gradients(points)
    while True:
        kick, drift = np.tan(np.pi / 4 / leaps), np.sin(np.pi / 2 / leaps)
        x, force, momenta = points, slopes, rng.standard_normal(points.shape)
        energies = np.vecdot(momenta, momenta) / 2 - heights
        for _ in range(leaps):
            momenta += kick * force
            reached, force = objective.with_gradients(x := x + drift * momenta)
            momenta += kick * force
        moved = np.vecdot(momenta, momenta) / 2 - reached < energies + rng.exponential(size=_PARTICLES)
        points[moved], heights[moved], slopes[moved] = x[moved], reached[moved], force[moved]
        leaps += leaps < _MOST_LEAPS and moved.mean() < _ACCEPTED
        yield points, slopes
