"""The plain map from the sampler's unconstrained coordinates to a latent, which the others extend."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from fermiac.distributions.transforms import Transform
from fermiac.graph import Array, Node, Operand, Shape, as_node, variable
from fermiac.models.batch import Batch
from fermiac.models.joint.terms import add_up, barrier, scored
from fermiac.models.tracing.trace import Site


def free_array(shape: Shape) -> tuple[Node, Array]:
    """A variable and a view of it with this shape. Its longest axis is last, as vector loops like it."""
    stored = variable(tuple(sorted(shape)))
    return stored, np.transpose(stored, np.argsort(_axis_order(shape))) if len(shape) > 1 else stored


def as_stored(x: Array, ndim: int) -> Array:
    """The inverse of that view, on the last `ndim` axes."""
    lead = x.ndim - ndim
    return (
        np.transpose(x, [*range(lead), *(lead + i for i in _axis_order(x.shape[lead:]))]) if ndim > 1 else x
    )


def _axis_order(shape: Shape) -> list[int]:
    return sorted(range(len(shape)), key=shape.__getitem__)


class Coordinates:
    """An unknown as the image of unbounded coordinates under its distribution's transform.

    The site's parameters, and so all nodes here, are in terms of the coordinates of earlier unknowns.
    """

    settings: Mapping[Node, float] = MappingProxyType({})  # variables, and what they start as
    independent: bool  # whether the map from coordinates to values is fixed
    free: Node
    value: Node
    log_jacobian: Operand
    log_prior: Node  # of the coordinates, so with the Jacobian

    def __init__(self, site: Site, transform: Transform | None = None) -> None:
        self.site, self.transform = site, transform or site.d.transform
        self.independent = not site.inputs
        self.free, u = free_array(self.transform.free_shape(site.shape))
        value, self.log_jacobian = self.transform.forward(u)
        self.value = as_node(value)
        self.log_prior = add_up([scored(site, self.value), self.log_jacobian, barrier(site.d.conditions())])

    def inverse(self, x: Array) -> Array:
        """The coordinates of a value."""
        return as_stored(self.transform.inverse(x), self.free.ndim)

    def refit(self, batch: Batch, slopes: Mapping[Node, Any]) -> list[Any]:
        """New `settings`, from warm-up draws and the density's slope in each coordinate."""
        return []


class DiscreteCoordinates(Coordinates):
    """A discrete unknown is its own coordinate."""

    def __init__(self, site: Site) -> None:
        self.site, self.log_jacobian, self.independent = site, 0.0, True
        self.free = self.value = variable(site.shape, "int")
        conditions = [*site.d.conditions(), site.d.contains(self.value)]
        self.log_prior = add_up([scored(site, self.value), barrier(conditions)])

    def inverse(self, x: Array) -> Array:
        return np.where(np.floor(x) == x, x, np.nan)
