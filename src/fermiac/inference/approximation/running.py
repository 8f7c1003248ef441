"""One approximation from start to end: search for modes, fit, weigh, and record the draws."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from fermiac.approx.gaussians import Gaussian
from fermiac.approx.objective import Objective
from fermiac.approx.proposals import Proposal
from fermiac.distributions.numerics import generator_of
from fermiac.errors import ModelError
from fermiac.inference.approximation import verdict
from fermiac.inference.approximation.methods import Fitted, Methods, check_suitable, short_coordinates
from fermiac.inference.approximation.search import search
from fermiac.inference.approximation.weighting import Weighing, weigh
from fermiac.inference.runs import counts, recording, seeds
from fermiac.inference.runs.limits import check_values
from fermiac.inference.runs.options import Options
from fermiac.inference.runs.outcome import Ending, Outcome
from fermiac.inference.runs.running import diagnosed, origin_of, with_counts_summed
from fermiac.mcmc import Run, initialisation
from fermiac.mcmc.adaptation.windows import variables_at
from fermiac.models import Model, Posterior, standardised_posterior
from fermiac.models.marginalisation.count_bounds import Bounds
from fermiac.models.posterior.points import refuse_discrete
from fermiac.models.posterior.sources import source_of
from fermiac.results import Draws
from fermiac.runtime.blas import one_thread
from fermiac.runtime.parallel import available_cores, blocks_of
from fermiac.target import Ints, Values

CHAINS = 4
_MOST_WIDENED = 1000  # coordinates whose tails are all probed. Among more, only those of short variables are
_MANY_ROWS = 20_000  # over which thousands of gradients cost more than to compile the density without one
_ORDINARY = 64  # draws, at which a function that fails is reported
_RECORDED = 1 << 22  # values at a time


class _Trial(NamedTuple):
    """An approximation with its weights, and the coordinates whose tails its draws do not reach."""

    fitted: Fitted
    weighing: Weighing
    unreached: Ints


def approximated(target: Any, options: Options, init: Any, rng: Any) -> Outcome:
    """`approximate` with checked options, and without its warning."""
    return with_counts_summed(lambda bounds, rng: _within(bounds, target, options, init, rng), target, rng)


def _within(bounds: Bounds, target: Any, options: Options, init: Any, rng: Any) -> Outcome:
    source = source_of(target.summed_to(bounds) if bounds else target, init, "fm.approximate")
    generator, posterior = generator_of(rng), _posterior(options, *source)
    check_values(posterior, count := CHAINS * options["draws"])
    origin = origin_of(target, posterior, options, init, seeds.seed_of(rng, generator))
    seed, trials = int(generator.integers(2**63)), list[_Trial]()
    with _working(posterior, generator, options["cores"]) as (run, objective):
        methods = Methods(posterior, objective, search(run, objective), generator)
        with initialisation.forgiving(run):
            for fitted in methods.in_turn(**options["approximation"]):
                trials.append(_trial(run, posterior, fitted, count, [seed, 0]))
                if trials[-1].weighing.trusted:
                    break
        best = max(reversed(trials), key=lambda x: (x.weighing.trusted, x.weighing.corrected))
        draws, (name, proposal) = _drawn(run, posterior, best), best.fitted
        saved = {
            "name": name,
            "gaussians": [tuple(x) for x in proposal.gaussians],
            "shares": proposal.shares,
            "settings": posterior.settings,
            "heights": _heights(objective, proposal),
        }
    ending = cast(Ending, {"approximation": saved, "layout": recording.layout_of(posterior), "seed": seed})
    if bounds:
        draws, ending = counts.checked(posterior, draws, ending, run.chains.points, run.settings)
    return diagnosed(draws, replace(origin, ending=ending), options["cores"])


def extended(outcome: Outcome, model: Model, more: int) -> Outcome:
    """The fit with so many more draws per chain from the same approximation, weighed anew."""
    origin, old, posterior = outcome.origin, outcome.draws, _posterior(outcome.origin.options, model)
    saved, total = origin.ending["approximation"], old.shape[1] + more
    check_values(posterior, CHAINS * total)
    changed = ModelError("the log density is not what it was when this fit was made: approximate anew")
    same = origin.ending["layout"][1:] == recording.layout_of(posterior)[1:]  # in any version
    if not (same and posterior.settings.shape == saved["settings"].shape):
        raise changed
    posterior.settings, seed = np.array(saved["settings"]), [origin.ending["seed"], old.shape[1]]
    fitted = Fitted(saved["name"], Proposal([Gaussian(*x) for x in saved["gaussians"]], saved["shares"]))
    cores = min(origin.options["cores"], available_cores())
    with _working(posterior, np.random.default_rng(seed), cores) as (run, objective):
        if not np.allclose(_heights(objective, fitted.proposal), saved["heights"]):
            raise changed
        with initialisation.forgiving(run):
            trial = _trial(run, posterior, fitted, CHAINS * more, seed)
        new = _drawn(run, posterior, trial)
    joined = replace(
        recording.extended(old, new.values, new.stats),
        alarms=old.alarms or (*counts.cut_off(posterior, new), *new.alarms),
    )
    return diagnosed(joined, replace(origin, options=origin.options | {"draws": total}), cores)


def _posterior(options: Options, model: Model, *source: Any) -> Posterior:
    refuse_discrete(model.marginal.unknowns, "fm.approximate", "fm.sample")
    posterior = standardised_posterior(model, *source, marginal=True)
    if not posterior.size:
        raise ModelError("there is nothing to approximate: declare a continuous unknown with fm.latent")
    if len(posterior.inits) not in (0, 1, CHAINS):
        raise ModelError(f"init has {len(posterior.inits)} starts: give one, or {CHAINS}")
    check_suitable(posterior, **options["approximation"])
    return posterior


@contextlib.contextmanager
def _working(posterior: Posterior, rng: np.random.Generator, cores: int) -> Iterator[tuple[Run, Objective]]:
    """A run whose chains never move: it shares the calls of the density among the cores, and holds alarms."""
    run = Run(posterior, CHAINS, rng, cores)
    run.inits = posterior.inits
    objective = initialisation.objective_in(run, posterior.has_gradient)  # which may bring in SciPy's BLAS
    with one_thread(), np.errstate(all="ignore"):
        yield run, objective


def _heights(objective: Objective, proposal: Proposal) -> Any:
    """The log density at two points, by which it is known again."""
    return objective.at(proposal.main.points(np.outer([0.0, 0.1], np.cos(np.arange(objective.size)))))


def _needs_no_gradient(posterior: Posterior) -> bool:
    """Whether the weights are sooner had from the density alone, which must first be compiled."""
    return not posterior.compiled or sum(site.node.size for site in posterior.terms) > _MANY_ROWS


def _trial(run: Run, posterior: Posterior, fitted: Fitted, count: int, seed: list[int]) -> _Trial:
    objective = initialisation.objective_in(run, not _needs_no_gradient(posterior))
    few = posterior.size <= _MOST_WIDENED and not posterior.standardised
    coordinates = np.arange(posterior.size) if few else short_coordinates(posterior)
    proposal, unreached = fitted.proposal.widened(objective, coordinates)
    return _Trial(fitted, weigh(objective, proposal, count, seed, run.scheduler.cores), unreached)


def _drawn(run: Run, posterior: Posterior, trial: _Trial) -> Draws:
    """The draws of a trial, with all that is wrong with them."""
    (name, proposal), weighing, unreached = trial
    if not len(weighing.picks):
        raise ModelError(
            f"the density is 0 at every draw from an approximation by {name}, as happens beside hard edges: "
            "declare the variables' bounds, or use fm.sample"
        )
    values = {k: x.reshape(CHAINS, -1, *x.shape[1:]) for k, x in _recorded(run, posterior, weighing).items()}
    draws = Draws(
        values,
        {"pareto_k": np.full((CHAINS, len(weighing.picks) // CHAINS), weighing.pareto_k)},
        latents=posterior.latents,
        dims=posterior.dims,
        coords=posterior.coords,
        notes=(verdict.description(name, weighing), *posterior.notes),
        gaps=posterior.gaps,
    )
    _report_failures(run, posterior, proposal)
    alarms = [*run.alarms, *verdict.weight_problems(posterior, weighing)]
    if len(unreached) and not alarms:
        names = variables_at(run, unreached)
        alarms.append(
            f"The posterior has a tail in {names} that reaches far beyond the draws. {verdict.ADVICE}"
        )
    return replace(draws, alarms=tuple(alarms or verdict.spread_problems(draws, weighing.picks)))


def _report_failures(run: Run, posterior: Posterior, proposal: Proposal) -> None:
    """A function or a solver may fail at the wide draws and the probes, but not at ordinary draws."""
    run.scheduler.nan_reports(run.settings)
    proposal.fill(points := np.empty((_ORDINARY, posterior.size)), run.rng)
    run.evaluate(points[None], not _needs_no_gradient(posterior))
    run.report_failures()
    run.alarms += posterior.tolerance_problems(points, run.settings)


def _recorded(run: Run, posterior: Posterior, weighing: Weighing) -> Values:
    """The variables at the picked draws. Only a block of their points is in memory at a time."""
    values, done, count = Values(), 0, len(weighing.picks)
    step = _RECORDED // sum(node.size for node in posterior.joint.outputs.values())
    for points in (
        x[rows] for x in weighing.candidates.at(weighing.picks) for rows in blocks_of(len(x), step)
    ):
        for name, part in posterior.record(points, run.settings, run.rng, run.scheduler.cores).items():
            whole = values[name] if done else np.empty((count, *part.shape[1:]), part.dtype)
            values[name] = whole.astype(np.result_type(whole, part), copy=False)
            values[name][done : done + len(points)] = part
        done += len(points)
    return values
