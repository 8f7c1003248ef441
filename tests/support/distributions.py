"""An example of every distribution, with an independent reference, and ways to evaluate one when traced."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from scipy import special, stats
from support.compiled import compile_function
from support.spatial import ISLANDS, intrinsic_covariance, proper_precision

import fermiac.distributions as fd
from fermiac.graph import as_node, gradient, variable


@dataclass
class Example:
    """`build` takes free real parameters, so that each can be nudged, batched or traced."""

    name: str
    build: Callable
    parameters: tuple
    reference: object
    far: tuple = ()
    """Points deep in the lower and the upper tail; None where there is no such tail."""
    length: int | None = None

    def __call__(self):
        return self.build(*map(np.asarray, self.parameters))

    def draws(self, size, rng):
        return self().sample(size, rng=rng, **({"length": self.length} if self.length else {}))


def compiled(f, *values):
    """The value of `f` and the gradient of its sum, from machine code with every argument traced."""
    inputs = [variable(np.shape(value)) for value in values]
    with np.errstate(all="ignore"):
        output = as_node(f(*inputs))
    run = compile_function(inputs, [output, *gradient(as_node(output.sum()), inputs)])
    value, *slopes = run(*(np.asarray(value, float) for value in values))
    return value, slopes


def differences(f, *values, step=1e-6):
    """The gradient of the sum of `f` by central differences."""
    slopes = [np.zeros(np.shape(value)) for value in values]
    for i, slope in enumerate(slopes):
        for index in np.ndindex(slope.shape):
            ends = []
            for sign in (1, -1):
                moved = [np.array(value, float) for value in values]
                moved[i][index] += sign * step
                ends.append(np.sum(f(*moved)))
            slope[index] = (ends[0] - ends[1]) / (2 * step)
    return slopes


def density(logpdf, cdf=None):
    return SimpleNamespace(logpdf=logpdf, cdf=cdf)


def counts(frozen):
    return density(frozen.logpmf, frozen.cdf)


def table(p):
    return counts(stats.rv_discrete(values=(np.arange(len(p)), p)))


def blend(weights, parts):
    return density(
        lambda x: special.logsumexp(
            [np.log(w) + d.logpdf(x) for w, d in zip(weights, parts, strict=True)], 0
        ),
        lambda x: sum(w * d.cdf(x) for w, d in zip(weights, parts, strict=True)),
    )


def cut(d, lower, upper, before=None):
    below = d.cdf(lower if before is None else before)
    total = d.cdf(upper) - below
    return density(
        lambda x: np.where((x >= lower) & (x <= upper), d.logpdf(x) - np.log(total), -np.inf),
        lambda x: np.clip((d.cdf(x) - below) / total, 0, 1),
    )


def piled(d, lower, upper, before):
    ends = [np.log(d.cdf(lower)), np.log1p(-d.cdf(before))]
    return density(
        lambda x: np.select([x == lower, x == upper], ends, d.logpdf(x)),
        lambda x: np.where(x >= upper, 1.0, d.cdf(x)),
    )


def shares(p):
    return np.stack([p, 1 - p], axis=-1)


def thirds(a, b):
    return np.stack(np.broadcast_arrays(a, b, 1 - a - b), axis=-1)


def covariance(r):
    return np.diag([1.0, 4.0, 0.5]) + r[..., None, None] * (1 - np.eye(3))


def lkj(matrix, eta):
    """Theorem 5 of Lewandowski, Kurowicka and Joe (2009), for three dimensions."""
    constant = sum(
        m * ((2 * eta - 2 + m) * np.log(2) + special.betaln(*[eta + (m - 1) / 2] * 2)) for m in (1, 2)
    )
    return (eta - 1) * np.linalg.slogdet(matrix)[1] - constant


def all_paths(initial, transition, emissions):
    """The likelihood of a hidden Markov model as a sum over every path; emissions are logs, (step, state)."""
    steps, states = emissions.shape
    with np.errstate(divide="ignore"):
        paths = np.array(list(itertools.product(range(states), repeat=steps)))
        moves = np.log(np.asarray(transition))[paths[:, :-1], paths[:, 1:]].sum(1)
        return special.logsumexp(np.log(initial)[paths[:, 0]] + moves + emissions[range(steps), paths].sum(1))


def hidden(transition):
    return density(
        lambda xs: np.array(
            [all_paths([0.3, 0.7], transition, stats.norm([-1, 2]).logpdf(x[:, None])) for x in xs]
        )
    )


def autoregression(x):
    return stats.norm.logpdf(x[:, 0]) + stats.norm.logpdf(x[:, 1:], 0.6 * x[:, :-1], 0.5).sum(1)


class Rayleigh(fd.Distribution):
    """A user's own distribution."""

    support = (0, None)

    def __init__(self, scale):
        self.scale = scale

    def logpdf(self, x):
        return np.log(x) - 2 * np.log(self.scale) - 0.5 * (x / self.scale) ** 2

    def sample(self, size, rng=None):
        return np.random.default_rng(rng).rayleigh(self.scale, size)


