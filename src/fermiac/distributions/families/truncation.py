"""Truncated and censored distributions."""

import numpy as np

from fermiac.distributions import attributes, domains, quadrature, quantiles
from fermiac.distributions.base import Distribution
from fermiac.distributions.composite import Composite, is_simple
from fermiac.distributions.families import tails
from fermiac.distributions.families.real import Normal
from fermiac.distributions.numerics import (
    LOG_2,
    all_of,
    always,
    either,
    greater,
    lesser,
    log_difference,
    scalar,
    traced,
    tracing,
    where_valid,
)
from fermiac.graph import Array, ArrayLike, Operand, Shape
from fermiac.graph.ops.special import log1mexp
from fermiac.graph.special_functions.scipy_backend import with_scipy

_REJECTION_ROUNDS = 30  # about what it costs to invert the cdf


def _just_below(d: Distribution, bound: Array) -> Array:
    """The point whose cdf is the mass strictly below a bound."""
    before = np.ceil(bound) - 1 if d.discrete else bound
    if d.has_atoms and not d.discrete and not traced(bound):
        before = np.nextafter(bound, -np.inf)
    return where_valid(np.logical_not(bound <= d.support[0]), before, -np.inf)


def _log_between(d: Distribution, after: Array, upper: Operand) -> Array:
    if always(after == -np.inf):
        return scalar(0.0) if always(upper == np.inf) else d.logcdf(upper)
    if always(upper == np.inf):
        only_first = d.discrete and always(after == d.support[0])
        return log1mexp(d.log_density(after)) if only_first else d.logsf(after)
    # Differences are taken in the tail that the interval is nearer to, where they keep their digits.
    below: Array = d.logcdf(after)
    left = below < -LOG_2
    larger = either(left, lambda: d.logcdf(upper), lambda: d.logsf(after))
    smaller = either(left, lambda: below, lambda: d.logsf(upper))
    log_p = log_difference(larger, smaller)
    if d.discrete or not is_simple(d):
        return log_p
    # Over a sliver even that difference cancels, but a density without gaps is as good as constant.
    sliver = (larger - smaller < 1e-6) & (upper > after)
    return either(sliver, lambda: d.log_density(0.5 * (after + upper)) + np.log(upper - after), lambda: log_p)


def log_mass(d: Distribution, lower: Array, upper: Operand) -> Array:
    """The log probability of a value from `lower` to `upper`, both included."""
    return with_scipy(False, lambda: _log_between(d, _just_below(d, lower), upper))


def moments_between(d: Distribution, lower: Array, upper: Array) -> tuple[Array, Array]:
    """The mean and the standard deviation of the values from `lower` to `upper`."""
    if type(d) is Normal and not traced(d.mu, d.sigma, lower, upper):
        return tails.normal_moments_between(d.mu, d.sigma, lower, upper)
    return (quadrature.batch_moments if is_simple(d) else quadrature.moments)(Truncated(d, lower, upper))


class WithBounds(Composite):
    """A distribution with a lower and an upper bound, each None or infinite where there is none."""

    domains = {"lower": domains.EXTENDED, "upper": domains.EXTENDED}
    d: Distribution
    lower: Array
    upper: Array

    def __init__(
        self, d: Distribution, lower: ArrayLike | None = None, upper: ArrayLike | None = None
    ) -> None:
        self.d = self._scalar(d)
        self._bind(lower=-np.inf if lower is None else lower, upper=np.inf if upper is None else upper)


