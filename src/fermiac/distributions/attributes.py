"""A distribution's support, parameters, parts and shape, found from its attributes whatever their names.

Only `support` and `discrete` are read by name: all other attributes are the user's to name.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from fermiac.distributions.numerics import broadcast, traced
from fermiac.errors import TraceError
from fermiac.graph import Array, Node, Operand, Shape, asarray
from fermiac.graph.ops.views import broadcasts

_LAYOUT = "_core_ndims"
"""The attribute in which a mapped copy remembers the core axes of its parameters."""


def bounds(support: Any) -> tuple[Operand, Operand]:
    """A support with infinities in place of None."""
    lower, upper = support
    return _end(lower, -np.inf), _end(upper, np.inf)


def _end(end: Any, default: float) -> Operand:
    return default if end is None else end if isinstance(end, (float, int)) else asarray(end)


def known_bounds(support: Any) -> tuple[Operand, Operand]:
    """The same, with infinities also in place of ends that depend on latents."""
    lower, upper = bounds(support)
    return -np.inf if traced(lower) else lower, np.inf if traced(upper) else upper


def untraceable(d: Any, method: str) -> TraceError:
    """The error for a method that needs plain numbers."""
    return TraceError(
        f"{type(d).__name__}.{method} needs plain numbers, but got values that depend on latents"
    )


def _is_distribution(value: Any) -> bool:
    return hasattr(type(value), "map_parameters")


def _map_leaves(value: Any, f: Callable[[Array, int], Array]) -> Any:
    """Apply `f` to the arrays in an attribute. Plain scalars stay: they broadcast as they are."""
    if _is_distribution(value):
        return type(value).map_parameters(value, f)
    if isinstance(value, dict):
        return {key: _map_leaves(item, f) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_leaves(item, f) for item in value)
    if not traced(value):
        numeric = hasattr(value, "__array__") and np.asarray(value).dtype.kind in "biuf"
        if np.isscalar(value) or not numeric:
            return value
        value = np.asarray(value)
    mapped = f(value, 0)
    return mapped if traced(mapped) else np.asarray(mapped)


def _map(d: Any, f: Callable[[Array, int], Array]) -> Any:
    mapped = copy.copy(d)
    vars(mapped).update({name: _map_leaves(value, f) for name, value in vars(d).items()})
    return mapped


def parameters(d: Any, mapper: Callable[..., Any] | None = None) -> list[tuple[Array, int]]:
    """Each array parameter with its number of core axes, in the order that `map_parameters` meets them."""
    found: list[tuple[Array, int]] = []

    def record(p: Array, core: int) -> Array:
        found.append((p, core))
        return p

    (mapper or type(d).map_parameters)(d, record)
    return found


def traced_parameters(d: Any) -> list[Node]:
    """The traced values among the attributes of a distribution."""
    return [p for p, _ in parameters(d) if type(p) is Node]


def parts(d: Any) -> list[Any]:
    """The distributions among the attributes."""
    groups = (value if type(value) in (list, tuple) else [value] for value in vars(d).values())
    return [item for group in groups for item in group if _is_distribution(item)]


def probed_shape(d: Any) -> Shape:
    """The shape of a distribution: that of its density at one point, or failing that of its attributes."""
    if "_conditions" in vars(d):  # A built-in family knows its shape.
        return tuple(d.shape)
    ends = [np.shape(end) for end in bounds(d.support)]
    if not hasattr(d, _LAYOUT):
        with np.errstate(all="ignore"), suppress(Exception):
            return np.broadcast_shapes(np.shape(d.logpdf(np.ones(()))), *ends)
    leaves = parameters(d, _map)
    cores = getattr(d, _LAYOUT, [core for _, core in leaves])
    shapes = (p.shape[: p.ndim - core] for (p, _), core in zip(leaves, cores, strict=True))
    return np.broadcast_shapes(*ends, *shapes)


def map_attributes(d: Any, f: Callable[[Array, int], Array]) -> Any:
    """A copy with `f` applied to each array attribute. One that does not broadcast has no batch axes."""
    if (cores := getattr(d, _LAYOUT, None)) is None:
        batch, leaves = probed_shape(d), parameters(d, _map)
        cores = [core if broadcasts(p.shape[: p.ndim - core], batch) else p.ndim for p, core in leaves]
    remaining = iter(cores)
    mapped = _map(d, lambda p, _: f(p, next(remaining)))
    vars(mapped)[_LAYOUT] = cores  # also for a frozen dataclass
    return mapped


def select(d: Any, shape: Shape, index: Any) -> Any:
    """The distributions at an index into a batch of this shape, to which that of `d` broadcasts."""

    def take(p: Array, core: int) -> Array:
        if p.ndim == core:
            return p
        return broadcast(p, (*shape, *p.shape[p.ndim - core :]))[index]

    return type(d).map_parameters(d, take)


def recompute_where(
    values: Array, doubtful: Array, function: Callable[..., Array], d: Any, *arrays: Operand
) -> Array:
    """Overwrite the doubtful `values` by `function(d, *arrays)`, called on just those elements."""
    if not np.count_nonzero(doubtful):
        return values
    values = np.asarray(values)
    mask, *whole = (np.broadcast_to(x, values.shape) for x in (doubtful, *arrays))
    part = select(d, mask.shape, mask) if probed_shape(d) else d
    values[mask] = function(part, *(x[mask] for x in whole))
    return values


def elements(d: Any, shape: Shape) -> Iterator[tuple[Shape, Any]]:
    """Each index of the batch, with the scalar distribution there."""
    return ((index, select(d, shape, index)) for index in np.ndindex(shape))
