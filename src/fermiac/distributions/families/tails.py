"""Log tail probabilities and saddle-point densities that families share, accurate far from the centre."""

import math
from collections.abc import Callable

import numpy as np

from fermiac.distributions.numerics import (
    HUGE,
    LOG_2,
    LOG_PI,
    either,
    expand,
    gauss_legendre,
    log1p_square,
    magnitude,
    scipy_special,
    where_valid,
)
from fermiac.graph import Array, Operand
from fermiac.graph.ops import special
from fermiac.graph.special_functions.formulas import LOG_SQRT_2PI
from fermiac.math import logsumexp

_DROP = 40.0
"""An integrand is cut off where its log has fallen by this much: e^-40 is below the rounding of a sum."""


def symmetric(z: Array, beyond: Callable[[Array], Array]) -> Array:
    """The log cdf of a symmetric distribution, from the log of its mass beyond a distance from 0."""
    tail = beyond(magnitude(z))
    return either(z < 0, lambda: tail, lambda: special.log1mexp(tail))


def log_event(log_hazard: Array) -> Array:
    """`log(1 - exp(-hazard))`, from the log of a cumulative hazard that may underflow or overflow."""
    usual = special.log1mexp(-np.exp(log_hazard))
    return np.where(log_hazard < -_DROP, log_hazard, np.where(log_hazard > 7, 0.0, usual))


def normal_within(h: Array) -> Array:
    """The log probability that a standard normal lies within `h` of 0."""
    u = h * math.sqrt(0.5)
    return either(h < 1, lambda: np.log(special.erf(u)), lambda: np.log1p(-special.erfc(u)))


def student_log_constant(nu: Array, dim: int = 1) -> Array:
    """The log of the normalising constant of a standard t in `dim` dimensions."""
    return 0.5 * dim * (np.log(nu) + LOG_PI) - special.log_rising(0.5 * nu, 0.5 * dim)


def student_sd(nu: Array) -> Array:
    """The standard deviation of a standard t."""
    return np.where(nu > 2, np.sqrt(nu / (nu - 2)), np.where(nu > 1, np.inf, np.nan))


def student_quantile(nu: Array, q: Array) -> Array:
    """The quantile of a standard t, or NaN so far out that SciPy's search stops short of it."""
    z = scipy_special().stdtrit(nu, q)
    return where_valid(np.abs(z) < 1e99, z, np.nan)


def student_beyond(nu: Array, h: Array) -> Array:
    """The log probability that a standard t lies further than `h` from 0."""
    log_x = -log1p_square(h / np.sqrt(nu))
    usual = beta_below(0.5 * nu, 0.5, np.exp(log_x), -np.expm1(log_x))
    log_peak = LOG_2 - student_log_constant(nu)
    near = np.log1p(-h * np.exp(log_peak))
    far = log_peak + 0.5 * (nu * log_x - np.log(nu))
    return np.where(h * h * (1 + 1 / nu) < 1e-16, near, np.where(log_x < -_DROP, far, usual))


def skew_normal_below(z: Array, alpha: Array) -> Array:
    """The log cdf of a standard skew normal.

    Each quadrant of (z, alpha) follows without cancellation from the mass of the short tail, which is
    integrated directly: the textbook difference with Owen's T loses all its digits there.
    """
    h, slant = magnitude(z), magnitude(alpha)
    points, weights = gauss_legendre()
    reach = math.sqrt(2 * _DROP) / np.hypot(1, slant)
    width = reach * (reach / (np.hypot(h, reach) + h))
    t = expand(h) + expand(width) * points
    log_terms = special.log_ndtr(-expand(slant) * t) - 0.5 * t * t + np.log(weights)
    short = logsumexp(log_terms, axis=-1) + np.log(width) + (LOG_2 - LOG_SQRT_2PI)
    both = LOG_2 + special.log_ndtr(-h)
    long = both + np.log1p(-np.exp(np.minimum(short - both, 0.0)))
    long = np.where(both > -1e15, long, both)
    inner = special.erf(h * math.sqrt(0.5))
    rest = np.where(long < -LOG_2, special.log1mexp(long), np.log(inner + np.exp(short)))
    return np.where(
        z < 0, np.where(alpha < 0, long, short), np.where(alpha < 0, special.log1mexp(short), rest)
    )


