"""Models: running a model function, its density and simulation, and the target that a sampler sees."""

from fermiac.models.definition import Model, model
from fermiac.models.posterior.log_density_function import log_density
from fermiac.models.posterior.map_estimate import optimize
from fermiac.models.posterior.sources import posterior_of, resolved, standardised_posterior
from fermiac.models.posterior.target import Posterior
from fermiac.models.priors.learnt import Prior
from fermiac.models.tracing.process import gp
from fermiac.models.tracing.solving import ode, root
from fermiac.models.tracing.statements import factor, fixed, groups, latent, observe, scan, track

__all__ = [
    "Model",
    "Posterior",
    "Prior",
    "factor",
    "fixed",
    "gp",
    "groups",
    "latent",
    "log_density",
    "model",
    "observe",
    "ode",
    "optimize",
    "posterior_of",
    "resolved",
    "root",
    "scan",
    "standardised_posterior",
    "track",
]
