"""Maximum likelihood estimates from a sample."""

import inspect
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from fermiac.distributions.numerics import spans
from fermiac.errors import ModelError, ParameterError, warn
from fermiac.graph import Array, asarray, evaluate, gradient, variable
from fermiac.graph.special import logit

Estimates: TypeAlias = dict[str, Callable[[Array, Any], Array]]
"""For each parameter in turn, an estimate from the sample and from the parameters before it."""


def _rms(x: Array) -> Array:
    return np.sqrt(np.mean(x**2))


def _spread(x: Array, p: Any) -> Array:
    """A scale that ignores outliers, even when most values are tied."""
    distances = np.abs(x - getattr(p, "mu", 0))
    return np.median(distances) or np.mean(distances)


def _covariance(x: Array, p: Any) -> Array:
    return (x - p.mu).T @ (x - p.mu) / len(x)


def _frequencies(x: Array) -> Array:
    return np.bincount(np.maximum(x, 0).astype(int)) / len(x)


def _precision(x: Array) -> Array:
    """The total of the Dirichlet weights whose variance is that of these shares."""
    mean = x.mean(axis=0)
    return max(np.sum(mean * (1 - mean)) / np.sum(x.var(axis=0)) - 1, 0.01)


_CENTRE: Estimates = {"mu": lambda x, p: np.median(x), "sigma": _spread}
_RANGE: Estimates = {"lower": lambda x, p: x.min(), "upper": lambda x, p: x.max()}
_LKJ: Estimates = {"dim": lambda x, p: x.shape[-1], "eta": lambda x, p: 1.0}

_EXACT: dict[str, Estimates] = {
    "Normal": {"mu": lambda x, p: x.mean(), "sigma": lambda x, p: _rms(x - p.mu)},
    "LogNormal": {"mu": lambda x, p: np.log(x).mean(), "sigma": lambda x, p: _rms(np.log(x) - p.mu)},
    "Laplace": {"mu": lambda x, p: np.median(x), "sigma": lambda x, p: np.abs(x - p.mu).mean()},
    "HalfNormal": {"sigma": lambda x, p: _rms(x)},
    "Exponential": {"rate": lambda x, p: 1 / x.mean()},
    "Pareto": {"scale": lambda x, p: x.min(), "alpha": lambda x, p: 1 / np.log(x / p.scale).mean()},
    "Uniform": _RANGE,
    "DiscreteUniform": _RANGE,
    "Bernoulli": {"p": lambda x, p: x.mean()},
    "Binomial": {"p": lambda x, p: x.mean() / np.mean(p.n)},
    "Poisson": {"rate": lambda x, p: x.mean()},
    "Geometric": {"p": lambda x, p: 1 / x.mean()},
    "Categorical": {"p": lambda x, p: _frequencies(x)},
    "Multinomial": {"n": lambda x, p: _common(x.sum(axis=-1)), "p": lambda x, p: x.sum(axis=0) / x.sum()},
    "MvNormal": {"mu": lambda x, p: x.mean(axis=0), "cov": _covariance},
}

