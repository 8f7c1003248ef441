"""The cases in NumPyro."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.nn import logsumexp
from numpyro import deterministic, factor, sample
from numpyro.distributions import constraints

from benchmarks.cases import ELECTION_GROUPS
from benchmarks.fields import concentration


def flat(support=constraints.real, shape=()):
    return dist.ImproperUniform(support, (), shape)


def forward(initial, transition, emissions):
    """The log likelihood of a hidden Markov model, given each step's log density in each state."""

    def step(last, emission):
        return logsumexp(last[:, None] + jnp.log(transition), axis=0) + emission, None

    return logsumexp(jax.lax.scan(step, jnp.log(initial) + emissions[0], emissions[1:])[0])


def coin(flips, y):
    p = sample("p", dist.Uniform(0, 1))
    sample("y", dist.Binomial(flips, p), obs=y)


def normal(y):
    mu = sample("mu", dist.Normal(0, 10))
    sigma = sample("sigma", dist.Exponential(1))
    sample("y", dist.Normal(mu, sigma), obs=y)


def schools(sigma, y):
    mu = sample("mu", dist.Normal(0, 5))
    tau = sample("tau", dist.HalfCauchy(5))
    z = sample("z", dist.Normal(0, 1).expand([len(y)]))
    theta = deterministic("theta", mu + tau * z)
    sample("y", dist.Normal(theta, sigma), obs=y)


def schools_centred(sigma, y):
    mu = sample("mu", dist.Normal(0, 5))
    tau = sample("tau", dist.HalfCauchy(5))
    theta = sample("theta", dist.Normal(mu, tau).expand([len(y)]))
    sample("y", dist.Normal(theta, sigma), obs=y)


def wells(x, y):
    alpha = sample("alpha", flat())
    beta = sample("beta", flat(shape=x.shape[1:]))
    sample("y", dist.Bernoulli(logits=alpha + x @ beta), obs=y)


def mixture(y):
    mu = sample("mu", flat(constraints.ordered_vector, (2,)))
    factor("mu_prior", dist.Normal(0, 2).log_prob(mu))
    sigma = sample("sigma", dist.HalfNormal(2).expand([2]))
    theta = sample("theta", dist.Beta(5, 5))
    weights = dist.Categorical(jnp.stack([theta, 1 - theta]))
    sample("y", dist.MixtureSameFamily(weights, dist.Normal(mu, sigma)), obs=y)


def garch(sigma1, y):
    mu = sample("mu", flat())
    alpha0 = sample("alpha0", flat(constraints.positive))
    alpha1 = sample("alpha1", dist.Uniform(0, 1))
    beta1 = sample("beta1", dist.Uniform(0, 1 - alpha1))
    factor("flat", jnp.log(1 - alpha1))

    def step(variance, observed):
        return alpha0 + alpha1 * (observed - mu) ** 2 + beta1 * variance, variance

    _, variances = jax.lax.scan(step, sigma1**2, y)
    sample("y", dist.Normal(mu, jnp.sqrt(variances)), obs=y)


def diamonds(x, y):
    b = sample("b", dist.Normal(0, 1).expand(x.shape[1:]))
    intercept = sample("Intercept", dist.StudentT(3, 8, 10))
    sigma = sample("sigma", dist.FoldedDistribution(dist.StudentT(3, 0, 10)))
    sample("y", dist.Normal(intercept + x @ b, sigma), obs=y)


def irt(y):
    items, people = y.shape
    sigma_theta = sample("sigma_theta", dist.HalfCauchy(2))
    sigma_a = sample("sigma_a", dist.HalfCauchy(2))
    sigma_b = sample("sigma_b", dist.HalfCauchy(2))
    mu_b = sample("mu_b", dist.Normal(0, 5))
    theta = sample("theta", dist.Normal(0, sigma_theta).expand([people]))
    a = sample("a", dist.LogNormal(0, sigma_a).expand([items]))
    b = sample("b", dist.Normal(mu_b, sigma_b).expand([items]))
    sample("y", dist.Bernoulli(logits=a[:, None] * (theta - b[:, None])), obs=y)


def radon(counties, county, log_uppm, floor_measure, y):
    mu_alpha = sample("mu_alpha", dist.Normal(0, 10))
    beta = sample("beta", dist.Normal(0, 10).expand([2]))
    sigma_alpha = sample("sigma_alpha", dist.HalfNormal(1))
    sigma_y = sample("sigma_y", dist.HalfNormal(1))
    z = sample("z", dist.Normal(0, 1).expand([counties]))
    alpha = mu_alpha + sigma_alpha * z
    sample("y", dist.Normal(alpha[county] + beta[0] * log_uppm + beta[1] * floor_measure, sigma_y), obs=y)


def election(x, codes, sizes, y):
    logit = x @ sample("beta", dist.Normal(0, 100).expand(x.shape[1:]))
    for name, code, size in zip(ELECTION_GROUPS, codes, sizes, strict=True):
        s = sample(f"s_{name}", dist.Uniform(0, 100))
        logit += sample(f"u_{name}", dist.Normal(0, s).expand([int(size)]))[code]
    sample("y", dist.Bernoulli(logits=logit), obs=y)


def ar(lags, y):
    alpha = sample("alpha", dist.Normal(0, 10))
    beta = sample("beta", dist.Normal(0, 10).expand(lags.shape[1:]))
    sigma = sample("sigma", dist.HalfCauchy(2.5))
    sample("y", dist.Normal(alpha + lags @ beta, sigma), obs=y)


