"""The partly non-centred parameterisation of a Gaussian field, at a cost in proportion to its length."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.graph import Array, Node, as_node, variable
from fermiac.models.batch import Batch
from fermiac.models.joint.terms import add_up, scored
from fermiac.models.reparameterisation.coordinates import as_stored, free_array
from fermiac.models.reparameterisation.non_centred import NonCentredElements, fit_gaussian
from fermiac.models.tracing.trace import Site


class NonCentredField(NonCentredElements):
    """Each element is non-centred as far as its neighbours pin it down, about the `trend` that they give it.

    The data hold the trend until the field's variance falls to `knee`, and then it shrinks to 0.
    """

    def __init__(self, site: Site, noise: Array) -> None:
        shape, scale = site.d.transform.free_shape(site.shape), site.d.conditional_sd()
        (stored, trend), knee = free_array(shape), variable()
        self._variance, self._prior_mean = np.mean(scale**2), site.d.mu
        super().__init__(site, noise, site.d.mu + trend * (self._variance / (self._variance + knee)), scale)
        self.settings = {**self.settings, stored: 0.0, knee: 0.0}

    def _log_standard(self, z: Array) -> Node:
        return add_up([self._log_field(self.mu + self.scale * z), self._log_scale()])

    def _log_field(self, x: Array) -> Node:
        return add_up([scored(self.site, self.transform.forward(x)[0])])

    def refit(self, batch: Batch, slopes: Mapping[Node, Any]) -> list[Any]:
        x, scores = self._scores(batch, slopes)
        noise = self._noise_variances(batch)
        precision, centre = fit_gaussian(x, scores * noise)
        parts = [as_node(np.broadcast_to(p, self.shape)) for p in (self._prior_mean, self.scale**2)]
        (mu, variances), (variance,) = batch(parts), batch([as_node(self._variance)])
        trend = (x - mu - scores * variances).mean(0)
        fall = self._log_field(parts[0]) - self._log_field(parts[0] + trend)
        roughness = 2 * np.median(batch([fall])[0] * variance)
        knee = np.nan_to_num(roughness * np.median(noise) / np.sum(precision * trend**2), posinf=0).clip(0)
        trend *= 1 + knee / np.median(variance)
        return [*(as_stored(setting, setting.ndim) for setting in (precision, centre, trend)), knee]
