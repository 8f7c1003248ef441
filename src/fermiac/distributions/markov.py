"""Series in which each element's distribution follows from the elements before it."""

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fermiac.distributions import fallbacks
from fermiac.distributions.base import Distribution, ParameterMap
from fermiac.distributions.composite import Composite, nested
from fermiac.distributions.custom import adopt
from fermiac.distributions.numerics import Shape, Value, all_of, always, at_least, spread, traced
from fermiac.distributions.transforms import FirstAndRest, Identity, Transform, interval
from fermiac.errors import ModelError
from fermiac.graph import (
    Node,
    as_node,
    depends,
    evaluate,
    scan,
    substitute,
    toposort,
    variable,
    variables,
    vmap,
)
from fermiac.graph.recurrence import trace_step
from fermiac.graph.traverse import dependents

Step = Callable[[Any, Any], tuple[Any, Distribution]]


class Rule(NamedTuple):
    """A step function as a closed graph, in which variables stand for everything that it reads."""

    previous: Node
    carries: list[Node]
    captured: list[Node]
    starts: list[Node]
    next_carries: list[Node]
    template: Distribution
    """The distribution that the step returns."""
    parameters: list[Node]
    """The template's traced parameters, in the order that `map_parameters` meets them."""

    def distribution(self, values: Sequence[Value], batch_ndim: int, leading: int) -> Distribution:
        """The template with these parameters, whose `leading` extra axes go before an element's axes."""
        remaining = iter(values)

        def replace(p: Value, core: int) -> Value:
            if not isinstance(p, Node):
                return p
            value = next(remaining)
            return np.reshape(value, (*value.shape[:leading], *at_least(p, batch_ndim + core).shape))

        return self.template.map_parameters(replace)


def _trace(first: Distribution, step: Step, carry: Any) -> tuple[Rule, list[Node]]:
    """The rule, and the traced values that `step` closes over."""

    def checked(carry: Any, previous: Node) -> tuple[Any, Distribution]:
        returned = step(carry, previous)
        if not isinstance(returned, tuple) or len(returned) != 2:
            raise ModelError("the step of Markov must return (carry, distribution)")
        return returned[0], adopt(returned[1], "the step of Markov")

    element = first.shape
    if -1 in element:
        raise ModelError(f"Markov: the first element needs a fixed shape, which {first!r} does not have")
    for _ in range(2):  # The step may widen a scalar first element.
        previous = variable(element, "int" if first.discrete else "real")
        carried, template = trace_step(checked, carry, previous)
        if -1 not in template.shape:
            element = np.broadcast_shapes(element, template.shape)
        if element == previous.shape:
            break
    if element != previous.shape or template.discrete != first.discrete or -1 in template.shape:
        raise ModelError(f"Markov: the step gives {template!r}, whose values differ in kind from {first!r}")
    carries, starts, next_carries = ([triple[i] for triple in carried] for i in range(3))
    outputs = starts + next_carries + fallbacks.traced_parameters(template)
    order = toposort(outputs)
    moving, unknown = dependents(order, [previous, *carries]), dependents(order, variables(outputs))
    edge = [arg for node in order if node in moving for arg in node.args] + outputs
    free = [node for node in dict.fromkeys(edge) if node in unknown and node not in moving]
    captured = [variable(node.shape, node.kind) for node in free]
    closed, n = substitute(outputs, dict(zip(free, captured, strict=True))), len(carries)
    return Rule(previous, carries, captured, closed[:n], closed[n : 2 * n], template, closed[2 * n :]), free


def _bound(outputs: list[Node], inputs: dict[Node, Value], batch: Shape) -> list[Value]:
    """The outputs at inputs that may have leading batch axes. Each result has as many, some of length 1."""
    size = math.prod(batch)
    wide = {
        v: as_node(spread(x, (*batch, *v.shape))).reshape(size, *v.shape)
        for v, x in inputs.items()
        if x.ndim > v.ndim
    }
    results = [
        vmap([out], wide, size)[0].reshape((*batch, *out.shape))
        if depends(out, wide)
        else at_least(out, len(batch) + out.ndim)
        for out in outputs
    ]
    results = substitute(results, {v: as_node(x) for v, x in inputs.items() if v not in wide})
    return [node if variables([node]) else evaluate([node], {})[0] for node in results]


