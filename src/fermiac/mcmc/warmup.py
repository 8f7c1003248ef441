"""The warm-up of every sampler: initialisation, the stages of its schedule, and the choice of thinning."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from fermiac.mcmc import modes
from fermiac.mcmc.adaptation.runaway import spreading
from fermiac.mcmc.adaptation.thinning import with_thinning
from fermiac.mcmc.adaptation.windows import (
    TOO_FEW_DRAWS,
    Reason,
    Schedule,
    Stage,
    fitted_into,
    run_stage,
    variables_at,
)
from fermiac.mcmc.population import mode_jumping
from fermiac.mcmc.run import Run, SavedRun
from fermiac.mcmc.state import Transition
from fermiac.target import Expanded

#: Factors on the chains' range over the second half of warm-up. Chains that only diffuse spread by about 2.
_TREND, _RUNAWAY = 4.0, 100.0


class Sampler(ABC):
    """A sampler's options."""

    @abstractmethod
    def initialise(self, run: Run, steps: int | None) -> Schedule[Any]:
        """Place the chains, and say how to warm them up. `steps` is the length that the user asked for."""

    def restore(self, run: Run, saved: Mapping[str, Any]) -> Transition:
        """The final transition again, from a copy of what it saved. The chains are already in place."""
        raise NotImplementedError


def warm_up(
    run: Run, sampler: Sampler, inits: Sequence[Mapping[str, Any]], steps: int | None, may_jump: bool = False
) -> Transition:
    """Take the chains through `steps` steps, or as many as they need, and return the final transition.

    With `may_jump`, one that jumps between modes takes the place of the sampler's own where that is needed.
    """
    run.inits = inits
    schedule = sampler.initialise(run, steps)
    schedule = schedule if steps is None else fitted_into(schedule, steps)
    state = schedule.state
    reason: Reason | None = TOO_FEW_DRAWS
    for stage in filter(None, [*schedule.initial, schedule.slow, schedule.terminal, schedule.repair]):
        state, reason = run_stage(run, stage, state, reason)
        if stage is schedule.slow and steps is None and reason and reason.coordinate is not None:
            _report_unsettled(run, reason.coordinate)
    may_jump &= not isinstance(run.target, Expanded)  # whose density needs its own sampler's correction
    transition = modes.review(run, schedule.finish(run, state), may_jump, more_steps=steps is None)
    transition = with_thinning(run, transition, more_steps=steps is None)
    if not run.hopeless:
        modes.note_abandoned_regions(run, transition)
    reports = run.scheduler.nan_reports(run.settings)
    run.notes += [f"In warm-up, {report}" for report in reports if report not in run.scheduler.failures]
    return transition


def _report_unsettled(run: Run, coordinate: int) -> None:
    """Heavy tails also keep a scale changing, but only back and forth. The verdict is left to judge those."""
    if run.hopeless or 1 / _TREND < (factor := spreading(run, coordinate)) < _TREND:
        return
    run.hopeless = factor > _RUNAWAY
    run.alarms.append(
        f"Warm-up ended at its cap with the scale of {variables_at(run, coordinate)} still changing. The "
        "posterior may be improper or unidentified: check the priors"
        + (
            ". The run was cut short, so its draws mean nothing."
            if run.hopeless
            else ", or set a longer warmup=."
        )
    )


def without_adaptation(transition: Transition, steps: int) -> Schedule[None]:
    """The schedule of a sampler that only discards its first steps: by default, so many."""

    def burn_in(run: Run, state: None, steps: int) -> tuple[None, None]:
        run.burn(transition, steps)
        return None, None

    return Schedule(None, [], None, Stage("burn-in", burn_in, [steps]), lambda run, state: transition)


def resume(run: Run, sampler: Sampler, saved: SavedRun) -> Transition:
    """Take up a saved state in place of warm-up, and return its transition."""
    run.restore(saved)
    restore = mode_jumping.restore if "modes" in saved["transition"] else sampler.restore
    transition = restore(run, copy.deepcopy(saved["transition"]))
    run.evaluate(run.chains.points[:, None], transition.gradient, logged=False)  # to time the first round
    return transition
