"""A target's log density as the optimiser and the approximations call it: at many points at once."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fermiac.density import PADDING, Density, evaluate
from fermiac.runtime import kernel
from fermiac.target import DENSITY, Entry, Floats, Target

#: Gives the call that does the work of the lanes from `first` to `last`. A lane is a row of working memory.
Task = Callable[[int, int], Callable[[], None]]
#: Runs a task over so many lanes, given about how often it calls the density and the arrays that it fills.
Share = Callable[[Task, int, float, Sequence[Any]], None]


class Objective(NamedTuple):
    """A log density over points whose first `size` coordinates are continuous. The others are rounded."""

    density: Density
    size: int
    has_gradient: bool
    share: Share

    def lanes(self, count: int) -> int:
        """Over how many lanes to spread so many independent jobs."""
        return min(count, len(self.density.scratch))

    def tempered(self, power: float) -> "Objective":
        """The same with the likelihood raised to a power."""
        settings = np.append(power, self.density.settings[1:])
        return self._replace(density=self.density._replace(settings=settings))

    def at(self, points: Floats) -> Floats:
        """The log density at each point along the last axis, or minus infinity where it is not finite."""
        return self._evaluate(points, False)[0].reshape(points.shape[:-1])

    def with_gradients(self, points: Floats) -> tuple[Floats, Floats]:
        """The log density and its gradient at each row. Without `has_gradient` the gradient is 0."""
        return self._evaluate(points, True)

    def _evaluate(self, points: Floats, keep: bool) -> tuple[Floats, Floats]:
        points = np.ascontiguousarray(points, float).reshape(-1, points.shape[-1])
        if points.shape[1] > self.size:
            points = np.hstack([points[:, : self.size], points[:, self.size :].round()])
        lanes, values = self.lanes(len(points)), np.empty(len(points))
        gradients = np.zeros((len(points) if keep else lanes, self.size))
        task = functools.partial(_evaluate_lanes.bind, self.density, points, values, gradients, lanes)
        if lanes:
            self.share(task, lanes, len(points), (values, gradients) if keep else (values,))
        return values, gradients


def objective_of(target: Target, gradient: bool, entry: Entry | None = None) -> Objective:
    """The target's density, or another entry point of it, for use outside a run."""
    entry = entry or target.entry(gradient)
    return entry_objective(entry, target.size, gradient, target.settings.copy(), target.raise_failure)


def entry_objective(
    entry: Entry, size: int, gradient: bool, settings: Floats, raise_failure: Callable[[], None] | None = None
) -> Objective:
    """The density behind an entry point, called on the caller's thread."""
    scratch, values, stop = np.zeros((1, entry.scratch)), np.zeros((1, PADDING)), np.zeros(1, np.int64)

    def share(task: Task, lanes: int, calls: float, outputs: Sequence[Any]) -> None:
        task(0, lanes)()
        if stop[0] and raise_failure:
            raise_failure()

    density = Density(entry.address, entry.data, settings, scratch, values, stop, np.zeros((1, 0)))
    return Objective(density, size, gradient, share)


def function_objective(function: Callable[[Floats], tuple[float, Floats]], size: int) -> Objective:
    """A Python function that gives a value and its gradient, as the optimiser calls it."""
    errors, words = list[BaseException](), ctypes.c_double * size

    def call(_data: int, _scratch: int, _settings: int, point: int, value: int, gradient: int) -> int:
        try:
            height, slopes = function(np.ctypeslib.as_array(words.from_address(point)))
            ctypes.c_double.from_address(value).value = height
            np.ctypeslib.as_array(words.from_address(gradient))[:] = slopes
        except BaseException as error:  # none can pass through machine code
            errors.append(error)
        return len(errors)

    callback = DENSITY(call)

    def raise_failure(_alive: Any = callback) -> None:
        raise errors[0]

    entry = Entry(ctypes.cast(callback, ctypes.c_void_p).value or 0, 0, 0)
    return entry_objective(entry, size, True, np.ones(1), raise_failure)


@kernel
def _evaluate_lanes(
    density: Density, points: Floats, values: Floats, gradients: Floats, lanes: int, first: int, last: int
) -> None:
    for lane in range(first, last):
        for row in range(lane, len(points), lanes):
            values[row] = evaluate(density, lane, points[row], gradients[row % len(gradients)])
