"""The bias of a coin that showed 57 heads in 100 flips."""

import fermiac as fm


@fm.model
def coin(heads, flips):
    p = fm.latent("p", fm.Uniform(0, 1))  # before flipping, any bias is as likely as any other
    fm.observe("heads", fm.Binomial(flips, p), heads)


# The simplest Metropolis: propose any bias at random, and accept it with chance
# min(1, its posterior density / that of the current bias). Otherwise stay, and count the current one again.
sampler = fm.Metropolis(independent=fm.Uniform(0, 1))

# The burn-in lets a chain forget where it started. Most proposals are far from 0.57 and are rejected, so
# neighbouring steps are often equal; thinning, which keeps every 20th, makes the draws nearly independent.
fit = fm.sample(coin(57, 100), 2500, sampler=sampler, warmup=200, thin=20, rng=1)
print(fit)
print(f"\n{fit.stats['acceptance_rate'].mean():.0%} of the proposals are accepted.")
print(f"The chance that the coin favours heads is {(fit['p'] > 0.5).mean():.1%}.")

# The histogram is the answer. The trace should look like noise, with all chains on top of each other.
fit.plot().savefig("coin.png")

# This posterior can be worked out on paper, so we can check the sampler.
exact = fm.Beta(1 + 57, 1 + 43)
print(f"Exactly: mean {exact.mean:.5f}, sd {exact.sd:.5f}, chance {1 - exact.cdf(0.5):.1%}.")
error = fit.summary().loc["p", "mcse_mean"]
assert fit.ok
assert abs(fit["p"].mean() - exact.mean) < 5 * error and abs(fit["p"].std() - exact.sd) < 5 * error
