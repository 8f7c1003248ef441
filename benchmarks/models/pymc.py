"""The cases in PyMC. Each function is called inside a `pm.Model`."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions import transforms

from benchmarks.cases import ELECTION_GROUPS
from benchmarks.fields import concentration


def coin(flips, y):
    p = pm.Uniform("p", 0, 1)
    pm.Binomial("y", flips, p, observed=y)


def normal(y):
    mu = pm.Normal("mu", 0, 10)
    sigma = pm.Exponential("sigma", 1)
    pm.Normal("y", mu, sigma, observed=y)


def schools(sigma, y):
    mu = pm.Normal("mu", 0, 5)
    tau = pm.HalfCauchy("tau", 5)
    z = pm.Normal("z", 0, 1, shape=len(y))
    theta = pm.Deterministic("theta", mu + tau * z)
    pm.Normal("y", theta, sigma, observed=y)


def schools_centred(sigma, y):
    mu = pm.Normal("mu", 0, 5)
    tau = pm.HalfCauchy("tau", 5)
    theta = pm.Normal("theta", mu, tau, shape=len(y))
    pm.Normal("y", theta, sigma, observed=y)


def wells(x, y):
    alpha = pm.Flat("alpha")
    beta = pm.Flat("beta", shape=x.shape[1])
    pm.Bernoulli("y", logit_p=alpha + x @ beta, observed=y)


def mixture(y):
    mu = pm.Normal("mu", 0, 2, shape=2, transform=transforms.ordered, initval=[-1, 1])
    sigma = pm.HalfNormal("sigma", 2, shape=2)
    theta = pm.Beta("theta", 5, 5)
    pm.NormalMixture("y", pt.stack([theta, 1 - theta]), mu, sigma=sigma, observed=y)


def garch(sigma1, y):
    mu = pm.Flat("mu")
    alpha0 = pm.HalfFlat("alpha0")
    alpha1 = pm.Uniform("alpha1", 0, 1)
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    pm.Potential("flat", pt.log(1 - alpha1))
    first = pt.as_tensor(sigma1**2, dtype="float64")
    later = pytensor.scan(
        lambda shock, variance, beta1: shock + beta1 * variance,
        sequences=alpha0 + alpha1 * (y[:-1] - mu) ** 2,
        outputs_info=first,
        non_sequences=beta1,
        return_updates=False,
    )
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], later])), observed=y)


def diamonds(x, y):
    b = pm.Normal("b", 0, 1, shape=x.shape[1])
    intercept = pm.StudentT("Intercept", 3, mu=8, sigma=10)
    sigma = pm.HalfStudentT("sigma", 3, sigma=10)
    pm.Normal("y", intercept + x @ b, sigma, observed=y)


def irt(y):
    items, people = y.shape
    sigma_theta = pm.HalfCauchy("sigma_theta", 2)
    sigma_a = pm.HalfCauchy("sigma_a", 2)
    sigma_b = pm.HalfCauchy("sigma_b", 2)
    mu_b = pm.Normal("mu_b", 0, 5)
    theta = pm.Normal("theta", 0, sigma_theta, shape=people)
    a = pm.LogNormal("a", 0, sigma_a, shape=items)
    b = pm.Normal("b", mu_b, sigma_b, shape=items)
    pm.Bernoulli("y", logit_p=a[:, None] * (theta - b[:, None]), observed=y)


def radon(counties, county, log_uppm, floor_measure, y):
    mu_alpha = pm.Normal("mu_alpha", 0, 10)
    beta = pm.Normal("beta", 0, 10, shape=2)
    sigma_alpha = pm.HalfNormal("sigma_alpha", 1)
    sigma_y = pm.HalfNormal("sigma_y", 1)
    z = pm.Normal("z", 0, 1, shape=counties)
    alpha = mu_alpha + sigma_alpha * z
    pm.Normal("y", alpha[county] + beta[0] * log_uppm + beta[1] * floor_measure, sigma_y, observed=y)


def election(x, codes, sizes, y):
    logit = x @ pm.Normal("beta", 0, 100, shape=x.shape[1])
    for name, code, size in zip(ELECTION_GROUPS, codes, sizes, strict=True):
        s = pm.Uniform(f"s_{name}", 0, 100)
        logit += pm.Normal(f"u_{name}", 0, s, shape=int(size))[code]
    pm.Bernoulli("y", logit_p=logit, observed=y)


def ar(lags, y):
    alpha = pm.Normal("alpha", 0, 10)
    beta = pm.Normal("beta", 0, 10, shape=lags.shape[1])
    sigma = pm.HalfCauchy("sigma", 2.5)
    pm.Normal("y", alpha + lags @ beta, sigma, observed=y)


def gp_covariance(x):
    rho = pm.Gamma("rho", 25, 4)
    alpha = pm.HalfNormal("alpha", 2)
    return alpha**2 * pt.exp(-((x[:, None] - x) ** 2) / (2 * rho**2))


def gp(x, y):
    cov = gp_covariance(x)
    sigma = pm.HalfNormal("sigma", 1)
    pm.MvNormal("y", np.zeros(len(x)), cov + sigma * np.eye(len(x)), observed=y)


def gp_pois(x, y):
    cov = gp_covariance(x)
    z = pm.Normal("z", 0, 1, shape=len(x))
    f = pm.Deterministic("f", pt.linalg.cholesky(cov + 1e-10 * np.eye(len(x))) @ z)
    pm.Poisson("y", pt.exp(f), observed=y)


def hmm(y):
    theta1 = pm.Dirichlet("theta1", np.ones(2))
    theta2 = pm.Dirichlet("theta2", np.ones(2))
    positive_ordered = transforms.Ordered(positive=True)
    mu = pm.Normal("mu", [3, 10], 1, transform=positive_ordered, initval=[3, 10])
    emissions = pm.logp(pm.Normal.dist(mu, 1), y[:, None])
    forward = pytensor.scan(
        lambda emission, last, transition: pt.logsumexp(last[:, None] + transition, axis=0) + emission,
        sequences=emissions[1:],
        outputs_info=emissions[0] + np.log(0.5),
        non_sequences=pt.log(pt.stack([theta1, theta2])),
        return_updates=False,
    )
    pm.Potential("y", pt.logsumexp(forward[-1]))


def kidiq(x, y):
    beta = pm.Flat("beta", shape=x.shape[1])
    sigma = pm.HalfCauchy("sigma", 2.5)
    pm.Normal("y", x @ beta, sigma, observed=y)


def collinear(x, y):
    beta = pm.Normal("beta", 0, 10, shape=x.shape[1])
    sigma = pm.HalfNormal("sigma", 10)
    pm.Normal("y", x @ beta, sigma, observed=y)


def earnings(height, y):
    beta = pm.Flat("beta", shape=2)
    sigma = pm.HalfFlat("sigma")
    pm.Normal("y", beta[0] + beta[1] * height, sigma, observed=y)


def logistic(x, y):
    beta = pm.Normal("beta", 0, 1, shape=x.shape[1])
    pm.Bernoulli("y", logit_p=pm.Data("x", x) @ beta, observed=y)


def hierarchy(groups, group, x, y):
    mu = pm.Normal("mu", 0, 10)
    tau = pm.HalfNormal("tau", 1)
    alpha = pm.Normal("alpha", mu, tau, shape=groups)
    beta = pm.Normal("beta", 0, 10)
    sigma = pm.HalfNormal("sigma", 1)
    pm.Normal("y", alpha[group] + beta * x, sigma, observed=y)


def dosing(typical, hours, y):
    mu = pm.Normal("mu", typical, 1)
    omega = pm.HalfNormal("omega", 0.5, shape=3)
    sigma = pm.HalfNormal("sigma", 0.5)
    logs = pm.Normal("logs", mu, omega, shape=(len(y), 3))
    pm.LogNormal("y", pt.log(concentration(pt.exp, logs, hours)), sigma, observed=y)


def volatility(y):
    mu = pm.Cauchy("mu", 0, 10)
    phi = pm.Uniform("phi", -1, 1)
    sigma = pm.HalfCauchy("sigma", 5)
    z = pm.Normal("z", 0, 1, shape=len(y))
    shocks = sigma * z[0].set(z[0] / pt.sqrt(1 - phi**2))
    h = mu + pytensor.scan(
        lambda shock, last, phi: phi * last + shock, shocks, pt.zeros(()), phi, return_updates=False
    )
    pm.Normal("y", 0, pt.exp(h / 2), observed=y)


def occupancy(forest, effort, y):
    a = pm.Normal("a", 0, 2.5, shape=2)
    b = pm.Normal("b", 0, 2.5, shape=2)
    odds = a[0] + a[1] * forest
    lives = pm.logp(pm.Bernoulli.dist(logit_p=b[0] + b[1] * effort), y).sum(1) - pt.softplus(-odds)
    pm.Potential("y", pt.where(y.any(1), lives, pt.logaddexp(lives, -pt.softplus(odds))).sum())


def disease_map(edges, scaling, log_expected, x, y):
    beta = pm.Normal("beta", 0, 1, shape=2)
    sigma = pm.HalfNormal("sigma", 1)
    rho = pm.Beta("rho", 0.5, 0.5)
    theta = pm.Normal("theta", 0, 1, shape=len(y))
    phi = pm.Flat("phi", shape=len(y))
    centring = pm.logp(pm.Normal.dist(0, 0.001 * len(y)), phi.sum())
    pm.Potential("icar", centring - 0.5 * pt.sum((phi[edges[0]] - phi[edges[1]]) ** 2))
    effects = sigma * (pt.sqrt(1 - rho) * theta + pt.sqrt(rho / scaling) * phi)
    pm.Poisson("y", pt.exp(log_expected + beta[0] + beta[1] * x + effects), observed=y)


def trend(t, ramps, seasons, y):
    line = pm.Normal("line", 0, 5, shape=2)
    delta = pm.Laplace("delta", 0, 0.05, shape=ramps.shape[1])
    beta = pm.Normal("beta", 0, 10, shape=seasons.shape[1])
    sigma = pm.HalfNormal("sigma", 0.5)
    pm.Normal("y", line[0] + line[1] * t + ramps @ delta + seasons @ beta, sigma, observed=y)
