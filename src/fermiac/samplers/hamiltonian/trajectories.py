"""The two Hamiltonian transitions, a no-U-turn tree and an arc of set length, and their kernel."""

import math
from typing import NamedTuple

import numpy as np

from fermiac.native import jit, kernel
from fermiac.samplers import state
from fermiac.samplers.hamiltonian.dynamics import (
    CANDIDATE,
    CURRENT,
    LEFT,
    NEXT,
    RIGHT,
    STATE_COUNT,
    Phase,
    System,
    branch,
    copy_state,
    locate,
    set_energy,
    stride,
)
from fermiac.samplers.state import CALLS, PADDING, Chains, Round, Stint, Trace, adapt, copy
from fermiac.samplers.stream import Stream, fill_normal, normal, uniform
from fermiac.samplers.sweep import nudge, slide
from fermiac.samplers.warmup.metric import Metric
from fermiac.target import Floats, Ints

DIVERGENCE = 1000.0
_QUARTER_TURN = 0.54 * math.pi  # and a little more
_JITTER = 0.1
_LEAP, _LEAP_SHARE = 10.0, 0.15
#: The momenta that stand for a stretch of trajectory in the U-turn checks.
_FIRST, _LAST, _SUM = range(3)


class Tuning(NamedTuple):
    """How the chains move during one stretch of a run."""

    max_depth: int
    tree_share: float  # of the transitions; the others are arcs
    arc: float  # their mean angle
    spread: float  # of an arc's length about the one chosen, as a share of it
    longest_step: float  # less than `arc`
    halvings: int
    target_accept: float
    pace: float  # of the step's adaptation; 0 after warm-up


class Plan(NamedTuple):
    """A step in the terms of the integrator. Arcs reach their angle with a mix of two numbers of steps."""

    step: float
    kick: float  # of a tree
    steps: int
    coarse: float  # the kick of an arc of that many steps
    fine: float  # and of one more
    fine_share: float


class Workspace(NamedTuple):
    """Working memory, a row per chain. It carries nothing from one round to the next."""

    points: Floats
    vectors: Floats
    scalars: Floats
    stretches: Floats
    singles: Ints  # as in `System`, for all chains


class Outcome(NamedTuple):
    """What one transition reports."""

    acceptance_rate: float
    diverging: bool
    depth: int
    saturated: bool


