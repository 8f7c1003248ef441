"""Fits in the coordinates of a Gaussian block, against plain NUTS and through all that works on a fit."""

import numpy as np
import pytest
from support.multilevel import MODELS, OUTCOMES, crossed, nested

import fermiac as fm
from fermiac.models import standardised_posterior

PLAIN = fm.NUTS(textbook=True, target_accept=0.95)


def effective(x):
    """The mean of each column of (chain, draw, column), and its squared error from batch means."""
    batches = x.reshape(40, -1, x.shape[2]).mean(1)
    return batches.mean(0), batches.var(0, ddof=1) / len(batches)


@pytest.mark.filterwarnings("ignore:This fit should not be trusted")
@pytest.mark.parametrize(
    "name", ["nested", "nested counts", "crossed", "rare outcomes", "outliers", "non-centred slopes"]
)
def test_means_and_tails_agree_with_plain_nuts(name):
    fits = (
        fm.sample(MODELS[name](), draws=2000, rng=1),
        fm.sample(MODELS[name](), draws=2000, sampler=PLAIN, rng=2),
    )
    assert fits[0].ok
    names = [site for site in standardised_posterior(MODELS[name]()).latents if site != "correlation"]
    ours, plain = (np.concatenate([fit[x].reshape(4, 2000, -1) for x in names], 2) for fit in fits)
    low, high = np.quantile(np.concatenate([ours, plain]), [0.05, 0.95], axis=(0, 1))
    for statistic in (lambda x: x), (lambda x: 1.0 * (x < low)), (lambda x: 1.0 * (x > high)):
        (a, error_a), (b, error_b) = effective(statistic(ours)), effective(statistic(plain))
        assert np.abs((a - b) / np.sqrt(error_a + error_b)).max() < 5


def test_a_draw_takes_few_gradients_and_warm_up_fewer_in_all():
    fit = fm.sample(crossed(), rng=1)
    assert fit.warmup_stats["n_steps"].sum() < fit.stats["n_steps"].sum() < 8 * 4000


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
