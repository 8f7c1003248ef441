"""Distributions of vectors."""

import functools
from typing import Any, Self

import numpy as np

from fermiac.distributions import domains
from fermiac.distributions.base import derived
from fermiac.distributions.families import tails
from fermiac.distributions.families.categorical import ClassProbabilities
from fermiac.distributions.families.fields import SparseMvNormal
from fermiac.distributions.family import Family
from fermiac.distributions.numerics import (
    TINY,
    all_of,
    all_over,
    always,
    cholesky,
    diagonal,
    expand,
    log_gamma_draws,
    weighted,
)
from fermiac.distributions.transforms import Simplex
from fermiac.errors import ModelError
from fermiac.graph import Array, ArrayLike, Node, Shape, solve_triangular
from fermiac.graph.ops.gaussian import log_volume, squared_distance
from fermiac.graph.ops.linalg import CHOLESKY
from fermiac.graph.ops.special import gammaln
from fermiac.graph.ops.structure import SLICE
from fermiac.graph.sparse import is_any_sparse
from fermiac.graph.special_functions.formulas import LOG_SQRT_2PI
from fermiac.math import softmax


def _is_factor(x: Array) -> Array:
    """A block on the diagonal of what `np.linalg.cholesky` gave needs no pass over its other entries."""
    assert isinstance(x, Node)
    block = x.op is SLICE and x.param[-2] == x.param[-1] and x.param[-1][1] > 0
    if (x.args[0] if block else x).op is not CHOLESKY:
        return domains.CHOLESKY.holds(x)
    return all_over(diagonal(x) > 0, -1)


class Elliptical(Family):
    """The distribution of `mu + chol @ z`, where the density of `z` depends only on its length."""

    domains = {
        "nu": domains.POSITIVE,
        "mu": domains.REAL_VECTOR,
        "cov": domains.COVARIANCE,
        "chol": domains.CHOLESKY._replace(traced_holds=_is_factor),
        "precision": domains.COVARIANCE,
    }
    event_ndim = 1
    mu: Array
    chol: Array
    precision: Array

    def _checked(self, name: str, value: Any) -> Array:
        return super()._checked(name, [value] if name == "mu" and np.shape(value) == () else value)

    def _prepare(self) -> None:
        if "cov" in self.parameters:
            self.chol = cholesky(self.cov)
            self._require(all_over(diagonal(self.chol) > 0, -1), "cov must be positive definite", self.cov)
        if "precision" in self.parameters:  # factored backwards, its inverse has a lower factor too
            self._root = root = cholesky(self.precision[..., ::-1, ::-1])[..., ::-1, ::-1]
            self._require(
                all_over(diagonal(root) > 0, -1), "precision must be positive definite", self.precision
            )
            self.chol = solve_triangular(root.mT, np.eye(root.shape[-1]))
        dim = self.chol.shape[-1]
        if self.mu.shape[-1] not in (1, dim):
            raise ModelError(
                f"{type(self).__name__}: mu has length {self.mu.shape[-1]}, but the matrix is {dim} by {dim}"
            )
        self.shape = (*self.shape, dim)

    @derived
    def cov(self) -> Array:
        """The covariance matrix; for a t, the scale matrix."""
        return self.chol @ np.swapaxes(self.chol, -1, -2)

    def standard(self) -> Self:
        dim = self.shape[-1]
        kept = {name: p for name, p in self.parameters.items() if name == "nu"}
        standard = object.__new__(type(self))
        standard._bind(**kept, mu=np.zeros(dim), chol=np.eye(dim))
        return standard

    def _noise(self, shape: Shape, rng: np.random.Generator) -> Array:
        z = rng.standard_normal(shape)
        return z @ self.chol.T if self.chol.ndim == 2 else (self.chol @ expand(z))[..., 0]

    def _scales(self) -> Array:
        return np.sqrt((self.chol**2).sum(axis=-1))


