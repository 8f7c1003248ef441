"""SciPy's ufuncs in place of the scalar routines of `iterative.py`, wherever they keep their digits.

Outside compiled code a routine is called once per element, 20 to 70 times slower than a ufunc. But importing
SciPy takes longer than a small fit, so it serves only calls on plain numbers from outside a model. The
outermost call decides, and never what happens to be imported: that would change the last digits of the draws.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import cache
from typing import Any, Protocol, TypeVar, cast

import numpy as np

from fermiac.graph.node import Array
from fermiac.graph.ops.elementwise import Function

T = TypeVar("T")

_WANTED: ContextVar[bool | None] = ContextVar("scipy_wanted", default=None)


class _Ufuncs(Protocol):
    def __getattr__(self, name: str) -> Function: ...


@cache
def scipy_special() -> _Ufuncs:
    """`scipy.special`, imported at first use."""
    import scipy.special

    return cast(_Ufuncs, scipy.special)


@np.errstate(all="ignore")
def with_scipy(wanted: bool, function: Callable[..., T], *args: Any) -> T:
    """Call a function without NumPy's warnings, and with or without SciPy unless a caller has decided."""
    if _WANTED.get() is not None:
        return function(*args)
    token = _WANTED.set(wanted)
    try:
        return function(*args)
    finally:
        _WANTED.reset(token)


def scipy_wanted() -> bool:
    """Whether the call under way may use SciPy."""
    return bool(_WANTED.get())


def _recompute_where(values: Array, doubtful: Array, function: Function, *args: Array) -> Array:
    """Overwrite the doubtful `values` by an elementwise function of the arguments."""
    if not isinstance(doubtful, np.ndarray):
        return function(*args) if doubtful else values
    if np.count_nonzero(doubtful):
        *args, doubtful = (  # type: ignore[assignment]
            x if np.shape(x) in ((), values.shape) else np.broadcast_to(x, values.shape)
            for x in (*args, doubtful)
        )
        values[doubtful] = function(*(x[doubtful] if np.ndim(x) else x for x in args))
    return values


def _log_regularised(share: Function, rest: Function, usual: Array, *args: Array) -> tuple[Array, Array]:
    """The log of a regularised incomplete function, whose last argument is x, for `usual` shapes."""
    p = share(*args)
    log_p = _recompute_where(np.log(p), p > 0.999, lambda *args: np.log1p(-rest(*args)), *args)
    return log_p, ~((p > 1e-100) & usual & (args[-1] > 1e-300)) & (args[-1] > 0)


def _gamma_mass(s: _Ufuncs, a: Array, x: Array, side: int) -> tuple[Array, Array]:
    below, above = s.gammainc, s.gammaincc
    return _log_regularised(*((below, above) if side < 0 else (above, below)), a < 1e4, a, x)


def _beta_mass(s: _Ufuncs, a: Array, b: Array, x: Array, side: int) -> tuple[Array, Array]:
    def above(a: Array, b: Array, x: Array) -> Array:  # betaincc is ten times slower than betainc
        return _recompute_where(s.betainc(b, a, 1 - x), np.less(x, 1e-3) & (x > 0), near_zero, a, b, x)

    def near_zero(a: Array, b: Array, x: Array) -> Array:  # betaincc rounds 1 - x if both shapes are 1/2
        return _recompute_where(1 - (below := s.betainc(a, b, x)), below > 0.5, s.betaincc, a, b, x)

    return _log_regularised(*((s.betainc, above) if side < 0 else (above, s.betainc)), a + b < 1e4, a, b, x)


def _log_rising(s: _Ufuncs, x: Array, n: Array) -> tuple[Array, Array]:
    """The one formula that is too slow on plain numbers. A difference cancels where x is far above n."""
    value = s.gammaln(x + n) - s.gammaln(x)
    return value, ~(np.isfinite(value) & (x < 1000 + 4 * n))


#: For a primitive: from `scipy.special` and the arguments, its values and a mask of the inaccurate ones.
#: SciPy loses digits with shapes above 1e4, close to underflow, and in the log of a value close to 1.
_UFUNCS: dict[str, Callable[..., tuple[Array, Array]]] = {
    "log_rising": _log_rising,
    "log_scaled_bessel": lambda s, x: (np.log(s.i0e(x)), x < 1e-3),
    "log_gamma_mass": _gamma_mass,
    "log_beta_mass": _beta_mass,
}


def with_scipy_path(name: str, general: Function) -> Function:
    """The NumPy evaluation of a primitive, by SciPy if it has the function and is wanted."""

    def evaluate(*args: Array) -> Array:
        if not _WANTED.get():
            return general(*args)
        return _recompute_where(*_UFUNCS[name](scipy_special(), *args), general, *args)

    return evaluate if name in _UFUNCS else general
