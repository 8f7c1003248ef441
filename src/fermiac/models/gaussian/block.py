"""Finds the Gaussian block of a model: the latents that the density reads only through linear predictors."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fermiac.distributions import Cauchy, Flat, MvNormal, Normal, StudentT, Uniform
from fermiac.distributions.transforms import Angle
from fermiac.graph import Node, as_node, depends, toposort, variable, variables
from fermiac.graph.ops.elementwise import COS, MULTIPLY, SIN, WHERE
from fermiac.graph.ops.external import callbacks
from fermiac.graph.ops.views import broadcast_to, unbroadcast
from fermiac.graph.rewriter import Rewriter
from fermiac.models.joint.joint import Joint
from fermiac.models.joint.terms import add_up, log_parts
from fermiac.models.tracing.trace import Site

MOST_PARAMETERS = 32  # outside the block. The search for their mode takes a Hessian by differences
#: A model with fewer of both is sampled in less time than it takes to fit the change of variables.
_FEWEST_LATENTS, _FEWEST_ROWS = 32, 500
_FEWEST_EFFECTS = 5  # with fewer, a regression should not pay for the search


class Unsuitable(Exception):
    """The model has no Gaussian structure that pays, and keeps its usual coordinates."""


class Statement(NamedTuple):
    """A site's log density, as a sum of functions of single rows of some predictors."""

    site: Site
    density: Node
    predictors: list[Node]  # affine in the block


class Block(NamedTuple):
    """A model's unknowns, split into the block and the parameters."""

    #: A variable for each site of the block. For a Normal or MvNormal, it is the deviation from the mean.
    deviations: dict[Site, Node]
    parameters: list[Site]
    statements: list[Statement]
    #: Writes a node in terms of the deviations and of the parameters' own nodes.
    rewrite: Rewriter
    #: The sites of the block in which some statement is more than a quadratic.
    non_gaussian: set[Site]


def block_of(joint: Joint, however_small: bool = False) -> Block:
    """The largest block that a greedy search finds."""
    candidates = sorted(filter(_may_be_gaussian, joint.unknowns), key=lambda site: -site.node.size)
    size, rows = (sum(site.node.size for site in sites) for sites in (candidates, joint.terms))
    if not however_small and (size < _FEWEST_EFFECTS or (size < _FEWEST_LATENTS and rows < _FEWEST_ROWS)):
        raise Unsuitable
    _check_parameters([site for site in joint.unknowns if site not in candidates])
    if not all(site.node.size for site in candidates):
        raise Unsuitable
    densities = {site: _smooth_density(site) for site in (*joint.unknowns, *joint.terms)}
    orders = [dict.fromkeys(toposort([density])) for density in densities.values()]
    chosen: set[Node] = set()
    for site in candidates:
        if all(_predictors(x, {*chosen, site.node}) is not None for x in orders if site.node in x):
            chosen.add(site.node)
    _check_parameters(parameters := [site for site in joint.unknowns if site.node not in chosen])
    if callbacks(list(densities.values())) or not any(_is_hierarchical(site, chosen) for site in densities):
        raise Unsuitable
    scales = [x for site in joint.unknowns for x in site.inputs if x is not getattr(site.d, "mu", None)]
    if any(depends(x, chosen) for x in scales):  # a funnel within the block, which centring removes
        raise Unsuitable
    rewrite = Rewriter()
    deviations = {site: variable(site.shape) for site in joint.unknowns if site.node in chosen}
    for site, deviation in deviations.items():
        shifts = type(site.d) in (Normal, MvNormal) and (isinstance(site.d.mu, Node) or np.any(site.d.mu))
        rewrite[site.node] = deviation + rewrite(as_node(site.d.mu)) if shifts else deviation
    statements = []
    for site, density in densities.items():
        if (found := _predictors(toposort([rewrite(density)]), set(deviations.values()))) is None:
            raise Unsuitable
        statements += [Statement(site, rewrite(density), found)] if found else []
    beyond = {
        x for site in densities for x in _beyond_quadratic(rewrite(add_up(log_parts(site))), deviations)
    }
    return Block(deviations, parameters, statements, rewrite, beyond)


