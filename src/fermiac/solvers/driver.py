"""The loop of the ODE solver, and the same loop backwards for its gradient.

It calls compiled steps, each of which moves several systems, one in each *lane*. Every system has its own
step length and method. Steps end at jumps but not at the times asked for: a *side step* reaches each of those
from the start of the step that covers it, so that the state at one time does not depend on the others.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fermiac.runtime import call, jit, kernel

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

EXPLICIT, IMPLICIT = range(2)
#: The rows that a step reads. It goes from TIME for LENGTH, but not past STOP. The state fills the rest.
TIME, LENGTH, STOP, STATE = range(4)
#: The rows that it writes. ERROR and MOTION are mean squares in units of the tolerance, GROWTH is the factor
#: by which the error allows the length to grow, and STIFFNESS is the length times the fastest rate.
END, ERROR, GROWTH, STIFFNESS, MOTION, RESULT = range(6)
#: The entries of the controls: the most steps, the fewest over the whole span, the time that no step may
#: pass, and then the tolerances.
MOST_STEPS, FEWEST_STEPS, HORIZON, RTOL, ATOL = range(5)
#: How a solve ends. Each failure, of `fm.root` too, is counted under its number.
TOO_LONG, BROKE_DOWN, NO_ROOT, SOLVED, INTERRUPTED, _STEPPING, _SIDESTEPPING = range(7)
#: What the tape notes of a step: its method, and the row of the time or of the jump at its end, or -1.
_METHOD, _TIME_ROW, _JUMP_ROW = range(3)

_FIRST_LENGTH = 1e-3  # a guess in any units, which each step can correct tenfold
_MOST_CHANGE = 10.0
_SHORTEST = 2.0**-48  # of the time, below which a step is lost in rounding
_MISSED = 1e4  # the ERROR of a side step that shows a feature over which the whole step has leapt
_STIFF, _MILD = 1.5, 0.7  # the explicit method is stable up to 3.5, and accurate only well below 1
# A state at rest has no error, but its gradient has. Steps that grow this slowly resolve every decay.
_RESOLVED, _GROWTH_AT_REST = 0.3, 1.3


class Method(NamedTuple):
    """The entry points and data of a step and of its pullback."""

    step: int
    step_data: int
    pullback: int
    pullback_data: int


class Events(NamedTuple):
    """Times or jumps, in one or more cases that each have all systems."""

    rows: Floats  # the time, and then any amounts
    firsts: Floats  # where each system of a case starts in `listed`, and where the last ends
    listed: Floats  # the rows of a case, by system
    order: Ints  # working memory: the rows of all cases, by system and time


class Systems(NamedTuple):
    """What to solve, and where the solution goes."""

    methods: tuple[Method, Method]
    controls: Floats
    starts: Floats  # the time, and then the state
    parameters: Floats
    times: Events
    jumps: Events
    values: Floats  # a row for each time
    endings: Floats  # for each system, how its solve ended and at what time
    failures: Floats  # running counts


class Lanes(NamedTuple):
    """The systems in hand. The last axis of each array runs over them."""

    given: Floats  # what a step reads
    parameters: Floats
    tried: Floats  # what the step of each method wrote
    accepted: Floats  # the same of the step that waits for its side steps
    time_due: Floats  # the next time asked for
    jump_due: Floats
    horizon: Floats
    longest: Floats
    most_growth: Floats
    phase: Ints
    method: Ints
    stiff_steps: Ints
    steps: Ints
    next_time: Ints  # positions in `order`
    last_time: Ints
    next_jump: Ints
    last_jump: Ints
    scratch: Floats  # for the steps


class Tape(NamedTuple):
    """The steps that were taken, for as long as there is room. Groups of lanes follow one another."""

    given: Floats
    notes: Ints
    firsts: Ints  # the first row of each group, and the end of the last
    ends: Ints  # of each lane of each group


class Cotangents(NamedTuple):
    """The derivatives of a number by the parts of `Systems`, and working memory for each lane."""

    values: Floats
    starts: Floats
    parameters: Floats
    times: Floats
    jumps: Floats
    adjoint: Floats  # by the time and the state
    seed: Floats  # by the end and the result of a step
    by_start: Floats  # from the pullback of each method: by the time, the state and the stop
    by_parameters: Floats


@jit
def _sorted_span(events: Events, system: int) -> tuple[int, int]:
    """Sort a system's events into `order`, and say where they are. Data come sorted, and take one pass."""
    case, own = divmod(system, len(events.firsts) - 1)
    offset = case * len(events.listed)
    first, last = offset + int(events.firsts[own]), offset + int(events.firsts[own + 1])
    for i in range(first, last):
        row, place = offset + int(events.listed[i - offset]), i
        while place > first and events.rows[events.order[place - 1], 0] > events.rows[row, 0]:
            events.order[place] = events.order[place - 1]
            place -= 1
        events.order[place] = row
    return first, last


