"""SciPy's functions of matrices, on nodes or plain arrays. Axes before the last two are a batch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.graph.control_flow import scan
from fermiac.graph.conversion import asarray
from fermiac.graph.node import Array, ArrayLike
from fermiac.graph.ops import linalg
from fermiac.graph.ops.exponential import exponential
from fermiac.graph.ops.views import broadcast_shapes

_DIRECT = 10  # rows up to which Lyapunov's equation is one linear system, whose work is their sixth power
_DOUBLINGS = 40  # these sum 1e12 terms, enough for eigenvalues within 1e-10 of the unit circle

#: Each distance, from the differences of the coordinates.
_METRICS: dict[str, Callable[[Array], Array]] = {
    "euclidean": lambda gaps: np.sqrt((gaps * gaps).sum(-1)),
    "sqeuclidean": lambda gaps: (gaps * gaps).sum(-1),
    "cityblock": lambda gaps: np.abs(gaps).sum(-1),
    "chebyshev": lambda gaps: np.abs(gaps).max(-1),
}


def _square(value: ArrayLike, caller: str) -> Array:
    a = asarray(value)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ModelError(f"fm.math.{caller} needs a square matrix, but got shape {a.shape}")
    return a


def expm(a: ArrayLike) -> Array:
    """The matrix exponential."""
    return exponential(_square(a, "expm"))


def solve_triangular(
    a: ArrayLike, b: ArrayLike, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Array:
    """The x with `a @ x = b`, or with `a.T @ x = b` if `trans` is 1 or "T".

    As in SciPy, only the upper triangle of `a` is read, unless `lower` is true.
    """
    matrix, right = _square(a, "solve_triangular"), asarray(b)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ModelError(f'fm.math.solve_triangular takes trans=0, 1, "N" or "T", not {trans!r}')
    if not right.ndim or right.shape[-min(right.ndim, 2)] != matrix.shape[-1]:
        raise ModelError(
            f"a triangular system of shape {matrix.shape} needs {matrix.shape[-1]} rows on the right, "
            f"but got shape {right.shape}"
        )
    if unit_diagonal:
        matrix = np.where(np.eye(matrix.shape[-1], dtype=bool), 1.0, matrix)
    columns = right[:, None] if right.ndim == 1 else right
    x = linalg.solve_triangular(matrix if lower else matrix.mT, columns, (trans in (0, "N")) != bool(lower))
    return x[..., 0] if right.ndim == 1 else x


def cho_solve(c_and_lower: tuple[ArrayLike, bool], b: ArrayLike) -> Array:
    """The x with `a @ x = b`, from a Cholesky factor: `cho_solve((np.linalg.cholesky(a), True), b)`."""
    pair: Any = c_and_lower
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], int | np.bool_)):
        raise ModelError(
            "fm.math.cho_solve takes a factor and whether it is lower triangular, as in "
            "cho_solve((np.linalg.cholesky(a), True), b)"
        )
    factor, right = _square(pair[0], "cho_solve"), asarray(b)
    lower = factor if pair[1] else factor.mT
    half = solve_triangular(lower, right[:, None] if right.ndim == 1 else right, lower=True)
    x = solve_triangular(lower, half, "T", lower=True)
    return x[..., 0] if right.ndim == 1 else x


def block_diag(*blocks: ArrayLike) -> Array:
    """A matrix with these along its diagonal. A number is a block of 1 by 1, and a vector is one row."""
    parts = [np.atleast_2d(asarray(block)) for block in blocks] or [np.zeros((1, 0))]
    batch = broadcast_shapes(*(part.shape[:-2] for part in parts))
    ends, rows = np.cumsum([part.shape[-1] for part in parts]).tolist(), []
    for part, end in zip(parts, ends, strict=True):
        shape = (*batch, *part.shape[-2:])
        before, after = (np.zeros((*shape[:-1], n)) for n in (end - shape[-1], ends[-1] - end))
        rows.append(np.concatenate([before, np.broadcast_to(part, shape), after], -1))
    return np.concatenate(rows, -2)


def cdist(xa: ArrayLike, xb: ArrayLike, metric: str = "euclidean") -> Array:
    """The distance from each row of `xa` to each row of `xb`.

    `metric` is "euclidean", "sqeuclidean", "cityblock" or "chebyshev".
    """
    a, b = asarray(xa), asarray(xb)
    if metric not in _METRICS:
        raise ModelError(f"fm.math.cdist has the metrics {', '.join(_METRICS)}, but not {metric!r}")
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise ModelError(
            "fm.math.cdist needs a row for each point and the same columns in both, but got shapes "
            f"{a.shape} and {b.shape}: for points on a line, pass x[:, None]"
        )
    return _METRICS[metric](a[..., :, None, :] - b[..., None, :, :])


@np.errstate(all="ignore")
def solve_discrete_lyapunov(a: ArrayLike, q: ArrayLike) -> Array:
    """The x with `x = a @ x @ a.T + q`: the stationary covariance of states that move by `a`, with noise `q`.

    With more than 10 rows it is NaN unless all eigenvalues of `a` are inside the unit circle.
    """
    move, noise = (_square(x, "solve_discrete_lyapunov") for x in (a, q))
    if (n := move.shape[-1]) != noise.shape[-1]:
        raise ModelError(
            f"fm.math.solve_discrete_lyapunov needs matrices of one size, not {move.shape} and {noise.shape}"
        )
    if n > _DIRECT:
        power, x = scan(_double, (move, noise), np.arange(_DOUBLINGS))[0]
        return np.where(np.abs(power).sum((-2, -1), keepdims=True) < 1e-8, x, np.nan)
    pairs = (move[..., :, None, :, None] * move[..., None, :, None, :]).reshape(
        *move.shape[:-2], n * n, n * n
    )
    try:
        x = np.linalg.solve(np.eye(n * n) - pairs, noise.reshape(*noise.shape[:-2], n * n, 1))
    except np.linalg.LinAlgError:
        raise ModelError(
            "fm.math.solve_discrete_lyapunov has no solution, as two eigenvalues have a product of 1: "
            "a level or a season has no stationary covariance, so give it a wide initial one"
        ) from None
    solution: Array = x.reshape(*x.shape[:-2], n, n)
    return solution


def _double(carry: tuple[Array, Array], _: Array) -> tuple[tuple[Array, Array], None]:
    """From the first k terms of the series q + a q a' + ..., and the k-th power of a, the same for 2 k."""
    power, x = carry
    return (power @ power, x + power @ x @ power.mT), None
