"""What users do with the fit of a Gaussian process."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fermiac as fm
from fermiac.kernels import ExpQuad, Matern, Periodic

RNG = np.random.default_rng(0)
X, Z = RNG.uniform(0, 10, (2, 150))
Y = RNG.normal(np.sin(X) + 0.5 * X, 0.3)


@fm.model
def curve(x, y, method=None, centre=lambda x: x):
    amplitude, length = fm.latent("amplitude", fm.HalfNormal(2)), fm.latent("length", fm.LogNormal(0, 1))
    f = fm.gp("f", amplitude**2 * Matern(2.5, length), centre(x), method)
    fm.observe("y", fm.Normal(f, fm.latent("noise", fm.HalfNormal(1))), y)


@pytest.fixture(scope="module")
def fit():
    return fm.sample(curve(X, Y), 500, rng=1)


def test_fitted_points_keep_their_values_and_repeated_ones_agree(fit):
    f = fit.predict(x=np.r_[X[5], 11, X[2], 11], rng=1)["f"]
    assert_array_equal(f[..., [0, 2]], fit["f"][..., [5, 2]])
    assert_array_equal(f[..., 1], f[..., 3])
    assert_allclose(fit.predict(x=X + 1e-6, y=None, rng=1)["f"], fit["f"], atol=0.05)
    assert fit.expected(x=[3.0])["y"].mean() == pytest.approx(np.sin(3) + 1.5, abs=0.2)
    assert fm.simulate(curve(np.array([3.0, 4.0]), None), given=fit)["y"].shape == (4, 500, 2)


def test_a_saved_fit_predicts_and_goes_on(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = fm.load(tmp_path / "fit.nc", model=curve(X, Y))
    assert_array_equal(loaded.predict(x=Z[:4], rng=1)["y"], fit.predict(x=Z[:4], rng=1)["y"])
    assert_array_equal(loaded.extend(20)["f"], fit.extend(20)["f"])


def test_cross_validation_effects_and_updates(fit):
    loo = fit.loo()
    assert loo.elpd == pytest.approx(fit.kfold(3).elpd, abs=loo.se)
    assert fit.effect("x")["mean"].item() == pytest.approx(np.mean(np.cos(X) + 0.5), abs=0.1)
    assert fit.update(x=[10.5], y=[np.nan], rng=1)["y"][..., -1].std() > 0.35
    with pytest.raises(fm.ModelError, match="cannot carry the Gaussian process f"):
        fit.as_prior()


def test_points_that_depend_on_the_other_rows_are_refused():
    centred = fm.sample(curve(X[:30], Y[:30], centre=lambda x: x - x.mean()), rng=1)
    with pytest.raises(fm.ModelError, match=r"fm\.fixed"):
        centred.predict(x=Z[:5])


@pytest.mark.parametrize("term", ["gp(x)", "gp(x, z, nu=1.5)"])
def test_a_formula_gives_the_same_in_other_units(term):
    means = []
    for unit in 1, 1000:
        fitted = fm.sample(fm.regression(f"y ~ {term}", {"x": unit * X, "z": Z, "y": Y}), rng=1)
        heights = fitted.expected(data={"x": unit * np.array([2.0, 7.0]), "z": [5, 5]}, rng=1)["y"]
        means.append(heights.mean((0, 1)))
    assert_allclose(means[0], means[1], atol=0.02)
    sds = heights.std((0, 1))
    assert np.all(np.abs(means[0] - np.sin([2, 7]) - [1, 3.5]) < 3 * sds) and np.all(sds < 0.3)


def test_counts_in_a_formula_with_a_length_for_each_column():
    counts = np.random.default_rng(1).poisson(np.exp(1 + np.sin(X[:40])))
    model = fm.regression(
        "y ~ gp(x, z, iso=False)", {"x": X[:40], "z": Z[:40], "y": counts}, family="poisson"
    )
    fitted = fm.sample(model, rng=1)
    assert np.median(fitted["length_gp_x_z[z]"]) > 2 * np.median(fitted["length_gp_x_z[x]"])


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (lambda: fm.gp("f", np.eye(150), X), "f needs a kernel"),
        (lambda: fm.gp("f", ExpQuad(1), X, "hsgp"), "method of f must be"),
        (lambda: fm.gp("f", ExpQuad(1), [0, np.nan]), "row 1"),
        (lambda: fm.gp("f", ExpQuad([1, 2]), X), "2 entries"),
        (lambda: fm.gp("f", ExpQuad(1), X * fm.latent("a", fm.Normal(0, 1))), "depend on a latent"),
        (lambda: fm.gp("f", ExpQuad(1) * Periodic(1, 1), X, "basis"), "its kernel is a product"),
        (lambda: fm.gp("f", ExpQuad(1), np.arange(6000), "exact"), "the limit is 5,000"),
    ],
)
def test_wrong_input_is_explained(statement, message):
    with pytest.raises(fm.ModelError, match=message):
        fm.sample(fm.model(statement)())
