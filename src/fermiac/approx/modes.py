"""Modes of a density: a Gaussian for each, and the estimate of its mass with an error."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fermiac.approx.laplace import conditional_scales, laplace
from fermiac.approx.lbfgs import Optima
from fermiac.approx.objective import Objective
from fermiac.target import Floats, Ints

#: Shares of the mass: one that 4,000 draws would hardly show, and one that a fit may not miss.
NEGLIGIBLE, MATTERS = 1e-3, 1e-2
#: Gaussians are dense up to so many coordinates in one, and in all together: each costs a cube of time.
_DENSE, _ALL_DENSE = 400, 1300
_DRAWS = 128  # for a mass, which they then give to about a tenth
_NARROWEST = 1e-6  # where the measurement of a width begins, so as not to step out of a spike
_DISTANCES = np.geomspace(1e-5, 1e2, 15)  # from a maximum, near enough together to show any hump
_MOST_SPLIT = 5  # coordinates with two scales, of which every combination is a mode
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
        noise = rng.standard_normal((count, len(self.point)))
        return self.point + (noise @ self.axes if self.axes.ndim == 2 else noise * self.axes)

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
    count, width = maxima.points.shape
    dense = width <= _DENSE and count * width <= _ALL_DENSE
    modes = [
        _gaussian_at(objective, point, None if dense else np.sqrt(variances), held, rng)
        for point, variances in zip(maxima.points, maxima.variances, strict=True)
    ]
    modes = [
        mode._replace(log_mass=height - mode.log_gaussian(mode.point))
        for mode, height in zip(modes, maxima.heights, strict=True)
    ]
    return _weighed(objective, modes, rng)


def weigh_shoulders(objective: Objective, point: Floats, rng: np.random.Generator) -> list[Mode]:
    """The modes that share one maximum, as a spike does with a slab around it. None if it has one scale.

    Along a coordinate, each shows as a hump in the mass per unit of log distance.
    """
    size = objective.size
    line = np.eye(size, len(point))[:, None] * _DISTANCES[:, None]
    profiles = objective.at(point + line) + np.log(_DISTANCES)
    before, after = np.maximum.accumulate(profiles, 1), np.maximum.accumulate(profiles[:, ::-1], 1)[:, ::-1]
    lower = np.minimum(before, after)
    dips = np.where(lower > profiles.max(1, keepdims=True) + math.log(MATTERS), lower - profiles, 0.0)
    if not (split := np.flatnonzero(dips.max(1) > 1)[:_MOST_SPLIT]).size:
        return []
    cuts, modes = dips.argmax(1)[:, None], []
    for wide in itertools.product([False, True], repeat=len(split)):
        own = profiles.copy()
        own[split] = np.where(
            (np.arange(len(_DISTANCES)) > cuts[split]) == np.array(wide)[:, None], own[split], -np.inf
        )
        widths = np.append(_DISTANCES[own.argmax(1)], np.full(len(point) - size, _WHOLE))
        modes.append(Mode(point, np.diag(widths), own.max(1).sum()))
    return _weighed(objective, modes, rng)


def _weighed(objective: Objective, modes: list[Mode], rng: np.random.Generator) -> list[Mode]:
    """The modes with their masses by importance sampling, given guesses that are right up to a factor.

    A draw counts for a mode by as much as it belongs to it, so that a wide one takes no mass of a neighbour.
    """
    count = len(modes)
    draws = np.concatenate([mode.draw(_DRAWS, rng) for mode in modes])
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


def _gaussian_at(
    objective: Objective, point: Floats, rough: Floats | None, held: Sequence[int], rng: np.random.Generator
) -> Mode:
    """A dense Gaussian, or a diagonal one that improves on the `rough` widths."""
    size, width = objective.size, len(point)
    measured = np.arange(width) if rough is None else np.array(held, int)
    widths = np.append(np.ones(size) if rough is None else rough, np.full(width - size, _WHOLE))
    first = np.where(measured < size, _NARROWEST, 1.0)
    widths[measured] = conditional_scales(objective, point, first, measured)
    widths[size:] = np.maximum(widths[size:], _WHOLE)
    free = np.setdiff1d(np.arange(size), held)
    if rough is not None:
        draws = Mode(point, widths).draw(_DRAWS // 4, rng)
        if objective.has_gradient:
            balanced = _widths(objective, draws, objective.with_gradients(draws)[1])
            widths[free] = np.fmin(balanced, 10 * widths)[free]
        return Mode(point, widths)
    axes = np.diag(widths)
    if len(free) and (fitted := laplace(objective, point, axes[free, :size], step=0.5)).is_maximum:
        axes[free, :size] = fitted.axes
    return Mode(point, axes)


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


def are_negligible(modes: Sequence[Mode]) -> Any:
    """For each mode, whether it holds next to no mass, and none that matters whatever the errors."""
    masses, errors = np.array([(mode.log_mass, mode.error) for mode in modes]).T
    surely = masses + errors < np.max(masses - errors) + math.log(MATTERS)
    return surely & (masses < masses.max() + math.log(NEGLIGIBLE))
