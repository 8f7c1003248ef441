"""Runs a model function on other arguments, and reads what its statements get at fixed values of the latents.

Code on plain data, such as `x - x.mean()`, leaves no mark in a trace. Only such runs can show what it does.
"""

from collections.abc import Collection, Mapping
from contextvars import Context
from typing import Any

import numpy as np

from fermiac.distributions import Distribution
from fermiac.distributions.attributes import known_bounds, parameters
from fermiac.distributions.families.process import GaussianProcess
from fermiac.distributions.transforms import interval
from fermiac.graph import Node, Shape, as_node, toposort
from fermiac.graph.node import DATA
from fermiac.graph.ops.views import broadcasts
from fermiac.models.batch import Batch, corner
from fermiac.models.tracing import observations
from fermiac.models.tracing.calls import Arguments, Call
from fermiac.models.tracing.handlers import run_under
from fermiac.models.tracing.snapshots import same
from fermiac.models.tracing.trace import ModelTrace, Role, Site
from fermiac.models.tracing.tracer import Tracer
from fermiac.solvers import inspection

Coords = Mapping[str, Any]

#: Where an element without draws is put in each reading, in unbounded space: both sides of a bound at 0.
_PLACES = np.array([0.5, -1.5])
_ROUNDING = 1e-11


class Probe:
    """A call and its `fitted` trace, with a few draws of the latents that a fit has.

    With `scored`, readings hold the observed values and the factors too, as a likelihood does.
    """

    def __init__(
        self, call: Call, fitted: ModelTrace, draws: Mapping[str, Any], scored: bool = False
    ) -> None:
        self.call, self.fitted, self.scored, self.coords = call, fitted, scored, fitted.coords
        self.draws = {
            name: x[np.linspace(0, len(x) - 1, len(_PLACES), dtype=int)] for name, x in draws.items()
        }
        #: The observed variables whose draws later code sees.
        self.redrawn: Collection[str] = ()
        #: Whether the new rows are just some of the model's own, as where there are no fitted ones to try.
        self.on_own_rows = False
        #: The dimensions whose new groups may come from a prior that has no latent parent.
        self.from_prior: Collection[str] = ()
        self._batches: dict[int, tuple[ModelTrace, Batch]] = {}

    @classmethod
    def at_point(cls, call: Call, names: Collection[str]) -> "Probe":
        """For the likelihood of a model without a fit, in which these latents are to keep their meaning."""
        return cls(call, call.trace, {n: x[None] for n, x in call.point.items() if n in names}, scored=True)

    def traced(
        self, changes: Arguments, coords: Mapping[str, Any] | None = None
    ) -> tuple[Call, "ProbeTracer"]:
        call = self.call.changed(changes, self.coords if coords is None else coords, self.fitted.fixed)
        return call, run_under(lambda: ProbeTracer(self, call), call.program)

    def run(self, changes: Arguments, coords: Mapping[str, Any] | None = None) -> ModelTrace | None:
        """None if the function fails, as it may in any way on arguments that it was not meant for."""
        try:
            return self.traced(changes, coords)[1].trace
        except Exception:
            return None

    @property
    def baseline(self) -> ModelTrace | None:
        """The trace on the fitted arguments, with the same variables redrawn as in any other run."""
        return self.run({}, self.fitted.coords) if self.redrawn else self.fitted

    def values(self, trace: ModelTrace) -> dict[str, Any]:
        """The draws, and arbitrary values for what has none."""
        batch = self._batch(trace)
        return {site.name: batch.known[site.node] for site in trace.with_role(Role.LATENT, Role.OBSERVED)}

    def use_values(self, trace: ModelTrace, values: Mapping[str, Any]) -> None:
        known = {trace.sites[name].node: x for name, x in values.items()}
        self._batches[id(trace)] = trace, Batch(len(_PLACES), known)

    def _batch(self, trace: ModelTrace) -> Batch:
        if id(trace) not in self._batches:
            drawn = trace.with_role(Role.LATENT, Role.OBSERVED)
            self.use_values(trace, {site.name: self._value(site) for site in drawn})
        return self._batches[id(trace)][1]

    @np.errstate(all="ignore")
    def _value(self, site: Site) -> Any:
        kept, shape = self.draws.get(site.name), (len(_PLACES), *site.shape)
        if isinstance(site.d, GaussianProcess):
            return np.multiply.outer(_PLACES, self._function_of(site))
        if kept is not None and kept.shape == shape:
            return kept
        lower, upper = (np.ravel(x)[0] if np.size(x) else 0 for x in known_bounds(site.d.support))
        places = (
            np.full(2, np.clip(1, lower, upper))
            if site.d.discrete
            else interval(lower, upper).forward(_PLACES)[0]
        )
        value = np.broadcast_to(np.reshape(places, (-1, *[1] * len(site.shape))), shape)
        if kept is not None and kept.ndim == len(shape):  # new groups differ from each other
            value = value * (
                1 if site.d.discrete else 1 + 1e-3 * np.cos(np.arange(site.node.size)).reshape(site.shape)
            )
            common = corner(np.minimum(kept.shape, shape))
            value[common] = kept[common]
        return value

    def _function_of(self, process: Site) -> Any:
        """A smooth function of a process's points, which stands for its values wherever those are."""
        points, before = process.d.points, getattr(self.fitted.sites.get(process.name), "d", None)
        fitted = before.points if isinstance(before, GaussianProcess) else points
        fitted = fitted if fitted.shape[1] == points.shape[1] else points
        standard = (points - fitted.mean(0)) / (fitted.std(0) + (np.ptp(fitted, 0) == 0))
        return np.arcsinh(standard @ np.sqrt(1 + np.arange(points.shape[1])))

    def reading(self, trace: ModelTrace, name: str, jumps: bool = True) -> list[Any]:
        """A site's parameters for each element, or its value, with a first axis for the draws.

        Without `jumps`, each solution of a differential equation has a stand-in that ignores them.
        """
        nodes = self._contents(trace.sites[name])
        return self._batch(trace)(nodes if jumps else inspection.without_jumps(nodes))

    def jumps(self, trace: ModelTrace, name: str) -> set[tuple[int, bytes]]:
        """The jumps of the differential equations behind a site, at the first draw and without rounding."""
        tables = self._batch(trace)(inspection.jumps_of(self._contents(trace.sites[name])))
        rows = (x[0].reshape(-1, x.shape[-1]).astype(np.float32) for x in tables)
        return {(i, row.tobytes()) for i, table in enumerate(rows) for row in table}

    def _contents(self, site: Site) -> list[Node]:
        if site.d is None:
            return [site.node]
        batch = site.batch_shape if self.scored and site.role is Role.OBSERVED else site.d.batch_shape
        arrays = [np.broadcast_to(p, batch + p.shape[p.ndim - core :]) for p, core in parameters(site.d)]
        arrays += site.data if self.scored else []
        return [as_node(x) for x in arrays]

    def outcomes(self, *traces: ModelTrace) -> list[str]:
        """The sites of all these traces that say what the latents mean."""
        roles = Role.OBSERVED, Role.FACTOR if self.scored else Role.TRACKED
        return [
            site.name for site in traces[0].with_role(*roles) if all(site.name in x.sites for x in traces)
        ]

    def alike(self, a: ModelTrace, b: ModelTrace, name: str) -> bool:
        """Whether a site gets the same in two traces."""
        pairs = zip(self.reading(a, name), self.reading(b, name), strict=False)
        return a.sites[name].shape == b.sites[name].shape and all(close(x, y).all() for x, y in pairs)

    def starts(self, part: ModelTrace, whole: ModelTrace, name: str) -> bool:
        """Whether the first elements of a site get in one trace what they get in another that has no more."""
        return all(map(is_corner, self.reading(part, name), self.reading(whole, name)))


