"""Scalars and vectors in registers, with Python's operators for LLVM's instructions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fermiac.compiler.ir import Code

REAL, BOOL, INT, POINTER = "double", "i1", "i64", "ptr"


_SUFFIX = {REAL: "f64", INT: "i64", BOOL: "i1"}


def _operator(real: str, whole: str, swapped: bool = False) -> Callable[[Value, Any], Value]:
    def method(self: Value, other: Any) -> Value:
        a, b = (other, self) if swapped else (self, other)
        return self.code.binary(real if self.element == REAL else whole, a, b)

    return method


class Value:
    """A scalar or a vector in a register. Numbers and scalars are spread to fit a vector they meet."""

    __slots__ = ("code", "depth", "element", "lanes", "ref")

    def __init__(self, code: Code, ref: str, element: str, lanes: int = 1, depth: int = 0) -> None:
        self.code, self.ref, self.element, self.lanes, self.depth = code, ref, element, lanes, depth

    @property
    def type(self) -> str:
        return type_name(self.element, self.lanes)

    @property
    def suffix(self) -> str:
        """The type as the name of an overloaded intrinsic spells it."""
        return f"v{self.lanes}" * (self.lanes > 1) + _SUFFIX[self.element]

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    __add__, __radd__ = _operator("fadd contract", "add"), _operator("fadd contract", "add", True)
    __sub__, __rsub__ = _operator("fsub contract", "sub"), _operator("fsub contract", "sub", True)
    __mul__, __rmul__ = _operator("fmul contract", "mul"), _operator("fmul contract", "mul", True)
    __truediv__, __rtruediv__ = _operator("fdiv", "sdiv"), _operator("fdiv", "sdiv", True)
    __lt__, __gt__ = _operator("fcmp olt", "icmp slt"), _operator("fcmp olt", "icmp slt", True)
    __le__, __ge__ = _operator("fcmp ole", "icmp sle"), _operator("fcmp ole", "icmp sle", True)
    __and__, __or__, __xor__ = _operator("", "and"), _operator("", "or"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "ashr")
    equals = _operator("fcmp oeq", "icmp eq")  # `==` stays identity, so that values can be keys

    def __invert__(self) -> Value:
        return self ^ 1

    def __neg__(self) -> Value:
        result = self.code.pure(f"fneg {self}", REAL, self.lanes, self)
        self.code.negated[result.ref] = self
        return result

    def __abs__(self) -> Value:
        return self.code.intrinsic("fabs", self.code.negated.get(self.ref, self))

    def cast(self, instruction: str, element: str) -> Value:
        text = f"{instruction} {self} to {type_name(element, self.lanes)}"
        return self.code.pure(text, element, self.lanes, self)

    def across(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine a vector's lanes, half with half."""
        if self.lanes == 2:
            return combine(self.lane(0), self.lane(1))
        half = self.lanes // 2
        return combine(self.shuffle(range(half)), self.shuffle(range(half, self.lanes))).across(combine)

    def shuffle(self, lanes: Sequence[int], fill: Value | float = -0.0) -> Value:
        """These lanes, with `fill` for those that are out of range."""
        # For +0, LLVM picks `vexpandpd`, which on AMD waits for whatever its register last held.
        _, other = self.code.unify(self, fill)
        mask = ", ".join(f"i32 {i % (2 * self.lanes)}" for i in lanes)
        text = f"shufflevector {self}, {other}, <{len(lanes)} x i32> <{mask}>"
        return self.code.pure(text, self.element, len(lanes), self, other)

    def all(self) -> Value:
        text = self.code.declare(f"llvm.vector.reduce.and.{self.suffix}", BOOL, [self])
        return self.code.pure(text, BOOL, 1, self)

    def here(self) -> Value:
        """The same value, but what is computed from it is not hoisted out of the current scope."""
        return Value(self.code, self.ref, self.element, self.lanes, self.code.depth)

    def lane(self, i: int) -> Value:
        if self.lanes == 1:
            return self
        return self.code.pure(f"extractelement {self}, i64 {i}", self.element, 1, self)


def type_name(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def select(condition: Value, a: Any, b: Any) -> Value:
    code = condition.code
    a, b = code.unify(a, b, lanes=condition.lanes)
    return code.pure(f"select {condition}, {a}, {b}", a.element, a.lanes, condition, a, b)
