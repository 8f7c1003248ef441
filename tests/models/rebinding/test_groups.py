"""Labels, new groups and their order, when a fit is carried to other data."""

import datetime

import numpy as np
import pandas as pd
import pytest

import fermiac as fm
from fermiac.inference.fit import behind

pytestmark = pytest.mark.filterwarnings("ignore::fermiac.FitWarning")
CODE = np.repeat(np.arange(1, 6), 3)
DAYS = pd.to_datetime([f"2020-01-0{day}" for day in CODE])


def quick(model):
    return fm.sample(model, 100, chains=2, rng=1)


def effects(mean=0.0):
    return fm.latent("a", fm.Normal(mean, fm.latent("tau", fm.HalfNormal(5))), dims="g")


@fm.model
def levels(g, y, order=None):
    g = fm.groups("g", g, order)
    fm.observe("y", fm.Normal(fm.track("mu", effects()[g]), 0.1), y)


@pytest.mark.parametrize(
    ("fitted", "asked"),
    [
        (CODE, "1"),
        (CODE, "1.0"),
        (CODE.astype(str), 1),
        (CODE.astype(str), 1.0),
        (CODE / 10, np.float32(0.1)),
        ((CODE / 10).astype(np.float32), 0.1),
        (CODE / 10, "0.1"),
        (pd.Series(DAYS), "2020-01-01"),
        (pd.Series(DAYS), datetime.date(2020, 1, 1)),
        (DAYS.tz_localize("UTC"), pd.Timestamp("2020-01-01")),
        (DAYS.strftime("%Y-%m-%d"), np.datetime64("2020-01-01")),
        (DAYS.date, pd.Timestamp("2020-01-01")),
        (CODE.astype(bytes), "1"),
        (pd.cut(CODE, range(6)), "(0, 1]"),
        (pd.MultiIndex.from_arrays([CODE, CODE > 2]), ("1", False)),
    ],
)
def test_a_known_label_in_another_type_is_that_group(fitted, asked):
    fit = quick(levels(fitted, 2.0 * CODE))
    np.testing.assert_array_equal(fit.predict(g=[asked])["mu"][..., 0], fit["a"][..., 0])
    assert len(fit.update(g=[asked], y=[2.0], rng=1).coords["g"]) == 5
    assert fm.simulate(levels([asked], None), given=fit)["a"].shape == fit["a"].shape


@pytest.mark.parametrize(("fitted", "asked"), [(DAYS, "1/2/2020"), (["1", "01", "x"] * 5, 1)])
def test_a_label_that_could_be_several_is_refused(fitted, asked):
    with pytest.raises(fm.ModelError, match="type of the known labels"):
        quick(levels(fitted, 2.0 * CODE)).predict(g=[asked])


@pytest.mark.parametrize(
    ("fitted", "asked"), [(CODE, "new"), (CODE, "6"), (CODE.astype(str), "01"), (DAYS, "unseen")]
)
def test_other_labels_are_new_groups(fitted, asked):
    assert quick(levels(fitted, 2.0 * CODE)).predict(g=[asked])["a"].shape == (2, 100, 6)


def test_a_multiindex():
    cells = pd.MultiIndex.from_product([["north", "south"], [1, 2, 3]]).repeat(2)
    fit = quick(levels(cells, np.repeat(np.arange(6.0), 2)))
    np.testing.assert_array_equal(fit.predict(g=cells[[10, 2]])["mu"], fit["a"][..., [5, 1]])
    assert fit.update(g=[("east", 1)], y=[3.0], rng=1).coords["g"][-1] == ("east", 1)


@pytest.mark.parametrize(("asked", "advice"), [("z", "add it to levels="), (None, "give them a label")])
def test_a_bad_label_gets_its_own_advice(asked, advice):
    fit = quick(levels(["a", "b"], [1.0, 2.0], ("a", "b")))
    for method in fit.predict, fit.update:
        with pytest.raises(fm.ModelError, match=advice) as caught:
            method(g=["a", asked], y=[1.0, 2.0])
        assert "fit.update(" not in str(caught.value).partition("line")[0]


@fm.model
def table(g, u, y):
    g = fm.groups("g", g)
    fm.observe("y", fm.Normal(fm.track("mu", effects()[g] + fm.latent("b", fm.Normal(0, 5)) * u[g]), 0.1), y)


def test_a_table_of_groups_must_keep_the_fitted_ones_first():
    fit = quick(table(list("bcd") * 5, [1.0, 2, 3], [2.0, 4, 6] * 5))
    new = fit.predict(g=list("abcd"), u=[1.0, 2, 3, -3])
    np.testing.assert_allclose(new["mu"], (new["a"] + new["b"][..., None] * [1, 2, 3, -3])[..., [3, 0, 1, 2]])
    assert fit.update(g=["a"], u=[-3.0], y=[-6.0], rng=1)["mu"][..., -1].mean() == pytest.approx(-6, abs=0.1)
    with pytest.raises(fm.ModelError, match="order of g"):
        fit.predict(g=list("abcd"), u=[-3.0, 1, 2, 3])


