"""Special functions of arrays or nodes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fermiac.graph.elementwise import expit, primitive, softplus, where
from fermiac.graph.node import Array


def _scipy(name: str) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*args)

    return call


erfc = primitive("erfc", _scipy("erfc"), lambda g, out, x: g * (-2 / math.sqrt(math.pi)) * np.exp(-(x * x)))
gammaln = primitive("gammaln", _scipy("gammaln"), lambda g, out, x: g * digamma(x))
digamma = primitive("digamma", _scipy("digamma"))


@np.errstate(all="ignore")
def logit(p: Array) -> Array:
    return np.log(p) - np.log1p(-p)


@np.errstate(all="ignore")
def log1mexp(x: Array) -> Array:
    return where(x > -math.log(2), np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


@np.errstate(all="ignore")
def xlogy(x: Array, y: Array) -> Array:
    return np.where(x == 0, 0, x * np.log(y))


@np.errstate(all="ignore")
def xlog1py(x: Array, y: Array) -> Array:
    return np.where(x == 0, 0, x * np.log1p(y))


def betaln(a: Array, b: Array) -> Array:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def log_rising(x: Array, n: Array) -> Array:
    return gammaln(x + n) - gammaln(x)


def stirling_error(x: Array) -> Array:
    return gammaln(x) - ((x - 0.5) * np.log(x) - x + 0.5 * math.log(2 * math.pi))


@np.errstate(all="ignore")
def log_ndtr(x: Array) -> Array:
    return np.log(0.5 * erfc(x * -math.sqrt(0.5)))


#: SciPy's ufuncs, by the names that they report.
UFUNCS: dict[str, Callable[..., Any]] = {
    "expit": expit,
    "log_expit": lambda x: -softplus(-x),
    "logit": logit,
    "gammaln": gammaln,
    "betaln": betaln,
    "erfc": erfc,
    "log_ndtr": log_ndtr,
    "xlogy": xlogy,
    "xlog1py": xlog1py,
}
