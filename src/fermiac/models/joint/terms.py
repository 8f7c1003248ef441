"""The terms of a log density, as graphs."""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from fermiac.distributions.families import truncation
from fermiac.graph import Array, Node, as_node
from fermiac.models.joint.joint import Joint
from fermiac.models.joint.partition import at_rows
from fermiac.models.tracing.trace import Site


def add_up(terms: Iterable[Array]) -> Node:
    """The sum of all entries of all terms."""
    return as_node(sum(map(np.sum, terms), as_node(0)))


def barrier(conditions: Iterable[Array]) -> Array:
    """0 where all conditions hold, and otherwise -inf."""
    return add_up(np.where(np.all(condition), 0, -np.inf) for condition in conditions)


def scored(site: Site, x: Array) -> Array:
    """The log density of each element of a site's batch, for valid parameters and x in the support."""
    return np.broadcast_to(site.d.log_density(x), site.batch_shape)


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
        return [site.node], []
    if not site.node.size:
        return [], []
    if site.upper is not None:
        return [part for _, part in censored_parts(site)], site.d.conditions()
    x = site.node if site.value is None else site.value
    return [scored(site, x)], [*site.d.conditions(), site.d.contains(x)]


def censored_parts(site: Site) -> list[tuple[Array, Array]]:
    """For each kind of outcome that occurs: where it does, and its log probabilities there."""
    lower, upper = np.atleast_1d(site.value, site.upper)
    kinds = np.select([lower == upper, upper == np.inf, lower == -np.inf], [0, 1, 2], 3)
    parts = []
    for kind in np.unique(kinds):
        rows = kinds == kind
        d = at_rows(site.d, lower.shape, rows)
        log_p = truncation.log_mass(d, lower[rows], upper[rows]) if kind else d.logpdf(lower[rows])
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
