"""Statistics of the rows, series and mediators, when a fit is carried to other data."""

import collections
import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from support.optional import pl

import fermiac as fm

pytestmark = pytest.mark.filterwarnings("ignore::fermiac.FitWarning")
RNG = np.random.default_rng(0)
X, Y = RNG.gamma(2, 1, 24), RNG.normal(size=24)


def quick(model):
    return fm.sample(model, 100, chains=2, rng=1)


@fm.model
def response(x, y, feature):
    decay = fm.latent("decay", fm.Beta(2, 2))
    mu = fm.track("mu", fm.latent("b", fm.Normal(0, 1)) * feature(x, decay))
    fm.observe("y", fm.Normal(mu, 1), y)


SERIES = {
    "scan": lambda x, decay: fm.scan(lambda held, new: (new + decay * held,) * 2, 0.0, x)[1],
    "scan from a latent": lambda x, decay: fm.scan(lambda held, new: (new + decay * held,) * 2, decay, x)[1],
    "cumsum": lambda x, decay: np.cumsum(x**decay),
    "plain cumsum": lambda x, decay: np.cumsum(x),
    "convolve": lambda x, decay: np.convolve(x, decay ** np.arange(5))[: len(x)],
    "full kernel": lambda x, decay: np.convolve(x, decay ** np.arange(len(x)))[: len(x)],
    "centred kernel": lambda x, decay: np.convolve(x, decay ** abs(np.arange(-2, 3)), "same"),
    "plain convolve": lambda x, decay: np.convolve(x, [1, 0.5, 0.2])[: len(x)],
    "with a trend": lambda x, decay: np.cumsum(decay * x) + np.arange(len(x)),
    "python loop": lambda x, decay: np.stack(
        [x[t] + (decay * x[t - 1] if t else 0 * decay) for t in range(len(x))]
    ),
}


@pytest.mark.parametrize("name", SERIES)
def test_a_series_predicts_when_changed_or_longer(name):
    fit = quick(response(X, Y, SERIES[name]))
    for x in 1.1 * X, X[::-1], np.append(X, X[:5]), np.append(2 * X, X[:5]):
        expected = fit["b"][1, 7] * SERIES[name](x, fit["decay"][1, 7])
        np.testing.assert_allclose(fit.predict(x=x)["mu"][1, 7], expected)
    with pytest.raises(fm.ModelError, match="whole series from its start"):
        fit.predict(x=X[-8:] + 1)


STATISTICS = {
    "mean": lambda x, decay: x - x.mean(),
    "largest": lambda x, decay: x / x.max(),
    "least": lambda x, decay: x - x.min(),
    "first": lambda x, decay: x - x[0],
    "share": lambda x, decay: x / x.sum(),
    "codes": lambda x, decay: np.stack([decay, 1 - decay])[pd.factorize(x > 1.5)[0]],
    "mean in a scan": lambda x, decay: SERIES["scan"](x - x.mean(), decay),
    "largest in a scan": lambda x, decay: SERIES["scan"](x / x.max(), decay),
    "first in a scan": lambda x, decay: SERIES["scan"](x / x[0], decay),
    "largest of a scan": lambda x, decay: (s := SERIES["scan"](x, decay)) / s.max(),
    "mean of a cumsum": lambda x, decay: np.cumsum(x) - np.cumsum(x).mean(),
}


@pytest.mark.parametrize("name", STATISTICS)
def test_a_statistic_is_refused_everywhere(name):
    fit, other = quick(response(X, Y, STATISTICS[name])), np.where(X > 1.5, 0.3 * X, 3 + X).clip(0.1) * 0.9
    other[0] = 0.05 if X[0] > 1.5 else 20
    for x in other, np.append(other, X[:5]), other[:5]:
        with pytest.raises(fm.ModelError, match=r"fm\.fixed"):
            fit.predict(x=x)
        with pytest.raises(fm.ModelError, match=r"fm\.fixed"):
            fm.simulate(response(x, None, STATISTICS[name]), given=fit)
    with pytest.raises(fm.ModelError, match=r"fm\.fixed"):
        fm.sample(response(other[:1], Y[:1], STATISTICS[name]).with_prior(fit.as_prior()))


@pytest.mark.parametrize("labels", [["b"] * 8, ["b", "a"] * 4, ["b"]])
def test_codes_made_by_hand_are_refused(labels):
    @fm.model
    def coded(g, y):
        fm.observe("y", fm.Normal(fm.latent("a", fm.Normal(0, 5), shape=2)[pd.factorize(g)[0]], 1), y)

    fit, new = quick(coded(np.repeat(["a", "b"], 4), Y[:8])), np.array(labels)
    for carry in (
        lambda: fit.predict(g=new),
        lambda: fm.sample(coded(new, Y[: len(new)]).with_prior(fit.as_prior())),
    ):
        with pytest.raises(fm.ModelError, match=r"fm\.groups"):
            carry()


