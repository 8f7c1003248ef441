"""The counter of a loop that is being written, and the values that it carries from round to round."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from fermiac.compiler.values import INT, Value, select

Combine = Callable[[Value, Value], Value]

_STEEPEST = 1e30  # whose eighth power is still a number
_FEW = 12  # running totals that stay in registers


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

    def recur(self, slope: Value, offset: Value, start: Value, reverse: bool) -> Value:
        """x after each lane's `x = slope * x + offset`, by a prefix scan of log(lanes) rounds.

        Products of slopes may overflow where x does not. So lanes where they might are redone in order.
        """
        code, lanes, way = start.code, range(self.lanes), 1 if reverse else -1
        if reverse:  # Lanes past the end come first. They hold 0, and the start enters after them.
            entering = select(self.mask, slope * start + offset, 0.0)
            inner = replace(self, length=self.length - 1).mask
            offset, start = select(inner, offset, entering), code.constant(0)
            slope = select(self.mask, slope, 0.0) if slope.lanes > 1 else slope
        a, b = code.unify(slope, offset, lanes=self.lanes)
        for gap in (way << i for i in range(self.lanes.bit_length() - 1)):
            earlier = [i + gap for i in lanes]
            a, b = a * a.shuffle(earlier, 1), a * b.shuffle(earlier) + b
        carry, last = self.carry(code.spread(start, self.lanes)), [0 if reverse else lanes[-1]] * self.lanes
        x, following = a * carry + b, a.shuffle(last) * carry + b.shuffle(last)  # no shuffle waits for x
        if slope.lanes > 1:
            doubtful = ~(sound := abs(x) < math.inf).all()
        else:  # one slope is judged once, before the loop
            doubtful = ~(sound := (abs(slope) < _STEEPEST) & (abs(slope) > 1 / _STEEPEST))

        def in_order(fast: Value) -> Value:
            slopes, slow = select(inner.here(), slope, 0.0) if reverse else slope, fast
            for _ in lanes:
                slow = slopes * slow.shuffle([i + way for i in lanes], carry) + offset
            return select(sound, fast, slow)

        x = code.branch(doubtful, in_order, x, [x])
        self.advance(carry, code.branch(doubtful, lambda x: x.shuffle(last), following, [x]))
        return x

    def position(self, lane: int) -> Value:
        """The element that a lane is on. Lanes past the length repeat the last one."""
        if not lane:
            return self.counter
        return self.counter.code.intrinsic("smin", self.counter + lane, self.length - 1)
