"""The terms of a log density, as graphs."""

from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from fermiac.distributions.families import truncation
from fermiac.distributions.numerics import weighted
from fermiac.graph import Array, Node, Operand, as_node, variable
from fermiac.graph.lookups import with_cheap_lookups
from fermiac.models.joint.joint import Joint
from fermiac.models.joint.partition import at_rows
from fermiac.models.tracing.trace import Site


def add_up(terms: Iterable[Operand]) -> Node:
    """The sum of all entries of all terms."""
    return as_node(sum(map(np.sum, terms), as_node(0)))


def barrier(conditions: Iterable[Array]) -> Array:
    """0 where all conditions hold, and otherwise -inf."""
    return add_up(np.where(np.all(condition), 0, -np.inf) for condition in conditions)


def scored(site: Site, x: Array) -> Array:
    """The log density of each element of a site's batch, for valid parameters and x in the support."""
    log_p = np.broadcast_to(_cheap(site.d.log_density(x)), site.batch_shape)
    return log_p if site.weights is None else weighted(site.weights, log_p)


def _cheap(x: Array) -> Array:
    return with_cheap_lookups(x) if isinstance(x, Node) else x


def weigh(site: Site, x: Operand) -> Any:
    """Plain numbers for the rows of a site, each times its weight."""
    return x if site.weights is None else site.weights * x


def only_rows(site: Site, rows: Array) -> Site:
    """An observation of single numbers where a mask is true, along one axis."""
    value, upper, weights = (x if x is None else x[rows] for x in (site.value, site.upper, site.weights))
    d = at_rows(site.d, rows.shape, rows) if rows.ndim else site.d
    return replace(
        site, node=variable(site.value[rows].shape), d=d, value=value, upper=upper, weights=weights
    )


def counted(site: Site) -> Site:
    """A site without its numbers of weight 0, and without weights if the others are all 1."""
    if site.weights is not None and not site.weights.all() and not site.d.event_ndim:
        site = only_rows(site, site.weights > 0)
    return replace(site, weights=None) if site.weights is not None and (site.weights == 1).all() else site


@np.errstate(all="ignore")
def log_term(site: Site) -> Node:
    """The whole contribution of an observation or a factor."""
    weights, conditions = _weights_and_conditions(site)
    return add_up([*weights, barrier(conditions)])


@np.errstate(all="ignore")
def log_parts(site: Site) -> list[Array]:
    """Arrays that add up to the contribution of any site, with each row's validity kept apart."""
    weights, conditions = _weights_and_conditions(site)
    return [*weights, *(np.where(condition, 0, -np.inf) for condition in conditions)]


def _weights_and_conditions(site: Site) -> tuple[list[Array], list[Array]]:
    if site.d is None:
        return [_cheap(site.node)], []
    if not (site := counted(site)).node.size:
        return [], []
    if site.upper is not None:
        return [part for _, part in censored_parts(site)], site.d.conditions()
    x = site.node if site.value is None else site.value
    return [scored(site, x)], [*map(_cheap, site.d.conditions()), site.d.contains(x)]


def censored_parts(site: Site) -> list[tuple[Array, Array]]:
    """For each kind of outcome that occurs: where it does, and its log probabilities there."""
    lower, upper = np.atleast_1d(site.value, site.upper)
    kinds = np.select([lower == upper, upper == np.inf, lower == -np.inf], [0, 1, 2], 3)
    parts: list[tuple[Array, Array]] = []
    for kind in np.unique(kinds):
        rows = kinds == kind
        d = at_rows(site.d, lower.shape, rows)
        log_p = truncation.log_mass(d, lower[rows], upper[rows]) if kind else d.logpdf(lower[rows])
        log_p = log_p if site.weights is None else weighted(np.atleast_1d(site.weights)[rows], log_p)
        parts.append((rows, np.broadcast_to(log_p, lower[rows].shape)))
    return parts


@np.errstate(all="ignore")
def log_joint(joint: Joint) -> Node:
    """The density in the variables' own spaces."""
    priors = [np.broadcast_to(site.d.logpdf(site.node), site.batch_shape) for site in joint.unknowns]
    valid = [np.all(x) for site in joint.unknowns for x in (site.d.contains(site.node), *site.d.conditions())]
    valid += [np.all(x) for site in joint.terms if site.d is not None for x in site.d.conditions()]
    total = add_up([*priors, *map(log_term, joint.terms)])
    return as_node(np.where(reduce(np.logical_and, valid, np.True_), total, -np.inf))
