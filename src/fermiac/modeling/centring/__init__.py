"""Automatic centring of latents of the form `x = mu + sigma * z`, where mu or sigma is itself unknown.

Warm-up fits a Gaussian, with a `precision` and a `centre`, to what the rest of the model says about each
element of x. The sampler's coordinate is then x, standardised by the mean and spread that this Gaussian and
the prior give it for the current mu and sigma. With no precision that is the non-centred form, and with much
it is the centred one. In between it follows sigma, as no fixed blend of the two can.
Any settings give an exact change of variables, so a poor fit costs only speed.
"""

from fermiac.modeling.centring.by_hand import ByHand, Placement, placements
from fermiac.modeling.centring.elements import Centred, CentredElements
from fermiac.modeling.centring.series import CentredSeries
from fermiac.modeling.centring.vectors import CentredVectors
from fermiac.modeling.story import Site

__all__ = ["ByHand", "Centred", "Placement", "centred", "placements"]


def centred(site: Site) -> Centred | None:
    """Centred coordinates for a latent, if its location or its scale is unknown."""
    if site.node.size and site.inputs:
        for kind in CentredElements, CentredVectors, CentredSeries:
            if found := kind.of(site):
                return found
    return None
