"""The few functions that NumPy and SciPy cannot apply to latents. They take plain arrays too."""

from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.graph import Array, asarray, detach, elementwise, holds_node, indexing

__all__ = ["logsumexp", "softmax", "softplus", "take"]


def _shifted(x: Array, axis: Any) -> tuple[Array, Array]:
    """exp(x - shift) and the shift, which is the largest value where that is finite."""
    top = detach(np.max(x, axis, keepdims=True))
    shift = np.where(np.isfinite(top), top, 0)
    return np.exp(x - shift), shift


@np.errstate(all="ignore")
def logsumexp(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    """log(sum(exp(x))) without overflow."""
    scaled, shift = _shifted(asarray(x), axis)
    result = np.log(np.sum(scaled, axis, keepdims=True)) + shift
    return result if keepdims else np.squeeze(result, axis)[()]


@np.errstate(all="ignore")
def softmax(x: Array, axis: Any = -1) -> Array:
    """exp(x), scaled to sum to 1 along `axis`."""
    scaled, _ = _shifted(asarray(x), axis)
    return scaled / np.sum(scaled, axis, keepdims=True)


def softplus(x: Array) -> Array:
    """log(1 + exp(x)) without overflow."""
    return elementwise.softplus(asarray(x))


def take(values: Array, index: Array, axis: int = 0) -> Array:
    """`values[index]` along `axis`, also where the values are plain data and the index is a latent."""
    if holds_node([values, index]):
        return indexing.take(values, index, axis)
    positions = asarray(index)
    length = np.shape(values)[axis]
    if not np.all((positions == np.floor(positions)) & (-length <= positions) & (positions < length)):
        raise ModelError(f"fm.math.take needs whole numbers from 0 to {length - 1}, but got {index!r:.60}")
    return np.take(np.asarray(values), positions.astype(np.int64), axis)
