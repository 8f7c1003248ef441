"""Each quick way to a plain result against the general one."""

import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fermiac as fm
from fermiac.distributions import quantiles
from fermiac.graph.shortcuts import with_scipy

TAIL = np.geomspace(1e-40, 0.4, 30)


@pytest.mark.parametrize(
    "d",
    [
        *(fm.StudentT(nu, 1, 2) for nu in (0.3, 5, 9000, 1e9)),
        *(fm.HalfStudentT(nu, 2) for nu in (0.3, 1e9)),
        *(family(alpha, 2) for family in (fm.Gamma, fm.InverseGamma, fm.Beta) for alpha in (0.2, 9000, 1e7)),
        *(fm.SkewNormal(1, 2, alpha) for alpha in (-300, -1, 0, 4)),
        *(fm.VonMises(mu, kappa) for mu in (0, 3, -9) for kappa in (0, 0.5, 30, 990)),
        *(
            fm.Normal(1, 2),
            fm.Cauchy(1, 2),
            fm.LogNormal(),
            fm.Pareto(3, 2),
            fm.HalfNormal(),
            fm.HalfCauchy(),
        ),
    ],
    ids=repr,
)
def test_cdf_agrees_with_its_log(d):
    x = d.ppf(np.r_[TAIL, 1 - TAIL, np.linspace(0.003, 0.997, 30)])
    assert_allclose(d.cdf(x), np.exp(d.logcdf(x)), rtol=1e-10)
    for method in d.logpdf, d.cdf, d.logcdf, d.logsf:
        assert_allclose(method(x), with_scipy(False, method, x), rtol=1e-10)


COUNTS = [
    *(fm.Poisson(rate) for rate in (0, 1e-9, 0.7, 300, 9000, 3e7)),
    *(fm.Binomial(n, p) for n in (0, 1, 40, 9000, 3e7) for p in (0, 1e-5, 0.5, 0.93, 1)),
    *(fm.NegativeBinomial(mu, phi) for mu in (0.2, 60, 4000) for phi in (0.01, 2, 900, 1e12)),
    *(fm.BetaBinomial(n, alpha, 0.3) for n in (7, 400) for alpha in (0.1, 5000)),
    *(family(p) for family in (fm.Geometric, fm.Bernoulli) for p in (1e-7, 0.5, 0.3, 1)),
    fm.Bernoulli(logit=60),
    fm.DiscreteUniform(-4, 45),
]


def bisected(d, q):
    with np.errstate(all="ignore"):
        return with_scipy(False, quantiles.from_logs, d, np.log(q), np.log1p(-q), *d.support)


@pytest.mark.parametrize("d", COUNTS, ids=repr)
def test_counts_agree_with_the_general_way(d):
    q = np.r_[np.random.default_rng(1).random(40), 1e-30, 1e-9, 0.5, 1 - 1e-9]
    x, many = bisected(d, q), d.map_parameters(lambda p, _: np.full(len(q), p))
    assert_array_equal([d.ppf(q), many.ppf(q), [d.ppf(level) for level in q]], [x] * 3)
    for method in "logpdf", "logcdf", "logsf":
        general = with_scipy(False, getattr(d, method), x)
        assert_allclose([getattr(each, method)(x) for each in (d, many)], [general] * 2, rtol=1e-10)
    steps = (d.cdf(x) > 1e-40) & (d.cdf(x) < 0.99)
    assert_array_equal(d.ppf(d.cdf(x))[steps], x[steps])
    assert_array_equal(many.ppf(d.cdf(x))[steps], x[steps])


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
def test_quantiles_of_mixtures_agree_with_bisection(d):
    q = np.r_[1e-20, np.random.default_rng(1).random(40), 1 - 1e-6]
    assert_allclose(d.ppf(q), bisected(d, q), rtol=1e-9)


