"""Maximum likelihood for families whose score equations come down to one or two unknowns.

Each solver takes values that differ and lie strictly inside the support. It returns the family's arguments,
or raises an `ArithmeticError` to leave the sample to the general search.
"""

import math
from collections.abc import Callable

import numpy as np

from fermiac.distributions.estimates import average, median, rms
from fermiac.distributions.numerics import scipy_special
from fermiac.graph import Array
from fermiac.graph.special_functions.formulas import STIRLING_FROM, STIRLING_SLOPE, horner

Pair = tuple[float, float]


def _root(increasing: Callable[[float], float], guess: float) -> float:
    """The positive number at which a function is 0."""
    from scipy.optimize import brentq

    def f(u: float) -> float:
        return increasing(guess * math.exp(u))

    side = math.copysign(1, f(0.0))
    near, far = 0.0, -0.25 * side
    while not side * f(far) <= 0:
        near, far = far, 3 * far
        if abs(far) > 700:
            raise ArithmeticError
    return guess * math.exp(brentq(f, near, far, xtol=1e-13))


def _newton(step: Callable[[float, float], tuple[float, float, float]], a: float, b: float) -> Pair:
    """Repeat a step, which also gives its relative size, until the error after it is negligible."""
    for _ in range(60):
        a, b, size = step(a, b)
        if size < 1e-7:
            return a, b
    raise ArithmeticError


def _digamma_gap(a: float) -> float:
    """log(a) - digamma(a), which cancels for a large a."""
    if a < STIRLING_FROM:
        return math.log(a) - float(scipy_special().digamma(a))
    return (0.5 - float(horner(1 / (a * a), STIRLING_SLOPE)) / a) / a


def _means(x: Array) -> Pair:
    """The mean, and the log of its ratio to the geometric mean."""
    mean = float(average(x))
    gap = math.log(mean) - average(np.log(x))
    if gap < 1e-3:
        ratio = x / mean
        gap = average((ratio - 1) - np.log(ratio))
    return mean, float(gap)


def _gamma(x: Array) -> Pair:
    mean, gap = _means(x)
    alpha = _root(lambda a: 1 / _digamma_gap(a) - 1 / gap, 0.6 / gap)
    return alpha, alpha / mean


def _chi_squared(x: Array) -> tuple[float]:
    target = average(np.log(x)) - math.log(2)
    return (2 * _root(lambda a: scipy_special().digamma(a) - target, 0.5 + math.exp(target)),)


def _log_normal(x: Array) -> Pair:
    logs = np.log(x)
    return (mu := average(logs)), rms(logs - mu)


def _beta(x: Array) -> Pair:
    """Newton's method as in Minka (2000), with the terms that cancel for huge shapes taken out by hand."""
    sides = _means(x), _means(1 - x)
    (mean, gap_a), (_, gap_b) = sorted(sides)

    def step(a: float, b: float) -> tuple[float, float, float]:
        total = a + b
        shift, shared = a / total - mean, _digamma_gap(total)
        score_a = _digamma_gap(a) - shared - gap_a - math.log1p(shift / mean)
        score_b = _digamma_gap(b) - shared - gap_b - math.log1p(-shift / (1 - mean))
        inverse_a, inverse_b, inverse_total = (1 / scipy_special().zeta(2, [a, b, total])).tolist()
        pairs = (a, inverse_a), (b, inverse_b), (total, inverse_total)
        short_a, short_b, short_total = (x - inverse if x < 1e7 else 0.5 for x, inverse in pairs)
        common = (score_a * inverse_a + score_b * inverse_b) / (short_a + short_b - short_total)
        rise_a, rise_b = (score_a + common) * inverse_a / a, (score_b + common) * inverse_b / b
        size = max(abs(rise_a), abs(rise_b))
        damping = max(1, -2 * rise_a, -2 * rise_b)
        return a * (1 + rise_a / damping), b * (1 + rise_b / damping), size

    total = 0.5 / (mean * gap_a + (1 - mean) * gap_b)
    a, b = _newton(step, mean * total, (1 - mean) * total)
    return (a, b) if sides[0] <= sides[1] else (b, a)


