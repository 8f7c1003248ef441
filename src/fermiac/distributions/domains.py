"""The sets that parameters and values live in."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fermiac.distributions.numerics import HUGE, TRUE, all_of, all_over, always, argument_of, diagonal, traced
from fermiac.graph import Array, Operand
from fermiac.graph.op import Op
from fermiac.graph.ops.elementwise import EXP, EXPIT

TOLERANCE = 1e-6
"""How far a sum or a symmetry may be off: enough for data that passed through single precision."""


class Domain(NamedTuple):
    """A set of scalars (`ndim` 0), vectors or matrices, and the words that complete "must be"."""

    text: str
    holds: Callable[[Array], Array]
    ndim: int = 0
    traced_holds: Callable[[Array], Array] | None = None
    """A cheaper test for traced values, where a NaN or an infinity spoils the density by itself."""
    square: bool = True
    """Whether its axes must all have one length."""

    def test(self, x: Array) -> Array:
        """Whether each element of the batch is in the set."""
        return (self.traced_holds if self.traced_holds and traced(x) else self.holds)(x)


def within(x: Array, lower: Operand, upper: Operand, whole: bool) -> Array:
    """Whether `x` is finite, between the bounds (both included) and, if asked, a whole number."""
    return all_of(
        np.abs(x) < np.inf,
        always(lower == -np.inf) or x >= lower,
        always(upper == np.inf) or x <= upper,
        not whole or np.floor(x) == x,
    )


def _unchecked(x: Array) -> Array:
    return TRUE


def _unless(function: Op, holds: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """A test that the results of a function pass without being looked at."""
    return lambda x: holds(x) if argument_of(function, x) is None else TRUE


def _is_probability(x: Array) -> Array:
    return (x >= 0) & (x <= 1)


def _on_simplex(x: Array) -> Array:
    return (x >= 0).all(axis=-1) & (np.abs(x.sum(axis=-1) - 1) <= TOLERANCE)


def increasing(x: Array) -> Array:
    """Whether each vector increases strictly."""
    return all_over(x[..., 1:] > x[..., :-1], -1)


def _symmetric(x: Array) -> Array:
    gap, variances = x - x.mT, diagonal(x)
    if always(gap == 0):
        return np.ones(x.shape[:-2], bool)
    return (gap * gap <= TOLERANCE**2 * variances[..., None] * variances[..., None, :]).all(axis=(-2, -1))


def _cholesky_factor(x: Array) -> Array:
    most = np.tri(x.shape[-1]) * HUGE
    return all_over((x <= most) & (x >= -most), (-2, -1)) & all_over(diagonal(x) > 0, -1)


REAL = Domain("finite", lambda x: np.abs(x) < np.inf, 0, _unchecked)
EXTENDED = Domain("a number", lambda x: x == x, 0, _unchecked)
LOG_SCALE = Domain("a number below infinity", lambda x: x < np.inf, 0, _unchecked)
POSITIVE = Domain("positive and finite", lambda x: (x > 0) & (x < np.inf), 0, _unless(EXP, lambda x: x > 0))
NON_NEGATIVE = Domain(
    "finite and at least 0", lambda x: (x >= 0) & (x < np.inf), 0, _unless(EXP, lambda x: x >= 0)
)
PROBABILITY = Domain("between 0 and 1", _is_probability, 0, _unless(EXPIT, _is_probability))
POSITIVE_PROBABILITY = Domain("above 0 and at most 1", lambda x: (x > 0) & (x <= 1))
INTEGER = Domain("a whole number", lambda x: (np.floor(x) == x) & (np.abs(x) < np.inf))
COUNT = Domain("a whole number, at least 0", lambda x: (np.floor(x) == x) & (x >= 0) & (x < np.inf))

POSITIVE_VECTOR = Domain("a vector of positive numbers", POSITIVE.holds, 1, POSITIVE.traced_holds)
REAL_VECTOR = Domain("a vector of finite numbers", np.isfinite, 1, _unchecked)
LOG_WEIGHTS = Domain(
    "a vector of numbers below infinity, not all -inf", lambda x: np.isfinite(x.max(axis=-1)), 1, _unchecked
)
SIMPLEX = Domain("a vector of probabilities that sum to 1", _on_simplex, 1)
INCREASING = Domain(
    "a vector of finite numbers that increase",
    lambda x: increasing(x) & np.isfinite(x).all(axis=-1),
    1,
    increasing,
)
TRANSITION = Domain("a square matrix of probabilities whose rows sum to 1", _on_simplex, 2)
COVARIANCE = Domain("a symmetric, positive definite matrix", _symmetric, 2)
CHOLESKY = Domain("a lower triangular matrix with a positive diagonal", _cholesky_factor, 2)
