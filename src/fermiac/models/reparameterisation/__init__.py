"""The non-centred parameterisation, applied automatically to `x = mu + sigma * z` with unknown mu or sigma.

Warm-up fits a Gaussian, with a `precision` and a `centre`, to what the rest of the model says about each
element of x. The sampler's coordinate is then x, standardised by the mean and spread that this Gaussian and
the prior give it for the current mu and sigma. With no precision that is the non-centred form, and with much
it is the centred one. In between it follows sigma, as no fixed blend of the two can.
Where the data have an unknown noise scale, the precision is in units of that, and so follows it too.
Any settings give an exact change of variables, so a poor fit costs only speed.
"""

from fermiac.models.reparameterisation.choice import coordinates_of
from fermiac.models.reparameterisation.non_centred import NonCentred, usable_draws

__all__ = ["NonCentred", "coordinates_of", "usable_draws"]
