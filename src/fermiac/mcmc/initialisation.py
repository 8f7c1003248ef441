"""Where chains start: dispersed, where the density is finite, and not in a mode of negligible mass."""

import contextlib
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.approx.laplace import conditional_scales, covariance, laplace
from fermiac.approx.lbfgs import Optima, maximise
from fermiac.approx.mixtures import StudentMixture, mixture_of, thinned
from fermiac.approx.mode_search import Search, across_valley, polish, search_modes
from fermiac.approx.modes import (
    MOST_MODES,
    NEGLIGIBLE,
    are_negligible,
    are_understated,
    rivals,
    shares_of,
    substantial,
    weigh_draws,
)
from fermiac.approx.objective import Objective, entry_objective
from fermiac.approx.pathfinder import ROUGHLY, pathfinder
from fermiac.errors import StartError
from fermiac.mcmc.propriety import improper_coordinates, levelling_off
from fermiac.mcmc.run import Run
from fermiac.target import CallsPython, Components, Floats

Inits = Sequence[Mapping[str, Any]]

#: Half-widths of the boxes that starts are drawn from, one after the other until the density is finite.
_RADII = (2.0, 2.0, 0.5, 2.0, 8.0, 0.1, 2.0, 30.0, 0.01, 300.0)
_ATTEMPTS = 100
#: Paths at first and at most, by the most coordinates for which they hold. In many, a search finds little.
_PATHS = {4: (32, 8192), 20: (24, 8192), 256: (16, 48), math.inf: (8, 8)}
_DEAR_PATHS = {6: (8, 32), math.inf: (4, 16)}  # where the density calls Python, for each of the differences
_NEAR_INIT = 4  # of those paths, which begin around a user's start
#: The power of the likelihood that outweighs any prior with heavy tails, and the iterations that follow it.
_EMPHASIS, _LEADING = 1e6, 30
_MOST_HELD = 8  # coordinates without a gradient, among more of which random steps find little
#: Where no prior gives a range, some starts leave the box by up to this factor, in so few coordinates.
_FARTHEST, _MOST_WIDENED = 20.0, 20
_NEAR = 0.3  # standard deviations from a known mode, at which a path begins that is to find it again
_REACH = 10.0  # standard deviations of the draws, to which the end of a path is pulled back out of a funnel
_POOR = 12.0  # the gap in log weight that makes a start worse than another beyond doubt
_WIDEST = 20.0  # the log of a width that few coordinates exceed
LEFT_A_MODE = "Warm-up moved chains out of a mode of negligible mass."


def objective_in(run: Run, gradient: bool) -> Objective:
    """The run's density, whose calls the run counts, spreads over its cores and keeps for a resumed run."""
    # A NaN far from the posterior is nothing to report.
    density = run.density(gradient)._replace(suspects=np.empty((run.rows, 0)))
    return Objective(density, run.target.size, gradient, run.share)


def place(run: Run, inits: Inits, gradient: bool) -> None:
    """Put the chains at their `inits`, or at dispersed points."""
    run.chains.points[:] = _finite_points(run, inits, run.count, gradient)


def crowds(run: Run, inits: Inits, members: int) -> Floats:
    """Starts of shape (chain, member, coordinate): around each chain's init, or dispersed."""
    own = [inits[chain:][:1] or inits for chain in range(run.count)]
    return np.array([_finite_points(run, init, members, False) for init in own])


def place_by_pathfinder(run: Run) -> Floats:
    """Put each chain near the typical set by a path of its own, and return the scales seen there."""
    if run.inits or run.target.discrete:  # then the search comes after warm-up, from where the chains got to
        points = _finite_points(run, run.inits, run.count, True)
        paths = pathfinder(objective_in(run, True), points, np.ones(run.target.size), run.rng)
        chosen = np.arange(run.count)
    else:
        starts = _finite_points(run, (), max(_paths(run)[0], run.rows), True)
        # On the far plateau of an improper posterior, chains would only waste time.
        if not any(levelling_off(run, objective_in(run, True), starts[0])):
            starts = np.vstack([_widened(run, starts), _led_by_the_data(run, starts[0], True)])
        found = search(run, np.vstack([starts, _in_components(run)]), True)
        paths, chosen = found.paths, _best_paths(found, run.count)
    run.peaks, run.chains.points[:] = paths.ends.points[chosen], paths.draws[chosen]
    scale: Floats = np.exp(np.add.reduce(np.log(paths.scales[chosen])) / run.count)
    return scale


