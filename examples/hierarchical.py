"""A line for each of 40 named sites, whose intercepts and slopes are correlated across sites."""

import numpy as np

import fermiac as fm

rng = np.random.default_rng(3)
names = np.array([f"site {i:02}" for i in range(40)])
true_lines = rng.multivariate_normal([2, -1], [[1, 0.35], [0.35, 0.25]], 40)  # a correlation of 0.7
member = np.repeat(np.arange(40), rng.integers(3, 15, 40))
x = rng.normal(size=len(member))
y = rng.normal(true_lines[member, 0] + true_lines[member, 1] * x, 0.8)


@fm.model
def varying_lines(site, x, y):
    site = fm.groups("site", site)  # labels in, integer codes out
    average = fm.latent("average", fm.Normal(0, 5), shape=2)
    spread = fm.latent("spread", fm.HalfNormal(2), shape=2)
    correlation = fm.latent("correlation", fm.LKJCorr(2, 2))
    # Written as on paper: warm-up finds coordinates that suit the sampler.
    line = fm.latent("line", fm.MvNormal(average, np.outer(spread, spread) * correlation), dims="site")
    sigma = fm.latent("sigma", fm.HalfNormal(2))
    fm.observe("y", fm.Normal(line[site, 0] + line[site, 1] * x, sigma), y)


fit = fm.sample(varying_lines(names[member], x, y), rng=1)
print(fit.summary().filter(regex="average|spread|sigma|site 07", axis=0).round(2))
rho = fit["correlation"][..., 0, 1]
print(f"\nIntercepts and slopes have a correlation of {rho.mean():.2f} ± {rho.std():.2f}.")

# Each site borrows strength from the others, so its line is closer to the truth than a separate fit is.
pooled = fit["line"].mean((0, 1))
separate = np.array([np.polyfit(x[member == i], y[member == i], 1)[::-1] for i in range(40)])
errors = [np.sqrt(np.mean((lines - true_lines) ** 2)) for lines in (pooled, separate)]
print("Typical error: {:.2f} pooled, {:.2f} separate.".format(*errors))

assert fit.ok
assert list(fit.coords["site"]) == list(names)
assert abs(rho.mean() - 0.7) < 3 * rho.std() and errors[0] < errors[1]
