"""Series in which each element's distribution follows from the elements before it."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fermiac.distributions import attributes
from fermiac.distributions.base import Distribution, ParameterMap
from fermiac.distributions.composite import Composite, nested
from fermiac.distributions.custom import adopt
from fermiac.distributions.domains import within
from fermiac.distributions.families.markov_step import Step, apply_batched, trace_transition
from fermiac.distributions.numerics import (
    all_of,
    all_over,
    always,
    broadcast,
    last_axes,
    traced,
    tracing,
)
from fermiac.distributions.transforms import FirstAndRest, Identity, Transform, interval
from fermiac.graph import Array, Node, Shape, as_node, depends, evaluate, scan, substitute, variable, vmap
from fermiac.graph.ops.recurrence import recur


class Markov(Composite):
    """A series: its first element follows `first`, and `step(carry, previous) -> (carry, d)` gives the rest.

    Time is the axis before those of one element, and its length comes from the value or from `shape=`.
    """

    def __init__(self, first: Distribution, step: Step, carry: Any = ()) -> None:
        self.first, self._step, self._carry = adopt(first, "Markov"), step, carry
        self._rule, captured = trace_transition(self.first, step, carry)
        self.captured = list[Array](captured)
        self._element = self._rule.previous.shape
        self._bind()

    def __reduce__(self) -> tuple[Any, ...]:
        """A graph cannot be pickled, so the step is traced again."""
        if self.captured:
            raise attributes.untraceable(self, "__reduce__")
        return type(self), (self.first, self._step, self._carry)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def _prepare(self) -> None:
        first, template = self.first, self.template
        batches = [x.shape[: x.ndim - v.ndim] for v, x in self._inputs().items()]
        batch = np.broadcast_shapes(first.shape[: -len(self._element) or None], *batches)
        self.shape = (*batch, -1, *self._element)
        self.event_ndim, self.discrete = 1 + len(self._element), first.discrete
        self.proper = first.proper and template.proper
        self.normalised = first.normalised and template.normalised
        self.has_atoms = first.has_atoms or template.has_atoms
        lows, highs = zip(
            attributes.known_bounds(first.support), attributes.known_bounds(template.support), strict=True
        )
        self.support = (min(map(np.min, lows)), max(map(np.max, highs)))

    @property
    def template(self) -> Distribution:
        """The distribution that the step returns, with traced parameters that stand for any step's."""
        return self._rule.template

    def _inputs(self) -> dict[Node, Array]:
        """The value for each variable that stands for something the step closes over."""
        return dict(zip(self._rule.captured, self.captured, strict=True))

    def map_parameters(self, f: ParameterMap) -> Self:
        mapped = copy.copy(self)
        mapped.first = nested(self.first, f, len(self._element) - self.first.event_ndim)
        mapped.captured = [f(x, v.ndim) for v, x in self._inputs().items()]
        mapped._bind()
        return mapped

    def conditions(self) -> list[Array]:
        return self.first.conditions()

    def _split(self, series: Array) -> tuple[Array, Array, Array]:
        """The first element, all but the last, and all but the first."""
        element = (slice(None),) * len(self._element)
        keys: list[Any] = [(..., steps, *element) for steps in (0, slice(-1), slice(1, None))]
        return series[keys[0]], series[keys[1]], series[keys[2]]

    def conditionals(self, series: Array) -> Distribution:
        """The distribution of each element after the first, given those before it."""
        rule, past = self._rule, self._split(series)[1]
        split = past.ndim - self.event_ndim
        batch = np.broadcast_shapes(self.batch_shape, past.shape[:split])
        rows = variable(past.shape[split:], rule.previous.kind)
        inputs, n = [*rule.carries, rule.previous], len(rule.carries)

        def step(carry: tuple[Node, ...], previous: Node) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
            given = dict(zip(inputs, (*carry, previous), strict=True))
            new = substitute(rule.next_carries + rule.parameters, given)
            return tuple(new[:n]), tuple(new[n:])

        stacked = scan(step, tuple(rule.starts), rows)[1]
        outputs = [
            as_node(each) if depends(p, inputs) else p[None]
            for p, each in zip(rule.parameters, stacked, strict=True)
        ]
        values = apply_batched(outputs, {rows: past, **self._inputs()}, batch)
        return rule.distribution(values, len(self._element) - rule.template.event_ndim, len(batch) + 1)

    def _over(
        self, reduce: Callable[..., Array], values: Array, d: Distribution, x: Array, axes: int
    ) -> Array:
        """Reduce one value per batch element of `d` at `x` over the last `axes` axes of `x`."""
        values = broadcast(values, x.shape[: x.ndim - d.event_ndim])
        return reduce(values, axis=last_axes(axes - d.event_ndim))

    def contains(self, x: Array) -> Array:
        """Bounds that follow from the series are left to `log_density`."""
        if not x.size:
            return np.ones(x.shape[: -self.event_ndim], bool)
        start, _, rest = self._split(x)
        first = self._over(np.all, self.first.contains(start), self.first, start, self.event_ndim - 1)
        later = broadcast(
            within(rest, *attributes.known_bounds(self.template.support), self.discrete), rest.shape
        )
        return first & later.all(axis=last_axes(self.event_ndim))

    def has_atom_at(self, x: Array) -> Array:
        (start, _, rest), time = self._split(x), -self.event_ndim
        first = np.expand_dims(self.first.has_atom_at(start), time)
        return np.concatenate([first, self.template.has_atom_at(rest)], time)

    def log_density(self, x: Array) -> Array:
        if not x.size:
            return np.zeros(x.shape[: -self.event_ndim])
        if traced(x, *attributes.traced_parameters(self)) or (inside := self.contains(x)).all():
            return self._log_density(x)
        # The step may make no sense of a series that is outside the support.
        batch = np.broadcast_shapes(inside.shape, self.batch_shape)
        inside, log_p = broadcast(inside, batch), np.full(batch, -np.inf)
        if inside.any():
            series = broadcast(x, (*batch, *x.shape[-self.event_ndim :]))[inside]
            log_p[inside] = attributes.select(self, batch, inside)._log_density(series)
        return log_p

    def _log_density(self, x: Array) -> Array:
        (start, _, rest), template = self._split(x), self.template
        log_p = self._over(np.sum, self.first.log_density(start), self.first, start, self.event_ndim - 1)
        if not rest.size:
            return log_p
        later = self.conditionals(x)
        log_p = log_p + self._over(np.sum, later.log_density(rest), later, rest, self.event_ndim)
        valid = all_of(*map(all_over, later.conditions()))
        if traced(*template.support) or template.event_ndim or attributes.parts(template):
            valid = all_of(valid, self._over(np.all, later.contains(rest), later, rest, self.event_ndim))
        return log_p if always(valid) else np.where(valid, log_p, -np.inf)

    def _transform(self) -> Transform:
        series = variable((2, *self._element))
        later = self.conditionals(series)
        if any(depends(end, series) for end in later.support):
            return Stepwise(self)
        first, rest = self.first.transform, later.transform
        if isinstance(first, Identity) and isinstance(rest, Identity):
            return rest
        if first.free_shape(self._element) != rest.free_shape(self._element):
            first, rest = interval(*self.first.support), interval(*later.support)
        return FirstAndRest(first, rest, self._element)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        if tracing(rng):
            return self._traced_draw(shape, rng)
        if traced(*self.captured):
            raise attributes.untraceable(self, "sample")
        return self.fill(np.full(shape, np.nan), rng)

    def _traced_draw(self, shape: Shape, noise: Any) -> Array:
        """The steps of `fill` as one recurrence."""
        rule, time, each, inputs = self._rule, len(shape) - self.event_ndim, noise.step(), self._inputs()
        size, steps = math.prod(shape[:time]), shape[time] - 1
        if not steps:
            raise attributes.untraceable(self, "sample")
        wide = {v: variable((size, *v.shape), v.kind) for v in [rule.previous, *rule.carries]}
        fixed = {
            v: broadcast(x, (*shape[:time], *v.shape)).reshape(size, *v.shape) for v, x in inputs.items()
        }
        given, n = wide | {v: as_node(x) for v, x in fixed.items()}, len(rule.carries)
        first = self.first.draw((*shape[:time], *self._element), noise).reshape(size, *self._element)
        new = vmap(rule.next_carries + rule.parameters, given, size)
        d = rule.distribution(new[n:], len(self._element) - rule.template.event_ndim, 1)
        starts, results = [first, *vmap(rule.starts, given, size)], [d.draw(first.shape, each), *new[:n]]
        triples = list(zip(wide.values(), map(as_node, starts), map(as_node, results), strict=True))
        return recur(triples, noise.starts(each, steps), steps)[0].swapaxes(0, 1).reshape(shape)

    def fill(self, series: Array, rng: np.random.Generator) -> Array:
        """The series with each NaN drawn given the elements before it: a forecast, if the NaN come last."""
        rule, time = self._rule, series.ndim - self.event_ndim
        batch, size = series.shape[:time], math.prod(series.shape[:time])
        known = np.moveaxis(np.asarray(series), time, 0)
        wide = {v: variable((size, *v.shape), v.kind) for v in [rule.previous, *rule.carries, *rule.captured]}
        starts, advance = vmap(rule.starts, wide, size), vmap(rule.next_carries + rule.parameters, wide, size)
        state = {
            wide[v]: broadcast(x, (*batch, *v.shape)).reshape(wide[v].shape)
            for v, x in self._inputs().items()
        }
        carries, d, drawn = evaluate(starts, state), self.first, list[Array]()
        for given in known:
            if drawn:
                state[wide[rule.previous]] = drawn[-1].reshape(size, *self._element)
                state.update(zip((wide[v] for v in rule.carries), carries, strict=True))
                values = evaluate(advance, state)
                carries, parameters = values[: len(carries)], values[len(carries) :]
                parameters = [p.reshape((*batch, *p.shape[1:])) for p in parameters]
                d = rule.distribution(parameters, len(self._element) - rule.template.event_ndim, len(batch))
            gaps = np.isnan(given)
            drawn.append(np.where(gaps, d.draw(given.shape, rng), given) if gaps.any() else np.asarray(given))
        return np.stack(drawn, axis=time) if drawn else series

    def _arguments(self) -> list[str]:
        return [repr(self.first), f"step={self.template!r}"]


