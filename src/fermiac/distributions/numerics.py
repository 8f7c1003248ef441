"""Small pieces of arithmetic that densities share. Each serves plain arrays and traced values alike."""

import itertools
import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, cast

import numpy as np

from fermiac.errors import ModelError
from fermiac.graph import Array, Node, Operand, Shape, as_node
from fermiac.graph.lookups import with_cheap_lookups
from fermiac.graph.op import Op
from fermiac.graph.ops.special import log1mexp
from fermiac.graph.special_functions.scipy_backend import scipy_special as scipy_special
from fermiac.math import take

LOG_2 = math.log(2)
LOG_PI = math.log(math.pi)
TINY = float(np.finfo(float).tiny)
HUGE = float(np.finfo(float).max)
_FEW_CLASSES = 8  # up to which reading a whole row is as quick as looking up one entry of it

# NumPy's scalars have the shape and the methods of an array, but are not declared as arrays.
TRUE = cast(Array, np.True_)
scalar = cast(Callable[[float], Array], np.float64)  # ten times quicker in arithmetic than a 0-d array
all_over, any_over = cast(list[Callable[..., Array]], [np.all, np.any])


def traced(*values: object) -> bool:
    """Whether any of the values depends on a latent."""
    return Node in map(type, values)


def argument_of(function: Op, x: Array) -> Node | None:
    """`u`, if `x` was traced as this function of it."""
    return x.args[0] if isinstance(x, Node) and x.op is function else None


def always(condition: Array | bool | np.bool_) -> bool:
    """Whether a condition is known, without the value of any latent, to hold everywhere."""
    return bool(condition.all() if isinstance(condition, np.ndarray) else not traced(condition) and condition)


def either(condition: Array, first: Callable[[], Array], second: Callable[[], Array]) -> Array:
    """A lazy `np.where`: a branch that is known not to be taken is skipped, and the shape may be smaller."""
    if always(condition):
        return first()
    if traced(condition) or np.count_nonzero(condition):
        return np.where(condition, first(), second())
    return second()


def all_of(*conditions: Array | bool) -> Array:
    """The elementwise conjunction, leaving out of the graph what is known to hold."""
    result = TRUE
    for condition in conditions:
        if not always(condition):
            result = cast(Array, condition) if result is TRUE else result & condition
    return result


def weighted(weight: Array, log_x: Array) -> Array:
    """`weight * log_x`, where 0 times infinity is 0. It takes the log so that `log(exp(u))` still cancels."""
    if not traced(log_x) and always(np.isfinite(log_x)):
        return weight * log_x
    if not traced(weight):
        return weight * (log_x if always(weight != 0) else np.where(weight == 0, 0.0, log_x))
    return weight * np.where((weight == 0) & (np.abs(log_x) == np.inf), 0.0, log_x)


def for_huge_counts(count: Array, precise: Callable[[], Array], usual: Array) -> Array:
    """The `usual` log density, or the `precise` one from a count of 1e6, where 7 digits would cancel."""
    return usual if traced(count) or always(count < 1e6) else np.where(count < 1e6, usual, precise())


def magnitude(x: Array) -> Array:
    """`abs(x)` with slope 1 at 0, for a smooth function that is written one half at a time."""
    return np.where(x < 0, -x, x) if traced(x) else np.abs(x)


def log1p_square(z: Array) -> Array:
    """`log(1 + z**2)` without overflow."""
    huge = np.abs(z) > 1e100
    if always(~huge):
        return np.log1p(z * z)
    return np.where(huge, 2.0, 1.0) * np.log1p(np.where(huge, np.abs(z), z * z))


def where_valid(valid: Array, usual: Array, otherwise: Operand) -> Array:
    """`np.where`, for a condition that seldom fails and whose shape does not matter."""
    return usual if always(valid) else np.where(valid, usual, otherwise)


def log_difference(larger: Array, smaller: Array) -> Array:
    """`log(exp(larger) - exp(smaller))`; -inf unless the difference is positive."""
    rest = where_valid(smaller > -np.inf, log1mexp(smaller - larger), 0.0)
    return where_valid(larger > smaller, larger + rest, -np.inf)


def log_add(a: Array, b: Array) -> Array:
    """`logaddexp`, where a term of -inf passes no derivative on to its own inputs."""
    return np.logaddexp(unless_impossible(a), unless_impossible(b))


def unless_impossible(log_p: Array) -> Array:
    """The same values, cut off from differentiation where they are -inf and the slope may be infinite."""
    return np.where(log_p == -np.inf, -np.inf, log_p) if traced(log_p) else log_p


def last_axes(count: int) -> tuple[int, ...]:
    """The last `count` axes, as an `axis` argument."""
    return tuple(range(-count, 0))


