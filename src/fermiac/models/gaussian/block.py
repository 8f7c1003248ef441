"""Finds the Gaussian block of a model: the latents that the density reads only through linear predictors."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fermiac.distributions import (
    CAR,
    ICAR,
    Cauchy,
    Flat,
    Markov,
    MvNormal,
    MvStudentT,
    Normal,
    Ordered,
    StudentT,
    Uniform,
    ZeroSumNormal,
)
from fermiac.distributions.attributes import traced_parameters
from fermiac.distributions.transforms import Angle, ZeroSum
from fermiac.graph import Node, as_node, depends, toposort, variable, variables
from fermiac.graph.ops.elementwise import COS, MULTIPLY, SIN, WHERE
from fermiac.graph.ops.external import callbacks
from fermiac.graph.ops.views import broadcast_to, unbroadcast
from fermiac.graph.rewriter import Rewriter
from fermiac.models.gaussian.running_sums import running_sums
from fermiac.models.gaussian.walls import ZeroSums
from fermiac.models.joint.joint import Joint
from fermiac.models.joint.terms import add_up, log_parts
from fermiac.models.reparameterisation.standard_latents import is_standard, standard_latents
from fermiac.models.tracing.trace import Role, Site

MOST_PARAMETERS = 32  # outside the block. The search for their mode takes a Hessian by differences
#: A model with fewer of both is small: if centring alone suits it, it is sampled before a block is fitted.
_FEWEST_LATENTS, _FEWEST_ROWS = 32, 500
_FEW = 3  # elements, too few to be a hierarchy
_GAUSSIAN = Normal, MvNormal, Flat


class Unsuitable(Exception):
    """The model has no Gaussian structure that pays, and keeps its usual coordinates."""


class Inexact(Exception):
    """The block needs a dearer treatment: the option that this names must be off.

    "collapse" fails where rounding spoils the factor, and "freeze" where the parameters range too far.
    """


class Statement(NamedTuple):
    """A site's log density, as a sum of functions of single rows of some predictors."""

    site: Site
    density: Node
    predictors: list[Node]  # affine in the block


class Block(NamedTuple):
    """A model's unknowns, split into the block and the parameters."""

    #: A variable for each site of the block. For a Normal or MvNormal, it is the deviation from the mean,
    #: and for one that the model accumulates, it is the running sum.
    deviations: dict[Site, Node]
    #: The same, from the sites' own nodes.
    inverses: dict[Site, Node]
    summed: Collection[Site]
    parameters: list[Site]
    statements: list[Statement]
    #: Writes a node in terms of the deviations and of the parameters' own nodes.
    rewrite: Rewriter
    #: The sites of the block in which some statement is more than a quadratic.
    non_gaussian: set[Site]


def block_of(joint: Joint, however_small: bool = False) -> Block:
    """The largest block that a greedy search finds."""
    candidates = sorted(filter(_may_be_gaussian, joint.unknowns), key=lambda site: -site.node.size)
    if not however_small and _is_too_small(joint, candidates):
        raise Unsuitable
    _check_parameters([site for site in joint.unknowns if site not in candidates])
    if not all(site.node.size for site in candidates):
        raise Unsuitable
    whole = {site: add_up(log_parts(site)) for site in (*joint.unknowns, *joint.terms)}
    summed, sums = running_sums(candidates, list(whole.values()))
    densities = {site: _WithoutGuards()(sums(x)) for site, x in whole.items()}
    chosen = _greedy_block({site: summed.get(site, site.node) for site in candidates}, densities)
    _check_parameters(parameters := [site for site in joint.unknowns if site not in chosen])
    nodes = {site.node for site in chosen}
    if callbacks(list(densities.values())) or not any(_is_hierarchical(site, nodes) for site in densities):
        raise Unsuitable
    if summed.keys() - chosen or any(depends(x, nodes) for site in joint.unknowns for x in _scales(site)):
        raise Unsuitable  # the second is a funnel within the block, which centring removes
    rewrite, deviations, inverses = Rewriter(), dict[Site, Node](), dict[Site, Node]()
    for site in filter(chosen.__contains__, joint.unknowns):
        x = deviations[site] = summed[site] if site in summed else variable(site.shape)
        shifts = type(site.d) in (Normal, MvNormal) and (isinstance(site.d.mu, Node) or np.any(site.d.mu))
        rewrite[site.node] = x + rewrite(sums(as_node(site.d.mu))) if shifts else sums.get(site.node, x)
        inverses[site] = as_node(
            site.node - site.d.mu if shifts else np.cumsum(site.node) if site in summed else site.node
        )
        if isinstance(site.d.transform, ZeroSum):
            densities[site] += ZeroSums(site).forward(site.node)[1]
    statements = []
    for site, density in densities.items():
        if (found := _predictors(toposort([rewrite(density)]), set(deviations.values()))) is None:
            raise Unsuitable
        statements += [Statement(site, rewrite(density), found)] if found else []
    beyond = {site for x in whole.values() for site in _beyond_quadratic(rewrite(sums(x)), deviations)}
    return Block(deviations, inverses, summed.keys(), parameters, statements, rewrite, beyond)


