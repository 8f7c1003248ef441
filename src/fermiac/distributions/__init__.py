"""Probability distributions: densities, draws, supports and their transforms."""

from fermiac.distributions.base import Distribution
from fermiac.distributions.binomial import Bernoulli, BetaBinomial, Binomial
from fermiac.distributions.bounded import Beta, Uniform, VonMises
from fermiac.distributions.categorical import Categorical, OrderedLogistic
from fermiac.distributions.correlation import LKJCholesky, LKJCorr
from fermiac.distributions.counts import DiscreteUniform, Geometric, NegativeBinomial, Poisson
from fermiac.distributions.half import HalfCauchy, HalfFlat, HalfNormal, HalfStudentT
from fermiac.distributions.hidden_markov import HiddenMarkov
from fermiac.distributions.limits import Censored, Truncated
from fermiac.distributions.markov import Markov
from fermiac.distributions.mixtures import Hurdle, Mixture, ZeroInflated
from fermiac.distributions.multivariate import Dirichlet, Multinomial, MvNormal, MvStudentT
from fermiac.distributions.ordered import Ordered
from fermiac.distributions.positive import (
    ChiSquared,
    Exponential,
    Gamma,
    InverseGamma,
    LogNormal,
    Pareto,
    Weibull,
)
from fermiac.distributions.real import Cauchy, Flat, Gumbel, Laplace, Logistic, Normal, SkewNormal, StudentT

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Censored",
    "ChiSquared",
    "Dirichlet",
    "DiscreteUniform",
    "Distribution",
    "Exponential",
    "Flat",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "HiddenMarkov",
    "Hurdle",
    "InverseGamma",
    "LKJCholesky",
    "LKJCorr",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Markov",
    "Mixture",
    "Multinomial",
    "MvNormal",
    "MvStudentT",
    "NegativeBinomial",
    "Normal",
    "Ordered",
    "OrderedLogistic",
    "Pareto",
    "Poisson",
    "SkewNormal",
    "StudentT",
    "Truncated",
    "Uniform",
    "VonMises",
    "Weibull",
    "ZeroInflated",
]
