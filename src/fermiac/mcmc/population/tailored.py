"""The default without a gradient: Metropolis with proposals from a density that warm-up fits."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fermiac.approx.mixtures import StudentMixture, guarded, mean_log_density, mixture_of, refit, thinned
from fermiac.approx.shears import Shears, fit_shears, no_shears, straightened
from fermiac.mcmc import initialisation
from fermiac.mcmc.adaptation.ridges import fit_ridges
from fermiac.mcmc.adaptation.step_size import pool_step_sizes
from fermiac.mcmc.adaptation.thinning import autocorrelation_time
from fermiac.mcmc.adaptation.windows import SHORTEST_WINDOW, TOO_FEW_DRAWS, Reason, Schedule, Stage, growing
from fermiac.mcmc.metropolis import walks
from fermiac.mcmc.metropolis.metropolis import sweep_for_scales
from fermiac.mcmc.population import guided
from fermiac.mcmc.population.populations import Population, copy_of, population_at
from fermiac.mcmc.run import Run
from fermiac.mcmc.state import Transition
from fermiac.mcmc.warmup import Sampler
from fermiac.target import Floats

#: A short window says little about tails, and a chain sticks wherever those of the mixture are too light.
_DEGREES, _GUARD = (5, 3), 0.12
_PROGRESS = 0.1  # in the mean log density of the mixture, that is worth another window
_MOST_THIN = 200


@dataclass(frozen=True)
class TailoredMetropolis(Sampler):
    """Independent proposals from a mixture that warm-up fits to the posterior, among local moves.

    It needs no gradient, and few calls of the density for each effective draw.
    """

    def initialise(self, run: Run, steps: int | None) -> Schedule[Any]:
        initialisation.place(run, run.inits, gradient=False)
        size = run.target.size
        mixture = (
            initialisation.place_at_maxima(run) if size and steps != 0 and not run.target.discrete else None
        )
        run.chains.steps.fill(0.7)
        return Schedule(
            _start(run, mixture or _around_chains(run, np.ones(size))),
            initial=[] if mixture else [Stage("scales", _find_scales, [60])],
            # Each fit gives better draws for the next, so many short windows beat a few long ones.
            slow=Stage("proposal", _adapt_proposal, growing(run, 50 + 5 * size, 15, math.sqrt(2)), least=3),
            terminal=Stage("proposal", _adapt_proposal, []),
            finish=lambda run, state: state.transition(run, 0.0),
        )

    def restore(self, run: Run, saved: Mapping[str, Any]) -> Transition:
        mixture, shears = StudentMixture(**saved["mixture"]), Shears(**saved["shears"])
        moves = guided.GuidedTuning(**saved["moves"])
        return _transition(run, Population(**saved["population"]), mixture, shears, moves)


def _transition(
    run: Run, population: Population, mixture: StudentMixture, shears: Shears, moves: guided.GuidedTuning
) -> Transition:
    def save() -> dict[str, Any]:
        guide = {"mixture": mixture._asdict(), "shears": shears._asdict(), "moves": moves._asdict()}
        return guide | {"population": copy_of(population)}

    return guided.transition(run, population, mixture, shears, moves)._replace(
        stats=walks.STATS, save=save, most_thin=_MOST_THIN
    )


class _Adapted(NamedTuple):
    """What warm-up has learnt so far."""

    population: Population
    mixture: StudentMixture
    shears: Shears
    independent: float  # the share of the proposals that are drawn from the mixture

    def transition(self, run: Run, adaptation_rate: float) -> Transition:
        moves = guided.GuidedTuning(self.independent, False, adaptation_rate)
        return _transition(run, self.population, guarded(self.mixture, _GUARD), self.shears, moves)


def _start(run: Run, mixture: StudentMixture) -> _Adapted:
    return _Adapted(population_at(run, run.chains.points[:, None]), mixture, no_shears(run.target.size), 0.7)


def _around_chains(run: Run, scales: Floats) -> StudentMixture:
    means = run.chains.points[:, : run.target.size].copy()
    return mixture_of(np.ones(run.count), means, np.array([np.diag(scales**2)] * run.count), 4)


def _find_scales(run: Run, state: _Adapted, steps: int) -> tuple[_Adapted, Reason | None]:
    """Where there is no smooth maximum, begin with a component around each chain."""
    return _start(run, _around_chains(run, sweep_for_scales(run, steps))), TOO_FEW_DRAWS


def _adapt_proposal(run: Run, state: _Adapted, steps: int) -> tuple[_Adapted, Reason | None]:
    """Refit the mixture to the draws of all chains, until a window that is long enough teaches it little."""
    size, window = run.target.size, run.burn(state.transition(run, 1.5), steps)
    pool_step_sizes(run.chains.steps)
    if steps < SHORTEST_WINDOW:
        return state, TOO_FEW_DRAWS
    points = window.points[:, steps // 10 :]
    state = state._replace(independent=guided.share_for(window.stats))
    time, reason = autocorrelation_time(points)
    fit_ridges(run, points)
    if not size:
        return state, reason
    draws = points[..., :size].reshape(-1, size)
    moved = np.count_nonzero(np.diff(draws[:, 0]))
    effective = max(math.sqrt(moved * len(draws) / time), 2.0)  # most directions beat the worst
    before = mean_log_density(state.mixture, straightened(state.shears, thinned(draws)))
    shears, draws = fit_shears(thinned(draws), effective)
    mixture = refit(draws, effective, state.mixture, _DEGREES, run.rng)
    chance = len(mixture.weights) * size * (size + 3) / 2 / min(effective, len(draws))
    improving = mean_log_density(mixture, draws) - before - chance > _PROGRESS
    return state._replace(mixture=mixture, shears=shears), Reason("it is improving") if improving else reason
