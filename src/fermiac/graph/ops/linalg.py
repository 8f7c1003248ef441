"""Matrix primitives. The last two axes are the matrix, and any before them broadcast."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.graph.conversion import as_node, asarray, holds_node
from fermiac.graph.node import Array, ArrayLike, Node, data, is_constant, make
from fermiac.graph.op import Axes, Op, always, at_most_one
from fermiac.graph.ops.elementwise import as_number, finite, where
from fermiac.graph.ops.structure import stack
from fermiac.graph.ops.views import aligned, broadcast_axes, broadcast_shapes, broadcast_to, view
from fermiac.runtime.blas import scipy_linalg

#: An axis up to this long is written out as straight code, which also vectorises over a batch of matrices.
SHORT = 4
_TINY = 3  # the same for elimination, whose pivoting takes more code
_SAME_EIGENVALUE = 1e-14  # as a share of the largest, which sets the rounding of all


def matmul(left: ArrayLike, right: ArrayLike) -> Node:
    a, b = as_number(as_node(left)), as_number(as_node(right))
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ModelError(
            f"shapes {a.shape} and {b.shape} do not match in `@`: the columns of the first must be as many "
            "as the rows of the second; use `*` for a scalar"
        )
    if b.ndim == 1:
        return matmul(a, b[:, None])[..., 0]
    if a.ndim == 1:
        return matmul(a[None], b)[..., 0, :]
    # A batch of vectors against one matrix is a single product.
    if a.ndim > 2 == b.ndim and a.shape[-2] == 1:
        return matmul(a[..., 0, :], b)[..., None, :]
    if b.ndim > 2 == a.ndim and b.shape[-1] == 1:
        return matmul(b[..., 0], a.T)[..., None]
    if a.shape[-1] == 1:
        return a * b
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return make(MATMUL, [a, b], None, shape)


def batch_with(build: Callable[..., Any]) -> Callable[..., Node]:
    def batch(node: Node, size: int, *args: Node) -> Any:
        rank = max(arg.ndim for arg in node.args)
        args = tuple(aligned(new, old, rank) for new, old in zip(args, node.args, strict=True))
        return build(*args) if node.param is None else build(*args, node.param)

    return batch


def as_square(value: ArrayLike, caller: str) -> Node:
    a = as_number(as_node(value))
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ModelError(f"{caller} needs a square matrix, but got shape {a.shape}")
    return a


def _system(a: Node, b: Node, caller: str) -> list[Node]:
    if b.ndim < 2 or b.shape[-2] != a.shape[-1]:
        raise ModelError(f"shapes {a.shape} and {b.shape} do not match in {caller}")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return [broadcast_to(x, batch + x.shape[-2:]) for x in (a, b)]


def _or_nan(function: Callable[..., Any], part: Callable[[Any], Any] = np.asarray) -> Callable[..., Any]:
    """An evaluation rule that gives NaN for just those matrices of a batch that NumPy refuses."""

    def evaluate(node: Node, *args: Any) -> Any:
        try:
            return function(*args)
        except np.linalg.LinAlgError:
            if args[0].ndim == 2:
                return part(np.full(args[-1].shape, np.nan))
            return np.stack([evaluate(node, *case) for case in zip(*args, strict=True)])

    return evaluate


def _on_or_below(x: Any, k: int) -> Array:
    return np.tril(np.ones(x.shape[-2:], bool), k)


def tril(x: Any, k: int = 0) -> Array:
    return where(_on_or_below(x, k), x, 0)


def triu(x: Any, k: int = 0) -> Array:
    return where(_on_or_below(x, k - 1), 0, x)


def cholesky(value: ArrayLike) -> Node:
    """The lower factor, from the lower triangle. It holds NaN if the matrix is not positive definite."""
    a = as_square(value, "np.linalg.cholesky")
    n = a.shape[-1]
    if n > SHORT:
        return make(CHOLESKY, [a], None, a.shape)
    rows: list[list[Any]] = []
    for i in range(n):
        rows.append([])
        for j in range(i + 1):
            rest = a[..., i, j] - sum(rows[i][k] * rows[j][k] for k in range(j))
            rows[i].append(np.sqrt(rest) if i == j else rest / rows[j][j])
    zero = broadcast_to(as_node(0), a.shape[:-2])
    return stack([stack(row + [zero] * (n - len(row)), -1) for row in rows], -2)


def halved_triangle(n: int) -> Node:
    """Ones below the diagonal and halves on it."""
    mask = np.tri(n)
    np.fill_diagonal(mask, 0.5)
    return data(mask)


def _cholesky_derivative(node: Node, g: Node, position: int) -> Node:
    """Murray (2016), "Differentiation of the Cholesky decomposition", equation 10."""
    mask = halved_triangle(node.shape[-1])
    inner = matmul(node.mT, tril(g)) * mask
    whole = solve_triangular(node, solve_triangular(node, inner, True).mT, True)
    return (whole + whole.mT) * mask


def solve_triangular(lower: Array, b: Array, transpose: bool = False) -> Array:
    """Solve `lower @ x = b`, or `lower.mT @ x = b`, for a matrix b. Only the lower triangle is read."""
    if b.ndim > 2 == lower.ndim and b.shape[-1] == 1 and b.shape[-2] > SHORT:  # many vectors are one matrix
        return solve_triangular(lower, b[..., 0].mT, transpose).mT[..., None]
    if not holds_node([lower, b]):
        return _substitute(asarray(lower), asarray(b), transpose)
    a, rhs = as_square(lower, "solve_triangular"), as_node(b)
    system = _system(a, rhs, "solve_triangular")
    if a.shape[-1] <= SHORT:
        return _substitute(a, rhs, transpose)
    return make(SOLVE_TRIANGULAR, system, transpose, system[1].shape)


def _substitute(lower: Array, b: Array, transpose: bool) -> Array:
    """Many small systems are solved together, a row at a time."""
    n = lower.shape[-1]
    if n > SHORT and (n**2 * b.shape[-1] > 400 or n**2 > math.prod(lower.shape[:-2])):
        return asarray(_substitute_by_blas(lower, b, transpose))
    matrix, rows = lower.mT if transpose else lower, dict[int, Any]()
    with np.errstate(all="ignore"):
        for i in range(n)[:: -1 if transpose else 1]:
            rest = b[..., i, :] - sum(matrix[..., i, j, None] * row for j, row in rows.items())
            rows[i] = rest / matrix[..., i, i, None]
    return np.stack([rows[i] for i in range(n)], -2)


def _substitute_by_blas(lower: Any, b: Any, transpose: bool) -> Any:
    def solve(a: Any, b: Any) -> Any:
        return scipy_linalg("_fblas").dtrsm(1.0, a.T, b.T, side=1, trans_a=transpose).T

    with np.errstate(all="ignore"):
        return np.vectorize(solve, [float], signature="(n,n),(n,k)->(n,k)")(lower, b)


def _triangular_derivative(node: Node, g: Node, position: int) -> Array:
    back = solve_triangular(node.args[0], g, not node.param)
    if position:
        return back
    return -tril(matmul(node, back.mT) if node.param else matmul(back, node.mT))


def solve(left: Any, right: Any) -> Array:
    a, b = as_square(left, "np.linalg.solve"), as_number(as_node(right))
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    system = _system(a, b, "np.linalg.solve")
    if is_constant(a) and not is_constant(b) and np.isfinite((inverse := inv(a)).param).all():
        return matmul(inverse, b)  # data are factorised once
    if b.ndim > 2 == a.ndim and b.shape[-1] == 1:
        return solve(a, b[..., 0].mT).mT[..., None]
    if 0 < a.shape[-1] <= _TINY:
        upper, rows, _ = _eliminate(a, [b[..., i, :] for i in range(a.shape[-1])])
        return _substitute(upper.mT, stack(np.broadcast_arrays(*rows), -2), True)
    return make(SOLVE, system, None, system[1].shape)


def _eliminate(a: Node, right: list[Any]) -> tuple[Node, list[Any], Any]:
    """Gaussian elimination with pivoting, as straight code: the upper factor, `right` and the swaps' sign."""
    left, sign = [a[..., i, :] for i in range(a.shape[-1])], as_node(1)
    sides = [left, right] if right else [left]
    for k in range(len(left)):
        below = range(k + 1, len(left))
        for i in below:
            swap = abs(left[i][..., k, None]) > abs(left[k][..., k, None])
            sign = where(swap[..., 0], -sign, sign)
            for rows in sides:
                rows[k], rows[i] = where(swap, rows[i], rows[k]), where(swap, rows[k], rows[i])
        pivot = left[k][..., k, None]
        for i in below:
            ratio = where(pivot == 0, 0, left[i][..., k, None] / pivot)
            for rows in sides:
                rows[i] = rows[i] - ratio * rows[k]
    return stack(left, -2), right, sign


