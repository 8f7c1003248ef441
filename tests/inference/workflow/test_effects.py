"""Expected values and effects, against formulas in the draws."""

import functools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from support.workflow import grouped_fit, line, line_data, line_fit

import fermiac as fm

pytestmark = pytest.mark.filterwarnings("ignore::fermiac.FitWarning")


def table(count):
    rng = np.random.default_rng(0)
    x, f = rng.normal(1, 1, count), rng.choice(["low", "mid", "top"], count)
    y = rng.random(count) < special.expit(x * np.where(f == "top", 1.5, 0.3) - 1)
    columns = {"x": x, "f": f, "k": rng.integers(1, 4, count), "w": rng.uniform(0, 2, count), "y": 1 * y}
    return pd.DataFrame(columns, np.arange(count)[::-1] + 7)


@fm.model
def logistic(data):
    f = fm.groups("f", data["f"], levels=["mid", "low", "top"])
    a, b = (fm.latent(name, fm.Normal(0, 2), dims="f") for name in "ab")
    c = fm.latent("c", fm.Normal(0, 1)) * np.asarray(data["k"] == 2)
    fm.observe("y", fm.Bernoulli(logit=a[f] + b[f] * np.asarray(data["x"]) + c), data["y"], weights=data["w"])


@functools.cache
def logistic_fit(count=200, kind="frame"):
    data = table(count)
    data = {name: x.to_numpy() for name, x in data.items()} if kind == "dict" else data
    return fm.sample(logistic(data), 250, rng=1)


def chances(fit, data):
    """The probability in each row, and its slope."""
    f = pd.Index(fit.coords["f"]).get_indexer(data["f"])
    a, b = fit["a"][..., f], fit["b"][..., f]
    p = special.expit(a + b * data["x"].to_numpy() + fit["c"][..., None] * (data["k"] == 2).to_numpy())
    return p, b * p * (1 - p)


def average(values, data, rows=True):
    return np.average(values, -1, data["w"] * rows)


def assert_summarises(row, draws):
    found = row[["mean", "sd", "q5", "q95"]].tolist()
    assert found == pytest.approx([draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.05, 0.95])], 1e-6)


def quick(model):
    return fm.sample(model, 100, chains=2, rng=1)


def test_a_row_of_the_summary_by_name():
    fit = grouped_fit()
    assert np.array_equal(fit["alpha[c]"], fit["alpha"][..., 1]) and not fit["alpha[c]"].flags.writeable
    assert [fit[row].mean() for row in fit.summary().index] == pytest.approx(fit.summary()["mean"].tolist())
    with pytest.raises(KeyError, match=r"nearest are alpha\[c\]"):
        fit["alpha[cc]"]


def test_a_summary_of_chosen_variables_with_another_interval():
    fit = grouped_fit()
    found = fit.summary(["tau", "alpha[c]"], interval=0.95)
    assert list(found.index) == ["tau", "alpha[c]"] and list(found)[2:5] == ["q2.5", "q50", "q97.5"]
    assert found.loc["tau"].iloc[2:5].tolist() == pytest.approx(np.quantile(fit["tau"], [0.025, 0.5, 0.975]))
    assert fit.summary("alpha").equals(fit.summary().filter(like="alpha", axis=0))
    with pytest.raises(fm.ModelError, match="no variable 'beta'"):
        fit.summary(["beta"])
    with pytest.raises(fm.ModelError, match="between 0 and 1"):
        fit.summary(interval=95)


def test_predictions_from_fewer_draws():
    new = line_fit().predict(x=[1.0, 2.0], draws=3)
    assert new["y"].shape == (4, 3, 2) and np.array_equal(new["a"], line_fit()["a"][:, [0, 499, 999]])
    for draws in 0, 1001, 2.5:
        with pytest.raises(fm.ModelError, match="draws"):
            line_fit().predict(draws=draws)


def test_an_argument_wins_over_an_option():
    @fm.model
    def model(draws, without, y):
        fm.observe("y", fm.Normal(fm.latent("m", fm.Normal()) + draws + without, 1), y)

    fit = quick(model(0, 0, 1.0))
    assert fit.expected(draws=5, without=2)["y"] == pytest.approx(fit["m"] + 7)
    assert fit.predict(draws=5)["y"].shape == (2, 100)


def test_a_new_person_comes_from_the_prior_on_request():
    @fm.model
    def rasch(person, item, y):
        person, item = fm.groups("person", person), fm.groups("item", item)
        skill, ease = (
            fm.latent("skill", fm.Normal(), dims="person"),
            fm.latent("ease", fm.Normal(), dims="item"),
        )
        fm.observe("y", fm.Bernoulli(logit=skill[person] + ease[item]), y)

    fit = fm.sample(rasch(list("aabbcc"), list("pqpqpq"), [1, 0, 1, 1, 1, 0]), rng=1)
    new = {"person": ["z", "z"], "item": ["p", "q"]}
    with pytest.raises(fm.ModelError, match="from_prior='person'"):
        fit.predict(**new)
    with pytest.raises(fm.ModelError, match="from_prior='item'"):
        fit.predict(person=["z"], item=["r"], from_prior="person")
    means = fit.expected(**new, from_prior="person", rng=1)
    assert stats.kstest(means["skill"][..., 3].ravel(), "norm").pvalue > 0.001
    assert means["y"] == pytest.approx(special.expit(means["skill"][..., 3:] + fit["ease"]))
    assert fit.predict(**new, from_prior=["person"], rng=1)["y"].mean() == pytest.approx(
        means["y"].mean(), abs=0.03
    )


