"""Modes of a density: a Gaussian for each, and the estimate of its mass with an error."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fermiac.approx.laplace import conditional_scales, covariance, laplace
from fermiac.approx.lbfgs import Optima, optima_at
from fermiac.approx.objective import Objective
from fermiac.target import Floats, Ints

#: Shares of the mass: one that 4,000 draws would hardly show, and one that a fit may not miss.
NEGLIGIBLE, MATTERS = 1e-3, 1e-2
MOST_MODES = 64  # that are weighed, and that a mixture of proposals can afford
#: Gaussians are dense up to so many coordinates in one, and in all together: each costs a cube of time.
_DENSE, _ALL_DENSE = 400, 1300
_DRAWS = 128  # for a mass, which they then give to about a tenth
_NARROWEST = 1e-6  # where the measurement of a width begins, so as not to step out of a spike
_DISTANCES = np.geomspace(1e-5, 1e5, 21)  # from a maximum, in spreads: near enough together to show any hump
_MOST_SPLIT = 10  # coordinates with two scales, of which every combination is a mode
_MEASURED = (
    16  # coordinates of a diagonal Gaussian, where the modes differ most, that are measured one by one
)
_PASSES, _GROWTH = 8, 10.0  # of a diagonal Gaussian's other widths, and the most that a pass widens one
_RIDGE = 0.3  # of each width, added to the covariance of a few draws so that it is nowhere too thin
_FUNNEL_BIAS = 4.0  # in errors of a log mass: about 3 for 8 to 30 non-centred effects with a large scale
_WHOLE = 0.4  # the least width of a whole number: its Gaussian covers what rounds to it


class Mode(NamedTuple):
    """A region of mass, and a Gaussian for it, in which a whole number is all that rounds to it."""

    point: Floats
    #: As in `Laplace`, or only the diagonal.
    axes: Floats
    log_mass: float = 0.0
    error: float = math.inf

    @property
    def widths(self) -> Floats:
        """The Gaussian's standard deviation in each coordinate."""
        return np.asarray(np.linalg.norm(np.atleast_2d(self.axes), axis=0))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """Draws from the Gaussian."""
        return self.at(rng.standard_normal((count, len(self.point))))

    def at(self, noise: Floats) -> Floats:
        """The draws that rows of standard normal noise stand for."""
        return self.point + (noise @ self.axes if self.axes.ndim == 2 else noise * self.axes)

    def widened(self, widths: Floats) -> "Mode":
        """The same, with each coordinate that is given a width above 0 made independent and so wide."""
        if self.axes.ndim == 1:
            return self._replace(axes=np.where(widths > 0, widths, self.axes))
        full = covariance(self.axes * (widths == 0)) + np.diag(widths**2)
        return self._replace(axes=np.linalg.cholesky(full).T)

    def holds(self, point: Floats) -> bool:
        """Whether a point is no farther out than the Gaussian's own draws go."""
        return bool(self.log_gaussian(self.point) - self.log_gaussian(point) < len(point) + 4)

    def log_gaussian(self, points: Floats) -> Any:
        """The Gaussian's log density at each row, but for a constant that all modes share."""
        if self.axes.ndim == 1:
            white, log_width = (points - self.point) / self.axes, np.log(self.axes).sum()
        else:
            white, log_width = (
                (points - self.point) @ np.linalg.inv(self.axes),
                np.linalg.slogdet(self.axes)[1],
            )
        return -0.5 * np.vecdot(white, white) - log_width


def weigh_maxima(
    objective: Objective, maxima: Optima, held: Sequence[int], rng: np.random.Generator
) -> list[Mode]:
    """The mode at each maximum, weighed by importance sampling from its Laplace approximation."""
    return _weighed(objective, _laplace_modes(objective, maxima, held, rng), rng)


def with_shoulders(
    objective: Objective,
    modes: Sequence[Mode],
    highest: Floats,
    spreads: Floats,
    probed: int,
    rng: np.random.Generator,
) -> list[Mode]:
    """The modes with those that share their maxima, as a slab does with a spike at its centre.

    Along a coordinate from the `highest` maximum, each shows as a hump in the mass per unit of log distance.
    The `spreads` may be those of either. Only so many coordinates are `probed`, where it curves most.
    """
    among = _stiffest(objective, highest, probed)
    distances = np.where(spreads > 0, spreads, 1.0)[among, None] * _DISTANCES
    lines = (among[:, None] == np.arange(len(highest)))[:, None] * distances[..., None]
    profiles = objective.at(highest + lines) + np.log(_DISTANCES)
    before, after = np.maximum.accumulate(profiles, 1), np.maximum.accumulate(profiles[:, ::-1], 1)[:, ::-1]
    lower = np.minimum(before, after)
    dips = np.where(lower > profiles.max(1, keepdims=True) + math.log(MATTERS), lower - profiles, 0.0)
    cuts, known = dips.argmax(1), substantial(modes)
    reach = np.max([np.abs(x.point - highest) + x.widths for x in known] or [0 * highest], 0)[among]
    if not (
        split := np.flatnonzero((dips.max(1) > 1) & (reach < distances[np.arange(len(cuts)), cuts]))[
            :_MOST_SPLIT
        ]
    ).size:
        return list(modes)
    lone = optima_at(highest[None], np.ones(objective.size))._replace(heights=objective.at(highest[None]))
    modes = modes or _laplace_modes(objective, lone, among[split].tolist(), rng)
    outer = np.where(np.arange(len(_DISTANCES)) > cuts[:, None], profiles, -np.inf)[split]
    choices = np.array([*np.ndindex(*[2] * len(split))])
    gains = choices @ (outer.max(1) - before[split, cuts[split]])
    guesses, widths = np.add.outer([x.log_mass for x in modes], gains), np.zeros((len(choices), len(highest)))
    widths[:, among[split]] = choices * distances[split, outer.argmax(1)]
    heaviest = np.unravel_index(np.argsort(-guesses, None)[:MOST_MODES], guesses.shape)
    parts = [
        modes[i].widened(widths[j])._replace(log_mass=guesses[i, j]) for i, j in zip(*heaviest, strict=True)
    ]
    return _weighed(objective, parts, rng)


