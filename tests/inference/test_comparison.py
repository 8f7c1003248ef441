import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import integrate, special, stats
from support.workflow import (
    SD,
    coin,
    grouped_data,
    grouped_fit,
    line,
    line_data,
    line_evidence,
    line_fit,
    normal,
)

import fermiac as fm
from fermiac.inference.workflow import psis

X, Y = line_data()


def assert_evidence(fit, exact, se=0.02):
    found = fit.evidence(rng=1)
    assert 0 < found.se < se
    assert abs(found.log - exact) < 4 * found.se


def test_the_evidence_of_a_coin():
    assert_evidence(fm.sample(coin(57, 100), rng=1), -np.log(101), 0.005)


def test_the_evidence_of_a_regression_with_and_without_gaps():
    assert_evidence(line_fit(), line_evidence(X, Y))
    assert_evidence(fm.sample(line(X, np.append(Y[:-3], [np.nan] * 3)), rng=1), line_evidence(X[:-3], Y[:-3]))


def test_the_evidence_of_a_conjugate_regression_with_unknown_noise():
    design = np.column_stack([np.ones(30), X, X**2])

    @fm.model
    def model():
        sigma = np.sqrt(fm.latent("variance", fm.InverseGamma(3, 2)))
        fm.observe("y", fm.Normal(design @ fm.latent("beta", fm.Normal(0, 2 * sigma), shape=3), sigma), Y)

    exact = stats.multivariate_t(shape=2 / 3 * (np.eye(30) + 4 * design @ design.T), df=6).logpdf(Y)
    assert_evidence(fm.sample(model(), rng=1), exact)


def test_the_evidence_of_a_hierarchy():
    group, y = grouped_data()
    same = np.equal.outer(group, group)

    def joint(tau):
        return stats.multivariate_normal(cov=25 + tau**2 * same + SD**2 * np.eye(35)).pdf(
            y
        ) * stats.halfnorm.pdf(tau, 0, 2)

    assert_evidence(grouped_fit(), np.log(integrate.quad(joint, 0, 12, epsabs=0)[0]))


def test_the_evidence_of_an_angle():
    @fm.model
    def model():
        fm.observe("y", fm.VonMises(fm.latent("mu", fm.VonMises(3, 1)), 4), -3.0)

    resultant = abs(np.exp(3j) + 4 * np.exp(-3j))
    assert_evidence(
        fm.sample(model(), rng=1), np.log(special.i0(resultant) / (2 * np.pi * special.i0(1) * special.i0(4)))
    )


def test_the_error_of_the_evidence_is_honest():
    found = [fm.sample(coin(2, 10), rng=seed).evidence(rng=seed) for seed in range(40)]
    assert 0.6 < np.sqrt(np.mean([((x.log + np.log(11)) / x.se) ** 2 for x in found])) < 1.5


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda: fm.latent("m", fm.Flat()), "improper"),
        (lambda: fm.latent("m", fm.Ordered(fm.Normal([0.0, 1.0], 1)))[0], "unnormalised"),
        (
            lambda: (m := fm.latent("m", fm.Normal()), fm.factor("f", -(m**2), prior=True))[0],
            "prior factor f",
        ),
        (lambda: fm.latent("m", fm.Poisson(3)), "m is discrete"),
    ],
)
@pytest.mark.filterwarnings("ignore::fermiac.FitWarning")
def test_no_evidence(prior, message):
    fit = fm.sample(fm.model(lambda: fm.observe("y", fm.Normal(prior(), 1), 2.0))(), 100, rng=1)
    with pytest.raises(fm.ModelError, match=message):
        fit.evidence()


def test_loo_matches_arviz_and_exact_refits():
    fit, found = line_fit(), line_fit().loo()
    efficiency = np.mean(np.hstack([array_stats.ess(fit[name], 0, 1, method="mean") for name in fit])) / 4000
    elpd, k, p = array_stats.loo(stats.norm.logpdf(Y, fit["mu"], SD), 0, 1, efficiency)
    np.testing.assert_allclose([found.pointwise, found.pareto_k], [elpd, k], rtol=1e-6)
    se = np.sqrt(elpd.size) * elpd.std()  # ArviZ's divisor is n or n - 1, by version
    np.testing.assert_allclose([found.elpd, found.se, found.p], [elpd.sum(), se, p.sum()])
    exact = [line_evidence(X, Y) - line_evidence(np.delete(X, i), np.delete(Y, i)) for i in range(30)]
    np.testing.assert_allclose(found.pointwise, exact, atol=0.03)


