"""Chooses the parameterisation of each latent, and the order in which they are computed."""

from collections.abc import Collection, Sequence
from typing import Any

from fermiac.distributions.families.fields import Field
from fermiac.graph import Array, Node, variables
from fermiac.graph.rewriter import Rewriter
from fermiac.models.joint.joint import Joint, rewritten
from fermiac.models.reparameterisation.autoregressive import AutoregressiveInnovations
from fermiac.models.reparameterisation.constrained import NonCentredConstrained
from fermiac.models.reparameterisation.coordinates import Coordinates, DiscreteCoordinates
from fermiac.models.reparameterisation.fields import NonCentredField
from fermiac.models.reparameterisation.multivariate import NonCentredVectors
from fermiac.models.reparameterisation.non_centred import NonCentredElements
from fermiac.models.reparameterisation.standard_latents import standard_latents
from fermiac.models.tracing.trace import Site


def coordinates_of(joint: Joint, rewrite: Rewriter) -> list[Coordinates]:
    """Coordinates for every unknown. The rewriter learns each unknown's value in terms of them."""
    standardised = standard_latents(joint)
    children = dict.fromkeys(site for site in joint.unknowns if site.inputs or site in standardised)
    roots = [site for site in joint.unknowns if site not in children]
    noises = _noise_scales(joint.terms, {site.node for site in roots}) if children else {}
    found: list[Coordinates] = []
    for site in *roots, *children:
        noise: Any = rewrite(noises[site.node]) if site.node in noises and site in children else 1
        if site in standardised:
            mu, scale = (rewrite(x) if isinstance(x, Node) else x for x in standardised[site])
            found.append(NonCentredElements(site, noise, mu, scale).as_standard())
        else:
            found.append(_choose(rewritten(site, rewrite), noise, (*joint.unknowns, *joint.terms)))
        rewrite[site.node] = found[-1].value
    return found


def _choose(site: Site, noise: Array, statements: Sequence[Site]) -> Coordinates:
    d = site.d
    if d.discrete:
        return DiscreteCoordinates(site)
    if not site.node.size or not site.inputs:
        return Coordinates(site)
    if isinstance(d, Field):
        return NonCentredField(site, noise)
    if d.standard() is None:
        series = AutoregressiveInnovations.of(site, noise, statements)
        return series or NonCentredConstrained.of(site, noise) or Coordinates(site)
    scale = d.chol if d.event_ndim else d.sigma
    if not isinstance(d.mu, Node) and not isinstance(scale, Node):
        return Coordinates(site)
    return (NonCentredVectors if d.event_ndim else NonCentredElements)(site, noise, d.mu, scale)


def _noise_scales(terms: Sequence[Site], placed: Collection[Node]) -> dict[Node, Node]:
    """For unknowns that the data see only as a location with one unknown noise scale, that scale."""
    seen: dict[Node, set[Node | None]] = {}
    for term in terms:
        sigma = getattr(term.d, "sigma", None)
        usable = isinstance(sigma, Node) and not sigma.ndim and all(x in placed for x in variables([sigma]))
        for unknown in variables(term.inputs):
            seen.setdefault(unknown, set()).add(sigma if usable else None)
    return {unknown: sigma for unknown, (sigma, *others) in seen.items() if sigma is not None and not others}
