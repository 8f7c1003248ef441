"""The non-centred parameterisation of Gamma, Beta, Dirichlet and truncated hierarchies.

They have a funnel where their spread is small. There they are nearly normal in unconstrained space, so
their mode and its width serve as location and scale.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fermiac.distributions import Beta, Dirichlet, Gamma, Normal, Truncated
from fermiac.distributions.numerics import always
from fermiac.graph import Array, Node
from fermiac.math import softplus
from fermiac.models.joint.terms import add_up, scored
from fermiac.models.reparameterisation.non_centred import NonCentredElements
from fermiac.models.tracing.trace import Site

#: Below this width, rounding in the density exceeds its distance from the normal limit, and soon all else.
_NARROW = 1e-5


def _dirichlet(d: Any) -> tuple[Array, Array]:
    return d.transform.inverse(d.alpha), np.mean(1 / d.alpha, axis=-1, keepdims=True)


def _truncated(d: Any) -> tuple[Any, Any]:
    """As for a Normal, in the log of the distance from each bound."""
    inner, ends = d.d, list(zip((1, -1), d.support, strict=True))
    if inner.standard() is None or inner.support[0] > -np.inf:
        return 0, 1
    if not all(always(np.isinf(end)) or always(np.isfinite(end)) for _, end in ends):
        return 0, 1
    mode: Any = 0
    width: Any = 0
    for side, end in ends:
        if always(np.isfinite(end)):
            log_ratio = np.arcsinh(0.5 * side * (inner.mu - end) / inner.sigma)
            mode += side * (np.log(inner.sigma) + log_ratio)
            width += np.exp(-0.5 * softplus(2 * log_ratio))
    return mode, width**2


_MODE_AND_VARIANCE: dict[type, Callable[[Any], tuple[Array, Array]]] = {
    Gamma: lambda d: (np.log(d.alpha / d.rate), 1 / d.alpha),
    Beta: lambda d: (np.log(d.alpha / d.beta), 1 / d.alpha + 1 / d.beta),
    Dirichlet: _dirichlet,
    Truncated: _truncated,
}


class NonCentredConstrained(NonCentredElements):
    @classmethod
    def of(cls, site: Site, noise: Array) -> Self | None:
        if type(site.d) not in _MODE_AND_VARIANCE:
            return None
        mode, variance = _MODE_AND_VARIANCE[type(site.d)](site.d)
        return cls(site, noise, mode, np.sqrt(variance)) if isinstance(variance, Node) else None

    def _log_standard(self, z: Array) -> Node:
        value, log_jacobian = self.transform.forward(self.mu + self.scale * z)
        event = tuple(range(-self.site.d.event_ndim, 0))
        exact = scored(self.site, value) + log_jacobian + np.sum(self._log_scale(), event)
        limit = np.sum(Normal().log_density(z), event)
        return add_up([np.where(np.all(self.scale < _NARROW, event), limit, exact)])
