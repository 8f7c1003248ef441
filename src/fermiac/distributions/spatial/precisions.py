"""Sparse precision matrices that are weighted sums of constant ones, and the graphs that give them."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from fermiac.distributions.domains import TOLERANCE
from fermiac.distributions.numerics import traced
from fermiac.distributions.spatial.factors import Factor, spectrum
from fermiac.errors import ModelError
from fermiac.graph import Array, as_node, asarray, variable, vmap
from fermiac.graph.ops.elimination import entries_at, minimum_degree
from fermiac.graph.ops.sparse_gaussian import Floats, sparse_gaussian
from fermiac.graph.sparse import TracedSparse, canonical, is_sparse, times

_MOST_PRODUCTS = 2e7  # of a factorisation at each step, which then takes about 50 ms and 160 MB
_KEPT = 8  # structures, so that later runs of a model function find theirs


class _Matrices:
    """Canonical sparse matrices that equal any others with the same entries."""

    def __init__(self, matrices: Sequence[Any]) -> None:
        self.matrices, self.size = list(matrices), int(matrices[0].shape[0])
        parts = [x.astype(float).tobytes() for m in matrices for x in (m.indptr, m.indices, m.data)]
        self._key = type(self), hashlib.blake2b(b"".join(parts)).digest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Matrices) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


@functools.lru_cache(_KEPT)
def _first_seen(structure: Any) -> Any:
    return structure


def _symmetric(matrix: Any, what: str, advice: str) -> Any:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise ModelError(f"{what} must be a square matrix, dense or sparse, but has shape {matrix.shape}")
    if not np.isfinite(matrix.data).all():
        raise ModelError(f"{what} holds NaN or an infinity: give it numbers, with 0 where there is no link")
    gaps = sparse.coo_array(abs(matrix - matrix.T) > TOLERANCE * abs(matrix).max())
    for i, j in zip(*gaps.nonzero(), strict=True):
        raise ModelError(
            f"{what} must be symmetric, but has {matrix[i, j]:g} at [{i}, {j}] and {matrix[j, i]:g} at "
            f"[{j}, {i}]: {advice}"
        )
    return canonical((matrix + matrix.T) / 2)


class Precision(_Matrices):
    """The matrices `sum(weights[k] * matrices[k])`. Weights may be traced, and have leading axes."""

    @staticmethod
    def of(matrix: Any) -> tuple["Precision", Array]:
        """A plain or a traced sparse matrix as a structure and its weights."""
        shared: dict[Any, list[Any]] = {}
        for weight, part in TracedSparse.of(matrix).terms:
            shared.setdefault(id(weight) if traced(weight) else None, []).append((weight, part))
        terms = [
            (own[0][0], sum(x for _, x in own)) if key else (1.0, sum(w * x for w, x in own))
            for key, own in shared.items()
        ]
        advice = "each matrix that a latent multiplies must equal its transpose, as (W + W.T) / 2 does"
        structure = Precision([_symmetric(x, "MvNormal: precision", advice) for _, x in terms])
        return _first_seen(structure), asarray([weight for weight, _ in terms])

    def at(self, weights: Array) -> Any:
        return sum(w * matrix for w, matrix in zip(weights, self.matrices, strict=True))

    def diagonal(self, weights: Array) -> Array:
        return weights @ np.array([matrix.diagonal() for matrix in self.matrices])

    def quadratic(self, weights: Array, x: Array) -> Any:
        """`x @ Q @ x` along the last axis."""
        return sum(weights[..., k] * np.sum(x * times(m, x), -1) for k, m in enumerate(self.matrices))

    def log_determinant(self, weights: Array) -> Any:
        """NaN unless the matrix is positive definite."""
        if not traced(weights):
            found = [Factor(self.at(w)).log_determinant for w in weights.reshape(-1, len(self.matrices))]
            return np.reshape(found, weights.shape[:-1])
        if self._pencil is not None:
            lines, counts, constant = self._pencil
            return np.log(weights @ lines) @ counts + constant
        own, cases = variable(weights.shape[-1:]), as_node(weights.reshape(-1, len(self.matrices)))
        if weights.ndim == 1:
            return self._by_factor(weights)
        return vmap([self._by_factor(own)], {own: cases}, len(cases))[0].reshape(weights.shape[:-1])

    @functools.cached_property
    def _pencil(self) -> tuple[Floats, Floats, float] | None:
        """The eigenvalues as linear functions of the weights, for one matrix or a diagonal and another."""
        if len(self.matrices) == 1:
            sign = np.sign(self.matrices[0].diagonal()[:1])
            return (
                sign[None],
                np.full(1, float(self.size)),
                Factor(sign[0] * self.matrices[0]).log_determinant,
            )
        for k, matrix in enumerate(self.matrices if len(self.matrices) == 2 else ()):
            diagonal = matrix.diagonal()
            if matrix.nnz == self.size and abs(np.sign(diagonal).sum()) == self.size:
                values, counts = spectrum(self.matrices[1 - k], abs(diagonal))
                lines = np.roll([np.full(len(values), np.sign(diagonal[0])), values], k, 0)
                return lines, counts, float(np.log(abs(diagonal)).sum())
        return None

    @functools.cached_property
    def _entries(self) -> tuple[Any, Floats]:
        """The pattern of the factor, and each matrix's entries in it."""
        rows, columns = (sum(map(abs, self.matrices)) + sparse.eye_array(self.size)).tocoo().coords
        if not (found := minimum_degree(rows, columns, self.size, _MOST_PRODUCTS)):
            raise ModelError(
                f"MvNormal: this precision of {self.size:,} rows is too costly to factor at each step. Write "
                "it with two matrices, one of them diagonal, as in tau * (D - alpha * W), or use fm.ICAR"
            )
        (places, pattern), entries = found, np.zeros((len(self.matrices), len(found[1].rows)))
        for own, matrix in zip(entries, self.matrices, strict=True):
            ends = places[np.array((lower := sparse.tril(matrix)).coords)]
            own[entries_at(pattern, ends.max(0), ends.min(0))] = lower.data
        return pattern, entries

    def _by_factor(self, weights: Array) -> Any:
        pattern, entries = self._entries
        _, log_det, factor = sparse_gaussian(
            pattern, as_node(weights @ entries), as_node(np.zeros(self.size))
        )
        return as_node(np.where(np.all(factor[pattern.starts[:-1]] > 0), -2 * log_det, np.nan))


