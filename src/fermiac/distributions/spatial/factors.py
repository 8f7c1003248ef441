"""Factors of constant sparse matrices by SuperLU, and what follows from them."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from fermiac.graph.ops.sparse_gaussian import Floats, Ints
from fermiac.runtime import kernel

_MOST_DENSE = 1000  # rows, up to which all eigenvalues take less time than a rule that stands for them
_REACH = 3.0  # of that rule beyond log(rows), which is about the logit of a map's smallest eigenvalue


class Factor:
    """`L D L'` of a symmetric matrix, in an order that keeps it sparse."""

    def __init__(self, matrix: Any) -> None:
        try:
            options = {"SymmetricMode": True}
            self._lu = linalg.splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", 0, options=options)
        except RuntimeError:  # it is singular
            self.pivots = np.zeros(matrix.shape[0])
        else:
            self.pivots = self._lu.U.diagonal() * np.array_equal(self._lu.perm_r, self._lu.perm_c)

    @property
    def log_determinant(self) -> float:
        """NaN unless the matrix is positive definite."""
        return float(np.log(self.pivots).sum()) if np.all(self.pivots > 0) else np.nan

    def coloured(self, noise: Floats) -> Any:
        """Rows with this precision, from standard normal ones."""
        return self._lu.solve((self._lu.L @ (noise * np.sqrt(self.pivots)).T)[self._lu.perm_r]).T

    def solved(self, vector: Floats) -> Any:
        return self._lu.solve(vector)

    def variances(self) -> Any:
        """The diagonal of the inverse of a matrix with no positive entry off its diagonal."""
        lower = sparse.csc_array(self._lu.L)
        lower.sort_indices()
        starts, inverse = lower.indptr.astype(np.int64), np.zeros(lower.nnz)
        _selected_inverse(starts, lower.indices.astype(np.int64), lower.data, self.pivots, inverse)
        return inverse[starts[:-1]][self._lu.perm_r]


@kernel()
def _selected_inverse(starts: Ints, rows: Ints, lower: Floats, pivots: Floats, inverse: Floats) -> None:
    """Add the entries of the inverse wherever L has one, by Takahashi's recursion."""
    for j in range(len(pivots) - 1, -1, -1):
        end, total = starts[j + 1], 1 / pivots[j]
        for a in range(starts[j] + 1, end):
            at, last = starts[rows[a]], starts[rows[a] + 1] - 1
            inverse[a] -= lower[a] * inverse[at]
            for b in range(a + 1, end):
                while at < last and rows[at] < rows[b]:
                    at += 1
                if rows[at] == rows[b]:
                    inverse[a] -= lower[b] * inverse[at]
                    inverse[b] -= lower[a] * inverse[at]
            total -= lower[a] * inverse[a]
        inverse[starts[j]] = total


def spectrum(matrix: Any, diagonal: Floats) -> tuple[Floats, Floats]:
    """The eigenvalues of a symmetric matrix relative to a positive diagonal, and how often each counts.

    For a large one they are a quadrature rule with the true ends, fitted to log determinants between those.
    """
    size, scale = len(diagonal), sparse.diags_array(diagonal**-0.5)
    scaled = sparse.csc_array(scale @ matrix @ scale)
    if size <= _MOST_DENSE:
        return np.linalg.eigvalsh(scaled.toarray()), np.ones(size)
    radii = abs(matrix).sum(1) - abs(matrix.diagonal())
    discs = (matrix.diagonal() + np.outer([-1, 1], radii)) / diagonal  # Gershgorin's
    if not (margin := 1e-6 * np.ptp(discs)):
        return discs[0, :1], np.full(1, float(size))
    low, high = (
        linalg.eigsh(scaled, 1, sigma=end, v0=np.cos(np.arange(size)) + 2, tol=1e-10)[0][0]
        for end in (discs.min() - margin, discs.max() + margin)
    )
    reach, eye = np.ceil(np.log(size) + _REACH), sparse.eye_array(size)
    unit, shares = (scaled - low * eye) / (high - low), 1 / (1 + np.exp(np.arange(-reach, reach + 1)))
    heights = [Factor(p * unit + (1 - p) * (eye - unit)).log_determinant for p in shares]
    nodes = np.r_[1.0, shares[1:-1], 0.0]
    logs = np.log(np.outer(shares, nodes) + np.outer(1 - shares, 1 - nodes))
    return low + (high - low) * nodes, np.linalg.solve(logs, heights)
