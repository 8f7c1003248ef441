"""A straight line through noisy points, with the uncertainty of the line and of a new point."""

import numpy as np

import fermiac as fm

rng = np.random.default_rng(1)
x = rng.uniform(0, 10, 100)
y = rng.normal(1.5 + 0.8 * x, 1.2)


@fm.model
def line(x, y):
    intercept = fm.latent("intercept", fm.Flat())
    slope = fm.latent("slope", fm.Flat())
    sigma = fm.latent("sigma", fm.HalfNormal(5))
    fm.track("mean_at_12", intercept + slope * 12)  # any function of the latents has a posterior too
    fm.observe("y", fm.Normal(intercept + slope * x, sigma), y)


fit = fm.sample(line(x, y), rng=1)
print(fit)

new = fit.predict(x=[12], rng=1)["y"]  # one for each posterior draw
print(f"\nAt x = 12 the line is at {fit['mean_at_12'].mean():.2f} ± {fit['mean_at_12'].std():.2f},")
print(f"and a new point would be at {new.mean():.2f} ± {new.std():.2f}.")

# Under flat priors the posterior mean is the least-squares line.
table = fit.summary().loc[["slope", "intercept"]]
assert fit.ok
assert (abs(table["mean"] - np.polyfit(x, y, 1)) < 5 * table["mcse_mean"]).all()
assert new.std() > fit["sigma"].mean()
