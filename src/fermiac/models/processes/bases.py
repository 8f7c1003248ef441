"""A process as `design @ u`, for a constant design and a short Gaussian vector u."""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fermiac.distributions.families.process import GaussianProcess
from fermiac.distributions.spatial import kriging
from fermiac.graph import Array
from fermiac.kernels import Kernel, Linear, Periodic, Stationary, Term
from fermiac.target import Floats, Ints

_SAMPLED = 32  # points at which the variance that knots miss is worked out
_BEYOND = 8  # times as many functions as a basis has, which hold nearly all the variance that it misses
_FEWEST_KNOTS = 16  # which also fix a line and a constant
_MOST_COLUMNS = 3  # of x. With more, a grid of frequencies is too large


class Table(NamedTuple):
    """The logs of the lengths between which a likelihood is interpolated."""

    low: float
    high: float
    nodes: int
    power: float  # of the length, by which the posterior's variance grows with it


class Resolution(NamedTuple):
    """All that decides an approximation."""

    method: str
    size: int
    typical: Floats  # the kernel's parameters, at which it is best
    margins: Any = 0.0  # between the points and the sides of a basis's box
    table: Table | None = None
    rough: bool = False  # whether the variance that it misses is added to its draws as white noise


class Basis(ABC):
    """An approximation at the distinct points that are `used`."""

    def __init__(self, d: GaussianProcess, used: Ints, resolution: Resolution) -> None:
        self.d, self.used, self.resolution = d, used, resolution
        self.points, self.typical = d.distinct[0][used], d.kernel_at(resolution.typical)
        self.scaled = kriging.in_lengths(self.typical, self.points)

    @functools.cached_property
    def knots(self) -> Ints:
        """Points whose values fix the rest."""
        count, size = len(self.points), self._degrees_of_freedom()
        return np.arange(count) if size >= count else kriging.spread_out(self.scaled, size)

    def _degrees_of_freedom(self) -> int:
        return self.resolution.size

    @property
    def is_exact(self) -> bool:
        return False

    @property
    @abstractmethod
    def design(self) -> Any:
        """A matrix, dense or sparse, with a row for each point."""

    @abstractmethod
    def covariance(self, kernel: Kernel) -> Any:
        """That of u: a matrix, or a vector for a diagonal one."""

    @abstractmethod
    def missed(self, kernel: Kernel) -> Any:
        """The variance that the approximation lacks, on average over the points."""


class Knots(Basis):
    """The process is exact at the knots, and each other point follows its nearest knots.

    That is Vecchia's approximation with a reference set (Datta et al. 2016, arXiv 1406.7343).
    """

    @property
    def is_exact(self) -> bool:
        return self.resolution.size >= len(self.points)

    def _weights(self, rows: Ints) -> tuple[Ints, Floats]:
        near = kriging.nearest(self.scaled[self.knots], self.scaled[rows])
        return near, kriging.local_weights(self.typical, self.points[self.knots[near]], self.points[rows])[0]

    @functools.cached_property
    def _others(self) -> Ints:
        return np.delete(np.arange(len(self.points)), self.knots)

    @functools.cached_property
    def design(self) -> Any:
        if self.is_exact:
            return sparse.eye_array(len(self.points), format="csr")
        (near, weights), size = self._weights(self._others), len(self.knots)
        rows = np.r_[self.knots, self._others.repeat(near.shape[1])]
        return sparse.csr_array((np.r_[np.ones(size), weights.ravel()], (rows, np.r_[:size, near.ravel()])))

    def covariance(self, kernel: Kernel) -> Any:
        return kriging.covariance(kernel, self.points[self.knots])

    @functools.cached_property
    def _errors(self) -> tuple[Floats, Floats, Floats]:
        """Pairs of points, and the weights of their covariances in the mean square error."""
        rows = np.random.default_rng(0).permutation(self._others)[:_SAMPLED]
        near, weights = self._weights(rows)
        points, signed = self.points[np.c_[self.knots[near], rows]], np.c_[weights, -np.ones(len(rows))]
        i, j = np.triu_indices(signed.shape[1])
        share = len(self._others) / len(self.points) / len(rows)
        return points[:, i], points[:, j], share * (1 + (i != j)) * signed[:, i] * signed[:, j]

    def missed(self, kernel: Kernel) -> Any:
        if self.is_exact:
            return 0.0
        a, b, weights = self._errors
        return np.maximum(np.sum(kernel.between(a, b) * weights), 0)


def lacks_basis(d: GaussianProcess) -> str | None:
    """Why a process has no `Hilbert` basis, if it has none."""
    columns = d.points.shape[1]
    if columns > _MOST_COLUMNS:
        return f"x has more than {_MOST_COLUMNS} columns"
    if any(len(factors) > 1 for _, factors in d.kernel_at(np.ones(len(d.roles))).terms):
        return "its kernel is a product"
    if (periods := d.roles == "period").any() and (columns > 1 or d.moving[periods].any()):
        return "its period is unknown, or is for several columns"
    return None


