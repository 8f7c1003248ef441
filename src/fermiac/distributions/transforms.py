"""Maps from unbounded coordinates, in which samplers move, onto the supports of distributions.

Values come out as `exp(...)` or `expit(...)` wherever they can. The graph cancels these against the logs in a
density, which therefore stays exact where the value itself has rounded onto a bound.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fermiac.distributions.numerics import LOG_2, always, broadcast, cholesky, greater
from fermiac.graph import Array, Operand, Shape
from fermiac.graph.ops.elementwise import expit, softplus
from fermiac.graph.ops.special import logit
from fermiac.graph.sparse import times
from fermiac.graph.special_functions.formulas import LOG_SQRT_2PI
from fermiac.math import logsumexp

Map = Callable[[Array], tuple[Array, Array]]


class Transform(ABC):
    """A smooth map onto a support. It takes arrays or traced values, with any leading batch axes."""

    def free_shape(self, shape: Shape) -> Shape:
        """The shape of the unbounded coordinates of a value of this shape."""
        return shape

    @abstractmethod
    def forward(self, u: Array) -> tuple[Array, Array]:
        """The value, and terms that sum to the log of the Jacobian determinant."""

    @abstractmethod
    def inverse(self, x: Array) -> Array:
        """Unbounded coordinates that `forward` maps to `x`."""


class Identity(Transform):
    """The whole real line."""

    def forward(self, u: Array) -> tuple[Array, Array]:
        return u, np.zeros(())

    def inverse(self, x: Array) -> Array:
        return x


@dataclass(frozen=True, eq=False)
class Interval(Transform):
    """An increasing map onto (lower, upper). Either bound may be traced, or infinite in some elements."""

    lower: Operand
    upper: Operand

    @np.errstate(all="ignore")
    def forward(self, u: Array) -> tuple[Array, Array]:
        capped = self.upper < np.inf
        floored = _either(capped, self._between, self._above)
        bottomless = _either(capped, self._below, Identity().forward)
        x, log_jacobian = _either(self.lower > -np.inf, floored, bottomless)(u)
        return x, broadcast(log_jacobian, np.shape(x))

    @np.errstate(all="ignore")
    def inverse(self, x: Array) -> Array:
        above, below = np.log(x - self.lower), -np.log(self.upper - x)
        capped = self.upper < np.inf
        return np.where(
            self.lower > -np.inf, np.where(capped, above + below, above), np.where(capped, below, x)
        )

    def _above(self, u: Array) -> tuple[Array, Array]:
        return (np.exp(u) if always(self.lower == 0) else self.lower + np.exp(u)), u

    def _below(self, u: Array) -> tuple[Array, Array]:
        return self.upper - np.exp(-u), -u

    def _between(self, u: Array) -> tuple[Array, Array]:
        width, log_slope = self.upper - self.lower, -softplus(u) - softplus(-u)
        if always(self.lower == 0):
            x = expit(u) if always(width == 1) else width * expit(u)
        else:  # From the nearer end, so that rounding never crosses a bound.
            x = np.where(u > 0, self.upper - width * expit(-u), self.lower + width * expit(u))
        return x, np.log(width) + log_slope


def _either(condition: Array | bool, chosen: Map, otherwise: Map) -> Map:
    """One map or the other for each element. A map that no element needs is never run."""

    def mixed(u: Array) -> tuple[Array, Array]:
        x, log_jacobian = (np.where(condition, a, b) for a, b in zip(chosen(u), otherwise(u), strict=True))
        return x, log_jacobian

    return chosen if always(condition) else otherwise if always(np.logical_not(condition)) else mixed


def interval(lower: Operand, upper: Operand) -> Transform:
    """The transform for a support with these ends."""
    return Identity() if always(lower == -np.inf) and always(upper == np.inf) else Interval(lower, upper)


def _prepend_zero(x: Array) -> Array:
    return np.concatenate([np.zeros((*x.shape[:-1], 1)), x], axis=-1)


class Simplex(Transform):
    """Probabilities that sum to 1: the softmax of orthonormal (Helmert) contrasts, so no entry is special."""

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], shape[-1] - 1)

    def forward(self, u: Array) -> tuple[Array, Array]:
        k = np.arange(1.0, u.shape[-1] + 1)
        steps = u / np.sqrt(k * (k + 1))
        z = _prepend_zero(np.cumsum(steps, axis=-1) + k * steps)
        log_x = z - logsumexp(z, axis=-1, keepdims=True)
        return np.exp(log_x), np.sum(log_x, axis=-1) + 0.5 * math.log(z.shape[-1])

    @np.errstate(all="ignore")
    def inverse(self, x: Array) -> Array:
        k, z = np.arange(1.0, x.shape[-1]), np.log(x)
        u: Array = (k * z[..., 1:] - np.cumsum(z[..., :-1], axis=-1)) / np.sqrt(k * (k + 1))
        return u


@dataclass(frozen=True, eq=False)
class ZeroSum(Transform):
    """Vectors that sum to 0 in each of their parts, by a reflection that keeps lengths and moves little.

    `parts` numbers the part of each element. Without it there is one. A part of one element stays free.
    """

    parts: Any = None

    def _layout(self, length: int) -> tuple[Any, Any, Any, Any]:
        """The parts, the root of each one's size or else infinity, its last element, and the free ones."""
        parts = np.zeros(length, int) if self.parts is None else self.parts
        sizes = np.bincount(parts)
        tied = (sizes > 1) | (self.parts is None)
        last = np.argsort(parts, kind="stable")[np.cumsum(sizes) - 1]
        return parts, np.where(tied, np.sqrt(sizes), np.inf), last, np.delete(np.arange(length), last[tied])

    def free_elements(self, length: int) -> Any:
        """The element that each coordinate nearly is."""
        return self._layout(length)[3]

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], len(self.free_elements(shape[-1])))

    def forward(self, u: Array) -> tuple[Array, Array]:
        parts, roots, last, free = self._layout(u.shape[-1] + 1 if self.parts is None else len(self.parts))
        tied = np.flatnonzero(roots < np.inf)
        totals = totals_by(parts[free], len(roots), u) / roots
        x = np.concatenate([u - _by_part(totals / (roots + 1), parts[free]), -totals[..., tied]], -1)
        return (x[..., np.argsort(np.append(free, last[tied]))] if len(roots) > 1 else x), np.zeros(())

    def inverse(self, x: Array) -> Array:
        parts, roots, last, free = self._layout(x.shape[-1])
        return x[..., free] - _by_part(x[..., last] / (roots + 1), parts[free])


