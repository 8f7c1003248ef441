"""An approximation is right, or says that it may not be."""

import math
import warnings

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import stats
from support.workflow import grouped, grouped_data, line, line_data, whitened

import fermiac as fm
from fermiac.inference.workflow.psis import smoothed_weights

METHODS = [{"method": "laplace"}, {"method": "pathfinder"}, {"method": "advi"}, {"covariance": "low-rank"}]


def approximate(*args, **options):
    with warnings.catch_warnings(action="ignore", category=fm.FitWarning):
        return fm.approximate(*args, **options)


def assert_moments(draws, mean, sd, errors=(0.1, 0.08)):
    assert np.abs((draws.mean((0, 1)) - mean) / sd).max() < errors[0]
    assert np.abs(draws.std((0, 1)) / sd - 1).max() < errors[1]


def assert_like(fit, sampled, names):
    for name in names:
        assert_moments(fit[name], sampled[name].mean((0, 1)), sampled[name].std((0, 1)), (0.15, 0.15))


def test_the_weights_are_smoothed_as_in_arviz():
    ratios = np.random.default_rng(0).normal(0, 1.5, 4000)
    (weights, k), (expected, expected_k) = smoothed_weights(ratios), array_stats.psislw(-ratios)
    assert k == pytest.approx(expected_k)
    np.testing.assert_allclose(weights, np.exp(expected))


@pytest.mark.parametrize("options", METHODS)
def test_each_method_finds_a_regression(options):
    fit = fm.approximate(line(*line_data()), rng=1, **options)
    assert fit.ok and fit.pareto_k < 0.7 and fit["a"].shape == (4, 1000)
    assert_moments(whitened(fit, *line_data()), 0, 1)
    assert "An approximation by" in repr(fit)


def test_a_diagonal_covariance_fails_on_a_ridge():
    x, y = line_data()
    with pytest.warns(fm.FitWarning, match="weights do not bear.*spreads may be too small.*fm.sample"):
        fit = fm.approximate(line(x + 30, y), rng=1, covariance="diagonal")
    assert not fit.ok and fit.pareto_k > 0.7


@pytest.mark.parametrize("d", [fm.Gamma(1, 1), fm.StudentT(6, 0, 1), fm.Beta(0.5, 2)], ids=repr)
def test_the_weights_correct_skew_and_tails(d):
    fit = fm.approximate(fm.model(lambda: fm.latent("x", d))(), method="laplace", rng=1)
    exact = d.sample(400_000, rng=0)
    assert_moments(fit["x"], exact.mean(), exact.std())
    assert "corrected by importance weights" in repr(fit)
    assert fit.summary()["ess_bulk"].item() > 2000


def mixture(share, mean, sd, size=1):
    def density(x):
        other = np.log(share / sd) - ((x[0] - mean) / sd) ** 2 / 2
        return np.logaddexp(np.log1p(-share) - x[0] ** 2 / 2, other) - np.sum(x[1:] ** 2) / 2

    return density, np.zeros(size)


#: Each with a start, and the problem that it must have.
DECEPTIVE = {
    "two modes": (*mixture(0.3, 8, 1, 30), "several modes"),
    "a light mode far away": (*mixture(0.0005, 40, 2), "several modes"),
    "a slab in one of many": (*mixture(0.03, 0, 10, 100), "tail|weights"),
    "a very wide slab": (*mixture(0.1, 0, 1000), "tail|weights"),
    "a funnel": (
        lambda x: -(x[0] ** 2) / 18 - x[1:] @ x[1:] / np.exp(x[0]) / 2 - 4.5 * x[0],
        np.zeros(10),
        "weights",
    ),
    "a banana": (lambda x: -(x[0] ** 2) / 2 - (x[1] - 3 * x[0] ** 2) ** 2 / 2, np.zeros(2), "weights"),
    "no variance": (lambda x: -np.sum(np.log1p(x**2)), np.zeros(1), "tail|weights"),
    "a ridge without end": (lambda x: -((x[0] + x[1]) ** 2), np.zeros(2), "weights"),
}


@pytest.mark.parametrize("name", DECEPTIVE)
@pytest.mark.parametrize("method", [None, "pathfinder"])
def test_a_deceptive_posterior_is_never_ok(name, method):
    density, init, problem = DECEPTIVE[name]
    for seed in range(3):
        with pytest.warns(fm.FitWarning, match=problem):
            assert not fm.approximate(density, method=method, init=init, rng=seed).ok


def test_several_modes_get_their_shares():
    density, init = mixture(0.3, 8, 1)
    assert np.mean(approximate(density, init=init, rng=1)["x"] > 4) == pytest.approx(0.3, abs=0.03)


