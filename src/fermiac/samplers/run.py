"""A run: the chains' state, advanced in rounds whose lengths change none of the draws."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fermiac.samplers import state, threads
from fermiac.samplers.state import PADDING, Chains, Density, Round, Trace, evaluate_rows
from fermiac.samplers.stream import new_streams
from fermiac.target import Floats, Target, Values

_ROUND_SECONDS = 0.25
_FEWEST_PATHS = 8


class Transition(NamedTuple):
    """A way to move chains."""

    #: Gives a kernel of `(*arguments, density, chains, trace, round, first, last)`, and those arguments.
    prepare: Callable[[Round], tuple[Any, tuple[Any, ...]]]
    gradient: bool
    stats: Mapping[str, tuple[int, type]]  # the row of the trace and the type of each, under ArviZ's names
    thin: int = 1  # unless the user says otherwise

    def read_stats(self, stats: Floats) -> Values:
        """A trace's statistics by name."""
        return {name: stats[row].astype(kind) for name, (row, kind) in self.stats.items()}


class Sampler(ABC):
    """A sampler's options."""

    @abstractmethod
    def warm_up(self, run: "Run", inits: Sequence[Mapping[str, Any]], length: int | None) -> Transition:
        """Start the chains, take them through `length` steps or as many as they need, and stop adapting."""


class Run:
    """Chains on a target, with their burn-in so far."""

    def __init__(self, target: Target, count: int, rng: np.random.Generator, cores: int) -> None:
        self.target, self.count, self.rng, self.cores = target, count, rng, cores
        self.rows = max(2 * count, _FEWEST_PATHS)  # of working memory: there are more paths than chains
        self.settings = target.settings
        width = target.size + target.discrete
        self.chains = Chains(
            np.empty((count, width)), new_streams(count, rng), np.ones(count), np.ones((count, width))
        )
        self.burn_in: list[tuple[Trace, Floats]] = []  # with the settings that were in force
        self.alarms: list[str] = []
        self.on_round: Callable[[int], None] = lambda draws: None
        self._values = np.zeros((self.rows, PADDING))
        self._stop = np.zeros(1, np.int64)
        self._densities: dict[bool, Density] = {}
        self._seconds_per_call = 0.0
        self._calls_per_step = 4.0
        self.calls = 0  # of the density, by all chains

    def density(self, gradient: bool) -> Density:
        """The target's entry point under the settings in force."""
        if gradient not in self._densities:
            address, data, words = self.target.entry(gradient)
            scratch = np.zeros((self.rows, (words // PADDING + 2) * PADDING))
            self._densities[gradient] = Density(
                address, data, self.settings, scratch, self._values, self._stop
            )
        return self._densities[gradient]

    def resettle(self, settings: Floats, points: Floats) -> None:
        """Change what points mean, and give the chains the points that now stand for where they are."""
        self.chains.points[:] = points
        self.settings = np.ascontiguousarray(settings)
        self._densities = {key: old._replace(settings=self.settings) for key, old in self._densities.items()}

    def evaluate(self, points: Floats, gradient: bool) -> tuple[Floats, Floats]:
        """The log density and its gradient (0 if not asked for) at points shaped (chain, row, width)."""
        values, gradients = np.empty(points.shape[:2]), np.zeros((*points.shape[:2], self.target.size))
        arguments = (self.density(gradient), points, values, gradients)
        self.share(lambda first, last: evaluate_rows.bind(*arguments, first, last), len(points), values.size)
        return values, gradients

    def share(self, task: threads.Task, count: int, calls: float) -> int:
        """Do a task that will call the density about `calls` times, and return how often it did."""
        expected = calls * self._seconds_per_call if self.target.compiled else 0.0
        seconds = threads.share(task, count, self.cores, expected, lambda: self._stop.fill(1))
        if self._stop[0]:
            self.target.raise_failure()
        made = int(sum(self._values[:, state.CALLS].tolist())) - self.calls
        self.calls += made
        self._seconds_per_call = seconds / max(made, 1)
        return made

    def advance(self, transition: Transition, draws: int, thin: int = 1, gradients: bool = False) -> Trace:
        """Move every chain on by `draws * thin` steps."""
        shape = (self.count, draws)
        trace = Trace(
            np.empty((*shape, self.chains.points.shape[1])),
            np.empty((*shape, self.target.size if gradients else 0)),
            np.empty((state.STAT_COUNT, *shape)),
        )
        done = 0
        while done < draws:
            seconds = self.count * thin * self._calls_per_step * self._seconds_per_call
            span = Round(done, min(done + math.ceil(_ROUND_SECONDS / max(seconds, 1e-9)), draws), thin)
            self._round(transition, trace, span)
            self.on_round(span.end - done)
            done = span.end
        return trace

    def burn(self, transition: Transition, steps: int) -> Trace:
        """Advance as part of warm-up."""
        trace = self.advance(transition, steps, gradients=transition.gradient)
        self.burn_in.append((trace._replace(gradients=np.empty(0)), self.settings))
        return trace

    def _round(self, transition: Transition, trace: Trace, span: Round) -> None:
        kernel, own = transition.prepare(span)
        arguments = (*own, self.density(transition.gradient), self.chains, trace, span)
        steps = self.count * (span.end - span.begin) * span.thin
        made = self.share(
            lambda *which: kernel.bind(*arguments, *which), self.count, steps * self._calls_per_step
        )
        self._calls_per_step = made / steps
