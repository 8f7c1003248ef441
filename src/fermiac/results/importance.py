"""Pareto-smoothed importance sampling (Vehtari and others, 2024), for many observations at once."""

import numpy as np

from fermiac.diagnostics.columns import Floats

_ENOUGH_WEIGHTS = 100  # the effective number of raw weights that is trusted
_BLOCK = 1 << 17  # elements, so that temporaries stay in the cache


@np.errstate(all="ignore")
def left_out(log_likelihood: Floats, efficiency: float) -> Floats:
    """Rows of elpd, Pareto k and the effective number of parameters, from an array (draw, observation)."""
    count, points = log_likelihood.shape
    tail = int(3 * (count / efficiency) ** 0.5) if count * efficiency > 225 else count // 5
    step = max(8, _BLOCK // count)
    blocks = (np.array(log_likelihood[:, i : i + step].T, order="C") for i in range(0, points, step))
    return np.hstack([_scores(block, min(tail, count - 1)) for block in blocks])


def _scores(values: Floats, tail: int) -> Floats:
    values.sort()
    count, least = values.shape[1], values[:, :1]
    weights = np.exp(least - values)  # the largest is 1, and comes first
    k, smoothed = _smoothed(weights[:, tail::-1])
    # A raw weight times its likelihood is exp(least), so only the tail needs a sum.
    gains = np.log(smoothed) + values[:, tail - 1 :: -1] - least
    shift = np.maximum(gains.max(1), 0)
    total = np.exp(gains - shift[:, None]).sum(1) + (count - tail) * np.exp(-shift)
    elpd = least[:, 0] + shift + np.log(total / (weights[:, tail:].sum(1) + smoothed.sum(1)))
    # Where the largest weights are tied, as under a discrete latent, no tail can be smoothed or judged by.
    tied = ~np.isfinite(elpd + k) | (weights[:, tail - 1] == 1) | (tail < 5)
    raw = weights[tied]
    elpd[tied] = least[tied, 0] - np.log(raw.mean(1))
    k[tied] = np.where(raw.sum(1) ** 2 >= _ENOUGH_WEIGHTS * np.vecdot(raw, raw), 0.0, np.inf)
    return np.array([elpd, k, values[:, -1] + np.log(np.exp(values - values[:, -1:]).mean(1)) - elpd])


def _smoothed(rising: Floats) -> tuple[Floats, Floats]:
    """The shape of a generalised Pareto above each row's first weight, and its quantiles for the others.

    The fit is that of Zhang and Stephens (2009): a posterior mean of theta = -k / sigma over a grid.
    """
    cutoff = rising[:, :1]
    excess = rising[:, 1:] - cutoff
    n = excess.shape[1]
    size = 30 + int(n**0.5)
    offsets = 1 - np.sqrt(size / np.arange(0.5, size))
    grid = 1 / excess[:, -1:] + offsets / (3 * excess[:, [int(n / 4 + 0.5) - 1]])
    terms = -grid[..., None] * excess[:, None]
    shapes = np.log1p(terms, out=terms).mean(-1)
    profile = n * (np.log(-grid / shapes) - shapes - 1)
    belief = np.exp(profile - profile.max(1, keepdims=True))
    theta = (np.vecdot(belief, grid) / belief.sum(1))[:, None]
    shape = np.log1p(-theta * excess).mean(1, keepdims=True)
    k = (n * shape + 5) / (n + 10)  # a prior worth ten draws, at 0.5
    quantiles = cutoff - shape / theta * np.expm1(-k * np.log1p(-np.arange(0.5, n) / n)) / k
    return k[:, 0], np.minimum(quantiles, 1)