@jit(inline=True)
def _when(events: Events, position: int, last: int) -> float:
    return events.rows[events.order[position], 0] if position < last else math.inf


@jit
def _follows(events: Events, first: int, last: int, start: float) -> bool:
    early = 0
    for position in range(first, last):
        early += not start <= _when(events, position, last) < math.inf
    return not early


@jit(inline=True)
def _next_stop(lanes: Lanes, lane: int) -> float:
    return min(float(lanes.jump_due[lane]), float(lanes.horizon[lane]))


@jit(inline=True)
def _final_time(systems: Systems, lanes: Lanes, lane: int) -> float:
    return _when(systems.times, lanes.last_time[lane] - 1, lanes.last_time[lane])


@jit
def _load_parameters(systems: Systems, lanes: Lanes, first: int) -> None:
    """Spare lanes repeat the last system."""
    for lane in range(len(lanes.phase)):
        for i in range(len(lanes.parameters)):
            lanes.parameters[i, lane] = systems.parameters[min(first + lane, len(systems.starts) - 1), i]


@jit
def _begin(systems: Systems, lanes: Lanes, lane: int, system: int) -> None:
    """Put a system in a lane."""
    start, given = systems.starts[min(system, len(systems.starts) - 1)], lanes.given
    given[TIME, lane], given[LENGTH, lane], given[STOP, lane] = start[0], _FIRST_LENGTH, math.inf
    for i in range(1, len(start)):
        given[STATE + i - 1, lane] = start[i]
    lanes.phase[lane], lanes.method[lane], lanes.stiff_steps[lane], lanes.steps[lane] = SOLVED, EXPLICIT, 0, 0
    if system >= len(systems.starts):
        return
    lanes.next_time[lane], lanes.last_time[lane] = times = _sorted_span(systems.times, system)
    lanes.next_jump[lane], lanes.last_jump[lane] = jumps = _sorted_span(systems.jumps, system)
    if times[0] < times[1]:
        valid = _follows(systems.times, times[0], times[1], start[0])
        valid &= _follows(systems.jumps, jumps[0], jumps[1], start[0])
        span, fewest = _final_time(systems, lanes, lane) - start[0], systems.controls[FEWEST_STEPS]
        lanes.time_due[lane] = _when(systems.times, times[0], times[1])
        lanes.jump_due[lane] = _when(systems.jumps, jumps[0], jumps[1])
        lanes.phase[lane] = _STEPPING if valid else BROKE_DOWN
        lanes.longest[lane] = span / fewest if fewest and span else math.inf
        lanes.horizon[lane], lanes.most_growth[lane] = systems.controls[HORIZON], _MOST_CHANGE
        given[STOP, lane] = _next_stop(lanes, lane)


@jit(inline=True)
def _copy_lane(source: Floats, target: Floats, lane: int) -> None:
    for i in range(len(source)):
        target[i, lane] = source[i, lane]


@jit(inline=True)
def _note(tape: Tape, group: int, lanes: Lanes, lane: int, time_row: int, jump_row: int) -> None:
    """Put the lane's step on the tape."""
    row = tape.ends[group, lane]
    tape.ends[group, lane] += 1
    if row < len(tape.given):
        _copy_lane(lanes.given, tape.given[row], lane)
        tape.notes[row, _METHOD, lane] = lanes.method[lane]
        tape.notes[row, _TIME_ROW, lane], tape.notes[row, _JUMP_ROW, lane] = time_row, jump_row


@jit(inline=True)
def _aim(systems: Systems, lanes: Lanes, lane: int, length: float) -> None:
    """Make ready for a step of this length, or give up."""
    lanes.given[LENGTH, lane] = min(length, lanes.longest[lane])
    lanes.given[STOP, lane] = _next_stop(lanes, lane)
    lanes.steps[lane] += 1
    if not _SHORTEST * abs(lanes.given[TIME, lane]) < length < math.inf:
        lanes.phase[lane] = BROKE_DOWN
    else:
        lanes.phase[lane] = _STEPPING if lanes.steps[lane] < systems.controls[MOST_STEPS] else TOO_LONG


@jit(inline=True)
def _reject(systems: Systems, lanes: Lanes, lane: int) -> None:
    method, factor = lanes.method[lane], 1 / _MOST_CHANGE
    if math.isfinite(lanes.tried[method, ERROR, lane]):
        factor = max(lanes.tried[method, GROWTH, lane], factor)
    else:  # f may have no value past the last time, or no slope here
        lanes.horizon[lane], lanes.method[lane] = _final_time(systems, lanes, lane), EXPLICIT
    lanes.most_growth[lane] = 1.0
    _aim(systems, lanes, lane, (lanes.tried[method, END, lane] - lanes.given[TIME, lane]) * factor)