def _solve_derivative(node: Node, g: Node, position: int) -> Array:
    back = solve(node.args[0].mT, g)
    return back if position else -matmul(back, node.mT)


def inv(value: ArrayLike) -> Any:
    a = as_square(value, "np.linalg.inv")
    return solve(a, np.eye(a.shape[-1]))


def _signed_logdet(a: Node) -> Node:
    return make(SLOGDET, [a], None, (*a.shape[:-2], 2))


def slogdet(value: ArrayLike) -> Any:
    a, pair = as_square(value, "np.linalg.slogdet"), type(np.linalg.slogdet([[1.0]]))
    if 0 < a.shape[-1] <= _TINY:
        upper, _, sign = _eliminate(a, [])
        pivots = upper.diagonal(0, -2, -1)
        return pair(sign * np.sign(pivots).prod(-1), np.log(abs(pivots)).sum(-1))
    both = _signed_logdet(a)
    return pair(both[..., 0], both[..., 1])


def _slogdet_derivative(node: Node, g: Node, position: int) -> Any:
    return view(g[..., 1], [*range(g.ndim - 1), None, None]) * inv(node.args[0]).mT


def _eigensystem(a: Node) -> Node:
    """The eigenvectors as rows, and then a row of the eigenvalues."""
    return make(EIGH, [a], None, (*a.shape[:-2], a.shape[-1] + 1, a.shape[-1]))