@pytest.mark.parametrize(("lower", "upper"), [(-1, 2), (-np.inf, 30), (90, np.inf), (-7.001, -7), (-40, 1)])
def test_moments_of_a_truncated_normal(lower, upper):
    with mp.workdps(60):
        a, b = ((mp.mpf(min(max(end, -1e3), 1e3)) - 1) / 2 for end in (lower, upper))
        mass = mp.ncdf(-a) - mp.ncdf(-b)
        mean = (mp.npdf(a) - mp.npdf(b)) / mass
        sd = mp.sqrt(1 + (a * mp.npdf(a) - b * mp.npdf(b)) / mass - mean**2)
    d = fm.Truncated(fm.Normal([1, 1], 2), lower, upper)
    assert_allclose([d.mean, d.sd], [[float(1 + 2 * mean)] * 2, [float(2 * sd)] * 2], rtol=1e-11)


def test_results_do_not_share_memory_with_parameters_or_arguments():
    mu, q = np.arange(3.0), np.full(3, 0.5)
    for d in fm.Normal(mu, 1), fm.Poisson(mu), fm.Censored(fm.Uniform(0, 1), 0, mu + 1):
        for values in d.mean, d.sd, d.ppf(q), d.cdf(q), d.logpdf(q), d.sample(rng=1):
            assert values.flags.writeable
            assert not any(np.shares_memory(values, x) for x in (mu, q, *d.parameters.values()))


def test_models_do_not_import_scipy():
    script = """if True:
        import sys, numpy as np, fermiac as fm
        from fermiac.modeling.posterior.plain import log_density, model_of
        y = np.arange(300.0)

        @fm.model
        def counts(y):
            rate = fm.latent("rate", fm.Truncated(fm.Normal(y, 1), 0, None))
            fm.observe("y", fm.Poisson(rate), y)
            fm.observe("z", fm.Censored(fm.Normal(rate, 1), 0, 299), y)

        counts(y).logp(rate=y + 1)
        model_of(log_density(lambda u: fm.Poisson(np.exp(u)).logpdf(y).sum()), {"u": np.array(1.0)}, True)
        assert "scipy" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "d", [fm.SkewNormal(1, 2, [[-300], [0], [4]]), fm.VonMises(3, 0), fm.VonMises(3, 900)]
)
def test_quantiles_by_newton_invert_the_cdf(d):
    q = np.r_[1e-4, np.linspace(0.003, 0.997, 30), 1 - 1e-4]
    assert_allclose(np.exp(d.logcdf(d.ppf(q))) / q, 1, rtol=1e-10)
    assert_allclose(np.hstack([d.ppf(level) for level in q]), d.ppf(q), rtol=1e-10)


@pytest.mark.parametrize(
    "d", [fm.Poisson(70), fm.Binomial(9, 0.3), fm.DiscreteUniform(-4, 3), fm.ZeroInflated(fm.Poisson(3), 0.2)]
)
def test_many_counts_get_what_few_do(d):
    x, q = np.r_[d.sample(998, rng=1), -5, 120], np.linspace(0, 1, 1000)
    for method, values in [(d.logpdf, x), (d.logcdf, x), (d.logsf, x), (d.logpdf, x / 2), (d.ppf, q)]:
        assert_array_equal(method(values), np.concatenate([method(few) for few in values.reshape(10, -1)]))


def test_many_bernoulli_draws_keep_chances_finer_than_their_first_bits():
    logit, count = np.array([-np.inf, -1e300, -12, -10.5, 0.3, 12, 800, np.inf]), 2_000_000
    p = special.expit(logit)
    error = fm.Bernoulli(logit=logit).sample(count, rng=1).mean(0) - p
    assert np.all(np.abs(error) <= 4 * np.sqrt(p * (1 - p) / count))


def test_a_long_gaussian_vector_has_its_covariance_and_its_checks():
    base = 0.8 ** np.abs(np.arange(20)[:, None] - np.arange(20))

    @fm.model
    def series(base):
        scale = fm.latent("scale", fm.LogNormal())
        fm.observe("y", fm.MvNormal(scale, scale**2 * base), None)

    draws = fm.simulate(series(base), 20_000, rng=1)
    standard = draws["y"] / draws["scale"][:, None] - 1
    assert_allclose(standard.T @ standard / 20_000, base, atol=0.05)
    for wrong in base - np.eye(20) / 2, np.tril(base):
        with pytest.raises(fm.ModelError, match="positive definite"):
            fm.simulate(series(wrong), 10, rng=1)
