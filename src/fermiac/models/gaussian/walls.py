"""Smooth walls for an element of the block whose prior is uniform between bounds."""

import numpy as np

from fermiac.graph import Array, Node, as_node, variable
from fermiac.graph.ops.elementwise import softplus
from fermiac.graph.ops.special import log1mexp
from fermiac.models.tracing.trace import Site

#: Of a wall, in standard deviations. A thinner one needs shorter steps, and a thicker one bends the block.
THICKNESS = 0.05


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
