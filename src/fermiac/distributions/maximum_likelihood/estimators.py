"""Closed-form estimators of each family's parameters: exact ones, and starts for a search."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fermiac.errors import ModelError
from fermiac.graph import Array, ArrayLike
from fermiac.graph.ops.special import logit

Estimators: TypeAlias = dict[str, Callable[[NDArray[Any], Any], ArrayLike]]
"""For each parameter in turn, an estimate from the sample and the parameters so far."""


def _rms(x: NDArray[Any]) -> Any:
    """The root mean square, without overflow or underflow."""
    unit = np.max(np.abs(x)) or 1.0
    return unit * np.sqrt(np.mean((x / unit) ** 2))


def _mean(x: NDArray[Any], p: Any) -> Any:
    """The mean, weighted by the precisions if the scales are held."""
    if hasattr(p, "cov") and p.cov.ndim > 2:
        precisions = np.linalg.inv(p.cov)
        return np.linalg.solve(np.mean(precisions, axis=0), np.mean(precisions @ x[..., None], axis=0))[:, 0]
    if hasattr(p, "sigma"):
        return np.average(x, weights=_weights(x, p) ** 2)
    return x.mean(axis=0)


def _median(x: NDArray[Any], p: Any) -> Any:
    if hasattr(p, "sigma") and p.sigma.ndim:
        return np.quantile(x, 0.5, weights=_weights(x, p), method="inverted_cdf")
    return np.median(x)


def _weights(x: NDArray[Any], p: Any) -> Array:
    if p.sigma.shape not in ((), (1,), x.shape) or not np.all(p.sigma > 0):
        raise ModelError(f"fit: sigma must be one positive number, or one for each of the {len(x)} values")
    return np.broadcast_to(p.sigma.min() / p.sigma, x.shape)


def _robust_scale(x: NDArray[Any], p: Any) -> Any:
    """A scale that ignores outliers, even when most values are tied."""
    distances = np.abs(x - getattr(p, "mu", 0))
    return np.median(distances) or np.mean(distances)


def half_normals(x: NDArray[Any]) -> Iterator[tuple[float, float, float]]:
    """The best skew normal whose slant is as good as infinite, to the right and to the left."""
    for end, side in (x.min(), 1), (x.max(), -1):
        sigma = _rms(x - end)
        yield np.nextafter(end - side * 1e-11 * sigma, -side * np.inf), sigma, side * 1e12


def _covariance(x: NDArray[Any], p: Any) -> Any:
    return (x - p.mu).T @ (x - p.mu) / len(x)


def _gamma_shape(x: NDArray[Any]) -> Any:
    """Thom's approximation to the estimate, whose relative error falls as the cube of the shape."""
    ratio = x / x.mean()
    gap = np.mean((ratio - 1) - np.where(ratio > 0, np.log(ratio), np.log(x) - np.log(x.mean())))
    return (1 + np.sqrt(1 + 4 * gap / 3)) / (4 * gap)


def _frequencies(x: NDArray[Any]) -> Array:
    return np.bincount(np.maximum(x, 0).astype(int)) / len(x)


def _precision(x: NDArray[Any]) -> Any:
    """The total of the Dirichlet weights whose variance is that of these shares."""
    mean = x.mean(axis=0)
    return max(np.sum(mean * (1 - mean)) / np.sum(x.var(axis=0)) - 1, 0.01)


_CENTRE: Estimators = {"mu": _median, "sigma": _robust_scale}
_RANGE: Estimators = {"lower": lambda x, p: x.min(), "upper": lambda x, p: x.max()}
_LKJ: Estimators = {"dim": lambda x, p: x.shape[-1], "eta": lambda x, p: 1.0}

#: The maximum likelihood estimates, whichever parameters are held.
EXACT: dict[str, Estimators] = {
    "Normal": {"mu": _mean, "sigma": lambda x, p: _rms(x - p.mu)},
    "LogNormal": {"mu": lambda x, p: _mean(np.log(x), p), "sigma": lambda x, p: _rms(np.log(x) - p.mu)},
    "Laplace": {"mu": _median, "sigma": lambda x, p: np.mean(np.abs(x - p.mu))},
    "HalfNormal": {"sigma": lambda x, p: _rms(x)},
    "Exponential": {"rate": lambda x, p: 1 / x.mean()},
    "Pareto": {"scale": lambda x, p: x.min(), "alpha": lambda x, p: 1 / np.mean(np.log(x / p.scale))},
    "Uniform": _RANGE,
    "DiscreteUniform": _RANGE,
    "Bernoulli": {"p": lambda x, p: x.mean()},
    "Binomial": {"p": lambda x, p: x.mean() / np.mean(p.n)},
    "Poisson": {"rate": lambda x, p: x.mean()},
    "Geometric": {"p": lambda x, p: 1 / x.mean()},
    "Categorical": {"p": lambda x, p: _frequencies(x)},
    "Multinomial": {"n": lambda x, p: _common(x.sum(axis=-1)), "p": lambda x, p: x.sum(axis=0) / x.sum()},
    "MvNormal": {"mu": _mean, "cov": _covariance},
}

#: Rough estimates, mostly by moments, from which a search starts.
STARTS: dict[str, Estimators] = {
    "StudentT": {"nu": lambda x, p: 4.0, **_CENTRE},
    "Cauchy": _CENTRE,
    "Logistic": _CENTRE,
    "Gumbel": {
        "mu": lambda x, p: x.mean() - 0.45 * _rms(x - x.mean()),
        "sigma": lambda x, p: np.ptp(x) / 20 + _rms(x - x.mean()),
    },
    "SkewNormal": {
        "alpha": lambda x, p: math.copysign(2, np.mean((x - x.mean()) ** 3)),
        "mu": lambda x, p: x.mean() - np.sign(p.alpha) * _rms(x - x.mean()),
        "sigma": lambda x, p: _rms(x - p.mu),
    },
    "Gamma": {"alpha": lambda x, p: _gamma_shape(x), "rate": lambda x, p: p.alpha / x.mean()},
    "InverseGamma": {
        "alpha": lambda x, p: _gamma_shape(1 / x),
        "scale": lambda x, p: p.alpha / np.mean(1 / x),
    },
    "ChiSquared": {"nu": lambda x, p: x.mean()},
    "Weibull": {"alpha": lambda x, p: 1.28 / np.log(x).std(), "scale": lambda x, p: np.quantile(x, 0.63)},
    "HalfCauchy": {"sigma": _robust_scale},
    "HalfStudentT": {"nu": lambda x, p: 4.0, "sigma": _robust_scale},
    "Beta": {
        "alpha": lambda x, p: x.mean() * _precision(x),
        "beta": lambda x, p: (1 - x.mean()) * _precision(x),
    },
    "VonMises": {
        "mu": lambda x, p: np.angle(np.exp(1j * x).mean()),
        "kappa": lambda x, p: 0.25 / np.mean(np.sin(0.5 * (x - p.mu)) ** 2),
    },
    "NegativeBinomial": {"mu": lambda x, p: x.mean(), "phi": lambda x, p: 1.0},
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


def _common(values: NDArray[Any]) -> Array:
    return values[0] if np.all(values == values[0]) else values
