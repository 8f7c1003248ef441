"""In which year did the rate of accidents change? The unknown is a whole number."""

import numpy as np
from scipy.special import gammaln, softmax

import fermiac as fm

year = np.arange(1920, 2020)
accidents = np.random.default_rng(5).poisson(np.where(year < 1960, 3.0, 1.0))


@fm.model
def change(year, accidents):
    switch = fm.latent("switch", fm.DiscreteUniform(year[0], year[-1]))  # the first year of the late rate
    early = fm.latent("early", fm.Exponential(0.5))
    late = fm.latent("late", fm.Exponential(0.5))
    fm.observe("accidents", fm.Poisson(np.where(year < switch, early, late)), accidents)


# The sampler sees only the two rates: the year is summed out, and then drawn exactly for each of their draws.
fit = fm.sample(change(year, accidents), rng=1)
print(fit, "\n")
chances = (fit["switch"][..., None] == year).mean((0, 1))

# On paper it is the rates that integrate out, since their priors are conjugate.
before, years_before = np.cumsum(accidents) - accidents, year - year[0]
periods = [(before, years_before), (accidents.sum() - before, len(year) - years_before)]
exact = softmax(sum(gammaln(count + 1) - (count + 1) * np.log(years + 0.5) for count, years in periods))
for i in np.flatnonzero(exact > 0.03):
    print(f"{year[i]}: {chances[i]:.3f} (exactly {exact[i]:.3f})")

assert fit.ok
assert abs(chances - exact).max() < 0.04
