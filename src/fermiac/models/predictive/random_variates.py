"""Random numbers as vector code. Each is a function of its position in one sequence of 2^64 words.

The sequence is SplitMix64 (Steele, Lea and Flood, 2014). A position is `high * 2^32 + low`, for whole numbers
below 2^52. A method that needs more words than one seeds a sequence of its own with the word at its position.

Lanes past the end of an array hold anything, so every loop here ends for any arguments, NaN included.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

from fermiac.compiler.calls import rarely
from fermiac.compiler.ir import INT, REAL, Value, select
from fermiac.compiler.lowering import LOWERINGS
from fermiac.compiler.lowerings.elementwise import Elementwise
from fermiac.compiler.vector_math import exp, expm1, log, log1p
from fermiac.graph.node import Node, make
from fermiac.graph.op import Op
from fermiac.graph.ops.elementwise import Function, function_of, primitive
from fermiac.graph.special_functions import formulas

_STEP = 0x9E3779B97F4A7C15
_ONE = 0x3FF << 52  # the bits of 1.0
_SEARCH_BELOW = 20.0  # the mean up to which a count is found by adding up probabilities
_MOST_ROUNDS = 200  # where valid arguments need more with a chance below 1e-40
#: sin(pi x) / x, in x^2.
_SINE = [(-1) ** k * math.pi ** (2 * k + 1) / math.factorial(2 * k + 1) for k in range(11)]
_BASICS: Any = SimpleNamespace(where=select, log=log, equal=Value.equals)


def _op(function: Callable[..., Value]) -> Op:
    """An elementwise primitive that exists only as machine code."""
    op = primitive(function.__name__, NotImplemented)
    LOWERINGS[op] = Elementwise(function)
    return op


def _primitive(function: Callable[..., Value]) -> Function:
    return function_of(_op(function))


def _shifted(word: Value, bits: int) -> Value:
    return word.code.binary("lshr", word, bits)


def _mix(word: Value) -> Value:
    word = (word ^ _shifted(word, 30)) * 0xBF58476D1CE4E5B9
    word = (word ^ _shifted(word, 27)) * 0x94D049BB133111EB
    return word ^ _shifted(word, 31)


def _word(high: Value, low: Value) -> Value:
    upper, lower = ((x + 2.0**52).cast("bitcast", INT) for x in (high, low))  # the number is in the low bits
    return _mix(lower * _STEP + ((upper << 32) - (0x433 << 52)) * _STEP)


def _unit(word: Value) -> Value:
    """The middle of one of 2^52 equal parts of (0, 1)."""
    return (_shifted(word, 12) | _ONE).cast("bitcast", REAL) - (1 - 2.0**-53)


def sine(x: Any) -> Any:
    """sin(pi x) for |x| <= 1/2, to rounding error, of a node or a value."""
    return x * formulas.horner(x * x, _SINE)


def _floor(x: Value) -> Value:
    return x.code.intrinsic("floor", x)


def _sqrt(x: Value) -> Value:
    return x.code.intrinsic("sqrt", x)


def _repeat(step: Callable[..., tuple[Value, ...]], *start: Value) -> list[Value]:
    """`pending, *state = step(round, *state)`, until no lane is pending."""
    code = start[0].code
    lanes = max(x.lanes for x in start)
    with code.loop(_MOST_ROUNDS) as loop:
        state = [loop.carry(code.spread(x, lanes)) for x in start]
        pending, *following = step(loop.counter, *state)
        ends = [loop.advance(x, new) for x, new in zip(state, following, strict=True)]
        loop.length = select((~pending).all(), 0, loop.length)
    return ends


def _by_rejection(
    seed: Value, wanted: Value, attempt: Callable[[Iterator[Value]], tuple[Value, Value]]
) -> Value:
    """The first value that `attempt` does not reject, in the wanted lanes. It may take four uniforms."""

    def step(turn: Value, pending: Value, value: Value) -> tuple[Value, ...]:
        rejected, tried = attempt(_unit(_mix(seed + (turn * 4 + i) * _STEP)) for i in itertools.count(1))
        return pending & rejected, pending & rejected, select(pending, tried, value)

    return _repeat(step, wanted, _unit(seed))[1]


def _by_search(u: Value, wanted: Value, chance: Value, ratio: Callable[[Value], Value]) -> Value:
    """The count whose cdf reaches u, from the chance of 0 and the ratio of that of k + 1 to that of k."""

    def step(turn: Value, cdf: Value, chance: Value, count: Value) -> tuple[Value, ...]:
        following = chance * ratio(turn.cast("sitofp", REAL))
        further = (u > cdf) & (following > 1e-25)  # rounding can leave the cdf short of u for good
        return further, cdf + following, following, select(further, count + 1, count)

    u = select(wanted, u, -math.inf)
    return _repeat(step, u.code.spread(chance, u.lanes), chance, u.code.constant(0))[2]


def _log_poisson(k: Value, rate: Value) -> Any:
    """The log probability but for a constant, in a form whose terms stay small at any rate."""
    excess = k + 1 - rate
    return excess - k * log1p(excess / rate) - 0.5 * log(k + 1) - formulas.stirling_error(_BASICS, k + 1)


def _under_hat(uniforms: Iterator[Value], a: Value, b: Value, c: Value, area: Value) -> tuple[Value, Value]:
    """A count, and the log of a height under Hörmann's hat there (transformed rejection, 1993)."""
    u = next(uniforms) - 0.5
    steep = 1 / (0.5 - abs(u))
    return _floor((2 * a * steep + b) * u + c), log(next(uniforms) * area / (a * steep * steep + b))


