"""The base class: what users call, what models rely on, and defaults that work from `logpdf` alone."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fermiac.distributions import attributes, custom_sample, quadrature, quantiles
from fermiac.distributions.domains import within
from fermiac.distributions.maximum_likelihood import fitting
from fermiac.distributions.numerics import always, broadcast, generator_of, traced, tracing, where_valid
from fermiac.distributions.plotting import plot_density
from fermiac.distributions.transforms import Transform, interval
from fermiac.errors import CallError, ModelError, guided
from fermiac.graph import (
    Array,
    ArrayLike,
    Node,
    Operand,
    Shape,
    as_node,
    asarray,
    depends,
    variable,
    variables,
)
from fermiac.graph.listener import listener
from fermiac.graph.ops.special import log1mexp
from fermiac.graph.special_functions.scipy_backend import with_scipy

ParameterMap: TypeAlias = Callable[[Array, int], Array]
Support: TypeAlias = tuple[Operand, Operand]

if TYPE_CHECKING:
    from functools import cached_property as derived
else:

    class derived:
        """A property that gives way to an instance attribute, so that subclasses may use any name."""

        def __init__(self, function):
            self.func, self.__doc__ = function, function.__doc__

        def __get__(self, instance, owner=None):
            return self if instance is None else self.func(instance)


__all__ = ["Distribution", "ParameterMap", "Support", "derived", "overrides", "result"]


def result(x: Operand) -> Array:
    """A value as users get it: a NumPy scalar in place of an array without axes."""
    return x if isinstance(x, Node) else np.array(x)[()]


def overrides(kind: type, name: str) -> bool:
    """Whether the user's class has its own version of a method or a property."""
    return not getattr(getattr(kind, name), "__module__", "").startswith("fermiac.")


def _restricted_to_support(logpdf: Callable[..., Array]) -> Callable[..., Array]:
    """A user's `logpdf` that takes lists and columns, and is -inf outside the support."""

    @functools.wraps(logpdf)
    def confined(self: "Distribution", x: Array, *args: Any, **options: Any) -> Array:
        if type(self).logpdf is not confined:  # a subclass, whose support may differ, calls its parent
            return logpdf(self, x, *args, **options)
        given, x = x, asarray(x)
        if not traced(x):  # Counts stay integers, as they may index a table.
            whole = self.discrete and np.asarray(given).dtype.kind in "iu" and always(x == x)
            x = (x.astype(int) if whole else x)[()]
        with np.errstate(all="ignore"):
            log_p, (lower, upper) = logpdf(self, x, *args, **options), attributes.bounds(self.support)
            inside = True if self.event_ndim else within(x, lower, upper, self.discrete)
            log_p = log_p if always(inside) else result(np.where(inside | np.isnan(x), log_p, -np.inf))
        listener().on_density(self, x, log_p)
        return log_p

    confined.bare = logpdf  # type: ignore[attr-defined]
    return confined


