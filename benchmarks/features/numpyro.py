"""The features in NumPyro. Discrete unknowns are summed out by hand, in linear time."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import factor, sample

from benchmarks.features import CLASSES
from benchmarks.models.numpyro import flat, forward
from benchmarks.models.numpyro import gp as gp


def standard(name, *shape):
    return sample(name, dist.Normal(0, 1).expand(shape))


def linear(x):
    return x @ standard("b", x.shape[1])


def positive(name, *shape):
    return sample(name, dist.Exponential(1).expand(shape))


def components():
    return sample("p", dist.Dirichlet(jnp.ones(CLASSES))), standard("mu", CLASSES)


def student_t(x, y):
    sample("y", dist.StudentT(positive("nu"), linear(x), positive("sigma")), obs=y)


def gamma(x, y):
    alpha = positive("alpha")
    sample("y", dist.Gamma(alpha, alpha * jnp.exp(-linear(x))), obs=y)


def negative_binomial(x, y):
    sample("y", dist.NegativeBinomial2(jnp.exp(linear(x)), positive("phi")), obs=y)


def beta(x, y):
    sample("y", dist.BetaProportion(jax.nn.sigmoid(linear(x)), positive("phi")), obs=y)


def ordered_logistic(x, category):
    cuts = sample("cuts", flat(dist.constraints.ordered_vector, (CLASSES - 1,)))
    factor("cuts_prior", dist.Normal(0, 1).log_prob(cuts))
    sample("category", dist.OrderedLogistic(linear(x), cuts), obs=category)


def softmax(x, category):
    sample("category", dist.Categorical(logits=x @ standard("b", x.shape[1], CLASSES)), obs=category)


def truncated(x, y):
    sample("y", dist.TruncatedNormal(linear(x), positive("sigma"), low=0), obs=y)


def censored(x, y, seen, unseen):
    alpha, scale = positive("alpha"), jnp.exp(linear(x))
    sample("y", dist.Weibull(scale[seen], alpha), obs=y[seen])
    factor("survival", -((y[unseen] / scale[unseen]) ** alpha))


def zero_inflated(x, y):
    sample("y", dist.ZeroInflatedPoisson(sample("p", dist.Uniform(0, 1)), jnp.exp(linear(x))), obs=y)


def mixture(y):
    p, mu = components()
    sample(
        "y", dist.MixtureSameFamily(dist.Categorical(p), dist.Normal(mu, positive("sigma", CLASSES))), obs=y
    )


labels = mixture


def groups(groups, group, w, y):
    a = sample("a", dist.Normal(0, positive("tau")).expand([groups]))
    sample("y", dist.Poisson(jnp.exp(a[group] + standard("b") * w)), obs=y)


def correlated(groups, group, w, y):
    chol = positive("tau", 2)[:, None] * sample("L", dist.LKJCholesky(2, 2))
    u = sample("u", dist.MultivariateNormal(0, scale_tril=chol).expand([groups]))
    sample("y", dist.Normal(u[group, 0] + u[group, 1] * w, positive("sigma")), obs=y)


def simplex(y):
    p = sample("p", dist.Dirichlet(positive("alpha") * jnp.ones(len(y))))
    sample("y", dist.Multinomial(y.sum(), p), obs=y)


def cumsum(y):
    sample("y", dist.Normal(positive("tau") * jnp.cumsum(standard("z", len(y))), positive("sigma")), obs=y)


def scan(y):
    p = sample("p", dist.Uniform(0, 1))
    _, levels = jax.lax.scan(lambda level, observed: (level + p * (observed - level), level), 0.0, y)
    sample("y", dist.Normal(levels, positive("sigma")), obs=y)


def markov(y):
    p, tau = sample("p", dist.Uniform(0, 1)), positive("tau")
    h = sample("h", flat(shape=y.shape))
    factor("series", dist.Normal(0, 1).log_prob(h[0]) + dist.Normal(p * h[:-1], tau).log_prob(h[1:]).sum())
    sample("y", dist.Normal(0, jnp.exp(h / 2)), obs=y)


def hidden_markov(y):
    transition = sample("transition", dist.Dirichlet(jnp.ones(CLASSES)).expand([CLASSES]))
    p, mu = components()
    factor("y", forward(p, transition, dist.Normal(mu, 1).log_prob(y[:, None])))


def missing(w, y, seen, unseen):
    w = jnp.asarray(w).at[unseen].set(sample("w_unseen", flat(shape=unseen.shape)))
    sample("w", dist.Normal(standard("mu"), 1), obs=w)
    sample("y", dist.Normal(standard("b") * w, positive("sigma")), obs=y)


def change_point(y):
    early, late = dist.Poisson(positive("early")).log_prob(y), dist.Poisson(positive("late")).log_prob(y)
    factor("y", late.sum() + jax.nn.logsumexp(jnp.cumsum(early - late)))
