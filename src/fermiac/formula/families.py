"""The families: the distribution of the outcome given the linear predictor, and its other parameters."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fermiac import distributions as d
from fermiac.distributions.families.categorical import Ranked
from fermiac.errors import ModelError
from fermiac.formula.links import LINKS, log_mean, log_odds
from fermiac.formula.spelling import listed, unknown
from fermiac.graph import Array
from fermiac.graph.ops.elementwise import expit, softplus
from fermiac.graph.ops.special import gammaln, log1mexp


class Parameter(NamedTuple):
    """A parameter beside the mean. A formula for it is centred on the `typical` value, through the link."""

    link: str
    typical: float
    prior: d.Distribution

    @property
    def bounds(self) -> tuple[float, float]:
        return 0.0, 1.0 if self.link == "logit" else np.inf


def _positive(log_median: float, log_sd: float) -> Parameter:
    return Parameter("log", np.exp(log_median), d.LogNormal(log_median, log_sd))


class Glm(NamedTuple):
    """`distribution` takes the link, the linear predictor, and the parameters by name.

    `outcome` is the kind of data, and the first of `links` is the default. The parameter `sigma` has None,
    since it takes its scale from the outcome. `zeros` says whether a variant may add a mass at 0.
    """

    outcome: str
    links: tuple[str, ...]
    parameters: dict[str, Parameter | None]
    distribution: Callable[..., d.Distribution]
    zeros: bool = False


def _normal(link: str, eta: Array, sigma: Array) -> d.Distribution:
    return d.Normal(LINKS[link].inverse(eta), sigma)


def _student_t(link: str, eta: Array, sigma: Array, nu: Array) -> d.Distribution:
    return d.StudentT(nu, LINKS[link].inverse(eta), sigma)


def _gamma(link: str, eta: Array, alpha: Array) -> d.Distribution:
    return d.Gamma(alpha, alpha * np.exp(-log_mean(link, eta)))


def _weibull(link: str, eta: Array, alpha: Array) -> d.Distribution:
    return d.Weibull(alpha, np.exp(log_mean(link, eta) - gammaln(1 + 1 / alpha)))


def _beta(link: str, eta: Array, phi: Array) -> d.Distribution:
    odds = log_odds(link, eta)
    return d.Beta(phi * expit(odds), phi * expit(-odds))


def _poisson(link: str, eta: Array) -> d.Distribution:
    return d.Poisson(log_rate=log_mean(link, eta))


def _negative_binomial(link: str, eta: Array, phi: Array) -> d.Distribution:
    return d.NegativeBinomial(LINKS[link].inverse(eta), phi)


def _categorical(link: str, eta: Array) -> d.Distribution:
    return d.Categorical(logit=np.concatenate([np.zeros((eta.shape[0], 1)), eta], axis=1))


def _ordinal(link: str, eta: Array, cuts: Array) -> d.Distribution:
    if link == "logit":
        return d.OrderedLogistic(eta, cuts)
    # The log chances of being below and above each cut, joined as in OrderedLogistic.
    odds, ends = log_odds(link, cuts - eta[:, None]), np.zeros((eta.shape[0], 1))
    below, above = np.hstack([-softplus(-odds), ends]), np.hstack([ends, -softplus(odds)])
    return Ranked(logit=below + above + np.hstack([ends, log1mexp(-np.diff(odds, axis=1)), ends]))


_REAL, _POSITIVE = ("identity", "log", "inverse"), ("log", "identity", "inverse")
_PROBABILITY = "logit", "probit", "cloglog"
_NU = Parameter("log", 20.0, d.Gamma(2, 0.1))  # of Juárez and Steel (2010)
_P_ZERO = Parameter("logit", 0.5, d.Beta(1, 1))

# Two sds of each log-normal prior span what data show: for `gamma`, an sd from 10% to 200% of the mean.
FAMILIES = {
    "normal": Glm("real", _REAL, {"sigma": None}, _normal),
    "student_t": Glm("real", _REAL, {"sigma": None, "nu": _NU}, _student_t),
    "lognormal": Glm(
        "logarithmic", ("identity",), {"sigma": None}, lambda _, eta, sigma: d.LogNormal(eta, sigma), True
    ),
    "gamma": Glm("positive", _POSITIVE, {"alpha": _positive(1.5, 1.5)}, _gamma, True),
    "weibull": Glm("positive", _POSITIVE, {"alpha": _positive(0.5, 1)}, _weibull, True),
    "beta": Glm("share", _PROBABILITY, {"phi": _positive(2.5, 1.5)}, _beta, True),
    "bernoulli": Glm("binary", _PROBABILITY, {}, lambda link, eta: d.Bernoulli(logit=log_odds(link, eta))),
    "binomial": Glm(
        "successes",
        _PROBABILITY,
        {},
        lambda link, eta, trials: d.Binomial(trials, logit=log_odds(link, eta)),
        True,
    ),
    "poisson": Glm("count", _POSITIVE[:2], {}, _poisson, True),
    "negative_binomial": Glm("count", _POSITIVE[:2], {"phi": _positive(1, 1.5)}, _negative_binomial, True),
    "categorical": Glm("categories", ("logit",), {}, _categorical),
    "ordinal": Glm("ranks", _PROBABILITY, {}, _ordinal),
}


def _with_zeros(family: Glm, wrapper: Callable[..., d.Distribution]) -> Glm:
    def distribution(link: str, eta: Array, p_zero: Array, **others: Array) -> d.Distribution:
        return wrapper(family.distribution(link, eta, **others), p_zero)

    return family._replace(parameters=family.parameters | {"p_zero": _P_ZERO}, distribution=distribution)


FAMILIES |= {
    prefix + name: _with_zeros(family, wrapper)
    for prefix, wrapper in [("zero_inflated_", d.ZeroInflated), ("hurdle_", d.Hurdle)]
    for name, family in FAMILIES.items()
    if family.zeros
}
#: The names that brms and Bambi have for them.
_ELSEWHERE = {"gaussian": "normal", "t": "student_t", "student": "student_t", "cumulative": "ordinal"}


def checked_link(family: str, link: str | None) -> str:
    """The link to use, after a check that the family exists and has it."""
    if str(family) in _ELSEWHERE:
        raise ModelError(f"there is no family {family!r}: here it is called {_ELSEWHERE[family]!r}")
    if str(family) not in FAMILIES:
        raise unknown("there is no family", family, FAMILIES)
    links = FAMILIES[family].links
    if link is not None and link not in links:
        raise ModelError(f"the family {family} has no link {link!r}: choose from {listed(links)}")
    return link or links[0]
