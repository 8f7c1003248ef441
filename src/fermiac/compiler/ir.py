"""A writer of LLVM IR that shares and hoists instructions as it goes, so that no LLVM pass is needed.

A `Value` is a register, with Python's operators for LLVM's instructions, and `Code` is the function that
holds them. A pure instruction is written once, in the outermost loop that has all its operands.
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partialmethod
from typing import Any

from fermiac.graph.ops.linalg import SHORT

REAL, BOOL, INT, POINTER = "double", "i1", "i64", "ptr"

_SUFFIX = {REAL: "f64", INT: "i64", BOOL: "i1"}
_FEW = 12  # running totals that stay in registers
_NEUTRAL = {"add": 0, "mul": 1}
_UNLIKELY = '!{!"branch_weights", i32 1, i32 2000}'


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

    def _reduce(self, operation: str) -> Value:
        if self.lanes == 1:
            return self
        text = self.code.declare(f"llvm.vector.reduce.{operation}.{self.suffix}", BOOL, [self])
        return self.code.pure(text, BOOL, 1, self)

    all, any = partialmethod(_reduce, "and"), partialmethod(_reduce, "or")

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


Combine = Callable[[Value, Value], Value]


@dataclass(eq=False)
class Loop:
    """A loop that runs at least once. A vector loop takes `lanes` elements at a time."""

    counter: Value
    length: Value
    lanes: int
    carried: dict[Value, tuple[Value, Value]] = field(default_factory=dict)

    def carry(self, start: Value) -> Value:
        """A value that is `start` in the first round, and afterwards what `advance` last made it."""
        code = self.counter.code
        current = Value(code, code.name(), start.element, start.lanes, self.counter.depth)
        self.carried[current] = start, current
        return current

    def advance(self, current: Value, following: Value) -> Value:
        """Set a carried value for the next round, and return it as it will be after the loop."""
        self.carried[current] = self.carried[current][0], following
        return Value(current.code, following.ref, current.element, current.lanes, current.depth - 1)

    def accumulate(self, term: Value, combine: Combine, neutral: float, count: int) -> Value:
        """The terms within the length, combined lane by lane. A forward loop has `count` of these."""
        running = self.carry(term.code.spread(term.code.constant(neutral), self.lanes))
        following = combine(running, term)
        total = self.advance(running, select(self.mask, following, running))
        if self.lanes < 8 and count <= _FEW:  # A mask is free only in AVX-512, and needed only at the end.
            self.advance(running, following)
        return total

    @property
    def mask(self) -> Value:
        """The lanes that are within the length."""
        code = self.counter.code
        ramp = Value(code, f"<{', '.join(f'i64 {i}' for i in range(self.lanes))}>", INT, self.lanes)
        return ramp < self.length - self.counter

    def here(self) -> Loop:
        """The same loop, but its mask is not hoisted out of the current scope."""
        return replace(self, counter=self.counter.here())

    def backwards(self) -> Loop:
        """The same loop, counted from its last vector to its first."""
        return replace(self, counter=((self.length - 1) & -self.lanes) - self.counter)

    def position(self, lane: int) -> Value:
        """The element that a lane is on. Lanes past the length repeat the last one."""
        if not lane:
            return self.counter
        return self.counter.code.intrinsic("smin", self.counter + lane, self.length - 1)


@dataclass(eq=False)
class Scope:
    lines: list[str] = field(default_factory=list)
    known: dict[str, Value] = field(default_factory=dict)


class Code:
    """One function, `i64 entry(ptr data, ptr scratch, ptr buffer0, ...)`, being written.

    Lengths and offsets are not written into it. They go into `table`, which lies backwards before `data`.
    """

    def __init__(self, lanes: int, buffers: int) -> None:
        self.lanes = lanes
        self.table: list[int] = []
        self.scratch_words = 0
        #: Other machine code that this calls, which must live as long.
        self.linked: list[Any] = []
        self.negated: dict[str, Value] = {}
        self._scopes = [Scope()]
        self._declarations: dict[str, None] = {}
        self._integers: dict[tuple[str, int], Value] = {}
        self._count = 0
        self._status: Value | None = None
        names = ["data", "scratch", *(f"buffer{i}" for i in range(buffers))]
        self._parameters = [Value(self, f"%{name}", POINTER) for name in names]
        self.data, scratch, *self.buffers = self._parameters
        #: The first 8 words of scratch memory, which nothing else uses. They keep counts from call to call.
        self.counters = scratch
        self.scratch = ((scratch.cast("ptrtoint", INT) + 63) & -64).cast("inttoptr", POINTER)

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    @property
    def size(self) -> int:
        return self._count

    def name(self) -> str:
        self._count += 1
        return f"%v{self._count}"

    def pure(self, text: str, element: str, lanes: int, *operands: Value, depth: int = 0) -> Value:
        for operand in operands:
            depth = max(depth, operand.depth)
        known = self._scopes[depth].known
        if text not in known:
            known[text] = self.effect(text, element, lanes, depth)
        return known[text]

    def once(self, key: str, operands: Sequence[Value], write: Callable[[int], Value]) -> Value:
        """Share and hoist several lines as `pure` does one. `write` takes the depth at which they belong."""
        depth = max(operand.depth for operand in operands)
        known = self._scopes[depth].known
        if key not in known:
            known[key] = write(depth)
        return known[key]

    def effect(self, text: str, element: str = "", lanes: int = 1, depth: int = -1) -> Value:
        """An instruction that is neither shared nor moved. It has a result if it has an element type."""
        result = Value(self, self.name(), element, lanes, depth % len(self._scopes))
        self._scopes[depth].lines.append(f"{result.ref} = {text}" if element else text)
        return result

    def constant(self, number: float, element: str = REAL) -> Value:
        ref = f"0x{struct.pack('>d', number).hex()}" if element == REAL else str(int(number))
        return Value(self, ref, element)

    def spread(self, x: Value, lanes: int) -> Value:
        if x.lanes == lanes:
            return x
        if x.ref[0] != "%":
            return Value(self, f"splat ({x})", x.element, lanes)
        wide = type_name(x.element, lanes)
        first = self.pure(f"insertelement {wide} poison, {x}, i64 0", x.element, lanes, x)
        text = f"shufflevector {first}, {wide} poison, <{lanes} x i32> zeroinitializer"
        return self.pure(text, x.element, lanes, x)

    def unify(self, *operands: Any, lanes: int = 1) -> list[Value]:
        values = [x for x in operands if type(x) is Value]
        element = values[0].element if values else REAL
        lanes = max(lanes, 1, *[x.lanes for x in values])
        return [self.spread(x if type(x) is Value else self.constant(x, element), lanes) for x in operands]

    def vector(self, lanes: Sequence[Value]) -> Value:
        result = Value(self, "poison", lanes[0].element, len(lanes))
        for i, x in enumerate(lanes):
            result = self.pure(f"insertelement {result}, {x}, i64 {i}", x.element, len(lanes), result, x)
        return result

    def binary(self, instruction: str, left: Any, right: Any) -> Value:
        if type(left) is not Value:
            if type(left) is int and left == _NEUTRAL.get(instruction):
                return right  # type: ignore[no-any-return]
            left = self.constant(left, right.element)
        elif type(right) is not Value:
            if type(right) is int and right == _NEUTRAL.get(instruction):
                return left
            right = self.constant(right, left.element)
        lanes = max(left.lanes, right.lanes)
        a, b = self.spread(left, lanes), self.spread(right, lanes)
        element = BOOL if "cmp" in instruction else a.element
        return self.pure(f"{instruction} {a}, {b.ref}", element, lanes, a, b)

    def declare(self, name: str, result: str, args: Sequence[Value], attributes: str = "") -> str:
        """Declare a function, and return the text of a call to it."""
        self._declarations[f"declare {result} @{name}({', '.join(x.type for x in args)}) {attributes}"] = None
        return f"call {result} @{name}({', '.join(map(str, args))})"

    def call(self, function: Value, args: Sequence[Value]) -> None:
        """Call a function without a result through its pointer."""
        self.effect(f"call void {function.ref}({', '.join(map(str, args))})")

    def intrinsic(self, name: str, *operands: Any) -> Value:
        """An LLVM intrinsic whose operands and result are of one type."""
        first, *_ = args = self.unify(*operands)
        text = self.declare(f"llvm.{name}.{first.suffix}", first.type, args)
        return self.pure(text, first.element, first.lanes, *args)

    def by_lane(self, function: Callable[..., Value], *operands: Any) -> Value:
        args = [x if type(x) is Value else self.constant(x) for x in operands]
        lanes = [function(*(x.lane(i) for x in args)) for i in range(max(x.lanes for x in args))]
        return lanes[0] if len(lanes) == 1 else self.vector(lanes)

    def libm(self, name: str, *operands: Any) -> Value:
        """A function of the C maths library, called lane by lane."""

        def call(*args: Value) -> Value:
            return self.pure(
                self.declare(name, REAL, args, "nounwind willreturn memory(none)"), REAL, 1, *args
            )

        return self.by_lane(call, *operands)

    def offset(self, pointer: Value, words: Value | int) -> Value:
        if type(words) is int and not words:
            return pointer
        (index,) = [words] if isinstance(words, Value) else [self.constant(words, INT)]
        return self.pure(f"getelementptr double, {pointer}, {index}", POINTER, 1, pointer, index)

    def reserve(self, content: int = 0) -> Value:
        """The address of a new word of the table."""
        self.table.append(content)
        return self.offset(self.data, -len(self.table))

    def integer(self, number: int, role: str) -> Value | int:
        """A number that is literal if it is structural, and otherwise read at run time.

        The role keeps numbers apart that are equal by chance, so that chance does not change the code.
        """
        if abs(number) <= SHORT:
            return number
        if (role, number) not in self._integers:
            self._integers[role, number] = self.pure(f"load i64, {self.reserve(number)}", INT, 1)
        return self._integers[role, number]

    def function_pointer(self, address: int) -> Value:
        """A function elsewhere in this process. Its address goes into the table."""
        pointer = self.integer(address, "function")
        assert isinstance(pointer, Value)
        return pointer.cast("inttoptr", POINTER)

    def allocate(self, words: int) -> Value:
        """Scratch memory that starts on a cache line."""
        start = self.scratch_words + 8
        self.scratch_words += -(-words // 8) * 8
        return self.offset(self.scratch, self.integer(start, "scratch"))

    @contextmanager
    def loop(self, length: Value | int, lanes: int = 1) -> Iterator[Loop]:
        label = self.name()[1:]
        self._scopes.append(Scope())
        bound = length if isinstance(length, Value) else self.constant(length, INT)
        loop = Loop(Value(self, self.name(), INT, 1, self.depth), bound, lanes)
        yield loop
        # `freeze` hides the counter from loop strength reduction, which takes a quarter of the compile time.
        following = self.effect(f"freeze {loop.counter + lanes}", INT)
        more = following < loop.length  # which the body may have lowered, to leave early
        carried = {loop.counter: (self.constant(0, INT), following), **loop.carried}
        body = self._scopes.pop().lines
        self._scopes[-1].lines += [
            f"br label %{label}.before\n{label}.before:\nbr label %{label}.top\n{label}.top:",
            *(
                f"{x.ref} = phi {x.type} [{start.ref}, %{label}.before], [{end.ref}, %{label}.again]"
                for x, (start, end) in carried.items()
            ),
            *body,
            f"br label %{label}.again\n{label}.again:",
            f"br {more}, label %{label}.top, label %{label}.after\n{label}.after:",
        ]

    @contextmanager
    def nest(self, lengths: Sequence[int]) -> Iterator[list[Value]]:
        """The counters of scalar loops, each inside the one before."""
        with ExitStack() as loops:
            yield [loops.enter_context(self.loop(self.integer(n, "length"))).counter for n in lengths]

    def either(self, condition: Value, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
        """Write two alternatives that act by their effects."""
        label = self.name()[1:]
        lines = [f"br {condition}, label %{label}.then, label %{label}.else"]
        for side, write in ("then", then), ("else", otherwise):
            self._scopes.append(Scope())
            write()
            lines += [f"{label}.{side}:", *self._scopes.pop().lines, f"br label %{label}.after"]
        self._scopes[-1].lines += [*lines, f"{label}.after:"]

    def status(self) -> Value:
        """The address of the word that the function returns. It starts as 0."""
        if self._status is None:
            self._status = self.allocate(1)
            self.effect(f"store i64 0, {self._status}", depth=0)
        return self._status

    def branch(
        self, unlikely: Value, body: Callable[..., Value], otherwise: Value, args: Sequence[Value]
    ) -> Value:
        """`body(*args) if unlikely else otherwise`. Only what depends on `args` stays inside the branch."""

        def write(depth: int) -> Value:
            label = self.name()[1:]
            self._scopes.append(Scope())
            taken = body(*(x.here() for x in args))
            lines = self._scopes.pop().lines
            self._scopes[depth].lines += [
                f"br label %{label}.before\n{label}.before:",
                f"br {unlikely}, label %{label}.top, label %{label}.after, !prof {_UNLIKELY}\n{label}.top:",
                *lines,
                f"br label %{label}.end\n{label}.end:\nbr label %{label}.after\n{label}.after:",
            ]
            text = f"phi {taken.type} [{taken.ref}, %{label}.end], [{otherwise.ref}, %{label}.before]"
            return self.effect(text, taken.element, taken.lanes, depth)

        return self.once(f"unless {unlikely}, {otherwise}", [unlikely, otherwise, *args], write)

    def text(self) -> str:
        status = "i64 0" if self._status is None else self.effect(f"load i64, {self._status}", INT)
        parameters = ", ".join(f"ptr noalias {x.ref}" for x in self._parameters)
        width = f'"min-legal-vector-width"="{64 * self.lanes}"'
        # Unaligned, spilt vectors would straddle cache lines. Windows has no inline probe of the stack.
        stack = "alignstack(64)" + ' "probe-stack"="inline-asm"' * (sys.platform != "win32")
        head = f"define i64 @entry({parameters}) nounwind {width} {stack} {{"
        return "\n".join([*self._declarations, head, *self._scopes[0].lines, f"ret {status}\n}}"])
