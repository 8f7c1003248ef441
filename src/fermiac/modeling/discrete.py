"""Sums discrete latents out of a joint density, one after another, and arranges to draw them afterwards."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fermiac.distributions import Normal, Uniform
from fermiac.distributions.attributes import bounds
from fermiac.graph import Array, Node, as_node, depends, evaluate, toposort, variable, variables
from fermiac.graph.node import is_constant
from fermiac.graph.rewriter import Rewriter
from fermiac.graph.views import broadcast_to
from fermiac.math import logsumexp
from fermiac.modeling.enumeration import Table, at_each, collect, largest, possible, tabulate
from fermiac.modeling.joint import Joint, rewritten
from fermiac.modeling.ownership import NOBODY, owners
from fermiac.modeling.stand_ins import Known, Unweighted
from fermiac.modeling.story import Role, Site
from fermiac.modeling.terms import add_up, log_parts

#: A sum may make arrays of this many elements, or this many times the model's own largest array.
MAX_ELEMENTS, MAX_GROWTH = 1 << 20, 64

Range = tuple[float, float]
_PRIORS = Role.LATENT, Role.PRIOR_FACTOR


@np.errstate(all="ignore")
def marginal_of(joint: Joint) -> Joint:
    """The joint that a sampler sees: without the discrete latents that can be summed out."""
    choices = _choices(joint)
    limit = _limit(joint) if choices else 0
    while choices:
        sites = _involved(joint, choices)
        result = _eliminate(choices, sites, limit)
        if not result.failed:
            joint = _without(joint, choices, sites, result, limit)
            break
        choices = {site: values for site, values in choices.items() if site not in result.failed}
    if stepped := [site for site in joint.unknowns if site.d.discrete]:
        joint = replace(joint, notes=[*joint.notes, f"Sampled by Metropolis steps: {_names(stepped)}."])
    if joint.afterwards and not any(site.node.size for site in joint.unknowns):
        idle = Site("/idle", Role.LATENT, variable(), Normal(0, 1))  # a sampler needs something to move
        joint = replace(joint, unknowns=[*joint.unknowns, idle])
    return joint


class _Sum(NamedTuple):
    total: Node
    tables: dict[Site, Table]
    failed: list[Site]


def _eliminate(choices: dict[Site, Any], sites: Sequence[Site], limit: int) -> _Sum:
    """Variable elimination. Each term is kept with the latents that it holds or once held."""
    terms = [(term, set(variables([term]))) for site in sites for term in _terms(site)]
    tables: dict[Site, Table] = {}
    for site, values in choices.items():
        own = [pair for pair in terms if site.node in pair[1]]
        met = set().union(*(held for _, held in own))
        table = tabulate(site.node, values, [term for term, _ in own], limit)
        if table is None:
            # Of many that meet, such as switches on predictors, summing out a few would only cost time.
            peers = [other for other in choices if other.node in met and other.shape == site.shape]
            return _Sum(as_node(0), tables, peers if len(peers) > 2 else [site])
        tables[site] = table
        terms = [pair for pair in terms if site.node not in pair[1]]
        terms += [(term, met) for term in (table.summed(), *table.rest)]
    return _Sum(add_up(term for term, _ in terms), tables, [])


def _terms(site: Site) -> list[Node]:
    """The site's log weights, with a sum that the user took opened up again."""
    found, pending = [], [as_node(part) for part in log_parts(site)]
    while pending:
        term = pending.pop()
        if term.op.name == "sum" or (term.op.name == "add" and not term.shape):
            pending += term.args
        else:
            found.append(term)
    return found


def _involved(joint: Joint, summed: Iterable[Site]) -> list[Site]:
    nodes = {site.node for site in summed}
    sites = [*joint.unknowns, *joint.terms]
    return [site for site in sites if site.node in nodes or not nodes.isdisjoint(variables(site.inputs))]


def _without(joint: Joint, choices: dict[Site, Any], sites: list[Site], result: _Sum, limit: int) -> Joint:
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
    names = list(dict.fromkeys(site.name.partition("/")[0] for site in sites))
    return ", ".join(names[:8]) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")


def _limit(joint: Joint) -> int:
    sites = [*joint.unknowns, *joint.terms]
    sizes = [x.size for site in sites for x in (site.node, *site.inputs)]
    return max(MAX_ELEMENTS, MAX_GROWTH * max(sizes, default=0))


