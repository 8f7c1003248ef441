"""Polars and xarray objects give what pandas ones do."""

import operator
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support.optional import pl

import fermiac as fm

pytestmark = pytest.mark.filterwarnings("ignore::fermiac.FitWarning")
RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"x": RNG.normal(size=30), "g": RNG.choice(list("cab"), 30), "y": RNG.normal(size=30)})
ROWS["x"] = np.round(64 * ROWS.x) / 64  # so that each library finds the same mean, to the last bit
ROWS.loc[3, "y"] = np.nan
OLD, NEW = ROWS[:24], ROWS[24:].assign(g=list("abdcda"))
TABLES = {
    "pandas": lambda rows: rows,
    "arrays": lambda rows: {name: np.array(list(x)) for name, x in rows.items()},
    "polars": lambda rows: pl.DataFrame({name: list(x) for name, x in rows.items()}).fill_nan(None),
    "xarray": lambda rows: xr.Dataset(
        {n: ("row", list(x)) for n, x in rows.items()}, {"row": list(rows.index)}
    ),
}
PAIRS = [(a, b) for a in TABLES for b in TABLES if {a, b} & {"polars", "xarray"}]


@fm.model
def of_columns(x, g, y):
    g = fm.groups("g", g)
    a = fm.latent("a", fm.Normal(0, fm.latent("tau", fm.HalfNormal(1))), dims="g")
    mu = fm.track("mu", (x - fm.fixed("centre", x.mean())) * fm.latent("b", fm.Normal()) + a[g])
    fm.observe("y", fm.Normal(mu, 1), y)


@fm.model
def of_table(data):
    of_columns.function(data["x"], data["g"], data["y"])


def arguments(function, library, rows):
    table = TABLES[library](rows)
    return {"data": table} if function is of_table else {name: table[name] for name in "xgy"}


def quick(model):
    return fm.sample(model, 30, chains=1, warmup=30, rng=1)


@pytest.mark.parametrize("function", [of_columns, of_table])
@pytest.mark.parametrize(("fitted", "later"), PAIRS)
def test_new_rows_of_any_library_follow_those_of_any_other(function, fitted, later):
    fit, new = quick(function(**arguments(function, fitted, OLD))), arguments(function, later, NEW)
    known = NEW.g != "d"
    expected = fit["b"][..., None] * (NEW.x - OLD.x.mean())[known].to_numpy() + fit["a"][..., [0, 1, 2, 0]]
    np.testing.assert_allclose(fit.predict(**new)["mu"][..., known], expected)
    updated, rows = fit.update(**new, rng=1), pd.concat([OLD, NEW])
    codes = ["abcd".index(label) for label in rows.g]
    expected = updated["b"][..., None] * (rows.x - OLD.x.mean()).to_numpy() + updated["a"][..., codes]
    np.testing.assert_allclose(updated["mu"], expected)


@pytest.mark.parametrize("function", [of_columns, of_table])
@pytest.mark.parametrize("library", ["polars", "xarray"])
def test_the_workflow_gives_what_it_does_for_pandas(function, library, tmp_path):
    def results(library):
        model = pickle.loads(pickle.dumps(function(**arguments(function, library, OLD))))
        fit = fm.sample_many([model], 120, chains=1, warmup=30, rng=1, checkpoint=tmp_path / library)[0]
        fit.save(tmp_path / "fit.nc")
        fit = fm.load(tmp_path / "fit.nc", model=model)
        later = function(**arguments(function, library, NEW)).with_prior(fit.as_prior())
        effects = fit.effect("x", by="g")["mean"], fit.effect("g")["mean"]
        return fit["b"], fit.loo().elpd, *effects, quick(later)["b"]

    for found, expected in zip(results(library), results("pandas"), strict=True):
        np.testing.assert_allclose(found, expected, 1e-9)


@pytest.mark.parametrize(
    "column", [lambda x: pl.Series(x), xr.DataArray, lambda x: pl.Series(x, dtype=pl.Float32)]
)
@pytest.mark.parametrize(
    "function",
    [
        *(operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.matmul),
        *(operator.lt, operator.imul, np.maximum, np.multiply, np.dot),
        lambda x, b: b - np.log(x),
        lambda x, b: np.where(x > 1, b, x),
        lambda x, b: b[x > 1],
        lambda x, b: x * b[0],
        lambda x, b: b[:, None] * x,
        lambda x, b: fm.Normal(x, 2).logpdf(b),
        lambda x, b: fm.scan(lambda held, new: (new + held * b[0],) * 2, 0.0, x)[1],
    ],
)
def test_a_column_meets_a_latent_as_an_array_does(column, function):
    @fm.model
    def met(x):
        fm.factor("f", 1.0 * function(x, fm.latent("b", fm.Normal(), shape=3)))

    x, b = np.array([0.5, 2.0, 3.0]), [0.3, 2.5, -1.0]
    assert met(column(x)).logp(b=b) == pytest.approx(met(x).logp(b=b))