def with_stays(
    objective: Objective, modes: list[Mode], stays: Sequence[Floats], rng: np.random.Generator
) -> list[Mode]:
    """The modes, and one for each chain's draws that none holds, as in a funnel, far from its maximum."""
    added: list[Mode] = []
    for draws in stays:
        if not any(mode.holds(draws.mean(0)) for mode in [*modes, *added]) and draws.std(0).any():
            region = weigh_draws(objective, draws)
            if len(draws) > len(region.point):
                full = np.cov(draws, rowvar=False) + np.diag((_RIDGE * region.axes) ** 2)
                region = region._replace(axes=np.asarray(np.linalg.cholesky(full).T, float))
            added.append(region)
    if not added:
        return modes
    weighed = _weighed(objective, [*modes, *added], rng)
    # Importance sampling from a Gaussian that fits poorly gives too little. The draws need not.
    return weighed[: len(modes)] + [
        new._replace(log_mass=max(new.log_mass, old.log_mass))
        for new, old in zip(weighed[len(modes) :], added, strict=True)
    ]


def _stiffest(objective: Objective, point: Floats, count: int) -> Ints:
    if (size := objective.size) <= count or not objective.has_gradient:
        return np.arange(min(size, count))
    nudge = _NARROWEST * (np.arange(len(point)) < size)
    change = np.subtract(*objective.with_gradients(np.array([point + nudge, point]))[1])
    return np.argsort(-np.abs(change))[:count]


