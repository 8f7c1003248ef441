"""The reparameterisation of a few group effects beside an intercept. Their scale is uncertain.

The data fix only the sum of the intercept and the effects' mean, a ridge as long as the scale. So the
intercept's coordinate absorbs that mean, which is left to its prior, and the data inform only the contrasts.
Warm-up finds the intercept from the gradients, so it may be any mix of coefficients.

And an effect that the data bound on one side only, as in a group without successes, spreads as far as the
scale does. So each coordinate passes through a sinh, which turns that funnel into a straight line.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fermiac.graph import Array, Node, as_node, variable
from fermiac.models.batch import Batch
from fermiac.models.reparameterisation.coordinates import Coordinates
from fermiac.models.reparameterisation.non_centred import NonCentredElements, fit_gaussian
from fermiac.models.tracing.trace import Site

#: With more groups the scale is known well enough for the metric to follow the ridge.
MOST_GROUPS = MOST_COEFFICIENTS = 64
_UNEXPLAINED = 0.02  # the share of the score of the effects' mean that an intercept may leave


class GroupEffects(NonCentredElements):
    def __init__(self, site: Site, noise: Array, mu: Array, scale: Array, coefficients: int) -> None:
        self.weights = variable(site.shape)  # of the mean; all 0 while nothing absorbs it
        self.loadings = variable((coefficients,))
        self.absorbers: list[Node] = []
        super().__init__(site, noise, mu, scale)
        self.settings = {**self.settings, self.weights: 0.0, self.loadings: 0.0}
        self.absorbed = self.loadings * np.sum(self.weights * self.x)

    def _condition(self, precision: Array, centre: Array) -> Any:
        log_spread = super()._condition(precision, centre)
        self.direction = self.weights * self.spread
        left = np.abs(1 - np.sum(self.weights)) + np.sum(self.direction * self.spread)
        self.widening = 1 / np.sqrt(left)
        self.shift = self._widened(self.shift, self.widening)
        return np.sum(log_spread) - 0.5 * np.log(left)

    def _warp(self, u: Array) -> tuple[Array, Array]:
        grown = np.exp(u)
        return 0.5 * (grown - 1 / grown), np.log(0.5 * (grown + 1 / grown))

    def _unwarp(self, v: Array) -> Array:
        return np.arcsinh(v)

    def _widened(self, v: Array, factor: Array) -> Array:
        """v stretched along the direction of the mean."""
        along = np.sum(self.direction * v) / (np.sum(self.direction**2) + 1e-300)
        return v + (factor - 1) * along * self.direction

    def _forward(self, shifted: Array) -> tuple[Array, Array]:
        return super()._forward(self._widened(shifted, self.widening))

    def _backward(self, x: Array) -> tuple[Array, Array]:
        z, shifted = super()._backward(x)
        return z, self._widened(shifted, 1 / self.widening)

    def refit(self, batch: Batch, slopes: Mapping[Node, Any]) -> list[Any]:
        x, scores = self._scores(batch, slopes)
        others = np.column_stack([slopes[u] for u in self.absorbers])
        scores = scores + np.outer(others @ batch.shared[self.loadings], batch.shared[self.weights])
        loadings = _loadings(others, scores.sum(1))
        weights = np.nan_to_num(scores.var(0) / scores.var(0).sum()) * loadings.any()
        contrasts = (scores - np.outer(scores.sum(1), weights)) * self._noise_variances(batch)
        precision, centre = fit_gaussian(x - (x @ weights)[:, None], contrasts)
        if not (weights.any() and precision.any()):
            return [precision, centre, 0 * weights, 0 * loadings]
        weights = precision / precision.sum()
        return [precision, centre - centre @ weights, weights, loadings]


def _loadings(scores: Any, total: Any) -> Any:
    """The mix of coefficients whose score is that of the effects' mean, or zeros if there is none."""
    scaled = np.nan_to_num(scores / np.linalg.norm(scores, axis=0))
    if not np.isfinite(total).all() or len(total) < 2 * scores.shape[1]:
        return np.zeros(scores.shape[1])
    mix = np.nan_to_num(np.linalg.lstsq(scaled, total)[0] / np.linalg.norm(scores, axis=0))
    return mix * (np.sum((total - scores @ mix) ** 2) < _UNEXPLAINED * np.sum(total**2))


def coefficient_coordinates(sites: Sequence[Site], effects: Sequence[GroupEffects]) -> list[Coordinates]:
    """Coordinates for the coefficients, which stand for them plus what they absorb."""
    found, start, total = [], 0, as_node(sum(effect.absorbed for effect in effects))
    for site in sites:
        share = total[start : start + site.node.size].reshape(site.shape) if effects else None
        found.append(Coordinates(site, share))
        start += site.node.size
    for effect in effects:
        effect.absorbers = [c.free for c in found]
    return found