def _terms(kernel: Kernel, kind: type) -> list[Any]:
    return [
        (scale, factors[0]) for scale, factors in kernel.terms if factors and isinstance(factors[0], kind)
    ]


def stationary_part(kernel: Kernel) -> Kernel | None:
    terms = [Term(scale, (x,)) for scale, x in _terms(kernel, Stationary)]
    return Kernel(terms) if terms else None


class Hilbert(Basis):
    """Sines that vanish on the sides of a box, weighted by the spectral density (arXiv 1401.5508).

    A periodic term has its Fourier series, and a linear or constant one is exact.
    """

    def _sides(self) -> Any:
        return np.ptp(self.points, 0) + 2 * np.asarray(self.resolution.margins)

    def _degrees_of_freedom(self) -> int:
        """Of the sines, only the share of the box that the points take up counts.

        More knots would take the detail that the basis lacks to be 0, and extrapolate with too little spread.
        """
        share = np.prod((extent := np.ptp(self.points, 0)) / self._sides(), where=extent > 0)
        sines = share * bool(stationary_part(self.typical))
        return max(
            math.ceil(self.resolution.size * (sines + len(_terms(self.typical, Periodic)))), _FEWEST_KNOTS
        )

    @functools.cached_property
    def _frequencies(self) -> Floats:
        """The lowest in units of the lengths, in order, with more than the basis has."""
        count, steps = _BEYOND * self.resolution.size, np.pi / self._sides()
        units = steps / kriging.in_lengths(stationary_part(self.typical) or self.typical, np.ones(len(steps)))
        reach = (count * np.prod(units)) ** (1 / len(units))
        while True:
            ranges = [np.arange(1, min(reach / unit, count) + 2) for unit in units]
            grid = np.stack(np.meshgrid(*ranges), -1).reshape(-1, len(units))
            if np.count_nonzero((norms := np.linalg.norm(grid * units, axis=1)) <= reach) >= count:
                return grid[np.argsort(norms, kind="stable")[:count]] * steps  # type: ignore[no-any-return]
            reach *= 1.5

    @functools.cached_property
    def design(self) -> Any:
        points, size, columns = self.points, self.resolution.size, []
        if stationary_part(self.typical):
            inside, sines = points - points.min(0) + self.resolution.margins, 1.0
            for x, frequencies in zip(inside.T, self._frequencies[:size].T, strict=True):
                sines = sines * np.sin(np.outer(x, frequencies)) * np.sqrt(2)
            columns.append(sines)
        for _, factor in _terms(self.typical, Periodic):
            angles = np.outer(2 * np.pi * points / factor.own["period"], np.arange(size // 2))
            columns += [np.cos(angles), np.sin(angles[:, 1:])]
        columns += [points for _ in _terms(self.typical, Linear)]
        return np.hstack(columns + [np.ones((len(points), 1)) for _, own in self.typical.terms if not own])

    def _sines(self, kernel: Kernel, which: slice) -> list[Array]:
        parts = [a * x.spectral_density(self._frequencies[which]) for a, x in _terms(kernel, Stationary)]
        return [sum(parts) / np.prod(self._sides())] if parts else []

    def _harmonics(self, kernel: Kernel) -> list[Array]:
        """The cosine series of each periodic term, to twice the length that is used."""
        count = 2 * (self.resolution.size // 2)
        shares = (np.arange(count) + 0.5) / count
        cosines = np.cos(np.pi * np.outer(np.arange(count), shares)) * np.r_[1, [2] * (count - 1)][:, None]
        return [
            a * (cosines / count @ x.of_pairs(shares[:, None] * x.own["period"] / 2, np.zeros(1)))
            for a, x in _terms(kernel, Periodic)
        ]

    def covariance(self, kernel: Kernel) -> Any:
        size = self.resolution.size
        series = [(x[: size // 2], x[1 : size // 2]) for x in self._harmonics(kernel)]
        slopes = [a * np.ones(self.points.shape[1]) for a, _ in _terms(kernel, Linear)]
        constants = [a * np.ones(1) for a, own in kernel.terms if not own]
        waves = [*self._sines(kernel, slice(size)), *itertools.chain(*series)]
        floored = [np.abs(x) + kriging.JITTER * np.sum(x) / size for x in waves]
        return np.concatenate([*floored, *slopes, *constants])

    def missed(self, kernel: Kernel) -> Any:
        size = self.resolution.size
        tails = [*self._sines(kernel, slice(size, None)), *(x[size // 2 :] for x in self._harmonics(kernel))]
        return np.abs(sum(np.sum(x) for x in tails))


def basis_of(d: GaussianProcess, used: Ints, resolution: Resolution) -> Basis:
    return (Hilbert if resolution.method == "basis" else Knots)(d, used, resolution)
