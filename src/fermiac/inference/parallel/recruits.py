"""Processes for the cores that threads leave idle, as they do when fits are so small that most is Python."""

import time
from collections.abc import Hashable
from concurrent import futures
from dataclasses import replace
from typing import Any

import numpy as np

from fermiac.inference.parallel.chunks import BRIEF, Team
from fermiac.inference.parallel.executors import Workers
from fermiac.inference.parallel.jobs import Done, Fitter, Job
from fermiac.runtime import processes

_SMALL = 0.01  # seconds of a fit
_WATCHED, _WORTH = 0.05, 0.6  # seconds: to count idle cores, and left to repay a start
_MOST = 6  # whose fits keep this process busy receiving them


class Recruiter:
    """Watches the fits of a batch come in. Processes join only once they have repeated one exactly."""

    def __init__(self, fitter: Fitter, cores: int, jobs: dict[Hashable, Job]) -> None:
        self._fitter, self._cores, self._jobs = replace(fitter, gate=None), cores, jobs
        self._began, self._done = (0.0, 0.0), 0
        self._trial: tuple[Workers, futures.Future[Any], Done] | None = None
        self._decided = False
        self._pool: Any = None

    def __call__(self, label: Hashable, done: Done) -> Team | None:
        """Note a fit, and give the processes if they have just proved themselves."""
        if self._decided:
            return None
        if self._trial is None:
            if (count := self._wanted()) > 0:
                self._pool = processes.pool(count)
                workers = Workers(self._pool)
                self._trial = workers, workers.submit(self._fitter, self._jobs[label]), done
            return None
        workers, future, expected = self._trial
        self._decided = future.done()
        if not self._decided:
            return None
        try:
            again = workers.result(future).outcome.draws.values
        except Exception:  # the model cannot travel, or the pool is broken, and threads will do
            processes.pool.cache_clear()
            return None
        same = all(np.array_equal(x, again[name], True) for name, x in expected.outcome.draws.values.items())
        return Team(workers, self._fitter, BRIEF) if same else None

    def dismiss(self) -> None:
        """End the processes in the midst of their work, or Python would wait for them when it exits."""
        if self._pool is not None:
            processes.pool.cache_clear()
            self._pool.shutdown(wait=False, kill_workers=True)

    def _wanted(self) -> int:
        """How many processes to start. The first fit, which may compile, does not count."""
        now = _clocks()
        self._began, self._done = self._began if self._done else now, self._done + 1
        seconds, busy = now[0] - self._began[0], now[1] - self._began[1]
        left = seconds * (len(self._jobs) / self._done - 1)
        if seconds < _WATCHED or left < _WORTH or busy > _SMALL * self._done:
            return 0
        return min(self._cores - max(1, round(busy / seconds)), _MOST)


def _clocks() -> tuple[float, float]:
    """The seconds that have passed, and those for which this process's threads have worked."""
    return time.perf_counter(), time.process_time()
