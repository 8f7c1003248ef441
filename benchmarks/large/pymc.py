"""The large set in PyMC, with non-centred effects and the topics summed out."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms

from benchmarks.large import by_description


@by_description
def __getattr__(mixed):
    def model(x, y, centre, scale, widths, codes=(), sizes=(), slopes=None):
        eta = pm.Normal("a", centre, 2.5 * scale) + x @ pm.Normal("b", 0, widths)
        for k, (code, size) in enumerate(zip(codes, sizes, strict=True)):
            z = pm.Normal(f"z{k}", shape=int(size))
            eta += (pm.HalfNormal(f"sd{k}", scale) * z)[code]
            if mixed.slopes[k]:
                rho = 2 * pm.Beta(f"r{k}", 2, 2) - 1  # LKJ(2) in two dimensions
                tilted = rho * z + pt.sqrt(1 - rho**2) * pm.Normal(f"v{k}", shape=int(size))
                eta += (pm.HalfNormal(f"tau{k}", scale) * tilted)[code] * slopes[k]
        if mixed.family == "normal":
            pm.Normal("y", eta, pm.HalfNormal("sigma", scale), observed=y)
        elif mixed.family == "poisson":
            pm.Poisson("y", pt.exp(eta), observed=y)
        else:
            pm.Bernoulli("y", logit_p=eta, observed=y)

    return model


def bym2(edges, log_expected, scaling, y):
    rho, phi = pm.Beta("rho", 0.5, 0.5), pm.Flat("phi", shape=len(y))
    pm.Potential(
        "field", -0.5 * (pt.sum((phi[edges[0]] - phi[edges[1]]) ** 2) + (phi.sum() / (0.001 * len(y))) ** 2)
    )
    theta = pm.Normal("theta", shape=len(y))
    effect = pm.HalfNormal("sigma", 1) * (pt.sqrt(1 - rho) * theta + pt.sqrt(rho / scaling) * phi)
    pm.Poisson("y", pt.exp(log_expected + pm.Normal("a") + effect), observed=y)


def seasonal(x, w, y, low, high):
    increasing = transforms.Chain([transforms.log, transforms.ordered])
    sigma = pm.HalfStudentT("sigma", 4, 1, shape=3, default_transform=increasing, initval=[0.1, 0.2, 0.3])
    level, season = pm.Uniform("level", low, high, shape=len(y)), pm.Flat("season", shape=len(y))
    totals = pt.concatenate([[0.0], season.cumsum()])
    pm.Potential("seasons", pm.logp(pm.Normal.dist(0, sigma[0]), totals[12:] - totals[:-12]))
    pm.Potential("walk", pm.logp(pm.Normal.dist(level[:-1], sigma[1]), level[1:]))
    b = pm.Flat("b", shape=2)
    pm.Normal("y", level + season + b[0] * x + b[1] * w, sigma[2], observed=y)


def splines(x, basis, x_noise, basis_noise, y):
    def curve(k, centre, scale, x, basis):
        line = pm.StudentT(f"a{k}", 3, mu=centre, sigma=scale) + x @ pm.Flat(f"b{k}", shape=x.shape[1])
        return line + basis @ (pm.HalfStudentT(f"sd{k}", 3, 36) * pm.Normal(f"z{k}", shape=basis.shape[1]))

    pm.Normal("y", curve(0, -13, 36, x, basis), pt.exp(curve(1, 0, 10, x_noise, basis_noise)), observed=y)


def topics(documents, vocabulary, group, category):
    theta, phi = pm.Dirichlet("theta", np.ones((documents, 2))), pm.Dirichlet("phi", np.ones((2, vocabulary)))
    pm.Potential("word", pt.log(theta @ phi)[group, category])
