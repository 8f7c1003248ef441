"""The default without a gradient: Metropolis with proposals from a density that warm-up fits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fermiac.approx.mixtures import (
    StudentMixture,
    guarded,
    mean_log_density,
    mixture_of,
    refit,
    thinned,
)
from fermiac.approx.shears import Shears, fit_shears, no_shears, straightened
from fermiac.mcmc import initialisation
from fermiac.mcmc.adaptation.ridges import fit_ridges
from fermiac.mcmc.adaptation.thinning import autocorrelation_time
from fermiac.mcmc.adaptation.windows import pool_steps, split
from fermiac.mcmc.metropolis import walks
from fermiac.mcmc.metropolis.metropolis import sweep_for_scales
from fermiac.mcmc.population import guided
from fermiac.mcmc.population.populations import Population, copy_of, population_at
from fermiac.mcmc.run import Run, Sampler, Transition

_SWEEPS = 60
#: A short window says little about tails, and a chain sticks wherever those of the mixture are too light.
_DEGREES, _GUARD = (5, 3), 0.12
_MOST_WINDOWS, _MOST_DOUBLINGS = 24, 7
_PROGRESS = 0.1  # in the mean log density of the mixture
_WINDOW_WORDS = 2**21  # of one window's trace
_TIMES_PER_WINDOW = 200  # autocorrelation times, of all chains, in a window that is long enough to trust
_TIME_PER_LAG = 1.8  # with room to spare, since warm-up may have missed the slowest tail
_LONGEST_LAG = 200


@dataclass(frozen=True)
class TailoredMetropolis(Sampler):
    """Independent proposals from a mixture that warm-up fits to the posterior, among local moves.

    It needs no gradient, and few calls of the density for each effective draw.
    """

    def warm_up(self, run: Run, inits: initialisation.Inits, length: int | None) -> Transition:
        initialisation.place(run, inits, gradient=False)
        size = run.target.size
        mixture = (
            initialisation.place_at_maxima(run) if size and length != 0 and not run.target.discrete else None
        )
        sweeps = 0 if mixture else _SWEEPS if length is None else min(_SWEEPS, length // 4)
        warmup, first = _Warmup(run, mixture or _after_sweeps(run, sweeps)), 50 + 5 * size
        if length is not None:
            for window in split(length - sweeps, first):
                warmup.learn(window)
            return warmup.transition(adaptation_rate=0.0)
        warmup.until_settled(first)
        return warmup.transition(adaptation_rate=0.0)

    def restore(self, run: Run, saved: Mapping[str, Any]) -> Transition:
        guide = (
            StudentMixture(**saved["mixture"]),
            Shears(**saved["shears"]),
            guided.GuidedTuning(**saved["moves"]),
        )
        return _transition(run, Population(**saved["population"]), *guide)


def _transition(
    run: Run, population: Population, mixture: StudentMixture, shears: Shears, moves: guided.GuidedTuning
) -> Transition:
    def save() -> dict[str, Any]:
        guide = {"mixture": mixture._asdict(), "shears": shears._asdict(), "moves": moves._asdict()}
        return guide | {"population": copy_of(population)}

    return guided.transition(run, population, mixture, shears, moves)._replace(stats=walks.STATS, save=save)


def _after_sweeps(run: Run, sweeps: int) -> StudentMixture:
    """A component around each chain, after moves of one coordinate at a time have found the scales."""
    scales = np.array([np.diag(sweep_for_scales(run, sweeps, np.ones(run.target.size)) ** 2)] * run.count)
    return mixture_of(np.ones(run.count), run.chains.points[:, : run.target.size].copy(), scales, 4)


class _Warmup:
    """Windows, after each of which the mixture is fitted again to the draws of all chains."""

    def __init__(self, run: Run, mixture: StudentMixture) -> None:
        self.run, self.mixture, self.independent, self.time = run, mixture, 0.7, 1.0
        self.shears = no_shears(run.target.size)
        self.population = population_at(run, run.chains.points[:, None])
        run.chains.steps.fill(0.7)

    def transition(self, adaptation_rate: float) -> Transition:
        moves = guided.GuidedTuning(self.independent, False, adaptation_rate)
        lag = min(math.ceil(self.time / _TIME_PER_LAG), _LONGEST_LAG)
        return _transition(
            self.run, self.population, guarded(self.mixture, _GUARD), self.shears, moves
        )._replace(thin=lag)

    def until_settled(self, length: int) -> None:
        """Windows grow whenever the last one taught little, until one is long enough to trust."""
        longest, doublings = max(_WINDOW_WORDS // self.run.chains.points.size, length), 0
        for window in range(_MOST_WINDOWS):
            if self.learn(min(length << doublings, longest)) > _PROGRESS and doublings >= window // 3:
                continue
            trusted = (length << doublings) * self.run.count > _TIMES_PER_WINDOW * self.time
            if (window and trusted) or doublings == _MOST_DOUBLINGS:
                break
            doublings += 1

    def learn(self, length: int) -> float:
        """Run a window and refit. Returns the gain in mean log density, beyond what chance would give."""
        run, size = self.run, self.run.target.size
        trace = run.burn(self.transition(adaptation_rate=1.5), length)
        pool_steps(run)
        if length < 10:
            return 0.0
        points = trace.points[:, length // 10 :]
        self.independent, self.time = guided.share_for(trace.stats), autocorrelation_time(points)
        fit_ridges(run, points)
        if not size:
            return 0.0
        draws = points[..., :size].reshape(-1, size)
        moved = np.count_nonzero(np.diff(draws[:, 0]))
        effective = max(math.sqrt(moved * len(draws) / self.time), 2.0)  # most directions beat the worst
        before = mean_log_density(self.mixture, straightened(self.shears, thinned(draws)))
        self.shears, draws = fit_shears(thinned(draws), effective)
        self.mixture = refit(draws, effective, self.mixture, _DEGREES, run.rng)
        chance = len(self.mixture.weights) * size * (size + 3) / 2 / min(effective, len(draws))
        return mean_log_density(self.mixture, draws) - before - chance
