"""`simulate`: prior predictive draws, or a model run on the draws of a fit."""

from collections.abc import Mapping
from typing import Any

from fermiac.distributions.numerics import generator_of
from fermiac.errors import guided
from fermiac.inference.fit import Fit, behind
from fermiac.mcmc.options import whole
from fermiac.models import Model, resolved
from fermiac.models.definition import as_model
from fermiac.models.predictive.posterior_predictive import predict_other
from fermiac.models.predictive.prior_predictive import prior_predictive
from fermiac.models.tracing.trace import ModelTrace
from fermiac.target import Values


@guided
def simulate(
    model: Model, draws: int | None = None, *, given: Mapping[str, Any] | Fit | None = None, rng: Any = None
) -> Values:
    """Prior predictive draws of every latent, tracked and observed variable, each of shape `(draws, ...)`.

    There are 1,000 by default. Latents that are `given` in a dict keep their values. An improper prior must
    be given; a prior factor is refused.

    With a fit as `given`, the model runs on each of its draws, or on `draws` of each chain, and the shape is
    `(chain, draw, ...)`. It takes the fit's latents by name, with its labels and `fm.fixed` values.
    """
    model = as_model(model, "fm.simulate")
    draws = None if draws is None else whole("draws", draws, 1)
    if not isinstance(given, Fit):
        return prior_predictive(model, draws or 1000, given, generator_of(rng))
    origin, record = behind(given).origin, behind(given).draws
    picked = record.thinned(draws)
    fixed = origin.model.trace.fixed if origin.model else (origin.saved_model or {}).get("fixed", {})
    inherited = ModelTrace(dict(record.coords), dict(fixed))
    values = predict_other(
        model, origin.model and resolved(origin.model), inherited, picked.pooled(), generator_of(rng)
    )
    return {name: picked.by_chain(x) for name, x in values.items()}
