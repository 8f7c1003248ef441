"""The quadratic expansion of the log density in the block, by weighted least squares.

With Z for the design, the expansion is `-0.5 * f @ H @ f`, where `H = Z' W Z` and W is each row's curvature.
The *features* f are elements of the block, or the constant 1, times coefficients. So H is free of the
parameters.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fermiac.graph import Node, depends, evaluate, gradient, substitute, variable, variables
from fermiac.graph.ops.views import unbroadcast
from fermiac.models.gaussian.block import Statement, Unsuitable
from fermiac.models.joint.terms import add_up
from fermiac.models.tracing.trace import Role
from fermiac.target import Floats

_DENSE = 1 / 16  # the share of the rows from which BLAS multiplies a column sooner than sparse code does
_MOST_PAIRS = 100  # of sparse entries in a row, for each entry. With more, H is far larger than the model
_LONG, _MOST_LONG = 48, 4  # sparse entries of a row that would fill a factor, and such rows that may stay out
#: The Gauss-Hermite rule of three points.
_NODES, _WEIGHTS = (0.0, -(3**0.5), 3**0.5), (2 / 3, 1 / 6, 1 / 6)


class Expansion(NamedTuple):
    """The log density, and its derivatives in each row of the predictors."""

    value: float
    slopes: Floats
    curvatures: Floats


class Rows:
    """The rows of all the predictors of some statements, one after another."""

    def __init__(self, statements: Sequence[Statement]) -> None:
        self.predictors: list[Node] = []
        self._inputs: list[Node] = []
        densities, observed = [], []
        for site, density, predictors in statements:
            inputs = [variable(x.shape) for x in predictors]
            (density,) = substitute([density], dict(zip(predictors, inputs, strict=True)))
            if (scale := _precision_root(density, inputs)) is not None:
                predictors, density = [predictors[0] * scale], -0.5 * add_up([inputs[0] ** 2])
            self.predictors += predictors
            self._inputs += inputs
            densities.append(density)
            observed += [site.role in (Role.OBSERVED, Role.FACTOR)] * len(inputs)
        total = add_up(densities)
        slopes = gradient(total, self._inputs)
        curvatures = [-gradient(np.sum(g), [x])[0] for g, x in zip(slopes, self._inputs, strict=True)]
        self._outputs = [total, *slopes, *curvatures]
        #: Whether the expansion is exact, and so the same everywhere.
        self.gaussian = not variables(curvatures)
        self.ends = np.cumsum([x.size for x in self._inputs])
        #: Whether each row belongs to the likelihood.
        self.observed = np.repeat(observed, [x.size for x in self._inputs])

    def expansion(self, given: Mapping[Node, Any], means: Floats, spreads: Floats | None) -> Expansion:
        """At these predictors, or averaged over normal ones. `given` has the parameters."""
        if spreads is not None:
            parts = [self.expansion(given, means + node * spreads, None) for node in _NODES]
            return Expansion(*(sum(map(np.multiply, _WEIGHTS, x)) for x in zip(*parts, strict=True)))  # type: ignore[arg-type]
        pieces = zip(self._inputs, np.split(means, self.ends[:-1]), strict=True)
        value, *rest = evaluate(self._outputs, {**given, **{x: row.reshape(x.shape) for x, row in pieces}})
        slopes, curvatures = np.split(np.concatenate([np.ravel(x) for x in rest]), 2)
        return Expansion(float(value), slopes, curvatures)


def _precision_root(density: Node, inputs: Sequence[Node]) -> Any:
    """For a sum of squares with an unknown weight, as in `-0.5 * tau * np.sum(x**2)`, the root of that."""
    if len(inputs) > 1:
        return None
    curvature = unbroadcast(-gradient(np.sum(gradient(density, inputs)[0]), inputs)[0])
    return np.sqrt(curvature) if variables([curvature]) and not depends(curvature, inputs) else None


class Gram(NamedTuple):
    """H, as `matrix + long_rows.T @ long_rows`."""

    matrix: Any
    long_rows: Floats


class Design:
    """A matrix of rows by features, whose last feature is the constant 1. Full columns are held densely."""

    def __init__(self, matrix: Any) -> None:
        counts = np.diff(matrix.indptr)
        full = counts > _DENSE * matrix.shape[0]
        self.size, self._full, self._rest = len(counts), np.flatnonzero(full), np.flatnonzero(~full)
        self._dense, self._sparse = matrix[:, self._full].toarray(), matrix[:, self._rest].tocsr()
        lengths = np.diff(self._sparse.indptr).astype(float)
        self.long = np.flatnonzero(lengths > _LONG)
        self.long = self.long[: _MOST_LONG * (len(self.long) <= _MOST_LONG)]
        self._long_rows, self._short = matrix[self.long].toarray(), np.ones(len(lengths))
        self._short[self.long] = 0
        if self._short @ lengths**2 > _MOST_PAIRS * matrix.nnz:
            raise Unsuitable
        self._transposed = self._sparse.T.tocsr()
        self._transposed.data *= self._short[self._transposed.indices]
        self._transposed.eliminate_zeros()
        self._order = np.argsort(np.concatenate([self._rest, self._full]))
        self.entries = matrix.nnz
        self.sparse_entries = self._sparse.nnz

    def __matmul__(self, features: Floats) -> Any:
        return self._dense @ features[self._full] + self._sparse @ features[self._rest]

    def pattern(self) -> Any:
        """A matrix that is positive wherever H can have an entry."""
        parts = np.abs(self._dense), abs(self._sparse), abs(self._transposed)
        return self._gram(*parts, self._short, np.ones(self.size))

    def gram(self, expansion: Expansion, predictors: Floats) -> Gram:
        """H for an expansion about these predictors. A row of negative curvature counts as straight."""
        weights = np.maximum(expansion.curvatures, 0)
        pull = expansion.slopes + weights * predictors
        roots = np.sqrt(weights[self.long])
        long_rows = roots[:, None] * self._long_rows
        long_rows[:, -1] -= pull[self.long] / roots
        linear = np.concatenate([self._transposed @ pull, pull * self._short @ self._dense])[self._order]
        matrix = self._gram(self._dense, self._sparse, self._transposed, weights * self._short, -linear)
        return Gram(matrix, long_rows)

    def _gram(self, dense: Floats, rest: Any, transposed: Any, weights: Floats, last: Floats) -> Any:
        weighted = transposed.copy()
        weighted.data *= weights[weighted.indices]
        across, corner = sparse.csr_array(weighted @ dense), sparse.csr_array((dense.T * weights) @ dense)
        whole = sparse.block_array([[weighted @ rest, across], [across.T.tocsr(), corner]], format="csr")
        whole = sparse.csr_array(whole)[self._order][:, self._order]
        row = sparse.csr_array((last, np.arange(self.size), np.r_[np.zeros(self.size, int), self.size]))
        total = whole + row + row.T
        total.sort_indices()
        return total
