"""More draws from where a fit's chains stopped."""

from dataclasses import replace

import numpy as np

from fermiac.errors import ModelError
from fermiac.inference.approximation import running as approximation
from fermiac.inference.runs import counts, recording, seeds, settings
from fermiac.inference.runs.limits import check_size
from fermiac.inference.runs.options import Options
from fermiac.inference.runs.outcome import Ending, Origin, Outcome
from fermiac.inference.runs.running import diagnosed, running, sample_chains
from fermiac.inference.runs.selection import Selection, stored_names
from fermiac.inference.runs.subsampling import subsampled_again
from fermiac.mcmc import Run, SubsampledNUTS, resume, standardises
from fermiac.mcmc.options import whole
from fermiac.mcmc.run import SavedRun
from fermiac.models import Posterior, standardised_posterior
from fermiac.results import Draws
from fermiac.runtime.parallel import available_cores


def extend(outcome: Outcome, draws: int) -> Outcome:
    """The fit with `draws` more draws per chain. A sampler that another version saved is tuned afresh."""
    origin, old = outcome.origin, outcome.draws
    draws, ending = whole("draws", draws, 1), origin.ending
    if not (ending.get("state") or "approximation" in ending):
        raise ModelError("this fit's sampler cannot go on, as SMC cannot: sample anew with more draws")
    model = origin.density if origin.plain else origin.model_for("extend")
    if model is None:
        raise ModelError("extend needs the fit's function: pass it to fm.load(path, model=...)")
    model = model.summed_to(ending.get("bounds", {}))
    if not (state := ending.get("state")):
        return approximation.extended(outcome, model, draws)
    options: Options = origin.options | {
        "draws": draws,
        "ess": None,
        "sampler": settings.usable(origin.options["sampler"] or settings.rebuilt(ending["sampler"])),
        "cores": min(origin.options["cores"], available_cores()),
    }
    posterior = (standardised_posterior if standardises(options["sampler"]) else Posterior)(model)
    chains, had = old.shape
    options["keep"] = stored_names(options, posterior)
    check_size(posterior, chains, had + draws, keep=options["keep"])
    if isinstance(options["sampler"], SubsampledNUTS):
        posterior, options = subsampled_again(posterior, options)
    if ending["layout"] == recording.layout_of(posterior):
        new, after = _resumed(old, ending, state, posterior, options)
    else:
        new, after = _tuned_afresh(old, state, posterior, options)
    alarms = tuple(dict.fromkeys([*ending["alarms"], *after["alarms"], *counts.cut_off(posterior, new)]))
    after |= {"alarms": alarms, "wanted": had + draws, "missing": had + draws - new.shape[1]}
    origin = replace(origin, options=origin.options | {"draws": had + draws}, ending=after)
    new = recording.flag_if_incomplete(replace(new, alarms=alarms), after)
    return diagnosed(new, origin, options["cores"])


def _resumed(
    old: Draws, ending: Ending, state: SavedRun, posterior: Posterior, options: Options
) -> tuple[Draws, Ending]:
    """Go on from the saved state, with the draws that a longer run would have given."""
    (chains, had), sampler = old.shape, options["sampler"]
    assert sampler
    run = Run(posterior, chains, seeds.generator_at(state["rng"]), options["cores"])
    with running(run, sampler, options["progress"]) as bar:
        transition = resume(run, sampler, state)
        found = run.evaluate(run.chains.points[:, None], transition.gradient)[0][:, 0]
        if not np.allclose(found, old.stats["lp"][:, -1]):  # a function's data may have changed
            raise ModelError("the log density is not what it was when this fit was made: sample anew")
        bar.begin("Sampling", options["draws"])
        if names := options.get("keep"):
            selection = Selection(posterior, names, ending["seed"], had, old.unstored)
            trace, later = selection.keep(run, transition, options["draws"], ending["thin"])
            values, block = selection.values(trace.points), ending["last_block"]
            old = replace(old, unstored=selection.unstored)
        else:
            trace, later = run.keep(transition, options["draws"], ending["thin"])
            values, block = recording.continuation(
                posterior, ending, trace.points, had, run.settings, options["cores"]
            )
    new = recording.extended(old, values, transition.read_stats(trace.stats))
    return new, ending | {"state": later, "last_block": block, "alarms": tuple(run.alarms)}


@np.errstate(all="ignore")
def _tuned_afresh(
    old: Draws, state: SavedRun, posterior: Posterior, options: Options
) -> tuple[Draws, Ending]:
    """Warm up again from each chain's last draw, unless rounding has put one on a bound."""
    chains, had = old.shape
    last = {name: old.values[name][:, -1] for name in posterior.shapes if name in old.values}
    origins = np.zeros((chains, posterior.size + posterior.discrete))
    if last and np.isfinite(posterior.unconstrain(last, origins, posterior.settings)).all():
        posterior.inits = [{name: x[chain] for name, x in last.items()} for chain in range(chains)]
    outcome = sample_chains(posterior, Origin(options=options), seeds.generator_at(state["rng"]))
    more, ending = outcome.draws, outcome.origin.ending
    note = f"Another version of Fermiac made the first {had:,} draws. The rest: {more.notes[0]}"
    joined = recording.extended(old, more.values, more.stats)
    return replace(joined, notes=(*old.notes, note), unstored=more.unstored), ending
