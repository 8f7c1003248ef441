"""The one place where kernels call a target's log density, and the vector arithmetic that they share."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.runtime import call, jit, kernel
from fermiac.target import Floats

#: Words added to each chain's row of working memory, so that two threads never write to one cache line.
PADDING = 16
#: The words of `Density.values` that the density writes, and the one in which its calls are counted.
PRIOR, LIKELIHOOD, CALLS = range(3)


class Density(NamedTuple):
    """A target's entry point, with a row of working memory for each chain."""

    address: int
    data: int
    settings: Floats
    scratch: Floats
    values: Floats
    stop: NDArray[np.int64]  # one flag for all chains, set by a failure or an interrupt
    suspects: Floats  # the last point at which the density was NaN


@jit(inline=True)
def evaluate(density: Density, chain: int, point: Floats, gradient: Floats) -> float:
    """The log density, or minus infinity where it is not finite and once the run has to stop."""
    if density.stop[0]:
        return -math.inf
    values = density.values[chain]
    values[CALLS] += 1.0
    if call(density.address, density.data, density.scratch[chain], density.settings, point, values, gradient):
        density.stop[0] = 1
        return -math.inf
    total: float = values[PRIOR] + density.settings[0] * values[LIKELIHOOD]
    if math.isfinite(total):
        return total
    if math.isnan(total):
        copy(point, density.suspects[chain])
    return -math.inf


@kernel
def evaluate_rows(
    density: Density, points: Floats, values: Floats, gradients: Floats, first: int, last: int
) -> None:
    """The log density and its gradient at `points[chain, row]`, for the chains from `first` to `last`."""
    for chain in range(first, last):
        for row in range(points.shape[1]):
            values[chain, row] = evaluate(density, chain, points[chain, row], gradients[chain, row])


@jit
def copy(source: Floats, out: Floats) -> None:
    """Fill a vector from one that is at least as long."""
    for i in range(len(out)):
        out[i] = source[i]


@jit(fastmath=True)
def dot(a: Floats, b: Floats) -> float:
    """The inner product over the length of `a`."""
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@jit(fastmath=True)
def add_scaled(factor: float, source: Floats, out: Floats) -> None:
    """`out += factor * source`, over the length of `source`."""
    for i in range(len(source)):
        out[i] += factor * source[i]
