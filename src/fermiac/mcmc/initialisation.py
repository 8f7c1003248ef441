"""Where chains start: dispersed, where the density is finite, and not in a mode of negligible mass."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.approx.laplace import conditional_scales, covariance, laplace
from fermiac.approx.lbfgs import maximise
from fermiac.approx.mixtures import StudentMixture, mixture_of
from fermiac.approx.objective import Objective
from fermiac.approx.pathfinder import MANY, ROUGHLY, pathfinder
from fermiac.errors import ModelError
from fermiac.mcmc.adaptation.mass_matrix import REGULAR, Metric, fit_to_gradients
from fermiac.mcmc.run import Run
from fermiac.mcmc.state import LP, Trace
from fermiac.target import Floats

Inits = Sequence[Mapping[str, Any]]

#: Half-widths of the boxes that starts are drawn from, one after the other until the density is finite.
_RADII = (2.0, 2.0, 0.5, 2.0, 8.0, 0.1, 2.0, 30.0, 0.01, 300.0)
_ATTEMPTS = 100
#: Gaps in log mass that make a mode negligible: as one draw estimates it, and as a window of draws does.
_NEGLIGIBLE, _TRAPPED = 12.0, 6.0
#: Paths at first and at most, by the most coordinates for which they hold. In many, a search finds little.
_PATHS = {4: (32, 256), 16: (16, 256), 64: (16, 48), math.inf: (0, 0)}
HEIGHT, MASS = range(2)
_HITS = 12  # paths to the best mode that end the search
_STOPS = np.array([0.25, 0.5, 0.75]).reshape(-1, 1, 1)  # on the line between two ends
_VALLEY = 2.0  # in log density
_SCOUTS, _LEGS = 64, 2  # paths from all over the prior of an edge, and their turns at moving it
_STRIDES = np.geomspace(0.3, 1e-3, 24)  # of one turn, in widths of that prior
_MOST_EDGES = 8  # in more, a search finds little
_LEFT = "Warm-up moved chains out of a mode of negligible mass."


def objective_in(run: Run, gradient: bool) -> Objective:
    """The run's density, whose calls the run counts, spreads over its cores and keeps for a resumed run."""
    return Objective(run.density(gradient), run.target.size, gradient, run.share)


def place(run: Run, inits: Inits, gradient: bool) -> None:
    """Put the chains at their `inits`, or at dispersed points."""
    run.chains.points[:] = _finite_points(run, inits, run.count, gradient)


def crowds(run: Run, inits: Inits, members: int) -> Floats:
    """Starts of shape (chain, member, coordinate): around each chain's init, or dispersed."""
    own = [inits[chain:][:1] or inits for chain in range(run.count)]
    return np.array([_finite_points(run, init, members, False) for init in own])


def place_by_climbing(run: Run, inits: Inits) -> Floats:
    """Put each chain near the typical set by a path of its own, and return the scales seen there."""
    if inits or run.target.discrete:  # a user's start is never dropped; nor one judged at fixed whole numbers
        run.peaks, starts, scales, _ = _climbed(run, _finite_points(run, inits, run.count, True))
    else:
        run.peaks, starts, scales = _best_of_many(run)
    run.chains.points[:] = starts
    scale: Floats = np.exp(np.add.reduce(np.log(scales)) / run.count)
    return scale


def place_at_maxima(run: Run) -> StudentMixture | None:
    """Move the chains to the maxima that matter. Returns their mixture, unless the density is too rough."""
    objective, size = objective_in(run, False), run.target.size
    scales = conditional_scales(objective, run.chains.points[0])
    ends = maximise(objective, run.chains.points, scales**2, 100 + 10 * size, ROUGHLY / 10)
    maxima, rough = list[tuple[Floats, Floats, float]](), np.zeros(run.count, bool)
    for chain in np.argsort(-ends.heights):
        point, height = ends.points[chain], ends.heights[chain]
        if any(np.linalg.norm(np.linalg.solve(axes.T, point - mean)) < 2 for mean, axes, _ in maxima):
            continue
        axes, smooth = laplace(objective, point, np.diag(conditional_scales(objective, point)), 0.1)
        rough[chain] = not smooth and not maxima
        maxima += [(point, axes, height + np.linalg.slogdet(axes)[1])] if smooth else []
    if not maxima:
        return None
    means, axes, masses = map(np.array, zip(*maxima, strict=True))
    kept = masses > masses.max() - _NEGLIGIBLE
    run.chains.points[~rough] = np.resize(means[kept], (run.count, size))[~rough]
    weights = np.exp(masses[kept] - masses.max()) + 0.05
    return None if rough.any() else mixture_of(weights, means[kept], covariance(axes[kept]), 15)


