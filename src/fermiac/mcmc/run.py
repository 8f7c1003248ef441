"""A run: chains on a target, advanced in rounds whose lengths change none of the draws."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypedDict

import numpy as np

from fermiac.approx.modes import Mode
from fermiac.density import Density, evaluate_rows
from fermiac.mcmc.journal import Journal
from fermiac.mcmc.scheduler import Scheduler, Timing
from fermiac.mcmc.state import LP, STAT_COUNT, Chains, KernelArgs, Round, Trace, Transition
from fermiac.mcmc.stream import new_streams
from fermiac.runtime.parallel import ChainTask
from fermiac.target import CallsPython, FixedSums, Floats, Target

_FEWEST_ROWS = 8  # of working memory: initialisation climbs from more points than there are chains
_RIDGES = 3  # the most directions along which coordinates that move one at a time also move together
_WIDE = 100  # coordinates, beyond which a resumed run computes gradients again, to keep its checkpoint small
_NAN_ADVICE = "If they are impossible, return -inf or bound the variables; if not, the draws miss them."


class Window(NamedTuple):
    """A stretch of warm-up, with the settings that give its points their meaning."""

    trace: Trace
    settings: Floats


class Sightings(NamedTuple):
    """What a run has seen of the posterior's modes."""

    modes: Sequence[Mode] = ()  # of its latest search, if that found several
    regions: Sequence[Mode] = ()  # of real mass, which warm-up saw and no chain is in
    settings: Floats | None = None  # under which that search ran, if one has
    highest: Any = None  # the highest point that it reached
    unresolved: Any = ()  # the ends of its paths, if valleys part them and most are no maxima
    rugged: bool = False  # whether valleys parted the paths of any search
    edges: Sequence[int] = ()  # the coordinates that it knew to cross a discontinuity
    weighed: int = 0  # windows of warm-up, after which chains were moved out of the modes found negligible
    advice: str = ""  # for a fit that misses some


class SavedRun(TypedDict):
    """The state of a run after warm-up, as plain data."""

    chains: dict[str, Any]
    settings: Floats
    rng: Mapping[str, Any]
    calls_per_step: float
    transition: dict[str, Any]


class Observer(Protocol):
    """Whoever shows a run's progress."""

    def begin(self, description: str, total: int | None) -> None: ...

    def advance(self, draws: int) -> None: ...