class MvNormal(Elliptical):
    """A Gaussian vector with mean `mu` and covariance `cov`, `chol @ chol.T` or the inverse of `precision`.

    The precision may be sparse: SciPy's matrices times and plus latents, as in `tau * (D - alpha * W)`.
    """

    def __init__(
        self,
        mu: ArrayLike,
        cov: ArrayLike | None = None,
        *,
        chol: ArrayLike | None = None,
        precision: Any = None,
    ) -> None:
        self._bind_one_of({"cov": cov, "chol": chol, "precision": precision}, mu=mu)

    def __new__(cls, *args: Any, **options: Any) -> Any:
        sparse = is_any_sparse(options.get("precision")) and len(args) + len(options) == 2
        return SparseMvNormal(*args, **options) if sparse else super().__new__(cls)

    def log_density(self, x: Array) -> Array:
        if "precision" in self.parameters:
            z = ((x - self.mu)[..., None, :] @ self._root)[..., 0, :]
            terms: Array = np.log(diagonal(self._root)) - 0.5 * z**2 - LOG_SQRT_2PI
            return terms.sum(-1)
        constant = log_volume(self.chol) + self.shape[-1] * LOG_SQRT_2PI
        return -0.5 * squared_distance(self.chol, x - self.mu) - constant

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self.mu + self._noise(shape, rng)

    def _moments(self) -> tuple[Array, Array]:
        return self.mu, self._scales()


functools.update_wrapper(MvNormal.__new__, MvNormal.__init__, assigned=())  # for help() and `fit`


class MvStudentT(Elliptical):
    """A t vector with `nu` degrees of freedom, location `mu` and scale matrix `cov`, or `chol @ chol.T`."""

    nu: Array

    def __init__(
        self, nu: ArrayLike, mu: ArrayLike, cov: ArrayLike | None = None, *, chol: ArrayLike | None = None
    ) -> None:
        self._bind_one_of({"cov": cov, "chol": chol}, nu=nu, mu=mu)

    def log_density(self, x: Array) -> Array:
        squared = squared_distance(self.chol, x - self.mu)
        constant = log_volume(self.chol) + tails.student_log_constant(self.nu, self.shape[-1])
        return -0.5 * (self.nu + self.shape[-1]) * np.log1p(squared / self.nu) - constant

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        precision = np.maximum(rng.chisquare(self.nu, shape[:-1]) / self.nu, TINY)
        return self.mu + self._noise(shape, rng) / expand(np.sqrt(precision))

    def _moments(self) -> tuple[Array, Array]:
        nu = expand(self.nu)
        return np.where(nu > 1, self.mu, np.nan), self._scales() * tails.student_sd(nu)


class Dirichlet(Family):
    """Probabilities that sum to 1, with means in proportion to `alpha`."""

    domains = {"alpha": domains.POSITIVE_VECTOR}
    support = (0.0, 1.0)
    event_ndim = 1
    transform = Simplex()
    alpha: Array

    def __init__(self, alpha: ArrayLike) -> None:
        self._bind(alpha=alpha)

    def _prepare(self) -> None:
        self.shape = self.alpha.shape

    def contains(self, x: Array) -> Array:
        return domains.SIMPLEX.holds(x)

    def log_density(self, x: Array) -> Array:
        constant: Array = gammaln(np.sum(self.alpha, axis=-1)) - np.sum(gammaln(self.alpha), axis=-1)
        return weighted(self.alpha - 1, np.log(x)).sum(axis=-1) + constant

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return np.maximum(softmax(log_gamma_draws(self.alpha, shape, rng), axis=-1), TINY)

    def _moments(self) -> tuple[Array, Array]:
        total = np.sum(self.alpha, axis=-1, keepdims=True)
        mean = self.alpha / total
        return mean, np.sqrt(mean * (1 - mean) / (total + 1))


class Multinomial(ClassProbabilities):
    """How many of `n` trials fall in each class, with probabilities `p` or `softmax(logit)`."""

    event_ndim = 1
    n: Array

    def __init__(self, n: ArrayLike, p: ArrayLike | None = None, *, logit: ArrayLike | None = None) -> None:
        self._bind_one_of({"p": p, "logit": logit}, n=n)

    def _prepare(self) -> None:
        self.shape = (*self.shape, self._classes)
        self.support = (0.0, expand(self.n))

    def contains(self, x: Array) -> Array:
        counts = (x >= 0) & (np.floor(x) == x)
        return all_of(always(counts) or counts.all(-1), x.sum(-1) == self.n)

    def log_density(self, x: Array) -> Array:
        log_weights, log_total = self._log_weights()
        constant = gammaln(self.n + 1) - self.n * log_total - gammaln(x + 1).sum(-1)
        return weighted(x, log_weights).sum(-1) + constant

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.multinomial(self.n.astype(np.int64), self.p / self.p.sum(-1, keepdims=True), shape[:-1])

    def _moments(self) -> tuple[Array, Array]:
        mean = expand(self.n) * self.p
        return mean, np.sqrt(mean * (1 - self.p))
