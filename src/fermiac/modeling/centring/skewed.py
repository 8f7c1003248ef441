"""Centred coordinates for hierarchies of rates and shares, which have a funnel where their spread is small.

In unbounded space they are nearly normal there, so their peak and its width serve as location and scale.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fermiac.distributions import Beta, Dirichlet, Gamma, Truncated
from fermiac.distributions.numerics import always
from fermiac.graph import Array, Node
from fermiac.modeling.centring.elements import CentredElements
from fermiac.modeling.story import Site
from fermiac.modeling.terms import add_up, scored


def _dirichlet(d: Any) -> tuple[Array, Array]:
    return d.transform.inverse(d.alpha), np.mean(1 / d.alpha, axis=-1, keepdims=True)


def _floored(d: Any) -> tuple[Array, Array]:
    """As for a Normal with a lower bound alone, in the log of the distance from that."""
    (lower, upper), inner = d.support, d.d
    if inner.standard() is None or inner.support[0] > -np.inf:
        return 0, 1
    if not (always(lower > -np.inf) and always(upper == np.inf)):
        return 0, 1
    log_ratio = np.arcsinh(0.5 * (inner.mu - lower) / inner.sigma)
    return np.log(inner.sigma) + log_ratio, 1 / (1 + np.exp(2 * log_ratio))


_PEAK_AND_VARIANCE: dict[type, Callable[[Any], tuple[Array, Array]]] = {
    Gamma: lambda d: (np.log(d.alpha / d.rate), 1 / d.alpha),
    Beta: lambda d: (np.log(d.alpha / d.beta), 1 / d.alpha + 1 / d.beta),
    Dirichlet: _dirichlet,
    Truncated: _floored,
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
