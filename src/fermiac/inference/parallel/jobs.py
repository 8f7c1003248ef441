"""The fit of one data set of a batch, wherever it runs."""

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from fermiac.density import Density
from fermiac.graph.ops.external import callbacks
from fermiac.inference.parallel.scheduler import Stopped
from fermiac.inference.runs import running
from fermiac.inference.runs.options import Options
from fermiac.inference.runs.outcome import Outcome
from fermiac.inference.saving import entries
from fermiac.mcmc import Run
from fermiac.models import Posterior, posterior_of

_QUICK = 0.01  # seconds, below which to log all of a fit would add over 5% to it


class Job(NamedTuple):
    """A model or log density, and the seed of its fit."""

    target: Any
    seed: int


class JobResult(NamedTuple):
    """A fit, and its record for the checkpoint if there is one."""

    outcome: Outcome
    entry: list[Any] | None


@dataclass(frozen=True)
class ThreadState:
    """What the threads of a batch share."""

    #: Held while a thread runs the user's Python or the compiler.
    lock: contextlib.AbstractContextManager[Any] = field(default_factory=threading.Lock)
    stopped: threading.Event = field(default_factory=threading.Event)
    #: The cores of a fit that holds the lock throughout, so that no other runs beside it.
    cores: int = 1
    runs: dict[int, Run] = field(default_factory=dict)  # the latest of each thread

    def stop(self) -> None:
        """End the runs under way, and let no other begin."""
        self.stopped.set()
        for run in list(self.runs.values()):
            run.scheduler.stop()


class _BatchRun(Run):
    """A run that releases the batch's lock once it needs only machine code, and stops with the batch."""

    def __init__(
        self, shared: ThreadState, release: Callable[[], None], posterior: Posterior, *arguments: Any
    ) -> None:
        super().__init__(posterior, *arguments)
        native = posterior.compiled and not callbacks(list(posterior.joint.outputs.values()))
        self._stopped, self._release = shared.stopped, release if native else None
        self.scheduler.cores = self.scheduler.cores if native else shared.cores
        shared.runs[threading.get_ident()] = self

    def density(self, gradient: bool) -> Density:
        if self._stopped.is_set():
            raise Stopped
        density = super().density(gradient)
        if self._release:
            self._release()
            self._release = None
        return density


@dataclass(frozen=True)
class Fitter:
    """Fits data sets. Without `shared` state it is in another process, and sends no model back."""

    options: Options
    init: Any
    #: With a checkpoint, `entries.machine` of the process that holds it.
    machine: int | None
    shared: ThreadState | None

    def __call__(self, job: Job) -> JobResult:
        shared, posteriors, entry = self.shared or ThreadState(), [], None

        def new_run(posterior: Posterior, *arguments: Any) -> Run:
            posteriors.append(posterior)
            return _BatchRun(shared, locked.close, posterior, *arguments)

        with contextlib.ExitStack() as locked:
            locked.enter_context(shared.lock)
            began = time.thread_time()
            outcome = running.outcome_of(job.target, self.options, self.init, job.seed, None, new_run)
            if outcome.checked is None:  # Ctrl-C in a terminal reaches the processes of a pool too
                raise Stopped
            if self.machine is not None:
                one_thread = self.options["cores"] == 1 and posteriors[0].compiled
                quick = one_thread and time.thread_time() - began < _QUICK
                quick = quick and self.machine == entries.machine()
                entry = entries.entry_of(outcome, posteriors[0], quick)
        if self.shared is None:
            outcome.origin = replace(outcome.origin, model=None)
        return JobResult(outcome, entry)

    def attach_model(self, outcome: Outcome, target: Any, options: Options) -> None:
        """Give a finished fit its model, and the `cores` and `progress` with which it may be extended."""
        origin = outcome.origin
        if not origin.plain:
            origin = replace(origin, model=target)
        elif origin.density is None:
            origin = replace(origin, density=posterior_of(target, self.init).model)
        outcome.origin = replace(origin, options={**options, "init": origin.options["init"]})
