"""Holds BLAS to one thread, since its sums depend on the number of threads."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any

_LOCK, _HOLDERS, _LIMITS = threading.Lock(), set[object](), contextlib.ExitStack()


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """The limit is for the whole process. Holders may leave in any order, so the last one lifts it."""
    holder = object()
    try:
        with _LOCK:
            _HOLDERS.add(holder)
            _LIMITS.enter_context(_libraries("scipy.linalg" in sys.modules).limit(limits=1))
        yield
    finally:
        with _LOCK:
            _HOLDERS.discard(holder)
            if not _HOLDERS:
                _LIMITS.close()


@functools.cache
def _libraries(with_scipy: bool) -> Any:
    """Finding the libraries takes milliseconds, so it is done again only once SciPy has brought its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
