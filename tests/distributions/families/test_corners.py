"""Edges of the parameter space and far tails, each outside a model and compiled."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from support.distributions import compiled, differences

import fermiac as fm
import fermiac.distributions as fd

INF = np.inf


def exact(f):
    with mp.workdps(80):
        return float(f())


def lg(x):
    return mp.loggamma(mp.mpf(x))


def ln(x):
    return mp.log(mp.mpf(x))


def weights(w, mu):
    return fd.Mixture(w, fd.Normal(mu, 1))


def beyond_t(nu, x):
    def pdf(t):
        return mp.exp(lg((nu + 1) / mp.mpf(2)) - lg(nu / 2) - (nu + 1) * mp.log1p(t * t / nu) / 2) / mp.sqrt(
            nu * mp.pi
        )

    return exact(lambda: mp.log(mp.quad(pdf, [x, x + 0.5, x + 2, x + 9], method="gauss-legendre")))


# Each row: a function of parameters, their values, its value, and any known derivative in the first.
# fmt: off
CORNERS = {
    "sure binomial": (lambda p: fd.Binomial(1, p).logpdf(1), [1.0], 0, 1),
    "hopeless binomial": (lambda p: fd.Binomial(5, p).logpdf(0), [0.0], 0, -5),
    "binomial of no trials": (lambda p: fd.Binomial(0, p).logpdf(0), [0.3], 0, 0),
    "sure bernoulli": (lambda p: fd.Bernoulli(p).logpdf([1, 1]).sum(), [1.0], 0, 2),
    "hopeless bernoulli": (lambda p: fd.Bernoulli(p).logpdf(0), [0.0], 0, -1),
    "sure geometric": (lambda p: fd.Geometric(p).logpdf(1), [1.0], 0, 1),
    "poisson at rate 0": (lambda rate: fd.Poisson(rate).logpdf(0), [0.0], 0, -1),
    "poisson cdf at rate 0": (lambda rate: fd.Poisson(rate).logcdf(0), [0.0], 0, -1),
    "negative binomial at mean 0": (lambda mu: fd.NegativeBinomial(mu, 2).logpdf(0), [0.0], 0, -1),
    "empty class": (lambda p: fd.Categorical(p).logpdf(1), [[0.0, 1.0]], 0, [0, 1]),
    "empty multinomial class": (lambda p: fd.Multinomial(3, p).logpdf([0, 3]), [[0.0, 1.0]], 0, [0, 3]),
    "class of logit -inf": (lambda a: fd.Categorical(logit=a).logpdf(1), [[-INF, 2.0]], 0, [0, 0]),
    "beta at 0": (lambda a, b: fd.Beta(a, b).logpdf(0), [1.0, 8.0], 2.079441542, None),
    "beta at 1": (lambda a, b: fd.Beta(a, b).logpdf(1), [8.0, 1.0], 2.079441542, 1 / 8),
    "beta at alpha 1": (lambda a: fd.Beta(a, 1).logpdf(0.5), [1.0], 0, 1 + np.log(0.5)),
    "gamma at 0": (lambda rate, a: fd.Gamma(a, rate).logpdf(0), [3.0, 1.0], np.log(3), 1 / 3),
    "weibull at 0": (lambda scale, a: fd.Weibull(a, scale).logpdf(0), [2.0, 1.0], -np.log(2), -0.5),
    "chi squared at 0": (lambda nu: fd.ChiSquared(nu).logpdf(0), [2.0], -np.log(2), None),
    "dirichlet on a face": (lambda a: fd.Dirichlet(a).logpdf([0, 0.5, 0.5]), [[1.0, 1, 1]], np.log(2), None),
    "outside uniform": (lambda upper: fd.Uniform(0, upper).logpdf(7), [5.0], -INF, 0),
    "flat von mises": (lambda kappa: fd.VonMises(0, kappa).logpdf(1), [0.0], -np.log(2 * np.pi), np.cos(1)),
    "flat von mises cdf": (lambda mu: fd.VonMises(mu, 0).logcdf(0), [1.0], np.log(0.5), 0),
    "zero weight": (lambda mu, w: weights(w, mu).logpdf(0.3), [[0.0, 1, 2], [0, 0.5, 0.5]], -1.593803246,
                    [0, -0.7 * special.expit(1.2), -1.7 * special.expit(-1.2)]),
    "zero weight of two": (lambda mu, w: weights(w, mu).logpdf(1), [[0.0, 1], [0, 1]], -0.918938533, [0, 0]),
    "impossible component": (lambda r: fd.Mixture([0.5, 0.5], fd.Poisson(r * np.array([0, 1]))).logpdf(1),
                             [2.0], -2, -0.5),
    "no inflation": (lambda r, p: fd.ZeroInflated(fd.Poisson(r), p).logpdf(0), [2.0, 0.0], -2, -1),
    "only inflation": (lambda r, p: fd.ZeroInflated(fd.Poisson(r), p).logpdf(0), [2.0, 1.0], 0, 0),
    "lkj 1": (lambda eta: fd.LKJCorr(2, eta).logpdf(np.eye(2)), [1.0], -0.6931471806, None),
    "lkj 10": (lambda eta: fd.LKJCorr(2, eta).logpdf(np.eye(2)), [10.0], 0.5664327964, None),
    "lkj 100": (lambda eta: fd.LKJCorr(2, eta).logpdf(np.eye(2)), [100.0], 1.728970155, None),
    "lkj factor": (lambda eta: fd.LKJCholesky(2, eta).logpdf(np.eye(2)), [100.0], 1.728970155, None),
    "likely bernoulli": (lambda eta: fd.Bernoulli(logit=eta).logpdf(1), [1221.56], 0, 0),
    "unlikely bernoulli": (lambda eta: fd.Bernoulli(logit=eta).logpdf(0), [820.362], -820.362, -1),
    "bernoulli slope": (lambda eta: fd.Bernoulli(logit=eta).logpdf(1), [25.0], -1.388794386e-11,
                        1.388794386e-11),
    "binomial slope": (lambda eta: fd.Binomial(2, logit=eta).logpdf(2), [25.0], -2.777588773e-11,
                       2.777588773e-11),
    "binomial slope below": (lambda eta: fd.Binomial(2, logit=eta).logpdf(0), [-25.0], -2.777588773e-11,
                             -2.777588773e-11),
    "categorical slope": (lambda a: fd.Categorical(logit=a).logpdf(1), [[0.0, 25.0]], -1.388794386e-11,
                          [-1.388794386e-11, 1.388794386e-11]),
    "multinomial slope": (lambda a: fd.Multinomial(1, logit=a).logpdf([0, 1]), [[0.0, 25.0]],
                          -1.388794386e-11,
                          [-1.388794386e-11, 1.388794386e-11]),
    "tied classes": (lambda a: fd.Categorical(logit=a).logpdf(0), [[1.0, 1, 1]], -np.log(3),
                     [2 / 3, -1 / 3, -1 / 3]),
    "unlikely class": (lambda a: fd.Categorical(logit=a).logpdf(0), [[0.0, 900.0]], -900, [1, -1]),
    "infinite logit": (lambda eta: fd.Binomial(3, logit=eta).logpdf(3), [INF], 0, 0),
    "binomial tail of logit": (lambda eta: fd.Binomial(3, logit=eta).logcdf(1), [900.0], np.log(3) - 1800,
                               -2),
    "tiny poisson rate": (lambda eta: fd.Poisson(log_rate=eta).logpdf(1), [-900.0], -900, 1),
    "tiny poisson tail": (lambda eta: fd.Poisson(log_rate=eta).logsf(0), [-900.0], -900, 1),
    "tiny truncated poisson": (lambda eta: fd.Truncated(fd.Poisson(log_rate=eta), 1).logpdf(2), [-600.0],
                               -600 - np.log(2), 1),
    "almost poisson": (lambda mu, phi: fd.NegativeBinomial(mu, phi).logpdf(39), [np.exp(4), 6e16],
                       -5.229910294,
                       39 / np.exp(4) - 1),
    "almost poisson cdf": (lambda phi: fd.NegativeBinomial(50, phi).logcdf(39), [6e16],
                           stats.poisson(50).logcdf(39), None),
    "almost binomial": (lambda a: fd.BetaBinomial(9, a, a).logpdf(2), [1e17], stats.binom(9, 0.5).logpmf(2),
                        None),
    "almost normal": (lambda nu: fd.StudentT(nu, 0, 1).logpdf(3), [1e17], stats.norm.logpdf(3), None),
    "almost normal cdf": (lambda nu: fd.StudentT(nu, 0, 1).logcdf(-30), [1e17], stats.norm.logcdf(-30), None),
    "nearly normal cdf": (lambda nu: fd.StudentT(nu, 0, 1).logsf(10), [1e7], beyond_t(1e7, 10), None),
    "almost normal vector": (lambda nu: fd.MvStudentT(nu, 0, np.eye(2)).logpdf([3, 3]), [1e17],
                             2 * stats.norm.logpdf(3), None),
    "huge poisson": (lambda rate: fd.Poisson(rate).logpdf(1e14), [1e14 + 1e7],
                     exact(lambda: 10**14 * ln(1e14 + 1e7) - (1e14 + 1e7) - lg(1e14 + 1)),
                     -1e-7 / (1 + 1e-7)),
    "huge binomial": (lambda p: fd.Binomial(4e14, p).logpdf(1e14), [0.25],
                      exact(lambda: lg(4e14 + 1) - lg(1e14 + 1) - lg(3e14 + 1) + 1e14 * ln(27 / 256)),
                      None),
    "huge negative binomial": (lambda mu: fd.NegativeBinomial(mu, 1).logpdf(1e14), [1e14], -1 - np.log(1e14),
                               None),
    "huge beta binomial": (lambda a: fd.BetaBinomial(1e14, a, 1).logpdf(3e13), [1.0], -np.log(1e14), None),
    "narrow gamma": (lambda rate: fd.Gamma(1e14, rate).logpdf(1), [1e14], stats.norm(1, 1e-7).logpdf(1),
                     None),
    "narrow inverse gamma": (lambda s: fd.InverseGamma(1e14, s).logpdf(1), [1e14],
                             stats.norm(1, 1e-7).logpdf(1),
                             None),
    "narrow beta": (lambda x: fd.Beta(5e13, 5e13).logpdf(x), [0.5], stats.norm(0, 5e-8).logpdf(0), None),
    "truncated below the mean": (lambda mu: fd.Truncated(fd.Normal(mu, 0.01), -20, -1).logpdf(-15), [1.35],
                                 -1308989.935226, None),
    "truncated above the mean": (lambda mu: fd.Truncated(fd.Normal(mu, 0.01), 1, 20).logpdf(15), [-1.35],
                                 -1308989.935226, None),
    "sliver": (lambda s: fd.Truncated(fd.Normal(0, s), 0, 2).logpdf(1), [1e17], -np.log(2), None),
    "censored above": (lambda mu: fd.Censored(fd.Normal(mu, 1), None, 40).logpdf(40), [0.0], -804.6084420138,
                       40.02496885),
    "censored below": (lambda mu: fd.Censored(fd.Normal(mu, 1), -40, None).logpdf(-40), [0.0],
                       -804.6084420138,
                       -40.02496885),
    "censored at the support's end": (lambda r: fd.Censored(fd.Exponential(r), 0, 5).logpdf(0), [2.0],
                                      np.log(2), 0.5),
    "t tail": (lambda nu: fd.StudentT(nu, 0, 1).logcdf(-1e9), [5.0], -101.3660729489, None),
    "t upper tail": (lambda nu: fd.StudentT(nu, 0, 1).logsf(1e9), [5.0], -101.3660729489, None),
    "t beyond overflow": (lambda nu: fd.StudentT(nu, 0, 1).logpdf(1e200), [1.0],
                          -np.log(np.pi) - 400 * np.log(10),
                          None),
    "t cdf beyond overflow": (lambda nu: fd.StudentT(nu, 0, 1).logsf(1e200), [1.0], -np.log(np.pi * 1e200),
                              None),
    "cauchy tail": (lambda mu: fd.Cauchy(mu, 1).logcdf(-1e16), [0.0], -37.98609137375, -1e-16),
    "cauchy upper tail": (lambda mu: fd.Cauchy(mu, 1).logsf(1e16), [0.0], -37.98609137375, 1e-16),
    "top class": (lambda eta: fd.OrderedLogistic(eta, [-1, 1]).logpdf(2), [-39.0], -40.0, 1),
    "middle class": (lambda eta: fd.OrderedLogistic(eta, [-1, 1]).logpdf(1), [800.0], -799.1454134579, -1),
    "middle class below": (lambda eta: fd.OrderedLogistic(eta, [-1, 1]).logpdf(1), [-800.0], -799.1454134579,
                           1),
    "sharp von mises": (lambda kappa: fd.VonMises(0, kappa).logpdf(0), [1000.0], 2.534814044, 5.001251252e-4),
    "von mises tail": (lambda kappa: fd.VonMises(0, kappa).logsf(2), [1000.0],
                       exact(lambda: mp.log(mp.quad(lambda t: mp.exp(1000 * (mp.cos(t) - mp.cos(2))),
                       [2, 2.01, 2.1]))
                             + 1000 * mp.cos(2) - mp.log(2 * mp.pi * mp.besseli(0, 1000))), None),
}
# fmt: on


@pytest.mark.parametrize("name", CORNERS)
def test_corner(name):
    f, parameters, expected, slope = CORNERS[name]
    value, slopes = compiled(f, *parameters)
    assert_allclose(
        [f(*map(np.asarray, parameters)), value], expected, rtol=1e-9, atol=1e-15 * (expected == 0)
    )
    assert not any(np.isnan(s).any() for s in slopes)
    if slope is not None:
        assert_allclose(slopes[0], slope, rtol=1e-8)


@pytest.mark.parametrize(
    "build",
    [
        fd.Normal,
        fd.Cauchy,
        fd.Laplace,
        fd.Logistic,
        lambda mu, sigma: fd.StudentT(4, mu, sigma),
        lambda mu, sigma: fd.SkewNormal(mu, 1, sigma - 1),
        fd.VonMises,
    ],
)
def test_cdf_is_smooth_at_the_centre(build):
    def f(x, mu, sigma):
        return build(mu, sigma).logcdf(x) - 2 * build(mu, sigma).logsf(x)

    assert_allclose(compiled(f, 0.0, 0.0, 1.0)[1], differences(f, 0.0, 0.0, 1.0), rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("sign", [1, -1])
def test_draws_truncated_far_from_the_mean(sign):
    d = fd.Truncated(fd.Normal(sign * 1.1, 0.005), -1, 1)
    assert d.mean == pytest.approx(sign * 0.9997512347, abs=1e-10)
    assert d.sample(4000, rng=1).mean() == pytest.approx(d.mean, abs=5 * 2.5e-4 / 4000**0.5)


@pytest.mark.parametrize(
    ("d", "mean"),
    [
        (fd.Truncated(fd.Normal(0, 1), 100), 100.009998),
        (fd.Truncated(fd.Exponential(1), 2000), 2001),
        (fd.Truncated(fd.Beta(500, 1), None, 0.1), 50 / 501),
        (fd.Truncated(fd.Geometric(0.5), 3000), 3001),
    ],
)
def test_draws_where_the_mass_underflows(d, mean):
    assert d.mean == pytest.approx(mean, rel=1e-8)
    assert d.sample(400, rng=2).mean() == pytest.approx(mean, abs=5 * d.sd / 20)


def test_draws_with_tiny_shapes():
    x = fd.Beta(0.001, 0.001).sample(1_000_000, rng=3)
    assert np.mean((x > 0.4) & (x < 0.6)) == pytest.approx(4.049e-4, abs=5 * 2e-5)
    assert np.mean(x < 0.5) == pytest.approx(0.5, abs=5 * 5e-4)


@pytest.mark.parametrize(
    "d",
    [
        fd.Beta(0.001, 0.001),
        fd.Gamma(0.001, 0.001),
        fd.InverseGamma(0.001, 0.001),
        fd.Weibull(0.001, 1),
        fd.StudentT(0.001),
        fd.Dirichlet([0.001] * 3),
        fd.BetaBinomial(5, 0.001, 0.001),
        fd.NegativeBinomial(1e30, 0.001),
        fd.LKJCholesky(3, 0.001),
        fd.MvStudentT(0.001, 0, np.eye(2)),
        fd.Poisson(1e30),
    ],
    ids=repr,
)
def test_extreme_draws_stay_in_the_support(d):
    assert_array_equal(d.contains(d.sample(2000, rng=4)), True)


def test_moments_that_do_not_exist():
    assert fd.Truncated(fd.Cauchy(0, 1), 0).mean == INF
    assert fd.Truncated(fd.StudentT(2), 0).mean == pytest.approx(2**0.5)
    assert fd.Truncated(fd.StudentT(2), 0).sd == INF


@pytest.mark.parametrize("d", [fd.StudentT(3), fd.Beta(30, 40), fd.Gamma(5, 1), fd.Poisson(2000)], ids=repr)
def test_quantiles_in_the_far_tail(d):
    x = d.ppf(1e-300)
    assert d.logcdf(x - 1e-9 * abs(x)) < np.log(1e-300) < d.logcdf(x + 1e-9 * abs(x))


@pytest.mark.parametrize("family", [fd.Normal, fd.Laplace, fd.Logistic, fd.Gumbel])
def test_a_standardised_value_that_overflows_has_no_density(family):
    assert family(0, 1e-200).logpdf([-1e200, 1e200]).tolist() == [-np.inf, -np.inf]


@pytest.mark.parametrize("side", [1, -1])
def test_a_slant_whose_square_overflows_gives_a_half_normal(side):
    d, x = fd.SkewNormal(0, 1, side * 1e200), np.array([-1, 0, 0.5, 3])
    below = stats.halfnorm.cdf(x) if side > 0 else stats.halfnorm.sf(x)
    assert_allclose(d.cdf(side * x), below, rtol=1e-12, atol=1e-199)
    assert_allclose([d.mean, d.sd], [side * stats.halfnorm.mean(), stats.halfnorm.std()])


@pytest.mark.parametrize("eta", [-1.0, 0.0, 2.0])
def test_ordered_logistic_is_smooth_where_eta_meets_a_cut(eta):
    @fm.model
    def ratings():
        d = fd.OrderedLogistic(fm.latent("eta", fd.Flat()), [-1, 0, 2])
        fm.observe("y", d, [0, 1, 2, 3])

    slope = np.sum(1 - 2 * special.expit(eta - np.array([-1, 0, 2])))
    assert ratings().grad(eta=eta)["eta"] == pytest.approx(slope, rel=1e-12)
