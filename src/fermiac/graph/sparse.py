"""SciPy's sparse matrices with latents: products with arrays, and sums of matrices times numbers."""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from fermiac.errors import ModelError, TraceError
from fermiac.graph.conversion import as_node, moveaxis
from fermiac.graph.node import Node, data
from fermiac.graph.ops.structure import gather, scatter

#: A number, traced or plain, and the sparse matrix that it multiplies.
Term = tuple[Any, Any]


def is_sparse(value: Any) -> bool:
    """Whether it is one of SciPy's. That package is slow to import, and loaded already if so."""
    return (package := sys.modules.get("scipy.sparse")) is not None and bool(package.issparse(value))


def canonical(matrix: Any) -> Any:
    """A copy as a `csr_array` of floats, with sorted entries that are neither repeated nor 0."""
    from scipy import sparse

    if matrix.dtype.kind not in "biuf":
        raise ModelError(f"a sparse matrix must hold real numbers, not {matrix.dtype}")
    own = sparse.csr_array(matrix, dtype=float, copy=True)
    own.sum_duplicates()
    own.eliminate_zeros()
    return own


def times(matrix: Any, x: Any) -> Any:
    """`matrix @ x` along the last axis of x, which may be plain."""
    if not isinstance(x, Node):
        return (matrix @ x.reshape(-1, x.shape[-1]).T).T.reshape(*x.shape[:-1], matrix.shape[0])
    entries, x = matrix.tocoo(), as_node(moveaxis(x, -1, 0))
    if not entries.nnz:
        return as_node(np.zeros((*x.shape[1:], matrix.shape[0])))
    terms = gather(x, [data(entries.col, "index")]) * entries.data.reshape(-1, *[1] * (x.ndim - 1))
    return moveaxis(scatter(terms, [data(entries.row, "index")], (matrix.shape[0], *x.shape[1:])), 0, -1)


class TracedSparse:
    """A sum of sparse matrices of data, each times a number that may depend on latents."""

    __array_ufunc__ = None  # so that arrays leave their operators to this class
    ndim = 2

    def __init__(self, terms: Sequence[Term]) -> None:
        self.terms, self.shape = list(terms), terms[0][1].shape
        if any(matrix.shape != self.shape for _, matrix in terms):
            shapes = " and ".join(dict.fromkeys(str(matrix.shape) for _, matrix in terms))
            raise ModelError(f"sparse matrices of shapes {shapes} cannot be added")

    @classmethod
    def of(cls, matrix: Any) -> "TracedSparse":
        return matrix if isinstance(matrix, cls) else cls([(1.0, canonical(matrix))])

    @property
    def T(self) -> "TracedSparse":
        return TracedSparse([(weight, canonical(matrix.T)) for weight, matrix in self.terms])

    def toarray(self) -> Any:
        return sum(weight * matrix.toarray() for weight, matrix in self.terms)

    def diagonal(self) -> Any:
        return sum(weight * matrix.diagonal() for weight, matrix in self.terms)

    def _same(self) -> "TracedSparse":
        return self

    tocsr = tocsc = tocoo = _same

    def __add__(self, other: Any) -> Any:
        if is_any_sparse(other):
            return TracedSparse(self.terms + TracedSparse.of(other).terms)
        return self if np.isscalar(other) and other == 0 else self.toarray() + other

    def __mul__(self, other: Any) -> "TracedSparse":
        if is_any_sparse(other) or np.ndim(other):
            raise TraceError(
                "a sparse matrix can be multiplied by one latent number, but not element by element: use `@` "
                "for a product, as in scale * (A @ x), or .toarray() for a dense matrix"
            )
        return TracedSparse([(weight * other, matrix) for weight, matrix in self.terms])

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> "TracedSparse":
        return self * -1.0

    def __sub__(self, other: Any) -> Any:
        return self + -1.0 * other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __truediv__(self, other: Any) -> Any:
        return self * (1 / other)

    def __matmul__(self, other: Any) -> Any:
        if self.shape[-1] != (np.shape(other)[-2:] or (None,))[0]:
            raise ModelError(
                f"a sparse matrix of shape {self.shape} and shape {np.shape(other)} do not match"
            )
        if is_any_sparse(other):
            pairs = [(a, b) for a in self.terms for b in TracedSparse.of(other).terms]
            return TracedSparse([(a[0] * b[0], canonical(a[1] @ b[1])) for a, b in pairs])
        x = as_node(other)
        rows = x.mT if x.ndim > 1 else x
        product: Any = sum(
            weight * times(matrix.reshape(-1, self.shape[-1]), rows) for weight, matrix in self.terms
        )
        return product[..., 0] if len(self.shape) == 1 else product.mT if x.ndim > 1 else product

    dot = __matmul__

    def __rmatmul__(self, other: Any) -> Any:
        if is_sparse(other):
            return TracedSparse.of(other) @ self
        if np.shape(other)[-1:] != self.shape[:1]:
            raise ModelError(
                f"shape {np.shape(other)} and a sparse matrix of shape {self.shape} do not match"
            )
        x = as_node(other)
        product = self.T @ (x.mT if x.ndim > 1 else x)
        return product.mT if x.ndim > 1 and len(self.shape) > 1 else product

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a sparse matrix of latents has no {name}: use +, -, *, /, @, .T or .toarray()")


def is_any_sparse(value: Any) -> bool:
    return isinstance(value, TracedSparse) or is_sparse(value)


def with_sparse(name: str, function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """An arithmetic function of nodes, extended to a sparse matrix on either side."""

    def extended(a: Any, b: Any) -> Any:
        if getattr(type(b), "defers_nodes", False):  # its own reflected operator applies, as a kernel's does
            return NotImplemented
        if not (is_any_sparse(a) or is_any_sparse(b)):
            return function(a, b)
        if is_any_sparse(a):
            return getattr(operator, OPERATORS[name])(TracedSparse.of(a), b)
        if name == "divide":
            raise TraceError(
                "a latent cannot be divided by a sparse matrix, whose zeros would give infinities"
            )
        return getattr(TracedSparse.of(b), f"__r{OPERATORS[name]}__")(a)

    return extended


OPERATORS = {"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "matmul": "matmul"}
