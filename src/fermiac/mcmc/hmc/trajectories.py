"""The two kinds of trajectory: a no-U-turn tree, and static HMC's set number of steps."""

import math
from typing import NamedTuple

from fermiac.mcmc.hmc.integrator import (
    CANDIDATE,
    CURRENT,
    LEFT,
    NEXT,
    RIGHT,
    System,
    branch,
    copy_state,
    stride,
)
from fermiac.mcmc.stream import Stream, uniform
from fermiac.runtime import jit
from fermiac.target import Floats

DIVERGENCE = 1000.0  # the energy error that counts as one, as in Stan
#: The momenta that stand for a stretch of trajectory in the U-turn checks.
_FIRST, _LAST, _SUM = range(3)


class TrajectoryInfo(NamedTuple):
    """What one transition reports."""

    acceptance_rate: float
    diverging: bool
    depth: int
    saturated: bool


@jit(inline=True)
def _start_stretch(stretch: Floats, momentum: Floats) -> None:
    for i in range(len(momentum)):
        stretch[_FIRST, i] = stretch[_LAST, i] = stretch[_SUM, i] = momentum[i]


@jit(fastmath=True)
def _join(old: Floats, new: Floats, outer: int) -> bool:
    """Extend `old` by `new` at its end `outer`, and say if the whole, or either half and a step, turns."""
    far, near = old[_FIRST + _LAST - outer], old[outer]
    whole_far = whole_last = old_far = old_first = new_near = new_last = 0.0
    for i in range(len(far)):
        first, last = new[_FIRST, i], new[_LAST, i]
        whole, old_and_one, new_and_one = (
            old[_SUM, i] + new[_SUM, i],
            old[_SUM, i] + first,
            new[_SUM, i] + near[i],
        )
        whole_far, whole_last = whole_far + whole * far[i], whole_last + whole * last
        old_far, old_first = old_far + old_and_one * far[i], old_first + old_and_one * first
        new_near, new_last = new_near + new_and_one * near[i], new_last + new_and_one * last
    for i in range(len(far)):
        old[_SUM, i] += new[_SUM, i]
        near[i] = new[_LAST, i]
    return not min(whole_far, whole_last, old_far, old_first, new_near, new_last) > 0.0


@jit(inline=True)
def _weigh(error: float) -> float:
    """A state's weight beside the start's. The bound is reached only on the way in from far out in a tail."""
    return math.exp(min(-error, 600.0))


@jit
def _subtree(
    system: System,
    stretches: Floats,
    stream: Stream,
    start: float,
    end: int,
    free: int,
    kick: float,
    depth: int,
) -> tuple[int, int, float, float, int, bool]:
    """Add 2**depth states beyond `end`, draw the candidate among them, and leave their stretch in row 1.

    Returns the new end, the free state, their weight (0 if they may not be used), the sum of their acceptance
    rates, their number, and whether they diverged.
    """
    phase, weight, acceptance, top = system.phase, 0.0, 0.0, 0
    for count in range(1, (1 << depth) + 1):
        halvings, reversible = stride(system, end, free, kick, 1)
        end, free = free, end
        error = phase.energy[end] - start
        if error > DIVERGENCE or not reversible:
            return end, free, 0.0, acceptance, count, error > DIVERGENCE
        own = _weigh(error)
        weight += own
        acceptance += 0.0 if halvings else min(own, 1.0)
        if uniform(stream) * weight < own:
            copy_state(phase, end, CANDIDATE)
        top += 1
        _start_stretch(stretches[top], phase.momenta[end])
        finished = count
        while finished % 2 == 0:  # each trailing zero of the count is a subtree that is now complete
            finished, top = finished // 2, top - 1
            if _join(stretches[top], stretches[top + 1], _LAST):
                return end, free, 0.0, acceptance, count, False
    return end, free, weight, acceptance, 1 << depth, False


@jit
def nuts_trajectory(
    system: System, stretches: Floats, stream: Stream, kick: float, max_depth: int
) -> TrajectoryInfo:
    """Multinomial NUTS, biased towards the newer half (Betancourt, arXiv 1701.02434)."""
    phase, start = system.phase, system.phase.energy[CURRENT]
    branch(phase, CURRENT, LEFT)
    branch(phase, CURRENT, RIGHT)
    _start_stretch(stretches[0], phase.momenta[CURRENT])
    end, other, free, outer = RIGHT, LEFT, NEXT, _LAST
    total, acceptance, states = 1.0, 0.0, 0
    for depth in range(max_depth):
        if uniform(stream) < 0.5:
            end, other, outer, kick = other, end, _FIRST + _LAST - outer, -kick
        end, free, weight, rates, count, diverging = _subtree(
            system, stretches, stream, start, end, free, kick, depth
        )
        acceptance, states = acceptance + rates, states + count
        if uniform(stream) * total < weight:
            copy_state(phase, CANDIDATE, CURRENT)
        total += weight
        if weight == 0.0 or _join(stretches[0], stretches[1], outer):
            return TrajectoryInfo(acceptance / states, diverging, depth + 1, False)
    return TrajectoryInfo(acceptance / states, False, max_depth, True)


@jit
def static_trajectory(
    system: System, stream: Stream, kick: float, count: int, saturated: bool
) -> TrajectoryInfo:
    """Plain Hamiltonian Monte Carlo: go `count` steps, then accept or stay."""
    halvings, reversible = stride(system, CURRENT, NEXT, kick, count)
    error = system.phase.energy[NEXT] - system.phase.energy[CURRENT]
    chance = math.exp(min(-error, 0.0)) if reversible else 0.0
    if uniform(stream) < chance:
        copy_state(system.phase, NEXT, CURRENT)
    depth = 1
    while count >> depth:
        depth += 1
    return TrajectoryInfo(0.0 if halvings else chance, error > DIVERGENCE, depth, saturated)
