"""Short quasi-Newton climbs that bring a start near the typical set, after Pathfinder (arXiv 2108.03782).

Along its way, each path tries a draw from a diagonal Gaussian fitted to the curvature so far. The draw of
greatest importance weight is its start, and that weight estimates the mass around it. The peak would not do:
a funnel has none, and in many dimensions it lies far from the mass.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fermiac.density import Density, add_scaled, copy, dot, evaluate
from fermiac.runtime import jit, kernel
from fermiac.target import Floats

_MEMORY = 12
_ITERATIONS = 100
MANY = 1000  # coordinates, beyond which a diagonal Gaussian says little about widths and masses
_DRAW_EVERY = 4
_SETTLED = 0.02  # a gain in log density that is not worth another step
#: The rows of `Paths.work`, and the columns of `Paths.scores`.
_GRADIENT, _DIRECTION, _TRIAL, _TRIAL_GRADIENT, _VARIANCE = range(5)
HEIGHT, MASS = range(2)


class Paths(NamedTuple):
    """Several paths, a row each."""

    ends: Floats  # at first, where they begin
    noise: Floats  # one standard normal vector for all of a path's draws, so that they compare well
    starts: Floats
    scales: Floats
    scores: Floats
    work: Floats
    moves: Floats  # the last few steps
    turns: Floats  # the fall of the gradient over each
    weights: Floats


def new_paths(points: Floats, size: int, rng: np.random.Generator, held: Sequence[int] = ()) -> Paths:
    """Paths that will begin at `points`, and do not move the `held` coordinates."""
    count, width = points.shape
    work = np.zeros((count, 5, width))
    work[:, _VARIANCE, :size], work[:, _VARIANCE, list(held)] = 1.0, 1e-100
    return Paths(
        points.copy(),
        rng.standard_normal((count, size)),
        points.copy(),
        np.ones((count, size)),
        np.full((count, 2), -np.inf),
        work,
        np.zeros((count, _MEMORY, size)),
        np.zeros((count, _MEMORY, size)),
        np.zeros((count, 2, _MEMORY)),
    )


@jit
def _aim(paths: Paths, path: int, pairs: int) -> None:
    """The two-loop recursion of L-BFGS."""
    work, moves, turns = paths.work[path], paths.moves[path], paths.turns[path]
    direction, curvatures, shares = work[_DIRECTION], paths.weights[path, 0], paths.weights[path, 1]
    oldest = max(pairs - _MEMORY, 0)
    copy(work[_GRADIENT], direction)
    for pair in range(pairs - 1, oldest - 1, -1):
        k = pair % _MEMORY
        shares[k] = dot(moves[k], direction) / curvatures[k]
        add_scaled(-shares[k], turns[k], direction)
    for i in range(len(direction)):
        direction[i] *= work[_VARIANCE, i]
    for pair in range(oldest, pairs):
        k = pair % _MEMORY
        add_scaled(shares[k] - dot(turns[k], direction) / curvatures[k], moves[k], direction)


@jit
def _search(density: Density, path: int, point: Floats, work: Floats, lp: float, length: float) -> float:
    """Find a trial point along the direction that meets the Wolfe conditions, and return its log density."""
    direction, trial, gradient = work[_DIRECTION], work[_TRIAL], work[_TRIAL_GRADIENT]
    slope, short, long = dot(direction, work[_GRADIENT]), 0.0, math.inf
    for attempt in range(40):
        copy(point, trial)
        add_scaled(length, direction, trial)
        reached = evaluate(density, path, trial, gradient)
        new_slope = dot(direction, gradient)
        if not (reached >= lp + 1e-4 * length * slope and math.isfinite(new_slope)):
            long = length
            parabola = 0.5 * slope * length / (slope * length + lp - reached)
            length = short + (long - short) * (min(parabola, 0.5) if parabola > 0.1 else 0.1)
        elif new_slope > 0.9 * slope and long == math.inf and attempt < 20:
            short, length = length, 8.0 * length
        else:
            return reached
    return -math.inf


@jit
def _learn(paths: Paths, path: int, pairs: int) -> int:
    """Remember the step to the trial point, and update the diagonal as Gilbert and Lemaréchal (1989) do."""
    work, point, k = paths.work[path], paths.ends[path], pairs % _MEMORY
    move, turn, variance = paths.moves[path, k], paths.turns[path, k], work[_VARIANCE]
    curvature = turned = moved = 0.0
    for i in range(len(move)):
        step, fall = work[_TRIAL, i] - point[i], work[_GRADIENT, i] - work[_TRIAL_GRADIENT, i]
        curvature += step * fall
        turned += fall * fall * variance[i]
        moved += step * step / variance[i]
    if not 1e-10 * math.sqrt(turned * moved) < curvature < math.inf:
        return pairs
    paths.weights[path, 0, k] = curvature
    for i in range(len(move)):
        move[i], turn[i] = work[_TRIAL, i] - point[i], work[_GRADIENT, i] - work[_TRIAL_GRADIENT, i]
        unseen = max(1.0 - move[i] * move[i] / (variance[i] * moved), 1e-12)
        variance[i] = curvature / (turned * unseen / variance[i] + turn[i] * turn[i])
    return pairs + 1


@jit
def _width(paths: Paths, path: int, i: int) -> float:
    """Among many coordinates the curvature of one can be far off, and a draw would put a scale at 1e-100."""
    width = math.sqrt(paths.work[path, _VARIANCE, i])
    return min(width, 1.0 + 0.1 * abs(paths.ends[path, i])) if paths.noise.shape[1] > MANY else width


@jit
def _try_draw(density: Density, paths: Paths, path: int) -> None:
    """Draw around the path's end, nearer if that is invalid, and keep the draw if it weighs most so far."""
    work, noise, shrink = paths.work[path], paths.noise[path], 1.0
    trial, gradient = work[_TRIAL], work[_TRIAL_GRADIENT]
    for _ in range(4):
        copy(paths.ends[path], trial)
        mass = 0.0
        for i in range(len(noise)):
            scale = shrink * _width(paths, path, i)
            trial[i] += scale * noise[i]
            mass += math.log(scale) + 0.5 * noise[i] * noise[i]
        mass += evaluate(density, path, trial, gradient)
        if mass > -math.inf and dot(gradient, gradient) < math.inf:
            if mass > paths.scores[path, MASS]:
                paths.scores[path, MASS] = mass
                copy(trial, paths.starts[path])
                for i in range(len(noise)):
                    paths.scales[path, i] = shrink * _width(paths, path, i)
            return
        shrink *= 0.1


