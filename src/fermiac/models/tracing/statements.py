"""The statements that a model is written in."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fermiac.distributions import Distribution, StateSpace
from fermiac.distributions.custom import adopt
from fermiac.errors import ModelError, guided
from fermiac.graph import Array, Shape, asarray
from fermiac.graph.control_flow import IN_STEP, leaves
from fermiac.graph.listener import LISTENER
from fermiac.models.tracing import loops
from fermiac.models.tracing.handlers import Handler, current_handler
from fermiac.models.tracing.trace import Role

Dims = str | tuple[str, ...] | list[str] | None


@guided
def latent(name: str, d: Distribution, shape: int | Shape | None = None, dims: Dims = None) -> Array:
    """Declare an unknown with the prior `d`, and return it for use in NumPy calls.

    `dims` names the leading axes, from `groups`, and `shape` gives those after them. The axes of a vector or
    matrix distribution come last. With neither, the unknown has the shape of `d`.
    """
    return _handler_of("latent", name).latent(name, _distribution(d, name), shape, dims)


@guided
def observe(name: str, d: Distribution, value: Any, upper: Any = None, *, weights: Any = None) -> Array:
    """Declare that `value` was drawn from `d`, and return it, with any missing entries as latents.

    `None` stands for data that are not there yet. With `upper`, each outcome is known only to lie in
    `[value, upper]`: equal for an exact one, infinite for right censoring. With `weights`, the log
    likelihood of each outcome counts that many times.
    """
    return _handler_of("observe", name).observe(name, _distribution(d, name), value, upper, weights)


@guided
def track(name: str, value: Any, dims: Dims = None) -> Any:
    """Store a derived quantity with the draws, and return it. `dims` names its leading axes."""
    return _handler_of("track", name).record(name, Role.TRACKED, value, dims)


@guided
def factor(name: str, log_weight: Any, prior: bool = False) -> None:
    """Add the sum of `log_weight` to the log likelihood or, with `prior=True`, to the log prior."""
    _handler_of("factor", name).record(name, Role.PRIOR_FACTOR if prior else Role.FACTOR, log_weight, None)


@guided
def groups(name: str, labels: Any, levels: Any = None) -> Any:
    """Integer codes for any labels. It declares a dimension `name` for `dims=`.

    The order is that of `levels`, else of a pandas Categorical, else sorted. Labels that come later are
    appended, so fitted codes never change.
    """
    handler = current_handler("groups")
    _check_name(name, "a dimension")
    return handler.groups(name, labels, levels)


@guided
def fixed(name: str, value: Any) -> Any:
    """A statistic of the fitted data, such as a mean for centring, that keeps its value on new data."""
    return current_handler("fixed").fixed(name, value)


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    carry: Any,
    xs: Any = None,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """A compiled loop. Returns the last carry and the stacked outs.

    `step(carry, x) -> (carry, out)` is applied along the first axis of `xs`, or else `length` times with None
    for x. The carry, `xs` and `out` may each be a tuple or a dict. `step` is traced, so it may not branch on
    its arguments, declare variables or keep state outside the carry. With `reverse` it starts from the last
    row, and the outs stay in the order of `xs`.
    """
    if length is not None:
        if not isinstance(length, int | np.integer) or isinstance(length, bool) or length < 0:
            raise ModelError(f"fm.scan takes a whole number of steps for length=, not {length!r:.60}")
        if xs is None:
            return scan(lambda carry, _: step(carry, None), carry, np.arange(length), reverse=reverse)
        if any(shape[:1] != (length,) for shape in (asarray(x).shape for x in leaves(xs))):
            raise ModelError(f"fm.scan was given length={length}, but xs of another length: pass only xs")
    handler = LISTENER.get()
    if isinstance(handler, Handler) and not IN_STEP.get():
        return handler.scan(step, carry, xs, reverse)
    return loops.scan(step, carry, xs, reverse)[0]


def _distribution(d: Any, name: str) -> Distribution:
    if isinstance(d, StateSpace) and d.states is not None:
        _check_name(d.states, f"states= of {name}")
    return adopt(d, name)


def _handler_of(statement: str, name: str) -> Handler:
    handler = current_handler(statement)
    _check_name(name, f"the first argument of fm.{statement}")
    if IN_STEP.get():
        raise ModelError(
            f"{name} is declared inside a step of fm.scan or fm.Markov, or the function of a solver: "
            "declare it before the loop. If it has one element per step, pass it in xs"
        )
    return handler


def _check_name(name: Any, what: str) -> None:
    if not isinstance(name, str) or not name:
        raise ModelError(f"{what} must be a name in quotes, not {name!r:.60}")
    if "/" in name or name in ("chain", "draw"):
        raise ModelError(
            f"the name {name!r} is not allowed: it may not contain '/', nor be 'chain' or 'draw'"
        )