def _choices(joint: Joint) -> dict[Site, Any]:
    """The values of each latent that has few enough, with rows before the groups and scalars above them."""
    ranges: dict[Node, Range] = {}
    found = {}
    for site in joint.unknowns:
        if site.d.discrete and not site.d.event_ndim and site.node.size:
            lower, upper = (_range(as_node(end), ranges) for end in bounds(site.d.support))
            first, last = ranges[site.node] = np.ceil(lower[0]), np.floor(upper[1])
            if 0 <= last - first < MAX_ELEMENTS:
                found[site] = np.arange(int(first), int(last) + 1)
    for site in _bounding(joint, found) if found else []:
        del found[site]
    return {site: found[site] for site in sorted(found, key=lambda site: site.node.size)[::-1]}


def _bounding(joint: Joint, summed: dict[Site, Any]) -> list[Site]:
    """Those that bound a continuous latent, whose coordinates have no meaning without them."""
    ends = [end for site in joint.unknowns if not site.d.discrete for end in bounds(site.d.support)]
    needed = set(variables(end for end in ends if isinstance(end, Node)))
    return [site for site in summed if site.node in needed]


_MOVES = "view", "slice", "gather"
_INTERVALS: dict[str, Callable[..., Range]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "multiply": lambda a, b: (np.min(np.outer(a, b)), np.max(np.outer(a, b))),
    "maximum": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "minimum": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "where": lambda _, a, b: (min(a[0], b[0]), max(a[1], b[1])),
    **dict.fromkeys(_MOVES, lambda x, *indices: x),
}


@np.errstate(all="ignore")
def _range(end: Node, ranges: dict[Node, Range]) -> Range:
    """Limits on a bound that may depend on other discrete latents, by interval arithmetic."""
    for node in toposort([end], ranges):
        if is_constant(node):
            ranges[node] = np.fmin.reduce(node.param, None, float), np.fmax.reduce(node.param, None, float)
        elif node not in ranges:
            rule = _INTERVALS.get(node.op.name)
            limits = rule(*(ranges[arg] for arg in node.args)) if rule else (np.nan, np.nan)
            ranges[node] = (-np.inf, np.inf) if np.isnan(limits).any() else limits
    return ranges[end]


def least_count(joint: Joint, site: Site) -> Any:
    """The largest observation that each element of an unknown count bounds, as n does a Binomial's."""
    least = np.full(site.node.size, -np.inf)
    for term in joint.terms:
        if (
            term.d is None
            or isinstance(term.value, Node)
            or not depends(upper := term.d.support[1], site.node)
        ):
            continue
        if len(variables([upper])) == 1 and all(x.op.name in _MOVES for x in toposort([upper]) if x.args):
            (owner,) = evaluate([upper], {site.node: np.arange(least.size).reshape(site.shape)})
            np.maximum.at(least, np.broadcast_to(owner, term.shape).astype(int), term.value)
    return least.reshape(site.shape)


@np.errstate(all="ignore")
def summed_pointwise(joint: Joint, site: Site, pointwise: Node) -> Node:
    """The log likelihood of each point of a term given all other data, with its row's label summed out.

    `pointwise` is that given the labels. It is returned as it is if they do not belong to rows or groups.
    """
    for label, values in _choices(joint).items():
        z = label.node
        if z.size == 1 or not depends(pointwise, z):
            continue
        others = [term for s in _involved(joint, [label]) if s is not site for term in _terms(s)]
        others += [as_node(np.where(condition, 0, -np.inf)) for condition in site.d.conditions()]
        inside = site.d.contains(site.value) if site.upper is None else True
        terms = [as_node(np.where(inside, pointwise, -np.inf)), *(x for x in others if depends(x, z))]
        found = owners(terms, {z: np.arange(z.size).reshape(z.shape)})
        if found is not None and len(values) * largest(terms, z) <= _limit(joint):
            return _left_out([possible(case) for case in at_each(z, values, terms)], found, z, pointwise)
    return pointwise


def _left_out(cases: list[Node], found: list[Any], z: Node, given: Node) -> Node:
    """Impossible terms are counted apart, so that one can be taken out of its label's total again."""
    index = np.unravel_index(np.maximum(found[0], 0), z.shape)

    def of_others(parts: list[Array]) -> Array:
        total: Array = sum(collect(part, owner, z.shape) for part, owner in zip(parts, found, strict=True))
        return total[index] - parts[0]

    finite = of_others([np.where(case > -np.inf, case, 0) for case in cases])
    weights = np.where(of_others([np.where(case > -np.inf, 0, 1) for case in cases]) > 0, -np.inf, finite)
    summed = logsumexp(weights + cases[0], -1) - logsumexp(weights, -1)
    return as_node(np.where(found[0] == NOBODY, given, summed))
