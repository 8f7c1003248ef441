"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (PSIS), and rankings by it."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from fermiac.diagnostics.columns import Floats
from fermiac.errors import ModelError
from fermiac.results.diagnosis import Diagnosis

if TYPE_CHECKING:
    import pandas as pd

_FEWEST_DRAWS = 25  # which leave five for the Pareto fit
_ENOUGH_WEIGHTS = 100  # the effective number of raw weights that is trusted
_BLOCK = 1 << 17  # elements, so that temporaries stay in the cache


@dataclass(frozen=True, eq=False)
class Loo:
    """Leave-one-out cross-validation, estimated by Pareto-smoothed importance sampling."""

    #: The sum of the log predictive densities of the observations, each given all others.
    elpd: float
    #: Its standard error.
    se: float
    #: The effective number of parameters.
    p: float
    #: Each observation's term. Missing observations are left out.
    pointwise: Floats = field(repr=False)
    #: The shape of the tail of each term's weights.
    pareto_k: Floats = field(repr=False)
    #: The largest `pareto_k` at which a term is reliable, for this many draws.
    good_k: float = field(repr=False)


@np.errstate(all="ignore")
def psis_loo(log_likelihood: Iterable[Floats], shape: Sequence[int], diagnosis: Diagnosis) -> Loo:
    """The estimate from blocks of columns of the pointwise log likelihood, whose whole `shape` is given."""
    chains, draws, *shape = shape
    if (count := chains * draws) < _FEWEST_DRAWS:
        raise ModelError(
            f"loo needs at least {_FEWEST_DRAWS} draws, and is better with thousands: sample more"
        )
    sizes = (diagnosis.statistics.sd / diagnosis.statistics.mcse_mean) ** 2
    sizes = sizes[np.isfinite(sizes)]
    efficiency = sizes.mean() / count if chains > 1 and sizes.size else 1.0
    elpd, k, p = np.hstack([left_out(block, efficiency) for block in log_likelihood])
    good_k = min(1 - 1 / float(np.log10(count)), 0.7)
    return Loo(
        float(elpd.sum()),
        _se_of_sum(elpd),
        float(p.sum()),
        elpd.reshape(shape or -1),
        k.reshape(shape or -1),
        good_k,
    )


@np.errstate(all="ignore")
def left_out(log_likelihood: Floats, efficiency: float) -> Floats:
    """Rows of elpd, Pareto k and the effective number of parameters, from an array (draw, observation)."""
    step = max(8, _BLOCK // len(log_likelihood))
    starts = range(0, log_likelihood.shape[1], step)
    return np.hstack([_left_out(log_likelihood[:, i : i + step].T.copy(), efficiency) for i in starts])


def _left_out(values: Floats, efficiency: float) -> Floats:
    """The same from an array (observation, draw). ArviZ smooths the weights; its `loo` is slow to sum."""
    from arviz_stats.base import array_stats

    log_weights, k = np.full(values.shape, np.nan), np.full(len(values), np.nan)
    # Where the largest weights are tied, as under a discrete latent, no tail can be smoothed or judged by.
    ties = np.count_nonzero(values == values.min(1, keepdims=True), axis=1)
    for i in np.flatnonzero(ties**2 < values.shape[1]):
        with suppress(ValueError):  # the tail is too short
            log_weights[i], k[i] = array_stats.psislw(values[i], efficiency)
    elpd, log_count = _log_sum(log_weights + values), np.log(values.shape[1])
    tied = ~np.isfinite(elpd + k)
    total, squares = _log_sum(-values[tied]), _log_sum(-2 * values[tied])
    elpd[tied] = log_count - total
    k[tied] = np.where(2 * total - squares >= np.log(_ENOUGH_WEIGHTS), 0.0, np.inf)
    return np.array([elpd, k, _log_sum(values) - log_count - elpd])


def _log_sum(logs: Floats) -> Floats:
    top = logs.max(1)
    return np.asarray(top + np.log(np.exp(logs - top[:, None]).sum(1)))


def _se_of_sum(terms: Floats) -> float:
    from arviz_stats.base import array_stats

    return float(array_stats.loo_summary(terms, terms)[1]) if terms.size > 1 else np.nan


def ranking(scores: Mapping[Any, Loo]) -> "pd.DataFrame":
    """A row for each model, best first, with the error of its difference from the best."""
    import pandas as pd

    order = sorted(scores, key=lambda label: -scores[label].elpd)
    best = scores[order[0]]
    rows = [
        (s.elpd, s.se, s.elpd - best.elpd, _se_of_sum(s.pointwise - best.pointwise), s.p, s.pareto_k.max())
        for s in map(scores.__getitem__, order)
    ]
    return pd.DataFrame(
        rows, pd.Index(order, tupleize_cols=False), ["elpd", "se", "elpd_diff", "se_diff", "p", "max_k"]
    )
