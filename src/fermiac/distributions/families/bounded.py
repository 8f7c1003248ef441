"""Continuous distributions on an interval."""

import functools
import math

import numpy as np

from fermiac.distributions.attributes import recompute_where
from fermiac.distributions.domains import NON_NEGATIVE, POSITIVE, REAL
from fermiac.distributions.families import tails
from fermiac.distributions.family import Family
from fermiac.distributions.numerics import (
    LOG_2,
    broadcast,
    for_huge_counts,
    log_gamma_draws,
    scipy_special,
    traced,
    tracing,
    weighted,
)
from fermiac.distributions.transforms import Angle
from fermiac.graph import Array, ArrayLike, Shape
from fermiac.graph.ops import special
from fermiac.graph.ops.elementwise import expit
from fermiac.graph.special_functions.formulas import LOG_SQRT_2PI, horner
from fermiac.graph.special_functions.scipy_backend import scipy_wanted


class Uniform(Family):
    """Equal density from `lower` to `upper`."""

    domains = {"lower": REAL, "upper": REAL}
    lower: Array
    upper: Array
    _complement_near_one = True

    def __init__(self, lower: ArrayLike = 0.0, upper: ArrayLike = 1.0) -> None:
        self._bind(lower=lower, upper=upper)

    def _prepare(self) -> None:
        self._require(self.lower < self.upper, "lower must be below upper", self.lower, self.upper)
        self.support = (self.lower, self.upper)

    def log_density(self, x: Array) -> Array:
        return broadcast(-np.log(self.upper - self.lower), np.shape(x))

    def _logcdf(self, x: Array) -> Array:
        return np.log((x - self.lower) / (self.upper - self.lower))

    def _logsf(self, x: Array) -> Array:
        return np.log((self.upper - x) / (self.upper - self.lower))

    def _ppf(self, q: Array) -> Array:
        return self.lower + q * (self.upper - self.lower)

    def _moments(self) -> tuple[Array, Array]:
        return (self.lower + self.upper) / 2, (self.upper - self.lower) / math.sqrt(12)


class Beta(Family):
    """A probability with mean `alpha / (alpha + beta)`."""

    domains = {"alpha": POSITIVE, "beta": POSITIVE}
    support = (0.0, 1.0)
    alpha: Array
    beta: Array

    def __init__(self, alpha: ArrayLike, beta: ArrayLike) -> None:
        self._bind(alpha=alpha, beta=beta)

    def log_density(self, x: Array) -> Array:
        a, b = self.alpha, self.beta
        usual = weighted(a - 1, np.log(x)) + weighted(b - 1, np.log1p(-x)) - special.betaln(a, b)
        return for_huge_counts(
            np.minimum(a, b),
            lambda: tails.binomial_saddle_point(a - 1, b - 1, x, 1 - x) + np.log(a + b - 1),
            usual,
        )

    def _logcdf(self, x: Array) -> Array:
        return special.log_betainc(self.alpha, self.beta, x)

    def _logsf(self, x: Array) -> Array:
        return special.log_betaincc(self.alpha, self.beta, x)

    def _ppf(self, q: Array) -> Array:
        return scipy_special().betaincinv(self.alpha, self.beta, q)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        if tracing(rng):
            return expit(log_gamma_draws(self.alpha, shape, rng) - log_gamma_draws(self.beta, shape, rng))
        return rng.beta(self.alpha, self.beta, shape)

    def _moments(self) -> tuple[Array, Array]:
        total = self.alpha + self.beta
        return self.alpha / total, np.sqrt(self.alpha / total * (self.beta / total) / (total + 1))


class VonMises(Family):
    """An angle in [-pi, pi] with mode `mu` and concentration `kappa`.

    `mean` and `sd` are circular: the mean direction, and `sqrt(-2 log R)` for the mean resultant length `R`.
    """

    domains = {"mu": REAL, "kappa": NON_NEGATIVE}
    support = (-np.pi, np.pi)
    transform = Angle()
    mu: Array
    kappa: Array

    def __init__(self, mu: ArrayLike, kappa: ArrayLike) -> None:
        self._bind(mu=mu, kappa=kappa)

    def log_density(self, x: Array) -> Array:
        constant = special.log_i0e(self.kappa) + 2 * LOG_SQRT_2PI
        return -2 * self.kappa * np.sin(0.5 * (x - self.mu)) ** 2 - constant

    def _arcs(self, x: Array) -> tuple[Array, Array]:
        below = tails.von_mises_arc(-np.pi - self.mu, np.pi + x, self.kappa)
        return below, tails.von_mises_arc(self.mu - np.pi, np.pi - x, self.kappa)

    def _log_tail(self, x: Array, above: bool) -> Array:
        """Plain values in the bulk take a series, which is 100 times quicker than the integral."""
        integral = functools.partial(Family._log_tail, above=above)
        if traced(x) or not (scipy_wanted() and self.is_plain()) or self.kappa.ndim or self.kappa > 1000:
            return integral(self, x)
        p = broadcast(self._fourier_cdf(x), self.shape)
        sure = (np.minimum(p, 1 - p) > 1e-3) & (np.abs(x) < np.pi)  # a smaller tail keeps under 12 digits
        return recompute_where(np.log1p(-p) if above else np.log(p), ~sure, integral, self, x)[()]

    def _fourier_cdf(self, x: Array) -> Array:
        """The Fourier series of the density, integrated term by term. It has 300 terms at kappa = 1000."""
        k = np.arange(1, 15 + int(9 * np.sqrt(self.kappa)))
        terms = [0, *(scipy_special().ive(k, self.kappa) / (k * scipy_special().i0e(self.kappa))).tolist()]
        end, start = (horner(np.exp(1j * np.subtract(at, self.mu)), terms).imag for at in (x, -np.pi))
        waves: Array = end - start
        return 0.5 + (0.5 * x + waves) / np.pi

    def _logcdf(self, x: Array) -> Array:
        below, above = self._arcs(x)
        return np.where(below < -LOG_2, below, special.log1mexp(above))

    def _logsf(self, x: Array) -> Array:
        below, above = self._arcs(x)
        return np.where(above < -LOG_2, above, special.log1mexp(below))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.vonmises(_wrap(self.mu), self.kappa, shape)

    def _moments(self) -> tuple[Array, Array]:
        resultant = scipy_special().i1e(self.kappa) / scipy_special().i0e(self.kappa)
        return _wrap(self.mu), np.sqrt(-2 * np.log(resultant))


def _wrap(angle: Array) -> Array:
    return np.arctan2(np.sin(angle), np.cos(angle))
