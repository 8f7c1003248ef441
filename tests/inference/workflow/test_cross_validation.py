"""The remedies for a high Pareto k, against leaving each row out by brute force or by formula."""

import functools
import pickle
import warnings

import numpy as np
import pytest
from scipy import special, stats
from support.workflow import PRIOR_SD, SD, line, line_data, line_fit

import fermiac as fm
from fermiac.results.stacking import stacking_weights

pytestmark = pytest.mark.filterwarnings("error::fermiac.FitWarning")
X, Y = line_data()


def given_others(cov, y, groups=None):
    """The log density of each entry of a normal vector, given those in other groups."""
    groups, scores = np.arange(len(y)) if groups is None else np.asarray(groups), []
    for i, group in enumerate(groups):
        rest = groups != group
        slopes = np.linalg.solve(cov[np.ix_(rest, rest)], cov[rest, i])
        scores.append(stats.norm.logpdf(y[i], slopes @ y[rest], np.sqrt(cov[i, i] - slopes @ cov[rest, i])))
    return np.array(scores)


def line_cov(x):
    return PRIOR_SD**2 * (1 + np.outer(x, x)) + SD**2 * np.eye(len(x))


def log_mean(log_p):
    return special.logsumexp(log_p) - np.log(log_p.size)


def test_refits_match_brute_force_at_outliers():
    @fm.model
    def model(x, y):
        a, b = fm.latent("a", fm.Normal(0, 3)), fm.latent("b", fm.Normal(0, 3))
        fm.observe("y", fm.Normal(a + b * x, fm.latent("sigma", fm.HalfNormal(2))), y)

    x, y = np.append(X[:12], [10, 2]), np.append(Y[:12], [5, np.nan])
    fit = fm.sample(model(x, y), rng=1)
    with pytest.warns(fm.FitWarning, match=r"refit=True"):
        assert fit.loo().pareto_k[12] > 0.7
    exact = []
    for i, other in fm.sample_many(
        [model(np.delete(x, i), np.delete(y, i)) for i in range(13)], rng=2
    ).items():
        exact.append(log_mean(stats.norm.logpdf(y[i], other["a"] + other["b"] * x[i], other["sigma"])))
    found = fit.loo(refit=True)
    assert found.pointwise == pytest.approx(exact, abs=0.25) and found.pareto_k.max() < 0.7
    assert found.elpd == pytest.approx(found.pointwise.sum())


@pytest.mark.parametrize("outlier", [2.5, -1, -5])
def test_refits_are_right_for_an_outlier_beyond_all_their_draws(outlier):
    x, y = np.append(X[:12], 8), np.append(Y[:12], outlier)
    found = fm.sample(line(x, y), rng=1).loo(refit=True)
    assert found.pointwise == pytest.approx(given_others(line_cov(x), y), abs=0.5)


def test_an_entry_of_a_normal_vector_is_refitted_or_said_to_be_rough():
    @fm.model
    def model(x, y):
        a, b = fm.latent("a", fm.Normal(0, PRIOR_SD)), fm.latent("b", fm.Normal(0, PRIOR_SD))
        fm.observe("y", fm.MvNormal(a + b * x, SD**2 * np.eye(13)), y)

    x, y = np.append(X[:12], 8), np.append(Y[:12], 2.5)
    found = fm.sample(model(x, y), rng=1).loo(refit=True)
    assert found.pareto_k[12] == 0 and found.pointwise == pytest.approx(given_others(line_cov(x), y), abs=0.3)
    with pytest.warns(fm.FitWarning, match="rough"):
        fm.sample(model(x, np.append(Y[:12], -5)), rng=1).loo(refit=True)


def test_a_refit_forgets_a_row_that_bounds_a_latent():
    @fm.model
    def model():
        fm.observe("y", fm.Uniform(0, fm.latent("top", fm.Pareto(2, 0.5))), [1.0, 1.5])

    # Without the other row y, the posterior is Pareto(3, y).
    exact = np.log([3 * 1.5**3 / (4 * 1.5**4), 3 / (4 * 1.5**4)])
    assert fm.sample(model(), rng=1).kfold(2).pointwise == pytest.approx(exact, abs=0.12)


