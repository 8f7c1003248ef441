"""A fit's draws as points of its posterior."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.approx.objective import objective_of
from fermiac.errors import ModelError
from fermiac.models.batch import count_of, thinned
from fermiac.models.posterior.target import Posterior
from fermiac.models.predictive.pointwise_likelihood import unknown_values
from fermiac.models.processes import WEIGHTS
from fermiac.models.tracing.trace import Site
from fermiac.target import Floats


def refuse_discrete(unknowns: list[Site], purpose: str, instead: str) -> None:
    for site in unknowns:
        if site.d.discrete:
            raise ModelError(
                f"{purpose} needs continuous unknowns, but {site.variable_name} is discrete: "
                f"sum it out, as fm.Mixture and fm.HiddenMarkov do, or use {instead}"
            )


def points_of(
    posterior: Posterior, draws: Mapping[str, Any], settings: Floats, rng: np.random.Generator
) -> Floats:
    """Draws of the sampler's points, from draws of the variables along one leading axis."""
    for site in (x for x in posterior.joint.unknowns if x.name.endswith(WEIGHTS)):
        raise ModelError(
            f"the Gaussian process {site.variable_name} was sampled by weights that a fit does not hold: "
            "compare models with fit.loo, or sample with fm.SMC() for the evidence"
        )
    count = count_of(draws)
    values = unknown_values(posterior.joint, draws)
    points = posterior.unconstrain(values, rng.standard_normal((count, posterior.size)), settings)
    for point in points[~np.isfinite(points).all(1)][:1]:
        raise ModelError(
            f"some draws cannot be used: {posterior.explain(point, settings)}. Keep its prior off the bound"
        )
    return posterior.with_radii(points, rng)


@np.errstate(all="ignore")
def tuned_points(
    posterior: Posterior, draws: Mapping[str, Any], settings: Floats, rng: np.random.Generator
) -> Floats:
    """The same, after `settings` have been tuned in place to the draws, as warm-up would tune them."""
    if posterior.has_gradient and settings.size > 1:
        points = points_of(posterior, {name: thinned(x, 500) for name, x in draws.items()}, settings, rng)
        gradients = objective_of(posterior, True).with_gradients(points)[1]
        if better := posterior.recentre(points, gradients, settings):
            settings[:] = better[0]
    return points_of(posterior, draws, settings, rng)
