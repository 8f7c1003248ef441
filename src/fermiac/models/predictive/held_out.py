"""The observations that cross-validation leaves out, and the model without some of them."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from fermiac.distributions import MvNormal, Normal, StateSpace
from fermiac.errors import ModelError
from fermiac.graph import as_node, depends, solve_triangular
from fermiac.graph.selection import narrowed
from fermiac.models.definition import Model
from fermiac.models.joint.joint import Joint
from fermiac.models.joint.terms import weigh
from fermiac.models.predictive.own_latents import integrated
from fermiac.models.predictive.pointwise_likelihood import Pointwise, pointwise
from fermiac.models.tracing.calls import Call
from fermiac.models.tracing.trace import ModelTrace, Role, Site
from fermiac.target import Values


@np.errstate(all="ignore")
def left_out(model: Model, name: str | None) -> Pointwise:
    """The log likelihood of each observation given the others. Those of one normal vector are its entries."""
    likelihood = pointwise(model, name)
    site = likelihood.site
    if not (site and site.d.event_ndim and likelihood.node.size < 2):
        return likelihood
    if not is_normal_whole(site) or _factors(model):
        raise ModelError(
            f"{site.name} is one draw of {type(site.d).__name__}, so it has no independent parts "
            "to leave out: use fit.evidence(), or forecast held-out rows with fit.update"
        )
    (term,) = (x for x in model.joint.terms if x.name == site.name)
    if isinstance(site.d, StateSpace):
        return _series_entries(model.joint, site, ~np.isnan(site.value))
    # Each entry given the others is normal, by the precision matrix (Sundararajan and Keerthi 2001).
    inverse = solve_triangular(term.d.chol, np.eye(term.node.size))
    scores, precisions = (inverse @ (term.value - term.d.mu)) @ inverse, np.sum(inverse**2, 0)
    node = Normal(0, precisions**-0.5).log_density(scores / precisions)
    return replace(likelihood, node=as_node(node), present=~np.isnan(site.value))


def is_normal_whole(site: Site) -> bool:
    """Whether an observed variable is one normal value, whose entries can be left out by becoming gaps."""
    return type(site.d) in (MvNormal, StateSpace) and not site.batch_shape and site.weights is None


def _series_entries(joint: Joint, site: Site, entries: Any) -> Pointwise:
    """The likelihood of these entries of a series, each given all others that the joint has seen."""
    (term,) = (x for x in joint.terms if x.name == site.name)
    points = term.d.given_others(term.value).log_density(np.nan_to_num(site.value))
    return Pointwise(site.name, joint, as_node(points[entries]), entries, site)


def _factors(model: Model) -> list[Site]:
    return [site for site in model.trace.with_role(Role.FACTOR) if site.node.size]


class HeldOut(Model):
    """A model in which each observation of `name` loses the share `held` of its weight."""

    __slots__ = "held", "name"  # which outlast the cached properties

    def __init__(self, call: Call, prior: Any, name: str, held: Any) -> None:
        super().__init__(call, prior)
        self.name, self.held = name, held

    @functools.cached_property
    def trace(self) -> ModelTrace:
        whole = Model(self.call, self.prior).trace
        sites = {name: site for name, site in whole.sites.items() if site.role is not Role.TRACKED}
        site = sites[self.name]
        if is_normal_whole(site):
            sites[self.name] = replace(site, value=np.where(self.held, np.nan, site.value))
        else:  # gaps would be imputed and stored, in a table of draws by rows
            sites[self.name] = replace(site, weights=weigh(site, 1 - self.held))
        return replace(whole, sites=sites)

    def __reduce__(self) -> tuple[Any, ...]:
        return HeldOut, (self.call, self.prior, self.name, self.held)


def held_out(model: Model, likelihood: Pointwise, rows: Any, weight: float = 0) -> HeldOut:
    """The model without these rows of a likelihood, or in which they count only `weight` times."""
    for factor in _factors(model):
        raise ModelError(
            f"the rows of the factor {factor.name} cannot be held out of a fit: declare its data with "
            "fm.observe, or pass prior=True if it is part of the prior"
        )
    held = np.zeros(likelihood.present.shape)
    held.flat[np.flatnonzero(likelihood.present)[rows]] = 1 - weight
    return HeldOut(model.call, model.prior, likelihood.name, held)


@np.errstate(all="ignore")
def held_likelihood(
    model: Model, part: HeldOut, rows: Any, draws: Values | None = None, guide: Values | None = None
) -> Pointwise:
    """The likelihood of each held-out row alone, given all latents.

    With `draws` of the `part` and the whole fit as a `guide`, a row's own are summed or integrated out.
    """
    site = model.trace.sites[part.name]
    if is_normal_whole(site) and isinstance(site.d, StateSpace):
        return _series_entries(part.joint, site, part.held > 0)
    if is_normal_whole(site):
        joint = part.joint
        (gap,) = (x for x in (*joint.unknowns, *joint.afterwards) if x.variable_name == site.name)
        entries = joint.entries[gap.name][-1]
        points = Normal(gap.d.mu, gap.d.sd).log_density(np.nan_to_num(site.value[entries]))
        return Pointwise(site.name, joint, as_node(points[part.held[entries] > 0]), part.held > 0, site)
    # Summing out a label that held-out rows share would let each learn from the others.
    labels = [x.node for x in model.joint.unknowns if x.d.discrete]
    unshared = bool(draws) and (len(rows) == 1 or all(x.size >= np.prod(site.batch_shape) for x in labels))
    likelihood = pointwise(model, site.name, unshared)
    if not site.d.event_ndim:  # the draws have not been kept where these rows are possible
        censored = site.upper is not None and site.upper != site.value
        possible = as_node(censored | (site.d.logpdf(np.nan_to_num(site.value)) > -np.inf))
        if not (unshared and any(depends(possible, x) for x in labels)):  # or else their sum sees to it
            possible = as_node(
                np.broadcast_to(possible, site.shape).ravel()[np.flatnonzero(likelihood.present)]
            )
            likelihood = replace(likelihood, node=as_node(np.where(possible, likelihood.node, -np.inf)))
    likelihood = integrated(likelihood, draws, rows, guide) if draws else likelihood
    return replace(likelihood, node=as_node(narrowed(likelihood.node, rows, -1)))
