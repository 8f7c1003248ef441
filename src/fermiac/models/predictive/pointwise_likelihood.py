"""The log likelihood of each observation at each draw."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fermiac.distributions.numerics import last_axes
from fermiac.errors import ModelError
from fermiac.graph import Array, Node, as_node, evaluate
from fermiac.graph.node import is_constant
from fermiac.models.batch import Batch, count_of
from fermiac.models.definition import Model
from fermiac.models.joint.joint import Joint
from fermiac.models.joint.terms import censored_parts, scored
from fermiac.models.marginalisation.leave_one_out import summed_pointwise
from fermiac.models.predictive.factor_rows import FactorError, factor_rows
from fermiac.models.tracing.trace import Role, Site
from fermiac.runtime.parallel import available_cores
from fermiac.target import Values


@dataclass(frozen=True, eq=False)
class Pointwise:
    """The log likelihood of each observation that cross-validation can leave out."""

    name: str
    joint: Joint
    #: A vector with an entry for each observation that is present.
    node: Node
    #: Which observations are present, in the shape of the data.
    present: Any
    #: The observed variable, whose entries come first. None if all rows are those of factors.
    site: Site | None

    def at(self, draws: Mapping[str, Any]) -> Any:
        """A row for each draw and a column for each observation."""
        return batch_of(self.joint, draws).results({"points": self.node})["points"]

    def blocks(self, draws: Mapping[str, Any]) -> Iterator[Any]:
        """The same, some columns at a time."""
        return batch_of(self.joint, draws).columns(self.node)


def observed_sites(model: Model) -> dict[str, Site]:
    """The observed variables that have any data."""
    return {
        site.name: site for site in model.trace.with_role(Role.OBSERVED) if not np.isnan(site.value).all()
    }


def pointwise(model: Model, name: str | None, sum_out_labels: bool = True) -> Pointwise:
    """The observed variable of this name, or the only one, together with any factors of the likelihood."""
    sites, factors = observed_sites(model), _factors(model)
    if not (names := [*sites, *(factor.name for factor in factors)]):
        raise ModelError("the model has no data to leave out: declare them with fm.observe")
    if factors and len(sites) > 1:
        raise FactorError(
            f"the factor {factors[0].name} could belong to the likelihood of any of {', '.join(sites)}, so "
            "none can be scored: declare its data with fm.observe, or pass prior=True if it is a prior"
        )
    if name not in names and (name is not None or len(sites) > 1):
        raise ModelError(f"choose an observed variable with name=, from {', '.join(names)}; got {name!r}")
    if factors:
        return _with_factors(model.joint, sites.get(names[0]), factors)
    site = sites[name or names[0]]
    return Pointwise(
        site.name, model.joint, _observed(model.joint, site, sum_out_labels), present(site), site
    )


def all_pointwise(model: Model) -> list[Pointwise]:
    """The whole likelihood, in a part for each observed variable."""
    return [pointwise(model, name) for name in ([None] if _factors(model) else observed_sites(model))]


def _factors(model: Model) -> list[Site]:
    """Those of the likelihood, but for any that had no rows and so add nothing."""
    return [
        term
        for term in model.joint.terms
        if term.role is Role.FACTOR
        and not (is_constant(term.node) and not np.any(evaluate([term.node], {})[0]))
        and term.node.size
    ]


def _with_factors(joint: Joint, site: Site | None, factors: list[Site]) -> Pointwise:
    """Terms with the same number of rows are added row by row, and others follow as further rows.

    If the equal numbers are a coincidence, two observations are left out at a time, which is still valid.
    Leaving out half of one observation's likelihood would not be.
    """
    seen = np.zeros(0, bool) if site is None else present(site)
    parts = {} if site is None else {seen.sum(): _observed(joint, site, False)}
    for factor in factors:
        rows: Array = factor_rows(factor)
        if rows.shape != np.squeeze(seen).shape:
            rows = rows.reshape(len(rows), -1).sum(-1)
        if site is not None and rows.size in seen.shape and rows.size != seen.sum():
            raise FactorError(
                f"the factor {factor.name} has a row for each row of {site.name}, but these are not scored "
                f"one for one: give it an entry for each value of {site.name} that is not missing"
            )
        parts[rows.size] = as_node(parts.get(rows.size, 0) + rows.ravel())
    node = as_node(np.concatenate([*parts.values()]))
    if added := node.size - seen.sum():
        seen = np.append(seen, np.ones(added, bool))
    return Pointwise((site or factors[0]).name, joint, node, seen, site)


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


@np.errstate(all="ignore")
def _observed(joint: Joint, site: Site, sum_out_labels: bool) -> Node:
    """The log likelihood of each value that is present, as a vector."""
    terms = [term for term in joint.terms if term.name == site.name]
    points = [(term, _points(term)) for term in terms]
    parts = [(summed_pointwise(joint, term, x) if sum_out_labels else x).ravel() for term, x in points]
    return _interleaved(parts, [term.rows for term in terms]) if len(terms) > 1 else as_node(parts[0])


def batch_of(joint: Joint, draws: Mapping[str, Any]) -> Batch:
    """What evaluates any part of a joint at these draws."""
    values = unknown_values(joint, draws)
    known = {site.node: values[site.name] for site in joint.unknowns if site.name in values}
    return Batch(count_of(draws), known, cores=available_cores())


def _points(term: Site) -> Node:
    if term.upper is None:
        return as_node(scored(term, term.value))
    rows, parts = zip(*censored_parts(term), strict=True)
    return as_node(_interleaved(parts, rows).reshape(term.shape))


def _interleaved(parts: Sequence[Array], masks: Sequence[Any]) -> Node:
    """Vectors for the rows of each mask, as one in the order of the rows."""
    order = np.argsort(np.concatenate([np.flatnonzero(mask) for mask in masks]))
    return as_node(np.concatenate(parts)[order])
