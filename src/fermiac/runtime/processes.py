"""Worker processes, for Python that threads cannot share. They need no `__main__` guard, and take lambdas."""

import contextlib
import functools
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

_IDLE_SECONDS = 60  # after which a worker ends


@functools.lru_cache(1)
def pool(count: int) -> Any:
    """An executor that later calls get again."""
    import loky

    class Pool(loky.ProcessPoolExecutor):  # type: ignore[misc]
        submit = _deaf()(loky.ProcessPoolExecutor.submit)  # which starts the workers

    serial = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    # The process that tidies up after a kill starts here, and would tell of each lock that it removes.
    sys.warnoptions.append(quiet := "ignore:resource_tracker")
    try:
        return Pool(
            count, timeout=_IDLE_SECONDS, initializer=_serve_only, initargs=(os.getpid(),), env=serial
        )
    finally:
        sys.warnoptions.remove(quiet)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)


@contextlib.contextmanager
def _deaf() -> Iterator[None]:
    """Processes inherit the mask, so Ctrl-C cannot strike them while Python loads."""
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


def _serve_only(parent: int) -> None:
    """Leave Ctrl-C, which reaches every process of a terminal, to the parent, and end if that is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # elsewhere an orphan keeps the number of its parent
        threading.Thread(target=watch, daemon=True).start()
