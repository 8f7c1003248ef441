"""Where chains start: dispersed, where the density is finite, and not in a mode of negligible mass."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.samplers.paths import Paths, climb, new_paths
from fermiac.samplers.run import Run
from fermiac.target import Floats

Inits = Sequence[Mapping[str, Any]]

#: Half-widths of the boxes that starts are drawn from, one after the other until the density is finite.
_RADII = (2.0, 2.0, 0.5, 2.0, 8.0, 0.1, 2.0, 30.0, 0.01, 300.0)
_ATTEMPTS = 100
_NEGLIGIBLE = 12.0  # in log mass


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
        paths = _climbed(run, inits, run.count)
        run.peaks, starts, scales = paths.ends, paths.starts, paths.scales
    else:
        run.peaks, starts, scales = _best_of_many(run)
    run.chains.points[:] = starts
    scale: Floats = np.exp(np.add.reduce(np.log(scales)) / run.count)
    return scale


def _climbed(run: Run, inits: Inits, count: int) -> Paths:
    paths = new_paths(_finite_points(run, inits, count, True), run.target.size, run.rng)
    density = run.density(True)
    run.share(lambda first, last: climb.bind(density, paths, first, last), count, 20 * count, paths)
    return paths


def _best_of_many(run: Run) -> tuple[Floats, Floats, Floats]:
    """Ends, starts and scales of spare paths, without those that are negligible in both height and mass."""
    margin = _NEGLIGIBLE + run.target.size / 4  # the error of an estimated mass grows with the dimension
    paths = _climbed(run, (), run.rows)
    found = [paths.ends, paths.starts, paths.scales, paths.scores]
    for last_try in (False, False, True):
        scores = found[-1].tolist()
        top_height, top_mass = max(scores, key=lambda score: score[1])
        kept = [
            i for i, (h, mass) in enumerate(scores) if h >= top_height - margin or mass >= top_mass - margin
        ]
        if last_try or len(kept) >= run.count:
            break
        paths = _climbed(run, (), run.rows)
        more = (paths.ends, paths.starts, paths.scales, paths.scores)
        found = [np.concatenate(pair) for pair in zip(found, more, strict=True)]
    ends, starts, scales, _ = found
    order = _farthest_first(ends[kept] / scales[kept[0]], run.count)
    chosen = [kept[order[chain % len(order)]] for chain in range(run.count)]
    return ends[chosen], starts[chosen], scales[chosen]


def _farthest_first(points: Floats, count: int) -> list[int]:
    """Up to `count` rows, each the farthest from those before it, so that every mode found gets a chain."""
    order, nearest = [0], np.inf
    for _ in range(min(count, len(points)) - 1):
        gaps = points - points[order[-1]]
        nearest = np.fmin(nearest, np.vecdot(gaps, gaps))
        nearest[order[-1]] = -1.0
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
        f"found no finite start among {_ATTEMPTS * count} points: {cause}. Check that term, or pass init="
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
