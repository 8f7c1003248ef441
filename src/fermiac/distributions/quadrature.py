"""Probabilities and moments by numerical integration, for densities that have no formula for them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fermiac.distributions import attributes
from fermiac.distributions.domains import within
from fermiac.distributions.numerics import expand, scalar, traced
from fermiac.distributions.transforms import interval
from fermiac.errors import ModelError, TraceError
from fermiac.graph import Array, ArrayLike, Operand, asarray
from fermiac.math import logsumexp

_MOST_TERMS = 2**22  # each side of the mode, in a sum over counts: 64 MB an array
_TOLERANCE = 1e-5  # on the total mass: above the error that a kink causes, below that of a wrong constant


class Panels(NamedTuple):
    """A scalar distribution in short pieces, each with points and their log masses along a last axis."""

    edges: Array
    points: Array
    log_masses: Array


def _log_p(d: Any, x: Array) -> Array:
    log_p = np.where(within(x, *attributes.bounds(d.support), False), d.logpdf(x), -np.inf)
    return np.where(log_p < np.inf, log_p, -np.inf)


def _integrate(d: Any, start: Array, stop: Array) -> tuple[Array, Array]:
    """Gauss-Legendre points and their log masses, between ends that are given in unbounded coordinates."""
    points, weights = np.polynomial.legendre.leggauss(8)
    half = expand(stop - start) / 2
    x, log_jacobian = interval(*attributes.bounds(d.support)).forward(expand(start) + half * (1 + points))
    return x, _log_p(d, x.ravel()).reshape(x.shape) + log_jacobian + np.log(half * weights)


def _mode(d: Any) -> tuple[float, float]:
    """The place and the width of the highest peak, in unbounded coordinates."""

    def height(u: Array) -> Array:
        x, log_jacobian = interval(*attributes.bounds(d.support)).forward(u)
        return _log_p(d, np.round(x) if d.discrete else x) + (0 if d.discrete else log_jacobian)

    grid = np.sinh(np.linspace(-40, 40, 4001))
    for _ in range(8):
        best = int(np.argmax(height(grid)))
        centre = grid[best]
        grid = np.linspace(grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)], 101)
    steps = np.exp2(np.arange(-60.0, 60.0))
    fallen = np.maximum(height(centre - steps), height(centre + steps)) < height(np.array([centre])) - 1
    return centre, steps[np.argmax(fallen)]


def _whole_numbers(d: Any, centre: float) -> Panels:
    lower, upper = map(float, attributes.bounds(d.support))
    middle, reach = float(np.round(interval(lower, upper).forward(np.array(centre))[0])), 256
    while True:
        k = np.arange(max(lower, middle - reach), min(upper, middle + reach) + 1.0)
        log_p = _log_p(d, k)
        outer = log_p[np.abs(k - middle) > reach / 2]
        if reach >= _MOST_TERMS or (logsumexp(log_p) > -_TOLERANCE and np.all(outer < -60)):
            return Panels(k, expand(k), expand(log_p))
        reach *= 4


def _panels(d: Any) -> Panels:
    centre, width = _mode(d)
    if d.discrete:
        panels = _whole_numbers(d, centre)
    else:
        edges = centre + width * np.sinh(
            np.concatenate([np.arange(-60, -8, 0.25), np.arange(-8, 8, 1 / 128), np.arange(8, 60.1, 0.25)])
        )
        panels = Panels(edges, *_integrate(d, edges[:-1], edges[1:]))
    total = np.exp(logsumexp(panels.log_masses))
    if not abs(total - 1) < _TOLERANCE:
        raise ModelError(
            f"{type(d).__name__}: numerical integration found a total mass of {total:.6g}, not 1. "
            "Normalise logpdf, or give the class its own logcdf"
        )
    return panels


def _scalar_tail(d: Any, x: Array, above: bool) -> Any:
    edges, _, log_masses = _panels(d)
    masses, none = logsumexp(log_masses, axis=-1), [-np.inf]
    before = np.logaddexp.accumulate(np.concatenate([none, masses]))
    after = np.logaddexp.accumulate(np.concatenate([none, masses[::-1]]))[::-1]
    if d.discrete:
        return (after if above else before)[np.searchsorted(edges, x, side="right")] - before[-1]
    lower, upper = attributes.bounds(d.support)
    u = np.clip(interval(lower, upper).inverse(np.clip(x, lower, upper)), edges[0], edges[-1])
    i = np.clip(np.searchsorted(edges, u) - 1, 0, len(masses) - 1)
    ends, whole = ((u, edges[i + 1]), after[i + 1]) if above else ((edges[i], u), before[i])
    return np.logaddexp(whole, logsumexp(_integrate(d, *ends)[1], axis=-1)) - before[-1]


def log_tail(d: Any, x: ArrayLike, above: bool) -> Array:
    """The log probability of a value above `x`, or of one that is not."""
    x = asarray(x)
    if traced(x, *attributes.traced_parameters(d)):
        raise TraceError(
            f"{type(d).__name__} is truncated or censored where it depends on latents, which needs its cdf: "
            "give it a method logcdf(self, x) written in NumPy"
        )
    batch = attributes.probed_shape(d)
    x = np.broadcast_to(x, np.broadcast_shapes(x.shape, batch))
    owner = np.broadcast_to(np.arange(np.prod(batch, dtype=int)).reshape(batch), x.shape)
    log_p = np.empty(x.shape)
    for i, (_, element) in enumerate(attributes.elements(d, batch)):
        log_p[owner == i] = _scalar_tail(element, x[owner == i], above)
    return np.where(np.isnan(x), np.nan, np.minimum(log_p, 0))


def _expectation(panels: Panels, values: Array, open_ends: Array) -> float:
    """The mean of values at the points; not finite if the furthest points with any mass still matter."""
    weights = np.exp(panels.log_masses - logsumexp(panels.log_masses))
    used = (weights > 0).any(axis=-1)
    terms = np.where(weights > 0, weights * values, 0.0).sum(axis=-1)[used]
    faint = np.exp(logsumexp(panels.log_masses, axis=-1))[used][[0, -1]] < 1e-12
    ends = terms[[0, -1]]
    unsettled = open_ends & faint & ~(np.abs(ends) <= 1e-7 * np.abs(terms).sum()) | ~np.isfinite(ends)
    return float(np.sum(ends[unsettled] * np.inf) if unsettled.any() else terms.sum())


@np.errstate(all="ignore")
def moments(d: Any) -> tuple[Array, Array]:
    """The mean and the standard deviation of each element."""
    if attributes.traced_parameters(d):
        raise attributes.untraceable(d, "mean")
    batch = attributes.probed_shape(d)
    means, sds = np.empty(batch), np.empty(batch)
    for index, element in attributes.elements(d, batch):
        panels, open_ends = _panels(element), np.isinf(np.array(attributes.bounds(element.support)))
        means[index] = mean = _expectation(panels, panels.points, open_ends)
        squares = (panels.points - mean) ** 2
        sds[index] = np.sqrt(_expectation(panels, squares, open_ends)) if np.isfinite(mean) else abs(mean)
    return means, sds


def batch_moments(d: Any) -> tuple[Array, Array]:
    """`moments` for a whole batch at once, by a fixed rule. Elements that it misses are done one by one."""
    if not d.shape or attributes.traced_parameters(d):
        return moments(d)
    found = np.empty((2, count := math.prod(d.shape)))
    for block in np.array_split(np.arange(count), count // 500 + 1):
        part = attributes.select(d, d.shape, np.unravel_index(block, d.shape))
        mean, sd, exact = _fixed_quadrature(part)
        found[:, block] = mean, sd
        found[:, block[~exact]] = moments(attributes.select(part, block.shape, ~exact))
    return found[0].reshape(d.shape), found[1].reshape(d.shape)


def _fixed_quadrature(d: Any) -> tuple[Array, Array, Array]:
    """A sum around the median, or the trapezoid rule in the arcsinh of an unbounded coordinate."""
    steps, quartiles = expand(np.arange(-160.0, 161)), d.ppf([[0.25], [0.5], [0.75]])
    if d.discrete:
        x, log_weights = quartiles[1] + steps, scalar(0.0)
    else:
        low, middle, high = (transform := interval(*d.support)).inverse(quartiles)
        x, log_weights = transform.forward(middle + (high - low) * np.sinh(steps / 32))
        log_weights = log_weights + np.log((high - low) * np.cosh(steps / 32) / 32)
    masses = np.exp(_log_p(d, x) + log_weights)
    mean = quartiles[1] + np.sum(masses * (x - quartiles[1]), axis=0)
    squares = masses * (x - mean) ** 2
    exact = (abs(masses.sum(0) - 1) < 1e-11) & (squares[0] + squares[-1] < 1e-14 * squares.sum(0))
    return mean, np.sqrt(squares.sum(0)), exact


def mixture_moments(
    weights: Sequence[Array], means: Sequence[Operand], sds: Sequence[Operand]
) -> tuple[Array, Array]:
    """The mean and the standard deviation of a mixture, from those of its components."""
    parts = list(zip(weights, means, sds, strict=True))
    mean: Any = sum(np.where(w > 0, w * m, 0.0) for w, m, _ in parts)
    variance = sum(np.where(w > 0, w * (s**2 + (m - mean) ** 2), 0.0) for w, m, s in parts)
    return mean, np.where(np.abs(mean) == np.inf, np.inf, np.sqrt(variance))
