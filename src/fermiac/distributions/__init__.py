"""Probability distributions: densities, draws, supports and their transforms."""

from fermiac.distributions.base import Distribution
from fermiac.distributions.families.binomial import Bernoulli, BetaBinomial, Binomial
from fermiac.distributions.families.bounded import Beta, Uniform, VonMises
from fermiac.distributions.families.categorical import Categorical, OrderedLogistic
from fermiac.distributions.families.correlation import LKJCholesky, LKJCorr
from fermiac.distributions.families.counts import DiscreteUniform, Geometric, NegativeBinomial, Poisson
from fermiac.distributions.families.fields import CAR, ICAR, ZeroSumNormal
from fermiac.distributions.families.half import HalfCauchy, HalfFlat, HalfNormal, HalfStudentT
from fermiac.distributions.families.hidden_markov import HiddenMarkov
from fermiac.distributions.families.markov import Markov
from fermiac.distributions.families.mixtures import Hurdle, Mixture, ZeroInflated
from fermiac.distributions.families.multivariate import Dirichlet, Multinomial, MvNormal, MvStudentT
from fermiac.distributions.families.ordered import Ordered
from fermiac.distributions.families.positive import (
    ChiSquared,
    Exponential,
    Gamma,
    InverseGamma,
    LogNormal,
    Pareto,
    Weibull,
)
from fermiac.distributions.families.real import (
    Cauchy,
    Flat,
    Gumbel,
    Laplace,
    Logistic,
    Normal,
    SkewNormal,
    StudentT,
)
from fermiac.distributions.families.state_space import StateSpace
from fermiac.distributions.families.truncation import Censored, Truncated

__all__ = [
    "CAR",
    "ICAR",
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
    "StateSpace",
    "StudentT",
    "Truncated",
    "Uniform",
    "VonMises",
    "Weibull",
    "ZeroInflated",
    "ZeroSumNormal",
]
