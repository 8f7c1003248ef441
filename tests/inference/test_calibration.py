import matplotlib.pyplot as plt
import numpy as np
import pytest
from support.workflow import coin, grouped, line, line_fit

import fermiac as fm


class Noise(fm.Distribution):
    """A standard normal density about `mu`, whose draws have this `shift` and `spread`."""

    shift, spread = 0.0, 1.0

    def __init__(self, mu):
        self.mu = mu

    def logpdf(self, x):
        return fm.Normal(self.mu, 1).logpdf(x)

    def sample(self, size, rng=None):
        return fm.Normal(self.mu + self.shift, self.spread).sample(size, rng)


def noisy(**faults):
    noise = type("Faulty", (Noise,), faults)
    return fm.model(lambda: fm.observe("y", noise(fm.latent("mu", fm.Normal(0, 1))), np.zeros(5)))()


@fm.model
def chained(x, y):
    z = fm.latent("z", fm.Bernoulli(0.3))
    x = fm.observe("x", fm.Normal(fm.latent("m", fm.Normal(0, 1)) + z, 1), x)
    fm.observe("y", fm.Poisson(log_rate=fm.latent("b", fm.Normal(0, 0.3)) * x), y)


@fm.model
def shares(y):
    """Many of its draws round to 1."""
    fm.observe("y", fm.Beta(2, fm.latent("beta", fm.LogNormal(-2, 1.5))), y)


@pytest.mark.parametrize(
    "model",
    [
        lambda: coin(None, 20),
        noisy,
        lambda: shares(np.full(20, 0.5)),
        lambda: grouped(list("aabbcc"), np.zeros(6)),
        lambda: chained([50.0, np.nan, 50.0], None),
        lambda: line([1.0, 2.0], None).with_prior(line_fit().as_prior()),
    ],
)
def test_right_models_pass(model):
    result = fm.calibrate(model(), 100, rng=1)
    assert result.ok, result
    assert all(len(ranks) == 100 and 0 <= ranks.min() < ranks.max() <= 99 for ranks in result.ranks.values())


@pytest.mark.parametrize(
    ("faults", "message"), [({"spread": 1.8}, "mu is too narrow"), ({"shift": 0.4}, "mu is too high")]
)
def test_draws_that_disagree_with_the_density_fail(faults, message):
    result = fm.calibrate(noisy(**faults), 150, rng=1)
    assert not result.ok and message in repr(result)
    figure = result.plot()
    assert figure.axes[0].patches[1].get_data().values.sum() == 150
    plt.close(figure)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: fm.factor("f", -(fm.latent("x", fm.Normal()) ** 2)), "factor f"),
        (lambda: fm.latent("x", fm.Flat()), "improper"),
    ],
)
def test_what_cannot_be_simulated_is_refused(function, message):
    with pytest.raises(fm.ModelError, match=message):
        fm.calibrate(fm.model(function)())
