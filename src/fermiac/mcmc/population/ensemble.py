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
from fermiac.mcmc.adaptation.windows import pool_steps, split
from fermiac.mcmc.options import whole
from fermiac.mcmc.population.populations import STATS, Population, copy_of, give_draw, population_at
from fermiac.mcmc.run import Run, Sampler, Transition
from fermiac.mcmc.state import Chains, KernelArgs, adapt
from fermiac.mcmc.stream import Stream, normal, uniform
from fermiac.mcmc.sweep import sweep
from fermiac.runtime import jit, kernel
from fermiac.target import Floats

_STRETCH_SHARE, _HOP_SHARE = 0.25, 0.05
_ACCEPTANCE = 0.28
_MOST_WINDOWS = 6
_STRAY = 12.0  # in log density, beside the range that the dimension explains
_MEMORY = 0.3  # the correlation allowed between one walker's successive draws
_LONGEST_LAG = 20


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

    def warm_up(self, run: Run, inits: initialisation.Inits, length: int | None) -> Transition:
        size = run.target.size
        walkers = self.walkers or max(4 * size, 16)
        if walkers < 2 * size:
            raise ModelError(
                f"{walkers} walkers are too few to span {size} dimensions: ask for at least {2 * size}"
            )
        population = population_at(run, initialisation.crowds(run, inits, walkers))
        run.chains.steps.fill(2.38 / math.sqrt(2 * max(size, 1)))
        first = max(50, 2 * walkers)
        windows = [first << i for i in range(_MOST_WINDOWS)] if length is None else split(length, first)
        for index, window in enumerate(windows):
            recalled = index > 0 and _recall_strays(population, size, run.rng)
            before, points = population.lp.copy(), run.burn(_transition(run, population, 1.0), window).points
            memory = _memory(points[:, window // 4 :], walkers)
            pool_steps(run)
            fit_ridges(run, points[:, window // 4 :])
            steady = abs(population.lp.mean() - before.mean()) < 4 * population.lp.std() / before.size**0.5
            if (
                length is None
                and index > 1
                and steady
                and not recalled
                and memory ** (window / walkers) < 0.01
            ):
                break
        lag = math.log(_MEMORY) / math.log(min(max(memory, _MEMORY), 0.999))
        return _transition(run, population, 0.0)._replace(thin=min(math.ceil(lag), _LONGEST_LAG))

    def restore(self, run: Run, saved: Mapping[str, Any]) -> Transition:
        return _transition(run, Population(**saved), 0.0)


def _transition(run: Run, population: Population, adaptation_rate: float) -> Transition:
    work = np.empty((run.count, 2, population.points.shape[2] + PADDING))
    prepared = advance, (adaptation_rate, run.target.size, work, population)
    return Transition(
        lambda span: prepared, False, STATS, save=lambda: copy_of(population), carried=population
    )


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


def _memory(points: Floats, walkers: int) -> float:
    """The largest correlation between a walker's successive draws."""
    if points.shape[1] <= walkers:
        return 0.0
    gaps = points - points.mean(1, keepdims=True)
    correlations = (gaps[:, walkers:] * gaps[:, :-walkers]).mean((0, 1)) / (gaps**2).mean((0, 1))
    return min(float(np.fmax.reduce(correlations, initial=0.0)), 1.0)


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
    points, lp, stream, size = (
        population.points[chain],
        population.lp[chain],
        chains.streams[chain],
        len(unused),
    )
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
            step = adapt(chains.steps[chain], chance - _ACCEPTANCE, adaptation_rate, draw * len(points))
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
