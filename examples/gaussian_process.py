"""A smooth curve of unknown form, predicted at new points."""

import numpy as np

import fermiac as fm

rng = np.random.default_rng(6)
x = rng.uniform(0, 10, 40)
y = rng.normal(np.sin(x), 0.2)
new_x = np.linspace(-1, 11, 25)


def covariance(x, amplitude, length, noise):
    return amplitude**2 * np.exp(-0.5 * ((x[:, None] - x) / length) ** 2) + noise**2 * np.eye(len(x))


@fm.model
def process(x, y):
    amplitude = fm.latent("amplitude", fm.LogNormal(0, 0.5))
    length = fm.latent("length", fm.LogNormal(0, 0.5))
    noise = fm.latent("noise", fm.HalfNormal(1))
    fm.observe("y", fm.MvNormal(0, covariance(x, amplitude, length, noise)), y)


# New points are observations that are missing. They cost the sampler nothing, and are drawn afterwards.
every_x = np.append(x, new_x)
fit = fm.sample(process(every_x, np.append(y, np.full(25, np.nan))), rng=1)
new_y = fit["y"][..., 40:].reshape(-1, 25)
for point, mean, sd in zip(new_x[::3], new_y.mean(0)[::3], new_y.std(0)[::3], strict=True):
    print(f"x = {point:5.1f}: y = {mean:5.2f} ± {sd:.2f}, where the true curve is at {np.sin(point):5.2f}")

# Given the three latents, the new points have a known mean and variance. Standardised, they must be N(0, 1).
K = covariance(every_x, *(fit[name].reshape(-1, 1, 1) for name in ("amplitude", "length", "noise")))
weights = np.linalg.solve(K[:, :40, :40], K[:, :40, 40:])
variance = K.diagonal(0, 1, 2)[:, 40:] - (weights * K[:, :40, 40:]).sum(1)
z = (new_y - y @ weights) / np.sqrt(variance)

assert fit.ok
assert abs(z.mean(0)).max() < 0.07 and abs(z.std(0) - 1).max() < 0.05
