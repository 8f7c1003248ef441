"""Ensembles and SMC through the public interface, and the state that all three samplers carry."""

import numpy as np
import pytest
from scipy import stats
from support.moments import assert_moments

import fermiac as fm
from fermiac.mcmc.scheduler import Scheduler

SAMPLERS = [fm.TailoredMetropolis(), fm.Ensemble(), fm.SMC(200)]
named = pytest.mark.parametrize("sampler", SAMPLERS, ids=lambda sampler: type(sampler).__name__)
brief = pytest.mark.filterwarnings("ignore::fermiac.FitWarning")


@fm.model
def regression(design, y, opaque=False):
    beta = fm.latent("beta", fm.Normal(0, 10), shape=design.shape[1])
    mu = fm.external(np.dot, design, beta, shape=len(y)) if opaque else design @ beta
    fm.observe("y", fm.Normal(mu, 1), y)


def solved(size, opaque=False):
    """A regression, with its exact posterior means and sds and its log evidence."""
    rng = np.random.default_rng(0)
    design, y = rng.normal(size=(30, size)) + rng.normal(size=(30, 1)), rng.normal(size=30)
    cov = np.linalg.inv(design.T @ design + np.eye(size) / 100)
    evidence = stats.multivariate_normal(cov=100 * design @ design.T + np.eye(30)).logpdf(y)
    return regression(design, y, opaque), cov @ design.T @ y, np.diag(cov) ** 0.5, evidence


@fm.model
def two_modes():
    x = fm.latent("x", fm.Normal(0, 20))
    fm.factor("modes", fm.Mixture([0.3, 0.7], fm.Normal([-10, 10], 1)).logpdf(x))


def test_an_ensemble_finds_a_correlated_posterior():
    model, mean, sd, _ = solved(10)
    assert_moments(fm.sample(model, sampler=fm.Ensemble(), rng=1)["beta"], mean, sd)


@brief
def test_an_ensembles_standard_error_is_honest_when_its_walkers_are_slow():
    def banana(x):
        return -0.5 * x[0] ** 2 - 2 * (x[1] - x[0] ** 2) ** 2 - 0.5 * x[2:] @ x[2:]

    options = {"init": np.zeros(4), "sampler": fm.Ensemble(8), "thin": 1, "warmup": 1000}
    tables = [fm.sample(banana, 3000, rng=seed, **options).summary() for seed in range(20)]
    scores = np.array([(table["mean"] - [0, 1, 0, 0]) / table["mcse_mean"] for table in tables])
    assert 0.7 < np.sqrt(np.mean(scores**2)) < 1.4


def test_too_few_walkers_are_refused():
    with pytest.raises(fm.ModelError, match="at least 20"):
        fm.sample(solved(10)[0], sampler=fm.Ensemble(12))


def test_smc_weighs_modes_that_nuts_only_reports():
    fit = fm.sample(two_modes(), sampler=fm.SMC(), rng=1)
    assert (fit["x"] > 0).mean() == pytest.approx(0.7, abs=0.03)
    assert fit.evidence().log == pytest.approx(stats.norm.logpdf(10, 0, 401**0.5), abs=0.1)
    with pytest.warns(fm.FitWarning, match=r"fm\.SMC"):
        fm.sample(two_modes(), sampler=fm.NUTS(), rng=1)


@pytest.mark.parametrize(("size", "opaque"), [(12, False), (2, True)])
def test_smc_gives_the_posterior_and_the_evidence(size, opaque):
    model, mean, sd, evidence = solved(size, opaque)
    fit = fm.sample(model, sampler=fm.SMC(1000), rng=1)
    assert_moments(fit["beta"], mean, sd)
    assert abs(fit.evidence().log - evidence) < 4 * fit.evidence().se < 0.5


@fm.model
def bounded():
    fm.observe("y", fm.Uniform(0, fm.latent("x", fm.Uniform(0, 10))), [8.0])


@fm.model
def labelled():
    z = fm.latent("z", fm.Bernoulli(0.2))
    fm.observe("y", fm.Normal(fm.latent("x", fm.Normal(5 * z, 1)), 1), 3.0)


@fm.model
def thinned():
    fm.observe("y", fm.Binomial(fm.latent("n", fm.Poisson(40)), 0.25), 16)


