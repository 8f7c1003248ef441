"""Random walks that are written as `np.cumsum(sigma * z)`. Their block is sparse only in the running sums."""

from collections.abc import Sequence

import numpy as np

from fermiac.distributions import Normal
from fermiac.graph import Array, Node, as_node, depends, toposort, variable
from fermiac.graph.ops.elementwise import MULTIPLY
from fermiac.graph.ops.recurrence import LINEAR
from fermiac.graph.rewriter import Rewriter
from fermiac.graph.traverse import constant
from fermiac.models.tracing.trace import Site


def running_sums(sites: Sequence[Site], roots: Sequence[Node]) -> tuple[dict[Site, Node], Rewriter]:
    """A variable for the running sum of each site that is accumulated, and a rewriter into those."""
    steps = {site.node: site for site in sites if type(site.d) is Normal and _equals(site.d.mu, 0)}
    found, rewrite = dict[Site, Node](), Rewriter()
    for node in toposort(roots):
        if node.op is not LINEAR or node.param or not (_equals(node.args[0], 1) and _equals(node.args[2], 0)):
            continue
        terms = node.args[1]
        for z, scale in (terms.args, terms.args[::-1]) if terms.op is MULTIPLY else [(terms, as_node(1.0))]:
            if z in steps and not scale.ndim and not depends(scale, steps):
                history = as_node(np.append(0.0, found.setdefault(steps[z], variable(z.shape))))
                rewrite[z], rewrite[node] = as_node(np.diff(history)), scale * history
    return found, rewrite


def _equals(x: Array | float, number: float) -> bool:
    return (value := constant(as_node(x))) is not None and bool(np.all(value == number))