class Neighbourhood(_Matrices):
    """A graph of areas, from a symmetric matrix of weights that are 0 except between neighbours."""

    @staticmethod
    def of(adjacency: Any, family: str) -> "Neighbourhood":
        what = f"{family}: adjacency"
        matrix = (
            adjacency if is_sparse(adjacency) or isinstance(adjacency, TracedSparse) else asarray(adjacency)
        )
        if traced(matrix) or isinstance(matrix, TracedSparse):
            raise ModelError(f"{what} depends on a latent, but must be data: use fm.MvNormal with precision=")
        matrix = canonical(matrix) if matrix.ndim == 2 else matrix
        matrix = _symmetric(matrix, what, "neighbours must list each other, as in W + W.T > 0")
        for i in matrix.diagonal().nonzero()[0]:
            raise ModelError(f"{what} makes area {i} its own neighbour: set the diagonal to 0")
        if matrix.data.min(initial=0) < 0:
            raise ModelError(
                f"{what} holds {matrix.data.min():g}: give 1, or a positive weight, to neighbours"
            )
        return _first_seen(Neighbourhood([matrix]))  # type: ignore[no-any-return]

    @functools.cached_property
    def degrees(self) -> Any:
        return self.matrices[0].sum(1)

    @functools.cached_property
    def edges(self) -> Any:
        return sparse.triu(self.matrices[0], format="coo")

    @functools.cached_property
    def parts(self) -> Any:
        """The number of each area's connected part."""
        return csgraph.connected_components(self.matrices[0], directed=False)[1]

    @functools.cached_property
    def proper(self) -> Precision:
        """D and W, where an area without neighbours has a 1 in D."""
        return Precision(
            [canonical(sparse.diags_array(self.degrees + (self.degrees == 0))), self.matrices[0]]
        )

    def grounded(self) -> Factor:
        """Of `D - W` with a 1 added for the first area of each part. That leaves differences as they are."""
        firsts = np.bincount(np.unique(self.parts, return_index=True)[1], minlength=self.size)
        return Factor(sparse.diags_array(self.degrees + firsts) - self.matrices[0])

    @functools.cached_property
    def intrinsic(self) -> tuple[Floats, Floats, float]:
        """For each area, the weight of `D - W` that gives its part variances with a geometric mean of 1.

        Then those variances, and the log determinant of the precision where each part sums to 0.
        """
        factor, parts, sizes = self.grounded(), self.parts, np.bincount(self.parts)
        means = factor.solved(np.ones(self.size)) / sizes[parts]  # the covariances with the part's mean
        centred = factor.variances() - 2 * means + (np.bincount(parts, means) / sizes)[parts]
        variances = np.where(self.degrees > 0, centred, 1.0)
        logs = np.bincount(parts, np.log(variances)) / sizes
        log_det = factor.log_determinant + np.log(sizes).sum() + (sizes - 1) @ logs  # by Kirchhoff's theorem
        return np.exp(logs)[parts], variances / np.exp(logs)[parts], float(log_det)
