"""The design matrix of a linear predictor: a sum of constant sparse matrices times scalar coefficients.

The coefficients are functions of the parameters, such as `1 / sigma`. A matrix has a column for each element
of the block, and a last one for the constant 1.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fermiac.graph import Node, toposort
from fermiac.graph.node import literal
from fermiac.graph.ops.elementwise import ADD, DIVIDE, MULTIPLY, NEGATIVE, SUBTRACT, WHERE
from fermiac.graph.ops.linalg import MATMUL
from fermiac.graph.ops.structure import PLACE, SCATTER, SUM, window_slices
from fermiac.graph.traverse import constant, dependents
from fermiac.models.gaussian.block import Unsuitable
from fermiac.target import Floats

#: An array, sparse or dense, for the number of each coefficient.
Terms = dict[int, Any]
ONE = 0  # the number of the coefficient 1

_MOST_COEFFICIENTS = 128  # with more, the parameters shape a curve, which may well have several modes
_FEW = 16  # elements of an array that are taken as coefficients without a look at how they are made


class Coefficients:
    """Scalar functions of the parameters. Those that are proportional at some random points count as one."""

    def __init__(self, at_probes: Callable[[Node], Floats]) -> None:
        self._at_probes = at_probes
        self.nodes, self._values = [literal(1)], [at_probes(literal(1))]

    def _terms(self, node: Callable[[], Node], values: Floats, weights: Any) -> Terms:
        if not values.any():
            return {}
        for number, known in enumerate(self._values):
            ratio = values[0] / known[0]
            if np.all(np.abs(values - ratio * known) <= 1e-11 * np.abs(values)):  # equal but for rounding
                return {number: weights * ratio}
        if len(self.nodes) == _MOST_COEFFICIENTS or not np.isfinite(values).all():
            raise Unsuitable
        self.nodes.append(node())
        self._values.append(values)
        return {len(self.nodes) - 1: weights}

    def of_elements(self, node: Node) -> Terms:
        """A node with a coefficient for each element."""
        if node.size > _MOST_COEFFICIENTS:
            raise Unsuitable
        values, parts = self._at_probes(node), []
        for index in np.ndindex(node.shape):
            weights = np.zeros(node.shape)
            weights[index] = 1.0
            parts.append(self._terms(lambda i=index: node[i] if i else node, values[:, *index], weights))  # type: ignore[misc]
        return _added(parts)

    def product(self, a: int, b: int, weights: Any) -> Terms:
        if ONE in (a, b):
            return {a + b: weights}
        return self._terms(lambda: self.nodes[a] * self.nodes[b], self._values[a] * self._values[b], weights)

    def reciprocal(self, terms: Terms) -> Terms:
        """Of an array in which each element has one term."""
        if not np.all(sum(x != 0 for x in terms.values()) == 1):
            raise Unsuitable
        return _added(
            self._terms(lambda a=a: 1 / self.nodes[a], 1 / self._values[a], np.where(x != 0, 1 / x, 0))  # type: ignore[misc]
            for a, x in terms.items()
        )


def _added(parts: Iterable[Terms]) -> Terms:
    total: Terms = {}
    for part in parts:
        total |= {a: total[a] + x if a in total else x for a, x in part.items()}
    return total


class Designer:
    """Works out design matrices, with a row for each element of a node."""

    def __init__(self, starts: Mapping[Node, int], size: int, coefficients: Coefficients) -> None:
        """`starts` has the first column of each variable of the block, which has `size` elements."""
        self._starts, self._size, self._coefficients = starts, size, coefficients

    def __call__(self, nodes: Sequence[Node]) -> list[Terms]:
        order = toposort(nodes)
        moving, found = dependents(order, self._starts), dict[Node, Terms]()
        for node in filter(moving.__contains__, order):
            if node in self._starts:
                found[node] = {
                    ONE: sparse.eye_array(node.size, self._size + 1, k=self._starts[node], format="csr")
                }
            else:
                found[node] = self._design(node, found)
        return [found[node] for node in nodes]

    def _design(self, node: Node, found: Mapping[Node, Terms]) -> Terms:
        """The rule of each affine primitive, as weighted sums of the rows of its arguments."""
        op, args, first = node.op, node.args, node.args[0]

        def design(x: Node) -> Terms:
            return found[x] if x in found else {a: self._constant(w) for a, w in self._fixed(x).items()}

        def scaled(x: Node, weights: Terms) -> Terms:
            return self._combined(design(x), _numbered(x, node.shape)[..., None], weights, (*node.shape, 1))

        def expanded(terms: Terms) -> Terms:
            return {a: np.expand_dims(w, -1) for a, w in terms.items()}

        if op.selects:
            rows = _applied(node, _numbered(first, first.shape))
            return {a: matrix[np.ravel(rows)] for a, matrix in design(first).items()}
        if op in (ADD, SUBTRACT, NEGATIVE):
            signs = {ADD: (1.0, 1.0), SUBTRACT: (1.0, -1.0), NEGATIVE: (-1.0,)}[op]
            return _added(
                design(x) if sign > 0 and x.size == node.size else scaled(x, {ONE: sign})
                for x, sign in zip(args, signs, strict=True)
            )
        if op is MULTIPLY:
            x, other = args if first in found else args[::-1]
            return scaled(x, expanded(self._fixed(other)))
        if op is DIVIDE:
            return scaled(first, expanded(self._coefficients.reciprocal(self._fixed(args[1]))))
        if op is WHERE and (mask := constant(first)) is not None:
            return _added(
                scaled(x, expanded({ONE: 1.0 * m})) for x, m in zip(args[1:], (mask, ~mask), strict=True)
            )
        if op is MATMUL:
            shape = (*node.shape, first.shape[-1])
            views = (lambda a: a[..., None, :]), (lambda b: np.swapaxes(b, -1, -2)[..., None, :, :])
            i = 0 if first in found else 1
            weights = {a: views[1 - i](w) for a, w in self._fixed(args[1 - i]).items()}
            return self._combined(
                design(args[i]), views[i](_numbered(args[i], args[i].shape)), weights, shape
            )
        if op in (SUM, SCATTER, PLACE):
            return _added(
                {a: _summing(places, node.size) @ matrix for a, matrix in design(x).items()}
                for x, places in zip(args, _destinations(node), strict=False)
            )
        raise Unsuitable

    def _combined(self, design: Terms, rows: Any, weights: Terms, shape: tuple[int, ...]) -> Terms:
        """Weighted sums of a design's rows, along the last axis of the shape to which both broadcast."""
        rows, parts = np.broadcast_to(rows, shape).ravel(), []
        starts = np.arange(0, len(rows) + 1, shape[-1])
        for b, values in weights.items():
            for a, matrix in design.items():
                parts_of = np.broadcast_to(values, shape).ravel(), rows, starts
                product = sparse.csr_array(parts_of, (len(starts) - 1, matrix.shape[0])) @ matrix
                parts += [self._coefficients.product(a, b, product)] if product.nnz else []
        return _added(parts)

    def _constant(self, values: Any) -> Any:
        values = np.ravel(values).astype(float)
        columns = np.full(len(values), self._size)
        return sparse.csr_array((values, columns, np.arange(len(values) + 1)), (len(values), self._size + 1))

    def _fixed(self, node: Node) -> Terms:
        """A node that does not depend on the block, as dense arrays of its shape."""
        if (value := constant(node)) is not None:
            return {ONE: np.asarray(value, float)}
        op, args = node.op, node.args
        if node.size > _FEW:
            if op.selects or op in (SUM, NEGATIVE):
                return {a: _applied(node, x) for a, x in self._fixed(args[0]).items()}
            if op in (ADD, SUBTRACT):
                terms = _added([self._fixed(args[0]), self._fixed(args[1] if op is ADD else -args[1])])
                return {a: np.broadcast_to(x, node.shape) for a, x in terms.items()}
            if op is MULTIPLY and min(x.size for x in args) <= _FEW:
                left, right = (self._fixed(x).items() for x in args)
                return _added(self._coefficients.product(a, b, x * y) for a, x in left for b, y in right)
        return self._coefficients.of_elements(node)


def _numbered(x: Node, shape: tuple[int, ...]) -> Any:
    return np.broadcast_to(np.arange(x.size).reshape(x.shape), shape)


def _indices(node: Node) -> list[Any]:
    indices = [constant(x) for x in node.args[1:]]
    if any(x is None for x in indices):
        raise Unsuitable
    return indices


def _applied(node: Node, first: Any) -> Any:
    """The node's operation on another first argument."""
    assert node.op.evaluate
    return node.op.evaluate(node, first, *_indices(node))


def _destinations(node: Node) -> list[Any]:
    """For the elements of each argument that is added up, where in the result they go."""
    places = _numbered(node, node.shape)
    if node.op is SUM:
        return [np.broadcast_to(np.expand_dims(places, node.param), node.args[0].shape)]
    if node.op is SCATTER:
        return [places[tuple(_indices(node))]]
    return [places[window_slices(window, x.shape)] for x, window in zip(node.args, node.param, strict=True)]


def _summing(places: Any, size: int) -> Any:
    return sparse.csr_array(
        (np.ones(places.size), (places.ravel(), np.arange(places.size))), (size, places.size)
    )
