"""A writer of LLVM IR that shares and hoists instructions as it goes, so that no LLVM pass is needed.

A pure instruction is written once, in the outermost loop that has all its operands.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

from fermiac.compiler.loops import Loop
from fermiac.compiler.values import BOOL, INT, POINTER, REAL, Value, type_name
from fermiac.graph.ops.linalg import SHORT

_NEUTRAL = {"add": 0, "mul": 1}
_UNLIKELY = '!{!"branch_weights", i32 1, i32 2000}'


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
        self.negated: dict[str, Value] = {}
        self._scopes = [Scope()]
        self._declarations: dict[str, None] = {}
        self._integers: dict[tuple[str, int], Value] = {}
        self._count = 0
        self._status: Value | None = None
        names = ["data", "scratch", *(f"buffer{i}" for i in range(buffers))]
        self._parameters = [Value(self, f"%{name}", POINTER) for name in names]
        self.data, scratch, *self.buffers = self._parameters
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
        stack = 'alignstack(64) "probe-stack"="inline-asm"'  # or spilt vectors would straddle cache lines
        head = f"define i64 @entry({parameters}) nounwind {width} {stack} {{"
        return "\n".join([*self._declarations, head, *self._scopes[0].lines, f"ret {status}\n}}"])
