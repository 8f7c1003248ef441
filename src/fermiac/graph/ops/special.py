"""Special functions of arrays or nodes, accurate in far tails and differentiable once in every argument."""

import ctypes
import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.graph.node import Array, Node, Operand
from fermiac.graph.op import Cost, Op
from fermiac.graph.ops.elementwise import Function, Ufunc, expit, function_of, primitive, softplus, where
from fermiac.graph.special_functions import formulas, iterative
from fermiac.graph.special_functions.scipy_backend import scipy_special, with_scipy_path
from fermiac.runtime import Jitted


class RoutineOutput(NamedTuple):
    """One of the `size` results of a scalar routine."""

    routine: Jitted[..., None]
    position: int
    size: int


#: What the compiler needs to know of each primitive here: its formula, its routine, or that SciPy has it.
FORMULAS: dict[Op, Function] = {}
OUTPUTS: dict[Op, RoutineOutput] = {}
FROM_SCIPY: list[Op] = []

_CHUNK = 8192  # elements, so that the temporaries of a formula stay in the cache


def _rarely(condition: Any, function: Function, otherwise: Any, *args: Any) -> Array:
    return np.where(condition, function(*args), otherwise) if np.count_nonzero(condition) else otherwise


_NUMPY = formulas.Basics(np.where, _rarely, np.equal, np.rint, np.exp, np.expm1, np.log, np.sin)


def _evaluate(formula: Function, *operands: Any) -> NDArray[Any]:
    args = [np.asarray(x, np.float64)[()] for x in operands]
    if np.broadcast(*args).size <= _CHUNK:
        return np.asarray(formula(_NUMPY, *args))[()]
    with np.nditer([*args, None], ["external_loop", "buffered"], buffersize=_CHUNK) as chunks:
        for *parts, result in chunks:
            result[...] = formula(_NUMPY, *parts)
        return chunks.operands[-1]


def _formula(formula: Function, *rules: Function, **traits: Any) -> Ufunc:
    function = with_scipy_path(formula.__name__, partial(_evaluate, formula))
    op = primitive(formula.__name__, function, *rules, cost=Cost.SLOW, **traits)
    FORMULAS[op] = formula
    return function_of(op)


def _run(output: RoutineOutput, *args: Any) -> Array:
    out = (ctypes.c_double * output.size)()
    call = ctypes.CFUNCTYPE(None, *[ctypes.c_double] * len(args), ctypes.c_void_p)(output.routine.address())
    each = np.frompyfunc(lambda *row: call(*row, out) or out[output.position], len(args), 1)
    return np.asarray(each(*args), np.float64)[()]


def _routine(routine: Jitted[..., None], slopes: int) -> Ufunc:
    """The primitive of a routine that gives a value and the slopes in its first arguments."""

    def define(position: int, *rules: Function) -> Ufunc:
        name = routine.function.__name__ + (f"_slope_{position}" if position else "")
        output, poles = RoutineOutput(routine, position, 1 + slopes), tuple(range(slopes))
        op = primitive(name, with_scipy_path(name, partial(_run, output)), *rules, steep=True, poles=poles)
        OUTPUTS[op] = output
        return function_of(op)

    def rule(slope: Function) -> Function:
        return lambda g, out, *args: g * slope(*args)

    return define(0, *[rule(define(1 + i)) for i in range(slopes)])


def _scipy(name: str, *rules: Function, **traits: Any) -> Ufunc:
    FROM_SCIPY.append(primitive(name, lambda *args: getattr(scipy_special(), name)(*args), *rules, **traits))
    return function_of(FROM_SCIPY[-1])


def _bell(x: Array) -> Array:
    return np.exp(-0.5 * (x * x)) / math.sqrt(2 * math.pi)


_trigamma, _stirling_slope = _formula(formulas.trigamma), _formula(formulas.stirling_slope)
_rising_slope, _log_ndtr_slope = _formula(formulas.rising_slope), _formula(formulas.log_ndtr_slope)
_betaln_slope = _formula(formulas.betaln_slope)
_log_gamma_mass = _routine(iterative.log_gamma_mass, 2)
_log_beta_mass = _routine(iterative.log_beta_mass, 3)
_log_scaled_bessel = _routine(iterative.log_scaled_bessel, 1)
_log_kve = _routine(iterative.log_scaled_bessel_k, 2)

digamma = _formula(formulas.digamma, lambda g, out, x: g * _trigamma(x), poles=(0,))
gammaln = _formula(formulas.gammaln, lambda g, out, x: g * digamma(x), poles=(0,))
#: gammaln(x) - ((x - 1/2) log(x) - x + log(2 pi) / 2).
stirling_error = _formula(formulas.stirling_error, lambda g, out, x: g * _stirling_slope(x))
#: gammaln(x + n) - gammaln(x), for x >= 0 and x + n >= 0.
log_rising = _formula(
    formulas.log_rising, lambda g, out, x, n: g * _rising_slope(x, n), lambda g, out, x, n: g * digamma(x + n)
)
#: For a, b >= 0.
betaln = _formula(
    formulas.betaln,
    lambda g, out, a, b: g * _betaln_slope(a, b, a),
    lambda g, out, a, b: g * _betaln_slope(a, b, b),
)
#: log(1 - exp(x)), for x <= 0.
log1mexp = _formula(formulas.log1mexp, lambda g, out, x: -(g * np.exp(x) / np.abs(np.expm1(x))), poles=(0,))
erf = _formula(formulas.erf, lambda g, out, x: g * (2 / math.sqrt(math.pi)) * np.exp(-(x * x)))
erfc = _formula(formulas.erfc, lambda g, out, x: g * (-2 / math.sqrt(math.pi)) * np.exp(-(x * x)))
ndtr = _formula(formulas.ndtr, lambda g, out, x: g * _bell(x))
log_ndtr = _formula(formulas.log_ndtr, lambda g, out, x: g * _log_ndtr_slope(x))
ndtri = _scipy("ndtri", lambda g, out, p: g / _bell(out), poles=(0,))
owens_t = _scipy(
    "owens_t",
    lambda g, out, h, a: g * -0.5 * _bell(h) * erf(a * h * math.sqrt(0.5)),
    lambda g, out, h, a: g * _bell(h) * _bell(a * h) / (1 + a * a),
)

