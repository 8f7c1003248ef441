"""Distributions of positive numbers."""

import numpy as np

from fermiac.distributions.base import Support
from fermiac.distributions.domains import POSITIVE, REAL
from fermiac.distributions.families import tails
from fermiac.distributions.family import Family
from fermiac.distributions.numerics import for_huge_counts, scalar, scipy_special, weighted, where_valid
from fermiac.graph import Array, ArrayLike, Shape
from fermiac.graph.ops import special
from fermiac.graph.special_functions.formulas import LOG_SQRT_2PI


class Positive(Family):
    """A distribution on the positive numbers."""

    domains = {
        "mu": REAL,
        **dict.fromkeys(["alpha", "nu", "rate", "scale", "sigma"], POSITIVE),
    }
    support: Support = (0.0, np.inf)


class Exponential(Positive):
    """Waiting times with mean `1 / rate`."""

    rate: Array

    def __init__(self, rate: ArrayLike = 1.0) -> None:
        self._bind(rate=rate)

    def log_density(self, x: Array) -> Array:
        return np.log(self.rate) - self.rate * x

    def _logsf(self, x: Array) -> Array:
        return -self.rate * x

    def _ppf(self, q: Array) -> Array:
        return -np.log1p(-q) / self.rate

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.standard_exponential(shape) / self.rate

    def _moments(self) -> tuple[Array, Array]:
        return 1 / self.rate, 1 / self.rate


def _invertible(alpha: Array) -> Array:
    """NaN for a shape so large that SciPy's series for the lower tail stops too soon."""
    return where_valid(alpha < 2e5, alpha, np.nan)


class Gamma(Positive):
    """The gamma distribution with shape `alpha` and mean `alpha / rate`."""

    alpha: Array
    rate: Array

    def __init__(self, alpha: ArrayLike, rate: ArrayLike) -> None:
        self._bind(alpha=alpha, rate=rate)

    def log_density(self, x: Array) -> Array:
        constant = self.alpha * np.log(self.rate) - special.gammaln(self.alpha)
        usual = weighted(self.alpha - 1, np.log(x)) - self.rate * x + constant
        return for_huge_counts(
            self.alpha, lambda: tails.saddle_point(self.alpha - 1, self.rate * x) + np.log(self.rate), usual
        )

    def _logcdf(self, x: Array) -> Array:
        return special.log_gammainc(self.alpha, self.rate * x)

    def _logsf(self, x: Array) -> Array:
        return special.log_gammaincc(self.alpha, self.rate * x)

    def _ppf(self, q: Array) -> Array:
        return scipy_special().gammaincinv(_invertible(self.alpha), q) / self.rate

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.standard_gamma(self.alpha, shape) / self.rate

    def _moments(self) -> tuple[Array, Array]:
        return self.alpha / self.rate, np.sqrt(self.alpha) / self.rate


class ChiSquared(Gamma):
    """The sum of the squares of `nu` standard normals."""

    nu: Array

    def __init__(self, nu: ArrayLike) -> None:
        self._bind(nu=nu)

    def _prepare(self) -> None:
        self.alpha, self.rate = 0.5 * self.nu, scalar(0.5)


class InverseGamma(Positive):
    """The reciprocal of a gamma variable with shape `alpha` and rate `scale`."""

    alpha: Array
    scale: Array

    def __init__(self, alpha: ArrayLike, scale: ArrayLike) -> None:
        self._bind(alpha=alpha, scale=scale)

    def log_density(self, x: Array) -> Array:
        a, log_x = self.alpha, np.log(x)
        usual = (a * np.log(self.scale) - special.gammaln(a)) - (a + 1) * log_x - self.scale * (1 / x)
        log_p = for_huge_counts(a, lambda: tails.saddle_point(a, self.scale / x) + np.log(a) - log_x, usual)
        return where_valid(log_x > -np.inf, log_p, -np.inf)

    def _logcdf(self, x: Array) -> Array:
        return special.log_gammaincc(self.alpha, self.scale / x)

    def _logsf(self, x: Array) -> Array:
        return special.log_gammainc(self.alpha, self.scale / x)

    def _ppf(self, q: Array) -> Array:
        return self.scale / scipy_special().gammainccinv(_invertible(self.alpha), q)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.scale / rng.standard_gamma(self.alpha, shape)

    def _moments(self) -> tuple[Array, Array]:
        mean = np.where(self.alpha > 1, self.scale / (self.alpha - 1), np.inf)
        return mean, np.where(self.alpha > 2, mean / np.sqrt(self.alpha - 2), np.inf)


