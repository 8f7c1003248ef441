"""Markov chains over a `Target`: where they start, how they move, and how warm-up tunes them."""

from fermiac.samplers.metropolis import Metropolis
from fermiac.samplers.nuts import NUTS
from fermiac.samplers.run import Run, Sampler, Transition

__all__ = ["NUTS", "Metropolis", "Run", "Sampler", "Transition"]
