"""The few functions that NumPy and SciPy cannot apply to latents. They take plain arrays too."""

from typing import TYPE_CHECKING

import numpy as np

from fermiac.errors import ModelError, absent
from fermiac.graph import Array, ArrayLike, Shape, asarray, holds_node
from fermiac.graph.numpy_api import indexing, reductions
from fermiac.graph.numpy_api.matrices import (
    block_diag,
    cdist,
    cho_solve,
    expm,
    solve_discrete_lyapunov,
    solve_triangular,
)
from fermiac.graph.ops import elementwise

__all__ = [
    "block_diag",
    "cdist",
    "cho_solve",
    "expm",
    "logsumexp",
    "softmax",
    "softplus",
    "solve_discrete_lyapunov",
    "solve_triangular",
    "take",
]


@np.errstate(all="ignore")
def logsumexp(x: ArrayLike, axis: int | Shape | None = None, keepdims: bool = False) -> Array:
    """log(sum(exp(x))) without overflow."""
    return reductions.logsumexp(asarray(x), axis, keepdims)


@np.errstate(all="ignore")
def softmax(x: ArrayLike, axis: int | Shape | None = -1) -> Array:
    """exp(x), scaled to sum to 1 along `axis`."""
    scaled, _ = reductions.shifted_exp(asarray(x), axis)
    return scaled / scaled.sum(axis, keepdims=True)


def softplus(x: ArrayLike) -> Array:
    """log(1 + exp(x)) without overflow."""
    return elementwise.softplus(asarray(x))


def take(values: ArrayLike, index: ArrayLike, axis: int = 0) -> Array:
    """`values[index]` along `axis`, also where the values are plain data and the index is a latent."""
    if holds_node([values, index]):
        return indexing.take(values, index, axis)
    positions = asarray(index)
    table = np.asarray(values)
    length = table.shape[axis]
    if not np.all((positions == np.floor(positions)) & (-length <= positions) & (positions < length)):
        raise ModelError(f"fm.math.take needs whole numbers from 0 to {length - 1}, but got {index!r:.60}")
    return np.take(table, positions.astype(np.int64), axis)


if not TYPE_CHECKING:  # which would then accept any name

    def __getattr__(name):
        raise absent("fm.math", name, f"np.{name}" if name in np.__all__ else None)
