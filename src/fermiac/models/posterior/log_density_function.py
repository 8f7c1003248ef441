"""Plain log-density functions, made into models with flat priors and one factor."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fermiac.distributions import Distribution
from fermiac.distributions.attributes import bounds as closed
from fermiac.errors import ModelError, ParameterError
from fermiac.graph import Array, Node, as_node, asarray, evaluate, variable
from fermiac.graph.finite_differences import check_jacobians, describe
from fermiac.graph.host_callback import Callback
from fermiac.graph.ops.external import opaque
from fermiac.graph.special_functions.scipy_backend import with_scipy
from fermiac.graph.tracer_errors import REFUSALS
from fermiac.models.definition import Model, model
from fermiac.models.tracing.calls import Call
from fermiac.models.tracing.statements import factor, latent
from fermiac.target import Values

_PROBES = 0.01, 0.3, 1.0, 3.0  # distances from the start, in unbounded space, at which a trace is checked


@dataclass(frozen=True)
class LogDensity:
    """A log-density function with the bounds of its arguments. `fm.log_density` makes one."""

    function: Callable[..., Any]
    bounds: Mapping[str, Any]
    grad: Callable[..., Any] | None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def log_density(
    f: Callable[..., Any], *, bounds: Mapping[str, Any] | None = None, grad: Callable[..., Any] | None = None
) -> LogDensity:
    """Describe a log-density function for `fm.sample`.

    `bounds` gives `(lower, upper)` by argument name, with None for no bound; one array argument is named "x".
    A function that can be traced is compiled and differentiated. Any other is called as it is, with `grad`,
    if given, for its gradient: a dict by name, or an array for an array.
    """
    if not callable(f) or not (grad is None or callable(grad)):
        raise ModelError("fm.log_density takes a function, and a function for grad: pass them uncalled")
    if not isinstance(bounds, Mapping | None):
        raise ModelError(f'bounds must be a dict such as {{"sigma": (0, None)}}, not {bounds!r:.60}')
    return LogDensity(f, dict(bounds or {}), grad)


class Box(Distribution):
    """A flat prior between bounds."""

    proper = normalised = False

    def __init__(self, name: str, ends: Any, start: Any) -> None:
        try:
            lower, upper = self.support = closed(ends)
            np.broadcast_to(upper - lower, start.shape)
        except (TypeError, ValueError):
            raise ModelError(
                f"the bounds of {name} must be (lower, upper) and fit its shape, not {ends!r}"
            ) from None
        if not np.all(lower < upper):
            raise ModelError(f"the bounds of {name} are crossed: {ends!r}")
        if not np.all((lower < start) & (start < upper)):
            raise ModelError(f"{name} starts at {start}, which is not strictly inside its bounds {ends!r}")

    def logpdf(self, x: Any) -> Array:
        return np.zeros(np.shape(x))


class _Function:
    """The user's function, called with one array per variable."""

    def __init__(self, density: LogDensity, start: Values, by_name: bool) -> None:
        self.density, self.names, self.by_name = density, list(start), by_name
        self.__name__ = "the log density"
        try:
            signature = inspect.signature(density.function)
        except ValueError:  # some built-in functions have none
            return
        try:
            self._call(signature.bind, start.values())
        except TypeError as error:
            raise ModelError(
                f"init does not match the function's arguments {signature}: {error}. Pass a dict of the "
                "unknowns, or an array for one argument, and bind any data with functools.partial"
            ) from None

    def _call(self, function: Callable[..., Any], values: Any) -> Any:
        return function(**dict(zip(self.names, values, strict=True))) if self.by_name else function(*values)

    def traced(self, *nodes: Node) -> Node:
        return as_node(self._call(self.density.function, nodes)).reshape(())

    def __call__(self, *values: Any) -> float:
        try:
            function = self.density.function
            result = self._call(function, values) if self.by_name else function(*values)
        except ParameterError:
            return -np.inf
        if isinstance(result, float):
            return result
        if result is None or np.size(result) != 1:
            got = "None" if result is None else f"shape {np.shape(result)}"
            raise ModelError(f"the log density must be one number, but is {got}: return the sum of its terms")
        return float(asarray(result).item())

    def slopes(self, *values: Any) -> list[Any]:
        assert self.density.grad
        slopes = self._call(self.density.grad, values)
        if not self.by_name:
            return [slopes]
        if not isinstance(slopes, Mapping) or slopes.keys() != set(self.names):
            raise ModelError(f"grad must return a dict with the keys {self.names}, not {slopes!r:.60}")
        return [slopes[name] for name in self.names]


