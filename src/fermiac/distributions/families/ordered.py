"""Vectors that increase."""

import math

import numpy as np

from fermiac.distributions import attributes, domains, quadrature
from fermiac.distributions.base import Distribution
from fermiac.distributions.composite import Composite
from fermiac.distributions.numerics import always, weighted
from fermiac.distributions.transforms import Increasing, IncreasingWithinBounds, Transform, interval
from fermiac.errors import ModelError
from fermiac.graph import Array, ArrayLike, Node, Operand, Shape
from fermiac.graph.ops.special import betaln
from fermiac.graph.ops.views import unbroadcast

_MOST_FRUITLESS_ROUNDS = 200  # so that a chance of an increasing draw below about 1e-7 is an error
_CANDIDATES = 20_000  # in a round: enough to hide the overhead of a call


def _same_along_last(p: Operand, core: int = 0) -> bool:
    """Whether an array is known not to vary along its last batch axis."""
    if np.ndim(p) == core:
        return True
    if isinstance(p, Node):
        return bool(unbroadcast(p).ndim == core or unbroadcast(p).shape[-1 - core] == 1)
    return always(p == np.take(p, [0], axis=-1 - core))


class _OrderStatistic(Distribution):
    """An order statistic: the draw from `d` that has so many others below it and above it."""

    def __init__(self, d: Distribution, below: Array, above: Array) -> None:
        self.d, self.below, self.above = d, below, above

    support = property(lambda self: self.d.support)

    def logpdf(self, x: ArrayLike) -> Array:
        others = weighted(self.below, self.d.logcdf(x)) + weighted(self.above, self.d.logsf(x))
        return self.d.logpdf(x) + others - betaln(self.below + 1, self.above + 1)


class Ordered(Composite):
    """`d` restricted to vectors that increase along its last axis.

    It is normalised when the components are identical. A scalar `d` takes its length from the value.
    """

    event_ndim = 1
    _inner_axes = 1
    d: Distribution

    def __init__(self, d: Distribution) -> None:
        self.d = self._scalar(d)
        if self.d.discrete or self.d.has_atoms:
            raise ModelError(
                f"Ordered needs a continuous distribution, in which ties do not occur, not {d!r}"
            )
        self._identical = all(_same_along_last(p, core) for p, core in attributes.parameters(self.d))
        if not self._identical and attributes.traced_parameters(self.d):
            raise ModelError(
                "Ordered: the components differ and depend on latents, so the normaliser is unknown. "
                "Give all components the same parameters and set the length with shape=, or use constants"
            )
        self._open = self.d.shape == ()
        self._bind()

    def _prepare(self) -> None:
        self._inherit()
        self.shape = (*self.shape[:-1], -1) if self._open else self.shape
        self.normalised = self.normalised and self._identical
        self.support = self.d.support

    def _transform(self) -> Transform:
        if self._identical or all(map(_same_along_last, self.support)):
            return Increasing(interval(*self.support))
        return IncreasingWithinBounds(*np.broadcast_arrays(*self.support))

    def contains(self, x: Array) -> Array:
        return self.d.contains(x).all(axis=-1) & domains.increasing(x)

    def log_density(self, x: Array) -> Array:
        log_p: Array = np.sum(self.d.log_density(x), axis=-1)
        return log_p + math.lgamma(x.shape[-1] + 1) if self.normalised else log_p

    def _moments(self) -> tuple[Operand, Operand]:
        if self._open or not self._identical:
            return super()._moments()
        below = np.arange(float(self.shape[-1]))
        return quadrature.moments(_OrderStatistic(self.d, below, below[::-1]))

    def _draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        values = np.array(self.d.draw(shape, rng))
        if self._identical:
            return np.sort(values, axis=-1)
        # Each round tries several candidates for each vector that still needs one.
        pending, fruitless = np.array(~domains.increasing(values)), 0
        while count := int(pending.sum()):
            if fruitless > _MOST_FRUITLESS_ROUNDS:
                raise ModelError(
                    f"{self!r} almost never increases, so it has no draws: reorder its parameters"
                )
            copies = max(1, _CANDIDATES // count)
            tried = attributes.select(self, shape[:-1], pending).d.draw((copies, count, shape[-1]), rng)
            good = domains.increasing(tried)
            values[pending] = tried[good.argmax(axis=0), np.arange(count)]
            pending[pending.copy()] = ~good.any(axis=0)
            fruitless = 0 if good.any() else fruitless + 1
        return values
