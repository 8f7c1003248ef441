"""`sample`: one fit of a model or a function."""

import functools
from collections.abc import Sequence
from typing import Any

from fermiac.errors import ModelError, guided
from fermiac.inference.fit import Fit
from fermiac.inference.runs.options import checked_options, with_keep
from fermiac.inference.runs.running import NewRun, outcome_of, warn_of_problems
from fermiac.mcmc import Run, Sampler


@guided
def sample(
    target: Any,
    draws: int = 1000,
    *,
    chains: int = 4,
    warmup: int | None = None,
    thin: int | None = None,
    ess: int | None = None,
    keep: str | Sequence[str] | None = None,
    sampler: Sampler | None = None,
    init: Any = None,
    rng: Any = None,
    cores: int | None = None,
    executor: Any = None,
    checkpoint: Any = None,
    progress: bool | None = None,
) -> Fit:
    """Draw from the posterior of a model, or from a log-density function.

    Each chain takes `warmup` steps, then keeps `draws` draws that are `thin` steps apart. The default is
    NUTS where there is a gradient and TailoredMetropolis elsewhere; it chooses the warm-up and the thinning.
    With `ess`, the run goes on past `draws` until every latent has that many effective draws.
    With `keep`, only the variables named are stored. The verdict still covers every latent.
    Chain 0 starts at `init` and the others around it; a list gives one start per chain. The draws depend on
    `rng` but not on `cores`. The progress bar shows on long runs, unless `progress` says otherwise.

    An `executor`, a `concurrent.futures.Executor` or a Dask client, runs the chains, with the same draws.
    With a `checkpoint` path, the same call resumes after a kill and ends with the draws of an unbroken run.
    Ctrl-C after warm-up returns the draws so far, marked as incomplete. A fit with problems is returned with
    a `FitWarning`. Draws that would take more than half of the machine's memory are refused.
    """
    if isinstance(target, str):
        raise ModelError(f"fm.sample fits a whole model: inside one, write fm.latent({target!r}, d)")
    options = with_keep(checked_options(draws, chains, warmup, thin, ess, sampler, cores, progress), keep)
    new_run: NewRun = Run
    if executor is not None:
        from fermiac.inference.parallel.executors import Workers
        from fermiac.inference.parallel.remote import remote_run

        new_run = functools.partial(remote_run, Workers(executor))
    return Fit(warn_of_problems(outcome_of(target, options, init, rng, checkpoint, new_run)))