def assert_against_quadrature(fit, log_likelihood, log_prior, grid):
    """For one continuous latent, whose log likelihood is given by (grid point, observation)."""

    def total(terms):
        return special.logsumexp(terms.sum(1) + log_prior) + np.log(grid[1] - grid[0])

    whole = total(log_likelihood)
    exact = [whole - total(np.delete(log_likelihood, i, 1)) for i in range(log_likelihood.shape[1])]
    np.testing.assert_allclose(fit.loo().pointwise, exact, atol=0.04)
    assert_evidence(fit, whole)


def test_censored_and_missing_outcomes():
    lower = np.array([0.5, 2, np.nan, 1, 0.2, 1.5, 0.7, 0.1, 1.1])
    upper = np.array([0.5, np.inf, np.nan, 1.4, 0.2, np.inf, 0.7, 0.9, 1.1])
    model = fm.model(
        lambda: fm.observe("t", fm.Exponential(fm.latent("rate", fm.Gamma(6, 6))), lower, upper=upper)
    )
    rate, (a, b) = np.linspace(1e-3, 6, 3000)[:, None], np.delete([lower, upper], 2, 1)
    terms = np.log(np.where(a == b, rate * np.exp(-rate * a), np.exp(-rate * a) - np.exp(-rate * b)))
    assert_against_quadrature(
        fm.sample(model(), rng=1), terms, stats.gamma.logpdf(rate[:, 0], 6, scale=1 / 6), rate[:, 0]
    )


def test_labels_are_summed_out():
    @fm.model
    def model():
        z = fm.latent("z", fm.Bernoulli(fm.latent("p", fm.Beta(2, 2))), shape=30)
        fm.observe("y", fm.Normal(2 + 1.5 * z, 0.4), Y)

    p = np.linspace(1e-4, 1 - 1e-4, 3000)[:, None]
    terms = np.log((1 - p) * stats.norm.pdf(Y, 2, 0.4) + p * stats.norm.pdf(Y, 3.5, 0.4))
    assert_against_quadrature(fm.sample(model(), rng=1), terms, stats.beta.logpdf(p[:, 0], 2, 2), p[:, 0])


def test_partly_missing_vectors_keep_their_order():
    y, cov = Y.reshape(15, 2).copy(), np.array([[1, 0.5], [0.5, 1]])
    y[1, 0] = y[4, 1] = y[6] = np.nan
    model = fm.model(lambda: fm.observe("y", fm.MvNormal(fm.latent("m", fm.Normal(0, 5)), cov), y))
    m = np.linspace(0, 6, 2000)
    terms = [
        stats.multivariate_normal(cov=cov[seen][:, seen]).logpdf(row[seen] - m[:, None])
        for row in y
        if (seen := ~np.isnan(row)).any()
    ]
    assert_against_quadrature(fm.sample(model(), rng=1), np.transpose(terms), stats.norm.logpdf(m, 0, 5), m)


@pytest.mark.filterwarnings("ignore:The leave-one-out estimate")
def test_a_change_point_gives_tied_weights():
    y, rows = np.random.default_rng(0).normal(np.repeat([0, 1], 15)), np.arange(30)
    model = fm.model(
        lambda: fm.observe("y", fm.Normal(1.0 * (rows >= fm.latent("k", fm.DiscreteUniform(0, 29))), 1), y)
    )
    fit, terms = fm.sample(model(), rng=1), stats.norm.logpdf(y, rows >= rows[:, None])
    whole = special.logsumexp(terms.sum(1))
    exact = whole - special.logsumexp(terms.sum(1, keepdims=True) - terms, 0)
    np.testing.assert_allclose(fit.loo().pointwise, exact, atol=0.06)
    assert_evidence(fit, whole - np.log(30))


def test_an_influential_point_warns():
    with pytest.warns(fm.FitWarning, match="1 of 31 values of y"):
        assert line_fit().update(x=30.0, y=0.0, rng=1).loo().pareto_k.argmax() == 30


def test_several_observed_variables_need_a_name():
    @fm.model
    def model():
        m = fm.latent("m", fm.Normal(0, 5))
        fm.observe("y", fm.Normal(m, 1), Y.reshape(5, 6))
        fm.observe("constant", fm.Normal(0, 1), X)
        fm.observe("vector", fm.MvStudentT(4, m, np.eye(2)), X[:2])

    fit = fm.sample(model(), rng=1)
    assert fit.loo("y").pareto_k.shape == (5, 6)
    assert fit.loo("constant").elpd == pytest.approx(stats.norm.logpdf(X).sum())
    for name, message in (None, "from y, constant"), ("m", "name="), ("vector", "no independent parts"):
        with pytest.raises(fm.ModelError, match=message):
            fit.loo(name)


