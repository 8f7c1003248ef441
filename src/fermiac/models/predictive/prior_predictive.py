"""Draws from the prior and the prior predictive distribution."""

from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.models.batch import Batch
from fermiac.models.definition import Model, checked_values
from fermiac.models.joint.states import with_states
from fermiac.models.predictive.forward_sampling import forward
from fermiac.models.priors.learnt import own_factors
from fermiac.models.tracing.trace import ModelTrace, Role
from fermiac.target import Values


def prior_predictive(model: Model, count: int, given: Any, rng: np.random.Generator) -> Values:
    """Draws of every variable from the prior, but for the latents whose values are `given`."""
    trace, latents = model.trace, model.trace.with_role(Role.LATENT)
    values = _checked(trace, {} if given is None else given)
    for site in own_factors(trace, Role.PRIOR_FACTOR):
        raise ModelError(f"the prior factor {site.name} cannot be simulated: write it as a distribution")
    repeated = learnt_draws(model, count, rng)
    repeated |= {name: np.broadcast_to(value, (count, *value.shape)) for name, value in values.items()}
    for site in latents:
        if not site.d.proper and site.name not in repeated:
            raise ModelError(
                f"{site.name} has an improper prior, {type(site.d).__name__}, which has no draws: "
                f"choose a proper one, or pass given={{{site.name!r}: value}}"
            )
    return forward(with_states(trace), count, repeated, rng)


def _checked(trace: ModelTrace, given: Any) -> Values:
    if not hasattr(given, "items"):
        raise ModelError(f'given must be a dict by name, such as {{"mu": 3.0}}, or a fit, not {given!r:.60}')
    values = checked_values(trace, given, [site.name for site in trace.with_role(Role.LATENT)])
    for name, x in values.items():
        if trace.sites[name].d.discrete and (wrong := x[np.floor(x) != x]).size:
            raise ModelError(f"{name} is discrete, but was given {wrong[0]:g}: give it whole numbers")
    return values


def learnt_draws(model: Model, count: int, rng: np.random.Generator) -> Values:
    """Draws of the latents that `with_prior` covers."""
    return model.prior.draws(model.trace, count, rng) if model.prior else {}


def prior_draws(model: Model, count: int, rng: np.random.Generator) -> Values:
    """Draws of those latents and tracked values whose priors can be simulated."""
    trace, drawable = model.trace, ModelTrace()
    given = learnt_draws(model, count, rng)
    barred = set(trace.names([site.node for site in own_factors(trace, Role.PRIOR_FACTOR)]))
    for site in reversed(trace.sites.values()):  # a factor on a latent also reweights its parents
        barred.update(trace.names(site.inputs) if site.name in barred else ())
    needed = set(trace.names([x for site in trace.sites.values() for x in site.inputs]))
    for site in trace.with_role(Role.LATENT, Role.TRACKED, Role.OBSERVED):
        wanted = site.name in needed if site.role is Role.OBSERVED else site.name not in barred
        proper = site.d is None or site.d.proper or site.name in given
        if wanted and proper and drawable.sites.keys() >= set(trace.names(site.inputs)):
            drawable.sites[site.name] = site
    draws = forward(drawable, count, {name: x for name, x in given.items() if name in drawable.sites}, rng)
    return {name: value for name, value in draws.items() if trace.sites[name].role is not Role.OBSERVED}


@np.errstate(all="ignore")
def draw_unknowns(model: Model, count: int, rng: np.random.Generator) -> Values:
    """Exact draws from the prior that SMC starts at: of the latents, and of gaps that others depend on."""
    for site in model.trace.with_role(Role.PRIOR_FACTOR):
        raise ModelError(
            f"SMC starts from draws of the prior, and the prior factor {site.name} has none: write it as a "
            "distribution, or use the default sampler"
        )
    batch = Batch(count, {})
    for site in model.joint.unknowns:
        name, gap = site.variable_name, site.name != site.variable_name
        if not site.d.proper:
            cause = (
                f"the gaps inside {name} have no prior of their own" if gap else f"that of {name} is improper"
            )
            cure = "declare them with fm.latent" if gap else "write an @fm.model with proper priors"
            raise ModelError(
                f"SMC starts from draws of the prior, but {cause}: {cure}, or use another sampler"
            )
        batch.known[site.node] = batch.draw(site, rng)
    return {site.name: batch.known[site.node] for site in model.joint.unknowns}
