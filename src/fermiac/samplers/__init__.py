"""Markov chains over a `Target`: where they start, how they move, and how warm-up tunes them."""

from fermiac.samplers.choice import default_for
from fermiac.samplers.ensemble import Ensemble
from fermiac.samplers.metropolis import Metropolis
from fermiac.samplers.nuts import NUTS
from fermiac.samplers.run import Run, Sampler, Transition
from fermiac.samplers.smc import SMC
from fermiac.samplers.tailored import TailoredMetropolis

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
