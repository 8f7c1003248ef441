"""The structural series in NumPyro, with the Kalman filter as a `scan`, since it has none of its own."""

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist


def structural(transition, design, start, y):
    shocks = numpyro.sample("shocks", dist.HalfNormal(1).expand([3]))
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    state_cov = jnp.diag(jnp.pad(shocks**2, (0, 10)))

    def step(state, seen):
        mean, cov = transition @ state[0], transition @ state[1] @ transition.T + state_cov
        gain = cov @ design
        expected, variance = design @ mean, design @ gain + noise**2
        following = mean + gain * (seen - expected) / variance, cov - jnp.outer(gain, gain) / variance
        return following, (expected, variance)

    _, (expected, variance) = jax.lax.scan(step, (jnp.zeros(13), start**2 * jnp.eye(13)), y)
    numpyro.sample("y", dist.Normal(expected, jnp.sqrt(variance)), obs=y)
