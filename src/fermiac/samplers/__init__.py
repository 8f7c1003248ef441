"""Markov chains over a `Target`: where they start, how they move, and how warm-up tunes them."""

from fermiac.samplers.choice import default_for
from fermiac.samplers.hamiltonian.nuts import NUTS
from fermiac.samplers.metropolis_hastings.metropolis import Metropolis
from fermiac.samplers.population.ensemble import Ensemble
from fermiac.samplers.population.smc import SMC
from fermiac.samplers.population.tailored import TailoredMetropolis
from fermiac.samplers.run import Run, Sampler, Transition

__all__ = [
    "NUTS",
    "SMC",
    "Ensemble",
    "Metropolis",
    "Run",
    "Sampler",
    "TailoredMetropolis",
    "Transition",
    "default_for",
]
