"""One small model for each feature of the modelling language, one file per library, and their simulated data.

Only the time per gradient is measured, so the data need only lie in each model's support.
"""

import numpy as np

CLASSES = 4


def regression(outcome, name="y"):
    return lambda rng, n: {"x": rng.standard_normal((n, 3)), name: outcome(rng, n)}


def series(rng, n):
    return {"y": rng.standard_normal(n)}


def counts(rng, n):
    return rng.negative_binomial(2, 0.4, n)


def censored(rng, n):
    return {"x": rng.standard_normal((n, 3)), "y": rng.weibull(1.5, n), **split(n)}


def grouped(rng, n):
    groups = n // 10
    return {"groups": groups, "group": rng.integers(groups, size=n), "w": rng.standard_normal(n)}


def missing(rng, n):
    return {"w": rng.standard_normal(n), **series(rng, n), **split(n)}


def split(n):
    """The rows seen exactly, and the fifth of them that are censored or missing."""
    rows = np.arange(n)
    return {"seen": rows[rows % 5 > 0], "unseen": rows[rows % 5 == 0]}


ROWS, STEPS = (100, 100_000), (100, 10_000)

#: feature: (its small and large size, its data at a size)
FEATURES = {
    "student_t": (ROWS, regression(lambda rng, n: rng.standard_t(4, n))),
    "gamma": (ROWS, regression(lambda rng, n: rng.gamma(2, size=n))),
    "negative_binomial": (ROWS, regression(counts)),
    "beta": (ROWS, regression(lambda rng, n: rng.beta(2, 3, n))),
    "ordered_logistic": (ROWS, regression(lambda rng, n: rng.integers(CLASSES, size=n), "category")),
    "softmax": (ROWS, regression(lambda rng, n: rng.integers(CLASSES, size=n), "category")),
    "truncated": (ROWS, regression(lambda rng, n: np.abs(rng.standard_normal(n)))),
    "censored": (ROWS, censored),
    "zero_inflated": (ROWS, regression(counts)),
    "mixture": (STEPS, series),
    "labels": (STEPS, series),
    "groups": (ROWS, lambda rng, n: {**grouped(rng, n), "y": counts(rng, n)}),
    "correlated": (STEPS, lambda rng, n: {**grouped(rng, n), **series(rng, n)}),
    "gp": ((20, 300), lambda rng, n: {"x": np.linspace(-10, 10, n), **series(rng, n)}),
    "simplex": ((10, 1000), lambda rng, n: {"y": counts(rng, n)}),
    "cumsum": (STEPS, series),
    "scan": (STEPS, series),
    "markov": (STEPS, series),
    "hidden_markov": (STEPS, series),
    "missing": (STEPS, missing),
    "change_point": ((100, 1000), lambda rng, n: {"y": counts(rng, n)}),
}


def load(case):
    """The arguments of the model of a case named "feature:size"."""
    name, size = case.split(":")
    return FEATURES[name][1](np.random.default_rng(0), int(size))
