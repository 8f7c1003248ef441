"""Estimates of each family's parameters in closed form."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from fermiac.errors import ModelError
from fermiac.graph import Array
from fermiac.graph.ops.special import logit

Estimates: TypeAlias = dict[str, Callable[[Array, Any], Array]]
"""For each parameter in turn, an estimate from the sample, its `least` and `most`, and earlier parameters."""


def average(x: Array) -> Array:
    """`np.mean` of a vector, whose overhead would be most of a small fit."""
    return np.add.reduce(x) / len(x)


def median(x: Array) -> Array:
    """`np.median` of a vector, likewise."""
    half = len(x) // 2
    x = np.partition(x, half)
    return x[half] if len(x) % 2 else 0.5 * (x[:half].max() + x[half])


def rms(x: Array) -> Array:
    """The root mean square. For a long vector BLAS wakes its threads, which can take milliseconds."""
    square = (x.dot(x) if len(x) <= 10_000 else np.einsum("i,i", x, x)) / len(x)
    if 1e-290 < square < np.inf:
        return math.sqrt(square)
    return np.hypot.reduce(x, initial=0.0) / math.sqrt(len(x))


def _mean(x: Array, p: Any) -> Array:
    """Weighted by the scales, where they are held, as each value may have its own."""
    if hasattr(p, "cov") and p.cov.ndim > 2:
        precisions = np.linalg.inv(p.cov)
        return np.linalg.solve(np.mean(precisions, axis=0), average(precisions @ x[..., None]))[:, 0]
    if hasattr(p, "sigma"):
        return np.average(x, weights=_weights(x, p) ** 2)
    return average(x) if x.ndim == 1 else np.einsum("ij->j", x) / len(x)


def _middle(x: Array, p: Any) -> Array:
    if hasattr(p, "sigma") and p.sigma.ndim:
        return np.quantile(x, 0.5, weights=_weights(x, p), method="inverted_cdf")
    return median(x)


def _weights(x: Array, p: Any) -> Array:
    if p.sigma.shape not in ((), (1,), x.shape) or not np.all(p.sigma > 0):
        raise ModelError(f"fit: sigma must be one positive number, or one for each of the {len(x)} values")
    return np.broadcast_to(p.sigma.min() / p.sigma, x.shape)


def _spread(x: Array, p: Any) -> Array:
    """A scale that ignores outliers, even when most values are tied."""
    distances = np.abs(x - getattr(p, "mu", 0))
    return median(distances) or np.mean(distances)


def half_normals(x: Array) -> Iterator[tuple[float, float, float]]:
    """The best skew normal whose slant is as good as infinite, to the right and to the left."""
    for end, side in (x.min(), 1), (x.max(), -1):
        sigma = rms(x - end)
        yield np.nextafter(end - side * 1e-11 * sigma, -side * np.inf), sigma, side * 1e12


def _covariance(x: Array, p: Any) -> Array:
    centred = np.subtract(x.T, p.mu.T if p.mu.ndim == 2 else p.mu.reshape(-1, 1), order="C")
    return centred.dot(centred.T) / len(x)


def _frequencies(x: Array) -> Array:
    return np.bincount(np.maximum(x, 0).astype(int)) / len(x)


def _precision(x: Array) -> Array:
    """The total of the Dirichlet weights whose variance is that of these shares."""
    mean = x.mean(axis=0)
    return max(np.sum(mean * (1 - mean)) / np.sum(x.var(axis=0)) - 1, 0.01)


_CENTRE: Estimates = {"mu": _middle, "sigma": _spread}
_RANGE: Estimates = {"lower": lambda x, p: p.least, "upper": lambda x, p: p.most}
_LKJ: Estimates = {"dim": lambda x, p: x.shape[-1], "eta": lambda x, p: 1.0}

#: The maximum likelihood estimates, whichever parameters are held.
EXACT: dict[str, Estimates] = {
    "Normal": {"mu": _mean, "sigma": lambda x, p: rms(x - p.mu)},
    "LogNormal": {"mu": lambda x, p: _mean(np.log(x), p), "sigma": lambda x, p: rms(np.log(x) - p.mu)},
    "Laplace": {"mu": _middle, "sigma": lambda x, p: average(np.abs(x - p.mu))},
    "HalfNormal": {"sigma": lambda x, p: rms(x)},
    "Exponential": {"rate": lambda x, p: 1 / average(x)},
    "Pareto": {"scale": lambda x, p: p.least, "alpha": lambda x, p: 1 / average(np.log(x / p.scale))},
    "Uniform": _RANGE,
    "DiscreteUniform": _RANGE,
    "Bernoulli": {"p": lambda x, p: average(x)},
    "Binomial": {"p": lambda x, p: average(x) / np.mean(p.n)},
    "Poisson": {"rate": lambda x, p: average(x)},
    "Geometric": {"p": lambda x, p: 1 / average(x)},
    "Categorical": {"p": lambda x, p: _frequencies(x)},
    "Multinomial": {"n": lambda x, p: _common(x.sum(axis=-1)), "p": lambda x, p: x.sum(axis=0) / x.sum()},
    "MvNormal": {"mu": _mean, "cov": _covariance},
}

#: Where a search for them starts.
STARTS: dict[str, Estimates] = {
    "StudentT": {"nu": lambda x, p: 4.0, **_CENTRE},
    "Cauchy": _CENTRE,
    "Logistic": _CENTRE,
    "Gumbel": {
        "mu": lambda x, p: average(x) - 0.45 * x.std(),
        "sigma": lambda x, p: np.ptp(x) / 20 + x.std(),
    },
    "SkewNormal": {
        "alpha": lambda x, p: math.copysign(2, np.mean((x - average(x)) ** 3)),
        "mu": lambda x, p: average(x) - np.sign(p.alpha) * x.std(),
        "sigma": lambda x, p: rms(x - p.mu),
    },
    "Gamma": {"alpha": lambda x, p: average(x) ** 2 / x.var(), "rate": lambda x, p: p.alpha / average(x)},
    "InverseGamma": {
        "alpha": lambda x, p: np.mean(1 / x) ** 2 / np.var(1 / x),
        "scale": lambda x, p: p.alpha / np.mean(1 / x),
    },
    "ChiSquared": {"nu": lambda x, p: average(x)},
    "Weibull": {"alpha": lambda x, p: 1.28 / np.log(x).std(), "scale": lambda x, p: np.quantile(x, 0.63)},
    "HalfCauchy": {"sigma": _spread},
    "HalfStudentT": {"nu": lambda x, p: 4.0, "sigma": _spread},
    "Beta": {
        "alpha": lambda x, p: average(x) * _precision(x),
        "beta": lambda x, p: (1 - average(x)) * _precision(x),
    },
    "VonMises": {
        "mu": lambda x, p: np.angle(np.exp(1j * x).mean()),
        "kappa": lambda x, p: 0.5 / np.mean(1 - np.cos(x - p.mu)),
    },
    "NegativeBinomial": {"mu": lambda x, p: average(x), "phi": lambda x, p: 1.0},
    "BetaBinomial": {"alpha": lambda x, p: 1.0, "beta": lambda x, p: 1.0},
    "OrderedLogistic": {
        "eta": lambda x, p: 0.0,
        "cuts": lambda x, p: logit(np.cumsum(_frequencies(x))[:-1]) + np.mean(p.eta),
    },
    "Dirichlet": {"alpha": lambda x, p: x.mean(axis=0) * _precision(x)},
    "MvStudentT": {"nu": lambda x, p: 4.0, "mu": lambda x, p: np.median(x, axis=0), "cov": _covariance},
    "LKJCorr": _LKJ,
    "LKJCholesky": _LKJ,
}


def _common(values: Array) -> Array:
    return values[0] if np.all(values == values[0]) else values