@pytest.mark.parametrize("centred", [True, False])
@pytest.mark.parametrize("noise", [0.02, 1.0])
def test_a_latent_for_each_row_is_integrated_out(centred, noise):
    @fm.model
    def model(x, y):
        mu = fm.latent("a", fm.Normal(0, PRIOR_SD)) + fm.latent("b", fm.Normal(0, PRIOR_SD)) * x
        own = fm.latent("z", fm.Normal(mu, 3)) if centred else mu + 3 * fm.latent("z", fm.Normal(), len(x))
        fm.observe("y", fm.Normal(own, noise), y)

    y = np.where(np.arange(30) == 4, np.nan, 4 * Y)
    seen = ~np.isnan(y)
    exact = given_others(line_cov(X[seen]) + (9 + noise**2 - SD**2) * np.eye(29), y[seen])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "This fit|.* should not be trusted")
        fit = fm.sample(model(X, y), rng=1)
        assert fit.loo().pointwise == pytest.approx(exact, abs=0.1)
        assert fit.kfold(by=X > 2.5).pointwise == pytest.approx(
            given_others(line_cov(X[seen]) + (9 + noise**2 - SD**2) * np.eye(29), y[seen], X[seen] > 2.5),
            abs=0.2,
        )


def test_refits_match_brute_force_with_a_latent_for_each_row():
    @fm.model
    def model(x, y):
        mu = fm.latent("a", fm.Normal(0, 3)) + fm.latent("b", fm.Normal(0, 1)) * x
        rate = fm.latent("rate", fm.LogNormal(mu, fm.latent("tau", fm.LogNormal(-0.5, 0.3))))
        fm.observe("y", fm.Poisson(rate), y)

    x, y = np.append(np.linspace(-1, 1, 9), 12), np.array([9, 31, 14, 55, 20, 12, 70, 38, 44, 20])
    found, exact = fm.sample(model(x, y), rng=1).loo(refit=True), []
    logs = np.linspace(0, 6, 400)[:, None, None]
    for i, fit in fm.sample_many([model(np.delete(x, i), np.delete(y, i)) for i in range(10)], rng=2).items():
        log_p = stats.norm.logpdf(logs, fit["a"] + fit["b"] * x[i], fit["tau"])
        exact.append(log_mean(log_p + stats.poisson.logpmf(y[i], np.exp(logs))) + np.log(6 * 400 / 399))
    assert found.pareto_k[9] == 0  # it was refitted
    assert found.pointwise == pytest.approx(exact, abs=0.25)


@pytest.mark.parametrize("gap", [False, True])
def test_the_entries_of_one_normal_vector_are_left_out(gap):
    kernel = np.exp(-(np.subtract.outer(X, X) ** 2)) + SD**2 * np.eye(30)
    y = np.where((np.arange(30) == 3) & gap, np.nan, Y)
    fit = fm.sample(
        fm.model(lambda: fm.observe("y", fm.MvNormal(fm.latent("m", fm.Normal(0, 3)), kernel), y))(), rng=1
    )
    seen, thirds = ~np.isnan(y), np.arange(30) % 3
    cov = (kernel + 9)[np.ix_(seen, seen)]
    assert fit.loo().pointwise == pytest.approx(given_others(cov, y[seen]), abs=0.03)
    assert fit.kfold(by=thirds).pointwise == pytest.approx(given_others(cov, y[seen], thirds[seen]), abs=0.05)
    assert len(fm.compare({"process": fit, "line": fm.sample(line(X, y), rng=1)})) == 2


@functools.cache
def groups_fit():
    @fm.model
    def model(data):
        g = fm.groups("g", data["g"])
        alpha = fm.latent("alpha", fm.Normal(fm.latent("mu", fm.Normal(0, 3)), 1), dims="g")
        fm.observe("y", fm.Normal(alpha[g], SD), data["y"])

    return fm.sample(model({"g": np.repeat(list("abcde"), 6), "y": Y}), rng=1)


