"""The transition of NUTS: it chooses each trajectory's kind and length, and records the draws."""

import math
from typing import NamedTuple

import numpy as np

from fermiac.density import CALLS, PADDING, copy
from fermiac.mcmc import state
from fermiac.mcmc.adaptation.mass_matrix import Metric
from fermiac.mcmc.adaptation.step_size import adapt_step_size
from fermiac.mcmc.hmc.integrator import CURRENT, STATE_COUNT, Phase, System, locate, set_energy
from fermiac.mcmc.hmc.trajectories import TrajectoryInfo, nuts_trajectory, static_trajectory
from fermiac.mcmc.state import Chains, KernelArgs, Round, Trace
from fermiac.mcmc.stream import Stream, fill_normal, normal, uniform
from fermiac.mcmc.sweep import nudge, slide
from fermiac.runtime import jit, kernel
from fermiac.target import Floats, Ints

STATS = {
    "diverging": (state.DIVERGING, bool),
    "energy": (state.ENERGY, float),
    "lp": (state.LP, float),
    "step_size": (state.STEP_SIZE, float),
    "tree_depth": (state.TREE_DEPTH, int),
    "n_steps": (state.N_STEPS, int),
    "acceptance_rate": (state.ACCEPTANCE_RATE, float),
    "reached_max_treedepth": (state.SATURATED, bool),
}
_QUARTER_TURN = 0.54 * math.pi  # and a little more
_JITTER = 0.1  # of the step size, against resonance
_LEAP, _LEAP_SHARE = 10.0, 0.15  # some Metropolis steps are this much wider, to leave a plateau's small peaks


class HmcTuning(NamedTuple):
    """How the chains move during one stretch of a run."""

    max_depth: int
    target_accept: float
    adaptation_rate: float  # of the step size; 0 after warm-up
    textbook: bool  # whether the leapfrog is the plain one, with no jitter
    longest_step: float = 1.0  # less than `angle`
    halvings: int = 0  # how often a step with a large energy error may be halved
    tree_share: float = 1.0  # of the trajectories; the others are static
    angle: float = math.pi  # the mean length of those
    angle_jitter: float = 0.0  # as a share of it


class StepPlan(NamedTuple):
    """A step size as the integrator's kicks. Static trajectories mix two numbers of steps."""

    step: float
    kick: float  # of a tree
    steps: int
    coarse: float  # the kick of a static trajectory of that many steps
    fine: float  # and of one more
    fine_share: float


class Workspace(NamedTuple):
    """Working memory, a row per chain. It carries nothing from one round to the next."""

    points: Floats
    vectors: Floats
    scalars: Floats
    stretches: Floats
    singles: Ints  # as in `System`, for all chains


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


@jit
def _around_one(stream: Stream, spread: float) -> float:
    return 1.0 + spread * (2.0 * uniform(stream) - 1.0)


@jit
def _length(stream: Stream, tuning: HmcTuning) -> float:
    """A static trajectory's length over the mean: about a quarter turn, or three quarters and more.

    Near a half turn, the fast coordinates would only be mirrored, which does nothing for their variances.
    """
    short, long = min(_QUARTER_TURN / tuning.angle, 1.0), max(1.5 * math.pi / tuning.angle, 1.3)
    share = long if short < 1.0 and uniform(stream) * (long - short) < 1.0 - short else short
    return share * _around_one(stream, tuning.angle_jitter)


@jit
def _plan(tuning: HmcTuning, step: float) -> StepPlan:
    step = min(step, tuning.longest_step)
    steps = min(tuning.angle / step, (1 << tuning.max_depth) - 1)
    count, half = int(steps), 0.5 * steps * step
    kick = 0.5 * step if tuning.textbook else math.tan(0.5 * step)
    return StepPlan(step, kick, count, math.tan(half / count), math.tan(half / (count + 1)), steps - count)


@jit
def _transition(
    system: System, stretches: Floats, stream: Stream, tuning: HmcTuning, plan: StepPlan
) -> TrajectoryInfo:
    momentum = system.phase.momenta[CURRENT]
    fill_normal(stream, momentum)
    for i in system.singles:
        if i < len(momentum):
            momentum[i] = 0.0
    set_energy(system.phase, CURRENT)
    jitter = _around_one(stream, 0.0 if tuning.textbook else _JITTER)
    if uniform(stream) < tuning.tree_share:
        return nuts_trajectory(system, stretches, stream, plan.kick * jitter, tuning.max_depth)
    count, kick = (
        (plan.steps + 1, plan.fine) if uniform(stream) < plan.fine_share else (plan.steps, plan.coarse)
    )
    count = int(count * _length(stream, tuning) + uniform(stream))
    most = (1 << tuning.max_depth) - 1
    return static_trajectory(system, stream, kick * jitter, min(max(count, 1), most), count >= most)


@jit
def _move_singly(system: System, chains: Chains, gain: float) -> None:
    """Metropolis steps for the coordinates that trajectories leave alone."""
    density, chain, phase = system.density, system.chain, system.phase
    point, gradient, lp = phase.points[CURRENT], phase.gradients[CURRENT], phase.lp[CURRENT]
    stream = chains.streams[chain]
    for _ in range(max(1, 4 // len(system.singles))):  # a walk needs about four steps to match one trajectory
        for i in system.singles:
            noise = normal(stream) * (_LEAP if i < len(gradient) and uniform(stream) < _LEAP_SHARE else 1.0)
            lp = nudge(density, chains, chain, point, gradient, lp, i, noise, gain)[0]
        lp = slide(density, chains, chain, point, gradient, lp)
    locate(system, CURRENT)


@jit
def _advance(
    system: System, chains: Chains, tuning: HmcTuning, stretches: Floats, trace: Trace, span: Round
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
                _move_singly(system, chains, tuning.adaptation_rate / math.sqrt(1.0 + draw))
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
        if tuning.adaptation_rate:
            chains.steps[chain] = adapt_step_size(
                plan.step, rates / span.thin - tuning.target_accept, tuning.adaptation_rate, draw
            )
            plan = _plan(tuning, chains.steps[chain])
    copy(phase.points[CURRENT], chains.points[chain])


@kernel
def advance(metric: Metric, tuning: HmcTuning, workspace: Workspace, args: KernelArgs) -> None:
    """Run one round."""
    density, chains, trace, span, first, last = args
    for chain in range(first, last):
        vectors, scalars = workspace.vectors[chain], workspace.scalars[chain]
        phase = Phase(workspace.points[chain], vectors[0], vectors[1], vectors[2], scalars[0], scalars[1])
        system = System(density, chain, metric, phase, tuning.textbook, tuning.halvings, workspace.singles)
        _advance(system, chains, tuning, workspace.stretches[chain], trace, span)