_STARTS: dict[str, Estimates] = {
    "StudentT": {"nu": lambda x, p: 4.0, **_CENTRE},
    "Cauchy": _CENTRE,
    "Logistic": _CENTRE,
    "Gumbel": {"mu": lambda x, p: x.mean() - 0.45 * x.std(), "sigma": lambda x, p: np.ptp(x) / 20 + x.std()},
    "SkewNormal": {
        "alpha": lambda x, p: math.copysign(2, np.mean((x - x.mean()) ** 3)),
        "mu": lambda x, p: x.mean() - np.sign(p.alpha) * x.std(),
        "sigma": lambda x, p: _rms(x - p.mu),
    },
    "Gamma": {"alpha": lambda x, p: x.mean() ** 2 / x.var(), "rate": lambda x, p: p.alpha / x.mean()},
    "InverseGamma": {
        "alpha": lambda x, p: np.mean(1 / x) ** 2 / np.var(1 / x),
        "scale": lambda x, p: p.alpha / np.mean(1 / x),
    },
    "ChiSquared": {"nu": lambda x, p: x.mean()},
    "Weibull": {"alpha": lambda x, p: 1.28 / np.log(x).std(), "scale": lambda x, p: np.quantile(x, 0.63)},
    "HalfCauchy": {"sigma": _spread},
    "HalfStudentT": {"nu": lambda x, p: 4.0, "sigma": _spread},
    "Beta": {
        "alpha": lambda x, p: x.mean() * _precision(x),
        "beta": lambda x, p: (1 - x.mean()) * _precision(x),
    },
    "VonMises": {
        "mu": lambda x, p: np.angle(np.exp(1j * x).mean()),
        "kappa": lambda x, p: 0.5 / np.mean(1 - np.cos(x - p.mu)),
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


def _common(values: Array) -> Array:
    return values[0] if np.all(values == values[0]) else values


def maximum_likelihood(family: Any, values: Any, known: dict[str, Array]) -> Any:
    """The member of a family under which the values are most probable, with `known` parameters held."""
    name = family.__name__
    estimates = _EXACT.get(name) or _STARTS.get(name)
    if estimates is None:
        raise ModelError(f"{name} has no fit method: write a model and use fm.optimize")
    x = _sample(family, values)
    arguments = inspect.signature(family).parameters
    needed = [
        a for a, spec in arguments.items() if spec.default is spec.empty and a not in {*estimates, *known}
    ]
    if needed or not set(known) <= {*estimates, "n"} & set(arguments):
        wrong = f"needs {needed[0]}=" if needed else f"can hold only {', '.join(estimates)}"
        raise ModelError(f"{name}.fit {wrong}")
    found = {key: asarray(value) for key, value in known.items()}
    try:
        with np.errstate(all="ignore"):
            for key in (key for key in estimates if key not in known):
                found[key] = estimates[key](x, SimpleNamespace(**found))
        d = family(**found)
    except ParameterError as error:
        raise ModelError(f"{name}.fit: the values are too alike, or outside the support ({error})") from None
    if not (possible := np.isfinite(d.logpdf(x))).all():
        raise ModelError(f"{name}.fit: the value {x[~possible][0]} is outside the support, or on its edge")
    free = [
        key for key in estimates if key not in {*known, "dim"} and (name, key) != ("OrderedLogistic", "eta")
    ]
    return _climb(family, x, found, free) if name in _STARTS and free else d


def _sample(family: Any, values: Any) -> Array:
    x = asarray(values)
    if x.ndim != family.event_ndim + 1 or not x.size or not np.isfinite(x).all():
        raise ModelError(
            f"{family.__name__}.fit takes finite values, one after another along the first of "
            f"{family.event_ndim + 1} axes, but got shape {x.shape} with {np.sum(~np.isfinite(x))} not finite"
        )
    return x


def _moved(family: Any, key: str, start: dict[str, Array], u: Array) -> Array:
    """A parameter at unbounded coordinates that are 0 at its start, and of about unit scale."""
    if key == "cov":
        factor = np.linalg.cholesky(start[key]) @ (np.tril(u, -1) + np.eye(len(u)) * np.exp(u))
        return factor @ factor.T
    if key == "cuts":
        gaps = np.diff(start[key]) * np.exp(u[1:])
        return np.cumsum(np.concatenate([start[key][:1] + u[:1], gaps]))
    if not family.domains[key].holds(np.array(-1.0)):
        return start[key] * np.exp(u)
    scale = np.sqrt(np.diag(start["cov"])) if "cov" in start else start.get("sigma", 1.0)
    return start[key] + u * (scale if key == "mu" else 1.0)


def _climb(family: Any, x: Array, start: dict[str, Array], free: list[str]) -> Any:
    from scipy.optimize import minimize

    sizes = [np.size(start[key]) for key in free]

    def member(u: Array) -> Any:
        moved = {
            key: _moved(family, key, start, u[span].reshape(np.shape(start[key])))
            for key, span in zip(free, spans(sizes), strict=True)
        }
        return family(**{**start, **moved})

    def objective(point: Array) -> tuple[float, Array]:
        value, slope = evaluate(outputs, {u: point})
        return (float(value), slope) if np.isfinite(value) else (np.inf, np.zeros_like(point))

    u = variable((sum(sizes),))
    with np.errstate(all="ignore"):
        loss = -np.mean(member(u).log_density(x))
        outputs = [loss, *gradient(loss, [u])]
        best = minimize(objective, np.zeros(u.shape), jac=True, method="BFGS", options={"gtol": 1e-9})
        if not np.max(np.abs(best.jac)) < 1e-3:
            warn(f"{family.__name__}.fit found no peak of the likelihood: the values may be too few or tied")
        return member(best.x)
