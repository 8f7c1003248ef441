import tracemalloc

import numpy as np
import pandas as pd
import pytest
from support.moments import assert_moments
from support.workflow import SD, coin, grouped_fit, line_data, line_fit, line_posterior

import fermiac as fm
from fermiac.inference.fit import behind
from fermiac.inference.runs.outcome import Outcome
from fermiac.models.predictive import drawing

pytestmark = pytest.mark.filterwarnings("ignore::fermiac.FitWarning")
X, Y = line_data()
NEW = np.array([5.0, 6.0, 8.0])


def quick(model):
    return fm.sample(model, 100, chains=2, rng=1)


def regression(feature):
    @fm.model
    def model(x, y):
        a, b = fm.latent("a", fm.Normal(0, 5)), fm.latent("b", fm.Normal(0, 5))
        fm.observe("y", fm.Normal(a + b * feature(x), 1e-1), y)

    return model


def test_new_rows_have_the_exact_predictive_distribution():
    mean, cov = line_posterior(X, Y)
    design = np.column_stack([np.ones(3), NEW])
    predicted = line_fit().predict(x=NEW, rng=1)
    assert list(predicted) == ["a", "b", "mu", "y"]
    assert_moments(predicted["y"], design @ mean, np.sqrt(np.diag(design @ cov @ design.T) + SD**2))
    np.testing.assert_array_equal(predicted["a"], line_fit()["a"])
    np.testing.assert_allclose(predicted["mu"], predicted["a"][..., None] + predicted["b"][..., None] * NEW)


@pytest.mark.parametrize(
    ("arguments", "shape"),
    [
        ({}, (30,)),
        ({"x": X + 1}, (30,)),
        ({"x": 2.0}, (30,)),
        ({"x": 2.0, "y": None}, ()),
        ({"x": [2.0]}, (1,)),
        ({"x": pd.Series(NEW, [7, 1, 3])}, (3,)),
        ({"x": NEW, "y": NEW}, (3,)),
        ({"x": []}, (0,)),
    ],
)
def test_shapes(arguments, shape):
    assert line_fit().predict(**arguments, rng=1)["y"].shape == (4, 1000, *shape)


def test_draws_follow_the_seed_and_not_the_cores(monkeypatch):
    x, results = np.linspace(0, 1, 300), []
    for cores in (1, 3):
        monkeypatch.setattr(drawing, "available_cores", lambda cores=cores: cores)
        results.append(line_fit().predict(x=x, rng=1))
    np.testing.assert_array_equal(results[0]["y"], results[1]["y"])
    noise = results[0]["y"] - results[0]["mu"]
    assert len(np.unique(noise[..., 0])) == 4000  # no block repeats another's stream
    assert not np.array_equal(results[0]["y"], line_fit().predict(x=x, rng=2)["y"])


