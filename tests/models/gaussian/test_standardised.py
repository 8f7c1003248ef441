"""The change of variables is exact, makes a Gaussian block standard, and is chosen only where it suits."""

import functools

import numpy as np
import pytest
from scipy import stats
from support import multilevel
from support.multilevel import MODELS, PUPIL, PUPILS, X, effects, fixed_part, observe

import fermiac as fm
from fermiac.approx.objective import objective_of
from fermiac.graph import evaluate, variable, vmap
from fermiac.models import Posterior, standardised_posterior
from fermiac.models.gaussian.block import block_of
from fermiac.models.gaussian.noise import standard_normals
from fermiac.models.joint.terms import log_joint
from fermiac.models.posterior.standardised import StandardisedPosterior


@functools.cache
def posterior_for(name):
    """With coordinates for all of the block."""
    model = MODELS[name]()
    with np.errstate(all="ignore"):
        return StandardisedPosterior(block_of(model.marginal), model, collapse=False)


def points_of(posterior, count):
    return np.random.default_rng(1).normal(size=(count, posterior.size))


@pytest.mark.parametrize("name", MODELS)
def test_the_density_is_the_models_times_the_numerical_jacobian(name):
    posterior = posterior_for(name)
    plain, points = Posterior(posterior.model), points_of(posterior, 3)
    differences = []
    for point, found in zip(points, objective_of(posterior, True).at(points), strict=True):
        steps = 1e-5 * np.eye(posterior.size)
        values = posterior.constrain(np.vstack([point, point + steps, point - steps]), posterior.settings)
        there = plain.unconstrain(values, np.zeros((2 * posterior.size + 1, plain.size)), plain.settings)
        jacobian = np.subtract(*np.split(there[1:], 2)) / 2e-5
        given = {site.node: values[site.name][0] for site in posterior.joint.unknowns}
        (density,) = evaluate([log_joint(posterior.joint)], given)
        volume = np.linalg.slogdet(jacobian)[1] + plain.log_jacobian(there[:1], plain.settings)[0]
        assert posterior.log_jacobian(point[None], posterior.settings)[0] == pytest.approx(found - density)
        differences.append(found - density - volume)
    np.testing.assert_allclose(differences, 0, atol=1e-5)


@pytest.mark.parametrize("name", MODELS)
def test_gradients_match_differences_and_values_give_their_point_back(name):
    posterior = posterior_for(name)
    objective, points = objective_of(posterior, True), points_of(posterior, 4)
    steps = 1e-5 * np.eye(posterior.size)
    differences = (objective.at(points[0] + steps) - objective.at(points[0] - steps)) / 2e-5
    np.testing.assert_allclose(objective.with_gradients(points[:1])[1][0], differences, atol=1e-5, rtol=1e-6)
    values = posterior.constrain(points, posterior.settings)
    np.testing.assert_allclose(
        posterior.unconstrain(values, 0 * points, posterior.settings), points, atol=1e-7
    )


@pytest.mark.parametrize("name", ["walk", "spline"])
def test_an_exact_factor_makes_v_standard_normal_for_all_parameters(name):
    posterior = posterior_for(name)
    points = points_of(posterior, 5)
    np.testing.assert_allclose(
        objective_of(posterior, True).with_gradients(points)[1][:, 2:], -points[:, 2:], atol=1e-6
    )


@pytest.mark.parametrize("name", [name for name in MODELS if name != "bounded walk"])
def test_the_block_is_nearly_standard_normal(name):
    posterior = posterior_for(name)
    points = np.random.default_rng(2).normal(size=(200, posterior.size))
    misfit = (objective_of(posterior, True).with_gradients(points)[1] + points) ** 2
    assert np.median(misfit.mean(1)) < 0.15


