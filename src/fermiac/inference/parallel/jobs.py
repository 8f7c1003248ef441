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
    target: Any
    seed: int


class Done(NamedTuple):
    outcome: Outcome
    entry: list[Any] | None  # for the checkpoint


@dataclass(frozen=True)
class Gate:
    """What the threads of a batch share. Whoever runs the user's Python or the compiler has the `turn`."""

    turn: contextlib.AbstractContextManager[Any] = field(default_factory=threading.Lock)
    closed: threading.Event = field(default_factory=threading.Event)
    cores: int = 1  # for a fit that keeps its turn, since no other runs beside it


class _GatedRun(Run):
    """Gives up its turn once it needs only machine code, and stops when the gate closes."""

    def __init__(
        self, gate: Gate, release: Callable[[], None], posterior: Posterior, *arguments: Any
    ) -> None:
        super().__init__(posterior, *arguments)
        native = posterior.compiled and not callbacks(list(posterior.joint.outputs.values()))
        self._closed, self._release = gate.closed, release if native else None
        self.cores = self.cores if native else gate.cores

    def density(self, gradient: bool) -> Density:
        if self._closed.is_set():
            raise Stopped
        density = super().density(gradient)
        if self._release:
            self._release()
            self._release = None
        return density


@dataclass(frozen=True)
class Fitter:
    """Does jobs. Without a `gate` it works in another process, and sends no model back."""

    options: Options
    init: Any
    #: With a checkpoint, `entries.machine` of the process that holds it.
    logger: int | None
    gate: Gate | None

    def __call__(self, job: Job) -> Done:
        gate, posteriors, entry = self.gate or Gate(), [], None

        def new_run(posterior: Posterior, *arguments: Any) -> Run:
            posteriors.append(posterior)
            return _GatedRun(gate, turn.close, posterior, *arguments)

        with contextlib.ExitStack() as turn:
            turn.enter_context(gate.turn)
            began = time.thread_time()
            outcome = running.outcome_of(job.target, self.options, self.init, job.seed, None, new_run)
            if outcome.checked is None:  # Ctrl-C in a terminal reaches the processes of a pool too
                raise Stopped
            if self.logger is not None:
                here = (
                    self.options["cores"] == 1 and posteriors[0].compiled
                )  # so this thread did all the work
                quick = here and time.thread_time() - began < _QUICK and self.logger == entries.machine()
                entry = entries.entry_of(outcome, posteriors[0], quick)
        if self.gate is None:
            outcome.origin = replace(outcome.origin, model=None)
        return Done(outcome, entry)

    def adopt(self, outcome: Outcome, target: Any, options: Options) -> None:
        """Give a finished fit its model, and the `cores` and `progress` with which it will go on."""
        origin = outcome.origin
        if not origin.plain:
            origin = replace(origin, model=target)
        elif origin.density is None:
            origin = replace(origin, density=posterior_of(target, self.init).model)
        outcome.origin = replace(origin, options={**options, "init": origin.options["init"]})
