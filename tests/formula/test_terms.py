import numpy as np
import pandas as pd
import pytest
from support.formulas import design, mean_at, table, terms

import fermiac as fm

DATA = table()
X, Z, ONE = DATA.x, DATA.z, np.ones(len(DATA))
HIGH, LOW, MID = (DATA.f == level for level in ("high", "low", "mid"))


@pytest.mark.parametrize(
    ("right", "columns"),
    [
        ("1", {"Intercept": ONE}),
        ("0 + x", {"x": X}),
        ("x * z - 1 - z", {"x": X, "x:z": X * Z}),
        ("x + (1 | g) - (1 | g)", {"Intercept": ONE, "x": X}),
        ("(x + z)**2", {"Intercept": ONE, "x": X, "z": Z, "x:z": X * Z}),
        ("f", {"Intercept": ONE, "f[T.low]": LOW, "f[T.mid]": MID}),
        ("0 + f/x", {"f[high]": HIGH, "f[low]": LOW, "f[mid]": MID}
         | {"f[high]:x": HIGH * X, "f[low]:x": LOW * X, "f[mid]:x": MID * X}),
        ("C(h)", {"Intercept": ONE, "C(h)[T.2]": DATA.h == 2}),
        ("C(h, Treatment(2))", {"Intercept": ONE, "C(h, Treatment(2))[T.1]": DATA.h == 1}),
        ("C(h, Sum)", {"Intercept": ONE, "C(h, Sum)[S.1]": 3 - 2 * DATA.h}),
        ("0 + np.log(z) + sqrt(`z`)", {"np.log(z)": np.log(Z), "sqrt(z)": Z**0.5}),
        ("0 + I(x**2)", {"I(x ** 2)": X**2}),
        ("0 + scale(x)", {"scale(x)": (X - X.mean()) / X.std()}),
        ("0 + I(x - np.median(x))", {"I(x - np.median(x))": X - X.median()}),
        ("0 + I((f == 'low') + (x > 3))", {"I((f == 'low') + (x > 3))": 1 * LOW + (X > 3)}),
    ],
)  # fmt: skip
def test_terms_make_these_columns(right, columns):
    model = fm.regression(f"y ~ {right}", DATA)
    assert terms(model) == list(columns)
    np.testing.assert_allclose(design(model), np.column_stack(list(columns.values())), atol=1e-9)


def test_a_polynomial_is_orthonormal_and_spans_the_powers():
    columns = design(fm.regression("y ~ poly(x, 2)", DATA))
    np.testing.assert_allclose(columns[:, 1:].T @ columns[:, 1:], np.eye(2), atol=1e-9)
    assert np.linalg.lstsq(columns, X**2)[1] < 1e-12


def test_an_offset_has_no_coefficient():
    model = fm.regression("y ~ x + offset(np.log(z))", DATA)
    np.testing.assert_allclose(mean_at(model, b=[1, 2]), 1 + 2 * X + np.log(Z))


def test_a_dot_stands_for_the_columns_without_another_use():
    data = DATA[["x", "z", "t", "g", "y"]].rename(columns={"z": "a z"})
    assert terms(fm.regression("y ~ . - t + (1 | g)", data)) == ["Intercept", "x", "a z"]
    assert terms(fm.regression("y ~ . - `a z` - g", data, weights="t")) == ["Intercept", "x"]


def test_a_categorical_keeps_its_order_without_unused_levels():
    data = DATA.assign(f=pd.Categorical(DATA.f, ["none", "low", "mid", "high"]))
    assert terms(fm.regression("y ~ f", data)) == ["Intercept", "f[T.mid]", "f[T.high]"]


@pytest.mark.parametrize("name", ["a b", "Sepal.Length", "yield", "C", "np", "x ~ (1 | g)", "1 + 1", "größe"])
def test_any_name_may_be_a_column(name):
    model = fm.regression(f"y ~ 0 + `{name}` + np.exp(`{name}`) + C(h):x", DATA.rename(columns={"z": name}))
    assert terms(model)[0] == name
    np.testing.assert_allclose(design(model)[:, :2], np.column_stack([Z, np.exp(Z)]))


