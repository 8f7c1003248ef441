"""One run from start to end: check the options, move the chains, and diagnose the result."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fermiac.distributions.numerics import generator_of
from fermiac.errors import ModelError, StartError, warn
from fermiac.inference.runs import counts, seeds, settings
from fermiac.inference.runs.limits import check_population, check_size
from fermiac.inference.runs.options import Options
from fermiac.inference.runs.outcome import Ending, Origin, Outcome
from fermiac.inference.runs.precompiling import precompiling
from fermiac.inference.runs.progress import Progress
from fermiac.inference.runs.recording import draws_of, flag_if_incomplete, last_block, layout_of, with_arrays
from fermiac.inference.runs.selection import Selection, stored_names
from fermiac.inference.runs.stopping import Length, next_length
from fermiac.inference.runs.subsampling import cheapest
from fermiac.inference.runs.warming import Warm, thinning_phrase, warmed_up, warmed_up_with
from fermiac.mcmc import NUTS, Run, Sampler, default_for, modes, standardises
from fermiac.mcmc.adaptation.thinning import halved
from fermiac.mcmc.nan_gradients import nan_gradient_alarms
from fermiac.mcmc.run import SavedRun
from fermiac.mcmc.state import DIVERGING, Trace, Transition
from fermiac.models import Model, Posterior, posterior_of
from fermiac.models.marginalisation import count_bounds
from fermiac.models.marginalisation.count_bounds import Bounds, Reach
from fermiac.results import Draws, diagnose
from fermiac.runtime.blas import one_thread_for

if TYPE_CHECKING:
    from fermiac.io.log import Log

NewRun = Callable[[Posterior, int, np.random.Generator, int], Run]


def outcome_of(
    target: Any,
    options: Options,
    init: Any,
    rng: Any,
    checkpoint: Any = None,
    new_run: NewRun = Run,
) -> Outcome:
    """`sample` with `checked_options`, and without its warning."""
    checkpoints = iter([checkpoint])  # only the first run is logged: any with higher bounds is repeated

    def fit(bounds: Bounds, rng: Any) -> Outcome:
        return _outcome_within(bounds, target, options, init, rng, next(checkpoints, None), new_run)

    return with_counts_summed(fit, target, rng) if standardises(options["sampler"]) else fit({}, rng)


def with_counts_summed(fit: Callable[[Bounds, Any], Outcome], target: Any, rng: Any) -> Outcome:
    """A count without an upper bound is summed to a guess, which is raised while its draws come near it."""
    bounds = count_bounds.first_bounds(target.verified().joint) if isinstance(target, Model) else {}
    while True:
        try:
            outcome = fit(bounds, rng)
        except StartError:  # the data may be impossible within the bounds
            if not bounds:
                raise
            bounds = count_bounds.raised(bounds, {name: Reach(x[1], x[1]) for name, x in bounds.items()})
        else:
            if (higher := counts.next_bounds(outcome)) is None:
                return outcome
            bounds, rng = higher, outcome.origin.seed if rng is None else rng


def _outcome_within(
    bounds: Bounds, target: Any, options: Options, init: Any, rng: Any, checkpoint: Any, new_run: NewRun
) -> Outcome:
    generator, summed = generator_of(rng), target.summed_to(bounds) if bounds else target
    posterior = posterior_of(summed, init, standardise=standardises(options["sampler"]))
    _check_unknowns(posterior, options["chains"])
    if "keep" in options:
        options = options | {"keep": stored_names(options, posterior)}
    check_size(posterior, options["chains"], options["draws"], options["warmup"] or 0, options.get("keep"))
    check_population(posterior, options["chains"], options["sampler"])
    with precompiling(options["sampler"] or default_for(posterior), options["cores"]):
        posterior = cheapest(posterior, options)
        origin = origin_of(target, posterior, options, init, seeds.seed_of(rng, generator))
        if checkpoint is None:
            return sample_chains(posterior, origin, generator, None, new_run)
        from fermiac.inference.saving.checkpoints import claimed_for

        with claimed_for(checkpoint, posterior, origin.options, origin.seed, rng is not None) as log:
            if rng is None and not log.new:
                origin = replace(origin, seed=log.header["seed"])
                generator = seeds.generator_at(origin.seed)
            return sample_chains(posterior, origin, generator, log, new_run)


def origin_of(target: Any, posterior: Posterior, options: Options, init: Any, seed: Any) -> Origin:
    """What a fit keeps of its call."""
    plain = not isinstance(target, Model)
    by_name = not plain or isinstance(init[0] if isinstance(init, list | tuple) else init, Mapping)
    options = {**options, "init": posterior.inits if by_name else posterior.inits[0]["x"]}
    model, density = (None, posterior.model) if plain else (target, None)
    return Origin(model, options, plain, density=density, seed=seed)


def sample_chains(
    posterior: Posterior,
    origin: Origin,
    generator: np.random.Generator,
    log: "Log | None" = None,
    new_run: NewRun = Run,
) -> Outcome:
    """Warm up, sample and diagnose, and go on for as long as the diagnosis asks for that."""
    options = origin.options
    sampler = options["sampler"] or default_for(posterior)
    run = new_run(posterior, options["chains"], generator, options["cores"])
    with running(run, sampler, options["progress"]) as bar:
        try:
            call = run, posterior, sampler, options
            warm = warmed_up_with(log, *call) if log else warmed_up(*call)
            bar.begin("Sampling", options["draws"])
            length = Length(options["draws"], warm.transition.thin)
            selection = Selection(posterior, names, warm.seed) if (names := options.get("keep")) else None
            warm = selection.narrowed(run, warm) if selection else warm
            keep = functools.partial(selection.keep if selection else type(run).keep, run)
            kept = _Kept(*keep(warm.transition, *length), *length)
        except KeyboardInterrupt as interrupt:
            way = "The same call resumes it" if log else "With checkpoint=, a run can resume in warm-up too"
            interrupt.add_note(f"The run was stopped before its first kept draw, so there is no fit. {way}.")
            raise
        while (outcome := _outcome(posterior, origin, sampler, run, warm, kept, selection)).checked:
            if counts.next_bounds(outcome) is not None:
                return outcome
            verdict = next_length(posterior, outcome, warm.transition.most_thin, bool(run.alarms))
            if not isinstance(verdict, Length):
                return _with_problem(outcome, verdict) if verdict else outcome
            del outcome  # its draws may be large
            kept = _go_on(keep, warm.transition, kept, verdict, bar)
    return outcome


class _Kept(NamedTuple):
    """The kept draws so far."""

    trace: Trace
    state: SavedRun | None
    wanted: int  # draws per chain, of which Ctrl-C may have left some out
    thin: int


def _go_on(
    keep: Callable[..., tuple[Trace, SavedRun | None]],
    transition: Transition,
    kept: _Kept,
    length: Length,
    bar: Progress,
) -> _Kept:
    """The draws that a run of this length would have had: the old ones, thinned if need be, and new ones."""
    with contextlib.suppress(KeyboardInterrupt):
        if length.thin > kept.thin:
            if kept.wanted % 2:
                last, state = keep(transition, 1, kept.thin)
                kept = kept._replace(trace=kept.trace.followed_by(last), state=state)
            kept = kept._replace(trace=halved(kept.trace, transition), thin=length.thin)
        kept, missing = kept._replace(wanted=length.draws), length.draws - kept.trace.points.shape[1]
        bar.begin(f"Sampling on{thinning_phrase(length.thin)}", missing)
        more, state = keep(transition, missing, length.thin)
        return kept._replace(trace=kept.trace.followed_by(more), state=state)
    return kept._replace(wanted=max(length.draws, kept.trace.points.shape[1] + 1))


def _outcome(
    posterior: Posterior,
    origin: Origin,
    sampler: Sampler,
    run: Run,
    warm: Warm,
    kept: _Kept,
    selection: Selection | None,
) -> Outcome:
    trace, missing = kept.trace, kept.wanted - kept.trace.points.shape[1]
    standing, whole = [*run.alarms], trace._replace(points=selection.examples()) if selection else trace
    with contextlib.suppress(KeyboardInterrupt):
        if not run.hopeless:
            modes.audit(run, whole.points, 1 if selection else warm.transition.members)
        if not missing and "diverging" in warm.transition.stats and trace.stats[DIVERGING].any():
            run.alarms += nan_gradient_alarms(run, whole)
        if (approximations := posterior.model.approximations) and whole.points.size:
            run.alarms += approximations.alarms(posterior, whole.points, run.settings)
        run.alarms += posterior.tolerance_problems(whole.points, run.settings)
    run.scheduler.nan_reports(run.settings)  # what the checks met is not among the draws
    draws = draws_of(posterior, run, warm, trace, kept.thin, selection)
    run.alarms = standing  # the others are about these draws, and a longer run is checked anew
    ending = Ending(
        state=kept.state,
        layout=layout_of(posterior),
        sampler=settings.described(sampler),
        thin=kept.thin,
        seed=warm.seed,
        last_block=last_block(posterior, whole.points[:, :0] if selection else trace.points),
        alarms=draws.alarms,
        wanted=kept.wanted,
        missing=missing,
    )
    draws = flag_if_incomplete(draws, ending) if missing else with_arrays(draws)
    if posterior.joint.bounds:
        draws, ending = counts.checked(posterior, draws, ending, whole.points, run.settings)
    return diagnosed(draws, replace(origin, ending=ending), origin.options["cores"])


def _with_problem(outcome: Outcome, problem: str) -> Outcome:
    draws, diagnosis = outcome.draws, outcome.diagnosis
    draws = replace(draws, alarms=(problem, *draws.alarms))
    return Outcome(draws, outcome.origin, replace(diagnosis, problems=[problem, *diagnosis.problems]))


@contextlib.contextmanager
def running(run: Run, sampler: Sampler, progress: bool | None) -> Iterator[Progress]:
    """A context for moving chains: a progress bar, serial BLAS, and no warnings from NumPy."""
    run.density(run.target.has_gradient and isinstance(sampler, NUTS))  # compiling may bring in SciPy's BLAS
    with Progress(progress) as bar, one_thread_for(run.target.size), np.errstate(all="ignore"):
        run.progress = bar
        yield bar


def diagnosed(draws: Draws, origin: Origin, cores: int) -> Outcome:
    """The outcome with its diagnosis, unless Ctrl-C says not to wait for that."""
    try:
        stopped = not origin.complete or not isinstance(draws.values, dict)
        return Outcome(draws, origin, None if stopped else diagnose(draws, cores))
    except KeyboardInterrupt:
        return Outcome(draws, origin)


def warn_of_problems(outcome: Outcome) -> Outcome:
    """The outcome, after a warning if it has problems."""
    unchecked = outcome.draws.alarms or ["Ctrl-C stopped its checks: fit.problems runs them."]
    if problems := unchecked if outcome.checked is None else outcome.checked.problems:
        warn("\n".join(["This fit should not be trusted:", *problems]))
    return outcome


def _check_unknowns(posterior: Posterior, chains: int) -> None:
    if len(posterior.inits) not in (0, 1, chains):
        raise ModelError(
            f"init has {len(posterior.inits)} starts for {chains} chains: give one, or one per chain"
        )
    if not posterior.size + posterior.discrete:
        raise ModelError("there is nothing to sample: declare an unknown with fm.latent")