class Truncated(WithBounds):
    """`d`, given that its value lies from `lower` to `upper`. An improper `d` stays unnormalised."""

    def _prepare(self) -> None:
        self._inherit()
        lower, upper = self.lower, self.upper
        ordered = np.less_equal if self.discrete else np.less
        self._require(ordered(lower, upper), "lower must be below upper", lower, upper)
        if self.discrete:
            lower, upper = np.ceil(lower), np.floor(upper)
        self.support = (greater(lower, self.d.support[0]), lesser(upper, self.d.support[1]))
        rule = "lower and upper must enclose some of the support of d"
        self._require(ordered(*self.support), rule, self.lower, self.upper)

    def _log_total(self) -> Array:
        if not self.proper:
            return scalar(0.0)
        total = log_mass(self.d, self.lower, self.upper)
        return where_valid(total > -np.inf, total, np.inf)  # Without any mass, every value is impossible.

    def contains(self, x: Array) -> Array:
        inside = super().contains(x)
        return inside if is_simple(self.d) else inside & self.d.contains(x)

    def log_density(self, x: Array) -> Array:
        return self.d.log_density(x) - self._log_total()

    def _logcdf(self, x: Array) -> Array:
        return log_mass(self.d, self.lower, x) - self._log_total()

    def _logsf(self, x: Array) -> Array:
        return _log_between(self.d, x, self.upper) - self._log_total()

    def _ppf(self, q: Array) -> Array:
        d, total = self.d, self._log_total()
        self._require(total < np.inf, "d must have some mass from lower to upper", self.lower, self.upper)
        below = np.logaddexp(d.logcdf(_just_below(d, self.lower)), np.log(q) + total)
        above = np.logaddexp(d.logsf(self.upper), np.log1p(-q) + total)
        if not self.discrete and always((below > -600) & (above > -9)):
            return np.clip(d.ppf(np.exp(below)), *self.support)
        return quantiles.invert_tails(d, below, above, *self.support)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        """By rejection while that pays, and by inverting the cdf for the rest."""
        if tracing(rng) and type(d := self.d) is Normal:
            ends = (np.clip(d._z(end), -1e150, 1e150) for end in self.support)  # their squares stay finite
            z: Array = rng.normal_between(*ends, shape)  # type: ignore[attr-defined]
            return d.mu + d.sigma * z
        values = np.array(self.d.draw(shape, rng), dtype=float)
        pending = np.array((values < self.lower) | (values > self.upper))
        for _ in range(_REJECTION_ROUNDS):
            count = int(pending.sum())
            if not count:
                return values
            rest = attributes.select(self, shape, pending)
            values[pending] = tried = rest.d.draw((count,), rng)
            pending[pending.copy()] = (tried < rest.lower) | (tried > rest.upper)
            if pending.sum() > 0.97 * count:
                break
        if pending.any():
            values[pending] = attributes.select(self, shape, pending)._ppf(rng.random(pending.sum()))
        return values

    def _moments(self) -> tuple[Array, Array]:
        return moments_between(self.d, self.lower, self.upper)


class Censored(WithBounds):
    """`d` as an instrument reports it: values beyond `lower` or `upper` are recorded as that bound."""

    def _prepare(self) -> None:
        self._inherit()
        self.has_atoms = True
        self._require(self.lower < self.upper, "lower must be below upper", self.lower, self.upper)
        for name, bound in self.parameters.items() if self.discrete else ():
            self._require(np.floor(bound) == bound, f"{name} must be a whole number, as d is discrete", bound)
        lower, upper = (lesser(greater(end, self.lower), self.upper) for end in self.d.support)
        self.support = (lower, upper)

    def _at_bounds(self, x: Array) -> tuple[Array, Array]:
        """Whether `x` is on each bound. A bound at or beyond the end of the support censors nothing."""
        least, most = self.d.support
        return all_of(x <= self.lower, self.lower > least), all_of(x >= self.upper, self.upper < most)

    def interval(self, x: Array) -> tuple[Array, Array]:
        """The range of values of `d` that each plain `x` stands for, by the bounds that are known."""
        lower, upper = attributes.known_bounds((self.lower, self.upper))
        least, most = attributes.known_bounds(self.d.support)
        low, high = (x <= lower) & (lower > least), (x >= upper) & (upper < most)
        return np.where(low, -np.inf, x), np.where(high, np.inf, x)

    def has_atom_at(self, x: Array) -> Array:
        return self.d.has_atom_at(x) | np.less(*self.interval(x))

    def contains(self, x: Array) -> Array:
        low, high = self._at_bounds(x)
        return super().contains(x) & (self.d.contains(x) | low | high)

    def log_density(self, x: Array) -> Array:
        low, high = self._at_bounds(x)
        log_p = self.d.log_density(x)
        if not always(~low):
            log_p = np.where(low, with_scipy(False, self.d.logcdf, self.lower), log_p)
        if not always(~high):
            log_p = np.where(high, log_mass(self.d, self.upper, np.inf), log_p)
        return log_p

    def _logcdf(self, x: Array) -> Array:
        return self.d.logcdf(x)

    def _logsf(self, x: Array) -> Array:
        return self.d.logsf(x)

    def _ppf(self, q: Array) -> Array:
        return self.d.ppf(q)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return np.clip(self.d.draw(shape, rng), self.lower, self.upper)

    def _moments(self) -> tuple[Array, Array]:
        if self.discrete:
            return quadrature.moments(self)
        logs = self.d.logcdf(self.lower), log_mass(self.d, self.lower, self.upper), self.d.logsf(self.upper)
        mean, sd = moments_between(self.d, self.lower, self.upper)
        return quadrature.mixture_moments(
            [np.exp(log_p) for log_p in logs], [self.lower, mean, self.upper], [0, sd, 0]
        )
