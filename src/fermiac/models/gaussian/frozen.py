"""The map from a standard normal vector to a Gaussian one, by a Cholesky factor that is computed once.

Any factor gives an exact change of variables. So this one keeps only the entries that matter, which for a map
are about five for each area, and a gradient costs two passes over those.
"""

from typing import Any, Self

import numpy as np
from scipy import sparse

from fermiac.graph import Array, Node, as_node, variable
from fermiac.graph.ops.triangular import Triangle, product, solved, transposed_solved
from fermiac.models.gaussian.block import Unsuitable
from fermiac.models.gaussian.factor import RIDGE
from fermiac.target import Floats, Ints

_FULL = 10  # times the root of the size: the neighbours of a column that is eliminated last
#: Bounds on the products of a factorisation: within the envelope, for each squared size, where a map takes
#: under 1; and in the final order, for each entry of the matrix, where a map of 50,000 areas takes 300.
_ENVELOPE, _PRODUCTS = 30, 3000
_ROOM = 40  # entries that the factor may keep for each column
_THRESHOLDS = 0.3 ** np.arange(1, 9)
#: The squared errors that pruning may leave in a standard normal v: in the mean, and in the worst direction.
_MEAN_ERROR, _WORST_ERROR = 0.002, 0.25
_POWERS = 3  # iterations that find that direction


class FrozenFactor:
    """For the log density `-0.5 * [x, 1] @ (matrix + long_rows.T @ long_rows) @ [x, 1]`."""

    def __init__(self, places: Ints, entries: int, long_rows: int = 0) -> None:
        """`places` are those of the columns in the order of elimination, where the factor has `entries`."""
        size, room = len(places), min(entries, _ROOM * len(places))
        self._places, self._order = places, np.argsort(places)
        self._triangle = Triangle(variable((size + 1,)), variable((room,)), variable((room,)))
        self._mean, self._scales, self._log_det = variable((size,)), variable((size,)), variable()
        #: The directions of v along which the long rows narrow it, and by what factors.
        self._axes, self._narrowing = variable((long_rows, size)), variable((long_rows,))
        self.settings = [
            *self._triangle,
            self._mean,
            self._scales,
            self._log_det,
            self._axes,
            self._narrowing,
        ]

    @classmethod
    def of(cls, rows: Ints, columns: Ints, size: int, long_rows: int) -> Self | None:
        """For a symmetric matrix with these entries, unless its factor fills in."""
        from scipy.sparse.csgraph import laplacian, reverse_cuthill_mckee

        graph = sparse.csr_array((np.ones(len(rows)), (rows, columns)))[:size, :size].sign()
        full = np.diff(graph.indptr) > _FULL * size**0.5
        thin = np.flatnonzero(~full)
        if len(thin) < size / 2:
            return None
        thin = thin[reverse_cuthill_mckee(graph[thin][:, thin], True)]
        matrix = sparse.csc_array(laplacian(graph[thin][:, thin]) + sparse.eye_array(len(thin)))
        widths = np.arange(len(thin)) - np.minimum.reduceat(matrix.indices, matrix.indptr[:-1])
        if np.sum(widths**2.0) > 2 * _ENVELOPE * size**2:
            return None
        found = _factorised(matrix, "MMD_AT_PLUS_A")
        counts = np.diff(found.L.indptr) + np.count_nonzero(full)
        if np.sum(counts**2.0) > 2 * _PRODUCTS * graph.nnz:
            return None
        order = np.r_[thin[np.argsort(found.perm_c)], np.flatnonzero(full)]
        return cls(np.argsort(order), int(counts.sum() + np.count_nonzero(full) ** 2), long_rows)

    def mapped(self, given: Array, inverse: bool) -> tuple[Node, Node]:
        """x from v, or with `inverse` v from x, and the log determinant of dx/dv."""
        if inverse:
            narrowed = product(self._triangle, as_node((given - self._mean)[self._order])) / self._scales
            return self._narrowed(narrowed, 1 / self._narrowing), self._log_det
        x = solved(self._triangle, self._scales * self._narrowed(given, self._narrowing))
        return x[self._places] + self._mean, self._log_det

    def _narrowed(self, v: Array, factors: Array) -> Any:
        return v + ((factors - 1) * (self._axes @ v)) @ self._axes if self._axes.size else v

    def fitted(self, matrix: Any, long_rows: Floats | None = None) -> dict[Node, Floats]:
        """The settings. The matrix has a last row and column for the constant, unless the mean is 0."""
        order, size = self._order, len(self._order)
        long_rows = np.zeros((0, size + 1)) if long_rows is None else long_rows
        rows, own = long_rows[:, order], matrix[order][:, order]
        found = _factorised(own + sparse.diags_array(RIDGE * own.diagonal()) if len(rows) else own, "NATURAL")
        responses = found.solve(rows.T)
        gains = np.linalg.solve(np.eye(len(rows)) + rows @ responses, responses.T)

        def solve(b: Floats, offsets: Any = 0.0) -> Any:
            x = found.solve(b)
            return x - (rows @ x + offsets) @ gains

        pull = -matrix[size:, :size].sum(0)[order]
        roots = np.sqrt(np.abs(found.U.diagonal()))  # a pivot that rounding made negative counts by its size
        kept, room = _pruned(found.L, roots, solve, self._triangle.entries.size), self._triangle.entries.size
        triangle = Triangle(
            kept.indptr, *(np.pad(x, (0, room - kept.nnz)) for x in (kept.indices, kept.data))
        )
        whitened = transposed_solved(triangle, rows) / roots if len(rows) else rows
        _, lengths, axes = np.linalg.svd(whitened, full_matrices=False)
        narrowing = 1 / np.hypot(1, lengths)
        log_det = np.log(narrowing).sum() - np.log(roots).sum()
        mean = solve(pull, long_rows[:, -1])[self._places]
        values = *triangle, mean, 1 / roots, log_det, axes, narrowing
        return {x: np.asarray(value, float) for x, value in zip(self.settings, values, strict=True) if x.size}


