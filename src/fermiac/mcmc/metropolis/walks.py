"""The Metropolis kernels: a random walk, and independent proposals."""

import math
from typing import NamedTuple

from fermiac.density import copy, evaluate
from fermiac.mcmc import state
from fermiac.mcmc.adaptation.mass_matrix import Metric, stretch_into
from fermiac.mcmc.adaptation.step_size import adapt_step_size
from fermiac.mcmc.state import KernelArgs, Trace
from fermiac.mcmc.stream import fill_normal, uniform
from fermiac.mcmc.sweep import sweep
from fermiac.runtime import jit, kernel
from fermiac.target import Floats

STATS = {
    "accepted": (state.ACCEPTED, bool),
    "acceptance_rate": (state.ACCEPTANCE_RATE, float),
    "lp": (state.LP, float),
}
#: The rows of a chain's working memory.
_POINT, _TRIAL, _NOISE = range(3)
WORK_ROWS = 3


class RandomWalk(NamedTuple):
    """How a random walk moves during one stretch of a run."""

    jointly: bool  # whether the continuous coordinates move together, or one at a time like the whole numbers
    target_accept: float
    adaptation_rate: float  # of the step sizes; 0 after warm-up


class Proposals(NamedTuple):
    """Independent proposals for one round, as (chain, step, ...)."""

    points: Floats
    log_density: Floats  # under the proposal, in the coordinates of points
    held: Floats  # likewise for the point where each chain is


@jit
def record(
    trace: Trace, chain: int, draw: int, point: Floats, lp: float, rate: float, accepted: bool
) -> None:
    """Write one draw of a Metropolis move."""
    copy(point, trace.points[chain, draw])
    stats = trace.stats[:, chain, draw]
    stats[state.LP], stats[state.ACCEPTANCE_RATE], stats[state.ACCEPTED] = lp, rate, accepted


@jit
def _walk(metric: Metric, walk: RandomWalk, work: Floats, args: KernelArgs, chain: int) -> None:
    density, chains, trace, span, _, _ = args
    size, width, stream = len(metric.scale), chains.points.shape[1], chains.streams[chain]
    point, trial, noise = work[_POINT, :width], work[_TRIAL, :width], work[_NOISE, :size]
    copy(chains.points[chain], point)
    lp, singly = evaluate(density, chain, point, noise), size if walk.jointly else 0
    for draw in range(span.begin, span.end):
        rates, accepted = 0.0, False
        for _ in range(span.thin):
            copy(point, trial)
            if singly < width:
                gain = walk.adaptation_rate / math.sqrt(1.0 + draw) if walk.jointly else walk.adaptation_rate
                lp, rate = sweep(density, chains, chain, point, noise, lp, singly, gain)
                accepted = _differ(point, trial)
                copy(point, trial)
            if walk.jointly:
                fill_normal(stream, noise)
                stretch_into(metric, noise, noise)
                for i in range(size):
                    trial[i] += chains.steps[chain] * metric.scale[i] * noise[i]
                proposed = evaluate(density, chain, trial, noise)
                rate = math.exp(min(proposed - lp, 0.0))
                accepted = uniform(stream) < rate
                if accepted:
                    point, trial, lp = trial, point, proposed
            if density.stop[0]:
                return
            rates += rate
        record(trace, chain, draw, point, lp, rates / span.thin, accepted)
        if walk.adaptation_rate and walk.jointly:
            chains.steps[chain] = adapt_step_size(
                chains.steps[chain], rates / span.thin - walk.target_accept, walk.adaptation_rate, draw
            )
    copy(point, chains.points[chain])


@jit
def _differ(a: Floats, b: Floats) -> bool:
    differ = False
    for i in range(len(a)):
        differ |= a[i] != b[i]
    return differ


@kernel
def walk(metric: Metric, options: RandomWalk, work: Floats, args: KernelArgs) -> None:
    """Run one round of a random walk."""
    for chain in range(args.first, args.last):
        _walk(metric, options, work[chain], args, chain)


@kernel
def jump(proposals: Proposals, unused: Floats, args: KernelArgs) -> None:
    """Run one round of independent proposals."""
    density, chains, trace, span, first, last = args
    for chain in range(first, last):
        point, step = chains.points[chain], 0
        lp = evaluate(density, chain, point, unused)
        for draw in range(span.begin, span.end):
            rates, accepted = 0.0, False
            for _ in range(span.thin):
                trial, log_q = proposals.points[chain, step], proposals.log_density[chain, step]
                rate, proposed = 0.0, -math.inf
                if math.isfinite(log_q):
                    proposed = evaluate(density, chain, trial, unused)
                    rate = math.exp(min(proposed - lp + proposals.held[chain] - log_q, 0.0))
                if density.stop[0]:
                    return
                rates, accepted, step = rates + rate, uniform(chains.streams[chain]) < rate, step + 1
                if accepted:
                    copy(trial, point)
                    lp, proposals.held[chain] = proposed, log_q
            record(trace, chain, draw, point, lp, rates / span.thin, accepted)