def test_names_cells_and_formulas_run_no_code(tmp_path):
    code = f"__import__('pathlib').Path({str(tmp_path / 'ran')!r}).touch()"
    data = DATA[["y"]].assign(**{code: Z, "f": np.where(LOW, code, "other")})
    for right in (f"`{code}` + f", f"scale(`{code}`)", "."):
        fm.simulate(fm.regression(f"y ~ {right}", data), 1)
    with pytest.raises(fm.ModelError, match="cannot hold"):
        fm.regression(f"y ~ I({code})", data.assign(__import__=1))
    with pytest.raises(fm.ModelError, match="row by row"):
        fm.regression(f"y ~ np.save({str(tmp_path / 'ran')!r}, f)", data)
    assert not list(tmp_path.iterdir())


def test_group_effects_are_picked_by_label():
    model, u = fm.regression("y ~ 0 + (x | g)", DATA), np.arange(10.0).reshape(5, 2)
    codes = np.resize(range(5), len(DATA))
    draw = fm.simulate(model, 1, given={"u_g_std": u, "sigma": 1e-12}, rng=0)
    intercepts, slopes = draw["u_g"][0, codes].T
    np.testing.assert_allclose(draw["y"][0], intercepts + slopes * X, atol=1e-9)
    independent = fm.regression("y ~ 0 + (x || g)", DATA)
    np.testing.assert_allclose(mean_at(independent, u_g=u), u[codes, 0] + u[codes, 1] * X, atol=1e-9)


@pytest.mark.parametrize(
    ("right", "shapes"),
    [
        ("(1 | g)", {"sd_g": (1,), "u_g": (5,)}),
        ("(x || g)", {"sd_g": (2,), "u_g": (5, 2)}),
        ("(1 | g) + (0 + x | g)", {"sd_g": (2,), "u_g": (5, 2)}),
        ("(0 + f | g)", {"sd_g": (3,), "cor_g": (3, 3), "u_g": (5, 3)}),
        ("(x | g) + (0 + z | g)", {"sd_g": (3,), "cor_g": (2, 2), "u_g": (5, 3)}),
        ("(1 | g/h)", {"sd_g": (1,), "u_g": (5,), "sd_g:h": (1,), "u_g:h": (10,)}),
        ("(1 | b) + (1 | term)", {"sd_b": (1,), "u_b": (5,), "sd_term": (1,), "u_term": (2,)}),
    ],
)
def test_group_terms_make_these_variables(right, shapes):
    draws = fm.simulate(fm.regression(f"y ~ x + {right}", DATA.assign(b=DATA.g, term=DATA.h)), 1, rng=0)
    assert {n: x.shape[1:] for n, x in draws.items() if "_" in n and "_std" not in n} == shapes


def test_effects_have_the_spreads_and_correlation_that_are_reported():
    model = fm.regression("y ~ (x | g) + (0 + z | g)", DATA)
    given = {"sd_g_std": [1, 2, 3], "cor_g_std": [[1, 0.5], [0.5, 1]]}
    draws = fm.simulate(model, 8000, given=given, rng=0)
    u = draws["u_g"].reshape(-1, 3)
    np.testing.assert_allclose(u.std(0), draws["sd_g"][0], rtol=0.02)
    np.testing.assert_allclose(np.corrcoef(u.T)[0], [*draws["cor_g"][0, 0], 0], atol=0.02)


def test_labels_with_colons_stay_apart():
    data = {"a": ["p:q", "p", "p"], "c": ["r", "q:r", "r"], "y": [1, 2, 4]}
    assert len(fm.regression("y ~ (1 | a:c)", data).trace.coords["a:c"]) == 3


