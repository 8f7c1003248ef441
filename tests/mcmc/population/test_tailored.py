"""The default without a gradient: exact moves, right answers, and few calls."""

import numpy as np
import pytest
from scipy import special, stats
from support import targets
from support.chains import autoregressive
from support.moments import assert_moments, least_ess

import fermiac as fm
from fermiac.approx import mixtures, shears
from fermiac.mcmc import Run
from fermiac.mcmc.adaptation import thinning
from fermiac.mcmc.population import ensemble, guided
from fermiac.mcmc.population.populations import population_at

COUNT = 40_000
SHAPES = np.array([1.0, 4.0])
POOR = mixtures.mixture_of(
    np.array([0.3, 0.7]),
    np.array([[-1.0, 1.0], [0.5, 1.5]]),
    np.array([[[2.0, 0.4], [0.4, 0.3]], [[0.3, -0.1], [-0.1, 0.6]]]),
    [3, 8],
)
BENT = shears.Shears(
    np.array([[0.6, 0.8], [1.0, 0.0]]), np.array([0.5, 0.0]), np.array([[0.16, -0.12], [0, 0.1]])
)


def guided_by(shears, *moves, redraws=False):
    return lambda run, population: guided.transition(
        run, population, POOR, shears, guided.GuidedTuning(*moves, 0.0, redraws)
    )


