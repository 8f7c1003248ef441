"""A spatial process: measurements at scattered sites, and a map of the surface between them."""

import numpy as np

import fermiac as fm


def surface(sites):
    return 2 + np.sin(sites[:, 0] / 2) * np.cos(sites[:, 1] / 3)


rng = np.random.default_rng(6)
sites = rng.uniform(0, 10, (300, 2))
y = rng.normal(surface(sites), 0.2)


@fm.model
def field(sites, y):
    mean = fm.latent("mean", fm.Normal(0, 5))
    amplitude = fm.latent("amplitude", fm.HalfNormal(1))
    length = fm.latent("length", fm.LogNormal(1, 0.7))
    noise = fm.latent("noise", fm.HalfNormal(1))
    f = fm.gp("f", amplitude**2 * fm.kernels.Matern(2.5, length), sites)
    fm.observe("y", fm.Normal(mean + f, noise), y)


fit = fm.sample(field(sites, y), rng=1)
print(fit.summary(["mean", "amplitude", "length", "noise"]).round(3))

# At new points, the process is drawn jointly given its fitted values.
grid = np.stack(np.meshgrid(np.arange(11.0), np.arange(11.0)), -1).reshape(-1, 2)
heights = fit.expected(sites=grid, y=None, rng=2)["y"].reshape(-1, len(grid))
print("The posterior mean of the surface:", heights.mean(0).reshape(11, 11).round(1), sep="\n")

low, high = np.quantile(heights, [0.05, 0.95], axis=0)
assert fit.ok
assert abs(fit["noise"].mean() - 0.2) < 0.03
assert np.mean((low < surface(grid)) & (surface(grid) < high)) > 0.8
