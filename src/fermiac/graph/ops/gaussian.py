"""The two terms of a Gaussian log density that involve its Cholesky factor.

Both depend on the factor only through its covariance, and have far cheaper derivatives in that: one inverse,
of 2/3 n^3 operations, against 4 n^3 by way of the factor. So where the covariance is in the graph, a
`shortcut` node passes the value on as it is, and sends the cotangent straight there.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.graph.conversion import as_node
from fermiac.graph.node import Array, Node, make
from fermiac.graph.op import Op, always
from fermiac.graph.ops.elementwise import where
from fermiac.graph.ops.linalg import CHOLESKY, batch_with, halved_triangle, matmul, solve_triangular, tril
from fermiac.graph.ops.views import batched

_INVERTED = 256  # rows of a constant factor, up to which its inverse costs next to nothing


def log_volume(lower: Array) -> Array:
    """Half the log determinant of `lower @ lower.mT`."""
    return _shortcut(_VOLUME, np.log(lower.diagonal(0, -2, -1)).sum(-1), lower)


def squared_distance(lower: Array, x: Array) -> Array:
    """`x @ inv(lower @ lower.mT) @ x` for each vector x."""
    if isinstance(x, Node) and not isinstance(lower, Node) and lower.ndim == 2 and len(lower) <= _INVERTED:
        z: Any = x @ solve_triangular(lower, np.eye(len(lower))).T  # a product is seen to be affine in x
        return as_node(np.sum(z * z, axis=-1))
    z = solve_triangular(lower, x[..., None])[..., 0]
    return _shortcut(_DISTANCE, np.vecdot(z, z), lower, x)


def held(x: Node) -> Node:
    """x without a derivative, for a Gaussian's mean: the density has no slope there."""
    return make(HELD, [x], None, x.shape)


def _shortcut(rules: tuple[Callable[..., Any], ...], value: Array, lower: Array, *others: Array) -> Array:
    """There is a derivative rule for the covariance, and one for each of the others."""
    if not isinstance(lower, Node) or lower.op is not CHOLESKY:
        return value
    return make(SHORTCUT, [as_node(value), lower, lower.args[0], *map(as_node, others)], rules, value.shape)


def _shortcut_derivative(node: Node, g: Node, position: int) -> Any:
    _, lower, cov, *others = node.args
    if lower.op is not CHOLESKY or lower.args[0] is not cov:  # a rewrite has parted them
        return None if position else g
    return node.param[position - 2](g, lower, *others) if position > 1 else None


def _volume_by_cov(g: Node, lower: Node) -> Node:
    weight = g[..., None, None]
    return where(weight == 0, 0, weight * precision(lower) * halved_triangle(lower.shape[-1]))


def _solved(g: Node, lower: Node, x: Node) -> Node:
    """`inv(cov) @ x`, with 0 for a vector whose distance went unused, since that may be NaN."""
    z = solve_triangular(lower, x[..., None])
    return where(g[..., None] == 0, 0, solve_triangular(lower, z, True)[..., 0])


def _distance_by_cov(g: Node, lower: Node, x: Node) -> Node:
    n, w = lower.shape[-1], _solved(g, lower, x)
    rows = (-1, n) if lower.ndim == 2 else (*g.shape, 1, n)
    return matmul((-2 * g[..., None] * w).reshape(rows).mT, w.reshape(rows)) * halved_triangle(n)


def precision(lower: Node) -> Node:
    """The lower triangle of `inv(lower @ lower.mT)`, for a factor with zeros above its diagonal."""
    return make(PRECISION, [lower], None, lower.shape)


def _evaluate_precision(node: Node, lower: NDArray[Any]) -> NDArray[Any]:
    inverse = solve_triangular(lower, np.eye(node.shape[-1]))
    return np.tril(inverse.mT @ inverse)


def _precision_derivative(node: Node, g: Node, position: int) -> Array:
    whole, used = node + tril(node, -1).mT, tril(g)
    return -tril(whole @ (used + used.mT) @ whole @ node.args[0])


_VOLUME = (_volume_by_cov,)
_DISTANCE = _distance_by_cov, lambda g, lower, x: 2 * g[..., None] * _solved(g, lower, x)
SHORTCUT = Op(
    "shortcut",
    lambda node, value, *rest: value,
    _shortcut_derivative,
    lambda node, size, value, *rest: batched(value, node, size),
    masks=always,
)
HELD = Op("held", lambda node, x: x, batch=lambda node, size, x: held(x))
PRECISION = Op("precision", _evaluate_precision, _precision_derivative, batch_with(precision))