@_primitive
def uniform(high: Value, low: Value) -> Value:
    return _unit(_word(high, low))


@_primitive
def gamma(high: Value, low: Value, alpha: Value) -> Value:
    """Marsaglia and Tsang (2000). A shape below 1 is raised by 1, and a power of a uniform undoes that."""
    seed, d = _word(high, low), select(alpha < 1, alpha + 2 / 3, alpha - 1 / 3)

    def attempt(uniforms: Iterator[Value]) -> tuple[Value, Value]:
        z = _sqrt(-2 * log(next(uniforms))) * sine(next(uniforms) - 0.5)
        t = z * (1 / _sqrt(9 * d))
        margin = 0.5 * z * z + d * (3 * log1p(t) - t * (3 + t * (3 + t)))
        return (t <= -1) | (log(next(uniforms)) > margin), d * (1 + t) * (1 + t) * (1 + t)

    value = _by_rejection(seed, alpha > 0, attempt)
    return rarely(alpha < 1, lambda x, u: x * exp(log(u) / alpha), value, value, _unit(seed))


@_primitive
def normal_between(high: Value, low: Value, lower: Value, upper: Value) -> Value:
    """Normals until one is inside, or near a tail Robert's (1995) exponentials, cut at the far end."""
    mirrored = upper < -lower
    near, far = select(mirrored, -upper, lower), select(mirrored, -lower, upper)
    rate = 0.5 * (near + _sqrt(near * near + 4))
    short, cut = select(far < rate, rate - far, 0.0), expm1(rate * (near - far))

    def attempt(uniforms: Iterator[Value]) -> tuple[Value, Value]:
        u, square = next(uniforms), -2 * log(next(uniforms))
        plain, tail = _sqrt(square) * sine(u - 0.5), near - log1p(u * cut) * (1 / rate)
        outside = (plain < near) | (plain > far)
        unlikely = (tail - rate) * (tail - rate) - short * short > square
        return select(near < -0.5, outside, unlikely), select(near < -0.5, plain, tail)

    seed = _word(high, low)
    z = _by_rejection(seed, near <= far, attempt)
    return select(mirrored, -z, z)


@_primitive
def poisson(high: Value, low: Value, rate: Value) -> Value:
    """By search, or by Hörmann's PTRS."""

    def large(seed: Value, rate: Value) -> Value:
        def attempt(uniforms: Iterator[Value]) -> tuple[Value, Value]:
            k, height = _under_hat(uniforms, 0.02483 * b - 0.059, b, rate + 0.43, 1.1239 + 1.1328 / (b - 3.4))
            return (k < 0) | (height > _log_poisson(k, rate) - formulas.LOG_SQRT_2PI), k

        b = 0.931 + 2.53 * _sqrt(rate)
        return _by_rejection(seed, rate >= _SEARCH_BELOW, attempt)

    seed = _word(high, low)
    small = _by_search(_unit(seed), rate < _SEARCH_BELOW, exp(-rate), lambda k: rate * (1 / (k + 1)))
    return rarely(rate >= _SEARCH_BELOW, large, small, seed, rate)


@_primitive
def binomial(high: Value, low: Value, n: Value, p: Value) -> Value:
    """The count of the rarer outcome by search, or by Hörmann's BTRS."""

    def large(seed: Value, n: Value, p: Value) -> Value:
        def log_chance(k: Value) -> Any:
            return _log_poisson(k, n * p) + _log_poisson(n - k, n * (1 - p))

        def attempt(uniforms: Iterator[Value]) -> tuple[Value, Value]:
            a = 0.0248 * b + 0.01 * p - 0.0873
            k, height = _under_hat(uniforms, a, b, n * p + 0.5, (2.83 + 5.1 / b) * sd)
            return (k < 0) | (k > n) | (height > log_chance(k) - peak), k

        sd = _sqrt(n * p * (1 - p))
        b, peak = 1.15 + 2.53 * sd, log_chance(_floor((n + 1) * p))
        return _by_rejection(seed, n * p >= _SEARCH_BELOW, attempt)

    seed, rare = _word(high, low), select(p > 0.5, 1 - p, p)
    few, odds = n * rare < _SEARCH_BELOW, rare / (1 - rare)
    small = _by_search(_unit(seed), few, exp(n * log1p(-rare)), lambda k: (n - k) * odds * (1 / (k + 1)))
    count = rarely(n * rare >= _SEARCH_BELOW, large, small, seed, n, rare)
    return select(p > 0.5, n - count, count)


@_op
def _integer_bits(x: Value) -> Value:
    return x.cast("fptosi", INT).cast("bitcast", REAL)


def as_int64(x: Node) -> Node:
    """Whole numbers as int64 in the place of float64. No rewrite may treat those bits as a number."""
    return make(_integer_bits, [x], None, x.shape)
