"""The data sets of a batch go out to workers, and their fits come back into the checkpoint."""

import contextlib
from collections.abc import Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fermiac.distributions.numerics import generator_of
from fermiac.errors import ModelError
from fermiac.inference.parallel.chunks import Chunks
from fermiac.inference.parallel.executors import Workers
from fermiac.inference.parallel.jobs import Done, Fitter, Gate, Job
from fermiac.inference.runs import seeds
from fermiac.inference.runs.progress import Progress
from fermiac.inference.saving import checkpoints, log, storage

Labelled = Mapping[Hashable, Any]

_FEW = 4  # data sets for each core, below which the chains of each are spread over the cores too


def fit_all(
    targets: Labelled, options: dict[str, Any], init: Any, rng: Any, executor: Any, checkpoint: Any
) -> Labelled:
    """The fit or the error of each data set that finished."""
    keys, generator = dict(zip(targets, seeds.keys_of(targets), strict=True)), generator_of(rng)
    outcomes: dict[Hashable, Any] = {}
    with contextlib.ExitStack() as stack:
        workers, gate, cores = _workers(stack, executor, options["cores"], len(targets))
        fitter = Fitter(options | {"cores": cores, "progress": False}, init, checkpoint is not None, gate)
        journal = None if checkpoint is None else stack.enter_context(log.held(checkpoint))
        if journal is not None:
            seed = _claim(journal, options | {"init": init}, keys, seeds.seed_of(rng, generator), rng)
            generator = seeds.generator_at(seed) if rng is None else generator
            outcomes |= _logged(journal, targets, keys)
        root, bar = int.from_bytes(generator.bytes(16)), stack.enter_context(Progress(options["progress"]))
        jobs = {label: Job(x, root ^ keys[label]) for label, x in targets.items() if label not in outcomes}
        bar.begin("Fitting", len(targets))
        bar.advance(len(outcomes))

        def deliver(label: Hashable, done: Done | Exception) -> None:
            if isinstance(done, Done):
                fitter.adopt(done.outcome, targets[label], options)
                if journal is not None:
                    journal.append([keys[label], done.record])
            outcomes[label] = done.outcome if isinstance(done, Done) else done
            bar.advance(1)

        chunks = Chunks(workers, fitter, deliver)
        stack.callback(chunks.cancel)
        try:
            chunks.run(jobs)
        except KeyboardInterrupt:
            if gate:
                gate.closed.set()
            chunks.salvage()
    return outcomes


def _workers(
    stack: contextlib.ExitStack, executor: Any, cores: int, count: int
) -> tuple[Workers, Gate | None, int]:
    """Who does the fits, their gate if they are threads of this process, and the cores for each fit."""
    if executor is None:
        workers, gate = Workers(pool := ThreadPoolExecutor(cores, "fermiac-batch")), Gate(cores=cores)
        stack.callback(pool.shutdown, wait=False)
    else:
        workers, gate = Workers(executor), Gate(contextlib.nullcontext())
    stack.callback(gate.closed.set)
    spread = executor is None and count < _FEW * cores
    return workers, gate if workers.share_memory else None, cores if spread else 1


def _claim(journal: log.Log, options: Mapping[str, Any], keys: Labelled, seed: Any, rng: Any) -> Any:
    seed = checkpoints.claim(journal, "sample_many", options, seed, rng is not None, keys=[*keys.values()])
    if set(journal.header["keys"]) != set(keys.values()):
        raise checkpoints.refusal(journal, "a batch of other data sets")
    return seed


def _logged(journal: log.Log, targets: Labelled, keys: Labelled) -> Labelled:
    """The fits of an earlier call, each checked against its model and data."""
    labels, fits = {key: label for label, key in keys.items()}, {}
    for key, record in journal:
        try:
            fits[labels[key]] = storage.from_plain(record, targets[labels[key]])
        except ModelError as error:
            raise checkpoints.refusal(journal, f"another model or other data for {labels[key]!r}") from error
    return fits