@jit(inline=True)
def _adapt(lanes: Lanes, lane: int) -> float:
    """Choose the method after a step of full length, and return the factor for the next length.

    Implicit steps cost more the more states there are, so a large system is slower to take them up.
    """
    stiffness, size = lanes.accepted[STIFFNESS, lane], len(lanes.given) - STATE
    growth: float = min(lanes.accepted[GROWTH, lane], lanes.most_growth[lane])
    if lanes.accepted[MOTION, lane] < 1:
        room = _RESOLVED / stiffness if lanes.method[lane] == IMPLICIT else 0.0  # which alone sees the rates
        growth, lanes.method[lane] = min(growth, max(room, _GROWTH_AT_REST)), IMPLICIT
    elif lanes.method[lane] == EXPLICIT:
        lanes.stiff_steps[lane] = max(lanes.stiff_steps[lane] + (1 if stiffness > _STIFF else -1), 0)
        if lanes.stiff_steps[lane] > 4 + size:
            lanes.method[lane], lanes.stiff_steps[lane] = IMPLICIT, 0
    elif stiffness * growth < _MILD + size / 10:
        lanes.method[lane] = EXPLICIT
    return growth


@jit(inline=True)
def _move_on(systems: Systems, lanes: Lanes, lane: int, tape: Tape, group: int) -> None:
    """Go to the end of the accepted step, and make any jump that is due."""
    given, end = lanes.given, lanes.accepted[END, lane]
    due = end >= lanes.jump_due[lane]
    row = systems.jumps.order[lanes.next_jump[lane]] if due else -1
    given[STOP, lane] = _next_stop(lanes, lane)
    _note(tape, group, lanes, lane, -1, row)
    length = given[LENGTH, lane]
    if end >= given[TIME, lane] + length:  # a step that was cut short says little about the next
        length *= _adapt(lanes, lane)
    given[TIME, lane], lanes.most_growth[lane] = end, _MOST_CHANGE
    _copy_lane(lanes.accepted[RESULT:], given[STATE:], lane)
    if due:
        for i in range(len(given) - STATE):
            given[STATE + i, lane] += systems.jumps.rows[row, 1 + i]
        lanes.next_jump[lane] += 1
        lanes.jump_due[lane] = _when(systems.jumps, lanes.next_jump[lane], lanes.last_jump[lane])
    _aim(systems, lanes, lane, length)


@jit(inline=True)
def _advance(systems: Systems, lanes: Lanes, lane: int, tape: Tape, group: int) -> None:
    """Act on the step that a lane has just tried."""
    method, tried = lanes.method[lane], lanes.tried
    if not tried[method, ERROR, lane] <= (1.0 if lanes.phase[lane] == _STEPPING else _MISSED):
        _reject(systems, lanes, lane)
        return
    if lanes.phase[lane] == _STEPPING:
        _copy_lane(tried[method], lanes.accepted, lane)
    else:
        row = systems.times.order[lanes.next_time[lane]]
        for i in range(systems.values.shape[1]):
            systems.values[row, i] = tried[method, RESULT + i, lane]
        _note(tape, group, lanes, lane, row, -1)
        lanes.next_time[lane] += 1
        lanes.time_due[lane] = _when(systems.times, lanes.next_time[lane], lanes.last_time[lane])
    if lanes.time_due[lane] == math.inf:
        lanes.phase[lane] = SOLVED
    elif lanes.time_due[lane] <= lanes.accepted[END, lane]:
        lanes.phase[lane], lanes.given[STOP, lane] = _SIDESTEPPING, lanes.time_due[lane]
    else:
        _move_on(systems, lanes, lane, tape, group)


@jit
def _finish(systems: Systems, lanes: Lanes, lane: int, system: int) -> None:
    """Record how a solve ended. The times that it did not reach get NaN."""
    systems.endings[system, 0], systems.endings[system, 1] = lanes.phase[lane], lanes.given[TIME, lane]
    if lanes.phase[lane] < SOLVED:
        systems.failures[lanes.phase[lane]] += 1
    for position in range(lanes.next_time[lane], lanes.last_time[lane]):
        systems.values[systems.times.order[position], :] = math.nan