def leave_negligible_modes(run: Run, trace: Trace, metric: Metric) -> bool:
    """Move each chain whose draws in a window hold next to no mass to where a better chain has been.

    The log mass of a mode is its mean log density plus its entropy, for which a Gaussian's stands in.
    Returns whether any chain moved.
    """
    size, masses, regular = run.target.size, trace.stats[LP].mean(axis=1), np.empty(run.count, bool)
    for chain in range(run.count):
        own = fit_to_gradients(trace.points[chain, None], trace.gradients[chain, None], metric)
        masses[chain] += np.log(own.metric.scale).sum() + np.log1p(own.metric.stretch).sum()
        regular[chain] = own.non_gaussianity < REGULAR
    # Chains that crawl along a funnel are apart too, but have no valley between them and no such entropy.
    best, means = int(masses.argmax()), trace.points.mean(axis=1)
    elsewhere = _beyond_valley(run, means, run.evaluate(means[None], True)[0][0], best)
    error = np.where(regular & regular[best], math.sqrt(size) / 2, 2 * size)
    trapped = elsewhere & (masses < masses[best] - _TRAPPED - error)
    if trapped.any():
        hosts = np.resize(np.flatnonzero(~trapped), np.count_nonzero(trapped))
        run.chains.points[trapped] = trace.points[
            hosts, run.rng.integers(trace.points.shape[1], size=len(hosts))
        ]
        run.chains.steps[trapped] = run.chains.steps[hosts]
        run.notes += [] if _LEFT in run.notes else [_LEFT]
    return bool(trapped.any())


def scout(run: Run, edges: list[int]) -> None:
    """Seek modes from prior draws of the `edges` coordinates, and spread the chains over the best.

    No gradient leads across a jump, so the first climbs took such a coordinate to the peak of its prior.
    Here they hold it, and random steps of all sizes move it between them.
    """
    if len(edges) > _MOST_EDGES or run.target.size > MANY:
        return
    points = np.resize(run.chains.points, (run.count + _SCOUTS, run.target.size))
    guesses = run.target.guess(_SCOUTS, run.rng)[:, edges]
    points[run.count :, edges], reach = guesses, np.ptp(np.quantile(guesses, [0.1, 0.9], axis=0), axis=0)
    points = points[_are_finite(run, points, True)]
    ends, starts, _, scores = _climbed(run, points, edges)
    for _ in range(_LEGS):
        heights = scores[:, HEIGHT]
        for stride in _STRIDES:
            trials = ends.copy()
            trials[:, edges] += stride * reach * run.rng.standard_normal((len(ends), len(edges)))
            reached = run.evaluate(trials[None], True)[0][0]
            ends, heights = np.where((reached > heights)[:, None], trials, ends), np.fmax(reached, heights)
        ends, starts, _, scores = _climbed(run, ends, edges)
    order = np.argsort(-(heights := scores[:, HEIGHT]), kind="stable")
    kept, elsewhere = (
        order[heights[order] > heights.max() - _TRAPPED],
        _beyond_valley(run, ends, heights, order[0]),
    )
    if elsewhere[kept].any() or elsewhere[: run.count].any():
        chosen = _farthest_first(ends[np.ix_(kept, edges)] / reach, [0], run.count)
        run.chains.points[:] = starts[np.resize(kept[chosen], run.count)]


def _climbed(run: Run, points: Floats, held: Sequence[int] = ()) -> tuple[Floats, ...]:
    """The ends, starts, scales and scores of paths from these points."""
    ends, starts, scales, log_weights = pathfinder(objective_in(run, True), points, run.rng, held)
    return ends.points, starts, scales, np.column_stack([ends.heights, log_weights])


def _best_of_many(run: Run) -> tuple[Floats, Floats, Floats]:
    """Ends, starts and scales of spare paths, without those that are negligible in both height and mass.

    While few paths lead to the best mode so far, a better one may be as hard to find, so the search goes on.
    """
    margin = _NEGLIGIBLE + run.target.size / 4  # the error of an estimated mass grows with the dimension
    first, most = next(counts for size, counts in _PATHS.items() if run.target.size <= size)
    found = _climbed(run, _finite_points(run, (), max(first, run.rows), True))
    climbed = len(found[0])
    while True:
        found = _at_shared_peak(found) if run.target.size > MANY else found
        order = np.argsort(-found[-1][:, MASS], kind="stable")
        ends, starts, scales, scores = (x[order] for x in found)
        kept = np.flatnonzero((scores >= scores[0] - margin).any(axis=1))
        elsewhere = _beyond_valley(run, ends, scores[:, HEIGHT], 0)
        more = min(len(ends), most - len(ends)) if np.count_nonzero(~elsewhere) < _HITS else 0
        if len(kept) < run.count and climbed < 3 * run.rows:
            more = max(more, run.rows)
        if more <= 0:
            break
        climbed += more
        further = _climbed(run, _finite_points(run, (), more, True))
        found = tuple(map(np.concatenate, zip(found, further, strict=True)))
    two_best_modes = [0, *np.flatnonzero(elsewhere[kept])[:1]]
    chosen = np.resize(kept[_farthest_first(ends[kept] / scales[0], two_best_modes, run.count)], run.count)
    return ends[chosen], starts[chosen], scales[chosen]


