"""Sums discrete latents out of a joint density, one after another, and arranges to draw them afterwards."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fermiac.distributions import Normal, Uniform
from fermiac.graph import Node, as_node, variable, variables
from fermiac.graph.ops.elementwise import ADD
from fermiac.graph.ops.structure import SUM
from fermiac.graph.ops.views import broadcast_to
from fermiac.graph.rewriter import Rewriter
from fermiac.graph.selection import narrowed
from fermiac.models.joint.joint import Joint, rewritten
from fermiac.models.joint.placeholders import Known, Unweighted
from fermiac.models.joint.terms import add_up, log_parts
from fermiac.models.marginalisation.dependence import owners
from fermiac.models.marginalisation.enumeration import Enumeration, tabulate
from fermiac.models.marginalisation.value_ranges import choices_of, size_limit
from fermiac.models.tracing.trace import Role, Site

_PRIORS = Role.LATENT, Role.PRIOR_FACTOR


@np.errstate(all="ignore")
def marginal_of(joint: Joint) -> Joint:
    """The joint that a sampler sees: without the discrete latents that can be summed out."""
    choices = choices_of(joint)
    limit = size_limit(joint) if choices else 0
    while choices:
        sites = involved(joint, choices)
        result = _eliminate(choices, sites, limit)
        if not result.failed:
            joint = _without(joint, choices, sites, result, limit)
            break
        choices = {site: values for site, values in choices.items() if site not in result.failed}
    if stepped := [site for site in joint.unknowns if site.d.discrete]:
        joint = replace(joint, notes=[*joint.notes, f"Sampled by Metropolis steps: {_names(stepped)}."])
    if joint.bounds:
        bounds = {name: x for name, x in joint.bounds.items() if all(site.name != name for site in stepped)}
        notes = [f"The sum over {name} stops at {last:,}." for name, (_, last) in list(bounds.items())[:8]]
        joint = replace(joint, bounds=bounds, notes=joint.notes + notes)
    if joint.afterwards and not any(site.node.size for site in joint.unknowns):
        idle = Site("/idle", Role.LATENT, variable(), Normal(0, 1))  # a sampler needs something to move
        joint = replace(joint, unknowns=[*joint.unknowns, idle])
    return joint


class _Elimination(NamedTuple):
    total: Node
    tables: dict[Site, Enumeration]
    failed: list[Site]


def _eliminate(choices: dict[Site, Any], sites: Sequence[Site], limit: int) -> _Elimination:
    """Variable elimination. Each term is kept with the latents that it holds or once held."""
    latents = {site.node for site in choices}
    parts = [part for site in sites for term in opened_terms(site) for part in _apart(term, latents)]
    terms = [(term, set(variables([term]))) for term in parts]
    tables: dict[Site, Enumeration] = {}
    for site, values in choices.items():
        own = [pair for pair in terms if site.node in pair[1]]
        met = set().union(*(held for _, held in own))
        table = tabulate(site.node, values, [term for term, _ in own], limit)
        if table is None:
            # Of many that meet, such as switches on predictors, summing out a few would only cost time.
            peers = [other for other in choices if other.node in met and other.shape == site.shape]
            return _Elimination(as_node(0), tables, peers if len(peers) > 2 else [site])
        tables[site] = table
        terms = [pair for pair in terms if site.node not in pair[1]]
        terms += [(term, met) for term in (table.summed(), *table.rest)]
    return _Elimination(add_up(term for term, _ in terms), tables, [])


def _apart(term: Node, latents: set[Node]) -> list[Node]:
    """A term over stacked latents, such as one for each year, as a term for each. They then never meet."""
    held = [z for z in variables([term]) if z in latents]
    if len(held) > 1 and (found := owners([term], {z: np.full(z.shape, i) for i, z in enumerate(held)})):
        for axis in range(term.ndim):
            line = found[0].max(tuple(i for i in range(term.ndim) if i != axis))
            parts = [narrowed(term, np.flatnonzero(line == tag), axis - term.ndim) for tag in np.unique(line)]
            if all(len(latents.intersection(variables([part]))) <= 1 for part in parts):
                return parts
    return [term]


def opened_terms(site: Site) -> list[Node]:
    """The site's log weights, with a sum that the user took opened up again."""
    found, pending = [], [as_node(part) for part in log_parts(site)]
    while pending:
        term = pending.pop()
        if term.op is SUM or (term.op is ADD and not term.shape):
            pending += term.args
        else:
            found.append(term)
    return found


def involved(joint: Joint, summed: Iterable[Site]) -> list[Site]:
    """These latents, and the sites that read them."""
    nodes = {site.node for site in summed}
    sites = [*joint.unknowns, *joint.terms]
    return [site for site in sites if site.node in nodes or not nodes.isdisjoint(variables(site.inputs))]


def _without(
    joint: Joint, choices: dict[Site, Any], sites: list[Site], result: _Elimination, limit: int
) -> Joint:
    """The joint with factors in place of the sites that were summed, and the latents drawn afterwards."""
    names = _names(site for site in joint.unknowns if site in choices)
    priors = [site for site in sites if site.role in _PRIORS]
    # The priors of the summed latents alone add up to 1. Any others must stay apart from the likelihood.
    prior = as_node(0) if len(priors) == len(choices) else _eliminate(choices, priors, limit).total
    terms = [site for site in joint.terms if site not in sites]
    if len(priors) > len(choices):
        terms.append(Site(f"of the priors with {names} summed out", Role.PRIOR_FACTOR, prior))
    if len(priors) == len(choices) or len(priors) < len(sites):
        terms.append(Site(f"of {_names(sites)} with {names} summed out", Role.FACTOR, result.total - prior))
    anyhow = Rewriter({s.node: broadcast_to(as_node(v[0]), s.shape) for s, v in choices.items()})
    unknowns = [
        replace(site, d=Unweighted(rewritten(site, anyhow).d)) if site in sites else site
        for site in joint.unknowns
        if site not in choices
    ]
    draws = []
    for site, table in reversed(result.tables.items()):
        chance = Site(f"{site.name}/chance", Role.LATENT, variable(table.scores.shape[:-1]), Uniform(0, 1))
        draws += [chance, replace(site, d=Known(np.broadcast_to(table.pick(chance.node), site.shape)))]
    notes = [*joint.notes, f"Summed out, then drawn exactly: {names}."]
    return replace(joint, unknowns=unknowns, terms=terms, afterwards=draws + joint.afterwards, notes=notes)


def _names(sites: Iterable[Site]) -> str:
    names = list(dict.fromkeys(site.variable_name for site in sites))
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")
