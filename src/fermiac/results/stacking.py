"""Stacking of predictive distributions (Yao et al. 2018, arXiv 1704.02030)."""

from collections.abc import Sequence

import numpy as np

from fermiac.diagnostics.columns import Floats

_LEAST = 1e-12  # weight during the search, which keeps each row's log finite


def stacking_weights(scores: Sequence[Floats]) -> Floats:
    """The mixture of models with the highest log score, from each one's log density of each observation.

    arviz-stats has this only behind its optional xarray interface.
    """
    from scipy.optimize import LinearConstraint, minimize

    logs, count = np.transpose(scores), len(scores)
    logs = logs[np.isfinite(logs.max(1))]  # a row that no model explains favours none
    densities = np.exp(logs - logs.max(1, keepdims=True))

    def loss(weights: Floats) -> tuple[float, Floats]:
        mixed = densities @ weights
        return -np.log(mixed).mean(), -(densities / mixed[:, None]).mean(0)

    weights = np.full(count, 1 / count)
    if len(logs):
        limits = {"bounds": [(_LEAST, 1)] * count, "constraints": LinearConstraint(np.ones(count), 1, 1)}
        weights = minimize(loss, weights, method="SLSQP", jac=True, tol=1e-14, **limits).x.round(9)
    return np.asarray(weights / weights.sum())
