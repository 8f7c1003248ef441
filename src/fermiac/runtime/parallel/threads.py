"""The one thread pool, and a parallel loop on it."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")


def available_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def thread_pool() -> "ThreadPoolExecutor":
    """It starts a thread whenever none is idle, so nested loops cannot deadlock. Callers limit their use."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(sys.maxsize, "fermiac")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=thread_pool.cache_clear)


def blocks_of(count: int, step: int) -> list[slice]:
    """Cut `count` items into blocks of at most `step`, and of equal size so that threads finish together."""
    number = -(-count // max(step, 1))
    return [slice(count * i // number, count * (i + 1) // number) for i in range(number)]


def for_each(
    work: Callable[[T], object], items: Sequence[T], cores: int, stop: Callable[[], object] | None = None
) -> None:
    """Call `work` on each item, on up to `cores` threads. The error of the first item that fails is raised.

    The caller's thread is one of them, unless `stop` is given, for work that Ctrl-C cannot or must not
    interrupt. Then the caller only waits, and on Ctrl-C calls `stop`, which must end the work under way.
    """
    waiting, errors = iter(enumerate(items)), dict[int, BaseException]()

    def take_items() -> None:
        for number, item in waiting:
            try:
                work(item)
            except BaseException as error:
                errors[number] = error
            if errors:
                return

    threads = []
    try:
        for _ in range(min(cores, len(items)) - (stop is None)):
            threads.append(thread_pool().submit(take_items))
        if stop is None:
            take_items()
        else:
            for thread in threads:
                thread.result()
    except BaseException:
        if stop is not None:
            stop()
        raise
    finally:
        list(waiting)  # leaves the other threads nothing to begin
        for thread in threads:
            if not thread.cancel():
                thread.result()
    if errors:
        raise errors[min(errors)]
