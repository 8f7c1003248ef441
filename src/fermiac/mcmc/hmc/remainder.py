"""Corrects a move under a quadratic expansion for the remainder, exactly, from a few rows.

This is Metropolis-Hastings with scalable subsampling (Prado, Nemeth and Sherlock, arXiv 2407.19602). Let the
move change row i's remainder by d, with |d| <= b, a bound that is the same for the move back. The row is read
a Poisson number of times with mean b - max(d, 0), and on the way back that mean would be b + min(d, 0). The
chances of these numbers differ by exp(-d), which cancels the remainder, and by the ratio of the means for
each reading. So the product of those ratios is the acceptance ratio, and rows that are not read have no part
in it.
"""

import math

from fermiac.density import dot
from fermiac.mcmc.stream import Stream, uniform
from fermiac.runtime import jit
from fermiac.target import Floats, Remainder


@jit
def _row_remainder(remainder: Remainder, row: int, step: Floats) -> float:
    """A row's log likelihood less its expansion, at this step from the centre."""
    t, eta = dot(remainder.design[row], step), remainder.eta[row]
    if not remainder.logistic:
        return float(remainder.exposures[row] * math.exp(eta) * (t + t * t / 2 - math.expm1(t)))
    # In terms of the rarer outcome, so that no large terms cancel.
    p, t = 1 / (1 + math.exp(abs(eta))), -t if eta > 0 else t
    return float(remainder.exposures[row] * (p * t + p * (1 - p) * t * t / 2 - math.log1p(p * math.expm1(t))))


@jit
def row_change(remainder: Remainder, row: int, old: Floats, new: Floats) -> float:
    """The change in a row's remainder between two steps from the centre."""
    if remainder.exposures[row] == 0:
        return 0.0
    return _row_remainder(remainder, row, new) - _row_remainder(remainder, row, old)


@jit
def bound_factor(remainder: Remainder, old: Floats, new: Floats) -> float:
    """What bounds every row's change, when multiplied by the row's own part of `cumulative`.

    The change between predictors a and b is at most curvature * exp(max(|a|, |b|)) * |b^3 - a^3| / 6, and
    b^3 - a^3 = (b - a) (3 (a + b)^2 + (b - a)^2) / 4.
    """
    width = remainder.design.shape[1]
    a, b = old[width : 2 * width], new[width : 2 * width]
    apart = together = 0.0
    for i in range(width):
        apart, together = apart + (b[i] - a[i]) ** 2, together + (b[i] + a[i]) ** 2
    growth = math.exp(remainder.reach * math.sqrt(max(dot(a, a), dot(b, b))))
    return growth * math.sqrt(apart) * (3 * together + apart) / 24


@jit
def _row_at(cumulative: Floats, place: float) -> int:
    low, high = 0, len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if cumulative[middle] > place else (middle + 1, high)
    return low


@jit
def log_ratio(remainder: Remainder, old: Floats, new: Floats, stream: Stream) -> tuple[float, int]:
    """The log acceptance ratio of a move that is reversible under the expansion, and the rows read."""
    cumulative, factor = remainder.cumulative, bound_factor(remainder, old, new)
    total, rows = 0.0, 0
    if not factor * cumulative[-1] < len(cumulative):  # so far out that reading all rows is quicker
        for row in range(len(cumulative)):
            total += row_change(remainder, row, old, new)
        return total, len(cumulative)
    place = 0.0  # a Poisson process along the rows' bounds, laid end to end
    while (place := place - math.log(1 - uniform(stream)) / factor) < cumulative[-1]:
        row, rows = _row_at(cumulative, place), rows + 1
        bound = factor * (cumulative[row] - (cumulative[row - 1] if row else 0.0))
        change = row_change(remainder, row, old, new)
        forth, back = bound - max(change, 0.0), bound + min(change, 0.0)
        if uniform(stream) * bound < forth:
            total += math.log(max(back, 0.0) / forth)
    return total, rows
