"""The counter of a loop that is being written, and the values that it carries from round to round."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from fermiac.compiler.values import INT, Value, select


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

    @property
    def mask(self) -> Value:
        """The lanes that are within the length."""
        code = self.counter.code
        ramp = Value(code, f"<{', '.join(f'i64 {i}' for i in range(self.lanes))}>", INT, self.lanes)
        return ramp < self.length - self.counter

    def backwards(self) -> Loop:
        """The same loop, counted from its last vector to its first."""
        return replace(self, counter=((self.length - 1) & -self.lanes) - self.counter)

    def recur(self, slope: Value, offset: Value, start: Value, reverse: bool) -> Value:
        """x after each lane's `x = slope * x + offset`, by a prefix scan of log(lanes) rounds."""
        code, lanes = start.code, range(self.lanes)
        if reverse:  # Lanes past the end come first. They hold 0, and the start enters after them.
            entering = select(self.mask, slope * start + offset, 0.0)
            offset, start = (
                select(replace(self, length=self.length - 1).mask, offset, entering),
                code.constant(0),
            )
            slope = select(self.mask, slope, 0.0) if slope.lanes > 1 else slope
        slope, offset = code.unify(slope, offset, lanes=self.lanes)
        for gap in (1 << i for i in range(self.lanes.bit_length() - 1)):
            earlier = [i + gap if reverse else i - gap for i in lanes]
            slope, offset = slope * slope.shuffle(earlier, 1), slope * offset.shuffle(earlier) + offset
        carry = self.carry(code.spread(start, self.lanes))
        last = [0 if reverse else lanes[-1]] * self.lanes
        self.advance(
            carry, slope.shuffle(last) * carry + offset.shuffle(last)
        )  # no shuffle waits for a carry
        return slope * carry + offset

    def position(self, lane: int) -> Value:
        """The element that a lane is on. Lanes past the length repeat the last one."""
        if not lane:
            return self.counter
        return self.counter.code.intrinsic("smin", self.counter + lane, self.length - 1)
