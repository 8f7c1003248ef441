"""Special functions without branches, written once for NumPy values and for the compiler's vectors.

`m` supplies the elementary functions. A value and its slope are built from the same steps, which compiled
code then takes once. Coefficients, lowest power first, are least-squares fits of the relative error at 70
Chebyshev nodes in mpmath, reweighted by the denominator for a ratio. Each fit is good to about 1 ulp.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

Number = Any


class Basics(NamedTuple):
    """What a formula may use besides arithmetic, `abs` and inequalities."""

    where: Callable[..., Number]
    #: (condition, function, otherwise, *arguments): a `where` whose first branch is usually skipped
    rarely: Callable[..., Number]
    equal: Callable[..., Number]
    rint: Callable[..., Number]
    exp: Callable[..., Number]
    expm1: Callable[..., Number]
    log: Callable[..., Number]
    sin: Callable[..., Number]


STIRLING_FROM = 8.0
LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
_DIGAMMA_ROOT = 0.46163214496836236, -1.5522348162858677e-17  # less 1, as a sum of two doubles

# fmt: off
#: x stirling_error(x), in 1 / x^2.
STIRLING = (0.08333333333333333, -0.0027777777777740435, 0.0007936507897934651, -0.0005952365956698032,
            0.0008414714586724686, -0.0018904609209094707, 0.005067564237329197)
#: x^2 stirling_slope(x), in 1 / x^2.
STIRLING_SLOPE = (-0.08333333333333333, 0.00833333333327951, -0.003968253912602254, 0.004166644999293299,
                  -0.007571711292807457, 0.020699216641882987, -0.06364766686125699)
#: x^3 (trigamma(x) - 1 / x - 1 / 2x^2), in 1 / x^2.
_TRIGAMMA = (0.16666666666666655, -0.03333333333250738, 0.02380952295464838, -0.033332999984658725,
             0.07569517211888005, -0.24701776537826572, 0.8591210858107179)
#: gammaln(1 + t) / (t (t - 1)) on [0, 7].
_GAMMALN = (
    (0.5772156649015328, 1.68457606903745, 1.9077320920709735, 1.0651276627915744, 0.3091557581898713,
     0.045490422165354316, 0.0030932346126307567, 7.967158714637922e-05, 4.766375846916183e-07),
    (1.0, 3.3433386425664637, 4.456317387317633, 3.0378987652515255, 1.133501883663245, 0.23102493376687558,
     0.024416742741939716, 0.0011957729142166823, 2.1643372013383355e-05, 8.190766349721787e-08),
)
#: digamma(1 + t) / (t - root) on [0, 7].
_DIGAMMA = (
    (1.2503801375034052, 2.0027070560743447, 1.1695244545697439, 0.3167913190676194, 0.04151232671813809,
     0.002480185204291159, 5.6315260777144e-05, 2.987841310993072e-07),
    (1.0, 2.2852253734463326, 1.8956020376145999, 0.745318075816576, 0.1492933231730492, 0.01503617216930222,
     0.0006962048502911578, 1.1978490751227551e-05, 4.3612286000918626e-08),
)
#: ndtr(-h) exp(h^2 / 2) on [0, inf).
_MILLS = (
    (0.5, 0.8567826885068494, 0.7253845458894947, 0.39318978260558735, 0.14988088158397694,
     0.0418266063119214, 0.008648571544556146, 0.0013110374062217927, 0.00014012480491105452,
     9.618701437541707e-06, 3.27080174099837e-07),
    (1.0, 2.5114499378165656, 2.9546162223920853, 2.154058783515644, 1.0840929419328, 0.39668012587622,
     0.10808181644567808, 0.0220283550295964, 0.003310393940525898, 0.0003520606663796576,
     2.411050898857592e-05, 8.198684124698816e-07),
)
#: erf(x) / x, in x^2 on [0, 1/4].
_ERF = (1.1283791670955126, -0.37612638903183465, 0.11283791670924707, -0.026866170632682117,
        0.005223977369799816, -0.0008548297479645846, 0.00012053322205509779, -1.4845531998644718e-05,
        1.4722699274400109e-06)
# fmt: on


def horner(x: Number, coefficients: Sequence[float]) -> Number:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _ratio(x: Number, fit: tuple[Sequence[float], Sequence[float]]) -> Number:
    return horner(x, fit[0]) / horner(x, fit[1])


def _stirling(x: Number) -> Number:
    w = 1 / x
    return w * horner(w * w, STIRLING)


def _stirling_slope(x: Number) -> Number:
    w = 1 / x
    return w * w * horner(w * w, STIRLING_SLOPE)


def _gammaln_small(m: Basics, x: Number, log_x: Number) -> Number:
    low, less = x < 1, x - 1
    shifted = less * m.where(low, x, x - 2) * _ratio(m.where(low, x, less), _GAMMALN)
    return m.where(low, shifted - log_x, shifted)


def _gammaln(m: Basics, x: Number, log_x: Number) -> Number:
    large = (x - 0.5) * (log_x - 1) + (_stirling(x) + (LOG_SQRT_2PI - 0.5))
    return m.where(x < STIRLING_FROM, _gammaln_small(m, x, log_x), large)


def _digamma_small(m: Basics, x: Number) -> Number:
    t = m.where(x < 1, x, x - 1)
    shifted = (t - _DIGAMMA_ROOT[0] - _DIGAMMA_ROOT[1]) * _ratio(t, _DIGAMMA)
    return m.where(x < 1, shifted - 1 / x, shifted)


def _digamma(m: Basics, x: Number, log_x: Number) -> Number:
    return m.where(x < STIRLING_FROM, _digamma_small(m, x), log_x + (_stirling_slope(x) - 0.5 * (1 / x)))


def _from_whole(m: Basics, x: Number) -> Number:
    return x - m.rint(x)


def gammaln(m: Basics, x: Number) -> Number:
    def reflect(x: Number, value: Number, log: Number) -> Number:
        part = abs(_from_whole(m, x))
        log_sine = m.log(m.where(part < 1e-9, part, m.sin(math.pi * part) / math.pi))
        return m.where(part > 0, -(log_sine + log + value), math.inf)

    log = m.log(abs(x))
    value = _gammaln(m, abs(x), log)
    return m.rarely(x < 0, reflect, value, x, value, log)


def digamma(m: Basics, x: Number) -> Number:
    def reflect(x: Number, value: Number) -> Number:
        part = _from_whole(m, x)
        cotangent = m.sin(math.pi * (0.5 - abs(part))) / m.sin(math.pi * part)
        usual = m.where(abs(part) > 0, value - 1 / x - math.pi * cotangent, math.nan)
        return m.where(x > -1e-20, -value, usual)

    value = _digamma(m, abs(x), m.log(abs(x)))
    return m.rarely(x < 0, reflect, value, x, value)


def trigamma(m: Basics, x: Number) -> Number:
    def reflect(x: Number, value: Number) -> Number:
        cosecant = math.pi / m.sin(math.pi * _from_whole(m, x))
        return cosecant * cosecant - value

    y = m.where(x < 0, 1 - x, x)
    w = 1 / (y + STIRLING_FROM)
    value = w + w * w * (0.5 + w * horner(w * w, _TRIGAMMA))
    for k in reversed(range(int(STIRLING_FROM))):
        value = value + 1 / ((y + k) * (y + k))
    return m.rarely(x < 0, reflect, value, x, value)


def stirling_error(m: Basics, x: Number) -> Number:
    log = m.log(x)
    small = _gammaln_small(m, x, log) - ((x - 0.5) * log - x + LOG_SQRT_2PI)
    return m.where(x < STIRLING_FROM, m.where(m.equal(x, 0), math.inf, small), _stirling(x))


def stirling_slope(m: Basics, x: Number) -> Number:
    return m.where(x < STIRLING_FROM, _digamma_small(m, x) - m.log(x) + 0.5 * (1 / x), _stirling_slope(x))


def _rise(m: Basics, x: Number, n: Number) -> tuple[Number, Number, Number]:
    """Whether x and x + n are both large, and by one logarithm log(x + n) if not and log1p(n / x) if so."""
    end, step = x + n, n * (1 / x)
    large = (x >= STIRLING_FROM) & (end >= STIRLING_FROM)
    # Far from 1 the ratio needs no correction, and 1 + step may have lost its digits.
    near = step > -0.5
    ratio = m.where(near, 1 + step, end * (1 / x))
    log = m.log(m.where(large, ratio, end))
    return large, log, m.where(near, log + (step - (ratio - 1)) * (x * (1 / end)), log)


def log_rising(m: Basics, x: Number, n: Number) -> Number:
    large, log_end, log_ratio = _rise(m, x, n)
    end, log_x = x + n, m.log(x)
    stirling = (end - 0.5) * log_ratio + n * (log_x - 1) + (_stirling(end) - _stirling(x))
    value = m.where(large, stirling, _gammaln(m, end, log_end) - _gammaln(m, x, log_x))
    return m.where(m.equal(n, 0), 0.0, m.where(end < math.inf, value, end * n))


def rising_slope(m: Basics, x: Number, n: Number) -> Number:
    """digamma(x + n) - digamma(x)."""
    large, log_end, log_ratio = _rise(m, x, n)
    end = x + n
    stirling = log_ratio + (0.5 * (n * (1 / x)) * (1 / end) + (_stirling_slope(end) - _stirling_slope(x)))
    value = m.where(large, stirling, _digamma(m, end, log_end) - _digamma(m, x, m.log(x)))
    return m.where(m.equal(n, 0), 0.0, value)


def _ordered(m: Basics, a: Number, b: Number) -> tuple[Number, Number]:
    return m.where(b < a, b, a), m.where(b < a, a, b)


def betaln(m: Basics, a: Number, b: Number) -> Number:
    small, large = _ordered(m, a, b)
    return _gammaln(m, small, m.log(small)) - log_rising(m, large, small)


def betaln_slope(m: Basics, a: Number, b: Number, x: Number) -> Number:
    """The slope in x, which is a or b."""
    small, large = _ordered(m, a, b)
    in_large = -rising_slope(m, large, small)
    gap = _digamma(m, small, m.log(small)) - _digamma(m, large, m.log(large))
    return m.where(x < large, gap + in_large, in_large)


def _at_most(m: Basics, x: Number, limit: float) -> Number:
    return m.where(x > limit, limit, x)


def _gaussian(m: Basics, x: Number, rate: float) -> Number:
    """exp(-rate x^2). Rounding x^2 would cost up to 700 ulp, so x is split to give an exact square."""
    h = _at_most(m, abs(x), 40.0)
    head = m.rint(h * 2.0**20) * 2.0**-20
    rest = (h - head) * (h + head)
    return m.exp(head * head * -rate) * horner(rest, (1.0, -rate, rate**2 / 2, -(rate**3) / 6))


_FAR = 1e10  # from here on, the Mills ratio is 1 / h


def erfc(m: Basics, x: Number) -> Number:
    tail = 2 * _ratio(_at_most(m, abs(x), _FAR) * math.sqrt(2), _MILLS) * _gaussian(m, x, 1.0)
    return m.where(x < 0, 2 - tail, tail)


def erf(m: Basics, x: Number) -> Number:
    size = 1 - erfc(m, abs(x))
    return m.where(abs(x) < 0.5, x * horner(x * x, _ERF), m.where(x < 0, -size, size))


def _normal_parts(m: Basics, x: Number) -> tuple[Number, Number, Number]:
    """exp(-x^2 / 2), ndtr(-|x|), and ndtr(x) with that exponential taken out if x < 0."""
    gaussian, mills = _gaussian(m, x, 0.5), _ratio(_at_most(m, abs(x), _FAR), _MILLS)
    tail = gaussian * mills
    return gaussian, tail, m.where(x < 0, mills, 1 - tail)


def ndtr(m: Basics, x: Number) -> Number:
    tail = _normal_parts(m, x)[1]
    return m.where(x < 0, tail, 1 - tail)


def log_ndtr(m: Basics, x: Number) -> Number:
    _, tail, scaled = _normal_parts(m, x)
    return m.log(scaled) + m.where(x < 0, -0.5 * x * x, (1 - scaled) - tail)


def log_ndtr_slope(m: Basics, x: Number) -> Number:
    gaussian, _, scaled = _normal_parts(m, x)
    return m.where(x < -_FAR, -x, m.where(x < 0, 1.0, gaussian) * math.exp(-LOG_SQRT_2PI) / scaled)


def log1mexp(m: Basics, x: Number) -> Number:
    rest = -m.expm1(x)
    return m.log(rest) + m.where(rest > 0.5, (1 - rest) - m.exp(x), 0.0)  # what rounding took from `rest`
