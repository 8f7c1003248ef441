import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.moments import assert_moments
from support.workflow import SD, coin, grouped_fit, line, line_data, line_fit, line_posterior, whitened

import fermiac as fm
from fermiac.mcmc import Run
from fermiac.models.rebinding.arguments import join


def test_ten_updates_agree_with_one_fit():
    x, y = line_data(55)
    fit = fm.sample(line(x[:5], y[:5]), rng=1)
    for start in range(5, 55, 5):
        fit = fit.update(x=x[start : start + 5], y=y[start : start + 5], rng=start)
    assert fit["mu"].shape == (4, 1000, 55)
    assert_moments(whitened(fit, x, y), 0, 1)


def test_scalars_stack_and_options_stay():
    first = fm.sample(coin(57, 100), 1500, chains=3, sampler=fm.Metropolis(), init={"p": 0.5}, rng=1)
    fit = first.update(heads=63, rng=2).update(heads=40, rng=3)
    exact = stats.beta(161, 141)
    assert_moments(fit["p"], exact.mean(), exact.std())
    assert fit["p"].shape == (3, 1500) and "accepted" in fit.stats
    np.testing.assert_array_equal(first.update(heads=63, rng=2)["p"], first.update(heads=63, rng=2)["p"])


def test_new_groups_are_appended():
    fit = grouped_fit().update(group=["a", "a", "h"], y=[4.0, 4.2, 2.0], rng=1)
    assert list(fit.coords["group"]) == [*"bcdefgh", "a"]
    assert abs(fit.summary().loc["alpha[a]", "mean"] - 4) < 0.3
    assert len(grouped_fit().coords["group"]) == 7


def test_a_fit_keeps_its_model_through_pickle():
    fit = pickle.loads(pickle.dumps(line_fit()))
    np.testing.assert_array_equal(fit.predict(rng=1)["y"], line_fit().predict(rng=1)["y"])


def test_fixed_values_stay():
    @fm.model
    def model(x, y):
        centre = fm.track("centre", fm.fixed("c", x.mean()))
        fm.observe("y", fm.Normal(fm.latent("a", fm.Normal(0, 5)) + x - centre, 1), y)

    fit = (
        fm.sample(model([1.0, 3.0], [0.0, 2.0]), rng=1)
        .update(x=20.0, y=19.0, rng=1)
        .update(x=9.0, y=8.0, rng=1)
    )
    assert (fit["centre"] == 2).all()


def test_missing_outcomes_are_forecasts():
    mean, cov = line_posterior(*line_data())
    y = line_fit().update(x=[9.0], y=[np.nan], rng=1)["y"]
    row = np.array([1, 9.0])
    assert_moments(y[..., -1], row @ mean, np.sqrt(row @ cov @ row + SD**2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs new data"),
        ({"z": 1}, "no argument 'z'"),
        ({"x": [1.0, 2.0]}, "No new rows were given for y"),
        ({"x": 1.0, "y": None}, "NaN"),
        ({"x": np.ones((2, 2)), "y": 1.0}, "x has rows of shape"),
    ],
)
def test_wrong_input(arguments, message):
    with pytest.raises(fm.ModelError, match=message):
        line_fit().update(**arguments)


DAYS = np.array(["2020-01-01", "2020-01-02"], "datetime64[D]")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (1, 2, np.array([1, 2])),
        (1, [2.5, 3], np.array([1, 2.5, 3])),
        (np.array([1, 2]), [], np.array([1, 2])),
        (np.array([1, 2]), [None, 3], np.array([1, 2, np.nan, 3])),
        (np.array([1, 2]), pd.Series([3, 4], [9, 8]), np.array([1, 2, 3, 4])),
        (np.array([1, 2]), "new", np.array([1, 2, "new"], object)),
        (np.array(["a"]), ["long", 7], np.array(["a", "long", 7], object)),
        (np.array(["a"]), "long", np.array(["a", "long"])),
        (np.eye(2), [5, 6], np.array([[1.0, 0], [0, 1], [5, 6]])),
        (DAYS[:1], DAYS[1].item(), DAYS),
        ("a", "bc", ["a", "bc"]),
        (["a", 1], ("b",), ["a", 1, "b"]),
        (None, 3, 3),
    ],
)
def test_joining(old, new, expected):
    joined = join("x", old, new)
    assert type(joined) is type(expected)
    np.testing.assert_array_equal(joined, expected, strict=True)


