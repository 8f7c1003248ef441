"""Importance weights for draws from an approximation, and the draws that a fit keeps."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from fermiac.approx.objective import Objective
from fermiac.approx.proposals import Proposal
from fermiac.inference.workflow.psis import smoothed_weights
from fermiac.runtime.parallel import blocks_of, for_each
from fermiac.target import Floats, Ints

GOOD_K = 0.7  # of Vehtari et al. (2024)
#: Effective draws: with which the errors of a thousand means all stay below 0.15 standard deviations,
#: and with which a correction does more good than its repeats do harm.
ENOUGH, _USEFUL = 2000, 800
_PILOT, USUAL, _MOST = 512, 4000, 16_000  # draws to weigh: at first, at least if they differ, and for ENOUGH
_LEVEL = 0.03  # a spread of log weights, which bounds the standard deviations by which they move any mean
_BLOCK, _PARTS = 1 << 22, 4  # coordinates in hand at once, and their random streams, for threads to share


class Candidates:
    """An endless row of draws from a proposal. They take no memory, since each block has its own seed."""

    def __init__(self, proposal: Proposal, seed: list[int], cores: int) -> None:
        self.proposal, self._seed, self._cores = proposal, seed, cores
        self._size = len(proposal.gaussians[0].mean)
        self.step = min(max(_BLOCK // self._size, _PARTS), _PILOT)

    def block(self, number: int) -> Floats:
        points = np.empty((self.step, self._size))
        parts = blocks_of(self.step, max(self.step, _BLOCK // self._size) // _PARTS)

        def fill(rows: slice) -> None:
            self.proposal.fill(points[rows], np.random.default_rng([*self._seed, number, rows.start]))

        for_each(fill, parts, self._cores)
        return points

    def at(self, picks: Ints) -> Iterator[Floats]:
        """The draws with these ascending numbers, a block at a time."""
        numbers, starts = np.unique(picks // self.step, return_index=True)
        for number, rows in zip(numbers, np.split(picks % self.step, starts[1:]), strict=True):
            points = self.block(number)
            yield points if np.array_equal(rows, np.arange(self.step)) else points[rows]


class Weighing(NamedTuple):
    """What the weights showed, and the draws that follow from them."""

    pareto_k: float
    effective: float
    weighed: int
    #: Whether the weights were so even that they would change nothing.
    level: bool
    candidates: Candidates
    picks: Ints
    corrected: bool

    @property
    def trusted(self) -> bool:
        return self.pareto_k < GOOD_K and (self.level or self.effective >= ENOUGH)


def weigh(objective: Objective, proposal: Proposal, count: int, seed: list[int], cores: int) -> Weighing:
    """Weigh as many draws as it takes to give `count` good ones, or to see that no number would."""
    candidates, blocks, wanted = Candidates(proposal, seed, cores), list[Floats](), _PILOT
    while len(blocks) * candidates.step < wanted:
        for number in range(len(blocks), math.ceil(wanted / candidates.step)):
            points = candidates.block(number)
            blocks.append(objective.at(points) - proposal.log_densities(points))
        ratios, plain = np.nan_to_num(np.hstack(blocks), nan=-np.inf, neginf=-np.inf)
        weights, k = (
            smoothed_weights(ratios) if (inside := np.isfinite(ratios)).any() else (1.0 * inside, np.inf)
        )
        effective = 1 / float(weights @ weights) if inside.any() else 0.0
        level = len(ratios) < USUAL and k < GOOD_K and _is_level(ratios, plain)
        wanted = 0 if level else _wanted(len(ratios), effective, k, max(count, USUAL))
    if corrected := not level and effective >= _USEFUL:
        picks = _resampled(weights, count)
    elif inside.all():
        candidates, picks = Candidates(proposal.plain(), [*seed, 1], cores), np.arange(count)
    else:
        candidates, picks = _inside(objective, Candidates(proposal.plain(), [*seed, 1], cores), count)
    return Weighing(k, effective, len(ratios), level, candidates, picks, corrected)


def _is_level(ratios: Floats, plain: Floats) -> bool:
    """Whether the Gaussians alone are as good as exact, also as far out as the wide draws go."""
    own, true = np.exp(ratios - plain), np.exp(ratios - ratios.max())
    own, true = own / own.sum(), true / true.sum()
    return bool(np.sum((true - own) ** 2 / np.fmax(own, 1e-300)) < _LEVEL**2)


def _wanted(weighed: int, effective: float, k: float, count: int) -> int:
    """The draws that are worth `count`. If that is over twice as many, those that are worth enough."""
    if effective * _MOST < weighed * ENOUGH:
        return 0
    cost = weighed / effective
    wanted = max(min(count * cost, 2 * count), 1.25 * ENOUGH * cost)
    if weighed < 0.9 * wanted:
        return min(math.ceil(wanted), 4 * weighed)  # few draws overrate their worth
    # The tail of bounded weights can look heavy until there are enough of them.
    return 2 * weighed if k >= GOOD_K and 2 * weighed <= _MOST else 0


def _resampled(weights: Floats, count: int) -> Ints:
    """Systematic resampling. Repeats stay side by side, so the usual effective sample size counts them."""
    return np.searchsorted(weights.cumsum() / weights.sum(), (np.arange(count) + 0.5) / count)


def _inside(objective: Objective, candidates: Candidates, count: int) -> tuple[Candidates, Ints]:
    """Draws at which the density is not 0, with repeats if they are rare. There may be none."""
    inside = np.zeros(0, bool)
    while np.count_nonzero(inside) < count and len(inside) < max(_MOST, 2 * count):
        inside = np.append(inside, objective.at(candidates.block(len(inside) // candidates.step)) > -np.inf)
    return candidates, np.sort(np.resize(np.flatnonzero(inside), count)) if inside.any() else np.empty(0, int)