def test_polars_keeps_its_own_methods_and_the_order_of_an_enum():
    @fm.model
    def sized(data):
        data = data.filter(pl.col("y") > 0)
        size = fm.groups("size", data["size"])
        slope = data.select("x", "y") @ fm.latent("b", fm.Normal(), shape=2)
        fm.observe(
            "won", fm.Bernoulli(logit=fm.latent("a", fm.Normal(), dims="size")[size] + slope), data["won"]
        )

    sizes = pl.Series(["large", "small", "large"], dtype=pl.Enum(["small", "large"]))
    data = pl.LazyFrame({"size": sizes, "x": [1.0, 2, 3], "y": [1, 2, -1], "won": [True, None, False]})
    fit = quick(sized(data)).update(data={"size": "huge", "x": 1, "y": 3, "won": True}, rng=1)
    assert [row for row in fit.summary().index if row[0] == "a"] == ["a[small]", "a[large]", "a[huge]"]


@pytest.mark.parametrize("library", ["polars", "xarray"])
def test_a_formula_needs_no_pyarrow(library, monkeypatch):
    def means(library):
        fit = quick(fm.regression("y ~ x + (1 | g)", TABLES[library](OLD)))
        return fit.predict(data=TABLES[library](NEW), rng=1)["y"]

    monkeypatch.delattr(pl.DataFrame, "to_pandas")
    np.testing.assert_array_equal(means(library), means("pandas"))


COORDS = {"site": ["west", "east", "north"], "year": [2022, 2021, 2020]}
PANEL = xr.DataArray(RNG.normal(size=(3, 3)), COORDS)


@fm.model
def panel(x, y):
    a, b = fm.latent("a", fm.Normal(), dims="site"), fm.latent("b", fm.Normal(), dims="year")
    fm.observe("y", fm.Normal(fm.track("mu", a[:, None] + x * b, dims=("site", "year")), 1), y)


def test_dimensions_and_labels_carry_through():
    fit = quick(panel(2 * PANEL, PANEL))
    tree = fit.to_arviz(predictive=True, prior=True)
    xr.testing.assert_equal(tree["observed_data"]["y"], PANEL)
    for x in tree["posterior"]["mu"], *(tree[g]["y"] for g in ("log_likelihood", "posterior_predictive")):
        assert {dim: list(x[dim]) for dim in x.dims[2:]} == COORDS
    turned = (2 * PANEL).sortby("year").T
    np.testing.assert_allclose(fit.predict(x=turned)["mu"], fit["mu"])
    south = PANEL[:1].assign_coords(site=["south"])
    assert "a[south]" in fit.update(x=south.T, y=south, rng=1).summary().index
    with pytest.raises(fm.ModelError, match=r"labels of site.*fm\.groups"):
        fit.predict(x=PANEL.sortby("site"), y=None)


@pytest.mark.parametrize(
    ("y", "cause"), [(PANEL.T, "transpose one"), (PANEL.sortby("year"), "labels of year")]
)
def test_arrays_that_disagree_by_position_are_refused(y, cause):
    with pytest.raises(fm.ModelError, match=cause):
        quick(panel(PANEL, y))


def test_labels_in_another_order_are_refused_without_dims_too():
    model = fm.model(lambda x, y: fm.observe("y", fm.Normal(x * fm.latent("b", fm.Normal()), 1), y))
    with pytest.raises(fm.ModelError, match="same labels in different orders"):
        quick(model(PANEL[0], PANEL[0].sortby("year")))


def test_a_later_change_to_the_data_does_not_reach_the_model():
    column, array = pl.Series([1.0, 2.0]), xr.DataArray([1.0, 2.0])
    model = fm.model(lambda x, y: fm.observe("y", fm.Normal(x * fm.latent("b", fm.Normal()), 1), y))(
        column, array
    )
    column[0] = array[0] = 9.0
    assert model.arguments["x"][0] == model.arguments["y"][0] == 1