def place_at_maxima(run: Run) -> StudentMixture | None:
    """Without a gradient, move the chains to the modes. Returns their mixture, if they are smooth."""
    objective = objective_in(run, False)
    scales = conditional_scales(objective, run.chains.points[0])
    found = search(run, chains_and_further_starts(run, False), False, scales=scales)
    if modes := [mode for mode in substantial(found.modes) if mode.axes.ndim == 2]:
        points, axes = (np.array(part) for part in zip(*(mode[:2] for mode in modes), strict=True))
    else:
        ends = found.paths.ends
        best = ends.heights.argsort()[-1:]
        points = polish(objective, Optima(*(x[best] for x in ends))).points
        fitted = laplace(objective, points[0], np.diag(conditional_scales(objective, points[0])), step=0.1)
        if not fitted.is_maximum:
            return None
        axes = fitted.axes[None]
    run.chains.points[:] = np.resize(points, run.chains.points.shape)
    return mixture_of(np.sqrt(shares_of(modes)) if modes else np.ones(1), points, covariance(axes), 15)


def search_across_edges(run: Run, edges: list[int], move: bool) -> None:
    """Search again, now that these coordinates are known to cross jumps. `move` spreads the chains anew.

    No gradient leads across a jump, so the first paths took such a coordinate to the mode of its prior.
    """
    run.modes = run.modes._replace(edges=edges)
    if (
        move
        and len(edges) <= _MOST_HELD
        and (found := search(run, chains_and_further_starts(run, True), True)).modes
    ):
        run.chains.points[:] = found.paths.draws[_best_paths(found, run.count)]


def search(run: Run, starts: Floats, gradient: bool, scales: Any = 1.0, more: bool = True) -> Search:
    """Search for modes from these starts, and from `more` if there are several. `run.modes` keeps them."""
    size, edges = run.target.size, list(run.modes.edges)
    held = [*edges, *range(size, size + run.target.discrete)]
    held = held if len(held) <= _MOST_HELD else edges[:_MOST_HELD]
    further, most = functools.partial(_further_starts, run), _paths(run)[1] * more
    with forgiving(run):
        found = search_modes(objective_in(run, gradient), starts, further, most, run.rng, held, scales)
    ends = found.paths.ends
    run.modes = run.modes._replace(
        modes=found.modes,
        settings=run.settings,
        highest=ends.points[ends.heights.argmax()],
        unresolved=ends.points[: run.rows * found.unresolved],
        rugged=run.modes.rugged or found.rugged,
    )
    return found


@contextlib.contextmanager
def forgiving(run: Run) -> Iterator[None]:
    """A search goes far from the posterior, where a Python function that serves the chains well may fail."""
    forgive = run.target.forgive if isinstance(run.target, CallsPython) else lambda on: None
    forgive(True)
    try:
        yield
    finally:
        forgive(False)


def search_again(run: Run, draws: Floats, gradient: bool) -> Search:
    """Search from the chains, whose latest `draws` these are, and from wherever the last search ended.

    The chains may have found more, and a better centring turns the funnel of a hierarchy into a true maximum.
    """
    seen, size, starts = run.modes, run.target.size, [run.chains.points]
    if seen.modes:
        near = [mode.point + _NEAR * (mode.draw(1, run.rng)[0] - mode.point) for mode in seen.modes]
        starts.append(under_settings(run, np.array(near), seen.settings))
    if len(seen.unresolved):
        centre, reach = draws.mean((0, 1)), _REACH * draws.std((0, 1))
        starts.append(
            under_settings(run, seen.unresolved, seen.settings).clip(centre - reach, centre + reach)
        )
    points = np.vstack(starts)
    points[:, size:] = points[:, size:].round()
    widths = [mode.widths[:size] for mode in substantial(seen.modes)]  # lest a first step leave its mode
    return search(run, points, gradient, np.min(widths, 0) if widths else 1.0, more=len(starts) == 1)


