"""What 500 coins from one factory say about the next one."""

import numpy as np

import fermiac as fm

# Each coin's bias varies a little around the factory's. We flip 500 coins 100 times each.
rng = np.random.default_rng(1)
FACTORY_BIAS, SPREAD = 0.511, 0.02
heads = rng.binomial(100, rng.normal(FACTORY_BIAS, SPREAD, 500))


@fm.model
def coin(heads, flips, prior):
    p = fm.latent("p", prior)
    fm.observe("heads", fm.Binomial(flips, p), heads)


def estimate_each(heads):
    return fm.sample_many([coin(h, 100, fm.Uniform(0, 1)) for h in heads], rng=1)


# First try: fit every coin on its own, and take the histogram of the estimates for the factory.
fits = estimate_each(heads)
print(fits)
fits.plot("p").savefig("estimates.png")
learnt = fm.Normal.fit(fits.means("p"))
print(f"\nThe estimates look like Normal({learnt.mu:.3f}, {learnt.sigma:.3f}).")


def coin_501(prior):
    """The estimate for a new coin that shows 63 heads. A bias lies between 0 and 1, so truncate the prior."""
    return fm.sample(coin(63, 100, fm.Truncated(prior, 0, 1)), 10_000, rng=1)["p"].mean()


two_stage, textbook = coin_501(learnt), coin_501(fm.Normal(0.511, 0.049))
print(
    f"With that prior, coin 501 comes out at {two_stage:.3f}; with Normal(0.511, 0.049), at {textbook:.3f}."
)

# That recipe misleads. An estimate from 100 flips is noisy, and the histogram shows the noise as well as
# the coins. Even 500 identical coins give a histogram that is nearly as wide.
noise = estimate_each(rng.binomial(100, FACTORY_BIAS, 500)).means("p").std()
print(f"500 identical coins give estimates with a spread of {noise:.3f}.")


# Second try: one hierarchical model, which separates the spread of the coins from the noise of the flips.
@fm.model
def factory(coin, heads, flips):
    coin = fm.groups("coin", coin)
    bias = fm.latent("bias", fm.Uniform(0, 1))
    spread = fm.latent("spread", fm.HalfNormal(0.1))
    p = fm.latent("p", fm.Normal(bias, spread), dims="coin")
    fm.observe("heads", fm.Binomial(flips, p[coin]), heads)


fit = fm.sample(factory(np.arange(1, 501), heads, 100), rng=1)
print("\nThe factory:", fit.summary().loc[["bias", "spread"], ["mean", "q5", "q95"]].round(3), sep="\n")

# A new label is a new coin. Its 63 heads are now put down mostly to luck, since coins differ so little.
fit = fit.update(coin=[501], heads=[63], rng=2)
pooled = fit.summary().loc["p[501]", "mean"]
print(f"In the factory's model, coin 501 comes out at {pooled:.3f}.")

assert fits.ok and fit.ok
assert abs(textbook - 0.5697) < 0.001 and abs(noise - 0.049) < 0.005
assert abs(fit["spread"].mean() - SPREAD) < 3 * fit["spread"].std()
assert abs(pooled - 0.53) < 0.015 < two_stage - pooled
