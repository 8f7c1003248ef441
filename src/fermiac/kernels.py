"""Covariance functions for `fm.gp`. They add, multiply and scale, and `kernel(x, z)` is their matrix."""

import copy
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fermiac.errors import ModelError, absent
from fermiac.graph import Array, ArrayLike, Node, asarray
from fermiac.graph.listener import LISTENER

__all__ = ["ExpQuad", "Kernel", "Linear", "Matern", "Periodic"]


class Term(NamedTuple):
    """A variance times a product of elementary kernels."""

    scale: Array
    factors: tuple["Elementary", ...]


class Kernel:
    """A covariance function: a sum of scaled products of `ExpQuad`, `Matern`, `Periodic` and `Linear`.

    Adding a number adds a constant of that variance.
    """

    __array_ufunc__ = None  # so that NumPy's numbers leave their operators to this class
    defers_nodes = True

    def __init__(self, terms: Sequence[Term]) -> None:
        self.terms = list(terms)

    def __add__(self, other: Any) -> "Kernel":
        return Kernel(self.terms + _as_kernel(other).terms)

    def __mul__(self, other: Any) -> "Kernel":
        pairs = [(a, b) for a in self.terms for b in _as_kernel(other).terms]
        return Kernel([Term(a.scale * b.scale, a.factors + b.factors) for a, b in pairs])

    __radd__, __rmul__ = __add__, __mul__

    def __truediv__(self, other: Any) -> "Kernel":
        return self.__mul__(1 / other)

    def __call__(self, x: ArrayLike, z: ArrayLike | None = None) -> Array:
        """The covariance of each point of `x` with each of `z`, or of `x`. A point is a number or a row."""
        a, b = as_points(x), as_points(x if z is None else z)
        if a.shape[1] != b.shape[1]:
            raise ModelError(f"a kernel needs points with as many columns, not {a.shape[1]} and {b.shape[1]}")
        return self.between(a[:, None], b[None])

    def between(self, a: Array, b: Array) -> Array:
        """The covariances of points that broadcast, with their coordinates along the last axis."""
        self.check_columns(a.shape[-1])
        terms = (math.prod((x.of_pairs(a, b) for x in factors), start=scale) for scale, factors in self.terms)
        return np.broadcast_to(
            functools.reduce(operator.add, terms), np.broadcast_shapes(a.shape, b.shape)[:-1]
        )

    def check_columns(self, count: int) -> None:
        for role, p in self.parameters:
            if p.size not in (1, count):
                raise ModelError(
                    f"the kernel's {role} has {p.size} entries, but x has {count} column(s): give one for "
                    "all, or one for each"
                )

    def mapped(self, f: Callable[[str, Array], Array]) -> "Kernel":
        """A copy with each parameter `p` replaced by `f(role, p)`, for a "scale", "length" or "period"."""

        def factor(old: Elementary) -> Elementary:
            new = copy.copy(old)
            new.own = {role: f(role, p) for role, p in old.own.items()}
            return new

        return Kernel([Term(f("scale", scale), tuple(map(factor, factors))) for scale, factors in self.terms])

    @property
    def parameters(self) -> list[tuple[str, Array]]:
        """Each with its role, in the order of `mapped`."""
        return [
            pair
            for scale, factors in self.terms
            for pair in (("scale", scale), *(own for x in factors for own in x.own.items()))
        ]

    def __repr__(self) -> str:
        return " + ".join(" * ".join(x.name for x in factors) or "constant" for _, factors in self.terms)


def as_points(x: ArrayLike) -> Array:
    """A matrix with a row for each point."""
    points = asarray(x)
    if points.ndim > 2:
        raise ModelError(
            f"points must be a vector, or a matrix with a row for each, not of shape {points.shape}"
        )
    return points if points.ndim == 2 else points.reshape(-1, 1)


def _checked(what: str, value: Any, most_axes: int) -> Array:
    p = asarray(value)
    if p.ndim > most_axes:
        each = ", or one for each column of x" * most_axes
        raise ModelError(f"{what} must be one number{each}, but has shape {p.shape}")
    unchecked = isinstance(p, Node) or LISTENER.get().defers_checks
    if not (unchecked or np.all((p > 0 if most_axes else p >= 0) & (p < np.inf))):
        raise ModelError(f"{what} must be positive and finite, but got {value!r:.60}")
    return p if isinstance(p, Node) else p.copy()


def _as_kernel(value: Any) -> Kernel:
    return value if isinstance(value, Kernel) else Kernel([Term(_checked("a kernel's scale", value, 0), ())])


