import numpy as np
import pytest
from scipy import stats

import fermiac as fm


@fm.model
def normal(y):
    mu = fm.latent("mu", fm.Normal(0, 10))
    sigma = fm.latent("sigma", fm.Exponential(1))
    fm.track("double", 2 * mu)
    fm.observe("y", fm.Normal(mu, sigma), y)


def is_standard_normal(z):
    return stats.kstest(np.ravel(z), "norm").pvalue > 1e-4


@pytest.mark.parametrize("count", [3, 500])  # with 3, a mix-up of draws and rows would not show in shapes
def test_each_draw_has_its_own_parents(count):
    draws = fm.simulate(normal(np.zeros(3)), count, rng=1)
    assert draws["y"].shape == (count, 3)
    assert is_standard_normal((draws["y"] - draws["mu"][:, None]) / draws["sigma"][:, None])
    assert np.array_equal(draws["double"], 2 * draws["mu"])


def test_given_values_stay():
    draws = fm.simulate(normal(np.zeros(4)), 500, given={"mu": 3.0, "sigma": 2.0}, rng=1)
    assert (draws["mu"] == 3).all() and is_standard_normal((draws["y"] - 3) / 2)


def test_a_scalar_distribution_with_a_shape_gives_independent_draws():
    x = fm.simulate(fm.model(lambda: fm.latent("x", fm.Normal(0, 1), shape=3))(), 2000, rng=1)["x"]
    assert is_standard_normal(x) and is_standard_normal(x.sum(1) / np.sqrt(3))


@pytest.mark.parametrize("x", [None, 5.0])
def test_later_code_sees_the_data_unless_they_are_none(x):
    @fm.model
    def chain(x):
        fm.observe("y", fm.Normal(fm.observe("x", fm.Normal(0, 10), x), 1), None)

    draws = fm.simulate(chain(x), 500, rng=1)
    assert is_standard_normal(draws["y"] - (draws["x"] if x is None else x))


def test_counts_are_integers_and_the_seed_decides():
    coin = fm.model(lambda: fm.observe("k", fm.Binomial(9, fm.latent("p", fm.Beta(1, 1))), None))()
    first, second = (fm.simulate(coin, 50, rng=1)["k"] for _ in range(2))
    assert first.dtype == np.int64 and np.array_equal(first, second)


def test_vectors_series_and_own_distributions():
    class Shifted(fm.Distribution):
        def __init__(self, shape):
            self.shape = shape

        def logpdf(self, x):
            return fm.Normal(self.shape, 1).logpdf(x)

        def sample(self, size, rng=None):
            return np.random.default_rng(rng).normal(self.shape, 1, size)

    @fm.model
    def mixed():
        mu = fm.latent("mu", fm.Normal(0, 10))
        fm.latent("v", fm.MvNormal(mu * np.ones(2), np.eye(2)), shape=3)
        fm.latent("s", fm.Markov(fm.Normal(0, 1), lambda c, x: (c, fm.Normal(x + mu, 1))), shape=6)
        fm.observe("y", Shifted(mu), np.zeros(2))

    draws = fm.simulate(mixed(), 300, rng=1)
    mu = draws["mu"][:, None]
    assert draws["v"].shape == (300, 3, 2) and is_standard_normal(draws["v"] - mu[..., None])
    assert is_standard_normal(np.diff(draws["s"]) - mu) and is_standard_normal(draws["y"] - mu)


def test_what_has_no_draws_is_refused():
    flat = fm.model(lambda: fm.latent("x", fm.Flat()))()
    with pytest.raises(fm.ModelError, match="x has an improper prior"):
        fm.simulate(flat, 5)
    assert fm.simulate(flat, 2, given={"x": 1})["x"].tolist() == [1, 1]
    with pytest.raises(fm.ModelError, match="prior factor f"):
        fm.simulate(fm.model(lambda: fm.factor("f", fm.latent("x", fm.Normal(0, 1)), prior=True))(), 5)


@pytest.mark.parametrize(
    ("given", "words"), [({"z": 0.5}, "z is discrete, but was given 0.5"), ([1], "given must be a dict")]
)
def test_what_cannot_be_given_is_refused(given, words):
    with pytest.raises(fm.ModelError, match=words):
        fm.simulate(fm.model(lambda: fm.latent("z", fm.Bernoulli(0.5)))(), given=given)