@dataclass(frozen=True, eq=False)
class Stepwise(Transform):
    """A series whose bounds follow from its past: each element is mapped once those before it are known."""

    d: Markov

    def forward(self, u: Array) -> tuple[Array, Array]:
        d, rule, time = self.d, self.d._rule, u.ndim - self.d.event_ndim
        if not u.size:
            return u, u
        (first, _, rest), n = d._split(u), len(rule.carries)
        first, first_slope = interval(*d.first.support).forward(first)
        start, rows = variable(d._element), variable(rest.shape[time:])

        def step(state: tuple[Node, ...], row: Node) -> tuple[tuple[Node, ...], tuple[Node, Node]]:
            given = dict(zip([*rule.carries, rule.previous], state, strict=True))
            new = substitute(rule.next_carries + rule.parameters, given)
            ends = rule.distribution(new[n:], row.ndim - rule.template.event_ndim, 0).support
            x, log_slope = interval(*ends).forward(row)
            return (*new[:n], as_node(x)), (as_node(x), as_node(broadcast(log_slope, x.shape)))

        outputs = list(scan(step, (*rule.starts, start), rows)[1])
        later, slopes = apply_batched(outputs, {start: first, rows: rest, **d._inputs()}, u.shape[:time])
        series = np.concatenate([np.expand_dims(first, time), later], time)
        return series, np.sum(first_slope) + np.sum(slopes)

    def inverse(self, x: Array) -> Array:
        if not x.size:
            return x
        (first, _, rest), time = self.d._split(x), x.ndim - self.d.event_ndim
        start = np.expand_dims(interval(*self.d.first.support).inverse(first), time)
        later = interval(*self.d.conditionals(x).support).inverse(rest) if rest.size else rest
        return np.concatenate([start, later], time)
