"""Data for the tests of regression by formula, and ways to read a model without sampling it."""

import numpy as np
import pandas as pd

import fermiac as fm


def table(n=60, seed=0):
    """Numbers x, z and t, a factor f, groupings g and h, and a normal outcome y."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.normal(3, 2, n),
            "z": rng.uniform(1, 4, n),
            "t": rng.uniform(0, 24, n),
            "f": np.resize(["low", "mid", "high"], n),
            "g": np.resize(list("ABCDE"), n),
            "h": np.resize([1, 1, 2, 2], n),
        }
    )
    return data.assign(y=rng.normal(1 + 0.5 * data.x + np.resize(rng.normal(size=5), n)))


def terms(model):
    return list(model.trace.coords["term"])


def mean_at(model, name="y", **given):
    """The mean of a normal outcome at these values of the latents."""
    return fm.simulate(model, 1, given=given | {"sigma": 1e-12}, rng=0)[name][0]


def design(model):
    """The design matrix of a normal model, read off its means."""
    return np.column_stack([mean_at(model, b=b) for b in np.eye(len(terms(model)))])
