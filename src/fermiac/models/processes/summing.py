"""The likelihood with processes summed out, and the draws of their coordinates afterwards."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.polynomial import chebyshev

from fermiac.distributions import Distribution, Normal
from fermiac.distributions.base import ParameterMap
from fermiac.graph import Array, Node, Shape, as_node, solve_triangular, variable
from fermiac.graph.ops.gaussian import log_volume, squared_distance
from fermiac.models.processes.likelihood import Reduced
from fermiac.models.tracing.trace import Role, Site
from fermiac.runtime import blas

_WALL = 0.05  # of a table's half width: the standard deviation by which the density falls off beyond it
_OVERSHOOT = 2.0  # in log likelihood, by which an interpolation may pass the highest of its nodes


class Drawn(Distribution):
    """A vector that `function(rng, *arrays)` draws. Each array gets a leading axis of draws."""

    event_ndim = 1

    def __init__(self, function: Callable[..., Any], *arrays: Any) -> None:
        self.function, self.arrays, self._shapes = function, arrays, [np.shape(x) for x in arrays]

    def map_parameters(self, f: ParameterMap) -> Self:
        mapped = type(self)(
            self.function, *(f(x, len(own)) for x, own in zip(self.arrays, self._shapes, strict=True))
        )
        mapped._shapes = self._shapes
        return mapped

    def draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        arrays = (
            np.broadcast_to(x, (shape[0], *own)) for x, own in zip(self.arrays, self._shapes, strict=True)
        )
        with blas.one_thread():
            return self.function(rng, *arrays)


def hidden(process: Site, part: str, size: int, d: Distribution) -> Site:
    """A vector that belongs to a process, and that a fit does not hold."""
    return Site(process.name + part, Role.LATENT, variable((size,)), d)


class Sum(NamedTuple):
    """Some processes summed out of their likelihood."""

    log_likelihood: Any
    afterwards: list[Site]
    coordinates: dict[Site, Array]  # the u of each basis, in terms of those
    error: Node = as_node(0)  # an estimate of that in the log likelihood


def factored(reduced: Reduced) -> Sum:
    """By a Cholesky factor at each step. Draws are the prior's, moved by their residuals (Matheron)."""
    kernels = {site: site.d.kernel_at(site.d.theta) for site in reduced.bases}
    own = {site: basis.covariance(kernels[site]) for site, basis in reduced.bases.items()}
    noise = reduced.noise([basis.missed(kernels[site]) for site, basis in reduced.bases.items()])
    residuals, size = as_node(reduced.columns @ reduced.coefficients), len(reduced.columns)
    root = np.linalg.cholesky(sum(reduced.covariance(*pair) for pair in own.items()) + noise * np.eye(size))
    log_likelihood = reduced.log_rest(noise) - 0.5 * squared_distance(root, residuals) - log_volume(root)

    errors = hidden(next(iter(own)), "/errors", size, Normal(0, 1))
    z = {site: hidden(site, "/noise", len(x), Normal(0, 1)) for site, x in own.items()}
    prior = {
        f: np.sqrt(x) * z[f].node if x.ndim == 1 else np.linalg.cholesky(x) @ z[f].node
        for f, x in own.items()
    }
    gap = residuals - sum(reduced.roots[site] @ u for site, u in prior.items()) - np.sqrt(noise) * errors.node
    solved = solve_triangular(root, solve_triangular(root, gap[:, None]), True)[:, 0]
    pulls = {site: solved @ reduced.roots[site] for site in own}
    moved = {f: prior[f] + (x * pulls[f] if x.ndim == 1 else x @ pulls[f]) for f, x in own.items()}
    return Sum(log_likelihood, [errors, *z.values()], moved)


def tabulated(reduced: Reduced) -> Sum:
    """For one scale and at most one unknown length, at a cost per step that is linear in the basis.

    At each Chebyshev node of the log length, one eigendecomposition serves all scales and noises. The log
    likelihood and the draws are interpolated between the nodes, along the ridge of the scale and the length.
    """
    ((site, basis),) = reduced.bases.items()
    table, d = basis.resolution.table, site.d
    assert table
    nodes, moving = chebyshev.chebpts1(table.nodes), d.moving & (d.roles == "length")
    middle, half = (table.low + table.high) / 2, (table.high - table.low) / 2
    thetas = np.where(
        moving, np.exp(middle + half * nodes)[:, None], np.r_[1.0, basis.resolution.typical[1:]]
    )
    kernels = [d.kernel_at(theta) for theta in thetas]
    values, vectors = zip(
        *(np.linalg.eigh(reduced.covariance(site, basis.covariance(k))) for k in kernels), strict=True
    )
    spectra = np.maximum(values, 0)

    place = (np.log(d.theta[moving.argmax()]) - middle) / half if moving.any() else as_node(0)
    inside = np.clip(place, -1, 1)
    polynomials = [as_node(1), inside]
    for _ in range(table.nodes - 2):
        polynomials.append(2 * inside * polynomials[-1] - polynomials[-2])
    to_series = np.linalg.inv(chebyshev.chebvander(nodes, table.nodes - 1))
    weights = np.stack(polynomials[: table.nodes]) @ to_series

    scales = d.theta[0] * np.exp(table.power * half * (nodes - place))
    noises = reduced.noise([scales * np.array([basis.missed(k) for k in kernels])])
    rotated = np.array([x.T @ reduced.columns for x in vectors])
    residuals = (rotated.reshape(-1, rotated.shape[-1]) @ reduced.coefficients).reshape(spectra.shape)
    totals = scales[:, None] * spectra + noises[:, None]
    heights = reduced.log_rest(noises) - 0.5 * np.sum(np.log(totals) + residuals**2 / totals, 1)
    height = np.minimum(np.sum(weights * heights), np.max(heights) + _OVERSHOOT)

    def draw(rng: np.random.Generator, weights: Any, scales: Any, noises: Any, coefficients: Any) -> Any:
        z, total = rng.standard_normal((len(weights), spectra.shape[1])), 0.0
        for j, axes in enumerate(vectors):
            shares = 1 / (1 + noises[:, j, None] / (scales[:, j, None] * spectra[j]))
            own = shares * (coefficients @ rotated[j].T) + np.sqrt(shares * noises[:, j, None]) * (z @ axes)
            total += (weights[:, j, None] * own) @ axes.T
        return total @ reduced.lift.T

    u = hidden(
        site, "/coordinates", len(reduced.lift), Drawn(draw, weights, scales, noises, reduced.coefficients)
    )
    error = np.abs(to_series[-1] @ heights) * (table.nodes > 1)
    return Sum(height - 0.5 * ((place - inside) / _WALL) ** 2, [u], {site: u.node}, as_node(error))