def orthant(x):
    return np.sum(np.where(x > 0, -(x**2) / 2, -np.inf))


def test_no_draw_lies_beyond_a_wall():
    fit = approximate(orthant, init=np.ones(2), rng=1)
    assert_moments(fit["x"], stats.halfnorm.mean(), stats.halfnorm.std())
    poor = approximate(orthant, init=np.ones(6), method="pathfinder", rng=1)
    assert fit["x"].min() > 0 and poor["x"].min() > 0 and not poor.ok
    with pytest.raises(fm.ModelError, match=r"0 at every draw.*bounds"):
        fm.approximate(orthant, init=np.ones(60), method="pathfinder", rng=1)


def test_the_default_goes_on_to_advi_where_the_peak_lies_off_the_mass():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 20)), rng.normal(size=60)

    @fm.model
    def model():
        b = fm.latent("b", fm.Flat(), shape=20)
        fm.observe("y", fm.Normal(x @ b, np.exp(fm.latent("log_sigma", fm.Flat()))), y)

    fit, (best, (squares,), *_) = fm.approximate(model(), rng=1), np.linalg.lstsq(x, y)
    assert_moments(fit["b"], best, np.sqrt(squares / 38 * np.linalg.inv(x.T @ x).diagonal()))
    assert "ADVI" in repr(fit)


@pytest.mark.parametrize("options", [{}, *METHODS[1:3]])
def test_a_hierarchy_agrees_with_sampling(options):
    model = grouped(*grouped_data())
    fit = approximate(model, rng=1, **options)
    assert_like(fit, fm.sample(model, rng=1), ["mu", "tau", "alpha", "mean"])
    assert options or (fit.ok and "effects integrated out" in repr(fit))


def test_many_small_groups_of_0s_and_1s_are_close_but_unchecked():
    rng, group = np.random.default_rng(0), np.arange(600) // 2
    x = rng.normal(size=600)
    y = rng.logistic(size=600) < x + rng.normal(0, 2.5, 300)[group]

    @fm.model
    def model():
        u = fm.latent("u", fm.Normal(0, fm.latent("sd", fm.HalfNormal(2))), shape=300)
        fm.observe("y", fm.Bernoulli(logit=fm.latent("b", fm.Normal(0, 2)) * x + u[group]), y)

    with pytest.warns(fm.FitWarning, match="Among 302 unknowns.*Checked: .*Not checked"):
        fit = fm.approximate(model(), rng=1)
    assert_like(fit, fm.sample(model(), 3000, rng=1), ["b", "sd"])


def test_discrete_latents_are_summed_out_and_drawn():
    @fm.model
    def model():
        z, mu = fm.latent("z", fm.Bernoulli(0.3)), fm.latent("mu", fm.Normal(0, 1))
        fm.observe("y", fm.Normal(mu + z, 1), 1.5)

    odds = 0.3 / 0.7 * math.exp((1.5**2 - 0.5**2) / 4)
    assert fm.approximate(model(), rng=1)["z"].mean() == pytest.approx(odds / (1 + odds), abs=0.03)


def test_so_is_a_count_without_a_bound():
    @fm.model
    def model():
        n = fm.latent("n", fm.Poisson(fm.latent("rate", fm.Gamma(4, 0.05))))
        fm.observe("y", fm.Binomial(n, 0.25), 30)

    # The rate is Gamma(34, 0.3), and the n - 30 that went unseen are Poisson at three quarters of it.
    fit = fm.approximate(model(), rng=1)
    assert_moments(fit["rate"], 34 / 0.3, 34**0.5 / 0.3)
    assert fit.extend(100)["n"].mean() == pytest.approx(30 + 0.75 * 34 / 0.3, abs=1.5)


def black_box(x):
    return -math.fsum([(float(x[0]) - 3) ** 2 / 2, 50 * (float(x[1]) - float(x[0])) ** 2])


@pytest.mark.parametrize("method", [None, "pathfinder"])
def test_a_function_without_a_gradient(method):
    fit = fm.approximate(black_box, method=method, init=np.zeros(2), rng=1)
    assert_moments(fit["x"], 3, np.array([1, 1.01**0.5]))


def test_a_function_may_fail_far_out_but_not_among_the_draws():
    def density(limit):
        return lambda x: -(float(x) ** 2) / 2 if float(x) < limit else math.nan

    assert fm.approximate(density(5), init=0.0, rng=1).ok
    with pytest.warns(fm.FitWarning, match="NaN"):
        fm.approximate(density(0.8), init=0.0, rng=1)