MOVES = {
    "independent": (1, guided_by(BENT, 1.0, False)),
    "local": (1, guided_by(BENT, 0.0, False)),
    "hamiltonian": (1, guided_by(shears.no_shears(2), 0.0, True)),
    "redraws": (1, guided_by(shears.no_shears(2), 0.0, True, redraws=True)),
    "ensemble": (5, lambda run, population: ensemble._transition(run, population, 0.0)),
}


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("error", [1.0, 1.05])
def test_moves_keep_a_skewed_target_and_not_a_slightly_wrong_one(move, error):
    members, make = MOVES[move]
    points = np.log(np.random.default_rng(0).gamma(SHAPES, size=(COUNT // members, members, 2)))
    run = Run(targets.log_gammas(*SHAPES * error), len(points), np.random.default_rng(1), 1)
    run.chains.steps.fill(0.6)
    population = population_at(run, points)
    run.advance(make(run, population), 12)
    assert np.mean(population.points != points) > 0.8
    levels = special.gammainc(SHAPES, np.exp(population.points.reshape(-1, 2)))
    assert all(stats.kstest(column, "uniform").pvalue > 1e-4 for column in levels.T) == (error == 1)


@pytest.mark.parametrize(("independent", "hamiltonian"), [(1.0, False), (0.0, False), (0.5, True)])
def test_a_mixture_over_whole_numbers_keeps_the_target(independent, hamiltonian):
    rng = np.random.default_rng(0)
    switch = rng.random(COUNT) < 0.3
    points = np.column_stack([rng.normal(switch), rng.poisson(400, COUNT), switch])
    scales = np.array([np.diag([1.5, 300, 0.1]), [[0.7, 2, 0.1], [2, 500, 0], [0.1, 0, 0.3]]])
    mixture = mixtures.mixture_of(np.ones(2), np.array([[0.2, 395, 0.1], [1, 404, 0.7]]), scales, 5)
    run = Run(targets.count_and_switch(1), COUNT, np.random.default_rng(1), 1)
    population, moves = (
        population_at(run, points[:, None]),
        guided.GuidedTuning(independent, hamiltonian, 0.0),
    )
    run.advance(guided.transition(run, population, mixture, shears.no_shears(3), moves), 8)
    x, count, after = population.points[:, 0].T
    assert np.mean(np.abs(count - points[:, 1]) > 10) > 0.2  # farther than steps of one would go
    assert stats.binomtest(int(after.sum()), COUNT, 0.3).pvalue > 1e-4
    smoothed = stats.poisson.cdf(count, 400) - rng.random(COUNT) * stats.poisson.pmf(count, 400)
    assert stats.kstest(smoothed, "uniform").pvalue > 1e-4
    assert stats.kstest(x - after, "norm").pvalue > 1e-4 > stats.kstest(x - after - 0.05, "norm").pvalue


def test_a_mixture_has_scipys_density():
    x = np.random.default_rng(0).normal(size=(50, 2))
    parts = zip(POOR.weights, POOR.means, POOR.roots, POOR.degrees, strict=True)
    expected = sum(w * stats.multivariate_t(mean, root @ root.T, nu).pdf(x) for w, mean, root, nu in parts)
    assert mixtures.mean_log_density(POOR, x) == pytest.approx(np.log(expected).mean())


def test_a_rotated_parabola_is_straightened_and_a_gaussian_is_left_alone():
    rng = np.random.default_rng(0)
    z, turn = rng.normal(size=(1000, 5)), np.linalg.qr(rng.normal(size=(5, 5)))[0]
    assert not len(shears.fit_shears(z @ turn, 1000)[0].origins)
    z[:, 1] += 5 * z[:, 0] ** 2
    found, straight = shears.fit_shears(z @ turn, 1000)
    assert abs(np.linalg.slogdet(np.cov(straight.T))[1]) < 0.3  # it was 3.9
    np.testing.assert_allclose(shears.straightened(found, z @ turn), straight, atol=1e-9)


def test_the_autocorrelation_time_of_an_autoregression():
    chains = autoregressive(np.random.default_rng(0), 0.8, (4, 5000, 1))
    assert thinning.autocorrelation_time(chains)[0] == pytest.approx(9, rel=0.15)


def counted(f, init, **options):
    """The fit of a function that cannot be traced, and its effective draws per call."""
    calls = []
    fit = fm.sample(lambda x: calls.append(1) or float(f(x)), init=init, rng=1, **options)
    return fit, least_ess(fit["x"]) / len(calls)


def test_a_line_fit_written_with_scipy():
    x = np.linspace(0, 10, 30)
    y = np.random.default_rng(0).normal(4 - x, 0.7)
    design = np.column_stack([np.ones(30), x])
    fit, efficiency = counted(lambda b: stats.norm.logpdf(y, design @ b, 0.7).sum(), np.zeros(2))
    assert_moments(
        fit["x"], np.linalg.lstsq(design, y)[0], 0.7 * np.diag(np.linalg.inv(design.T @ design)) ** 0.5
    )
    assert efficiency > 0.25
    assert "TailoredMetropolis" in str(fit) and "called as it is" in str(fit)


def test_a_correlated_gaussian_with_scales_far_apart():
    sd, index = np.geomspace(1e-4, 1e4, 10), np.arange(10)
    precision = np.linalg.inv(0.9 ** np.abs(index - index[:, None]))
    fit, efficiency = counted(lambda x: -0.5 * ((x - 1) / sd) @ precision @ ((x - 1) / sd), np.zeros(10))
    assert_moments(fit["x"], 1, sd)
    assert efficiency > 0.1


def test_rosenbrocks_banana():
    fit, efficiency = counted(lambda x: -5 * (x[1] - x[0] ** 2) ** 2 - (1 - x[0]) ** 2 / 20, np.zeros(2))
    assert_moments(fit["x"], [1, 11], np.sqrt([10, 240.1]))
    assert efficiency > 0.05


@pytest.mark.parametrize(
    ("f", "mean", "sd"),
    [
        (lambda x: 0 if (abs(x) < 1).all() else -np.inf, 0, 3**-0.5),
        (lambda x: -x.sum() if (x > 0).all() else -np.inf, 1, 1),
        (lambda x: -abs(x - 3).sum(), 3, 2**0.5),
        (lambda x: np.round(-0.5 * x @ x, 2), 0, 1),
    ],
    ids=["plateau", "peak at an edge", "kink", "steps"],
)
def test_densities_without_a_smooth_peak(f, mean, sd):
    assert_moments(counted(f, np.full(3, 0.5))[0]["x"], mean, sd)


def test_modes_that_the_starts_lead_to_get_their_weights():
    def two(x):
        return np.logaddexp(np.log(0.3) - (x[0] + 10) ** 2 / 2, np.log(0.7) - (x[0] - 10) ** 2 / 2)

    fit, _ = counted(two, [{"x": [start]} for start in (-12.0, -5.0, -7.0, 8.0)])
    assert (fit["x"] > 0).mean() == pytest.approx(0.7, abs=0.04)


@pytest.mark.filterwarnings("ignore::fermiac.FitWarning")
@pytest.mark.parametrize("sampler", [None, fm.Ensemble()])
@pytest.mark.parametrize(("warmup", "chains"), [(0, 4), (1, 1), (7, 2), (300, 1)])
def test_warm_up_has_the_length_asked_for(sampler, warmup, chains):
    fit, _ = counted(lambda x: -x @ x, np.ones(2), draws=20, warmup=warmup, chains=chains, sampler=sampler)
    assert fit.warmup["x"].shape == (chains, warmup, 2)


@pytest.mark.parametrize("f", [lambda x: 0, lambda x: -((x[0] + x[1]) ** 2), lambda x: x[0] - x[1] ** 2])
@pytest.mark.parametrize("sampler", [None, fm.Ensemble()])
def test_an_improper_density_is_flagged(f, sampler):
    with pytest.warns(fm.FitWarning):
        counted(f, np.ones(2), draws=100, thin=1, warmup=1500, sampler=sampler)