def spans(sizes: Iterable[int]) -> list[slice]:
    """Where each of some arrays lies in a vector that holds them one after another."""
    return [slice(*ends) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


def expand(x: Operand, count: int = 1) -> Array:
    """`x` with `count` more axes of length 1 at its end."""
    return np.reshape(x, (*np.shape(x), *(1,) * count))


def at_least(x: Array, ndim: int) -> Array:
    """`x` with leading axes of length 1, so that it has at least `ndim` axes."""
    return x if np.ndim(x) >= ndim else np.reshape(x, (*(1,) * (ndim - np.ndim(x)), *np.shape(x)))


def broadcast(x: Array, shape: Shape) -> Array:
    """`x` broadcast against a shape."""
    if not shape or np.shape(x) == shape:
        return x
    full = np.broadcast_shapes(np.shape(x), shape)
    return x if np.shape(x) == full else np.broadcast_to(x, full)


def strictly_inside(x: Array, lower: Operand, upper: Operand) -> Array:
    """`x`, moved off the ends of a support."""
    lower, upper = _inside(lower, 1), _inside(upper, -1)
    if not traced(x):
        return np.asarray(np.clip(x, lower, upper))
    x = np.where(x < lower, lower, x)  # an instruction each, where a clip takes three
    return np.where(x > upper, upper, x)


def _inside(end: Operand, direction: int) -> Operand:
    """A float just inside an end of a support, and not subnormal."""
    if traced(end):
        return end + direction * np.maximum(np.abs(end) * 2.0**-52, TINY)
    return np.where(end == 0, direction * TINY, np.nextafter(end, direction * HUGE))


def lesser(a: Operand, b: Operand) -> Operand:
    """The smaller of two bounds, which stays plain where an infinite one settles it."""
    if always(a == -np.inf) or always(b == np.inf):
        return a
    return b if always(b == -np.inf) or always(a == np.inf) else np.minimum(a, b)


def greater(a: Operand, b: Operand) -> Operand:
    """The larger of two bounds."""
    return -lesser(-a, -b)


def diagonal(matrix: Array) -> Array:
    """The diagonal of each matrix in a batch."""
    return matrix.diagonal(0, -2, -1)


def cholesky(matrix: Array) -> Array:
    """The lower factor of each matrix in a batch; NaN for one that is not positive definite."""
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return np.stack([cholesky(part) for part in matrix]) if matrix.ndim > 2 else matrix * np.nan


def pick(table: Array, index: Array) -> Array:
    """`table[..., index]` for each batch element. An index out of range gives the nearest entry."""
    last = table.shape[-1] - 1
    index = (np.clip(index, 0, last) if traced(index) else np.fmin(np.fmax(index, 0), last)).astype(np.intp)
    if table.ndim == 1:
        return take(table, index)
    if traced(table, index):
        table = as_node(table)
        # A masked sum fuses with the loop that fills the table. Looked-up rows need no such loop.
        if last < _FEW_CLASSES and with_cheap_lookups(table) is table:
            return as_node(np.where(expand(index) == np.arange(last + 1), table, 0.0)).sum(-1)
    return table[*np.indices(table.shape[:-1], sparse=True), index]


def generator_of(rng: Any) -> np.random.Generator:
    """The generator for an `rng=` argument."""
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError) as error:
        raise ModelError(f"rng must be a seed of at least 0 or a NumPy Generator, not {rng!r}") from error


def tracing(rng: Any) -> bool:
    """Whether this is the stand-in for a generator with which a model's draws are traced, and compiled."""
    return not isinstance(rng, np.random.Generator)


def choose(p: Array, shape: Shape, rng: np.random.Generator) -> Array:
    """Draws of a position along the last axis of the probabilities `p`."""
    totals: Array = np.cumsum(p, axis=-1)
    u: Array = rng.random(shape) * totals[..., -1]
    if p.ndim == 1 and not traced(u):
        return np.searchsorted(totals, u, side="right")
    return (totals <= expand(u)).sum(axis=-1)


@cache
def gauss_legendre() -> tuple[Array, Array]:
    """Points and weights on [0, 1]: exact to rounding for a smooth integrand that falls by up to e^-40."""
    points, weights = np.polynomial.legendre.leggauss(32)
    return (points + 1) / 2, weights / 2


def log_gamma_draws(alpha: Array, shape: Shape, rng: np.random.Generator) -> Array:
    """Logs of Gamma(alpha, 1) draws, as Gamma(alpha + 1) * U**(1 / alpha): a tiny alpha cannot underflow."""
    alpha = np.maximum(alpha, 1e-305)  # so that the quotient is finite
    return np.log(rng.standard_gamma(alpha + 1, shape)) - rng.standard_exponential(shape) / alpha