def normal_moments_between(mu: Array, sigma: Array, lower: Operand, upper: Operand) -> tuple[Array, Array]:
    """The mean and sd of a truncated normal, integrated from its mode: the closed forms cancel far out."""
    mode = np.minimum(np.maximum(mu, lower), upper)
    z, (points, weights) = (mode - mu) / sigma, gauss_legendre()
    reach = 2 * _DROP / (np.sqrt(z * z + 2 * _DROP) + abs(z))
    widths = expand(np.stack([np.clip((end - mode) / sigma, -reach, reach) for end in (lower, upper)]))
    t = widths * points
    masses = np.abs(widths) * weights * np.exp(-t * (expand(z) + 0.5 * t))
    total, first, second = (np.sum(terms, axis=(0, -1)) for terms in (masses, masses * t, masses * t * t))
    return mode + sigma * (first / total), sigma * np.sqrt(second / total - (first / total) ** 2)


def von_mises_arc(start: Array, length: Array, kappa: Array) -> Array:
    """The log mass of an arc under a von Mises centred at 0, integrated over each half turn that it meets."""
    start = expand(start - 2 * np.pi * np.floor(start / (2 * np.pi) + 0.5))
    end, kappa = start + expand(length), expand(kappa)
    edges, peaks = np.pi * np.arange(-1.0, 3.0), np.pi * np.array([0.0, 0.0, 2.0, 2.0])
    met = (end >= edges) & (start < edges + np.pi)
    first, last = np.where(start < edges, edges, start), np.where(end < edges + np.pi, end, edges + np.pi)
    rising = edges < peaks
    near, far = np.where(rising, peaks - last, first - peaks), np.where(rising, peaks - first, last - peaks)
    depth = np.sin(0.5 * near) ** 2
    limit = depth + 0.5 * _DROP / kappa
    cut = 2 * np.arctan2(np.sqrt(limit), np.sqrt(1 - limit))
    width = np.where(np.sin(0.5 * far) ** 2 > limit, cut, far) - near
    least = -np.max(np.where(met, -depth, -1.0), axis=-1, keepdims=True)
    points, weights = gauss_legendre()
    excess = np.sin(0.5 * (expand(near) + expand(width) * points)) ** 2 - expand(least)
    pieces = width * np.sum(weights * np.exp(-2 * expand(kappa) * excess), axis=-1)
    log_scale = (-2 * kappa * least - special.log_i0e(kappa))[..., 0] - 2 * LOG_SQRT_2PI
    log_mass: Array = np.log(np.sum(np.where(met, pieces, 0.0), axis=-1)) + log_scale
    return log_mass


def beta_below(a: Operand, b: Operand, x: Array, rest: Array) -> Array:
    """The log of the regularised incomplete beta function, from whichever of `x` and `1 - x` is smaller."""
    small = x < 0.5  # The branch that is not taken gets 0, which costs nothing to evaluate.
    return either(
        small,
        lambda: special.log_betainc(a, b, where_valid(small, x, 0.0)),
        lambda: special.log_betaincc(b, a, where_valid(np.logical_not(small), rest, 0.0)),
    )


def saddle_point(k: Array, mean: Array) -> Array:
    """The log Poisson probability of a positive `k`, as a sum of small terms (Loader, 2000)."""
    ratio: Array = np.minimum(mean / k, HUGE)
    return k * ((1 - ratio) + np.log(ratio)) - special.stirling_error(k) - 0.5 * np.log(k) - LOG_SQRT_2PI


def binomial_saddle_point(successes: Array, failures: Array, p: Array, q: Array) -> Array:
    """The log binomial probability, as that of two Poisson counts given their sum."""
    n = successes + failures
    return saddle_point(successes, n * p) + saddle_point(failures, n * q) - saddle_point(n, n)
