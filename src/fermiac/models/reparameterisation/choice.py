"""Chooses the parameterisation of each latent, and the order in which they are computed."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from fermiac.distributions import Exponential, HalfCauchy, HalfFlat, HalfNormal, HalfStudentT, Markov, Uniform
from fermiac.distributions.families.fields import Field
from fermiac.distributions.families.real import LocationScale
from fermiac.distributions.numerics import always
from fermiac.distributions.transforms import Identity
from fermiac.graph import Array, Node, as_node, variables
from fermiac.graph.rewriter import Rewriter
from fermiac.models.joint.joint import Joint, rewritten
from fermiac.models.joint.terms import add_up, scored
from fermiac.models.reparameterisation.autoregressive import AutoregressiveInnovations
from fermiac.models.reparameterisation.constrained import NonCentredConstrained
from fermiac.models.reparameterisation.coordinates import Coordinates, DiscreteCoordinates
from fermiac.models.reparameterisation.fields import NonCentredField
from fermiac.models.reparameterisation.group_effects import (
    MOST_COEFFICIENTS,
    MOST_GROUPS,
    GroupEffects,
    coefficient_coordinates,
)
from fermiac.models.reparameterisation.group_scale import GroupScale
from fermiac.models.reparameterisation.multivariate import NonCentredVectors
from fermiac.models.reparameterisation.non_centred import NonCentred, NonCentredElements
from fermiac.models.reparameterisation.random_walks import DifferencePrior, difference_priors
from fermiac.models.reparameterisation.standard_latents import standard_latents
from fermiac.models.reparameterisation.state_space import StateSpaceInnovations
from fermiac.models.tracing.trace import Site

_FEWEST_EFFECTS = 20  # fewer cannot give a spread that may be 0 a narrow peak
_MOST_SCALES = 8  # more are local scales, each too little known to have a narrow peak
_PEAKED_AT_ZERO = Exponential, HalfCauchy, HalfFlat, HalfNormal, HalfStudentT


def coordinates_of(joint: Joint, rewrite: Rewriter) -> list[Coordinates]:
    """Coordinates for every unknown. The rewriter learns each unknown's value in terms of them."""
    standardised = standard_latents(
        joint.unknowns, [x for site in (*joint.unknowns, *joint.terms) for x in site.inputs]
    )
    later = dict.fromkeys(site for site in joint.unknowns if site.inputs or site in standardised)
    differenced = difference_priors([site for site in joint.unknowns if site not in later], joint.terms)
    terms = [term for term in joint.terms if all(term is not walk.statement for walk in differenced.values())]
    children: dict[Site, Sequence[Array]] = {site: walk.series.inputs for site, walk in differenced.items()}
    children |= {site: standardised.get(site, site.inputs) for site in later}
    roots = [site for site in joint.unknowns if site not in children]
    noises = _noise_scales(terms, {site.node for site in roots}) if children else {}
    parents = {site: set(variables(map(as_node, inputs))) for site, inputs in children.items()}
    last = _coefficients(roots, set(variables(noises.values())).union(*parents.values())) if children else []
    many = sum(site.node.size for site in children) >= _FEWEST_EFFECTS
    scales = {x for site in children for x in parents[site] - _slopes(site)}
    spreads = {site for site in roots if many and site.node in scales and _is_group_scale(site)}
    size = sum(site.node.size for site in last)
    found: list[Coordinates] = []
    for site in *(site for site in roots if site not in last), *children:
        noise: Any = rewrite(noises[site.node]) if site.node in noises and site in children else 1
        if site in standardised:
            mu, scale = (rewrite(x) if isinstance(x, Node) else x for x in standardised[site])
            found.append(_elements(site, noise, mu, scale, size).as_standard())
        elif site in differenced:
            found.append(_random_walk(site, differenced[site], rewrite, noise, (*joint.unknowns, *terms)))
        elif site in spreads:
            found.append(GroupScale(site))
        else:
            found.append(_choose(rewritten(site, rewrite), noise, size, (*joint.unknowns, *terms)))
        rewrite[site.node] = found[-1].value
    tail = coefficient_coordinates(last, [c for c in found if isinstance(c, GroupEffects)])
    rewrite.update((c.site.node, c.value) for c in tail)
    return found + tail


