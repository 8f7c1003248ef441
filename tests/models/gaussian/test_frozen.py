"""The factor that is computed once, against dense algebra, and maps that are sampled with it."""

import numpy as np
import pytest
from scipy import sparse

import fermiac as fm
from fermiac.graph import evaluate, variable
from fermiac.models import standardised_posterior
from fermiac.models.gaussian.frozen import FrozenFactor


def lattice(side):
    line = sparse.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(side, side))
    return sparse.csr_array(sparse.kronsum(line, line))


def laplacian(side):
    return sparse.diags_array(lattice(side).sum(1)) - lattice(side)


@pytest.mark.parametrize("count", [0, 2])
def test_the_map_has_the_mean_and_nearly_the_covariance_and_its_own_determinant(count):
    rng, size = np.random.default_rng(0), 64
    own, pull = laplacian(8) + sparse.diags_array(rng.uniform(0.5, 3, size)), rng.normal(size=size)
    whole = sparse.block_array([[own, -pull[:, None]], [-pull[None], np.ones((1, 1))]], format="csr")
    long_rows = rng.normal(size=(count, size + 1))
    factor = FrozenFactor.of(*whole.tocoo().coords, size, count)
    settings, given = factor.fitted(whole, long_rows), variable((size,))

    def mapped(x, inverse=False):
        return evaluate(factor.mapped(given, inverse), settings | {given: x})

    mean, log_det = mapped(np.zeros(size))
    root = np.stack([mapped(x)[0] - mean for x in np.eye(size)], 1)
    dense = whole.toarray() + long_rows.T @ long_rows
    np.testing.assert_allclose(mean, -np.linalg.solve(dense[:-1, :-1], dense[:-1, -1]), atol=1e-5)
    np.testing.assert_allclose(log_det, np.linalg.slogdet(root)[1], rtol=1e-12)
    np.testing.assert_allclose(np.linalg.eigvalsh(root.T @ dense[:-1, :-1] @ root), 1, atol=0.5)
    np.testing.assert_allclose(mapped(mapped(pull)[0], True)[0], pull, atol=1e-10)


def test_a_matrix_whose_factor_fills_in_gets_none():
    graph = sparse.random_array((5000, 5000), density=0.002, rng=0) + sparse.eye_array(5000)
    assert FrozenFactor.of(*(graph + graph.T).tocoo().coords, 5000, 0) is None


SIDE = 26
VALUES, VECTORS = (x[..., 1:] for x in np.linalg.eigh(laplacian(SIDE).toarray()))
VARIANCES = 1 / VALUES / np.exp(np.log(VECTORS**2 @ (1 / VALUES)).mean())


@fm.model
def areas(y, noise):
    field = fm.latent("field", fm.ICAR(lattice(SIDE), fm.latent("sigma", fm.HalfNormal(1))))
    fm.observe("y", fm.Normal(field, noise), y)


def simulated(noise):
    rng = np.random.default_rng(0)
    return rng.normal(VECTORS @ rng.normal(0, np.sqrt(VARIANCES)), noise)


@pytest.mark.parametrize(("noise", "frozen"), [(0.4, True), (6.0, False)])
def test_a_map_has_the_posterior_of_quadrature_whether_or_not_its_factor_can_be_frozen(noise, frozen):
    model = areas(y := simulated(noise), noise)
    assert bool(standardised_posterior(model)._transport.frozen) == frozen
    sigma, scores = np.arange(0.001, 5, 0.002), VECTORS.T @ y
    prior = np.outer(sigma**2, VARIANCES)
    logs = -0.5 * (sigma**2 + np.sum(np.log(prior + noise**2) + scores**2 / (prior + noise**2), 1))
    weights = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    fit, field = fm.sample(model, rng=1), VECTORS @ (weights @ (prior / (prior + noise**2)) * scores)
    sd = np.sqrt(weights @ (sigma - weights @ sigma) ** 2)
    assert fit.ok
    assert abs(fit["sigma"].mean() - weights @ sigma) < 0.1 * sd
    assert fit["sigma"].std() == pytest.approx(sd, rel=0.08)
    assert np.max(np.abs(fit["field"].mean((0, 1)) - field) / fit["field"].std((0, 1))) < 0.1


@pytest.mark.filterwarnings("ignore:This fit should not be trusted")
def test_a_saved_map_extends_to_the_draws_of_one_run(tmp_path):
    model = areas(simulated(0.4), 0.4)
    fm.sample(model, draws=40, rng=1).save(tmp_path / "fit")
    longer = fm.load(tmp_path / "fit", model=model).extend(20)
    np.testing.assert_allclose(longer["field"], fm.sample(model, draws=60, rng=1)["field"], atol=1e-10)
