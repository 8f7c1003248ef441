"""The statements that a model is written in."""

import copy
import operator
from typing import Any

import numpy as np

from fermiac.distributions import Distribution
from fermiac.distributions.custom import adopt
from fermiac.errors import ModelError, guided
from fermiac.graph import Array, Node, Shape, as_node, holds_node, toposort, variable
from fermiac.graph.control_flow import IN_STEP
from fermiac.graph.node import DATA
from fermiac.graph.ops.recurrence import RECUR
from fermiac.graph.ops.views import broadcasts
from fermiac.models.tracing import observations
from fermiac.models.tracing.labels import encode
from fermiac.models.tracing.trace import ModelTrace, Role, Site, current

Dims = str | tuple[str, ...] | list[str] | None


@guided
def latent(name: str, d: Distribution, shape: int | Shape | None = None, dims: Dims = None) -> Array:
    """Declare an unknown with the prior `d`, and return it for use in NumPy calls.

    `dims` names the leading axes, from `groups`, and `shape` gives those after them. The axes of a vector or
    matrix distribution come last. With neither, the unknown has the shape of `d`.
    """
    trace, d = _trace_for("latent", name), adopt(d, name)
    named = _dims(trace, name, dims)
    asked = (*(len(trace.coords[dim]) for dim in named), *_shape(name, shape))
    node = variable(_full_shape(name, d, asked), "int" if d.discrete else "real")
    _add(trace, Site(name, Role.LATENT, node, d, named))
    return node


@guided
def observe(name: str, d: Distribution, value: Any, upper: Any = None) -> Array:
    """Declare that `value` was drawn from `d`, and return it, with any missing entries as latents.

    `None` stands for data that are not there yet. With `upper`, each outcome is known only to lie in
    `[value, upper]`: equal for an exact one, infinite for right censoring.
    """
    trace, d = _trace_for("observe", name), adopt(d, name)
    value, upper, shape = (trace.read or observations.read)(trace, name, d, value, upper)
    node = variable(shape, "int" if d.discrete else "real")
    _add(trace, Site(name, Role.OBSERVED, node, d, value=value, upper=upper))
    missing = np.isnan(value)
    known = np.where(missing, 0, value).astype(np.int64) if d.discrete and upper is None else value
    if not missing.any():
        return known[()]
    return np.where(missing, node, known) if shape == value.shape else value  # old outcomes, beside new rows


@guided
def track(name: str, value: Any, dims: Dims = None) -> Any:
    """Store a derived quantity with the draws, and return it. `dims` names its leading axes."""
    trace, node = _trace_for("track", name), _numbers(name, value)
    named = _dims(trace, name, dims)
    lengths = tuple(len(trace.coords[dim]) for dim in named)
    if node.shape[: len(named)] != lengths:
        raise ModelError(f"{name} has shape {node.shape}, but its dims {named} have the lengths {lengths}")
    _add(trace, Site(name, Role.TRACKED, node, dims=named))
    return node if holds_node(value) else value


@guided
def factor(name: str, log_weight: Any, prior: bool = False) -> None:
    """Add the sum of `log_weight` to the log likelihood or, with `prior=True`, to the log prior."""
    role = Role.PRIOR_FACTOR if prior else Role.FACTOR
    _add(_trace_for("factor", name), Site(name, role, _numbers(name, log_weight)))


@guided
def groups(name: str, labels: Any, levels: Any = None) -> Any:
    """Integer codes for any labels. It declares a dimension `name` for `dims=`.

    The order is that of `levels`, else of a pandas Categorical, else sorted. Labels that come later are
    appended, so fitted codes never change.
    """
    trace = current("groups")
    _check_name(name, "a dimension")
    if name in trace.sites:
        raise ModelError(f"{name!r} names both a variable and a dimension: rename one")
    codes, extended = encode(name, labels, levels, trace.coords.get(name))
    sized = [site.name for site in trace.sites.values() if name in site.dims]
    if sized and len(extended) > len(trace.coords[name]):
        raise ModelError(
            f"new labels join {name} after {sized[0]} took its length from it: "
            "call fm.groups on every column first, or pass levels="
        )
    trace.coords[name] = extended
    return codes


