"""Chains that start from exact draws must still be exact draws after any transition, however badly tuned."""

import numpy as np
import pytest
from scipy import special, stats
from support import targets

from fermiac.mcmc import Run, Transition, state
from fermiac.mcmc.adaptation.mass_matrix import Metric, diagonal
from fermiac.mcmc.hmc import transition as hmc
from fermiac.mcmc.hmc.transition import HmcTuning
from fermiac.mcmc.metropolis import walks

CHAINS = 40_000
TILTED = Metric(np.array([1.2, 0.8]), np.array([[0.6, 0.8]]), np.array([0.5]))


def tree(metric, halvings=6, share=1.0, textbook=False):
    return hmc.advance, (metric, HmcTuning(4, 0.8, 0.0, textbook, 1.0, halvings, share, 2.5, 0.5))


def walk(metric, jointly):
    return walks.walk, (metric, walks.RandomWalk(jointly, 0.3, 0.0), np.empty((CHAINS, walks.WORK_ROWS, 3)))


MOVES = {
    "tree": tree,
    "tree without halving": lambda metric: tree(metric, halvings=0),
    "tree with one halving": lambda metric: tree(metric, halvings=1),
    "textbook": lambda metric: tree(metric, halvings=0, textbook=True),
    "static": lambda metric: tree(metric, share=0.0),
    "trees and static": lambda metric: tree(metric, share=0.3),
    "walk": lambda metric: walk(metric, True),
    "sweep": lambda metric: walk(metric, False),
}


def moved(target, points, kernel, arguments):
    if kernel is hmc.advance:
        metric, tuning = arguments
        arguments = (
            *arguments,
            hmc.new_workspace(CHAINS, metric, points.shape[1], tuning.max_depth),
        )
    run = Run(target, CHAINS, np.random.default_rng(1), 1)
    run.chains.points[:] = points
    trace = run.advance(Transition(lambda span: (kernel, arguments), True, {}), 8)
    assert np.mean((trace.points[:, -1] != points).any(axis=1)) > 0.7
    return trace.points[:, -1], trace.stats


def is_standard_normal(z):
    squares = (np.mean(z**2) - 1) / np.sqrt(2 / len(z))
    return stats.kstest(z, "norm").pvalue > 1e-4 and abs(z.mean()) * np.sqrt(len(z)) < 4 and abs(squares) < 4


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("error", [1.0, 1.05])
def test_a_skewed_target_is_kept_and_a_slightly_wrong_one_is_not(move, error):
    shapes = np.array([1.0, 4.0])
    points = np.log(np.random.default_rng(0).gamma(shapes, size=(CHAINS, 2)))
    after, _ = moved(targets.log_gammas(*shapes * error), points, *MOVES[move](TILTED))
    scores = special.ndtri(special.gammainc(shapes, np.exp(after)))
    assert all(map(is_standard_normal, scores.T)) == (error == 1)


@pytest.mark.parametrize("move", ["tree", "tree with one halving", "static"])
def test_halved_steps_keep_a_funnel(move):
    v, z = np.random.default_rng(0).normal(size=(2, CHAINS))
    points = np.column_stack([3 * v, z * np.exp(1.5 * v)])
    after, seen = moved(targets.funnel(), points, *MOVES[move](TILTED))
    assert np.mean(seen[state.N_STEPS] >= 2 ** seen[state.TREE_DEPTH]) > 0.1
    assert is_standard_normal(after[:, 0] / 3)
    assert is_standard_normal(after[:, 1] * np.exp(-after[:, 0] / 2))


@pytest.mark.parametrize("move", ["tree", "static", "walk"])
def test_whole_numbers_are_kept_between_continuous_moves(move):
    rng = np.random.default_rng(0)
    switch = rng.random(CHAINS) < 0.3
    points = np.column_stack([rng.normal(switch), rng.poisson(400, CHAINS), switch])
    x, count, switch = moved(targets.count_and_switch(1), points, *MOVES[move](diagonal(np.ones(1))))[0].T
    assert np.mean(switch != points[:, 2]) > 0.2
    assert stats.binomtest(int(switch.sum()), CHAINS, 0.3).pvalue > 1e-4
    assert is_standard_normal(x - switch)
    smoothed = stats.poisson.cdf(count, 400) - rng.random(CHAINS) * stats.poisson.pmf(count, 400)
    assert is_standard_normal(special.ndtri(smoothed))


@pytest.mark.parametrize("move", ["tree", "static"])
def test_a_coordinate_without_a_scale_is_kept_by_steps_of_its_own(move):
    v, z = np.random.default_rng(0).normal(size=(2, CHAINS))
    points = np.column_stack([3 * v, z * np.exp(1.5 * v)])
    after, _ = moved(targets.funnel(), points, *MOVES[move](diagonal(np.array([0.0, 1.0]))))
    assert np.all((after != points).mean(axis=0) > 0.9)
    assert is_standard_normal(after[:, 0] / 3)
    assert is_standard_normal(after[:, 1] * np.exp(-after[:, 0] / 2))