def test_extra_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(drawing, "available_cores", lambda: 2)
    fit = line_fit()
    tracemalloc.start()
    predicted = fit.predict(x=np.linspace(0, 1, 2000), rng=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - sum(x.nbytes for x in predicted.values()) < 32e6 < predicted["y"].nbytes


def test_old_outcomes_need_not_be_possible():
    heads = quick(coin(57, 100)).predict(flips=10, rng=1)["heads"]
    assert heads.shape == (2, 100) and heads.dtype == np.int64 and 4 < heads.mean() < 7


@pytest.mark.parametrize(
    "feature",
    [
        lambda x: x - np.mean(x),
        lambda x: x / np.max(x),
        lambda x: (x - np.mean(x)) / np.std(x),
        lambda x: x - np.min(x),
        lambda x: np.argsort(np.argsort(x)),
        lambda x: np.unique(np.round(x), return_inverse=True)[1],
    ],
)
@pytest.mark.parametrize("new", [NEW, X[::-1] + 5, [7.0], 7.0])
def test_statistics_of_the_rows_are_refused(feature, new):
    with pytest.raises(fm.ModelError, match=r"fm\.fixed"):
        quick(regression(feature)(X, Y)).predict(x=new)


def test_fixed_statistics_keep_their_fitted_values():
    fit = quick(regression(lambda x: x - fm.fixed("centre", x.mean()))(X, Y))
    expected = fit["a"][..., None] + fit["b"][..., None] * (NEW - X.mean())
    assert np.abs(fit.predict(x=NEW, rng=1)["y"] - expected).max() < 0.5


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("form", [pd.DataFrame, dict])
def test_tables_without_their_outcome(centred, form):
    @fm.model
    def model(table):
        x = table["x"] - centred * table["x"].mean()
        y = table["y"] if "y" in table else None  # noqa: SIM401
        fm.observe("y", fm.Normal(fm.latent("b", fm.Normal(0, 5)) * x, 1), y)

    fit = quick(model(form({"x": X, "y": Y})))
    if centred:
        with pytest.raises(fm.ModelError, match=r"fm\.fixed"):
            fit.predict(table=form({"x": NEW}))
    else:
        assert fit.predict(table=form({"x": NEW}))["y"].shape == (2, 100, 3)


@pytest.mark.parametrize(
    "column",
    [np.array, pd.Series, lambda x: pd.Series(x, dtype="category" if isinstance(x[0], str) else None)],
)
@pytest.mark.parametrize(
    "new",
    [
        {"kind": ["b", "a"], "x": [1, 2]},
        {"kind": "b", "x": 1, "y": None},
        {"kind": pd.Categorical(["b"]), "x": [1]},
    ],
)
def test_new_arguments_need_not_have_the_fitted_types(column, new):
    @fm.model
    def model(kind, x, y):
        codes = fm.groups("kind", kind)
        a = fm.latent("a", fm.Normal(0, 5), dims="kind")
        mu = fm.track("mu", a[codes] + (kind == "b") + x - fm.fixed("centre", x.mean()))
        fm.observe("y", fm.Normal(mu, 1), y)

    fit = quick(model(column(["a", "b"] * 15), column(X), column(Y)))
    first = fit.predict(**new)["mu"].reshape(2, 100, -1)[..., 0]
    np.testing.assert_allclose(first, fit["a"][..., 1] + 2 - X.mean())


def test_one_predictor_replaced_beside_others_and_a_count():
    @fm.model
    def model(n, x, w, y, scale=1.0):
        b = fm.latent("b", fm.Normal(0, 5 / x.std()), shape=2)
        mu = fm.track("mu", np.zeros(n) + b[0] * x + b[1] * w)
        fm.track("average", mu.mean())
        fm.observe("y", fm.Normal(mu, scale), y)

    fit = quick(model(30, X, X**2, Y))
    for w in np.zeros(30), 0, [0.0]:
        np.testing.assert_allclose(fit.predict(w=w)["average"], fit["b"][..., 0] * X.mean())
    assert fit.predict(n=3, x=NEW, w=NEW, scale=2.0)["y"].shape == (2, 100, 3)
    with pytest.raises(fm.ModelError, match="each argument that has rows"):
        fit.predict(x=NEW)
    with pytest.raises(fm.ModelError, match="no argument 'z'"):
        fit.predict(z=NEW)


def test_an_unseen_group_is_drawn_once_from_the_population():
    fit = grouped_fit()
    mean = fit.predict(group=["a", "h", "a", "z"], rng=1)["mean"]
    np.testing.assert_array_equal(mean[..., 0], mean[..., 2])
    np.testing.assert_array_equal(mean[..., 1], fit["alpha"][..., -1])
    z = (mean[..., [0, 3]] - fit["mu"][..., None]) / fit["tau"][..., None]
    assert_moments(np.dstack([z, z.sum(-1) / np.sqrt(2)]), 0, 1)


@pytest.mark.parametrize("by_hand", [False, True])
def test_an_unseen_group_needs_a_population(by_hand):
    @fm.model
    def model(group, y):
        group = fm.groups("group", group)
        z, tau = fm.latent("z", fm.Normal(0, 1), dims="group"), fm.latent("tau", fm.HalfNormal(1))
        fm.observe("y", fm.Normal(tau * z[group], 1) if by_hand else fm.Normal(z[group], tau), y)

    fit = quick(model(["a", "b", "c"] * 10, Y))
    if by_hand:
        assert fit.predict(group=["d", "a"])["z"].shape == (2, 100, 4)
    else:
        with pytest.raises(fm.ModelError, match=r"'d'.*no latent parent"):
            fit.predict(group=["d", "a"])


@pytest.mark.parametrize("centred", [False, True])
def test_a_predictor_for_each_group(centred):
    @fm.model
    def model(group, u, y):
        group = fm.groups("group", group)
        b = fm.latent("b", fm.Normal(0, 1))
        alpha = fm.latent("alpha", fm.Normal(b * (u - centred * u.mean()), 0.01), dims="group")
        fm.observe("y", fm.Normal(alpha[group], 1), y)

    fit = quick(model(["a", "b", "c"] * 10, [1.0, 2.0, 4.0], Y))
    if centred:
        with pytest.raises(fm.ModelError, match=r"fm\.fixed"):
            fit.predict(group=["d", "a"], u=[1.0, 2.0, 4.0, 9.0])
    else:
        alpha = fit.predict(group=["d", "a"], u=[1.0, 2.0, 4.0, 9.0], rng=1)["alpha"]
        np.testing.assert_allclose(alpha[..., 3], 9 * fit["b"], atol=0.05)


def kernel(x):
    return np.exp(-0.5 * np.subtract.outer(x, x) ** 2) + 0.1 * np.eye(len(x))


@fm.model
def latent_process(x, y):
    fm.observe("y", fm.Normal(fm.latent("f", fm.MvNormal(0, kernel(x))), 1), y)


@fm.model
def marginal_process(x, y):
    fm.observe("y", fm.MvNormal(fm.latent("m", fm.Normal(0, 5)), kernel(x)), y)


@fm.model
def row_effects(x, y):
    fm.observe("y", fm.Normal(x + fm.latent("e", fm.Normal(0, 1), shape=len(y)), 1), y)


@pytest.mark.parametrize("model", [latent_process, marginal_process, row_effects])
@pytest.mark.parametrize("new", [NEW, X[:8] + 1, [2.0]])
def test_what_runs_along_the_rows_is_refused(model, new):
    fit = quick(model(X[:8], Y[:8]))
    assert fit.predict(x=X[:8].copy())["y"].shape == (2, 100, 8)
    with pytest.raises(fm.ModelError, match=r"fit\.update\(x=new_x"):
        fit.predict(x=new)


def test_a_series_is_replicated_but_not_replaced():
    @fm.model
    def model(y):
        rho = fm.latent("rho", fm.Uniform(-1, 1))
        fm.observe("y", fm.Markov(fm.Normal(0, 5), lambda c, last: (c, fm.Normal(rho * last, 1))), y)

    fit = quick(model(Y))
    assert fit.predict()["y"].shape == fit.predict(y=None)["y"].shape == (2, 100, 30)
    with pytest.raises(fm.ModelError, match=r"fit\.update"):
        fit.predict(y=np.full(40, np.nan))


@fm.model
def chained(x, y):
    x = fm.observe("x", fm.Normal(fm.latent("m", fm.Normal(0, 5)), 1), x)
    fm.observe("y", fm.Normal(fm.track("seen", x), 0.5), y)


def test_later_code_sees_the_data_unless_they_are_none():
    fit = quick(chained(X, Y))
    np.testing.assert_array_equal(fit.predict()["seen"][1, 5], X)
    predicted = fit.predict(x=None, rng=1)
    np.testing.assert_array_equal(predicted["seen"], predicted["x"])


def test_later_code_sees_the_imputed_gaps():
    fit = quick(chained(np.where(np.arange(30) == 2, np.nan, X), Y))
    predicted = fit.predict(rng=1)
    np.testing.assert_array_equal(predicted["seen"], fit["x"])
    assert (predicted["x"] != fit["x"]).all()


def test_predictions_are_uncensored():
    @fm.model
    def model(x, y, upper):
        fm.observe("y", fm.Exponential(fm.latent("rate", fm.Gamma(2, 2)) * x), y, upper=upper)

    fit = quick(model(X, np.minimum(Y, 3), np.where(Y > 3, np.inf, Y)))
    assert fit.predict(x=NEW / 10, rng=1)["y"].max() > 3


def test_a_fit_without_a_model_says_so():
    plain = fm.sample(lambda x: -0.5 * x @ x, 50, init=np.zeros(2), rng=1)
    bare = fm.Fit(Outcome(behind(line_fit()).draws))
    for fit, message in (plain, "plain function"), (bare, r"fm\.load"):
        for method in fit.predict, fit.update, lambda fit=fit: fit.plot("prior"):
            with pytest.raises(fm.ModelError, match=message):
                method()
        assert set(fit.to_arviz().children) == {"posterior", "sample_stats"}
