"""Pathfinder (arXiv 2108.03782): the best of the Gaussians that L-BFGS fits on its way to an optimum.

The optimum would not do: a funnel has none, and in many dimensions it lies far from the mass. For a chain's
start, a path only tries draws from diagonal Gaussians, and keeps the draw of greatest importance weight.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fermiac.approx.gaussians import Gaussian, balanced_noise
from fermiac.approx.lbfgs import (
    GRADIENT,
    TRIAL,
    TRIAL_GRADIENT,
    Lbfgs,
    Optima,
    begin,
    iterate,
    lbfgs_for,
    optima_at,
)
from fermiac.approx.objective import Objective
from fermiac.density import Density, copy, dot, evaluate
from fermiac.runtime import jit, kernel
from fermiac.target import Floats

_ITERATIONS, _DRAW_EVERY = 100, 4  # a start need only be near, so a path costs a few transitions at most
ROUGHLY = 0.02  # a gain in log density that is not worth another step towards a start
MANY = 1000  # coordinates, beyond which a diagonal Gaussian says little about widths
_LONGEST, _CLOSELY = 1000, 1e-7  # iterations of a path that is to give a Gaussian, and its last gain
_SPACING = 0.15  # of the iterations so far: the steps to the next Gaussian, since later ones differ little
_SCORED = 16  # pairs of opposite draws, for an ELBO


class Paths(NamedTuple):
    """Several paths, a row each."""

    ends: Optima
    draws: Floats
    scales: Floats  # of the Gaussian that gave the draw
    log_weights: Floats


def pathfinder(objective: Objective, points: Floats, scales: Floats, rng: np.random.Generator) -> Paths:
    """The paths from these points, given a guess at each coordinate's scale. A scale of 0 holds it still."""
    ends, shape = optima_at(points, scales**2), (len(points), objective.size)
    paths = Paths(ends, points.copy(), np.ones(shape), np.full(len(points), -np.inf))
    # One standard normal vector serves all of a path's draws, so that their weights compare well.
    lbfgs, noise = lbfgs_for(objective, ends, ROUGHLY), rng.standard_normal(shape)
    task = functools.partial(_follow.bind, objective.density, lbfgs, paths, noise)
    objective.share(task, len(lbfgs.work), 20 * len(points), (*ends, *paths[1:]))
    return paths


@kernel
def _follow(density: Density, lbfgs: Lbfgs, paths: Paths, noise: Floats, first: int, last: int) -> None:
    for lane in range(first, last):
        for row in range(lane, len(noise), len(lbfgs.work)):
            begin(density, lbfgs, lane, paths.ends, row)
            for iteration in range(1, _ITERATIONS + 1):
                if not iterate(density, lbfgs, lane, paths.ends, row):
                    break
                if iteration % _DRAW_EVERY == 0:
                    _try_draw(density, lbfgs.work[lane], lane, paths, row, noise[row])
            # Near an optimum among many coordinates, the weights would favour an early spread of 0.
            if lbfgs.gains[lane] < math.sqrt(noise.shape[1]) and noise.shape[1] > MANY:
                paths.log_weights[row] = -math.inf
            _try_draw(density, lbfgs.work[lane], lane, paths, row, noise[row])


@jit
def _width(ends: Optima, row: int, i: int) -> float:
    """Among many coordinates the curvature of one can be far off, and a draw would put a scale at 1e-100."""
    width = math.sqrt(ends.variances[row, i])
    return min(width, 1.0 + 0.1 * abs(ends.points[row, i])) if ends.variances.shape[1] > MANY else width


@jit
def _try_draw(density: Density, work: Floats, lane: int, paths: Paths, row: int, noise: Floats) -> None:
    """Draw around the path's end, nearer if that is invalid, and keep the draw if it weighs most so far."""
    trial, gradient = work[TRIAL], work[TRIAL_GRADIENT]
    for shrink in (1.0, 0.1, 0.01, 0.001):
        copy(paths.ends.points[row], trial)
        log_weight = 0.0
        for i in range(len(noise)):
            scale = shrink * _width(paths.ends, row, i)
            trial[i] += scale * noise[i]
            log_weight += math.log(scale) + 0.5 * noise[i] * noise[i]
        log_weight += evaluate(density, lane, trial, gradient)
        if log_weight > -math.inf and dot(gradient, gradient) < math.inf:
            if log_weight > paths.log_weights[row]:
                paths.log_weights[row] = log_weight
                copy(trial, paths.draws[row])
                for i in range(len(noise)):
                    paths.scales[row, i] = shrink * _width(paths.ends, row, i)
            return


def gaussians_along_paths(objective: Objective, starts: Floats, rng: np.random.Generator) -> list[Gaussian]:
    """For the path from each start, its Gaussian of highest ELBO."""
    ends, noise = optima_at(starts, np.ones(objective.size)), balanced_noise(_SCORED, objective.size, rng)
    lbfgs = lbfgs_for(objective, Optima(*(x[:1] for x in ends)), _CLOSELY)

    def along(row: int) -> Iterator[Gaussian]:
        done = 0
        while done < _LONGEST and not (done and (ends.converged[row] or ends.heights[row] == -np.inf)):
            steps = 1 + int(_SPACING * done)
            task = functools.partial(_advance.bind, objective.density, lbfgs, ends, row, done, steps)
            objective.share(task, 1, steps, ())
            done += steps
            yield _local_gaussian(lbfgs, ends.points[row], ends.variances[row])

    def score(gaussian: Gaussian) -> tuple[int, float]:
        """Beside a wall every ELBO is minus infinity, so it is taken over the draws inside, if most are."""
        weights = gaussian.log_weights(objective, noise)
        inside = weights[np.isfinite(weights)]
        return min(len(inside), _SCORED), inside.sum() / max(len(inside), 1)

    return [max(along(row), key=score) for row in range(len(starts))]


@kernel
def _advance(
    density: Density, lbfgs: Lbfgs, ends: Optima, row: int, done: int, steps: int, _first: int, _last: int
) -> None:
    if not done:
        begin(density, lbfgs, 0, ends, row)
    for _ in range(steps):
        if not iterate(density, lbfgs, 0, ends, row):
            break


def _local_gaussian(lbfgs: Lbfgs, point: Floats, variances: Floats) -> Gaussian:
    """The one with the optimiser's inverse Hessian, which is diagonal but for the span of its pairs."""
    scales, memory = np.sqrt(variances), lbfgs.steps.shape[1]
    kept = np.arange(lbfgs.pairs[0])[-memory:] % memory
    basis, pairs = np.linalg.qr(np.vstack([lbfgs.steps[0, kept] / scales, lbfgs.changes[0, kept] * scales]).T)
    covariance = identity = np.eye(len(pairs))
    for step, change in zip(*np.split(pairs.T, 2), strict=True):
        turn = identity - np.outer(step, change) / (step @ change)
        covariance = turn @ covariance @ turn.T + np.outer(step, step) / (step @ change)
    if not np.isfinite(covariance).all():
        return Gaussian.diagonal(point.copy(), scales)
    values, vectors = np.linalg.eigh(covariance)
    gaussian = Gaussian(point, scales, (basis @ vectors).T, np.sqrt(np.abs(values)))
    return gaussian._replace(mean=point + scales * gaussian.stretched(scales * lbfgs.work[0, GRADIENT], 2))
