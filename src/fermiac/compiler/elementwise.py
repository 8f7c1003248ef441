"""The machine code of each elementwise primitive."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from fermiac.compiler import calls, vector_math
from fermiac.compiler.values import INT, Value, select
from fermiac.graph.ops import special
from fermiac.graph.special_functions import formulas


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


_BASICS = formulas.Basics(
    where=select,
    rarely=calls.rarely,
    equal=Value.equals,
    rint=_intrinsic("rint"),
    exp=vector_math.exp,
    expm1=vector_math.expm1,
    log=vector_math.log,
    sin=vector_math.libm("sin"),  # only in rare branches, where short code counts for more than speed
)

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
    "floor_divide": vector_math.floor_divide,
    "exp": vector_math.exp,
    "expm1": vector_math.expm1,
    "log": vector_math.log,
    "log1p": vector_math.log1p,
    "power": vector_math.power,
    "tanh": vector_math.tanh,
    "sin": vector_math.sin,
    "cos": vector_math.cos,
    "expit": vector_math.expit,
    "softplus": vector_math.softplus,
    "logaddexp": vector_math.logaddexp,
    "arctan2": vector_math.libm("atan2"),
    **{name: partial(formula, _BASICS) for name, formula in special.FORMULAS.items()},
    **{name: partial(calls.routine, output) for name, output in special.OUTPUTS.items()},
    **{name: partial(calls.scipy_special, name) for name in special.FROM_SCIPY},
}
