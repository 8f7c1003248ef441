"""Distributions over a few classes, numbered from 0."""

import numpy as np

from fermiac.distributions import domains
from fermiac.distributions.base import derived
from fermiac.distributions.family import Family
from fermiac.distributions.numerics import choose, expand, pick
from fermiac.graph import Array, ArrayLike, Operand, Shape
from fermiac.graph.ops.elementwise import expit, softplus
from fermiac.graph.ops.special import log1mexp
from fermiac.math import logsumexp, softmax


class ClassProbabilities(Family):
    """A distribution with a vector of probabilities `p`, or of their logs up to a constant, `logit`."""

    domains = {
        "n": domains.COUNT,
        "p": domains.SIMPLEX,
        "logit": domains.LOG_WEIGHTS,
    }
    discrete = True

    @derived
    def p(self) -> Array:
        """The probability of each class."""
        return softmax(self.parameters["logit"], axis=-1)

    @derived
    def _classes(self) -> int:
        return int(self.parameters["logit" if "logit" in self.parameters else "p"].shape[-1])

    def _log_weights(self) -> tuple[Array, Operand]:
        """The log of each class's weight, and of their total."""
        if "logit" not in self.parameters:
            return np.log(self.p), 0.0
        # A lone largest class gets a weight of exactly 1, so that it keeps its digits when almost certain.
        logit = self.parameters["logit"]
        top = np.max(logit, axis=-1, keepdims=True)
        tied = np.sum(logit == top, axis=-1) > 1
        lone = (logit == top) & ~expand(tied)
        relative = np.where(lone, 0.0, logit - top)
        return relative, np.log1p(np.sum(np.where(lone, 0.0, np.exp(relative)), axis=-1) - tied)


class Categorical(ClassProbabilities):
    """One of the classes 0, 1, ..., with probabilities `p` or `softmax(logit)` along the last axis."""

    _complement_near_one = True

    def __init__(self, p: ArrayLike | None = None, *, logit: ArrayLike | None = None) -> None:
        self._bind_one_of({"p": p, "logit": logit})

    def _prepare(self) -> None:
        self.support = (0.0, self._classes - 1.0)

    def log_density(self, x: Array) -> Array:
        log_weights, log_total = self._log_weights()
        return pick(log_weights, x) - log_total

    def _log_share(self, included: Array) -> Array:
        log_weights, log_total = self._log_weights()
        possible = included & (log_weights > -np.inf)
        return logsumexp(np.where(possible, log_weights, -np.inf), axis=-1) - log_total

    def _logcdf(self, x: Array) -> Array:
        return self._log_share(np.arange(self._classes) <= expand(x))

    def _logsf(self, x: Array) -> Array:
        return self._log_share(np.arange(self._classes) > expand(x))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return choose(self.p, shape, rng)

    def _moments(self) -> tuple[Array, Array]:
        return _class_moments(self.p)


class Ranked(Categorical):
    """Classes that have an order, so that the mean of their codes is of interest."""


def _class_moments(p: Array) -> tuple[Array, Array]:
    classes = np.arange(p.shape[-1])
    mean = np.sum(p * classes, axis=-1)
    return mean, np.sqrt(np.sum(p * (classes - expand(mean)) ** 2, axis=-1))


class OrderedLogistic(Family):
    """The number of `cuts` that lie below `eta` plus standard logistic noise."""

    domains = {"eta": domains.REAL, "cuts": domains.INCREASING}
    discrete = True
    eta: Array
    cuts: Array

    def __init__(self, eta: ArrayLike, cuts: ArrayLike) -> None:
        self._bind(eta=eta, cuts=cuts)

    def _prepare(self) -> None:
        self.support = (0.0, float(self.cuts.shape[-1]))

    def _edges(self) -> Array:
        end = np.full((*self.cuts.shape[:-1], 1), np.inf)
        return np.concatenate([-end, self.cuts, end], axis=-1)

    def log_density(self, x: Array) -> Array:
        # expit(b) - expit(a) = expit(b) expit(-a) (1 - exp(a - b)), in which nothing cancels.
        edges = self._edges()
        below, above = edges[..., :-1], edges[..., 1:]
        over, under = self.eta - pick(above, x), pick(below, x) - self.eta
        u, v = np.exp(-np.abs(over)), np.exp(-np.abs(under))  # two softpluses, which share one log
        tails: Array = np.maximum(over, 0) + np.maximum(under, 0) + np.log1p(u + v + u * v)
        return pick(log1mexp(below - above), x) - tails

    def _logcdf(self, x: Array) -> Array:
        return -softplus(self.eta - pick(self.cuts, x))

    def _logsf(self, x: Array) -> Array:
        return -softplus(pick(self.cuts, x) - self.eta)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return (expand(self.eta + rng.logistic(size=shape)) > self.cuts).sum(axis=-1)

    def _moments(self) -> tuple[Array, Array]:
        return _class_moments(np.diff(expit(self._edges() - expand(self.eta)), axis=-1))
