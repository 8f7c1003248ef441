"""The machine code of each elementwise primitive."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from fermiac.compiler import calls, vector_math
from fermiac.compiler.ir import INT, Value, select
from fermiac.compiler.lowering import LOWERINGS, Emitter, Lowering
from fermiac.compiler.storage import Index, broadcast
from fermiac.graph import Node
from fermiac.graph.op import Op
from fermiac.graph.ops import elementwise as ops
from fermiac.graph.ops import special
from fermiac.graph.special_functions import formulas


class Elementwise(Lowering):
    """A primitive that is `function` of one element, or one vector, of each argument."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def element(self, emitter: Emitter, node: Node, index: Index) -> Any:
        return self.function(*_operands(emitter, node, index))


class _Division(Lowering):
    def element(self, emitter: Emitter, node: Node, index: Index) -> Any:
        a, b = _operands(emitter, node, index)
        if b.depth < a.depth and all(arg.kind != "int" for arg in node.args):
            return a * (1 / b)  # the division leaves the loop; whole numbers still divide exactly
        return a / b


def _operands(emitter: Emitter, node: Node, index: Index) -> list[Any]:
    return [emitter.value(arg, broadcast(index, arg.shape)) for arg in node.args]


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

_FUNCTIONS: dict[Op, Callable[..., Any]] = {
    ops.ADD: operator.add,
    ops.SUBTRACT: operator.sub,
    ops.MULTIPLY: operator.mul,
    ops.NEGATIVE: operator.neg,
    ops.ABSOLUTE: abs,
    ops.MAXIMUM: maximum,
    ops.MINIMUM: minimum,
    ops.LESS: operator.lt,
    ops.LESS_EQUAL: operator.le,
    ops.EQUAL: Value.equals,
    ops.AND: operator.and_,
    ops.OR: operator.or_,
    ops.NOT: operator.invert,
    ops.WHERE: select,
    ops.INDEX: _index,
    ops.DETACH: lambda x: x,
    ops.SQRT: _intrinsic("sqrt"),
    ops.FLOOR: _intrinsic("floor"),
    ops.RINT: _intrinsic("rint"),
    ops.FLOOR_DIVIDE: vector_math.floor_divide,
    ops.EXP: vector_math.exp,
    ops.EXPM1: vector_math.expm1,
    ops.LOG: vector_math.log,
    ops.LOG1P: vector_math.log1p,
    ops.POWER: vector_math.power,
    ops.TANH: vector_math.tanh,
    ops.SIN: vector_math.sin,
    ops.COS: vector_math.cos,
    ops.EXPIT: vector_math.expit,
    ops.SOFTPLUS: vector_math.softplus,
    ops.LOGADDEXP: vector_math.logaddexp,
    ops.ARCTAN2: vector_math.libm("atan2"),
    **{op: partial(formula, _BASICS) for op, formula in special.FORMULAS.items()},
    **{op: partial(calls.routine, output) for op, output in special.OUTPUTS.items()},
    **{op: partial(calls.scipy_special, op.name) for op in special.FROM_SCIPY},
}
LOWERINGS.update({op: Elementwise(function) for op, function in _FUNCTIONS.items()})
LOWERINGS[ops.DIVIDE] = _Division()