ZERO = table([1.0])
POISSON = counts(stats.poisson(2.5))
COV = covariance(np.array(0.3))
MEAN = np.array([1.0, -1.0, 0.0])
CUTS = np.array([-1.0, 0.5, 2.0])


def plain(name, parameters, reference, far=()):
    return Example(name, getattr(fd, name), parameters, reference, far)


LAGS = abs(np.subtract.outer(range(4), range(4)))


def damped(rho, noise):
    """An autoregression of variance 1 that starts around 1, with noise."""
    return fd.StateSpace(rho, 1 - rho**2, 1, noise, fd.Normal(1, 1))


# fmt: off
SCALARS = [
    plain("Normal", (1.0, 2.0), stats.norm(1, 2), (-200, 200)),
    plain("StudentT", (5.5, 1.0, 2.0), stats.t(5.5, 1, 2), (-1e60, 1e9)),
    plain("Cauchy", (1.0, 2.0), stats.cauchy(1, 2), (-1e16, 1e100)),
    plain("Laplace", (1.0, 2.0), density(lambda x: -abs(x - 1) / 2 - np.log(4), stats.laplace(1, 2).cdf),
          (-3000, 3000)),
    plain("Logistic", (1.0, 2.0), stats.logistic(1, 2), (-3000, 3000)),
    plain("Gumbel", (1.0, 2.0), stats.gumbel_r(1, 2), (-15, 3000)),
    plain("SkewNormal", (1.0, 2.0, 3.0), stats.skewnorm(3, 1, 2), (-40, 200)),
    plain("SkewNormal", (1.0, 2.0, -0.2), stats.skewnorm(-0.2, 1, 2), (-200, 200)),
    plain("Exponential", (2.0,), stats.expon(0, 0.5), (1e-100, 2000)),
    plain("Gamma", (3.5, 2.0), stats.gamma(3.5, 0, 0.5), (1e-100, 2000)),
    plain("InverseGamma", (5.5, 2.0), stats.invgamma(5.5, 0, 2), (1e-3, 1e70)),
    plain("ChiSquared", (3.0,), stats.chi2(3), (1e-250, 4000)),
    plain("LogNormal", (0.3, 0.5), stats.lognorm(0.5, 0, math.exp(0.3)), (1e-30, 1e30)),
    plain("Weibull", (3.5, 2.0), stats.weibull_min(3.5, 0, 2), (1e-100, 30)),
    plain("Pareto", (5.5, 2.0), stats.pareto(5.5, 0, 2), (2 + 1e-9, 1e40)),
    plain("HalfNormal", (2.0,), stats.halfnorm(0, 2), (1e-100, 200)),
    plain("HalfCauchy", (2.0,), stats.halfcauchy(0, 2), (1e-100, 1e100)),
    plain("HalfStudentT", (5.5, 2.0), cut(stats.t(5.5, 0, 2), 0, np.inf), (1e-100, 1e60)),
    plain("Uniform", (-1.0, 2.0), stats.uniform(-1, 3), (-1 + 1e-9, 2 - 1e-9)),
    plain("Beta", (4.5, 150.0), stats.beta(4.5, 150), (1e-100, 0.9999)),
    plain("VonMises", (0.5, 3.0), cut(stats.vonmises(3, 0.5), -np.pi, np.pi)),
    plain("VonMises", (-3.0, 20.0), cut(stats.vonmises(20, -3), -np.pi, np.pi)),
    plain("Bernoulli", (0.3,), counts(stats.bernoulli(0.3))),
    Example("Bernoulli", lambda eta: fd.Bernoulli(logit=eta), (0.4,),
            counts(stats.bernoulli(special.expit(0.4)))),
    Example("Binomial", lambda p: fd.Binomial(3000, p), (0.4,), counts(stats.binom(3000, 0.4)), (3, 2990)),
    Example("Binomial", lambda eta: fd.Binomial(9, logit=eta), (0.0,), counts(stats.binom(9, 0.5))),
    plain("Poisson", (900.0,), counts(stats.poisson(900)), (2, 5000)),
    Example("Poisson", lambda eta: fd.Poisson(log_rate=eta), (1.0,), counts(stats.poisson(math.e)),
            (None, 400)),
    plain("NegativeBinomial", (6.0, 2.0), counts(stats.nbinom(2, 0.25)), (None, 4000)),
    Example("BetaBinomial", lambda a, b: fd.BetaBinomial(12, a, b), (2.0, 3.5),
            counts(stats.betabinom(12, 2, 3.5))),
    plain("Geometric", (0.3,), density(lambda k: np.log(0.3) + (k - 1) * np.log(0.7), stats.geom(0.3).cdf),
          (None, 4000)),
    Example("DiscreteUniform", lambda: fd.DiscreteUniform(-2, 4), (), counts(stats.randint(-2, 5))),
    Example("Categorical", lambda a, b: fd.Categorical(thirds(a, b)), (0.2, 0.5), table([0.2, 0.5, 0.3])),
    Example("Categorical", lambda a: fd.Categorical(logit=a[..., None] * CUTS), (0.5,),
            table(special.softmax(0.5 * CUTS))),
    Example("OrderedLogistic", lambda eta, s: fd.OrderedLogistic(eta, s[..., None] * CUTS), (0.3, 1.0),
            table(np.diff(special.expit(CUTS - 0.3), prepend=0, append=1))),
    Example("Truncated", lambda mu, sigma, a, b: fd.Truncated(fd.Normal(mu, sigma), a, b),
            (1.0, 2.0, 1.5, 4.0),
            stats.truncnorm(0.25, 1.5, 1, 2)),
    Example("Truncated", lambda mu: fd.Truncated(fd.Normal(mu, 1), None, -8), (0.0,),
            stats.truncnorm(-np.inf, -8), (-100, None)),
    Example("Truncated", lambda rate: fd.Truncated(fd.Poisson(rate), 2, 6), (2.5,), cut(POISSON, 2, 6, 1)),
    Example("Censored", lambda mu, sigma: fd.Censored(fd.Normal(mu, sigma), 0, 2), (1.0, 2.0),
            piled(stats.norm(1, 2), 0, 2, 2)),
    Example("Censored", lambda rate: fd.Censored(fd.Poisson(rate), 1, 4), (2.5,), piled(POISSON, 1, 4, 3)),
    Example("Mixture", lambda a, b, mu: fd.Mixture(thirds(a, b), fd.Normal(mu[..., None] * CUTS, 1)),
            (0.2, 0.5, 1.0), blend([0.2, 0.5, 0.3], [stats.norm(mu) for mu in CUTS]), (-100, 100)),
    Example("Mixture", lambda w, mu, rate: fd.Mixture(shares(w), [fd.Normal(mu, 1), fd.Gamma(3, rate)]),
            (0.4, -1.0, 2.0), blend([0.4, 0.6], [stats.norm(-1), stats.gamma(3, 0, 0.5)]), (-100, 2000)),
    Example("ZeroInflated", lambda rate, p: fd.ZeroInflated(fd.Poisson(rate), p), (2.5, 0.3),
            blend([0.3, 0.7], [ZERO, POISSON]), (None, 400)),
    Example("Hurdle", lambda rate, p: fd.Hurdle(fd.Poisson(rate), p), (2.5, 0.3),
            blend([0.3, 0.7], [ZERO, cut(POISSON, 1, np.inf, 0)]), (None, 400)),
    Example("Hurdle", lambda rate, p: fd.Hurdle(fd.Gamma(3, rate), p), (2.0, 0.3),
            blend([0.3, 0.7], [ZERO, stats.gamma(3, 0, 0.5)]), (None, 2000)),
    Example("Distribution", Rayleigh, (2.0,), stats.rayleigh(0, 2)),
]

