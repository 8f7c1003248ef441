"""Correlation matrices, after Lewandowski, Kurowicka and Joe (2009)."""

import numpy as np

from fermiac.distributions import domains
from fermiac.distributions.domains import TOLERANCE
from fermiac.distributions.family import Family
from fermiac.distributions.numerics import all_over, cholesky, diagonal, expand, log_gamma_draws, traced
from fermiac.distributions.transforms import Correlation, CorrelationCholesky
from fermiac.errors import ParameterError
from fermiac.graph import Array, ArrayLike, Shape
from fermiac.graph.ops.special import betaln, log_rising

_LARGEST_COORDINATE = 17.0
"""Beyond this, a correlation of `tanh(u)` rounds to ±1 and the matrix is singular."""


class LKJ(Family):
    """The base of the distributions of a correlation matrix and of its Cholesky factor."""

    domains = {"eta": domains.POSITIVE}
    support = (-1.0, 1.0)
    event_ndim = 2
    eta: Array

    def __init__(self, dim: int, eta: ArrayLike = 1.0) -> None:
        if traced(dim) or np.shape(dim) or not dim >= 1 or dim % 1:
            raise ParameterError(f"{type(self).__name__}: dim must be a whole number from 1, but got {dim!r}")
        self.dim = int(dim)
        self._bind(eta=eta)

    def _prepare(self) -> None:
        self.shape = (*self.shape, self.dim, self.dim)

    def _log_constant(self) -> Array:
        m = np.arange(1.0, self.dim)
        return (betaln(expand(self.eta) + (m - 1) / 2, 0.5) * m).sum(axis=-1)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        # The partial correlations are independent, each a symmetric beta on (-1, 1).
        columns = np.tril_indices(self.dim, -1)[1]
        alpha, free = expand(self.eta) + (self.dim - 2 - columns) / 2, self.transform.free_shape(shape)
        u = 0.5 * (log_gamma_draws(alpha, free, rng) - log_gamma_draws(alpha, free, rng))
        return self.transform.forward(np.clip(u, -_LARGEST_COORDINATE, _LARGEST_COORDINATE))[0]

    def _arguments(self) -> list[str]:
        return [f"dim={self.dim}", *super()._arguments()]


class LKJCorr(LKJ):
    """A `dim` by `dim` correlation matrix with density in proportion to `det ** (eta - 1)`."""

    transform = Correlation()

    def contains(self, x: Array) -> Array:
        unit = (np.abs(diagonal(x) - 1) <= TOLERANCE) & (diagonal(cholesky(x)) > 0)
        return unit.all(axis=-1) & domains.COVARIANCE.holds(x)

    def log_density(self, x: Array) -> Array:
        log_volume: Array = np.sum(np.log(diagonal(cholesky(x))), axis=-1)
        return 2 * (self.eta - 1) * log_volume - self._log_constant()

    def _moments(self) -> tuple[Array, Array]:
        identity = np.eye(self.dim)
        return identity, (1 - identity) / np.sqrt(2 * expand(self.eta, 2) + self.dim - 1)


class LKJCholesky(LKJ):
    """The lower Cholesky factor of an `LKJCorr(dim, eta)` matrix."""

    transform = CorrelationCholesky()

    def contains(self, x: Array) -> Array:
        return all_over(np.abs((x * x).sum(axis=-1) - 1) <= TOLERANCE, -1) & domains.CHOLESKY.holds(x)

    def log_density(self, x: Array) -> Array:
        powers = 2 * expand(self.eta) + (self.dim - 3 - np.arange(1.0, self.dim))
        return (powers * np.log(diagonal(x)[..., 1:])).sum(axis=-1) - self._log_constant()

    def _moments(self) -> tuple[Array, Array]:
        # The squares along a row are Dirichlet, with weights of 1/2 left of the diagonal.
        total = expand(self.eta, 2) + (self.dim - 1) / 2
        own, identity = total - np.arange(self.dim) / 2, np.eye(self.dim)
        mean = identity * np.exp(log_rising(own, 0.5) - log_rising(total, 0.5))
        square = (identity * own + 0.5 * np.tri(self.dim, k=-1)) / total
        return mean, np.sqrt(np.maximum(square - mean**2, 0))
