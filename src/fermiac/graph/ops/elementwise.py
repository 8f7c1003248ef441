"""Primitives that work element by element, and the identities that simplify them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fermiac.graph.node import (
    DATA,
    LITERAL,
    Array,
    Kind,
    Node,
    Op,
    Shape,
    as_node,
    is_constant,
    is_whole,
    literal,
    make,
)
from fermiac.graph.ops.views import VIEW, aligned, broadcast_shapes, broadcast_to, narrow, view

Function = Callable[..., Array]

ELEMENTWISE: dict[str, Op] = {}

_ZERO, _ONE, _MINUS_ONE = map(literal, (0, 1, -1))
_LOGICAL = {"and", "or", "not"}
_KEEP_WHOLE = {"add", "subtract", "multiply", "negative", "absolute", "maximum", "minimum"}
_KINDS: dict[str, Kind] = {"floor": "int", "floor_divide": "int", "rint": "int", "index": "index"}
_KINDS |= dict.fromkeys([*_LOGICAL, "less", "less_equal", "equal"], "bool")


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

    quiet = np.errstate(all="ignore")(function)

    def call(*args: Array) -> Array:
        return apply(name, *args) if Node in map(type, args) else quiet(*args)

    ufunc = function if isinstance(function, np.ufunc) else None
    ELEMENTWISE[name] = Op(
        name, lambda node, *args: function(*args), derivative if rules else None, batch, True, masks, ufunc
    )
    return call


def apply(name: str, *operands: Array) -> Node:
    """The node of an elementwise primitive. Tracing spends most of its time here."""
    args: list[Node] = []
    shape: Shape = ()
    plain = name != "where" and name not in _LOGICAL
    for operand in operands:
        arg = operand if type(operand) is Node else as_node(operand)
        args.append(arg)
        if arg.shape != shape and arg.shape:
            shape = broadcast_shapes(shape, arg.shape) if shape else arg.shape
        if arg.op is VIEW or arg.kind == "bool":
            plain = False
    inner = shape
    if not plain:
        # Work on what varies, and broadcast afterwards.
        args = _converted(name, [narrow(arg) for arg in args])
        inner = broadcast_shapes(*[arg.shape for arg in args])
    result = _SIMPLIFY[name](*args) if name in _SIMPLIFY else None
    if result is None and args[0].op.name == "where" and len(args) == 1:
        result = _within_branches(name, args[0])
    if result is None:
        result = make(ELEMENTWISE[name], args, None, inner, _kind(name, args))
    return result if result.shape == shape else broadcast_to(result, shape)


def _converted(name: str, args: list[Node]) -> list[Node]:
    if name != "where":
        return [*map(as_bool if name in _LOGICAL else as_number, args)]
    condition, a, b = args
    return [as_bool(condition), *((a, b) if a.kind == b.kind == "bool" else map(as_number, (a, b)))]


def _kind(name: str, args: list[Node]) -> Kind:
    if name in _KEEP_WHOLE:
        whole = is_whole(args[0]) and is_whole(args[-1]) and not args[0].op is args[-1].op is LITERAL
        return "int" if whole else "real"
    if name == "where":
        return (
            "bool" if args[1].kind == "bool" else "int" if is_whole(args[1]) and is_whole(args[2]) else "real"
        )
    return _KINDS.get(name, "real")


def _within_branches(name: str, x: Node) -> Node | None:
    """f(where(c, a, b)) as where(c, f(a), f(b)) for small a and b, like the rates around a change point."""
    condition, a, b = x.args
    if name in _KEEP_WHOLE or name in _KINDS or a.size + b.size >= x.size:
        return None
    return apply("where", condition, apply(name, a), apply(name, b))


def as_number(x: Node) -> Node:
    return apply("where", x, 1, 0) if x.kind == "bool" else x


def as_bool(x: Node) -> Node:
    return x if x.kind == "bool" else apply("not", apply("equal", x, 0))


def is_affine(node: Node, moving: Sequence[bool]) -> bool:
    """Whether a node is arithmetic that is affine in the arguments that move, while the rest stay fixed."""
    if node.op.name == "multiply":
        return not all(moving)
    return not moving[1] if node.op.name == "divide" else node.op.name in ("add", "subtract", "negative")


def _undo(name: str, x: Node) -> Node | None:
    return x.args[0] if x.op.name == name else None


def _add(a: Node, b: Node) -> Node | None:
    """The derivative of a square is `g * x + g * x`, where it is cheaper to double a small g."""
    if a is b and a.op.name == "multiply" and a.kind == "real":
        g, x = a.args
        if g.op is LITERAL or g.size < x.size:
            return apply("multiply", literal(2 * g.param) if g.op is LITERAL else apply("add", g, g), x)
    return a if b is _ZERO else b if a is _ZERO else None


def _multiply(a: Node, b: Node) -> Node | None:
    if a is _ONE or b is _ONE:
        return b if a is _ONE else a
    if a is _MINUS_ONE or b is _MINUS_ONE:
        return apply("negative", b if a is _MINUS_ONE else a)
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
    if x.op.name == "subtract" and x.args[0] is _ONE:
        return _log1p(apply("negative", x.args[1]))
    if x.op.name in ("multiply", "divide") and any(map(_is_scaled_exp, x.args, x.args[::-1])):
        return apply("add" if x.op.name == "multiply" else "subtract", *(apply("log", a) for a in x.args))
    return _undo("exp", x)


def _is_scaled_exp(x: Node, factor: Node) -> bool:
    """As in a rate times an exposure, where the log of the factor is cheap or known."""
    if x.op.name != "exp":
        return False
    return bool(np.all(factor.param >= 0)) if is_constant(factor) else factor.size < x.size


def _log1p(x: Node) -> Node | None:
    if x.op.name == "negative" and x.args[0].op.name == "expit":
        return apply("negative", softplus(x.args[0].args[0]))
    return softplus(x.args[0]) if x.op.name == "exp" else None


# Each identity holds for infinities and NaN too. Those with logarithms also keep the far tails accurate.
_SIMPLIFY: dict[str, Callable[..., Node | None]] = {
    "add": _add,
    "subtract": lambda a, b: a if b is _ZERO else apply("negative", b) if a is _ZERO else None,
    "multiply": _multiply,
    "divide": lambda a, b: a if b is _ONE else None,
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
primitive("floor_divide", np.floor_divide)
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


def zeros(shape: Shape) -> Node:
    return broadcast_to(_ZERO, shape)
