"""The posteriors, each written once for all libraries.

A vector `x` has a normal prior. `log_likelihood(xp, x, k)` takes the library's array module, and a discrete
switch `k`: a latent in Fermiac, and for the peers all its values, which they sum out.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

COUNTS = np.arange(60)  # of a Poisson switch: the rest hold under 1e-20


class Posterior(NamedTuple):
    size: int
    prior_sd: float
    log_likelihood: Callable
    cut: float
    exact: float  # the probability that x[0] > cut
    weights: Any = None  # of the switch
    rate: float | None = None  # if those are Poisson's


def log_sum_exp(xp, terms):
    top = xp.max(terms)
    return top + xp.log(xp.sum(xp.exp(terms - top)))


def summed_out(xp, posterior, x):
    """The log likelihood of x alone."""
    if posterior.weights is None:
        return posterior.log_likelihood(xp, x, None)
    terms = posterior.log_likelihood(xp, x, np.arange(len(posterior.weights)))
    return log_sum_exp(xp, np.log(posterior.weights) + terms)


def normal(x, mean, sd):
    return -0.5 * ((x - mean) / sd) ** 2


def on_grid(size, prior_sd, cut, log_likelihood, rate=None):
    """One or two coordinates, by the midpoint rule within five standard deviations of the prior."""
    count = 200_000 if size == 1 else 2000
    axis = cut + 10 * prior_sd * (np.arange(count) + 0.5 - count / 2) / count
    x = np.array(np.meshgrid(*[axis] * size, indexing="ij"))
    weights = rate and stats.poisson.pmf(COUNTS, rate)
    terms = log_likelihood(np, x, COUNTS[:, None])
    terms = special.logsumexp(terms, 0, weights[:, None]) if rate else terms
    mass = special.softmax(terms + normal(x, 0, prior_sd).sum(0))
    return Posterior(size, prior_sd, log_likelihood, cut, float(mass[x[0] > cut].sum()), weights, rate)


#: The log density of one standardised coordinate of a mode, but for a constant.
SHAPES = {
    "normal": lambda xp, z: -0.5 * z**2,
    "heavy": lambda xp, z: -3 * xp.log1p(z**2 / 5),
    "skewed": lambda xp, z: 2 * z - 3 * xp.logaddexp(0.0, z),
}


def mixture(size, shares, centres, widths, shape="normal", turned=False, switch=False, prior_sd=5.0):
    """Modes with these shares of the posterior, and these centres in x[0]. The seed places the rest.

    Each is a product along axes that leave x[0] alone, so one-dimensional integrals give the answer.
    """
    rng, modes, log_weights, beyond = np.random.default_rng(size), [], [], []
    cut, z = (centres[-2] + centres[-1]) / 2, np.linspace(-300, 300, 60_001)
    for share, centre, width in zip(shares, centres, widths, strict=True):
        mean, scale = np.append(centre, rng.normal(0, 1, size - 1)), width * rng.uniform(0.5, 1.5, size)
        turn = np.eye(size)
        if turned:
            turn[1:, 1:] = np.linalg.qr(rng.normal(size=(size - 1, size - 1)))[0]
        terms = SHAPES[shape](np, z) + normal(mean[:, None] + scale[:, None] * z, 0, prior_sd)
        log_weights.append(np.log(share) - (special.logsumexp(terms, 1) + np.log(scale)).sum())
        beyond.append(special.softmax(terms[0])[centre + scale[0] * z > cut].sum())
        modes.append((turn if turned else None, mean, scale))

    def log_likelihood(xp, x, k):
        parts = [
            log_weight + xp.sum(SHAPES[shape](xp, ((x if turn is None else x @ turn) - mean) / scale))
            for log_weight, (turn, mean, scale) in zip(log_weights, modes, strict=True)
        ]
        return xp.stack(parts)[k] if switch else log_sum_exp(xp, xp.stack(parts))

    weights = np.full(len(shares), 1 / len(shares)) if switch else None
    return Posterior(size, prior_sd, log_likelihood, cut, float(np.dot(shares, beyond)), weights)


def frequency(xp, x, k):
    """A sinusoid seen at a few times, whose frequency has aliases."""
    times = np.array([0.0, 1.02, 2.0, 5.03, 8.97, 14.0])
    return sum(normal(np.sin(1.3 * t + 0.4), xp.sin(x[0] * t + 0.4), 0.25) for t in times)


def rings(xp, x, k):
    radii = ((x[0] - centre) ** 2 + x[1] ** 2 for centre in (-3.0, 4.0))
    return xp.logaddexp(*(normal(xp.sqrt(radius), 1.5, 0.1) for radius in radii))


def bananas(xp, x, k):
    left = normal(x[1], 0, 1) + normal(x[0], -3 - x[1] ** 2, 0.2)
    return xp.logaddexp(left, normal(x[1], 0, 0.7) + normal(x[0], 3 + x[1] ** 2, 0.1))


def himmelblau(xp, x, k):
    return -((x[0] ** 2 + x[1] - 11) ** 2) - (x[0] + x[1] ** 2 - 7) ** 2


POSTERIORS = {
    "square": partial(on_grid, 1, 2, 0, lambda xp, x, k: normal(x[0] ** 2, 4, 0.2) + 0.3 * x[0]),
    "cubic": partial(on_grid, 1, 3, 1, lambda xp, x, k: normal(x[0] ** 3 - 6 * x[0], 1, 0.3)),
    "aliases": partial(on_grid, 1, 8, 4, frequency),
    "count": partial(on_grid, 1, 1, 1.75, lambda xp, x, k: normal(k * x[0], 6, 0.05), rate=4),
    "product": partial(on_grid, 2, 2, 0, lambda xp, x, k: normal(x[0] * x[1], 5, 0.3) + 0.25 * x[0]),
    "rings": partial(on_grid, 2, 3, 0.5, rings),
    "bananas": partial(on_grid, 2, 4, 0, bananas),
    "himmelblau": partial(on_grid, 2, 3, 0, himmelblau),
    "needle_1": partial(mixture, 1, [0.7, 0.3], [-2, 3], [1, 0.003]),
    "minor_2": partial(mixture, 2, [0.95, 0.05], [-4, 5], [0.5, 0.5]),
    "three_3": partial(mixture, 3, [0.2, 0.5, 0.3], [-6, 0, 6], [0.05, 0.7, 0.2], turned=True),
    "switch_4": partial(mixture, 4, [0.25, 0.75], [-3, 3], [0.6, 0.06], switch=True),
    "heavy_5": partial(mixture, 5, [0.6, 0.4], [-5, 5], [0.5, 0.15], "heavy"),
    "skewed_8": partial(mixture, 8, [0.3, 0.7], [-5, 5], [0.2, 0.4], "skewed", turned=True),
    "five_10": partial(mixture, 10, [0.1, 0.3, 0.15, 0.25, 0.2], [-8, -4, 0, 4, 8], [0.3] * 5, turned=True),
    "switch_10": partial(mixture, 10, [0.8, 0.2], [-3, 3], [0.15, 0.5], "heavy", switch=True),
    "unequal_30": partial(mixture, 30, [0.35, 0.65], [-4, 4], [0.4, 0.6], turned=True),
    "skewed_50": partial(mixture, 50, [0.9, 0.1], [-5, 5], [0.4, 0.35], "skewed"),
    "switch_100": partial(mixture, 100, [0.5, 0.5], [-4, 4], [0.5, 0.55], switch=True),
    "lower_200": partial(mixture, 200, [1e-6, 1 - 1e-6], [-4, 4], [0.5, 0.6]),
}
