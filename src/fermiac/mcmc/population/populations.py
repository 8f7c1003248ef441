"""Chains that hold several points each, and give them as draws in turn."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.density import copy
from fermiac.mcmc import state
from fermiac.mcmc.metropolis import walks
from fermiac.mcmc.run import Run
from fermiac.mcmc.state import Chains, Trace
from fermiac.runtime import jit
from fermiac.target import Floats

#: A row of the trace that only NUTS uses otherwise.
_MEMBER = state.N_STEPS
#: The diagnostics put each walker's draws together, since those may be more alike than neighbours are.
STATS = {**walks.STATS, "walker": (_MEMBER, int)}


class Population(NamedTuple):
    """Arrays of (chain, member, ...). Densities are kept, since a call may be costly."""

    points: Floats
    lp: Floats
    likelihood: Floats  # where tempering needs it
    turn: NDArray[np.int64]  # for each chain, the member that gives the next draw


def population_at(run: Run, points: Floats) -> Population:
    """The population with these points."""
    points = np.array(points, order="C")
    lp = run.evaluate(points, False)[0]
    return Population(points, lp, np.zeros_like(lp), np.zeros(run.count, np.int64))


def copy_of(population: Population) -> dict[str, Any]:
    """A copy as plain data, for `Population(**...)`."""
    return {name: array.copy() for name, array in population._asdict().items()}


@jit
def give_draw(
    population: Population, chains: Chains, trace: Trace, chain: int, draw: int, rate: float, accepted: bool
) -> None:
    """Record the member whose turn it is, and pass the turn on."""
    member = population.turn[chain]
    point = population.points[chain, member]
    walks.record(trace, chain, draw, point, population.lp[chain, member], rate, accepted)
    trace.stats[_MEMBER, chain, draw] = member
    copy(point, chains.points[chain])
    population.turn[chain] = (member + 1) % population.points.shape[1]
