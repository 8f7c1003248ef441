"""Centred coordinates for a series with `x[t] = mu[t] + slope[t] * x[t - 1] + scale[t] * z[t]`.

An element is pulled by the later ones too. A backward information filter collects that pull, so that the
coordinates are the independent innovations of a Kalman smoother. The density is the series' own, so the
change of variables is exact even where its steps are not quite of this form.
"""

from typing import Any, Self

import numpy as np

from fermiac.distributions import Markov
from fermiac.distributions.transforms import Identity
from fermiac.graph import Array, Node, as_node, depends, gradient, scan, substitute, variable
from fermiac.graph.elementwise import zeros
from fermiac.modeling.centring.elements import Centred
from fermiac.modeling.story import Site
from fermiac.modeling.terms import add_up, scored


class CentredSeries(Centred):
    starting_precision = 1.0  # with none, a slope above 1 would make the series explode

    def __init__(self, site: Site, mu: Array, slope: Array, scale: Array) -> None:
        self.slope = slope
        super().__init__(site, mu, scale)

    @classmethod
    def of(cls, site: Site) -> Self | None:
        d, series = site.d, variable(site.shape)
        if not isinstance(d, Markov) or d.event_ndim != 1 or site.shape[-1] < 2:
            return None
        first: Any = d.first
        rest: Any = d.conditionals(series)
        if not isinstance(d.transform, Identity) or rest.standard() is None:
            return None
        means = as_node(np.broadcast_to(rest.mu, series[..., 1:].shape))
        slope = gradient(means.sum(), [series])[0]
        if depends(slope, series) or depends(rest.sigma, series):
            return None
        start = (0.0, 1.0) if first.standard() is None else (first.mu, first.sigma)
        (offsets,) = substitute([means], {series: zeros(site.shape)})
        return cls(
            site, _joined(start[0], offsets), _lagged(slope), _joined(start[1], rest.sigma, means.shape)
        )

    def _condition(self, precision: Array, centre: Array) -> Array:
        def step(later: tuple[Node, Node], row: tuple[Node, ...]) -> Any:
            own_precision, own_pull, mu, slope, variance = row
            total, pull = own_precision + later[0], own_pull + later[1]
            passed = slope / (1 + total * variance)
            return (slope * total * passed, (pull - total * mu) * passed), (total, pull)

        rows = precision, precision * centre, self.mu, self.slope, self.scale**2
        results = scan(step, (0.0, 0.0), tuple(np.moveaxis(row, -1, 0)[::-1] for row in rows))[1]
        total, pull = (np.moveaxis(result[::-1], 0, -1) for result in results)
        information = 1 + total * self.scale**2
        self.spread, self.kept = 1 / np.sqrt(information), self.slope / information
        self.shift = self.spread * self.scale * (pull - total * self.mu)
        return -0.5 * np.log(information)

    def _forward(self, shifted: Array) -> tuple[Array, Array]:
        rows = self.kept, self.mu + self.scale * self.spread * shifted
        x = scan(lambda x, row: (row[0] * x + row[1],) * 2, 0.0, tuple(np.moveaxis(r, -1, 0) for r in rows))[
            1
        ]
        x = np.moveaxis(x, 0, -1)
        return self._backward(x)[0], x

    def _backward(self, x: Array) -> tuple[Array, Array]:
        offset, previous = x - self.mu, _lagged(x)
        z = (offset - self.slope * previous) / self.scale
        return z, (offset - self.kept * previous) / (self.scale * self.spread)

    def _log_standard(self, z: Array, x: Array) -> Node:
        return add_up([scored(self.site, x), self._log_scale()])


def _joined(first: Array, rest: Array, shape: tuple[int, ...] | None = None) -> Array:
    rest = np.broadcast_to(as_node(rest), shape or rest.shape)
    return np.concatenate([np.broadcast_to(as_node(first), rest.shape[:-1])[..., None], rest], -1)


def _lagged(x: Array) -> Array:
    return _joined(0, x[..., :-1])
