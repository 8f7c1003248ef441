"""Models: running a model function, its density and simulation, and the target that a sampler sees."""

from fermiac.modeling.models import Model, model
from fermiac.modeling.peak import optimize
from fermiac.modeling.plain import log_density
from fermiac.modeling.posterior import Posterior
from fermiac.modeling.priors import Prior
from fermiac.modeling.simulation import simulate
from fermiac.modeling.statements import factor, fixed, groups, latent, observe, track
from fermiac.modeling.targets import posterior_of

__all__ = [
    "Model",
    "Posterior",
    "Prior",
    "factor",
    "fixed",
    "groups",
    "latent",
    "log_density",
    "model",
    "observe",
    "optimize",
    "posterior_of",
    "simulate",
    "track",
]
