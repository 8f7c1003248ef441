"""Warm-up in windows, as in Stan: the stages that a sampler lists, and the rule by which a stage ends.

A stage is a series of windows. After each, it updates the sampler's state from the draws of all chains, and
gives a reason to run another, or None.
"""

from collections.abc import Callable, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from fermiac.mcmc.adaptation.mass_matrix import MetricFit
from fermiac.mcmc.adaptation.runaway import check_for_runaway
from fermiac.mcmc.run import Run
from fermiac.mcmc.state import Transition

State = TypeVar("State")

_MOVED = 2.0  # the factor by which a scale must change between two windows, to rule out chance
_WINDOW_WORDS = 2**22  # of one window's trace, which warm-up keeps
SHORTEST_WINDOW = 10  # steps, below which nothing is learnt but a step size


class Reason(NamedTuple):
    """Why warm-up is not done."""

    text: str
    coordinate: int | None = None  # one whose scale has not settled: a problem, if the windows run out


TOO_FEW_DRAWS = Reason("too few draws to tell")


class Stage(NamedTuple, Generic[State]):
    """A part of warm-up."""

    name: str
    #: Runs a window of so many steps, and returns the new state with any reason to go on.
    adapt: Callable[[Run, State, int], tuple[State, Reason | None]]
    windows: Sequence[int]  # their lengths
    least: int = 1  # of them, whatever the reason


class Schedule(NamedTuple, Generic[State]):
    """A sampler's warm-up. The three middle fields are Stan's initial buffer, windows and terminal buffer."""

    state: State  # at the start
    initial: Sequence[Stage[State]]  # one window each, to get near the posterior
    slow: Stage[State] | None  # growing windows that learn its shape
    terminal: Stage[State]  # which tunes what is left once the shape is fixed
    finish: Callable[[Run, State], Transition]  # gives the transition that no longer adapts
    repair: Stage[State] | None = None  # more windows if the terminal one shows trouble


def run_stage(
    run: Run, stage: Stage[State], state: State, reason: Reason | None
) -> tuple[State, Reason | None]:
    """Run windows for as long as there is a reason to. At first, that is the last stage's."""
    for done, steps in enumerate(stage.windows):
        if done >= stage.least and (reason is None or run.hopeless):
            break
        if run.progress:
            run.progress.begin(
                f"Warming up: {stage.name}" + (f" ({reason.text})" if done and reason else ""), steps
            )
        state, reason = stage.adapt(run, state, steps)
        check_for_runaway(run)
    return state, reason


def fitted_into(schedule: Schedule[State], steps: int) -> Schedule[State]:
    """The schedule in exactly so many steps: doubling windows, and a fifth or more for the last stage."""
    left, initial, slow = steps - max(steps // 5, SHORTEST_WINDOW), [], []
    for stage in schedule.initial:
        if (window := min(stage.windows[0], left // 2)) >= SHORTEST_WINDOW:
            initial.append(stage._replace(windows=[window]))
            left -= window
    window = schedule.slow.windows[0] if schedule.slow else 0
    while 0 < window <= 2 * left:  # the last is stretched or shrunk to fit
        slow.append(window if left >= 3 * window else left)
        left, window = left - slow[-1], 2 * window
    rest = steps - sum(stage.windows[0] for stage in initial) - sum(slow)
    return schedule._replace(
        initial=initial,
        slow=schedule.slow and schedule.slow._replace(windows=slow, least=len(slow)),
        terminal=schedule.terminal._replace(windows=[rest], least=1),
        repair=None,
    )


def growing(run: Run, first: int, count: int, factor: float = 2.0) -> list[int]:
    """The lengths of windows that grow by a factor, as far as memory allows."""
    longest = max(_WINDOW_WORDS // run.chains.points.size, 100)
    return [min(round(first * factor**i), longest) for i in range(count)]


def changed_scale(before: MetricFit, after: MetricFit) -> Reason | None:
    """A reason to go on, if the scale of some coordinate changed by more than chance explains."""
    change = np.abs(np.log(after.spread / before.spread))
    return None if change.max() < np.log(_MOVED) else Reason("a scale is changing", int(change.argmax()))


def variables_at(run: Run, coordinates: Any) -> str:
    """The names of the first few variables that these coordinates move."""
    points = np.repeat(run.chains.points[:1], 2, axis=0)
    points[:, np.atleast_1d(coordinates)] = [[0.0], [1.0]]
    values = run.target.constrain(points, run.settings)
    names = [name for name, pair in values.items() if not np.array_equal(pair[0], pair[1], equal_nan=True)]
    return ", ".join(names[:3]) or "a variable"
