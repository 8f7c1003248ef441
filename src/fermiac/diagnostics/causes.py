"""What lies behind a problem. Each function looks at a bounded part of the draws."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.diagnostics.columns import Columns, Floats, Indices
from fermiac.diagnostics.statistics import summarize

_DIVERGENT, _OTHERS = 200, 1000  # draws that are compared
_SPELL = 30  # draws, within which two divergences count as one
_TIED = 50  # the inflation of a step's variance, 1 / (1 - R^2), that counts as a trade-off


def _evenly(items: NDArray[Any], most: int) -> NDArray[Any]:
    return items[:: max(1, math.ceil(len(items) / most))]


def divergent_scores(columns: Columns, latents: tuple[str, ...], diverging: NDArray[np.bool]) -> Floats:
    """For each latent column, the mean normal score of the divergent draws among the others.

    It is 0 where that is small, or where chance would give one column as much in 2% of runs.
    """
    bad, good = _evenly(np.argwhere(diverging), _DIVERGENT).T, _evenly(np.argwhere(~diverging), _OTHERS).T
    shifts, quantile = np.zeros(len(columns.of(latents))), NormalDist().inv_cdf
    if not good.size or not shifts.size:
        return shifts
    inside, outside = (
        np.hstack([columns.values[name][*where].reshape(where.shape[1], -1) for name in latents])
        for where in (bad, good)
    )
    scores = np.array([quantile(p) for p in np.linspace(0, 1, 2 * len(outside) + 3)[1:-1]])
    for i, (divergent, others) in enumerate(zip(inside.T, np.sort(outside.T), strict=True)):
        below = np.searchsorted(others, divergent, "left") + np.searchsorted(others, divergent, "right")
        shifts[i] = scores[below].mean()
    # A chain that is stuck diverges again and again at one place, which is no further evidence.
    together = (bad[0, :, None] == bad[0]) & (np.abs(bad[1, :, None] - bad[1]) <= _SPELL)
    noise = math.sqrt(together.mean() + 1 / len(outside))
    return np.where(np.abs(shifts) > max(0.5, noise * quantile(1 - 0.01 / shifts.size)), shifts, 0)


def settled_and_drifting(draws: Floats) -> tuple[NDArray[np.bool], NDArray[np.bool]]:
    """Judging each chain on its own: the columns in which all have settled, and those in which most drift."""
    chains = [summarize(chain[None]) for chain in draws]
    ess, r_hat = np.array([c.ess_bulk for c in chains]), np.array([c.r_hat for c in chains])
    settled = np.asarray(((ess > 20) & (r_hat < 1.1)).all(axis=0))
    # A random walk has an effective sample size of about 5, however long it is.
    return settled, np.median(ess, axis=0) < min(10, draws.shape[1] / 20)


def trading_off(columns: Columns, suspects: Indices) -> Indices:
    """Those of the suspects whose steps the others' steps all but fix, as a sum or as a product."""
    # Steps, since the paths of unrelated slow chains are correlated by chance. They are as long as they
    # can be while still outnumbering the suspects, so that travel along a ridge outweighs the noise
    # across it.
    fewest = 3 * len(suspects) + 10
    stride = max(1, columns.draws // (1 + math.ceil(2 * fewest / columns.chains)))
    draws = columns.take(suspects)[:, ::stride]
    tied = np.zeros(len(suspects), bool)
    with np.errstate(all="ignore"):
        for values in (draws, np.log(np.abs(draws))):
            steps = np.diff(values, axis=1).reshape(-1, len(suspects))
            steps = steps[(steps != 0).any(axis=1)]
            if len(steps) >= fewest:
                tied |= _inflation(steps / np.abs(steps).max(axis=0)) > _TIED
    found = suspects[tied]
    # The elements of a simplex or of a correlation matrix are tied by their definition.
    variables = {columns.variable(i) for i in found}
    return found[:0] if len(variables) == 1 and _constrained(columns.values[variables.pop()]) else found


def _inflation(steps: Floats) -> Floats:
    steps = np.where(np.isfinite(steps).all(axis=0), steps, 0)
    unit = steps / np.maximum(np.linalg.norm(steps, axis=0), 1)
    inflation = np.diag(np.linalg.inv(unit.T @ unit + 1e-10 * np.eye(unit.shape[1])))
    return np.where(unit.any(axis=0), inflation, 0)


def _constrained(values: NDArray[Any]) -> bool:
    """Whether the rows of a variable are simplexes or unit vectors, or it is a symmetric matrix."""
    draw = values[0, -1]
    with np.errstate(all="ignore"):
        unit = any(
            np.allclose((np.abs(draw) ** power).sum(axis=-1), 1, atol=0, rtol=1e-12) for power in (1, 2)
        )
    return unit or (draw.ndim == 2 and np.array_equal(draw, draw.T))
