"""Each way to fit a Gaussian process against the exact one, by quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support.spatial import exact_process

import fermiac as fm
from fermiac.distributions.spatial import kriging
from fermiac.kernels import ExpQuad, Linear, Matern, Periodic

PRIORS = fm.HalfNormal(2), fm.LogNormal(0, 1), fm.HalfNormal(1)
NAMES = "amplitude", "length", "noise"


def rough(length):
    return Matern(1.5, length)


def curve(unit, method=None, size=None, family=fm.Normal):
    @fm.model
    def model(x, y):
        amplitude, length, noise = map(fm.latent, NAMES, PRIORS)
        fm.observe("y", family(fm.gp("f", amplitude**2 * unit(length), x, method, size=size), noise), y)

    return model


def data(count, columns=1, frequency=1):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, (count, columns))
    return x, rng.normal(np.sin(frequency * x).prod(1), 0.3), rng.uniform(-2, 12, (30, columns))


def check(fit, unit, x, y, new):
    """The bounds are 5 Monte Carlo errors for 2,500 effective draws, and more for the sd of a skewed one."""
    parts = np.stack([fit[name] for name in NAMES], -1), fit["f"], fit.predict(x=new, y=None, rng=1)["f"]
    draws = np.concatenate(parts, -1).reshape(4000, -1)
    logs = np.log(draws[:, :3])
    grids = map(np.linspace, logs.mean(0) - 6 * logs.std(0), logs.mean(0) + 6 * logs.std(0), (60, 20, 15))
    mean, sd = exact_process(unit, x, y, new, PRIORS, list(grids))
    assert fit.ok
    assert np.abs((draws.mean(0) - mean) / sd).max() < 0.1
    assert np.abs(draws.std(0) / sd - 1).max() < 0.1


@pytest.mark.parametrize(
    ("method", "unit", "columns"),
    [
        ("exact", ExpQuad, 1),
        ("basis", rough, 1),
        ("neighbours", rough, 1),
        ("basis", ExpQuad, 2),
        ("neighbours", ExpQuad, 2),
    ],
)
def test_each_method_matches_the_exact_process_on_500_points(method, unit, columns):
    x, y, new = data(500, columns)
    fit = fm.sample(curve(unit, method)(x, y), rng=1)
    assert method in repr(fit) and "summed out" in repr(fit)
    check(fit, unit, x, y, new)


@pytest.mark.parametrize("method", ["exact", "basis"])
def test_a_process_that_is_not_summed_out(method):
    def almost_normal(mu, sigma):
        return fm.StudentT(1e6, mu, sigma)

    x, y, new = data(25)
    fit = fm.sample(curve(rough, method, family=almost_normal)(x, y), rng=1, thin=3)
    assert "summed out" not in repr(fit)
    check(fit, rough, x, y, new)


def test_detail_that_a_coarse_start_takes_for_noise_is_found_or_is_a_problem():
    x, y, _ = data(1200, frequency=30)
    fit = fm.sample(curve(ExpQuad)(x, y), 300, rng=1)
    assert fit["noise"].mean() == pytest.approx(0.3, abs=0.02)
    for method in "basis", "neighbours":
        with pytest.warns(fm.FitWarning, match="approximation of f is too coarse"):
            fm.sample(curve(ExpQuad, method, size=20)(x, y), 300, rng=1)


@pytest.mark.parametrize("method", ["exact", "basis", "neighbours"])
def test_two_processes_with_repeats_gaps_weights_and_a_mean(method):
    rng = np.random.default_rng(0)
    x, z, slope = rng.uniform(0, 10, 120).round(1), rng.uniform(0, 5, 120), rng.normal(size=120)
    y, w, se = rng.normal(np.sin(x) + z / 3, 0.3), rng.integers(0, 3, 120), rng.uniform(0.2, 0.4, 120)
    y[x > 9] = np.nan
    first, second = Matern(2.5, 1.5) + 0.5 * Periodic(2, 1), 0.2 * Linear() + ExpQuad(2) + 0.3

    @fm.model
    def model(x, z, y):
        mean = fm.gp("f", first, x, method) + slope * fm.gp("g", second, z, method)
        fm.observe("y", fm.Normal(mean + fm.latent("b", fm.Normal(0, 1)) * z, se), y, weights=w)

    seen, draws = ~np.isnan(y) & (w > 0), fm.sample(model(x, z, y), rng=1)
    total = first(x) + np.outer(slope, slope) * second(z) + np.outer(z, z) + np.diag(se**2 / np.maximum(w, 1))
    for name, prior, across in (
        ("f", first(x), first(x)),
        ("g", second(z), second(z) * slope),
        ("b", 1, z[None]),
    ):
        gain = np.linalg.solve(total[np.ix_(seen, seen)], across[:, seen].T).T
        sd = np.sqrt((prior - gain @ across[:, seen].T).diagonal())
        assert np.abs((draws[name].mean((0, 1)) - gain @ y[seen]) / sd).max() < 0.12
        assert np.abs(draws[name].std((0, 1)) / sd - 1).max() < 0.1


def test_many_points_follow_their_neighbours(monkeypatch):
    x, kernel = data(300, 2)[0], 2 * rough(1.0)
    exact = stats.multivariate_normal(cov=kernel(x))
    f = exact.rvs(random_state=0)
    model = fm.model(lambda: fm.gp("f", kernel, x))
    assert model().logp(f=f) == pytest.approx(exact.logpdf(f), abs=1e-4)
    monkeypatch.setattr(kriging, "MOST_DENSE", 100)
    assert model().logp(f=f) == pytest.approx(exact.logpdf(f), rel=0.1)
    draws = fm.simulate(model(), 20_000, rng=1)["f"].reshape(-1, 300)
    assert_allclose(np.cov(draws.T), kernel(x), atol=0.25)
