"""The cases in Fermiac. To fit one from the root of the checkout, with the data folder in $DATA:

.venv/bin/python -c "from benchmarks.models.fermiac import *; print(fm.sample(bind('wells', '$DATA'), rng=1))"
"""

import numpy as np

import fermiac as fm
from benchmarks import cases
from benchmarks.fields import concentration


def bind(case, folder):
    """A case's model on its data."""
    return globals()[case.partition(":")[0]](**cases.load(case, folder))


@fm.model
def coin(flips, y):
    p = fm.latent("p", fm.Uniform(0, 1))
    fm.observe("y", fm.Binomial(flips, p), y)


@fm.model
def normal(y):
    mu = fm.latent("mu", fm.Normal(0, 10))
    sigma = fm.latent("sigma", fm.Exponential(1))
    fm.observe("y", fm.Normal(mu, sigma), y)


@fm.model
def schools(sigma, y):
    mu = fm.latent("mu", fm.Normal(0, 5))
    tau = fm.latent("tau", fm.HalfCauchy(5))
    z = fm.latent("z", fm.Normal(0, 1), shape=len(y))
    theta = fm.track("theta", mu + tau * z)
    fm.observe("y", fm.Normal(theta, sigma), y)


@fm.model
def schools_centred(sigma, y):
    mu = fm.latent("mu", fm.Normal(0, 5))
    tau = fm.latent("tau", fm.HalfCauchy(5))
    theta = fm.latent("theta", fm.Normal(mu, tau), shape=len(y))
    fm.observe("y", fm.Normal(theta, sigma), y)


@fm.model
def wells(x, y):
    alpha = fm.latent("alpha", fm.Flat())
    beta = fm.latent("beta", fm.Flat(), shape=x.shape[1])
    fm.observe("y", fm.Bernoulli(logit=alpha + x @ beta), y)


@fm.model
def mixture(y):
    mu = fm.latent("mu", fm.Ordered(fm.Normal(np.zeros(2), 2)))
    sigma = fm.latent("sigma", fm.HalfNormal(2), shape=2)
    theta = fm.latent("theta", fm.Beta(5, 5))
    fm.observe("y", fm.Mixture(np.stack([theta, 1 - theta]), fm.Normal(mu, sigma)), y)


@fm.model
def garch(sigma1, y):
    mu = fm.latent("mu", fm.Flat())
    alpha0 = fm.latent("alpha0", fm.HalfFlat())
    alpha1 = fm.latent("alpha1", fm.Uniform(0, 1))
    beta1 = fm.latent("beta1", fm.Uniform(0, 1 - alpha1))
    fm.factor("flat", np.log(1 - alpha1), prior=True)

    def step(variance, observed):
        return alpha0 + alpha1 * (observed - mu) ** 2 + beta1 * variance, variance

    _, variances = fm.scan(step, sigma1**2, y)
    fm.observe("y", fm.Normal(mu, np.sqrt(variances)), y)


@fm.model
def diamonds(x, y):
    b = fm.latent("b", fm.Normal(0, 1), shape=x.shape[1])
    intercept = fm.latent("Intercept", fm.StudentT(3, 8, 10))
    sigma = fm.latent("sigma", fm.HalfStudentT(3, 10))
    fm.observe("y", fm.Normal(intercept + x @ b, sigma), y)


@fm.model
def irt(y):
    items, people = y.shape
    sigma_theta = fm.latent("sigma_theta", fm.HalfCauchy(2))
    sigma_a = fm.latent("sigma_a", fm.HalfCauchy(2))
    sigma_b = fm.latent("sigma_b", fm.HalfCauchy(2))
    mu_b = fm.latent("mu_b", fm.Normal(0, 5))
    theta = fm.latent("theta", fm.Normal(0, sigma_theta), shape=people)
    a = fm.latent("a", fm.LogNormal(0, sigma_a), shape=items)
    b = fm.latent("b", fm.Normal(mu_b, sigma_b), shape=items)
    fm.observe("y", fm.Bernoulli(logit=a[:, None] * (theta - b[:, None])), y)


@fm.model
def radon(counties, county, log_uppm, floor_measure, y):
    mu_alpha = fm.latent("mu_alpha", fm.Normal(0, 10))
    beta = fm.latent("beta", fm.Normal(0, 10), shape=2)
    sigma_alpha = fm.latent("sigma_alpha", fm.HalfNormal(1))
    sigma_y = fm.latent("sigma_y", fm.HalfNormal(1))
    z = fm.latent("z", fm.Normal(0, 1), shape=counties)
    alpha = mu_alpha + sigma_alpha * z
    fm.observe("y", fm.Normal(alpha[county] + beta[0] * log_uppm + beta[1] * floor_measure, sigma_y), y)


@fm.model
def election(x, codes, sizes, y):
    logit = x @ fm.latent("beta", fm.Normal(0, 100), shape=x.shape[1])
    for name, code, size in zip(cases.ELECTION_GROUPS, codes, sizes, strict=True):
        s = fm.latent(f"s_{name}", fm.Uniform(0, 100))
        logit += fm.latent(f"u_{name}", fm.Normal(0, s), shape=int(size))[code]
    fm.observe("y", fm.Bernoulli(logit=logit), y)


@fm.model
def ar(lags, y):
    alpha = fm.latent("alpha", fm.Normal(0, 10))
    beta = fm.latent("beta", fm.Normal(0, 10), shape=lags.shape[1])
    sigma = fm.latent("sigma", fm.HalfCauchy(2.5))
    fm.observe("y", fm.Normal(alpha + lags @ beta, sigma), y)


