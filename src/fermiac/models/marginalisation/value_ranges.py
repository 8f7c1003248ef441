"""The values that a discrete latent can take, where its bounds may depend on others."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fermiac.distributions.attributes import bounds
from fermiac.graph import Node, as_node, depends, evaluate, toposort, variables
from fermiac.graph.node import is_constant
from fermiac.graph.op import Op
from fermiac.graph.ops.elementwise import ADD, MAXIMUM, MINIMUM, MULTIPLY, SUBTRACT, WHERE
from fermiac.models.joint.joint import Joint
from fermiac.models.joint.terms import counted
from fermiac.models.tracing.trace import Site

#: A sum may make arrays of this many elements, or this many times the model's own largest array.
MAX_ELEMENTS, MAX_GROWTH = 1 << 20, 64


Range = tuple[float, float]


def size_limit(joint: Joint) -> int:
    """The most elements that an array in a sum over values may have."""
    sites = [*joint.unknowns, *joint.terms]
    sizes = [x.size for site in sites for x in (site.node, *site.inputs)]
    return max(MAX_ELEMENTS, MAX_GROWTH * max(sizes, default=0))


def choices_of(joint: Joint) -> dict[Site, Any]:
    """The values of each latent that has few enough, with rows before the groups and scalars above them."""
    ranges: dict[Node, Range] = {}
    found = {}
    for site in joint.unknowns:
        if site.d.discrete and not site.d.event_ndim and site.node.size:
            lower, upper = (_range(as_node(end), ranges) for end in bounds(site.d.support))
            first, last = joint.bounds.get(site.name) or (np.ceil(lower[0]), np.floor(upper[1]))
            ranges[site.node] = first, last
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


_INTERVALS: dict[Op, Callable[..., Range]] = {
    ADD: lambda a, b: (a[0] + b[0], a[1] + b[1]),
    SUBTRACT: lambda a, b: (a[0] - b[1], a[1] - b[0]),
    MULTIPLY: lambda a, b: (np.min(np.outer(a, b)), np.max(np.outer(a, b))),
    MAXIMUM: lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    MINIMUM: lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    WHERE: lambda _, a, b: (min(a[0], b[0]), max(a[1], b[1])),
}


@np.errstate(all="ignore")
def _range(end: Node, ranges: dict[Node, Range]) -> Range:
    """Limits on a bound that may depend on other discrete latents, by interval arithmetic."""
    for node in toposort([end], ranges):
        if is_constant(node):
            ranges[node] = np.fmin.reduce(node.param, None, float), np.fmax.reduce(node.param, None, float)
        elif node not in ranges:
            rule = (lambda x, *indices: x) if node.op.selects else _INTERVALS.get(node.op)
            limits = rule(*(ranges[arg] for arg in node.args)) if rule else (np.nan, np.nan)
            ranges[node] = (-np.inf, np.inf) if np.isnan(limits).any() else limits
    return ranges[end]


def least_count(joint: Joint, site: Site) -> Any:
    """The largest observation that each element of an unknown count bounds, as n does a Binomial's."""
    least = np.full(site.node.size, -np.inf)
    for term in map(counted, joint.terms):
        upper = None if term.d is None else term.d.support[1]
        if isinstance(term.value, Node) or upper is None or not depends(upper, site.node):
            continue
        if len(variables([upper])) == 1 and all(x.op.selects for x in toposort([upper]) if x.args):
            (owner,) = evaluate([upper], {site.node: np.arange(least.size).reshape(site.shape)})
            np.maximum.at(least, np.broadcast_to(owner, term.shape).astype(int), term.value)
    return least.reshape(site.shape)