def test_codes_made_by_hand_are_never_wrong_for_shuffled_rows():
    @fm.model
    def coded(g, y):
        fm.observe("y", fm.Normal(fm.track("mu", fm.latent("a", fm.Normal(), 3)[pd.factorize(g)[0]]), 1), y)

    g = pd.Series(list("abc") * 4)
    fit, refused = quick(coded(g, Y[:12])), 0
    for seed in range(30):
        new = g.sample(frac=1, random_state=seed)
        try:
            np.testing.assert_array_equal(fit.predict(g=new)["mu"], fit["mu"][..., new.index])
        except fm.ModelError:
            refused += 1
    assert 0 < refused < 30


def test_time_from_the_first_date_is_refused():
    dates = pd.Series(pd.date_range("2020-01-01", periods=60))
    fit = quick(response(dates[:24], Y, lambda date, _: (date - date.iloc[0]).dt.days))
    assert fit.predict(x=dates)["mu"].shape == (2, 100, 60)
    with pytest.raises(fm.ModelError, match=r"fm\.fixed"):
        fit.predict(x=dates[24:])


def test_rows_along_the_second_axis():
    plain, centred = (
        quick(
            response(np.stack([X, Y]), Y, lambda x, decay, c=c: [1, 2] @ (x - c * x.mean(1, keepdims=True)))
        )
        for c in (0, 1)
    )
    np.testing.assert_allclose(plain.predict(x=np.ones((2, 3)))["mu"][..., 0], 3 * plain["b"])
    with pytest.raises(fm.ModelError, match=r"fm\.fixed"):
        centred.predict(x=np.stack([X, Y]) + 1)


@pytest.mark.parametrize(
    "kind",
    [collections.namedtuple("Data", "x y"), dataclasses.make_dataclass("Data", "xy"), lambda *pair: pair],
)
def test_columns_in_a_tuple_or_an_object_are_rows_too(kind):
    @fm.model
    def line(data, centred):
        x, y = data if isinstance(data, tuple) else (data.x, data.y)
        fm.observe(
            "y", fm.Normal(fm.track("mu", fm.latent("b", fm.Normal()) * (x - centred * x.mean())), 1), y
        )

    old, new = kind(X[:20], Y[:20]), kind(X[20:], Y[20:])
    fit = quick(line(old, False))
    np.testing.assert_allclose(fit.predict(data=new)["mu"], fit["b"][..., None] * X[20:])
    assert fit.update(data=new, rng=1)["mu"].shape == (2, 100, 24)
    fit = quick(line(old, True))
    for carry in lambda: fit.predict(data=new), lambda: quick(line(new, True).with_prior(fit.as_prior())):
        with pytest.raises(fm.ModelError, match=r"fm\.fixed"):
            carry()


@pytest.mark.parametrize("frame", [False, True])
def test_polars_rows_are_checked_too(frame):
    def table(rows):
        return pl.DataFrame({"x": X[rows]}) if frame else pl.Series(X[rows])

    def feature(centred):
        return lambda x, _: (x := (x["x"] if frame else x).to_numpy()) - centred * x.mean()

    old, new = table(slice(20)), table(slice(20, None))
    fit = quick(response(old, Y[:20], feature(False)))
    np.testing.assert_allclose(fit.predict(x=new)["mu"], fit["b"][..., None] * X[20:])
    assert fit.update(x=new, y=Y[20:], rng=1)["mu"].shape == (2, 100, 24)
    with pytest.raises(fm.ModelError, match=r"other rows of x.*fm\.fixed"):
        quick(response(old, Y[:20], feature(True))).predict(x=new)


def test_a_statistic_of_another_models_own_argument_is_refused():
    other = fm.model(lambda later: fm.track("mu", fm.latent("b", fm.Normal()) * (later - later.mean())))
    with pytest.raises(fm.ModelError, match=r"rows of later.*fm\.fixed"):
        fm.simulate(other(X + 10), given=quick(response(X, Y, STATISTICS["mean"])))


def test_an_index_that_is_not_read_may_repeat_in_an_update():
    @fm.model
    def located(data):
        fm.observe(
            "y", fm.Normal(fm.track("mu", fm.latent("b", fm.Normal()) * data.x.loc[data.index]), 1), data.y
        )

    data = pd.DataFrame({"x": X, "y": Y})
    assert quick(located(data[::2])).update(data=data[:5], rng=1)["mu"].shape == (2, 100, 17)


