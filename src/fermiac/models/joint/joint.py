"""The joint distribution of a model: its unknowns, its likelihood terms, and what is imputed afterwards."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fermiac.distributions import StateSpace
from fermiac.distributions.attributes import traced_parameters
from fermiac.graph import Node, as_node, variables
from fermiac.graph.rewriter import Rewriter
from fermiac.models.joint.missing import split
from fermiac.models.joint.states import states_of
from fermiac.models.tracing.trace import ModelTrace, Role, Site


@dataclass
class Joint:
    """The sites of a trace, sorted by what inference does with them."""

    #: Latents, and missing entries that other terms depend on, named "y/...". Each follows its parents.
    unknowns: list[Site] = field(default_factory=list)
    #: Observations without gaps, and factors.
    terms: list[Site] = field(default_factory=list)
    #: What nothing in the density depends on. It is drawn given each posterior draw, in this order.
    afterwards: list[Site] = field(default_factory=list)
    #: What a fit holds.
    outputs: dict[str, Node] = field(default_factory=dict)
    #: For each "y/...", its index into y.
    entries: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: For counts without an upper bound, the least and the greatest value to which they are summed.
    bounds: dict[str, tuple[int, int]] = field(default_factory=dict)


def rewritten(site: Site, rewrite: Rewriter) -> Site:
    """The site with the rewriter's replacements made in all that it was given."""
    if site.d is None:
        return replace(site, node=rewrite(site.node))
    changes: dict[str, Any] = {"value": rewrite(site.value)} if isinstance(site.value, Node) else {}
    if any(rewrite(p) is not p for p in traced_parameters(site.d)):
        changes["d"] = site.d.map_parameters(lambda p, _: rewrite(p) if isinstance(p, Node) else p)
    return replace(site, **changes) if changes else site


def joint_of(trace: ModelTrace) -> Joint:
    """The joint distribution, in which missing observations are unknowns or are integrated out."""
    joint, rewrite, gaps = Joint(), Rewriter(), list[Site]()
    statements = [site for site in trace.sites.values() if site.role is not Role.TRACKED]
    read = functools.cache(lambda: set(variables(x for site in statements for x in site.inputs)))
    for site in trace.sites.values():
        site = rewritten(site, rewrite) if gaps else site
        if site.role is Role.OBSERVED and (count := int(np.isnan(site.value).sum())):
            partition = split(site, site.node in read())
            joint.terms += partition.terms
            joint.unknowns += partition.gaps
            joint.entries |= partition.entries
            gaps += partition.gaps
            joint.outputs[site.name] = rewrite[site.node] = as_node(partition.filled())
            joint.notes.append(f"{site.name}: {count:,} of {site.value.size:,} values are missing.")
        elif site.role in (Role.LATENT, Role.TRACKED):
            joint.outputs[site.name] = site.node
            joint.unknowns += [site] if site.role is Role.LATENT else []
        else:
            joint.terms.append(site)
        if isinstance(site.d, StateSpace) and site.d.states:
            states = states_of(site, site.d, joint.outputs.get(site.name, site.value))
            joint.outputs[states.name] = states.node
            joint.unknowns.append(states)
            gaps.append(states)
    if gaps:
        _defer(joint, set(gaps))
    unseen = (np.isnan(site.value).all() for site in trace.with_role(Role.OBSERVED))
    if not any(site.node.size for site in joint.terms) and all(unseen):
        joint.notes.append("No data reach fm.observe, so these are draws from the prior.")
    return joint


def _defer(joint: Joint, optional: set[Site]) -> None:
    """Integrate out the missing entries that the density does not need."""
    needed = set(variables(x for site in joint.terms for x in site.inputs))
    for site in reversed(joint.unknowns):
        if site in optional and site.node not in needed:
            joint.afterwards.insert(0, site)
        else:
            needed.update(variables(site.inputs))
    joint.unknowns = [site for site in joint.unknowns if site not in joint.afterwards]
