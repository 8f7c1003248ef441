"""More draws from where a fit's chains stopped."""

import dataclasses

import numpy as np

from fermiac.errors import ModelError
from fermiac.inference.runs import recording, seeds, settings
from fermiac.inference.runs.limits import check_size
from fermiac.inference.runs.outcome import Outcome
from fermiac.inference.runs.running import judged, running
from fermiac.mcmc import Run, Sampler
from fermiac.mcmc.options import whole
from fermiac.models import Posterior
from fermiac.results import Draws
from fermiac.runtime.parallel import available_cores


def extend(outcome: Outcome, draws: int) -> Outcome:
    origin, old = outcome.origin, outcome.draws
    draws, options, ending = whole("draws", draws, 1), origin.options, origin.ending
    if not ending.get("state"):
        raise ModelError("this fit's sampler cannot go on, as SMC cannot: sample anew with more draws")
    model = origin.density if origin.plain else origin.model_for("extend")
    if model is None:
        raise ModelError("extend needs the fit's function: pass it to fm.load(path, model=...)")
    posterior = Posterior(model)
    if ending["layout"] != recording.layout_of(posterior):
        raise ModelError("this version of Fermiac samples the model in other coordinates: sample anew")
    chains, had = old.shape
    check_size(posterior, chains, had + draws)
    sampler: Sampler = settings.usable(options["sampler"] or settings.rebuilt(ending["sampler"]))
    cores = min(options["cores"], available_cores())
    run = Run(posterior, chains, seeds.generator_at(ending["state"]["rng"]), cores)
    with running(run, sampler, options["progress"]) as bar:
        transition = run.restore(sampler, ending["state"])
        _check_height(run, old, transition.gradient)
        bar.begin("Sampling", draws)
        trace, state = run.keep(transition, draws, ending["thin"])
        ending = {**ending, "alarms": tuple(dict.fromkeys([*ending["alarms"], *run.alarms]))}
        new, ending = recording.continued(old, ending, posterior, transition, trace, had + draws, cores)
    options = {**options, "draws": had + draws}
    origin = dataclasses.replace(origin, options=options, ending=ending | {"state": state})
    return judged(new, origin, cores)


def _check_height(run: Run, old: Draws, gradient: bool) -> None:
    """A function that is called as it is may have changed, with the data that it reads."""
    if not np.allclose(run.evaluate(run.chains.points[:, None], gradient)[0][:, 0], old.stats["lp"][:, -1]):
        raise ModelError("the log density is not what it was when this fit was made: sample anew")
