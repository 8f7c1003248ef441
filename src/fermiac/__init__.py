"""Bayesian inference by Markov chain Monte Carlo. Everything is reached through `import fermiac as fm`."""

import typing

from fermiac import distributions, errors, kernels, math
from fermiac.distributions import *  # noqa: F403
from fermiac.errors import FitWarning, ModelError
from fermiac.formula import regression
from fermiac.graph.ops.external import external
from fermiac.inference import Fit, Fits, approximate, calibrate, compare, load, sample, sample_many, simulate
from fermiac.mcmc import NUTS, SMC, Ensemble, Metropolis, TailoredMetropolis
from fermiac.models import (
    Model,
    Prior,
    factor,
    fixed,
    gp,
    groups,
    latent,
    log_density,
    model,
    observe,
    ode,
    optimize,
    root,
    scan,
    track,
)

__version__ = "0.2.0.dev0"

__all__ = [
    "NUTS",
    "SMC",
    "Ensemble",
    "Fit",
    "FitWarning",
    "Fits",
    "Metropolis",
    "Model",
    "ModelError",
    "Prior",
    "TailoredMetropolis",
    "approximate",
    "calibrate",
    "compare",
    "external",
    "factor",
    "fixed",
    "gp",
    "groups",
    "kernels",
    "latent",
    "load",
    "log_density",
    "math",
    "model",
    "observe",
    "ode",
    "optimize",
    "regression",
    "root",
    "sample",
    "sample_many",
    "scan",
    "simulate",
    "track",
]
__all__ += distributions.__all__

if not typing.TYPE_CHECKING:  # which would then accept any name

    def __getattr__(name):
        raise errors.absent("fermiac", name)
