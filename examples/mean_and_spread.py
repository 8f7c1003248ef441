"""The mean and the spread of some measurements, from first principles to a model."""

import matplotlib.pyplot as plt
import numpy as np

import fermiac as fm

# A distribution is an object. It gives densities and makes draws.
truth = fm.Normal(3, 1)
y = truth.sample(1000, rng=1)
print(f"The density at 3 is {truth.pdf(3):.4f}, and {truth.cdf(4):.1%} of the mass is below 4.")

# Now forget the 3 and the 1. What we believe about them before seeing y is the prior.
prior_mu, prior_sigma = fm.Normal(0, 10), fm.Exponential(1)
_, (left, right) = plt.subplots(1, 2, figsize=(8, 3), layout="constrained")
prior_mu.plot(left)
prior_sigma.plot(right)
plt.savefig("priors.png")


# A model says how the data were generated: first mu and sigma, then each y given those.
@fm.model
def normal(y):
    mu = fm.latent("mu", prior_mu)
    sigma = fm.latent("sigma", prior_sigma)
    fm.observe("y", fm.Normal(mu, sigma), y)


model = normal(y)
print("\nThe model as a Mermaid diagram:\n" + model.diagram())

# By Bayes' rule the posterior is proportional to prior times likelihood, and the likelihood is a product of
# 1000 densities. Even at the true values it is too small for a float, so we add logs instead.
product, log_sum = truth.pdf(y).prod(), truth.logpdf(y).sum()
print(f"The product of the densities is {product}. The sum of their logs is {log_sum:.1f}.")
assert product == 0


def log_prob(mu, sigma):
    return prior_mu.logpdf(mu) + prior_sigma.logpdf(sigma) + fm.Normal(mu, sigma).logpdf(y).sum()


assert np.isclose(log_prob(3.0, 1.0), model.logp(mu=3.0, sigma=1.0))

# Metropolis walks at random. It accepts a step with chance min(1, new density / old density), which in logs
# is a difference. A step in sigma could go below 0, and no one step length suits both sigma = 0.01 and
# sigma = 100, so the walk is in log(sigma). A unit of log(sigma) covers sigma units of sigma, so the density
# gains a factor sigma, the Jacobian. Given the bounds, Fermiac does all that.
target = fm.log_density(log_prob, bounds={"sigma": (0, None)})
start = {"mu": 0.0, "sigma": 1.0}
fixed = fm.sample(target, 5000, sampler=fm.Metropolis(scale=0.1, tune=False), warmup=500, init=start, rng=1)
print("\nA fixed step of 0.1:", fixed, sep="\n")

# The chains start far from the answer. The walk there is the burn-in, and it is kept apart from the draws.
print("\nmu in chain 0, every 25 steps:", fixed.warmup["mu"][0, :250:25].round(2))
print("Acceptance ratios of the first steps:", fixed.warmup_stats["acceptance_rate"][0, :8].round(2))
print(f"After the burn-in, {fixed.stats['accepted'].mean():.0%} of the steps are accepted.")
fixed.plot(warmup=True).savefig("burn_in.png")

# The Jacobian matters most when data are few. Leave it out, and the answer is wrong without any sign of it.
few = np.array([2.1, 3.4, 2.9])
with_jacobian = fm.sample(normal(few), 5000, rng=1)["sigma"].mean()


def without_jacobian(mu, log_sigma):
    sigma = np.exp(log_sigma)
    return prior_mu.logpdf(mu) + prior_sigma.logpdf(sigma) + fm.Normal(mu, sigma).logpdf(few).sum()


wrong = np.exp(
    fm.sample(without_jacobian, 5000, init={"mu": 3.0, "log_sigma": 0.0}, rng=1)["log_sigma"]
).mean()
print(f"\nFrom three points, sigma is {with_jacobian:.2f}. Without the Jacobian it would be {wrong:.2f}.")
assert abs(with_jacobian - 0.9337) < 0.05 and abs(wrong - 0.7335) < 0.05

# The posterior is about 0.03 wide, so most steps of 0.1 overshoot. The tuned walk finds its own step.
tuned = fm.sample(target, sampler=fm.Metropolis(), init=start, rng=1)
print("\nA tuned step:", tuned, sep="\n")

# With the model itself there is nothing to choose: no bounds, no start, no step. NUTS follows the gradient,
# so nearly every draw is as good as an independent one: compare ess_bulk with the 4000 draws.
fit = fm.sample(model, rng=1)
print("\nThe model under NUTS:", fit, sep="\n")
fit.plot().savefig("posterior.png")

for result in fixed, tuned, fit:
    assert result.ok
    assert abs(result["mu"].mean() - y.mean()) < 0.01 and abs(result["sigma"].mean() - y.std()) < 0.01
