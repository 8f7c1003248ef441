"""A `HiddenMarkov` whose transitions change with time, against a sum over all paths."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from support.graphs import check

import fermiac as fm

rng = np.random.default_rng(0)
START, RATES = np.array([0.3, 0.7]), np.array([1.0, 4.0])
MOVES, Y = rng.dirichlet([2, 2], (5, 2)), np.array([0.0, 5, 1, 3, 6, 2])


def by_paths(initial, moves, chances):
    """The probability of the data, from that of each step's outcome in each state."""
    steps = np.arange(len(chances))
    paths = map(np.array, itertools.product(range(len(initial)), repeat=len(steps)))
    return sum(
        initial[z[0]] * moves[steps[:-1], z[:-1], z[1:]].prod() * chances[steps, z].prod() for z in paths
    )


def poisson(moves, y):
    return np.log(by_paths(START, moves, np.nan_to_num(stats.poisson.pmf(y[:, None], RATES), nan=1)))


@pytest.mark.parametrize("rates", [RATES, np.tile(RATES, (6, 1))], ids=["open", "fixed"])
def test_a_transition_for_each_move_or_for_each_step(rates):
    def density(logits):
        moves = fm.math.softmax(logits)
        return [fm.HiddenMarkov(START, x, fm.Poisson(rates)).logpdf(Y) for x in (moves, moves[1:])]

    check(density, rng.normal(size=(6, 2, 2)), twin=lambda x: [poisson(special.softmax(x[1:], -1), Y)] * 2)


def test_the_axis_is_of_series_where_it_cannot_be_of_time():
    ys, d = rng.poisson(2.0, (5, 6)) * 1.0, fm.Poisson(RATES)
    by_time, apart = (
        [poisson(MOVES, y) for y in ys],
        [poisson(np.tile(m, (5, 1, 1)), y) for m, y in zip(MOVES, ys, strict=True)],
    )
    assert_allclose(fm.HiddenMarkov(START, MOVES, d).logpdf(ys[:3]), by_time[:3])
    assert_allclose(fm.HiddenMarkov(START, MOVES[:3], d).logpdf(ys[:3]), apart[:3])
    assert_allclose(fm.HiddenMarkov(START, MOVES[None], d).logpdf(ys), by_time)
    assert_allclose(fm.HiddenMarkov(START, MOVES[:, None], d).logpdf(ys), apart)
    with pytest.raises(fm.ModelError, match=r"transition\[None\] for time"):
        fm.HiddenMarkov(START, MOVES, d).logpdf(ys)


def test_draws_and_moments():
    fixed = fm.HiddenMarkov(START, MOVES, fm.Poisson(np.tile(RATES, (6, 1))))
    means = np.array(list(itertools.accumulate(MOVES, np.matmul, initial=START))) @ RATES
    assert_allclose(fixed.mean, means)
    draws = fm.HiddenMarkov(START, MOVES, fm.Poisson(RATES)).sample(20_000, rng=1, length=6)
    assert np.all(abs(draws.mean(0) - means) < 5 * fixed.sd / 20_000**0.5)


@fm.model
def recapture(seen):
    """Animals are marked before the first visit. Survival differs by year, and the dead stay so."""
    survival = fm.latent("survival", fm.Beta(2, 2), shape=seen.shape[1] - 1)
    p = fm.latent("p", fm.Beta(2, 2))
    moves = np.array([[0, 1], [0, 1]]) + survival[:, None, None] * np.array([[1, -1], [0, 0]])
    fm.observe("seen", fm.HiddenMarkov([1, 0], moves, fm.Bernoulli(p * np.array([1, 0]))), seen)


def history(seen, survival, p):
    moves = np.array([[[s, 1 - s], [0, 1]] for s in survival])
    return by_paths([1, 0], moves, np.nan_to_num(stats.bernoulli.pmf(seen[:, None], [p, 0]), nan=1))


def test_capture_and_recapture_with_gaps():
    truth = {"survival": np.array([0.9, 0.5, 0.8]), "p": 0.6}
    seen = (
        fm.simulate(recapture(np.full((40, 4), np.nan)), given=truth, rng=1)["seen"].reshape(-1, 4)[:40] * 1.0
    )
    seen[0], seen[1] = [1, np.nan, 0, np.nan], np.nan
    prior = stats.beta(2, 2).logpdf([*truth["survival"], truth["p"]]).sum()
    assert_allclose(recapture(seen).logp(**truth), prior + sum(np.log(history(x, **truth)) for x in seen))

    fit = fm.sample(recapture(seen), draws=500, rng=1)
    assert fit.ok
    assert fit.loo().pointwise.shape == (39,)
    assert fit.predict()["seen"].shape == (4, 500, 40, 4)
    draws = list(zip(fit["survival"][0], fit["p"][0], strict=True))[::5]
    for filled, step in ([1, 1, 0, np.nan], 1), ([1, np.nan, 0, 1], 3):
        chance = np.mean([history(np.array(filled), *x) / history(seen[0], *x) for x in draws])
        assert fit["seen"][:, :, 0, step].mean() == pytest.approx(chance, abs=0.05)


def test_a_transition_of_another_length_is_refused():
    @fm.model
    def model(moves):
        fm.observe("y", fm.HiddenMarkov(START, moves, fm.Poisson(RATES)), Y)

    with pytest.raises(fm.ModelError, match="needs an entry for each step, or for each but the first"):
        model(MOVES[:3]).logp()
