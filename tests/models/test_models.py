"""Binding, the log density, its gradient, and the diagram."""

import datetime

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fermiac as fm
from fermiac.compiler.program import machine_code
from fermiac.models import posterior_of

Y = np.array([2.1, 3.4, 2.9])


@fm.model
def normal(y):
    mu = fm.latent("mu", fm.Normal(0, 10))
    sigma = fm.latent("sigma", fm.Exponential(1))
    fm.observe("y", fm.Normal(mu, sigma), y)


@fm.model
def line(x, y):
    beta = fm.latent("beta", fm.Normal(0, 1))
    fm.observe("y", fm.Normal(fm.track("mean", beta * x), 1), y)


@fm.model
def grouped(labels, y, levels=None):
    codes = fm.groups("g", labels, levels)
    fm.observe("y", fm.Normal(fm.latent("a", fm.Normal(0, 10), dims="g")[codes], 0.1), y)


def test_logp_has_all_constants_and_no_jacobian():
    expected = stats.norm(0, 10).logpdf(3) + stats.expon.logpdf(2) + stats.norm(3, 2).logpdf(Y).sum()
    assert normal(Y).logp(mu=3.0, sigma=2.0) == pytest.approx(expected, rel=1e-14)


def test_grad_is_the_slope_of_logp():
    slopes = normal(Y).grad(mu=3.0, sigma=2.0)
    assert slopes["mu"] == pytest.approx(-3 / 100 + (Y - 3).sum() / 4)
    assert slopes["sigma"] == pytest.approx(-1 - 3 / 2 + ((Y - 3) ** 2).sum() / 8)


@pytest.mark.parametrize("sigma", [-1.0, 0.0])
def test_logp_is_minus_infinity_where_the_model_is_invalid(sigma):
    assert normal(Y).logp(mu=3.0, sigma=sigma) == -np.inf


def test_factors_add_to_logp():
    @fm.model
    def weighted():
        x = fm.latent("x", fm.Flat(), shape=2)
        fm.factor("a", -(x**2))
        fm.factor("b", 3 * x[0], prior=True)

    assert weighted().logp(x=[1.0, 2.0]) == -5 + 3


@pytest.mark.parametrize("wrap", [np.array, list, pd.Series, np.ma.array])
def test_a_model_keeps_a_copy_of_its_arguments(wrap):
    y = wrap(Y.tolist())
    model = normal(y)
    y[0] = 100.0
    assert model.logp(mu=3.0, sigma=1.0) == normal(Y).logp(mu=3.0, sigma=1.0)


@pytest.mark.parametrize("wrap", [np.array, list, pd.Series])
def test_a_function_may_change_its_arguments_in_place(wrap):
    @fm.model
    def centred(x):
        x -= 2.0
        x += fm.latent("mu", fm.Flat())
        fm.observe("y", fm.Normal(x, 1), Y)

    x = wrap([1.0, 2.0, 3.0])
    model = centred(x)
    assert model.logp(mu=1.0) == pytest.approx(stats.norm([0, 1, 2]).logpdf(Y).sum())
    assert list(x) == list(model.arguments["x"]) == [1.0, 2.0, 3.0]


def test_a_latent_can_be_added_to_what_came_from_a_frame():
    @fm.model
    def offset(frame):
        mu = np.log(2 * frame["exposure"])
        mu += fm.latent("a", fm.Flat())
        fm.observe("y", fm.Normal(mu, 1), frame.y)

    model = offset(pd.DataFrame({"exposure": 0.5, "y": Y}))
    assert model.logp(a=1.0) == pytest.approx(stats.norm(1).logpdf(Y).sum())


@pytest.mark.parametrize("dtype", ["float64", "Int64", "Float32", "category"])
@pytest.mark.parametrize("index", [[5, 0, 1], [7, 7, 7]])
def test_columns_with_other_labels_go_by_position(dtype, index):
    x, y = pd.Series([1, 2, 4], index=index).astype(dtype), pd.Series(Y, index=[1, 2, 0])
    assert line(x, y).logp(beta=0.5) == line(np.array([1.0, 2, 4]), Y).logp(beta=0.5)


@pytest.mark.parametrize(
    ("labels", "levels", "order"),
    [
        (["b", "a", "b"], None, ["a", "b"]),
        (pd.Series(["b", "a", "b"]), None, ["a", "b"]),
        (["b", "a", "b"], ["c", "b", "a"], ["c", "b", "a"]),
        (pd.Series(pd.Categorical(["b", "a", "b"], ["b", "z", "a"])), None, ["b", "z", "a"]),
        ([10, 9, 10], None, [9, 10]),
        (["1", 1, "1"], None, [1, "1"]),
        ([datetime.date(2020, 1, 1), 7, datetime.date(2020, 1, 1)], None, [datetime.date(2020, 1, 1), 7]),
        ([("a", 2), ("a", 1), ("a", 2)], None, [("a", 1), ("a", 2)]),
        (
            np.array(["2020-02", "2020-01", "2020-02"], "M8[M]"),
            None,
            np.array(["2020-01", "2020-02"], "M8[M]"),
        ),
    ],
)
def test_groups_give_codes_and_labels(labels, levels, order):
    fit = fm.sample(grouped(labels, [5.0, -5.0, 5.0], levels), rng=1)
    assert list(fit.coords["g"]) == list(order)
    means = dict(zip(order, fit["a"].mean((0, 1)), strict=True))
    assert [round(means[label]) for label in labels] == [5, -5, 5]


def test_summary_rows_carry_the_labels():
    assert list(fm.sample(grouped(["u", "t"], [1.0, 2.0]), rng=1).summary().index) == ["a[t]", "a[u]"]


def test_later_labels_are_appended():
    @fm.model
    def matches():
        home, away = fm.groups("team", ["x", "m"]), fm.groups("team", ["a", "x"])
        fm.track("codes", np.stack([home, away]))

    assert fm.simulate(matches(), 1)["codes"].tolist() == [[[1, 0], [2, 1]]]


def test_other_data_reuse_the_machine_code():
    @fm.model
    def logistic(x, y, scale):
        fm.observe("y", fm.Bernoulli(logit=x @ fm.latent("b", fm.Normal(0, scale), shape=3)), y)

    def compile_for(n):
        rng = np.random.default_rng(n)
        posterior_of(logistic(rng.normal(size=(n, 3)), rng.integers(2, size=n), n / 7), None).entry(True)
        return machine_code.cache_info().misses

    assert compile_for(50) == compile_for(51) == compile_for(64) == compile_for(5000)


def test_diagram_shows_plates_and_direct_arrows_only():
    lines = [text.strip() for text in line(Y, Y).diagram().splitlines()]
    assert lines[0] == "flowchart TD" and 'subgraph plate0["3"]' in lines
    assert [text for text in lines if "-->" in text] == ["v0 --> v1", "v1 --> v2"]


def test_diagram_keeps_names_as_text():
    diagram = fm.model(lambda: fm.latent('<b>"x"]', fm.Normal(0, 1)))().diagram()
    assert "#60;b#62;#34;x#34;#93;" in diagram


@pytest.mark.parametrize("gap", [None, pd.NA])
def test_a_list_with_gaps_is_an_array(gap):
    @fm.model
    def doubled(y):
        fm.observe("y", fm.Normal(fm.latent("mu", fm.Flat()), 1), 2 * y)

    assert doubled([1, gap]).logp(mu=0) == pytest.approx(stats.norm.logpdf(2))
