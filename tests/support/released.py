"""The models behind the files in `tests/inference/saving/released/`, which the first release wrote.

Each file holds `fm.sample(MODELS[name], 250, chains=2, sampler=SAMPLERS.get(name), rng=1)`, and `batch.nc`
holds `fm.sample_many(BATCH, 250, chains=2, rng=1)`. They stand for users' files, so they are never rewritten.
"""

import numpy as np

import fermiac as fm


def noise(count, start=0):
    """Numbers of spread 1 that no change to a random generator can alter."""
    return np.sqrt(2) * np.sin(np.arange(start, start + count) ** 2.0)


@fm.model
def hierarchy(county, x, y):
    county = fm.groups("county", county)
    x = x - fm.fixed("centre", x.mean())
    mu, tau = fm.latent("mu", fm.Normal(0, 10)), fm.latent("tau", fm.HalfNormal(2))
    alpha = fm.latent("alpha", fm.Normal(mu, tau), dims="county")
    beta, sigma = fm.latent("beta", fm.Normal(0, 10)), fm.latent("sigma", fm.HalfNormal(2))
    fm.observe("y", fm.Normal(alpha[county] + beta * x, sigma), y)


@fm.model
def series(y):
    phi, tau = fm.latent("phi", fm.Uniform(-1, 1)), fm.latent("tau", fm.HalfNormal(2))
    prior = fm.Markov(fm.Normal(0, 2), lambda carry, previous: (carry, fm.Normal(phi * previous, tau)))
    fm.observe("y", fm.Normal(fm.latent("level", prior, shape=len(y)), 0.5), y)


@fm.model
def change(counts):
    day = fm.latent("day", fm.DiscreteUniform(1, len(counts) - 1))
    rate = fm.latent("rate", fm.Exponential(0.2), shape=2)
    fm.observe("counts", fm.Poisson(np.where(np.arange(len(counts)) < day, rate[0], rate[1])), counts)


@fm.model
def normal(y):
    mu, sigma = fm.latent("mu", fm.Normal(0, 10)), fm.latent("sigma", fm.HalfNormal(5))
    fm.observe("y", fm.Normal(mu, sigma), y)


SAMPLERS = {"metropolis": fm.Metropolis(), "tailored": fm.TailoredMetropolis(), "ensemble": fm.Ensemble()}
MODELS = {
    "hierarchy": hierarchy(
        np.repeat(list("fbdcea"), 8), noise(48, 100), np.repeat(noise(6, 7), 8) + noise(48, 100) + noise(48)
    ),
    "series": series(np.where(np.arange(20) == 7, np.nan, 2 * np.sin(np.arange(20) / 3) + noise(20) / 2)),
    "change": change([5, 7, 4, 6, 8, 5, 2, 1, 0, 2, 1, 1]),
    **{name: normal(3 + noise(30)) for name in SAMPLERS},
}
BATCH = {"low": normal(noise(20)), "high": normal(5 + noise(25, 50)), 3: normal(2 * noise(20, 9))}
