"""A posterior in NumPyro."""

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import factor, sample

from benchmarks.modes.posteriors import summed_out


def model(posterior):
    x = sample("x", dist.Normal(0, posterior.prior_sd).expand([posterior.size]))
    factor("likelihood", summed_out(jnp, posterior, x))
