import numpy as np
import pytest

import fermiac as fm
from fermiac.formula.splines import basis_at, fit_basis


@pytest.mark.parametrize("period", [None, 7.0])
def test_independent_weights_are_the_penalty_on_the_second_derivative(period):
    x = np.random.default_rng(0).uniform(3, 10, 200)
    grid = np.linspace(3, 10, 7001)
    bends = np.diff(basis_at(fit_basis("x", x, period, 8), grid), 2, axis=0)
    penalty = bends.T @ bends
    np.testing.assert_allclose(penalty / penalty[0, 0], np.eye(len(penalty)), atol=0.005)


def test_a_curve_goes_on_straight_or_repeats():
    x = np.linspace(0, 5, 30)
    beyond = basis_at(fit_basis("x", x, None, 20), np.array([6.0, 7, 8]))
    np.testing.assert_allclose(np.diff(beyond, 2, axis=0), 0, atol=1e-9)
    periodic = fit_basis("x", x, 6, 20)
    np.testing.assert_allclose(basis_at(periodic, x), basis_at(periodic, x - 18), atol=1e-9)


@pytest.mark.parametrize("labels", [["bent", "straight"], [False, True], [1, 2]])
def test_each_level_gets_its_own_curve_and_smoothness(labels):
    rng = np.random.default_rng(0)
    x, f = rng.uniform(0, 10, 300), np.resize(labels, 300)
    truth = np.where(f == labels[0], np.sin(x), 2 - 0.3 * x)
    fit = fm.sample(fm.regression("y ~ s(x, by=f)", {"x": x, "f": f, "y": rng.normal(truth, 0.3)}), rng=1)
    error = fit.predict(rng=1)["y"].mean((0, 1)) - truth
    assert fit.ok and error.std() < 0.09
    bent, straight = np.median(fit["sd_s_x_f"], (0, 1))
    assert bent > 10 * straight


def test_a_period_may_be_a_product():
    data = {"x": np.arange(20.0), "y": np.sin(np.arange(20))}
    models = (fm.regression(f"y ~ s(x, period={period})", data) for period in ("4 * np.pi / 2", 2 * np.pi))
    np.testing.assert_array_equal(*(fm.simulate(model, 2, rng=1)["y"] for model in models))


def test_a_periodic_curve_times_a_number():
    rng = np.random.default_rng(0)
    month, dose = np.resize(np.arange(48), 200), rng.uniform(1, 2, 200)
    truth = dose * np.cos(month * np.pi / 6)
    data = {"month": month, "dose": dose, "y": rng.normal(truth, 0.3)}
    fit = fm.sample(fm.regression("y ~ s(month, by=dose, period=12)", data), rng=1)
    assert fit.ok and (fit.predict(rng=1)["y"].mean((0, 1)) - truth).std() < 0.09
