"""A run: the chains' state, advanced in rounds whose lengths change none of the draws."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn, Protocol

import numpy as np

from fermiac.density import CALLS, PADDING, Density, evaluate_rows
from fermiac.errors import ModelError
from fermiac.mcmc import state
from fermiac.mcmc.state import Chains, KernelArgs, Round, Trace
from fermiac.mcmc.stream import new_streams
from fermiac.runtime import parallel
from fermiac.target import Floats, Target, Values

_ROUND_SECONDS = 0.25
_FEWEST_PATHS = 8
_RIDGES = 3
_NAN_ADVICE = "If they are impossible, return -inf or bound the variables; if not, the draws miss them."


class Transition(NamedTuple):
    """A way to move chains."""

    #: Gives a kernel of `(*arguments, args)`, and those arguments.
    prepare: Callable[[Round], tuple[Any, tuple[Any, ...]]]
    gradient: bool
    stats: Mapping[str, tuple[int, type]]  # the row of the trace and the type of each, under ArviZ's names
    thin: int = 1  # unless the user says otherwise
    #: Gives the plain data, as of now, that `Sampler.restore` takes. None if the run cannot be extended.
    save: Callable[[], dict[str, Any]] | None = None
    #: The arrays beside `Chains` in which the kernel carries something from one round to the next.
    carried: Sequence[Any] = ()

    def read_stats(self, stats: Floats) -> Values:
        """A trace's statistics by name."""
        return {name: stats[row].astype(kind) for name, (row, kind) in self.stats.items()}


class Sampler(ABC):
    """A sampler's options."""

    @abstractmethod
    def warm_up(self, run: "Run", inits: Sequence[Mapping[str, Any]], length: int | None) -> Transition:
        """Start the chains, take them through `length` steps or as many as they need, and stop adapting."""

    def restore(self, run: "Run", saved: Mapping[str, Any]) -> Transition:
        """The final transition again, from a copy of what it saved. The chains are already in place."""
        raise NotImplementedError


class Journal(Protocol):
    """Where a run notes the outcome of each costly step, so that a repeat of the run can skip the step."""

    def read(self) -> Any:
        """The next record of an earlier run, or None once there are no more."""

    def append(self, record: Any) -> None: ...


