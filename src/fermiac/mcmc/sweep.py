"""Metropolis steps on one coordinate at a time: for whole numbers and edges, and to find each scale."""

import math

import numpy as np

from fermiac.density import Density, copy, dot, evaluate
from fermiac.mcmc.state import Chains
from fermiac.mcmc.stream import normal, uniform
from fermiac.runtime import jit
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
    total = 0.0
    for i in range(first, len(point)):
        lp, chance = nudge(
            density, chains, chain, point, gradient, lp, i, normal(chains.streams[chain]), gain
        )
        total += chance
    return slide(density, chains, chain, point, gradient, lp), total / (len(point) - first)


@jit
def nudge(
    density: Density,
    chains: Chains,
    chain: int,
    point: Floats,
    gradient: Floats,
    lp: float,
    i: int,
    noise: float,
    gain: float,
) -> tuple[float, float]:
    """Try to move coordinate `i` by `noise` widths, and return the log density and the chance it had."""
    widths, whole, old = chains.widths[chain], i >= len(gradient), point[i]
    move = widths[i] * noise
    move = math.copysign(1.0 + math.floor(abs(move)), move) if whole else move
    partner = _partner(chains, chain, i, i - len(gradient)) if whole else i
    point[i] += move
    if partner != i:
        point[partner] -= move
    proposed = evaluate(density, chain, point, gradient)
    chance = math.exp(min(proposed - lp, 0.0))
    if uniform(chains.streams[chain]) < chance:
        lp = proposed
    else:
        point[partner] += move
        point[i] = old
    if gain:
        width = widths[i] * math.exp(gain * (chance - SCALAR_ACCEPTANCE))
        widths[i] = min(max(width, 0.2), _WIDEST) if whole else width
    return lp, chance


@jit
def _partner(chains: Chains, chain: int, i: int, whole: int) -> int:
    """Another coordinate that makes up for a move of `i`, if their sum is fixed; else `i`."""
    start, length = chains.fixed_sums[chain, whole, 0], chains.fixed_sums[chain, whole, 1]
    if not length:
        return i
    return int(start + (i - start + 1 + int(uniform(chains.streams[chain]) * (length - 1))) % length)


@jit
def slide(density: Density, chains: Chains, chain: int, point: Floats, gradient: Floats, lp: float) -> float:
    """Try moves along the ridges. Rounding whole numbers up or down at random keeps each one symmetric."""
    stream, origin, size = chains.streams[chain], chains.origins[chain], len(gradient)
    for row in range(chains.ridges.shape[1]):
        ridge = chains.ridges[chain, row]
        for _ in range(2 + (len(point) - size) // 3 if dot(ridge, ridge) else 0):
            length = normal(stream) * math.exp(1.0 - 3.0 * uniform(stream))
            copy(point, origin)
            for i in range(len(point)):
                move = length * ridge[i]
                point[i] += move if i < size else np.floor(move + uniform(stream))
            proposed = evaluate(density, chain, point, gradient)
            if uniform(stream) < math.exp(min(proposed - lp, 0.0)):
                lp = proposed
            else:
                copy(origin, point)
    return lp
