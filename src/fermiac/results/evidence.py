"""The marginal likelihood, by bridge sampling."""

from dataclasses import dataclass

import numpy as np

from fermiac.diagnostics import summarize
from fermiac.diagnostics.columns import Floats


@dataclass(frozen=True)
class Evidence:
    """An estimate of the marginal likelihood."""

    #: Its log.
    log: float
    #: The Monte Carlo standard error of that log.
    se: float

    def __str__(self) -> str:
        return f"log evidence {self.log:.3f} (se {self.se:.2g})"


@np.errstate(all="ignore")
def bridge_sampling(at_draws: Floats, at_proposals: Floats) -> Evidence:
    """Bridge sampling (Meng and Wong), from the log ratios of a posterior's density to a proposal's.

    They are taken at the posterior's draws, shaped (chain, draw), and at independent draws of the proposal.
    The error adds the relative variances of the two means, allowing for autocorrelation.
    """
    from scipy.optimize import brentq
    from scipy.special import expit

    odds = np.log(at_draws.size / at_proposals.size)

    def balance(log: float) -> float:
        return float(expit(at_proposals + odds - log).sum() - expit(log - at_draws - odds).sum())

    ratios = np.concatenate([at_draws.ravel(), at_proposals[np.isfinite(at_proposals)]])
    log = brentq(balance, ratios.min() - 50, ratios.max() + 50, maxiter=2000)
    proposed, own = expit(at_proposals + odds - log), summarize(expit(log - at_draws - odds))
    variance = proposed.var() / proposed.mean() ** 2 / proposed.size
    variance += (own.mcse_mean[0] / own.mean[0]) ** 2 if own.sd[0] else 0
    return Evidence(float(log), float(np.sqrt(np.nan_to_num(variance, nan=np.inf))))