def gp_covariance(x):
    rho = sample("rho", dist.Gamma(25, 4))
    alpha = sample("alpha", dist.HalfNormal(2))
    return alpha**2 * jnp.exp(-((x[:, None] - x) ** 2) / (2 * rho**2))


def gp(x, y):
    cov = gp_covariance(x)
    sigma = sample("sigma", dist.HalfNormal(1))
    sample("y", dist.MultivariateNormal(0, cov + sigma * jnp.eye(len(x))), obs=y)


def gp_pois(x, y):
    cov = gp_covariance(x)
    z = sample("z", dist.Normal(0, 1).expand([len(x)]))
    f = deterministic("f", jnp.linalg.cholesky(cov + 1e-10 * jnp.eye(len(x))) @ z)
    sample("y", dist.Poisson(jnp.exp(f)), obs=y)


def hmm(y):
    theta1 = sample("theta1", dist.Dirichlet(jnp.ones(2)))
    theta2 = sample("theta2", dist.Dirichlet(jnp.ones(2)))
    mu = sample("mu", flat(constraints.positive_ordered_vector, (2,)))
    factor("mu_prior", dist.Normal(jnp.array([3, 10]), 1).log_prob(mu))
    emissions = dist.Normal(mu, 1).log_prob(y[:, None])
    factor("y", forward(jnp.full(2, 0.5), jnp.stack([theta1, theta2]), emissions))


def kidiq(x, y):
    beta = sample("beta", flat(shape=x.shape[1:]))
    sigma = sample("sigma", dist.HalfCauchy(2.5))
    sample("y", dist.Normal(x @ beta, sigma), obs=y)


def collinear(x, y):
    beta = sample("beta", dist.Normal(0, 10).expand(x.shape[1:]))
    sigma = sample("sigma", dist.HalfNormal(10))
    sample("y", dist.Normal(x @ beta, sigma), obs=y)


def earnings(height, y):
    beta = sample("beta", flat(shape=(2,)))
    sigma = sample("sigma", flat(constraints.positive))
    sample("y", dist.Normal(beta[0] + beta[1] * height, sigma), obs=y)


def logistic(x, y):
    beta = sample("beta", dist.Normal(0, 1).expand(x.shape[1:]))
    sample("y", dist.Bernoulli(logits=x @ beta), obs=y)


def hierarchy(groups, group, x, y):
    mu = sample("mu", dist.Normal(0, 10))
    tau = sample("tau", dist.HalfNormal(1))
    alpha = sample("alpha", dist.Normal(mu, tau).expand([groups]))
    beta = sample("beta", dist.Normal(0, 10))
    sigma = sample("sigma", dist.HalfNormal(1))
    sample("y", dist.Normal(alpha[group] + beta * x, sigma), obs=y)


def dosing(typical, hours, y):
    mu = sample("mu", dist.Normal(typical, 1))
    omega = sample("omega", dist.HalfNormal(0.5).expand([3]))
    sigma = sample("sigma", dist.HalfNormal(0.5))
    logs = sample("logs", dist.Normal(mu, omega).expand([len(y), 3]))
    sample("y", dist.LogNormal(jnp.log(concentration(jnp.exp, logs, hours)), sigma), obs=y)


def volatility(y):
    mu = sample("mu", dist.Cauchy(0, 10))
    phi = sample("phi", dist.Uniform(-1, 1))
    sigma = sample("sigma", dist.HalfCauchy(5))
    z = sample("z", dist.Normal(0, 1).expand([len(y)]))
    shocks = sigma * z.at[0].divide(jnp.sqrt(1 - phi**2))
    h = mu + jax.lax.scan(lambda last, shock: (phi * last + shock,) * 2, 0.0, shocks)[1]
    sample("y", dist.Normal(0, jnp.exp(h / 2)), obs=y)


def occupancy(forest, effort, y):
    a = sample("a", dist.Normal(0, 2.5).expand([2]))
    b = sample("b", dist.Normal(0, 2.5).expand([2]))
    odds = a[0] + a[1] * forest
    lives = jax.nn.log_sigmoid(odds) + dist.Bernoulli(logits=b[0] + b[1] * effort).log_prob(y).sum(1)
    factor("y", jnp.where(y.any(1), lives, jnp.logaddexp(lives, jax.nn.log_sigmoid(-odds))).sum())


def disease_map(edges, scaling, log_expected, x, y):
    beta = sample("beta", dist.Normal(0, 1).expand([2]))
    sigma = sample("sigma", dist.HalfNormal(1))
    rho = sample("rho", dist.Beta(0.5, 0.5))
    theta = sample("theta", dist.Normal(0, 1).expand([len(y)]))
    phi = sample("phi", flat(shape=(len(y),)))
    centring = dist.Normal(0, 0.001 * len(y)).log_prob(phi.sum())
    factor("icar", centring - 0.5 * jnp.sum((phi[edges[0]] - phi[edges[1]]) ** 2))
    effects = sigma * (jnp.sqrt(1 - rho) * theta + jnp.sqrt(rho / scaling) * phi)
    sample("y", dist.Poisson(jnp.exp(log_expected + beta[0] + beta[1] * x + effects)), obs=y)


def trend(t, ramps, seasons, y):
    line = sample("line", dist.Normal(0, 5).expand([2]))
    delta = sample("delta", dist.Laplace(0, 0.05).expand([ramps.shape[1]]))
    beta = sample("beta", dist.Normal(0, 10).expand([seasons.shape[1]]))
    sigma = sample("sigma", dist.HalfNormal(0.5))
    sample("y", dist.Normal(line[0] + line[1] * t + ramps @ delta + seasons @ beta, sigma), obs=y)