def totals_by(parts: Any, count: int, x: Array) -> Any:
    """The sums of x along its last axis, within each of `count` parts."""
    if count == 1:
        return x.sum(-1, keepdims=True)
    from scipy import sparse

    return times(
        sparse.csr_array((np.ones(len(parts)), (parts, np.arange(len(parts)))), (count, len(parts))), x
    )


def _by_part(values: Array, parts: Any) -> Array:
    return values if values.shape[-1] == 1 else values[..., parts]


@dataclass(frozen=True, eq=False)
class Increasing(Transform):
    """Vectors that increase: a first element and log gaps, then an increasing map that all elements share."""

    outer: Transform

    def forward(self, u: Array) -> tuple[Array, Array]:
        gaps = np.concatenate([u[..., :1], np.exp(u[..., 1:])], axis=-1)
        x, log_jacobian = self.outer.forward(np.cumsum(gaps, axis=-1))
        return x, log_jacobian + _prepend_zero(u[..., 1:])

    @np.errstate(all="ignore")
    def inverse(self, x: Array) -> Array:
        z = self.outer.inverse(x)
        return np.concatenate([z[..., :1], np.log(z[..., 1:] - z[..., :-1])], axis=-1)


@dataclass(frozen=True, eq=False)
class IncreasingWithinBounds(Transform):
    """Vectors that increase, with bounds for each element. Each stays below all later upper bounds."""

    lower: Array
    upper: Array

    @property
    def _ceilings(self) -> Array:
        return np.minimum.accumulate(self.upper[..., ::-1], axis=-1)[..., ::-1]

    def forward(self, u: Array) -> tuple[Array, Array]:
        x: Operand = -np.inf
        steps, ceilings = [], self._ceilings
        for i in range(u.shape[-1]):
            x, log_slope = Interval(greater(x, self.lower[..., i]), ceilings[..., i]).forward(u[..., i])
            steps.append((x, log_slope))
        values, log_slopes = zip(*steps, strict=True)
        return np.stack(values, axis=-1), np.stack(log_slopes, axis=-1)

    def inverse(self, x: Array) -> Array:
        before = np.concatenate([np.full((*x.shape[:-1], 1), -np.inf), x[..., :-1]], axis=-1)
        return Interval(np.maximum(before, self.lower), self._ceilings).inverse(x)


