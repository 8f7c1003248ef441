"""The handlers that run a model on plain numbers, beside its trace."""

import copy
import functools
import itertools
import math
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fermiac.distributions import Distribution, Markov
from fermiac.distributions.attributes import known_bounds, parameters, parts
from fermiac.distributions.custom import adopt
from fermiac.distributions.families.real import LocationScale
from fermiac.distributions.family import Family
from fermiac.distributions.numerics import always
from fermiac.distributions.transforms import interval
from fermiac.errors import ModelError
from fermiac.graph import Array, Node, Shape, as_node, asarray, evaluate, vmap
from fermiac.graph.control_flow import leaves, like
from fermiac.models.tracing import loops, observations
from fermiac.models.tracing.handlers import Handler, users_line
from fermiac.models.tracing.labels import encode, row_labels
from fermiac.models.tracing.positional import axes_of, labelled, meet, own_axes
from fermiac.models.tracing.snapshots import same, state_of
from fermiac.models.tracing.trace import Role, Site
from fermiac.models.tracing.tracer import Tracer
from fermiac.solvers import Problem

# The steps that run in Python, unless they change Python's state. A step of Markov builds a distribution.
_SCAN_STEPS, _MARKOV_STEPS = 256, 8


class Pair(NamedTuple):
    """A value that a statement got in the trace and in the plain run."""

    name: str
    line: tuple[str, int] | None
    traced: Any
    plain: Any
    in_step: bool = False


class Departure(ModelError):
    """The plain run makes other statements than the trace holds."""


