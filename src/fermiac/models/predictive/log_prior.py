"""The terms of the log prior, for a sensitivity analysis."""

import numpy as np

from fermiac.distributions import Normal
from fermiac.graph import Node, as_node
from fermiac.models.definition import Model
from fermiac.models.rebinding.groups import is_non_centred
from fermiac.models.tracing.trace import Role, Site


@np.errstate(all="ignore")
def log_priors(model: Model) -> dict[str, Node]:
    """By name, the log density of each latent given its parents, and each prior factor."""
    latents = [site for site in model.joint.unknowns if site.name == site.variable_name]
    factors = [site for site in model.joint.terms if site.role is Role.PRIOR_FACTOR]
    terms = {
        site.name: as_node(np.broadcast_to(site.d.logpdf(site.node), site.batch_shape)) for site in latents
    }
    return terms | {site.name.lstrip("/"): site.node for site in factors}


def is_population(site: Site, model: Model) -> bool:
    """Whether a prior is a level of a hierarchy: it has a latent parent, or is the z of `sigma * z`."""
    if model.trace.names(site.inputs):
        return True
    standard = type(site.d) is Normal and np.all(site.d.mu == 0) and np.all(site.d.sigma == 1)
    return bool(standard and site.shape) and is_non_centred(site, str([*site.dims, ""][0]), model.trace)
