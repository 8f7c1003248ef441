"""The number of successes in a fixed number of trials."""

from typing import cast

import numpy as np

from fermiac.distributions import domains
from fermiac.distributions.base import derived
from fermiac.distributions.families import tails
from fermiac.distributions.families.bounded import Beta
from fermiac.distributions.families.counts import Count
from fermiac.distributions.numerics import argument_of, either, expand, for_huge_counts, traced, weighted
from fermiac.errors import TraceError
from fermiac.graph import Array, ArrayLike, Shape
from fermiac.graph.ops import special
from fermiac.graph.ops.elementwise import EXPIT, expit, softplus
from fermiac.math import logsumexp


def _log_choose(n: Array, k: Array) -> Array:
    fewer = np.minimum(k, n - k)
    return special.log_rising(n - fewer + 1, fewer) - special.gammaln(fewer + 1)


def _log_multisets(kinds: Array, k: Array) -> Array:
    return -special.betaln(kinds, k + 1) - np.log(kinds + k)


class Binomial(Count):
    """The number of successes in `n` trials, each with probability `p` or log odds `logit`."""

    domains = {
        "n": domains.COUNT,
        "p": domains.PROBABILITY,
        "logit": domains.EXTENDED,
    }
    n: Array

    def __init__(self, n: ArrayLike, p: ArrayLike | None = None, *, logit: ArrayLike | None = None) -> None:
        self._bind_one_of({"p": p, "logit": logit}, n=n)

    def _prepare(self) -> None:
        self.support = (0.0, self.n)

    @derived
    def p(self) -> Array:
        """The probability of a success."""
        return expit(self.parameters["logit"])

    def _log_odds(self) -> Array | None:
        return self.parameters["logit"] if "logit" in self.parameters else argument_of(EXPIT, self.p)

    def _own_log_odds(self, x: Array) -> Array | None:
        """The log odds, if each value has its own. Shared ones are cheaper to turn into logs just once."""
        eta = self._log_odds()
        return None if eta is None or eta.size < np.size(x) else eta

    def _q(self) -> Array:
        eta = self._log_odds()
        return 1 - self.p if eta is None else expit(-eta)

    def _log_chances(self) -> tuple[Array, Array]:
        eta = self._log_odds()
        if eta is None:
            return np.log(self.p), np.log1p(-self.p)
        return -softplus(-eta), -softplus(eta)

    def log_density(self, x: Array) -> Array:
        rest = self.n - x
        return for_huge_counts(
            np.minimum(x, rest),
            lambda: tails.binomial_saddle_point(x, rest, self.p, self._q()),
            self._direct(x),
        )

    def _direct(self, x: Array) -> Array:
        eta = self._own_log_odds(x)
        if eta is None:
            log_p, log_q = self._log_chances()
            return weighted(x, log_p) + weighted(self.n - x, log_q) + _log_choose(self.n, x)
        # In terms of the rarer outcome, so that no two large terms cancel.
        rare_odds, rare_count = np.where(eta > 0, -eta, eta), np.where(eta > 0, self.n - x, x)
        return weighted(rare_count, rare_odds) - self.n * softplus(rare_odds) + _log_choose(self.n, x)

    def _logcdf(self, x: Array) -> Array:
        tail = tails.beta_below(self.n - x, x + 1, self._q(), self.p)
        return either(self._q() < 1e-100, lambda: self.log_density(x), lambda: tail)

    def _logsf(self, x: Array) -> Array:
        tail = tails.beta_below(x + 1, self.n - x, self.p, self._q())
        return either(self.p < 1e-100, lambda: self.log_density(x + 1), lambda: tail)

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.binomial(self.n.astype(np.int64), self.p, shape)

    def _moments(self) -> tuple[Array, Array]:
        return self.n * self.p, np.sqrt(self.n * self.p * self._q())


class Bernoulli(Binomial):
    """1 with probability `p` or log odds `logit`, else 0."""

    n = cast(Array, 1.0)  # a plain number drops out of a graph

    def __init__(self, p: ArrayLike | None = None, *, logit: ArrayLike | None = None) -> None:
        self._bind_one_of({"p": p, "logit": logit})

    def log_density(self, x: Array) -> Array:
        eta = self._own_log_odds(x)
        if eta is None:
            return np.where(x == 1, *self._log_chances())
        return -softplus((1 - 2 * x) * eta)

    def _logcdf(self, x: Array) -> Array:
        return self._log_chances()[1]

    def _logsf(self, x: Array) -> Array:
        return self._log_chances()[0]

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.random(shape) < self.p


class BetaBinomial(Count):
    """Successes in `n` trials that share a probability drawn from `Beta(alpha, beta)`."""

    domains = {"n": domains.COUNT, **Beta.domains}
    n: Array
    alpha: Array
    beta: Array

    def __init__(self, n: ArrayLike, alpha: ArrayLike, beta: ArrayLike) -> None:
        self._bind(n=n, alpha=alpha, beta=beta)

    def _prepare(self) -> None:
        self.support = (0.0, self.n)

    def log_density(self, x: Array) -> Array:
        a, b, n = self.alpha, self.beta, self.n
        usual = special.log_rising(a, x) + special.log_rising(b, n - x) - special.log_rising(a + b, n)
        return for_huge_counts(
            n,
            lambda: _log_multisets(a, x) + _log_multisets(b, n - x) - _log_multisets(a + b, n),
            usual + _log_choose(n, x),
        )

    def _log_odds_above(self, x: Array) -> Array:
        """From both sums, so that a probability near 1 keeps its digits."""
        if traced(self.n):
            raise TraceError("BetaBinomial: the cdf is a sum up to n, so n cannot depend on latents")
        k, each = np.arange(np.max(self.n) + 1), self.map_parameters(lambda p, _: expand(p))
        log_p = each.log_density(np.minimum(k, each.n))
        sides = (k > expand(x)) & (k <= each.n), k <= expand(x)
        above, below = (logsumexp(np.where(side, log_p, -np.inf), axis=-1) for side in sides)
        return above - below

    def _logcdf(self, x: Array) -> Array:
        return -softplus(self._log_odds_above(x))

    def _logsf(self, x: Array) -> Array:
        return -softplus(-self._log_odds_above(x))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        return rng.binomial(self.n.astype(np.int64), Beta(self.alpha, self.beta).draw(shape, rng), shape)

    def _moments(self) -> tuple[Array, Array]:
        share = Beta(self.alpha, self.beta)
        return self.n * share.mean, share.sd * np.sqrt(self.n * (self.alpha + self.beta + self.n))