class Elementary(Kernel):
    """A kernel of variance 1, or `Linear`, with its `own` parameters by role."""

    def __init__(self, **own: Any) -> None:
        self.name = type(self).__name__
        self.own = {role: _checked(f"{self.name}: {role}", p, 1) for role, p in own.items()}
        super().__init__([Term(np.ones(()), (self,))])

    def of_pairs(self, a: Array, b: Array) -> Any:
        raise NotImplementedError

    def _by_column(self, role: str, count: int) -> Any:
        return np.broadcast_to(self.own[role], (count,))


class Stationary(Elementary):
    """A function of the distance in units of `length`, with a spectral density."""

    def of_pairs(self, a: Array, b: Array) -> Any:
        gaps, length = [a[..., k] - b[..., k] for k in range(a.shape[-1])], self.own["length"]
        if length.size == 1:  # the distances are then data
            return self._of_distance(np.sqrt(sum(x * x for x in gaps)) / length.reshape(()))
        return self._of_distance(np.sqrt(sum(x * x / length[k] ** 2 for k, x in enumerate(gaps))))

    def spectral_density(self, frequencies: Array) -> Any:
        """At each row of angular frequencies."""
        length = self._by_column("length", count := frequencies.shape[-1])
        return np.prod(length) * self._of_frequency(frequencies**2 @ length**2, count)

    def _of_distance(self, r: Array) -> Any:
        raise NotImplementedError

    def _of_frequency(self, squared: Array, count: int) -> Any:
        raise NotImplementedError


class ExpQuad(Stationary):
    """The squared exponential, `exp(-r**2 / 2)` at a distance of r lengths. Its curves are very smooth."""

    def __init__(self, length: ArrayLike) -> None:
        super().__init__(length=length)

    def _of_distance(self, r: Array) -> Any:
        return np.exp(-0.5 * r**2)

    def _of_frequency(self, squared: Array, count: int) -> Any:
        return (2 * math.pi) ** (count / 2) * np.exp(-0.5 * squared)


#: For the usual orders, the polynomial that multiplies `exp(-s)`.
_MATERN: dict[float, Callable[[Any], Any]] = {
    0.5: lambda s: 1,
    1.5: lambda s: 1 + s,
    2.5: lambda s: 1 + s + s * s / 3,
}
_MOST_SMOOTHNESS = 20  # beyond which the Bessel function overflows at small distances


class Matern(Stationary):
    """The Matérn kernel, in `sqrt(2 * nu) * r` at r lengths. `nu` is a number: 0.5 is rough, 2.5 smooth."""

    def __init__(self, nu: float, length: ArrayLike) -> None:
        if not (isinstance(nu, int | float | np.number) and 0 < nu <= _MOST_SMOOTHNESS):
            raise ModelError(
                f"Matern: nu must be a plain number above 0 and up to {_MOST_SMOOTHNESS}, such as 1.5, not "
                f"{nu!r:.60}. ExpQuad is the limit of a large one"
            )
        super().__init__(length=length)
        self.nu, self.name = float(nu), f"Matern({nu:g})"

    def _of_distance(self, r: Array) -> Any:
        nu, s = self.nu, math.sqrt(2 * self.nu) * r
        if nu in _MATERN:
            return _MATERN[nu](s) * np.exp(-s)
        from scipy import special

        apart = np.where(near := s < 1e-12, 1.0, s)
        return np.where(near, 1.0, 2 ** (1 - nu) / math.gamma(nu) * apart**nu * special.kv(nu, apart))

    def _of_frequency(self, squared: Array, count: int) -> Any:
        nu, power = self.nu, self.nu + count / 2
        constant = (2 * math.pi / nu) ** (count / 2) * math.gamma(power) / math.gamma(nu)
        return constant * np.exp(-power * np.log1p(squared / (2 * nu)))


class Periodic(Elementary):
    """`exp(-2 * sin(pi * d / period)**2 / length**2)` at a distance d, multiplied over the columns."""

    def __init__(self, period: ArrayLike, length: ArrayLike) -> None:
        super().__init__(period=period, length=length)

    def of_pairs(self, a: Array, b: Array) -> Any:
        period, length = (self._by_column(role, a.shape[-1]) for role in ("period", "length"))
        sines = (np.sin(np.pi * (a[..., k] - b[..., k]) / period[k]) / length[k] for k in range(a.shape[-1]))
        return np.exp(-2 * sum(x * x for x in sines))


class Linear(Elementary):
    """`x @ z`: a straight line or plane through the origin, with standard normal slopes."""

    def __init__(self) -> None:
        super().__init__()

    def of_pairs(self, a: Array, b: Array) -> Any:
        return np.sum(a * b, -1)


if not TYPE_CHECKING:  # which would then accept any name

    def __getattr__(name):
        raise absent(
            "fm.kernels", name, "one of fm.kernels." + ", ".join(x for x in __all__ if x != "Kernel")
        )