class Run:
    """Chains on a target, with their warm-up so far and what it has found."""

    def __init__(self, target: Target, count: int, rng: np.random.Generator, cores: int) -> None:
        self.target, self.count, self.rng, self.settings = target, count, rng, target.settings
        self.rows = max(2 * count, _FEWEST_ROWS)
        self.scheduler = Scheduler(target, self.rows, count, cores)
        self.journal: Journal | None = None
        self.progress: Observer | None = None
        self.chains = _new_chains(target, count, rng)
        if target.discrete:
            self.allow_ridges()
        self.inits: Sequence[Mapping[str, Any]] = ()  # the user's: none, one, or one for each chain
        self.earlier: Mapping[str, Any] = {}  # draws from a posterior like this one, with as many chains
        self.peaks = self.chains.points  # where the climb to each chain's start ended
        self.modes = Sightings()
        self.burn_in: list[Window] = []
        self.alarms: list[str] = []  # problems for the verdict
        self.hopeless = False  # if so, an alarm says why, and the rest of the run costs as little as it can
        self.notes: list[str] = []  # for the printed fit
        self.constants: dict[str, float] = {}  # statistics of the run as a whole

    def allow_ridges(self) -> None:
        """Make room for the moves that help coordinates which move one at a time."""
        origins = np.zeros_like(self.chains.points)
        self.chains = self.chains._replace(ridges=np.stack([origins] * _RIDGES, 1), origins=origins)

    def density(self, gradient: bool) -> Density:
        """The target's entry point under the settings in force."""
        return self.scheduler.density(gradient, self.settings)

    def resettle(self, settings: Floats, points: Floats) -> None:
        """Change what points mean, and give the chains the points that now stand for where they are."""
        self.chains.points[:], self.settings = points, np.ascontiguousarray(settings)

    def evaluate(self, points: Floats, gradient: bool, logged: bool = True) -> tuple[Floats, Floats]:
        """The log density and its gradient (0 if not asked for) at points shaped (chain, row, width)."""
        values, gradients = np.empty(points.shape[:2]), np.zeros((*points.shape[:2], self.target.size))
        arguments = self.density(gradient), np.ascontiguousarray(points), values, gradients
        outputs = (values,) if not gradient else (values, gradients) if self._logs_gradients else ()
        self.share(
            functools.partial(evaluate_rows.bind, *arguments), len(points), values.size, outputs * logged
        )
        return values, gradients

    @property
    def _logs_gradients(self) -> bool:
        return self.target.size <= _WIDE or not self.target.compiled

    def share(self, task: ChainTask, count: int, calls: float, outputs: Sequence[Any] = ()) -> None:
        """Do a task that calls the density about `calls` times. With `outputs`, a resumed run skips it."""
        if self.journal and outputs:
            self.journal.step(lambda: self.scheduler.share(task, count, calls), self.settings, outputs)
        else:
            self.scheduler.share(task, count, calls)

    def advance(self, transition: Transition, draws: int, thin: int = 1, gradients: bool = False) -> Trace:
        """Move every chain on by `draws * thin` steps."""
        trace, done = self.new_trace(draws, gradients), 0
        while done < draws:
            done = self._round(transition, trace, done, thin, range(STAT_COUNT))
        return trace

    def burn(self, transition: Transition, steps: int) -> Trace:
        """Advance as part of warm-up."""
        trace = self.advance(transition, steps, gradients=transition.gradient)
        self.burn_in.append(Window(trace._replace(gradients=np.empty(0)), self.settings))
        return trace

    def keep(self, transition: Transition, draws: int, thin: int) -> tuple[Trace, SavedRun | None]:
        """Advance after warm-up. Returns the draws, fewer after Ctrl-C, and the state after the last."""
        trace, rows = self.new_trace(draws, False), [row for row, _ in transition.stats.values()]
        done, saved = 0, None
        try:
            while done < draws:
                done, saved = self._round(transition, trace, done, thin, rows), self.saved(transition)
        except KeyboardInterrupt:
            if not done:
                raise
        self.notes += self.target.core_reports() if isinstance(self.target, CallsPython) else []
        self.report_failures()
        return trace.part(slice(done)), saved

    def report_failures(self) -> None:
        """An alarm for each function that has returned NaN, and each failed solve, since the last time."""
        for report in self.scheduler.nan_reports(self.settings):
            self.alarms.append(report if report in self.scheduler.failures else f"{report} {_NAN_ADVICE}")

    def saved(self, transition: Transition) -> SavedRun | None:
        """A copy of the state, if the transition can be saved."""
        if transition.save is None:
            return None
        return SavedRun(
            chains={name: x.copy() for name, x in self.chains._asdict().items()},
            settings=self.settings,
            rng=self.rng.bit_generator.state,
            calls_per_step=self.scheduler.timing.calls_per_step,
            transition=transition.save(),
        )

    def restore(self, saved: SavedRun) -> None:
        """Put the chains back where they were. Kernels check no bounds, so the shapes are checked here."""
        if np.size(saved["chains"]["ridges"]):
            self.allow_ridges()
        for name, array in self.chains._asdict().items():
            array[:] = np.reshape(saved["chains"][name], array.shape)
        self.resettle(np.reshape(saved["settings"], self.settings.shape), self.chains.points)
        self.rng.bit_generator.state = saved["rng"]
        self.scheduler.timing = Timing(calls_per_step=saved["calls_per_step"])

    def new_trace(self, draws: int, gradients: bool) -> Trace:
        """Room for `draws` draws of each chain."""
        shape = (self.count, draws)
        return Trace(
            np.empty((*shape, self.chains.points.shape[1])),
            np.empty((*shape, self.target.size if gradients else 0)),
            np.empty((STAT_COUNT, *shape)),
        )

    def _round(self, transition: Transition, trace: Trace, begin: int, thin: int, rows: Iterable[int]) -> int:
        """Add a fraction of a second's draws to the trace, and return how many it then has."""
        end = begin + self.scheduler.round_length(self.count * thin)
        end = min(self.journal.choice(end) if self.journal else end, trace.points.shape[1])
        span = Round(begin, end, thin)
        args = KernelArgs(self.density(transition.gradient), self.chains, trace, span, 0, self.count)
        move = functools.partial(self.scheduler.run_round, transition, transition.prepare(span), args)
        if self.journal is None:
            move()
        else:
            points, gradients = trace.points[:, begin:end], trace.gradients[:, begin:end]
            results = [points, *(trace.stats[row, :, begin:end] for row in rows)]
            results += [gradients] if self._logs_gradients else []
            state = [*self.chains[1:], *transition.carried]  # the chains' points are their last draws
            if self.journal.step(move, self.settings, results, state, final=True):
                self.chains.points[:] = points[:, -1]
                self.journal.check_round(
                    trace.stats[LP, :, end - 1, None],
                    lambda: self.evaluate(points[:, -1:], transition.gradient, logged=False)[0],
                )
                if gradients.size and not self._logs_gradients:
                    gradients[:] = self.evaluate(points, True)[1]
        if self.progress:
            self.progress.advance(end - begin)
        return end


def _new_chains(target: Target, count: int, rng: np.random.Generator) -> Chains:
    width = target.size + target.discrete
    sums = target.fixed_sums() if isinstance(target, FixedSums) else np.zeros((target.discrete, 2), np.int64)
    return Chains(
        np.empty((count, width)),
        new_streams(count, rng),
        np.ones(count),
        np.ones((count, width)),
        np.zeros((count, _RIDGES, 0)),
        np.zeros((count, 0)),
        np.repeat(sums[None], count, 0),
    )
