"""What is estimated from a fit's draws and its model: a prior and the evidence."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fermiac.approx import mixtures
from fermiac.approx.flows import Flow, Whitening
from fermiac.approx.objective import Objective, objective_of
from fermiac.distributions.numerics import generator_of
from fermiac.distributions.transforms import ZeroSum
from fermiac.errors import warn
from fermiac.inference.runs.outcome import Outcome
from fermiac.models import Posterior, Prior, standardised_posterior
from fermiac.models.posterior.learning import check_spread, learn
from fermiac.models.posterior.points import refuse_discrete, tuned_points
from fermiac.models.priors.learnt import check_normalised
from fermiac.results import Evidence
from fermiac.results.evidence import bridge_sampling

_LARGE_PRIOR_ERROR = 0.1  # in a probability: enough to change what a later fit concludes
#: Beyond this error a mixture replaces the normal, in as many coordinates as one can be fitted in.
_FAIR_EVIDENCE_ERROR, _MOST_MIXED = 0.03, 20
_LARGE_EVIDENCE_ERROR = 0.2  # beyond which the error is itself an underestimate
_MOST_DRAWS = 50_000  # more would slow the fit of a prior, whose error is then that of its form


def warn_if_not_ok(estimate: str, outcomes: Mapping[str, Outcome]) -> None:
    """Give one warning that lists the problems of the fits, by name, from which an estimate was made."""
    lines = [
        line
        for name, outcome in outcomes.items()
        if not outcome.ok
        for line in (f"{estimate} should not be trusted, as {name} is not ok:", *outcome.diagnosis.problems)
    ]
    if lines:
        warn("\n".join(lines))


def as_prior(outcome: Outcome) -> Prior:
    """A joint density fitted to the draws."""
    prior = learn(outcome.origin.model_for("as_prior"), outcome.draws.pooled(_MOST_DRAWS))
    warn_if_not_ok("This prior", {"the fit": outcome})
    if prior.error > _LARGE_PRIOR_ERROR:
        warn(
            f"This prior is a poor copy of the posterior: probabilities are off by up to {prior.error:.2f}. "
            "Use fit.update, which is exact, or sample more draws if there are many latents."
        )
    return prior


def evidence(outcome: Outcome, rng: Any) -> Evidence:
    """Bridge sampling between the second half of each chain and a normal that is fitted to the first."""
    model, draws = outcome.origin.model_for("evidence"), outcome.draws
    warn_if_not_ok("The evidence", {"the fit": outcome})
    if "log_evidence" in draws.stats:  # SMC has its own
        return Evidence(*(float(draws.stats[name].flat[0]) for name in ("log_evidence", "log_evidence_se")))
    check_normalised(model.trace)
    refuse_discrete(model.marginal.unknowns, "evidence", "fit.loo")
    # Standardised, a vector that sums to 0 has a spare coordinate, which no draw holds.
    spare = any(isinstance(site.d.transform, ZeroSum) for site in model.marginal.unknowns)
    posterior = Posterior(model) if spare else standardised_posterior(model)
    rng, objective = generator_of(rng), objective_of(posterior, False)
    points = tuned_points(posterior, draws.pooled(), objective.density.settings, rng)
    first, second = np.array_split(draws.by_chain(points), 2, axis=1)
    check_spread(points, "evidence")
    first, own = (half.reshape(-1, half.shape[2]) for half in (first, second))
    flow = Flow.fit(first, [Whitening.fit])
    result = _bridged(objective, flow.log_density, flow.draw(2 * len(own), rng), second)
    if result.se > _FAIR_EVIDENCE_ERROR and first.shape[1] <= _MOST_MIXED:  # as with several modes
        fit = functools.partial(mixtures.refit, first, len(first) / 2, degrees=(8, 4, 30), rng=rng)
        mixture = fit(fit(fit(None)))  # each fit may double the components
        proposals = mixtures.draw(mixture, 2 * len(own), rng)
        result = _bridged(objective, functools.partial(mixtures.log_density, mixture), proposals, second)
    if result.se > _LARGE_EVIDENCE_ERROR:
        warn(f"The log evidence has an error of at least {result.se:.2g}: sample more draws.")
    return result


def _bridged(
    objective: Objective, log_proposal: Callable[[Any], Any], proposals: Any, draws: Any
) -> Evidence:
    at_draws, at_proposals = (objective.at(x) - log_proposal(x) for x in (np.concatenate(draws), proposals))
    return bridge_sampling(at_draws.reshape(draws.shape[:2]), at_proposals)
