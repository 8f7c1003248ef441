"""Wraps a user's own distribution, whose attributes may clash with those of `Distribution`."""

from typing import Any

from fermiac.distributions import attributes
from fermiac.distributions.base import Distribution
from fermiac.distributions.family import Family
from fermiac.errors import ModelError
from fermiac.graph import Array, ArrayLike, Shape

_PROTOCOL = frozenset(name for name in vars(Distribution) if name[0] != "_") - {"support", "discrete"}


class CustomAdapter(Distribution):
    """A distribution seen only through its support, its densities and its draws."""

    def __init__(self, own: Distribution) -> None:
        self.own, self.support, self.discrete = own, attributes.bounds(own.support), own.discrete

    def logpdf(self, x: ArrayLike) -> Array:
        return self.own.logpdf(x)

    def log_density(self, x: Array) -> Array:
        return Distribution.log_density(self.own, x)

    def logcdf(self, x: ArrayLike) -> Array:
        return type(self.own).logcdf(self.own, x)

    def logsf(self, x: ArrayLike) -> Array:
        return type(self.own).logsf(self.own, x)

    def draw(self, shape: Shape, rng: Any) -> Array:
        return Distribution.draw(self.own, shape, rng)

    def __repr__(self) -> str:
        return repr(self.own)


def adopt(d: Any, user: str) -> Distribution:
    """`d`, in a form whose attributes all mean what `Distribution` says. `user` names the caller in errors.

    A subclass may keep a parameter in `self.shape`, leave a bound as None, or give a built-in distribution a
    new `logpdf`.
    """
    if not isinstance(d, Distribution):
        raise ModelError(f"{user} needs a distribution, such as fm.Normal(0, 1), but got {d!r:.60}")
    if isinstance(d, Family):
        plain = type(d).logpdf is Family.logpdf
    else:
        plain = _PROTOCOL.isdisjoint(vars(d)) and all(end is not None for end in d.support)
    return d if plain else CustomAdapter(d)
