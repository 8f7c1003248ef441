"""Primitives that work element by element, and the identities that simplify them."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol, cast, overload

import numpy as np

from fermiac.graph.conversion import as_node
from fermiac.graph.node import (
    DATA,
    LITERAL,
    VARIABLE,
    Array,
    ArrayLike,
    Node,
    is_constant,
    is_whole,
    literal,
    make,
)
from fermiac.graph.op import Cost, Kind, Op, Shape, always, at_most_one
from fermiac.graph.ops.views import (
    VIEW,
    aligned,
    broadcast_axes,
    broadcast_shapes,
    broadcast_to,
    unbroadcast,
    view,
)

Function = Callable[..., Array]


class Ufunc(Protocol):
    """An elementwise function, whose result is traced if any argument is."""

    @overload
    def __call__(self, first: Node, /, *others: ArrayLike) -> Node: ...
    @overload
    def __call__(self, *args: ArrayLike) -> Array: ...


#: Every elementwise primitive.
ELEMENTWISE: list[Op] = []

_ZERO, _ONE, _MINUS_ONE = map(literal, (0, 1, -1))


def primitive(name: str, function: Callable[..., Any], *rules: Function | None, **traits: Any) -> Op:
    """Define an elementwise primitive by its NumPy function, its derivatives and any traits of `Op`.

    There is one rule per argument, `rule(cotangent, result, *arguments)`, and none for a step function.
    """

    def derivative(node: Node, g: Node, position: int) -> Any:
        rule = rules[position]
        return rule and rule(g, node, *node.args)

    def masked_derivative(node: Node, g: Node, position: int) -> Any:
        part = derivative(node, g, position)
        return None if part is None else where(g == 0, 0, part)

    def batch(node: Node, size: int, *args: Node) -> Node:
        return apply(op, *(aligned(new, old, node.ndim) for new, old in zip(args, node.args, strict=True)))

    op = Op(
        name,
        lambda node, *args: function(*args),
        derivative if rules else None,
        batch,
        elementwise=True,
        axes=broadcast_axes,
        rebuild=lambda node, args, shape: apply(op, *args),
        **{"masked_derivative": masked_derivative, **traits},
    )
    ELEMENTWISE.append(op)
    return op


def function_of(op: Op) -> Ufunc:
    """An elementwise primitive as a function of nodes or of plain arrays."""
    assert op.evaluate
    quiet = np.errstate(all="ignore")(op.evaluate)
    return cast(Ufunc, lambda *args: apply(op, *args) if Node in map(type, args) else quiet(None, *args))


def apply(op: Op, *operands: ArrayLike) -> Node:
    """The node of an elementwise primitive. Tracing spends most of its time here."""
    args: list[Node] = []
    shape: Shape = ()
    plain = op.convert is None
    for operand in operands:
        arg = operand if type(operand) is Node else as_node(operand)
        args.append(arg)
        if arg.shape != shape and arg.shape:
            shape = broadcast_shapes(shape, arg.shape) if shape else arg.shape
        if arg.op is VIEW or arg.kind == "bool":
            plain = False
    inner = shape
    if not plain:
        if op.on_booleans and all(arg.kind == "bool" for arg in args):
            op = op.on_booleans
        args = [unbroadcast(arg) for arg in args]  # work on what varies, and broadcast afterwards
        args = op.convert(args) if op.convert else [*map(as_number, args)]
        inner = broadcast_shapes(*[arg.shape for arg in args])
    result: Node | None = op.simplify(*args) if op.simplify else None
    if result is None and len(args) == 1 and args[0].op is WHERE and op.kind == "real":
        result = _within_branches(op, args[0])
    if result is None:
        result = make(op, args, None, inner, op.kind if isinstance(op.kind, str) else op.kind(args))
    return result if result.shape == shape else broadcast_to(result, shape)


def _within_branches(op: Op, x: Node) -> Node | None:
    """f(where(c, a, b)) as where(c, f(a), f(b)) for small a and b, like the rates around a change point."""
    condition, a, b = x.args
    return apply(WHERE, condition, apply(op, a), apply(op, b)) if a.size + b.size < x.size else None


def _whole_kind(args: list[Node]) -> Kind:
    whole = is_whole(args[0]) and is_whole(args[-1]) and not args[0].op is args[-1].op is LITERAL
    return "int" if whole else "real"


def _branch_kind(args: list[Node]) -> Kind:
    return "bool" if args[1].kind == "bool" else "int" if is_whole(args[1]) and is_whole(args[2]) else "real"


def _convert_where(args: list[Node]) -> list[Node]:
    condition, a, b = args
    return [as_bool(condition), *((a, b) if a.kind == b.kind == "bool" else map(as_number, (a, b)))]


def as_number(x: Node) -> Node:
    return apply(WHERE, x, 1, 0) if x.kind == "bool" else x


def as_bool(x: Node) -> Node:
    return x if x.kind == "bool" else apply(NOT, apply(EQUAL, x, 0))


def source_of(x: Node) -> Node:
    """The array from which x was taken by views and slices."""
    while x.op.selects and len(x.args) == 1:
        x = x.args[0]
    return x


def finite(x: Node) -> Node:
    """x with 0 for NaN and infinities. A bare variable is trusted to have none."""
    return x if source_of(x).op is VARIABLE else where(abs(x) < math.inf, x, 0)


# Each identity holds for infinities and NaN too. Those with logarithms also keep the far tails accurate.


def _undo(op: Op, x: Node) -> Node | None:
    return x.args[0] if x.op is op else None


def _add(a: Node, b: Node) -> Node | None:
    return a if b is _ZERO else b if a is _ZERO else None


def _subtract(a: Node, b: Node) -> Node | None:
    return a if b is _ZERO else apply(NEGATIVE, b) if a is _ZERO else None


def _multiply(a: Node, b: Node) -> Node | None:
    if a is _ONE or b is _ONE:
        return b if a is _ONE else a
    if a is _MINUS_ONE or b is _MINUS_ONE:
        return apply(NEGATIVE, b if a is _MINUS_ONE else a)
    return None


def _where(condition: Node, a: Node, b: Node) -> Node | None:
    if condition.op is DATA:
        return a if condition.param.all() else None if condition.param.any() else b
    return a if a is b else None


def _settled(neutral: bool) -> Callable[[Node, Node], Node | None]:
    def simplify(a: Node, b: Node) -> Node | None:
        for known, other in (a, b), (b, a):
            if known.op is DATA and (known.param.all() or not known.param.any()):
                return other if known.param.all() == neutral else known
        return None

    return simplify


def _log(x: Node) -> Node | None:
    if x.op is VIEW and x.args[0].op in (EXP, EXPIT):
        return view(apply(LOG, x.args[0]), x.param, x.shape)
    if x.op is EXPIT:
        return apply(NEGATIVE, softplus(-x.args[0]))
    if x.op is SUBTRACT and x.args[0] is _ONE:
        return _log1p(apply(NEGATIVE, x.args[1]))
    if x.op in (MULTIPLY, DIVIDE) and any(map(_is_scaled_exp, x.args, x.args[::-1])):
        return apply(ADD if x.op is MULTIPLY else SUBTRACT, *(apply(LOG, a) for a in x.args))
    return _undo(EXP, x)


def _is_scaled_exp(x: Node, factor: Node) -> bool:
    """As in a rate times an exposure, where the log of the factor is cheap or known."""
    if x.op is not EXP:
        return False
    return bool(np.all(factor.param >= 0)) if is_constant(factor) else factor.size < x.size


def _log1p(x: Node) -> Node | None:
    if x.op is NEGATIVE and x.args[0].op is EXPIT:
        return apply(NEGATIVE, softplus(x.args[0].args[0]))
    return softplus(x.args[0]) if x.op is EXP else None


def _expit(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1.0, small) / (1 + small)


def _share(g: Node, a: Node, b: Node) -> Node:
    """The part of g that goes to a when a is the larger. A tie is split, which keeps max(x, x) right."""
    return where(a > b, g, where(a == b, 0.5 * g, 0))


def _gap(a: Node, b: Node) -> Node:
    return where(a == b, 0, a - b)  # equal infinities too


def _power_by_base(g: Node, out: Node, x: Node, y: Node) -> Node:
    lower = apply(POWER, x, y - 1)
    return g * where((y == 0) | (lower == 0), 0, y * lower)


def _power_by_exponent(g: Node, out: Node, x: Node, y: Node) -> Node:
    return g * where((x <= 0) | (out == 0), 0, out * np.log(x))


def _over_square(leg: Node, y: Node, x: Node) -> Node:
    """A slope of an angle, which is flat far away and is taken as flat at the origin."""
    square = x * x + y * y
    return where((square == 0) | (square == math.inf), 0, leg / square)


# fmt: off
_LOGIC: dict[str, Any] = {"kind": "bool", "convert": lambda args: [*map(as_bool, args)]}
AND = primitive("and", np.logical_and, simplify=_settled(True), **_LOGIC)
OR = primitive("or", np.logical_or, simplify=_settled(False), **_LOGIC)
NOT: Op = primitive("not", np.logical_not, simplify=lambda x: _undo(NOT, x), **_LOGIC)
LESS = primitive("less", np.less, kind="bool")
LESS_EQUAL = primitive("less_equal", np.less_equal, kind="bool")
EQUAL: Op = primitive("equal", np.equal, kind="bool")
FLOOR = primitive("floor", np.floor, kind="int", piecewise=True)
RINT = primitive("rint", np.rint, kind="int", piecewise=True)
FLOOR_DIVIDE = primitive("floor_divide", np.floor_divide, kind="int", piecewise=True)
#: A number as an index that is never out of bounds.
INDEX = primitive("index", lambda x, last: np.fmin(np.fmax(x, 0), last).astype(np.int64), kind="index",
                  cost=Cost.FREE)

# These hand on a cotangent, its negative or 0, and so need no masked derivative.
_HANDS_ON: dict[str, Any] = {"kind": _whole_kind, "masked_derivative": None}
_PIECEWISE: dict[str, Any] = {**_HANDS_ON, "piecewise": True}
_LINEAR: dict[str, Any] = {**_HANDS_ON, "affine": always, "cost": Cost.CHEAP}
ADD: Op = primitive("add", np.add, lambda g, out, a, b: g, lambda g, out, a, b: g,
                    simplify=_add, on_booleans=OR, nonzero=any, **_LINEAR)
SUBTRACT: Op = primitive("subtract", np.subtract, lambda g, out, a, b: g, lambda g, out, a, b: -g,
                         simplify=_subtract, **_LINEAR)
NEGATIVE: Op = primitive("negative", np.negative, lambda g, out, x: -g,
                         simplify=lambda x: _undo(NEGATIVE, x), nonzero=all, **_LINEAR)
ABSOLUTE = primitive("absolute", np.absolute, lambda g, out, x: where(x > 0, g, where(x < 0, -g, 0)),
                     nonzero=all, **_PIECEWISE)
MAXIMUM = primitive("maximum", np.maximum, lambda g, out, a, b: _share(g, a, b),
                    lambda g, out, a, b: _share(g, b, a), on_booleans=OR, masks=always, **_PIECEWISE)
MINIMUM = primitive("minimum", np.minimum, lambda g, out, a, b: _share(g, b, a),
                    lambda g, out, a, b: _share(g, a, b), on_booleans=AND, masks=always, **_PIECEWISE)
WHERE: Op = primitive("where", np.where, None, lambda g, out, c, a, b: where(c, g, 0),
                      lambda g, out, c, a, b: where(c, 0, g), kind=_branch_kind, convert=_convert_where,
                      simplify=_where, affine=lambda moving: not moving[0], masks=always,
                      masked_derivative=None)

MULTIPLY: Op = primitive("multiply", np.multiply, lambda g, out, a, b: g * b, lambda g, out, a, b: g * a,
                         kind=_whole_kind, simplify=_multiply, on_booleans=AND, affine=at_most_one,
                         nonzero=all, cost=Cost.CHEAP)
DIVIDE: Op = primitive("divide", np.divide, lambda g, out, a, b: g / b, lambda g, out, a, b: -(g / b * out),
                       simplify=lambda a, b: a if b is _ONE else None, affine=lambda moving: not moving[1],
                       nonzero=all, poles=(1,))
ARCTAN2 = primitive("arctan2", np.arctan2, lambda g, out, y, x: g * _over_square(x, y, x),
                    lambda g, out, y, x: -(g * _over_square(y, y, x)))

_slow = partial(primitive, cost=Cost.SLOW)
SQRT = _slow("sqrt", np.sqrt, lambda g, out, x: g * (0.5 / out), steep=True, nonzero=all)
POWER: Op = _slow("power", np.power, _power_by_base, _power_by_exponent, steep=True, poles=(0,),
                  nonzero=lambda flags: flags[0])
EXP: Op = _slow("exp", np.exp, lambda g, out, x: g * out, nonzero=always)
EXPM1 = _slow("expm1", np.expm1, lambda g, out, x: g * np.exp(x), nonzero=all)
LOG: Op = _slow("log", np.log, lambda g, out, x: g / x, simplify=_log, poles=(0,))
LOG1P = _slow("log1p", np.log1p, lambda g, out, x: g / (1 + x), simplify=_log1p, poles=(0,))
TANH = _slow("tanh", np.tanh, lambda g, out, x: g * 4 * expit(2 * x) * expit(-(2 * x)), nonzero=all)
SIN = _slow("sin", np.sin, lambda g, out, x: g * np.cos(x))
COS = _slow("cos", np.cos, lambda g, out, x: -(g * np.sin(x)))
LOGADDEXP = _slow("logaddexp", np.logaddexp, lambda g, out, a, b: g * expit(_gap(a, b)),
                  lambda g, out, a, b: g * expit(-_gap(a, b)))
EXPIT: Op = _slow("expit", _expit, lambda g, out, x: g * (out * expit(-x)), nonzero=always)
SOFTPLUS: Op = _slow("softplus", lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
                     lambda g, out, x: g * expit(x), nonzero=always)

#: x itself, with no derivative: for a shift that cancels, as in logsumexp.
DETACH = primitive("detach", lambda x: x)
# fmt: on

where: Ufunc = function_of(WHERE)
expit: Ufunc = function_of(EXPIT)
softplus: Ufunc = function_of(SOFTPLUS)
detach = function_of(DETACH)


def zeros(shape: Shape) -> Node:
    return broadcast_to(_ZERO, shape)