class Markov(Composite):
    """A series: its first element follows `first`, and `step(carry, previous) -> (carry, d)` gives the rest.

    Time is the axis before those of one element, and its length comes from the value or from `shape=`.
    """

    def __init__(self, first: Distribution, step: Step, carry: Any = ()) -> None:
        self.first = adopt(first, "Markov")
        self._rule, self.captured = _trace(self.first, step, carry)
        self._element = self._rule.previous.shape
        self._bind()

    def _prepare(self) -> None:
        first, template, pairs = (
            self.first,
            self._rule.template,
            zip(self._rule.captured, self.captured, strict=True),
        )
        batches = [x.shape[: x.ndim - v.ndim] for v, x in pairs] + [
            first.shape[: -len(self._element) or None]
        ]
        self.shape = (*np.broadcast_shapes(*batches), -1, *self._element)
        self.event_ndim, self.discrete = 1 + len(self._element), first.discrete
        self.proper, self.normalised = (
            first.proper and template.proper,
            first.normalised and template.normalised,
        )
        self.has_atoms = first.has_atoms or template.has_atoms
        lows, highs = zip(first.support, template.support, strict=True)
        lower = -np.inf if traced(*lows) else min(map(np.min, lows))
        self.support = (lower, np.inf if traced(*highs) else max(map(np.max, highs)))

    def map_parameters(self, f: ParameterMap) -> Self:
        mapped = copy.copy(self)
        mapped.first = nested(self.first, f, len(self._element) - self.first.event_ndim)
        mapped.captured = [f(x, v.ndim) for v, x in zip(self._rule.captured, self.captured, strict=True)]
        mapped._bind()
        return mapped

    def conditions(self) -> list[Value]:
        return self.first.conditions()

    def _split(self, series: Value) -> tuple[Value, Value, Value]:
        """The first element, all but the last, and all but the first."""
        element = (slice(None),) * len(self._element)
        return (
            series[(..., 0, *element)],
            series[(..., slice(-1), *element)],
            series[(..., slice(1, None), *element)],
        )

    def conditionals(self, series: Value) -> Distribution:
        """The distribution of each element after the first, given those before it."""
        rule, past = self._rule, self._split(series)[1]
        split = past.ndim - self.event_ndim
        batch, rows = (
            np.broadcast_shapes(self.batch_shape, past.shape[:split]),
            variable(past.shape[split:], rule.previous.kind),
        )
        inputs, n = [*rule.carries, rule.previous], len(rule.carries)

        def step(carry: tuple[Node, ...], previous: Node) -> tuple[tuple[Node, ...], tuple[Node, ...]]:
            new = substitute(
                rule.next_carries + rule.parameters, dict(zip(inputs, (*carry, previous), strict=True))
            )
            return tuple(new[:n]), tuple(new[n:])

        stacked = scan(step, tuple(rule.starts), rows)[1]
        outputs = [
            as_node(each) if depends(p, inputs) else p[None]
            for p, each in zip(rule.parameters, stacked, strict=True)
        ]
        values = _bound(outputs, {rows: past, **dict(zip(rule.captured, self.captured, strict=True))}, batch)
        return rule.distribution(values, len(self._element) - rule.template.event_ndim, len(batch) + 1)

    def _over(
        self, reduce: Callable[..., Value], values: Value, d: Distribution, x: Value, axes: int
    ) -> Value:
        """Reduce one value per batch element of `d` at `x` over the last `axes` axes of `x`."""
        values = spread(values, x.shape[: x.ndim - d.event_ndim])
        return reduce(values, axis=tuple(range(d.event_ndim - axes, 0)))

    def contains(self, x: Value) -> Value:
        start, _, rest = self._split(x)
        inside = self._over(np.all, self.first.contains(start), self.first, start, self.event_ndim - 1)
        if not rest.size:
            return inside
        later = self.conditionals(x)
        return inside & self._over(np.all, later.contains(rest), later, rest, self.event_ndim)

    def log_density(self, x: Value) -> Value:
        start, _, rest = self._split(x)
        log_p = self._over(np.sum, self.first.log_density(start), self.first, start, self.event_ndim - 1)
        if not rest.size:
            return log_p
        # The step's parameters and bounds follow from the series, so they can only be checked here.
        later = self.conditionals(x)
        log_p = log_p + self._over(np.sum, later.log_density(rest), later, rest, self.event_ndim)
        valid = all_of(*map(np.all, later.conditions()))
        if traced(*self._rule.template.support):
            valid = all_of(valid, self._over(np.all, later.contains(rest), later, rest, self.event_ndim))
        return log_p if always(valid) else np.where(valid, log_p, -np.inf)

    def _transform(self) -> Transform:
        series = variable((2, *self._element))
        later = self.conditionals(series)
        ends = [
            limit if depends(end, series) else end
            for end, limit in zip(later.support, (-np.inf, np.inf), strict=True)
        ]
        rest = interval(*ends) if any(depends(end, series) for end in later.support) else later.transform
        first = self.first.transform
        if isinstance(first, Identity) and isinstance(rest, Identity):
            return rest
        if first.free_shape(self._element) != rest.free_shape(self._element):
            first = interval(*self.first.support)
            rest = interval(*ends)
        return FirstAndRest(first, rest, self._element)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Value:
        return self.fill(np.full(shape, np.nan), rng)

    def fill(self, series: Value, rng: np.random.Generator) -> Value:
        """The series with each NaN drawn given the elements before it: a forecast, if the NaN come last."""
        rule, time = self._rule, series.ndim - self.event_ndim
        batch, size = series.shape[:time], math.prod(series.shape[:time])
        known = np.moveaxis(series, time, 0)
        wide = {v: variable((size, *v.shape), v.kind) for v in [rule.previous, *rule.carries, *rule.captured]}
        starts, advance = (
            vmap(outputs, wide, size) for outputs in (rule.starts, rule.next_carries + rule.parameters)
        )
        state = {
            wide[v]: spread(x, (*batch, *v.shape)).reshape(wide[v].shape)
            for v, x in zip(rule.captured, self.captured, strict=True)
        }
        carries, d, drawn = evaluate(starts, state), self.first, list[Value]()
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
        return np.stack(drawn, axis=time)

    def _arguments(self) -> list[str]:
        return [repr(self.first), f"step={self._rule.template!r}"]
