"""Noise that a model function draws itself is refused, and repeatable numbers are not."""

import numpy as np
import pytest
from scipy import stats

import fermiac as fm

Y = np.array([0.3, -1.2, 0.8])
RNG = np.random.default_rng(0)


def jitter():
    return RNG.normal(size=3)


class Source:
    def draw(self):
        return RNG.normal()


def mu():
    return fm.latent("mu", fm.Normal(0, 1))


def gap():
    return fm.observe("x", fm.Normal(mu(), 1), [1, np.nan, 2])


def walk(carry, previous):
    return carry, fm.Normal(previous + RNG.normal(), 1)


NOISY = {
    "generator": lambda: fm.observe("y", fm.Normal(mu() + RNG.normal(size=3), 1), Y),
    "global state": lambda: fm.observe("y", fm.Normal(mu() + np.random.randn(), 1), Y),  # noqa: NPY002
    "helper": lambda: fm.observe("y", fm.Normal(gap() + jitter(), 1), Y),
    "scipy": lambda: fm.observe("y", fm.Normal(mu(), stats.expon.rvs()), Y),
    "prior": lambda: fm.latent("y", fm.Normal(fm.Normal(0, 1).sample(), 1)),
    "data": lambda: fm.observe("y", fm.Normal(mu(), 1), RNG.permutation(np.arange(50.0))),
    "method": lambda: fm.observe("y", fm.Normal(mu() + Source().draw(), 1), Y),
    "labels": lambda: fm.track("y", mu() * fm.groups("g", RNG.permutation(np.arange(50)))),
    "tracked": lambda: fm.track("y", mu() + RNG.normal()),
    "factor": lambda: fm.factor("y", mu() * RNG.random()),
    "scan": lambda: fm.track("y", fm.scan(lambda c, x: (c * x + RNG.normal(), c), mu(), Y)[0]),
    "series": lambda: fm.observe("y", fm.Markov(fm.Normal(mu(), 1), walk), Y),
}
REPEATABLE = {
    "seeded": lambda: np.random.default_rng(1).normal(size=3),
    "fixed": lambda: fm.fixed("weights", RNG.normal(size=3)),
    "unused": lambda: [RNG.normal(), Y][1],
    "namesake": lambda: np.power(gap(), 2),
}


@pytest.mark.parametrize("name", NOISY)
def test_noise_is_refused(name):
    with pytest.raises(fm.ModelError, match=r"(y|scan) gets other numbers each time.*fm\.latent"):
        fm.sample(fm.model(NOISY[name])())


@pytest.mark.parametrize("name", REPEATABLE)
def test_repeatable_numbers_are_data(name):
    @fm.model
    def shifted():
        fm.observe("y", fm.Normal(fm.latent("a", fm.Normal(0, 1)) + REPEATABLE[name](), 1), Y)

    assert fm.simulate(shifted(), 5, rng=1)["y"].shape == (5, 3)
