"""Power-scaling sensitivity of the posterior (Kallioinen et al. 2023, arXiv 2107.14054), by arviz-stats."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.inference.runs.outcome import Outcome
from fermiac.inference.workflow.estimates import warn_if_not_ok
from fermiac.models.joint.terms import add_up
from fermiac.models.predictive.log_prior import is_population, log_priors
from fermiac.models.predictive.pointwise_likelihood import batch_of
from fermiac.models.rewrites import reduced_term
from fermiac.models.tracing.trace import Role
from fermiac.results.diagnosis import columns_of
from fermiac.results.tables import chosen_columns

if TYPE_CHECKING:
    import pandas as pd

_POWERS, _THRESHOLD = (0.99, 1.01), 0.05  # as in the paper
_FEWEST_DRAWS = 100  # which leave a tail of the weights to smooth


def sensitivity(outcome: Outcome, variables: Any, priors: Any) -> "pd.DataFrame":
    """How far each element's distribution moves as the prior, or the likelihood, is raised to a power."""
    import pandas as pd

    model, draws = outcome.origin.model_for("sensitivity"), outcome.draws
    if np.prod(draws.shape) < _FEWEST_DRAWS:
        raise ModelError(f"sensitivity needs at least {_FEWEST_DRAWS} draws, and is better with thousands")
    terms = log_priors(model)
    levels = [site.name for site in model.trace.with_role(Role.LATENT) if is_population(site, model)]
    names = [x for x in terms if x not in levels] if priors is None else np.atleast_1d(priors).tolist()
    for name in (x for x in names if x not in terms):
        raise ModelError(f"there is no prior of {name!r} to scale: choose from {', '.join(terms)}")
    totals = {
        "prior": add_up(terms[name] for name in names),
        "likelihood": add_up(reduced_term(x) for x in model.joint.terms if x.role is not Role.PRIOR_FACTOR),
    }
    columns, rows = columns_of(draws), chosen_columns(draws, variables)
    table = pd.DataFrame(index=[columns.name(row) for row in rows])
    for name, log_p in batch_of(model.joint, draws.pooled()).results(totals).items():
        weights = _weights(draws.by_chain(log_p))
        table[name] = [_distance(columns.take([row])[..., 0], weights) for row in rows]
    prior, likelihood = (table[name] >= _THRESHOLD for name in totals)
    table["diagnosis"] = np.select(
        [prior & likelihood, prior], ["prior-data conflict", "weak likelihood"], ""
    )
    warn_if_not_ok("The sensitivity", {"the fit": outcome})
    return table


def _weights(log_p: Any) -> list[Any]:
    """The importance weights for each power, or none if the density is constant."""
    from arviz_stats.base import array_stats

    if not np.ptp(log_p):
        return []
    logs = [(power - 1) * log_p for power in _POWERS]
    with suppress(ValueError):  # the largest are tied, as under a discrete latent, and need no smoothing
        logs = [array_stats.power_scale_lw(log_p, power, axis=(0, 1)) for power in _POWERS]
    return [np.exp(x - x.max()) for x in logs]


def _distance(values: Any, weights: list[Any]) -> float:
    from arviz_stats.base import array_stats

    if not np.isfinite(values).all():
        return np.nan
    if not (weights and np.ptp(values)):
        return 0.0
    return float(array_stats.power_scale_sense(values, *weights, *_POWERS))
