"""One run from start to end: check the options, move the chains, and diagnose the result."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fermiac.distributions.numerics import generator_of
from fermiac.errors import ModelError, warn
from fermiac.inference.runs import seeds, settings
from fermiac.inference.runs.limits import check_population, check_size
from fermiac.inference.runs.options import Options
from fermiac.inference.runs.outcome import Ending, Origin, Outcome
from fermiac.inference.runs.progress import Progress
from fermiac.inference.runs.recording import draws_of, flag_if_incomplete, last_block, layout_of, with_arrays
from fermiac.inference.runs.subsampling import cheapest
from fermiac.inference.runs.warming import warmed_up, warmed_up_with
from fermiac.mcmc import NUTS, Run, Sampler, default_for, modes
from fermiac.models import Model, Posterior, posterior_of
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
    generator, posterior = generator_of(rng), posterior_of(target, init)
    _check_unknowns(posterior, options["chains"])
    check_size(posterior, options["chains"], options["draws"] + (options["warmup"] or 0))
    check_population(posterior, options["chains"], options["sampler"])
    posterior = cheapest(posterior, options)
    origin = origin_of(target, posterior, options, init, seeds.seed_of(rng, generator))
    if checkpoint is None:
        draws, ending = run_chains(posterior, options, generator, None, new_run)
    else:
        from fermiac.inference.saving.checkpoints import claimed_for

        with claimed_for(checkpoint, posterior, origin.options, origin.seed, rng is not None) as log:
            if rng is None and not log.new:
                origin = replace(origin, seed=log.header["seed"])
                generator = seeds.generator_at(origin.seed)
            draws, ending = run_chains(posterior, options, generator, log, new_run)
    return diagnosed(draws, replace(origin, ending=ending), options["cores"])


def origin_of(target: Any, posterior: Posterior, options: Options, init: Any, seed: Any) -> Origin:
    """What a fit keeps of its call."""
    plain = not isinstance(target, Model)
    by_name = not plain or isinstance(init[0] if isinstance(init, list | tuple) else init, Mapping)
    options = {**options, "init": posterior.inits if by_name else posterior.inits[0]["x"]}
    model, density = (None, posterior.model) if plain else (target, None)
    return Origin(model, options, plain, density=density, seed=seed)


def run_chains(
    posterior: Posterior,
    options: Options,
    generator: np.random.Generator,
    journal: "Log | None" = None,
    new_run: NewRun = Run,
) -> tuple[Draws, Ending]:
    """Warm up and sample. Returns the draws, and where the chains stopped."""
    sampler = options["sampler"] or default_for(posterior)
    run, wanted = new_run(posterior, options["chains"], generator, options["cores"]), options["draws"]
    with running(run, sampler, options["progress"]) as bar:
        try:
            call = run, posterior, sampler, options
            warm = warmed_up_with(journal, *call) if journal else warmed_up(*call)
            bar.begin("Sampling", wanted)
            trace, state = run.keep(warm.transition, wanted, warm.transition.thin)
        except KeyboardInterrupt as interrupt:
            way = (
                "The same call resumes it" if journal else "With checkpoint=, a run can resume in warm-up too"
            )
            interrupt.add_note(f"The run was stopped before its first kept draw, so there is no fit. {way}.")
            raise
        modes.audit(run, trace.points)
        draws = draws_of(posterior, run, warm, trace)
        draws = with_arrays(draws) if trace.points.shape[1] == wanted else draws
    ending = Ending(
        state=state,
        layout=layout_of(posterior),
        sampler=settings.described(sampler),
        thin=warm.transition.thin,
        seed=warm.seed,
        last_block=last_block(posterior, trace.points),
        alarms=draws.alarms,
        wanted=wanted,
        missing=wanted - trace.points.shape[1],
    )
    return flag_if_incomplete(draws, ending), ending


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
