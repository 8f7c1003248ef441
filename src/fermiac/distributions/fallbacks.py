"""What can be worked out about a distribution from its attributes, its `logpdf` and its `sample` alone.

Only `support` and `discrete` are read by name: all other attributes are the user's to name.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from fermiac.distributions.numerics import Shape, Value, bisect, traced
from fermiac.errors import ModelError, TraceError
from fermiac.graph import asarray

_LAYOUT = "_core_ndims"
"""The attribute in which a mapped copy remembers the core axes of its parameters."""


def bounds(support: Any) -> tuple[Value, Value]:
    """A support with infinities in place of None."""
    lower, upper = (
        default if end is None else end if isinstance(end, float | int) else asarray(end)
        for end, default in zip(support, (-np.inf, np.inf), strict=True)
    )
    return lower, upper


def untraceable(d: Any, method: str) -> TraceError:
    """The error for a method that needs plain numbers."""
    return TraceError(
        f"{type(d).__name__}.{method} needs plain numbers, but got values that depend on latents"
    )


def _is_distribution(value: Any) -> bool:
    return hasattr(type(value), "map_parameters")


def _map_leaves(value: Any, f: Callable[[Value, int], Value]) -> Any:
    """Apply `f` to the arrays in an attribute. Plain scalars stay: they broadcast as they are."""
    if _is_distribution(value):
        return type(value).map_parameters(value, f)
    if isinstance(value, dict):
        return {key: _map_leaves(item, f) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map_leaves(item, f) for item in value)
    if not traced(value):
        if (
            np.isscalar(value)
            or not hasattr(value, "__array__")
            or np.asarray(value).dtype.kind not in "biuf"
        ):
            return value
        value = np.asarray(value)
    mapped = f(value, 0)
    return mapped if traced(mapped) else np.asarray(mapped)


def _map(d: Any, f: Callable[[Value, int], Value]) -> Any:
    mapped = copy.copy(d)
    vars(mapped).update({name: _map_leaves(value, f) for name, value in vars(d).items()})
    return mapped


def parameters(d: Any, mapper: Callable[..., Any] | None = None) -> list[tuple[Value, int]]:
    """Each array parameter with its number of core axes, in the order that `map_parameters` meets them."""
    found: list[tuple[Value, int]] = []

    def record(p: Value, core: int) -> Value:
        found.append((p, core))
        return p

    (mapper or type(d).map_parameters)(d, record)
    return found


def _leaves(d: Any) -> list[tuple[Value, int]]:
    return parameters(d, _map)


def traced_parameters(d: Any) -> list[Value]:
    """The traced values among the attributes of a distribution."""
    return [p for p, _ in parameters(d) if traced(p)]


def parts(d: Any) -> list[Any]:
    """The distributions among the attributes."""
    items = (
        item for value in vars(d).values() for item in (value if type(value) in (list, tuple) else [value])
    )
    return [item for item in items if _is_distribution(item)]


def batch_shape(d: Any) -> Shape:
    """The shape of the density at one point. An attribute may be a table, so theirs are a last resort."""
    if "_conditions" in vars(d):  # A built-in family knows its shape.
        return tuple(d.shape)
    if not hasattr(d, _LAYOUT):
        with np.errstate(all="ignore"), suppress(Exception):
            return np.broadcast_shapes(np.shape(d.logpdf(np.ones(()))), _bounds_shape(d))
    leaves = _leaves(d)
    cores = getattr(d, _LAYOUT, [core for _, core in leaves])
    shapes = (p.shape[: p.ndim - core] for (p, _), core in zip(leaves, cores, strict=True))
    return np.broadcast_shapes(_bounds_shape(d), *shapes)


def _bounds_shape(d: Any) -> Shape:
    return np.broadcast_shapes(*(np.shape(end) for end in bounds(d.support)))


def map_attributes(d: Any, f: Callable[[Value, int], Value]) -> Any:
    """A copy with `f` applied to each array attribute. One that does not fit the batch is all core axes."""
    cores = getattr(d, _LAYOUT, None)
    if cores is None:
        batch = batch_shape(d)
        cores = [core if _fits(p.shape[: p.ndim - core], batch) else p.ndim for p, core in _leaves(d)]
    remaining = iter(cores)
    mapped = _map(d, lambda p, _: f(p, next(remaining)))
    vars(mapped)[_LAYOUT] = cores  # also for a frozen dataclass
    return mapped


def _fits(shape: Shape, batch: Shape) -> bool:
    return len(shape) <= len(batch) and all(
        n in (1, m) for n, m in zip(shape[::-1], batch[::-1], strict=False)
    )


def select(d: Any, shape: Shape, index: Any) -> Any:
    """The distributions at an index into a batch of this shape, to which that of `d` broadcasts."""

    def take(p: Value, core: int) -> Value:
        if p.ndim == core:
            return p
        return np.broadcast_to(p, (*shape, *p.shape[p.ndim - core :]))[index]

    return type(d).map_parameters(d, take)


def elements(d: Any, shape: Shape) -> Iterator[tuple[Shape, Any]]:
    """Each index of the batch, with the scalar distribution there."""
    return ((index, select(d, shape, index)) for index in np.ndindex(shape))


def draw(d: Any, shape: Shape, rng: np.random.Generator) -> Value:
    """Draws from a `sample` that may take array parameters in either of two ways, or not at all."""
    count = int(np.prod(shape))
    if batch_shape(d) == ():
        values = np.asarray(d.sample(count, rng=rng))
        if values.shape != (count,):
            raise ModelError(
                f"{type(d).__name__}.sample({count}) must have shape ({count},), not {values.shape}"
            )
        return values.reshape(shape)
    if count > 3 and not any(core for _, core in parameters(d)):
        few, flat = (select(d, shape, np.unravel_index(np.arange(n), shape)) for n in (3, count))
        if _sample_shape(few, 2) == (2, 3):
            return np.reshape(flat.sample(1, rng=rng), shape)
        if _sample_shape(few, 3) == (3,):
            return np.reshape(flat.sample(count, rng=rng), shape)
    return np.reshape([draw(element, (), rng) for _, element in elements(d, shape)], shape)


def _sample_shape(d: Any, size: int) -> Shape | None:
    try:
        return tuple(np.shape(d.sample(size, rng=np.random.default_rng(0))))
    except (TypeError, ValueError, IndexError):
        return None


def quantile(d: Any, log_below: Value, log_above: Value, lower: Value, upper: Value) -> Value:
    """The least value within bounds that has this much of the mass at or below it, and the rest above."""
    # A discrete cdf is met exactly, so rounding must not push its quantile on to the next value.
    slack = 1e-12 if d.discrete else 0.0
    left = log_below < log_above

    def reached(x: Value) -> Value:
        from_left = left.any() and d.logcdf(x) >= log_below * (1 + slack)
        return np.where(left, from_left, left.all() or d.logsf(x) <= log_above * (1 - slack))

    shape = np.broadcast_shapes(left.shape, batch_shape(d), np.shape(lower), np.shape(upper))
    if d.discrete and np.all(np.isfinite(lower)):  # Counts are seldom far from their least value.
        ends = (np.minimum(lower + reach, upper) for reach in (3, 63, 2**16))
        upper = next((end for end in ends if reached(end).all()), upper)
    return bisect(reached, lower, upper, shape, d.discrete)