def test_compare_ranks_fits_to_the_same_data():
    flat = fm.sample(normal(Y), rng=1)
    table = fm.compare({"flat": flat, "line": line_fit()})
    difference = flat.loo().pointwise - line_fit().loo().pointwise
    assert list(table.index) == ["line", "flat"]
    np.testing.assert_allclose(table["elpd_diff"], [0, difference.sum()])
    np.testing.assert_allclose(
        table["se_diff"], [0, np.sqrt(30) * difference.std()], rtol=1 / 58
    )  # n or n - 1
    for other in Y[::-1], Y[1:], np.log(Y):
        with pytest.raises(fm.ModelError, match="different data"):
            fm.compare({"line": line_fit(), "other": fm.sample(normal(other), rng=1)})


@pytest.mark.filterwarnings("ignore::fermiac.FitWarning")
@pytest.mark.parametrize(
    ("make", "shape", "gaps", "blocks"),
    [
        (lambda mu: fm.Normal(mu, 1), (200,), 0, 40),
        (lambda mu: fm.Normal(mu, 1), (200,), 5, 39),
        (lambda mu: fm.Normal(mu.reshape(20, 10), 1), (20, 10), 0, 16),
        (lambda mu: fm.Mixture([0.5, 0.5], [fm.Normal(mu, 1), fm.Normal(0, 2)]), (200,), 0, 16),
    ],
)
def test_loo_by_blocks_of_rows_is_that_of_all_rows(make, shape, gaps, blocks, monkeypatch):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(200, 6)), np.append(np.full(gaps, np.nan), rng.normal(size=200 - gaps))
    model = fm.model(
        lambda: fm.observe("y", make(x @ fm.latent("beta", fm.Normal(0, 1), shape=6)), y.reshape(shape))
    )()
    fit, widths, left_out = fm.sample(model, 100, rng=1), [], psis.left_out
    whole = fit.loo()
    monkeypatch.setattr("fermiac.models.batch._HELD", 2000)
    monkeypatch.setattr(psis, "left_out", lambda x, e: widths.append(x.shape[1]) or left_out(x, e))
    np.testing.assert_allclose(fit.loo().pointwise, whole.pointwise, rtol=1e-9)
    assert 1 < len(widths) <= blocks and sum(widths) == 200 - gaps


@pytest.mark.parametrize(
    "estimate",
    [fm.Fit.loo, fm.Fit.evidence, fm.Fit.as_prior, lambda fit: fm.compare({"a": fit, "b": fit})],
)
def test_an_estimate_repeats_the_problems_of_its_fit_once(estimate):
    with pytest.warns(fm.FitWarning):
        fit = fm.sample(line(X, Y), 60, rng=1)
    with pytest.warns(fm.FitWarning) as caught:
        estimate(fit)
    (warning,) = (w for w in caught if "is not ok" in str(w.message))
    assert fit.problems[0] in str(warning.message)


TIMES = np.random.default_rng(0).exponential(3, 60)
ENDED, SEEN = TIMES < 2, np.minimum(TIMES, 2)


def fit_rate(likelihood, sd=3):
    """A fit in which `likelihood` declares the data, given a rate with a log-normal prior."""
    return fm.sample(fm.model(lambda: likelihood(fm.latent("rate", fm.LogNormal(0, sd))))(), rng=1)


def by_upper(rate):
    fm.observe("t", fm.Exponential(rate), SEEN, upper=np.where(ENDED, SEEN, np.inf))


def by_censored(rate):
    fm.observe("t", fm.Censored(fm.Exponential(rate), None, 2), SEEN)


def with_factor(rate, total=lambda rows: rows):
    fm.observe("t", fm.Exponential(rate), SEEN[ENDED])
    fm.factor("censored", total(fm.Exponential(rate).logsf(SEEN[~ENDED])))


EVENTS_FIRST = np.argsort(~ENDED, kind="stable")


@pytest.mark.parametrize(
    ("likelihood", "order"),
    [
        (with_factor, EVENTS_FIRST),
        (lambda rate: with_factor(rate, np.sum), EVENTS_FIRST),
        (lambda rate: fm.factor("t", ENDED * np.log(rate) - rate * SEEN), slice(None)),
        (lambda rate: fm.factor("t", -2 * np.sum(rate * SEEN - ENDED * np.log(rate)) / 2), slice(None)),
        (lambda rate: fm.factor("t", np.stack([ENDED * np.log(rate), -rate * SEEN], -1).sum()), slice(None)),
        (
            lambda rate: (fm.factor("t", ENDED * np.log(rate)), fm.factor("survival", -rate * SEEN)),
            slice(None),
        ),
        (
            lambda rate: (
                fm.observe("t", fm.Exponential(rate), SEEN),
                fm.factor("f", ~ENDED * -np.log(rate)),
            ),
            slice(None),
        ),
        (lambda rate: (by_upper(rate), fm.factor("no rows", np.sum(rate * SEEN[:0]))), slice(None)),
    ],
)
def test_factors_are_scored_by_row(likelihood, order):
    fit, rate = fit_rate(likelihood), np.linspace(1e-3, 2, 3000)[:, None]
    terms = (ENDED * np.log(rate) - rate * SEEN)[:, order]
    assert_against_quadrature(fit, terms, stats.lognorm.logpdf(rate[:, 0], 3), rate[:, 0])
    rate, scored = fit["rate"][..., None], fit.to_arviz()["log_likelihood"]
    assert list(scored) == ["t"]
    np.testing.assert_allclose(scored["t"], (ENDED * np.log(rate) - rate * SEEN)[..., order])


