"""The log likelihood of each observation at each draw."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.distributions.numerics import last_axes
from fermiac.errors import ModelError
from fermiac.graph import Array, Node, as_node, toposort
from fermiac.graph.selection import narrowed
from fermiac.models.batch import Batch, count_of, operations
from fermiac.models.definition import Model
from fermiac.models.joint.joint import Joint
from fermiac.models.joint.terms import censored_parts, scored
from fermiac.models.marginalisation.left_out import summed_pointwise
from fermiac.models.tracing.trace import Role, Site
from fermiac.runtime.cores import available_cores, blocks_of
from fermiac.target import Values

_BLOCK = 1 << 23  # values
_MOST_REPEATS = 8  # of the work that all blocks have in common


def observed_sites(model: Model) -> dict[str, Site]:
    """The observed variables that have any data."""
    return {
        site.name: site for site in model.trace.with_role(Role.OBSERVED) if not np.isnan(site.value).all()
    }


def observed_site(model: Model, name: str | None) -> Site:
    """The observed variable of this name, or the only one."""
    sites = observed_sites(model)
    if not sites:
        raise ModelError("the model has no data to leave out: declare them with fm.observe, not fm.factor")
    if name is None and len(sites) == 1:
        (name,) = sites
    if name not in sites:
        raise ModelError(f"choose an observed variable with name=, from {', '.join(sites)}; got {name!r}")
    return sites[name]


def present(site: Site) -> Any:
    """Whether anything was seen of each observation: of each number, or of each vector or series."""
    return ~np.isnan(site.value).all(last_axes(site.d.event_ndim))


def unknown_values(joint: Joint, draws: Mapping[str, Any]) -> Values:
    """Draws of each unknown of a joint, with those of gaps taken from their variables."""
    return {
        site.name: draws[site.variable_name][:, *np.index_exp[joint.entries.get(site.name, ...)]]
        for site in joint.unknowns
        if site.variable_name in draws
    }


def log_likelihood(model: Model, draws: Mapping[str, Any], site: Site) -> Any:
    """A row for each draw and a column for each observation that is present, with labels summed out."""
    return _at_draws(model.joint, draws, _pointwise(model.joint, site))


def log_likelihood_blocks(model: Model, draws: Mapping[str, Any], site: Site) -> Iterator[Any]:
    """The same, some columns at a time. Where each block must work out all columns, there are few blocks."""
    node = _pointwise(model.joint, site)
    step = _BLOCK // count_of(draws)
    if node.size > step:
        whole, least = (operations(toposort([x])) for x in (node, narrowed(node, np.arange(2), -1)))
        step = max(step, node.size * least // (_MOST_REPEATS * whole + 1))
    for block in blocks_of(node.size, step):
        part = narrowed(node, np.arange(block.start, block.stop), -1) if node.size > step else node
        yield _at_draws(model.joint, draws, part)


@np.errstate(all="ignore")
def _pointwise(joint: Joint, site: Site) -> Node:
    terms = [term for term in joint.terms if term.name == site.name]
    parts = [summed_pointwise(joint, term, _points(term)).ravel() for term in terms]
    return _interleaved(parts, [term.rows for term in terms]) if len(terms) > 1 else as_node(parts[0])


def _at_draws(joint: Joint, draws: Mapping[str, Any], node: Node) -> Any:
    values = unknown_values(joint, draws)
    known = {site.node: values[site.name] for site in joint.unknowns if site.name in values}
    return Batch(count_of(draws), known, cores=available_cores()).results({"points": node})["points"]


def _points(term: Site) -> Node:
    if term.upper is None:
        return as_node(scored(term, term.value))
    rows, parts = zip(*censored_parts(term), strict=True)
    return as_node(_interleaved(parts, rows).reshape(term.shape))


def _interleaved(parts: Sequence[Array], masks: Sequence[Any]) -> Node:
    """Vectors for the rows of each mask, as one in the order of the rows."""
    order = np.argsort(np.concatenate([np.flatnonzero(mask) for mask in masks]))
    return as_node(np.concatenate(parts)[order])
