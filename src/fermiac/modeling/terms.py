"""The terms of a log density, as graphs."""

from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np

from fermiac.distributions.fallbacks import select
from fermiac.graph import Array, Node, as_node
from fermiac.graph.special import log1mexp
from fermiac.modeling.joint import Joint
from fermiac.modeling.story import Site


def add_up(terms: Iterable[Array]) -> Node:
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
    if site.d is None:
        return add_up([site.node])
    if not site.node.size:
        return as_node(0)
    if site.upper is None:
        return add_up(
            [scored(site, site.value), barrier([*site.d.conditions(), site.d.contains(site.value)])]
        )
    return add_up([*(part for _, part in censored_parts(site)), barrier(site.d.conditions())])


def censored_parts(site: Site) -> list[tuple[Array, Array]]:
    """For each kind of outcome that occurs: where it does, and its log probabilities there."""
    lower, upper = np.atleast_1d(site.value, site.upper)
    exact = lower == upper
    before = np.ceil(lower) - 1 if site.d.discrete else np.nextafter(lower, -np.inf)  # so the end is included
    kinds: list[tuple[Array, Callable[..., Array]]] = [
        (exact, lambda d, a, b: d.logpdf(b)),
        (~exact & (upper == np.inf), lambda d, a, b: d.logsf(a)),
        (~exact & (upper < np.inf) & (lower == -np.inf), lambda d, a, b: d.logcdf(b)),
        (~exact & (upper < np.inf) & (lower > -np.inf), _log_between),
    ]
    return [
        (rows, score(select(site.d, lower.shape, rows.nonzero()), before[rows], upper[rows]))
        for rows, score in kinds
        if rows.any()
    ]


def _log_between(d: Array, a: Array, b: Array) -> Array:
    """From whichever tail is the smaller, so that the difference does not cancel."""
    low = d.logcdf(a) < -np.log(2)
    outer, inner = np.where(low, d.logcdf(b), d.logsf(a)), np.where(low, d.logcdf(a), d.logsf(b))
    return np.where(outer == -np.inf, -np.inf, outer + log1mexp(inner - outer))


@np.errstate(all="ignore")
def log_joint(joint: Joint) -> Node:
    """The density in the variables' own spaces."""
    priors = [np.broadcast_to(site.d.logpdf(site.node), site.batch_shape) for site in joint.unknowns]
    valid = [np.all(x) for site in joint.unknowns for x in (site.d.contains(site.node), *site.d.conditions())]
    valid += [np.all(x) for site in joint.terms if site.d is not None for x in site.d.conditions()]
    total = add_up([*priors, *map(log_term, joint.terms)])
    return as_node(np.where(reduce(np.logical_and, valid, np.True_), total, -np.inf))
