"""Ten years of monthly sales with a trend, a season and a gap, forecast two years ahead."""

import numpy as np

import fermiac as fm

rng = np.random.default_rng(3)
months = np.arange(144)
true_level = 20 + 0.1 * months + rng.normal(0, 0.3, 144).cumsum()
sales = true_level + 3 * np.sin(2 * np.pi * months / 12) + rng.normal(0, 0.5, 144)
y = np.where((months >= 120) | (abs(months - 50) < 4), np.nan, sales)  # the future is missing data too

# The 13 states are the level, its slope, and the effects of the last 11 months. With this month's, those add
# up to nearly 0.
season = np.vstack([-np.ones(11), np.eye(10, 11)])
transition = fm.math.block_diag([[1, 1], [0, 1]], season)
design = np.r_[1, 0, 1, np.zeros(10)]


@fm.model
def structural(y):
    shocks = fm.latent("shocks", fm.HalfNormal([0.5, 0.02, 0.2]))  # to the level, the slope and the season
    noise = fm.latent("noise", fm.HalfNormal(1))
    state_cov = np.diag(np.pad(shocks**2, (0, 10)))
    fm.observe("y", fm.StateSpace(transition, state_cov, design, noise**2, fm.Normal(0, 30), states="x"), y)


# The Kalman filter sums the states out, so the sampler moves four numbers. The states, the gap and the future
# are drawn afterwards, jointly and given all the data.
fit = fm.sample(structural(y), draws=500, rng=1)
print(fit.summary(["shocks", "noise"]).round(3))
low, middle, high = np.quantile(fit["y"], [0.05, 0.5, 0.95], axis=(0, 1))
for t in 120, 125, 131, 143:
    print(
        f"{t - 119:2} ahead: {middle[t]:.1f}, 90% from {low[t]:.1f} to {high[t]:.1f}; it was {sales[t]:.1f}"
    )
total = fit["y"][..., 120:132].sum(-1)
print(f"Next year's total is {total.mean():.0f} ± {total.std():.0f}; it was {sales[120:132].sum():.0f}.")

level = fit["x"][..., 0]
assert fit.ok
assert abs(total.mean() - sales[120:132].sum()) < 3 * total.std()
assert np.mean(abs(level.mean((0, 1)) - true_level) < 2 * level.std((0, 1))) > 0.85
