"""Integrates out of each observation's likelihood a continuous latent that no other observation has.

A row's own latent follows that row closely, so importance sampling cannot undo the row's pull on it
(Vehtari et al. 2016, arXiv 1412.7461). The rule is the trapezoid in t, at `centre + scale * sinh(t)` in
unbounded space, whose steps grow with the distance and so suit peaks of very different widths.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fermiac.distributions.attributes import known_bounds
from fermiac.distributions.transforms import interval
from fermiac.graph import Array, Node, as_node, depends, variables, vmap
from fermiac.math import logsumexp, softmax
from fermiac.models.batch import thinned
from fermiac.models.marginalisation.dependence import NOBODY, owners
from fermiac.models.predictive.pointwise_likelihood import Pointwise, unknown_values
from fermiac.models.tracing.trace import Site

_STEPS = 0.4, 0.2, 0.1, 0.05  # the first errs by 0.001 on a normal peak that is 3 sd from the centre
_SCALE, _REACH = 1 / 30, 7.6  # from a thirtieth of the posterior's sd out to 33 of them
_TOLERANCE = 0.01  # in a row's log likelihood, which is about the Monte Carlo error of its elpd
_SEARCHES = 2  # for the peak, where no draw lies at it: each cuts the distance to a fifth or less
_TRIAL_DRAWS = 64  # at which a rule is compared with a shifted one


@np.errstate(all="ignore")
def integrated(
    likelihood: Pointwise, draws: Mapping[str, Any], rows: Any = ..., guide: Mapping[str, Any] | None = None
) -> Pointwise:
    """The likelihood with own latents integrated out wherever the rule settles, which it should in `rows`.

    The rule centres on each draw's own value. For `draws` that have not seen the rows, it searches for the
    peak from those of a `guide` that has.
    """
    found = [(site, _own_elements(likelihood, site)) for site in likelihood.joint.unknowns]
    site, elements = max(found, key=lambda pair: np.sum(pair[1][rows] != NOBODY), default=(None, None))
    if site is None or elements is None or not (own := elements != NOBODY)[rows].any():
        return likelihood
    transform = interval(*known_bounds(site.d.support))
    seen = transform.inverse(unknown_values(likelihood.joint, guide or draws)[site.name])
    centre, scale = seen.mean(0) if guide else transform.inverse(site.node), _SCALE * seen.std(0)
    trial = {name: thinned(x, _TRIAL_DRAWS) for name, x in draws.items()}

    def grid(centre: Array, step: float, shifted: bool) -> tuple[Array, Array]:
        """The points of a rule along a first axis, and the log of each row's term at each."""
        half = np.arange(step / 2 * shifted, _REACH + shifted, step)  # the shifted one reaches further too
        t = np.union1d(-half, half).reshape(-1, *[1] * site.node.ndim)
        values, log_jacobian = transform.forward(points := centre + scale * np.sinh(t))
        log_widths = log_jacobian + np.log(step * scale * np.cosh(t))
        return points, _terms(likelihood.node, site, elements, values, log_widths)

    row_of = np.zeros(site.node.size, int)
    row_of[elements[own]] = np.flatnonzero(own)
    for _ in range(_SEARCHES if guide else 0):
        points, terms = grid(centre, _STEPS[0], False)
        centre = np.sum(softmax(terms, 0)[:, row_of].reshape(points.shape) * points, 0)
    for step in _STEPS:
        node, other = (as_node(logsumexp(grid(centre, step, shifted)[1], 0)) for shifted in (False, True))
        errors = replace(likelihood, node=as_node(abs(node - other))).at(trial).mean(0)
        if (settled := own & (errors < _TOLERANCE))[rows].sum() == own[rows].sum():
            break
    return replace(
        likelihood, node=node if settled.all() else as_node(np.where(settled, node, likelihood.node))
    )


def _terms(rows: Node, site: Site, elements: Any, values: Array, log_widths: Array) -> Array:
    """At each of the latent's `values`, the log of each row's likelihood times its own prior mass."""
    prior, count = as_node(np.broadcast_to(site.d.logpdf(site.node), site.shape)), len(values)
    log_likelihood, log_prior = vmap([rows, prior], {site.node: as_node(values)}, count)
    log_weights = (log_prior + log_widths).reshape(count, -1)
    if not np.array_equal(elements, np.arange(site.node.size)):
        log_weights = log_weights[:, np.maximum(elements, 0)]
    terms = log_likelihood + log_weights
    return np.where(terms > -np.inf, terms, -np.inf)  # NaN is outside a support


def _own_elements(likelihood: Pointwise, site: Site) -> Any:
    """For each row, the element of a latent that reaches it and nothing else in the density, or NOBODY."""
    nobody, d, joint = np.full(likelihood.node.size, NOBODY), site.d, likelihood.joint
    if d.discrete or d.event_ndim or not d.proper or site.node.size < 2:
        return nobody
    outcome = [x for x in joint.terms if x.name == likelihood.name and x.d is not None]
    others = [x for other in (*joint.unknowns, *joint.terms) if other not in outcome for x in other.inputs]
    others += [as_node(end) for x in outcome for end in x.d.support]  # a step, which the rule cannot see
    if site.node in set(variables(others)) or not depends(likelihood.node, site.node):
        return nobody
    if not (found := owners([likelihood.node], {site.node: np.arange(site.node.size).reshape(site.shape)})):
        return nobody
    counts = np.bincount(found[0] - NOBODY)
    return np.where(counts[found[0] - NOBODY] == 1, found[0], NOBODY)
