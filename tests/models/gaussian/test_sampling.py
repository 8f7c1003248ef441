"""Fits in the coordinates of a Gaussian block, against plain NUTS and through all that works on a fit."""

import numpy as np
import pytest
from scipy import special, stats
from support.multilevel import (
    MODELS,
    OUTCOMES,
    PUPIL,
    PUPILS,
    X,
    crossed,
    effects,
    field,
    fixed_part,
    nested,
    observe,
)

import fermiac as fm
from fermiac.models import standardised_posterior

PLAIN = fm.NUTS(textbook=True, target_accept=0.95)
FIELDS = {"small field": lambda: field(20), "field with a long row": lambda: field(60)}


def effective(x):
    """The mean of each column of (chain, draw, column), and its squared error from batch means."""
    batches = x.reshape(40, -1, x.shape[2]).mean(1)
    return batches.mean(0), batches.var(0, ddof=1) / len(batches)


@pytest.mark.filterwarnings("ignore:This fit should not be trusted")
@pytest.mark.parametrize(
    "name", ["nested", "nested counts", "crossed", "rare outcomes", "outliers", "non-centred slopes", *FIELDS]
)
def test_means_and_tails_agree_with_plain_nuts(name):
    posterior = standardised_posterior(model := (MODELS | FIELDS)[name]())
    fits = fm.sample(model, draws=2000, rng=1), fm.sample(model, draws=2000, sampler=PLAIN, rng=2)
    assert posterior.standardised and fits[0].ok
    names = [site for site in posterior.latents if site != "correlation"]
    ours, plain = (np.concatenate([fit[x].reshape(4, 2000, -1) for x in names], 2) for fit in fits)
    low, high = np.quantile(np.concatenate([ours, plain]), [0.05, 0.95], axis=(0, 1))
    for statistic in (lambda x: x), (lambda x: 1.0 * (x < low)), (lambda x: 1.0 * (x > high)):
        (a, error_a), (b, error_b) = effective(statistic(ours)), effective(statistic(plain))
        assert np.abs((a - b) / np.sqrt(error_a + error_b)).max() < 5


def test_the_evidence_is_that_of_quadrature():
    @fm.model
    def known_noise():
        fm.observe("y", fm.Normal(fixed_part() + effects("pupil", PUPILS)[PUPIL], 0.8), OUTCOMES["normal"])

    sd, shared = np.arange(0.01, 2, 0.02), 1 + X @ X.T / 4 + 0.8**2 * np.eye(len(X))
    same = np.equal.outer(PUPIL, PUPIL)
    logs = [stats.multivariate_normal(cov=shared + s**2 * same).logpdf(OUTCOMES["normal"]) for s in sd]
    exact = special.logsumexp(logs + stats.halfnorm(0, 0.7).logpdf(sd), b=0.02)
    found = fm.sample(known_noise(), rng=1).evidence(rng=1)
    assert abs(found.log - exact) < 5 * found.se < 0.05


def test_a_second_mode_of_a_parameter_is_not_missed():
    @fm.model
    def squared():
        slope = (fm.latent("b", fm.Normal(0, 2)) - 0.3) ** 2
        observe("normal", slope * X[:, 0] + effects("pupil", PUPILS)[PUPIL])

    with pytest.warns(fm.FitWarning, match="several modes in b"):
        fm.sample(squared(), rng=1)


def test_a_draw_takes_few_gradients_and_warm_up_fewer_in_all():
    fit = fm.sample(crossed(), rng=1)
    assert fit.warmup_stats["n_steps"].sum() < fit.stats["n_steps"].sum() < 8 * 4000


def test_an_intercept_that_widens_with_the_spread_of_many_groups_stays_gaussian():
    rng = np.random.default_rng(0)
    group = rng.integers(300, size=6000)
    y = rng.normal(rng.normal(1, 0.6, 300)[group])

    @fm.model
    def intercepts():
        observe("normal", fm.latent("a", fm.Normal(0, 10)) + effects("group", 300)[group], y)

    assert fm.sample(intercepts(), rng=1).stats["n_steps"].mean() < 2


@pytest.mark.filterwarnings("ignore:This fit should not be trusted")
def test_a_fit_extends_resumes_and_reloads_to_the_same_draws(tmp_path):
    whole = fm.sample(nested("poisson"), draws=60, rng=1, cores=1)
    for _ in range(2):
        short = fm.sample(nested("poisson"), draws=40, rng=1, checkpoint=tmp_path / "run")
    short.save(tmp_path / "fit")
    for fit in short, fm.load(tmp_path / "fit", model=nested("poisson")):
        np.testing.assert_allclose(fit.extend(20)["pupil"], whole["pupil"], rtol=1e-12)


def test_starts_and_missing_values_work():
    y = np.where(np.arange(len(OUTCOMES["normal"])) % 10, OUTCOMES["normal"], np.nan)
    fit = fm.sample(crossed(y=y), init={"sd_rater": 0.01, "a": 3.0}, rng=1)
    assert fit.ok
    assert np.corrcoef(fit["y"].mean((0, 1))[::10], OUTCOMES["normal"][::10])[0, 1] > 0.5
    with pytest.raises(fm.ModelError, match="sd_rater"):
        fm.sample(crossed(), init={"sd_rater": -1.0})