def gp_covariance(x):
    rho = fm.latent("rho", fm.Gamma(25, 4))
    alpha = fm.latent("alpha", fm.HalfNormal(2))
    return alpha**2 * np.exp(-((x[:, None] - x) ** 2) / (2 * rho**2))


@fm.model
def gp(x, y):
    cov = gp_covariance(x)
    sigma = fm.latent("sigma", fm.HalfNormal(1))
    fm.observe("y", fm.MvNormal(np.zeros(len(x)), cov + sigma * np.eye(len(x))), y)


@fm.model
def gp_pois(x, y):
    cov = gp_covariance(x)
    z = fm.latent("z", fm.Normal(0, 1), shape=len(x))
    f = fm.track("f", np.linalg.cholesky(cov + 1e-10 * np.eye(len(x))) @ z)
    fm.observe("y", fm.Poisson(log_rate=f), y)


@fm.model
def hmm(y):
    theta1 = fm.latent("theta1", fm.Dirichlet(np.ones(2)))
    theta2 = fm.latent("theta2", fm.Dirichlet(np.ones(2)))
    mu = fm.latent("mu", fm.Ordered(fm.Truncated(fm.Normal([3, 10], 1), 0, None)))
    fm.observe("y", fm.HiddenMarkov([0.5, 0.5], np.stack([theta1, theta2]), fm.Normal(mu, 1)), y)


@fm.model
def kidiq(x, y):
    beta = fm.latent("beta", fm.Flat(), shape=x.shape[1])
    sigma = fm.latent("sigma", fm.HalfCauchy(2.5))
    fm.observe("y", fm.Normal(x @ beta, sigma), y)


@fm.model
def collinear(x, y):
    beta = fm.latent("beta", fm.Normal(0, 10), shape=x.shape[1])
    sigma = fm.latent("sigma", fm.HalfNormal(10))
    fm.observe("y", fm.Normal(x @ beta, sigma), y)


@fm.model
def earnings(height, y):
    beta = fm.latent("beta", fm.Flat(), shape=2)
    sigma = fm.latent("sigma", fm.HalfFlat())
    fm.observe("y", fm.Normal(beta[0] + beta[1] * height, sigma), y)


@fm.model
def logistic(x, y):
    beta = fm.latent("beta", fm.Normal(0, 1), shape=x.shape[1])
    fm.observe("y", fm.Bernoulli(logit=x @ beta), y)


@fm.model
def hierarchy(groups, group, x, y):
    mu = fm.latent("mu", fm.Normal(0, 10))
    tau = fm.latent("tau", fm.HalfNormal(1))
    alpha = fm.latent("alpha", fm.Normal(mu, tau), shape=groups)
    beta = fm.latent("beta", fm.Normal(0, 10))
    sigma = fm.latent("sigma", fm.HalfNormal(1))
    fm.observe("y", fm.Normal(alpha[group] + beta * x, sigma), y)


@fm.model
def dosing(typical, hours, y):
    mu = fm.latent("mu", fm.Normal(typical, 1))
    omega = fm.latent("omega", fm.HalfNormal(0.5), shape=3)
    sigma = fm.latent("sigma", fm.HalfNormal(0.5))
    logs = fm.latent("logs", fm.Normal(mu, omega), shape=(len(y), 3))
    fm.observe("y", fm.LogNormal(np.log(concentration(np.exp, logs, hours)), sigma), y)


@fm.model
def volatility(y):
    mu = fm.latent("mu", fm.Cauchy(0, 10))
    phi = fm.latent("phi", fm.Uniform(-1, 1))
    sigma = fm.latent("sigma", fm.HalfCauchy(5))
    first = fm.Normal(mu, sigma / np.sqrt(1 - phi**2))
    series = fm.Markov(first, lambda carry, h: (carry, fm.Normal(mu + phi * (h - mu), sigma)))
    h = fm.latent("h", series, shape=len(y))
    fm.observe("y", fm.Normal(0, np.exp(h / 2)), y)


@fm.model
def occupancy(forest, effort, y):
    a = fm.latent("a", fm.Normal(0, 2.5), shape=2)
    b = fm.latent("b", fm.Normal(0, 2.5), shape=2)
    lives = fm.latent("lives", fm.Bernoulli(logit=a[0] + a[1] * forest))
    fm.observe("y", fm.Bernoulli(lives[:, None] / (1 + np.exp(-b[0] - b[1] * effort))), y)


@fm.model
def disease_map(edges, scaling, log_expected, x, y):
    beta = fm.latent("beta", fm.Normal(0, 1), shape=2)
    sigma = fm.latent("sigma", fm.HalfNormal(1))
    rho = fm.latent("rho", fm.Beta(0.5, 0.5))
    theta = fm.latent("theta", fm.Normal(0, 1), shape=len(y))
    phi = fm.latent("phi", fm.Flat(), shape=len(y))
    centring = fm.Normal(0, 0.001 * len(y)).logpdf(phi.sum())
    fm.factor("icar", centring - 0.5 * np.sum((phi[edges[0]] - phi[edges[1]]) ** 2), prior=True)
    effects = sigma * (np.sqrt(1 - rho) * theta + np.sqrt(rho / scaling) * phi)
    fm.observe("y", fm.Poisson(log_rate=log_expected + beta[0] + beta[1] * x + effects), y)


@fm.model
def trend(t, ramps, seasons, y):
    line = fm.latent("line", fm.Normal(0, 5), shape=2)
    delta = fm.latent("delta", fm.Laplace(0, 0.05), shape=ramps.shape[1])
    beta = fm.latent("beta", fm.Normal(0, 10), shape=seasons.shape[1])
    sigma = fm.latent("sigma", fm.HalfNormal(0.5))
    fm.observe("y", fm.Normal(line[0] + line[1] * t + ramps @ delta + seasons @ beta, sigma), y)
