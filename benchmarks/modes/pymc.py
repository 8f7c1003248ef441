"""A posterior in PyMC."""

import pymc as pm
import pytensor.tensor as pt

from benchmarks.modes.posteriors import summed_out


def model(posterior):
    x = pm.Normal("x", 0, posterior.prior_sd, shape=posterior.size)
    pm.Potential("likelihood", summed_out(pt, posterior, x))
