"""Says which part of a density is not finite at a point, and why."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.graph import Node, as_node, evaluate, gradient, toposort
from fermiac.graph.traverse import dependents
from fermiac.models.reparameterisation.coordinates import Coordinates
from fermiac.models.tracing.observations import place
from fermiac.models.tracing.trace import Role, Site

_TINY, _HUGE = 1e-300, 1e14


def explanation(
    unknowns: Sequence[Coordinates],
    terms: Sequence[tuple[Site, Node]],
    given: Mapping[Node, Any],
    wrt: Sequence[Node],
) -> str:
    """A phrase for the first fault: in a coordinate, in a term, or in its gradient with respect to `wrt`."""
    for c in unknowns:
        if not np.isfinite(given[c.free]).all():
            return f"{c.site.name} is not strictly inside the support of its {type(c.site.d).__name__}"
    parts = [(f"the prior of {c.site.name}", c.site, c.log_prior) for c in unknowns]
    parts += [(_describe(site), site, term) for site, term in terms]
    values = evaluate([term for _, _, term in parts], given)
    for (what, site, _), value in zip(parts, values, strict=True):
        if not np.isfinite(value):
            return f"{what} is {value}{_cause(site, given)}"
    for what, _, term in parts:
        if not all(np.isfinite(x).all() for x in evaluate(gradient(term, wrt), given)):
            return f"the gradient of {what} is not finite"
    return "the sum of the terms, or of their gradients, overflows"


def has_extremes(outputs: Sequence[Node], given: Mapping[Node, Any]) -> bool:
    """Whether a step from the `given` values to the outputs nearly underflows, or rounds to whole numbers."""
    steps = [node for node in dependents(toposort(outputs), given) if node.kind == "real"]
    sizes = (np.abs(x) for x in evaluate(steps, given) if not isinstance(x, tuple | list))  # items follow
    return any(np.any(((size > 0) & (size < _TINY)) | ((size > _HUGE) & (size < np.inf))) for size in sizes)


def _describe(site: Site) -> str:
    return f"the log likelihood of {site.name}" if site.role is Role.OBSERVED else f"the term {site.name}"


@np.errstate(all="ignore")
def _cause(site: Site, given: Mapping[Node, Any]) -> str:
    """The invalid parameter of a site, or else the observation that has no finite density."""
    if site.d is None:
        return ""
    try:
        d = site.d.map_parameters(lambda p, _: evaluate([as_node(p)], given)[0])
    except ModelError as error:
        return f" ({error})"
    if not isinstance(site.value, np.ndarray) or site.upper is not None:
        return ""
    if not (wrong := ~np.isfinite(np.broadcast_to(d.logpdf(site.value), site.batch_shape))).any():
        return ""
    value = np.array2string(site.value[wrong][0], threshold=12, formatter={"all": "{:g}".format})
    if site.rows is not True:
        wrong, part = np.zeros(site.rows.shape, bool), wrong
        wrong[site.rows] = part.ravel()
    return f" (it holds {value}{place(wrong)}, where {type(d).__name__} has no finite log density)"
