"""A call of `fm.root`: Newton's method, within a bracket or with a line search.

The search has no derivative. One more step of Newton's method from the root that it found has the derivative
of the implicit function theorem, and two such steps have the second derivative too.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fermiac.errors import ModelError, ParameterError
from fermiac.graph import (
    IN_STEP,
    Array,
    Node,
    as_node,
    detach,
    evaluate,
    gradient,
    substitute,
    variable,
    variables,
)
from fermiac.graph.listener import listener
from fermiac.graph.ops.elementwise import where
from fermiac.graph.ops.external import differentiable
from fermiac.graph.ops.iteration import until
from fermiac.graph.ops.views import broadcast_shapes, broadcast_to
from fermiac.graph.singularities import Singularities
from fermiac.graph.traverse import constant
from fermiac.solvers.driver import NO_ROOT
from fermiac.solvers.failures import ADVICE, counted
from fermiac.solvers.functions import Problem, Traced, arguments, difference_step, jacobian, nudged, real

# A step of Newton's method that is this share of x ends the search. The last step then squares the error.
_SETTLED = 1e-9
# A search that rounding kept from settling has found a root if its step is this share of x, or of the start.
_NEAR, _NEAR_ZERO = 1e-7, 1e-12
_ROUNDING = 2.0**-50
_SHORTEST = 1e-12  # share of Newton's step at which a line search gives up


class RootProblem(Problem):
    name, form = "fm.root", "f(x, *args)"

    def __init__(self, f: Callable[..., Any], start: Any, args: Any, bounds: Any) -> None:
        self.f, self.args, self._start = f, arguments(self.name, args), real(start)
        if (known := constant(self._start)) is not None and not (
            np.isfinite(known).all() or listener().defers_checks
        ):
            raise ModelError("start of fm.root must be finite: give a guess at the root")
        self._bounds = _checked(bounds)
        self.inputs = [self._start, *self._bounds]
        self._aim(broadcast_shapes(*(x.shape for x in self.inputs)))

    def _aim(self, shape: tuple[int, ...]) -> None:
        """Choose a point of this shape at which f can be tried."""
        point: Any = nudged(broadcast_to(self._start, shape))
        self.point = [self._inside(point)]

    def _inside(self, x: Any) -> Any:
        bounds: Any = self._bounds
        return np.clip(x, *bounds) if bounds else x

    def on_plain_numbers(self) -> Any:
        """With bounds, f may widen x, and must treat each element apart."""
        result = super().on_plain_numbers()
        if not self._bounds or variables([as_node(result)]):
            return result
        if np.shape(result) != self.point[0].shape:
            self._aim(broadcast_shapes(np.shape(result), self.point[0].shape))
            result = super().on_plain_numbers()
        if np.shape(result) == self.point[0].shape:
            self._refuse_coupling(np.asarray(result, float))
        return result

    def _refuse_coupling(self, result: Any) -> None:
        """For any two elements, one of these trials moves the first and leaves the second."""
        (point,), positions = self.point, np.arange(result.size).reshape(result.shape)
        for bit in range(max(result.size - 1, 0).bit_length()):
            for moved in (positions >> bit & 1 == side for side in (0, 1)):
                self.point = [where(moved, self._inside(nudged(point)), point)]
                other = np.asarray(super().on_plain_numbers(), float)
                if not np.allclose(other[~moved], result[~moved], 1e-9, 1e-12, equal_nan=True):
                    raise ModelError(
                        "with bounds=, fm.root solves each element apart, but an element of f depends on "
                        "other elements of x: leave bounds= out, and solve for the logs of what is positive"
                    )
        self.point = [point]

    def solve(self) -> Array:
        shape = self.trace().shape
        if self._bounds and (wider := broadcast_shapes(shape, self.point[0].shape)) != self.point[0].shape:
            self._aim(wider)
            shape = self.trace().shape
        (x,) = self.traced.inputs
        if shape != x.shape and (self._bounds or math.prod(shape) != x.size):
            raise ModelError(
                f"f of fm.root returned shape {shape}, but x has shape {x.shape}: give an equation for each "
                "unknown, or bounds=(lower, upper) to solve each element apart"
            )
        if not x.size:
            return np.zeros(x.shape)
        start = broadcast_to(self._start, x.shape)
        root, found = (
            _in_bracket(self.traced, start, *self._bounds) if self._bounds else _system(self.traced, start)
        )
        root = where(found, root, math.nan)
        return root + counted(~found) if variables([root]) else self._numbers(root)

    def _numbers(self, root: Node) -> Array:
        if self._bounds:
            self.on_plain_numbers()
        found = np.array(evaluate([root], {})[0])
        if np.isnan(found).any() and not listener().defers_checks:
            (what, advice), place = ADVICE[NO_ROOT], np.argwhere(np.isnan(found))[0].tolist()
            raise ParameterError(
                f"{what}{f' for element {place}' if self._bounds and place else ''}. {advice}"
            )
        return found[()]


def _checked(bounds: Any) -> list[Node]:
    if bounds is None:
        return []
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise ModelError(f"bounds of fm.root must be (lower, upper), not {bounds!r:.60}")
    lower, upper = (
        real(far if x is None else x) for x, far in zip(bounds, (-math.inf, math.inf), strict=True)
    )
    if (ordered := constant(lower <= upper)) is not None and not (ordered.all() or listener().defers_checks):
        raise ModelError("bounds of fm.root must be numbers, with the lower one first")
    return [lower, upper]


def _polished(x: Node, newton: Callable[[Node], Any]) -> Node:
    """Inside another solver, an implicit step needs the second derivative."""
    for _ in range(2 if IN_STEP.get() else 1):
        x = x - newton(x)
    return x


def _is_near(step: Any, x: Node, start: Node) -> Any:
    return abs(step) <= _NEAR * abs(x) + _NEAR_ZERO * np.where(start == 0, 1, abs(start))


def _is_finite(x: Any) -> Any:
    return abs(x) < math.inf


def _in_bracket(f: Traced, start: Node, lower: Node, upper: Node) -> tuple[Node, Any]:
    """Each element apart: its root, and whether that was found. Where Newton's steps stray, it bisects."""
    (x,), value = f
    if differentiable([value], [x]):
        slope = Traced([x], gradient(value.sum(), [x])[0])
    else:
        nudge = where(x + difference_step(x) <= upper, 1, -1) * difference_step(x)
        slope = Traced([x], (f(x + nudge) - value) / nudge)
    lower, upper = (broadcast_to(bound, x.shape) for bound in (lower, upper))
    start = as_node(np.clip(start, lower, upper))
    at_lower, at_upper = (
        where(_is_finite(b), f(where(_is_finite(b), b, start)), math.nan) for b in (lower, upper)
    )
    signs = [1.0 * (end > 0) - 1.0 * (end < 0) for end in (at_lower, at_upper)]
    rising = np.where(signs[0] == signs[1], slope(start) > 0, signs[1] > signs[0])

    def can_step(rate: Any) -> Any:
        """At a pole, f changes sign against its slope."""
        return _is_finite(rate) & np.where(rising, rate > 0, rate < 0)

    def step(done: Any, x: Any, low: Any, high: Any, last: Any) -> list[Any]:
        value, rate = f(x), slope(x)
        above = np.where(value == value, np.where(rising, value > 0, value < 0), last > 0)
        low, high, newton = np.where(above, low, x), np.where(above, x, high), x - value / rate
        close = can_step(rate) & (abs(newton - x) <= _SETTLED * abs(x))
        done = done | (value == 0) | close | (high - low <= _ROUNDING * abs(x))
        outward = x + np.where(above, -2, 2) * (1 + abs(x))
        safe = np.where(_is_finite(high - low), 0.5 * (low + high), outward)
        safe = np.where((newton <= low) & (low == lower) & (at_lower == 0), low, safe)
        safe = np.where((newton >= high) & (high == upper) & (at_upper == 0), high, safe)
        new = np.where((low < newton) & (newton < high) & (abs(newton - x) <= 0.5 * abs(last)), newton, safe)
        return [done, np.where(done, x, new), low, high, new - x]

    _, root, *_ = until(step, [start, lower, upper, where(start < upper, -math.inf, math.inf)], x.shape)
    found = (f(root) == 0) | (can_step(slope(root)) & _is_near(f(root) / slope(root), root, start))
    return _polished(root, lambda x: where(slope(x) == 0, 0, f(x) / _held(slope(x)))), found


