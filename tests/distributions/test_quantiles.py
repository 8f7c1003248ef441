"""Quantiles that have no closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fermiac as fm
from fermiac.graph.special_functions.scipy_backend import with_scipy

COUNTS = [
    *(fm.Poisson(rate) for rate in (0, 1e-9, 0.7, 300, 9000, 3e7)),
    *(fm.Binomial(n, p) for n in (0, 1, 40, 9000, 3e7) for p in (0, 1e-5, 0.5, 0.93, 1)),
    *(fm.NegativeBinomial(mu, phi) for mu in (0.2, 60, 4000) for phi in (0.01, 2, 900, 1e12)),
    *(fm.BetaBinomial(n, alpha, 0.3) for n in (7, 400) for alpha in (0.1, 5000)),
    *(family(p) for family in (fm.Geometric, fm.Bernoulli) for p in (1e-7, 0.5, 0.3, 1)),
    fm.Bernoulli(logit=60),
    fm.DiscreteUniform(-4, 45),
]


def reached(d, x, q):
    """Whether the cdf at `x` is at least `q`, judged by the smaller tail, to the rounding of a step."""
    slack, q = (1e-12, np.nextafter(q, 0)) if d.discrete else (0, q)
    return np.where(q < 0.5, d.logcdf(x) >= np.log(q) * (1 + slack), d.logsf(x) <= np.log1p(-q) * (1 - slack))


@pytest.mark.parametrize("d", COUNTS, ids=repr)
def test_quantiles_and_tails_of_counts(d):
    q = np.r_[np.random.default_rng(1).random(40), 1e-30, 1e-9, 0.5, 1 - 1e-9]
    x, many = d.ppf(q), d.map_parameters(lambda p, _: np.full(len(q), p))
    assert reached(d, x, q).all() and not reached(d, x - 1, q).any()
    assert_array_equal([many.ppf(q), [d.ppf(level) for level in q]], [x] * 2)
    for method in "logpdf", "logcdf", "logsf":
        general = with_scipy(False, getattr(d, method), x)
        assert_allclose([getattr(each, method)(x) for each in (d, many)], [general] * 2, rtol=1e-10)
    steps = (d.cdf(x) > 1e-40) & (d.cdf(x) < 1) & (d.pdf(x) > 1e-15 * d.cdf(x))
    assert_array_equal(d.ppf(d.cdf(x))[steps], x[steps])
    assert_array_equal(many.ppf(d.cdf(x))[steps], x[steps])


@pytest.mark.parametrize(
    "d",
    [
        *(fm.Poisson(rate) for rate in (0.05, 3, 40)),
        *(fm.Binomial(30, 0.001), fm.BetaBinomial(30, 2, 900), fm.NegativeBinomial(1e-3, 40)),
        *(fm.Geometric(0.999), fm.Bernoulli(1e-12), fm.Categorical(logit=-2.7 * np.arange(13))),
        *(fm.ZeroInflated(fm.Poisson(2), 0.3), fm.Hurdle(fm.Poisson(2), 0.3)),
        *(fm.Mixture([0.1, 0.7, 0.2], fm.Poisson([1, 2, 9])), fm.Truncated(fm.Poisson(2), 3, 19)),
    ],
    ids=repr,
)
def test_the_quantile_of_a_step_of_the_cdf_is_that_count(d):
    k = np.flatnonzero((d.pdf(np.arange(200)) > 1e-15) & (d.cdf(np.arange(200)) < 1))
    assert_array_equal(d.ppf(d.cdf(k)), k)


def test_one_far_level_leaves_the_other_quantiles_as_they_are():
    d = fm.Normal(0, [[1], [2]])
    assert_array_equal(d.ppf([0.5, 0.9, 1e-200])[:, :2], d.ppf([0.5, 0.9]))


@pytest.mark.parametrize(
    "d",
    [
        fm.Mixture([0.2, 0, 0.8], fm.Normal([-40, 0, 3], [1, 2, 1e-3])),
        fm.Mixture([[[0.5, 0.5]], [[0.01, 0.99]]], [fm.Cauchy(1e6, 1), fm.Laplace(0, 3)]),
        fm.Mixture([0.4, 0.6], fm.Gamma([0.2, 30], 2)),
        fm.Mixture([0.5, 0.5], fm.Uniform([1, 3], [2, 4])),
        *(fm.Hurdle(fm.Gamma(3, 2), p) for p in (0, 0.3, 1)),
        fm.ZeroInflated(fm.Normal(1, 2), [[0.1], [0.6]]),
    ],
    ids=repr,
)
def test_a_quantile_of_a_mixture_is_the_least_value_that_reaches_its_level(d):
    q = np.r_[1e-20, np.random.default_rng(1).random(40), 1 - 1e-6]
    x = d.ppf(q)
    margin = np.maximum(1e-9 * abs(x), 1e-300)
    assert reached(d, x + margin, q).all() and not reached(d, x - margin, q).any()


@pytest.mark.parametrize(
    "d", [fm.SkewNormal(1, 2, [[-300], [0], [4]]), fm.VonMises(3, 0), fm.VonMises(3, 900)]
)
def test_quantiles_by_newton_invert_the_cdf(d):
    q = np.r_[1e-4, np.linspace(0.003, 0.997, 30), 1 - 1e-4]
    assert_allclose(np.exp(d.logcdf(d.ppf(q))) / q, 1, rtol=1e-10)
    assert_allclose(np.hstack([d.ppf(level) for level in q]), d.ppf(q), rtol=1e-10)


def test_a_quantile_skips_neither_a_gap_nor_an_atom():
    assert_allclose(fm.Mixture([0.5, 0.5], fm.Uniform([1, 3], [2, 4])).ppf(0.5), 2, rtol=1e-12)
    assert_array_equal(fm.Truncated(fm.ZeroInflated(fm.Normal(), 0.5), -1, 1).ppf([0.25, 0.5, 0.75]), 0)


@pytest.mark.parametrize("d", [fm.Poisson(7), fm.NegativeBinomial(600, 2), fm.SkewNormal(1, 2, 3)], ids=repr)
def test_a_search_takes_few_rounds(d, monkeypatch):
    calls, logcdf = [], type(d).logcdf
    monkeypatch.setattr(type(d), "logcdf", lambda d, x: calls.append(x) or logcdf(d, x))
    d.ppf(np.linspace(0.001, 0.49, 100))
    assert 0 < len(calls) <= 12
