"""The map and the process in NumPyro."""

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import factor, sample


def areas(edges, scaling, expected, y):
    z = sample("z", dist.ImproperUniform(dist.constraints.real, (), (len(y),)))
    factor("field", -0.5 * (jnp.sum((z[edges[0]] - z[edges[1]]) ** 2) + (z.sum() / (0.001 * len(y))) ** 2))
    field = sample("sigma", dist.HalfNormal(1)) * z / scaling**0.5
    sample("y", dist.Poisson(expected * jnp.exp(sample("a", dist.Normal()) + field)), obs=y)


def process(x, frequencies, basis, y):
    amplitude, rate = (
        sample("amplitude", dist.HalfNormal(2)),
        3**0.5 / sample("length", dist.LogNormal(0, 0.5)),
    )
    sds = 2 * amplitude * rate**1.5 / (rate**2 + frequencies**2)
    f = basis @ (sds * sample("z", dist.Normal().expand([len(frequencies)])))
    sample("y", dist.Normal(f, sample("noise", dist.HalfNormal(1))), obs=y)
