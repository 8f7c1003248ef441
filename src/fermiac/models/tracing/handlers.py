"""Running a model function under a handler, which decides what its statements do."""

import itertools
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import FrameType, MappingProxyType
from typing import Any

import numpy as np

from fermiac.distributions import Distribution
from fermiac.errors import ModelError, TraceError
from fermiac.graph import Array, Node
from fermiac.graph.listener import LISTENER, Listener
from fermiac.graph.node import TALLY
from fermiac.models.tracing.foreign import give_way_to
from fermiac.models.tracing.positional import Positional
from fermiac.models.tracing.snapshots import is_users_file
from fermiac.models.tracing.trace import ModelTrace, Role
from fermiac.solvers import Problem

#: Calls a model function with its arguments. With True, it may write into them.
Program = Callable[[bool], Any]


class Handler(Listener, ABC):
    """One reading of a model function, with a method for each statement."""

    trace: ModelTrace
    #: The arguments of the function. The dimensions of an xarray among them need no `fm.groups`.
    arguments: Mapping[str, Any] = MappingProxyType({})

    @abstractmethod
    def latent(self, name: str, d: Distribution, shape: Any, dims: Any) -> Array: ...

    @abstractmethod
    def observe(self, name: str, d: Distribution, value: Any, upper: Any, weights: Any) -> Array: ...

    @abstractmethod
    def record(self, name: str, role: Role, value: Any, dims: Any) -> Any:
        """A tracked value or a factor."""

    @abstractmethod
    def groups(self, name: str, labels: Any, levels: Any) -> Any: ...

    @abstractmethod
    def fixed(self, name: str, value: Any) -> Any: ...

    @abstractmethod
    def scan(self, step: Callable[..., Any], carry: Any, xs: Any, reverse: bool) -> tuple[Any, Any]: ...

    @abstractmethod
    def solve(self, problem: Problem) -> Array:
        """A differential equation or a root."""


def current_handler(statement: str) -> Handler:
    handler = LISTENER.get()
    if not isinstance(handler, Handler):
        raise ModelError(f"fm.{statement} works only inside a function that is decorated with @fm.model")
    return handler


def run_under(new_handler: Callable[[], Any], program: Program) -> Any:
    """A new handler, after the function has run under it. An error gains the line that caused it."""
    try:
        return _run(new_handler(), program, writable=False)
    except ValueError as error:
        if "read-only" not in str(error):
            raise
    return _run(new_handler(), program, writable=True)  # only a function that needs copies pays for them


def _run(handler: Handler, program: Program, writable: bool) -> Handler:
    give_way_to(Node, Positional)
    token, tally = LISTENER.set(handler), TALLY.set(itertools.count())
    try:
        with np.errstate(all="ignore"):
            try:
                program(writable)
            except AttributeError as error:
                _explain_attribute(error)
                raise
    except (ValueError, TypeError) as error:
        cause = error.__cause__ if isinstance(error.__cause__, TraceError) else error  # NumPy wraps some
        if not isinstance(cause, ModelError):
            raise
        cause.args = (f"{cause}{_whereabouts(handler.trace, error, cause)}",)
        error.__cause__ = None  # or the two would point at each other, which Dask cannot pickle
        raise cause.with_traceback(error.__traceback__) from None
    finally:
        LISTENER.reset(token)
        TALLY.reset(tally)
    return handler


def _explain_attribute(error: AttributeError) -> None:
    if error.obj is NotImplemented:  # pandas' operators in place do not expect another type to take over
        refusal = TraceError("a pandas column cannot hold latents: write `mu = mu + a` for `mu += a`")
        raise refusal.with_traceback(error.__traceback__) from None
    if isinstance(error.obj, Node):
        error.add_note("A latent has no value yet: pass it to NumPy, as in np.exp(x), or to fm.track.")


def _whereabouts(trace: ModelTrace, error: Exception, cause: Exception) -> str:
    """The user's last line, and the variables that it handed to Fermiac."""
    steps = [*traceback.walk_tb(error.__traceback__)]
    steps += traceback.walk_tb(cause.__traceback__) if cause is not error else []
    own = [i for i, (frame, _) in enumerate(steps) if is_users_file(frame.f_code.co_filename)]
    if not own:
        return ""
    handed = [x for frame, _ in steps[own[-1] + 1 : own[-1] + 2] for x in frame.f_locals.values()]
    nodes = [x for item in handed for x in (item if type(item) is tuple else [item]) if isinstance(x, Node)]
    names = trace.names(nodes)
    involved = f"\n  It involves {', '.join(names[:5])}." if names else ""
    return involved + quoted(users_line(steps[own[-1] :]))


def users_line(steps: Iterable[tuple[FrameType, int]]) -> tuple[str, int] | None:
    """The file and the line of the first frame that runs the user's code."""
    lines = ((frame.f_code.co_filename, line) for frame, line in steps)
    return next((line for line in lines if is_users_file(line[0])), None)


def quoted(line: tuple[str, int] | None) -> str:
    """A line of the user's code, as the end of a message."""
    if line is None:
        return ""
    text = traceback.FrameSummary(*line, "").line
    return f"\n  {Path(line[0]).name}, line {line[1]}: {text}".rstrip(": ")
