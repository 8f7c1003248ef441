import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy import stats
from support.distributions import ARRAYS, SCALARS, Rayleigh

import fermiac.distributions as fd
from fermiac.distributions.composite import Composite
from fermiac.distributions.family import Family
from fermiac.errors import FitWarning, ModelError

FITTED = [e for e in SCALARS + ARRAYS if isinstance(e(), Family) and not isinstance(e(), Composite)]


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
    "d", [fd.Normal([0, 3], 1), fd.Beta(0.5, 0.5), fd.HalfCauchy(1), fd.Poisson(3), Rayleigh(1)], ids=type
)
def test_plot_draws_the_density_over_the_bulk(d):
    ax = Figure().subplots()
    assert d.plot(ax) is ax
    assert len(ax.lines) == np.prod(d.shape)
    for i, line in enumerate(ax.lines):
        x, y = line.get_data()
        assert_allclose(y, d.pdf(x[:, None])[:, i])
        assert x[0] <= np.ravel(d.ppf(0.1))[i] < np.ravel(d.ppf(0.9))[i] <= x[-1]


@pytest.mark.parametrize("d", [fd.Flat(), fd.Dirichlet([1, 1]), fd.Normal(np.zeros(99), 1)], ids=repr)
def test_plot_refuses_what_has_no_curve(d):
    with pytest.raises(ModelError, match="plot"):
        d.plot(Figure().subplots())
