"""The elementary functions as vector code, within a few ulp. Scalars call the C library instead.

Coefficients, lowest power first, are least-squares fits at 70 Chebyshev nodes in mpmath, weighted by their
share of the result. Functions of one argument are built from the same steps, which are then taken once.
"""

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

from fermiac.compiler.calls import rarely
from fermiac.compiler.ir import INT, REAL, Value, select
from fermiac.runtime import machine

Function = Callable[..., Value]

# fmt: off
#: (expm1(r) - r) / r^2, for |r| <= log(2) / 2.
_EXP = (0.5000000000000003, 0.16666666666666674, 0.04166666666659228, 0.008333333333322665,
        0.0013888888927483726, 0.00019841269883770547, 2.4801509408913372e-05, 2.755724637402039e-06,
        2.7624610709477554e-07, 2.510834151036018e-08)
#: (2 atanh(t / 2) - t) / t^3 in t^2, for |t| <= 2/5 and for |t| <= 2/3.
_LOG = (0.08333333333333325, 0.012500000000017759, 0.002232142855926118, 0.0004340278181517223,
        8.877766826925407e-05, 1.878795071399144e-05, 4.020393243488196e-06, 1.0559038181882798e-06)
_LOG_WIDE = (0.08333333333334753, 0.012499999998743287, 0.0022321428956015893, 0.0004340272006294635,
             8.87832982823418e-05, 1.875515169979106e-05, 4.146402345083165e-06, 7.553150864069325e-07,
             3.384576321835691e-07)
#: (sin(r) - r) / r^3 and (cos(r) - 1) / r^2 in r^2, for |r| <= pi / 4.
_SIN = (-0.1666666666666663, 0.008333333333322106, -0.0001984126982958937, 2.7557313621914733e-06,
        -2.5050747749456872e-08, 1.5896218610172602e-10)
_COS = (-0.5, 0.041666666666666484, -0.0013888888888863326, 2.4801587284732688e-05, -2.755731327150447e-07,
        2.087560039878604e-09, -1.1354125901797053e-11)
# fmt: on
_LOG_2_HEAD, _LOG_2_TAIL = 0.6931471803691238, 1.9082149292705877e-10  # the head has 32 bits
_HALF_PI = 1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to a whole number, and leaves that in the low bits


def libm(name: str) -> Function:
    return lambda x, *rest: x.code.libm(name, x, *rest)


def _for_vectors(name: str) -> Callable[[Function], Function]:
    """The function for vectors, and `name` of the C library for scalars."""

    def decorate(function: Function) -> Function:
        return lambda *args: (function if any(x.lanes > 1 for x in args) else libm(name))(*args)

    return decorate


def _estrin(x: Value, coefficients: Sequence[Any]) -> Value:
    """A polynomial as a tree, since the latency of Horner's chain is what limits a loop."""
    pairs = [x * high + low for low, high in zip(coefficients[::2], coefficients[1::2], strict=False)]
    rest = [*pairs, *coefficients[2 * len(pairs) :]]
    return _estrin(x * x, rest) if len(rest) > 1 else rest[0]


def _fma(a: Value, b: Any, c: Any) -> Value:
    """a b + c with one rounding, for where that is needed and not just welcome."""
    return a.code.intrinsic("fma", a, b, c)


def _bits(number: float) -> int:
    return int(struct.unpack("q", struct.pack("d", number))[0])


def _is_avx512(x: Value) -> bool:
    return x.lanes == 8 and "avx512f" in machine.FEATURES


def _avx512(name: str, *operands: Value) -> Value:
    """An instruction on all lanes, in the current rounding mode."""
    x, code = operands[0], operands[0].code
    args = [*operands, x, code.constant(-1, "i8"), code.constant(4, "i32")]
    return code.pure(code.declare(f"llvm.x86.avx512.mask.{name}.pd.512", x.type, args), REAL, 8, *operands)


def _scaled(x: Value, rounded: Value) -> Value:
    """x 2^k, for `rounded = k + _ROUNDER`. Two factors reach the denormals and infinity."""
    if _is_avx512(x):
        return _avx512("scalef", x, rounded - _ROUNDER)
    biased = rounded.cast("bitcast", INT) + 2046
    half = biased >> 1
    return x * (half << 52).cast("bitcast", REAL) * ((biased - half) << 52).cast("bitcast", REAL)


def _exp_parts(x: Value, negative: bool) -> tuple[Value, Value]:
    """q and `k + _ROUNDER`, with exp(x) = (1 + q) 2^k."""
    x = select(x < -746.0, -746.0, x)
    x = x if negative else select(x > 710.0, 710.0, x)
    rounded = x * (1 / math.log(2)) + _ROUNDER
    k = rounded - _ROUNDER
    r = k * -_LOG_2_TAIL + (k * -_LOG_2_HEAD + x)
    return r * r * _estrin(r, _EXP) + r, rounded


def _exp(x: Value, negative: bool = False) -> Value:
    q, rounded = _exp_parts(x, negative)
    return _scaled(q + 1, rounded)


def _expm1(x: Value, negative: bool = False) -> Value:
    q, rounded = _exp_parts(x, negative)
    unit = _scaled(x.code.spread(x.code.constant(1), x.lanes), rounded)
    usual = unit * q + (unit - 1)
    return usual if negative else select(x > 40, _exp(x), usual)


