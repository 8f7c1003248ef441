"""Fits the change of variables at the mode of the parameters' marginal density.

Two steps alternate. Newton's method fits the quadratic expansion of the block for fixed parameters. Then the
parameters climb the density at a fixed v, which is their marginal density as far as the block is Gaussian.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fermiac.graph import Node, as_node, evaluate, variable, vmap
from fermiac.models.gaussian.block import Unsuitable
from fermiac.models.gaussian.drift import Drift
from fermiac.models.gaussian.transport import Transport
from fermiac.target import Floats

#: (the parameters' plain coordinates, v) -> the log density, and its gradient in both.
LogDensity = Callable[[Floats, Floats], tuple[float, Floats]]

_MOST_ROUNDS, _MOST_STEPS, _HALVINGS = 12, 40, 30  # far more than a proper posterior takes
_DRAWS = 12  # of the block, which give the spread of each row to a fifth
#: Squared moves of the parameters, in standard deviations,
#: after which the drift is fitted, and the search ends.
_NEAR, _SETTLED = 16.0, 1.0
_TRAJECTORIES, _LEAPS = 3, 4  # enough for a v that starts nearly right
_LONGEST = 2.0  # step in a coordinate, which for a scale is a factor of 7
_DIFFERENCE = 1e-4  # of a coordinate, for the Hessian
_GAIN = 0.01  # in log density, for each element, below which the expansion has converged
_WORST = 2.0  # mean square by which v's score may miss a standard normal's, for the block to be of use
#: The share of the parameters' precision given v that may be due to v, and the draws that estimate it.
_PINNED, _SLOPES = 0.45, 60
_TAIL, _WORST_FROZEN = 3.0, 0.25  # the same under a frozen factor, at so many standard deviations


class _Centre(NamedTuple):
    """Where the block is expanded."""

    predictors: Floats
    z: Floats  # of the levels, whose priors are not among the rows
    spreads: Floats | None = None  # of the predictors


class Round(NamedTuple):
    """Where one alternation of the two steps has led."""

    settings: dict[Node, Floats]
    #: (plain coordinates) -> the log marginal density and its gradient, as one vector.
    marginal: Callable[[Floats], Floats]
    mode: Floats
    covariance: Floats
    settled: bool


class ModeSearch:
    """`values_at` takes the parameters' plain coordinates to their values."""

    def __init__(
        self,
        transport: Transport,
        drift: Drift,
        values_at: Callable[[Floats], dict[Node, Any]],
        density_under: Callable[[Mapping[Node, Floats]], LogDensity],
    ) -> None:
        self._transport, self._drift, self._rng = transport, drift, np.random.default_rng(0)
        self._values_at, self._density_under = values_at, density_under
        self._expander = _Expander(transport, self._rng)
        self._noise = self._rng.standard_normal((1 + _TRAJECTORIES, drift.size))

    def settled(self, start: Floats) -> Round:
        """The last round of a search. Raises `Unsuitable` if the block is of no use there."""
        last = next((x for x in self.rounds(start) if x.settled), None)
        # Warm-up reports what is unidentified, from the ridge that it meets in the usual coordinates.
        if not last or self._transport.is_unidentified(self._expander.gram, self._values_at(last.mode)):
            raise Unsuitable
        return last

    def check_frozen(self, last: Round, starts: Floats, apart: float, low: float) -> None:
        """A frozen factor must serve the parameters' tails, and no search from `starts` may find a rival.

        That is a mode so many standard deviations `apart`, and less than `low` below the last.
        """
        density, v = self._density_under(last.settings), self._noise[0]
        draws = (self._rng.standard_normal(len(v)) for _ in range(_SLOPES))
        slopes = [density(last.mode, x)[1][: len(last.mode)] for x in draws]
        due_to_v = last.covariance @ np.atleast_2d(np.cov(slopes, rowvar=False))
        if np.linalg.eigvals(due_to_v).real.max() > _PINNED:
            raise Unsuitable
        lines = _TAIL * last.covariance / np.sqrt(last.covariance.diagonal())[:, None]
        for line in *lines, *-lines:
            _check_standard(density, last.mode + line, v, _WORST_FROZEN)
        precision, top = np.linalg.inv(last.covariance), last.marginal(last.mode)[0]
        for start in starts:
            height = -np.inf
            with contextlib.suppress(Unsuitable, np.linalg.LinAlgError):
                for found in self.rounds(start):
                    is_far = (away := found.mode - last.mode) @ precision @ away > apart**2
                    height = found.marginal(found.mode)[0] if is_far else -np.inf
                    if found.settled or not is_far:
                        break
            if height > top - low:
                raise Unsuitable

    def rounds(self, at: Floats) -> Iterator[Round]:
        transport, expander, noise = self._transport, self._expander, self._noise
        given, covariance, moved = self._values_at(at), np.eye(len(at)), np.inf
        centre = _Centre(transport.design @ transport.features_at_zero(given), np.zeros(1))
        for attempt in range(_MOST_ROUNDS):
            density = self._density_under(settings := expander.settings(centre, given))
            if near := moved < _NEAR:
                _check_standard(density, at, noise[0])
            if near or transport.frozen:  # a frozen factor follows the parameters by the drift alone
                settings |= self._drift.fitted(density, at, covariance.diagonal() ** 0.5, self._rng)
                density = self._density_under(settings)
            skewed = near and not transport.rows.gaussian
            pair = [equilibrated(density, at, x) if skewed else x[0] for x in (noise, -noise)]
            before, (at, covariance) = at, _climbed(marginal := _averaged(density, pair), at)
            moved = float((at - before) @ np.linalg.solve(covariance, at - before)) / len(at)
            settled = near and (moved < _SETTLED or attempt == _MOST_ROUNDS - 1)
            yield Round(settings, marginal, at, covariance, settled)
            moved, given = 0.0 if near else moved, self._values_at(at)
            if not transport.rows.gaussian:
                moved = np.inf if centre.spreads is None else moved
                centre = expander.centre({**given, **settings}, spread=True)


