"""Counts without an upper bound are summed to one that is checked against their draws."""

import numpy as np
import pytest
from scipy import special, stats

import fermiac as fm
from fermiac.models.marginalisation import count_bounds


@fm.model
def n_mixture(y, p_prior=(4, 4)):
    rate, p = fm.latent("rate", fm.Gamma(4, 0.25)), fm.latent("p", fm.Beta(*p_prior))
    fm.observe("y", fm.Binomial(fm.latent("n", fm.Poisson(rate), shape=len(y))[:, None], p), y)


@fm.model
def total(y, p, nu=400):
    """With a small `nu`, the count has a heavy tail."""
    rate = fm.latent("rate", fm.Gamma(nu, nu / 300))
    fm.observe("y", fm.Binomial(fm.latent("n", fm.Poisson(rate)), p), y)


def exact_total(y, p, nu=400):
    n = np.arange(y, 20_000)
    chances = special.softmax(stats.nbinom.logpmf(n, nu, nu / (nu + 300)) + stats.binom.logpmf(y, n, p))
    return chances @ n, np.sqrt(chances @ n**2 - (chances @ n) ** 2)


def assert_mean(fit, name, expected):
    assert abs(fit[name].mean() - expected) < 5 * fit.summary([name]).loc[name, "mcse_mean"]


def test_an_n_mixture_with_gaps_against_quadrature():
    rng = np.random.default_rng(0)
    y = rng.binomial(rng.poisson(15, (12, 1)), 0.45, (12, 3)) * 1.0
    y[0, 1] = np.nan
    fit = fm.sample(n_mixture(y), rng=1)
    assert fit.ok
    assert "Summed out, then drawn exactly: n." in str(fit)
    assert (fit["n"] >= np.nanmax(y, 1)).all()

    n, rate, p = np.arange(200), np.arange(0.5, 80), np.arange(0.01, 1, 0.02)
    seen = np.nan_to_num(stats.binom.pmf(y[..., None, None], n[:, None], p), nan=1).prod(1)
    likelihood = (stats.poisson.pmf(n, rate[:, None]) @ seen).prod(0)
    weights = likelihood * np.outer(stats.gamma.pdf(rate, 4, scale=4), stats.beta.pdf(p, 4, 4))
    assert_mean(fit, "rate", weights.sum(1) @ rate / weights.sum())
    assert_mean(fit, "p", weights.sum(0) @ p / weights.sum())


@pytest.mark.parametrize("keep", [None, ["rate"]])
def test_a_bound_that_is_too_low_is_raised(keep, tmp_path):
    model = total(3, 0.01)
    assert count_bounds.first_bounds(model.joint)["n"][1] < 50
    fit = fm.sample(model, keep=keep, rng=1)
    assert fit.ok
    assert_mean(fit, "rate", (400 + 3) / (400 / 300 + 0.01))
    fit.save(tmp_path / "fit.nc")
    longer = fm.load(tmp_path / "fit.nc", model=model).extend(1000)
    assert longer.ok
    assert (longer["rate"] == fit.extend(1000)["rate"]).all()
    if not keep:
        assert_mean(longer, "n", exact_total(3, 0.01)[0])
        assert longer["n"].std() == pytest.approx(exact_total(3, 0.01)[1], rel=0.05)


def test_a_checkpoint_comes_to_the_same_fit(tmp_path):
    first, again = (fm.sample(total(3, 0.01), checkpoint=tmp_path / "run") for _ in range(2))
    assert (first["n"] == again["n"]).all()


def test_a_batch_resumes(tmp_path):
    models = [total(3, 0.01), total(150, 0.5)]
    first, again = (fm.sample_many(models, checkpoint=tmp_path / "run", rng=1) for _ in range(2))
    assert all((first[i]["n"] == again[i]["n"]).all() for i in range(2))


def test_data_that_are_impossible_within_the_first_bound():
    @fm.model
    def model():
        n = fm.latent("n", fm.Poisson(fm.latent("rate", fm.Gamma(400, 4))))
        fm.observe("y", fm.Binomial(2 * n, 0.5), 100)

    n = np.arange(50, 400)
    chances = special.softmax(stats.nbinom.logpmf(n, 400, 0.8) + stats.binom.logpmf(100, 2 * n, 0.5))
    assert_mean(fm.sample(model(), rng=1), "n", chances @ n)


def test_a_tail_beyond_any_sum_is_a_problem():
    with pytest.warns(fm.FitWarning, match="n has no upper bound and was summed up to 2,047"):
        assert not fm.sample(total(0, 1e-5, nu=0.5), rng=1).ok


def test_a_count_whose_bulk_is_beyond_any_sum_takes_steps():
    @fm.model
    def model():
        n = fm.latent("n", fm.Poisson(fm.latent("rate", fm.Normal(5000, 10))))
        fm.observe("y", fm.Normal(n, 50), 5000)

    fit = fm.sample(model(), rng=1)
    assert "Metropolis steps: n." in str(fit)
    assert_mean(fit, "n", 5000)
