"""Outcomes that are known only to lie in an interval."""

import numpy as np
import pytest
from scipy import special, stats
from support.compiled import compile_function

import fermiac as fm
from fermiac.graph import gradient
from fermiac.models.joint.terms import log_joint

INF = np.inf


@fm.model
def censored(family, value, upper):
    fm.observe("y", family(fm.latent("a", fm.Flat())), value, upper=upper)


def check(family, value, upper, exact, a=0.3):
    """The value, compiled and not, and its slope, against a function of a."""
    model = censored(family, value, upper)
    density, node = log_joint(model.joint), model.trace.sites["a"].node
    compiled = compile_function([node], [density, *gradient(density, [node])])(a)
    slope = (exact(a + 1e-5) - exact(a - 1e-5)) / 2e-5
    for found in (model.logp(a=a), model.grad(a=a)["a"]), compiled:
        assert found[0] == pytest.approx(exact(a), rel=1e-10)
        assert found[1] == pytest.approx(slope, rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("shape", [(6,), (2, 3)])
def test_each_kind_of_outcome(shape):
    x = np.arange(6) / 5
    value, upper = np.array([[1, 0.5, -INF, -1, -INF, 2], [1, INF, 0.2, 0.4, INF, 3]])

    def exact(a):
        d = stats.norm(a * x, 2)
        return d.logpdf(1)[0] + np.log((d.cdf(upper) - d.cdf(value))[1:]).sum()

    check(lambda a: fm.Normal(a * x.reshape(shape), 2), value.reshape(shape), upper.reshape(shape), exact)


def test_counts_include_both_ends():
    def exact(a):
        p = stats.poisson(np.exp(a)).pmf(np.arange(60))
        return np.log(
            [p[2], p[3:].sum(), p[1:4].sum(), p[:2].sum(), p.sum(), p[1:3].sum(), p[1:].sum()]
        ).sum()

    value, upper = [2, 3, 1, -INF, 0, 0.5, 1], [2, INF, 3, 1, INF, 2.5, INF]
    check(lambda a: fm.Poisson(log_rate=a), value, upper, exact)


@pytest.mark.parametrize(("value", "upper"), [(40, INF), (-INF, -40), (40, 41), (-41, -40)])
def test_far_tails(value, upper):
    side = 1 if value > 0 else -1
    check(lambda a: fm.Normal(a, 1), value, upper, lambda a: special.log_ndtr(side * a - 40))


def test_ends_of_the_support():
    def exact(a):
        d = stats.weibull_min(np.exp(a), scale=2 + a)
        return d.logcdf(1.5) + np.log(d.cdf(3) - d.cdf(1)) + d.logsf(4)

    check(lambda a: fm.Weibull(np.exp(a), 2 + a), [0, 0, 1, 4], [INF, 1.5, 3, INF], exact)


def test_point_masses_at_an_end_count():
    check(
        lambda a: fm.Censored(fm.Normal(a, 1), 0, 2),
        [0, 2],
        [1, INF],
        lambda a: special.log_ndtr([1 - a, a - 2]).sum(),
    )


def test_gaps_among_censored_times():
    @fm.model
    def lifetimes(time, upper):
        fm.observe("time", fm.Exponential(fm.latent("rate", fm.Gamma(2, 1))), time, upper=upper)

    time = np.array([1.0, 2.5, np.nan, 0.5, 3.0, np.nan])
    fit = fm.sample(lifetimes(time, [1, INF, np.nan, 0.5, INF, INF]), rng=1)
    error = 5 * fit.summary()["mcse_mean"]
    assert abs(fit["rate"].mean() - 4 / 8) < error["rate"]  # Gamma(2 + 2 events, 1 + 7 years)
    assert stats.kstest((fit["time"][..., 2] * fit["rate"]).ravel(), "expon").pvalue > 1e-3
    np.testing.assert_array_equal(fit["time"][0, 0, [0, 1, 3, 4]], [1, 2.5, 0.5, 3])


@pytest.mark.parametrize(
    ("value", "upper", "message"),
    [
        ([1, 2], [1, 1], "upper of y is 1"),
        ([1, 2], [1, np.nan], "upper of y is nan"),
        ([1, 2], [1, 2, 3], "shape"),
    ],
)
def test_wrong_upper(value, upper, message):
    with pytest.raises(fm.ModelError, match=message):
        censored(lambda a: fm.Normal(a, 1), value, upper).logp(a=0)