def _check_parameters(sites: Sequence[Site]) -> None:
    """They must be few, continuous and fixed by their values. One with a parent needs its own centring."""
    if sum(site.node.size for site in sites) > MOST_PARAMETERS:
        raise Unsuitable
    if any(x.d.discrete or x.inputs or not x.node.size or isinstance(x.d.transform, Angle) for x in sites):
        raise Unsuitable


def _may_be_gaussian(site: Site) -> bool:
    """Heavy tails are fine in a fixed prior. So are the bounds of a long vector."""
    if type(site.d) in (StudentT, Cauchy):
        return not site.inputs
    if type(site.d) is Uniform:
        return not site.inputs and site.node.size > MOST_PARAMETERS
    return type(site.d) in (Normal, MvNormal, Flat)


def _is_hierarchical(site: Site, block: set[Node]) -> bool:
    """Whether a statement lets the parameters shape the block's prior. If none does, a metric will do."""
    inputs = [set(variables([x])) for x in site.inputs]
    return any(x - block and (site.node in block or x & block) for x in inputs)


class _WithoutGuards(Rewriter):
    """Drops each `where` that only marks invalid points, by a branch of NaN or minus infinity."""

    @staticmethod
    def _rebuilt(node: Node, args: list[Node]) -> Node:
        if node.op is WHERE:
            for kept, other in (args[1], args[2]), (args[2], args[1]):
                if _is_infinite(other):
                    return broadcast_to(kept, node.shape)
        return Rewriter._rebuilt(node, args)


def _smooth_density(site: Site) -> Node:
    return _WithoutGuards()(add_up(log_parts(site)))


def _predictors(order: Iterable[Node], block: Collection[Node]) -> list[Node] | None:
    """The nodes, affine in the block, of whose rows a density is a sum of functions, if it is one."""
    origins: dict[Node, Node] = {}  # for each affine node, the first one of which it only rescales the rows
    by_row: set[Node] = set()
    totals: set[Node] = set()
    read: defaultdict[Node, dict[Node, None]] = defaultdict(dict)
    for node in order:
        flags = [arg in origins or arg in by_row or arg in totals for arg in node.args]
        moving = [arg for arg, flag in zip(node.args, flags, strict=True) if flag]
        aligned = node.op.elementwise and all(arg.shape == node.shape and arg not in totals for arg in moving)
        if node in block:
            origins[node] = node
        elif not moving:
            continue
        elif node.op.affine(flags) and all(arg in origins for arg in moving):
            origins[node] = origins[moving[0]] if aligned and len(moving) == 1 else node
        elif _is_bilinear(node, origins):
            raise Unsuitable  # the signs of two factors trade off, which makes several modes
        elif node.op.affine(flags) or (aligned and node.op not in (SIN, COS)):
            (by_row if aligned else totals).add(node)
            for arg in filter(origins.__contains__, moving):
                read[origins[arg]][arg] = None
        else:
            return None
    return [origin if len(nodes) > 1 else next(iter(nodes)) for origin, nodes in read.items()]


def _beyond_quadratic(density: Node, deviations: Mapping[Site, Node]) -> list[Site]:
    """The sites that a density reads, unless it is a quadratic in the block wherever that is finite."""
    degrees = dict.fromkeys(deviations.values(), 1.0)
    for node in (order := dict.fromkeys(toposort([density]))):
        own = [degrees.get(arg, 0) for arg in node.args]
        if any(own) and not _tests_finiteness(node):
            affine = node.op.affine([x > 0 for x in own])
            degrees[node] = max(own) if affine else sum(own) if node.op is MULTIPLY else np.inf
    return [site for site, x in deviations.items() if x in order] if degrees.get(density, 0) > 2 else []


def _tests_finiteness(node: Node) -> bool:
    return node.kind == "bool" and any(map(_is_infinite, node.args))


def _is_infinite(node: Node) -> bool:
    """Whether it is a constant without a finite element."""
    small = unbroadcast(node)
    return not small.args and small.param is not None and not np.isfinite(small.param).any()


def _is_bilinear(node: Node, origins: Mapping[Node, Node]) -> bool:
    factors = [origins.get(arg) for arg in node.args]
    return node.op is MULTIPLY and all(x is not None for x in factors) and factors[0] is not factors[1]
