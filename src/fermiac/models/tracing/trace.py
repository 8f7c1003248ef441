"""One run of a model function: what it declared, in order."""

import functools
import itertools
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

import numpy as np

from fermiac.distributions.attributes import traced_parameters
from fermiac.errors import ModelError, TraceError
from fermiac.graph import Array, Node, Shape, variables
from fermiac.graph.node import TALLY


class Role(Enum):
    LATENT = "latent"
    OBSERVED = "observe"
    TRACKED = "track"
    FACTOR = "factor"
    PRIOR_FACTOR = "prior factor"


@dataclass(frozen=True, eq=False)
class Site:
    """One statement of a model.

    `node` is a variable for a latent, and for an observed variable, where it stands for the missing entries.
    Otherwise it is the value that was tracked, or the log weight.
    """

    name: str
    role: Role
    node: Node
    d: Any = None
    dims: tuple[str | None, ...] = ()
    value: Array = None  # what was observed, with NaN where it is missing
    upper: Array = None
    rows: Any = True  # for part of an observed variable, its mask over the batch of the whole

    @property
    def variable_name(self) -> str:
        """The name that the user gave. A site for part of a variable, such as its gaps, is "y/..."."""
        return self.name.partition("/")[0]

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def batch_shape(self) -> Shape:
        return self.shape[: len(self.shape) - self.d.event_ndim]

    @functools.cached_property
    def inputs(self) -> list[Node]:
        """The traced values that the statement was given."""
        if self.d is None:
            return [self.node]
        return [x for x in (*traced_parameters(self.d), self.value) if isinstance(x, Node)]


@dataclass
class ModelTrace:
    """`coords` and `fixed` may start with the values of an earlier fit, which then stay."""

    coords: dict[str, Any] = field(default_factory=dict)
    fixed: dict[str, Any] = field(default_factory=dict)
    sites: dict[str, Site] = field(default_factory=dict)
    seen: set[Node] = field(default_factory=set)  # nodes whose data have been checked
    declared: set[str] = field(default_factory=set)  # the names in `fixed` that this run has reached
    read: "Reader | None" = None

    def with_role(self, *roles: Role) -> list[Site]:
        return [site for site in self.sites.values() if site.role in roles]

    def names(self, nodes: Sequence[Node]) -> list[str]:
        """The variables that the nodes depend on."""
        found = set(variables(nodes))
        return [site.name for site in self.with_role(Role.LATENT, Role.OBSERVED) if site.node in found]


#: (trace, name, d, value, upper) -> (value, upper, shape of the site), in place of the checks of `observe`.
Reader = Callable[[ModelTrace, str, Any, Any, Any], tuple[Any, Any, Shape]]

_current: ContextVar[ModelTrace | None] = ContextVar("trace", default=None)


def current(statement: str) -> ModelTrace:
    trace = _current.get()
    if trace is None:
        raise ModelError(f"fm.{statement} works only inside a function that is decorated with @fm.model")
    return trace


def trace_model(
    function: Callable[[], Any], coords: Mapping[str, Any], fixed: Mapping[str, Any], read: Reader | None
) -> ModelTrace:
    """Run a model function. An error gains the line that caused it."""
    trace = ModelTrace(dict(coords), dict(fixed), read=read)
    token, tally = _current.set(trace), TALLY.set(itertools.count())
    try:
        with np.errstate(all="ignore"):
            function()
    except AttributeError as error:
        if isinstance(error.obj, Node):
            error.add_note("A latent has no value yet: pass it to NumPy, as in np.exp(x), or to fm.track.")
        raise
    except (ValueError, TypeError) as error:
        cause = error.__cause__ if isinstance(error.__cause__, TraceError) else error  # NumPy wraps some
        if not isinstance(cause, ModelError):
            raise
        cause.args = (f"{cause}{_whereabouts(trace, error, cause)}",)
        error.__cause__ = None  # or the two would point at each other, which Dask cannot pickle
        raise cause.with_traceback(error.__traceback__) from None
    finally:
        _current.reset(token)
        TALLY.reset(tally)
    return trace


_PACKAGE = Path(__file__).parents[2]


def _whereabouts(trace: ModelTrace, error: Exception, cause: Exception) -> str:
    """The user's last line, and the variables that it handed to Fermiac."""
    steps = [*traceback.walk_tb(error.__traceback__)]
    steps += traceback.walk_tb(cause.__traceback__) if cause is not error else []
    paths = [Path(frame.f_code.co_filename) for frame, _ in steps]
    own = [
        i
        for i, path in enumerate(paths)
        if _PACKAGE not in path.parents and "site-packages" not in path.parts and path.suffix != ".pyx"
    ]
    if not own:
        return ""
    line = traceback.StackSummary.extract(iter([steps[own[-1]]]))[0]
    handed = [x for frame, _ in steps[own[-1] + 1 : own[-1] + 2] for x in frame.f_locals.values()]
    nodes = [x for item in handed for x in (item if type(item) is tuple else [item]) if isinstance(x, Node)]
    names = trace.names(nodes)
    involved = f"\n  It involves {', '.join(names[:5])}." if names else ""
    return f"{involved}\n  {Path(line.filename).name}, line {line.lineno}: {line.line}".rstrip(": ")
