"""Gaussian fields: long vectors with a sparse precision, or with a sum that is 0."""

from typing import Any

import numpy as np

from fermiac.distributions import domains
from fermiac.distributions.base import derived
from fermiac.distributions.family import Family
from fermiac.distributions.numerics import all_of, all_over, expand, traced
from fermiac.distributions.transforms import Transform, ZeroSum, totals_by
from fermiac.errors import ModelError
from fermiac.graph import Array, ArrayLike, Operand, Shape
from fermiac.graph.special_functions.formulas import LOG_SQRT_2PI

_DEPENDENCE = domains.Domain("above -1 and below 1, as fm.ICAR is the limit at 1", lambda x: abs(x) < 1)


class Field(Family):
    """A Gaussian vector whose density costs time in proportion to its length."""

    event_ndim = 1
    told_by_parameters = False
    mu: Any = 0.0

    def conditional_sd(self) -> Any:
        """The standard deviation of each unbounded coordinate, given the others."""
        raise NotImplementedError


def _sums_to_zero(totals: Array, sizes: Array) -> Array:
    return all_over((abs(totals) <= domains.TOLERANCE * sizes) & (sizes < np.inf), -1)


class ZeroSumNormal(Field):
    """Independent `Normal(0, sigma)` values, less their mean. `shape=` or `dims=` gives the length."""

    domains = {"sigma": domains.POSITIVE}
    transform = ZeroSum()
    sigma: Array

    def __init__(self, sigma: ArrayLike = 1.0) -> None:
        self._bind(sigma=sigma)

    def _prepare(self) -> None:
        self.shape = (*self.shape, -1)

    def contains(self, x: Array) -> Array:
        return _sums_to_zero(x.sum(-1, keepdims=True), np.abs(x).sum(-1, keepdims=True))

    def log_density(self, x: Array) -> Any:
        squares = ((x / expand(self.sigma)) ** 2).sum(-1)
        return -0.5 * squares - (x.shape[-1] - 1) * (np.log(self.sigma) + LOG_SQRT_2PI)

    def conditional_sd(self) -> Any:
        return expand(self.sigma)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        z = rng.standard_normal(shape)
        return expand(self.sigma) * (z - z.mean(-1, keepdims=True))

    def _moments(self) -> tuple[Operand, Operand]:
        raise ModelError("ZeroSumNormal has no length of its own, and so no moments: take them from draws")


def _neighbourhood(adjacency: Any, family: str) -> Any:
    from fermiac.distributions.spatial.precisions import Neighbourhood  # scipy.sparse is slow to import

    return Neighbourhood.of(adjacency, family)


def _squares(x: Array, scale: Operand) -> Any:
    return ((x * scale) ** 2).sum(-1)


class ICAR(Field):
    """The intrinsic conditional autoregression on a symmetric `adjacency` matrix, dense or sparse.

    It sums to 0 in each connected part, and `sigma` is the geometric mean of that part's marginal standard
    deviations. An area without neighbours is `Normal(0, sigma)`.
    """

    domains = {"sigma": domains.POSITIVE}
    sigma: Array

    def __init__(self, adjacency: Any, sigma: ArrayLike = 1.0) -> None:
        self._graph = _neighbourhood(adjacency, "ICAR")
        self._bind(sigma=sigma)

    def _prepare(self) -> None:
        self.shape = (*self.shape, self._graph.size)

    @derived
    def transform(self) -> Transform:
        return ZeroSum(self._graph.parts)

    def _totals(self, x: Array) -> Any:
        """Of each part, or 0 for a lone area."""
        sizes = np.bincount(self._graph.parts)
        return totals_by(self._graph.parts, len(sizes), x) * (sizes > 1)

    def contains(self, x: Array) -> Array:
        return all_of(super().contains(x), _sums_to_zero(self._totals(x), self._totals(np.abs(x))))

    def log_density(self, x: Array) -> Any:
        graph, (weights, _, log_det), inverse = self._graph, self._graph.intrinsic, 1 / expand(self.sigma)
        edges, lone = graph.edges, np.flatnonzero(graph.degrees == 0)
        steps = (x[..., edges.row] - x[..., edges.col]) * np.sqrt(edges.data * weights[edges.row])
        rank = graph.size - graph.parts.max() - 1 + len(lone)
        squares = _squares(steps, inverse) + _squares(x[..., lone], inverse)
        return 0.5 * (log_det - squares) - rank * (np.log(self.sigma) + LOG_SQRT_2PI)

    def conditional_sd(self) -> Any:
        graph = self._graph
        precisions = graph.degrees * graph.intrinsic[0] + (graph.degrees == 0)
        return expand(self.sigma) / np.sqrt(precisions[ZeroSum(graph.parts).free_elements(graph.size)])

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        graph = self._graph
        x = graph.grounded().coloured(rng.standard_normal(shape).reshape(-1, graph.size)).reshape(shape)
        x -= (self._totals(x) / np.bincount(graph.parts))[..., graph.parts]
        return expand(self.sigma) * x / np.sqrt(graph.intrinsic[0])

    def _moments(self) -> tuple[Operand, Operand]:
        return 0.0, expand(self.sigma) * np.sqrt(self._graph.intrinsic[1])


