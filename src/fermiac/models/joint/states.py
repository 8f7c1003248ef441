"""The states of a `StateSpace`, which the density sums out, as variables to be drawn."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from fermiac.distributions import Distribution, StateSpace
from fermiac.distributions.base import ParameterMap, derived
from fermiac.distributions.numerics import tracing
from fermiac.errors import ModelError, TraceError
from fermiac.graph import Array, Node, Shape, variable
from fermiac.graph.rewriter import Rewriter
from fermiac.models.tracing.snapshots import same
from fermiac.models.tracing.trace import ModelTrace, Role, Site

#: Ends the name of states that have none of their own, and that are drawn only on the way to outcomes.
HIDDEN = "/"


class _Given(Distribution):
    """What `method(d, value, rng)` draws, where a `value` has `ndim` axes for each series."""

    parameters: ClassVar[dict[str, Array]] = {}
    told_by_parameters = False

    def __init__(
        self, method: Callable[..., Array], d: StateSpace, value: Array, ndim: int, event: Shape
    ) -> None:
        self.method, self.d, self.value, self.ndim = method, d, value, ndim
        self.shape, self.event_ndim = event, len(event)

    def map_parameters(self, f: ParameterMap) -> Self:
        return type(self)(
            self.method, self.d.map_parameters(f), f(self.value, self.ndim), self.ndim, self.shape
        )

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        if tracing(rng):
            raise TraceError("states are drawn on plain numbers")
        whole = (*shape[: -self.event_ndim], *self.value.shape[-self.ndim :])
        return self.method(self.d, np.broadcast_to(self.value, whole), rng)


class _Outcomes(_Given):
    """A series given its states."""

    @derived
    def mean(self) -> Array:
        return self.d.signal(self.value)


def states_of(site: Site, d: StateSpace, series: Array) -> Site:
    """The states of a site under their name, given this series."""
    event = site.shape[-d.event_ndim], d.transition.shape[-1]
    given = _Given(StateSpace.draw_states, d, series, d.event_ndim, event)
    name = d.states or f"the states of {site.name}{HIDDEN}"
    return Site(name, Role.LATENT, variable(site.batch_shape + event), given)


def with_states(trace: ModelTrace, informed: bool = False, fitted: ModelTrace | None = None) -> ModelTrace:
    """A trace for forward sampling, in which each series comes with its states, if those have a name.

    If they are `informed`, the states follow the data, as the latents of a fit do, and outcomes are drawn
    around them. Data that are those of the `fitted` trace give the states that they gave there.
    """
    sites: list[Site] = []
    for site in trace.sites.values():
        if not isinstance(site.d, StateSpace):
            sites.append(site)
        elif site.role is Role.LATENT:
            sites += [site, states_of(site, site.d, site.node)] if site.d.states else [site]
        else:
            missing = np.isnan(site.value) | (not informed)
            sites += _apart(site, _as_fitted(site, trace, fitted).with_gaps(missing), missing)
    return replace(trace, sites={site.name: site for site in sites})


def refuse_restart(trace: ModelTrace, fitted: ModelTrace) -> None:
    """Refuse future steps that come without the fitted ones, since they would start from `initial` again."""
    for site in trace.with_role(Role.OBSERVED):
        before = fitted.sites.get(site.name, site)
        if isinstance(site.d, StateSpace) and site.shape != before.shape and np.isnan(site.value).all():
            raise ModelError(
                f"{site.name} has no data on the new steps, so its states would start afresh. For a "
                "forecast, pass the fitted steps and then the future ones, with NaN for their outcomes. For "
                "a new series, use fm.simulate(model, given=fit)"
            )


def _as_fitted(site: Site, trace: ModelTrace, fitted: ModelTrace | None) -> Any:
    """The distribution under which a site's data were fitted, on the variables of its own trace."""
    before = fitted and fitted.sites.get(site.name)
    if not (fitted and before and isinstance(before.d, StateSpace) and same(before.value, site.value)):
        return site.d
    rewrite = Rewriter()
    for old in map(fitted.sites.__getitem__, fitted.names(before.inputs)):
        new = trace.sites.get(old.name)
        if new is None or (kept := new.node[tuple(map(slice, old.shape))]).shape != old.shape:
            return site.d
        rewrite[old.node] = kept
    return before.d.map_parameters(lambda p, _: rewrite(p) if isinstance(p, Node) else p)


def _apart(site: Site, source: StateSpace, missing: Any) -> list[Site]:
    """The states, which follow from the data under `source`, and the outcomes."""
    if missing.all() and not source.states:
        return [site]
    states = states_of(site, source, np.where(missing, 0, site.value))
    event = site.shape[-source.event_ndim :]
    return [states, replace(site, d=_Outcomes(StateSpace.draw_outcomes, site.d, states.node, 2, event))]