def eigh(a: ArrayLike, UPLO: str = "L") -> Any:
    if UPLO not in ("L", "U", "l", "u"):
        raise ModelError(f'np.linalg.eigh reads the triangle UPLO="L" or "U", not {UPLO!r}')
    square = as_square(a, "np.linalg.eigh")
    lower = tril(square if UPLO in "Ll" else square.mT)
    usable = np.isfinite(lower).all((-2, -1), keepdims=True)  # or else LAPACK may give some numbers
    both: Any = where(usable, _eigensystem(as_node(where(usable, lower, 0))), np.nan)
    return type(np.linalg.eigh([[1.0]]))(both[..., -1, :], both[..., :-1, :].mT)


def _evaluate_eigh(node: Node, a: Any) -> Any:
    values, vectors = np.linalg.eigh(a)
    return np.concatenate([vectors.mT, values[..., None, :]], -2)


def _eigh_derivative(node: Node, g: Node, position: int) -> Array:
    """Eigenvalues that are equal to rounding are taken to stay so, as those of a symmetry do."""
    n, rows, values = node.shape[-1], node[..., :-1, :], node[..., -1:, :]
    gaps = values - values.mT
    apart = abs(gaps) > _SAME_EIGENVALUE * abs(values).max(-1, keepdims=True)
    inner = where(apart, matmul(rows, g[..., :-1, :].mT) / gaps, 0) + g[..., -1:, :] * np.eye(n)
    whole = matmul(matmul(rows.mT, inner), rows)
    return (whole + whole.mT) * halved_triangle(n)


def _matmul_derivative(a: Node, b: Node, g: Node, position: int) -> Node:
    return matmul(a.mT, g) if position else matmul(g, b.mT)


def _matmul_axes(node: Node, axis: int) -> Axes:
    left, right = broadcast_axes(node, axis)
    return [None if axis == node.ndim - 1 else left, None if axis == node.ndim - 2 else right]


def _factorisation(
    name: str, evaluate: Callable[..., Any], derivative: Any, build: Callable[..., Any], **traits: Any
) -> Op:
    def masked_derivative(node: Node, g: Node, position: int) -> Node:
        unused = (g == 0).all(tuple(range(node.args[0].ndim - 2, g.ndim)))
        return where(unused[..., None, None], 0, derivative(node, g, position))

    return Op(name, evaluate, derivative, batch_with(build), masked_derivative=masked_derivative, **traits)


MATMUL = Op(
    "matmul",
    lambda node, a, b: a @ b,
    lambda node, g, i: _matmul_derivative(node.args[0], node.args[1], g, i),
    batch_with(matmul),
    affine=at_most_one,
    axes=_matmul_axes,
    rebuild=lambda node, args, shape: matmul(*args),
    # An entry that is not finite has spoilt the value, unless it went unused.
    masked_derivative=lambda node, g, i: _matmul_derivative(finite(node.args[0]), finite(node.args[1]), g, i),
)
CHOLESKY = _factorisation(
    "cholesky", _or_nan(np.linalg.cholesky, np.tril), _cholesky_derivative, cholesky, masks=always
)
SOLVE_TRIANGULAR = _factorisation(
    "solve_triangular",
    lambda node, a, b: _substitute(a, b, node.param),
    _triangular_derivative,
    solve_triangular,
)
SOLVE = _factorisation("solve", _or_nan(np.linalg.solve), _solve_derivative, solve)
SLOGDET = _factorisation(
    "slogdet", lambda node, a: np.stack(np.linalg.slogdet(a), -1), _slogdet_derivative, _signed_logdet
)
EIGH = _factorisation("eigh", _evaluate_eigh, _eigh_derivative, _eigensystem)