def _gumbel(x: Array) -> Pair:
    least = x.min()
    excess = x - least
    mean = average(excess)

    def score(sigma: float) -> float:
        weights = np.exp(excess * (-1 / sigma))
        return float((sigma + average(excess * weights) / average(weights)) / mean - 1)

    sigma = _root(score, 0.5 * mean)
    return least - sigma * math.log(average(np.exp(excess * (-1 / sigma)))), sigma


def _weibull(x: Array) -> Pair:
    most = x.max()
    mu, sigma = _gumbel(-np.log(x / most))
    return 1 / sigma, most * math.exp(-mu)


def _logistic(x: Array) -> Pair:
    """The likelihood is concave in the a and b of `z = b y - a`, for standardised values y."""
    centre = average(x)
    scale = average(np.abs(x - centre))
    y = (x - centre) / scale

    def step(a: float, b: float) -> tuple[float, float, float]:
        pull = np.tanh(0.5 * b * y - 0.5 * a)
        weights = 0.5 - 0.5 * pull * pull
        weight, moment = average(weights), average(weighted := weights * y)
        score_a, score_b, middle = average(pull), 1 / b - average(pull * y), moment / weight
        rise_b = (score_b + middle * score_a) / (1 / b**2 + average(weighted * y) - middle * moment)
        rise_a = score_a / weight + middle * rise_b
        size = max(abs(rise_a), abs(rise_b) / b)
        damping = max(1, 2 * size)
        return a + rise_a / damping, b + rise_b / damping, size

    a, b = _newton(step, 0.0, math.log(4))
    return centre + scale * a / b, scale / b


def _cauchy(x: Array) -> Pair:
    """On the circle of `w = (z - i) / (z + i)` the score is the mean of w, and a step is a Mobius map."""

    def step(mu: float, sigma: float) -> tuple[float, float, float]:
        w = (x - complex(mu, sigma)) / (x - complex(mu, -sigma))
        first, second = complex(average(w)), complex(average(w * w))
        move = (first + second * first.conjugate()) / (1 - abs(second) ** 2)
        damped = move / max(1, 4 * abs(move))
        moved = mu + 1j * sigma * (1 + damped) / (1 - damped)
        return moved.real, moved.imag, abs(move) + (abs(second) > 0.999)  # near 1, ties leave no peak

    x = x - (centre := median(x))
    mu, sigma = _newton(step, 0.0, median(np.abs(x)))
    return centre + mu, sigma


def _half_cauchy(x: Array) -> tuple[float]:
    guess = math.exp(average(np.log(x)))
    squares = (x / guess) ** 2
    return (guess * math.sqrt(_root(lambda s: s * average(1 / (s + squares)) - 0.5, 1.0)),)


def _von_mises(x: Array) -> Pair:
    def shortfall(kappa: float) -> float:
        """1 - I1 / I0, by its asymptotic series where that cancels."""
        if kappa > 1e4:
            return float(horner(1 / kappa, (0, 1 / 2, 1 / 8, 1 / 8)))
        return float(1 - scipy_special().i1e(kappa) / scipy_special().i0e(kappa))

    mu = math.atan2(average(np.sin(x)), average(np.cos(x)))
    spread = float(2 * average(np.sin(0.5 * (x - mu)) ** 2))
    return mu, _root(lambda kappa: 1 / shortfall(kappa) - 1 / spread, 0.5 / spread) if spread < 1 else 0.0


SOLVERS: dict[str, Callable[[Array], tuple[float, ...]]] = {
    "Gamma": _gamma,
    "InverseGamma": lambda x: _gamma(1 / x),
    "ChiSquared": _chi_squared,
    "LogNormal": _log_normal,
    "Beta": _beta,
    "Gumbel": _gumbel,
    "Weibull": _weibull,
    "Logistic": _logistic,
    "Cauchy": _cauchy,
    "HalfCauchy": _half_cauchy,
    "VonMises": _von_mises,
}
