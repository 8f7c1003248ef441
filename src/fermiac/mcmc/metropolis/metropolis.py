"""The Metropolis sampler's options and its warm-up."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fermiac.density import PADDING
from fermiac.errors import ModelError
from fermiac.mcmc import initialisation
from fermiac.mcmc.adaptation import ridges
from fermiac.mcmc.adaptation.mass_matrix import Metric, MetricFit, diagonal, fit_to_draws, restored
from fermiac.mcmc.adaptation.windows import has_moved, pool_steps, split, unsettled
from fermiac.mcmc.metropolis import independent, walks
from fermiac.mcmc.options import between
from fermiac.mcmc.run import Run, Sampler, Transition
from fermiac.mcmc.sweep import SCALAR_ACCEPTANCE
from fermiac.target import Floats

_UNTUNED_WARMUP = 1000
_SWEEPS = 100
_MOST_WINDOWS = 9
_WINDOW_WORDS = 2**22  # of one window's trace
_LONGEST_LAG = 500
#: The best step and acceptance rate in many dimensions (Roberts, Gelman and Gilks, 1997).
_STEP, _ACCEPTANCE = 2.38, 0.234


@dataclass(frozen=True)
class Metropolis(Sampler):
    """A random walk in unbounded space, or independent proposals.

    By default warm-up tunes the walk's scale and covariance, beginning at `scale`, and chooses the lag
    between kept draws. With `tune=False` each coordinate takes Normal steps of `scale`. `independent` is a
    distribution, or a dict of them by name, that proposes values in the variables' own space.
    """

    scale: float | None = None
    tune: bool = True
    independent: Any = None

    def __post_init__(self) -> None:
        if self.scale is not None:
            object.__setattr__(self, "scale", between("scale", self.scale, 0, math.inf))
        if self.independent is not None:
            if self.scale is not None:
                raise ModelError("independent proposals have no scale: pass either scale= or independent=")
            several = isinstance(self.independent, Mapping)
            for proposal in self.independent.values() if several else [self.independent]:
                independent.check_proposal(proposal)

    def warm_up(self, run: Run, inits: initialisation.Inits, length: int | None) -> Transition:
        target = run.target
        proposals = None if self.independent is None else independent.by_name(self.independent, target)
        for name, proposal in (proposals or {}).items():
            independent.check_cover(name, proposal, run)
        run.notes += independent.notes_on(self.independent, target)
        scale = np.full(target.size, self.scale or 1.0)
        if inits or not (target.has_gradient and target.size):
            initialisation.place(run, inits, gradient=False)
        else:
            seen = initialisation.place_by_climbing(run, inits)
            scale = seen if self.tune and self.scale is None else scale
        if proposals:
            transition = independent.Independent(proposals, run).transition()
        elif self.tune:
            transition = _Warmup(run, scale).tune(length)
            return ridges.settled(run, transition) if target.discrete and length is None else transition
        else:
            transition = _Warmup(run, scale).transition(adaptation_rate=0.0)
        run.burn(transition, _UNTUNED_WARMUP if length is None else length)
        return transition

    def restore(self, run: Run, saved: Mapping[str, Any]) -> Transition:
        if self.independent is not None and (proposals := independent.by_name(self.independent, run.target)):
            return independent.Independent(proposals, run).restore(saved)
        return _walking(run, restored(saved["metric"], run.target.size), walks.RandomWalk(**saved["walk"]))


def _walking(run: Run, metric: Metric, walk: walks.RandomWalk) -> Transition:
    work = np.empty((run.count, walks.WORK_ROWS, run.chains.points.shape[1] + PADDING))
    prepared = walks.walk, (metric, walk, work)
    return Transition(
        lambda span: prepared,
        False,
        walks.STATS,
        save=lambda: {"metric": metric._asdict(), "walk": walk._asdict()},
    )


def sweep_for_scales(run: Run, sweeps: int, guess: Floats) -> Floats:
    """Move one coordinate at a time, which finds scales of any size fast, and return those scales."""
    run.burn(_Warmup(run, guess).transition(adaptation_rate=1.5, jointly=False), sweeps)
    scales: Floats = np.median(run.chains.widths[:, : run.target.size], axis=0) / _STEP
    return scales


class _Warmup:
    """One coordinate at a time, which finds scales of any size fast, then windows for the covariance."""

    def __init__(self, run: Run, scale: Floats) -> None:
        self.run, self.size = run, run.target.size
        self.fitted = MetricFit(diagonal(scale), scale)
        run.chains.widths[:, : self.size] = scale

    def transition(self, adaptation_rate: float, jointly: bool = True) -> Transition:
        accept = _ACCEPTANCE + (SCALAR_ACCEPTANCE - _ACCEPTANCE) / max(self.size, 1)
        return _walking(
            self.run, self.fitted.metric, walks.RandomWalk(jointly and self.size > 0, accept, adaptation_rate)
        )

    def tune(self, length: int | None) -> Transition:
        sweeps = _SWEEPS if length is None else min(_SWEEPS, length // 4)
        scale = sweep_for_scales(self.run, sweeps, self.fitted.spread)
        self._use(MetricFit(diagonal(scale), scale))
        first = 50 + 15 * self.size
        if length is None:
            last = self._until_settled(first)
        else:
            *windows, last = split(length - sweeps, first)
            for window in windows:
                self._learn_metric(window)
        points = self.run.burn(self.transition(adaptation_rate=0.5), last).points
        pool_steps(self.run)
        return self.transition(adaptation_rate=0.0)._replace(thin=self._lag(points))

    def _until_settled(self, length: int) -> int:
        """Run growing windows, and return the length for the last one."""
        longest = max(_WINDOW_WORDS // self.run.chains.points.size, 100)
        for window in range(_MOST_WINDOWS if self.size else 0):
            before = self.fitted
            self._learn_metric(min(length << window, longest))
            if window >= 2 and not has_moved(before, self.fitted):
                break
        else:
            if self.size:
                self.run.alarms.append(unsettled(self.run, before, self.fitted))
        return min(4 * length, longest)

    def _learn_metric(self, length: int) -> None:
        points = self.run.burn(self.transition(adaptation_rate=1.0), length).points[
            :, length // 5 :, : self.size
        ]
        if self.size:
            effective = points.shape[0] * points.shape[1] / (1 + 2 * self.size)
            self._use(fit_to_draws(points, effective, self.fitted.metric))

    def _use(self, fitted: MetricFit) -> None:
        self.fitted = fitted
        self.run.chains.steps.fill(_STEP / math.sqrt(max(self.size, 1)))

    def _lag(self, points: Floats) -> int:
        """Steps between kept draws that make each worth about half an independent one, or more."""
        least = 2 * self.size + 2
        if points.shape[1] < 2:
            return min(least, _LONGEST_LAG)
        # For a diffusion, the autocorrelation time is four times the variance over the mean squared jump.
        times = (
            4 * points.var(axis=1).sum(axis=0) / np.square(np.diff(points, axis=1)).mean(axis=1).sum(axis=0)
        )
        return int(
            min(np.max(0.75 * times, initial=least, where=np.isfinite(times)), 10 * least, _LONGEST_LAG)
        )
