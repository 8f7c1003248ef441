"""Smooth walls in place of the usual transforms, which bend a narrow ridge even far from any bound."""

import numpy as np

from fermiac.distributions import Normal
from fermiac.distributions.transforms import Identity, Increasing, Transform, totals_by
from fermiac.graph import Array, Node, as_node, variable
from fermiac.graph.ops.elementwise import softplus
from fermiac.graph.ops.special import log1mexp
from fermiac.models.tracing.trace import Site

#: Of a wall, in standard deviations. A thinner one needs shorter steps, and a thicker one bends the block.
THICKNESS = 0.05
_TIGHT = 1e-3  # the spread of a sum that is to be 0, beside that of an element
_GAP = 0.25  # between the logs of two ordered spreads, below which the wall between them is felt


def walled(transform: Transform) -> Transform:
    """The transform for a parameter: its own, unless that keeps some spreads in order."""
    ordered = type(transform) is Increasing and not isinstance(transform.outer, Identity)
    return _Ordered(transform.outer) if ordered else transform  # type: ignore[attr-defined]


class _Ordered(Increasing):
    """Each coordinate is its own element, but for a wall at the one before."""

    def forward(self, u: Array) -> tuple[Array, Array]:
        elements, log_slopes = [u[..., 0]], [0 * u[..., 0]]
        for i in range(1, u.shape[-1]):
            above = (u[..., i] - elements[-1]) / _GAP
            elements.append(elements[-1] + _GAP * softplus(above))
            log_slopes.append(-softplus(-above))
        x, log_jacobian = self.outer.forward(np.stack(elements, -1))
        return x, log_jacobian + np.stack(log_slopes, -1)

    def inverse(self, x: Array) -> Array:
        z = self.outer.inverse(x)
        return np.concatenate([z[..., :1], z[..., 1:] + _GAP * log1mexp(-np.diff(z) / _GAP)], -1)


class ZeroSums:
    """Takes its mean from each part of a field that sums to 0. The means are spare, and get a tight prior."""

    def __init__(self, site: Site) -> None:
        parts = site.d.transform.parts
        self._parts = np.zeros(site.node.size, int) if parts is None else parts
        self._sizes, self._spare = np.bincount(self._parts), Normal(0, _TIGHT * site.d.sigma)

    def forward(self, x: Node) -> tuple[Node, Array]:
        """The value, and the log density of what is spare."""
        sizes, totals = self._sizes, totals_by(self._parts, len(self._sizes), x)
        spare = self._spare.log_density((totals / np.sqrt(sizes))[np.flatnonzero(sizes > 1)])
        return as_node(x - (totals * ((sizes > 1) / sizes))[self._parts]), np.sum(spare)


class Walls:
    """Maps the real line into a site's bounds, and leaves alone what is some widths inside them.

    With a `width` of 0 it is the identity.
    """

    def __init__(self, site: Site) -> None:
        self._lower, self._upper = site.d.support
        self.width = variable(site.shape)
        self._width = np.where(self.width > 0, self.width, 1.0)

    def forward(self, x: Node) -> tuple[Node, Array]:
        """The value, and the log of its slope."""
        above, beyond = (x - self._lower) / self._width, (x - self._upper) / self._width
        value = self._lower + self._width * (softplus(above) - softplus(beyond))
        log_slope = log1mexp((self._lower - self._upper) / self._width) - softplus(-above) - softplus(beyond)
        value = np.clip(value, self._lower, self._upper)  # against rounding
        return as_node(np.where(self.width > 0, value, x)), np.where(self.width > 0, log_slope, 0)

    def inverse(self, value: Node) -> Node:
        above, beyond = (value - self._lower) / self.width, (value - self._upper) / self.width
        return as_node(value + self.width * (log1mexp(-above) - log1mexp(beyond)))
