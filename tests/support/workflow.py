"""Small models with exact posteriors, for the tests of what follows a fit."""

import functools

import numpy as np
from scipy import stats

import fermiac as fm

SD, PRIOR_SD = 0.5, 3.0


@fm.model
def line(x, y):
    a, b = fm.latent("a", fm.Normal(0, PRIOR_SD)), fm.latent("b", fm.Normal(0, PRIOR_SD))
    fm.observe("y", fm.Normal(fm.track("mu", a + b * x), SD), y)


@fm.model
def coin(heads, flips):
    fm.observe("heads", fm.Binomial(flips, fm.latent("p", fm.Uniform(0, 1))), heads)


@fm.model
def normal(y):
    mu, sigma = fm.latent("mu", fm.Normal(0, 10)), fm.latent("sigma", fm.Exponential(1))
    fm.observe("y", fm.Normal(mu, sigma), y)


@fm.model
def grouped(group, y):
    group = fm.groups("group", group)
    mu, tau = fm.latent("mu", fm.Normal(0, 5)), fm.latent("tau", fm.HalfNormal(2))
    alpha = fm.latent("alpha", fm.Normal(mu, tau), dims="group")
    fm.observe("y", fm.Normal(fm.track("mean", alpha[group]), SD), y)


def line_data(count=30, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(1, 4, count)
    return x, 1 + 0.7 * x + SD * rng.standard_normal(count)


def grouped_data():
    rng = np.random.default_rng(0)
    return np.repeat(list("hgfedcb"), 5), np.repeat(rng.normal(2, 1.5, 7), 5) + SD * rng.standard_normal(35)


def line_posterior(x, y):
    """The exact mean and covariance of (a, b)."""
    design = np.column_stack([np.ones(len(x)), x])
    cov = np.linalg.inv(design.T @ design / SD**2 + np.eye(2) / PRIOR_SD**2)
    return cov @ design.T @ y / SD**2, cov


def line_evidence(x, y):
    cov = PRIOR_SD**2 * (1 + np.outer(x, x)) + SD**2 * np.eye(len(x))
    return stats.multivariate_normal(cov=cov).logpdf(y)


def whitened(fit, x, y):
    """Draws of (a, b) that are independent standard normals if their whole covariance is right."""
    mean, cov = line_posterior(x, y)
    z = (np.stack([fit["a"], fit["b"]], -1) - mean) @ np.linalg.inv(np.linalg.cholesky(cov)).T
    return np.concatenate([z, z.sum(-1, keepdims=True) / np.sqrt(2)], -1)


@functools.cache
def line_fit():
    return fm.sample(line(*line_data()), rng=1)


@functools.cache
def grouped_fit():
    return fm.sample(grouped(*grouped_data()), rng=1)