def _is_too_small(joint: Joint, candidates: Sequence[Site]) -> bool:
    """Whether the block has next to nothing, or is small and made of effects around means of their own."""
    size, rows = (sum(site.node.size for site in sites) for sites in (candidates, joint.terms))
    if size <= _FEW or size >= _FEWEST_LATENTS or rows >= _FEWEST_ROWS:
        return size <= _FEW
    by_hand = standard_latents(joint)
    effects = [site for site in candidates if site.node.size > 1 and (site.inputs or site in by_hand)]
    walks = len(joint.terms) > 1 and any(type(x.d) is Flat and x.node.size > _FEW for x in candidates)
    return not walks and all(isinstance(getattr(by_hand.get(x, x.d), "mu", 0), Node) for x in effects)


def _greedy_block(candidates: Mapping[Site, Node], densities: Mapping[Site, Node]) -> set[Site]:
    """Each candidate in turn joins the block, if all densities then still read that through predictors."""
    orders = {site: dict.fromkeys(toposort([density])) for site, density in densities.items()}
    chosen: dict[Node, Site] = {}
    for site, node in candidates.items():
        block, readers = {*chosen, node}, [reader for reader, order in orders.items() if node in order]
        if all(
            _predictors(orders[x], block, x.role in (Role.OBSERVED, Role.FACTOR)) is not None for x in readers
        ):
            chosen[node] = site
    return set(chosen.values())


def _check_parameters(sites: Sequence[Site]) -> None:
    """They must be few, continuous and fixed by their values. A hierarchy needs its own centring."""
    if sum(site.node.size for site in sites) > MOST_PARAMETERS:
        raise Unsuitable
    for site in sites:
        d, size = site.d, site.node.size
        if (
            d.discrete
            or not size
            or isinstance(d.transform, Angle)
            or any(isinstance(x, Node) for x in d.support)
        ):
            raise Unsuitable
        if size > _FEW and (is_standard(d) or (site.inputs and (type(d) is not Ordered or _scales(site)))):
            raise Unsuitable


def _scales(site: Site) -> list[Node]:
    """The traced parameters of a prior, other than its location."""
    d = site.d
    parts = [d.first, d.conditionals(site.node)] if type(d) is Markov else [d.d if type(d) is Ordered else d]
    return [x for part in parts for x in traced_parameters(part) if x is not getattr(part, "mu", None)]


def _may_be_gaussian(site: Site) -> bool:
    """Heavy tails are fine in a fixed prior. So are the bounds of a long vector."""
    if type(site.d) in (StudentT, Cauchy):
        return not site.inputs
    if type(site.d) is Uniform:
        return not site.inputs and site.node.size > MOST_PARAMETERS
    if type(site.d) is Markov:
        return {type(site.d.first), type(site.d.template)} <= {*_GAUSSIAN, StudentT, MvStudentT}
    return type(site.d) in _GAUSSIAN or (type(site.d) in (ICAR, CAR, ZeroSumNormal) and len(site.shape) == 1)


def _is_hierarchical(site: Site, block: set[Node]) -> bool:
    """Whether a statement lets the parameters shape the block's prior. If none does, a metric will do."""
    inputs = [set(variables([x])) for x in site.inputs]
    if site.role is Role.OBSERVED and not np.any(site.value):  # a prior, written as an observation of zeros
        inputs = [set().union(*inputs)]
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


def _predictors(order: Iterable[Node], block: Collection[Node], observed: bool = False) -> list[Node] | None:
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
            if observed:  # the signs of two factors trade off, which makes several modes
                raise Unsuitable
            return None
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
