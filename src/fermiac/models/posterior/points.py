"""A model's compiled density called from Python, and a fit's draws as its points."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.models.batch import count_of, thinned
from fermiac.models.posterior.target import Posterior
from fermiac.models.predictive.pointwise_likelihood import unknown_values
from fermiac.models.tracing.trace import Site
from fermiac.target import DENSITY, Floats


class Density:
    """The log density at a point, with `gradient` filled in if that was asked for."""

    def __init__(self, posterior: Posterior, gradient: bool = False, jacobian: bool = True) -> None:
        self.posterior, self.settings = posterior, posterior.settings.copy()
        entry = posterior.entry(gradient, jacobian)
        self._point, self.gradient = np.zeros(posterior.size), np.zeros(posterior.size)
        self._value = np.zeros(2)  # the log prior and the log likelihood
        self._buffers = np.zeros(entry.scratch), self.settings, self._point, self._value, self.gradient
        self._function = DENSITY(entry.address)
        self._arguments = [entry.data, *(x.ctypes.data for x in self._buffers)]

    def __call__(self, point: Floats) -> float:
        self._point[:] = point
        if self._function(*self._arguments):
            self.posterior.raise_failure()
        value = float(self._value[0]) + float(self._value[1])
        return value if np.isfinite(value) else -np.inf

    def at_each(self, points: Floats) -> Floats:
        return np.fromiter(map(self, points), float, len(points))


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
    count = count_of(draws)
    values = unknown_values(posterior.joint, draws)
    points = posterior.unconstrain(values, rng.standard_normal((count, posterior.size)), settings)
    for point in points[~np.isfinite(points).all(1)][:1]:
        raise ModelError(
            f"some draws cannot be used: {posterior.explain(point, settings)}. Keep its prior off the bound"
        )
    return posterior.with_radii(points, rng)


@np.errstate(all="ignore")
def tuned_points(density: Density, draws: Mapping[str, Any], rng: np.random.Generator) -> Floats:
    """The same, after the density's settings have been tuned to the draws as warm-up would tune them."""
    posterior, few = density.posterior, {name: thinned(x, 500) for name, x in draws.items()}
    if posterior.has_gradient and posterior.settings.size > 1:
        sloped, points = Density(posterior, gradient=True), points_of(posterior, few, density.settings, rng)
        gradients = np.array([(sloped(point), sloped.gradient.copy())[1] for point in points])
        if better := posterior.recentre(points, gradients, density.settings):
            density.settings[:] = better[0]
    return points_of(posterior, draws, density.settings, rng)
