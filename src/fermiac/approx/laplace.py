"""The Laplace approximation: the Gaussian that has a log density's Hessian, taken by finite differences."""

from typing import Any, NamedTuple

import numpy as np

from fermiac.approx.lbfgs import maximise
from fermiac.approx.objective import Objective
from fermiac.target import Floats

#: Curvatures within this factor of 1 show that the steps which measured them were of a fitting length.
_FITTING = 50.0
_PASSES = 4
_FLATTEST = 1e-3  # the curvature that stands for any less, so that an axis grows 30-fold in a pass at most
_ROUNDS, _ITERATIONS = 5, 2000  # of polishing, and of the optimiser in each


class Laplace(NamedTuple):
    """A Gaussian with the covariance `axes.T @ axes`: each row is a step of one standard deviation."""

    axes: Floats
    #: Whether the point is a smooth maximum, to within a standard deviation. If not, `axes` give only sizes.
    is_maximum: bool


def moved(point: Floats, steps: Floats) -> Floats:
    """The point after each row of `steps`, which leave its whole numbers alone."""
    points = np.repeat(point[None], len(steps), 0)
    points[:, : steps.shape[1]] += steps
    return points


def conditional_scales(objective: Objective, point: Floats, first: Any = 0.1, among: Any = None) -> Floats:
    """For each coordinate alone, a distance over which the log density curves by about 1.

    The trials begin at the `first` distances. Beside a wall or a jump, only the gentler side counts.
    """
    among = np.arange(objective.size) if among is None else among
    scales, pending, height = np.full(len(among), first), np.arange(len(among)), objective.at(point)
    for _ in range(14):  # each changes a distance 20-fold at most
        steps = scales[pending, None] * (among[pending, None] == np.arange(len(point)))
        up, down = objective.at(point + np.array([steps, -steps])) - height
        curvatures = np.fmin(np.abs(up + down), 2 * np.fmin(np.abs(up), np.abs(down)))
        scales[pending] *= np.clip(curvatures**-0.5, 1 / 20, 20)
        if not (pending := pending[(curvatures < 1 / _FITTING) | (curvatures > _FITTING)]).size:
            break
    return scales


def derivatives(objective: Objective, point: Floats, steps: Floats) -> tuple[Floats, Floats]:
    """The gradient and the Hessian of the log density in units of the rows of `steps`."""
    values, gradients = objective.with_gradients(moved(point, np.vstack([steps, -steps])))
    up, down = values.reshape(2, -1)
    if objective.has_gradient:
        hessian = np.subtract(*np.split(gradients, 2)) @ steps.T
        return (up - down) / 2, np.where(np.isfinite(up + down), (hessian + hessian.T) / 4, np.nan)
    height, (i, j) = objective.at(point), np.triu_indices(len(steps), 1)
    hessian = np.diag(up + down - 2 * height)
    if np.isfinite(hessian).all():
        mixed = objective.at(moved(point, steps[i] + steps[j])) - up[i] - up[j] + height
        hessian[i, j] = hessian[j, i] = mixed
    return (up - down) / 2, hessian


def laplace(objective: Objective, point: Floats, axes: Floats, step: float, passes: int = _PASSES) -> Laplace:
    """The Gaussian at a point, by differences over `step` standard deviations.

    The first pass measures along the guessed `axes`, and each further one along those of the pass before.
    """
    for _ in range(passes):
        gradient, hessian = derivatives(objective, point, step * axes)
        if not np.isfinite(hessian).all():
            axes = axes / 4
            continue
        curvatures, vectors = np.linalg.eigh(-hessian / step**2)
        turn = vectors.T / np.sqrt(np.maximum(np.abs(curvatures), _FLATTEST))[:, None]
        axes, sizes = turn @ axes, np.abs(curvatures)
        if 1 / _FITTING < sizes.min() <= sizes.max() < _FITTING:
            return Laplace(axes, bool(curvatures[0] > 0 and np.linalg.norm(turn @ gradient) < step))
    return Laplace(axes, False)


def covariance(axes: Floats) -> Any:
    """`axes.T @ axes`, with its correlations cut by just enough that it can be factorised."""
    full = axes.mT @ axes
    return full * (1 + 1e-13 * np.eye(full.shape[-1]))


def polished(
    objective: Objective, point: Floats, tolerance: float, step: float | None, limits: Any = np.inf
) -> tuple[Floats, Laplace | None]:
    """Go on from where L-BFGS ended, which on a narrow ridge is short of the maximum.

    Given the `step` of its differences, this follows the axes of the Laplace approximation, and returns that.
    """
    fitted, scales, axes = None, np.ones(len(point)), None
    for _ in range(_ROUNDS):
        before, limits = objective.at(point), np.maximum(limits, np.abs(point))
        if step:
            scales = conditional_scales(objective, point)
            fitted = laplace(objective, point, np.diag(scales), step)
            axes = fitted.axes * (np.abs(point) < limits - 1)  # what is at its limit stays there
        (point,), (height,), *_ = maximise(
            objective, point[None], scales**2, _ITERATIONS, tolerance, limits=limits, axes=axes
        )
        if height - before < 1e4 * tolerance:
            break
    return point, fitted
