"""Centred coordinates for Gamma and Beta hierarchies, which have a funnel where their concentration is high.

In logs and in log odds they are nearly normal, so their peak and its width serve as location and scale.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fermiac.distributions import Beta, Gamma
from fermiac.graph import Array, Node
from fermiac.modeling.centring.elements import CentredElements
from fermiac.modeling.story import Site
from fermiac.modeling.terms import add_up, scored

_PEAK_AND_VARIANCE: dict[type, Callable[[Any], tuple[Array, Array]]] = {
    Gamma: lambda d: (np.log(d.alpha / d.rate), 1 / d.alpha),
    Beta: lambda d: (np.log(d.alpha / d.beta), 1 / d.alpha + 1 / d.beta),
}


class CentredSkewed(CentredElements):
    @classmethod
    def of(cls, site: Site, noise: Array) -> Self | None:
        if type(site.d) not in _PEAK_AND_VARIANCE:
            return None
        peak, variance = _PEAK_AND_VARIANCE[type(site.d)](site.d)
        return cls(site, noise, peak, np.sqrt(variance)) if isinstance(variance, Node) else None

    def _log_standard(self, z: Array) -> Node:
        value, log_jacobian = self.transform.forward(self.mu + self.scale * z)
        return add_up([scored(self.site, value), log_jacobian, self._log_scale()])
