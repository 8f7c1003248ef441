"""Fits a family to a sample: in closed form if there is one, and otherwise by a search from a rough start."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.distributions.maximum_likelihood.estimators import EXACT, STARTS, Estimators, half_normals
from fermiac.distributions.numerics import diagonal, spans
from fermiac.errors import ModelError, ParameterError, warn
from fermiac.graph import Array, ArrayLike, Operand, asarray, gradient, variable
from fermiac.graph.traverse import run, toposort

_NOISE = 1e-9  # a change in the mean log density that may be rounding, as its terms cancel
_NEAR = 1e-3  # standard errors of one value that still count as the peak, where such noise stops a search


@np.errstate(all="ignore")
def maximum_likelihood(family: Any, values: Any, known: dict[str, ArrayLike]) -> Any:
    """The member of a family under which the values are most probable, with `known` parameters held."""
    name, estimates = family.__name__, _estimators(family, *known)
    (x, least, most), (lower, upper) = _sample(family, values), family.support
    inside = lower < least and most < upper
    if least == most and not (known or family.discrete or family.event_ndim) and len(estimates) > 1:
        raise ModelError(f"{name}.fit: the values are too alike, all {least}: hold a parameter by name")
    found: dict[str, Any] = {key: asarray(value) for key, value in known.items()}
    for key, estimate in estimates.items():
        if key not in known:
            found[key] = estimate(x, SimpleNamespace(**found))
    try:
        d = family(**found)
    except ParameterError as error:
        if not (inside or family.discrete):
            raise _outside(name, least if least <= lower else most) from None
        raise ModelError(f"{name}.fit: the values are too alike, or outside the support ({error})") from None
    if not (possible := np.isfinite(d.logpdf(x))).all():
        raise _outside(name, x[~possible][0])
    return d if name in EXACT else _search(family, x, found, known)


def _outside(name: str, value: Operand) -> ModelError:
    return ModelError(f"{name}.fit: the value {value} is outside the support, or on its edge")


def _search(family: Any, x: NDArray[Any], start: dict[str, Any], known: dict[str, ArrayLike]) -> Any:
    name = family.__name__
    free = [key for key in start if key not in {*known, "dim"} and (name, key) != ("OrderedLogistic", "eta")]
    if not free:
        return family(**start)
    d, is_peak = _maximise(family, x, start, free)
    if name == "SkewNormal" and not known:  # An infinite slant may be more likely than any peak.
        limit = max((family(*each) for each in half_normals(x)), key=lambda each: each.logpdf(x).sum())
        if limit.logpdf(x).sum() > d.logpdf(x).sum() - 1e-8:
            warn("SkewNormal.fit: a half normal suits the values best, so alpha stands for infinity")
            return limit
    if not is_peak:
        warn(f"{name}.fit found no peak of the likelihood: the values may be too few or tied")
    return d


def _estimators(family: Any, *known: str) -> Estimators:
    """The family's estimates, if these are the right parameters to hold."""
    name = family.__name__
    estimates = EXACT.get(name) or STARTS.get(name)
    if estimates is None or not family.__module__.startswith("fermiac."):
        raise ModelError(f"{name} has no fit method: write a model and use fm.optimize")
    arguments = inspect.signature(family).parameters
    needed = [
        a for a, spec in arguments.items() if spec.default is spec.empty and a not in {*estimates, *known}
    ]
    if needed or not set(known) <= {*estimates, "n"} & set(arguments):
        wrong = f"needs {needed[0]}=" if needed else f"can hold only {', '.join(estimates)}"
        raise ModelError(f"{name}.fit {wrong}")
    return estimates


def _sample(family: Any, values: Any) -> tuple[NDArray[Any], float, float]:
    """The values, with the least and the greatest."""
    x = np.asarray(asarray(values))
    if x.ndim == family.event_ndim + 1 and x.size:
        least, most = x.min(), x.max()  # NaN if there is one
        if -np.inf < least and most < np.inf:
            return x, least, most
    raise ModelError(
        f"{family.__name__}.fit takes finite values, one after another along the first of "
        f"{family.event_ndim + 1} axes, but got shape {x.shape} with {np.sum(~np.isfinite(x))} not finite"
    )


def _constrained(family: Any, key: str, start: dict[str, Any], u: Array) -> Any:
    """A parameter at unbounded coordinates that are 0 at its start, and of about unit scale."""
    if key == "cov":
        factor = np.linalg.cholesky(start[key]) @ (np.tril(u, -1) + np.eye(len(u)) * np.exp(u))
        return factor @ factor.T
    if key == "cuts":
        gaps = np.diff(start[key]) * np.exp(u[1:])
        return np.cumsum(np.concatenate([start[key][:1] + u[:1], gaps]))
    if not family.domains[key].holds(np.array(-1.0)):
        return start[key] * np.exp(u)
    if key == "alpha":  # a slant, which may have far to go
        return np.sinh(np.arcsinh(start[key]) + u)
    scale = np.sqrt(diagonal(start["cov"])).reshape(-1, u.size).mean(0) if "cov" in start else 1.0
    return start[key] + u * (scale * np.mean(start.get("sigma", 1.0)))


def _standardised(x: Array, start: dict[str, Any]) -> tuple[Array, dict[str, Any]]:
    """The sample relative to a starting scale or location, so that it keeps its digits, and the new start."""
    if "scale" in start:
        return x / start["scale"], start | {"scale": 1.0}
    return (x - start["mu"], start | {"mu": 0.0}) if {"mu", "sigma"} <= {*start} else (x, start)


def _maximise(family: Any, x: Array, start: dict[str, Any], free: list[str]) -> tuple[Any, bool]:
    """The most likely member near a start, and whether it is at a peak."""
    sizes = [np.size(start[key]) for key in free]
    y, standard = _standardised(x, start)

    def member(start: dict[str, Any], u: Array) -> Any:
        moved = {
            key: _constrained(family, key, start, u[span].reshape(np.shape(start[key])))
            for key, span in zip(free, spans(sizes), strict=True)
        }
        return family(**start | moved)

    def loss(point: Array) -> float:
        try:
            return float(-np.mean(member(standard, point).log_density(y)))
        except ParameterError:
            return np.inf

    u = variable((sum(sizes),))
    slopes = gradient(-np.mean(member(standard, u).log_density(y)), [u])
    order = toposort(slopes)
    point, converged = _minimise(loss, lambda point: run(order, slopes, {u: point})[0], u.size)
    return member(start, point), converged


def _minimise(loss: Callable[[Any], float], slope: Callable[[Any], Any], size: int) -> tuple[Any, bool]:
    """The best point, and whether it is a minimum. BFGS finds half the digits, and a root search all."""
    from scipy.optimize import minimize, root

    found = minimize(loss, np.zeros(size), jac=slope, method="BFGS")
    if loss(np.zeros(size)) - found.fun < _NOISE and not found.success:  # the slope is noise
        return np.zeros(size), True
    exact = root(slope, found.x, tol=1e-14).x
    point = exact if loss(exact) < found.fun + _NOISE else found.x
    score = slope(point)
    return point, min(score @ score, abs(score @ found.hess_inv @ score)) < _NEAR**2
