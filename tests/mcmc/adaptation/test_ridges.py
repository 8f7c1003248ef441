"""Whole numbers that are tied to other unknowns."""

import numpy as np
import pytest
from scipy import special, stats
from support.moments import assert_moments

import fermiac as fm
from fermiac.models.marginalisation import count_bounds


@pytest.fixture(autouse=True)
def counts_take_steps(monkeypatch):
    monkeypatch.setattr(count_bounds, "MOST_VALUES", 0)


def moments(values, log_weights):
    weights = special.softmax(log_weights)
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2)


@pytest.mark.parametrize(
    "sampler", [None, fm.Metropolis(), fm.TailoredMetropolis(), fm.Ensemble(), fm.SMC(500)]
)
def test_a_count_that_trades_off_against_a_chance(sampler):
    y, n = np.random.default_rng(0).binomial(100, 0.4, 10), np.arange(300)[:, None]
    n = n[y.max() :]

    @fm.model
    def model():
        fm.observe("y", fm.Binomial(fm.latent("n", fm.Poisson(100)), fm.latent("p", fm.Uniform(0, 1))), y)

    ways = np.log(special.comb(n, y)).sum(1) + special.betaln(y.sum() + 1, (n - y).sum(1) + 1)
    exact = moments(n[:, 0], stats.poisson.logpmf(n[:, 0], 100) + ways)
    assert_moments(fm.sample(model(), sampler=sampler, rng=1)["n"], *exact, ess=800)


def test_an_n_mixture_mixes():
    rng = np.random.default_rng(0)
    y = rng.binomial(rng.poisson(15, (20, 1)), 0.45, (20, 4))

    @fm.model
    def model():
        rate, p = fm.latent("rate", fm.Gamma(4, 0.25)), fm.latent("p", fm.Beta(4, 4))
        fm.observe("y", fm.Binomial(fm.latent("n", fm.Poisson(rate), shape=20)[:, None], p), y)

    assert fm.sample(model(), rng=1).ok


@fm.model
def classes(n=None):
    x = fm.latent("x", fm.Multinomial(n or fm.latent("n", fm.Poisson(30)), [0.2, 0.3, 0.5]), shape=2)
    fm.observe("y", fm.Normal(x[:, 0], 3), [3.0, 10.0])


def test_a_latent_multinomial_moves_and_keeps_its_sum():
    x, k = fm.sample(classes(30), rng=1)["x"], np.arange(31)
    assert (x.sum(-1) == 30).all()
    for row, y in enumerate([3, 10]):
        assert_moments(
            x[..., row, 0], *moments(k, stats.binom.logpmf(k, 30, 0.2) + stats.norm.logpdf(y, k, 3))
        )
    with pytest.raises(fm.ModelError, match="x is a latent Multinomial whose n is unknown"):
        fm.sample(classes())


@pytest.mark.parametrize("proposal", [fm.DiscreteUniform(0, 10), {"k": fm.DiscreteUniform(0, 10)}])
def test_exact_draws_replace_proposals_for_a_summed_latent(proposal):
    @fm.model
    def model():
        fm.observe("y", fm.Normal(fm.latent("k", fm.DiscreteUniform(0, 10)), 2), 3.0)

    fit, k = fm.sample(model(), sampler=fm.Metropolis(independent=proposal), rng=1), np.arange(11)
    assert_moments(fit["k"], *moments(k, stats.norm.logpdf(3, k, 2)))
    assert "take the place of independent proposals for k" in str(fit)
    with pytest.raises(fm.ModelError, match=r"one for each of \['k'\]"):
        fm.sample(model(), sampler=fm.Metropolis(independent={"j": fm.Poisson(1)}))


@pytest.mark.parametrize("present", [0, 1])
def test_a_start_is_found_where_the_data_fix_many_whole_numbers(present):
    @fm.model
    def sites(seen):
        z = fm.latent("z", fm.Bernoulli(0.5), shape=len(seen))
        fm.factor("neighbours", 0.2 * (z[1:] == z[:-1]))
        fm.observe("seen", fm.Binomial(3, 0.5 * (z == present)), seen)

    seen = np.arange(120) % 3
    found = fm.sample(sites(seen), rng=1)["z"] == present
    assert found[..., seen > 0].all()
    odds = np.exp(0.4) / 8  # of an empty site between two that are taken
    assert_moments(found[..., 3::3] * 1.0, odds / (1 + odds), np.sqrt(odds) / (1 + odds))
