"""A model whose data are simulated from its own prior."""

from typing import Any

import numpy as np

from fermiac.distributions.attributes import known_bounds
from fermiac.distributions.numerics import strictly_inside
from fermiac.errors import ModelError
from fermiac.graph import Shape, variable
from fermiac.models.batch import Batch
from fermiac.models.definition import Model
from fermiac.models.predictive.forward_sampling import draw_rest
from fermiac.models.predictive.prior_predictive import learnt_draws
from fermiac.models.priors.learnt import own_factors
from fermiac.models.tracing.trace import ModelTrace, Role, Site
from fermiac.models.tracing.tracer import Tracer
from fermiac.target import Values

_ATTEMPTS = 100  # at data that floats can hold


def check_generative(model: Model) -> None:
    """Refuse a model whose density says more than its draws do."""
    model.call.confirm()
    for site in own_factors(model.trace, Role.FACTOR, Role.PRIOR_FACTOR):
        raise ModelError(
            f"the factor {site.name} cannot be simulated, so the model cannot be calibrated: "
            "write it with fm.observe or as a prior"
        )
    for site in model.trace.with_role(Role.OBSERVED):
        if site.weights is not None and (site.weights != 1).any():
            raise ModelError(
                f"{site.name} has weights, which simulated data cannot follow: calibrate without them"
            )
    for site in model.trace.with_role(Role.LATENT):
        if not site.d.proper and not (model.prior and site.name in model.prior.shapes):
            raise ModelError(
                f"{site.name} has an improper prior, which has no draws to calibrate on: choose a proper one"
            )


def replica(model: Model, rng: np.random.Generator) -> tuple[Model, Values]:
    """The model on simulated data, and the true values of its variables along a leading axis of length 1.

    Each `observe` gets a draw in place of its data, so later code sees that. Gaps stay gaps, unless there are
    no data at all, and censored outcomes become exact. Data that have rounded onto an end of their support
    no longer follow the density, and are drawn again: a choice by the data alone leaves ranks uniform.
    """
    for _ in range(_ATTEMPTS):
        twin, truth = _simulated(model, rng)
        if not any(map(_has_rounded, twin.trace.with_role(Role.OBSERVED))):
            break
    return twin, truth


def _has_rounded(site: Site) -> bool:
    ends = known_bounds(site.d.support)
    return any((site.value == strictly_inside(np.asarray(end), *ends)).any() for end in ends)


@np.errstate(all="ignore")
def _simulated(model: Model, rng: np.random.Generator) -> tuple[Model, Values]:
    batch, truth = Batch(1, {}), dict[str, Any]()
    learnt = learnt_draws(model, 1, rng)

    def catch_up(trace: ModelTrace) -> None:
        for site in trace.with_role(Role.LATENT, Role.OBSERVED):
            if site.node not in batch.known:
                if site.role is Role.LATENT:
                    truth[site.name] = draw_rest(batch, site, learnt.get(site.name), rng)
                batch.known[site.node] = truth[site.name]

    class Replicating(Tracer):
        def read(self, name: str, d: Any, value: Any, upper: Any) -> tuple[Any, Any, Shape]:
            catch_up(self.trace)
            gaps = np.isnan(model.trace.sites[name].value)
            truth[name] = batch.draw(Site(name, Role.OBSERVED, variable(gaps.shape), d), rng)
            return super().read(name, d, np.where(gaps & ~gaps.all(), np.nan, truth[name][0]), None)

    twin = Model(model.call.traced_by(Replicating), model.prior)
    catch_up(twin.trace)
    return twin, truth
