"""Many small jobs, handed to workers in chunks as they become free."""

import collections
import contextlib
import time
from collections.abc import Callable, Hashable, Mapping
from concurrent import futures
from dataclasses import dataclass
from typing import Any, NamedTuple

from fermiac.inference.parallel.executors import POLL, Workers, uninterrupted
from fermiac.inference.parallel.serialisation import portable

#: Seconds of a chunk: short enough to lose, and long beside its trip on this machine or on a cluster.
LOCAL_CHUNK, REMOTE_CHUNK = 0.04, 0.4
_GROWTH = 8  # of a chunk over the largest so far, since the first jobs may be unlike the rest
_GRACE = 0.6  # seconds after Ctrl-C, in which a chunk that is under way can still finish


class Stopped(BaseException):
    """Raised in a job that should give up."""


@dataclass(eq=False)
class WorkerPool:
    """Workers that call `work(job)`, and the seconds that a chunk should take them."""

    workers: Workers
    work: Callable[[Any], Any]
    chunk_seconds: float
    #: The chunks under way at once. By default two for each worker, so that none waits for its next.
    slots: int | None = None


class _Chunk(NamedTuple):
    pool: WorkerPool
    jobs: list[tuple[Hashable, Any]]
    outcomes: list[Any]  # so far, if the worker shares this memory


class JobQueue:
    """Runs jobs on the `main` pool, and calls `deliver(key, result or error)` here as they come back.

    An `extra` pool may be set at any time. Whatever fails there is tried again on the main one.
    """

    def __init__(self, main: WorkerPool, deliver: Callable[[Any, Any], None]) -> None:
        self.main, self._deliver = main, deliver
        self.extra: WorkerPool | None = None
        self._waiting = collections.deque[tuple[Hashable, Any]]()
        self._retries = collections.deque[tuple[Hashable, Any]]()
        self._running: dict[futures.Future[Any], _Chunk] = {}
        self._jobs_per_second, self._largest = 0.0, 1

    def run(self, jobs: Mapping[Any, Any]) -> None:
        """Return once every job is delivered."""
        self._waiting.extend(jobs.items())
        while self._waiting or self._retries or self._running:
            with uninterrupted():
                self._hand_out()
                done = futures.wait(self._running, POLL, futures.FIRST_COMPLETED).done
            for future in done:
                self._collect(future)

    def cancel(self) -> list["futures.Future[Any]"]:
        """Cancel the chunks that have not begun, and return the others."""
        return [future for future in self._running if not future.cancel()]

    def salvage(self) -> None:
        """After an interrupt, deliver what has finished or is about to."""
        for future in futures.wait(self.cancel(), _GRACE).done:
            if future.exception() is None:
                self._collect(future)
        for chunk in self._running.values():
            for (key, _), outcome in zip(chunk.jobs, chunk.outcomes, strict=False):
                self._deliver(key, outcome)

    def _hand_out(self) -> None:
        if not (self._waiting or self._retries):
            return
        slots = {pool: pool.slots or 2 * pool.workers.count() for pool in (self.main, self.extra) if pool}
        for pool, count in slots.items():
            for _ in range(count - sum(chunk.pool is pool for chunk in self._running.values())):
                if pool is self.main and self._retries:
                    self._submit(pool, [self._retries.popleft()])
                elif self._waiting:
                    share = len(self._waiting) // sum(slots.values())  # so that the last chunks end together
                    wanted = int(self._jobs_per_second * pool.chunk_seconds)
                    size = min(wanted, _GROWTH * self._largest, share)
                    self._submit(pool, [self._waiting.popleft() for _ in range(max(size, 1))])

    def _submit(self, pool: WorkerPool, chunk: list[tuple[Hashable, Any]]) -> None:
        jobs, remote = [job for _, job in chunk], not pool.workers.share_memory
        outcomes: list[Any] = []
        future = pool.workers.submit(_run_chunk, pool.work, jobs, outcomes, remote)
        self._running[future] = _Chunk(pool, chunk, outcomes)

    def _collect(self, future: "futures.Future[Any]") -> None:
        pool, chunk, _ = self._running[future]
        final = pool is self.main
        try:
            outcomes, seconds = pool.workers.result(future)
        except Exception as error:
            # One job that cannot be sent, or that kills its worker, must not take its whole chunk along.
            outcomes, final = [error] * len(chunk), final and len(chunk) == 1
            self.extra = None if pool is self.extra else self.extra
        else:
            self._jobs_per_second = len(chunk) / seconds if seconds else 0.0
            self._largest = max(self._largest, len(chunk))
        for (key, job), outcome in zip(chunk, outcomes, strict=False):
            if isinstance(outcome, Exception) and not final:
                self._retries.append((key, job))
            else:
                self._deliver(key, outcome)
        del self._running[future]


def _run_chunk(
    work: Callable[[Any], Any], jobs: list[Any], outcomes: list[Any], remote: bool
) -> tuple[list[Any], float]:
    """The result or error of each job until one is stopped, and the seconds that they took."""
    began = time.perf_counter()
    with contextlib.suppress(Stopped):
        for job in jobs:
            try:
                outcomes.append(work(job))
            except Exception as error:
                outcomes.append(portable(error) if remote else error)
    return outcomes, time.perf_counter() - began
