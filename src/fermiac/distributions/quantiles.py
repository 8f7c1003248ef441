"""Quantiles without a closed form, by Newton's method within a bracket that falls back on bisection."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.distributions.attributes import bounds, probed_shape, select
from fermiac.graph import Array, Operand

Floats = NDArray[np.float64]

SLACK = 1e-12
"""A discrete cdf is met exactly, so rounding must not push its quantile on to the next value."""

_CLOSE = 1e-9  # a relative error in the log of a tail, whose square, left by one more step, is below rounding
_NEWTON_ROUNDS = 8  # enough from a fair start; then every other round bisects, which bounds the work


def invert_cdf(d: Any, q: Array, start: Operand = np.nan) -> Array:
    """The quantiles of any distribution of single numbers, searched from `start` if there is one."""
    return invert_tails(d, np.log(q), np.log1p(-q), *bounds(d.support), start)


def invert_tails(
    d: Any, log_below: Array, log_above: Array, lower: Operand, upper: Operand, start: Operand = np.nan
) -> Array:
    """The least value within bounds that has this much of the mass at or below it, and the rest above."""
    batch = probed_shape(d)
    log_below, log_above, *state, _ = np.broadcast_arrays(
        log_below, log_above, lower, upper, start, np.empty(batch)
    )
    left, found = log_below < log_above, np.empty(log_below.shape)
    for side, rows, target in (1, left, log_below), (-1, ~left, log_above):  # the smaller tail has the digits
        part = select(d, rows.shape, rows) if batch else d
        found[rows] = _search(part, side, target[rows], *(x[rows].astype(float) for x in state))
    return found


def _search(d: Any, side: int, target: Floats, low: Floats, high: Floats, x: Floats) -> Floats:
    """Where `logcdf`, or for a `side` of -1 `logsf`, reaches each target. The answer stays in [low, high].

    Newton's method aims just short of the target and ends only there, so it cannot skip a gap or an atom.
    """
    target = target * (1 + side * SLACK * d.discrete)
    found, rows, batched = np.empty(x.shape), np.arange(x.size), bool(probed_shape(d))
    for done in itertools.count():
        if not rows.size:
            break
        x = np.clip(np.ceil(x), low, high - 1) if d.discrete else x
        trusted = (x >= low) & (x < high) & np.isfinite(x) & (done < _NEWTON_ROUNDS or done % 2 == 0)
        if not trusted.all():
            middle = _midpoint(low, high)
            x = np.where(trusted, x, np.floor(middle) if d.discrete else middle)
        tail, run = _tail_and_run(select(d, found.shape, rows) if batched else d, side, x)
        excess = side * (tail - target)
        following = np.maximum(np.nextafter(x, np.inf), x + d.discrete)
        low, high = np.where(excess >= 0, low, np.minimum(following, high)), np.where(excess >= 0, x, high)
        root, margin = x - excess * run, -_CLOSE * target
        close = (excess < 0) & (excess > -margin) & (run < np.inf) & (not d.discrete)
        found[rows] = np.where(close, np.minimum(root, high), high)
        x, open_ = root - 0.5 * margin * run, ~close & (low < high)
        rows, target, low, high, x = (each[open_] for each in (rows, target, low, high, x))
    return found


def _tail_and_run(d: Any, side: int, x: Floats) -> tuple[Floats, Floats]:
    """The log of a tail, and the distance over which it changes by 1. Counts that repeat are taken once."""
    x, index = np.unique(x, return_inverse=True) if d.discrete and not probed_shape(d) else (x, ...)
    tail = d.logcdf(x) if side > 0 else d.logsf(x)
    hazard = np.exp(d.logpdf(x) - tail)
    slope = -side * np.log1p(np.maximum(-side * hazard, -1)) if d.discrete else hazard
    return tail[index], 1 / slope[index]


def _midpoint(low: Floats, high: Floats) -> Floats:
    """The middle of the floats between two ends, so that 64 halvings reach the last digit at any scale."""

    def mirror(bits: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.where(bits < 0, np.iinfo(np.int64).min - bits, bits)

    a, b = mirror(low.view(np.int64)), mirror(high.view(np.int64))
    return mirror((a >> 1) + (b >> 1) + (a & b & 1)).view(float)
