"""Each quick way to a plain result against the general one."""

import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fermiac as fm
from fermiac.distributions import quadrature, quantiles
from fermiac.graph.special_functions.scipy_backend import with_scipy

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
    return with_scipy(False, quantiles.invert_cdf, d, np.nextafter(q, 0) if d.discrete else q)


@pytest.mark.parametrize("d", COUNTS, ids=repr)
def test_counts_agree_with_the_general_way(d):
    q = np.r_[np.random.default_rng(1).random(40), 1e-30, 1e-9, 0.5, 1 - 1e-9]
    x, many = bisected(d, q), d.map_parameters(lambda p, _: np.full(len(q), p))
    assert_array_equal([d.ppf(q), many.ppf(q), [d.ppf(level) for level in q]], [x] * 3)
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


def _student_cdf(nu, z):
    tail = mp.betainc(nu / 2, 0.5, 0, nu / (nu + mp.mpf(z) ** 2), regularized=True) / 2
    return tail if z < 0 else 1 - tail


@pytest.mark.parametrize(("nu", "z"), [(0.001, 1e200), (0.05, 1e160), (0.05, -1e173), (1, -1e-8)])
def test_a_t_where_scipy_overflows_or_rounds(nu, z):
    with mp.workdps(60):
        p = float(_student_cdf(nu, z))
    d = fm.StudentT(nu)
    assert_allclose([d.cdf(z), np.exp(d.logcdf(z)), -np.expm1(d.logsf(z))], p, rtol=1e-12)
    assert_allclose(d.ppf(p), z, rtol=1e-6)


def test_betas_and_gammas_where_scipy_loses_digits():
    assert_allclose(fm.Beta(0.5, 0.5).logsf(1e-20), np.log1p(-2e-10 / np.pi), rtol=1e-12)
    assert_allclose(fm.Beta(0.001, 1).logcdf(5e-324), 0.001 * np.log(5e-324), rtol=1e-12)
    q = np.array([1e-9, 1e-6, 0.5, 1 - 1e-6])
    for d in fm.Gamma([[2], [5e8]], 3), fm.InverseGamma(1e9, 3), fm.HalfStudentT(1e-3):
        levels = q[:2] if isinstance(d, fm.HalfStudentT) else q
        assert_allclose(d.cdf(d.ppf(levels)) / levels, 1, rtol=1e-8)
    assert fm.Gamma(1e9, 3).logpdf(1e308) == fm.InverseGamma(1e9, 3).logpdf(1e-308) == -np.inf


def test_one_far_level_leaves_the_other_quantiles_as_they_are():
    d = fm.Normal(0, [[1], [2]])
    assert_array_equal(d.ppf([0.5, 0.9, 1e-200])[:, :2], d.ppf([0.5, 0.9]))


@pytest.mark.parametrize(
    ("d", "x"),
    [
        (fm.Truncated(fm.Normal(0, 1), -9, [2, 30]), [[-8.9], [1.9999]]),
        (fm.Mixture([0.1, 0.7, 0.2], fm.Normal([0, 1, 2], 1)), [-20, 20]),
        (fm.ZeroInflated(fm.Normal(0, 1), 0.3), [-20, 20]),
        (fm.Uniform(0, 1e30), [3, 1e30 - 1e15]),
        (fm.DiscreteUniform(0, 1e15), [3, 1e15 - 3]),
        (fm.Categorical(logit=[-50, 0, 0.3, -50]), [0, 2]),
        (fm.SkewNormal(0, 1, 1e12), [1e-15, 9]),
    ],
)
def test_a_log_tail_close_to_0_keeps_its_digits(d, x):
    below, above = d.logcdf(x), d.logsf(x)
    assert_allclose(np.maximum(below, above), np.log1p(-np.exp(np.minimum(below, above))), rtol=1e-12)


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


@pytest.mark.parametrize(
    "d",
    [
        fm.Truncated(fm.Gamma([0.3, 2, 900], 2), [[0], [1.5]], [[7], [np.inf]]),
        fm.Truncated(fm.StudentT([0.7, 1.5, 2.2, 30]), 1),
        fm.Truncated(fm.Laplace([-3, 1], 1), 0, 4),
        fm.Truncated(fm.NegativeBinomial([0.01, 4, 900], [[0.2], [50]]), 1),
    ],
    ids=repr,
)
def test_moments_of_a_batch_are_those_of_its_elements(d):
    assert_allclose([d.mean, d.sd], quadrature.moments(d), rtol=1e-9)


def test_moments_of_a_smooth_batch_take_no_element_by_itself(monkeypatch):
    monkeypatch.delattr(quadrature, "_panels")
    rate = np.linspace(0.1, 9, 600)
    assert_allclose(fm.Truncated(fm.Exponential(rate), 2).mean, 2 + 1 / rate, rtol=1e-12)
    assert_allclose(fm.Hurdle(fm.Poisson(rate), 0.3).mean, -0.7 * rate / np.expm1(-rate), rtol=1e-12)


def test_results_do_not_share_memory_with_parameters_or_arguments():
    mu, q = np.arange(3.0), np.full(3, 0.5)
    for d in fm.Normal(mu, 1), fm.Poisson(mu), fm.Censored(fm.Uniform(0, 1), 0, mu + 1):
        for values in d.mean, d.sd, d.ppf(q), d.cdf(q), d.logpdf(q), d.sample(rng=1):
            assert values.flags.writeable
            assert not any(np.shares_memory(values, x) for x in (mu, q, *d.parameters.values()))


def test_models_do_not_import_scipy():
    script = """if True:
        import sys, numpy as np, fermiac as fm
        from fermiac.models.posterior.log_density_function import log_density, model_of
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
