"""A call of `fm.ode`: its arguments checked and laid out for the solver."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fermiac.errors import ModelError, ParameterError
from fermiac.graph import (
    Array,
    Node,
    as_node,
    evaluate,
    holds_node,
    host_callback,
    substitute,
    variable,
    variables,
)
from fermiac.graph.listener import listener
from fermiac.graph.node import DATA
from fermiac.graph.ops.elementwise import WHERE
from fermiac.graph.ops.external import callbacks
from fermiac.graph.ops.structure import join
from fermiac.graph.ops.views import broadcast_to, broadcasts
from fermiac.graph.traverse import constant, toposort
from fermiac.solvers import driver
from fermiac.solvers.controls import LEAST_RTOL, controls
from fermiac.solvers.equation import cut_out
from fermiac.solvers.failures import ADVICE
from fermiac.solvers.functions import Problem, arguments, nudged, real
from fermiac.solvers.primitives import SOLVE, Inputs, Solver, solution

_MOST_STEPS = 10_000_000  # for each of which the gradient sets memory aside
_NEVER = sys.float_info.max  # as a time. Infinity among the data would have every gradient guarded against it


class Accuracy(NamedTuple):
    rtol: Any
    atol: Any
    max_steps: Any


class InitialValueProblem(Problem):
    """Without `system`, there is one system, and f gets its `args` as they are."""

    name, form = "fm.ode", "f(t, y, *args)"

    def __init__(
        self,
        f: Callable[..., Any],
        y0: Any,
        times: Any,
        args: Any,
        t0: Any,
        jumps: Any,
        system: Any,
        accuracy: Accuracy,
    ) -> None:
        self.f, self._several, args = f, system is not None, arguments(self.name, args)
        self._y0 = self._starts(y0)
        self._count, self._shape = len(self._y0), self._y0.shape[1:]
        self._t0 = self._start_times(t0)
        self._times = _vector("times", times)
        self._systems = self._codes("system", system, len(self._times), "times")
        self._when, self._amounts, self._dosed = self._jumps(jumps)
        self._refuse_early("times", self._times, self._systems)
        self._refuse_early("the times of jumps", self._when, self._dosed)
        self._accuracy = _checked(accuracy, self._shape)
        self._rows = [self._by_system(i, x) for i, x in enumerate(args)] if self._several else []
        self.args = () if self._several else args
        self.inputs = [self._y0, self._t0, self._times, self._when, self._amounts, *self._rows]
        self.point = [nudged(self._t0[0]), nudged(self._y0[0]), *(x[0] for x in self._rows)]

    def _starts(self, y0: Any) -> Node:
        start = _finite("y0", y0)
        if not start.size:
            raise ModelError("y0 of fm.ode is empty: give the state at t0")
        if self._several and not start.ndim:
            raise ModelError("with system=, y0 of fm.ode needs a row for each system, as np.zeros(count) has")
        return start if self._several else start[None]

    def _start_times(self, t0: Any) -> Node:
        start = _finite("t0", t0)
        if not broadcasts(start.shape, (self._count,)):
            raise ModelError(f"t0 of fm.ode has shape {start.shape}: give one number, or one for each system")
        return broadcast_to(start, (self._count,))

    def _codes(self, what: str, codes: Any, length: int, beside: str) -> Any:
        if not self._several:
            return np.zeros(length, int)
        if holds_node(codes):
            raise ModelError(f"{what} of fm.ode must be data: choose by a latent in args or in the result")
        found = np.asarray(listener().on_conversion(codes, np.asarray(codes)))
        if found.dtype.kind not in "iu" and found.size:
            raise ModelError(
                f"{what} of fm.ode must be integer codes, not {found.dtype}: use fm.groups(name, labels)"
            )
        if found.shape != (length,):
            raise ModelError(
                f"{what} of fm.ode has shape {found.shape}: give a code for each of the {length} {beside}"
            )
        if (outside := (found < 0) | (found >= self._count)).any():
            raise ModelError(
                f"{what} of fm.ode holds {found[outside][0]}, but y0 has {self._count} rows: give y0 a row "
                "for each system, and count those from 0"
            )
        return found.astype(int)

    def _jumps(self, jumps: Any) -> tuple[Node, Node, Any]:
        if jumps is None:
            return as_node(np.zeros(0)), as_node(np.zeros((0, *self._shape))), np.zeros(0, int)
        if not isinstance(jumps, tuple | list) or len(jumps) != 2 + self._several:
            form = "(when, amounts, codes) with" if self._several else "(when, amounts) without"
            raise ModelError(f"jumps of fm.ode must be {form} system=")
        when, amounts = _vector("the times of jumps", jumps[0]), _finite("the amounts of jumps", jumps[1])
        shape = (len(when), *self._shape)
        if not amounts.size and not len(when):
            amounts = as_node(np.zeros(shape))
        elif np.prod(self._shape) == 1 and amounts.shape in ((), when.shape):
            amounts = broadcast_to(amounts, when.shape).reshape(shape)
        if amounts.shape not in (shape, (1, *self._shape)):
            raise ModelError(
                f"the amounts of jumps have shape {amounts.shape}, but fm.ode needs {shape}, with a change "
                "of the whole state for each jump: np.outer(doses, [1, 0]) adds to the first of two states"
            )
        return (
            when,
            broadcast_to(amounts, shape),
            self._codes("the codes of jumps", jumps[-1], len(when), "jumps"),
        )

    def _by_system(self, position: int, arg: Any) -> Node:
        """One number serves all systems."""
        node = as_node(arg)
        if node.ndim and len(node) != self._count:
            raise ModelError(
                f"args[{position}] of fm.ode has shape {node.shape}, but with system= it needs a row for "
                f"each of the {self._count} systems of y0: let f take what they share from around it"
            )
        return node if node.ndim else broadcast_to(node, (self._count,))

    def _refuse_early(self, what: str, times: Node, codes: Any) -> None:
        known, t0 = constant(times), constant(self._t0)
        if known is not None and t0 is not None and (early := known < t0[codes]).any():
            raise ModelError(
                f"{what} of fm.ode hold {known[early][0]:g}, which is before t0 = {t0[codes][early][0]:g}: "
                "it solves forwards, so set t0= to the time of y0"
            )

    def solve(self) -> Array:
        t, y, rate = self._flat_rate()
        if not len(self._times):
            return np.zeros((0, *self._shape))
        rows = dict(zip(self.traced.inputs[2:], self._rows, strict=True))
        equation, parameters = cut_out(t, y, rate, rows, self._count)
        functions = callbacks([equation.rate])
        values, endings = solution(
            Solver(equation, self._accuracy.max_steps), self._laid_out(parameters, bool(functions))
        )
        values = values.reshape(-1, *self._shape)
        if not variables([values]):
            return self._numbers(values, endings, functions)
        if functions or any(node.op is SOLVE for node in toposort([equation.rate])):
            raise ModelError("f of fm.ode cannot pass its time or state to fm.external or fm.ode: use NumPy")
        _refuse_nan(equation.rate)
        return values

    def _flat_rate(self) -> tuple[Node, Node, Node]:
        rate = self.trace()
        (t, y, *_), flat = self.traced.inputs, variable((self._y0[0].size,))
        if rate.shape != y.shape and not rate.size == y.size == 1:
            raise ModelError(
                f"f of fm.ode returned shape {rate.shape}, but the state has shape {y.shape}: return a "
                "rate for each element, and take the time first, as in f(t, y)"
            )
        return t, flat, substitute([real(rate).reshape(-1)], {y: flat.reshape(y.shape)})[0]

    def _laid_out(self, parameters: Node, calls_python: bool) -> Inputs:
        """A Python function may raise an error past the last time, so it is kept from there."""
        (rtol, atol, most), size = self._accuracy, self._y0[0].size
        jumps = join([self._when[:, None], self._amounts.reshape(len(self._when), size)], 1)
        last = constant(self._times) if calls_python else None
        return Inputs(
            join([self._t0[:, None], self._y0.reshape(self._count, size)], 1),
            parameters,
            self._times[:, None],
            jumps if jumps.size else as_node(np.zeros((1, 1 + size))),
            *_listed(self._times, self._systems, self._count),
            *_listed(self._when, self._dosed, self._count),
            controls(most, _NEVER if last is None else last.max(), rtol, atol, calls_python),
        )

    def _numbers(self, values: Node, endings: Node, functions: list[host_callback.Callback]) -> Array:
        running = host_callback.begin_run(functions)
        found, ends = evaluate([values, endings], {})
        if (ends[:, 0] == driver.INTERRUPTED).any():
            host_callback.raise_failure(running)
        for system in np.flatnonzero(ends[:, 0] != driver.SOLVED) if not listener().defers_checks else ():
            (what, advice), where = ADVICE[int(ends[system, 0])], f" of system {system}" * self._several
            raise ParameterError(f"{what}, at t = {ends[system, 1]:.6g}{where}. {advice}")
        return np.array(found)


def _listed(times: Node, codes: Any, count: int) -> tuple[Node, Node]:
    """Where each system starts among the rows, and those rows by system and, if that is known, by time."""
    known = constant(times)
    rows = np.lexsort([codes] if known is None else [known, codes])
    return as_node(np.searchsorted(codes[rows], np.arange(count + 1))), as_node(rows if len(rows) else [0])


def _finite(what: str, value: Any) -> Node:
    try:
        node = real(value)
    except ModelError as error:
        raise type(error)(f"{what} of fm.ode: {error}") from None
    if (
        (known := constant(node)) is not None
        and not np.isfinite(known).all()
        and not listener().defers_checks
    ):
        raise ModelError(
            f"{what} of fm.ode must be finite, not {known[~np.isfinite(known)][0]}: drop or fill those rows"
        )
    return node


def _vector(what: str, value: Any) -> Node:
    if (node := _finite(what, value)).ndim != 1:
        raise ModelError(
            f"{what} of fm.ode must be a vector, not of shape {node.shape}: write [t] for one time, and use "
            "system= for times that differ by system"
        )
    return node


def _checked(accuracy: Accuracy, shape: tuple[int, ...]) -> Accuracy:
    rtol, atol = (constant(real(x)) for x in accuracy[:2])
    if rtol is None or rtol.ndim or not LEAST_RTOL <= rtol < 1:
        raise ModelError(
            f"rtol of fm.ode must be a number from {LEAST_RTOL} to below 1, not {accuracy.rtol!r:.60}"
        )
    if atol is None or not broadcasts(atol.shape, shape) or not ((atol > 0) & (atol < np.inf)).all():
        raise ModelError(
            f"atol of fm.ode must be a positive number, or one for each state, not {accuracy.atol!r:.60}"
        )
    if not isinstance(most := accuracy.max_steps, int | np.integer) or not 1 <= most <= _MOST_STEPS:
        raise ModelError(
            f"max_steps of fm.ode must be a whole number from 1 to {_MOST_STEPS:,}, not {most!r:.60}"
        )
    return Accuracy(float(rtol), np.broadcast_to(atol, shape).ravel(), int(most))


def _refuse_nan(rate: Node) -> None:
    """The model's own check does not see the data inside an equation."""
    for node in toposort([rate]):
        if node.op is not WHERE and any(x.op is DATA and np.isnan(x.param).any() for x in node.args):
            raise ModelError("f of fm.ode computes with data that hold NaN: fill those gaps first")
