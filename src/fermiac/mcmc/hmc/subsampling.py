"""NUTS on a quadratic expansion of the likelihood, with delayed acceptance that makes its draws exact.

A trajectory is reversible under the expansion, so it serves as a proposal that needs only the remainder's
part of the Metropolis ratio.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fermiac.density import PADDING, copy, evaluate
from fermiac.mcmc import state
from fermiac.mcmc.adaptation.mass_matrix import Metric
from fermiac.mcmc.adaptation.windows import Schedule
from fermiac.mcmc.hmc.nuts import NUTS
from fermiac.mcmc.hmc.remainder import log_ratio
from fermiac.mcmc.hmc.transition import HmcTuning, Workspace, advance
from fermiac.mcmc.run import Run
from fermiac.mcmc.state import KernelArgs, Round, Transition
from fermiac.mcmc.stream import uniform
from fermiac.mcmc.warmup import without_adaptation
from fermiac.runtime import call, jit, kernel
from fermiac.target import Expanded, Floats, Remainder

ROWS_READ = state.ACCEPTED  # the row of the trace that NUTS leaves free
BURN_IN = 50  # steps, from draws of the expansion to draws of the posterior
#: The rows of a chain's working memory.
_HELD, _OLD, _NEW, _SCRATCH, _TOTALS = range(5)


@dataclass(frozen=True)
class SubsampledNUTS(NUTS):
    """The sampler of an `Expanded` target. It takes its tuning and its starts from the target's pilot run."""

    def initialise(self, run: Run, steps: int | None) -> Schedule[Any]:
        assert isinstance(run.target, Expanded)
        pilot = run.target.pilot
        run.resettle(pilot["settings"], pilot["chains"]["points"])
        run.chains.steps[:] = pilot["chains"]["steps"]
        return without_adaptation(self.restore(run, pilot["transition"]), BURN_IN)

    def restore(self, run: Run, saved: Mapping[str, Any]) -> Transition:
        assert isinstance(run.target, Expanded)
        return corrected(super().restore(run, saved), run.target.remainder, run.count, run.target.size)


def corrected(plain: Transition, remainder: Remainder, chains: int, size: int) -> Transition:
    """A transition of NUTS that no longer adapts and moves all coordinates, with the correction."""
    longest = max(size, 2 * remainder.design.shape[1], remainder.steps.scratch, state.STAT_COUNT)
    work = np.zeros((chains, _TOTALS + 1, (longest // PADDING + 2) * PADDING))
    return plain._replace(
        prepare=lambda span: (advance_exactly, (*plain.prepare(span)[1], remainder, work)),
        stats={**plain.stats, "n_rows": (ROWS_READ, int)},
    )


@jit
def _locate(remainder: Remainder, args: KernelArgs, work: Floats, row: int) -> None:
    """Write the step from the centre to where the chain is."""
    steps, point = remainder.steps, args.chains.points[args.first]
    call(steps.address, steps.data, work[_SCRATCH], args.density.settings, point, work[row])


@jit
def _correct(remainder: Remainder, work: Floats, args: KernelArgs) -> None:
    """Keep the draw that a trajectory has just made, or put the chain back."""
    chain, draw = args.first, args.span.begin
    point, stream, stats = (
        args.chains.points[chain],
        args.chains.streams[chain],
        args.trace.stats[:, chain, draw],
    )
    _locate(remainder, args, work, _NEW)
    ratio, stats[ROWS_READ] = log_ratio(remainder, work[_OLD], work[_NEW], stream)
    chance = 0.0 if math.isnan(ratio) else math.exp(min(ratio, 0.0))
    stats[state.ACCEPTANCE_RATE] *= chance
    if uniform(stream) < chance:
        copy(work[_NEW], work[_OLD])
    else:
        copy(work[_HELD], point)
        copy(point, args.trace.points[chain, draw])
        stats[state.LP] = evaluate(args.density, chain, point, work[_HELD])
        copy(work[_HELD], args.trace.gradients[chain, draw])


@kernel
def advance_exactly(
    metric: Metric,
    tuning: HmcTuning,
    workspace: Workspace,
    remainder: Remainder,
    work: Floats,
    args: KernelArgs,
) -> None:
    """Run one round."""
    density, chains, trace, span, first, last = args
    for chain in range(first, last):
        own, totals = work[chain], work[chain, _TOTALS, : state.STAT_COUNT]
        _locate(remainder, KernelArgs(density, chains, trace, span, chain, chain + 1), own, _OLD)
        for draw in range(span.begin, span.end):
            step = KernelArgs(density, chains, trace, Round(draw, draw + 1, 1), chain, chain + 1)
            stats, totals[:] = trace.stats[:, chain, draw], 0.0
            for _ in range(span.thin):
                copy(chains.points[chain], own[_HELD, : chains.points.shape[1]])
                advance(metric, tuning, workspace, step)
                if density.stop[0]:
                    return
                _correct(remainder, own, step)
                for row in range(len(totals)):
                    totals[row] += stats[row]
            for row in (state.N_STEPS, ROWS_READ, state.DIVERGING, state.SATURATED):
                stats[row] = totals[row]
            stats[state.ACCEPTANCE_RATE] = totals[state.ACCEPTANCE_RATE] / span.thin
