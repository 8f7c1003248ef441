"""Copies of a slow Python function in worker processes."""

import os
import pickle
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from fermiac.runtime import processes

_loaded: dict[bytes, Callable[..., Any]] = {}  # in a worker
_MOST_LOADED = 8


class Remote:
    """A function's copies in `count` workers, which load while the caller goes on.

    They are used only if they give exactly what the original gave for a `sample` of arguments.
    """

    def __init__(self, function: Callable[..., Any], count: int, sample: Any, expected: Any) -> None:
        self.count, self.ready, self.obstacle = count, False, ""
        self._key = os.urandom(16)
        try:
            import cloudpickle

            self._payload, self._pool = cloudpickle.dumps(function), processes.pool(count)
            trials = [self._pool.submit(_serve, self._key, self._payload, sample) for _ in range(count)]
        except Exception as error:
            self._give_up(error)
        else:
            threading.Thread(target=self._check, args=(trials, expected), daemon=True).start()

    def _check(self, trials: list[Any], expected: Any) -> None:
        try:
            self.ready = all(np.array_equal(trial.result(), expected, equal_nan=True) for trial in trials)
            self.obstacle = "" if self.ready else "it gives another result there"
        except Exception as error:
            self._give_up(error)

    def _give_up(self, error: Exception) -> None:
        self.ready, self.obstacle = False, f"{type(error).__name__}: {error}"
        if isinstance(error, RuntimeError):  # as a broken pool is
            processes.pool.cache_clear()

    def __call__(self, *values: Any) -> Any:
        """The function's result, or None if it raised an exception. The death of a worker is raised."""
        try:
            result = self._pool.submit(_serve, self._key, None, values).result()
            if result is None:
                result = self._pool.submit(_serve, self._key, self._payload, values).result()
        except Exception as error:
            self._give_up(error)
            raise
        return result


def _serve(key: bytes, payload: bytes | None, values: Any) -> Any:
    if payload is not None and key not in _loaded:
        _loaded[key] = pickle.loads(payload)
        if len(_loaded) > _MOST_LOADED:
            del _loaded[next(iter(_loaded))]
    try:
        with np.errstate(all="ignore"):
            return np.asarray(_loaded[key](*values)).astype(float, casting="same_kind")
    except Exception:  # the caller repeats the call, and so gets the exception with its own frames
        return None