@pytest.mark.parametrize(
    ("model", "evidence"),
    [
        (bounded, np.log(10 / 8) / 10),
        (labelled, stats.norm.pdf(3, [0, 5], 2**0.5) @ [0.8, 0.2]),
        (thinned, stats.poisson.pmf(16, 10)),
    ],
    ids=["impossible prior draws", "child of a summed label", "whole number"],
)
def test_smc_starts_from_the_exact_prior(model, evidence):
    found = fm.sample(model(), sampler=fm.SMC(), rng=1).evidence()
    assert abs(found.log - np.log(evidence)) < 4 * found.se < 0.2


def test_smc_owns_up_when_vague_priors_leave_its_particles_behind():
    y = np.random.default_rng(0).normal(3, 1, 200)

    @fm.model
    def vague():
        mu, precision = fm.latent("mu", fm.Cauchy(0, 1e4)), fm.latent("precision", fm.Gamma(0.001, 0.001))
        fm.observe("y", fm.Normal(mu, precision**-0.5), y)

    with pytest.warns(fm.FitWarning, match="fell behind"):
        found = fm.sample(vague(), sampler=fm.SMC(), rng=1).evidence()
    assert abs(found.log - fm.sample(vague(), rng=1).evidence().log) < 4 * found.se


def test_smc_is_exact_when_every_latent_is_summed_out():
    @fm.model
    def summed():
        fm.observe("y", fm.Normal(fm.latent("k", fm.DiscreteUniform(0, 10)), 2), 3.0)

    found = fm.sample(summed(), sampler=fm.SMC(), rng=1).evidence()
    assert found.log == pytest.approx(np.log(stats.norm.pdf(3, np.arange(11), 2).mean()))


@fm.model
def gappy(y):
    sigma = fm.latent("sigma", fm.HalfNormal(1))
    fm.observe("y", fm.Markov(fm.Normal(0, 1), lambda carry, last: (carry, fm.Normal(last, sigma))), y)


@fm.model
def tilted():
    fm.factor("tilt", fm.latent("x", fm.Normal(0, 1)), prior=True)


@pytest.mark.parametrize(
    ("target", "init", "message"),
    [
        (lambda x: -x @ x, np.zeros(2), "x is improper"),
        (gappy([0.0, np.nan, 1.0]), None, "gaps inside y"),
        (tilted(), None, "prior factor tilt"),
        (two_modes(), {"x": 1.0}, "leave out init"),
    ],
)
def test_smc_refuses_what_has_no_prior_draws(target, init, message):
    with pytest.raises(fm.ModelError, match=message):
        fm.sample(target, init=init, sampler=fm.SMC())


@brief
@named
def test_the_cores_change_no_draw(sampler):
    one, two = (fm.sample(solved(3)[0], sampler=sampler, cores=cores, rng=1) for cores in (1, 2))
    np.testing.assert_array_equal(one["beta"], two["beta"])


@brief
@named
def test_a_saved_fit_goes_on_as_if_unbroken(sampler, tmp_path):
    model = solved(2)[0]
    fit = fm.sample(model, 50, sampler=sampler, rng=1)
    fit.save(tmp_path / "fit.nc")
    loaded = fm.load(tmp_path / "fit.nc", model=model)
    assert loaded.summary().equals(fit.summary())
    if isinstance(sampler, fm.SMC):
        assert loaded.evidence() == fit.evidence()
        with pytest.raises(fm.ModelError, match="SMC"):
            loaded.extend(50)
    else:
        whole = fm.sample(model, 120, sampler=sampler, rng=1)
        np.testing.assert_array_equal(loaded.extend(70)["beta"], whole["beta"])


@brief
@named
def test_a_checkpoint_resumes_to_the_same_draws(sampler, tmp_path, monkeypatch):
    model, share, left = solved(2)[0], Scheduler.share, [0]

    def dying(*arguments):
        left[0] -= 1
        if left[0] < 0:
            raise MemoryError
        return share(*arguments)

    whole, fit, deaths = fm.sample(model, 50, sampler=sampler, rng=1), None, 0
    monkeypatch.setattr(Scheduler, "share", dying)
    while fit is None and deaths < 100:
        left[0] = 3 + 2 * deaths  # a resumed run checks a few of the rounds that it replays
        try:
            fit = fm.sample(model, 50, sampler=sampler, rng=1, checkpoint=tmp_path / "run")
        except MemoryError:
            deaths += 1
    assert deaths > 1
    np.testing.assert_array_equal(fit["beta"], whole["beta"])
