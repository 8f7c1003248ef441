"""Primitives that work element by element, and the identities that simplify them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fermiac.graph.node import DATA, LITERAL, Array, Kind, Node, Op, as_node, is_whole, literal, make
from fermiac.graph.views import VIEW, aligned, broadcast_shapes, broadcast_to, narrow, view

Function = Callable[..., Array]

ELEMENTWISE: dict[str, Op] = {}

_COMPARISONS = {"less", "less_equal", "equal"}
_LOGICAL = {"and", "or", "not"}
_KEEP_WHOLE = {"add", "subtract", "multiply", "negative", "absolute", "maximum", "minimum"}


def primitive(
    name: str, function: Callable[..., Any], *rules: Callable[..., Any] | None, masks: bool = False
) -> Function:
    """Define a primitive and return it as a function of arrays or nodes.

    There is one rule per argument, `rule(cotangent, result, *arguments)`, and none for a step function.
    """

    def derivative(node: Node, g: Node, position: int) -> Any:
        rule = rules[position]
        return rule and rule(g, node, *node.args)

    def batch(node: Node, size: int, *args: Node) -> Node:
        return apply(name, *(aligned(new, old, node.ndim) for new, old in zip(args, node.args, strict=True)))

    def call(*args: Array) -> Array:
        if any(type(arg) is Node for arg in args):
            return apply(name, *args)
        with np.errstate(all="ignore"):
            return function(*args)

    ELEMENTWISE[name] = Op(
        name, lambda node, *args: function(*args), derivative if rules else None, batch, True, masks
    )
    return call


def apply(name: str, *operands: Array) -> Node:
    args = [as_node(operand) for operand in operands]
    shape = broadcast_shapes(*[arg.shape for arg in args])
    args = [narrow(arg) for arg in args]  # work on what varies, and broadcast afterwards
    kind: Kind
    if name == "where":
        args[0] = as_bool(args[0])
        if args[1].kind == args[2].kind == "bool":
            kind = "bool"
        else:
            args[1:] = map(as_number, args[1:])
            kind = "int" if is_whole(args[1]) and is_whole(args[2]) else "real"
    elif name in _LOGICAL:
        args, kind = [as_bool(arg) for arg in args], "bool"
    else:
        args = [as_number(arg) for arg in args]
        whole = name in ("floor", "rint") or (name in _KEEP_WHOLE and all(map(is_whole, args)))
        kind = "bool" if name in _COMPARISONS else "index" if name == "index" else "int" if whole else "real"
        if kind == "int" and all(arg.op is LITERAL for arg in args):
            kind = "real"
    result = _SIMPLIFY[name](*args) if name in _SIMPLIFY else None
    if result is None:
        result = make(ELEMENTWISE[name], args, None, broadcast_shapes(*[arg.shape for arg in args]), kind)
    return broadcast_to(result, shape)


def as_number(x: Node) -> Node:
    return apply("where", x, 1, 0) if x.kind == "bool" else x


def as_bool(x: Node) -> Node:
    return x if x.kind == "bool" else apply("not", apply("equal", x, 0))


def _is(x: Node, value: float) -> bool:
    return x.op is LITERAL and x.param == value


def _undo(name: str, x: Node) -> Node | None:
    return x.args[0] if x.op.name == name else None


def _multiply(a: Node, b: Node) -> Node | None:
    for factor, other in (a, b), (b, a):
        if _is(factor, 1):
            return other
        if _is(factor, -1):
            return apply("negative", other)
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
    if x.op is VIEW and x.args[0].op.name in ("exp", "expit"):
        return view(apply("log", x.args[0]), x.param, x.shape)
    if x.op.name == "expit":
        return apply("negative", softplus(-x.args[0]))
    if x.op.name == "subtract" and _is(x.args[0], 1):
        return _log1p(apply("negative", x.args[1]))
    return _undo("exp", x)


def _log1p(x: Node) -> Node | None:
    if x.op.name == "negative" and x.args[0].op.name == "expit":
        return apply("negative", softplus(x.args[0].args[0]))
    return softplus(x.args[0]) if x.op.name == "exp" else None


# Each identity holds for infinities and NaN too. Those with logarithms also keep the far tails accurate.
_SIMPLIFY: dict[str, Callable[..., Node | None]] = {
    "add": lambda a, b: a if _is(b, 0) else b if _is(a, 0) else None,
    "subtract": lambda a, b: a if _is(b, 0) else apply("negative", b) if _is(a, 0) else None,
    "multiply": _multiply,
    "divide": lambda a, b: a if _is(b, 1) else None,
    "negative": lambda x: _undo("negative", x),
    "not": lambda x: _undo("not", x),
    "and": _settled(True),
    "or": _settled(False),
    "where": _where,
    "log": _log,
    "log1p": _log1p,
}


def _expit(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1.0, small) / (1 + small)


def _share(g: Node, a: Node, b: Node) -> Any:
    """The part of g that goes to a when a is the larger. A tie is split, which keeps max(x, x) right."""
    return where(a > b, g, where(a == b, 0.5 * g, 0))


def _gap(a: Node, b: Node) -> Any:
    return where(a == b, 0, a - b)  # equal infinities too


def _power_base(g: Node, out: Node, x: Node, y: Node) -> Any:
    return g * y * where(y == 0, 0, apply("power", x, y - 1))


# fmt: off
primitive("add", np.add, lambda g, out, a, b: g, lambda g, out, a, b: g)
primitive("subtract", np.subtract, lambda g, out, a, b: g, lambda g, out, a, b: -g)
primitive("multiply", np.multiply, lambda g, out, a, b: g * b, lambda g, out, a, b: g * a)
primitive("divide", np.divide, lambda g, out, a, b: g / b, lambda g, out, a, b: -(g / b * out))
primitive("negative", np.negative, lambda g, out, x: -g)
primitive("absolute", np.absolute, lambda g, out, x: where(x > 0, g, where(x < 0, -g, 0)))
primitive("maximum", np.maximum, lambda g, out, a, b: _share(g, a, b), lambda g, out, a, b: _share(g, b, a),
          masks=True)
primitive("minimum", np.minimum, lambda g, out, a, b: _share(g, b, a), lambda g, out, a, b: _share(g, a, b),
          masks=True)
primitive("sqrt", np.sqrt, lambda g, out, x: g * (0.5 / out))
primitive("power", np.power, _power_base, lambda g, out, x, y: g * where(x == 0, 0, out * np.log(x)))
primitive("exp", np.exp, lambda g, out, x: g * out)
primitive("expm1", np.expm1, lambda g, out, x: g * np.exp(x))
primitive("log", np.log, lambda g, out, x: g / x)
primitive("log1p", np.log1p, lambda g, out, x: g / (1 + x))
primitive("tanh", np.tanh, lambda g, out, x: g * 4 * expit(2 * x) * expit(-(2 * x)))
primitive("sin", np.sin, lambda g, out, x: g * np.cos(x))
primitive("cos", np.cos, lambda g, out, x: -(g * np.sin(x)))
primitive("arctan2", np.arctan2, lambda g, out, y, x: g * x / (x * x + y * y),
          lambda g, out, y, x: -(g * y / (x * x + y * y)))
primitive("logaddexp", np.logaddexp, lambda g, out, a, b: g * expit(_gap(a, b)),
          lambda g, out, a, b: g * expit(-_gap(a, b)))
primitive("floor", np.floor)
primitive("rint", np.rint)
primitive("less", np.less)
primitive("less_equal", np.less_equal)
primitive("equal", np.equal)
primitive("and", np.logical_and)
primitive("or", np.logical_or)
primitive("not", np.logical_not)
primitive("index", lambda x, last: np.fmin(np.fmax(x, 0), last).astype(np.int64))  # never out of bounds
expit: Function = primitive("expit", _expit, lambda g, out, x: g * (out * expit(-x)))
softplus: Function = primitive("softplus", lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
                               lambda g, out, x: g * expit(x))
where: Function = primitive("where", np.where, None, lambda g, out, c, a, b: where(c, g, 0),
                            lambda g, out, c, a, b: where(c, 0, g), masks=True)
#: x itself, with no derivative: for a shift that cancels, as in logsumexp.
detach = primitive("detach", lambda x: x)
# fmt: on


def zeros(shape: tuple[int, ...]) -> Node:
    return broadcast_to(literal(0), shape)