class LogNormal(Positive):
    """A variable whose log is normal with mean `mu` and standard deviation `sigma`."""

    mu: Array
    sigma: Array

    def __init__(self, mu: ArrayLike = 0.0, sigma: ArrayLike = 1.0) -> None:
        self._bind(mu=mu, sigma=sigma)

    def standard(self) -> "LogNormal":
        return LogNormal(0.0, 1.0)

    def _z(self, x: Array) -> Array:
        log_x: Array = np.log(x)
        return (log_x - self.mu) / self.sigma

    def log_density(self, x: Array) -> Array:
        log_x = np.log(x)
        jacobian = where_valid(log_x > -np.inf, log_x, 0.0)
        return -0.5 * self._z(x) ** 2 - jacobian - (np.log(self.sigma) + LOG_SQRT_2PI)

    def _logcdf(self, x: Array) -> Array:
        return special.log_ndtr(self._z(x))

    def _logsf(self, x: Array) -> Array:
        return special.log_ndtr(-self._z(x))

    def _ppf(self, q: Array) -> Array:
        return np.exp(self.mu + self.sigma * scipy_special().ndtri(q))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return np.exp(self.mu + self.sigma * rng.standard_normal(shape))

    def _moments(self) -> tuple[Array, Array]:
        mean = np.exp(self.mu + 0.5 * self.sigma**2)
        return mean, mean * np.sqrt(np.expm1(self.sigma**2))


class Weibull(Positive):
    """Lifetimes that survive to `x` with probability `exp(-(x / scale)**alpha)`."""

    alpha: Array
    scale: Array

    def __init__(self, alpha: ArrayLike, scale: ArrayLike) -> None:
        self._bind(alpha=alpha, scale=scale)

    def log_density(self, x: Array) -> Array:
        constant: Array = np.log(self.alpha) - self.alpha * np.log(self.scale)
        log_x = np.log(x)
        return constant + weighted(self.alpha - 1, log_x) + np.where(log_x > -np.inf, self._logsf(x), 0.0)

    def _log_hazard(self, x: Array) -> Array:
        return self.alpha * (np.log(x) - np.log(self.scale))

    def _logcdf(self, x: Array) -> Array:
        return tails.log_event(self._log_hazard(x))

    def _logsf(self, x: Array) -> Array:
        return -np.exp(self._log_hazard(x))

    def _ppf(self, q: Array) -> Array:
        return self.scale * (-np.log1p(-q)) ** (1 / self.alpha)

    def _moments(self) -> tuple[Array, Array]:
        first, second = (special.gammaln(1 + k / self.alpha) for k in (1, 2))
        mean = self.scale * np.exp(first)
        return mean, mean * np.sqrt(np.expm1(second - 2 * first))


class Pareto(Positive):
    """A power law from `scale` upwards, which exceeds `x` with probability `(scale / x)**alpha`."""

    alpha: Array
    scale: Array

    def __init__(self, alpha: ArrayLike, scale: ArrayLike) -> None:
        self._bind(alpha=alpha, scale=scale)

    def _prepare(self) -> None:
        self.support = (self.scale, np.inf)

    def log_density(self, x: Array) -> Array:
        return self.alpha * np.log(self.scale) + np.log(self.alpha) - (self.alpha + 1) * np.log(x)

    def _logsf(self, x: Array) -> Array:
        return -self.alpha * np.log1p((x - self.scale) / self.scale)

    def _ppf(self, q: Array) -> Array:
        return self.scale * np.exp(-np.log1p(-q) / self.alpha)

    def _moments(self) -> tuple[Array, Array]:
        mean = np.where(self.alpha > 1, self.scale * self.alpha / (self.alpha - 1), np.inf)
        return mean, np.where(self.alpha > 2, mean / np.sqrt(self.alpha * (self.alpha - 2)), np.inf)
