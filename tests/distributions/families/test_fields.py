"""Sparse Gaussian fields against their dense forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from support.distributions import compiled, differences
from support.spatial import ISLANDS, intrinsic_covariance, proper_precision, triangulated

import fermiac as fm
from fermiac.distributions.spatial import factors

W = sparse.csr_array(sparse.block_diag([triangulated(30), ISLANDS]))
D, EYE = sparse.diags_array(W.sum(1) + (W.sum(1) == 0)), sparse.eye_array(36)
PRECISIONS = {
    "one matrix": lambda a, b: a * b * (D - 0.5 * W),
    "a diagonal and another": lambda a, b: a * (D - b * W),
    "constants merged": lambda a, b: D - a * b * W + EYE,
    "three matrices": lambda a, b: a * (D - W) + b * EYE + (W @ W) / a,
}


@pytest.mark.parametrize("precision", PRECISIONS.values(), ids=PRECISIONS)
def test_a_sparse_precision_is_the_dense_one(precision):
    x = np.random.default_rng(0).normal(size=(2, 36))
    exact = stats.multivariate_normal(np.ones(36), np.linalg.inv(precision(1.3, 0.6).toarray()))

    def f(a, b):
        return fm.MvNormal(1.0, precision=precision(a[()], b[()])).logpdf(x)

    value, slopes = compiled(f, 1.3, 0.6)
    assert_allclose(value, exact.logpdf(x))
    assert_allclose(slopes, differences(f, 1.3, 0.6), rtol=1e-6)
    assert_allclose(
        compiled(f, -1.3, 9.0)[0] == -np.inf, np.linalg.eigvalsh(precision(-1.3, 9.0).toarray())[0] < 0
    )
    draws = fm.MvNormal(1.0, precision=precision(1.3, 0.6)).sample(20_000, rng=1)
    assert_allclose(np.cov(draws.T), exact.cov, atol=0.05 * exact.cov.max())


def test_the_scale_of_a_map_with_fill():
    assert_allclose(fm.ICAR(W, 2.0).sd ** 2, 4 * intrinsic_covariance(W.toarray()).diagonal())


def test_the_rule_for_a_large_spectrum_gives_its_log_determinants():
    large = triangulated(1200)
    nodes, counts = factors.spectrum(large, large.sum(1))
    assert len(nodes) < 40
    for alpha in -1.2, -0.5, 0.0, 0.3, 0.9, 0.99, 0.9999, 1 - 1e-7:
        exact = factors.Factor(sparse.diags_array(large.sum(1)) - alpha * large).log_determinant
        assert np.log(1 - alpha * nodes) @ counts + np.log(large.sum(1)).sum() == pytest.approx(
            exact, abs=0.01
        )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fm.ICAR(np.triu(ISLANDS)), r"symmetric, but has 1 at \[0, 2\] and 0 at \[2, 0\]"),
        (lambda: fm.CAR(sparse.tril(W), 0.5), "must be symmetric"),
        (lambda: fm.ICAR(ISLANDS + np.eye(6)), "its own neighbour"),
        (lambda: fm.ICAR(-ISLANDS), "positive weight"),
        (lambda: fm.ICAR([[0, 1], [1, 2], [2, 3]]), "square matrix"),
        (lambda: fm.ICAR(ISLANDS * np.nan), "NaN"),
        (lambda: fm.CAR(ISLANDS, 1.0), "below 1"),
        (lambda: fm.MvNormal(0, precision=sparse.tril(W) + D), "must be symmetric"),
        (lambda: fm.MvNormal(0, precision=D - 2 * W), "positive definite"),
        (lambda: fm.MvNormal(0, precision=-np.eye(2)), "positive definite"),
        (lambda: fm.MvNormal(np.zeros(3), precision=D), "mu has length 3"),
    ],
)
def test_wrong_input_is_explained(build, message):
    with pytest.raises(fm.ModelError, match=message):
        build()


FIELDS = {
    "ICAR": (lambda W, s: fm.ICAR(W, s), intrinsic_covariance(W.toarray())),
    "CAR": (lambda W, s: fm.CAR(W, 0.8, s), np.linalg.inv(proper_precision(W.toarray(), 0.8))),
    "precision": (
        lambda W, s: fm.MvNormal(0, precision=(D - 0.8 * W) / s**2),
        np.linalg.inv((D - 0.8 * W).toarray()),
    ),
    "ZeroSumNormal": (lambda W, s: fm.ZeroSumNormal(s), np.eye(36) - 1 / 36),
}


@pytest.mark.parametrize("name", FIELDS)
@pytest.mark.parametrize("spread", [0.1, 2.0])
def test_the_posterior_of_a_field_and_the_workflow(name, spread, tmp_path):
    field, cov = FIELDS[name]

    @fm.model
    def areas(W, y):
        sigma = fm.latent("sigma", fm.HalfNormal(2))
        fm.observe(
            "y", fm.Normal(fm.latent("u", field(W, sigma), 36 if name == "ZeroSumNormal" else None), 0.5), y
        )

    y = (
        fm.simulate(areas(W, np.full(36, np.nan)), given={"sigma": spread}, rng=0)["y"]
        .reshape(-1, 36)[0]
        .copy()
    )
    y[3], seen = np.nan, np.arange(36) != 3
    sigmas = np.arange(0.005, 6, 0.01)
    totals = sigmas[:, None, None] ** 2 * cov[np.ix_(seen, seen)] + 0.25 * np.eye(35)
    solved = np.linalg.solve(totals, y[seen])
    weights = np.exp(-0.5 * (np.linalg.slogdet(totals)[1] + solved @ y[seen] + (sigmas / 2) ** 2))
    exact = np.average(np.c_[sigmas, sigmas[:, None] ** 2 * solved @ cov[seen]], 0, weights)

    fit = fm.sample(areas(W, y), rng=1)
    table = fit.summary(["sigma", "u"])
    assert fit.ok and np.all(abs(table["mean"] - exact) < 5 * table["mcse_mean"])
    fit.save(tmp_path / "fit.nc")
    assert fm.load(tmp_path / "fit.nc", model=areas(W, y)).predict(W=W.copy(), y=None)["y"].shape == (
        4,
        1000,
        36,
    )
