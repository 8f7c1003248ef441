"""One interface to a `concurrent.futures.Executor` and a Dask client."""

import contextlib
import functools
import pickle
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from typing import Any

import cloudpickle

from fermiac.errors import ModelError
from fermiac.inference.parallel.serialisation import portable, serialise
from fermiac.runtime.parallel import available_cores

POLL = 0.1  # seconds of each wait for a future, and so the longest that Ctrl-C is put off


class Workers:
    """An executor, with what it takes to send it functions that were defined in a notebook."""

    def __init__(self, executor: Any) -> None:
        if isinstance(executor, futures.Executor):
            self._executor, self._client = executor, getattr(executor, "_client", None)
        elif hasattr(executor, "get_executor"):
            self._executor, self._client = executor.get_executor(pure=False), executor
        else:
            raise ModelError(
                f"executor must be a concurrent.futures.Executor or a Dask Client, not {executor!r:.60}"
            )
        self.share_memory = isinstance(executor, futures.ThreadPoolExecutor)

    def count(self) -> int:
        """How many tasks can run at once. A cluster may grow, and may start with no worker at all."""
        if hasattr(self._client, "nthreads"):
            return max(1, sum(self._client.nthreads().values()))  # type: ignore[union-attr]
        return getattr(self._executor, "_max_workers", None) or available_cores()

    def submit(self, function: Callable[..., Any], *arguments: Any) -> "futures.Future[Any]":
        """Start a call. If it cannot be sent, or the pool has broken, the future holds the error."""
        try:
            if self.share_memory:
                return self._executor.submit(function, *arguments)
            return self._executor.submit(fermiac_task, serialise(functools.partial(function, *arguments)))
        except Exception as error:
            failed: futures.Future[Any] = futures.Future()
            failed.set_exception(error)
            return failed

    def result(self, future: "futures.Future[Any]") -> Any:
        """What a submitted call returned. What it raised is raised."""
        result = future.result() if self.share_memory else pickle.loads(future.result())
        if isinstance(result, Exception):
            raise result
        return result


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off a first Ctrl-C to the end of a brief block.

    In the midst of `futures.wait` it would leave a future locked, and its worker would never end.
    """
    pressed, handler = [], signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: pressed.append(signal.signal(signal.SIGINT, handler)))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            signal.raise_signal(signal.SIGINT)


def fermiac_task(call: bytes) -> bytes:
    """Runs on a worker, and gives a result or an error. Dask's dashboard shows tasks under this name."""
    try:
        return bytes(cloudpickle.dumps(pickle.loads(call)()))
    except Exception as error:
        return bytes(cloudpickle.dumps(portable(error)))
