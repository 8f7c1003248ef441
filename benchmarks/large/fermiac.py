"""The large set in Fermiac, as its users would write it: centred, and with its discrete latents."""

import numpy as np

import fermiac as fm
from benchmarks.large import by_description


@by_description
def __getattr__(mixed):
    @fm.model
    def model(x, y, centre, scale, widths, codes=(), sizes=(), slopes=None):
        eta = fm.latent("a", fm.Normal(centre, 2.5 * scale)) + x @ fm.latent("b", fm.Normal(0, widths))
        for k, (code, size) in enumerate(zip(codes, sizes, strict=True)):
            sd = fm.latent(f"sd{k}", fm.HalfNormal(scale), shape=(2,) if mixed.slopes[k] else ())
            if mixed.slopes[k]:
                root = sd[:, None] * fm.latent(f"root{k}", fm.LKJCholesky(2, 2))
                u = fm.latent(f"u{k}", fm.MvNormal(np.zeros(2), chol=root), shape=size)
                eta = eta + u[code, 0] + u[code, 1] * slopes[k]
            else:
                eta = eta + fm.latent(f"u{k}", fm.Normal(0, sd), shape=size)[code]
        if mixed.family == "normal":
            fm.observe("y", fm.Normal(eta, fm.latent("sigma", fm.HalfNormal(scale))), y)
        else:
            fm.observe(
                "y", fm.Poisson(log_rate=eta) if mixed.family == "poisson" else fm.Bernoulli(logit=eta), y
            )

    return model


@fm.model
def bym2(edges, log_expected, scaling, y):
    rho, phi = fm.latent("rho", fm.Beta(0.5, 0.5)), fm.latent("phi", fm.Flat(), shape=len(y))
    fm.factor("neighbours", fm.Normal(0, 1).logpdf(phi[edges[0]] - phi[edges[1]]).sum(), prior=True)
    fm.factor("centred", fm.Normal(0, 0.001 * len(y)).logpdf(phi.sum()), prior=True)
    theta = fm.latent("theta", fm.Normal(0, 1), shape=len(y))
    effect = fm.latent("sigma", fm.HalfNormal(1)) * (np.sqrt(1 - rho) * theta + np.sqrt(rho / scaling) * phi)
    fm.observe("y", fm.Poisson(log_rate=log_expected + fm.latent("a", fm.Normal(0, 1)) + effect), y)


@fm.model
def seasonal(x, w, y, low, high):
    sigma = fm.latent("sigma", fm.Ordered(fm.HalfStudentT(4, 1)), shape=3)
    level = fm.latent("level", fm.Uniform(low, high), shape=len(y))
    season = fm.latent("season", fm.Flat(), shape=len(y))
    yearly = np.lib.stride_tricks.sliding_window_view(season, 12).sum(-1)
    fm.factor("seasons", fm.Normal(0, sigma[0]).logpdf(yearly).sum(), prior=True)
    fm.factor("walk", fm.Normal(level[:-1], sigma[1]).logpdf(level[1:]).sum(), prior=True)
    b = fm.latent("b", fm.Flat(), shape=2)
    fm.observe("y", fm.Normal(level + season + b[0] * x + b[1] * w, sigma[2]), y)


@fm.model
def splines(x, basis, x_noise, basis_noise, y):
    def curve(k, centre, scale, x, basis):
        a, b = (
            fm.latent(f"a{k}", fm.StudentT(3, centre, scale)),
            fm.latent(f"b{k}", fm.Flat(), shape=x.shape[1]),
        )
        z = fm.latent(f"z{k}", fm.Normal(0, 1), shape=basis.shape[1])
        return a + x @ b + basis @ (fm.latent(f"sd{k}", fm.HalfStudentT(3, 36)) * z)

    fm.observe("y", fm.Normal(curve(0, -13, 36, x, basis), np.exp(curve(1, 0, 10, x_noise, basis_noise))), y)


@fm.model
def topics(documents, vocabulary, group, category):
    theta = fm.latent("theta", fm.Dirichlet(np.ones(2)), shape=documents)
    phi = fm.latent("phi", fm.Dirichlet(np.ones(vocabulary)), shape=2)
    fm.observe("word", fm.Categorical(phi[fm.latent("topic", fm.Categorical(theta[group]))]), category)