def _slopes(site: Site) -> set[Node]:
    """The unknowns that enter only the mean of a series' steps."""
    if not site.node.size or not isinstance(site.d, Markov) or not isinstance(site.d.template, LocationScale):
        return set()
    rest: Any = site.d.conditionals(site.node)
    return set(variables([as_node(rest.mu)])).difference(variables([as_node(rest.sigma)]))


def _is_group_scale(site: Site) -> bool:
    """Whether the prior of a hierarchy's parameter reaches down to 0 with a density that does not vanish."""
    if len(site.shape) > 1 or site.node.size > _MOST_SCALES:
        return False
    return always(site.d.lower == 0) if isinstance(site.d, Uniform) else isinstance(site.d, _PEAKED_AT_ZERO)


def _choose(site: Site, noise: Array, coefficients: int, statements: Sequence[Site]) -> Coordinates:
    d = site.d
    if d.discrete:
        return DiscreteCoordinates(site)
    if not site.node.size or not site.inputs:
        return Coordinates(site)
    if isinstance(d, Field):
        return NonCentredField(site, noise)
    if d.standard() is None:
        series = AutoregressiveInnovations.of(site, noise, statements) or StateSpaceInnovations.of(
            site, noise
        )
        return series or NonCentredConstrained.of(site, noise) or Coordinates(site)
    scale = d.chol if d.event_ndim else d.sigma
    if not isinstance(d.mu, Node) and not isinstance(scale, Node):
        return Coordinates(site)
    if d.event_ndim:
        return NonCentredVectors(site, noise, d.mu, scale)
    return _elements(site, noise, d.mu, scale, coefficients)


def _random_walk(
    site: Site, walk: DifferencePrior, rewrite: Rewriter, noise: Array, others: Sequence[Site]
) -> Coordinates:
    series = rewritten(walk.series, rewrite)
    found = (
        AutoregressiveInnovations.of(series, noise, others)
        if walk.order == 1
        else StateSpaceInnovations.of(series, noise, walk.order)
    )
    assert found
    found.site = site
    found.log_prior = add_up([scored(site, found.value), found.log_jacobian])
    return found


def _elements(site: Site, noise: Array, mu: Array, scale: Array, coefficients: int) -> NonCentred:
    few = len(site.shape) == 1 and 1 < site.node.size <= MOST_GROUPS
    if coefficients and few and not np.ndim(scale) and always(mu == 0):
        return GroupEffects(site, noise, mu, scale, coefficients)
    return NonCentredElements(site, noise, mu, scale)


def _coefficients(roots: Sequence[Site], needed: Collection[Node]) -> list[Site]:
    """The unbounded latents on which no other unknown's coordinates depend. Any may be an intercept."""
    free = [site for site in roots if site.node not in needed and not site.d.discrete and site.node.size]
    found = [site for site in free if isinstance(site.d.transform, Identity) and len(site.shape) < 2]
    found.sort(key=lambda site: site.node.size)
    ends = np.cumsum([site.node.size for site in found])
    return [site for site, end in zip(found, ends, strict=True) if end <= MOST_COEFFICIENTS]


def _noise_scales(terms: Sequence[Site], placed: Collection[Node]) -> dict[Node, Node]:
    """For unknowns that the data see only as a location with one unknown noise scale, that scale."""
    seen: dict[Node, set[Node | None]] = {}
    for term in terms:
        sigma = getattr(term.d, "sigma", None)
        usable = isinstance(sigma, Node) and not sigma.ndim and all(x in placed for x in variables([sigma]))
        for unknown in variables(term.inputs):
            seen.setdefault(unknown, set()).add(sigma if usable else None)
    return {unknown: sigma for unknown, (sigma, *others) in seen.items() if sigma is not None and not others}
