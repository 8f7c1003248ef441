"""Metropolis steps on one coordinate at a time: for whole numbers, and to find each coordinate's scale."""

import math

from fermiac.native import jit
from fermiac.samplers.state import Chains, Density, evaluate
from fermiac.samplers.stream import normal, uniform
from fermiac.target import Floats

#: The best acceptance rate of a random walk in one dimension (Gelman, Roberts and Gilks, 1996).
SCALAR_ACCEPTANCE = 0.44
_WIDEST = 1e15  # whole numbers stay exact


@jit
def sweep(
    density: Density,
    chains: Chains,
    chain: int,
    point: Floats,
    gradient: Floats,
    lp: float,
    first: int,
    gain: float,
) -> tuple[float, float]:
    """Try to move each coordinate from `first` on, and return the log density and the mean acceptance rate.

    `gradient` is overwritten, and coordinates beyond its length are whole numbers. Widths adapt by `gain`.
    """
    stream, widths, total = chains.streams[chain], chains.widths[chain], 0.0
    for i in range(first, len(point)):
        whole, old, move = i >= len(gradient), point[i], widths[i] * normal(stream)
        point[i] += math.copysign(1.0 + math.floor(abs(move)), move) if whole else move
        proposed = evaluate(density, chain, point, gradient)
        chance = math.exp(min(proposed - lp, 0.0))
        total += chance
        if uniform(stream) < chance:
            lp = proposed
        else:
            point[i] = old
        if gain:
            width = widths[i] * math.exp(gain * (chance - SCALAR_ACCEPTANCE))
            widths[i] = min(max(width, 0.2), _WIDEST) if whole else width
    return lp, total / (len(point) - first)
