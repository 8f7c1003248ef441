"""The machine code of each elementwise primitive."""

import operator
from collections.abc import Callable
from typing import Any

from fermiac.compiler.ir import INT, Value, select


def maximum(a: Value, b: Value) -> Value:
    """As in NumPy, a NaN on either side is the result."""
    return select((a > b) | ~a.equals(a), a, b)


def minimum(a: Value, b: Value) -> Value:
    return select((a < b) | ~a.equals(a), a, b)


def _index(x: Value, last: Value) -> Any:
    whole = select(x > 0, select(x < last, x, last), 0.0).cast("fptosi", INT)
    return whole if whole.lanes == 1 else tuple(map(whole.lane, range(whole.lanes)))


def _intrinsic(name: str) -> Callable[[Value], Value]:
    return lambda x: x.code.intrinsic(name, x)


def _libm(name: str) -> Callable[..., Value]:
    return lambda x, *rest: x.code.libm(name, x, *rest)


exp, log1p = _libm("exp"), _libm("log1p")


def _expit(x: Value) -> Value:
    small = exp(-abs(x))
    return select(x >= 0, 1.0, small) / (1 + small)


def _logaddexp(a: Value, b: Value) -> Value:
    gap = select(a.equals(b), 0.0, a - b)
    return select(gap > 0, a, b) + log1p(exp(-abs(gap)))


LOWERINGS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": abs,
    "maximum": maximum,
    "minimum": minimum,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.equals,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "where": select,
    "index": _index,
    "detach": lambda x: x,
    "sqrt": _intrinsic("sqrt"),
    "floor": _intrinsic("floor"),
    "rint": _intrinsic("rint"),
    "exp": exp,
    "expm1": _libm("expm1"),
    "log": _libm("log"),
    "log1p": log1p,
    "power": _libm("pow"),
    "tanh": _libm("tanh"),
    "sin": _libm("sin"),
    "cos": _libm("cos"),
    "arctan2": _libm("atan2"),
    "erfc": _libm("erfc"),
    "gammaln": _libm("lgamma"),
    "expit": _expit,
    "softplus": lambda x: select(x > 0, x, 0.0) + log1p(exp(-abs(x))),
    "logaddexp": _logaddexp,
}
