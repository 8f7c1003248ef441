"""Chains on threads. The clock decides only who does the work, never what comes of it."""

import contextlib
import time
from collections.abc import Callable, Iterator

from fermiac.runtime import blas
from fermiac.runtime.cores import pool

#: Gives the call that does the work of the chains from `first` to `last`.
Task = Callable[[int, int], Callable[[], None]]

_WORTH_A_THREAD = 3e-4  # seconds of work
_BRIEF = 2e-3  # the caller joins in only when it will soon be back to see a Ctrl-C


def share(task: Task, count: int, cores: int, seconds: float, stop: Callable[[], None]) -> float:
    """Do `count` chains' work, expected to take `seconds` on one core, and return the seconds it took.

    An exception in the caller, such as Ctrl-C, calls `stop` and waits for the threads to notice.
    """
    brief = seconds < _BRIEF
    if seconds < _WORTH_A_THREAD or (brief and min(cores, count) == 1):
        return _work(iter([task(0, count)]))
    workers = min(cores, count)
    parts = workers if brief else count
    calls = iter([task(count * part // parts, count * (part + 1) // parts) for part in range(parts)])
    helpers = []
    try:
        for _ in range(workers - brief):
            helpers.append(pool().submit(_work, calls))
        own = _work(calls) if brief else 0.0
        return own + sum(helper.result() for helper in helpers if not (brief and helper.cancel()))
    except BaseException:
        stop()
        for helper in helpers:
            if not helper.cancel():
                helper.exception()
        raise


def _work(calls: Iterator[Callable[[], None]]) -> float:
    began = time.perf_counter()
    for call in calls:
        call()
    return time.perf_counter() - began


def serial_blas(size: int) -> contextlib.AbstractContextManager[None]:
    """Hold BLAS to one thread, unless only a small metric can call it, which never uses threads."""
    return blas.one_thread() if size > 16 or blas.scipy_is_loaded() else contextlib.nullcontext()
