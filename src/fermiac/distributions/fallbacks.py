"""Draws from a user's `sample`, and quantiles from a cdf, for distributions without their own."""

from typing import Any

import numpy as np

from fermiac.distributions.attributes import batch_shape, bounds, elements, parameters, select
from fermiac.distributions.numerics import bisect
from fermiac.errors import ModelError
from fermiac.graph import Array, Shape


def draw(d: Any, shape: Shape, rng: np.random.Generator) -> Array:
    """Draws from a `sample` that may take array parameters in either of two ways, or not at all."""
    count = int(np.prod(shape))
    if batch_shape(d) == ():
        values = np.asarray(d.sample(count, rng=rng))
        if values.shape != (count,):
            raise ModelError(
                f"{type(d).__name__}.sample({count}) must have shape ({count},), not {values.shape}"
            )
        return values.reshape(shape)
    if count > 3 and not any(core for _, core in parameters(d)):
        few, flat = (select(d, shape, np.unravel_index(np.arange(n), shape)) for n in (3, count))
        if _sample_shape(few, 2) == (2, 3):
            return np.reshape(flat.sample(1, rng=rng), shape)
        if _sample_shape(few, 3) == (3,):
            return np.reshape(flat.sample(count, rng=rng), shape)
    return np.reshape([draw(element, (), rng) for _, element in elements(d, shape)], shape)


def _sample_shape(d: Any, size: int) -> Shape | None:
    try:
        return tuple(np.shape(d.sample(size, rng=np.random.default_rng(0))))
    except (TypeError, ValueError, IndexError):
        return None


def quantile(d: Any, log_below: Array, log_above: Array, lower: Array, upper: Array) -> Array:
    """The least value within bounds that has this much of the mass at or below it, and the rest above."""
    # A discrete cdf is met exactly, so rounding must not push its quantile on to the next value.
    slack = 1e-12 if d.discrete else 0.0
    left = log_below < log_above

    def reached(x: Array) -> Array:
        from_left = left.any() and d.logcdf(x) >= log_below * (1 + slack)
        return np.where(left, from_left, left.all() or d.logsf(x) <= log_above * (1 - slack))

    batch = np.broadcast_shapes(batch_shape(d), np.shape(lower), np.shape(upper))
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
    return bisect(reached, lower, upper, shape, d.discrete)


def smooth_quantile(d: Any, q: Array, lower: Array, upper: Array) -> Array:
    """Newton's method on a smooth cdf, for a distribution whose bulk lies between these finite ends.

    The tails, where a difference of probabilities is too coarse, and whatever has not settled are bisected.
    """
    bulk = (q > 0.002) & (q < 0.998)
    level, x = np.where(bulk, q, 0.5), np.clip(d.mean, lower, upper)
    for _ in range(30):
        excess = d.cdf(x) - level
        lower, upper = np.where(excess < 0, x, lower), np.where(excess > 0, x, upper)
        guess, settled = x - excess / d.pdf(x), np.abs(excess) < 1e-11
        x = np.where((guess >= lower) & (guess <= upper), guess, np.where(settled, x, (lower + upper) / 2))
        if settled.all():
            break
    if (rest := ~(bulk & settled)).any():
        q, each = np.broadcast_to(q, x.shape)[rest], select(d, x.shape, rest)
        x[rest] = quantile(each, np.log(q), np.log1p(-q), *bounds(each.support))
    return x