@pytest.mark.parametrize("name", [None, "t"])
def test_a_ranking_counts_the_rows_in_a_factor(name):
    fits = {sd: fit_rate(with_factor, sd) for sd in (0.05, 3)}
    assert list(fm.compare(fits, name).index) == [3, 0.05]
    for other in by_upper, lambda rate: fm.observe("t", fm.Exponential(rate), SEEN[ENDED]):
        with pytest.raises(fm.ModelError, match="different data"):
            fm.compare({"factor": fits[3], "other": fit_rate(other)}, name)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (lambda rate: fm.factor("f", -rate * SEEN.sum()), "f is one number"),
        (lambda rate: fm.factor("f", np.sum(-rate * SEEN) + 30 * np.log(rate)), "f is one number"),
        (lambda rate: fm.factor("f", -(np.diff(fm.latent("u", fm.Normal(), shape=4)) ** 2)), "prior=True"),
        (lambda rate: (fm.factor("f", -rate * SEEN), fm.observe("y", fm.Normal(rate), X)), "any of t, y"),
    ],
)
def test_a_factor_without_clear_rows_leaves_no_partial_score(extra, message):
    fit = fit_rate(lambda rate: (by_upper(rate), extra(rate)))
    with pytest.raises(fm.ModelError, match=message):
        fit.loo("t")
    with pytest.warns(fm.FitWarning, match=message):
        assert "log_likelihood" not in fit.to_arviz().children


def observing(make, *values, **options):
    return lambda rate: fm.observe("t", make(rate), *values, **options)


COUNTS, RAIN, FLOORED = np.floor(TIMES), np.where(ENDED, TIMES, 0), np.maximum(TIMES, 1)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (by_censored, by_upper),
        (
            observing(lambda rate: fm.Censored(fm.Exponential(rate), 1), FLOORED),
            observing(fm.Exponential, np.where(TIMES < 1, 0, TIMES), upper=FLOORED),
        ),
        (
            observing(lambda rate: fm.Geometric(-np.expm1(-rate)), COUNTS + 1),
            observing(fm.Exponential, COUNTS + 1e-9, upper=COUNTS + 1),
        ),
    ],
)
def test_one_likelihood_written_in_two_ways_compares_as_equal(first, second):
    table = fm.compare({"first": fit_rate(first), "second": fit_rate(second)})
    assert table["elpd_diff"].abs().max() < 0.2


def hurdle(rate):
    return fm.Hurdle(fm.Exponential(rate), 0.5)


def test_point_masses_at_the_same_values_compare():
    tobit = observing(lambda rate: fm.Censored(fm.Normal(0, 1 / rate), 0), RAIN)
    assert len(fm.compare({"hurdle": fit_rate(observing(hurdle, RAIN)), "tobit": fit_rate(tobit)})) == 2


@pytest.mark.parametrize(
    ("make", "values"),
    [
        (lambda rate: fm.Censored(fm.Exponential(rate), None, 2), SEEN),
        (fm.Poisson, COUNTS),
        (hurdle, RAIN),
        (lambda rate: fm.Mixture([0.5, 0.5], [hurdle(rate), hurdle(2 * rate)]), RAIN),
        (lambda rate: fm.Truncated(fm.ZeroInflated(fm.Exponential(rate), 0.5), None, 9), RAIN),
    ],
)
def test_a_probability_does_not_compare_with_a_density(make, values):
    fits = {"mass": fit_rate(observing(make, values)), "density": fit_rate(observing(fm.Exponential, values))}
    with pytest.raises(fm.ModelError, match="a probability and the other a density"):
        fm.compare(fits)


@pytest.mark.parametrize(
    "d",
    [
        fm.Markov(hurdle(1), lambda carry, x: (carry, hurdle(1 + x))),
        fm.HiddenMarkov([0.5, 0.5], np.full((2, 2), 0.5), hurdle([1, 2])),
    ],
)
def test_a_series_knows_its_point_masses(d):
    np.testing.assert_array_equal(d.has_atom_at(RAIN.reshape(3, 20)), ~ENDED.reshape(3, 20))