def _at_shared_peak(paths: tuple[Floats, ...]) -> tuple[Floats, ...]:
    """The highest paths if several agree, as they do at a peak and not in a funnel's neck, and else all.

    Paths below such a peak have stalled where a spread is near 0, although their mass looks large.
    """
    heights = paths[-1][:, HEIGHT]
    top = heights > heights.max() - _NEGLIGIBLE - 0.5 * math.sqrt(paths[0].shape[1])
    return tuple(x[top] for x in paths) if np.count_nonzero(top) > 1 else paths


def _beyond_valley(run: Run, ends: Floats, heights: Floats, best: int) -> Any:
    """For each end, whether the density dips on the line from it to the best."""
    lowest = run.evaluate(ends + _STOPS * (ends[best] - ends), True)[0].min(axis=0)
    return lowest < np.minimum(heights, heights[best]) - _VALLEY


def _farthest_first(points: Floats, first: list[int], count: int) -> list[int]:
    """Up to `count` rows: `first`, then each the farthest from those before it, so that modes get chains."""
    order, nearest = list(first), np.inf
    for done in range(min(count, len(points)) - 1):
        gaps = points - points[order[done]]
        nearest = np.fmin(nearest, np.vecdot(gaps, gaps))
        nearest[order[done]] = -1.0
        if done + 1 == len(order):
            order.append(int(nearest.argmax()))
    return order


def _finite_points(run: Run, inits: Inits, count: int, gradient: bool) -> Floats:
    """Points at which the log density, and the gradient if it is wanted, are finite."""
    points = _candidates(run, inits, count, 0)
    finite = _are_finite(run, points, gradient)
    for attempt in range(1, _ATTEMPTS):
        if finite.all():
            return points
        fresh = _candidates(run, inits, count, attempt)
        if not inits and attempt > len(_RADII) and finite.any():  # valid points are rare: look beside one
            fresh[:] = points[finite.argmax()]
            _disperse(run, fresh, attempt - len(_RADII))
        better = _are_finite(run, fresh, gradient) & ~finite
        points[better] = fresh[better]
        finite |= better
    if finite.all():
        return points
    cause = run.target.explain(points[finite.argmin()], run.settings)
    if inits:
        raise ModelError(
            f"the chains cannot start at init: {cause}. Give an init where the density is finite"
        )
    raise ModelError(
        f"found no finite start among {_ATTEMPTS * count} points: {cause}. Check that term, keep its "
        "parameters valid with a link such as np.exp or logit=, or pass init="
    )


def _are_finite(run: Run, points: Floats, gradient: bool) -> Any:
    values, gradients = run.evaluate(points[None], gradient)
    return np.isfinite(values[0] + np.add.reduce(gradients[0], axis=1) + np.add.reduce(points, axis=1))


def _candidates(run: Run, inits: Inits, count: int, attempt: int) -> Floats:
    """Half from a box and half from the prior, moved to the `inits` where there are any."""
    target, radius, half = run.target, _RADII[attempt % len(_RADII)], (count + 1) // 2
    points = np.array(target.guess(count, run.rng))
    boxed = points[half:] if attempt % 2 else points[:half]
    boxed[:, : target.size] = run.rng.uniform(-radius, radius, (len(boxed), target.size))
    if target.discrete and attempt % 3:  # the data may allow none of many whole numbers to be low, or high
        ends = np.sort(target.guess(_ATTEMPTS, run.rng)[:, target.size :], axis=0)
        boxed[:, target.size :] = ends[-1 if attempt % 3 == 1 else 0]
    if len(inits) == 1:
        points = _moved_to(run, inits[0], points)
        _disperse(run, points[1:], attempt)
    elif inits:
        points = np.concatenate(
            [_moved_to(run, init, row[None]) for init, row in zip(inits, points, strict=True)]
        )
    return points


def _moved_to(run: Run, init: Mapping[str, Any], points: Floats) -> Floats:
    values = {name: np.repeat(np.asarray(value)[None], len(points), axis=0) for name, value in init.items()}
    return np.ascontiguousarray(run.target.unconstrain(values, points, run.settings))


def _disperse(run: Run, points: Floats, attempt: int) -> None:
    size = run.target.size
    points[:, :size] += 0.6**attempt * run.rng.uniform(-1.0, 1.0, (len(points), size))