class PlainRun(Handler):
    """Gives each latent a value, of about the size `scale` unless it is `given`, and collects `pairs`."""

    defers_checks = True  # the values are arbitrary, and may make a parameter invalid

    def __init__(self, tracer: Tracer, scale: float, given: Mapping[str, Any], uncoded: str) -> None:
        """The dimension `uncoded`, if any, gets its rows' positions in place of their codes."""
        self._uncoded = uncoded
        self.trace, self._tracer, self._scale, self._given = tracer.trace, tracer, scale, given
        self.pairs: list[Pair] = []
        #: The values of the trace's variables, and of the histories of its loops.
        self.values: dict[Node, Any] = {}
        self.sites = iter(self.trace.sites.values())
        self._loops, self._codes, self._used = iter(tracer.loops), iter(tracer.codes), 0
        self._solves = iter(tracer.solves)

    def latent(self, name: str, d: Distribution, shape: Any, dims: Any) -> Any:
        site = self._next_site(name, Role.LATENT)
        value = self._value(site, d)
        if self._tracer.needs_prior(name, site.shape):
            self._pair_distribution(site, d, value)
        return self.as_latent(value.copy(), site)

    def observe(self, name: str, d: Distribution, value: Any, upper: Any, weights: Any) -> Any:
        site = self._next_site(name, Role.OBSERVED)
        if self._tracer.scores_data:
            for traced, plain in (site.value, value), (site.upper, upper):
                if plain is not None:
                    self._pair(name, traced, observations.frozen(name, plain))
            if site.weights is not None:
                self._pair(name, site.weights, observations.read_weights(name, d, site.value, weights, False))
        seen = observations.filled(site, lambda: self._value(site, d))
        self._pair_distribution(site, d, seen)
        seen = seen.copy() if self._tracer.rebound else seen
        return self.as_latent(seen, site) if site.node in self.values else seen

    def record(self, name: str, role: Role, value: Any, dims: Any) -> Any:
        site, plain = self._next_site(name, role), np.array(asarray(value))
        self._pair(name, site.node, plain)
        return as_tracked(value) if site.node.args else value

    def groups(self, name: str, labels: Any, levels: Any) -> Any:
        before, codes = next(self._codes, ((), np.zeros(0, int)))
        if name == self._uncoded:
            return np.arange(len(codes))
        return (
            codes.copy() if same(before, labels) else encode(name, labels, levels, self.trace.coords[name])[0]
        )

    def fixed(self, name: str, value: Any) -> Any:
        return copy.deepcopy(self.trace.fixed[name])

    def as_latent(self, value: Any, site: Site) -> Any:
        """A value that is a node in the trace, as the function gets it."""
        return value[()]

    def scan(self, step: Callable[..., Any], carry: Any, xs: Any, reverse: bool) -> tuple[Any, Any]:
        """Each step is paired with the traced one at the same carry, so rounding cannot build up."""
        loop, columns = next(self._loops, None), list(map(loops.as_plain, leaves(xs)))
        if loop is None or not len(columns[0]):
            return loops.scan(step, carry, xs, reverse)[0]
        carries, order = leaves(loop.carry), slice(None, None, -1 if reverse else 1)
        starts = [
            np.broadcast_to(loops.as_plain(x), v.shape) for x, v in zip(leaves(carry), carries, strict=True)
        ]
        start = like(
            carry,
            [x.astype(int if v.kind == "int" else v.dtype) for x, v in zip(starts, carries, strict=True)],
        )
        returns = _first_steps(step, loops.python_steps(step, start, xs, reverse), _SCAN_STEPS)
        histories = loops.stacked([start, *(new for new, _ in returns)])
        count, length = len(returns), len(columns[0])
        inputs = [*(x[:-1] for x in histories), *(x[order][:count] for x in columns)]
        at_steps = dict(zip(leaves((loop.carry, loop.row)), map(as_node, inputs), strict=True))
        stepped = vmap([as_node(x) for x in leaves(loop.returned)], at_steps, count)
        for traced, plain in zip(leaves((loop.start, loop.xs)), [*starts, *columns], strict=True):
            self._pair("fm.scan", as_node(traced), plain)
        for traced, plain in zip(
            stepped, [*(x[1:] for x in histories), *loops.stacked([out for _, out in returns])], strict=True
        ):
            self._pair("the step of fm.scan", traced.T, plain.T, in_step=True)
        # The traced loop never runs. Past the first steps, its history repeats them.
        for last, history in zip(leaves(loop.results[0]), histories, strict=True):
            if isinstance(last, Node):
                node = _history_of(last, length)
                self.values[node] = np.resize(history, node.shape)[order]
        if count == length:
            results = leaves(loops.results_of(returns, reverse))
        else:
            nodes = [as_node(x) for x in leaves(loop.results)]
            values = zip(evaluate(nodes, self.values), nodes, strict=True)
            results = [np.array(x, int if node.kind == "int" else None) for x, node in values]
        return like(loop.results, map(self.as_result, results))  # type: ignore[no-any-return]

    def solve(self, problem: Problem) -> Any:
        """The arguments are paired, and so is f at one point. The solution is then the traced one."""
        first, result = next(self._solves, (None, None))
        if first is None or (first.name, len(first.inputs)) != (problem.name, len(problem.inputs)):
            raise Departure(f"{problem.name} is called on plain numbers, but not so when latents are traced")
        if not isinstance(result, Node):
            return problem.solve()
        for old, new in zip(first.inputs, evaluate(problem.inputs, {}), strict=True):
            self._pair(problem.name, old, new)
        value = asarray(problem.on_plain_numbers())
        self._pair(f"f of {problem.name}", first.traced(*problem.point), value)
        return self.as_result(np.array(evaluate([result], self.values)[0]))

    def as_result(self, value: Any) -> Any:
        return value[()]

    def _next_site(self, name: str, role: Role) -> Site:
        site = next(self.sites, None)
        if site is None or (site.name, site.role) != (name, role):
            raise Departure(
                f"{name} is declared on plain numbers, but not at that place when latents are traced"
            )
        return site

    def _value(self, site: Site, d: Distribution) -> Any:
        """A value in the support, which differs from element to element."""
        value = self._given.get(site.name)
        if value is None or value.shape != site.shape:
            value = inside_support(d, site.shape, self._scale, self._used)
            self._used += site.node.size
        self.values[site.node] = value = np.array(value, int if d.discrete else float)
        return value

    def _pair(self, name: str, traced: Any, plain: Any, in_step: bool = False) -> None:
        if traced is not plain and not (type(traced) is type(plain) is np.float64 and traced == plain):
            line = users_line(traceback.walk_stack(sys._getframe()))
            self.pairs.append(Pair(name, line, traced, plain, in_step))

    def _pair_distribution(self, site: Site, d: Distribution, x: Any) -> None:
        if type(d) is not type(site.d):
            raise Departure(
                f"{site.name} is a {type(d).__name__} on plain numbers, but not when it is traced"
            )
        if not x.size:
            return None
        if isinstance(d, Markov):
            return self._pair_series(site, d, x[(0,) * (x.ndim - d.event_ndim)])
        for traced, plain in zip(received(site.d, as_node(x)), received(d, x), strict=True):
            self._pair(site.name, traced, plain)

    def _pair_series(self, site: Site, d: Markov, series: Any) -> None:
        def step(carry: Any, pair: Any) -> tuple[Any, Any]:
            carry, following = d._step(carry, pair[0])
            return carry, np.sum(adopt(following, site.name).logpdf(pair[1]))

        first = np.sum(d.first.logpdf(series[0]))
        steps = loops.python_steps(step, d._carry, (series[:-1], series[1:]), False)
        terms = [term for _, term in _first_steps(d._step, steps, _MARKOV_STEPS)]
        start = as_node(series[: len(terms) + 1])
        self._pair(site.name, site.d.logpdf(start), sum(terms, first), in_step=True)


