"""Distributions on the whole real line."""

import math
from typing import Self

import numpy as np

from fermiac.distributions.domains import POSITIVE, REAL
from fermiac.distributions.families import tails
from fermiac.distributions.family import Family
from fermiac.distributions.numerics import LOG_2, LOG_PI, log1p_square, scipy_special
from fermiac.errors import ModelError
from fermiac.graph import Array, ArrayLike, Node, Operand, Shape
from fermiac.graph.ops.elementwise import EXP, softplus
from fermiac.graph.ops.special import log_ndtr, logit
from fermiac.graph.special_functions.formulas import LOG_SQRT_2PI


class LocationScale(Family):
    """The distribution of `mu + sigma * z`. A subclass describes `z`, which is symmetric by default."""

    domains = {"mu": REAL, "sigma": POSITIVE, "nu": POSITIVE, "alpha": REAL}
    mu: Array
    sigma: Array

    def __init__(self, mu: ArrayLike = 0.0, sigma: ArrayLike = 1.0) -> None:
        self._bind(mu=mu, sigma=sigma)

    def standard(self) -> Self:
        standard = self.map_parameters(lambda p, _: p)
        standard._bind(**{**self.parameters, "mu": 0.0, "sigma": 1.0})
        vars(standard).update(mu=0, sigma=1)  # plain numbers drop out of a graph
        return standard

    def _z(self, x: Operand) -> Array:
        if isinstance(sigma := self.sigma, Node) and sigma.shape and sigma.op is EXP:
            return (x - self.mu) * np.exp(-sigma.args[0])  # which spares two divisions per row
        return (x - self.mu) / sigma

    def log_density(self, x: Array) -> Array:
        return self.kernel(self._z(x)) - (np.log(self.sigma) + self.log_constant())

    def _logcdf(self, x: Array) -> Array:
        return self.log_below(self._z(x))

    def _logsf(self, x: Array) -> Array:
        return self.log_above(self._z(x))

    def _ppf(self, q: Array) -> Array:
        return self.mu + self.sigma * self._quantile(q)

    def kernel(self, z: Array) -> Array:
        """The log density of `z`, but for its constant."""
        raise NotImplementedError

    def log_constant(self) -> Operand:
        """The log of the integral of `exp(kernel)`."""
        return 0.0

    def log_below(self, z: Array) -> Array:
        """The log probability of a standardised value of at most `z`."""
        raise NotImplementedError

    def log_above(self, z: Array) -> Array:
        """The log probability of a standardised value above `z`."""
        return self.log_below(-z)

    def _quantile(self, q: Array) -> Array:
        raise NotImplementedError


class Normal(LocationScale):
    """The Gaussian distribution with mean `mu` and standard deviation `sigma`."""

    def kernel(self, z: Array) -> Array:
        return -0.5 * z**2

    def log_constant(self) -> Operand:
        return LOG_SQRT_2PI

    def log_below(self, z: Array) -> Array:
        return log_ndtr(z)

    def _quantile(self, q: Array) -> Array:
        return scipy_special().ndtri(q)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.mu + self.sigma * rng.standard_normal(shape)

    def _moments(self) -> tuple[Operand, Operand]:
        return self.mu, self.sigma


class StudentT(LocationScale):
    """Student's t with `nu` degrees of freedom, location `mu` and scale `sigma`."""

    nu: Array

    def __init__(self, nu: ArrayLike, mu: ArrayLike = 0.0, sigma: ArrayLike = 1.0) -> None:
        self._bind(nu=nu, mu=mu, sigma=sigma)

    def kernel(self, z: Array) -> Array:
        return -0.5 * (self.nu + 1) * log1p_square(z * (1 / np.sqrt(self.nu)))

    def log_constant(self) -> Operand:
        return tails.student_log_constant(self.nu)

    def log_below(self, z: Array) -> Array:
        return tails.symmetric(z, lambda h: tails.student_beyond(self.nu, h) - LOG_2)

    def _quantile(self, q: Array) -> Array:
        return tails.student_quantile(self.nu, q)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.mu + self.sigma * rng.standard_t(self.nu, shape)

    def _moments(self) -> tuple[Operand, Operand]:
        return np.where(self.nu > 1, self.mu, np.nan), self.sigma * tails.student_sd(self.nu)