class ProbeTracer(Tracer):
    """Traces a model whose data need not fit its distributions, and whose unused priors may be invalid."""

    defers_checks, scores_data = True, False

    def __init__(self, probe: Probe, call: Call) -> None:
        super().__init__(call.coords, call.fixed)
        self._probe = probe

    def needs_prior(self, name: str, shape: Shape) -> bool:
        kept = self._probe.draws.get(name)
        return kept is None or kept.shape[1:] != shape

    def read(self, name: str, d: Distribution, value: Any, upper: Any) -> tuple[Any, Any, Shape]:
        before = self._probe.fitted.sites.get(name)
        shape = before.shape if before and -1 in d.shape else d.shape
        if value is not None:
            value = observations.frozen(name, value)
            # One new row has one outcome, though it would broadcast to the old ones.
            one_row = before and any(
                new == 1 < old for new, old in zip(d.shape, before.d.shape, strict=False)
            )
            if observations.fits(d, value.shape) and not (one_row and before and same(before.value, value)):
                if name not in self._probe.redrawn:
                    return value, None if upper is None else observations.frozen(name, upper), value.shape
                shape = value.shape
        return np.full(shape, np.nan), None, shape

    def refuse_nan(self, site: Site) -> None:
        """Left to `validate`, since a statistic of one row may be NaN, and has advice of its own."""

    def validate(self) -> None:
        """Refuse NaN and invalid parameters in all that is to be drawn."""
        for site in self.trace.with_role(Role.LATENT, Role.OBSERVED, Role.TRACKED):
            if site.role is not Role.LATENT or self.needs_prior(site.name, site.shape):
                super().refuse_nan(site)
                if site.d is not None and not all(isinstance(x, Node) for x in site.d.conditions()):
                    Context().run(site.d.map_parameters, lambda p, _: p if isinstance(p, Node) else p.copy())


def grown(known: Coords, coords: Coords) -> list[str]:
    """The dimensions that have gained labels."""
    return [dim for dim, labels in known.items() if len(coords.get(dim, ())) > len(labels)]


def plain_data(trace: ModelTrace, names: Collection[str]) -> list[Node]:
    """The constants that these sites compute with."""
    sites = [trace.sites[name] for name in names]
    outputs = [as_node(p) for site in sites if site.d is not None for p, _ in parameters(site.d)]
    outputs += [site.node for site in sites if site.d is None]
    return [x for x in toposort(outputs) if x.op is DATA] + inspection.data_inside(outputs)


@np.errstate(all="ignore")
def close(a: Any, b: Any) -> Any:
    """Where two arrays agree but for rounding."""
    if not (broadcasts(a.shape, b.shape) or broadcasts(b.shape, a.shape)):
        return np.False_
    if (equal := a == b).all():
        return equal
    scale = np.abs(a, dtype=float).max(initial=0, where=np.isfinite(a))
    return np.isclose(a, b, rtol=_ROUNDING, atol=_ROUNDING * scale, equal_nan=True)


def is_corner(part: Any, whole: Any, far: Collection[int] = ()) -> bool:
    """Whether an array is the start of another along each axis, or its end along those that are `far`."""
    part = part.reshape(*part.shape[:1], *[1] * (whole.ndim - part.ndim), *part.shape[1:])
    if part.ndim != whole.ndim or np.greater(part.shape, whole.shape).any():
        return False
    spans = [
        slice(m - n, m) if i in far else slice(n)
        for i, (n, m) in enumerate(zip(part.shape, whole.shape, strict=True))
    ]
    return bool(close(part, whole[tuple(spans)]).all())
