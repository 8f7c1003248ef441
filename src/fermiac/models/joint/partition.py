"""An observed variable with missing entries, partitioned into likelihood terms and latents."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fermiac.distributions.attributes import select
from fermiac.graph import Array, Shape, as_node, variable
from fermiac.graph.node import data
from fermiac.graph.ops.structure import scatter
from fermiac.graph.selection import narrowed
from fermiac.models.tracing.trace import Role, Site


def at_rows(d: Any, shape: Shape, rows: Any) -> Any:
    """The distributions where a mask over a batch of this shape is true, along one axis."""
    if len(shape) > 1:
        return select(d, shape, rows.nonzero())
    return d.map_parameters(lambda p, core: narrowed(p, np.flatnonzero(rows), -1 - core))


@dataclass
class Partition:
    site: Site
    #: Observations without gaps.
    terms: list[Site] = field(default_factory=list)
    #: Latents, each with its distribution given what was seen and the gaps before it.
    gaps: list[Site] = field(default_factory=list)
    #: Each gap's index into the variable.
    entries: dict[str, Any] = field(default_factory=dict)

    def add_term(self, d: Any, value: Array, upper: Array | None = None, rows: Any = True) -> None:
        node, weights = variable(value.shape), self.site.weights
        if weights is not None:
            weights = weights[rows].reshape(value.shape[: value.ndim - d.event_ndim])
        self.terms.append(Site(self.site.name, Role.OBSERVED, node, d, (), value, upper, rows, weights))

    def add_rows(self, value: Array, rows: Any) -> None:
        """A term for these rows of a value."""
        d = self.site.d if rows.all() else at_rows(self.site.d, rows.shape, rows)
        self.add_term(d, value if rows.all() else value[rows], rows=rows)

    def add_gap(self, d: Any, index: Any) -> None:
        name = f"{self.site.name}/missing{len(self.gaps)}"
        self.gaps.append(
            Site(name, Role.LATENT, variable(self.site.value[index].shape, self.site.node.kind), d)
        )
        self.entries[name] = index

    def filled(self) -> Array:
        """The variable, with the gaps so far in their places and 0 in any others."""
        site, nodes = self.site, [gap.node for gap in self.gaps]
        known: Array = np.where(np.isnan(site.value), 0, site.value)
        known = known.astype(int) if site.d.discrete and site.upper is None else known
        if not nodes:
            return known
        if self.entries[self.gaps[-1].name] is ...:
            return nodes[-1]
        source = as_node(np.concatenate([node.ravel() for node in nodes]))
        flat = np.arange(site.node.size).reshape(site.shape)
        places = np.concatenate([flat[index].ravel() for index in self.entries.values()])
        if not site.d.discrete:  # a scatter visits only the gaps, but does not keep whole numbers whole
            indices = [data(index, "index") for index in np.unravel_index(places, site.shape)]
            return known + scatter(source, indices, site.shape)
        position = np.full(site.shape, -1)
        position.flat[places] = np.arange(len(places))
        return np.where(position >= 0, source[np.maximum(position, 0)], known)
