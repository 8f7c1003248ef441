"""Automatic centring of latents of the form `x = mu + sigma * z`, where mu or sigma is itself unknown.

Warm-up fits a Gaussian, with a `precision` and a `centre`, to what the rest of the model says about each
element of x. The sampler's coordinate is then x, standardised by the mean and spread that this Gaussian and
the prior give it for the current mu and sigma. With no precision that is the non-centred form, and with much
it is the centred one. In between it follows sigma, as no fixed blend of the two can.
Where the data have an unknown noise scale, the precision is in units of that, and so follows it too.
Any settings give an exact change of variables, so a poor fit costs only speed.
"""

from fermiac.models.reparameterisation.choice import coordinates_of
from fermiac.models.reparameterisation.location_scale import Centred, usable_draws

__all__ = ["Centred", "coordinates_of", "usable_draws"]
