"""Calls from machine code back into a user's Python function: their errors, their NaNs and their place."""

import contextlib
import ctypes
import functools
import math
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fermiac.errors import ModelError, ParameterError
from fermiac.graph.finite_differences import describe
from fermiac.graph.node import data
from fermiac.graph.op import Shape
from fermiac.runtime.parallel import policy

if TYPE_CHECKING:
    from fermiac.graph.host_workers import RemoteFunction

_VIEWS = 1024  # of the chains' scratch memory, kept since to make one takes longer than a cheap call


class Callback:
    """A function of arrays with fixed shapes, and a C entry point `(status, result, *arguments)` for it.

    ctypes would swallow an exception, so the entry point keeps it. Compiled code adds 1 to the status before
    the call and only a finished call takes that back, since Ctrl-C can strike outside any `try`.
    """

    def __init__(
        self, function: Callable[..., Any], name: str, names: list[str], shapes: Sequence[Shape], shape: Shape
    ) -> None:
        self.function, self.name, self.names, self.shapes, self.shape = function, name, names, shapes, shape
        self.jacobians: Callback | None = None
        self._entry = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (2 + len(shapes)))(self._serve)
        self.address = data(ctypes.cast(self._entry, ctypes.c_void_p).value, "index")
        self.begin(threading.RLock())

    def begin(self, lock: Any) -> None:
        """Start a new run. Its functions share a lock, since few solvers can be entered twice."""
        self._lock = lock
        self.failure: BaseException | None = None
        self.remote: RemoteFunction | None = None
        self.forgiving = False  # whether a failure only rules its point out
        self.nan_at: list[Any] | None = None  # of all such points, the same one on any number of cores
        self._times = policy.CallTimes()
        self._latest: tuple[list[Any], Any] = [], None  # a slow call's arguments and result, for a trial

    def __call__(self, *values: Any) -> Any:
        try:
            result = self._in_worker(values) if self.remote else None
            result = self._here(values) if result is None else result
        except ParameterError:
            return np.full(self.shape, np.nan)
        except Exception as error:
            if self.forgiving:
                return np.full(self.shape, np.nan)
            error.add_note(f"Raised by {self.name} at {describe(self.names, values)}")
            raise
        if isinstance(result, float) and not self.shape:
            invalid = result != result
        elif result is None or np.shape(result) != self.shape:
            if self.forgiving:
                return np.full(self.shape, np.nan)
            got = "None" if result is None else f"shape {np.shape(result)}"
            raise ModelError(f"{self.name} returned {got}, not shape {self.shape}: set shape=")
        else:
            invalid = np.isnan(result).any()
        if invalid and not self.forgiving and all(np.isfinite(x).all() for x in values):
            self._note_nan([np.array(x) for x in values])
        return result

    def _here(self, values: Sequence[Any]) -> Any:
        with self._lock:
            began = time.perf_counter()
            result = self.function(*[x.copy() if x.ndim else x[()] for x in values])
            seconds = time.perf_counter() - began
            self._times.record(seconds, seconds)
            if seconds > policy.ROUND_TRIP_SECONDS:
                self._latest = [np.array(x)[()] for x in values], np.array(result)
        return result

    def _in_worker(self, values: Sequence[Any]) -> Any:
        """The result from a worker process, or None if the call is to be made here."""
        began = time.perf_counter()
        if self.remote and self.use_workers(self.remote.count) and (found := self.remote(values)):
            self._times.record(found[1], time.perf_counter() - began)
            return found[0]
        return None

    def _note_nan(self, point: list[Any]) -> None:
        with self._lock:
            self.nan_at = min(self.nan_at or point, point, key=lambda xs: sum(np.abs(x).sum() for x in xs))

    def _serve(self, status: int, result: int, *arguments: int) -> None:
        try:
            if self.failure is None:
                _array_at(result, self.shape)[...] = self(*map(_array_at, arguments, self.shapes))
                _int_at(status).value -= 1
        except BaseException as error:
            self.failure = error

    def confirm_nan(self, *values: Any) -> None:
        """Note a point at which a compiled copy gave NaN, unless an overflow or a bad parameter did that."""
        with contextlib.suppress(Exception), np.errstate(all="ignore", over="raise"):
            self(*values)

    def use_workers(self, count: int) -> bool:
        """Whether calls now go to `count` worker processes, which are started when they first would pay."""
        if not self._times.favour(count):
            return False
        if self.remote is None:
            from fermiac.graph.host_workers import RemoteFunction

            self.remote = RemoteFunction(self.function, count, *self._latest)
        return self.remote.ready()


@functools.lru_cache(_VIEWS)
def _array_at(address: int, shape: Shape) -> Any:
    words = (ctypes.c_double * math.prod(shape)).from_address(address)
    return np.ndarray(shape, np.float64, memoryview(words))


_SERVE = Callback._serve.__code__
_int_at = functools.lru_cache(_VIEWS)(ctypes.c_int64.from_address)


def begin_run(functions: Sequence[Callback]) -> list[Callback]:
    """Reset these functions and their gradients for a new run, and return them all."""
    callbacks, lock = [x for f in functions for x in (f, f.jacobians) if x], threading.RLock()
    for callback in callbacks:
        callback.begin(lock)
    if callbacks and getattr(sys.unraisablehook, "func", None) is not _keep_interrupt:
        sys.unraisablehook = functools.partial(_keep_interrupt, sys.unraisablehook)
    return callbacks


def _keep_interrupt(otherwise: Callable[[Any], object], event: Any) -> None:
    """Keep a signal's exception that struck as `_serve` began, which ctypes would print. Pass on all else."""
    if event.exc_traceback and (frame := event.exc_traceback.tb_frame).f_code is _SERVE:
        frame.f_locals["self"].failure = event.exc_value
    else:
        otherwise(event)


def raise_failure(callbacks: Sequence[Callback]) -> None:
    """Raise the exception behind a status other than 0. With none kept, it was Ctrl-C on the way in."""
    failures = [callback.failure for callback in callbacks if callback.failure]
    for callback in callbacks:
        callback.failure = None
    raise failures[0] if failures else KeyboardInterrupt


def core_reports(callbacks: Sequence[Callback]) -> list[str]:
    """A sentence for each slow function that workers could not take."""
    stayed = {x.name: x.remote.obstacle for x in callbacks if x.remote and x.remote.obstacle}
    return [
        f"Other processes cannot run {name}, so it ran on one core: {why}." for name, why in stayed.items()
    ]


def nan_reports(callbacks: Sequence[Callback]) -> list[str]:
    """A sentence for each function that has returned NaN since the last report."""
    reports = {
        f"NaN came from {x.name}, for example at {describe(x.names, x.nan_at)}. Such points were rejected."
        for x in callbacks
        if x.nan_at
    }
    for callback in callbacks:
        callback.nan_at = None
    return sorted(reports)
