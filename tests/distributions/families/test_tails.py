"""Tail probabilities, with SciPy's special functions and without."""

import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fermiac as fm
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
