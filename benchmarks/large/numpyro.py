"""The large set in NumPyro, with non-centred effects and the topics summed out."""

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import factor, sample
from numpyro.distributions import constraints

from benchmarks.large import by_description
from benchmarks.models.numpyro import flat


def standard(name, size):
    return sample(name, dist.Normal().expand([int(size)]))


@by_description
def __getattr__(mixed):
    def model(x, y, centre, scale, widths, codes=(), sizes=(), slopes=None):
        eta = sample("a", dist.Normal(centre, 2.5 * scale)) + x @ sample("b", dist.Normal(0, widths))
        for k, (code, size) in enumerate(zip(codes, sizes, strict=True)):
            z = standard(f"z{k}", size)
            eta += (sample(f"sd{k}", dist.HalfNormal(scale)) * z)[code]
            if mixed.slopes[k]:
                rho = 2 * sample(f"r{k}", dist.Beta(2, 2)) - 1  # LKJ(2) in two dimensions
                tilted = rho * z + jnp.sqrt(1 - rho**2) * standard(f"v{k}", size)
                eta += (sample(f"tau{k}", dist.HalfNormal(scale)) * tilted)[code] * slopes[k]
        if mixed.family == "normal":
            sample("y", dist.Normal(eta, sample("sigma", dist.HalfNormal(scale))), obs=y)
        else:
            sample(
                "y",
                dist.Poisson(jnp.exp(eta)) if mixed.family == "poisson" else dist.Bernoulli(logits=eta),
                obs=y,
            )

    return model


def bym2(edges, log_expected, scaling, y):
    rho, phi = sample("rho", dist.Beta(0.5, 0.5)), sample("phi", flat(shape=(len(y),)))
    factor(
        "field", -0.5 * (jnp.sum((phi[edges[0]] - phi[edges[1]]) ** 2) + (phi.sum() / (0.001 * len(y))) ** 2)
    )
    mix = jnp.sqrt(1 - rho) * standard("theta", len(y)) + jnp.sqrt(rho / scaling) * phi
    log_risk = sample("a", dist.Normal()) + sample("sigma", dist.HalfNormal(1)) * mix
    sample("y", dist.Poisson(jnp.exp(log_expected + log_risk)), obs=y)


def seasonal(x, w, y, low, high):
    sigma = sample("sigma", flat(constraints.positive_ordered_vector, (3,)))
    factor("scales", dist.StudentT(4).log_prob(sigma))
    level = sample("level", dist.Uniform(low, high).expand([len(y)]))
    season, b = sample("season", flat(shape=(len(y),))), sample("b", flat(shape=(2,)))
    totals = jnp.append(0.0, season.cumsum())
    factor("seasons", dist.Normal(0, sigma[0]).log_prob(totals[12:] - totals[:-12]))
    factor("walk", dist.Normal(level[:-1], sigma[1]).log_prob(level[1:]))
    sample("y", dist.Normal(level + season + b[0] * x + b[1] * w, sigma[2]), obs=y)


def splines(x, basis, x_noise, basis_noise, y):
    def curve(k, centre, scale, x, basis):
        line = sample(f"a{k}", dist.StudentT(3, centre, scale)) + x @ sample(f"b{k}", flat(shape=x.shape[1:]))
        sd = sample(f"sd{k}", dist.FoldedDistribution(dist.StudentT(3, 0, 36)))
        return line + basis @ (sd * standard(f"z{k}", basis.shape[1]))

    sample(
        "y", dist.Normal(curve(0, -13, 36, x, basis), jnp.exp(curve(1, 0, 10, x_noise, basis_noise))), obs=y
    )


def topics(documents, vocabulary, group, category):
    theta = sample("theta", dist.Dirichlet(jnp.ones((documents, 2))))
    phi = sample("phi", dist.Dirichlet(jnp.ones((2, vocabulary))))
    factor("word", jnp.log(theta @ phi)[group, category])
