"""Survival times in a trial that ends before everyone's event has come."""

import numpy as np

import fermiac as fm

rng = np.random.default_rng(4)
treated = rng.integers(2, size=400)
event = 10 * np.exp(0.5 * treated) * rng.weibull(1.5, 400)
follow_up = rng.uniform(5, 20, 400)
time = np.minimum(event, follow_up)
censored = event > follow_up


@fm.model
def weibull(treated, time, upper):
    shape = fm.latent("shape", fm.LogNormal(0, 1))
    scale = fm.latent("scale", fm.LogNormal(2, 2))
    effect = fm.latent("effect", fm.Normal(0, 1))
    fm.track("hazard_ratio", np.exp(-shape * effect))
    fm.observe("time", fm.Weibull(shape, scale * np.exp(effect * treated)), time, upper=upper)


# Each event lies between time and upper: they are equal if it was seen, and otherwise upper is inf.
fit = fm.sample(weibull(treated, time, np.where(censored, np.inf, time)), rng=1)
print(f"{censored.mean():.0%} of the times are censored.\n\n{fit}")

# Taking the end of follow-up for an event shortens the longest lives, and hides much of the effect.
naive = fm.sample(weibull(treated, time, time), rng=1)
print(f"\nThe effect is 0.5. Estimated: {fit['effect'].mean():.2f}; naively: {naive['effect'].mean():.2f}.")

assert fit.ok
for name, truth in {"shape": 1.5, "scale": 10, "effect": 0.5}.items():
    assert abs(fit[name].mean() - truth) < 3 * fit[name].std()
assert naive["effect"].mean() + 3 * naive["effect"].std() < 0.5
