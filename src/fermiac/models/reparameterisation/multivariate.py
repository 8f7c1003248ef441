"""The non-centred parameterisation of MvNormal and MvStudentT, through the Cholesky factor."""

import numpy as np

from fermiac.graph import Array, Shape, solve_triangular
from fermiac.graph.ops.linalg import SHORT
from fermiac.models.reparameterisation.non_centred import NonCentred


class NonCentredVectors(NonCentred):
    def _precision_shape(self) -> Shape:
        """Long vectors share their precisions, since each set of them costs a call of LAPACK."""
        return self.site.shape if self.site.shape[-1] <= SHORT else self.site.shape[-1:]

    def _condition(self, precision: Array, centre: Array) -> Array:
        weighted = self.scale.mT * precision[..., None, :]
        self.root = np.linalg.cholesky(weighted @ self.scale + np.eye(self.site.shape[-1]))
        self.shift = _solve(self.root, _times(weighted, centre - self.mu))
        return -self._log_diagonal(self.root)

    def _forward(self, shifted: Array) -> tuple[Array, Array]:
        z = _solve(self.root, shifted, True)
        return z, self.mu + _times(self.scale, z)

    def _backward(self, x: Array) -> tuple[Array, Array]:
        z = _solve(self.scale, x - self.mu)
        return z, _times(self.root.mT, z)

    def _log_scale(self) -> Array:
        return self._log_diagonal(self.scale)

    def _log_diagonal(self, matrix: Array) -> Array:
        return np.broadcast_to(np.log(np.diagonal(matrix, 0, -2, -1)), self.site.shape)


def _times(matrix: Array, vectors: Array) -> Array:
    return (matrix @ vectors[..., None])[..., 0]


def _solve(lower: Array, vectors: Array, transpose: bool = False) -> Array:
    return solve_triangular(lower, vectors[..., None], transpose)[..., 0]