def test_expected_values_on_old_and_new_rows():
    fit, data = logistic_fit(), table(200)
    assert fit.expected()["y"] == pytest.approx(chances(fit, data)[0])
    assert fit.expected(data=data[:3])["y"] == pytest.approx(chances(fit, data[:3])[0])


@pytest.mark.parametrize(
    ("d", "mean"),
    [
        (lambda m: fm.LogNormal(m, 0.5), lambda m: np.exp(m + 0.125)),
        (lambda m: fm.ZeroInflated(fm.Poisson(np.exp(m)), 0.25), lambda m: 0.75 * np.exp(m)),
        (
            lambda m: fm.Hurdle(fm.Poisson(np.exp(m)), 0.25),
            lambda m: 0.75 * np.exp(m) / -np.expm1(-np.exp(m)),
        ),
        (
            lambda m: fm.Truncated(fm.Normal(m, 1), 0, None),
            lambda m: m + stats.norm.pdf(m) / stats.norm.cdf(m),
        ),
        (lambda m: fm.StudentT(0.9, m, 1), lambda m: m),
        (
            lambda m: fm.Categorical(logit=m * np.array([0, 1])),
            lambda m: special.expit(np.stack([-m, m], -1)),
        ),
    ],
)
def test_the_mean_of_each_kind_of_outcome(d, mean):
    fit = quick(fm.model(lambda: fm.observe("y", d(fm.latent("m", fm.Normal())), [1, 1]))())
    assert fit.expected()["y"][:, :, 1] == pytest.approx(mean(fit["m"]))


def test_an_invalid_parameter_has_no_mean():
    fit = quick(fm.model(lambda x: fm.observe("y", fm.Poisson(fm.latent("m", fm.HalfNormal()) * x), 1))(1.0))
    with pytest.raises(fm.ModelError, match="invalid"):
        fit.expected(x=-1.0)


def test_a_typical_group_is_at_the_centre_of_its_population():
    fit = grouped_fit()
    means = fit.expected(group=["b", "unseen"], without=["group"])
    assert means["y"] == pytest.approx(np.stack([fit["mu"]] * 2, -1)) and (means["mean"] == means["y"]).all()
    assert fit.expected(group=["b"])["y"][..., 0] == pytest.approx(fit["alpha[b]"])
    with pytest.raises(fm.ModelError, match="choose from group"):
        fit.expected(without="alpha")


@pytest.mark.parametrize("nested", [False, True])
def test_a_typical_group_needs_no_label_unless_the_centre_depends_on_it(nested):
    @fm.model
    def model(g, x, y):
        g = fm.groups("g", g)
        centre = fm.latent("mu", fm.Normal()) * (np.array([1, 2]) if nested else 1)
        fm.observe("y", fm.Normal(fm.latent("u", fm.Normal(centre, 1), dims="g")[g] + np.asarray(x), 1), y)

    fit = quick(model(list("abab"), np.arange(4.0), np.ones(4)))
    if nested:
        with pytest.raises(fm.ModelError, match="pass it for the new rows"):
            fit.expected(x=[5.0, 6.0], without="g")
    else:
        assert fit.expected(x=[5.0, 6.0], without="g")["y"] == pytest.approx(fit["mu"][..., None] + [5, 6])
        new = table(3).drop(columns="f").assign(k=1)
        assert logistic_fit().expected(data=new, without="f")["y"] == pytest.approx(0.5)


@pytest.mark.parametrize("kind", ["frame", "dict"])
def test_slopes_and_contrasts_are_averages_over_the_rows(kind):
    fit, data = logistic_fit(200, kind), table(200)
    slopes = chances(fit, data)[1]
    assert list(fit.effect("x")) == list(fit.summary())
    assert_summarises(fit.effect("x").loc["x"], average(slopes, data))
    by_level = fit.effect("x", by="f")
    assert list(by_level.index) == ["mid", "low", "top"]
    assert_summarises(by_level.loc["top"], average(slopes, data, data["f"] == "top"))
    change = chances(fit, data.assign(f="top"))[0] - chances(fit, data.assign(f="mid"))[0]
    assert list(fit.effect("f").index) == ["low", "top"]
    assert_summarises(fit.effect("f").loc["top"], average(change, data))
    assert_summarises(fit.effect("f", by="k").loc["top", 2], average(change, data, data["k"] == 2))