def model_of(density: LogDensity, start: Values, by_name: bool) -> tuple[Model, str, Callback | None]:
    """The model for a function whose arguments are shaped like `start`, and a note on how it is called.

    If it is compiled, the function itself comes last, to confirm any NaN.
    """
    if stray := [name for name in density.bounds if name not in start]:
        raise ModelError(f"there are bounds for {stray[0]!r}, but the variables are {', '.join(start)}")
    priors = {name: Box(name, density.bounds.get(name, (None, None)), x) for name, x in start.items()}
    function = _Function(density, start, by_name)
    with np.errstate(all="ignore"):
        obstacle = _obstacle(function, priors, start)

    def log_density() -> None:
        nodes = [latent(name, prior, start[name].shape) for name, prior in priors.items()]
        grad = function.slopes if density.grad else None
        term = (
            opaque(function, nodes, (), grad, list(start))
            if obstacle
            else function.traced(*map(as_node, nodes))
        )
        factor("log density", term)

    note = (
        f"The function was called as it is, because {obstacle}." if obstacle else "The function was compiled."
    )
    original = Callback(function, function.__name__, list(start), [x.shape for x in start.values()], ())
    return Model(Call(model(log_density), {}, checked=False)), note, None if obstacle else original


def _obstacle(function: _Function, priors: Mapping[str, Box], start: Values) -> str | None:
    """Why the function cannot be compiled. Its trace must agree with direct calls round the start."""

    def direct(point: list[Any]) -> float:
        try:
            return float(with_scipy(False, function, *(x.copy()[()] for x in point)))
        except Exception as error:
            error.add_note(f"Raised by the log density at {describe(function.names, point)}")
            if not function.by_name and point[0].ndim == 2:
                error.add_note("init is one point: if its rows are walkers, pass only the first.")
            raise

    first, second = direct(list(start.values())), direct(list(start.values()))
    if not np.isclose(first, second, rtol=1e-12, atol=0, equal_nan=True):
        raise ModelError(
            f"the function gave two values at init, {first!r} and {second!r}: a log density must depend on "
            "its arguments alone, so draw any random numbers once, outside it"
        )
    nodes, refusals = [variable(x.shape) for x in start.values()], list[str]()
    token = REFUSALS.set(refusals)
    try:
        trace = function.traced(*map(as_node, nodes))
    except Exception as error:
        return f"tracing it failed: {(refusals or [str(error)])[0].partition(': ')[0]}"
    finally:
        REFUSALS.reset(token)
    if refusals:  # the function caught the error, and so took a path that real values would not
        return f"tracing it failed: {refusals[0].partition(': ')[0]}"
    rng = np.random.default_rng(0)
    maps = [prior.transform for prior in priors.values()]
    free = [t.inverse(x) for t, x in zip(maps, start.values(), strict=True)]
    for distance in 0.0, *_PROBES:
        point = [
            np.asarray(t.forward(u + distance * rng.standard_normal(u.shape))[0])
            for t, u in zip(maps, free, strict=True)
        ]
        expected, (found,) = direct(point), evaluate([trace], dict(zip(nodes, point, strict=True)))
        if np.isfinite(expected) and not np.isclose(found, expected, rtol=1e-9, atol=1e-9):
            return "its traced value differs from a direct call"
        if function.density.grad and np.isfinite(expected):  # not needed, but a wrong one hints at a wrong f
            check_jacobians(function, point, function.slopes(*(x.copy()[()] for x in point)), function.names)
    return None