class _Expander:
    """Fits the expansion of the block for given parameters.

    Derivatives are averaged over the spread of each row, as in Gaussian variational inference. Those at the
    mode alone are far off for a group with few counts or with one outcome only.
    """

    def __init__(self, transport: Transport, rng: np.random.Generator) -> None:
        self._transport, sides = transport, transport.mapped(transport.free)
        self.gram: Any = None  # H of the latest expansion
        z = np.concatenate([np.zeros(1), *(x for level in sides.levels.values() for x in level.z)])
        self._nodes, free = [sides.features, as_node(z)], transport.free.values()
        self._zeros = {x: np.zeros(x.shape) for x in free}
        self._size = sum(x.size for x in free)
        if not transport.rows.gaussian:
            batches = {x: variable((_DRAWS, *x.shape)) for x in free}
            self._noise = {x: rng.standard_normal(x.shape) for x in batches.values()}
            self._draws = vmap([sides.features], batches, _DRAWS)

    def centre(self, given: Mapping[Node, Any], spread: bool = False) -> _Centre:
        """The block's mean under the parameters and settings."""
        (features, z), design = evaluate(self._nodes, {**given, **self._zeros}), self._transport.design
        if not spread:
            return _Centre(design @ features, z)
        rows = design @ (evaluate(self._draws, {**given, **self._noise})[0] - features).T
        return _Centre(design @ features, z, np.sqrt(np.vecdot(rows, rows) / _DRAWS))

    def settings(self, centre: _Centre, given: Mapping[Node, Any]) -> dict[Node, Floats]:
        transport, (predictors, z, spreads) = self._transport, centre
        rows, design = transport.rows, transport.design
        if rows.gaussian:
            if self.gram is None:
                self.gram = design.gram(rows.expansion(given, 0 * predictors, None), 0 * predictors)
            return transport.fitted(self.gram, given)
        expansion = rows.expansion(given, predictors, spreads)
        for _ in range(_MOST_STEPS):
            self.gram = design.gram(expansion, predictors)
            settings = transport.fitted(self.gram, given)
            goal, height = self.centre({**given, **settings}), expansion.value - z @ z / 2
            step, z_step = goal.predictors - predictors, goal.z - z
            if expansion.slopes @ step - np.sum(z * z_step) < 2 * _GAIN * self._size:
                return settings
            for share in 0.5 ** np.arange(_HALVINGS):
                expansion = rows.expansion(given, predictors + share * step, spreads)
                if expansion.value - np.sum((z + share * z_step) ** 2) / 2 > height:
                    break
            else:
                break
            predictors, z = predictors + share * step, z + share * z_step
        raise Unsuitable


def equilibrated(density: LogDensity, at: Floats, noise: Floats) -> Floats:
    """A v from its true conditional, by quarter turns of Hamiltonian dynamics from the first noise.

    At a normal v, the slope in the parameters is biased: by a third in the spread of small groups of 0s and
    1s.
    """
    v, kick, drift = noise[0], np.tan(np.pi / 4 / _LEAPS), np.sin(np.pi / 2 / _LEAPS)
    height, slopes = density(at, v)
    for momentum in noise[1:]:
        x, force, energy = v, slopes, momentum @ momentum / 2 - height
        for _ in range(_LEAPS):
            momentum = momentum + kick * force[len(at) :]
            reached, force = density(at, x := x + drift * momentum)
            momentum = momentum + kick * force[len(at) :]
        if momentum @ momentum / 2 - reached < energy + _GAIN * len(v) + 1:  # it has not diverged
            v, height, slopes = x, reached, force
    return v  # type: ignore[no-any-return]


def _averaged(density: LogDensity, draws: Sequence[Floats]) -> Callable[[Floats], Floats]:
    """The mean over some v of the log density and of its gradient in the parameters, as one vector."""

    def mean(at: Floats) -> Floats:
        found = [density(at, v) for v in draws]
        return np.array([[value, *slopes[: len(at)]] for value, slopes in found]).mean(0)  # type: ignore[no-any-return]

    return mean


def _climbed(function: Callable[[Floats], Floats], at: Floats) -> tuple[Floats, Floats]:
    """The maximum by Newton's method, and the inverse of minus the Hessian there."""
    here = function(at)
    for _ in range(_MOST_STEPS):
        hessian = np.array([function(at + step)[1:] - here[1:] for step in _DIFFERENCE * np.eye(len(at))])
        if not np.isfinite(hessian).all():
            break
        values, vectors = np.linalg.eigh((hessian + hessian.T) / (-2 * _DIFFERENCE))
        # Along a direction that is flat or bends upwards, the step is as long as allowed.
        sizes = np.fmax(np.abs(values), np.abs(here[1:] @ vectors) / _LONGEST)
        step = vectors @ (here[1:] @ vectors / sizes)
        if step @ here[1:] < _GAIN * len(at):
            return at + step, vectors / sizes @ vectors.T
        for share in 0.5 ** np.arange(_HALVINGS):
            if (there := function(at + share * step))[0] > here[0] and np.isfinite(there).all():
                break
        else:
            break
        at, here = at + share * step, there
    raise Unsuitable


def _check_standard(density: LogDensity, at: Floats, v: Floats, worst: float = _WORST) -> None:
    for sample in v, -v:
        value, slopes = density(at, sample)
        if not (np.isfinite(value) and np.sum((slopes[len(at) :] + sample) ** 2) <= worst * len(v)):
            raise Unsuitable
