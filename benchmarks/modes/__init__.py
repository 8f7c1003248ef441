"""Posteriors with several modes and exact answers: how often is a fit both unflagged and wrong?"""

import numpy as np

from benchmarks.contestants import CONTESTANTS
from benchmarks.modes.posteriors import POSTERIORS

SEEDS = 20
#: A peer gives no verdict, so it is flagged by the limits of Vehtari et al. (2021), or by a divergence.
R_HAT, ESS = 1.01, 400


def is_wrong(estimate, exact):
    """Whether a probability is off by more than 4 standard errors of the least ESS that passes."""
    return bool(abs(estimate - exact) > 4 * np.sqrt(exact * (1 - exact) / ESS) + 0.005)


def passes(outcome):
    from arviz_stats.base import array_stats

    x = np.moveaxis(outcome.draws["x"], -1, 0)
    ess = np.min([array_stats.ess(x), array_stats.ess(x, method="tail", prob=(0.05, 0.95))])
    return bool(not outcome.divergences and np.max(array_stats.rhat(x)) <= R_HAT and ess >= ESS)


@np.errstate(all="ignore")
def measure(name, case, seeds=SEEDS):
    """A run for each seed. A peer compiles once for all."""
    posterior = POSTERIORS[case]()
    contestant = CONTESTANTS[name]("modes", "model", {"posterior": posterior})
    for seed in range(seeds):
        fit = contestant.sample(seed)
        outcome = None if name == "fermiac" else contestant.read(fit)
        x, ok = (outcome.draws["x"], passes(outcome)) if outcome else (fit["x"], fit.ok)
        estimate = float(np.mean(np.asarray(x)[..., 0] > posterior.cut))
        yield {"seed": seed, "ok": ok, "estimate": estimate, "wrong": is_wrong(estimate, posterior.exact)}
