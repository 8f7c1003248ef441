"""An autoregressive series, forecast 12 steps ahead."""

import numpy as np

import fermiac as fm

rng = np.random.default_rng(7)
y = [10.0]
for _ in range(119):
    y.append(rng.normal(10 + 0.8 * (y[-1] - 10), 0.5))


@fm.model
def autoregression(y):
    level = fm.latent("level", fm.Normal(10, 2))
    phi = fm.latent("phi", fm.Uniform(-1, 1))
    sigma = fm.latent("sigma", fm.HalfNormal(1))

    def step(carry, previous):  # the carry is for a longer memory, which this series does not need
        return carry, fm.Normal(level + phi * (previous - level), sigma)

    fm.observe("y", fm.Markov(fm.Normal(level, sigma / np.sqrt(1 - phi**2)), step), y)


# The future is missing data. Each posterior draw simulates one path, so the forecast holds both the noise to
# come and the uncertainty of the latents.
fit = fm.sample(autoregression(y + [np.nan] * 12), rng=1)
paths = fit["y"][..., -12:].reshape(-1, 12)
print(f"The last value is {y[-1]:.2f}.")
for ahead, (low, middle, high) in enumerate(np.quantile(paths, [0.05, 0.5, 0.95], axis=0).T, 1):
    print(f"{ahead:2} ahead: {middle:5.2f}, with 90% from {low:5.2f} to {high:5.2f}")

# Given the latents, each step has a known mean and variance. Standardised, the paths must be N(0, 1).
level, phi, sigma = (fit[name].reshape(-1, 1) for name in ("level", "phi", "sigma"))
decay = phi ** np.arange(1, 13)
z = (paths - level - decay * (y[-1] - level)) / (sigma * np.sqrt((1 - decay**2) / (1 - phi**2)))

assert fit.ok
assert abs(z.mean(0)).max() < 0.07 and abs(z.std(0) - 1).max() < 0.05
