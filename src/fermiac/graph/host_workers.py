"""Copies of a user's slow Python function in worker processes."""

import functools
import os
import pickle
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fermiac.runtime.parallel.processes import Processes

_loaded: dict[bytes, Callable[..., Any]] = {}  # in a worker
_MOST_LOADED = 8  # enough for the functions and gradients of one model


class RemoteFunction(Processes):
    """A function in `count` workers, whose trial is to give the `expected` result for these arguments."""

    def __init__(self, function: Callable[..., Any], count: int, arguments: Any, expected: Any) -> None:
        def prepare() -> Callable[[], bool]:
            import cloudpickle

            self._pickled = cloudpickle.dumps(function)
            return functools.partial(_repeats, self._key, self._pickled, arguments, expected)

        self._key = os.urandom(16)
        super().__init__(count, prepare)

    def __call__(self, values: Sequence[Any]) -> tuple[Any, float] | None:
        """The result and the seconds it took, or None if the function raised. A worker's death is raised."""
        call = functools.partial(self.executor.submit, _evaluate, self._key, values)
        try:
            return call(None).result() or call(self._pickled).result()  # type: ignore[no-any-return]
        except Exception as error:
            self.give_up(error)
            raise


def _evaluate(key: bytes, values: Sequence[Any], pickled: bytes | None) -> tuple[Any, float] | None:
    """Runs in a worker. The function is sent along only after a call without it has failed."""
    if pickled is not None and key not in _loaded:
        _loaded[key] = pickle.loads(pickled)
        if len(_loaded) > _MOST_LOADED:
            del _loaded[next(iter(_loaded))]
    began = time.perf_counter()
    try:
        with np.errstate(all="ignore"):
            result = _loaded[key](*(np.array(x)[()] for x in values))
            return np.asarray(result).astype(float, casting="same_kind"), time.perf_counter() - began
    except Exception:  # the caller repeats the call, and so gets the exception with its own frames
        return None


def _repeats(key: bytes, pickled: bytes, values: Sequence[Any], expected: Any) -> bool:
    found = _evaluate(key, values, pickled)
    return found is not None and np.array_equal(found[0], expected, equal_nan=True)