def new_workspace(chains: int, metric: Metric, width: int, max_depth: int) -> Workspace:
    """Memory for trees of up to `max_depth` doublings, which move the coordinates whose scale is not 0."""
    size = len(metric.scale)
    spare = -(-PADDING // size)
    return Workspace(
        np.empty((chains, STATE_COUNT + spare, width)),
        np.empty((chains, 3, STATE_COUNT + spare, size)),
        np.empty((chains, 2, PADDING)),
        np.empty((chains, max_depth + 1 + spare, 3, size)),
        np.array([*(metric.scale == 0).nonzero()[0], *range(size, width)], np.int64),
    )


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
def _tree(system: System, stretches: Floats, stream: Stream, kick: float, max_depth: int) -> Outcome:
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
            return Outcome(acceptance / states, diverging, depth + 1, False)
    return Outcome(acceptance / states, False, max_depth, True)


@jit
def _arc(system: System, stream: Stream, kick: float, count: int, saturated: bool) -> Outcome:
    """Plain Hamiltonian Monte Carlo: go `count` steps, then accept or stay."""
    halvings, reversible = stride(system, CURRENT, NEXT, kick, count)
    error = system.phase.energy[NEXT] - system.phase.energy[CURRENT]
    chance = math.exp(min(-error, 0.0)) if reversible else 0.0
    if uniform(stream) < chance:
        copy_state(system.phase, NEXT, CURRENT)
    depth = 1
    while count >> depth:
        depth += 1
    return Outcome(0.0 if halvings else chance, error > DIVERGENCE, depth, saturated)


@jit
def _around_one(stream: Stream, spread: float) -> float:
    return 1.0 + spread * (2.0 * uniform(stream) - 1.0)


@jit
def _length(stream: Stream, tuning: Tuning) -> float:
    """An arc's length over the mean: about a quarter turn, or three quarters and more.

    Near a half turn, the fast coordinates would only be mirrored, which does nothing for their variances.
    """
    short, long = min(_QUARTER_TURN / tuning.arc, 1.0), max(1.5 * math.pi / tuning.arc, 1.3)
    share = long if short < 1.0 and uniform(stream) * (long - short) < 1.0 - short else short
    return share * _around_one(stream, tuning.spread)


@jit
def _plan(tuning: Tuning, step: float) -> Plan:
    step = min(step, tuning.longest_step)
    steps = min(tuning.arc / step, (1 << tuning.max_depth) - 1)
    count, half = int(steps), 0.5 * steps * step
    return Plan(
        step, math.tan(0.5 * step), count, math.tan(half / count), math.tan(half / (count + 1)), steps - count
    )


@jit
def _transition(system: System, stretches: Floats, stream: Stream, tuning: Tuning, plan: Plan) -> Outcome:
    momentum = system.phase.momenta[CURRENT]
    fill_normal(stream, momentum)
    for i in system.singles:
        if i < len(momentum):
            momentum[i] = 0.0
    set_energy(system.phase, CURRENT)
    jitter = _around_one(stream, _JITTER)
    if uniform(stream) < tuning.tree_share:
        return _tree(system, stretches, stream, plan.kick * jitter, tuning.max_depth)
    count, kick = (
        (plan.steps + 1, plan.fine) if uniform(stream) < plan.fine_share else (plan.steps, plan.coarse)
    )
    count = int(count * _length(stream, tuning) + uniform(stream))
    most = (1 << tuning.max_depth) - 1
    return _arc(system, stream, kick * jitter, min(max(count, 1), most), count >= most)


@jit
def _move_singly(system: System, chains: Chains, gain: float) -> None:
    """Metropolis steps for the coordinates that trajectories leave alone."""
    density, chain, phase = system.density, system.chain, system.phase
    point, gradient, lp = phase.points[CURRENT], phase.gradients[CURRENT], phase.lp[CURRENT]
    stream = chains.streams[chain]
    for _ in range(max(1, 4 // len(system.singles))):  # a walk needs about four steps to match one trajectory
        for i in system.singles:
            # Between edges lie plateaus with many small peaks, which only a leap can leave.
            noise = normal(stream) * (_LEAP if i < len(gradient) and uniform(stream) < _LEAP_SHARE else 1.0)
            lp = nudge(density, chains, chain, point, gradient, lp, i, noise, gain)[0]
        lp = slide(density, chains, chain, point, gradient, lp)
    locate(system, CURRENT)


@jit
def _advance(
    system: System, chains: Chains, tuning: Tuning, stretches: Floats, trace: Trace, span: Round
) -> None:
    chain, phase = system.chain, system.phase
    stream, values, stats = chains.streams[chain], system.density.values[chain], trace.stats[:, chain]
    copy(chains.points[chain], phase.points[CURRENT])
    locate(system, CURRENT)
    plan = _plan(tuning, chains.steps[chain])
    for draw in range(span.begin, span.end):
        calls, rates, diverging, saturated, depth = 0.0, 0.0, False, False, 0
        for _ in range(span.thin):
            if len(system.singles):
                _move_singly(system, chains, tuning.pace / math.sqrt(1.0 + draw))
            calls -= values[CALLS]
            outcome = _transition(system, stretches, stream, tuning, plan)
            if system.density.stop[0]:
                return
            calls, rates, depth = (
                calls + values[CALLS],
                rates + outcome.acceptance_rate,
                max(depth, outcome.depth),
            )
            diverging, saturated = diverging or outcome.diverging, saturated or outcome.saturated
        copy(phase.points[CURRENT], trace.points[chain, draw])
        copy(phase.gradients[CURRENT], trace.gradients[chain, draw])
        stats[state.LP, draw], stats[state.ENERGY, draw] = phase.lp[CURRENT], phase.energy[CURRENT]
        stats[state.ACCEPTANCE_RATE, draw], stats[state.STEP_SIZE, draw] = rates / span.thin, plan.step
        stats[state.N_STEPS, draw], stats[state.TREE_DEPTH, draw] = calls, depth
        stats[state.DIVERGING, draw], stats[state.SATURATED, draw] = diverging, saturated
        if tuning.pace:
            chains.steps[chain] = adapt(
                plan.step, rates / span.thin - tuning.target_accept, tuning.pace, draw
            )
            plan = _plan(tuning, chains.steps[chain])
    copy(phase.points[CURRENT], chains.points[chain])


@kernel
def advance(metric: Metric, tuning: Tuning, workspace: Workspace, stint: Stint) -> None:
    """Run one round."""
    density, chains, trace, span, first, last = stint
    for chain in range(first, last):
        vectors, scalars = workspace.vectors[chain], workspace.scalars[chain]
        phase = Phase(workspace.points[chain], vectors[0], vectors[1], vectors[2], scalars[0], scalars[1])
        system = System(density, chain, metric, phase, tuning.halvings, workspace.singles)
        _advance(system, chains, tuning, workspace.stretches[chain], trace, span)
