"""Distributions of counts."""

import numpy as np

from fermiac.distributions import domains, quantiles
from fermiac.distributions.base import Support, derived
from fermiac.distributions.families import tails
from fermiac.distributions.family import Family
from fermiac.distributions.numerics import broadcast, either, for_huge_counts, tracing, weighted, where_valid
from fermiac.graph import Array, ArrayLike, Shape
from fermiac.graph.ops import special


class Count(Family):
    """A distribution on the whole numbers from 0."""

    discrete = True
    support: Support = (0.0, np.inf)


def _poisson_draws(rate: Array, shape: Shape, rng: np.random.Generator) -> Array:
    """NumPy refuses the rates that vague priors produce; a rounded normal is exact enough there."""
    if tracing(rng):
        return rng.poisson(np.minimum(rate, 1e30), shape)
    huge = rate > 1e15
    counts = rng.poisson(np.where(huge, 0.0, rate), shape)
    if not np.any(huge):
        return counts
    rate = np.minimum(rate, 1e30)
    return np.where(huge, np.round(rng.normal(rate, np.sqrt(rate), shape)), counts)


class Poisson(Count):
    """The number of independent events with mean `rate`, or `exp(log_rate)`."""

    domains = {"rate": domains.NON_NEGATIVE, "log_rate": domains.LOG_SCALE}

    def __init__(self, rate: ArrayLike | None = None, *, log_rate: ArrayLike | None = None) -> None:
        self._bind_one_of({"rate": rate, "log_rate": log_rate})

    @derived
    def rate(self) -> Array:
        """The mean."""
        return np.exp(self.log_rate)

    @derived
    def log_rate(self) -> Array:
        """The log of the mean."""
        return np.log(self.rate)

    def log_density(self, x: Array) -> Array:
        usual = weighted(x, self.log_rate) - self.rate - special.gammaln(x + 1)
        return for_huge_counts(x, lambda: tails.saddle_point(x, self.rate), usual)

    def _logcdf(self, x: Array) -> Array:
        return where_valid(x != 0, special.log_gammaincc(x + 1, self.rate), -self.rate)

    def _logsf(self, x: Array) -> Array:
        tail = special.log_gammainc(x + 1, self.rate)
        return either(self.rate < 1e-100, lambda: self.log_density(x + 1), lambda: tail)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return _poisson_draws(self.rate, shape, rng)

    def _moments(self) -> tuple[Array, Array]:
        return self.rate, np.sqrt(self.rate)


class NegativeBinomial(Count):
    """Overdispersed counts with mean `mu` and variance `mu + mu**2 / phi`."""

    domains = {"mu": domains.NON_NEGATIVE, "phi": domains.POSITIVE}
    mu: Array
    phi: Array

    def __init__(self, mu: ArrayLike, phi: ArrayLike) -> None:
        self._bind(mu=mu, phi=phi)

    def log_density(self, x: Array) -> Array:
        mu, phi = self.mu, self.phi
        constant = special.log_rising(phi, x) - x * np.log(phi) - special.gammaln(x + 1)
        usual = weighted(x, np.log(mu)) - (x + phi) * np.log1p(mu / phi) + constant
        return for_huge_counts(
            x, lambda: tails.binomial_saddle_point(x, phi, *self._chances()) - np.log1p(x / phi), usual
        )

    def _chances(self) -> tuple[Array, Array]:
        return self.mu / (self.mu + self.phi), self.phi / (self.mu + self.phi)

    def _logcdf(self, x: Array) -> Array:
        p, q = self._chances()
        tail = tails.beta_below(self.phi, x + 1, q, p)
        return where_valid(x != 0, tail, -self.phi * np.log1p(self.mu / self.phi))

    def _logsf(self, x: Array) -> Array:
        return tails.beta_below(x + 1, self.phi, *self._chances())

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return _poisson_draws(rng.standard_gamma(self.phi, shape) / self.phi * self.mu, shape, rng)

    def _moments(self) -> tuple[Array, Array]:
        return self.mu, np.sqrt(self.mu + self.mu**2 / self.phi)


class Geometric(Count):
    """The number of trials up to and including the first success, which has probability `p`."""

    domains = {"p": domains.POSITIVE_PROBABILITY}
    support = (1.0, np.inf)
    p: Array

    def __init__(self, p: ArrayLike) -> None:
        self._bind(p=p)

    def log_density(self, x: Array) -> Array:
        return np.log(self.p) + weighted(x - 1, np.log1p(-self.p))

    def _logsf(self, x: Array) -> Array:
        return x * np.log1p(-self.p)

    def _ppf(self, q: Array) -> Array:
        return np.ceil(np.log1p(-q) * ((1 - quantiles.SLACK) / np.log1p(-self.p)))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.geometric(self.p, shape)

    def _moments(self) -> tuple[Array, Array]:
        return 1 / self.p, np.sqrt(1 - self.p) / self.p


class DiscreteUniform(Family):
    """Equal chances for the whole numbers from `lower` to `upper`, both included."""

    domains = {"lower": domains.INTEGER, "upper": domains.INTEGER}
    discrete = True
    lower: Array
    upper: Array
    _complement_near_one = True

    def __init__(self, lower: ArrayLike, upper: ArrayLike) -> None:
        self._bind(lower=lower, upper=upper)

    def _prepare(self) -> None:
        self._require(self.lower <= self.upper, "lower must be at most upper", self.lower, self.upper)
        self.support = (self.lower, self.upper)
        self._count = self.upper - self.lower + 1

    def log_density(self, x: Array) -> Array:
        return broadcast(-np.log(self._count), np.shape(x))

    def _logcdf(self, x: Array) -> Array:
        return np.log((x - self.lower + 1) / self._count)

    def _logsf(self, x: Array) -> Array:
        return np.log((self.upper - x) / self._count)

    def _ppf(self, q: Array) -> Array:
        return np.ceil(q * (self._count * (1 - 1e-14))) + (self.lower - 1)  # despite the rounding of a cdf

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.integers(self.lower.astype(np.int64), self.upper.astype(np.int64), shape, endpoint=True)

    def _moments(self) -> tuple[Array, Array]:
        return (self.lower + self.upper) / 2, np.sqrt((self._count**2 - 1) / 12)
