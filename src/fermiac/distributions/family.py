"""The base of the built-in distributions: named parameters that are checked, broadcast and replaced."""

import copy
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from fermiac.distributions import attributes, quantiles
from fermiac.distributions.base import Distribution, ParameterMap, derived, overrides, result
from fermiac.distributions.domains import Domain, within
from fermiac.distributions.numerics import (
    TRUE,
    all_of,
    all_over,
    always,
    broadcast,
    last_axes,
    scalar,
    strictly_inside,
    traced,
    tracing,
)
from fermiac.errors import ModelError, ParameterError, guided
from fermiac.graph import Array, ArrayLike, Node, Operand, Shape, asarray
from fermiac.graph.conversion import is_frozen
from fermiac.graph.listener import LISTENER
from fermiac.graph.ops.special import log1mexp
from fermiac.graph.special_functions.scipy_backend import with_scipy

Function = Callable[[Array], Array]


class Family(Distribution):
    """A distribution with named parameters.

    A subclass lists their `domains`, calls `_bind`, and writes `log_density`, `_draw` and `_moments`.
    One of single numbers adds `_logsf`, `_logcdf` if the complement would lose digits, and `_ppf` if that has
    a closed form. The first two see only values from the lower end of the support to just below the upper.
    """

    domains: ClassVar[Mapping[str, Domain]] = {}
    parameters: dict[str, Array]
    told_by_parameters = True
    """False if it holds data besides, such as a graph."""
    _complement_near_one = False
    """Whether to take a plain probability near 1 as the complement of the other tail, for its digits."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__init__" in vars(cls):
            cls.__init__ = guided(cls.__init__)  # type: ignore[method-assign]
        if overrides(cls, "logpdf"):  # The formulas of the parent describe another density.
            for name in "cdf", "logcdf", "logsf", "_ppf", "mean", "sd", "draw":
                if not overrides(cls, "sample" if name == "draw" else name):
                    setattr(cls, name, vars(Distribution)[name])

    def _bind(self, **values: ArrayLike) -> None:
        self._conditions: list[Array] = []
        batches, checked = {}, {}
        for name, value in values.items():
            checked[name] = vars(self)[name] = p = self._checked(name, value)
            if p.ndim:
                batches[name] = p.shape[: p.ndim - self.domains[name].ndim]
        self.parameters, self.shape = checked, self._broadcast(batches) if batches else ()
        self._prepare()

    def _prepare(self) -> None:
        """Check the parameters against each other, and set whatever follows from them."""

    def _checked(self, name: str, value: Any) -> Array:
        domain = self.domains[name]
        if type(value) in (float, np.float64, int) and not domain.ndim and domain.holds(p := scalar(value)):
            return p
        rule = f"{type(self).__name__}: {name} must be {domain.text}"
        if isinstance(value, Distribution):
            raise ModelError(f"{rule}, not {value!r}: declare it with fm.latent and pass the result")
        if value is None or isinstance(value, str):
            raise ModelError(f"{rule}, not {value!r}")
        try:
            p = asarray(value)
        except (TypeError, ValueError) as error:
            raise ModelError(f"{rule}: {error}") from error
        core = p.shape[-domain.ndim :]
        if domain.ndim and (len(core) < domain.ndim or (domain.square and core[0] != core[-1]) or 0 in core):
            raise ModelError(f"{rule}, but has shape {p.shape}")
        self._require(domain.test(p), f"{name} must be {domain.text}", p)
        if not (isinstance(p, Node) or "parameters" in vars(self) or is_frozen(p)):
            p = p.copy()  # The caller may go on to change the array that it passed.
            p.flags.writeable = False
        return p

    def _require(self, holds: Array, rule: str, *values: Array) -> None:
        """Raise now if the condition is plain and false; keep it for the sampler if it is traced."""
        if traced(holds):
            self._conditions.append(holds)
        elif not always(holds):
            if LISTENER.get().defers_checks:
                return self._conditions.append(holds)
            index = tuple(np.argwhere(~holds)[0].tolist())
            found = (p[index] if len(values) == 1 else broadcast(p, holds.shape)[index] for p in values)
            shown = " and ".join(map(_brief, found))
            place = f" at index {', '.join(map(str, index))}" if index else ""
            raise ParameterError(f"{type(self).__name__}: {rule}, but got {shown}{place}")

    def _broadcast(self, shapes: Mapping[str, Shape]) -> Shape:
        try:
            return np.broadcast_shapes(*shapes.values())
        except ValueError:
            listed = ", ".join(f"{name} has {shape}" for name, shape in shapes.items() if shape)
            raise ModelError(f"{type(self).__name__}: the shapes do not broadcast: {listed}") from None

    def _bind_one_of(self, choices: Mapping[str, ArrayLike | None], **values: ArrayLike) -> None:
        given = {name: value for name, value in choices.items() if value is not None}
        if len(given) != 1:
            raise ModelError(f"{type(self).__name__} takes exactly one of {' and '.join(choices)}")
        self._bind(**values, **given)

    def map_parameters(self, f: ParameterMap) -> Self:
        mapped = copy.copy(self)
        mapped._map_parts(f)
        values = {name: f(p, self.domains[name].ndim) for name, p in self.parameters.items()}
        before, after = vars(self) | self.parameters, vars(mapped) | values
        # Listing the parameters changes none, and need not check them again.
        if any(x is not before.get(name) for name, x in after.items()):
            mapped._bind(**values)
        return mapped

    def _map_parts(self, f: ParameterMap) -> None:
        """Replace the distributions that this one is built from, in place."""

    def conditions(self) -> list[Array]:
        return list(self._conditions)

    def contains(self, x: Array) -> Array:
        inside, shape = within(x, *self.support, self.discrete), np.shape(x)
        if not self.event_ndim or inside is TRUE:
            return broadcast(inside, shape[: len(shape) - self.event_ndim])
        return all_over(broadcast(inside, shape), last_axes(self.event_ndim))

    def _value(self, x: ArrayLike) -> Array:
        """An argument as an array whose shape suits this distribution."""
        x = asarray(x)
        if not self.shape:
            return x if x.ndim or traced(x) else x[()]
        split, batch = x.ndim - self.event_ndim, self.batch_shape
        event, free = self.shape[len(batch) :], self.shape.count(-1)
        if split < 0 or event[free:] != x.shape[split + free :] or 0 in x.shape[split:]:
            raise ModelError(
                f"{type(self).__name__} has shape {self.shape}, but the value has shape {x.shape}"
            )
        if batch:
            self._broadcast({"the distribution": batch, "the value": x.shape[:split]})
        return x

    def is_plain(self) -> bool:
        return not traced(*self.parameters.values())

    def logpdf(self, x: ArrayLike) -> Array:
        d = self.for_shape(asarray(x).shape) if self.event_ndim else self
        return d._evaluate(d._logpdf, x)

    def _evaluate(self, function: Function, x: ArrayLike) -> Array:
        x = self._value(x)
        values = with_scipy(not traced(x) and self.is_plain(), function, x)
        LISTENER.get().on_density(self, x, values)
        return values

    def _logpdf(self, x: Array) -> Array:
        valid = all_of(self.contains(x), *map(self._per_element, self.conditions()))
        log_p = self.log_density(x)
        if not always(valid):
            log_p = self._keep_nan(x, np.where(valid, log_p, -np.inf))
        return result(broadcast(broadcast(log_p, self.batch_shape), x.shape[: x.ndim - self.event_ndim]))

    def _per_element(self, condition: Array) -> Array:
        """A condition that broadcasts against the batch. One with core axes rejects the whole batch."""
        simple = not any(domain.ndim for domain in self.domains.values()) and not attributes.parts(self)
        return condition if simple else all_over(condition)

    def cdf(self, x: ArrayLike) -> Array:
        return self._evaluate(lambda x: np.exp(self._log_tail(x, False)), x)

    def logcdf(self, x: ArrayLike) -> Array:
        return self._evaluate(lambda x: self._log_tail(x, False), x)

    def logsf(self, x: ArrayLike) -> Array:
        return self._evaluate(lambda x: self._log_tail(x, True), x)

    def _log_tail(self, x: Array, above: bool) -> Array:
        x = np.floor(x) if self.discrete else x
        lower, upper = self.support
        too_low = (x < lower) | (x == -np.inf) if self.discrete or self.has_atoms else x <= lower
        log_p, inside = self._logsf(x) if above else self._logcdf(x), ~too_low & (x < upper)
        if self._complement_near_one and not traced(x) and self.is_plain():
            log_p = result(broadcast(log_p, np.broadcast_shapes(self.shape, x.shape)))
            log_p = attributes.recompute_where(
                log_p, inside & (log_p > -1e-3), partial(_complement, above), self, x
            )
        if traced(log_p) or not always(inside & (log_p <= 0)):
            low, high = (0.0, -np.inf) if above else (-np.inf, 0.0)
            log_p = np.where(too_low, low, np.where(x >= upper, high, np.where(log_p > 0, 0.0, log_p)))
            log_p = self._keep_nan(x, log_p)
        return result(broadcast(broadcast(log_p, self.shape), x.shape))

    def _keep_nan(self, x: Array, log_p: Array) -> Array:
        if traced(x):
            return log_p
        return np.where(np.isnan(x).any(axis=last_axes(self.event_ndim)), np.nan, log_p)

    def _logcdf(self, x: Array) -> Array:
        return log1mexp(self._logsf(x))

    def _logsf(self, x: Array) -> Array:
        raise ModelError(f"{type(self).__name__} has no cdf: only proper distributions of single numbers do")

    @np.errstate(all="ignore")
    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        if traced(*self.parameters.values()) and not tracing(rng):
            raise attributes.untraceable(self, "sample")
        values = self._draw(shape, rng)
        values = values if traced(values) else np.asarray(values)
        if self.discrete:
            values = np.minimum(values, 2**62) if values.dtype == float else values
            return values.astype(np.int64) if traced(values) else np.asarray(values, np.int64)
        if self.has_atoms or self.event_ndim:
            return values
        # A draw that rounds onto an end of the support could not be transformed, or serve as a scale.
        return strictly_inside(values, *self.support)

    def _ppf(self, q: Array) -> Array:
        return quantiles.invert_cdf(self, q, start=np.nan if attributes.parts(self) else self._moments()[0])

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return self._ppf(rng.random(shape))

    def _moments(self) -> tuple[Operand, Operand]:
        """The mean and the standard deviation."""
        raise NotImplementedError

    @derived
    def mean(self) -> Array:
        return result(broadcast(asarray(with_scipy(self.is_plain(), self._moments)[0]), self.shape))

    @derived
    def sd(self) -> Array:
        return result(broadcast(asarray(with_scipy(self.is_plain(), self._moments)[1]), self.shape))

    def _arguments(self) -> list[str]:
        return [f"{name}={_brief(p)}" for name, p in self.parameters.items()]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(self._arguments())})"


def _complement(above: bool, d: Family, x: Array) -> Array:
    return log1mexp(d._logcdf(x) if above else d._logsf(x))


def _brief(p: Array) -> str:
    if traced(p):
        return f"<traced {p.shape}>"
    text = np.array2string(
        np.asarray(p), separator=", ", threshold=9, edgeitems=2, formatter={"all": "{:.7g}".format}
    )
    return " ".join(text.split())
