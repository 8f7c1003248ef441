"""The features in Fermiac."""

import numpy as np

import fermiac as fm
from benchmarks.features import CLASSES
from benchmarks.models.fermiac import gp as gp


def linear(x):
    return x @ fm.latent("b", fm.Normal(0, 1), shape=x.shape[1])


def positive(name, shape=()):
    return fm.latent(name, fm.Exponential(1), shape=shape)


def components():
    return fm.latent("p", fm.Dirichlet(np.ones(CLASSES))), fm.latent("mu", fm.Normal(0, 1), shape=CLASSES)


@fm.model
def student_t(x, y):
    fm.observe("y", fm.StudentT(positive("nu"), linear(x), positive("sigma")), y)


@fm.model
def gamma(x, y):
    alpha = positive("alpha")
    fm.observe("y", fm.Gamma(alpha, alpha * np.exp(-linear(x))), y)


@fm.model
def negative_binomial(x, y):
    fm.observe("y", fm.NegativeBinomial(np.exp(linear(x)), positive("phi")), y)


@fm.model
def beta(x, y):
    mean, phi = 1 / (1 + np.exp(-linear(x))), positive("phi")
    fm.observe("y", fm.Beta(mean * phi, (1 - mean) * phi), y)


@fm.model
def ordered_logistic(x, category):
    cuts = fm.latent("cuts", fm.Ordered(fm.Normal(np.zeros(CLASSES - 1), 1)))
    fm.observe("category", fm.OrderedLogistic(linear(x), cuts), category)


@fm.model
def softmax(x, category):
    b = fm.latent("b", fm.Normal(0, 1), shape=(x.shape[1], CLASSES))
    fm.observe("category", fm.Categorical(logit=x @ b), category)


@fm.model
def truncated(x, y):
    fm.observe("y", fm.Truncated(fm.Normal(linear(x), positive("sigma")), 0, None), y)


@fm.model
def censored(x, y, seen, unseen):
    upper = y.copy()
    upper[unseen] = np.inf
    fm.observe("y", fm.Weibull(positive("alpha"), np.exp(linear(x))), y, upper=upper)


@fm.model
def zero_inflated(x, y):
    p = fm.latent("p", fm.Uniform(0, 1))
    fm.observe("y", fm.ZeroInflated(fm.Poisson(log_rate=linear(x)), p), y)


@fm.model
def mixture(y):
    p, mu = components()
    fm.observe("y", fm.Mixture(p, fm.Normal(mu, positive("sigma", CLASSES))), y)


@fm.model
def labels(y):
    p, mu = components()
    z = fm.latent("z", fm.Categorical(p), shape=len(y))
    fm.observe("y", fm.Normal(mu[z], positive("sigma", CLASSES)[z]), y)


@fm.model
def groups(groups, group, w, y):
    a = fm.latent("a", fm.Normal(0, positive("tau")), shape=groups)
    fm.observe("y", fm.Poisson(log_rate=a[group] + fm.latent("b", fm.Normal(0, 1)) * w), y)


@fm.model
def correlated(groups, group, w, y):
    chol = positive("tau", 2)[:, None] * fm.latent("L", fm.LKJCholesky(2, 2))
    u = fm.latent("u", fm.MvNormal(np.zeros(2), chol=chol), shape=groups)
    fm.observe("y", fm.Normal(u[group, 0] + u[group, 1] * w, positive("sigma")), y)


@fm.model
def simplex(y):
    p = fm.latent("p", fm.Dirichlet(positive("alpha") * np.ones(len(y))))
    fm.observe("y", fm.Multinomial(y.sum(), p), y)


@fm.model
def cumsum(y):
    z = fm.latent("z", fm.Normal(0, 1), shape=len(y))
    fm.observe("y", fm.Normal(positive("tau") * np.cumsum(z), positive("sigma")), y)


@fm.model
def scan(y):
    p = fm.latent("p", fm.Uniform(0, 1))
    _, levels = fm.scan(lambda level, observed: (level + p * (observed - level), level), 0.0, y)
    fm.observe("y", fm.Normal(levels, positive("sigma")), y)


@fm.model
def markov(y):
    p, tau = fm.latent("p", fm.Uniform(0, 1)), positive("tau")
    volatility = fm.Markov(fm.Normal(0, 1), lambda carry, previous: (carry, fm.Normal(p * previous, tau)))
    fm.observe("y", fm.Normal(0, np.exp(fm.latent("h", volatility, shape=len(y)) / 2)), y)


@fm.model
def hidden_markov(y):
    transition = fm.latent("transition", fm.Dirichlet(np.ones(CLASSES)), shape=CLASSES)
    p, mu = components()
    fm.observe("y", fm.HiddenMarkov(p, transition, fm.Normal(mu, 1)), y)


@fm.model
def missing(w, y, seen, unseen):
    w = w.copy()
    w[unseen] = np.nan
    w = fm.observe("w", fm.Normal(fm.latent("mu", fm.Normal(0, 1)), 1), w)
    fm.observe("y", fm.Normal(fm.latent("b", fm.Normal(0, 1)) * w, positive("sigma")), y)


@fm.model
def change_point(y):
    switch = fm.latent("switch", fm.DiscreteUniform(0, len(y) - 1))
    fm.observe("y", fm.Poisson(np.where(np.arange(len(y)) <= switch, positive("early"), positive("late"))), y)
