"""Link functions, which map a parameter to the scale on which the terms of a formula add up."""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from fermiac.distributions import Normal
from fermiac.graph import Array
from fermiac.graph.ops.elementwise import expit
from fermiac.graph.ops.special import log1mexp


class GlmLink(NamedTuple):
    """A link and its inverse. For a probability, `log_odds` goes round it, as it may round to 0 or 1."""

    forward: Callable[[float], Any]
    inverse: Callable[[Array], Array]
    log_odds: Callable[[Array], Array] | None = None


def _of_probability(forward: Callable[[float], Any], log_odds: Callable[[Array], Array]) -> GlmLink:
    return GlmLink(forward, lambda eta: expit(log_odds(eta)), log_odds)


LINKS = {
    "identity": GlmLink(lambda mu: mu, lambda eta: eta),
    "log": GlmLink(np.log, np.exp),
    "inverse": GlmLink(lambda mu: 1 / mu, lambda eta: 1 / eta),
    "logit": _of_probability(lambda p: np.log(p / (1 - p)), lambda eta: eta),
    "probit": _of_probability(
        NormalDist().inv_cdf, lambda eta: Normal(0, 1).logcdf(eta) - Normal(0, 1).logsf(eta)
    ),
    "cloglog": _of_probability(
        lambda p: np.log(-np.log1p(-p)), lambda eta: np.exp(eta) + log1mexp(-np.exp(eta))
    ),
}


def log_odds(link: str, eta: Array) -> Array:
    """The log odds of the probability that a linear predictor stands for."""
    function = LINKS[link].log_odds
    assert function
    return function(eta)


def log_mean(link: str, eta: Array) -> Array:
    """The log of the mean that a linear predictor stands for."""
    return eta if link == "log" else np.log(LINKS[link].inverse(eta))
