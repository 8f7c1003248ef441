"""Latent series and ordered vectors, whose elements bound one another."""

import numpy as np
import pytest
from support.moments import assert_moments

import fermiac as fm

N = 60
EYE = np.eye(N)


def markov(tau, a, b=0):
    def step(older, previous):
        return (
            (previous, fm.Normal(a * previous + b * older, tau)) if b else (0, fm.Normal(a * previous, tau))
        )

    return fm.latent("x", fm.Markov(fm.Normal(0, 3), step, carry=0), shape=N)


def factor(tau, order):
    x = fm.latent("x", fm.Flat(), shape=N)
    fm.factor("walk", fm.Normal(0, tau).logpdf(np.diff(x, order)), prior=True)
    return x


def observed_steps(tau):
    x = fm.latent("x", fm.Flat(), shape=N)
    fm.observe("steps", fm.Normal(np.diff(x), tau), np.zeros(N - 1))
    return x


def lags(a, b=0):
    return (EYE - a * np.eye(N, k=-1) - b * np.eye(N, k=-2))[1:]


#: The series, the matrix that gives its innovations, and the prior precision of its first element.
GAUSSIAN = {
    "level": (lambda tau: markov(tau, 1), lags(1), 1 / 9),
    "ar1": (lambda tau: markov(tau, -0.6), lags(-0.6), 1 / 9),
    "ar2": (lambda tau: markov(tau, 1.2, -0.5), lags(1.2, -0.5), 1 / 9),
    "factor": (lambda tau: factor(tau, 1), lags(1), 0),
    "observed steps": (observed_steps, lags(1), 0),
    "smooth": (lambda tau: factor(tau, 2), lags(2, -1)[1:], 0),
}


def exact_moments(innovations, first, y, noise):
    """The means and spreads of tau and x, by quadrature over tau, given which x is Gaussian."""
    taus, seen = np.linspace(0.001, 4, 2000), np.isfinite(y) / noise**2
    precisions = innovations.T @ innovations / taus[:, None, None] ** 2 + np.diag(seen + first * EYE[0])
    covariances, pull = np.linalg.inv(precisions), seen * np.nan_to_num(y)
    means, log_volumes = covariances @ pull, np.linalg.slogdet(precisions)[1]
    weights = fm.math.softmax((means @ pull - log_volumes - taus**2) / 2 - len(innovations) * np.log(taus))
    values, variances = np.c_[taus, means], np.c_[0 * taus, np.diagonal(covariances, 0, 1, 2)]
    return weights @ values, np.sqrt(weights @ (values**2 + variances) - (weights @ values) ** 2)


@pytest.mark.parametrize(("noise", "gaps"), [(0.05, False), (2, False), (0.1, True)])
@pytest.mark.parametrize("name", GAUSSIAN)
def test_a_gaussian_series_matches_its_closed_form_at_a_steady_cost(name, noise, gaps):
    (series, innovations, first), rng = GAUSSIAN[name], np.random.default_rng(0)
    y = rng.normal(np.linalg.pinv(innovations) @ rng.normal(0, 0.3, len(innovations)), noise)
    y[gaps & (np.arange(N) % 30 > 14)] = np.nan
    model = fm.model(lambda: fm.observe("y", fm.Normal(series(fm.latent("tau", fm.HalfNormal(1))), noise), y))
    fit = fm.sample(model(), rng=1)
    draws = np.concatenate([fit["tau"][..., None], fit["x"]], -1)
    assert_moments(draws, *exact_moments(innovations, first, y, noise))
    assert fit.stats["n_steps"].mean() < 10


def test_a_local_linear_trend_mixes():
    rng = np.random.default_rng(0)
    y = rng.normal(rng.normal(rng.normal(0, 0.05, N).cumsum(), 0.2).cumsum(), 0.5)

    @fm.model
    def trend():
        tau = fm.latent("tau", fm.HalfNormal(1), shape=2)
        states = fm.Markov(fm.Normal([0, 0], 5), lambda c, x: (c, fm.Normal(x @ np.tri(2), tau)))
        fm.observe("y", fm.Normal(fm.latent("x", states, shape=N)[:, 0], 0.5), y)

    fit = fm.sample(trend(), rng=1)
    assert fit.ok and fit.stats["n_steps"].mean() < 10


def rise(carry, previous):
    return carry + 1, fm.Uniform(previous, previous + carry)


@pytest.mark.parametrize("shape", [(1,), (5,), (2, 5)])
def test_bounds_that_follow_the_series(shape):
    @fm.model
    def model():
        fm.latent("z", fm.Markov(fm.Uniform(0, 1), rise, carry=2.0), shape=shape)

    fit, widths = fm.sample(model(), rng=1), np.arange(1, shape[-1] + 1)
    assert not fit.stats["diverging"].any()
    assert_moments(fit["z"], np.cumsum(widths) / 2, np.sqrt(np.cumsum(widths**2) / 12))
    assert fit.evidence().log == pytest.approx(0, abs=0.03)


def test_bounds_that_follow_a_series_of_vectors_and_a_latent():
    @fm.model
    def model():
        w = fm.latent("w", fm.Uniform(1, 3))
        fm.latent("z", fm.Markov(fm.Normal([0, 5], 1), lambda c, x: (c, fm.Uniform(x - w, x + w))), shape=3)

    fit = fm.sample(model(), rng=1)
    assert_moments(fit["z"], [0, 5], np.sqrt(1 + np.arange(3)[:, None] * 13 / 9))
    assert fit.evidence().log == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize(
    "parts",
    [fm.Uniform([0, 0.5, 0], [1, 3, 2]), fm.Truncated(fm.Normal(), [-np.inf, 0, -1], [np.inf, 1, np.inf])],
)
def test_ordered_with_bounds_that_differ(parts):
    fit = fm.sample(fm.model(lambda: fm.latent("z", fm.Ordered(parts)))(), rng=1)
    free = parts.sample(400_000, rng=1)
    kept = free[(np.diff(free) > 0).all(1)]
    assert fit.ok
    assert_moments(fit["z"], kept.mean(0), kept.std(0))


@pytest.mark.parametrize("step", [rise, lambda carry, x: (carry, fm.Normal(x, 1))])
def test_an_empty_series_counts_for_nothing(step):
    @fm.model
    def model():
        series = fm.Markov(fm.Normal(fm.latent("a", fm.Normal()), 1), step, carry=1.0)
        fm.observe("y", series, [])
        fm.latent("z", series, shape=0)

    fit = fm.sample(model(), rng=1)
    assert_moments(fit["a"], 0, 1)
    assert fit.predict()["y"].shape == fit["z"].shape == (4, 1000, 0)
