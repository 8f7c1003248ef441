import warnings
from contextlib import suppress

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support.distributions import ARRAYS, SCALARS, Rayleigh

import fermiac.distributions as fd
from fermiac.distributions.composite import Composite
from fermiac.distributions.families.fields import Field
from fermiac.distributions.family import Family
from fermiac.errors import FitWarning, ModelError

UNFITTED = Composite, Field, fd.StateSpace
FITTED = [e for e in SCALARS + ARRAYS if isinstance(e(), Family) and not isinstance(e(), UNFITTED)]


@pytest.mark.parametrize("example", FITTED, ids=lambda example: example.name)
def test_no_nearby_member_is_more_likely_than_the_fit(example):
    truth, x = example(), example.draws(500, 1)
    known = {"n": truth.n} if example.name in ("Binomial", "BetaBinomial") else {}
    fitted = type(truth).fit(x, **known)
    best = fitted.logpdf(x).sum()
    assert type(fitted) is type(truth)
    assert -1e-9 <= best - truth.logpdf(x).sum() < 40
    for name, value in fitted.parameters.items():
        for factor in (0.999, 1.001):
            try:
                other = fitted.map_parameters(
                    lambda p, _, value=value, by=factor: p * by if p is value else p
                )
            except ModelError:
                continue
            assert other.logpdf(x).sum() <= best + 1e-9, name


def _cauchy(x, mu, sigma):
    return -mp.log1p(((x - mu) / sigma) ** 2) - mp.log(sigma)


#: The log density in mpmath, SciPy's fit as our arguments, and distributions of awkward samples.
WIDE = [fd.Normal(1e6, 1), fd.Normal(0, 1e-30), fd.StudentT(0.5, 3, 1e9)]
POSITIVE = [fd.Gamma(0.03, 1e20), fd.Gamma(2, 1), fd.Gamma(1e5, 1), fd.Normal(1e6, 1)]
SOLVED = {
    fd.Gamma: (
        lambda x, a, r: a * mp.log(r * x) - r * x - mp.loggamma(a),
        lambda x: np.array(stats.gamma.fit(x, floc=0))[::2] ** [1, -1],
        POSITIVE,
    ),
    fd.InverseGamma: (
        lambda x, a, s: a * mp.log(s / x) - s / x - mp.loggamma(a),
        lambda x: stats.invgamma.fit(x, floc=0)[::2],
        POSITIVE,
    ),
    fd.Weibull: (
        lambda x, a, s: mp.log(a) + a * mp.log(x / s) - (x / s) ** a,
        lambda x: stats.weibull_min.fit(x, floc=0)[::2],
        POSITIVE,
    ),
    fd.ChiSquared: (
        lambda x, nu: nu / 2 * mp.log(x / 2) - mp.loggamma(nu / 2),
        lambda x: stats.chi2.fit(x, floc=0, fscale=1)[:1],
        POSITIVE,
    ),
    fd.HalfCauchy: (lambda x, s: _cauchy(x, 0, s), lambda x: stats.halfcauchy.fit(x, floc=0)[1:], POSITIVE),
    fd.Beta: (
        lambda x, a, b: a * mp.log(x) + b * mp.log1p(-x) - mp.log(mp.beta(a, b)),
        lambda x: stats.beta.fit(x, floc=0, fscale=1)[:2],
        [fd.Beta(0.02, 0.05), fd.Beta(5, 2), fd.Beta(3e12, 1e12), fd.Beta(0.3, 1e20), fd.Beta(1e9, 2)],
    ),
    fd.Gumbel: (lambda x, m, s: (m - x) / s - mp.exp((m - x) / s) - mp.log(s), stats.gumbel_r.fit, WIDE),
    fd.Logistic: (lambda x, m, s: -mp.log(s * mp.cosh((x - m) / s / 2) ** 2), stats.logistic.fit, WIDE),
    fd.Cauchy: (_cauchy, stats.cauchy.fit, WIDE),
    fd.VonMises: (
        lambda x, m, k: k * mp.cos(x - m) - mp.log(mp.besseli(0, k)),
        lambda x: stats.vonmises.fit(x, fscale=1)[1::-1],
        [fd.VonMises(3.1, kappa) for kappa in (0, 3, 9000, 1e12)],
    ),
}


