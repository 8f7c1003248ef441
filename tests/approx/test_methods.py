import numpy as np
import pytest
from scipy import stats

from fermiac.approx import advi, pathfinder
from fermiac.approx.gaussians import Gaussian
from fermiac.approx.lbfgs import GRADIENT, lbfgs_for, maximise, optima_at
from fermiac.approx.moment_matching import moment_matched
from fermiac.approx.objective import function_objective
from fermiac.approx.proposals import Proposal

RNG = np.random.default_rng(0)
SCALES, FACTOR = np.array([1e-2, 1, 30, 2, 0.5]), np.array([1.5, -1, 2, 0.5, 1])
MEAN, COVARIANCE = SCALES * np.arange(5), np.outer(SCALES, SCALES) * (np.eye(5) + np.outer(FACTOR, FACTOR))
PRECISION = np.linalg.inv(COVARIANCE)


def normal():
    return function_objective(lambda x: (-(x - MEAN) @ PRECISION @ (x - MEAN) / 2, PRECISION @ (MEAN - x)), 5)


def covariance_of(gaussian):
    root = gaussian.points(np.eye(len(gaussian.mean))) - gaussian.mean
    return root.T @ root


def assert_close(gaussian, covariance, tolerance):
    spreads = np.sqrt(covariance.diagonal())
    assert np.abs((gaussian.mean - MEAN) / spreads).max() < tolerance
    assert np.abs((covariance_of(gaussian) - covariance) / np.outer(spreads, spreads)).max() < tolerance


def test_a_mixture_has_the_density_of_its_gaussians():
    first, second = (
        Gaussian.along(MEAN, np.linalg.cholesky(COVARIANCE).T),
        Gaussian.diagonal(0 * MEAN, SCALES),
    )
    points = first.points(RNG.standard_normal((6, 5)))
    exact = 0.7 * stats.multivariate_normal(MEAN, COVARIANCE).pdf(points)
    exact += 0.3 * stats.norm(0, SCALES).pdf(points).prod(1)
    found = Proposal([first, second], np.array([0.7, 0.3])).log_densities(points)
    np.testing.assert_allclose(found - 2.5 * np.log(2 * np.pi), [np.log(exact)] * 2)


def test_wide_draws_follow_the_density_that_weighs_them():
    gaussian = Gaussian.diagonal(np.ones(4), 2.0)
    proposal = Proposal([gaussian], np.ones(1), np.arange(3), np.array([1, 3]))
    proposal.fill(points := np.empty((100_000, 4)), np.random.default_rng(1))
    wide, plain = proposal.log_densities(points)
    weights, noise = np.exp(plain - wide), gaussian.noise(points)
    assert np.mean(noise[:, 1] ** 2) > 1.5
    assert weights.mean() == pytest.approx(1, abs=0.005)
    np.testing.assert_allclose(weights @ noise**2 / len(noise), 1, atol=0.02)


def test_a_path_finds_the_mean_of_a_normal():
    for gaussian in pathfinder.gaussians_along_paths(normal(), RNG.uniform(-2, 2, (2, 5)), RNG):
        assert (gaussian.mean - MEAN) @ PRECISION @ (gaussian.mean - MEAN) < 0.1


@pytest.mark.parametrize("pairs", [1, 4, 15])
def test_a_path_has_the_covariance_of_dense_bfgs(pairs):
    rng, ends = np.random.default_rng(1), optima_at(MEAN[None], SCALES**2)
    lbfgs, dense = lbfgs_for(normal(), ends, 0.0), np.diag(SCALES**2)
    lbfgs.pairs[0], lbfgs.work[0, GRADIENT], memory = pairs, 1 / SCALES, lbfgs.steps.shape[1]
    for i, step in enumerate(SCALES * rng.standard_normal((pairs, 5))):
        lbfgs.steps[0, i % memory], lbfgs.changes[0, i % memory] = step, (change := PRECISION @ step)
        if i >= pairs - memory:
            precision = np.linalg.inv(dense)
            lost = np.outer(precision @ step, precision @ step) / (step @ precision @ step)
            dense = np.linalg.inv(precision - lost + np.outer(change, change) / (step @ change))
    gaussian = pathfinder._local_gaussian(lbfgs, MEAN, SCALES**2)
    np.testing.assert_allclose(covariance_of(gaussian), dense, 1e-6)
    np.testing.assert_allclose(gaussian.mean, MEAN + dense @ (1 / SCALES), 1e-6)


@pytest.mark.parametrize(
    ("rank", "best"), [(0, np.diag(1 / PRECISION.diagonal())), (1, COVARIANCE), (5, COVARIANCE)]
)
def test_advi_finds_the_best_gaussian_of_its_family(rank, best):
    start = Gaussian.diagonal(np.zeros(5), 3 * SCALES)
    assert_close(advi.advi(normal(), start, rank, np.random.default_rng(1)), best, 0.03)


@pytest.mark.parametrize("rank", [0, 2, 5])
def test_the_gradient_of_the_elbo(rank):
    rng, objective = np.random.default_rng(1), function_objective(lambda x: (-np.sum(x**4), -4 * x**3), 5)
    family = advi._Family(objective, Gaussian.along(np.ones(5), rng.normal(0, 0.3, (5, 5))), rank)
    table, noise = rng.normal(0, 0.3, (2 + rank, 5)), rng.standard_normal((12, rank + 5))
    steps = 1e-6 * np.eye(table.size).reshape(-1, *table.shape)
    slopes = [(family.elbo(table + x, noise)[0] - family.elbo(table - x, noise)[0]) / 2e-6 for x in steps]
    np.testing.assert_allclose(family.elbo(table, noise)[1].ravel(), slopes, rtol=1e-5, atol=1e-6)


def test_dynamics_find_the_moments_of_a_skewed_density():
    """Logs of gammas, whose means lie a third of a standard deviation below their modes at 0."""
    unit = 2**-0.5
    objective = function_objective(
        lambda x: (2 * np.sum(unit * x - np.exp(unit * x)), 2 * unit * (1 - np.exp(unit * x))), 4
    )
    exact = stats.loggamma(2, -np.log(2) / unit, 1 / unit)
    gaussian = moment_matched(objective, np.array([0, 2]), np.random.default_rng(1))
    np.testing.assert_allclose(gaussian.mean, exact.mean(), atol=0.11)
    np.testing.assert_allclose(covariance_of(gaussian).diagonal() ** 0.5, [exact.std(), 1] * 2, rtol=0.1)


def test_an_error_in_a_python_objective_comes_through_the_optimiser():
    with pytest.raises(ZeroDivisionError):
        maximise(function_objective(lambda x: 1 / 0, 2), np.ones((1, 2)), np.ones(2), 10, 1e-6)
