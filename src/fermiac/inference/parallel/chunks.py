"""Many small jobs, sent to workers in chunks. The clock decides only who does a job."""

import collections
import contextlib
import time
from collections.abc import Callable, Hashable, Mapping
from concurrent import futures
from typing import Any

from fermiac.inference.parallel.executors import Workers
from fermiac.inference.parallel.parcels import portable

_CHUNK_SECONDS = 0.4  # long beside a scheduler's milliseconds, and short enough to lose
_AHEAD = 2  # chunks for each worker, so that none waits for its next one
_GROWTH = 8
_GRACE = 0.6  # seconds in which workers may still hand in what they have


class Stopped(BaseException):
    """Raised in a job that should give up."""


class Chunks:
    """Calls `work(job)` on workers, and `deliver(key, result or error)` here as each chunk comes back."""

    def __init__(
        self, workers: Workers, work: Callable[[Any], Any], deliver: Callable[[Any, Any], None]
    ) -> None:
        self._workers, self._work, self._deliver = workers, work, deliver
        self._running: dict[futures.Future[Any], dict[Hashable, Any]] = {}
        self._size = 1

    def run(self, jobs: Mapping[Any, Any]) -> None:
        waiting = collections.deque(jobs.items())
        while waiting or self._running:
            room = _AHEAD * self._workers.count() if waiting else 0
            while waiting and len(self._running) < room:
                size = max(
                    1, min(self._size, len(waiting) // room)
                )  # the last chunks shrink, to end together
                self._submit(dict(waiting.popleft() for _ in range(size)))
            for future in futures.wait(self._running, 1.0, futures.FIRST_COMPLETED).done:
                self._collect(future)

    def cancel(self) -> list["futures.Future[Any]"]:
        """Cancel the chunks that have not begun, and return the others."""
        return [future for future in self._running if not future.cancel()]

    def salvage(self) -> None:
        """After an interrupt, deliver what has finished or is about to."""
        for future in futures.wait(self.cancel(), _GRACE).done:
            if future.exception() is None:
                self._collect(future)

    def _submit(self, chunk: dict[Hashable, Any]) -> None:
        sent = not self._workers.share_memory
        self._running[self._workers.submit(_do, self._work, list(chunk.values()), sent)] = chunk

    def _collect(self, future: "futures.Future[Any]") -> None:
        chunk = self._running[future]
        try:
            outcomes, seconds = self._workers.result(future)
        except Exception as error:
            # One job that cannot be sent, or that kills its worker, must not take its whole chunk along.
            outcomes = [error] if len(chunk) == 1 else []
            for key, job in chunk.items() if len(chunk) > 1 else ():
                self._submit({key: job})
        else:
            fitting = int(len(chunk) * _CHUNK_SECONDS / max(seconds, 1e-6))
            self._size = max(1, min(fitting, _GROWTH * max(len(chunk), self._size // _GROWTH)))
        for key, outcome in zip(chunk, outcomes, strict=False):
            self._deliver(key, outcome)
        del self._running[future]


def _do(work: Callable[[Any], Any], jobs: list[Any], sent: bool) -> tuple[list[Any], float]:
    """The outcome of each job until one is stopped, and the seconds that they took."""
    outcomes, began = [], time.perf_counter()
    with contextlib.suppress(Stopped):
        for job in jobs:
            try:
                outcomes.append(work(job))
            except Exception as error:
                outcomes.append(portable(error) if sent else error)
    return outcomes, time.perf_counter() - began
