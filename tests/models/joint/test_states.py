"""A `StateSpace` in a model: its gaps, its states, predictions, cross-validation and files."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from support.state_spaces import assert_normal, conditional, dense

import fermiac as fm

STEPS, AHEAD = 30, 4
rng = np.random.default_rng(0)
X = rng.normal(size=STEPS + AHEAD)
Y = np.r_[rng.normal(0, 0.5, STEPS).cumsum() + rng.normal(2 * X[:STEPS], 0.7), [np.nan] * AHEAD]
Y[[0, 11, 12]] = np.nan
SEEN = ~np.isnan(Y)


def system(x, drift):
    """A level that drifts, and a coefficient that does not."""
    return np.eye(2), drift**2 * np.diag([1, 0]), np.c_[x**0, x], 0.5, np.zeros(2), 9 * np.eye(2)


@fm.model
def level(x, y, states="level"):
    drift = fm.latent("drift", fm.HalfNormal(1))
    fm.observe("y", fm.StateSpace(*system(x, drift)[:4], fm.Normal(0, 3), states), y)


@pytest.fixture(scope="module")
def fit():
    return fm.sample(level(X, Y), draws=500, rng=1)


def exact(y, x=X):
    """By quadrature over the drift: the log evidence, and the moments of all outcomes and states."""
    grid, seen = np.arange(0.04, 2.5, 0.08), np.flatnonzero(~np.isnan(y))
    priors = [dense(len(y), *system(x, drift)) for drift in grid]
    logs = [stats.multivariate_normal(None, cov[np.ix_(seen, seen)]).logpdf(y[seen]) for _, cov in priors]
    logs = logs + stats.halfnorm.logpdf(grid) + np.log(0.08)
    means, covs = map(np.array, zip(*(conditional(*prior, y) for prior in priors), strict=True))
    mean = (weights := special.softmax(logs)) @ means
    cov = np.tensordot(weights, covs, 1) + (means - mean).T * weights @ (means - mean)
    return special.logsumexp(logs), mean, cov


def flat(*arrays):
    return np.hstack([x.reshape(x.shape[0] * x.shape[1], -1) for x in arrays])


def test_gaps_the_future_and_the_states_follow_the_posterior(fit):
    assert fit.ok
    assert fit["level"].shape == (4, 500, len(Y), 2)
    assert_normal(flat(fit["y"], fit["level"]), *exact(Y)[1:])


@pytest.mark.parametrize("states", ["level", None])
def test_a_prediction_on_more_steps_is_a_forecast(states):
    short = fm.sample(level(X[:STEPS], Y[:STEPS], states), draws=500, rng=2)
    predicted, (_, mean, cov) = short.predict(x=X, y=Y, rng=3), exact(Y)
    assert set(predicted) == {"drift", "y", states} - {None}
    gaps = np.flatnonzero(~SEEN)
    assert_normal(flat(predicted["y"][..., gaps]), mean[gaps], cov[np.ix_(gaps, gaps)])
    with pytest.raises(fm.ModelError, match="For a forecast, pass the fitted steps"):
        short.predict(x=X[STEPS:])
    assert fm.simulate(level(X[STEPS:], None, states), given=short)["y"].shape == (4, 500, AHEAD)
    expected = short.expected(x=X, y=Y, rng=3)
    assert set(expected) == set(predicted)
    assert_normal(
        flat(expected["y"][..., gaps]), mean[gaps], cov[np.ix_(gaps, gaps)] - 0.5 * np.eye(len(gaps))
    )


def test_a_prediction_keeps_the_fitted_states_and_draws_new_noise(fit):
    _, mean, cov = exact(Y)
    for changes in {}, {"x": X + 1}:
        predicted = fit.predict(**changes, rng=4)
        states, n = predicted["level"], len(Y)
        assert_normal(flat(states), mean[n:], cov[n:, n:])
        noise = predicted["y"] - states[..., 0] - states[..., 1] * changes.get("x", X)
        assert_normal(flat(noise), np.zeros(n), 0.5 * np.eye(n))


def test_more_steps_can_be_appended(fit):
    longer = fit.update(x=np.zeros(2), y=np.array([1.0, np.nan]), rng=1)
    assert longer["level"].shape == (4, 500, len(Y) + 2, 2)


def test_simulated_states_go_with_the_simulated_series():
    draws = fm.simulate(level(X[:5], Y[:5]), 2000, given={"drift": 0.4}, rng=5)
    assert_normal(flat(draws["y"][None], draws["level"][None]), *dense(5, *system(X[:5], 0.4)))


def test_leaving_out_each_step(fit):
    result, whole = fit.loo(), exact(Y)[0]
    assert result.pointwise.shape == (SEEN.sum(),)
    for i, step in list(enumerate(np.flatnonzero(SEEN)))[::9]:
        without = exact(np.where(np.arange(len(Y)) == step, np.nan, Y))[0]
        assert result.pointwise[i] == pytest.approx(whole - without, abs=0.03)


def test_folds_are_scored_given_the_other_steps(fit):
    late = np.arange(len(Y)) >= 20
    result, step = fit.kfold(2, by=late, rng=1), 25
    before = np.where(late, np.nan, Y)
    expected = exact(np.where(np.arange(len(Y)) == step, Y, before))[0] - exact(before)[0]
    assert result.pointwise[SEEN[:step].sum()] == pytest.approx(expected, abs=0.05)


def test_a_saved_fit_predicts_and_goes_on(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = fm.load(tmp_path / "fit.nc", model=level(X, Y))
    assert_array_equal(loaded["level"], fit["level"])
    assert_array_equal(loaded.predict(rng=1)["y"], fit.predict(rng=1)["y"])
    assert loaded.extend(100)["level"].shape[:2] == (4, 600)


def test_several_series_of_vectors_with_gaps_in_part_of_a_step():
    noise, design = np.array([[1, 0.6], [0.6, 1]]), np.array([[1.0], [2.0]])

    @fm.model
    def panel(y):
        rho = fm.latent("rho", fm.Uniform(0.799, 0.801))
        fm.observe("y", fm.StateSpace(rho, 1, design, noise, fm.Normal(0, 1), "x"), y)

    y = np.random.default_rng(1).normal(size=(3, 4, 2))
    y[0, 1, 0] = y[0, 2] = y[2] = np.nan
    mean, cov = dense(4, 0.8 * np.eye(1), np.eye(1), design, noise, np.zeros(1), np.eye(1))
    seen = [np.flatnonzero(~np.isnan(x)) for x in y[:2]]
    parts = [
        stats.multivariate_normal(None, cov[np.ix_(i, i)]).logpdf(x.flat[i])
        for i, x in zip(seen, y[:2], strict=True)
    ]
    assert_allclose(panel(y).logp(rho=0.8), sum(parts) - np.log(0.002))
    fit = fm.sample(panel(y), draws=500, rng=1)
    for i in range(3):
        assert_normal(flat(fit["y"][:, :, i], fit["x"][:, :, i]), *conditional(mean, cov, y[i]))


def test_a_latent_series_has_states_too():
    @fm.model
    def hidden():
        z = fm.latent("z", fm.StateSpace(0.5, 1, 1, 1, fm.Normal(0, 1), "x"), shape=3)
        fm.observe("y", fm.Normal(z, 1), [1.0, 2, 0])

    fit, one = fm.sample(hidden(), draws=500, rng=1), np.eye(1)
    mean, cov = conditional(*dense(3, 0.5 * one, one, one[0], 2.0, np.zeros(1), one), np.array([1.0, 2, 0]))
    assert_normal(flat(fit["x"]), mean[3:], cov[3:, 3:])


@pytest.mark.parametrize(
    ("states", "message"),
    [("drift", "used twice"), ("y", "used twice"), (True, "states= of y"), ("a/b", "not allowed")],
)
def test_the_name_of_the_states_is_checked(states, message):
    with pytest.raises(fm.ModelError, match=message):
        level(X, Y, states).logp(drift=1)


def test_matrices_must_cover_the_forecast():
    with pytest.raises(fm.ModelError, match=r"y has shape \(34,\) but StateSpace has shape \(30,\)"):
        level(X[:STEPS], Y).logp(drift=1)
