"""Log densities as a user of emcee writes them: plain Python functions of one array, which are not traced."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Problem(NamedTuple):
    log_prob: Callable
    start: np.ndarray
    traceable: Callable | None = None  # the same density in NumPy calls alone


def line():
    from scipy import stats

    rng = np.random.default_rng(1)
    x = rng.uniform(0, 10, 50)
    y = 4 - x + rng.normal(0, 0.7, 50)

    def log_prob(theta):
        intercept, slope, log_sigma = theta
        if not -10 < log_sigma < 10:
            return -np.inf
        return stats.norm.logpdf(y, intercept + slope * x, np.exp(log_sigma)).sum()

    def traceable(theta):
        return -0.5 * np.sum(((y - theta[0] - theta[1] * x) / np.exp(theta[2])) ** 2) - len(y) * theta[2]

    return Problem(log_prob, np.array([1.0, 0.0, 0.0]), traceable)


def gaussian():
    """Ten dimensions, with neighbours correlated by 0.9 and scales from 0.1 to 10."""
    scales, index = np.geomspace(0.1, 10, 10), np.arange(10)
    precision = np.linalg.inv(0.9 ** np.abs(index - index[:, None]) * np.outer(scales, scales))

    def traceable(x):
        return -0.5 * (x - 1) @ precision @ (x - 1)

    return Problem(lambda x: float(traceable(x)), np.zeros(10), traceable)


def banana():
    def traceable(x):
        return -0.5 * x[0] ** 2 - 0.5 * ((x[1] - x[0] ** 2) / 0.5) ** 2

    return Problem(lambda x: float(traceable(x)), np.array([0.5, 0.5]), traceable)


def predator_prey():
    """The logs of four rates, two starting populations and the noise, from 21 years of simulated counts."""
    from scipy import integrate

    years, guess = np.arange(21.0), np.log([0.6, 0.03, 0.9, 0.03, 30, 5, 0.3])

    def solve(birth, predation, death, growth, prey, predators):
        def change(z, t):
            return birth - predation * np.exp(z[1]), growth * np.exp(z[0]) - death

        return integrate.odeint(change, np.log([prey, predators]), years, rtol=1e-6, atol=1e-6)

    seen = solve(0.55, 0.028, 0.8, 0.024, 34, 6) + np.random.default_rng(1).normal(0, 0.25, (21, 2))

    def log_prob(theta):
        if np.abs(theta - guess).max() > 3:
            return -np.inf
        misfit = (seen - solve(*np.exp(theta[:6]))) / np.exp(theta[6])
        return -2 * np.sum((theta - guess) ** 2) - 0.5 * np.sum(misfit**2) - seen.size * theta[6]

    return Problem(log_prob, guess)


PROBLEMS = {problem.__name__: problem for problem in (line, gaussian, banana, predator_prey)}
