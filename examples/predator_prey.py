"""A differential equation in a model: Lotka and Volterra's predators and prey, and their next ten years."""

import numpy as np

import fermiac as fm


@fm.model
def predator_prey(years, counts=None):
    rates = fm.latent("rates", fm.LogNormal(np.log([0.6, 0.03, 0.9, 0.03]), 0.3))
    start = fm.latent("start", fm.LogNormal(np.log([30, 5]), 0.3))
    sigma = fm.latent("sigma", fm.LogNormal(-1, 0.5))
    birth, predation, death, growth = rates

    def change(t, state):
        prey, predators = state
        return [(birth - predation * predators) * prey, (growth * prey - death) * predators]

    populations = fm.track("populations", fm.ode(change, start, years))
    fm.observe("counts", fm.LogNormal(np.log(populations), sigma), counts)


years = np.arange(21.0)
truth = {"rates": np.array([0.55, 0.028, 0.8, 0.024]), "start": np.array([34.0, 6.0]), "sigma": 0.25}
counts = fm.simulate(predator_prey(years), 1, given=truth, rng=1)["counts"][0]

fit = fm.sample(predator_prey(years, counts), rng=1)
print(fit.summary(list(truth)).round(3))
fit.plot("pair", variables=["rates"]).savefig("predator_prey.png")

later = np.arange(21.0, 31)
forecast = fit.predict(years=later, rng=1)["populations"]
print("\nPrey in the next ten years:", forecast[..., 0].mean((0, 1)).round())

assert fit.ok
truth["populations"] = fm.simulate(predator_prey(later), 1, given=truth, rng=1)["populations"][0]
for name, value in truth.items():
    draws = forecast if name == "populations" else fit[name]
    assert (abs(draws.mean((0, 1)) - value) < 4 * draws.std((0, 1))).all()
