"""A stand-in for NumPy's generator whose draws are traced, so that `draw` gives a graph to compile."""

import functools
from typing import Any, NoReturn

import numpy as np

from fermiac.compiler.storage import dense_strides
from fermiac.errors import TraceError
from fermiac.graph import Array, Node, Shape, as_node, variable
from fermiac.models.predictive import random_variates


def _offsets(shape: Shape) -> list[Node]:
    """For each axis, what an element's index adds to its place in the array."""
    pairs = zip(np.indices(shape, float, sparse=True), dense_strides(shape), strict=True)
    return [as_node(index * stride) for index, stride in pairs]


class TracedGenerator:
    """Each element of each call takes the next position from `start`, and `used` counts them."""

    def __init__(self, high: Node | None = None) -> None:
        self.high, self.start, self.used = variable() if high is None else high, variable(), 0
        self._offsets = functools.cache(_offsets)  # so that calls of one shape read the same data

    def __getattr__(self, name: str) -> NoReturn:
        raise TraceError(f"there is no traced form of the generator's {name}")

    def _take(self, shape: Shape) -> tuple[Node, Node]:
        low = sum(self._offsets(tuple(shape)), self.start + self.used)
        self.used += low.size
        return self.high, low

    def step(self) -> "TracedGenerator":
        """The generator for one step of a loop."""
        return TracedGenerator(self.high)

    def starts(self, step: "TracedGenerator", length: int) -> dict[Node, Node]:
        """Where each of `length` such steps starts, once the step has taken all that it needs."""
        starts = self.start + self.used + step.used * np.arange(length)
        self.used += step.used * length
        return {step.start: starts}

    def random(self, size: Shape) -> Array:
        return random_variates.uniform(*self._take(size))

    def standard_exponential(self, size: Shape) -> Array:
        return -np.log(self.random(size))

    def _direction(self, size: Shape) -> Array:
        """One coordinate of a random point on the unit circle."""
        return as_node(random_variates.sine(self.random(size) - 0.5))

    def standard_normal(self, size: Shape) -> Array:
        """Box and Muller (1958)."""
        return np.sqrt(2 * self.standard_exponential(size)) * self._direction(size)

    def standard_t(self, nu: Array, size: Shape) -> Array:
        """The same with the radius of a bivariate t (Bailey, 1994), whose square could overflow."""
        half = self.standard_exponential(size) * (1 / nu)
        radius: Array = np.exp(half) * np.sqrt(-nu * np.expm1(-2 * half))
        return radius * self._direction(size)

    def normal_between(self, lower: Array, upper: Array, size: Shape) -> Array:
        return random_variates.normal_between(*self._take(size), lower, upper)

    def logistic(self, size: Shape) -> Array:
        u = self.random(size)
        return np.log(u / (1 - u))

    def standard_gamma(self, alpha: Array, size: Shape) -> Array:
        return random_variates.gamma(*self._take(size), alpha)

    def chisquare(self, nu: Array, size: Shape) -> Array:
        return 2 * self.standard_gamma(0.5 * nu, size)

    def poisson(self, rate: Array, size: Shape) -> Array:
        return random_variates.poisson(*self._take(size), rate)

    def binomial(self, n: Any, p: Array, size: Shape) -> Array:
        return random_variates.binomial(*self._take(size), n, p)

    def geometric(self, p: Array, size: Shape) -> Array:
        return np.floor(self.standard_exponential(size) / np.abs(np.log1p(-p))) + 1
