"""Worker processes, for Python that threads cannot share. They need no `__main__` guard, and take lambdas."""

import functools
import os
import signal
import threading
import time
from typing import Any

_IDLE_SECONDS = 60  # after which a worker ends


@functools.lru_cache(1)
def pool(count: int) -> Any:
    """An executor that later calls get again."""
    import loky

    serial = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
    return loky.ProcessPoolExecutor(
        count, timeout=_IDLE_SECONDS, initializer=_serve_only, initargs=(os.getpid(),), env=serial
    )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)


def _serve_only(parent: int) -> None:
    """Leave Ctrl-C, which reaches every process of a terminal, to the parent, and end if that is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":  # elsewhere an orphan keeps the number of its parent
        threading.Thread(target=watch, daemon=True).start()