def _factorised(matrix: Any, order: str) -> Any:
    """SuperLU's `L U` without pivoting, where U is a diagonal times L'."""
    from scipy.sparse.linalg import splu  # which is slow to import

    try:
        found = splu(sparse.csc_array(matrix), order, 0.0, options={"SymmetricMode": True})
    except RuntimeError:  # it is singular
        raise Unsuitable from None
    if np.any(found.perm_r != found.perm_c):
        raise Unsuitable
    return found


def _pruned(lower: Any, roots: Floats, solve: Any, room: int) -> Any:
    """The fewest entries below a unit diagonal that leave v nearly standard normal, or all that have room.

    An entry counts for more in a long row, such as a coefficient's, where many small ones add up.
    """
    rows, size = lower.indices, len(roots)
    columns = np.repeat(np.arange(size), np.diff(lower.indptr))
    entries = np.where(rows > columns, lower.data, 0.0)
    scaled = entries * roots[columns]
    weights = np.abs(scaled) * (np.sqrt(np.bincount(rows)) / roots)[rows]
    typical = solve(lower @ (roots * np.random.default_rng(0).standard_normal(size)))
    keep = np.zeros(len(rows), bool)
    for threshold in _THRESHOLDS:
        if np.count_nonzero(weights > threshold) > room:
            break
        keep = weights > threshold
        lost = sparse.csr_array((np.where(keep, 0, scaled), rows, lower.indptr), (size, size))
        error = lost @ typical
        if error @ error <= _MEAN_ERROR * size:
            for _ in range(_POWERS):
                error = lost @ solve(lost.T @ error) / (np.linalg.norm(error) or 1)
            if np.linalg.norm(error) <= _WORST_ERROR:
                break
    starts = np.searchsorted(columns[keep], np.arange(size + 1))
    return sparse.csr_array((entries[keep], rows[keep], starts), (size, size))
