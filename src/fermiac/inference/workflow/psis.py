"""Pareto-smoothed importance sampling (Vehtari et al. 2024, arXiv 1507.02646).

The arithmetic for one observation is traced and compiled like a model, for its vectorised exp and log.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fermiac.compiler.row_program import RowProgram
from fermiac.diagnostics.columns import Floats
from fermiac.errors import ModelError
from fermiac.graph import as_node, variable
from fermiac.math import logsumexp, softmax
from fermiac.results import Diagnosis, Loo
from fermiac.results.loo import total_of
from fermiac.runtime.parallel import available_cores, blocks_of, for_each

_FEWEST_DRAWS = 25  # which leave five for the Pareto fit
_ENOUGH_WEIGHTS = 100  # the effective number of raw weights that is trusted
_BLOCK = 1 << 16  # elements, so that a block stays in the cache
_PRIOR_SHAPE, _PRIOR_COUNT = 0.5, 10  # the paper's weak prior on the Pareto shape


@np.errstate(all="ignore")
def psis_loo(log_likelihood: Iterable[Floats], shape: Sequence[int], diagnosis: Diagnosis) -> Loo:
    """The estimate from blocks of columns of the pointwise log likelihood, whose whole `shape` is given."""
    chains, draws, *shape = shape
    if (count := chains * draws) < _FEWEST_DRAWS:
        raise ModelError(
            f"loo needs at least {_FEWEST_DRAWS} draws, and is better with thousands: sample more"
        )
    sizes = (diagnosis.checked.sd / diagnosis.checked.mcse_mean) ** 2
    sizes = sizes[np.isfinite(sizes)]
    efficiency = sizes.mean() / count if chains > 1 and sizes.size else 1.0
    elpd, k, p = np.hstack([left_out(block, efficiency) for block in log_likelihood]).reshape(3, *shape)
    return total_of(elpd, elpd + p, k, min(1 - 1 / float(np.log10(count)), 0.7))


def left_out(log_likelihood: Floats, efficiency: float) -> Floats:
    """Rows of elpd, Pareto k and the effective number of parameters, from an array (draw, observation)."""
    draws, count = log_likelihood.shape
    tail = _tail(draws, efficiency)
    program, results = _program(draws, tail), np.empty((count, 3))

    @np.errstate(all="ignore")
    def work(block: slice) -> None:
        values, out = log_likelihood[:, block].astype(float).T.copy(), results[block]  # turned in the cache
        values.partition(tail)
        values[:, :tail].sort()
        program([values], [out])
        # Where the largest weights are tied, as under a discrete latent, there is no tail to fit.
        tied = values[:, min(math.isqrt(draws - 1), tail)] == values[:, 0]
        if (raw := tied | ~np.isfinite(out[:, 0] + out[:, 1])).any():
            out[raw, :2] = _unsmoothed(values[raw])

    for_each(work, blocks_of(count, max(8, _BLOCK // draws)), available_cores())
    elpd, k, lpd = results.T
    return np.array([elpd, k, lpd - elpd])


@functools.lru_cache(maxsize=4)
def _program(draws: int, tail: int) -> RowProgram:
    values = variable((draws,))
    return RowProgram([as_node(np.stack(_smoothed(values, tail)))], [values])


def _smoothed(values: Any, tail: int) -> tuple[Any, Any, Any]:
    """The elpd, Pareto k and lpd, from log likelihoods of which the `tail + 1` least are first and sorted."""
    least = values[0]
    log_weights = least - values[:tail][::-1]
    cutoff = np.exp(least - values[tail])
    smoothed, k = _smoothed_tail(np.exp(log_weights), cutoff)
    # Outside the tail, a weight times its likelihood is the same for all draws.
    above = logsumexp(np.append(np.log(smoothed) - log_weights, math.log(len(values) - tail)))
    below = np.log(smoothed.sum() + np.exp(least - values[tail:]).sum())
    return least + above - below, k, logsumexp(values) - math.log(len(values))


def _smoothed_tail(weights: Any, cutoff: Any) -> tuple[Any, Any]:
    """Quantiles of a fitted Pareto, and its k, for weights that ascend from above `cutoff` to 1."""
    (k, scale), tail = _fit_pareto(weights - cutoff), len(weights)
    log_survival = np.log1p(-np.arange(0.5, tail) / tail)
    return np.minimum(cutoff + scale * np.expm1(-k * log_survival) / k, 1), k


@np.errstate(all="ignore")
def smoothed_weights(log_ratios: Floats) -> tuple[Floats, float]:
    """Pareto-smoothed weights that sum to 1, and their k, for independent draws."""
    weights, tail = np.exp(log_ratios - log_ratios.max()), _tail(len(log_ratios), 1.0)
    order = weights.argsort()
    smoothed, k = _smoothed_tail(weights[order[-tail:]], weights[order[-tail - 1]])
    if np.isfinite(smoothed).all():
        weights[order[-tail:]] = smoothed
    else:  # the largest weights are tied, or all but a few are 0
        k = _unsmoothed(-log_ratios[None])[0, 1]
    return weights / weights.sum(), float(k)


def _tail(draws: int, efficiency: float) -> int:
    return int(3 * math.sqrt(draws / efficiency) if draws * efficiency > 225 else draws / 5)


def _fit_pareto(excess: Any) -> tuple[Any, Any]:
    """The shape and scale of a generalised Pareto for ascending values, by Zhang and Stephens (2009)."""
    count, excess, unit = len(excess), excess / excess[-1], excess[-1]
    points = 30 + math.isqrt(count)
    grid = 1 - np.sqrt(points / np.arange(0.5, points))
    rates = 1 + grid / (3 * excess[int(count / 4 + 0.5) - 1])
    pairs = np.append(excess, np.zeros(count % 2)).reshape(2, -1)  # each of which shares one log
    column = rates[:, None]
    shapes = np.log1p(column * (column * (pairs[0] * pairs[1]) - pairs.sum(0))).sum(-1) / count
    rate = np.sum(rates * softmax(count * (np.log(-rates / shapes) - shapes - 1)))
    shape = np.log1p(-rate * excess).mean()
    return (count * shape + _PRIOR_COUNT * _PRIOR_SHAPE) / (count + _PRIOR_COUNT), -unit * shape / rate


def _unsmoothed(values: Floats) -> Floats:
    """Columns of elpd by the raw weights, and of a k that says whether enough of them count."""
    total, squares = logsumexp(-values, 1), logsumexp(-2 * values, 1)
    k = np.where(2 * total - squares >= math.log(_ENOUGH_WEIGHTS), 0.0, np.inf)
    return np.stack([math.log(values.shape[1]) - total, k], 1)
