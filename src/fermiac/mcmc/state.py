"""The plain arrays that kernels work on, and the one place where they call the density."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.mcmc.stream import Stream
from fermiac.runtime import call, jit, kernel
from fermiac.target import Floats

#: Words added to each chain's row of working memory, so that two threads never write to one cache line.
PADDING = 16
#: The words of `Density.values` that the density writes, and the one in which its calls are counted.
PRIOR, LIKELIHOOD, CALLS = range(3)
#: The rows of `Trace.stats`.
LP, ACCEPTANCE_RATE, ACCEPTED, DIVERGING, ENERGY, STEP_SIZE, TREE_DEPTH, N_STEPS, SATURATED = range(9)
STAT_COUNT = 9


class Density(NamedTuple):
    """A target's entry point, with a row of working memory for each chain."""

    address: int
    data: int
    settings: Floats
    scratch: Floats
    values: Floats
    stop: NDArray[np.int64]  # one flag for all chains, set by a failure or an interrupt
    suspects: Floats  # the last point at which the density was NaN


class Chains(NamedTuple):
    """All that the chains carry from one round to the next, a row each."""

    points: Floats
    streams: Stream
    steps: Floats
    widths: Floats  # of the moves of one coordinate at a time
    #: The rest are empty unless some coordinates only ever move one at a time.
    ridges: Floats  # directions along which a sweep also moves all coordinates at once; 0 if unused
    origins: Floats  # where the last such move began
    fixed_sums: NDArray[np.int64]  # as in `Target.fixed_sums`


class Trace(NamedTuple):
    """What a stretch of a run leaves behind."""

    points: Floats  # (chain, draw, coordinate)
    gradients: Floats  # likewise; without coordinates where warm-up does not need them
    stats: Floats  # (statistic, chain, draw)


class Round(NamedTuple):
    """The draws of a trace that one call of a kernel makes, and the transitions that go into each."""

    begin: int
    end: int
    thin: int


class Stint(NamedTuple):
    """What every transition's kernel is given: a round of the chains from `first` to `last`."""

    density: Density
    chains: Chains
    trace: Trace
    span: Round
    first: int
    last: int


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


@jit
def adapt(step: float, surplus: float, pace: float, iteration: int) -> float:
    """A Robbins-Monro update of a step, given by how much its acceptance rate exceeded the target."""
    return min(max(step * math.exp(pace * surplus / math.sqrt(1.0 + iteration)), 1e-100), 1e100)
