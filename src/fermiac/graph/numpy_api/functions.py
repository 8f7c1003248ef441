"""The NumPy and SciPy calls that work on nodes."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce, wraps
from typing import Any

import numpy as np

from fermiac.errors import TraceError
from fermiac.graph import sparse
from fermiac.graph.conversion import as_node, is_boolean
from fermiac.graph.node import FUNCTIONS, LITERAL, Array, ArrayLike, Node
from fermiac.graph.numpy_api import interpolation, products, reductions, shaping, sorting
from fermiac.graph.numpy_api.dispatch import dispatch
from fermiac.graph.op import Op
from fermiac.graph.ops import linalg, special
from fermiac.graph.ops.elementwise import (
    AND,
    ARCTAN2,
    ELEMENTWISE,
    EQUAL,
    LESS,
    LESS_EQUAL,
    MAXIMUM,
    MINIMUM,
    NOT,
    OR,
    POWER,
    WHERE,
    apply,
    as_bool,
    as_number,
    where,
)


def _where(condition: ArrayLike, *branches: Any) -> Node:
    if len(branches) != 2:
        raise TraceError("np.where(mask) has no fixed length on latents: use np.where(mask, a, b)")
    return apply(WHERE, condition, *branches)


def _select(condlist: Any, choicelist: Any, default: ArrayLike = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = apply(WHERE, condition, choice, default)
    return default


def _power(base: ArrayLike, exponent: ArrayLike) -> Array:
    x, y = as_number(as_node(base)), as_node(exponent)
    known: Any = (
        exponent if isinstance(exponent, int | float | np.number) else y.param if y.op is LITERAL else None
    )
    if known == 0.5:
        return np.sqrt(x)
    if known is not None and known and abs(known) <= 8 and known % 1 == 0:
        product = reduce(operator.mul, [x] * int(abs(known)))
        return product if known > 0 else 1 / product
    return apply(POWER, x, y)


def _clip(a: ArrayLike, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    lower, upper = min if a_min is None else a_min, max if a_max is None else a_max
    raised = a if lower is None else apply(MAXIMUM, a, lower)
    return raised if upper is None else apply(MINIMUM, raised, upper)


def _astype(x: Node, dtype: Any) -> Array:
    code = np.dtype(dtype).kind
    if code in "iu" and x.kind == "real":
        return np.trunc(x)
    return as_bool(x) if code == "b" else as_number(x)


def _outer(function: Callable[..., Any], a: ArrayLike, b: ArrayLike) -> Any:
    x, y = as_node(a), as_node(b)
    return function(x[..., *[None] * y.ndim], y)


def _logical(op: Op, a: ArrayLike, b: ArrayLike) -> Node:
    if any(isinstance(x, Node) and x.kind != "bool" for x in (a, b)):
        raise TraceError(
            "`&`, `|` and `^` join comparisons: put each in brackets, as in (a > 0) & (b > 0). "
            "A power is written a**2"
        )
    return apply(op, a, b)


def _keeping_bool(function: Callable[..., Any], operands: int) -> Callable[..., Any]:
    """As in NumPy, the result is boolean if the first arguments all are."""

    @wraps(function)
    def call(*args: Any, **options: Any) -> Node:
        result = function(*args, **options)
        return as_bool(as_node(result)) if all(map(is_boolean, args[:operands])) else result

    return call


def _remainder(a: Any, b: Any) -> Any:
    return as_node(a) - as_node(b) * np.floor_divide(a, b)


def _arcsinh(x: Node) -> Node:
    size = where(x < 0, -x, x)
    result = where(
        size > 1e8, np.log(2 * size), np.log1p(size + size * size / (1 + np.sqrt(1 + size * size)))
    )
    return where(x < 0, -result, result)


def _sinh(x: Node) -> Any:
    return 0.5 * (np.expm1(x) - np.expm1(-x))


def _sinc(x: Node) -> Node:
    """A series near 0, where the slope of the ratio cancels."""
    angle = math.pi * x
    square = angle * angle
    return where(square < 1e-4, 1 - square / 6 * (1 - square / 20), np.sin(angle) / angle)


FUNCTIONS.update({op.name: partial(apply, op) for op in ELEMENTWISE if hasattr(np, op.name)})
FUNCTIONS.update(special.UFUNCS | reductions.CALLS | shaping.CALLS | products.CALLS)
FUNCTIONS.update(interpolation.CALLS | sorting.CALLS)
FUNCTIONS.update(
    dispatch=dispatch,
    # arithmetic
    positive=as_node,
    square=lambda x: _power(x, 2),
    reciprocal=lambda x: 1 / x,
    power=_power,
    cbrt=lambda x: np.sign(x) * np.abs(x) ** (1 / 3),
    hypot=lambda a, b: np.sqrt(as_node(a) ** 2 + as_node(b) ** 2),
    sign=lambda x: where(x > 0, 1, where(x < 0, -1, np.floor(x))),
    ceil=lambda x: -np.floor(-x),
    trunc=lambda x: np.sign(x) * np.floor(np.abs(x)),
    round=lambda a, decimals=0: np.rint(a * 10.0**decimals) / 10.0**decimals if decimals else np.rint(a),
    remainder=_remainder,
    clip=_clip,
    astype=_astype,
    exp2=lambda x: np.exp(x * math.log(2)),
    log2=lambda x: np.log(x) / math.log(2),
    log10=lambda x: np.log(x) / math.log(10),
    tan=lambda x: np.sin(x) / np.cos(x),
    arctan=lambda x: apply(ARCTAN2, x, 1),
    arcsin=lambda x: np.arctan2(x, np.sqrt((1 - x) * (1 + x))),
    arccos=lambda x: np.arctan2(np.sqrt((1 - x) * (1 + x)), x),
    sinc=_sinc,
    sinh=_sinh,
    cosh=lambda x: 0.5 * (np.exp(x) + np.exp(-x)),
    arcsinh=_arcsinh,
    arccosh=lambda x: np.log1p(x - 1 + np.sqrt(x - 1) * np.sqrt(x + 1)),
    arctanh=lambda x: 0.5 * (np.log1p(x) - np.log1p(-x)),
    deg2rad=lambda x: x * (math.pi / 180),
    rad2deg=lambda x: x * (180 / math.pi),
    # logic
    where=_where,
    select=_select,
    greater=lambda a, b: apply(LESS, b, a),
    greater_equal=lambda a, b: apply(LESS_EQUAL, b, a),
    not_equal=lambda a, b: apply(NOT, apply(EQUAL, a, b)),
    logical_and=partial(apply, AND),
    logical_or=partial(apply, OR),
    logical_not=partial(apply, NOT),
    bitwise_and=partial(_logical, AND),
    bitwise_or=partial(_logical, OR),
    logical_xor=lambda a, b: as_bool(as_node(a)) != as_bool(as_node(b)),
    bitwise_xor=lambda a, b: _logical(OR, a, b) & ~_logical(AND, a, b),
    invert=lambda x: apply(NOT, _logical(AND, x, True)),
    heaviside=lambda x, at_0: where(x == 0, at_0, np.maximum(np.sign(x), 0)),
    isnan=lambda x: x != x,
    isinf=lambda x: np.abs(x) == math.inf,
    isfinite=lambda x: np.abs(x) < math.inf,
    # matrices
    matmul=linalg.matmul,
    outer=lambda a, b: _outer(np.multiply, as_node(a).ravel(), as_node(b).ravel()),
    tril=linalg.tril,
    triu=linalg.triu,
    cholesky=lambda a, *, upper=False: linalg.cholesky(a.mT).mT if upper else linalg.cholesky(a),
    eigh=linalg.eigh,
    eigvalsh=lambda a, UPLO="L": linalg.eigh(a, UPLO)[0],
    solve=linalg.solve,
    inv=linalg.inv,
    slogdet=linalg.slogdet,
    det=lambda a: linalg.slogdet(a)[0] * np.exp(linalg.slogdet(a)[1]),
)
#: The calls that keep booleans boolean, though they work in numbers, by how many operands they have.
_KEEP_BOOL = {
    1: "absolute floor ceil trunc max min tril triu diag pad insert full_like matrix_power multi_dot "
    "maximum.reduce minimum.reduce maximum.accumulate minimum.accumulate",
    2: "matmul dot vecdot matvec inner tensordot convolve correlate",
}
FUNCTIONS.update(
    {x: _keeping_bool(FUNCTIONS[x], n) for n, names in _KEEP_BOOL.items() for x in names.split()}
)
FUNCTIONS.update({name: sparse.with_sparse(name, FUNCTIONS[name]) for name in sparse.OPERATORS})
_ALIASES = {"around": "round", "radians": "deg2rad", "degrees": "rad2deg", "amax": "max", "amin": "min"}
_ALIASES |= {"fabs": "absolute", "float_power": "power", "empty_like": "zeros_like"}
FUNCTIONS.update({alias: FUNCTIONS[name] for alias, name in _ALIASES.items()})
_PAIRWISE = np.add, np.subtract, np.multiply, np.divide, np.power, np.minimum, np.maximum
FUNCTIONS.update({f"{f.__name__}.outer": partial(_outer, f) for f in _PAIRWISE})
