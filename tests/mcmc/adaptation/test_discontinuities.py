"""Densities with jumps and undeclared bounds, against their exact posteriors."""

import numpy as np
import pytest
from scipy import special, stats
from support import targets
from support.moments import assert_moments
from support.resumable import assert_same

import fermiac as fm
from fermiac.mcmc import Run
from fermiac.mcmc.adaptation.discontinuities import across_edges

YEARS = np.arange(80)
COUNTS = np.random.default_rng(0).poisson(np.where(YEARS < 30, 3.0, 1.0))


@fm.model
def switching(counts):
    switch = fm.latent("switch", fm.Uniform(0, len(counts) - 1))
    early, late = fm.latent("early", fm.Exponential(1)), fm.latent("late", fm.Exponential(1))
    fm.observe("counts", fm.Poisson(np.where(switch > np.arange(len(counts)), early, late)), counts)


@pytest.mark.parametrize("d", [fm.Exponential(1e-4), fm.HalfNormal(1), fm.Uniform(0, 1)], ids=repr)
def test_a_bound_that_was_not_declared(d):
    fit = fm.sample(lambda x: d.logpdf(x), init={"x": 0.5}, rng=1)
    assert_moments(fit["x"], d.mean, d.sd)
    assert "hard edge in x" in str(fit)


@pytest.mark.parametrize("seed", range(3))
def test_a_continuous_switch_point(seed):
    before, seen = YEARS[1:], np.cumsum(COUNTS)[:-1]
    shapes, rates = 1 + np.array([seen, COUNTS.sum() - seen]), 1 + np.array([before, 80 - before])
    weights = special.softmax((special.gammaln(shapes) - shapes * np.log(rates)).sum(axis=0))
    fit = fm.sample(switching(COUNTS), rng=seed)
    middle = weights @ (before - 0.5)
    assert_moments(fit["switch"], middle, np.sqrt(weights @ (before - 0.5 - middle) ** 2 + 1 / 12))
    mean, square = weights @ (shapes[0] / rates[0]), weights @ (shapes[0] * (shapes[0] + 1) / rates[0] ** 2)
    assert_moments(fit["early"], mean, np.sqrt(square - mean**2))
    assert "hard edge in switch," in str(fit)


@pytest.mark.parametrize(
    ("rates", "lengths", "middle"), [([10, 20, 2], [100, 190, 25], 289.5), ([0, 20, 23], [10, 500, 490], 9.5)]
)
def test_a_switch_point_is_not_trapped_near_the_middle_of_its_prior(rates, lengths, middle):
    for seed in range(8):  # the other change is a mode too, with no mass to speak of
        fit = fm.sample(switching(np.repeat(rates, lengths)), rng=seed)
        assert_moments(fit["switch"], middle, np.sqrt(1 / 12))


def test_two_switch_points_of_equal_mass_get_equal_shares():
    fit = fm.sample(switching(np.repeat([1, 8, 1], [8, 74, 8])), rng=0)
    assert (fit["switch"] > 45).mean() == pytest.approx(0.5, abs=0.06)


def test_an_edge_that_the_data_set():
    @fm.model
    def serial_numbers(y):
        fm.observe("y", fm.Uniform(0, fm.latent("top", fm.HalfFlat())), y)

    y = np.random.default_rng(0).uniform(0, 250, 12)
    exact = stats.pareto(11, scale=y.max())
    assert_moments(fm.sample(serial_numbers(y), rng=1)["top"], exact.mean(), exact.std())


def test_an_edge_that_several_coordinates_cross_leaves_the_others_to_nuts():
    @fm.model
    def slanted():
        x = fm.latent("x", fm.Normal(0, 1), shape=9)
        fm.latent("free", fm.Normal(0, 1), shape=30)
        fm.factor("limit", np.where(fm.track("sum", x.sum()) > 3, 0, -np.inf))

    fit, exact = fm.sample(slanted(), rng=1), stats.truncnorm(1, np.inf, scale=3)
    assert_moments(fit["sum"], exact.mean(), exact.std())
    assert_moments(fit["free"], 0, 1)
    assert "hard edge in x," in str(fit)


@pytest.mark.parametrize("family", [lambda x: fm.StudentT(x, 0, 1), lambda x: fm.Bernoulli(x / (1 + x))])
def test_a_posterior_that_only_overflow_ends_is_still_flagged(family):
    @fm.model
    def improper():
        fm.observe("y", family(np.exp(fm.latent("w", fm.Flat()))), np.ones(5))

    with pytest.warns(fm.FitWarning):
        assert "hard edge in" not in str(fm.sample(improper(), rng=1))


def test_a_switch_point_without_bounds_is_improper_wherever_the_chains_stay():
    def density(switch):
        return fm.Poisson(np.where(switch > YEARS, 3.0, 1.0)).logpdf(COUNTS).sum()

    with pytest.warns(fm.FitWarning, match="improper.*however far switch goes"):
        fm.sample(density, init={"switch": 30.0}, rng=1)


def test_a_kink_is_no_edge():
    fit = fm.sample(lambda x: -np.abs(x * [1, 1e3]).sum(), init=np.ones(2), sampler=fm.NUTS(0.999), rng=1)
    assert fit.stats["step_size"].max() < 0.1
    assert "hard edge in" not in str(fit)


def test_a_fit_with_edges_is_saved_extended_and_resumed(tmp_path):
    model, path = switching(COUNTS), tmp_path / "fit.nc"
    whole = fm.sample(model, 1000, rng=1)
    fm.sample(model, 500, rng=1).save(path)
    assert_same(fm.load(path, model=model).extend(500), whole)
    for _ in range(2):
        assert_same(fm.sample(model, 1000, rng=1, checkpoint=tmp_path / "log"), whole)


def looped(x):
    def step(carry, row):
        return (np.tanh(carry[0] * row), np.tanh(carry[1] + carry[0].sum())), carry[1]

    return fm.scan(step, (x * np.ones(2), x), np.ones(3))[1][0]


def solved(x):
    matrix = np.eye(3) * (1 + x**2)
    return np.linalg.solve(matrix, x * np.ones(3))[0] * np.exp(np.linalg.slogdet(matrix)[1] / 3)


def called(x):
    return fm.external(lambda x: x, x, grad=lambda x: (1.0,))


@pytest.mark.parametrize("same", [looped, solved, called])
def test_an_edge_beside_steps_with_several_results(same):
    @fm.model
    def bounded():
        x = fm.latent("x", fm.Flat())
        fm.factor("half", np.where(x > 0, -(same(x) ** 2) / 2, -np.inf))

    assert_moments(fm.sample(bounded(), rng=1)["x"], stats.halfnorm.mean(), stats.halfnorm.std())


def test_rounding_noise_is_no_edge():
    def noisy(x, gradient, parameters):
        gradient[0] = -x[0]
        return -(x[0] ** 2) / 2 + np.sin(1e15 * x[0])

    run = Run(targets.Toy(noisy, 1), 4, rng := np.random.default_rng(0), 1)
    assert not across_edges(run, rng.normal(size=(4, 16, 1)), np.arange(1))
