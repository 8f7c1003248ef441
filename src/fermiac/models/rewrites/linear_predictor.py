"""Writes a mean as a linear predictor: a sum of columns of data times coefficients."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from fermiac.graph import Node, Operand, toposort
from fermiac.graph.node import DATA, literal
from fermiac.graph.op import Op
from fermiac.graph.ops.elementwise import ADD, DIVIDE, MULTIPLY, NEGATIVE, SUBTRACT
from fermiac.graph.ops.linalg import MATMUL
from fermiac.graph.ops.structure import SUM
from fermiac.graph.ops.views import VIEW, unbroadcast

_MOST_TERMS = 512  # products of sums could otherwise multiply without end


class Regressor(NamedTuple):
    """The product of some vectors of data, which is 1 if there are none, and perhaps a matrix of data."""

    factors: tuple[Node, ...] = ()
    matrix: Node | None = None

    @property
    def width(self) -> int:
        return 1 if self.matrix is None else self.matrix.shape[1]

    def values(self) -> Operand:
        """What broadcasts to the shape (width, rows)."""
        start = 1.0 if self.matrix is None else self.matrix.param.T
        return reduce(np.multiply, [factor.param for factor in self.factors], start)


#: A matrix has a vector for its coefficient. Any other column has a scalar, or a vector along the rows.
Form = dict[Regressor, Node]

ONES = Regressor()


def by_row(column: Regressor, coefficient: Node) -> bool:
    """Whether a coefficient differs between rows."""
    return column.matrix is None and coefficient.ndim > 0


def linear_form(root: Node) -> Form:
    """A vector's terms. Any part that is not linear in its data is a coefficient of the column of ones."""
    forms: dict[Node, Form] = {}

    def form_of(node: Node) -> Form:
        if node in forms:
            return forms[node]
        if (small := unbroadcast(node)).size == 1:
            return {ONES: small.reshape(()) if small.ndim else small}
        flat = node if node.ndim == 1 else node.ravel()
        return {Regressor((flat,)): literal(1)} if node.op is DATA else {ONES: flat}

    def is_vector(node: Node) -> bool:
        return node.size == root.size and root.size in node.shape

    for node in toposort([root]) if root.size > 1 else ():
        if node.op in _RULES and is_vector(node) and all(map(is_vector, _sources(node))):
            form = _RULES[node.op](*map(form_of, node.args))
        else:
            form = _PRODUCTS[node.op](node) if node.op in _PRODUCTS and is_vector(node) else None
        if form and len(form) <= _MOST_TERMS:
            forms[node] = form
    return form_of(root)


def _sources(node: Node) -> list[Node]:
    return [arg for arg in node.args if arg.size > 1]


def _add(a: Form, b: Form) -> Form:
    return a | {column: a[column] + c if column in a else c for column, c in b.items()}


def _negative(a: Form) -> Form:
    return {column: -c for column, c in a.items()}


def _multiply(a: Form, b: Form) -> Form | None:
    """Two sums are not multiplied out, since the terms of `(x - c) ** 2` would cancel."""
    for one, other in (a, b), (b, a):
        if len(one) == 1 and (scaled := _scaled(other, one, lambda x, y: x * y)):
            return scaled
    return None


def _divide(a: Form, b: Form) -> Form | None:
    inverse = {column._replace(factors=tuple(1 / x for x in column.factors)): c for column, c in b.items()}
    return _scaled(a, inverse, lambda x, y: x / y) if len(b) == 1 else None


def _scaled(form: Form, single: Form, combine: Callable[[Node, Node], Node]) -> Form | None:
    ((by, scale),) = single.items()
    if by.matrix is not None or (scale.ndim and any(column.matrix is not None for column in form)):
        return None
    return {
        column._replace(factors=column.factors + by.factors): combine(c, scale) for column, c in form.items()
    }


def _matmul(node: Node) -> Form | None:
    """`X @ beta` or `beta @ X.T`."""
    if node.ndim != 2:
        return None
    matrix, vector = node.args if node.shape[1] == 1 else (node.args[1].T, node.args[0].T)
    return {Regressor(matrix=matrix): vector[:, 0]} if matrix.op is DATA else None


def _row_sums(node: Node) -> Form | None:
    """`(X * beta).sum(1)` or `(X * u[group]).sum(1)`."""
    (product,) = node.args
    if product.op is not MULTIPLY or product.ndim != 2 or node.param != (1,):
        return None
    for matrix, other in product.args, product.args[::-1]:
        if matrix.op is DATA and matrix.shape == product.shape:
            if other.shape == product.shape[1:]:
                return {Regressor(matrix=matrix): other}
            if other.shape == product.shape and product.shape[1] <= _MOST_TERMS:
                return {Regressor((matrix[:, j],)): other[:, j] for j in range(product.shape[1])}
    return None


_RULES: dict[Op, Callable[..., Form | None]] = {
    VIEW: lambda a: a,
    ADD: _add,
    SUBTRACT: lambda a, b: _add(a, _negative(b)),
    NEGATIVE: _negative,
    MULTIPLY: _multiply,
    DIVIDE: _divide,
}
_PRODUCTS = {MATMUL: _matmul, SUM: _row_sums}
