"""Latent series and ordered vectors, whose elements bound one another."""

import numpy as np
import pytest
from support.moments import assert_moments

import fermiac as fm


def rise(carry, previous):
    return carry + 1, fm.Uniform(previous, previous + carry)


@pytest.mark.parametrize("shape", [(1,), (5,), (2, 5)])
def test_bounds_that_follow_the_series(shape):
    @fm.model
    def model():
        fm.latent("z", fm.Markov(fm.Uniform(0, 1), rise, carry=2.0), shape=shape)

    fit, widths = fm.sample(model(), rng=1), np.arange(1, shape[-1] + 1)
    assert not fit.stats["diverging"].any()
    assert_moments(fit["z"], np.cumsum(widths) / 2, np.sqrt(np.cumsum(widths**2) / 12))
    assert fit.evidence().log == pytest.approx(0, abs=0.03)


def test_bounds_that_follow_a_series_of_vectors_and_a_latent():
    @fm.model
    def model():
        w = fm.latent("w", fm.Uniform(1, 3))
        fm.latent("z", fm.Markov(fm.Normal([0, 5], 1), lambda c, x: (c, fm.Uniform(x - w, x + w))), shape=3)

    fit = fm.sample(model(), rng=1)
    assert_moments(fit["z"], [0, 5], np.sqrt(1 + np.arange(3)[:, None] * 13 / 9))
    assert fit.evidence().log == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize(
    "parts",
    [fm.Uniform([0, 0.5, 0], [1, 3, 2]), fm.Truncated(fm.Normal(), [-np.inf, 0, -1], [np.inf, 1, np.inf])],
)
def test_ordered_with_bounds_that_differ(parts):
    fit = fm.sample(fm.model(lambda: fm.latent("z", fm.Ordered(parts)))(), rng=1)
    free = parts.sample(400_000, rng=1)
    kept = free[(np.diff(free) > 0).all(1)]
    assert fit.ok
    assert_moments(fit["z"], kept.mean(0), kept.std(0))


@pytest.mark.parametrize("step", [rise, lambda carry, x: (carry, fm.Normal(x, 1))])
def test_an_empty_series_counts_for_nothing(step):
    @fm.model
    def model():
        series = fm.Markov(fm.Normal(fm.latent("a", fm.Normal()), 1), step, carry=1.0)
        fm.observe("y", series, [])
        fm.latent("z", series, shape=0)

    fit = fm.sample(model(), rng=1)
    assert_moments(fit["a"], 0, 1)
    assert fit.predict()["y"].shape == fit["z"].shape == (4, 1000, 0)