class Distribution:
    """A probability distribution, or an array of independent ones.

    To write your own, subclass this with `support = (lower, upper)`, `discrete = True` for integers, a
    `logpdf` in NumPy calls and, for simulation, `sample(size, rng=None)`.
    """

    support: Support = (-np.inf, np.inf)
    """The least and the greatest value, infinite where there is none."""
    discrete = False
    event_ndim = 0
    """How many trailing axes make up one value: 1 for a vector, 2 for a matrix."""
    proper = True
    """Whether the total mass is finite."""
    normalised = True
    """Whether the total mass is 1."""
    has_atoms = False
    """Whether single values have a probability of their own, even if `discrete` is false."""

    def __init_subclass__(cls) -> None:
        if isinstance(support := vars(cls).get("support"), tuple | list):
            cls.support = attributes.bounds(support)
        fresh = "logpdf" in vars(cls) or not hasattr(cls.logpdf, "bare")  # its own, or that of a mixin
        if fresh and inspect.isfunction(cls.logpdf) and overrides(cls, "logpdf"):
            cls.logpdf = _restricted_to_support(cls.logpdf)  # type: ignore[method-assign]

    def logpdf(self, x: ArrayLike) -> Array:
        """The log of the density, or of the probability if discrete; -inf outside the support."""
        raise ModelError(f"{type(self).__name__} has no density: give it a method logpdf(self, x)")

    @np.errstate(all="ignore")
    def pdf(self, x: ArrayLike) -> Array:
        """The density, or the probability if discrete."""
        return np.exp(self.logpdf(x))

    def cdf(self, x: ArrayLike) -> Array:
        """The probability of a value of at most `x`."""
        return np.exp(self.logcdf(x))

    @np.errstate(all="ignore")
    def logcdf(self, x: ArrayLike) -> Array:
        """The log of the probability of a value of at most `x`."""
        if overrides(type(self), "cdf"):
            return np.log(self.cdf(x))
        if overrides(type(self), "logsf"):
            return log1mexp(self.logsf(x))
        return result(quadrature.log_tail(self, x, above=False))

    @np.errstate(all="ignore")
    def logsf(self, x: ArrayLike) -> Array:
        """The log of the probability of a value above `x`."""
        if overrides(type(self), "cdf") or overrides(type(self), "logcdf"):
            return log1mexp(self.logcdf(x))
        return result(quadrature.log_tail(self, x, above=True))

    def ppf(self, q: ArrayLike) -> Array:
        """The quantile: the least value whose cdf reaches `q`. NaN unless `q` is between 0 and 1."""
        if traced(q := asarray(q)) or not type(self).is_plain(self):
            raise attributes.untraceable(self, "ppf")
        return with_scipy(True, self._quantiles, q[()])

    def _quantiles(self, q: Array) -> Array:
        """By `_ppf`, or by a search where that gives NaN or the level is so small that SciPy overflows."""
        (lower, upper), usual = attributes.bounds(self.support), (q > 1e-50) & (q < 1)
        levels = q * (1 - 2.0**-53) if self.discrete else q  # a step of the cdf may have been rounded up
        found = np.minimum(np.maximum(self._ppf(where_valid(usual, levels, 0.5)), lower), upper)
        x = result(broadcast(found, attributes.probed_shape(self)))
        if always(sure := usual & (x == x)):
            return x
        x = attributes.recompute_where(x, (q > 0) & (q < 1) & ~sure, quantiles.invert_cdf, self, levels)
        return result(np.select([q == 0, q == 1, (q > 0) & (q < 1)], [lower, upper, x], np.nan))

    def _ppf(self, q: Array) -> Array:
        return quantiles.invert_cdf(self, q)

    @guided
    def sample(
        self, size: int | Shape | None = None, rng: Any = None, *, length: int | None = None
    ) -> NDArray[Any]:
        """Independent draws, of shape `(size, *self.shape)`. A series of open length needs a `length`."""
        leading = () if size is None else (size,) if type(size) is int else np.atleast_1d(size).tolist()
        if not all(isinstance(n, int) and n >= 0 for n in leading):
            raise ModelError(f"size must be a whole number or a tuple of them, not {size!r}")
        stated = self.event_ndim and length == self.shape[-self.event_ndim]
        if (-1 in self.shape) != (length is not None) and not stated:
            rule = "has no length of its own: pass length=" if length is None else "does not take length="
            raise ModelError(f"{type(self).__name__}.sample {rule}")
        d = self if length is None else self.for_shape((length, *self.shape[len(self.batch_shape) + 1 :]))
        own = d.shape if length is None else (length if n == -1 else n for n in d.shape)
        return np.array(d.draw((*leading, *own), generator_of(rng)))[()]

    @classmethod
    def fit(cls, values: Any, **known: ArrayLike) -> Self:
        """The maximum likelihood estimate from a sample, with any parameters given by name held fixed."""
        fitted: Self = fitting.maximum_likelihood(cls, values, known)
        return fitted

    @derived
    def mean(self) -> Array:
        """The expected value; NaN where there is none."""
        return result(quadrature.moments(self)[0])

    @derived
    def sd(self) -> Array:
        """The standard deviation of each element."""
        return result(quadrature.moments(self)[1])

    def plot(self, ax: Any = None) -> Any:
        """Draw the density on Matplotlib axes (new ones by default) and return them."""
        return plot_density(self, ax)

    def _no_maths(self, *args: Any, **options: Any) -> NoReturn:
        raise CallError(
            f"{type(self).__name__} is a distribution, not a number: "
            'declare an unknown with x = fm.latent("x", d), and calculate with x'
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _no_maths
    __pow__ = __matmul__ = __rmatmul__ = __neg__ = __array_ufunc__ = _no_maths

    # What a model needs.

    @derived
    def shape(self) -> Shape:
        """The shape of one draw: the batch axes, then those of one value, with -1 for an open length."""
        return attributes.probed_shape(self)

    @derived
    def batch_shape(self) -> Shape:
        """The shape without the axes of one vector or matrix."""
        return self.shape[: len(self.shape) - self.event_ndim]

    @derived
    def transform(self) -> Transform:
        """The map from unbounded coordinates onto the support."""
        return interval(*attributes.bounds(self.support))

    def for_shape(self, shape: Shape) -> Self:
        """This distribution for values of this shape, by which a series finds its axes of time."""
        return self

    def log_density(self, x: Array) -> Array:
        """`logpdf` for valid parameters and `x` in the support. The caller silences NumPy's warnings."""
        name, logpdf = type(self).__name__, getattr(type(self).logpdf, "bare", type(self).logpdf)
        log_p = logpdf(self, x)
        if np.size(log_p) < np.size(x) and not self.event_ndim:
            probe = variable(np.shape(x))
            if depends(logpdf(self, probe), probe):
                raise ModelError(f"{name}.logpdf must give one value per element: drop its sum")
        if traced(log_p) and set(variables([as_node(log_p)])) - set(
            variables([as_node(x), *attributes.traced_parameters(self)])
        ):
            raise ModelError(
                f"{name}.logpdf reads a latent that is not among its attributes: "
                "pass it to __init__ and keep it there, as in self.rate = rate"
            )
        return log_p

    def contains(self, x: Array) -> Array:
        """Whether `x` is in the support, for each batch element."""
        return broadcast(within(x, *attributes.bounds(self.support), self.discrete), np.shape(x))

    def has_atom_at(self, x: Array) -> Array:
        """Whether `logpdf` at each element of a plain `x` is a probability, as opposed to a density."""
        return np.full(np.shape(x), self.discrete)

    def is_plain(self) -> bool:
        """Whether no parameter depends on a latent."""
        return not attributes.traced_parameters(self)

    def conditions(self) -> list[Array]:
        """Traced booleans that all hold where the traced parameters are valid."""
        return [c for part in attributes.parts(self) for c in part.conditions()]

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        """Independent draws that fill `shape`, to which the parameters broadcast."""
        if tracing(rng):  # a user's `sample` would run once for all draws
            raise attributes.untraceable(self, "sample")
        if not overrides(type(self), "sample"):
            name = type(self).__name__
            raise ModelError(f"{name} cannot be simulated: give it a method sample(self, size, rng=None)")
        return custom_sample.draw(self, shape, rng)

    def map_parameters(self, f: ParameterMap) -> Self:
        """A copy with each array parameter `p`, nested ones too, replaced by `f(p, core_ndim)`.

        `core_ndim` counts the trailing axes of `p` that are not batch axes of this distribution.
        """
        copy: Self = attributes.map_attributes(self, f)
        return copy

    def standard(self) -> "Distribution | None":
        """The member of a location-scale family with location 0 and scale 1; None for other families."""
        return None
