"""Posterior predictive draws: a model run forwards from the draws of a fit."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.models.batch import count_of
from fermiac.models.definition import Model
from fermiac.models.joint.states import refuse_restart, with_states
from fermiac.models.predictive.forward_sampling import forward
from fermiac.models.predictive.new_points import at_new_points
from fermiac.models.rebinding.arguments import replacements
from fermiac.models.rebinding.probe import Probe
from fermiac.models.rebinding.replacing import replaced
from fermiac.models.rebinding.rows import check_own_rows
from fermiac.models.tracing.trace import ModelTrace, Role
from fermiac.target import Values


def predict(
    model: Model,
    draws: Mapping[str, Any],
    data: Mapping[str, Any],
    rng: np.random.Generator,
    from_prior: Collection[str] = (),
) -> Values:
    """Every variable for each draw, with these arguments replaced. Draws have one leading axis."""
    trace, given = carried(model, draws, data, from_prior, rng)
    return forward(trace, count_of(draws), given, rng)


def carried(
    model: Model,
    draws: Mapping[str, Any],
    data: Mapping[str, Any],
    from_prior: Collection[str] = (),
    rng: np.random.Generator | None = None,
) -> tuple[ModelTrace, Values]:
    """The trace with these arguments replaced, and the draws that carry over to it.

    New groups along the dimensions `from_prior` need no population that the fit has learnt. Without `rng`,
    a Gaussian process takes its conditional mean at new points.
    """
    call = model.verified().call
    call.check_names(data)
    trace, gaps = call.trace, [site.name for site in call.trace.with_role(Role.OBSERVED)]
    if data:
        call.confirm()
        probe = Probe(call, trace, latents_in(trace, draws))
        probe.from_prior = from_prior
        trace, gaps = replaced(probe, replacements(call.named_arguments, data))
        refuse_restart(trace, call.trace)
    given = _given(trace, draws, gaps) | at_new_points(model, trace, draws, rng)
    return with_states(trace, True, call.trace), given


def predict_other(
    model: Model,
    fitted: Model | None,
    inherited: ModelTrace,
    draws: Mapping[str, Any],
    rng: np.random.Generator,
) -> Values:
    """The same for any model that has latents of the fit. Others are drawn from their priors.

    `inherited` holds the fit's labels and fixed values. What the model takes from an argument that the
    `fitted` one has too must mean the same under both.
    """
    call, own = model.call, model.call.named_arguments
    if call.has_trace:
        call.confirm()
    shared = {name: x for name, x in fitted.call.named_arguments.items() if name in own} if fitted else {}
    blank = Probe(call, inherited, draws)
    start = blank.run(shared) if fitted else None
    if start is None:
        shared, start = {}, blank.traced({})[1].trace
    if not (latents := latents_in(start, draws)):
        raise ModelError(
            f"{model.function.name} has none of the fit's latents, {', '.join(draws)}: use their names"
        )
    for site in start.with_role(Role.LATENT):
        if not site.d.proper and site.name not in latents:
            raise ModelError(
                f"{site.name} has an improper prior, and the fit has no draws of it: choose a proper one"
            )
    base = call.changed(shared, inherited.coords, inherited.fixed)
    check_own_rows(Probe(base, start, latents), own.keys() - shared.keys())
    start.coords = start.coords | inherited.coords  # so that any other labels count as new
    trace, gaps = replaced(
        Probe(base, start, latents), replacements(shared, {n: own[n] for n in shared}), redraw=False
    )
    before = fitted.call.trace if fitted and fitted.function is model.function else None
    given = _given(trace, draws, gaps if before else []) | at_new_points(fitted, trace, draws, rng)
    return forward(with_states(trace, True, before), count_of(draws), given, rng)


def latents_in(trace: ModelTrace, draws: Mapping[str, Any]) -> Values:
    """The draws of those latents of a trace that have any."""
    return {site.name: draws[site.name] for site in trace.with_role(Role.LATENT) if site.name in draws}


def _given(trace: ModelTrace, draws: Mapping[str, Any], gaps: list[str]) -> Values:
    return latents_in(trace, draws) | {name: draws[name] for name in gaps if name in draws}
