"""The cores, and the threads that share work among them."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

T = TypeVar("T")


def available_cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def pool() -> "ThreadPoolExecutor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max(32, available_cores()), "fermiac")  # threads start as they are needed


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)


def blocks_of(count: int, step: int) -> list[slice]:
    """Blocks of at most `step` items, or else one, and of one size, so that threads finish together."""
    number = -(-count // max(step, 1))
    return [slice(count * i // number, count * (i + 1) // number) for i in range(number)]


def for_each(work: Callable[[T], None], items: Sequence[T], cores: int) -> None:
    """Work on the items, on this thread and others. An error is that of the first item that fails."""
    waiting, errors = iter(enumerate(items)), dict[int, BaseException]()

    def take() -> None:
        for number, item in waiting:
            try:
                work(item)
            except BaseException as error:
                errors[number] = error
            if errors:
                return

    helpers = [pool().submit(take) for _ in range(min(cores, len(items)) - 1)]
    try:
        take()
    finally:
        list(waiting)  # so that after a Ctrl-C the helpers stop too
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    if errors:
        raise errors[min(errors)]
