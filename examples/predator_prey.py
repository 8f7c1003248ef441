"""A likelihood that runs through an ODE solver: Lotka and Volterra's predators and prey."""

import numpy as np
from scipy.integrate import odeint

import fermiac as fm

YEARS = np.arange(21.0)


def log_populations(rates, start):
    """Any Python will do here. The equations are for the logs, so no population can go below zero."""
    birth, predation, death, growth = rates

    def change(z, t):
        return birth - predation * np.exp(z[1]), growth * np.exp(z[0]) - death

    return odeint(change, np.log(start), YEARS, rtol=1e-6, atol=1e-6, mxstep=10_000)


@fm.model
def predator_prey(counts):
    rates = fm.latent("rates", fm.LogNormal(np.log([0.6, 0.03, 0.9, 0.03]), 0.3))
    start = fm.latent("start", fm.LogNormal(np.log([30, 5]), 0.3))
    sigma = fm.latent("sigma", fm.LogNormal(-1, 0.5))
    expected = fm.external(log_populations, rates, start, shape=(len(YEARS), 2))
    fm.observe("counts", fm.LogNormal(expected, sigma), counts)


truth = {"rates": np.array([0.55, 0.028, 0.8, 0.024]), "start": np.array([34.0, 6.0]), "sigma": 0.25}
counts = fm.simulate(predator_prey(None), 1, given=truth, rng=1)["counts"][0]

# The solver has no gradient, so the default sampler is one that needs few calls of it instead.
fit = fm.sample(predator_prey(counts), rng=1)
print(fit)
fit.plot("pair").savefig("predator_prey.png")

assert fit.ok
for name, value in truth.items():
    assert (abs(fit[name].mean((0, 1)) - value) < 4 * fit[name].std((0, 1))).all()
