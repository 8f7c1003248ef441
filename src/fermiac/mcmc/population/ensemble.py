"""Ensembles of walkers, which take the size and direction of their steps from each other."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fermiac.density import PADDING, Density, copy, evaluate
from fermiac.errors import ModelError
from fermiac.mcmc import initialisation
from fermiac.mcmc.adaptation.ridges import fit_ridges
from fermiac.mcmc.adaptation.step_size import adapt_step_size, pool_step_sizes
from fermiac.mcmc.adaptation.thinning import autocorrelation_time
from fermiac.mcmc.adaptation.windows import Reason, Schedule, Stage, growing
from fermiac.mcmc.metropolis.metropolis import BEST_STEP
from fermiac.mcmc.options import whole
from fermiac.mcmc.population.populations import STATS, Population, copy_of, give_draw, population_at
from fermiac.mcmc.run import Run
from fermiac.mcmc.state import Chains, KernelArgs, Transition
from fermiac.mcmc.stream import Stream, normal, uniform
from fermiac.mcmc.sweep import sweep
from fermiac.mcmc.warmup import Sampler
from fermiac.runtime import jit, kernel
from fermiac.target import Floats

_STRETCH_SHARE, _HOP_SHARE = 0.25, 0.05  # of the moves; the others are differential evolution
_ACCEPTANCE = 0.28  # a little above a random walk's best, since the lengths of the steps vary
_STRAY = 12.0  # in log density, beside the range that the dimension explains
_MOST_THIN = 20  # steps, each of which moves every walker


@dataclass(frozen=True)
class Ensemble(Sampler):
    """Interacting walkers with differential-evolution and stretch moves. It needs no gradient.

    A chain is one independent ensemble, by default of four walkers per dimension and at least 16. A step
    moves every walker once, and the walkers give the draws in turn.
    """

    walkers: int | None = None

    def __post_init__(self) -> None:
        if self.walkers is not None:
            object.__setattr__(self, "walkers", whole("walkers", self.walkers, 4, 10**6))

    def initialise(self, run: Run, steps: int | None) -> Schedule[Any]:
        size = run.target.size
        walkers = self.walkers or max(4 * size, 16)
        if walkers < 2 * size:
            raise ModelError(
                f"{walkers} walkers are too few to span {size} dimensions: ask for at least {2 * size}"
            )
        population = population_at(run, initialisation.crowds(run, run.inits, walkers))
        run.chains.steps.fill(BEST_STEP / math.sqrt(2 * max(size, 1)))
        return Schedule(
            population,
            initial=[],
            slow=Stage("ensemble", _gather, growing(run, max(50, 2 * walkers), 6), least=3),
            terminal=Stage("step size", _adapt_step_size, []),
            finish=lambda run, population: _transition(run, population, 0.0),
        )

    def restore(self, run: Run, saved: Mapping[str, Any]) -> Transition:
        return _transition(run, Population(**saved), 0.0)


def _transition(run: Run, population: Population, adaptation_rate: float) -> Transition:
    work = np.empty((run.count, 2, population.points.shape[2] + PADDING))
    prepared = advance, (adaptation_rate, run.target.size, work, population)
    return Transition(
        lambda span: prepared,
        False,
        STATS,
        save=lambda: copy_of(population),
        carried=population,
        members=population.lp.shape[1],
        most_thin=_MOST_THIN,
    )


def _adapt_step_size(run: Run, population: Population, steps: int) -> tuple[Population, Reason | None]:
    points = run.burn(_transition(run, population, 1.0), steps).points
    pool_step_sizes(run.chains.steps)
    fit_ridges(run, points[:, steps // 4 :])
    return population, autocorrelation_time(points, population.lp.shape[1])[1]


def _gather(run: Run, population: Population, steps: int) -> tuple[Population, Reason | None]:
    """Move the walkers until none strays, their mean log density is steady, and they have had time to mix."""
    recalled = bool(run.burn_in) and _recall_strays(population, run.target.size, run.rng)
    before, (_, reason) = population.lp.mean(), _adapt_step_size(run, population, steps)
    steady = abs(population.lp.mean() - before) < 4 * population.lp.std() / population.lp.size**0.5
    return population, reason if steady and not recalled else Reason("the walkers are still arriving")


def _recall_strays(population: Population, size: int, rng: np.random.Generator) -> bool:
    """Move walkers that lie far below their ensemble's best to others, while enough remain to span it."""
    recalled = False
    for points, lp in zip(population.points, population.lp, strict=True):
        order = np.argsort(lp)
        strays = order[
            : min(np.count_nonzero(lp < lp.max() - _STRAY - 1.5 * size), (len(lp) - size - 1) // 2)
        ]
        hosts = rng.choice(order[len(strays) :], len(strays))
        points[strays], lp[strays] = points[hosts], lp[hosts]
        recalled |= len(strays) > 0
    return recalled


@jit
def _another(stream: Stream, count: int, walker: int) -> int:
    return (walker + 1 + int(uniform(stream) * (count - 1))) % count


@jit
def _propose(points: Floats, walker: int, stream: Stream, step: float, trial: Floats) -> tuple[float, bool]:
    """Move `trial` from the walker's place. Returns the Hastings term, and whether `step` set the length."""
    kind, a, b = uniform(stream), _another(stream, len(points), walker), walker
    if kind < _STRETCH_SHARE:  # Goodman and Weare (2010), with a = 2
        stretch = 0.5 * (1.0 + uniform(stream)) ** 2
        factor, term = 1.0 - stretch, (len(trial) - 1) * math.log(stretch)
    else:  # ter Braak (2006): the whole difference of two others hops between their modes
        while b in (a, walker):
            b = _another(stream, len(points), walker)
        hop = kind < _STRETCH_SHARE + _HOP_SHARE
        factor, term = 1.0 if hop else step * math.exp(0.4 * normal(stream)), 0.0
    for i in range(len(trial)):
        trial[i] += factor * (points[a, i] - points[b, i])
    return term, kind >= _STRETCH_SHARE + _HOP_SHARE


@jit
def _step(
    adaptation_rate: float,
    draw: int,
    trial: Floats,
    unused: Floats,
    population: Population,
    density: Density,
    chains: Chains,
    chain: int,
) -> tuple[float, bool]:
    """Move each walker once. Returns their mean chance, and whether the one whose turn it is moved."""
    points, lp = population.points[chain], population.lp[chain]
    stream, size = chains.streams[chain], len(unused)
    rates, moved = 0.0, False
    for walker in range(len(points)):
        point = points[walker]
        if size < len(point):
            gain = adaptation_rate / math.sqrt(1.0 + draw * len(points))
            lp[walker] = sweep(density, chains, chain, point, unused, lp[walker], size, gain)[0]
        copy(point, trial)
        term, tuned = _propose(points, walker, stream, chains.steps[chain], trial[:size])
        proposed = evaluate(density, chain, trial, unused)
        chance = math.exp(min(proposed - lp[walker] + term, 0.0))
        if uniform(stream) < chance:
            copy(trial, point)
            lp[walker], moved = proposed, moved or walker == population.turn[chain]
        if adaptation_rate and tuned:
            step = adapt_step_size(
                chains.steps[chain], chance - _ACCEPTANCE, adaptation_rate, draw * len(points)
            )
            chains.steps[chain] = min(max(step, 0.01), 1.5)
        rates += chance
    return rates / len(points), moved


@kernel
def advance(
    adaptation_rate: float, size: int, work: Floats, population: Population, args: KernelArgs
) -> None:
    """Run one round."""
    density, chains, trace, span, first, last = args
    for chain in range(first, last):
        trial, unused = work[chain, 0, : chains.points.shape[1]], work[chain, 1, :size]
        for draw in range(span.begin, span.end):
            rates, moved = 0.0, False
            for _ in range(span.thin):
                rate, moved = _step(adaptation_rate, draw, trial, unused, population, density, chains, chain)
                if density.stop[0]:
                    return
                rates += rate
            give_draw(population, chains, trace, chain, draw, rates / span.thin, moved)