class PositionalRun(PlainRun):
    """A plain run in which latents meet pandas objects by position, and `a += latent` never fails."""

    def latent(self, name: str, d: Distribution, shape: Any, dims: Any) -> Any:
        value = super().latent(name, d, shape, dims)
        if self._tracer.needs_prior(name, value.shape):
            _meet_parameters(d, axes_of(value))
        return value

    def observe(self, name: str, d: Distribution, value: Any, upper: Any, weights: Any) -> Any:
        scored = [axes_of(x) for x in (value, upper) if x is not None and self._tracer.scores_data]
        if weights is not None and self._tracer.scores_data:
            scored.append((*axes_of(weights), *[None] * d.event_ndim))
        _meet_parameters(d, meet(scored))
        return super().observe(name, d, value, upper, weights)

    def record(self, name: str, role: Role, value: Any, dims: Any) -> Any:
        if name in self.trace.sites:
            meet([self._axes(self.trace.sites[name]), axes_of(value)])
        return super().record(name, role, value, dims)

    def groups(self, name: str, labels: Any, levels: Any) -> Any:
        codes = labelled(super().groups(name, labels, levels), tuple(row_labels(labels)))
        codes.levels = self.trace.coords[name]
        return codes

    def scan(self, step: Callable[..., Any], carry: Any, xs: Any, reverse: bool) -> tuple[Any, Any]:
        rows = meet([axes_of(x)[:1] for x in leaves(xs)])
        last, outs = super().scan(step, carry, xs, reverse)
        return last, like(outs, [labelled(x, (*rows, *[None] * (x.ndim - 1))) for x in leaves(outs)])

    def on_conversion(self, value: Any, array: Any) -> Any:
        return labelled(array, axes_of(value)) if own_axes(value) else array

    def as_latent(self, value: Any, site: Site) -> Any:
        return labelled(value, self._axes(site))

    def as_result(self, value: Any) -> Any:
        return labelled(value)

    def _axes(self, site: Site) -> tuple[Any, ...]:
        named = [self.trace.coords[str(dim)] for dim in site.dims]
        return (*named, *[None] * (len(site.shape) - len(named)))


def _meet_parameters(d: Distribution, axes: tuple[Any, ...]) -> None:
    split = len(axes) - d.event_ndim
    own = [(axes_of(p), np.ndim(p) - core) for p, core in parameters(d)]
    meet([axes[: max(split, 0)], *(labels[:batch] for labels, batch in own)])
    if d.event_ndim == 1:
        meet([axes[-1:], *((x,) for labels, batch in own for x in labels[batch:])])


def as_tracked(value: Any) -> Any:
    """`fm.track` gives a list of latents back as an array."""
    return np.array(value) if isinstance(value, list | tuple) else value


def is_transparent(d: Any) -> bool:
    """Whether a distribution is told by its parameters alone, with none of the user's code in it."""
    built_in = isinstance(d, Family) and type(d).__module__.startswith("fermiac.")
    return (
        built_in and d.told_by_parameters and not isinstance(d, Markov) and all(map(is_transparent, parts(d)))
    )


def received(d: Any, x: Array) -> list[Array]:
    """Arrays that tell a distribution from others of its type: its parameters, or its density at `x`."""
    if not is_transparent(d):
        return [d.logpdf(x)]
    return [*d.parameters.values(), *(p for part in parts(d) for p in received(part, x))]


def inside_support(d: Any, shape: Shape, scale: float, start: int) -> Any:
    """Arbitrary values in the support, the same at each call. A small `scale` brings them close to 0."""
    lower, upper = known_bounds(d.support)
    transform = None if d.discrete or not d.event_ndim or isinstance(d, Markov) else d.transform
    free = transform.free_shape(shape) if transform else shape
    z = _noise().take(start + np.arange(math.prod(free)).reshape(free), mode="wrap")
    if d.discrete:
        return np.minimum(
            np.where(lower > -np.inf, lower, np.minimum(upper - 2, 0)) + np.floor(3 * abs(z) * scale**0.2),
            upper,
        )
    if transform:
        return transform.forward(scale * z)[0]
    if always((lower == -np.inf) & (upper == np.inf)):
        centre, spread = (d.mu, np.fmin(abs(d.sigma), 1)) if isinstance(d, LocationScale) else (0, 1)
        return np.where(np.isfinite(centre), centre, 0) + scale * spread * z
    return interval(lower, upper).forward(z + math.log(scale))[0]


@functools.cache
def _noise() -> Any:
    """Numbers of either sign, between 0.2 and 0.9 in size."""
    turns = (np.arange(1, 998) * (math.sqrt(5) - 1) / 2) % 1
    return np.where(np.arange(997) % 3 == 2, -1, 1) * (0.2 + 0.7 * turns)


def _first_steps(step: Callable[..., Any], steps: Iterator[Any], most: int) -> list[Any]:
    """The first steps of a loop, or all of them if the step changes Python's state."""
    state = state_of(step)
    first = list(itertools.islice(steps, most))
    return first if len(first) < most or state_of(step) == state else first + list(steps)


def _history_of(last: Node, length: int) -> Node:
    """The node with a carry at every step, whose last row is `last`."""
    node = last
    while node.shape != (length + 1, *last.shape):
        node = node.args[0]
    return node