exp, expm1 = _for_vectors("exp")(_exp), _for_vectors("expm1")(_expm1)
_exp_negative = _for_vectors("exp")(functools.partial(_exp, negative=True))


def _split(x: Value) -> tuple[Value, Value]:
    """m in [3/4, 3/2) and k, with x = m 2^k. If log(x) is not finite, m is NaN or k equals that log."""
    if _is_avx512(x):
        m, k = _avx512("getmant", x, x.code.constant(0b1111, "i32")), _avx512("getexp", x)
        return m, select(m < 1, k + 1, k)
    tiny = x < 2.0**-1000
    bits = select(tiny, x * 2.0**100, x).cast("bitcast", INT) + (_bits(1.0) - _bits(0.75))
    m = ((bits & (2**52 - 1)) + _bits(0.75)).cast("bitcast", REAL)
    biased = (x.code.binary("lshr", bits, 52) | _bits(2.0**52)).cast("bitcast", REAL)
    k = select(x < math.inf, biased - select(tiny, 2.0**52 + 1123, 2.0**52 + 1023), x)
    return m, select(x > 0, k, select(x.equals(0), -math.inf, math.nan))


def _atanh_rest(t: Value, fit: Sequence[float]) -> Value:
    """log1p(f) - t, for t = f / (1 + f / 2)."""
    return t * t * t * _estrin(t * t, fit)


def _log(m: Value, k: Value, f: Value) -> Value:
    t = f / (m * 0.5 + 0.5)
    return k * math.log(2) + (_atanh_rest(t, _LOG) + t)


@_for_vectors("log")
def log(x: Value) -> Value:
    m, k = _split(x)
    return _log(m, k, m - 1)


@_for_vectors("log1p")
def log1p(x: Value) -> Value:
    total = 1 + x
    m, k = _split(total)
    return _log(m, k, select(m.equals(total), x, m - 1))


@_for_vectors("log1p")
def _log1p_unit(x: Value) -> Value:
    """log1p on [0, 1], which needs no reduction."""
    t = x / (x * 0.5 + 1)
    return _atanh_rest(t, _LOG_WIDE) + t


def expit(x: Value) -> Value:
    small = _exp_negative(-abs(x))
    return select(x >= 0, 1.0, small) * (1 / (1 + small))


def softplus(x: Value) -> Value:
    return select(x > 0, x, 0.0) + _log1p_unit(_exp_negative(-abs(x)))


def logaddexp(a: Value, b: Value) -> Value:
    gap = select(a.equals(b), 0.0, a - b)
    return select(a > b, a, b) + _log1p_unit(_exp_negative(-abs(gap)))


@_for_vectors("tanh")
def tanh(x: Value) -> Value:
    fall = _expm1(-abs(2 * x), negative=True)
    return x.code.intrinsic("copysign", fall / (fall + 2), x)


def _long_log(x: Value) -> tuple[Value, Value]:
    """log(x) as a sum of two doubles."""
    m, k = _split(x)
    f, middle = m - 1, m * 0.5 + 0.5
    t = f / middle
    lost = _fma(t, f * -0.5, f - t) * (t * -0.5 + 1) * (t * t * 0.25 + 1)
    head = k * _LOG_2_HEAD + t
    tail = (k * _LOG_2_HEAD - head + t) + (_atanh_rest(t, _LOG) + (k * _LOG_2_TAIL + lost))
    total = head + tail
    return total, head - total + tail


@_for_vectors("pow")
def power(x: Value, y: Value) -> Value:
    head, tail = _long_log(x)
    product = y * head
    usual = _exp(product)
    usual = usual * (y * tail + _fma(y, head, -product)) + usual
    zero = x.equals(0) & (y > 0)  # common in data and in padding, so it stays off the slow path
    return rarely(~(zero | (abs(product) < 700)), libm("pow"), select(zero, 0.0, usual), x, y)


def floor_divide(a: Value, b: Value) -> Value:
    """As in NumPy, where 1 // 0.1 is 9: the sign of the exact rest shows a quotient that was rounded up."""
    q = a.code.intrinsic("floor", a / b)
    rest = select(q.equals(0), a, _fma(-q, b, a))
    q = select(select(b < 0, rest > 0, rest < 0), q - 1, q)
    return select(abs(a).equals(math.inf) & ~b.equals(0), math.nan, q)


def _sine(x: Value, quarters: int) -> Value:
    """sin(x + quarters pi / 2), for a moderate x."""
    rounded = x * (2 / math.pi) + _ROUNDER
    r = functools.reduce(lambda r, part: _fma(rounded - _ROUNDER, -part, r), _HALF_PI, x)
    sine, cosine = r * r * r * _estrin(r * r, _SIN) + r, r * r * _estrin(r * r, _COS) + 1
    quadrant = rounded.cast("bitcast", INT) + quarters
    size = select((quadrant & 1).equals(0), sine, cosine)
    return (size.cast("bitcast", INT) ^ ((quadrant & 2) << 62)).cast("bitcast", REAL)


@_for_vectors("sin")
def sin(x: Value) -> Value:
    return rarely(abs(x) > 1e9, libm("sin"), _sine(x, 0), x)


@_for_vectors("cos")
def cos(x: Value) -> Value:
    return rarely(abs(x) > 1e9, libm("cos"), _sine(x, 1), x)
