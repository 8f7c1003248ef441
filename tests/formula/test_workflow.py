"""A formula's model is an ordinary one."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support.formulas import table
from support.optional import pl

import fermiac as fm
from fermiac.models import standardised_posterior

DATA = table(90)
FORMULA = "y ~ scale(x) * f + poly(z, 2) + s(t, k=6) + I(z > np.mean(z)) + (x | g)"


@pytest.fixture(scope="module")
def fit():
    return fm.sample(fm.regression(FORMULA, DATA), rng=1)


def polars_of(frame):
    return pl.DataFrame(frame.to_dict("list"))


def test_rows_are_named_by_their_terms(fit):
    names = {"b[Intercept]", "b[f[T.low]]", "b[poly(z, 2)[1]]", "sd_g[x]", "cor_g[Intercept, x]", "u_g[C, x]"}
    assert names <= set(fit.summary().index)


@pytest.mark.parametrize("form", [pd.DataFrame, polars_of, lambda frame: frame.to_dict("list")])
def test_any_form_of_data_gives_the_same_model_and_predictions(fit, form):
    assert str(fm.regression(FORMULA, form(DATA))) == str(fm.regression(FORMULA, DATA))
    new = DATA.drop(columns=["y", "h"])[10:13]
    assert (fit.predict(data=form(new), rng=1)["y"] == fit.predict(data=new, rng=1)["y"]).all()


def test_a_row_gets_the_same_whatever_rows_are_beside_it(fit):
    model, point = fm.regression(FORMULA, DATA), {name: fit[name][0, 0] for name in ("b", "u_g_std", "s_t")}
    whole = fm.simulate(model, 1, given=point | {"sigma": 1e-12})["y"][0]
    alone = fit.predict(data=DATA[7:8], rng=1)["y"][..., 0]
    among = fit.predict(data=pd.concat([DATA.assign(x=100, t=-5, z=9)[:4], DATA[7:8]]), rng=2)["y"][..., -1]
    assert abs(alone.mean() - among.mean()) < 5 * alone.std() * np.sqrt(2 / alone.size)
    part = model.function(DATA[5:10])  # these rows have every group
    np.testing.assert_allclose(fm.simulate(part, 1, given=point | {"sigma": 1e-12})["y"][0], whole[5:10])


def test_a_new_group_is_drawn_but_a_new_level_is_refused(fit):
    new = DATA[:1].drop(columns="y")
    assert fit.predict(data=new.assign(g="new"), rng=1)["y"].std() > fit.predict(data=new, rng=1)["y"].std()
    with pytest.raises(fm.ModelError, match="f has the level 'huge', which the fit has not seen"):
        fit.predict(data=new.assign(f="huge"))
    with pytest.raises(fm.ModelError, match="z is missing at index 0"):
        fit.predict(data=new.assign(z=np.nan))
    with pytest.raises(fm.ModelError, match="no column 't'"):
        fit.predict(data=new.drop(columns="t"))


def test_an_update_keeps_the_scalings_and_loads_with_its_model(tmp_path):
    formula, first, later = "y ~ scale(x) + (1 | g)", DATA[DATA.g != "A"], DATA[DATA.g == "A"]
    fit = fm.sample(fm.regression(formula, first), rng=1)
    with pytest.warns(fm.FitWarning, match="1 in x"):
        more = fit.update(
            data=polars_of(pd.concat([later, later[:1].assign(x=None)])[["y", "x", "g"]]), rng=1
        )
    assert list(more.coords["g"]) == list("BCDEA")
    more.save(tmp_path / "fit.nc")
    loaded = fm.load(tmp_path / "fit.nc", model=fm.regression(formula, pd.concat([first, later])))
    assert (loaded.predict(data=DATA, rng=1)["y"] == more.predict(data=DATA, rng=1)["y"]).all()


def test_a_saved_fit_predicts_compares_and_reports(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = fm.load(tmp_path / "fit.nc", model=fm.regression(FORMULA, DATA))
    assert (loaded.predict(data=DATA[:2], rng=1)["y"] == fit.predict(data=DATA[:2], rng=1)["y"]).all()
    with pytest.raises(fm.ModelError, match="other data"):
        fm.load(tmp_path / "fit.nc", model=fm.regression(FORMULA, DATA.assign(x=-DATA.x)))
    small = fm.sample(fm.regression("y ~ x", DATA), rng=1)
    assert small.loo().p == pytest.approx(3, abs=1)
    small.report(tmp_path / "report.html")
    assert "b[Intercept]" in (tmp_path / "report.html").read_text()


def test_a_posterior_carries_over_as_a_prior():
    prior = fm.sample(fm.regression("y ~ scale(x)", DATA[:60]), rng=1).as_prior()
    model = fm.regression("y ~ scale(x)", DATA[60:]).with_prior(prior)
    assert "earlier fit" in str(model)
    slope = fm.sample(model, rng=1)["b"][..., 1]
    assert slope.mean() == pytest.approx(
        np.polyfit(DATA.x, DATA.y, 1)[0] * DATA.x[:60].std(), abs=slope.std() / 3
    )


def test_a_model_survives_pickling_and_runs_in_a_batch():
    model = fm.regression(FORMULA, DATA, priors={"b[scale(x)]": fm.Laplace(0, 1)})
    copy = pickle.loads(pickle.dumps(model))
    assert str(copy) == str(model)
    assert (fm.simulate(copy, 2, rng=1)["y"] == fm.simulate(model, 2, rng=1)["y"]).all()
    fits = fm.sample_many({f: fm.regression("y ~ x", part) for f, part in DATA.groupby("f")}, rng=1)
    for f, part in DATA.groupby("f"):
        assert fits[f]["b"][..., 1].mean() == pytest.approx(np.polyfit(part.x, part.y, 1)[0], abs=0.02)


def test_rows_with_a_missing_predictor_are_counted_and_those_without_an_outcome_are_drawn():
    data = DATA.assign(x=DATA.x.mask(DATA.index < 3), g=DATA.g.mask(DATA.index.isin([2, 9])), z=np.nan)
    note = "Left out 4 of 90 rows for a missing predictor: 3 in x, 2 in g."
    with pytest.warns(fm.FitWarning, match=note) as caught:
        model = fm.regression("y ~ x + (1 | g)", data.assign(y=data.y.mask(data.index == 20)))
    fit = fm.sample(model, rng=1)
    assert len(caught) == 1 and note in str(model) and note in str(fit) and "Rows: 86" in str(model)
    assert list(np.flatnonzero(np.ptp(fit["y"], (0, 1)))) == [16]
    with pytest.warns(fm.FitWarning), pytest.raises(fm.ModelError, match=r"1\.5 at index 30,"):
        fm.regression("h ~ x", data.assign(h=data.h.mask(data.index == 30, 1.5)), "poisson")


def test_the_printed_model_has_the_formulas_the_family_and_each_prior():
    model = fm.regression("np.log(z) ~ x + (1 | g)", DATA, "student_t", {"b": fm.Normal(0, 3)}, sigma="~ x")
    lines = [" ".join(line.split()) for line in str(model).splitlines()]
    assert lines[:5] == [
        "np.log(z) ~ x + (1 | g)",
        "sigma ~ x",
        "Family: student_t, identity link, log link for sigma",
        "Outcome: y is np.log(z)",
        "Rows: 90, 5 groups of g",
    ]
    names = ["b[Intercept]", "b[x]", "sd_g[Intercept]", "u_g", "b_sigma[Intercept]", "b_sigma[x]", "nu"]
    assert [line.partition(" ~ ")[0] for line in lines[6:]] == names
    assert f"b[x] ~ {fm.Normal(0, 3)}" in lines


def test_importing_fermiac_does_not_import_the_formula_library():
    subprocess.run(
        [sys.executable, "-c", "import fermiac, sys; assert 'formulaic' not in sys.modules"], check=True
    )


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_an_ordinal_outcome_expects_its_mean_code_under_any_link(link):
    data = DATA.assign(y=np.digitize(DATA.y, [1.5, 3]))
    fit = fm.sample(fm.regression("y ~ x", data, "ordinal", link=link), rng=1)
    means, draws = fit.expected()["y"], fit.predict(rng=1)["y"]
    np.testing.assert_allclose(means.mean((0, 1)), draws.mean((0, 1)), atol=0.06)
    assert list(fit.effect("x").index) == ["x"]


def test_a_column_that_the_formula_does_not_read_has_no_effect_to_give(fit):
    with pytest.raises(fm.ModelError, match="y does not depend on h"):
        fit.effect("h")


def test_a_list_of_fits_compares_unless_one_has_left_out_rows():
    line, flat = (fm.sample(fm.regression(formula, DATA), rng=1) for formula in ("y ~ x", "y ~ 1"))
    assert list(fm.compare([flat, line]).index) == [1, 0]
    with pytest.warns(fm.FitWarning, match="Left out"):
        model = fm.regression("y ~ z", DATA.assign(z=DATA.z[3:]))
    with pytest.raises(fm.ModelError, match="of 90 and 87 values"):
        fm.compare([line, fm.sample(model, rng=1)])


def test_the_printed_fit_has_every_coefficient_and_each_correlation_once(fit):
    printed = [line.split("  ")[0] for line in str(fit).splitlines()]
    assert set(fit.summary(["b", "sd_g"]).index) <= set(printed)
    assert [name for name in printed if name.startswith("cor_g[")] == ["cor_g[Intercept, x]"]


def test_a_value_means_the_same_in_any_type():
    data = DATA.assign(flag=DATA.z > 2, dose=DATA.h * 1.5)
    fit = fm.sample(fm.regression("y ~ flag + (1 | g:dose)", data), rng=1)
    both = fit.expected(data={"flag": [True, False], "g": "A", "dose": [3.0, 1.5]})["y"]
    np.testing.assert_allclose(fit.expected(data={"flag": [1], "g": "A", "dose": 3})["y"], both[..., :1])


def test_many_coefficients_keep_the_fast_path_for_gaussian_structure():
    model = fm.regression("y ~ x * f + s(t, by=f, k=6) + (x | g)", table(500))
    assert standardised_posterior(model).standardised