def test_kfold_by_groups_predicts_new_groups():
    g = np.arange(30) // 6
    found = groups_fit().kfold(10, by="g")
    exact = given_others(9 + np.equal.outer(g, g) + SD**2 * np.eye(30), Y, g)
    assert found.pointwise == pytest.approx(exact, abs=0.12)
    with pytest.raises(fm.ModelError, match="different groups"):
        fm.compare({"groups": found, "rows": line_fit()})


def test_kfold_with_a_fold_for_each_row_is_leave_one_out():
    fit = fm.sample(line(X[:8], Y[:8]), rng=1)
    found = fit.kfold(8)
    assert found.pointwise == pytest.approx(given_others(line_cov(X[:8]), Y[:8]), abs=0.1)
    fitted = sum(map(log_mean, stats.norm.logpdf(Y[:8], fit["mu"], SD).T))
    assert found.p == pytest.approx(fitted - found.elpd)


def test_held_out_rows_learn_nothing_of_their_label_from_each_other():
    g, y = np.repeat([0, 1, 2], 4), np.repeat([3.0, 0.0, 3.0], 4)

    @fm.model
    def model(g):
        fm.observe("y", fm.Normal(3.0 * fm.latent("z", fm.Bernoulli(0.5), 3)[g], 1), y)

    exact = np.log(stats.norm.pdf([0, 3]).mean())
    assert fm.sample(model(g), rng=1).kfold(by="g").pointwise == pytest.approx(exact, abs=0.06)


def test_a_model_with_held_out_rows_reaches_a_worker():
    from fermiac.models.predictive.held_out import held_out, left_out

    part = held_out(line(X, Y), left_out(line(X, Y), None), [0, 1])
    assert pickle.loads(pickle.dumps(part)).logp(a=1, b=1) == pytest.approx(line(X[2:], Y[2:]).logp(a=1, b=1))


def test_folds_that_cannot_be_made_say_why():
    for options, message in [
        ({"folds": 1}, "at least 2"),
        ({"by": "h"}, "no argument or column 'h'"),
        ({"by": [1, 2]}, "30 rows"),
        ({"by": np.zeros(30)}, "two groups"),
    ]:
        with pytest.raises(fm.ModelError, match=message):
            groups_fit().kfold(**options)
    model = fm.model(lambda: fm.factor("f", fm.Normal(fm.latent("m", fm.Normal()), 1).logpdf(Y)))
    with pytest.raises(fm.ModelError, match="factor f cannot be held out"):
        fm.sample(model(), rng=1).kfold()


def test_compare_takes_results_and_gives_stacking_weights():
    table = fm.compare(
        {"groups": groups_fit().kfold(5), "line": pickle.loads(pickle.dumps(line_fit().loo()))}
    )
    assert list(table.index) == ["line", "groups"] and table["weight"].sum() == pytest.approx(1)
    assert table["weight"]["line"] > 0.8
    with pytest.raises(fm.ModelError, match="different data"):
        fm.compare({"a": line_fit().loo(), "b": fm.sample(line(X, Y + 0.1), rng=1).loo()})


def test_stacking_finds_the_best_mixture():
    first = np.arange(100) < 30
    apart = [np.where(first, -1000, -np.inf), np.where(first, -np.inf, -900), np.full(100, -1100)]
    assert stacking_weights(apart) == pytest.approx([0.3, 0.7, 0], abs=1e-6)
    scores = np.random.default_rng(0).normal([[0], [0.2], [0], [-3]], 1, (4, 500))
    weights = stacking_weights(scores)
    slopes = (np.exp(scores) / (weights @ np.exp(scores))).mean(1)  # 1 wherever a weight is free to move
    assert slopes[:3] == pytest.approx(1, abs=1e-6) and slopes[3] < 1 and weights[3] == 0
