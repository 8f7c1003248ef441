"""The search for modes: optimise from many starts, tell the maxima apart, and weigh them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fermiac.approx.lbfgs import Optima, maximise
from fermiac.approx.modes import MOST_MODES, Mode, weigh_maxima
from fermiac.approx.objective import Objective
from fermiac.approx.pathfinder import Paths, pathfinder
from fermiac.target import Floats, Ints

#: On the line between two points. They are irrational, or all could land on the modes of a lattice.
_STOPS = (np.sqrt(2) * np.arange(1, 4) % 1)[:, None]
_DIP = 1.5  # in log density: any sampler crosses a shallower valley
_ITERATIONS, _TOLERANCE = 200, 1e-5  # of the polish that shows a path's end to be a maximum
_HITS = 12  # paths to each mode that matters, after which one as hard to find has hardly been missed
_CONTENDER = 10.0  # the gap in log mass, as L-BFGS's diagonal gives it, within which a mode may matter
_MOST_RECOMBINED = 64  # starts in a round, so that many maxima along one coordinate lose few others
#: Random steps of held coordinates, in widths of their prior, and the times that all of them are tried.
_STRIDES, _LEGS = np.geomspace(0.3, 1e-3, 24), 2


class Search(NamedTuple):
    """The paths of a search and the modes that they led to. A lone mode is not weighed, nor listed."""

    paths: Paths
    modes: list[Mode]
    labels: Ints  # for each path its mode, or -1
    arrived: Any  # for each path, whether it ended near a maximum
    unresolved: bool  # whether valleys part the paths, and yet most reached no maximum
    rugged: bool = True  # whether valleys part them at all


def search_modes(
    objective: Objective,
    starts: Floats,
    more: Callable[[int], Floats],
    most: int,
    rng: np.random.Generator,
    held: Sequence[int] = (),
    scales: Any = 1.0,
) -> Search:
    """Search from `starts`, and from `more` of them, up to `most`, while that is likely to find new modes.

    No gradient leads along the `held` coordinates, which are whole numbers or cross jumps in the density.
    """
    paths = _ascend(objective, starts, rng, held, scales)
    ends, best, near = paths.ends, paths.ends.heights.argmax(), _CONTENDER + np.sqrt(objective.size) / 2
    if not across_valley(objective, ends.points, ends.heights, ends.points[best], ends.heights[best]).any():
        top = (
            ends.heights > ends.heights[best] - near
        )  # several agree at a maximum, and not in a funnel's neck
        return Search(paths, [], np.full(len(starts), -1), top | (np.count_nonzero(top) < 2), False, False)
    polished = polish(objective, ends)
    while True:
        widths = np.delete(polished.variances, _within(held, objective), 1)
        masses = polished.heights + 0.5 * np.log(widths).sum(1)
        leaders, labels = _distinct(objective, polished, masses)
        hits = np.bincount(labels[labels >= 0], minlength=len(leaders))
        rare = hits[masses[leaders] > masses[leaders].max(initial=-np.inf) - _CONTENDER] < _HITS
        # Where there are many maxima, as in a search over a period, the best tends to have a small basin.
        wanted = max(4 * len(leaders) ** 2, 3 * len(labels) * rare.any())
        if len(leaders) < 2 or (extra := min(wanted, most) - len(labels)) <= 0:
            break
        mixed = _recombined(polished.points[leaders], min(extra // 4, _MOST_RECOMBINED), rng)
        new = _ascend(objective, np.vstack([mixed, more(extra - len(mixed))]), rng, held, scales)
        paths, polished = _joined(paths, new), _joined(polished, polish(objective, new.ends))
    arrived = polished.converged & (polished.heights - paths.ends.heights < near)
    # On a steep wall, as of exp(b * x) with x far from 0, a path stalls far below most others.
    scores = np.array([paths.log_weights, polished.heights])
    arrived &= (scores >= np.median(scores, 1, keepdims=True) - near - objective.size).any(0)
    maxima = Optima(*(x[leaders] for x in polished))
    modes = weigh_maxima(objective, maxima, held, rng) if leaders[1:] else []
    return Search(paths, modes, labels if modes else np.full(len(labels), -1), arrived, arrived.mean() < 0.5)


def polish(objective: Objective, ends: Optima) -> Optima:
    """Go on from the ends of paths, to see which of them lie at maxima."""
    return maximise(objective, ends.points, ends.variances, _ITERATIONS, _TOLERANCE)


def across_valley(objective: Objective, points: Floats, heights: Any, point: Floats, height: Any) -> Any:
    """For each of `points`, whether the log density sags on the line to `point`.

    The sag is measured from the chord, so a spike on the flank of a slab counts too.
    """
    line = objective.at(points + _STOPS[..., None] * (point - points))
    return (line < heights + _STOPS * (height - heights) - _DIP).any(0)


def _recombined(maxima: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Starts that take each coordinate from any of the maxima, since modes often come of separate choices."""
    return np.take_along_axis(maxima, rng.integers(len(maxima), size=(count, maxima.shape[1])), 0)


def _within(held: Sequence[int], objective: Objective) -> list[int]:
    return [i for i in held if i < objective.size]


def _joined(a: Any, b: Any) -> Any:
    """Two records of arrays as one."""
    return type(a)(*map(_joined, a, b)) if isinstance(a, tuple) else np.concatenate([a, b])


def _ascend(
    objective: Objective, starts: Floats, rng: np.random.Generator, held: Sequence[int], scales: Any
) -> Paths:
    """Paths that take turns with random steps of all sizes along the held coordinates."""
    scales = np.full(objective.size, scales)
    scales[_within(held, objective)] = 0.0
    paths = pathfinder(objective, starts, scales, rng)
    if not held:
        return paths
    reach = np.ptp(np.quantile(starts[:, held], [0.1, 0.9], axis=0), axis=0)
    whole = np.array(held) >= objective.size
    for _ in range(_LEGS):
        points, heights = paths.ends.points, paths.ends.heights
        for stride in _STRIDES:
            steps = np.maximum(stride * reach, whole / 2) * rng.standard_normal((len(points), len(held)))
            trials = points.copy()
            trials[:, held] += np.where(whole, steps.round(), steps)
            reached = objective.at(trials)
            points, heights = (
                np.where((reached > heights)[:, None], trials, points),
                np.fmax(reached, heights),
            )
        paths = pathfinder(objective, points, scales, rng)
    return paths


def _distinct(objective: Objective, optima: Optima, masses: Floats) -> tuple[list[int], Ints]:
    """One optimum for each maximum, heaviest first, and for every optimum the index of its maximum."""
    points, heights, variances, converged = optima
    leaders, labels = list[int](), np.full(len(points), -1)
    pending = np.flatnonzero(converged)
    pending = pending[np.argsort(-masses[pending], kind="stable")]
    for _ in range(4 * MOST_MODES):  # along a ridge, no two optima are the same
        if not len(pending) or len(leaders) == MOST_MODES:
            break
        first, size = pending[0], objective.size
        place = points[first], heights[first]
        gaps = points[pending] - points[first]
        same = (np.vecdot(gaps[:, :size], gaps[:, :size] / variances[first]) < 1) & ~gaps[:, size:].any(1)
        same[same] = ~across_valley(objective, points[pending[same]], heights[pending[same]], *place)
        apart = across_valley(objective, points[leaders], heights[leaders], *place)
        label = len(leaders) if apart.all() else int(apart.argmin())
        if apart.all():
            leaders.append(first)
        elif heights[first] > heights[leaders[label]]:
            leaders[label] = first
        labels[pending[same]], pending = label, pending[~same]
    return leaders, labels