@pytest.mark.parametrize("name", ["nested", "crossed", "centred slopes", "walk", "spline"])
def test_the_marginal_density_is_the_whole_one_without_the_exact_part(name):
    marginal, whole = standardised_posterior(MODELS[name]()), posterior_for(name)
    points = points_of(marginal, 400)
    assert marginal.size < whole.size
    values = marginal.record(points, marginal.settings, np.random.default_rng(0))
    there = whole.unconstrain(values, np.zeros((len(points), whole.size)), whole.settings)
    found = objective_of(marginal, True).at(points) - marginal.log_jacobian(points, marginal.settings)
    drawn = objective_of(whole, True).at(there) - whole.log_jacobian(there, whole.settings)
    count = whole.size - marginal.size  # a draw lies below the peak by half a chi-square
    assert stats.kstest(2 * (found - drawn), stats.chi2(count).cdf).pvalue > 1e-4
    objective, steps = objective_of(marginal, True), 1e-5 * np.eye(marginal.size)
    differences = (objective.at(points[0] + steps) - objective.at(points[0] - steps)) / 2e-5
    np.testing.assert_allclose(objective.with_gradients(points[:1])[1][0], differences, atol=1e-5)


@pytest.mark.parametrize(
    "penalty",
    [lambda u: -np.maximum(u - 9, 0), lambda u: np.where(u > 9, -np.inf, 0), lambda u: -1e-9 * u**4],
)
def test_a_block_that_is_gaussian_only_near_its_peak_is_sampled(penalty):
    def penalised():
        fm.factor("penalty", penalty(u := effects("pupil", PUPILS)).sum())
        observe("normal", u[PUPIL])

    assert standardised_posterior(fm.model(penalised)()).size == PUPILS + 2


def test_keys_that_differ_in_one_bit_give_unrelated_standard_normals():
    key, keys = variable((2,)), variable((5000, 2))
    values = np.c_[1 + np.arange(5000) * np.finfo(float).eps, np.zeros(5000)]
    (draws,) = evaluate(vmap([standard_normals(key, 3)], {key: keys}, 5000), {keys: values})
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-4
    assert np.abs(np.corrcoef(np.hstack([draws[1:], draws[:-1]]).T) - np.eye(6)).max() < 5 / 5000**0.5


def test_a_start_for_the_parameters_alone_keeps_v():
    posterior = posterior_for("crossed")
    points = points_of(posterior, 2)
    moved = posterior.unconstrain({"sigma": np.array([0.5, 2.0])}, points, posterior.settings)
    np.testing.assert_allclose(posterior.constrain(moved, posterior.settings)["sigma"], [0.5, 2.0])
    np.testing.assert_array_equal(moved[:, 4:], points[:, 4:])
    assert not np.isfinite(posterior.unconstrain({"sigma": -np.ones(2)}, points, posterior.settings)).all()


def regression():
    observe("normal", np.tile(X, 20) @ fm.latent("b", fm.Normal(0, 1), shape=40))


def product_of_two_latents():
    observe("normal", fm.latent("loading", fm.Normal(0, 1)) * effects("pupil", PUPILS)[PUPIL])


def frequency():
    observe("normal", np.sin(fm.latent("rate", fm.Normal(0, 5)) * X[:, 0]) + effects("pupil", PUPILS)[PUPIL])


def heavy_tailed_effects():
    observe("normal", fm.latent("pupil", fm.StudentT(3, 0, multilevel.spread("pupil")), shape=PUPILS)[PUPIL])


def two_intercepts():
    vague = fm.latent("c", fm.Normal(0, 1000)) + fm.latent("d", fm.Normal(0, 1000))
    observe("normal", vague + effects("pupil", PUPILS)[PUPIL])


def improper():
    observe("normal", fixed_part() + 0 * fm.latent("c", fm.Flat()) + effects("pupil", PUPILS)[PUPIL])


def flat_log_scale():
    scale = np.exp(fm.latent("log_scale", fm.Flat()))
    observe("normal", fixed_part() + fm.latent("pupil", fm.Normal(0, scale), shape=PUPILS)[PUPIL])


def separated():
    observe("bernoulli", fm.latent("c", fm.Flat()) * (PUPIL == 0) + effects("pupil", PUPILS)[PUPIL])


def scales_in_the_block():
    observe("normal", fm.latent("pupil", fm.Normal(0, np.exp(effects("log_scale", PUPILS))))[PUPIL])


OTHERS = regression, product_of_two_latents, frequency, heavy_tailed_effects, scales_in_the_block


@pytest.mark.parametrize("function", [*OTHERS, two_intercepts, improper, flat_log_scale, separated])
def test_other_models_keep_their_usual_coordinates(function):
    assert not standardised_posterior(fm.model(function)()).standardised
