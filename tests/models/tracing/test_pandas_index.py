"""pandas objects keep their index in a model, and the same labels in another order never go by position."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fermiac as fm

SITES = list("dacb")
X = pd.Series([3.0, 0, 2, 5], SITES)


def slope():
    return fm.latent("b", fm.Flat())


def effects():
    return fm.latent("a", fm.Flat(), dims="site")


def test_a_lookup_goes_by_label():
    @fm.model
    def sales(store, size, y):
        fm.observe("y", fm.Normal(slope() * store.map(size), 1), y)

    model = sales(pd.Series([0, 1, 2]), pd.Series([1.0, 5, 10], [2, 0, 1]), [10.0, 20, 2])
    assert model.logp(b=2) == pytest.approx(3 * stats.norm.logpdf(0))


def test_the_index_can_be_time():
    @fm.model
    def trend(y):
        fm.observe("y", fm.Normal(fm.track("mu", slope() * y.index.to_numpy()), 1), y)

    fit = fm.sample(trend(pd.Series([0.0, 5, 10], [0, 10, 20])), rng=1)
    assert fit["b"].mean() == pytest.approx(0.5, abs=0.01)
    later = pd.Series([np.nan], [100])
    for result in fit.predict(y=later), fit.update(y=later, rng=1):
        np.testing.assert_allclose(result["mu"][..., -1], 100 * result["b"])
    for method in fit.predict, fit.update:  # rows without an index have no time
        with pytest.raises(fm.ModelError, match="NaN"):
            method(y=[1.0, 2.0])


def test_the_index_can_be_groups():
    @fm.model
    def sites(data):
        codes = fm.groups("site", data.index)
        fm.observe("y", fm.Normal(effects()[codes], 0.01 * data.se), data.y)

    fit = fm.sample(sites(pd.DataFrame({"y": X, "se": 1.0})), rng=1)
    assert list(fit.coords["site"]) == sorted(SITES)
    np.testing.assert_allclose(fit["a"].mean((0, 1)), X.sort_index(), atol=0.01)


def test_columns_align_with_each_other():
    @fm.model
    def paired(x, y):
        fm.observe("d", fm.Normal(slope(), 1), y - x)

    assert paired(X, (X + 1).sort_values()).logp(b=1) == pytest.approx(4 * stats.norm.logpdf(0))


def by_rows(x, y):
    codes = fm.groups("site", pd.Series(list("ppqq"), x.index))
    return effects()[codes]


MEETINGS = {
    "mean and value": lambda x, y: fm.observe("y", fm.Normal(slope() * x, 1), y),
    "scale and value": lambda x, y: fm.observe("y", fm.Normal(slope(), x + 1), y),
    "two predictors": lambda x, y: fm.track("t", np.exp(slope() * x) + y),
    "where": lambda x, y: fm.track("t", np.where(x > 1, slope() * y, 0)),
    "codes and value": lambda x, y: fm.observe("y", fm.Normal(by_rows(x, y), 1), y),
    "upper": lambda x, y: fm.observe("y", fm.Normal(slope(), 1), x, upper=y + 9),
    "logpdf": lambda x, y: fm.factor("f", fm.Normal(slope() * x, 1).logpdf(y).sum()),
    "scan": lambda x, y: fm.track("t", fm.scan(lambda c, r: (c * r[0] + r[1], c), slope(), (x, y))[1]),
    "prior of a dimension": lambda x, y: (
        fm.groups("site", SITES * 2),
        fm.latent("a", fm.Normal(slope() * y, 1), dims="site"),
    ),
    "latent of a dimension": lambda x, y: (
        fm.groups("site", SITES),
        fm.observe("y", fm.Normal(effects(), 1), y),
    ),
    "table looked up by codes": lambda x, y: fm.track("t", (slope() * y)[fm.groups("site", SITES * 2)]),
    "columns of a frame": lambda x, y: (
        fm.groups("site", SITES),
        fm.track("t", (pd.DataFrame([y, y]).reset_index(drop=True) * effects()).sum(1)),
    ),
}


@pytest.mark.parametrize("name", MEETINGS)
def test_the_same_labels_in_another_order_are_refused(name):
    model, ordered = fm.model(MEETINGS[name]), X.sort_index()
    assert model(ordered, ordered).diagram()
    with pytest.raises(fm.ModelError, match=r"(?s)same labels in different orders.*line \d+"):
        model(ordered, X).diagram()


def test_a_table_of_groups_that_only_counts_its_rows_goes_by_position():
    @fm.model
    def shops(table):
        fm.groups("site", [0, 1, 2], levels=table["id"])
        fm.observe("y", fm.Normal(effects(), 1), table["y"])

    model = shops(pd.DataFrame({"id": [2, 0, 1], "y": [5.0, 6, 7]}))
    assert model.logp(a=[5, 6, 7]) == pytest.approx(3 * stats.norm.logpdf(0))


def test_codes_are_not_looked_up_as_labels():
    model = fm.model(lambda g, u: fm.track("t", u[fm.groups("g", g)]))
    u = pd.Series([1.0, 2, 3], [1, 2, 0])
    assert fm.simulate(model([0, 1, 2], u), 1)["t"].tolist() == [[3, 1, 2]]
    with pytest.raises(fm.ModelError, match=r"to_numpy\(\)\[codes\]"):
        fm.simulate(model(list("abc"), u))


def test_labels_that_are_sorted_under_unsorted_data_are_refused():
    @fm.model
    def channels(table, keep_order):
        fm.groups("site", table.columns, table.columns if keep_order else None)
        fm.observe("y", fm.Normal(table.to_numpy() @ effects(), 0.01), 5 * table["tv"])

    table = pd.DataFrame({"tv": [1.0, 0], "radio": [0.0, 1]})
    assert fm.sample(channels(table, True), rng=1).summary().loc["a[tv]", "mean"] == pytest.approx(
        5, abs=0.01
    )
    with pytest.raises(fm.ModelError, match="pass them as levels="):
        fm.sample(channels(table, False))


def test_orders_that_never_meet_are_allowed():
    @fm.model
    def two(first, second):
        b = slope()
        for name, data in ("first", first), ("second", second):
            fm.observe(name, fm.Normal(b * data.x, 1), data.y)

    data = pd.DataFrame({"x": X, "y": 2 * X})
    assert two(data, data.sort_values("x")).logp(b=2) == pytest.approx(8 * stats.norm.logpdf(0))


def test_a_new_column_must_be_in_the_order_of_those_that_stay():
    @fm.model
    def plane(x, z, y):
        fm.observe("y", fm.Normal(fm.track("mu", slope() * x + z), 1), y)

    fit = fm.sample(plane(X, X**2, X), rng=1)
    expected = fit["b"][..., None] * [1, 2, 3, 4] + X.to_numpy() ** 2
    np.testing.assert_allclose(fit.predict(x=[1, 2, 3, 4])["mu"], expected)
    with pytest.raises(fm.ModelError, match="different orders"):
        fit.predict(x=X.sort_index())