def test_joining_masks_dicts_and_pandas():
    assert join("x", np.ones(1), np.ma.array([1.0, 2.0], mask=[0, 1])).mask.tolist() == [False, False, True]
    assert join("x", {"a": ["p"], "k": 3}, {"a": "q"}) == {"a": ["p", "q"], "k": 3}
    old = pd.DataFrame({"g": pd.Categorical(["z", "m"], ["z", "m"]), "y": [1, 2]})
    joined = join("x", old, pd.DataFrame({"y": [pd.NA], "extra": [0], "g": ["a"]}))
    expected = pd.DataFrame({"g": pd.Categorical(["z", "m", "a"], ["z", "m", "a"]), "y": [1, 2, np.nan]})
    pd.testing.assert_frame_equal(joined, expected)
    pd.testing.assert_series_equal(join("x", old["y"], 3), pd.Series([1, 2, 3], name="y"))
    assert join("x", old, {"g": "z", "y": 5})["y"].tolist() == [1, 2, 5]
    with pytest.raises(fm.ModelError, match=r"lacks the columns \['y'\]"):
        join("x", old, old[["g"]])


@fm.model
def coins(coin, heads):
    """Its effects are not Gaussian, or warm-up would start at their mode and have little left to save."""
    coin = fm.groups("coin", coin)
    mu, tau = fm.latent("mu", fm.Normal(0, 1)), fm.latent("tau", fm.HalfNormal(1))
    odds = fm.latent("odds", fm.StudentT(10, mu, tau), dims="coin")
    fm.observe("heads", fm.Binomial(100, logit=odds[coin]), heads)


@pytest.mark.parametrize("spread", [0.3, 1.0])
def test_the_old_draws_save_gradients_also_with_new_groups(spread, monkeypatch):
    rng, counts, keep = np.random.default_rng(0), [], Run.keep
    heads = rng.binomial(100, 1 / (1 + np.exp(-rng.normal(0, spread, 200))))
    old = fm.sample(coins(np.arange(195), heads[:195]), rng=1)

    def counted(run, *arguments):
        warm_up, kept = run.scheduler.calls, keep(run, *arguments)
        counts.append((warm_up, run.scheduler.calls))
        return kept

    monkeypatch.setattr(Run, "keep", counted)
    cold = [fm.sample(coins(np.arange(200), heads), rng=seed) for seed in range(3)]
    warm = [old.update(coin=np.arange(195, 200), heads=heads[195:], rng=seed) for seed in range(3, 6)]
    warm_up, total = np.sum(counts[3:], axis=0) / np.sum(counts[:3], axis=0)
    assert warm_up < 0.7 and total < 1
    a, b = cold[0].summary(), warm[0].summary()
    assert (abs(a["mean"] - b["mean"]) / np.hypot(a["mcse_mean"], b["mcse_mean"])).max() < 5


@pytest.mark.parametrize("seed", range(4))
def test_a_mode_that_the_new_data_raise_is_not_hidden(seed):
    @fm.model
    def signed(square, value):
        x = fm.latent("x", fm.Normal(0, 2))
        fm.observe("square", fm.Normal(x**2, 0.1), square)
        fm.observe("value", fm.Normal(x, 0.25), value)

    old = fm.sample(signed([1.0], [1.0]), rng=1)
    assert old["x"].min() > 0
    assert (old.update(value=[-1.0], rng=seed)["x"] > 0).mean() == pytest.approx(0.5, abs=0.05)


def test_data_that_leave_the_old_draws_far_behind():
    x, y = line_data()
    new = line_fit().update(x=np.tile(x, 20), y=np.tile(y + 50, 20), rng=1)
    assert_moments(whitened(new, np.tile(x, 21), np.concatenate([y, np.tile(y + 50, 20)])), 0, 1)


def test_a_number_that_the_rows_shared_is_repeated_for_each():
    fit = fm.sample(coin(57, 100), rng=1).update(heads=63, rng=2).update(heads=[5, 1], flips=10, rng=3)
    exact = stats.beta(1 + 126, 1 + 94)
    assert_moments(fit["p"], exact.mean(), exact.std())


def test_an_outcome_is_never_repeated():
    with pytest.raises(fm.ModelError, match="shape"):
        line_fit().update(x=[1.0, 2.0], y=3.0)