@jit
def _solve_group(systems: Systems, lanes: Lanes, tape: Tape, group: int, first_row: int) -> int:
    """Solve as many systems as there are lanes. Returns the row of the tape after their last step."""
    width = len(lanes.phase)
    tolerances, busy = systems.controls[RTOL:], 0  # `busy` has a bit for each method in use
    _load_parameters(systems, lanes, group * width)
    tape.ends[group, :] = first_row
    for lane in range(width):
        _begin(systems, lanes, lane, group * width + lane)
        busy |= lanes.phase[lane] == _STEPPING
    while busy:
        for method in range(2):
            step, data, _, _ = systems.methods[method]
            out = lanes.tried[method]
            if busy >> method & 1 and call(
                step, data, lanes.scratch, lanes.given, lanes.parameters, tolerances, out
            ):
                lanes.phase[:] = INTERRUPTED
        busy = 0
        for lane in range(width):
            if lanes.phase[lane] >= _STEPPING:
                _advance(systems, lanes, lane, tape, group)
                busy |= (lanes.phase[lane] >= _STEPPING) << lanes.method[lane]
    end = first_row
    for lane in range(min(width, len(systems.starts) - group * width)):
        _finish(systems, lanes, lane, group * width + lane)
        end = max(end, tape.ends[group, lane])
    return end


@kernel
def solve(systems: Systems, lanes: Lanes, tape: Tape) -> None:
    """Fill the values and the endings."""
    tape.firsts[0] = 0
    for group in range(len(tape.ends)):
        tape.firsts[group + 1] = _solve_group(systems, lanes, tape, group, tape.firsts[group])


@jit(inline=True)
def _seed(bar: Cotangents, tape: Tape, row: int, lane: int) -> None:
    """A side step hands on the cotangent of its value. Any other hands on the adjoint, as does its jump."""
    time_row, jump_row = tape.notes[row, _TIME_ROW, lane], tape.notes[row, _JUMP_ROW, lane]
    if time_row >= 0:
        bar.seed[0, lane] = 0.0
        for i in range(1, len(bar.seed)):
            bar.seed[i, lane] = bar.values[time_row, i - 1]
        return
    for i in range(len(bar.seed)):
        bar.seed[i, lane], bar.adjoint[i, lane] = bar.adjoint[i, lane], 0.0
        if jump_row >= 0:
            bar.jumps[jump_row, i] = bar.seed[i, lane]


@jit(inline=True)
def _collect(bar: Cotangents, tape: Tape, row: int, lane: int, system: int) -> None:
    """Add up what the pullback of a step gave."""
    method, stop = tape.notes[row, _METHOD, lane], len(bar.adjoint)
    for i in range(stop):
        bar.adjoint[i, lane] += bar.by_start[method, i, lane]
    for i in range(bar.parameters.shape[1]):
        bar.parameters[system, i] += bar.by_parameters[method, i, lane]
    if tape.notes[row, _TIME_ROW, lane] >= 0:
        bar.times[tape.notes[row, _TIME_ROW, lane], 0] = bar.by_start[method, stop, lane]
    if tape.notes[row, _JUMP_ROW, lane] >= 0:
        bar.jumps[tape.notes[row, _JUMP_ROW, lane], 0] = bar.by_start[method, stop, lane]


@jit
def _pull_group(systems: Systems, lanes: Lanes, tape: Tape, bar: Cotangents, group: int, rows: range) -> None:
    width = len(lanes.phase)
    _load_parameters(systems, lanes, group * width)
    bar.adjoint[:] = 0.0
    for row in range(rows.stop - 1, rows.start - 1, -1):
        busy = 0
        for lane in range(width):
            if row < tape.ends[group, lane]:
                _seed(bar, tape, row, lane)
                busy |= 1 << tape.notes[row, _METHOD, lane]
        for method in range(2):
            if busy >> method & 1:
                _, _, pullback, data = systems.methods[method]
                given, by_start, by_parameters = (
                    tape.given[row],
                    bar.by_start[method],
                    bar.by_parameters[method],
                )
                call(
                    pullback, data, lanes.scratch, given, lanes.parameters, bar.seed, by_start, by_parameters
                )
        for lane in range(width):
            if row < tape.ends[group, lane]:
                _collect(bar, tape, row, lane, group * width + lane)
    for lane in range(min(width, len(bar.starts) - group * width)):
        for i in range(len(bar.adjoint)):
            bar.starts[group * width + lane, i] = bar.adjoint[i, lane]


@kernel
def pull_back(systems: Systems, lanes: Lanes, tape: Tape, bar: Cotangents, solved: int) -> None:
    """The exact derivatives of the steps that were taken, at their lengths: the discrete adjoint.

    Unless `solve` has just run and had room on the tape for all groups, each group is solved again first.
    """
    bar.parameters[:], bar.times[:], bar.jumps[:] = 0.0, 0.0, 0.0
    taped = solved and tape.firsts[-1] <= len(tape.given)
    for group in range(len(tape.ends)):
        first = tape.firsts[group] if taped else 0
        end = tape.firsts[group + 1] if taped else _solve_group(systems, lanes, tape, group, 0)
        _pull_group(systems, lanes, tape, bar, group, range(first, min(end, len(tape.given))))
