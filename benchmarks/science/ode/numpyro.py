"""The cases in NumPyro with Diffrax, whose manual advises `Tsit5`, and `Kvaerno5` where it is stiff."""

import diffrax
import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import sample


def solve(change, y0, ts, args, method=diffrax.Tsit5, atol=1e-6):
    return diffrax.diffeqsolve(
        diffrax.ODETerm(change),
        method(),
        0.0,
        ts[-1],
        None,
        y0,
        args,
        saveat=diffrax.SaveAt(ts=ts),
        stepsize_controller=diffrax.PIDController(rtol=1e-6, atol=atol),
        throw=False,
    ).ys


def lynx(ts, y_init, y):
    prior = dist.TruncatedNormal(jnp.array([1, 0.05, 1, 0.05]), jnp.array([0.5, 0.05, 0.5, 0.05]), low=0)
    theta = sample("theta", prior)
    z_init = sample("z_init", dist.LogNormal(jnp.log(10), 1).expand([2]))
    sigma = sample("sigma", dist.LogNormal(-1, 1).expand([2]))

    def change(t, z, theta):
        return jnp.stack([(theta[0] - theta[1] * z[1]) * z[0], (theta[3] * z[0] - theta[2]) * z[1]])

    sample("y_init", dist.LogNormal(jnp.log(z_init), sigma), obs=y_init)
    sample("y", dist.LogNormal(jnp.log(solve(change, z_init, ts, theta)), sigma), obs=y)


def robertson(ts, centre, y):
    k = jnp.exp(centre + sample("log_k", dist.Normal(0, 1).expand([3])))
    sigma = sample("sigma", dist.LogNormal(-2, 1))

    def change(t, z, k):
        slow, fast, back = k[0] * z[0], k[1] * z[1] ** 2, k[2] * z[1] * z[2]
        return jnp.stack([back - slow, slow - back - fast, fast])

    z = solve(change, jnp.array([1.0, 0, 0]), ts, k, diffrax.Kvaerno5, 1e-9)
    sample("y", dist.LogNormal(jnp.log(z), sigma), obs=y)


def patients(centre, offsets, dose, y):
    mu = centre + sample("mu", dist.Normal(0, 0.5).expand([3]))
    omega = sample("omega", dist.HalfNormal(0.5).expand([3]))
    own = jnp.exp(mu + omega * sample("z", dist.Normal(0, 1).expand([len(dose), 3])))
    km = sample("km", dist.LogNormal(1, 0.5))
    sigma = sample("sigma", dist.LogNormal(-2, 0.5))

    def change(t, x, args):
        p, km = args
        return jnp.stack([-p[0] * x[0], p[0] * x[0] - p[1] * x[1] / (km * p[2] + x[1])])

    def levels(p, amount):
        def interval(x, _):
            states = solve(change, x.at[0].add(amount), offsets, (p, km))
            return states[-1], states[:, 1] / p[2]

        return jax.lax.scan(interval, jnp.zeros(2), length=4)[1].ravel()

    sample("y", dist.LogNormal(jnp.log(jax.vmap(levels)(own, dose)), sigma), obs=y)
