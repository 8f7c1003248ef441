"""Each quick way to a plain result against the general one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fermiac as fm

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
    for method in d.logcdf, d.logsf:
        assert_allclose(method(np.tile(x, 3))[: len(x)], method(x), rtol=1e-9)


@pytest.mark.parametrize(
    "d", [fm.SkewNormal(1, 2, [[-300], [0], [4]]), fm.VonMises(3, 0), fm.VonMises(3, 900)]
)
def test_quantiles_by_newton_invert_the_cdf(d):
    q = np.r_[1e-4, np.linspace(0.003, 0.997, 30), 1 - 1e-4]
    assert_allclose(np.exp(d.logcdf(d.ppf(q))) / q, 1, rtol=1e-10)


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