def _laplace_modes(
    objective: Objective, maxima: Optima, held: Sequence[int], rng: np.random.Generator
) -> list[Mode]:
    """A Gaussian at each maximum, with the mass that its height and its width imply."""
    count, width = maxima.points.shape
    if width <= _DENSE and count * width <= _ALL_DENSE:
        modes = [_dense_at(objective, point, held) for point in maxima.points]
    else:
        roughs, noise = np.sqrt(maxima.variances), rng.standard_normal((_DRAWS // 8, width))
        gaps = np.ptp(maxima.points[:, : objective.size], axis=0) / roughs.min(0)
        differing = np.argsort(-gaps)[: _MEASURED * (count > 1)]
        modes = [
            _diagonal_at(objective, point, rough, np.union1d(differing, np.array(held, int)), noise)
            for point, rough in zip(maxima.points, roughs, strict=True)
        ]
    return [
        mode._replace(log_mass=height - mode.log_gaussian(mode.point))
        for mode, height in zip(modes, maxima.heights, strict=True)
    ]


def _weighed(objective: Objective, modes: list[Mode], rng: np.random.Generator) -> list[Mode]:
    """The modes with their masses by importance sampling, given guesses that are right up to a factor.

    A draw counts for a mode by as much as it belongs to it, so that a wide one takes no mass of a neighbour.
    All use the same noise, so that the coordinates in which they are alike add no error to their shares.
    """
    count, noise = len(modes), rng.standard_normal((_DRAWS, len(modes[0].point)))
    draws = np.concatenate([mode.at(noise) for mode in modes])
    ratios = (objective.at(draws) - np.logaddexp.reduce(_log_terms(modes, draws))).reshape(count, -1)
    return [
        mode._replace(log_mass=mode.log_mass + np.logaddexp.reduce(own) - math.log(_DRAWS), error=_error(own))
        for mode, own in zip(modes, ratios, strict=True)
    ]


def weigh_draws(objective: Objective, draws: Floats) -> Mode:
    """The region that a chain's draws cover. Its log mass is their mean log density plus their entropy."""
    values, gradients = objective.with_gradients(draws)
    mode = Mode(draws.mean(0), _widths(objective, draws, gradients))
    entropy = 0.5 * len(mode.point) - mode.log_gaussian(mode.point)
    # The draws' own widths bound the entropy from above, and their gradients from below by as much.
    slack = np.log(np.fmax(draws.std(0) / mode.axes, 1)).sum()
    return mode._replace(log_mass=values.mean() + entropy, error=slack + math.sqrt(len(mode.point)) / 2)


def rivals(region: Mode, home: Mode, share: float = MATTERS) -> bool:
    """Whether a region may have this share of the mass of `home`, where that was weighed from draws.

    The noise of such a log mass grows as the root of the dimension. Two of them have much the same bias.
    """
    return region.log_mass + math.sqrt(len(home.point)) / 2 > home.log_mass + math.log(share)


def _dense_at(objective: Objective, point: Floats, held: Sequence[int]) -> Mode:
    size = objective.size
    axes = np.diag(_measured(objective, point, np.ones(size), np.arange(len(point))))
    free = np.setdiff1d(np.arange(size), held)
    if len(free) and (fitted := laplace(objective, point, axes[free, :size], step=0.5)).is_maximum:
        axes[free, :size] = fitted.axes
    return Mode(point, axes)


def _diagonal_at(objective: Objective, point: Floats, rough: Floats, measured: Ints, noise: Floats) -> Mode:
    """A Gaussian that improves on the `rough` widths, until they agree with the gradients at its draws."""
    widths = _measured(objective, point, rough, measured)
    free = np.setdiff1d(np.arange(objective.size), measured)
    for _ in range(_PASSES * objective.has_gradient):
        draws, old = Mode(point, widths).at(noise), widths[free]
        widths[free] = np.fmin(
            _widths(objective, draws, objective.with_gradients(draws)[1])[free], _GROWTH * old
        )
        if np.allclose(widths[free], old, rtol=0.05, atol=0):
            break
    return Mode(point, widths)


def _measured(objective: Objective, point: Floats, rough: Floats, among: Ints) -> Floats:
    """The `rough` widths, with those of some coordinates measured while the others are held still."""
    size = objective.size
    widths = np.append(rough, np.full(len(point) - size, _WHOLE))
    widths[among] = conditional_scales(objective, point, np.where(among < size, _NARROWEST, 1.0), among)
    widths[size:] = np.maximum(widths[size:], _WHOLE)
    return widths


def _widths(objective: Objective, draws: Floats, gradients: Floats) -> Floats:
    """Standard deviations. Gradients correct those of draws that are too close together or too far apart."""
    widths, size = draws.std(0), objective.size
    balanced = np.sqrt(widths[:size] / gradients.std(0))
    widths[:size] = np.where(np.isfinite(balanced), balanced, widths[:size])
    return np.asarray(np.maximum(widths, np.where(np.arange(len(widths)) < size, 1e-100, _WHOLE)))


def _error(log_ratios: Floats) -> float:
    """How far a log mass may be off, from the log ratios of the density to the Gaussian at some draws.

    If they are normal with deviation `s`, a single draw misses it by `s**2 / 2` give or take `s`, and many by
    under half of that. Only their upper half gives `s`: a wall lowers some without limit, and hides no mass.
    """
    finite = np.sort(log_ratios[np.isfinite(log_ratios)])
    if len(finite) < 2:
        return math.inf
    deviation = (finite[9 * len(finite) // 10] - finite[(len(finite) - 1) // 2]) / 1.28
    return float(deviation / 2 + deviation**2 / 4)


def _log_terms(modes: Sequence[Mode], points: Floats) -> Floats:
    return np.array([mode.log_mass + mode.log_gaussian(points) for mode in modes])


def membership(modes: Sequence[Mode], points: Floats) -> Ints:
    """The mode that each point along the last axis most likely belongs to."""
    return np.asarray(_log_terms(modes, points).argmax(0))


def shares_of(modes: Sequence[Mode]) -> Floats:
    """Each mode's estimated share of their mass."""
    masses = np.array([mode.log_mass for mode in modes])
    return np.asarray(np.exp(masses - np.logaddexp.reduce(masses)))


def substantial(modes: Sequence[Mode]) -> list[Mode]:
    """The modes that are not negligible."""
    return list(itertools.compress(modes, ~are_negligible(modes))) if modes else []


def are_understated(modes: Sequence[Mode]) -> Any:
    """For each mode, whether it may be a funnel that matters beside a heaviest mode that is nearly Gaussian.

    The maximum of a funnel lies far from its mass, and gives an estimate that is far too low.
    """
    masses, errors = np.array([(mode.log_mass, mode.error) for mode in modes]).T
    bias, rough = np.minimum(_FUNNEL_BIAS * errors, 2 * len(modes[0].point)), errors > 1
    return rough & ~rough[masses.argmax()] & (masses + bias > masses.max() + math.log(NEGLIGIBLE))


def are_negligible(modes: Sequence[Mode]) -> Any:
    """For each mode, whether it holds next to no mass, and none that matters whatever the errors."""
    masses, errors = np.array([(mode.log_mass, mode.error) for mode in modes]).T
    surely = masses + errors < np.max(masses - errors) + math.log(MATTERS)
    return surely & (masses < masses.max() + math.log(NEGLIGIBLE))
