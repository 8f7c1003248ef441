"""A joint distribution in which each process has given way to its basis."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fermiac.distributions import MvNormal, Normal
from fermiac.graph import Array, Node, as_node
from fermiac.graph.rewriter import Rewriter
from fermiac.graph.sparse import is_sparse, times
from fermiac.models.joint.joint import Joint, rewritten
from fermiac.models.joint.terms import barrier
from fermiac.models.processes import WEIGHTS
from fermiac.models.processes.bases import Basis
from fermiac.models.processes.likelihood import NormalRows, Reduced
from fermiac.models.processes.summing import Drawn, factored, hidden, tabulated
from fermiac.models.tracing.trace import Role, Site


def expanded(
    joint: Joint, summed: Sequence[NormalRows], bases: Mapping[Site, Basis]
) -> tuple[Joint, dict[Site, Node]]:
    """The joint, and for each process that is summed out an estimate of the error in its log likelihood."""
    factors, afterwards, errors = dict[Site, Site](), list[Site](), dict[Site, Node]()
    for rows in summed:
        reduced = Reduced(rows, {site: bases[site] for site in rows.links})
        found = (tabulated if any(x.resolution.table for x in reduced.bases.values()) else factored)(reduced)
        name = f"of {rows.term.name} with {', '.join(site.name for site in rows.links)} summed out"
        factors[rows.term] = Site(
            name, Role.FACTOR, as_node(found.log_likelihood + barrier(reduced.conditions))
        )
        afterwards += [
            *found.afterwards,
            *(_values(site, bases[site], u) for site, u in found.coordinates.items()),
        ]
        errors |= dict.fromkeys(rows.links, found.error)
    rewrite, unknowns = Rewriter(), []
    for site in (x for x in joint.unknowns if x not in errors):
        unknowns.append(rewritten(_weights(site, bases[site]) if site in bases else site, rewrite))
        if site in bases:
            design, u = bases[site].design, unknowns[-1].node
            values = u if bases[site].is_exact else times(design, u) if is_sparse(design) else design @ u
            rewrite[site.node] = values[site.d.distinct[2]]
    checks = [barrier(site.d.conditions()) for site in bases if site not in errors and site.d.conditions()]
    terms = [factors.get(site, site) for site in joint.terms]
    terms += [Site("of the kernels' parameters", Role.FACTOR, as_node(sum(checks)))] if checks else []
    if not any(site.node.size for site in unknowns):  # a sampler needs something to move
        unknowns.append(hidden(next(iter(bases)), "/idle", 1, Normal(0, 1)))
    notes = [_note(site, basis, site in errors) for site, basis in bases.items()]
    return replace(
        joint,
        unknowns=unknowns,
        terms=[rewritten(site, rewrite) for site in terms],
        afterwards=[rewritten(site, rewrite) for site in (*afterwards, *joint.afterwards)],
        outputs={name: rewrite(node) for name, node in joint.outputs.items()},
        notes=[*joint.notes, *notes],
    ), errors


def _weights(site: Site, basis: Basis) -> Site:
    own = basis.covariance(site.d.kernel_at(site.d.theta))
    d = Normal(0, np.sqrt(own)) if own.ndim == 1 else MvNormal(0, chol=np.linalg.cholesky(own))
    return hidden(site, WEIGHTS, len(own), d)


def _values(site: Site, basis: Basis, u: Array) -> Site:
    """The process from its coordinates. At points that no data see, it is drawn given the knots."""
    d, used, knots = site.d, basis.used, basis.knots
    points, _, which = d.distinct
    unseen, rough = np.delete(np.arange(len(points)), used), np.ones(len(used))
    rough[knots] = 0
    places = np.argsort(np.r_[used, unseen])[which]

    def draw(rng: np.random.Generator, u: Any, theta: Any, missed: Any) -> Any:
        values = (basis.design @ u.T).T
        if missed.any():
            values = values + np.sqrt(missed[:, None] * rough / rough.mean()) * rng.standard_normal(
                values.shape
            )
        if len(unseen):
            values = np.hstack(
                [values, d.given(theta, basis.points[knots], values[:, knots], points[unseen], rng)]
            )
        return np.take(values, places, 1)

    missed = basis.missed(d.kernel_at(d.theta)) if basis.resolution.rough and rough.any() else np.zeros(())
    return replace(site, d=Drawn(draw, u, d.theta, missed))


def _note(site: Site, basis: Basis, summed: bool) -> str:
    method, size = basis.resolution.method, basis.design.shape[1]
    how = {
        "exact": "exact",
        "basis": f"by a basis of {size:,} functions (Hilbert space)",
        "neighbours": f"by neighbours among {size:,} knots (Vecchia)",
    }
    return f"{site.name}: a Gaussian process, {how[method]}{', summed out and then drawn' * summed}."
