"""The map from a standard normal vector to a Gaussian one, through a sparse Cholesky factor.

A few long rows, such as that of a sum that must be near 0, would fill the factor. They stay out of it, and
correct the draw afterwards along as many directions.
"""

from typing import Any, Self

import numpy as np

from fermiac.graph import Array, Node, as_node, solve_triangular
from fermiac.graph.node import data
from fermiac.graph.ops.elimination import entries_at, minimum_degree
from fermiac.graph.ops.sparse_gaussian import Pattern, sparse_gaussian, standardised
from fermiac.graph.ops.structure import scatter
from fermiac.target import Ints

_MOST_PRODUCTS = 20_000_000  # of any factorisation, whose pattern then takes 160 MB
RIDGE = 1e-7  # of the diagonal, since the matrix may be singular without its long rows


class Factor:
    """For a symmetric matrix whose last row and column belong to the constant 1."""

    def __init__(self, rows: Ints, columns: Ints, places: Ints, pattern: Pattern) -> None:
        size = len(pattern.starts) - 1
        self._places, self._order, self._pattern = places[:size], np.argsort(places[:size]), pattern
        self.size = len(pattern.rows)
        #: Which of the matrix's entries the factor reads.
        self.used = (places[rows] >= places[columns]) & (columns < size)
        self._targets = entries_at(pattern, places[rows[self.used]], places[columns[self.used]])

    @classmethod
    def of(cls, rows: Ints, columns: Ints, size: int, most: float, long_rows: int = 0) -> Self | None:
        """For entries at these places, unless a factorisation takes more than `most` products."""
        inner, most = (rows < size) & (columns < size), min(most, _MOST_PRODUCTS)
        order = minimum_degree(rows[inner], columns[inner], size, most, 1 + long_rows)
        return order and cls(rows, columns, *order)

    def _entries(self, values: Array) -> Node:
        return scatter(as_node(values), [data(self._targets, "index")], (self.size,))

    def mapped(self, values: Node, long_rows: Node | None, given: Array, inverse: bool) -> tuple[Node, Node]:
        """x from v, or with `inverse` v from x, and the log determinant of dx/dv.

        `values` are the entries that it uses. A long row, times x and a last 1, is standard normal.
        """
        pattern, entries, ordered = self._pattern, self._entries(values), as_node(given[self._order])
        if long_rows is None:
            x, log_det, factor = sparse_gaussian(pattern, entries, ordered)
            return (standardised(pattern, factor, ordered) if inverse else x)[self._places], log_det
        rows, size = long_rows[:, self._order], ordered.size
        last = pattern.starts[1:] - np.arange(len(rows) + 1, 0, -1)[:, None]
        ridged = entries * (1 + RIDGE * np.bincount(pattern.starts[:-1], minlength=self.size))
        bordered = ridged - scatter(rows, [data(last[1:], "index")], (self.size,))
        x, log_det, factor = sparse_gaussian(
            pattern, bordered, as_node(np.append(ordered, np.zeros(rows.size)))
        )
        responses = x[size:].reshape(rows.shape)
        means = -(responses @ entries[last[0]])
        x, log_slope = _corrected(
            ordered if inverse else x[:size], rows, long_rows[:, -1], means, responses, inverse
        )
        return (standardised(pattern, factor, x) if inverse else x)[self._places], log_det + log_slope


def _corrected(
    x: Node, rows: Node, offsets: Node, means: Node, responses: Node, inverse: bool
) -> tuple[Node, Any]:
    """From the Gaussian without the long rows to the one with them, or back, and the forward log determinant.

    In the first, `rows @ x` has these `means`, and the `responses` are its covariances with x.
    """
    lower = np.linalg.cholesky(responses @ rows.T)
    root = np.linalg.cholesky(np.eye(len(rows)) + lower.T @ lower)
    pull = solve_triangular(root, lower.T @ (means + offsets)[:, None])
    s = solve_triangular(lower, (rows @ x - means)[:, None])  # standard normal in the first
    other = root.T @ s + pull if inverse else solve_triangular(root, s - pull, True)
    return x + solve_triangular(lower, other - s, True)[:, 0] @ responses, -np.sum(np.log(np.diagonal(root)))
