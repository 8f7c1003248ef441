"""Linear Gaussian state-space models, whose states are summed out by the Kalman filter."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from fermiac.distributions import attributes, domains
from fermiac.distributions.base import Distribution
from fermiac.distributions.domains import Domain
from fermiac.distributions.families.multivariate import MvNormal
from fermiac.distributions.families.real import Normal
from fermiac.distributions.family import Family
from fermiac.distributions.numerics import broadcast, diagonal, tracing
from fermiac.errors import ModelError
from fermiac.graph import Array, ArrayLike, Operand, Shape, asarray
from fermiac.graph.ops import kalman
from fermiac.graph.ops.linear_system import path, semidefinite_root
from fermiac.graph.sparsity import may_be_nonzero
from fermiac.math import block_diag
from fermiac.runtime.parallel import blocks_of

_BLOCK = 1 << 20  # states that are simulated at a time, which take 8 MB


def _is_semidefinite(x: Array) -> Array:
    """A root is NaN throughout or nowhere."""
    roots = semidefinite_root(x) if x.ndim > 2 else semidefinite_root(x[None])[0]
    return np.isfinite(roots[..., 0, 0])


_MATRIX = domains.REAL._replace(ndim=2, square=False)
_SEMIDEFINITE = Domain("a symmetric, positive semidefinite matrix", _is_semidefinite, 2, square=False)
#: The axes of each matrix at one step, where the outcome is a vector.
_DOMAINS = {"transition": _MATRIX, "state_cov": _SEMIDEFINITE, "design": _MATRIX, "noise_cov": _SEMIDEFINITE}
#: The same where it is a number.
_FOR_NUMBERS = _DOMAINS | {"design": _MATRIX._replace(ndim=1), "noise_cov": domains.NON_NEGATIVE}


class StateSpace(Family):
    """A series `y[t] = design @ x[t] + N(0, noise_cov)`, whose hidden states x are summed out.

    They start at `x[0] ~ initial`, a `Normal` or an `MvNormal`, and move by
    `x[t] = transition @ x[t - 1] + N(0, state_cov)`. Any matrix may have a leading axis of time, and either
    covariance may be singular. With a vector for `design` and a number for `noise_cov`, the series is of
    single numbers. In a model, `states="name"` stores draws of the states under that name.
    """

    transition: Array

    def __init__(
        self,
        transition: ArrayLike,
        state_cov: ArrayLike,
        design: ArrayLike,
        noise_cov: ArrayLike,
        initial: Distribution,
        states: str | None = None,
    ) -> None:
        given = {
            name: _array(name, value)
            for name, value in zip(_DOMAINS, (transition, state_cov, design, noise_cov), strict=True)
        }
        self.states, self._length = states, -1
        self._step = _FOR_NUMBERS if given["noise_cov"].ndim < 2 else _DOMAINS
        given = {name: x if x.ndim else x[(None,) * self._step[name].ndim] for name, x in given.items()}
        self._check_matrices(given)
        timed = {
            name: x._replace(ndim=x.ndim + (given[name].ndim > x.ndim)) for name, x in self._step.items()
        }
        vars(self)["domains"] = timed | {"initial_mean": domains.REAL_VECTOR, "initial_cov": _SEMIDEFINITE}
        self._bind(**given, **_moments_of(initial, given["transition"].shape[-1]))

    def _check_matrices(self, given: Mapping[str, Array]) -> None:
        m, outcome = given["transition"].shape[-1], given["noise_cov"].shape[-1:] * (self._step is _DOMAINS)
        shapes = (m, m), (m, m), (*outcome, m), outcome * 2
        for (name, x), shape in zip(given.items(), shapes, strict=True):
            if x.shape[max(x.ndim - len(shape), 0) :] != shape or not x.size:
                kind = f"vectors of {outcome[0]}" if outcome else "single numbers"
                advice = ": np.diag makes a matrix of variances" * (name == "state_cov" and x.ndim == 1)
                raise ModelError(
                    f"StateSpace: {name} has shape {x.shape}, but {m} states and a series of {kind} need "
                    f"{shape}, with or without a leading axis of time{advice}"
                )

    def _at_steps(self, name: str) -> Array:
        """A matrix with an axis of time, which has length 1 if the matrix is constant."""
        x, ndim = self.parameters[name], self._step[name].ndim
        return x if self.domains[name].ndim > ndim else np.expand_dims(x, -1 - ndim)

    def _prepare(self) -> None:
        lengths = {name: self._at_steps(name).shape[-1 - domain.ndim] for name, domain in self._step.items()}
        self._varying = {name: n for name, n in lengths.items() if n > 1}
        length = self._varying.get("design", self._varying.get("noise_cov", self._length))
        outcome = self.parameters["noise_cov"].shape[-1:] if self._step is _DOMAINS else ()
        self.shape, self.event_ndim = (*self.shape, length, *outcome), 1 + len(outcome)
        if length > 0:
            self._check_length(length)

    def _check_length(self, length: int) -> None:
        for name, n in self._varying.items():
            if n != length and not (n == length - 1 and name in ("transition", "state_cov")):
                raise ModelError(
                    f"StateSpace: {name} has a leading axis of {n}, but the series has {length} steps: "
                    "give it an entry for each step, those of a forecast too. For a series of vectors, "
                    "noise_cov must be a matrix"
                )

    def for_shape(self, shape: Shape) -> Self:
        if -1 not in self.shape or len(shape) < self.event_ndim or not shape[-self.event_ndim]:
            return self
        suited = copy.copy(self)
        suited._length = shape[-self.event_ndim]
        suited._bind(**self.parameters)
        return suited

    def with_gaps(self, missing: Any) -> Self:
        """The distribution of the entries that are not `missing`, whatever numbers stand in for those."""
        masked = copy.copy(self)
        vars(masked)["domains"] = {**self.domains, "seen": _MATRIX._replace(ndim=self.event_ndim)}
        masked._bind(**self.parameters | {"seen": ~missing})
        return masked

    def _system(self, x: Array) -> kalman.Series:
        """The filter's arguments. It takes independent noise, so any other becomes further states."""
        self._check_length(x.shape[-self.event_ndim])
        move, shock, design, noise = map(self._at_steps, self._step)
        mean, cov = (
            self.parameters["initial_mean"][..., None, :],
            self.parameters["initial_cov"][..., None, :, :],
        )
        seen = self.parameters.get("seen", np.ones(x.shape[-self.event_ndim :]))
        if self.event_ndim == 1:
            design, noise, x, seen = design[..., None, :], noise[..., None], x[..., None], seen[..., None]
            return kalman.Series(move, shock, design, noise, mean, cov, x, seen)
        steps, p = x.shape[-2:]
        if not may_be_nonzero(noise)[..., ~np.eye(p, dtype=bool)].any():
            return kalman.Series(move, shock, design, diagonal(noise), mean, cov, x, seen)
        later = (y[..., 1:, :, :] if y.shape[-3] == steps > 1 else y for y in (shock, noise))
        return kalman.Series(
            block_diag(move, np.zeros((p, p))),
            block_diag(*later),
            np.concatenate([design, np.broadcast_to(np.eye(p), (*design.shape[:-1], p))], -1),
            np.zeros((1, p)),
            np.concatenate([mean, np.zeros((*mean.shape[:-1], p))], -1),
            block_diag(cov, noise[..., :1, :, :]),
            x,
            seen,
        )

    def _as_outcomes(self, x: Array) -> Array:
        return x[..., 0] if self.event_ndim == 1 else x

    def log_density(self, x: Array) -> Array:
        log_p = kalman.log_likelihood(self._system(x))
        return np.where(log_p < np.inf, log_p, -np.inf)

    def given_others(self, x: Array) -> Normal:
        """The distribution of each entry of a series given all its other entries, apart from any gaps."""
        means, variances = map(self._as_outcomes, kalman.outcome_moments(self._system(x)))
        return Normal(means, np.sqrt(variances))

    def _moments(self) -> tuple[Operand, Operand]:
        if -1 in self.shape:
            raise ModelError(
                "StateSpace has no length of its own, and so no mean and sd: take them from draws"
            )
        nothing = np.zeros(self.shape[-self.event_ndim :])
        means, variances = kalman.outcome_moments(self.with_gaps(nothing == 0)._system(nothing))
        return self._as_outcomes(means), self._as_outcomes(np.sqrt(variances))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        if tracing(rng):
            raise attributes.untraceable(self, "sample")
        return self.fill(np.full(shape, np.nan), rng)

    def fill(self, series: Array, rng: np.random.Generator) -> Array:
        """The series with its NaN drawn jointly, given the rest."""
        gaps, batch = np.isnan(series), series.shape[: -self.event_ndim]
        masked, series = self.with_gaps(gaps), np.where(gaps, 0.0, series)
        if not batch or (count := _BLOCK // (series[:1].size * self.transition.shape[-1] + 1)) >= batch[0]:
            return masked._filled(series, rng)
        blocks = blocks_of(batch[0], max(count, 1))
        return np.concatenate([attributes.select(masked, batch, x)._filled(series[x], rng) for x in blocks])

    def _filled(self, series: Array, rng: np.random.Generator) -> Array:
        _, y, rest = self._simulate(series, rng)
        y = y + kalman.outcome_moments(rest)[0] if rest.seen.any() else y
        return np.where(self.parameters["seen"], series, self._as_outcomes(y))

    def draw_states(self, series: Array, rng: np.random.Generator) -> Array:
        """A draw of the states given each series, with axes for the steps and the states."""
        states, _, rest = self._simulate(series, rng)
        if rest.seen.any():
            states += kalman.smoothed_states(rest)
        return states[..., : self.transition.shape[-1]]

    def signal(self, states: Array) -> Array:
        """The mean of the series given its states."""
        design = self._at_steps("design")
        return self._as_outcomes(_times(design[..., None, :] if self.event_ndim == 1 else design, states))

    def draw_outcomes(self, states: Array, rng: np.random.Generator) -> Array:
        """A draw of the series given its states."""
        y, noise = self.signal(states), self._at_steps("noise_cov")
        z = rng.standard_normal(y.shape)
        return y + (np.sqrt(noise) * z if self.event_ndim == 1 else _times(semidefinite_root(noise), z))

    def _simulate(self, series: Array, rng: np.random.Generator) -> tuple[Array, Array, kalman.Series]:
        """New states and outcomes, and a system without a mean that has seen the series less those outcomes.

        Its smoothed values and the new ones add up to a draw given the series: the simulation smoother.
        """
        system = self._system(series)
        *batch, steps, _ = system.y.shape
        start, root = semidefinite_root(system.cov), semidefinite_root(system.state_cov)
        rank = np.count_nonzero(root.reshape(-1, root.shape[-1]).any(0))
        first = system.mean + _times(start, rng.standard_normal((*batch, 1, start.shape[-1])))
        shocks = rng.standard_normal((*batch, steps, rank))
        states = path(system.transition, root[..., :rank], first[..., 0, :], shocks)
        y = _times(system.design, states) + np.sqrt(system.noise) * rng.standard_normal(system.y.shape)
        return states, y, system._replace(mean=0 * system.mean, y=system.y - y)


def _times(matrices: Array, vectors: Array) -> Array:
    """The product at each step."""
    if matrices.shape[-3] == 1:
        return vectors @ matrices[..., 0, :, :].mT
    products: Array = np.vecdot(matrices, vectors[..., None, :])
    return products


def _array(name: str, value: Any) -> Array:
    try:
        return asarray(value)
    except ModelError as error:
        raise ModelError(f"StateSpace: {name}: {error}") from None


def _moments_of(initial: Any, m: int) -> dict[str, Array]:
    """The mean and the covariance of the first state. A negative scale gives an invalid one."""
    if not isinstance(initial, Normal | MvNormal):
        raise ModelError(
            f"StateSpace: initial must be a Normal or an MvNormal, such as fm.Normal(0, 100), "
            f"not {initial!r:.60}"
        )
    if initial.shape[-1:] not in ([(m,)] if initial.event_ndim else [(), (1,), (m,)]):
        raise ModelError(f"StateSpace: initial has shape {initial.shape}, but there are {m} states")
    mean = broadcast(initial.mu, (m,))
    if isinstance(initial, MvNormal):
        return {"initial_mean": mean, "initial_cov": initial.cov}
    variances = broadcast(initial.sigma * np.abs(initial.sigma), (m,))
    return {"initial_mean": mean, "initial_cov": np.where(np.eye(m, dtype=bool), variances[..., None], 0)}
