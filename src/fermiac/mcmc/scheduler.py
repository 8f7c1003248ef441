"""Where and when kernels run: their working memory, their threads and the length of a round.

The clock decides only who does the work and in what pieces, never what comes of it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fermiac.density import CALLS, PADDING, Density
from fermiac.mcmc.state import KernelArgs, Transition
from fermiac.runtime import parallel
from fermiac.target import CallsPython, Floats, Solves, Target

ROUND_SECONDS = 0.25  # how long Ctrl-C, the progress bar and the checkpoint may have to wait


class Timing(NamedTuple):
    """What the last piece of work cost."""

    seconds_per_call: float = 0.0  # of the density
    calls_per_step: float = 4.0


class Scheduler:
    """Runs kernels on this machine's cores, and counts their calls of the density."""

    def __init__(self, target: Target, rows: int, workers: int, cores: int) -> None:
        """`rows` threads can call the density at once, and `workers` processes a slow Python function."""
        self.target, self.cores, self.round_seconds = target, cores, ROUND_SECONDS
        self.calls, self.timing = 0, Timing()
        self.nans: list[str] = []  # reports that a worker or a checkpoint has handed in
        self._python, self._workers = target if isinstance(target, CallsPython) else None, workers
        self._solver = target if isinstance(target, Solves) else None
        #: The reports that tell of a failed solve. Warm-up tries wild points, so there they are no news.
        self.failures = self._solver.failures if self._solver else ()
        self._values = np.zeros((rows, PADDING))
        self._suspects = np.full((rows, target.size + target.discrete), np.nan)
        self._stop = np.zeros(1, np.int64)
        self._densities: dict[bool, Density] = {}

    def density(self, gradient: bool, settings: Floats) -> Density:
        """The target's entry point, with its working memory."""
        if (density := self._densities.get(gradient)) is None:
            address, data, words = self.target.entry(gradient)
            scratch = np.zeros((len(self._values), (words // PADDING + 2) * PADDING))
            density = Density(address, data, settings, scratch, self._values, self._stop, self._suspects)
        self._densities[gradient] = density._replace(settings=settings)
        return self._densities[gradient]

    def share(self, task: parallel.ChainTask, count: int, calls: float) -> int:
        """Spread over the cores a task that calls the density about `calls` times, and count them."""
        workers = min(self.cores, self._workers)
        threaded = self.target.compiled or (self._python and self._python.use_workers(workers))
        expected = calls * self.timing.seconds_per_call if threaded else 0.0
        seconds = parallel.run_chains(task, count, self.cores, expected, self.stop)
        if self._stop[0]:
            self.target.raise_failure()
        made = int(sum(self._values[:, CALLS].tolist())) - self.calls
        self.calls += made
        self.timing = Timing(seconds / max(made, 1), self.timing.calls_per_step)
        return made

    def stop(self) -> None:
        """Make the kernels return, from any thread. The work under way then ends as after Ctrl-C."""
        self._stop.fill(1)

    def round_length(self, steps: int) -> int:
        """The draws that fill a round, if all chains together take `steps` for each."""
        seconds = steps * self.timing.calls_per_step * self.timing.seconds_per_call
        return math.ceil(self.round_seconds / max(seconds, 1e-9))

    def run_round(self, transition: Transition, prepared: tuple[Any, Any], args: KernelArgs) -> None:
        """Take all chains through a round."""
        (kernel, own), (density, chains, trace, span, _, count) = prepared, args
        steps = count * (span.end - span.begin) * span.thin
        calls = self.share(
            lambda first, last: kernel.bind(*own, KernelArgs(density, chains, trace, span, first, last)),
            count,
            steps * self.timing.calls_per_step,
        )
        self.timing = Timing(self.timing.seconds_per_call, calls / steps)

    def nan_reports(self, settings: Floats) -> list[str]:
        """The first reports, since the last call, of a failed solve or of NaN from a Python function."""
        later = self._python.nan_reports(self._suspects, settings) if self._python else []
        if self._solver:
            for density in self._densities.values():
                later += [x for x in self._solver.failure_reports(density.scratch) if x not in later]
        reports, self.nans, self._suspects[:, 0] = self.nans or later, [], np.nan
        return reports
