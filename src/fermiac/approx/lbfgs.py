"""The optimiser: L-BFGS with a Wolfe line search, on a gradient or on central differences."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from fermiac.approx.objective import Objective
from fermiac.density import Density, add_scaled, copy, dot, evaluate
from fermiac.runtime import jit, kernel
from fermiac.target import Floats, Ints

_MEMORY = 12  # pairs of a step and a change in the gradient
#: The step of a difference, in standard deviations. It is long, since a black box's solver adds noise.
_DIFFERENCE = 0.003
#: The Wolfe conditions' usual constants (Nocedal and Wright, 2006, section 3.1).
_SUFFICIENT_RISE, _FLATTENING = 1e-4, 0.9
_TRIALS = 40  # of a line search: enough to lengthen or shorten a step by 1e18
#: The rows of `Lbfgs.work`.
GRADIENT, _DIRECTION, TRIAL, TRIAL_GRADIENT = range(4)


class Optima(NamedTuple):
    """Where several optimisations stand, a row each."""

    points: Floats
    heights: Floats  # the log density there
    variances: Floats  # the diagonal that L-BFGS takes the inverse Hessian to have
    converged: Any


class Lbfgs(NamedTuple):
    """The optimiser's options, and a lane of working memory for each optimisation that runs at once."""

    tolerance: float  # it has converged after two steps that each gain less in log density
    differences: bool  # whether they stand in for the gradient
    limits: Floats  # that no coordinate passes in either direction
    axes: Floats  # if it has rows, `axes.T @ axes` is the inverse Hessian that each step begins from
    pairs: Ints  # of a step and a change, so far
    gains: Floats  # of the last step
    work: Floats
    steps: Floats
    changes: Floats  # the fall of the gradient over each step
    products: Floats  # of each step with its change, and the two-loop recursion's coefficients


def optima_at(points: Floats, variances: Floats) -> Optima:
    """Optimisations that will begin at `points`. They hold each coordinate whose variance is 0."""
    variances = np.maximum(np.broadcast_to(variances, (len(points), variances.shape[-1])), 1e-100, order="C")
    heights, converged = np.full(len(points), -np.inf), np.zeros(len(points), bool)
    return Optima(np.array(points, order="C"), heights, variances, converged)


def lbfgs_for(
    objective: Objective, optima: Optima, tolerance: float, limits: Any = np.inf, axes: Floats | None = None
) -> Lbfgs:
    """An optimiser with room for these optimisations."""
    (count, width), size = optima.points.shape, objective.size
    lanes = objective.lanes(count)
    return Lbfgs(
        tolerance,
        not objective.has_gradient,
        np.full(size, limits),
        np.empty((0, size)) if axes is None else np.ascontiguousarray(axes),
        np.zeros(lanes, np.int64),
        np.zeros(lanes),
        np.zeros((lanes, 4, width)),
        np.empty((lanes, _MEMORY, size)),
        np.empty((lanes, _MEMORY, size)),
        np.empty((lanes, 2, _MEMORY)),
    )


def maximise(
    objective: Objective, points: Floats, variances: Floats, iterations: int, tolerance: float, **options: Any
) -> Optima:
    """Maximise the log density from each row of `points`. The options are those of `lbfgs_for`."""
    optima = optima_at(points, variances)
    lbfgs = lbfgs_for(objective, optima, tolerance, **options)
    task = functools.partial(_maximise.bind, objective.density, lbfgs, optima, iterations)
    objective.share(task, len(lbfgs.work), iterations * len(points), optima)
    return optima


@kernel
def _maximise(density: Density, lbfgs: Lbfgs, optima: Optima, iterations: int, first: int, last: int) -> None:
    for lane in range(first, last):
        for row in range(lane, len(optima.points), len(lbfgs.work)):
            begin(density, lbfgs, lane, optima, row)
            for _ in range(iterations):
                if not iterate(density, lbfgs, lane, optima, row):
                    break


@jit
def begin(density: Density, lbfgs: Lbfgs, lane: int, optima: Optima, row: int) -> None:
    """Take up an optimisation in a lane."""
    work = lbfgs.work[lane]
    copy(optima.points[row], work[TRIAL])
    optima.heights[row] = evaluate(density, lane, work[TRIAL], work[GRADIENT])
    if lbfgs.differences and optima.heights[row] > -math.inf:
        _differentiate(density, lane, work[TRIAL], optima.variances[row], work[GRADIENT])
    lbfgs.pairs[lane], lbfgs.gains[lane] = 0, math.inf


@jit
def iterate(density: Density, lbfgs: Lbfgs, lane: int, optima: Optima, row: int) -> bool:
    """Take one step, and return whether another is due."""
    work, point, variances = lbfgs.work[lane], optima.points[row], optima.variances[row]
    _choose_direction(lbfgs, lane, variances, lbfgs.pairs[lane])
    slope, height = dot(work[_DIRECTION], work[GRADIENT]), optima.heights[row]
    length = 1.0 if lbfgs.pairs[lane] or (len(lbfgs.axes) and slope < 1.0) else 1.0 / math.sqrt(slope)
    reached = -math.inf
    if 0.0 < slope < math.inf and height > -math.inf:
        reached = _line_search(density, lbfgs, lane, point, variances, height, length)
    if reached == -math.inf:  # at a kink, at an edge or at the limit of rounding
        optima.converged[row] = height > -math.inf
        return False
    lbfgs.pairs[lane] = _remember(lbfgs, lane, point, variances, lbfgs.pairs[lane])
    copy(work[TRIAL], point)
    copy(work[TRIAL_GRADIENT], work[GRADIENT])
    optima.converged[row] = max(reached - height, lbfgs.gains[lane]) < lbfgs.tolerance
    optima.heights[row], lbfgs.gains[lane] = reached, reached - height
    return not optima.converged[row]


