"""The correction for the remainder, on data so short that the expansion alone is plainly wrong."""

import numpy as np
import pytest
from scipy import special, stats

import fermiac as fm
from fermiac.mcmc import Run, SubsampledNUTS
from fermiac.mcmc.adaptation.mass_matrix import diagonal
from fermiac.mcmc.hmc import remainder as kernels
from fermiac.mcmc.hmc.transition import HmcTuning
from fermiac.models import Posterior
from fermiac.models.posterior import expanded
from fermiac.models.rewrites import expansion

CHAINS, ROWS = 20_000, 400
RNG = np.random.default_rng(0)
X, OFFSET, TRIALS = RNG.standard_t(3, ROWS), RNG.normal(0, 0.3, ROWS), RNG.integers(1, 3, ROWS)
WEIGHTS = RNG.uniform(0.5, 1.5, ROWS)
FAMILIES = {
    "rare successes": (lambda eta: fm.Bernoulli(logit=eta), -3.8),
    "rare failures": (lambda eta: fm.Binomial(TRIALS, special.expit(eta)), 4.2),
    "counts": (lambda eta: fm.Poisson(TRIALS * np.exp(eta)), -4.2),
}


@pytest.fixture(autouse=True)
def short_data(monkeypatch):
    monkeypatch.setattr(expanded, "FEWEST_ROWS", 10)
    monkeypatch.setattr(expansion, "_LARGEST_REACH", 1.0)


def case(name):
    """The expanded posterior, and the full log density by NumPy."""
    family, intercept = FAMILIES[name]
    y = family(intercept + 0.2 * X + OFFSET).sample(rng=1)

    @fm.model
    def model():
        a, b = fm.latent("a", fm.Normal(0, 10)), fm.latent("b", fm.Normal(0, 10))
        fm.observe("y", family(a + b * X + OFFSET), y, weights=WEIGHTS)

    def log_density(a, b):
        prior = stats.norm.logpdf(a, 0, 10) + stats.norm.logpdf(b, 0, 10)
        return prior + family(a[..., None] + b[..., None] * X + OFFSET).logpdf(y) @ WEIGHTS

    return expanded.expanded_posterior(Posterior(model()), 1), log_density


def exact_draws(name, log_density, power, rng):
    a, b = np.linspace(-2.5, 2.5, 161) + FAMILIES[name][1], np.linspace(-1.5, 1.5, 161)
    log_p = power * log_density(*np.meshgrid(a, b, indexing="ij"))
    p = np.exp(log_p - log_p.max())
    i, j = np.unravel_index(rng.choice(p.size, (2, CHAINS), p=p.ravel() / p.sum()), p.shape)
    cell = np.array([a[1] - a[0], b[1] - b[0]])
    return np.stack([a[i], b[j]], -1) + cell * rng.uniform(-0.5, 0.5, (2, CHAINS, 2))


def alike(one, other):
    centre = other.mean(0)
    pairs = [*zip(one.T, other.T, strict=True), *zip(abs(one - centre).T, abs(other - centre).T, strict=True)]
    return all(min(stats.ks_2samp(*pair).pvalue, stats.ttest_ind(*pair).pvalue) > 1e-4 for pair in pairs)


@pytest.mark.parametrize(("name", "tree_share"), [*zip(FAMILIES, [0.0, 1.0, 0.5], strict=True)])
def test_the_posterior_is_kept_but_neither_a_slightly_wrong_one_nor_without_the_correction(name, tree_share):
    posterior, log_density = case(name)
    rng = np.random.default_rng(2)
    starts, others = exact_draws(name, log_density, 1.0, rng)
    tuning = HmcTuning(4, 0.8, 0.0, False, 1.0, 2, tree_share, 2.0, 0.5)
    saved = {"metric": diagonal(np.array([0.3, 0.1]))._asdict(), "tuning": tuning._asdict()}

    def moved(sampler):
        run = Run(posterior, CHAINS, np.random.default_rng(1), 1)
        run.chains.points[:] = starts
        transition = sampler.restore(run, saved)
        trace = run.advance(transition, 2, thin=3)
        return trace.points[:, -1], transition.read_stats(trace.stats)

    after, seen = moved(SubsampledNUTS())
    assert posterior.exact_rows and np.mean((after != starts).any(1)) > 0.9
    assert 0 < np.median(seen["n_rows"]) < ROWS / 4 and seen["n_rows"].max() >= ROWS
    assert alike(after, others)
    assert not alike(after, exact_draws(name, log_density, 0.87, rng)[0])
    assert not alike(moved(fm.NUTS())[0], others)


@pytest.mark.parametrize("name", FAMILIES)
def test_expansion_and_remainder_add_up_to_the_density_and_each_row_keeps_its_bound(name):
    posterior, log_density = case(name)
    rng, remainder = np.random.default_rng(3), posterior.remainder
    points = [FAMILIES[name][1], 0.2] + rng.normal(size=(12, 2)) * np.geomspace(0.02, 1.5, 12)[:, None]
    approximate = Run(posterior, 1, rng, 1).evaluate(points[None], False)[0][0]
    steps = np.empty((len(points), 4))
    for point, step in zip(points, steps, strict=True):
        posterior._steps(posterior.settings, point, step)

    def changes(old, new):
        return np.array([kernels.row_change(remainder, row, old, new) for row in range(ROWS)])

    rest = [changes(np.zeros(4), step).sum() for step in steps]
    np.testing.assert_allclose(approximate + rest, log_density(*points.T), rtol=1e-9)
    for old, new in zip(steps, [*steps[1:], steps[-1] * 1.01], strict=True):
        bounds = kernels.bound_factor(remainder, old, new) * np.diff(remainder.cumulative, prepend=0)
        assert (np.abs(changes(old, new)) <= bounds + 1e-15).all()