def test_numbers_that_the_model_reads_as_labels_are_contrasted():
    fit, data = logistic_fit(), table(200)
    change = chances(fit, data.assign(k=2))[0] - chances(fit, data.assign(k=1))[0]
    assert_summarises(fit.effect("k").loc[2], average(change, data))


@pytest.mark.parametrize(
    ("x", "f", "slope"),
    [
        (np.arange(20), lambda x: x**2, lambda x: 2 * x),
        (1e9 + np.arange(20.0), lambda x: x - 1e9, np.ones_like),
        (np.logspace(-4, 2, 20), np.log, np.reciprocal),
    ],
)
def test_a_slope_at_any_scale(x, f, slope):
    fit = quick(
        fm.model(lambda x: fm.observe("y", fm.Normal(fm.latent("b", fm.Normal()) * f(x), 1), f(x)))(x)
    )
    assert_summarises(fit.effect("x").iloc[0], fit["b"] * slope(x).mean())


def test_an_effect_flows_through_a_mediator():
    @fm.model
    def model(x, m, y):
        a, b = fm.latent("a", fm.Normal()), fm.latent("b", fm.Normal())
        fm.observe("y", fm.Normal(b * fm.observe("m", fm.Normal(a * x, 1), m), 1), y)

    x, m = line_data()
    fit = quick(model(x, m, 2 * m))
    assert_summarises(fit.effect("x", name="y").iloc[0], fit["a"] * fit["b"])
    with pytest.raises(fm.ModelError, match="name=, from m, y"):
        fit.effect("x")


def test_effects_that_cannot_be_had_say_why():
    for x, by, message in [("xx", None, "try x"), ("w", None, "no slope in w"), ("f", "x", "measurements")]:
        with pytest.raises(fm.ModelError, match=message):
            logistic_fit().effect(x, by)
    centred = fm.model(lambda x, y: line.function(x - x.mean(), y))
    with pytest.raises(fm.ModelError, match=r"fm\.fixed"):
        quick(centred(*line_data())).effect("x")


def test_an_effect_holds_no_table_of_draws_by_rows():
    x, y = line_data(20_000)
    model = fm.model(lambda x: fm.observe("y", fm.LogNormal(fm.latent("b", fm.Normal()) * x, 1), np.exp(y)))
    fit = fm.sample(model(x), rng=1)
    fit.effect("x")  # which compiles
    tracemalloc.start()
    fit.effect("x")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * 8 * 4000 * len(x)


@pytest.mark.parametrize(("count", "tolerance"), [(200, 1e-9), (3000, 1e-3)])
def test_the_plot_shows_the_average_at_each_point(count, tolerance):
    fit, data = logistic_fit(count), table(count)
    curves = [x for x in fit.plot("effect", "x", by="f").axes[0].lines if x.get_linestyle() == "-"]
    assert [x.get_label() for x in curves] == ["f = mid", "low", "top"]
    for x, y in curves[2].get_xydata()[[0, 20, -1]]:
        exact = average(chances(fit, data.assign(x=x))[0], data, data["f"] == "top").mean()
        assert y == pytest.approx(exact, abs=tolerance)
    ticks = fit.plot("effect", "f").axes[0].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["mid", "low", "top"]


def test_the_plot_of_a_series_keeps_its_rows_in_place():
    x, y = line_data()
    model = fm.model(lambda x: fm.observe("y", fm.Normal(fm.latent("b", fm.Normal()) * np.cumsum(x), 1), y))
    fit = quick(model(x))
    x, y = fit.plot("effect", "x").axes[0].lines[-1].get_data()
    assert y == pytest.approx(fit["b"].mean() * x * 15.5)


def test_the_effect_of_labels_in_a_polars_frame():
    @fm.model
    def model(data):
        f = fm.groups("f", data["f"])
        fm.observe("y", fm.Normal(fm.latent("a", fm.Normal(), dims="f")[f], 1), np.asarray(data["x"]))

    fit = quick(model(pytest.importorskip("polars").DataFrame(table(30).to_dict("list"))))
    assert_summarises(fit.effect("f").loc["top"], fit["a[top]"] - fit["a[low]"])
    assert fit.plot("effect", "f").axes[0].lines[-1].get_ydata() == pytest.approx(fit["a"].mean((0, 1)))


def test_the_report_of_a_formula_shows_each_effect(tmp_path):
    quick(fm.regression("y ~ x + f + (1 | k)", table(60), family="bernoulli")).report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text()
    assert [f"Effect of {name}" in page for name in "xfk"] == [True, True, False] and "Left out" not in page


def test_a_number_of_trials_has_no_slope():
    data = {"n": np.arange(5, 25), "k": np.arange(20) // 2}
    fit = fm.sample(fm.regression("k ~ 1", data, family="binomial", trials="n"), draws=50, rng=1)
    with pytest.raises(fm.ModelError, match=r"k has no slope in n, .* compare fit\.expected"):
        fit.effect("n")