def test_many_groups_make_no_matrix_of_rows_by_groups():
    import tracemalloc

    rng, rows, count = np.random.default_rng(0), 20_000, 5000
    data = {"y": rng.normal(size=rows), "x": rng.normal(size=rows), "g": np.arange(rows) % count}
    fm.regression("y ~ x + (x | g)", DATA)  # for the imports
    tracemalloc.start()
    fm.regression("y ~ x + (x | g)", data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows * count / 4


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ dosee", {}, "no column 'dosee': did you mean 'dose'"),
        ("Y ~ x", {}, "no column 'Y': did you mean 'y'"),
        ("y ~ x + constant", {}, "constant is constant, at 0.1"),
        ("y ~ 0 + zero", {}, "zero is constant, at 0"),
        ("y ~ x + same", {}, "same is constant, as every row has 'a'"),
        ("y ~ t + x + z + I(x - 2 * z)", {}, r"I\(x - 2 \* z\) is collinear with 'x', 'z',"),
        ("y ~ x + I(1e6 + x)", {}, "collinear with 'Intercept', 'x'"),
        ("y ~ np.log(x)", {}, r"np.log\(x\) is nan at index"),
        ("np.log(x) ~ z", {}, "not a number at index"),
        ("y ~ np.cumsum(x)", {}, "row by row"),
        ("y ~ np.lgo(z)", {}, "no function 'lgo'"),
        ("y ~ np.log(f)", {}, "cannot be worked out"),
        ("y ~ x + x^2", {}, r"I\(x\*\*2\)"),
        ("y ~ I(x^2)", {}, r"power with \*\*"),
        ("y ~ x + y", {}, "y is the outcome"),
        ("np.exp(y) ~ x", {"sigma": "~ y"}, "y is the outcome"),
        ("y ~ s(t, period=1 / 0)", {}, "a positive number"),
        ("y ~ text", {}, "numbers as text, among them '<5'"),
        ("y ~ when", {}, "holds dates"),
        ("y ~ gp(x, by=f)", {}, "no other options than in gp"),
        ("y ~ s(x, z)", {}, "one column"),
        ("y ~ s(x, k=2)", {}, "whole number from 3"),
        ("y ~ s(h)", {}, "3 distinct values"),
        ("y ~ s(f)", {}, "must hold numbers"),
        ("y ~ f:s(x)", {}, r"s\(x, by=f\)"),
        ("y ~ x | g", {}, "its own brackets"),
        ("y ~ (0 | g)", {}, "needs terms and a grouping"),
        ("y ~ (1 | g) + (x | g)", {}, "Intercept varies by g in two terms"),
        ("y ~ x + (1 | g", {}, "cannot be read"),
        ("y ~ x +", {}, "cannot be read"),
        ("y ~ a b", {}, "backticks"),
        ("y ~ ", {}, "one tilde"),
        ("x + z", {}, "needs an outcome"),
        ("f ~ x", {}, 'family="bernoulli"'),
        ("cbind(h, h) ~ x", {}, "trials="),
        ("h | trials(h) ~ x", {}, "trials="),
        ("y ~ x", {"family": "poison"}, "did you mean 'poisson'"),
        ("y ~ x", {"family": "gaussian"}, "called 'normal'"),
        ("y ~ x", {"link": "logit"}, "no link 'logit'"),
        ("y ~ x", {"phi": "~ x"}, "its other parameters are 'sigma'"),
        ("y ~ x", {"sigma": "x"}, "formula without an outcome"),
        ("y ~ x", {"trials": "h"}, "binomial"),
        ("y ~ x", {"se": "x"}, "se= must be positive"),
        ("z ~ x", {"family": "poisson"}, "counts in whole numbers"),
        ("h ~ x", {"family": "binomial"}, "needs trials="),
        ("f ~ x", {"family": "bernoulli"}, "needs two"),
        ("f ~ x", {"family": "ordinal"}, "no order"),
        ("I(h - 1) ~ x", {"family": "gamma"}, "hurdle_gamma"),
        ("y ~ x", {"priors": {"b[z]": fm.Normal(0, 1)}}, r"name 'b\[z\]': did you mean 'b\[x\]'"),
        ("y ~ x", {"priors": {"Intercept": fm.Normal(0, 1)}}, r"b\[Intercept\]"),
        ("y ~ x", {"priors": {"sd_g": fm.HalfNormal(1)}}, "name 'sd_g'"),
        ("y ~ x", {"priors": {"sigma": 1}}, "continuous distribution"),
        ("y ~ x", {"priors": {"b": "lasso"}}, "horseshoe"),
        ("y ~ x", {"priors": {"b": fm.Normal([0, 0], 1)}}, r"shape \(2,\)"),
        ("y ~ (x | g)", {"priors": {"cor_g": fm.LKJCorr(3, 1)}}, r"LKJCorr\(2, eta\)"),
    ],
)
def test_errors_name_the_cause(formula, options, message):
    data = DATA.assign(dose=X, constant=0.1, zero=0, same="a", when=pd.date_range("2024", periods=len(DATA)))
    data["text"] = ["<5", *map(str, X[1:])]
    with pytest.raises(fm.ModelError, match=message):
        fm.regression(formula, data, **options)