def under_settings(run: Run, points: Floats, settings: Floats | None) -> Floats:
    """Points under earlier settings, as the points that stand for the same values now."""
    if settings is None or settings is run.settings:
        return points
    moved = run.target.unconstrain(run.target.constrain(points, settings), points, run.settings)
    return np.where(np.isfinite(moved), moved, points)


def chains_and_further_starts(run: Run, gradient: bool) -> Floats:
    """The chains' points, and as many others as a search begins with."""
    points, size = run.chains.points, run.target.size
    further = _further_starts(run, max(_paths(run)[0] - run.count, 1))
    if not run.target.compiled:
        further[0, :size] = -points[
            0, :size
        ]  # so few starts may all have one sign, in which modes often differ
        near = further[1 : 1 + max(_NEAR_INIT - run.count, 0) * bool(run.inits)]
        near[:] = points[0]
        _disperse(run, near, 0)
    return np.vstack([points, further, _in_components(run), _led_by_the_data(run, points[0], gradient)])


def leave_negligible_modes(run: Run, draws: Floats) -> bool:
    """Move each chain whose draws in a window hold next to no mass to where a better chain has been.

    Returns whether any chain moved.
    """
    (modes, labels), objective = search_again(run, draws, True)[1:3], objective_in(run, True)
    regions = [weigh_draws(objective, thinned(own, 64)) for own in draws]
    best = regions[shares_of(regions).argmax()]
    if modes and (labels := labels[: run.count]).min() >= 0:
        # The draws must agree: a funnel has far more mass than its maximum shows.
        trapped = are_negligible(modes)[labels] & [not rivals(region, best) for region in regions]
    else:  # a funnel may have no maximum to weigh
        means = np.array([region.point for region in regions])
        # Chains that crawl along a funnel are apart too, but have no valley between them.
        valleys = across_valley(objective, means, objective.at(means), best.point, objective.at(best.point))
        trapped = are_negligible(regions) & valleys
    trapped &= not trapped.all()
    if trapped.any():
        hosts = np.resize(np.flatnonzero(~trapped), np.count_nonzero(trapped))
        run.chains.points[trapped] = draws[hosts, run.rng.integers(draws.shape[1], size=len(hosts))]
        run.chains.steps[trapped] = run.chains.steps[hosts]
        run.modes = run.modes._replace(weighed=len(run.burn_in))
        run.notes += [] if LEFT_A_MODE in run.notes else [LEFT_A_MODE]
    return bool(trapped.any())


def _paths(run: Run) -> tuple[int, int]:
    width = run.chains.points.shape[1]
    table = _PATHS if run.target.compiled else _DEAR_PATHS
    return next(counts for most, counts in table.items() if width <= most)


def _further_starts(run: Run, count: int) -> Floats:
    """Points for a search, where the density need not be finite."""
    target, points = run.target, _widened(run, _candidates(run, (), count, 0))
    if target.discrete > _MOST_HELD:
        points[:, target.size :] = run.chains.points[0, target.size :]
    return points


def _led_by_the_data(run: Run, start: Floats, gradient: bool) -> Floats:
    """A start where the likelihood leads. If a prior with heavy tails disagrees, a second mode lies there."""
    target = run.target
    if not (target.size and target.compiled):
        return run.chains.points[:0]
    objective = objective_in(run, gradient).tempered(_EMPHASIS)
    return maximise(objective, start[None], np.ones(target.size), _LEADING, ROUGHLY).points


