"""An exact trade-off under vague priors is reported, and nothing that only resembles one."""

import numpy as np
import pytest

import fermiac as fm

RNG = np.random.default_rng(1)
X, GROUP = RNG.normal(size=200), RNG.integers(4, size=200)
Y = RNG.normal(X + 3 * GROUP)


def vague(name, shape=None, sd=100):
    return fm.latent(name, fm.Normal(0, sd), shape=shape)


def regression(*columns, sd=100):
    return vague("a", sd=sd) + np.column_stack(columns) @ vague("b", len(columns), sd)


def hierarchy():
    return vague("a") + fm.latent("b", fm.Normal(0, fm.latent("tau", fm.HalfNormal(100))), shape=4)[GROUP]


def fit_of(mean, seed):
    model = fm.model(lambda: fm.observe("y", fm.Normal(mean(), fm.latent("s", fm.HalfNormal(5))), Y))
    return fm.sample(model(), rng=seed)


UNIDENTIFIED = {
    "a sum": lambda: vague("a") + vague("b") + vague("c") * X,
    "a sum under wider priors": lambda: vague("a", sd=1e5) + vague("b", sd=1e5),
    "a level for every group": lambda: regression(X, *np.eye(4)[:, GROUP]),
    "a constant column": lambda: regression(X, np.full(200, 2.5)),
}
SOUND = {
    "a sum under informative priors": lambda: vague("a", sd=2) + vague("b", sd=2),
    "nearly equal columns": lambda: regression(X, X + 1e-4 * np.cos(GROUP)),
    "powers of years": lambda: regression(2000 + X, (2000 + X) ** 2),
    "a predictor far from 0": lambda: regression(1e7 + X, sd=1e8),
    "the same, where the prior decides the intercept": lambda: regression(1e9 + X, sd=10),
    "a hierarchy with an intercept": hierarchy,
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", UNIDENTIFIED)
def test_an_exact_trade_off_is_reported(name, seed):
    with pytest.warns(fm.FitWarning, match="unidentified: the data fix only a combination of a, b, and"):
        fit_of(UNIDENTIFIED[name], seed)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", SOUND)
def test_strong_correlation_alone_is_not(name, seed):
    assert fit_of(SOUND[name], seed).ok
