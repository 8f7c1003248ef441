"""Worker processes for the cores that a batch's threads leave idle, as when its fits are mostly Python."""

import functools
import pickle
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fermiac.inference.parallel.executors import Workers
from fermiac.inference.parallel.jobs import Fitter, Job
from fermiac.inference.parallel.scheduler import JobQueue, WorkerPool
from fermiac.inference.parallel.serialisation import serialise
from fermiac.runtime.parallel.policy import CoreUsage
from fermiac.runtime.parallel.processes import Processes


class Offloader:
    """Starts processes when the policy asks for them, and adds them once they have repeated a fit exactly."""

    def __init__(self, scheduler: JobQueue, fitter: Fitter, cores: int) -> None:
        self._scheduler, self._fitter = scheduler, replace(fitter, shared=None)
        self._cores = self._threads = cores
        self._usage: CoreUsage | None = None
        self._processes: Processes | None = None
        self._added = False

    def record(self, job: Job, draws: Mapping[str, Any], fits_left: int) -> None:
        """Note a fit that has finished."""
        main = self._scheduler.main
        if self._usage is None:
            self._usage = CoreUsage(self._cores)
        elif self._processes is None:
            self._threads, count = self._usage.record(fits_left)
            if count:
                trial = self._fitter, job, dict(draws)
                self._processes = Processes(count, lambda: functools.partial(_repeats, serialise(trial)))
        elif not self._added and self._processes.ready():
            workers, self._added = Workers(self._processes.executor), True
            self._scheduler.extra = WorkerPool(workers, self._fitter, main.chunk_seconds)
        main.slots = self._threads if self._scheduler.extra else self._cores

    def kill(self) -> None:
        """End the processes, after Ctrl-C."""
        if self._processes is not None:
            self._processes.kill()


def _repeats(trial: bytes) -> bool:
    fitter, job, expected = pickle.loads(trial)
    found = fitter(job).outcome.draws.values
    return all(np.array_equal(x, found[name], equal_nan=True) for name, x in expected.items())