@jit
def _climb(density: Density, paths: Paths, path: int) -> None:
    point, work = paths.ends[path], paths.work[path]
    lp = evaluate(density, path, point, work[_GRADIENT])
    pairs, settled, gain = 0, 0, math.inf
    for iteration in range(1, _ITERATIONS + 1):
        _aim(paths, path, pairs)
        length = 1.0 if pairs else 1.0 / math.sqrt(dot(work[_DIRECTION], work[_DIRECTION]))
        reached = _search(density, path, point, work, lp, length) if 0.0 < length < math.inf else -math.inf
        if reached == -math.inf:
            break
        pairs = _learn(paths, path, pairs)
        copy(work[_TRIAL], point)
        copy(work[_TRIAL_GRADIENT], work[_GRADIENT])
        gain, lp = reached - lp, reached
        settled = settled + 1 if gain < _SETTLED else 0
        if settled == 2:
            break
        if iteration % _DRAW_EVERY == 0:
            _try_draw(density, paths, path)
    paths.scores[path, HEIGHT] = lp
    # Near a peak among many coordinates, the weights would favour an early stretch with a spread of 0.
    if gain < math.sqrt(paths.noise.shape[1]) and paths.noise.shape[1] > MANY:
        paths.scores[path, MASS] = -math.inf
    _try_draw(density, paths, path)


@kernel
def climb(density: Density, paths: Paths, first: int, last: int) -> None:
    """Follow the paths from `first` to `last`."""
    for path in range(first, last):
        _climb(density, paths, path)
