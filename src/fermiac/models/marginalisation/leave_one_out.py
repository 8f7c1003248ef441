"""Each observation's log likelihood with its own label summed out, for leave-one-out estimates."""

from typing import Any

import numpy as np

from fermiac.graph import Array, Node, as_node, depends
from fermiac.math import logsumexp
from fermiac.models.joint.joint import Joint
from fermiac.models.marginalisation.dependence import NOBODY, owners
from fermiac.models.marginalisation.enumeration import at_each, collect, largest, possible
from fermiac.models.marginalisation.value_ranges import choices_of, size_limit
from fermiac.models.marginalisation.variable_elimination import involved, opened_terms
from fermiac.models.tracing.trace import Site


@np.errstate(all="ignore")
def summed_pointwise(joint: Joint, site: Site, pointwise: Node) -> Node:
    """The log likelihood of each point of a term given all other data, with its row's label summed out.

    `pointwise` is that given the labels. It is returned as it is if they do not belong to rows or groups.
    """
    for label, values in choices_of(joint).items():
        z = label.node
        if z.size == 1 or not depends(pointwise, z):
            continue
        others = [term for s in involved(joint, [label]) if s is not site for term in opened_terms(s)]
        others += [as_node(np.where(condition, 0, -np.inf)) for condition in site.d.conditions()]
        inside = site.d.contains(site.value) if site.upper is None else True
        terms = [as_node(np.where(inside, pointwise, -np.inf)), *(x for x in others if depends(x, z))]
        found = owners(terms, {z: np.arange(z.size).reshape(z.shape)})
        if found is not None and len(values) * largest(terms, z) <= size_limit(joint):
            return _left_out([possible(case) for case in at_each(z, values, terms)], found, z, pointwise)
    return pointwise


def _left_out(cases: list[Node], found: list[Any], z: Node, given: Node) -> Node:
    """Impossible terms are counted apart, so that one can be taken out of its label's total again."""
    index = np.unravel_index(np.maximum(found[0], 0), z.shape)

    def of_others(parts: list[Array]) -> Array:
        owned = zip(map(as_node, parts), found, strict=True)
        total: Array = sum((collect(part, owner, z.shape) for part, owner in owned), as_node(0))
        return total[index] - parts[0]

    finite = of_others([np.where(case > -np.inf, case, 0) for case in cases])
    weights = np.where(of_others([np.where(case > -np.inf, 0, 1) for case in cases]) > 0, -np.inf, finite)
    summed = logsumexp(weights + cases[0], -1) - logsumexp(weights, -1)
    return as_node(np.where(found[0] == NOBODY, given, summed))