class Run:
    """Chains on a target, with their burn-in so far."""

    def __init__(self, target: Target, count: int, rng: np.random.Generator, cores: int) -> None:
        self.target, self.count, self.rng, self.cores = target, count, rng, cores
        self.rows = max(2 * count, _FEWEST_PATHS)  # of working memory: there are more paths than chains
        self.settings = target.settings
        width = target.size + target.discrete
        self.chains = Chains(
            np.empty((count, width)),
            new_streams(count, rng),
            np.ones(count),
            np.ones((count, width)),
            np.zeros((count, _RIDGES, 0)),
            np.zeros((count, 0)),
            np.repeat(target.fixed_sums()[None], count, 0),
        )
        if target.discrete:
            self.allow_ridges()
        self.burn_in: list[tuple[Trace, Floats]] = []  # with the settings that were in force
        self.alarms: list[str] = []
        self.notes: list[str] = []  # for the printed fit
        self.constants: dict[str, float] = {}  # statistics of the run as a whole
        self.on_round: Callable[[int], None] = lambda draws: None
        self.journal: Journal | None = None
        self.earlier: Mapping[str, Any] = {}  # draws from a posterior like this one, with as many chains
        self.peaks = self.chains.points  # where the climb to each chain's start ended
        self._values = np.zeros((self.rows, PADDING))
        self._suspects = np.full((self.rows, width), np.nan)
        self._stop = np.zeros(1, np.int64)
        self._densities: dict[bool, Density] = {}
        self._seconds_per_call = 0.0
        self._calls_per_step = 4.0
        self._nans: list[str] = []
        self._round_seconds = _ROUND_SECONDS
        self.calls = 0  # of the density, by all chains

    def allow_ridges(self) -> None:
        """Make room for the moves that help coordinates which move one at a time."""
        origins = np.zeros_like(self.chains.points)
        self.chains = self.chains._replace(ridges=np.stack([origins] * _RIDGES, 1), origins=origins)

    def density(self, gradient: bool) -> Density:
        """The target's entry point under the settings in force."""
        if gradient not in self._densities:
            address, data, words = self.target.entry(gradient)
            scratch = np.zeros((self.rows, (words // PADDING + 2) * PADDING))
            self._densities[gradient] = Density(
                address, data, self.settings, scratch, self._values, self._stop, self._suspects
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
        self.share(
            lambda first, last: evaluate_rows.bind(*arguments, first, last),
            len(points),
            values.size,
            (values, gradients) if gradient else (values,),
        )
        return values, gradients

    def share(self, task: parallel.ChainTask, count: int, calls: float, outputs: Sequence[Any] = ()) -> None:
        """Do a task that calls the density about `calls` times. With `outputs`, a resumed run skips it."""
        if outputs:
            self.remember(outputs, lambda: self._share(task, count, calls))
        else:
            self._share(task, count, calls)

    def remember(
        self, outputs: Sequence[Any], compute: Callable[[], object], final: Sequence[Any] = ()
    ) -> None:
        """Call `compute`, unless the journal has what it made.

        It may change only `rng`, `outputs` and `final`, which are arrays that nothing changes afterwards.
        """
        if (journal := self.journal) is None:
            compute()
            return
        settings = float(np.abs(self.settings).sum())
        if (record := journal.read()) is None:
            self.journal = None  # what happens inside is skipped along with it
            try:
                compute()
            finally:
                self.journal = journal
            timing = self._seconds_per_call, self._calls_per_step
            self._nans = self.nan_reports()
            arrays = [*(x.copy() for x in outputs), *final]
            journal.append([arrays, settings, self.rng.bit_generator.state, timing, self._nans])
            return
        arrays, earlier, self.rng.bit_generator.state, timing, self._nans = (
            record if type(record) is list else self._stray()
        )
        self._seconds_per_call, self._calls_per_step = timing
        outputs, same = [*outputs, *final], math.isclose(settings, earlier, rel_tol=1e-6)
        if not same or [x.shape for x in outputs] != [x.shape for x in arrays]:
            self._stray()
        for output, array in zip(outputs, arrays, strict=True):
            output[...] = array

    def _stray(self) -> NoReturn:
        raise ModelError(
            "this run takes another course than the one in its checkpoint, which is left as it is: "
            "resume on the machine and with the library versions that began it, or choose a new path"
        )

    def nan_reports(self) -> list[str]:
        """The first since the last call. The journal keeps them, for a resumed run."""
        earlier, later, self._nans = self._nans, self.target.nan_reports(self._suspects, self.settings), []
        self._suspects[:, 0] = np.nan
        return earlier or later

    def _share(self, task: parallel.ChainTask, count: int, calls: float) -> int:
        threaded = self.target.compiled or self.target.use_workers(min(self.cores, self.count))
        expected = calls * self._seconds_per_call if threaded else 0.0
        seconds = parallel.run_chains(task, count, self.cores, expected, lambda: self._stop.fill(1))
        if self._stop[0]:
            self.target.raise_failure()
        made = int(sum(self._values[:, CALLS].tolist())) - self.calls
        self.calls += made
        self._seconds_per_call = seconds / max(made, 1)
        return made

    def advance(self, transition: Transition, draws: int, thin: int = 1, gradients: bool = False) -> Trace:
        """Move every chain on by `draws * thin` steps."""
        trace, done = self.new_trace(draws, gradients), 0
        while done < draws:
            done = self._round(transition, trace, done, thin, range(state.STAT_COUNT))
        return trace

    def burn(self, transition: Transition, steps: int) -> Trace:
        """Advance as part of warm-up."""
        trace = self.advance(transition, steps, gradients=transition.gradient)
        self.burn_in.append((trace._replace(gradients=np.empty(0)), self.settings))
        return trace

    def keep(self, transition: Transition, draws: int, thin: int) -> tuple[Trace, dict[str, Any] | None]:
        """Advance after warm-up. Returns the draws, fewer after Ctrl-C, and the state after the last."""
        trace, rows = self.new_trace(draws, False), [row for row, _ in transition.stats.values()]
        done, saved = 0, None
        self.notes += [f"In warm-up, {report}" for report in self.nan_reports()]
        try:
            while done < draws:
                done, saved = self._round(transition, trace, done, thin, rows), self._saved(transition)
        except KeyboardInterrupt:
            if not done:
                raise
        self.notes += self.target.core_reports()
        self.alarms += [f"{report} {_NAN_ADVICE}" for report in self.nan_reports()]
        return Trace(trace.points[:, :done], trace.gradients[:, :done], trace.stats[..., :done]), saved

    def _saved(self, transition: Transition) -> dict[str, Any] | None:
        if transition.save is None:
            return None
        return {
            "chains": {name: x.copy() for name, x in self.chains._asdict().items()},
            "settings": self.settings,
            "rng": self.rng.bit_generator.state,
            "calls_per_step": self._calls_per_step,
            "transition": transition.save(),
        }

    def restore(self, sampler: Sampler, saved: Mapping[str, Any]) -> Transition:
        """Take up the state that `keep` gave, and return the transition."""
        if np.size(saved["chains"]["ridges"]):
            self.allow_ridges()
        for name, array in self.chains._asdict().items():
            array[:] = np.reshape(saved["chains"][name], array.shape)
        self.resettle(np.reshape(saved["settings"], self.settings.shape), self.chains.points)
        self.rng.bit_generator.state, self._calls_per_step = saved["rng"], saved["calls_per_step"]
        transition = sampler.restore(self, copy.deepcopy(saved["transition"]))
        self.evaluate(self.chains.points[:, None], transition.gradient)  # shows how long a round may be
        return transition

    def new_trace(self, draws: int, gradients: bool) -> Trace:
        """Room for `draws` draws of each chain."""
        shape = (self.count, draws)
        return Trace(
            np.empty((*shape, self.chains.points.shape[1])),
            np.empty((*shape, self.target.size if gradients else 0)),
            np.empty((state.STAT_COUNT, *shape)),
        )

    def _round(self, transition: Transition, trace: Trace, begin: int, thin: int, rows: Iterable[int]) -> int:
        """Add a fraction of a second's draws to the trace, and return how many it then has."""
        seconds = self.count * thin * self._calls_per_step * self._seconds_per_call
        end = min(begin + math.ceil(self._round_seconds / max(seconds, 1e-9)), trace.points.shape[1])
        made = []
        if self.journal is not None:
            if (chosen := self.journal.read()) is None:  # the clock chose it
                self.journal.append(chosen := end)
            end = min(chosen, trace.points.shape[1]) if type(chosen) is int else self._stray()
            made = [x[:, begin:end] for x in (trace.points, trace.gradients, *(trace.stats[i] for i in rows))]
        span, steps = Round(begin, end, thin), self.count * (end - begin) * thin
        prepared = transition.prepare(span)

        def compute() -> None:
            self._calls_per_step = self._move(transition, prepared, trace, span) / steps

        self.remember([*self.chains, *transition.carried], compute, made)
        self.on_round(end - begin)
        return end

    def _move(self, transition: Transition, prepared: tuple[Any, Any], trace: Trace, span: Round) -> int:
        """Take all chains through a round, and return their calls of the density."""
        kernel, own = prepared
        shared = self.density(transition.gradient), self.chains, trace, span
        calls = self.count * (span.end - span.begin) * span.thin * self._calls_per_step
        return self._share(lambda *which: kernel.bind(*own, KernelArgs(*shared, *which)), self.count, calls)
