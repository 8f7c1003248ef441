"""The base of distributions that are built from others, such as truncations and mixtures."""

from typing import Any

import numpy as np

from fermiac.distributions import attributes
from fermiac.distributions.base import Distribution, ParameterMap, derived
from fermiac.distributions.custom import adopt
from fermiac.distributions.family import Family
from fermiac.distributions.numerics import at_least, where_valid
from fermiac.distributions.transforms import Transform, interval
from fermiac.errors import ModelError
from fermiac.graph import Array, Operand


def nested(d: Distribution, f: ParameterMap, axes: int) -> Distribution:
    """Map the parameters of a part whose last `axes` batch axes are not batch axes of the whole."""
    return d.map_parameters(lambda p, core: f(at_least(p, core + axes), core + axes))


def is_simple(d: Distribution) -> bool:
    """Whether `d` is built in and not built from others, so that its support has no gaps."""
    return isinstance(d, Family) and not isinstance(d, Composite)


def masked_log_density(d: Distribution, x: Array) -> Array:
    """The log density at values that may lie outside the support."""
    return where_valid(d.contains(x), d.log_density(x), -np.inf)


class Composite(Family):
    """A distribution built around another, `d`."""

    d: Any
    _complement_near_one = True
    _inner_axes = 0
    """How many trailing batch axes of `d` this distribution uses up."""

    def _scalar(self, d: Distribution) -> Distribution:
        """`d`, which has to be a distribution of single numbers."""
        d = adopt(d, type(self).__name__)
        if d.event_ndim:
            raise ModelError(f"{type(self).__name__} needs a distribution of single numbers, not {d!r}")
        return d

    def _parts(self) -> list[Distribution]:
        return self.d if isinstance(self.d, list) else [self.d]

    def _inherit(self) -> None:
        self.shape = self._broadcast({"d": self.d.shape, "the other arguments": self.shape})
        self.discrete, self.proper, self.normalised = self.d.discrete, self.d.proper, self.d.normalised
        self.has_atoms = self.d.has_atoms

    def _map_parts(self, f: ParameterMap) -> None:
        if isinstance(self.d, list):
            self.d = [nested(part, f, self._inner_axes - 1) for part in self.d]
        else:
            self.d = nested(self.d, f, self._inner_axes)

    def is_plain(self) -> bool:
        return super().is_plain() and all(part.is_plain() for part in attributes.parts(self))

    def has_atom_at(self, x: Array) -> Array:
        return self._parts()[0].has_atom_at(x)

    def conditions(self) -> list[Array]:
        return [*super().conditions(), *(c for part in self._parts() for c in part.conditions())]

    @derived
    def transform(self) -> Transform:
        if self.has_atoms and not self.discrete:
            raise ModelError(
                f"{type(self).__name__} has point masses beside a density, so it cannot be latent: "
                "observe it, or build it from a continuous and a discrete latent"
            )
        return self._transform()

    def _transform(self) -> Transform:
        return interval(*self.support)

    def _moments(self) -> tuple[Operand, Operand]:
        raise ModelError(f"{type(self).__name__} has no formula for its mean and sd: take them from draws")

    def _arguments(self) -> list[str]:
        own = super()._arguments()
        return [*own, repr(self.d)] if self._inner_axes else [repr(self.d), *own]
