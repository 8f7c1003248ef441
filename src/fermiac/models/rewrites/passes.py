"""The order in which the rewrites are tried."""

from dataclasses import replace

import numpy as np

from fermiac.distributions import ZeroInflated
from fermiac.graph import Array, Node, toposort, variable
from fermiac.graph.ops.views import unbroadcast
from fermiac.models.joint.joint import rewritten
from fermiac.models.joint.terms import add_up, counted, log_term, only_rows
from fermiac.models.rewrites import count_totals, normal_likelihood
from fermiac.models.rewrites.duplicate_rows import merge_duplicate_rows
from fermiac.models.rewrites.nested_effects import fold_nested_effects
from fermiac.models.rewrites.row_graphs import select_rows_early
from fermiac.models.rewrites.unique_rows import FEW_ROWS
from fermiac.models.tracing.trace import Site

_BY_FAMILY = normal_likelihood.FAMILIES | count_totals.FAMILIES


@np.errstate(all="ignore")
def reduced_term(site: Site) -> Node:
    """The same function of the latents as `log_term(site)`, from as few rows as the data allow."""
    site = counted(site)
    if all(node.size < FEW_ROWS for node in toposort([site.node])) or not site.inputs:
        return log_term(site)
    exact = isinstance(site.value, np.ndarray) and site.upper is None
    if exact and isinstance(site.d, ZeroInflated) and (parts := _zeros_apart(site)):
        return add_up(map(reduced_term, parts))
    if exact and type(site.d) in _BY_FAMILY and (flat := _along_one_axis(site)):
        term = _BY_FAMILY[type(site.d)](rewritten(flat, select_rows_early(flat.inputs)))
        if term is not None:
            return term
    term = log_term(site)
    return fold_nested_effects(
        merge_duplicate_rows(normal_likelihood.collapse_sums_of_squares(select_rows_early([term])(term)))
    )


def _zeros_apart(site: Site) -> list[Site]:
    """The zeros and the other outcomes, if there are both, so that no row pays for two formulas."""
    zero = site.value == 0
    sides = (zero, ~zero) if zero.ndim == 1 and zero.any() and not zero.all() else ()
    return [only_rows(site, rows) for rows in sides]


def _along_one_axis(site: Site) -> Site | None:
    """A table of outcomes as a vector, if each traced parameter follows just one of its axes."""
    if len(site.shape) == 1:
        return site
    if any(p.size > 1 and unbroadcast(p).size not in p.shape for p in site.inputs):
        return None

    def flat(p: Array, core: int) -> Array:
        p = unbroadcast(p) if isinstance(p, Node) else p
        if p.size in (1, site.node.size):
            return p.reshape(-1 if p.size > 1 else ())
        return p.reshape(-1)[np.broadcast_to(np.arange(p.size).reshape(p.shape), site.shape).ravel()]

    node = variable((site.node.size,), site.node.kind)
    weights = None if site.weights is None else site.weights.ravel()
    return replace(site, node=node, d=site.d.map_parameters(flat), value=site.value.ravel(), weights=weights)
