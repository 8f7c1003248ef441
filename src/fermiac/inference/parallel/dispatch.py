"""The data sets of a batch go out to workers, and their fits come back into the checkpoint."""

import contextlib
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from fermiac.distributions.numerics import generator_of
from fermiac.errors import ModelError
from fermiac.inference.parallel.executors import Workers
from fermiac.inference.parallel.jobs import Fitter, Job, JobResult, ThreadState
from fermiac.inference.parallel.offloading import Offloader
from fermiac.inference.parallel.scheduler import LOCAL_CHUNK, REMOTE_CHUNK, JobQueue, WorkerPool
from fermiac.inference.runs import seeds
from fermiac.inference.runs.options import Options
from fermiac.inference.runs.progress import Progress
from fermiac.inference.saving import checkpoints, entries
from fermiac.io import log
from fermiac.mcmc import standardises
from fermiac.models import posterior_of
from fermiac.runtime.parallel.threads import thread_pool

Labelled = Mapping[Hashable, Any]

_FEW = 4  # data sets for each core, below which the chains of each are spread over the cores too


def fit_all(
    targets: Labelled, options: Options, init: Any, rng: Any, executor: Any, checkpoint: Any
) -> Labelled:
    """The fit or the error of each data set that finished."""
    keys, generator = dict(zip(targets, seeds.keys_of(targets), strict=True)), generator_of(rng)
    outcomes: dict[Hashable, Any] = {}
    with contextlib.ExitStack() as stack:
        workers, shared, cores = _workers(stack, executor, options["cores"], len(targets))
        journal, machine = None, None if checkpoint is None else entries.machine()
        fitter = Fitter(options | {"cores": cores, "progress": False}, init, machine, shared)
        if checkpoint is not None:
            call = options | {"init": init}, seeds.seed_of(rng, generator), rng is not None
            journal = stack.enter_context(
                checkpoints.claimed(checkpoint, "sample_many", *call, keys=[*keys.values()])
            )
            generator = seeds.generator_at(journal.header["seed"]) if rng is None else generator
        root, bar = int.from_bytes(generator.bytes(16)), stack.enter_context(Progress(options["progress"]))
        jobs = {label: Job(x, root ^ keys[label]) for label, x in targets.items()}
        for label, outcome in _resumed(journal, jobs, keys, fitter) if journal else ():
            fitter.attach_model(outcome, targets[label], options)
            outcomes[label] = outcome
        bar.begin("Fitting", len(targets))
        bar.advance(len(outcomes))

        jobs = {label: job for label, job in jobs.items() if label not in outcomes}

        def deliver(label: Hashable, done: JobResult | Exception) -> None:
            if isinstance(done, JobResult):
                fitter.attach_model(done.outcome, targets[label], options)
                if journal is not None:
                    journal.append([keys[label], done.entry])
                if executor is None:
                    offloader.record(jobs[label], done.outcome.draws.values, len(targets) - len(outcomes))
            outcomes[label] = done.outcome if isinstance(done, JobResult) else done
            bar.advance(1)

        chunking = (LOCAL_CHUNK, options["cores"]) if executor is None else (REMOTE_CHUNK, None)
        scheduler = JobQueue(WorkerPool(workers, fitter, *chunking), deliver)
        offloader = Offloader(scheduler, fitter, options["cores"])
        stack.callback(scheduler.cancel)
        try:
            scheduler.run(jobs)
        except KeyboardInterrupt:
            if shared:
                shared.stop()
            scheduler.salvage()
            offloader.kill()
    return outcomes


def _workers(
    stack: contextlib.ExitStack, executor: Any, cores: int, count: int
) -> tuple[Workers, ThreadState | None, int]:
    """The workers, their shared state if they are threads of this process, and the cores for each fit."""
    if executor is None:
        workers, shared = Workers(thread_pool()), ThreadState(cores=cores)
    else:
        workers, shared = Workers(executor), ThreadState(contextlib.nullcontext())
    stack.callback(shared.stop)
    spread = executor is None and count < _FEW * cores
    return workers, shared if workers.share_memory else None, cores if spread else 1


def _resumed(journal: log.Log, jobs: Labelled, keys: Labelled, fitter: Fitter) -> Iterator[tuple[Any, Any]]:
    """The fits of an earlier call by label, each checked against its model and data."""
    labels = {key: label for label, key in keys.items()}
    if set(journal.header["keys"]) != set(labels):
        raise checkpoints.refusal(journal, "a batch of other data sets")
    for key, entry in journal:
        target, seed = jobs[label := labels[key]]
        try:
            posterior = posterior_of(target, fitter.init, standardise=standardises(fitter.options["sampler"]))
            outcome = entries.outcome_from(entry, target, posterior, fitter.options, fitter.init, seed)
        except ModelError as error:
            raise checkpoints.refusal(journal, f"another model or other data for {label!r}") from error
        if outcome:
            yield label, outcome
