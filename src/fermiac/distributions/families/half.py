"""Absolute values of distributions that are symmetric about 0."""

import math

import numpy as np

from fermiac.distributions.families import tails
from fermiac.distributions.families.positive import Positive
from fermiac.distributions.families.real import Cauchy, Flat, LocationScale, Normal, StudentT
from fermiac.distributions.numerics import LOG_2, LOG_PI, scipy_special
from fermiac.graph import Array, ArrayLike, Operand, Shape
from fermiac.graph.ops import special

_NORMAL, _CAUCHY = Normal(), Cauchy()


class Half(Positive):
    """The absolute value of a distribution that is symmetric about 0."""

    sigma: Array

    def __init__(self, sigma: ArrayLike = 1.0) -> None:
        self._bind(sigma=sigma)

    def _whole(self) -> LocationScale:
        raise NotImplementedError

    def log_density(self, x: Array) -> Array:
        whole = self._whole()
        return whole.kernel(x / self.sigma) - (np.log(self.sigma) + (whole.log_constant() - LOG_2))

    def _logsf(self, x: Array) -> Array:
        return LOG_2 + self._whole().log_above(x / self.sigma)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.sigma * np.abs(self._whole()._draw(shape, rng))


class HalfNormal(Half):
    """The absolute value of `Normal(0, sigma)`."""

    def _whole(self) -> LocationScale:
        return _NORMAL

    def _logcdf(self, x: Array) -> Array:
        return tails.normal_within(x / self.sigma)

    def _logsf(self, x: Array) -> Array:
        near = np.log1p(-special.erf(np.minimum(x / self.sigma, 1.0) * math.sqrt(0.5)))
        return np.where(x < self.sigma, near, super()._logsf(x))

    def _ppf(self, q: Array) -> Array:
        return self.sigma * math.sqrt(2) * scipy_special().erfinv(q)

    def _moments(self) -> tuple[Operand, Operand]:
        return self.sigma * math.sqrt(2 / math.pi), self.sigma * math.sqrt(1 - 2 / math.pi)


class HalfCauchy(Half):
    """The absolute value of `Cauchy(0, sigma)`."""

    def _whole(self) -> LocationScale:
        return _CAUCHY

    def _logcdf(self, x: Array) -> Array:
        return _log_quarter_turn(x, self.sigma)

    def _logsf(self, x: Array) -> Array:
        return _log_quarter_turn(self.sigma, x)

    def _ppf(self, q: Array) -> Array:
        slope = np.tan(np.pi / 2 * np.minimum(q, 1 - q))
        return self.sigma * np.where(q < 0.5, slope, 1 / slope)

    def _moments(self) -> tuple[Operand, Operand]:
        return np.inf, np.inf


def _log_quarter_turn(up: Array, across: Array) -> Array:
    """The log of an angle as a share of a quarter turn."""
    steep = np.log1p(-2 / np.pi * np.arctan2(across, up))
    return np.where(up > across, steep, np.log(np.arctan2(up, across)) + (LOG_2 - LOG_PI))


class HalfStudentT(Half):
    """The absolute value of `StudentT(nu, 0, sigma)`."""

    nu: Array

    def __init__(self, nu: ArrayLike, sigma: ArrayLike = 1.0) -> None:
        self._bind(nu=nu, sigma=sigma)

    def _whole(self) -> LocationScale:
        return StudentT(self.nu)

    def _logsf(self, x: Array) -> Array:
        return tails.student_beyond(self.nu, x / self.sigma)

    def _ppf(self, q: Array) -> Array:
        near = q * np.exp(tails.student_log_constant(self.nu) - LOG_2)
        near = np.where(near * near * (1 + 1 / self.nu) < 1e-12, near, np.nan)
        return self.sigma * np.where(q < 1e-6, near, -tails.student_quantile(self.nu, (1 - q) / 2))

    def _moments(self) -> tuple[Operand, Operand]:
        nu = self.nu
        mean = np.where(nu > 1, 2 * nu / (nu - 1) * np.exp(-tails.student_log_constant(nu)), np.inf)
        return self.sigma * mean, self.sigma * np.where(nu > 2, np.sqrt(nu / (nu - 2) - mean**2), np.inf)


class HalfFlat(Flat):
    """The improper prior with density 1 on the positive numbers."""

    support = (0.0, np.inf)
