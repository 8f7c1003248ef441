"""Worker processes, for Python that threads cannot share. They need no `__main__` guard, and take lambdas."""

import contextlib
import functools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from typing import Any

_IDLE_SECONDS = 60  # after which a worker ends: long enough to serve the next cell of a notebook
_WATCH_SECONDS = 0.2  # for which a worker may outlive its parent
_BLAS_THREADS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"


class Processes:
    """`count` workers, which start in the background and are trusted only once they have passed a trial.

    `prepare` gives the trial: a call for each worker that repeats some work of this process, and says
    whether its result is exactly the same. `obstacle` says why the workers cannot be used, if so.
    """

    def __init__(self, count: int, prepare: Callable[[], Callable[[], bool]]) -> None:
        self.count, self.obstacle = count, ""
        self.executor: Any = None
        self._trials: list[Any] = []
        with self._giving_up():
            trial, self.executor = prepare(), process_pool(count)
            self._trials = [self.executor.submit(trial) for _ in range(count)]

    def ready(self) -> bool:
        """Whether the workers have passed their trials, and nothing has gone wrong since."""
        if not all(trial.done() for trial in self._trials):
            return False
        with self._giving_up():
            if not all(trial.result() for trial in self._trials):
                self.obstacle = "it gives another result there"
        self._trials = []
        return not self.obstacle

    def give_up(self, error: Exception) -> None:
        """Use the workers no more. If one has died, later work gets a new pool."""
        self.obstacle = f"{type(error).__name__}: {error}"
        if isinstance(error, BrokenExecutor):
            process_pool.cache_clear()

    def kill(self) -> None:
        """End the workers in the midst of their work, which Python would wait for when it exits."""
        if self.executor is not None:
            process_pool.cache_clear()
            self.executor.shutdown(wait=False, kill_workers=True)

    @contextlib.contextmanager
    def _giving_up(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.give_up(error)


@functools.lru_cache(1)
def process_pool(count: int) -> Any:
    """The one pool of processes. It is kept for later calls that ask for as many."""
    import loky

    class Pool(loky.ProcessPoolExecutor):  # type: ignore[misc]
        submit = _sigint_blocked()(loky.ProcessPoolExecutor.submit)  # which starts the workers

    serial = dict.fromkeys(_BLAS_THREADS, "1")
    # The process that tidies up after a kill starts here, and would warn of each lock that it removes.
    sys.warnoptions.append(quiet := "ignore:resource_tracker")
    try:
        return Pool(
            count, timeout=_IDLE_SECONDS, initializer=_start_worker, initargs=(os.getpid(),), env=serial
        )
    finally:
        sys.warnoptions.remove(quiet)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=process_pool.cache_clear)


@contextlib.contextmanager
def _sigint_blocked() -> Iterator[None]:
    """Block Ctrl-C. A new process inherits the mask, so it cannot be interrupted while Python loads."""
    if os.name != "posix":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # or loky would start it, which lifts the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start_worker(parent: int) -> None:
    """Leave Ctrl-C, which reaches every process of a terminal, to the parent, and end if that is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # elsewhere an orphan keeps the number of its parent
        threading.Thread(target=watch, daemon=True).start()
