"""The solvers in a model: the verdict, the checks of meaning, and all that follows a fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fermiac as fm

TIMES = np.linspace(0.5, 8, 12)
NOISE = np.random.default_rng(0).normal(size=100)


def solved(rate, times, when, doses):
    return fm.ode(lambda t, y: -rate * y, 1.0, times, jumps=(when, doses))


def exact(rate, times, when, doses):
    since = times[:, None] - when
    return np.exp(-rate * times) + np.sum(np.where(since > 0, doses * np.exp(-rate * since), 0), 1)


@fm.model
def decay(times, y, when, doses, curve=solved):
    rate, share = fm.latent("rate", fm.LogNormal(-1, 0.5)), fm.latent("share", fm.Beta(4, 2))
    level = fm.track("level", curve(rate, times, when, share * doses))
    fm.observe("y", fm.Normal(level, 0.05), y)


DOSING = np.array([2.0, 5]), np.array([1.0, 2])
Y = exact(0.4, TIMES, DOSING[0], 0.7 * DOSING[1]) + 0.05 * NOISE[:12]
Y[4] = np.nan


@pytest.fixture(scope="module")
def fit():
    return fm.sample(decay(TIMES, Y, *DOSING), rng=1)


def test_a_fit_agrees_with_that_of_the_exact_solution(fit):
    twin = fm.sample(decay(TIMES, Y, *DOSING, exact), rng=2)
    ours, theirs = fit.summary(), twin.summary()
    assert fit.ok
    assert (abs(ours["mean"] - theirs["mean"]) <= 0.15 * theirs["sd"]).all()
    assert fit.loo(refit=True, rng=1).elpd == pytest.approx(twin.loo(refit=True, rng=1).elpd, abs=0.3)


@pytest.mark.parametrize(
    "changes",
    [
        {"times": np.array([20.0, 3, 0])},
        {"when": np.array([1.0, 3, 6]), "doses": np.array([5.0, 1, 1])},
        {"times": np.linspace(0, 30, 50), "when": np.array([10.0]), "doses": np.array([3.0])},
    ],
)
def test_it_predicts_new_times_and_doses(fit, changes):
    new = {"times": TIMES, "when": DOSING[0], "doses": DOSING[1], **changes}
    expected = exact(fit["rate"][1, 7], new["times"], new["when"], fit["share"][1, 7] * new["doses"])
    assert_allclose(fit.predict(**changes, rng=1)["level"][1, 7], expected, 1e-5, 1e-8)


def test_doses_may_not_hold_a_statistic_of_their_rows():
    @fm.model
    def model(doses, inside, outside):
        rate = fm.latent("rate", fm.LogNormal(-1, 0.5))
        level = solved(rate, TIMES, 2.0 * np.arange(len(doses)), doses / doses.mean() ** inside)
        fm.observe("y", fm.Normal(level * doses.mean() ** outside, 1), Y)

    assert fm.sample(model(DOSING[1], 0, 0), rng=1).predict(doses=np.ones(3))["y"].shape == (4, 1000, 12)
    for powers in (1, 0), (0, 1):
        with pytest.raises(fm.ModelError, match="each statistic"):
            fm.sample(model(DOSING[1], *powers), rng=1).predict(doses=np.ones(3))


def test_it_forecasts_with_a_longer_table_of_inputs():
    @fm.model
    def model(times, y, rain, centred):
        def f(t, level):
            return np.interp(t, np.arange(len(rain)), rain - centred * rain.mean()) - rate * level

        rate = fm.latent("rate", fm.LogNormal(-1, 0.5))
        fm.observe("y", fm.Normal(fm.ode(f, 1.0, times), 1), y)

    new = {"times": np.array([9.0, 14]), "rain": NOISE[:15]}
    assert fm.sample(model(TIMES, Y, NOISE[:9], 0), rng=1).predict(**new)["y"].shape == (4, 1000, 2)
    with pytest.raises(fm.ModelError, match="each statistic"):
        fm.sample(model(TIMES, Y, NOISE[:9], 1), rng=1).predict(**new)


def test_it_simulates():
    drawn = fm.simulate(decay(TIMES, None, *DOSING), 3000, rng=1)
    expected = [
        exact(a, TIMES, DOSING[0], b * DOSING[1]) for a, b in zip(drawn["rate"], drawn["share"], strict=True)
    ]
    assert_allclose(drawn["level"], expected, 1e-4)


def test_a_saved_or_pickled_fit_goes_on(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    for copy in fm.load(tmp_path / "fit.nc", model=decay(TIMES, Y, *DOSING)), pickle.loads(pickle.dumps(fit)):
        assert_array_equal(copy.extend(20)["rate"], fit.extend(20)["rate"])


@fm.model
def patients(visits, doses):
    who, dosed = fm.groups("patient", visits["id"]), fm.groups("patient", doses["id"])
    typical, spread = fm.latent("typical", fm.Normal(-1, 1)), fm.latent("spread", fm.HalfNormal(0.5))
    rate = np.exp(fm.latent("log_rate", fm.Normal(typical, spread), dims="patient"))
    jumps = doses["time"], doses["amount"], dosed
    level = fm.ode(
        lambda t, y, k: -k * y, np.zeros(len(rate)), visits["time"], args=(rate,), jumps=jumps, system=who
    )
    fm.observe("y", fm.LogNormal(np.log(fm.track("level", level)), 0.1), visits.get("y"))


def test_it_predicts_known_and_new_patients():
    names, rates = list("abcdefgh"), np.exp(-1 + 0.4 * NOISE[:8])
    visits = pd.DataFrame({"id": names * 4, "time": np.repeat([1.0, 2, 4, 6], 8)})
    visits["y"] = 10 * np.exp(-np.tile(rates, 4) * visits["time"] + 0.1 * NOISE[8:40])
    doses = pd.DataFrame({"id": names, "time": 0.0, "amount": 10.0})
    fit = fm.sample(patients(visits, doses), rng=1)
    assert fit.ok
    assert_allclose(np.exp(fit["log_rate"]).mean((0, 1)), rates, atol=0.05)
    later = pd.DataFrame({"id": ["c", "new"], "time": 3.0})
    level = fit.predict(visits=later, doses=later.assign(time=1.0, amount=5.0), rng=1)["level"]
    assert_allclose(level[..., 0], 5 * np.exp(-2 * np.exp(fit["log_rate"][..., 2])), 1e-5)
    assert level[..., 1].std() > 3 * level[..., 0].std()


def problems_of(model, **options):
    with pytest.warns(fm.FitWarning):
        return " ".join(fm.sample(model, rng=1, **options).problems)


@fm.model
def limited(solve):
    fm.observe("y", fm.Normal(np.sum(solve(fm.latent("a", fm.Normal(0, 1)))), 100), 0.0)


@pytest.mark.parametrize("sampler", [None, fm.Metropolis()])
@pytest.mark.parametrize(
    ("solve", "message"),
    [
        (lambda a: fm.ode(lambda t, y: y * y, a, [0.5])[0], "fm.ode could not go on"),
        (lambda a: fm.ode(lambda t, y: np.cos(a * t), 0, [9.0], max_steps=30)[0], "more than max_steps"),
        (lambda a: fm.root(lambda x: x - a, 0, bounds=(-2, 2)), "fm.root found no root"),
    ],
)
def test_the_verdict_tells_of_failed_solves(solve, message, sampler):
    assert not np.isfinite(limited(solve).logp(a=5.0))
    assert message in problems_of(limited(solve), draws=200, sampler=sampler)
    with pytest.raises(fm.ModelError, match=message):
        fm.simulate(limited(solve), 1000, rng=1)
    with pytest.raises(fm.ModelError, match=message):
        fm.sample(limited(lambda a: solve(9 + np.tanh(a))), rng=1)


@fm.model
def oscillator(y, **tolerances):
    rate = fm.latent("rate", fm.Normal(4.4, 0.01))
    state = fm.track("state", fm.ode(lambda t, y: [rate * y[1], -rate * y[0]], [0, 1], TIMES, **tolerances))
    if y is not None:
        fm.observe("y", fm.Normal(state[:, 0], 0.01), y)


@pytest.mark.parametrize(
    ("y", "message"), [(np.sin(4.4 * TIMES), "the log density moves"), (None, "the draws of state move")]
)
def test_the_verdict_tells_of_a_coarse_tolerance(y, message):
    assert fm.sample(oscillator(y), rng=1).ok
    assert message in problems_of(oscillator(y, rtol=0.05))


def test_the_verdict_tells_of_a_pulse_that_the_steps_leap_over():
    @fm.model
    def model():
        size = fm.latent("size", fm.Normal(0, 1))
        total = fm.ode(lambda t, y: 1 + size * np.exp(-4 * (y - 60) ** 2), 0, [100.0])
        fm.observe("y", fm.Normal(total, 0.1), [101.0])

    assert "the log density moves" in problems_of(model())


def test_a_plain_log_density_with_a_solver_is_compiled():
    def log_density(x):
        return -200 * (fm.ode(lambda t, y: np.array([-x[0] * y[0]]), [1], [1])[0, 0] - 0.5) ** 2 - x[0] ** 2

    fit = fm.sample(log_density, init=np.ones(1), rng=1)
    assert "NUTS" in str(fit)
    grid = np.linspace(0, 3, 3001)
    exact = np.average(grid, weights=np.exp(-200 * (np.exp(-grid) - 0.5) ** 2 - grid**2))
    assert fit["x"].mean() == pytest.approx(exact, abs=0.01)


def test_a_discrete_latent_is_summed_out_through_the_solver():
    @fm.model
    def model(curve):
        fast, rate = fm.latent("fast", fm.Bernoulli(0.5)), fm.latent("rate", fm.LogNormal(-1, 0.2))
        fm.observe("y", fm.Normal(curve(rate * (1 + fast), TIMES, *DOSING), 0.5), Y)

    ours, theirs = (fm.sample(model(curve), rng=1)["fast"].mean() for curve in (solved, exact))
    assert ours == pytest.approx(theirs, abs=0.06)


@pytest.mark.parametrize(
    ("solve", "message"),
    [
        (lambda a: fm.ode(lambda t, y: -y if y > a else y, 1.0, [1.0]), "np.where"),
        (lambda a: fm.ode(lambda t, y: -y if t > 1 else y, a, [1.0]), "np.where"),
        (
            lambda a: fm.ode(lambda t, y: fm.latent("b", fm.Normal(0, 1)) * y, a, [1.0]),
            "b is declared inside",
        ),
        (lambda a: fm.ode(lambda t, y: fm.external(np.sin, y), a, [1.0]), "to fm.external or"),
        (lambda a: fm.ode(lambda t, y: np.interp(t, [0, 1], [1, np.nan]), a, [1.0]), "hold NaN"),
        (
            lambda a: fm.ode(lambda t, y: y * np.random.default_rng().random(), a, [1.0]),
            "other numbers each time",
        ),
        (lambda a: fm.root(lambda x: x + x.sum() - a, [0, 0], bounds=(-9, 9)), "depends on other elements"),
    ],
)
def test_errors_teach(solve, message):
    with pytest.raises(fm.ModelError, match=message):
        limited(solve).logp(a=0.5)