LIKELIHOODS = {
    "standardised outcome": lambda b, x, y: fm.observe("y", fm.Normal(b * x, 1), y - y.mean()),
    "summed factor": lambda b, x, y: fm.factor("y", fm.Normal(b * (x - x.mean()), 1).logpdf(y).sum()),
    "time from the position": lambda b, x, y: fm.observe("y", fm.Normal(b * np.arange(len(x)), 1), y),
    "latent for each row": lambda b, x, y: fm.observe(
        "y", fm.Normal(fm.latent("t", fm.Normal(b, 1), len(y)), 1), y
    ),
}
CARRIED = {
    "fixed": lambda b, x, y: fm.observe("y", fm.Normal(b * (x - fm.fixed("centre", x.mean())), 1), y),
    "summed factor": lambda b, x, y: fm.factor("y", fm.Normal(b * x, 1).logpdf(y).sum()),
    "sufficient statistic": lambda b, x, y: fm.observe("y", fm.Normal(b, len(y) ** -0.5), y.mean()),
}


@fm.model
def regression(x, y, likelihood):
    likelihood(fm.latent("b", fm.Normal(0, 5)), x, y)


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_a_learnt_prior_is_refused_where_its_latents_change_their_meaning(name):
    prior = quick(regression(X[:12], Y[:12], LIKELIHOODS[name])).as_prior()
    with pytest.raises(fm.ModelError, match=r"fit\.update"):
        fm.sample(regression(X[12:], Y[12:], LIKELIHOODS[name]).with_prior(prior))


@pytest.mark.parametrize("name", CARRIED)
def test_a_learnt_prior_carries_over_and_holds_no_rows(name):
    old = fm.sample(regression(X[:12], Y[:12], CARRIED[name]), rng=1)
    prior, exact = old.as_prior(), old.update(x=X[12:], y=Y[12:], rng=1)["b"]
    new = fm.sample(regression(X[12:], Y[12:], CARRIED[name]).with_prior(prior), rng=1)["b"]
    assert new.mean() == pytest.approx(exact.mean(), abs=0.15 * exact.std())
    assert not any(value.tobytes() in pickle.dumps(prior) for value in (*X[:12], *Y[:12]))


def test_columns_in_another_order_are_put_back():
    @fm.model
    def plane(table, y):
        fm.observe(
            "y", fm.Normal(fm.track("mu", table.to_numpy() @ fm.latent("b", fm.Normal(0, 5), 2)), 0.1), y
        )

    table = pd.DataFrame({"p": X, "q": Y})
    fit, swapped = quick(plane(table, 2 * X)), table[["q", "p"]]
    later = quick(plane(swapped, 2 * X).with_prior(fit.as_prior()))
    for mu in (
        fit.predict(table=swapped)["mu"],
        later["mu"],
        fm.simulate(plane(swapped, None), given=fit)["mu"],
    ):
        np.testing.assert_allclose(mu.mean((0, 1)), 2 * X, atol=0.1)


@pytest.mark.parametrize("form", ["loop", "slice", "factor"])
def test_new_rows_that_reach_no_likelihood_are_refused(form):
    @fm.model
    def counted(n, y):
        d = fm.Normal(fm.latent("mu", fm.Normal(0, 10)), 1)
        for i in range(n) if form == "loop" else [slice(n)]:
            fm.factor("y", d.logpdf(y[i])) if form == "factor" else fm.observe(f"y{i}", d, y[i])

    with pytest.raises(fm.ModelError, match=r"would not reach y.*len\(y\)"):
        quick(counted(3, [0.0, 0, 0])).update(y=[10.0, 10, 10])


def test_new_rows_may_be_filtered_out():
    @fm.model
    def valid(y):
        fm.observe("y", fm.Normal(fm.latent("mu", fm.Normal(0, 10)), 1), y[y < 5])

    assert quick(valid(Y)).update(y=[99.0], rng=1)["mu"].mean() == pytest.approx(Y.mean(), abs=0.1)


def test_a_prior_that_is_scaled_by_the_rows_matters_only_for_new_groups():
    @fm.model
    def scaled(g, x, y):
        g = fm.groups("g", g)
        b = fm.latent("b", fm.Normal(fm.latent("m", fm.Normal(0, 1 / x.std())), 1 / x.std()), dims="g")
        fm.observe("y", fm.Normal(b[g] * x, 1), y)

    fit = quick(scaled([0, 1] * 12, X, Y))
    assert fit.predict(g=[1], x=[2.0])["y"].shape == (2, 100, 1)
    with pytest.raises(fm.ModelError, match=r"prior of b.*fm\.fixed") as caught:
        fit.predict(g=[1, 2], x=[2.0, 3.0])
    assert "fit.update" not in str(caught.value)


