"""Quantiles without a closed form: bisection, and quicker searches that give NaN where they fail."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fermiac.distributions.attributes import amended, bounds, probed_shape
from fermiac.distributions.numerics import scipy_special, where_valid
from fermiac.graph import Array, Shape

SLACK = 1e-12
"""A discrete cdf is met exactly, so rounding must not push its quantile on to the next value."""

Step = Callable[..., tuple[Array, ...]]
"""From a distribution, the levels and a state: which are settled, and the next state, quantiles first."""


def _bisect(
    reached: Callable[[Array], Array], lower: Array, upper: Array, shape: Shape, whole: bool
) -> Array:
    """The least float, or whole number, in [lower, upper] at which a monotone condition holds.

    It halves the range of bit patterns, so 64 steps reach the last digit at any scale.
    """

    def mirror(bits: Array) -> Array:
        return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)

    def rank(x: Array) -> Array:
        return mirror(np.full(shape, x, dtype=float).view(np.int64))

    low, high = rank(lower), rank(upper)
    while np.any(low < high):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        x = mirror(middle).view(float)
        tried, following = middle, middle + 1
        if whole:
            tried, following = rank(np.floor(x)), np.maximum(rank(np.floor(x) + 1), following)
        holds = reached(x)
        low, high = np.where(holds, low, np.minimum(following, high)), np.where(holds, tried, high)
    return mirror(high).view(float)


def from_logs(d: Any, log_below: Array, log_above: Array, lower: Array, upper: Array) -> Array:
    """The least value within bounds that has this much of the mass at or below it, and the rest above."""
    slack = SLACK if d.discrete else 0.0
    left = log_below < log_above

    def reached(x: Array) -> Array:
        from_left = left.any() and d.logcdf(x) >= log_below * (1 + slack)
        return np.where(left, from_left, left.all() or d.logsf(x) <= log_above * (1 - slack))

    batch = np.broadcast_shapes(probed_shape(d), np.shape(lower), np.shape(upper))
    shape = np.broadcast_shapes(left.shape, batch)
    if d.discrete and np.all(np.isfinite(lower)):  # Counts are seldom far from their least value.
        for reach in () if batch else sorted({63, max(63, left.size)}):
            counts = np.arange(np.ceil(lower), min(lower + reach, upper) + 1)
            index = np.where(
                left,
                np.searchsorted(d.logcdf(counts), log_below * (1 + slack)),
                np.searchsorted(-d.logsf(counts), -log_above * (1 - slack)),
            )
            if np.all(index < len(counts)):
                return counts[index]
        ends = (np.minimum(lower + reach, upper) for reach in (3, 63, 2**16))
        upper = next((end for end in ends if reached(end).all()), upper)
    return _bisect(reached, lower, upper, shape, d.discrete)


def bisected(d: Any, q: Array) -> Array:
    """The quantiles of any distribution of single numbers."""
    return from_logs(d, np.log(q), np.log1p(-q), *bounds(d.support))


def _search(step: Step, rounds: int, d: Any, q: Array, *state: Array) -> Array:
    """Take up to so many steps, each for the levels that are still open. Those left at the end get NaN."""
    settled, x, *others = step(d, q, *state)
    if rounds == 1:
        return where_valid(settled, x, np.nan)
    if not np.count_nonzero(settled) and x.size:
        return _search(step, rounds - 1, d, q, x, *others)
    return amended(x, ~settled, partial(_search, step, rounds - 1), d, q, x, *others)


def near_normal(q: Array, mean: Array, sd: Array, skewness: Array) -> Array:
    """Wilson and Hilferty's approximation, in which a cube root is normal."""
    z = scipy_special().ndtri(q) - (lean := skewness / 6)
    return mean + sd * z * (1 + lean * z * (1 + lean * z / 3))


def of_counts(d: Any, q: Array, mean: Array, sd: Array) -> Array:
    """The quantiles of a distribution on the whole numbers from 0."""
    if not d.shape and mean + 12 * sd < 1e5 and sd < 20 + q.size:
        counts = np.arange(max(math.floor(mean - 6 * sd), 0), min(mean + 12 * sd + 8, d.support[1]) + 1.0)
        return _look_up(d, q, counts)
    skewness = 2 * sd / mean - 1 / sd  # exact for the binomial, the Poisson and the negative binomial
    guess = np.fmin(np.fmax(np.rint(near_normal(q, mean, sd, skewness)), 0), d.support[1])
    return _search(_count_step, 12, d, q, guess, sd + 1)


def _look_up(d: Any, q: Array, counts: Array) -> Array:
    cdf = np.exp(d.log_density(counts)).cumsum() + (d.cdf(counts[0] - 1) if counts[0] else 0.0)
    margin = 1e-12 * (100 + counts[-1])  # the errors of a log probability grow with the count
    index = cdf.searchsorted(q - margin)
    settled = (cdf.take(index, mode="clip") > q + margin) & (not counts[0] or index > 0)
    return where_valid(settled, counts[0] + index, np.nan)


def _count_step(d: Any, q: Array, k: Array, reach: Array) -> tuple[Array, ...]:
    at, mass = d.cdf(k), np.exp(d.log_density(k))
    move = np.ceil(np.fmin(np.fmax((q - at) / mass, -reach), reach))
    # A neighbour follows from the probabilities, which are much cheaper than its cdf.
    near = np.minimum(np.maximum(k + np.sign(move), 0), d.support[1])
    other, margin = np.exp(d.log_density(near)), 1e-9 * at
    top = at + np.where(near > k, other, (near - k) * mass)
    settled = (top - other < q - margin) & (top > q + margin)
    return settled, np.where(settled, near, np.minimum(np.maximum(k + move, 0), d.support[1])), reach


def smooth(d: Any, q: Array, guess: Array, lower: Array, upper: Array) -> Array:
    """Newton's method on the log of a tail, for a density without gaps and quantiles between finite ends."""
    x = np.minimum(np.maximum(guess, lower), upper)
    for side, mask in (1, q < 0.998), (-1, q >= 0.998):
        x = amended(x, mask, partial(_search, partial(_newton_step, side), 30), d, q, x, lower, upper)
    return x


def _newton_step(side: int, d: Any, q: Array, x: Array, lower: Array, upper: Array) -> tuple[Array, ...]:
    tail, target = (d.logcdf(x), np.log(q)) if side > 0 else (d.logsf(x), np.log1p(-q))
    excess = side * (tail - target)
    lower, upper = np.where(excess < 0, x, lower), np.where(excess > 0, x, upper)
    guess = x - excess * np.exp(tail - d.log_density(x))
    inside = (guess >= lower) & (guess <= upper)
    settled = inside & (abs(excess) < -1e-9 * target)
    return settled, np.where(inside, guess, 0.5 * (lower + upper)), lower, upper