@pytest.mark.parametrize("size", [2, 40])
@pytest.mark.parametrize(
    ("family", "source"), [(family, d) for family, row in SOLVED.items() for d in row[2]], ids=repr
)
def test_fit_solves_the_score_equations_of_awkward_samples(family, source, size):
    log_p, theirs, _ = SOLVED[family]
    x = source.sample(size, rng=1)
    x[: size // 4] = x[0]
    ours = [*family.fit(x).parameters.values()]

    def total(*parameters):
        return mp.fsum(log_p(mp.mpf(value), *map(mp.mpf, parameters)) for value in x)

    with mp.workdps(60):
        for i, value in enumerate(ours):  # The score in units of its standard error.
            _, slope, curve = mp.diffs(
                lambda u, i=i, p=value: total(*ours[:i], p * (1 + u), *ours[i + 1 :]), 0, 2
            )
            assert abs(slope) <= 1e-8 * mp.sqrt(abs(curve)) + 1e-15 * abs(curve)
        with warnings.catch_warnings(action="ignore"), suppress(RuntimeError, ValueError):  # SciPy may fail
            assert not total(*family(*theirs(x)).parameters.values()) > total(*ours) + 1e-10


def test_fit_of_a_skew_normal_takes_an_infinite_slant_over_a_lower_peak():
    for seed in range(12):
        x = fd.SkewNormal(3, 2, -4).sample(20, rng=seed)
        limit = stats.halfnorm.logpdf(-x, *stats.halfnorm.fit(-x)).sum()
        with warnings.catch_warnings(record=True, action="always") as caught:
            d = fd.SkewNormal.fit(x)
        assert d.logpdf(x).sum() > limit - 1e-6
        assert any("half normal" in str(w.message) for w in caught) == (abs(d.alpha) == 1e12)


def test_fit_weighs_values_that_have_scales_of_their_own():
    x, sigma = np.array([1.0, 2, 9, 4]), np.array([1.0, 0.2, 30, 2])
    mean = np.average(x, weights=sigma**-2)
    assert_allclose(fd.Normal.fit(x, sigma=sigma).mu, mean, rtol=1e-6)
    assert_allclose(fd.LogNormal.fit(np.exp(x), sigma=sigma).mu, mean, rtol=1e-6)
    assert_allclose(fd.StudentT.fit(x, nu=1e9, sigma=sigma).mu, mean, rtol=1e-6)
    cov = sigma[:, None, None] ** 2 * np.eye(2)
    assert_allclose(fd.MvNormal.fit(np.c_[x, -x], cov=cov).mu, [mean, -mean], rtol=1e-6)
    assert fd.Laplace.fit(x, sigma=sigma).mu == 2


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_fit_in_closed_form_at_any_scale(scale):
    for family, x, expected in (fd.Normal, [1, 5], [3, 2]), (fd.Laplace, [9, 1, 5, 2], [3.5, 2.75]):
        assert_allclose([*family.fit(scale * np.array(x)).parameters.values()], scale * np.array(expected))


def test_fit_at_any_scale_and_with_known_parameters():
    x = stats.t(4).rvs(300, random_state=1)
    small, large = fd.StudentT.fit(x), fd.StudentT.fit(1e9 + 1e6 * x)
    assert_allclose(
        [large.nu, (large.mu - 1e9) / 1e6, large.sigma / 1e6], [small.nu, small.mu, small.sigma], 1e-5
    )
    held = fd.StudentT.fit(x, nu=3)
    assert_allclose([held.nu, held.mu, held.sigma], stats.t.fit(x, f0=3), atol=2e-4)
    assert fd.Normal.fit([3, 4], mu=0).sigma == pytest.approx(12.5**0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fd.Normal.fit([]), "finite values"),
        (lambda: fd.Normal.fit([1, np.nan]), "1 not finite"),
        (lambda: fd.Normal.fit([2, 2]), "too alike"),
        (lambda: fd.Normal.fit([1, 2], nu=3), "can hold only mu, sigma"),
        (lambda: fd.Gamma.fit([-1, 2, 3]), "-1.0 is outside the support"),
        (lambda: fd.Gamma.fit([0.1] * 3), "too alike"),
        (lambda: fd.Normal.fit([0.1] * 3), "too alike"),
        (lambda: fd.Beta.fit([0.5, 0.7, 1]), "1.0 is outside the support, or on its edge"),
        (lambda: fd.Beta.fit([0.5, 3, 7]), "7.0 is outside the support"),
        (lambda: fd.LogNormal.fit([0, 1, 2]), "0.0 is outside the support, or on its edge"),
        (lambda: type("Normal", (Rayleigh,), {}).fit([1, 2]), "fm.optimize"),
        (lambda: fd.Normal.fit([1, 2], sigma=[1, 2, 3]), "one for each of the 2 values"),
        (lambda: fd.Logistic.fit([1, -np.inf]), "1 not finite"),
        (lambda: fd.Truncated.fit([1, 2]), "fm.optimize"),
        (lambda: fd.Poisson.fit([1.5, 2]), "1.5 is outside the support"),
        (lambda: fd.Binomial.fit([1, 2]), "needs n="),
        (lambda: fd.Mixture.fit([1, 2]), "fm.optimize"),
    ],
)
def test_fit_explains_wrong_input(call, message):
    with pytest.raises(ModelError, match=message):
        call()


def test_fit_warns_when_the_likelihood_has_no_peak():
    with pytest.warns(FitWarning, match="no peak"):
        fd.Cauchy.fit([0, 0, 0, 0, 1])


@pytest.mark.parametrize(
    "d", [fd.Gamma(0.003, 1e-30), fd.Gumbel(0, 1e200), fd.Cauchy(0, 1e-200), fd.Weibull(0.02, 1)], ids=repr
)
def test_a_search_copes_with_values_whose_squares_or_ratios_are_out_of_range(d):
    x = d.sample(500, rng=1)
    assert type(d).fit(x).logpdf(x).sum() >= d.logpdf(x).sum()
