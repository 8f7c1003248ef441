"""Step-size adaptation: each chain tunes its own within a window, and then all take their mean."""

import math

from fermiac.runtime import jit
from fermiac.target import Floats


@jit
def adapt_step_size(step: float, surplus: float, adaptation_rate: float, iteration: int) -> float:
    """A Robbins-Monro update, given by how much the acceptance rate exceeded its target.

    It takes the place of Stan's dual averaging: the mean over the chains does the averaging.
    """
    return min(max(step * math.exp(adaptation_rate * surplus / math.sqrt(1.0 + iteration)), 1e-100), 1e100)


def pool_step_sizes(steps: Floats) -> float:
    """Give all chains the geometric mean of their step sizes, and return it."""
    step = math.exp(sum(map(math.log, steps.tolist())) / len(steps))
    steps.fill(step)
    return step
