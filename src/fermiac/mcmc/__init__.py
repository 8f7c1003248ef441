"""Markov chains over a `Target`: where they start, how they move, and how warm-up tunes them."""

from fermiac.mcmc.choice import default_for, standardises
from fermiac.mcmc.hmc.nuts import NUTS
from fermiac.mcmc.hmc.subsampling import SubsampledNUTS
from fermiac.mcmc.metropolis.metropolis import Metropolis
from fermiac.mcmc.population.ensemble import Ensemble
from fermiac.mcmc.population.smc import SMC
from fermiac.mcmc.population.tailored import TailoredMetropolis
from fermiac.mcmc.run import Run
from fermiac.mcmc.state import Transition
from fermiac.mcmc.warmup import Sampler, resume, warm_up

__all__ = [
    "NUTS",
    "SMC",
    "Ensemble",
    "Metropolis",
    "Run",
    "Sampler",
    "SubsampledNUTS",
    "TailoredMetropolis",
    "Transition",
    "default_for",
    "resume",
    "standardises",
    "warm_up",
]