@jit
def _differentiate(density: Density, lane: int, point: Floats, variances: Floats, gradient: Floats) -> None:
    for i in range(len(variances)):
        centre, step = point[i], _DIFFERENCE * math.sqrt(variances[i])
        point[i] = centre + step
        rise = evaluate(density, lane, point, gradient)
        point[i] = centre - step
        rise -= evaluate(density, lane, point, gradient)
        point[i], gradient[i] = centre, rise / (2.0 * step) if math.isfinite(rise) else 0.0


@jit
def _choose_direction(lbfgs: Lbfgs, lane: int, variances: Floats, pairs: int) -> None:
    """The two-loop recursion."""
    work, steps, changes = lbfgs.work[lane], lbfgs.steps[lane], lbfgs.changes[lane]
    direction, products, shares = work[_DIRECTION], lbfgs.products[lane, 0], lbfgs.products[lane, 1]
    oldest, rest = max(pairs - _MEMORY, 0), work[TRIAL]
    copy(work[GRADIENT], rest)
    for pair in range(pairs - 1, oldest - 1, -1):
        k = pair % _MEMORY
        shares[k] = dot(steps[k], rest) / products[k]
        add_scaled(-shares[k], changes[k], rest)
    for i in range(len(variances)):
        direction[i] = 0.0 if len(lbfgs.axes) else rest[i] * variances[i]
    for i in range(len(lbfgs.axes)):
        add_scaled(dot(lbfgs.axes[i], rest), lbfgs.axes[i], direction)
    for pair in range(oldest, pairs):
        k = pair % _MEMORY
        add_scaled(shares[k] - dot(changes[k], direction) / products[k], steps[k], direction)


@jit
def _line_search(
    density: Density, lbfgs: Lbfgs, lane: int, point: Floats, variances: Floats, height: float, length: float
) -> float:
    """Find a trial point along the direction that meets the Wolfe conditions, and return its log density."""
    work = lbfgs.work[lane]
    direction, trial, gradient = work[_DIRECTION], work[TRIAL], work[TRIAL_GRADIENT]
    slope, short, long = dot(direction, work[GRADIENT]), 0.0, math.inf
    for attempt in range(_TRIALS):
        copy(point, trial)
        add_scaled(length, direction, trial)
        allowed = _is_allowed(lbfgs, point, trial, variances)
        reached = evaluate(density, lane, trial, gradient) if allowed else -math.inf
        risen = reached >= height + _SUFFICIENT_RISE * length * slope
        if risen and lbfgs.differences:
            _differentiate(density, lane, trial, variances, gradient)
        new_slope = dot(direction, gradient)
        if not (risen and math.isfinite(new_slope)):
            long, parabola = length, 0.5 * slope * length / (slope * length + height - reached)
            length = short + (long - short) * (min(parabola, 0.5) if parabola > 0.1 else 0.1)
        elif new_slope > _FLATTENING * slope and long == math.inf and 2 * attempt < _TRIALS:
            short, length = length, 8.0 * length
        else:
            return reached
    return -math.inf


@jit
def _is_allowed(lbfgs: Lbfgs, point: Floats, trial: Floats, variances: Floats) -> bool:
    """Within the limits. A black box is also spared wild steps, at which its solver may fail or crawl."""
    allowed = True
    for i in range(len(variances)):
        allowed &= abs(trial[i]) <= lbfgs.limits[i]
        if lbfgs.differences:
            allowed &= abs(trial[i] - point[i]) <= 1.0 + 0.5 * abs(point[i]) + math.sqrt(variances[i])
    return allowed


@jit
def _remember(lbfgs: Lbfgs, lane: int, point: Floats, variances: Floats, pairs: int) -> int:
    """Keep the step to the trial point, and update the diagonal as Gilbert and Lemaréchal (1989) do."""
    work, k = lbfgs.work[lane], pairs % _MEMORY
    product = changed = moved = 0.0
    for i in range(len(variances)):
        move, fall = work[TRIAL, i] - point[i], work[GRADIENT, i] - work[TRIAL_GRADIENT, i]
        product += move * fall
        changed += fall * fall * variances[i]
        moved += move * move / variances[i]
    if not 1e-10 * math.sqrt(changed * moved) < product < math.inf:  # no curvature that rounding leaves
        return pairs
    step, change, lbfgs.products[lane, 0, k] = lbfgs.steps[lane, k], lbfgs.changes[lane, k], product
    for i in range(len(variances)):
        step[i], change[i] = work[TRIAL, i] - point[i], work[GRADIENT, i] - work[TRIAL_GRADIENT, i]
        unseen = max(1.0 - step[i] * step[i] / (variances[i] * moved), 1e-12)
        variances[i] = product / (changed * unseen / variances[i] + change[i] * change[i])
    return pairs + 1
