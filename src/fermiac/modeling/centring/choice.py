"""Which coordinates each unknown gets, and in what order."""

from collections.abc import Collection, Sequence

from fermiac.graph import Array, Node, variables
from fermiac.graph.rewriter import Rewriter
from fermiac.modeling.centring.by_hand import ByHand, placements
from fermiac.modeling.centring.elements import CentredElements
from fermiac.modeling.centring.series import CentredSeries
from fermiac.modeling.centring.vectors import CentredVectors
from fermiac.modeling.coordinates import Coordinates, Whole
from fermiac.modeling.joint import Joint, rewritten
from fermiac.modeling.story import Site


def coordinates_of(joint: Joint, rewrite: Rewriter) -> list[Coordinates]:
    """Coordinates for every unknown. The rewriter learns each unknown's value in terms of them."""
    by_hand = placements(joint.unknowns, [x for site in (*joint.unknowns, *joint.terms) for x in site.inputs])
    later = dict.fromkeys(site for site in joint.unknowns if site.inputs or site in by_hand)
    first = [site for site in joint.unknowns if site not in later]
    noises = _noises(joint.terms, {site.node for site in first}) if later else {}
    found = []
    for site in *first, *later:
        noise = rewrite(noises[site.node]) if site.node in noises and site in later else 1
        if site in by_hand:
            found.append(ByHand(site, noise, *map(rewrite, by_hand[site])))
        else:
            found.append(_choose(rewritten(site, rewrite), noise))
        rewrite[site.node] = found[-1].value
    return found


def _choose(site: Site, noise: Array) -> Coordinates:
    if site.d.discrete:
        return Whole(site)
    if site.node.size and site.inputs:
        for kind in CentredElements, CentredVectors, CentredSeries:
            if centred := kind.of(site, noise):
                return centred
    return Coordinates(site)


def _noises(terms: Sequence[Site], placed: Collection[Node]) -> dict[Node, Node]:
    """For unknowns that the data see only as a location with one unknown noise scale, that scale."""
    seen: dict[Node, set[Node | None]] = {}
    for term in terms:
        sigma = getattr(term.d, "sigma", None)
        usable = isinstance(sigma, Node) and not sigma.ndim and all(x in placed for x in variables([sigma]))
        for unknown in variables(term.inputs):
            seen.setdefault(unknown, set()).add(sigma if usable else None)
    return {unknown: sigma for unknown, (sigma, *others) in seen.items() if sigma is not None and not others}