ARRAYS = [
    Example("MvNormal", lambda s, r: fd.MvNormal(s[..., None] * MEAN, covariance(r)), (1.0, 0.3),
            stats.multivariate_normal(MEAN, COV)),
    Example("MvNormal", lambda s: fd.MvNormal(0, chol=s[..., None, None] * np.tri(6)), (1.0,),
            stats.multivariate_normal(np.zeros(6), np.tri(6) @ np.tri(6).T)),
    Example("MvNormal", lambda r: fd.MvNormal(MEAN, precision=covariance(r)), (0.3,),
            stats.multivariate_normal(MEAN, np.linalg.inv(COV))),
    Example("ZeroSumNormal", fd.ZeroSumNormal, (1.5,),
            stats.multivariate_normal(cov=1.5**2 * (np.eye(4) - 1 / 4), allow_singular=True), length=4),
    Example("ICAR", lambda s: fd.ICAR(ISLANDS, s), (1.5,),
            stats.multivariate_normal(cov=1.5**2 * intrinsic_covariance(ISLANDS), allow_singular=True)),
    Example("CAR", lambda alpha, s: fd.CAR(ISLANDS, alpha, s), (0.7, 1.5),
            stats.multivariate_normal(cov=1.5**2 * np.linalg.inv(proper_precision(ISLANDS, 0.7)))),
    Example("MvStudentT", lambda nu, s, r: fd.MvStudentT(nu, s[..., None] * MEAN, covariance(r)),
            (7.0, 1.0, 0.3), stats.multivariate_t(MEAN, COV, 7)),
    Example("Dirichlet", lambda s: fd.Dirichlet(s[..., None] * np.array([1, 2, 3.5])), (1.0,),
            density(lambda x: stats.dirichlet([1, 2, 3.5]).logpdf(x.T))),
    Example("Multinomial", lambda a, b: fd.Multinomial(6, thirds(a, b)), (0.2, 0.5),
            density(stats.multinomial(6, [0.2, 0.5, 0.3]).logpmf)),
    Example("LKJCorr", lambda eta: fd.LKJCorr(3, eta), (2.5,), density(lambda x: lkj(x, 2.5))),
    Example("LKJCholesky", lambda eta: fd.LKJCholesky(3, eta), (2.5,),
            density(lambda x: lkj(x @ x.mT, 2.5) + np.log(x[:, 1, 1]))),
    Example("Mixture", lambda w, s: fd.Mixture(shares(w),
            fd.MvNormal(s[..., None, None] * np.stack([MEAN, -MEAN]), COV)),
            (0.4, 1.0), blend([0.4, 0.6], [stats.multivariate_normal(mu, COV) for mu in (MEAN, -MEAN)])),
    Example("Ordered", lambda mu: fd.Ordered(fd.Truncated(fd.Normal(mu[..., None], np.ones(3)), 0)), (0.5,),
            density(lambda x: stats.truncnorm(-0.5, np.inf, 0.5).logpdf(x).sum(1) + np.log(6))),
    Example("HiddenMarkov", lambda a, b, s: fd.HiddenMarkov(
                [0.3, 0.7], np.stack(np.broadcast_arrays(shares(a), shares(b)), -2),
                fd.Normal(s[..., None, None] * np.array([-1, 2]), 1)),
            (0.8, 0.4, 1.0), hidden([[0.8, 0.2], [0.4, 0.6]]), length=4),
    Example("HiddenMarkov", lambda a: fd.HiddenMarkov(
                [0.3, 0.7], np.stack([shares(a), shares(0 * a)], -2), [fd.Normal(-1, 1), fd.Normal(2, 1)]),
            (0.8,), hidden([[0.8, 0.2], [0, 1]]), length=4),
    Example("StateSpace", damped, (0.6, 0.5),
            stats.multivariate_normal(0.6 ** np.arange(4), 0.5 * np.eye(4) + 0.6 ** LAGS), length=4),
    Example("Markov", lambda rho, s: fd.Markov(fd.Normal(0, 1), lambda c, x: (c, fd.Normal(rho * x, s))),
            (0.6, 0.5), density(autoregression), length=4),
]

IMPROPER = [Example(name, getattr(fd, name), (), density(np.zeros_like)) for name in ("Flat", "HalfFlat")]
# fmt: on
