"""Finds the standard latents z of a model that its author has non-centred, as `mu + sigma * z`."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fermiac.distributions.numerics import traced
from fermiac.graph import Node, Shape, toposort, variables
from fermiac.graph.op import Op
from fermiac.graph.ops.elementwise import ADD, MULTIPLY
from fermiac.graph.ops.structure import GATHER
from fermiac.graph.ops.views import broadcasts
from fermiac.models.joint.joint import Joint
from fermiac.models.tracing.trace import Site


class LocationAndScale(NamedTuple):
    mu: Any
    sigma: Node


def standard_latents(joint: Joint) -> dict[Site, LocationAndScale]:
    """The standard latents that a model uses only as `mu + sigma * z`, with mu and sigma from other latents.

    Only latents without parents may enter mu and sigma, so they can all be placed before z is.
    """
    orphans = [site for site in joint.unknowns if not site.inputs]
    candidates = [site for site in orphans if site.node.size > 1 and is_standard(site.d)]
    if not candidates or len(orphans) < 2:
        return {}
    users: Mapping[Node, list[Node]] = defaultdict(list)
    for node in toposort([x for site in (*joint.unknowns, *joint.terms) for x in site.inputs]):
        for arg in node.args:
            users[arg].append(node)
    free = {site.node for site in orphans if site not in candidates and not site.d.discrete}

    def use(node: Node, operation: Op) -> Node | None:
        """The node's one use, if it is by this operation."""
        return users[node][0] if len(users[node]) == 1 and users[node][0].op is operation else None

    def partner(node: Node, operation: Op, shape: Shape) -> Node | None:
        """The other operand of that use, if it fits the shape and comes from free latents."""
        if (user := use(node, operation)) is None:
            return None
        (other,) = [arg for arg in user.args if arg is not node]
        return other if broadcasts(other.shape, shape) and free.issuperset(variables([other])) else None

    found = {}
    for site in candidates:
        # One number for all elements may as well be applied after indexing, as in `sigma * z[group]`.
        picked = use(site.node, GATHER)
        z, shape = (site.node, site.shape) if picked is None else (picked, ())
        if (sigma := partner(z, MULTIPLY, shape)) is not None and variables([sigma]):
            mu = partner(users[z][0], ADD, shape)
            found[site] = LocationAndScale(0 if mu is None else mu, sigma)
    return found


def is_standard(d: Any) -> bool:
    if d.event_ndim or d.standard() is None or d.support[0] > -np.inf:
        return False
    return not traced(d.mu, d.sigma) and bool(np.all(d.mu == 0) and np.all(d.sigma == 1))
