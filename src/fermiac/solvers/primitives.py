"""The primitives that solve differential equations and pull cotangents back through a solution.

The interpreter and compiled code both call the driver, and differ only in where its arrays lie.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fermiac.compiler.lowering import LOWERINGS, Emitter, Routine
from fermiac.compiler.lowerings.kernels import Buffer, call_on_buffers
from fermiac.compiler.storage import Memory, dense_strides
from fermiac.graph import Node, Shape
from fermiac.graph.autodiff import Guards
from fermiac.graph.node import make
from fermiac.graph.op import Op
from fermiac.graph.ops.outputs import ITEM, outputs_of
from fermiac.graph.ops.views import batched
from fermiac.solvers import driver, steps
from fermiac.solvers.equation import Equation
from fermiac.solvers.failures import KINDS


class Solver(NamedTuple):
    """The `param` of both primitives."""

    equation: Equation
    most_steps: int


class Inputs(NamedTuple):
    """The arguments of a solve. The first four may have leading axes of cases, and the rest are data."""

    starts: Any  # (system, time and state)
    parameters: Any  # (system, parameter)
    times: Any  # (time, 1)
    jumps: Any  # (jump, time and amounts)
    time_firsts: Any
    times_listed: Any
    jump_firsts: Any
    jumps_listed: Any
    controls: Any


_VARYING = 4
#: (shape, dtype) -> memory whose contents do not matter
Allocate = Callable[..., Any]
Arguments = tuple[driver.Systems, driver.Lanes, driver.Tape]


def solution(solver: Solver, inputs: Inputs) -> list[Node]:
    """The state at each time, and for each system how its solve ended and when."""
    return outputs_of(make(SOLVE, inputs, solver, ()))


def _outputs(node: Node) -> list[tuple[Shape, Any]]:
    starts, _, times, *_ = node.args
    return [((*times.shape[:-1], starts.shape[-1] - 1), "real"), ((*starts.shape[:-1], 2), "int")]


def _pullback(node: Node, cotangents: list[Node], wanted: list[int], guards: Guards) -> list[Node | None]:
    """The values are an argument too, so that compiled code finds their tape."""
    found = outputs_of(make(ADJOINT, [*node.args, cotangents[0], outputs_of(node)[0]], node.param, ()))
    return [found[i] if i < _VARYING else None for i in wanted]


def _batch(node: Node, size: int, *args: Node) -> list[Node]:
    """Cases are just more systems."""
    shared = range(_VARYING, len(Inputs._fields))
    pairs = enumerate(zip(args, node.args, strict=True))
    every = [new if i in shared else batched(new, old, size) for i, (new, old) in pairs]
    return outputs_of(make(node.op, every, node.param, ()))


def _rows(shape: Shape) -> Shape:
    """The shape with all cases along one axis."""
    return (math.prod(shape[:-1]), shape[-1]) if shape[1:] else shape


def _arguments(
    solver: Solver, given: Inputs, new: Allocate, failures: Any, width: int, room: int
) -> Arguments:
    """What the driver takes, with `width` lanes and `room` for so many steps on the tape."""
    (count, columns), programs = given.starts.shape, steps.steps(solver.equation, width)
    size, groups = columns - 1, -(-count // width)
    explicit, implicit = (driver.Method(x.address, x.data, 0, 0) for x in programs)
    systems = driver.Systems(
        (explicit, implicit),
        given.controls,
        given.starts,
        given.parameters,
        driver.Events(given.times, given.time_firsts, given.times_listed, new(given.times.shape[:1], int)),
        driver.Events(given.jumps, given.jump_firsts, given.jumps_listed, new(given.jumps.shape[:1], int)),
        new((given.times.shape[0], size)),
        new((count, 2)),
        failures,
    )
    counters = "phase", "method", "stiff_steps", "steps", "next_time", "last_time", "next_jump", "last_jump"
    lanes = driver.Lanes(
        given=new((driver.STATE + size, width)),
        parameters=new((given.parameters.shape[1], width)),
        tried=new((2, driver.RESULT + size, width)),
        accepted=new((driver.RESULT + size, width)),
        scratch=new((max(x.scratch_words for x in programs),)),
        **{name: new((width,)) for name in ("time_due", "jump_due", "horizon", "longest", "most_growth")},
        **{name: new((width,), int) for name in counters},
    )
    given_rows, notes = new((room, driver.STATE + size, width)), new((room, 3, width), int)
    return systems, lanes, driver.Tape(given_rows, notes, new((groups + 1,), int), new((groups, width), int))


def _room(node: Node) -> int:
    """The most steps and side steps that one system can take."""
    return int(node.param.most_steps + Inputs(*node.args[: len(Inputs._fields)]).times.shape[-2])


def _backward_arguments(
    solver: Solver, forward: Arguments, cotangent: Any, new: Allocate
) -> tuple[driver.Systems, driver.Lanes, driver.Tape, driver.Cotangents]:
    systems, lanes, tape = forward
    (width,), columns, count = lanes.phase.shape, systems.starts.shape[1], systems.parameters.shape[1]
    programs = steps.pullbacks(solver.equation, width)
    explicit, implicit = (
        method._replace(pullback=x.address, pullback_data=x.data)
        for method, x in zip(systems.methods, programs, strict=True)
    )
    bar = driver.Cotangents(
        values=cotangent,
        starts=new(systems.starts.shape),
        parameters=new(systems.parameters.shape),
        times=new(systems.times.rows.shape),
        jumps=new(systems.jumps.rows.shape),
        adjoint=new((columns, width)),
        seed=new((columns, width)),
        by_start=new((2, columns + 1, width)),
        by_parameters=new((2, count, width)),
    )
    scratch = new((max(*lanes.scratch.shape, *(x.scratch_words for x in programs)),))
    return systems._replace(methods=(explicit, implicit)), lanes._replace(scratch=scratch), tape, bar


def _interpret(node: Node, *values: Any) -> list[Any]:
    """With one lane, so that one program serves any number of draws."""
    arrays = [np.ascontiguousarray(x, float).reshape(_rows(x.shape)) for x in values]
    room = _room(node) if node.op is ADJOINT else 0
    given = Inputs(*arrays[: len(Inputs._fields)])
    forward = _arguments(node.param, given, np.zeros, np.zeros(KINDS), 1, room)
    if node.op is SOLVE:
        driver.solve(*forward)
        found = [forward[0].values, forward[0].endings]
    else:
        *_, bar = backward = _backward_arguments(node.param, forward, arrays[-2], np.zeros)
        driver.pull_back(*backward, 0)
        found = [bar.starts, bar.parameters, bar.times, bar.jumps]
    return [x.reshape(output.shape) for x, output in zip(found, outputs_of(node), strict=True)]


class _Solved(list[Memory]):
    """The outputs of a solve in compiled code, with all that the driver was given."""

    arguments: Arguments


def _dense_copy(emitter: Emitter, x: Node) -> Buffer:
    emitter.copy(x, memory := Memory.dense(emitter.code, x.shape))
    return Buffer(memory.pointer, _rows(x.shape))


def _compiled_arguments(emitter: Emitter, node: Node) -> Arguments:
    code, equation = emitter.code, node.param.equation
    given = Inputs(*(_dense_copy(emitter, x) for x in node.args[: len(Inputs._fields)]))
    width = steps.lanes_for(equation, given.starts.shape[0])
    code.linked += steps.steps(equation, width)
    failures = Buffer(code.counters, (KINDS,))
    return _arguments(node.param, given, partial(Buffer.scratch, code), failures, width, _room(node))


def _as_outputs(emitter: Emitter, node: Node, buffers: Sequence[Any]) -> list[Memory]:
    pairs = zip(buffers, outputs_of(node), strict=True)
    return [
        Memory(x.pointer, dense_strides(output.shape), False, depth=emitter.code.depth) for x, output in pairs
    ]


def _lower_solve(emitter: Emitter, node: Node) -> _Solved:
    systems, *_ = arguments = _compiled_arguments(emitter, node)
    call_on_buffers(emitter.code, driver.solve, *arguments)
    solved = _Solved(_as_outputs(emitter, node, [systems.values, systems.endings]))
    solved.arguments = arguments
    return solved


def _lower_adjoint(emitter: Emitter, node: Node) -> list[Memory]:
    code, (*_, cotangent, values) = emitter.code, node.args
    solved = emitter.outputs.get(values.args[0]) if values.op is ITEM else None
    forward = solved.arguments if isinstance(solved, _Solved) else _compiled_arguments(emitter, node)
    *_, bar = backward = _backward_arguments(
        node.param, forward, _dense_copy(emitter, cotangent), partial(Buffer.scratch, code)
    )
    code.linked += steps.pullbacks(node.param.equation, forward[1].phase.shape[0])
    call_on_buffers(code, driver.pull_back, *backward, int(isinstance(solved, _Solved)))
    return _as_outputs(emitter, node, [bar.starts, bar.parameters, bar.times, bar.jumps])


SOLVE = Op("ode", _interpret, batch=_batch, pullback=_pullback, outputs=_outputs)
#: It has no derivative of its own, so a solution can be differentiated once.
ADJOINT = Op(
    "ode_adjoint",
    _interpret,
    batch=_batch,
    outputs=lambda node: [(x.shape, "real") for x in node.args[:_VARYING]],
)
LOWERINGS.update(
    {SOLVE: Routine(_lower_solve, uses_blas=True), ADJOINT: Routine(_lower_adjoint, uses_blas=True)}
)
