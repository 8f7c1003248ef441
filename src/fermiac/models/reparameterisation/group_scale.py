"""The transform of a hierarchy's standard deviation, which the data often cannot tell from 0.

In logs such a posterior has a narrow peak and a long tail to the left, in which chains linger. So the spread
is `knee * expm1(rate * softplus(u))`: exponential above the knee, linear below it, and with a shorter tail.
With a knee and a rate of 1 that is `exp(u)`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fermiac.graph import Array, Node, as_node, variable
from fermiac.graph.ops.elementwise import EXP
from fermiac.graph.ops.special import log1mexp
from fermiac.math import softplus
from fermiac.models.batch import Batch
from fermiac.models.joint.terms import add_up, barrier, scored
from fermiac.models.reparameterisation.coordinates import Coordinates
from fermiac.models.tracing.trace import Site

_SHARP = 0.04  # a peak this narrow is many widths from any tail
_BROAD = 0.4  # and one this broad is about as wide as its tail is long


class GroupScale(Coordinates):
    independent = False

    def __init__(self, site: Site) -> None:
        self.site, self.transform, self.free = site, site.d.transform, variable(site.shape)
        self.log_knee, self.rate = variable(site.shape), variable(site.shape)
        self.settings = {self.log_knee: 0.0, self.rate: 1.0}
        raised = self.rate * softplus(self.free)
        log_excess = np.log(excess := np.expm1(raised))
        self.log_spread = self.log_knee + log_excess
        value, log_jacobian = self.transform.forward(self.log_spread)
        # All else waits for the value, so it takes the short way where the transform is a plain exp.
        self.value = as_node(np.exp(self.log_knee) * excess if value.op is EXP else value)
        log_slope = np.log(self.rate) - softplus(-self.free) + (raised - log_excess)
        self.log_jacobian = add_up([log_jacobian, log_slope])
        self.log_prior = add_up([scored(site, self.value), self.log_jacobian, barrier(site.d.conditions())])

    def inverse(self, x: Array) -> Array:
        above = softplus(self.transform.inverse(x) - self.log_knee) / self.rate
        return above + log1mexp(-above)

    def refit(self, batch: Batch, slopes: Mapping[Node, Any]) -> list[Any]:
        (draws,) = batch([self.log_spread])
        middle = np.median(draws, 0)
        width, log_knee = softplus(draws - middle).std(0), middle + np.log(2)
        rate = 0.5 * softplus(draws - log_knee).std(0)  # a tail half as long as the peak is wide
        return [log_knee, np.where((width > _SHARP) & (width < _BROAD), rate, 1)]
