"""Latents that the model has written in the non-centred form, `mu + sigma * z`."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fermiac.graph import Array, Node, toposort, variables
from fermiac.modeling.observations import broadcasts
from fermiac.modeling.story import Site


class Placement(NamedTuple):
    mu: Array
    sigma: Node


def placements(unknowns: Sequence[Site], roots: Sequence[Node]) -> dict[Site, Placement]:
    """The standard latents that a model uses only as `mu + sigma * z`, with mu and sigma from other latents.

    Only latents without parents may enter mu and sigma, so they can all be placed before z is.
    """
    orphans = [site for site in unknowns if not site.inputs]
    candidates = [site for site in orphans if site.node.size > 1 and _is_standard(site.d)]
    if not candidates or len(orphans) < 2:
        return {}
    users: Mapping[Node, list[Node]] = defaultdict(list)
    for node in toposort(roots):
        for arg in node.args:
            users[arg].append(node)
    free = {site.node for site in orphans if site not in candidates and not site.d.discrete}

    def partner(node: Node, operation: str) -> Node | None:
        """The other operand, if the node's one use is this operation with a value from free latents."""
        if len(users[node]) != 1 or users[node][0].op.name != operation:
            return None
        (other,) = [arg for arg in users[node][0].args if arg is not node]
        return other if broadcasts(other.shape, node.shape) and free.issuperset(variables([other])) else None

    found = {}
    for site in candidates:
        if (sigma := partner(site.node, "multiply")) is not None and variables([sigma]):
            mu = partner(users[site.node][0], "add")
            found[site] = Placement(0 if mu is None else mu, sigma)
    return found


def _is_standard(d: Any) -> bool:
    if d.event_ndim or d.standard() is None or d.support[0] > -np.inf:
        return False
    return bool(np.all(d.mu == 0) and np.all(d.sigma == 1))
