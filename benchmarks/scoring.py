"""Effective sample size and agreement with the references, by ArviZ for every contestant."""

import json
from functools import cache
from pathlib import Path

import numpy as np
from arviz_stats.base import array_stats

from benchmarks import cases

STANDARD_ERRORS = 5  # how far a mean or an sd may lie from its reference
PRECISION = 0.07  # the largest Monte Carlo error of a mean, in reference sds
PEER_RHAT = 1.05  # a peer gives no verdict: it is ok with no divergence and no R-hat above this


def exact(mean, sd):
    return {"mean": mean, "sd": sd, "mcse_mean": 0, "mcse_sd": 0}


def coin(flips, y):
    a, b = y + 1, flips - y + 1
    return {"p": exact(a / (a + b), np.sqrt(a * b / (a + b + 1)) / (a + b))}


def normal(y):
    """By quadrature, on a grid that reaches 10 standard errors each way."""
    offsets = np.linspace(-10, 10, 801) * y.std() / np.sqrt(len(y))
    mu, sigma = np.meshgrid(y.mean() + offsets, y.std() + offsets)
    squares = len(y) * (y.var() + (y.mean() - mu) ** 2)
    log_density = -(mu**2) / 200 - sigma - len(y) * np.log(sigma) - squares / (2 * sigma**2)
    weights = np.exp(log_density - log_density.max())

    def moments(x):
        mean = np.average(x, weights=weights)
        return exact(mean, np.sqrt(np.average((x - mean) ** 2, weights=weights)))

    return {"mu": moments(mu), "sigma": moments(sigma)}


SOLVED = {"coin": coin, "normal": normal}


@cache
def reference(case, folder):
    """{variable: {statistic: values}}, or None for a case without a reference."""
    if case in SOLVED:
        return SOLVED[case](**cases.load(case, folder))
    if case == "election" or case not in (*cases.CASES, "lynx"):
        return None
    path = Path(folder, "reference", f"{case.removesuffix('_centred')}.json")
    return json.loads(path.read_text())["variables"]


def by_element(draws):
    """(element, chain, draw), the order that ArviZ's array interface takes."""
    return np.moveaxis(draws.reshape(*draws.shape[:2], -1), -1, 0)


def distance(draws, expected):
    """The worst error of a mean or an sd in standard errors, and the worst precision of a mean."""
    errors, precisions = [], []
    for name, known in expected.items():
        x = by_element(draws[name])
        for statistic, value in {"mean": x.mean(axis=(1, 2)), "sd": x.std(axis=(1, 2), ddof=1)}.items():
            own = array_stats.mcse(x, method=statistic)
            errors.extend(abs(value - known[statistic]) / np.hypot(own, known[f"mcse_{statistic}"]))
            if statistic == "mean":
                precisions.extend(own / known["sd"])
    return float(np.max(errors)), float(np.max(precisions))


@np.errstate(all="ignore")  # a stuck chain has no variance
def score(case, folder, outcome):
    """A run's ESS, R-hat and verdicts. "agrees" is None without a reference."""
    derived = cases.DERIVED.get(case, ())
    latents = np.concatenate([by_element(x) for name, x in outcome.draws.items() if name not in derived])
    latents = latents[np.ptp(latents, axis=(1, 2)) != 0]  # such as the zeros of a Cholesky factor
    bulk, tail = array_stats.ess(latents), array_stats.ess(latents, method="tail", prob=(0.05, 0.95))
    rhat = float(np.max(array_stats.rhat(latents)))
    ok = (not outcome.divergences and rhat <= PEER_RHAT) if outcome.ok is None else outcome.ok
    scores = {"ess": float(np.nan_to_num(np.min([bulk, tail]))), "rhat": rhat, "ok": ok, "agrees": None}
    if expected := reference(case, folder):
        error, precision = distance(outcome.draws, expected)
        agrees = ok and error <= STANDARD_ERRORS and precision < PRECISION
        scores |= {"distance": error, "precision": precision, "agrees": agrees}
    return scores | {"divergences": outcome.divergences, "gradients": outcome.gradients}
