"""Leave-one-out and K-fold cross-validation, by importance sampling and by refitting."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fermiac.distributions.numerics import generator_of
from fermiac.errors import FitWarning, ModelError, warn
from fermiac.inference.runs.outcome import Outcome
from fermiac.inference.runs.settings import usable
from fermiac.inference.workflow.estimates import warn_of_problems
from fermiac.inference.workflow.observations import Observations
from fermiac.inference.workflow.psis import psis_loo
from fermiac.math import logsumexp
from fermiac.mcmc.options import whole
from fermiac.models import Model
from fermiac.models.batch import count_of
from fermiac.models.predictive.effects import row_labels
from fermiac.models.predictive.held_out import held_likelihood, held_out, left_out
from fermiac.models.predictive.own_latents import integrated
from fermiac.models.predictive.pointwise_likelihood import Pointwise
from fermiac.models.tracing.labels import encode
from fermiac.results import Loo
from fermiac.results.loo import se_of_sum
from fermiac.runtime.parallel import blocks_of
from fermiac.target import Values

_HELD = 1 << 25  # values in the draws of the refits that are in memory at once, which take 256 MB
_OPTIONS = "draws", "chains", "warmup", "thin", "sampler", "cores", "progress"


def loo(outcome: Outcome, name: str | None, refit: bool, rng: Any) -> Loo:
    """Leave-one-out cross-validation, with a warning if the fit is not ok."""
    result = cross_validate(outcome, left_out(outcome.origin.model_for("loo"), name), refit, rng)
    warn_of_problems("The leave-one-out estimate", {"the fit": outcome})
    return result


def cross_validate(outcome: Outcome, likelihood: Pointwise, refit: bool = False, rng: Any = 0) -> Loo:
    """The same, with a warning for the observations at which it is unreliable."""
    draws, observations = outcome.draws.pooled(), Observations.of(likelihood)
    shape = (*outcome.draws.shape, *observations.shape)
    result = psis_loo(likelihood.blocks(draws), shape, outcome.diagnosis)
    if len(_unreliable(result)) and (smoother := integrated(likelihood, draws)) is not likelihood:
        result = psis_loo((likelihood := smoother).blocks(draws), shape, outcome.diagnosis)
    if len(rows := _unreliable(result)) and refit:
        elpd, pareto_k = result.pointwise.copy(), result.pareto_k.copy()
        elpd.flat[rows], pareto_k.flat[rows] = _refitted(outcome, likelihood, rows[:, None], rng)[rows], 0
        result = _totals(elpd, pareto_k, result.good_k, _log_means(likelihood, draws))
    elif len(rows):
        warn(
            f"The leave-one-out estimate is unreliable for {len(rows):,} of {likelihood.node.size:,} "
            f"values of {likelihood.name}, whose pareto_k is above {result.good_k:.2g}. Each moves the "
            "posterior much: use fit.loo(refit=True), which takes a fit for each, or fit.kfold(), or a "
            "likelihood with heavier tails."
        )
    return replace(result, observations=observations)


def kfold(outcome: Outcome, count: int, by: Any, name: str | None, rng: Any) -> Loo:
    """Score each of `count` random folds, of rows or of whole groups, by a fit to the others."""
    model, count, rng = (
        outcome.origin.model_for("kfold"),
        whole("the number of folds", count, 2),
        generator_of(rng),
    )
    likelihood = left_out(model, name)
    units = _units(model, likelihood, by)
    if not units.any():
        raise ModelError(f"kfold needs two {'rows' if by is None else 'groups'} of {likelihood.name} or more")
    folds = (rng.permutation(units.max() + 1) % count)[units]
    scores = _refitted(outcome, likelihood, [np.flatnonzero(folds == i) for i in np.unique(folds)], rng)
    observations, draws = Observations.of(likelihood, None if by is None else units), outcome.draws.pooled()
    elpd, fitted = scores.reshape(observations.shape), _log_means(integrated(likelihood, draws), draws)
    return replace(_totals(elpd, np.zeros(elpd.shape), 0.7, fitted), observations=observations)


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


def _totals(elpd: Any, pareto_k: Any, good_k: float, fitted: Any) -> Loo:
    return Loo(float(elpd.sum()), se_of_sum(elpd), float(fitted.sum() - elpd.sum()), elpd, pareto_k, good_k)


@np.errstate(all="ignore")
def _log_means(likelihood: Pointwise, draws: Values) -> Any:
    """The log of each observation's mean likelihood over the draws."""
    return np.concatenate([logsumexp(x, 0) for x in likelihood.blocks(draws)]) - np.log(count_of(draws))


def _refitted(outcome: Outcome, likelihood: Pointwise, folds: Any, rng: Any) -> Any:
    """The log predictive density of the rows in each fold, under a fit without that fold."""
    model, guide = outcome.origin.model_for("a refit").verified(), outcome.draws.pooled()
    parts, scores = (
        [held_out(model, likelihood, rows) for rows in folds],
        np.full(likelihood.node.size, np.nan),
    )
    doubtful = []
    for part, rows, refit in zip(parts, folds, _fits(outcome, parts, generator_of(rng)), strict=True):
        draws = refit.draws.pooled()
        scores[rows] = _log_means(held_likelihood(model, part, rows, draws, guide), draws)
        doubtful += [] if refit.ok else [refit.diagnosis.problems]
    if doubtful:
        count = f"{len(doubtful):,} of {len(folds):,}"
        warn(
            "\n".join(
                [f"The scores should not be trusted, as {count} refits are not ok. The first:", *doubtful[0]]
            )
        )
    return scores


def _fits(outcome: Outcome, models: Sequence[Model], rng: np.random.Generator) -> Iterator[Outcome]:
    """A fit of each model, with the options of the `outcome`."""
    from fermiac.inference.batch import sample_many  # which is built on Fit, as this serves it
    from fermiac.inference.fit import behind

    known: dict[str, Any] = {**outcome.origin.options, "draws": outcome.draws.shape[1]}
    options = {name: known[name] for name in _OPTIONS if name in known}
    usable(options.get("sampler"))
    for block in blocks_of(len(models), _HELD // sum(x.size for x in outcome.draws.values.values())):
        with warnings.catch_warnings(action="ignore", category=FitWarning):
            fits = sample_many(models[block], **options, init=known.get("init") or None, rng=rng)
        if fits.unfinished:  # Ctrl-C is meant for the whole cross-validation
            raise KeyboardInterrupt
        for error in fits.failed.values():
            error.add_note("This happened in a fit without some of the data, for cross-validation.")
            raise error
        yield from map(behind, fits.values())