def test_an_invalid_parameter_in_new_rows_is_named():
    fit = quick(fm.model(lambda se, y: fm.observe("y", fm.Normal(fm.latent("m", fm.Normal()), se), y))(X, Y))
    for se, cause in (-1.0, "sigma must be"), (np.nan, "NaN|nan"):
        with pytest.raises(fm.ModelError, match=cause):
            fit.predict(se=[1.0, se])


def mediation(dose, level, outcome, returned=True):
    seen = fm.observe("level", fm.Normal(fm.latent("a", fm.Normal(0, 5)) * dose, 1), level)
    mean = fm.track("mean", fm.latent("b", fm.Normal(0, 5)) * (seen if returned else level))
    fm.observe("outcome", fm.Normal(mean, 1), outcome)


def test_a_change_flows_through_a_mediator_unless_its_data_are_given_again():
    model, doses = fm.model(mediation), np.ones(24)
    fit = quick(model(X, 2 * X + Y, 6 * X))
    for new in fit.predict(dose=doses, rng=1), fit.predict(dose=[1.0, 2.0], rng=1):
        np.testing.assert_allclose(new["mean"], new["b"][..., None] * new["level"])
    for held in (
        fit.predict(dose=doses, level=2 * X + Y),
        fm.simulate(model(doses, 2 * X + Y, None), given=fit),
    ):
        np.testing.assert_allclose(held["mean"], fit["mean"])
    np.testing.assert_allclose(fit.predict(outcome=None)["mean"], fit["mean"])


def test_a_change_flows_through_a_column_that_is_left_as_it_was():
    data = pd.DataFrame({"dose": X, "level": 2 * X + Y, "outcome": 6 * X})
    fit = quick(fm.model(lambda data: mediation(data.dose, data.level, data.outcome))(data))
    new = fit.predict(data=data.assign(dose=1.0), rng=1)
    np.testing.assert_allclose(new["mean"], new["b"][..., None] * new["level"])


def test_a_mediator_that_is_read_from_its_argument_is_refused():
    fit = quick(fm.model(mediation)(X, 2 * X + Y, 6 * X, returned=False))
    with pytest.raises(fm.ModelError, match=r"value that fm\.observe returns"):
        fit.predict(dose=np.ones(24))


@fm.model
def fields(field, x, y):
    field = fm.groups("field", field)
    a = fm.latent("a", fm.Normal(0, fm.latent("tau", fm.HalfNormal(2))), dims="field")
    fm.observe(
        "y", fm.Normal(a[field] + fm.latent("b", fm.Normal(0, 2)) * (x - fm.fixed("c", x.mean())), 1), y
    )


@fm.model
def profit(field, x, price):
    field = fm.groups("field", field)
    a = fm.latent("a", fm.Normal(0, fm.latent("tau", fm.HalfNormal(2))), dims="field")
    harvest = fm.track("harvest", a[field] + fm.latent("b", fm.Flat()) * (x - fm.fixed("c", x.mean())))
    fm.track("profit", harvest * fm.latent("market", fm.LogNormal(np.log(price), 0.1)))


@pytest.mark.parametrize("saved", [False, True])
def test_another_model_runs_on_the_draws_of_a_fit(saved, tmp_path):
    fit = quick(fields(list("bcd") * 8, X, Y))
    if saved:
        fit.save(tmp_path / "fit.nc")
        fit = fm.load(tmp_path / "fit.nc")
    new = fm.simulate(profit(["d", "a"], [1.0, 5.0], 3.0), given=fit, rng=1)
    assert new["a"].shape == (2, 100, 4) and np.log(new["market"] / 3).std() == pytest.approx(0.1, abs=0.02)
    np.testing.assert_allclose(new["harvest"][..., 0], fit["a"][..., 2] + fit["b"] * (1 - X.mean()))
    few = fm.simulate(profit(["d"], [1.0], 3.0), 2, given=fit)
    np.testing.assert_array_equal(few["b"], fit["b"][:, [0, -1]])


@pytest.mark.parametrize(
    ("latent", "message"),
    [
        (lambda: fm.latent("other", fm.Normal()), "none of the fit's latents"),
        (lambda: fm.latent("b", fm.Normal(), shape=2), "shape of the latent b"),
        (lambda: fm.latent("b", fm.Normal()) + fm.latent("c", fm.Flat()), "c has an improper prior"),
    ],
)
def test_a_model_that_does_not_suit_the_fit_is_refused(latent, message):
    with pytest.raises(fm.ModelError, match=message):
        fm.simulate(fm.model(latent)(), given=quick(fields(list("bcd") * 8, X, Y)))
