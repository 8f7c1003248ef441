"""Models: running a model function, its density and simulation, and the target that a sampler sees."""

from fermiac.modeling.forward.simulation import simulate
from fermiac.modeling.language.statements import factor, fixed, groups, latent, observe, track
from fermiac.modeling.models import Model, model
from fermiac.modeling.posterior.peak import optimize
from fermiac.modeling.posterior.plain import log_density
from fermiac.modeling.posterior.sources import posterior_of
from fermiac.modeling.posterior.target import Posterior
from fermiac.modeling.priors.learnt import Prior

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