@guided
def fixed(name: str, value: Any) -> Any:
    """A statistic of the fitted data, such as a mean for centring, that keeps its value on new data."""
    trace = current("fixed")
    if holds_node(value):
        raise ModelError(
            f"{name} depends on a latent, but fm.fixed is for statistics of the data: use fm.track"
        )
    if name in trace.declared:
        raise ModelError(f"the name {name!r} is used twice in fm.fixed: give each value its own")
    trace.declared.add(name)
    return copy.deepcopy(trace.fixed.setdefault(name, copy.deepcopy(value)))


def _trace_for(statement: str, name: str) -> ModelTrace:
    trace = current(statement)
    _check_name(name, f"the first argument of fm.{statement}")
    if IN_STEP.get():
        raise ModelError(
            f"{name} is declared inside a step of fm.scan or fm.Markov: declare it before the loop, "
            "with one element per step, and pass it in xs"
        )
    if name in trace.sites:
        raise ModelError(
            f"the name {name!r} is used twice: give each variable its own, or use shape= for many"
        )
    if name in trace.coords:
        raise ModelError(f"{name!r} names both a variable and a dimension: rename one")
    return trace


def _numbers(name: str, value: Any) -> Node:
    if isinstance(value, Distribution):
        raise ModelError(f"{name} needs numbers, not {value!r}: pass d.logpdf(x), or a value from fm.latent")
    return as_node(value)


def _check_name(name: Any, what: str) -> None:
    if not isinstance(name, str) or not name:
        raise ModelError(f"{what} must be a name in quotes, not {name!r:.60}")
    if "/" in name or name in ("chain", "draw"):
        raise ModelError(
            f"the name {name!r} is not allowed: it may not contain '/', nor be 'chain' or 'draw'"
        )


def _add(trace: ModelTrace, site: Site) -> None:
    fresh = [node for node in toposort(site.inputs, trace.seen) if node not in trace.seen]
    trace.seen.update(fresh)
    for node in site.inputs + _operands(fresh):
        if node.op is DATA and node.kind == "real":
            _refuse_nan(site.name, node.param)
    trace.sites[site.name] = site


def _operands(users: list[Node]) -> list[Node]:
    """What these nodes compute with. `where` may pass over a NaN, which is how a gap is filled by hand."""
    found: list[Node] = []
    for user in users:
        if user.op is RECUR:
            inside = {*user.param.carries, *user.param.results, *_operands(toposort(user.param.results))}
            found += [arg for arg, own in zip(user.args, user.param.inputs, strict=True) if own in inside]
        elif user.op.name != "where":
            found += user.args
    return found


def _refuse_nan(name: str, array: Any) -> None:
    if np.isnan(array.min(initial=0)):
        raise ModelError(
            f"{name} depends on data that hold NaN{observations.place(np.isnan(array))}: only an observation "
            "may be missing, so drop those rows, or give the predictor a distribution with fm.observe"
        )


def _dims(trace: ModelTrace, name: str, dims: Dims) -> tuple[str, ...]:
    named = () if dims is None else (dims,) if isinstance(dims, str) else tuple(dims)
    for dim in named:
        if dim not in trace.coords:
            raise ModelError(
                f"{name} has the unknown dimension {dim!r}: declare it first with fm.groups, "
                "and give dims= its name in quotes"
            )
    return named


def _shape(name: str, shape: Any) -> Shape:
    try:
        lengths = () if shape is None else tuple(map(operator.index, shape if np.ndim(shape) else [shape]))
    except TypeError:
        lengths = (-1,)
    if min(lengths, default=0) < 0:
        raise ModelError(
            f"the shape of {name} must be a whole number or a tuple of them, not {shape!r}: "
            "dims= takes the name of a dimension"
        )
    return lengths


def _full_shape(name: str, d: Distribution, asked: Shape) -> Shape:
    batch = d.batch_shape
    event = d.shape[len(batch) :]
    if -1 in event:  # the last length given is its own
        if not asked:
            raise ModelError(f"{name} has a {type(d).__name__} of no set length: give it shape= or dims=")
        asked, event = asked[:-1], (asked[-1], *event[1:])
    if asked and not broadcasts(batch, asked):
        raise ModelError(
            f"{name} has the shape {asked + event}, but its {type(d).__name__} has the shape {d.shape}: "
            "make the parameters broadcast to it"
        )
    return (asked or batch) + event
