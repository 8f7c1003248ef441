"""Internal distributions for missing entries and for latents whose density is counted elsewhere."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fermiac.distributions import Distribution, HiddenMarkov, Markov, StateSpace, domains
from fermiac.distributions.base import ParameterMap
from fermiac.distributions.numerics import TRUE, all_over, broadcast, choose
from fermiac.graph import Array, ArrayLike, Operand, Shape, as_node
from fermiac.math import logsumexp, softmax


class Known(Distribution):
    """A point mass: a value that is a deterministic function of others."""

    def __init__(self, value: Array) -> None:
        self.value = value

    def map_parameters(self, f: ParameterMap) -> Self:
        return type(self)(f(self.value, 0))

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return np.broadcast_to(self.value, shape)


class Unweighted(Distribution):
    """A latent whose density is counted in another term. `like` gives it a support and starting values."""

    proper = False  # its draws are not from the prior

    def __init__(self, like: Distribution) -> None:
        self.like, self.discrete, self.event_ndim = like, like.discrete, like.event_ndim

    support = property(lambda self: self.like.support)
    transform = property(lambda self: self.like.transform)

    def map_parameters(self, f: ParameterMap) -> Self:
        return type(self)(self.like.map_parameters(f))

    def logpdf(self, x: ArrayLike) -> Array:
        return as_node(0)

    def contains(self, x: Array) -> Array:
        return TRUE

    def conditions(self) -> list[Array]:
        return []

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.like.draw(shape, rng)


class StartingValues(Distribution):
    """A support, and values in it to start from."""

    def __init__(self, start: Array, lower: Operand, upper: Operand, discrete: bool) -> None:
        self.start, self.support, self.discrete = start, (lower, upper), discrete

    def map_parameters(self, f: ParameterMap) -> Self:
        lower, upper = (end if isinstance(end, float | int) else f(end, 0) for end in self.support)
        return type(self)(f(self.start, 0), lower, upper, self.discrete)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return np.broadcast_to(self.start, shape)


class Imputed(Distribution):
    """A series whose `missing` entries are drawn by `d.fill`."""

    def __init__(
        self, d: "Markov | MaskedHiddenMarkov | StateSpace", series: Array, missing: NDArray[np.bool_]
    ) -> None:
        self.d, self.series, self.missing, self.event_ndim = d, series, missing, d.event_ndim

    def map_parameters(self, f: ParameterMap) -> Self:
        return type(self)(self.d.map_parameters(f), f(self.series, self.event_ndim), self.missing)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.d.fill(np.broadcast_to(np.where(self.missing, np.nan, self.series), shape), rng)


class MaskedHiddenMarkov(HiddenMarkov):
    """A hidden Markov series that was not observed at the steps that are `skipped`."""

    def __init__(self, whole: HiddenMarkov, skipped: NDArray[Any]) -> None:
        vars(self).update(vars(whole), domains={**whole.domains, "gaps": domains.REAL_VECTOR})
        self._bind(**whole.parameters, gaps=skipped)

    @property
    def skipped(self) -> Array:
        return self.parameters["gaps"] > 0

    def contains(self, x: Array) -> Array:
        return all_over(self._in_any(x) | self.skipped, -1)

    def log_density(self, x: Array, missing: Array | bool = False) -> Array:
        return super().log_density(x, self.skipped | missing)

    @np.errstate(all="ignore")
    def fill(self, series: Array, rng: np.random.Generator) -> Array:
        """The series with its gaps drawn given the rest: filter forwards, then draw the states backwards."""
        gaps = np.isnan(series)
        emissions = np.where(self.skipped[..., None], 0, self._log_densities(np.where(gaps, 0, series)))
        first, *later = np.moveaxis(emissions, -2, 0)
        batch, moves = first.shape[:-1], self._by_step(np.log(self.transition), len(later))
        beliefs = [np.log(self.initial) + first]
        for move, emission in zip(moves, later, strict=True):
            beliefs.append(logsumexp(beliefs[-1][..., None] + move, -2) + emission)
        rows = np.indices(batch, sparse=True)
        states = [choose(softmax(beliefs.pop()), batch, rng)]
        for move, belief in zip(moves[::-1], beliefs[::-1], strict=True):
            arrivals = broadcast(move.mT, (*batch, 1, 1))
            states.append(choose(softmax(belief + arrivals[(*rows, states[-1])]), batch, rng))
        return np.where(gaps, self._draw_from(np.stack(states[::-1], -1), first.shape[-1], rng), series)
