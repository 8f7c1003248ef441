"""The plain arrays that the samplers' kernels work on."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.density import Density
from fermiac.mcmc.stream import Stream
from fermiac.runtime import jit
from fermiac.target import Floats

#: The rows of `Trace.stats`.
LP, ACCEPTANCE_RATE, ACCEPTED, DIVERGING, ENERGY, STEP_SIZE, TREE_DEPTH, N_STEPS, SATURATED = range(9)
STAT_COUNT = 9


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


class KernelArgs(NamedTuple):
    """What every transition's kernel is given: a round of the chains from `first` to `last`."""

    density: Density
    chains: Chains
    trace: Trace
    span: Round
    first: int
    last: int


@jit
def adapt(step: float, surplus: float, adaptation_rate: float, iteration: int) -> float:
    """A Robbins-Monro update of a step, given by how much its acceptance rate exceeded the target."""
    return min(max(step * math.exp(adaptation_rate * surplus / math.sqrt(1.0 + iteration)), 1e-100), 1e100)
