import numpy as np
import pytest

from fermiac.mcmc.adaptation.mass_matrix import diagonal, fit_to_draws, fit_to_gradients, stretch_into
from fermiac.runtime.blas import one_thread_for


@pytest.fixture(autouse=True)
def one_thread():
    with one_thread_for(600):
        yield


def covariance_of(metric):
    root = np.eye(len(metric.scale))
    for row in root:
        stretch_into(metric, row, row)
    return metric.scale[:, None] * (root @ root) * metric.scale


def fitted_to(covariance, draws, mixed=True):
    size, rng = len(covariance), np.random.default_rng(0)
    points = rng.normal(size=(4, draws, size)) @ (np.linalg.cholesky(covariance).T if mixed else np.eye(size))
    return fit_to_gradients(points, -points @ np.linalg.inv(covariance), diagonal(np.ones(size)))


def test_independent_coordinates_get_a_diagonal_metric_from_two_draws():
    fitted = fitted_to(np.diag([1e8, 1e-8, 4.0]), 2)
    np.testing.assert_allclose(fitted.metric.scale, [1e4, 1e-4, 2.0])
    assert len(fitted.metric.stretch) == 0
    assert fitted.non_gaussianity < 1e-12


def test_a_gaussian_is_matched_even_by_draws_that_have_not_mixed():
    covariance = np.array([[1, 0.999, 0], [0.999, 1, 0.01], [0, 0.01, 1]]) * np.outer(
        [1, 30, 0.2], [1, 30, 0.2]
    )
    fitted = fitted_to(covariance, 5, mixed=False)
    ratios = np.linalg.eigvals(np.linalg.solve(covariance, covariance_of(fitted.metric)))
    np.testing.assert_allclose(ratios, 1, atol=0.06)
    np.testing.assert_allclose(fitted.spread**2, np.diag(covariance_of(fitted.metric)))


def test_one_stiff_direction_among_many_coordinates_gets_a_low_rank():
    covariance = np.eye(600) - 0.9999 / 600
    fitted = fitted_to(covariance, 80)
    assert 1 <= len(fitted.metric.stretch) <= 3
    ratios = np.linalg.eigvals(np.linalg.solve(covariance, covariance_of(fitted.metric))).real
    assert ratios.max() / ratios.min() < 10


def test_noise_earns_no_directions():
    points = np.random.default_rng(0).laplace(size=(4, 80, 30))
    assert len(fit_to_gradients(points, -np.sign(points), diagonal(np.ones(30))).metric.stretch) == 0


def test_the_gap_between_chains_is_no_scale():
    points = np.random.default_rng(0).normal(size=(4, 2000, 2)) @ [[1, 0.9], [0, 0.1]]
    fitted = fit_to_draws(points + 100 * np.arange(4)[:, None, None], 8000, diagonal(np.ones(2)))
    np.testing.assert_allclose(covariance_of(fitted.metric), [[1, 0.9], [0.9, 0.82]], rtol=0.06)


@pytest.mark.parametrize("value", [0.0, np.nan, np.inf, 1e300])
def test_degenerate_windows_leave_a_usable_metric(value):
    points = np.random.default_rng(0).normal(size=(4, 10, 3))
    broken, old = points * [1, value, 1], diagonal(np.ones(3))
    with np.errstate(all="ignore"):
        fits = fit_to_gradients(points, broken, old), fit_to_gradients(broken, points, old)
        for fitted in (*fits, fit_to_draws(broken, 40, old)):
            assert np.isfinite(covariance_of(fitted.metric)).all()
            assert (fitted.metric.scale > 0).all()
