"""Transitions, and the plain arrays that their kernels work on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.density import Density
from fermiac.mcmc.stream import Stream
from fermiac.target import Floats, Values

#: The rows of `Trace.stats`.
LP, ACCEPTANCE_RATE, ACCEPTED, DIVERGING, ENERGY, STEP_SIZE, TREE_DEPTH, N_STEPS, SATURATED = range(9)
STAT_COUNT = 9


class Transition(NamedTuple):
    """A Markov transition: a kernel with its tuning."""

    #: Gives a kernel of `(*arguments, KernelArgs)` for a round, and those arguments.
    prepare: Callable[["Round"], tuple[Any, tuple[Any, ...]]]
    gradient: bool
    stats: Mapping[str, tuple[int, type]]  # the row of the trace and the type of each, under ArviZ's names
    #: Gives the plain data, as of now, that `Sampler.restore` takes. None if the run cannot be extended.
    save: Callable[[], dict[str, Any]] | None = None
    #: The arrays beside `Chains` in which the kernel carries something from one round to the next.
    carried: Sequence[Any] = ()
    members: int = 1  # the walkers or particles of a chain, which give its draws in turn
    thin: int = 1  # steps between kept draws, unless the user says otherwise
    most_thin: int = 1  # to which that may be raised
    mixes_fast: bool = False  # as a rule, so that warm-up need not spend steps on measuring it
    name: str = ""  # for the printed fit, where a sampler has several kinds of move

    def read_stats(self, stats: Floats) -> Values:
        """A trace's statistics by name."""
        return {name: stats[row].astype(kind) for name, (row, kind) in self.stats.items()}


class Chains(NamedTuple):
    """All that the chains carry from one round to the next, a row each."""

    points: Floats
    streams: Stream
    steps: Floats  # the step size
    widths: Floats  # of the moves of one coordinate at a time
    #: The rest are empty unless some coordinates only ever move one at a time.
    ridges: Floats  # directions along which a sweep also moves all coordinates at once; 0 if unused
    origins: Floats  # where the last such move began
    fixed_sums: NDArray[np.int64]  # as in `FixedSums.fixed_sums`


class Trace(NamedTuple):
    """The draws of a stretch of a run, with their statistics."""

    points: Floats  # (chain, draw, coordinate)
    gradients: Floats  # likewise; without coordinates where warm-up does not need them
    stats: Floats  # (statistic, chain, draw)

    def part(self, draws: slice) -> "Trace":
        """A view of some of the draws."""
        return Trace(self.points[:, draws], self.gradients[:, draws], self.stats[..., draws])

    def followed_by(self, *later: "Trace") -> "Trace":
        """One trace with the draws of all."""
        return Trace(
            *(np.concatenate(parts, axis) for *parts, axis in zip(self, *later, (1, 1, 2), strict=True))
        )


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
