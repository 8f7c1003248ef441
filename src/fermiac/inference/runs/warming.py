"""A run's warm-up as `sample` needs it: described for the printed fit, and kept small in a checkpoint."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fermiac.inference.runs import seeds
from fermiac.inference.runs.options import Options
from fermiac.mcmc import Run, Sampler, Transition, modes, resume, warm_up
from fermiac.mcmc.journal import Journal
from fermiac.mcmc.run import Window
from fermiac.models import Posterior
from fermiac.runtime.blas import one_thread_for

if TYPE_CHECKING:
    from fermiac.io.log import Log

_LARGE = 2**24  # bytes of warm-up draws, below which a checkpoint's size is no concern


class Warm(NamedTuple):
    """What warm-up leaves, beside the state of the run."""

    transition: Transition  # with the thinning in force
    seed: int  # of what is drawn given each point
    line: str  # for the printed fit, which adds the thinning
    burn_in: Callable[[], list[Window]]


def warmed_up(run: Run, posterior: Posterior, sampler: Sampler, options: Options) -> Warm:
    """Warm up as the options say."""
    transition = warm_up(run, sampler, posterior.inits, options["warmup"], options["sampler"] is None)
    if options["thin"]:
        transition = transition._replace(thin=options["thin"], most_thin=options["thin"])
    steps = sum(window.points.shape[1] for window, _ in run.burn_in)
    kind = f", with {transition.name}" if transition.name else ""
    line = f"Sampled by {type(sampler).__name__} after {steps} warm-up steps{kind}"
    return Warm(transition, run.rng.bit_generator.random_raw(), line, run.burn_in.copy)


def thinning_phrase(thin: int) -> str:
    """The end of a line that says how draws are made."""
    return f", keeping one step in {thin}" if thin > 1 else ""


def warmed_up_with(log: "Log", run: Run, posterior: Posterior, sampler: Sampler, options: Options) -> Warm:
    """The same with a checkpoint, in which the final state then replaces the records of a large warm-up.

    A run that resumes from that state repeats its warm-up only if those draws are asked for.
    """
    run.journal, earlier = Journal(log, run.scheduler), run.earlier

    @functools.cache
    def repeated() -> list[Window]:
        again = Run(posterior, options["chains"], seeds.generator_at(log.header["seed"]), options["cores"])
        again.earlier = earlier
        with one_thread_for(posterior.size), np.errstate(all="ignore"):
            return warmed_up(again, posterior, sampler, options).burn_in()

    if summary := run.journal.summary():
        run.notes, run.alarms, (thin, most) = summary["notes"], summary["alarms"], summary["thinning"]
        run.modes = modes.restored(summary["modes"])
        transition = resume(run, sampler, summary["state"])._replace(thin=thin, most_thin=most)
        return Warm(transition, summary["seed"], summary["line"], repeated)
    warm = warmed_up(run, posterior, sampler, options)
    large = sum(window.points.nbytes for window, _ in run.burn_in) > _LARGE
    if large and posterior.compiled and not run.journal.replaying and (state := run.saved(warm.transition)):
        thinning = warm.transition.thin, warm.transition.most_thin
        log.rewind()
        log.append(
            {
                "state": state,
                "notes": [*run.notes],
                "alarms": [*run.alarms],
                "modes": modes.saved(run.modes),
                "thinning": thinning,
                "seed": warm.seed,
                "line": warm.line,
            }
        )
    return warm