_quiet = np.errstate(all="ignore")


@_quiet
def logit(p: Array) -> Array:
    return np.log(p) - np.log1p(np.negative(p))


def _times_log(x: Array, y: Array, log: Array) -> Array:
    """The log is hidden only where it must be, so that it is still the slope at x = 0."""
    return x * where(np.equal(x, 0) & ~np.isfinite(log) & np.equal(y, y), 0, log)


@_quiet
def xlogy(x: Array, y: Array) -> Array:
    return _times_log(x, y, np.log(y))


@_quiet
def xlog1py(x: Array, y: Array) -> Array:
    return _times_log(x, y, np.log1p(y))


def log_gammainc(a: Operand, x: Operand) -> Array:
    """The log of the regularised lower incomplete gamma function."""
    return _log_gamma_mass(a, x, -1)


def log_gammaincc(a: Operand, x: Operand) -> Array:
    """The log of the regularised upper incomplete gamma function."""
    return _log_gamma_mass(a, x, 1)


def log_betainc(a: Operand, b: Operand, x: Operand) -> Array:
    """The log of the regularised incomplete beta function."""
    return _log_beta_mass(a, b, x, -1)


def log_betaincc(a: Operand, b: Operand, x: Operand) -> Array:
    """log(1 - betainc(a, b, x)), which unlike log_betainc(b, a, 1 - x) keeps the digits of a small x."""
    return _log_beta_mass(a, b, x, 1)


def log_i0e(x: Array) -> Array:
    """log(I0(x)) - |x|. The slope at 0 is that from the right."""
    return _log_scaled_bessel(where(x < 0, -x, x) if type(x) is Node else np.abs(x))


def _exp_of(function: Function) -> Function:
    return lambda *args: np.exp(function(*args))


def _gamma(x: Array) -> Array:
    negative = (x < 0) & (np.floor(x) % 2 == 1)
    value: Array = where(negative, -1, 1) * np.exp(gammaln(x))
    return value


def _erfinv(y: Array) -> Array:
    """A series near 0, where 1 - |y| has lost the digits of y."""
    z = math.pi * y * y
    series = math.sqrt(math.pi) / 2 * y * (1 + z * (1 / 12 + z * (7 / 480 + z * (127 / 40320))))
    tail = ndtri(0.5 * where(y < 0, 1 + y, 1 - y)) * math.sqrt(0.5)
    return where(np.abs(y) < 0.01, series, where(y < 0, tail, -tail))


def _boxcox(log: Array, power: Array) -> Array:
    """From the log of the value. A series near a power of 0 keeps the slope in that."""
    z = power * where(np.equal(power, 0) & np.isinf(log), 0, log)
    return where(np.abs(z) < 1e-4, log * (1 + z * (0.5 + z * (1 / 6 + z / 24))), np.expm1(z) / power)


def _log_of_inverse_boxcox(y: Array, power: Array) -> Array:
    z = power * y
    return where(np.abs(z) < 1e-4, y * (1 - z * (0.5 - z * (1 / 3 - z / 4))), np.log1p(z) / power)


#: SciPy's ufuncs, by the names that they report.
UFUNCS: dict[str, Function] = {
    "expit": expit,
    "log_expit": lambda x: -softplus(-x),
    "logit": logit,
    "xlogy": xlogy,
    "xlog1py": xlog1py,
    "entr": lambda x: where(x < 0, -math.inf, -xlogy(x, x)),
    "exp10": lambda x: np.exp(x * math.log(10)),
    "exprel": lambda x: where(np.abs(x) < 1e-5, 1 + x * (0.5 + x / 6), np.expm1(x) / x),
    "erf": erf,
    "erfc": erfc,
    "erfcinv": lambda y: ndtri(0.5 * y) * -math.sqrt(0.5),
    "erfinv": _erfinv,
    "boxcox": lambda x, power: _boxcox(np.log(x), power),
    "boxcox1p": lambda x, power: _boxcox(np.log1p(x), power),
    "inv_boxcox": _exp_of(_log_of_inverse_boxcox),
    "inv_boxcox1p": lambda y, power: np.expm1(_log_of_inverse_boxcox(y, power)),
    "kv": lambda order, x: np.exp(_log_kve(order, x) - x),
    "kve": _exp_of(_log_kve),
    "ndtr": ndtr,
    "log_ndtr": log_ndtr,
    "ndtri": ndtri,
    "owens_t": owens_t,
    "gammaln": gammaln,
    "loggamma": lambda x: where(x < 0, math.nan, gammaln(x)),
    "gamma": _gamma,
    "psi": digamma,
    "poch": _exp_of(log_rising),
    "betaln": betaln,
    "beta": _exp_of(betaln),
    "gammainc": _exp_of(log_gammainc),
    "gammaincc": _exp_of(log_gammaincc),
    "betainc": _exp_of(log_betainc),
    "betaincc": _exp_of(log_betaincc),
    "i0": lambda x: np.exp(log_i0e(x) + where(x < 0, -x, x)),
    "i0e": _exp_of(log_i0e),
}