def _held(slopes: Node) -> Node:
    """At a root, the first derivative of Newton's step does not need that of the slopes."""
    return slopes if IN_STEP.get() else detach(slopes)


def _system(f: Traced, start: Node) -> tuple[Node, Any]:
    """All elements together, by steps that are halved until they bring x nearer to the root.

    Nearness is the length of a step from there with the old Jacobian, which does not depend on the units of
    the equations (Deuflhard 2004, "Newton Methods for Nonlinear Problems").
    """
    shape, start, (given,) = start.shape, start.reshape(-1), f.inputs
    x = variable(start.shape)
    f = Traced([x], substitute([f.result.reshape(-1)], {given: x.reshape(shape)})[0])
    slopes = Traced([x], jacobian(f.result, x, Singularities()))

    def newton(x: Node, matrix: Any) -> Any:
        return np.linalg.solve(matrix, f(x))

    def step(done: Any, x: Any, matrix: Any, way: Any, share: Any, distance: Any) -> list[Any]:
        trial = x - share * way
        nearer = (np.sum(newton(trial, matrix) ** 2) < distance) & ~done
        new = newton(trial, slopes(trial))
        regular, settled = (
            _is_finite(new).all(),
            (abs(new) <= _SETTLED * abs(trial)).all() | (f(trial) == 0).all(),
        )
        aside = trial - nudged(trial)  # from a singular point, any step will do
        taken = [trial, np.where(regular, slopes(trial), np.eye(x.size)), np.where(regular, new, aside), 1.0]
        taken.append(np.where(regular, np.sum(new**2), math.inf))
        kept = [x, matrix, way, 0.5 * share, distance]
        done = done | np.where(nearer, settled, (share < _SHORTEST) | _is_near(way, x, start).all())
        return [done, *(np.where(nearer, a, b) for a, b in zip(taken, kept, strict=True))]

    _, root, *_ = until(step, [start, np.eye(x.size), np.zeros(x.shape), 1.0, math.inf], ())
    last = newton(root, _held(slopes(root)))
    found = _is_near(last, root, start).all() | (f(root) == 0).all()
    polished = _polished(root, lambda x: newton(x, _held(slopes(x))))
    return as_node(np.where(_is_finite(last).all(), polished, root)).reshape(shape), found