class CorrelationCholesky(Transform):
    """Cholesky factors of correlation matrices, from partial correlations `tanh(u)`."""

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-1] * (shape[-1] - 1) // 2)

    def forward(self, u: Array) -> tuple[Array, Array]:
        return self._factor(u, np.tri(self._dim(u), k=-1))

    @np.errstate(all="ignore")
    def inverse(self, x: Array) -> Array:
        rows, columns = np.tril_indices(x.shape[-1], -1)
        remaining = np.cumsum((x * x)[..., ::-1], axis=-1)[..., ::-1]
        return 0.5 * logit((1 + x[..., rows, columns] / np.sqrt(remaining[..., rows, columns])) / 2)

    @staticmethod
    def _dim(u: Array) -> int:
        return (1 + math.isqrt(1 + 8 * u.shape[-1])) // 2

    def _factor(self, u: Array, powers: Array) -> tuple[Array, Array]:
        """The factor and a log Jacobian, in which the length left to each entry has the given power."""
        dim = self._dim(u)
        position = np.zeros((dim, dim), dtype=np.intp)
        position[np.tril_indices(dim, -1)] = np.arange(1, u.shape[-1] + 1)
        log_sech = LOG_2 - u - softplus(-2 * u)
        before = np.roll(position, 1, axis=-1)
        log_length = np.cumsum(_prepend_zero(log_sech)[..., before], axis=-1)
        factor = (_prepend_zero(np.tanh(u))[..., position] + np.eye(dim)) * np.exp(log_length)
        return factor, 2 * np.sum(log_sech, axis=-1) + np.sum(powers * log_length, axis=(-2, -1))


class Correlation(CorrelationCholesky):
    """Correlation matrices, through their Cholesky factors."""

    def forward(self, u: Array) -> tuple[Array, Array]:
        dim = self._dim(u)
        factor, log_jacobian = self._factor(u, np.tri(dim, k=-1) + np.diag(np.arange(dim)[::-1]))
        return np.where(np.eye(dim, dtype=bool), 1.0, factor @ np.swapaxes(factor, -1, -2)), log_jacobian

    def inverse(self, x: Array) -> Array:
        return super().inverse(cholesky(x))


class Angle(Transform):
    """Angles in [-pi, pi] as directions in the plane, so that a chain passes freely through ±pi.

    The radius is an auxiliary log-normal variable, whose density is part of the Jacobian.
    """

    RADIAL_SD = 0.2

    def free_shape(self, shape: Shape) -> Shape:
        return (*shape, 2)

    def forward(self, u: Array) -> tuple[Array, Array]:
        across, up = u[..., 0], u[..., 1]
        log_radius = 0.5 * np.log(across * across + up * up)
        log_normal = -0.5 * (log_radius / self.RADIAL_SD) ** 2 - (math.log(self.RADIAL_SD) + LOG_SQRT_2PI)
        return np.arctan2(up, across), log_normal - 2 * log_radius

    def inverse(self, x: Array) -> Array:
        return np.stack([np.cos(x), np.sin(x)], axis=-1)


@dataclass(frozen=True, eq=False)
class FirstAndRest(Transform):
    """A series whose first element has a support of its own."""

    first: Transform
    rest: Transform
    element: Shape

    def free_shape(self, shape: Shape) -> Shape:
        return self.rest.free_shape(shape)

    def forward(self, u: Array) -> tuple[Array, Array]:
        time = u.ndim - 1 - len(self.rest.free_shape(self.element))
        first, rest = (transform.forward(part) for transform, part in self._parts(u, time))
        return np.concatenate([first[0], rest[0]], axis=time), np.sum(first[1]) + np.sum(rest[1])

    def inverse(self, x: Array) -> Array:
        time = x.ndim - 1 - len(self.element)
        return np.concatenate(
            [transform.inverse(part) for transform, part in self._parts(x, time)], axis=time
        )

    def _parts(self, x: Array, time: int) -> list[tuple[Transform, Array]]:
        before = (slice(None),) * time
        return [(self.first, x[(*before, slice(1))]), (self.rest, x[(*before, slice(1, None))])]
