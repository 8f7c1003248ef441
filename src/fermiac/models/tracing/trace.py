"""The trace of a model: the statements that one run of its function made, in order."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from fermiac.distributions.attributes import traced_parameters
from fermiac.graph import Node, Shape, variables


class Role(Enum):
    LATENT = "latent"
    OBSERVED = "observe"
    TRACKED = "track"
    FACTOR = "factor"
    PRIOR_FACTOR = "prior factor"


@dataclass(frozen=True, eq=False)
class Site:
    """One statement of a model.

    `node` is a variable for a latent, and for an observed variable, where it stands for the missing entries.
    Otherwise it is the value that was tracked, or the log weight.
    """

    name: str
    role: Role
    node: Node
    d: Any = None
    dims: tuple[str | None, ...] = ()
    value: Any = None  # what was observed, with NaN where it is missing
    upper: Any = None
    rows: Any = True  # for part of an observed variable, its mask over the batch of the whole
    weights: Any = None  # how many times each element of the batch counts; None if each does once

    @property
    def variable_name(self) -> str:
        """The name that the user gave. A site for part of a variable, such as its gaps, is "y/..."."""
        return self.name.partition("/")[0]

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def batch_shape(self) -> Shape:
        return self.shape[: len(self.shape) - self.d.event_ndim]

    @property
    def data(self) -> list[Any]:
        """The observed values, with their upper ends and their weights if they have any."""
        return [x for x in (self.value, self.upper, self.weights) if x is not None]

    @functools.cached_property
    def inputs(self) -> list[Node]:
        """The traced values that the statement was given."""
        if self.d is None:
            return [self.node]
        return [x for x in (*traced_parameters(self.d), self.value) if isinstance(x, Node)]


@dataclass
class ModelTrace:
    """The sites of a model, with the labels of its dimensions and the values of `fm.fixed`."""

    coords: dict[str, Any] = field(default_factory=dict)
    fixed: dict[str, Any] = field(default_factory=dict)
    sites: dict[str, Site] = field(default_factory=dict)

    def with_role(self, *roles: Role) -> list[Site]:
        return [site for site in self.sites.values() if site.role in roles]

    def names(self, nodes: Sequence[Node]) -> list[str]:
        """The variables that the nodes depend on."""
        found = set(variables(nodes))
        return [site.name for site in self.with_role(Role.LATENT, Role.OBSERVED) if site.node in found]
