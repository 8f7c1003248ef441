"""Finite mixtures, and zero-inflated and hurdle distributions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fermiac.distributions import attributes, domains, quadrature
from fermiac.distributions.base import Distribution, derived, result
from fermiac.distributions.composite import Composite, masked_log_density
from fermiac.distributions.custom import adopt
from fermiac.distributions.families.truncation import Truncated
from fermiac.distributions.numerics import (
    always,
    any_over,
    broadcast,
    choose,
    greater,
    lesser,
    log_add,
    pick,
    traced,
    unless_impossible,
)
from fermiac.distributions.transforms import Identity, Interval, Transform
from fermiac.errors import ModelError
from fermiac.graph import Array, ArrayLike, Operand, Shape, asarray
from fermiac.math import logsumexp


class WithComponents(Composite):
    """A distribution with components: a list of them, or one distribution with a last batch axis for them."""

    def _take_components(self, d: Distribution | Sequence[Distribution]) -> None:
        name = type(self).__name__
        self.d = [adopt(part, name) for part in d] if isinstance(d, list | tuple) else adopt(d, name)
        kinds = {(part.discrete, part.shape[len(part.batch_shape) :]) for part in self._parts()}
        if len(kinds) != 1 or any(-1 in part.shape for part in self._parts()):
            raise ModelError(
                f"{name}: the components must be all discrete or all continuous, with values of one fixed "
                "shape. For a point mass at 0, use ZeroInflated"
            )
        ((self.discrete, self._event),) = kinds

    def _component_batch(self, count: int, owner: str) -> Shape:
        """Check that there are `count` components, inherit from them, and return the batch shape of one."""
        parts = self._parts()
        batch = self._broadcast({f"component {k}": part.batch_shape for k, part in enumerate(parts)})
        if isinstance(self.d, list):
            batch = (*batch, len(parts))
        if batch[-1:] != (count,):
            raise ModelError(
                f"{type(self).__name__}: {owner} has {count} entries, so d must be a list of {count} "
                f"distributions or have a last axis of that length, but its batch has shape {batch}"
            )
        self.proper, self.normalised = all(p.proper for p in parts), all(p.normalised for p in parts)
        self.has_atoms = any(part.has_atoms for part in parts)
        self.support = (self._envelope(0, np.min, lesser), self._envelope(1, np.max, greater))
        return batch[:-1]

    def _envelope(self, side: int, reduce: Callable[..., Array], combine: Callable[..., Operand]) -> Operand:
        end, *others = (part.support[side] for part in self._parts())
        if not isinstance(self.d, list) and np.ndim(end) > len(self._event):
            return reduce(end, axis=-1 - len(self._event))
        for other in others:
            end = combine(end, other)
        return end

    def _each(self, f: Callable[[Any, Array], Array], x: Array) -> Array:
        """`f(component, x)` for every component, along a new last axis."""
        if not isinstance(self.d, list):
            return broadcast(f(self.d, np.expand_dims(x, -1 - len(self._event))), self.d.batch_shape)
        values = [f(part, x) for part in self.d]
        shape = np.broadcast_shapes(*map(np.shape, values))
        return np.stack([broadcast(value, shape) for value in values], axis=-1)

    def _log_densities(self, x: Array) -> Array:
        def log_density(part: Distribution, x: Array) -> Array:
            log_p = masked_log_density(part, x)
            return unless_impossible(log_p) if self.discrete else log_p

        return self._each(log_density, x)

    def has_atom_at(self, x: Array) -> Array:
        if self._event:
            return Distribution.has_atom_at(self, x)
        return any_over(self._each(lambda part, x: part.has_atom_at(x), x), -1)

    def _in_any(self, x: Array) -> Array:
        return any_over(self._each(lambda part, x: part.contains(x), x), -1)

    def _transform(self) -> Transform:
        first, *others = (part.transform for part in self._parts())
        shared = not isinstance(first, Identity | Interval) and all(type(t) is type(first) for t in others)
        return first if shared else super()._transform()

    def _mixture_moments(self, chances: Array) -> tuple[Array, Array]:
        """The mean and the standard deviation, given the chance of each component."""
        count, values = chances.shape[-1], (slice(None),) * len(self._event)
        weights = [chances[(..., k, *(None,) * len(values))] for k in range(count)]
        if isinstance(self.d, list):
            return quadrature.mixture_moments(
                weights, [part.mean for part in self.d], [part.sd for part in self.d]
            )
        means, sds = (
            [moment[(..., k, *values)] for k in range(count)] for moment in (self.d.mean, self.d.sd)
        )
        return quadrature.mixture_moments(weights, means, sds)

    def _draw_from(self, chosen: Array, count: int, rng: np.random.Generator) -> Array:
        """One draw from each chosen component."""
        if traced(chosen) and not self._event:  # vector code draws from all, and keeps one
            if not isinstance(self.d, list):
                return pick(self.d.draw((*chosen.shape, count), rng), chosen)
            return pick(np.stack([part.draw(chosen.shape, rng) for part in self.d], axis=-1), chosen)
        chosen = np.asarray(chosen)
        values = np.empty((*chosen.shape, *self._event))
        for k in np.unique(chosen):
            rows = chosen == k
            if isinstance(self.d, list):
                part = attributes.select(self.d[k], chosen.shape, rows)
            else:
                part = attributes.select(self.d, (*chosen.shape, count), (rows, k))
            values[rows] = part.draw((int(rows.sum()), *self._event), rng)
        return values


class Mixture(WithComponents):
    """A draw from component `k` with probability `weights[k]`.

    `d` is a list of distributions, or one whose last axis (before those of a vector) runs over components.
    """

    domains = {"weights": domains.SIMPLEX}
    _inner_axes = 1
    weights: Array

    def __init__(self, weights: ArrayLike, d: Distribution | Sequence[Distribution]) -> None:
        self._take_components(d)
        self._bind(weights=weights)

    def _prepare(self) -> None:
        batch = self._component_batch(self.weights.shape[-1], "weights")
        self.shape = (*self._broadcast({"weights": self.shape, "d": batch}), *self._event)
        self.event_ndim = len(self._event)

    def _mix(self, log_p: Array) -> Array:
        log_weights = unless_impossible(np.log(self.weights))
        if log_p.shape[-1] == 2:
            return np.logaddexp(log_p[..., 0] + log_weights[..., 0], log_p[..., 1] + log_weights[..., 1])
        return logsumexp(log_p + log_weights, axis=-1)

    def contains(self, x: Array) -> Array:
        return self._in_any(x)

    def log_density(self, x: Array) -> Array:
        return self._mix(self._log_densities(x))

    def _logcdf(self, x: Array) -> Array:
        return self._mix(self._each(lambda part, x: part.logcdf(x), x))

    def _logsf(self, x: Array) -> Array:
        return self._mix(self._each(lambda part, x: part.logsf(x), x))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        chosen = choose(self.weights, shape[: len(shape) - self.event_ndim], rng)
        return self._draw_from(chosen, self.weights.shape[-1], rng)

    def _moments(self) -> tuple[Array, Array]:
        return self._mixture_moments(self.weights)


class ZeroInflated(Composite):
    """0 with probability `p_zero`, and otherwise a draw from `d`, which may be 0 as well."""

    domains = {"p_zero": domains.PROBABILITY}
    d: Distribution
    p_zero: Array

    def __init__(self, d: Distribution, p_zero: ArrayLike) -> None:
        self.d = self._scalar(d)
        self._bind(p_zero=p_zero)

    def _prepare(self) -> None:
        self._inherit()
        self.has_atoms = True
        self.support = (lesser(self.d.support[0], 0.0), greater(self.d.support[1], 0.0))

    def _rest(self) -> Distribution:
        """The distribution of the values that do not come from the extra mass at 0."""
        return self.d

    def _log_chances(self) -> tuple[Array, Array]:
        return np.log(self.p_zero), np.log1p(-self.p_zero)

    def contains(self, x: Array) -> Array:
        return self.d.contains(x) | (x == 0)

    def has_atom_at(self, x: Array) -> Array:
        return self.d.has_atom_at(x) | (x == 0)

    def log_density(self, x: Array) -> Array:
        (log_zero, log_rest), rest = self._log_chances(), self._rest()
        log_p = log_rest + masked_log_density(rest, x)
        shared = rest.discrete or rest.has_atoms
        zero_too = shared and not always((rest.support[0] > 0) | (rest.support[1] < 0))
        return np.where(x == 0, log_add(log_zero, log_p) if zero_too else log_zero, log_p)

    def _with_zero(self, included: Array, log_p: Array) -> Array:
        log_zero, log_rest = self._log_chances()
        return log_add(np.where(included, log_zero, -np.inf), log_rest + log_p)

    def _logcdf(self, x: Array) -> Array:
        return self._with_zero(x >= 0, self._rest().logcdf(x))

    def _logsf(self, x: Array) -> Array:
        return self._with_zero(x < 0, self._rest().logsf(x))

    def _ppf(self, q: Array) -> Array:
        if self.discrete or self.d.has_atoms:
            return super()._ppf(q)
        share = 1 - self.p_zero
        negative = share * self.d.cdf(0.0)
        level = np.where(q <= negative, q, q - self.p_zero) / share
        at_zero = (q > negative) & (q <= negative + self.p_zero)
        return np.where(at_zero, 0.0, self.d.ppf(np.where(at_zero, 0.5, np.minimum(level, 1 - 2**-53))))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return np.where(rng.random(shape) < self.p_zero, 0, self._rest().draw(shape, rng))

    def _moments(self) -> tuple[Array, Array]:
        rest = self._rest()
        return quadrature.mixture_moments([self.p_zero, 1 - self.p_zero], [0, rest.mean], [0, rest.sd])


class Hurdle(ZeroInflated):
    """0 with probability `p_zero`, and otherwise a draw from `d` that is not 0."""

    def _prepare(self) -> None:
        super()._prepare()
        if self.discrete or self.d.has_atoms:
            least = asarray(self.d.support[0])
            self._require((least >= 0) & self.discrete, "a d with point masses must be a count from 0", least)

    def _rest(self) -> Distribution:
        return Truncated(self.d, 1, None) if self.discrete else super()._rest()

    @derived
    def mean(self) -> Array:
        # The zeros of a count add nothing to its mean, so this needs no sum over the other values.
        kept = -np.expm1(self.d.logpdf(0)) if self.discrete else 1
        return result(
            broadcast(np.where(self.p_zero < 1, (1 - self.p_zero) * self.d.mean / kept, 0.0), self.shape)
        )