class Cauchy(LocationScale):
    """The Cauchy distribution with median `mu` and half-width `sigma`."""

    def kernel(self, z: Array) -> Array:
        return -log1p_square(z)

    def log_constant(self) -> Operand:
        return LOG_PI

    def log_below(self, z: Array) -> Array:
        return tails.symmetric(z, lambda h: np.log(np.arctan2(1.0, h)) - LOG_PI)

    def _quantile(self, q: Array) -> Array:
        outer = np.sign(q - 0.5) / np.tan(np.pi * np.minimum(q, 1 - q))
        return np.where(np.abs(q - 0.5) < 0.25, np.tan(np.pi * (q - 0.5)), outer)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.mu + self.sigma * np.tan(np.pi * (rng.random(shape) - 0.5))

    def _moments(self) -> tuple[Operand, Operand]:
        return np.nan, np.nan


class Laplace(LocationScale):
    """The double exponential distribution with location `mu` and scale `sigma`."""

    def kernel(self, z: Array) -> Array:
        return -np.abs(z)

    def log_constant(self) -> Operand:
        return LOG_2

    def log_below(self, z: Array) -> Array:
        return tails.symmetric(z, lambda h: -h - LOG_2)

    def _quantile(self, q: Array) -> Array:
        log_tail: Array = np.log(2 * np.minimum(q, 1 - q))
        return np.where(q < 0.5, log_tail, -log_tail)

    def _moments(self) -> tuple[Operand, Operand]:
        return self.mu, self.sigma * math.sqrt(2)


class Logistic(LocationScale):
    """The logistic distribution with location `mu` and scale `sigma`."""

    def kernel(self, z: Array) -> Array:
        return -np.abs(z) - 2 * softplus(-np.abs(z))

    def log_below(self, z: Array) -> Array:
        return -softplus(-z)

    def _quantile(self, q: Array) -> Array:
        return logit(q)

    def _moments(self) -> tuple[Operand, Operand]:
        return self.mu, self.sigma * math.pi / math.sqrt(3)


class Gumbel(LocationScale):
    """The distribution of maxima, with mode `mu` and scale `sigma`."""

    def kernel(self, z: Array) -> Array:
        return -np.maximum(z, -1e3) - np.exp(-z)  # where z has overflowed, inf must not cancel inf

    def log_below(self, z: Array) -> Array:
        return -np.exp(-z)

    def log_above(self, z: Array) -> Array:
        return tails.log_event(-z)

    def _quantile(self, q: Array) -> Array:
        return -np.log(-np.log(q))

    def _moments(self) -> tuple[Operand, Operand]:
        return self.mu + self.sigma * np.euler_gamma, self.sigma * math.pi / math.sqrt(6)


class SkewNormal(LocationScale):
    """Azzalini's skew normal with location `mu`, scale `sigma` and slant `alpha`."""

    alpha: Array
    _complement_near_one = True

    def __init__(self, mu: ArrayLike, sigma: ArrayLike, alpha: ArrayLike) -> None:
        self._bind(mu=mu, sigma=sigma, alpha=alpha)

    def kernel(self, z: Array) -> Array:
        return log_ndtr(self.alpha * z) - 0.5 * z**2

    def log_constant(self) -> Operand:
        return LOG_SQRT_2PI - LOG_2

    _ppf = Family._ppf

    def log_below(self, z: Array) -> Array:
        return tails.skew_normal_below(z, self.alpha)

    def log_above(self, z: Array) -> Array:
        return tails.skew_normal_below(-z, -self.alpha)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        z = self.alpha * np.abs(rng.standard_normal(shape)) + rng.standard_normal(shape)
        return self.mu + self.sigma * z / np.hypot(1, self.alpha)

    def _moments(self) -> tuple[Operand, Operand]:
        shift = math.sqrt(2 / math.pi) * self.alpha / np.hypot(1, self.alpha)
        return self.mu + self.sigma * shift, self.sigma * np.sqrt(1 - shift**2)


class Flat(Family):
    """The improper prior with density 1 on the whole line."""

    proper = normalised = False

    def __init__(self) -> None:
        self._bind()

    def log_density(self, x: Array) -> Array:
        return np.zeros(np.shape(x))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        raise ModelError(f"{type(self).__name__} is improper, so it has no draws: use a proper prior")

    def _moments(self) -> tuple[Operand, Operand]:
        return np.nan, np.nan
