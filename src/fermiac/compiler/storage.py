"""Where an array's elements live while compiled code runs, and how vectors of them are read and written."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from fermiac.compiler.ir import BOOL, INT, REAL, Code, Combine, Loop, Value, select, type_name
from fermiac.graph import Shape
from fermiac.graph.ops.linalg import SHORT


@dataclass(frozen=True)
class Ramp:
    """The index `start + step * i`, where a vector loop runs over i."""

    loop: Loop
    start: Value | int = 0
    step: int = 1


@dataclass(frozen=True)
class Listed:
    """Indices that lie side by side in the data, one for each lane."""

    address: Value

    def load(self, offset: int = 0, lanes: int = 1) -> Value:
        address = self.address.code.offset(self.address, offset)
        return address.code.pure(f"load {type_name(INT, lanes)}, {address}, align 8", INT, lanes, address)

    @property
    def vector(self) -> Value:
        return self.load(lanes=self.address.code.lanes)


#: Along one axis: one position for all lanes, evenly spaced ones, or one for each lane.
Position = int | Value | Ramp | Listed | tuple[Value, ...]
Index = tuple[Position, ...]


def long_axes(shape: Shape) -> list[int]:
    """The axes that need a loop, outermost first. The last, which is the longest, is the vector axis."""
    return sorted((axis for axis, n in enumerate(shape) if n > SHORT), key=shape.__getitem__)


def loops(shape: Shape) -> Shape:
    """The lengths of those loops."""
    return tuple(sorted(n for n in shape if n > SHORT))


def dense_strides(shape: Shape) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def padded_layout(shape: Shape, lanes: int) -> tuple[Shape, int]:
    """Strides that run along the vector axis in whole vectors, and the words needed.

    A spare vector at the end lets a load start at any element.
    """
    axes = long_axes(shape)
    if not axes:
        return dense_strides(shape), math.prod(shape)
    strides = {axes[-1]: 1}
    words = -(-shape[axes[-1]] // lanes) * lanes
    if words % 64 == 0:  # rows this far apart would compete for a few sets of the cache
        words += lanes
    for axis in reversed(range(len(shape))):
        if axis not in strides:
            strides[axis] = words
            words *= shape[axis]
    return tuple(strides[axis] for axis in range(len(shape))), words + lanes


@dataclass(frozen=True)
class Memory:
    pointer: Value
    strides: Shape
    padded: bool  # if not, lanes past the end must not touch it
    element: str = REAL
    depth: int = 0  # of the loop that writes it: reads must stay inside

    @staticmethod
    def scratch(code: Code, shape: Shape, fill: float | None = None) -> Memory:
        strides, words = padded_layout(shape, code.lanes)
        memory = Memory(code.allocate(words + code.lanes), strides, True, depth=code.depth)
        if fill is not None:
            with code.loop(code.integer(words, "words"), code.lanes) as loop:
                replace(memory, strides=(1,)).store((Ramp(loop),), code.constant(fill))
        return memory

    @staticmethod
    def dense(code: Code, shape: Shape) -> Memory:
        return Memory(code.allocate(math.prod(shape)), dense_strides(shape), False, depth=code.depth)

    def row(self, i: Value | int) -> Memory:
        return replace(self, pointer=self._address((i,)), strides=self.strides[1:])

    def _address(self, index: tuple[Any, ...]) -> Value:
        code, pointer = self.pointer.code, self.pointer
        terms = zip(index, self.strides, strict=False)
        for i, stride in sorted(terms, key=lambda term: getattr(term[0], "depth", -1)):  # for hoisting
            if isinstance(i, Value) or i:
                pointer = code.offset(pointer, i * code.integer(stride, "stride"))
        return pointer

    def _run(self, index: Index) -> tuple[Value, Loop] | None:
        """The first address and the loop, if the lanes lie side by side."""
        moving = [(i, stride) for i, stride in zip(index, self.strides, strict=True) if varies((i,))]
        ramp, stride = moving[0]
        if len(moving) > 1 or not isinstance(ramp, Ramp) or ramp.step * stride != 1:
            return None
        first = self._address(tuple(ramp.start if i is ramp else i for i in index))
        return first.code.offset(first, ramp.loop.counter), ramp.loop

    def _lanes(self, index: Index) -> list[Value]:
        def at(i: Position, lane: int) -> Any:
            if isinstance(i, Ramp):
                return i.loop.position(lane) * i.step + i.start
            return i.load(lane) if isinstance(i, Listed) else i[lane] if isinstance(i, tuple) else i

        return [self._address(tuple(at(i, lane) for i in index)) for lane in range(self.pointer.code.lanes)]

    def _read(self, address: Value, lanes: int = 1) -> Value:
        text = f"load {type_name(self.element, lanes)}, {address}, align 8"
        return address.code.pure(text, self.element, lanes, address, depth=self.depth)

    def load(self, index: Index) -> Any:
        """A scalar or a vector. Indices come as a `Position`."""
        code = self.pointer.code
        if not varies(index):
            return self._read(self._address(index))
        run = self._run(index)
        if self.element == INT:
            return Listed(run[0]) if run else tuple(map(self._read, self._lanes(index)))
        if not run:
            return code.vector([self._read(address) for address in self._lanes(index)])
        address, loop = run
        if self.padded:
            return self._read(address, code.lanes)
        zero = code.spread(code.constant(0), code.lanes)
        args = [address, code.constant(8, "i32"), loop.mask, zero]
        text = code.declare(f"llvm.masked.load.{zero.suffix}.p0", zero.type, args)
        return code.pure(text, REAL, code.lanes, *args, depth=self.depth)

    def store(self, index: Index, value: Value) -> None:
        code = value.code
        value = select(value, 1.0, 0.0) if value.element == BOOL else value
        if not varies(index):
            code.effect(f"store {value}, {self._address(index)}")
        elif run := self._run(index):
            self._write(code.spread(value, code.lanes), *run)
        else:  # lanes past the end repeat the last address, so its own lane goes last
            for lane, address in reversed(list(enumerate(self._lanes(index)))):
                code.effect(f"store {value.lane(lane)}, {address}")

    def _write(self, vector: Value, address: Value, loop: Loop) -> None:
        code = vector.code

        def whole() -> None:
            code.effect(f"store {vector}, {address}, align 8")

        def masked() -> None:
            args = [vector, address, code.constant(8, "i32"), loop.here().mask]
            code.effect(code.declare(f"llvm.masked.store.{vector.suffix}.p0", "void", args))

        if self.padded:
            whole()
        elif code.lanes == 8:
            masked()
        else:  # without AVX-512 a masked store is slow, and so is a load that follows it
            code.either(loop.counter <= loop.length - loop.lanes, whole, masked)

    def update(self, index: Index, value: Value, combine: Combine) -> None:
        """Combine a value into its place. Lanes past the end must hold the neutral element."""
        if not varies(index):
            targets = [(self._address(index), value)]
        elif run := self._run(index):
            targets = [(run[0], value)]
        else:
            targets = [(address, value.lane(lane)) for lane, address in enumerate(self._lanes(index))]
        for address, part in targets:
            old = value.code.effect(f"load {part.type}, {address}, align 8", REAL, part.lanes)
            value.code.effect(f"store {combine(old, part)}, {address}, align 8")


@dataclass
class Registers:
    """An array with short axes only, held as one scalar per element."""

    shape: Shape
    depth: int
    values: dict[Any, Value] = field(default_factory=dict)
    spilled: Memory | None = None

    def load(self, index: Index) -> Any:
        if all(type(i) is int for i in index):
            return self.values[index]
        if self.spilled is None:  # a position that is known only at run time needs an address
            code = next(iter(self.values.values())).code
            pointer = code.allocate(math.prod(self.shape) + code.lanes)
            self.spilled = Memory(pointer, dense_strides(self.shape), True, depth=self.depth)
            for position, value in self.values.items():
                number = select(value, 1.0, 0.0) if value.element == BOOL else value
                words = sum(i * stride for i, stride in zip(position, self.spilled.strides, strict=True))
                code.effect(f"store {number}, {code.offset(pointer, words)}", depth=self.depth)
        return self.spilled.load(index)

    def store(self, index: Index, value: Value) -> None:
        self.values[index] = value

    def update(self, index: Index, value: Value, combine: Combine) -> None:
        self.values[index] = combine(self.values[index], value) if index in self.values else value


class Alias(NamedTuple):
    """An array that lives outside the block that reads it."""

    load: Callable[[Index], Any]


Storage = Memory | Registers | Alias
Destination = Memory | Registers
Update = tuple[Destination, Index, Value]


def varies(index: Index) -> bool:
    return any(type(i) in (Ramp, Listed, tuple) for i in index)


def broadcast(index: Index, shape: Shape) -> Index:
    """The element of an argument of this shape that broadcasts to the index."""
    return tuple(0 if n == 1 else i for i, n in zip(index[len(index) - len(shape) :], shape, strict=True))


def shift(i: Position, start: Value | int, step: int) -> Position:
    """`start + step * i`."""
    if isinstance(i, Ramp):
        return Ramp(i.loop, i.start * step + start, i.step * step)
    if type(start) is int and (start, step) == (0, 1):
        return i
    if isinstance(i, Listed):
        i = tuple(map(i.load, range(i.address.code.lanes)))
    if isinstance(i, tuple):
        return tuple(lane * step + start for lane in i)
    return i * step + start


def scatter(rows: Listed, updates: Sequence[Update]) -> None:
    """Additions to one address wait for each other, so lanes that share a row are summed first."""

    def together() -> None:
        for target, rest, term in updates:
            target.update((rows.load(), *rest), term.here().across(operator.add), operator.add)

    def apart() -> None:
        for target, rest, term in updates:
            target.update((Listed(rows.address.here()), *rest), term.here(), operator.add)

    rows.address.code.either(rows.vector.equals(rows.load()).all(), together, apart)


def cases(index: Index, shape: Shape) -> list[tuple[Index, Value | None]]:
    """Listed positions on a short axis, as each fixed position with the lanes that are on it."""
    for axis, i in enumerate(index):
        if isinstance(i, Listed) and shape[axis] <= SHORT:
            return [((*index[:axis], j, *index[axis + 1 :]), i.vector.equals(j)) for j in range(shape[axis])]
    return [(index, None)]
