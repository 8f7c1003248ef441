"""Leave-one-out and K-fold cross-validation, by importance sampling and by refitting."""

from dataclasses import replace
from typing import Any

import numpy as np

from fermiac.distributions.numerics import generator_of
from fermiac.errors import ModelError, warn
from fermiac.inference.runs.outcome import Outcome
from fermiac.inference.workflow.estimates import warn_if_not_ok
from fermiac.inference.workflow.observations import Observations
from fermiac.inference.workflow.psis import psis_loo
from fermiac.inference.workflow.refits import Refits, log_means
from fermiac.mcmc.options import whole
from fermiac.models import Model
from fermiac.models.predictive.effects import row_labels
from fermiac.models.predictive.held_out import left_out
from fermiac.models.predictive.own_latents import integrated
from fermiac.models.predictive.pointwise_likelihood import Pointwise
from fermiac.models.tracing.labels import encode
from fermiac.results import Loo
from fermiac.results.loo import total_of


def loo(outcome: Outcome, name: str | None, refit: bool, rng: Any) -> Loo:
    """Leave-one-out cross-validation, with a warning if the fit is not ok."""
    result = cross_validate(outcome, left_out(outcome.origin.model_for("loo"), name), refit, rng)
    warn_if_not_ok("The leave-one-out estimate", {"the fit": outcome})
    return result


def cross_validate(
    outcome: Outcome, likelihood: Pointwise, refit: bool = False, rng: Any = 0, of: str = ""
) -> Loo:
    """The same, with a warning for the observations at which it is unreliable. `of` names the model there."""
    draws, observations = outcome.draws.pooled(), Observations.of(likelihood)
    shape = (*outcome.draws.shape, *observations.shape)
    result = psis_loo(likelihood.blocks(draws), shape, outcome.diagnosis)
    if len(_unreliable(result)) and (smoother := integrated(likelihood, draws)) is not likelihood:
        result = psis_loo((likelihood := smoother).blocks(draws), shape, outcome.diagnosis)
    if len(rows := _unreliable(result)) and refit:
        elpd, pareto_k = result.pointwise.copy(), result.pareto_k.copy()
        elpd.flat[rows], pareto_k.flat[rows] = Refits(outcome, likelihood, rng).each(rows), 0
        result = total_of(elpd, log_means(likelihood, draws), pareto_k, result.good_k)
    elif len(rows):
        weights = likelihood.site.weights if likelihood.site else None
        counted = (
            " A row is left out with all its weight: if weights are counts of cases, repeat the rows instead."
        )
        warn(
            f"The leave-one-out estimate{of} is unreliable for {len(rows):,} of {likelihood.node.size:,} "
            f"values of {likelihood.name}, whose pareto_k is above {result.good_k:.2g}. Each moves the "
            "posterior much: use fit.loo(refit=True), which takes a fit for each, or fit.kfold(), or a "
            "likelihood with heavier tails." + counted * bool(weights is not None and np.max(weights) > 1)
        )
    return replace(result, observations=observations)


def kfold(outcome: Outcome, count: int, by: Any, name: str | None, rng: Any) -> Loo:
    """Score each of `count` random folds, of rows or of whole groups, by a fit to the others."""
    model = outcome.origin.model_for("kfold")
    count, rng = whole("the number of folds", count, 2), generator_of(rng)
    likelihood = left_out(model, name)
    units = _units(model, likelihood, by)
    if not units.any():
        raise ModelError(f"kfold needs two {'rows' if by is None else 'groups'} of {likelihood.name} or more")
    folds = (rng.permutation(units.max() + 1) % count)[units]
    scores = Refits(outcome, likelihood, rng).by_fold(folds)
    observations, draws = Observations.of(likelihood, None if by is None else units), outcome.draws.pooled()
    elpd, fitted = scores.reshape(observations.shape), log_means(integrated(likelihood, draws), draws)
    return replace(total_of(elpd, fitted, np.zeros(elpd.shape), 0.7), observations=observations)


def _units(model: Model, likelihood: Pointwise, by: Any) -> Any:
    """For each observation, the number of what is held out as a whole."""
    site, seen = likelihood.site, likelihood.present
    if by is None or site is None:
        return np.arange(likelihood.node.size)
    codes = row_labels(model, by, site)[0] if np.isscalar(by) else encode("by", by, None, None)[0]
    if codes.shape != seen.shape[: max(codes.ndim, 1)]:
        raise ModelError(
            f"by= has shape {codes.shape}, but needs a label for each of {site.name}'s {len(seen):,} rows"
        )
    return np.unique(np.broadcast_to(codes.T, seen.T.shape).T[seen], return_inverse=True)[1]


def _unreliable(result: Loo) -> Any:
    return np.flatnonzero(~(result.pareto_k <= result.good_k))
