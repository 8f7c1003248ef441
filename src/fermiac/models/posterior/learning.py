"""Fits a `Prior` to a posterior's draws."""

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from fermiac.approx.flows import ConditionalScale, Flow, Layer, Marginals, Pooling, Whitening
from fermiac.approx.objective import objective_of
from fermiac.distributions.families.process import GaussianProcess
from fermiac.distributions.transforms import Identity
from fermiac.errors import ModelError, warn
from fermiac.graph import as_node
from fermiac.models.batch import Batch, count_of
from fermiac.models.definition import Model
from fermiac.models.posterior.points import points_of, refuse_discrete
from fermiac.models.posterior.target import Posterior
from fermiac.models.priors.learnt import Prior, columns_of, population_of, support_of, unbounded
from fermiac.models.rebinding.learnt_prior import source_of
from fermiac.models.tracing.trace import ModelTrace, Role, Site
from fermiac.runtime import blas

_FEWEST_DRAWS = 100
_MOST_SHAPED = 200  # coordinates; with more, the noise in their correlations outweighs any skew
_MOST_SCALES = 20


@np.errstate(all="ignore")
@blas.one_thread()
def learn(model: Model, draws: Mapping[str, Any]) -> Prior:
    """Of a few flows fitted to the draws, the one whose density is closest to the model's own."""
    trace = model.trace
    refuse_discrete(model.marginal.unknowns, "as_prior", "fit.update")
    for site in (x for x in trace.sites.values() if isinstance(x.d, GaussianProcess)):
        raise ModelError(
            f"as_prior cannot carry the Gaussian process {site.name} to other points: use fit.update"
        )
    for gap in (site for site in model.joint.unknowns if site.name not in trace.sites):
        raise ModelError(f"as_prior cannot integrate out the gaps in {gap.variable_name}: use fit.update")
    sites = sorted(_covered(trace), key=lambda site: isinstance(site.d.transform, Identity))
    shapes, count = {site.name: site.shape for site in sites}, count_of(draws)
    posterior = Posterior(model)
    points = points_of(posterior, draws, posterior.settings, np.random.default_rng(0))
    batch = Batch(count, {site.node: draws[site.name] for site in sites})
    u, log_jacobian = batch(unbounded(trace, shapes))
    check_spread(u, "as_prior")
    log_p = objective_of(posterior, False, posterior.entry(False, jacobian=False)).at(points) + log_jacobian

    recipes: list[list[Callable[[Any], Layer]]] = [[Whitening.fit]]
    if u.shape[1] <= _MOST_SHAPED:
        recipes.append([Marginals.fit, Whitening.fit])
        scales = u.shape[1] - sum(site.node.size for site in sites if isinstance(site.d.transform, Identity))
        if 0 < scales < min(u.shape[1], _MOST_SCALES):
            recipes.append(
                [Whitening.fit, functools.partial(ConditionalScale.fit, leading=scales), Marginals.fit]
            )
    pooling = Flow(u.shape[1], tuple(_pooling(trace, columns_of(trace, shapes), batch, u)))
    pooled, log_jacobian = pooling.forward(u)
    flows = [Flow.fit(pooled, steps) for steps in recipes]
    errors = [_total_variation(flow.log_density(pooled) + log_jacobian - log_p) for flow in flows]
    best = int(np.argmin(errors))
    supports = {site.name: support_of(site.d) for site in sites}
    factors = {site.name for site in trace.with_role(Role.PRIOR_FACTOR)}.union(
        model.prior.factors if model.prior else ()
    )
    flow = pooling._replace(layers=pooling.layers + flows[best].layers)
    return Prior(errors[best], shapes, flow, supports, source_of(model.call, shapes), frozenset(factors))


def _covered(trace: ModelTrace) -> list[Site]:
    """The continuous latents. The discrete ones keep their own prior, which suits the labels of new rows."""
    discrete = {site.name: site for site in trace.with_role(Role.LATENT) if site.d.discrete}
    others = [site for site in trace.with_role(Role.LATENT) if site.name not in discrete]
    if not others:
        raise ModelError("as_prior covers continuous latents, and this model has none: use fit.update")
    for site in [*others, *trace.with_role(Role.PRIOR_FACTOR)] if discrete else ():
        for name in filter(discrete.__contains__, trace.names(site.inputs)):
            raise ModelError(
                f"as_prior would lose the link of {site.name} to {name}, which is discrete: use fit.update"
            )
    rows = {site.shape[0] for site in trace.with_role(Role.OBSERVED) if site.shape}
    if shared := [name for name, site in discrete.items() if rows.isdisjoint(site.shape[:1])]:
        warn(
            f"This prior covers only the continuous latents, so it forgets what the data said of "
            f"{', '.join(shared[:8])}. Use fit.update, which is exact."
        )
    return others


def _pooling(trace: ModelTrace, columns: Mapping[str, slice], batch: Batch, u: Any) -> Iterator[Layer]:
    """A layer for each latent whose scale is learnt. Children go first, while their parents are untouched."""
    for site in reversed(trace.with_role(Role.LATENT)):
        if site.name in columns and site.node.size and (population := population_of(site.d)):
            mu, sigma = batch([as_node(np.broadcast_to(p, site.shape)).ravel() for p in population])
            parents = np.r_[tuple(columns[name] for name in trace.names(site.inputs))]
            yield Pooling.fit(u, columns[site.name], parents, mu, sigma)


def check_spread(points: Any, purpose: str) -> None:
    """Refuse draws that no density can be fitted to."""
    if len(points) < _FEWEST_DRAWS or not all(np.ptp(part, 0).all() for part in np.array_split(points, 2)):
        raise ModelError(f"{purpose} needs at least {_FEWEST_DRAWS} draws that move: sample for longer")


def _total_variation(log_ratios: Any) -> float:
    """From the log ratios, up to a constant, of one density to another at draws from the latter."""
    ratios = np.exp(log_ratios - log_ratios.max())
    return float(np.nan_to_num(0.5 * np.abs(ratios / ratios.mean() - 1).mean(), nan=1.0))