def _in_components(run: Run) -> Floats:
    """A start in each component, if the density is a mixture. With several, in many of their combinations."""
    target = run.target
    if not (target.size and isinstance(target, Components) and (components := target.components())):
        return run.chains.points[:0]
    (entry, counts), most = components, min(_paths(run)[1], 2 * MOST_MODES)
    every = math.prod(counts) <= most
    choices = (
        np.array([*np.ndindex(*counts)]) if every else run.rng.integers(counts, size=(most, len(counts)))
    )
    settings, starts = np.append(run.settings, choices[0]), _further_starts(run, len(choices))
    objective = entry_objective(entry, target.size, True, settings)
    for start, settings[-len(counts) :] in zip(starts, choices, strict=True):
        start[:] = pathfinder(objective, start[None], np.ones(target.size), run.rng).draws[0]
    return starts


def _widened(run: Run, starts: Floats) -> Floats:
    """The starts, with the last quarter moved outwards along the coordinates that no prior gives a range."""
    flat, count = improper_coordinates(run) if starts.shape[1] <= _MOST_WIDENED else (), len(starts) // 4
    if len(flat) and count:
        starts[-count:, flat] *= np.geomspace(2, _FARTHEST, count)[:, None]
    return starts


def _best_paths(found: Search, count: int) -> Any:
    """A path for each chain: the best to each mode that matters, then others that end far apart."""
    (paths, modes, labels, arrived, *_), size = found, found.paths.scales.shape[1]
    masses = np.array([mode.log_mass for mode in modes])
    wanted = _worth_a_chain(found) if modes else np.ones(0, bool)
    # A path that stalled, as where a spread is near 0, may weigh much and yet lie far from any mode.
    usable = np.append(wanted, True)[labels]
    # One that stalled on a wall seems to have arrived, at a height for which no width would make up.
    for sound in paths.ends.heights + _WIDEST * size > paths.log_weights.max(), arrived:
        usable &= sound | ~(sound & usable).any()
    order = np.argsort(-paths.log_weights, kind="stable")
    order = order[usable[order]]
    scores = np.column_stack([paths.log_weights, paths.ends.heights])[order]
    good = (scores >= scores[0] - _POOR - size / 4).any(axis=1)  # a weight's noise grows with the dimension
    leaders = [i for label in np.argsort(-masses) for i in np.flatnonzero(labels[order] == label)[:1]] or [0]
    good[leaders] = True
    kept = order[good]
    points = paths.ends.points[kept, :size] / paths.scales[kept[0]]
    return np.resize(kept[_farthest_first(points, (good.cumsum() - 1)[leaders].tolist(), count)], count)


def _worth_a_chain(found: Search) -> Any:
    """For each mode, whether it may matter. Draws then weigh it better than its maximum does."""
    (paths, modes, labels, *_), size = found, found.paths.scales.shape[1]
    masses, errors = np.array([(mode.log_mass, mode.error) for mode in modes]).T
    heights = np.array([paths.ends.heights[labels == label].max() for label in range(len(modes))])
    best, least = masses.argmax(), masses.max() + math.log(NEGLIGIBLE)
    # Errors can be vast before warm-up, so a mode that is lighter and lower is left to be weighed after it.
    heavy = (masses + np.minimum(errors, math.sqrt(size) / 2) > least) | (heights > heights[best])
    return (heavy & ~are_negligible(modes)) | are_understated(modes)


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
        raise StartError(
            f"the chains cannot start at init: {cause}. Give an init where the density is finite"
        )
    raise StartError(
        f"found no finite start among {_ATTEMPTS * count} points: {cause}. Check that term, keep its "
        "parameters valid with a link such as np.exp or logit=, or pass init="
    )


def _are_finite(run: Run, points: Floats, gradient: bool) -> Any:
    values, gradients = run.evaluate(points[None], gradient)
    return np.isfinite(values[0]) & np.isfinite(gradients[0]).all(1) & np.isfinite(points).all(1)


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