class SparseMvNormal(Field):
    """What `MvNormal` gives for a sparse precision: a sum of constant matrices times `weights`."""

    domains = {"mu": domains.REAL_VECTOR, "weights": domains.REAL_VECTOR}
    weights: Array

    def __init__(self, mu: Any, precision: Any) -> None:
        from fermiac.distributions.spatial.precisions import Precision

        self.structure, weights = Precision.of(precision)
        self._bind(mu=[mu] if np.shape(mu) == () else mu, weights=weights)

    def _prepare(self) -> None:
        if self.mu.shape[-1] not in (1, size := self.structure.size):
            raise ModelError(
                f"MvNormal: mu has length {self.mu.shape[-1]}, but the matrix is {size} by {size}"
            )
        self.shape = (*self.shape, size)
        if traced(self.weights) or self.weights.ndim == 1:  # draws are checked as they are factored
            valid = np.isfinite(self.structure.log_determinant(self.weights))
            self._require(valid, "precision must be positive definite", self.structure.diagonal(self.weights))

    def log_density(self, x: Array) -> Any:
        squares = self.structure.quadratic(self.weights, x - self.mu)
        return 0.5 * (self.structure.log_determinant(self.weights) - squares) - self.shape[-1] * LOG_SQRT_2PI

    def conditional_sd(self) -> Any:
        return 1 / np.sqrt(self.structure.diagonal(self.weights))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Any:
        from fermiac.distributions.spatial.factors import Factor

        x = rng.standard_normal(shape).reshape(-1, shape[-1])
        weights = np.broadcast_to(self.weights, (*shape[:-1], self.weights.shape[-1])).reshape(len(x), -1)
        cases, which = np.unique(weights, axis=0, return_inverse=True)
        for i, case in enumerate(cases):
            if np.isnan((factor := Factor(self.structure.at(case))).log_determinant):
                raise ModelError("MvNormal: precision must be positive definite: bound the latents in it")
            x[which.ravel() == i] = factor.coloured(x[which.ravel() == i])
        return self.mu + x.reshape(shape)

    def _moments(self) -> tuple[Operand, Operand]:
        matrices = np.array([x.toarray() for x in self.structure.matrices])
        return self.mu, np.sqrt(np.linalg.inv(np.tensordot(self.weights, matrices, 1)).diagonal(0, -2, -1))


class CAR(SparseMvNormal):
    """The proper conditional autoregression, whose precision is `(D - alpha * adjacency) / sigma**2`.

    D is diagonal, with the sums of the rows. An area without neighbours is `Normal(0, sigma)`.
    """

    domains = {"alpha": _DEPENDENCE, "sigma": domains.POSITIVE}
    alpha: Array
    sigma: Array

    def __init__(self, adjacency: Any, alpha: ArrayLike, sigma: ArrayLike = 1.0) -> None:
        self._graph = _neighbourhood(adjacency, "CAR")
        self.structure = self._graph.proper
        self._bind(alpha=alpha, sigma=sigma)

    def _prepare(self) -> None:
        self.weights = (np.array([1.0, 0.0]) - expand(self.alpha) * np.array([0.0, 1.0])) / expand(
            self.sigma
        ) ** 2
        self.shape = (*self.shape, self.structure.size)

    def log_density(self, x: Array) -> Any:
        """As sums of squares, in which form a model's Gaussian structure is found."""
        edges, lone = self._graph.edges, np.flatnonzero(self._graph.degrees == 0)
        a, b, squares = x[..., edges.row], x[..., edges.col], _squares(x[..., lone], 1 / expand(self.sigma))
        for pairs, share in (a - b, 1 + self.alpha), (a + b, 1 - self.alpha):
            squares = squares + _squares(pairs * np.sqrt(edges.data / 2), expand(np.sqrt(share) / self.sigma))
        return 0.5 * (self.structure.log_determinant(self.weights) - squares) - self.shape[-1] * LOG_SQRT_2PI