def test_a_lookup_by_label_may_be_in_any_order():
    @fm.model
    def lookup(g, size, y):
        fm.observe("y", fm.Normal(fm.track("mu", fm.latent("b", fm.Normal(0, 5)) * g.map(size)), 1), y)

    fit = quick(lookup(pd.Series(list("bcd") * 2), pd.Series([1.0, 2, 3], list("bcd")), np.ones(6)))
    mu = fit.predict(g=["a", "d"], size=pd.Series([7.0, 4, 2, 1], list("adcb")))["mu"]
    np.testing.assert_allclose(mu, fit["b"][..., None] * [7, 4])


@fm.model
def coupled(g, y, combine):
    g = fm.groups("g", g)
    fm.observe("y", fm.Normal(combine(effects())[g], 0.5), y)


@pytest.mark.parametrize(
    "combine", [lambda a: a - a.mean(), fm.math.softmax, lambda a: a / np.linalg.norm(a)]
)
def test_groups_that_are_coupled_take_no_new_one(combine):
    fit = quick(coupled(CODE, CODE / 15, combine))
    assert fit.predict(g=[2, 1])["y"].shape == (2, 100, 2)
    for carry in (
        lambda: fit.predict(g=[1, 7]),
        lambda: fm.sample(coupled([1, 7], [0, 0], combine).with_prior(fit.as_prior())),
    ):
        with pytest.raises(fm.ModelError, match="a new g changes what y gets"):
            carry()


@pytest.mark.parametrize("prior", [True, False])
def test_a_new_group_is_not_drawn_past_a_factor(prior):
    @fm.model
    def lifts(g, y):
        g = fm.groups("g", g)
        lift = effects()
        fm.factor("never negative", np.where(lift < 0, -np.inf, 0).sum(), prior=prior)
        fm.observe("y", fm.Normal(lift[g], 0.3), y)

    fit = quick(lifts(CODE, 2.0 + CODE))
    assert fit.predict(g=[3])["y"].shape == (2, 100, 1)
    for carry in lambda: fit.predict(g=[8]), lambda: fm.sample(lifts([8], [1.0]).with_prior(fit.as_prior())):
        with pytest.raises(fm.ModelError, match="never negative"):
            carry()


@fm.model
def counties(data, form):
    g = fm.groups("g", data.g)
    u = {
        "sorted table": lambda: data.groupby("g").u.first().to_numpy(),
        "by codes": lambda: np.bincount(g, data.u) / np.maximum(np.bincount(g), 1),
        "rank": lambda: np.arange(g.max() + 1.0),
    }.get(form, lambda: 0.0)()
    slope = fm.latent("slope", fm.Normal(0, 5))
    a = effects(slope * u)
    a = a - a[0] if form == "reference" else np.cumsum(a) if form == "walk" else a
    x = data.u - data.u.mean() if form == "centred" else data.u
    fm.observe("y", fm.Normal(a[g] + slope * x, 0.5), data.y)


def county_data(rng, count=6):
    k = rng.permutation(np.repeat(np.arange(count), 4))
    return pd.DataFrame(
        {"g": [f"c{i}" for i in k], "u": rng.normal(size=count)[k], "y": rng.normal(size=len(k))}
    )


def test_a_prior_that_is_not_needed_cannot_stop_a_prediction():
    data = county_data(np.random.default_rng(0))
    fit = quick(counties(data, "sorted table"))
    assert fit.predict(data=data[data.g >= "c4"])["y"].shape == (2, 100, 8)
    with pytest.raises(fm.ModelError, match="order of g"):
        fit.predict(data=pd.concat([data, data[:1].assign(g="a")]))


def test_an_updated_fit_loads_with_the_model_of_all_rows(tmp_path):
    data = county_data(np.random.default_rng(0))
    data = pd.concat([data[data.g > "c0"], data[data.g == "c0"]])
    quick(counties(data[:20], "plain")).update(data=data[20:], rng=1).save(tmp_path / "fit.nc")
    assert fm.load(tmp_path / "fit.nc", model=counties(data, "plain")).coords["g"][-1] == "c0"


def test_a_learnt_prior_refuses_a_table_in_another_order():
    data = county_data(np.random.default_rng(0))
    prior = quick(counties(data[data.g > "c0"], "sorted table")).as_prior()
    with pytest.raises(fm.ModelError, match="order of g"):
        fm.sample(counties(data, "sorted table").with_prior(prior))


@pytest.mark.parametrize(
    "form", ["plain", "sorted table", "by codes", "rank", "reference", "walk", "centred"]
)
def test_an_update_equals_the_fit_to_all_rows(form):
    """The log density of each draw of an update is that of the model of all rows, for random splits."""
    rng = np.random.default_rng(0)
    for _ in range(4):
        data = county_data(rng)
        late = data.g.isin(rng.choice(data.g, 2)) | (rng.random(len(data)) < 0.2)
        first, second = np.array_split(rng.permutation(np.flatnonzero(late)), 2)
        fit = fm.sample(counties(data[~late], form), 5, chains=1, warmup=10, rng=1)
        fit = fit.update(data=data.iloc[first], rng=1).update(data=data.iloc[second], rng=1)
        order = np.argsort(fit.coords["g"])
        draw = {"slope": fit["slope"][0, -1], "tau": fit["tau"][0, -1], "a": fit["a"][0, -1]}
        expected = counties(data, form).logp(**draw | {"a": draw["a"][order]})
        assert behind(fit).origin.model.logp(**draw) == pytest.approx(expected, rel=1e-10)
