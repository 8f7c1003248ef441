"""Centred coordinates for a series with `x[t] = mu[t] + slope[t] * x[t - 1] + scale[t] * z[t]`.

An element is pulled by the later ones too. A backward information filter collects that pull, so that the
coordinates are the independent innovations of a Kalman smoother.
"""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from fermiac.distributions import Markov
from fermiac.distributions.attributes import traced_parameters
from fermiac.distributions.transforms import Identity
from fermiac.graph import Array, Node, as_node, depends, gradient, scan, substitute, toposort, variable
from fermiac.graph.elementwise import is_affine, zeros
from fermiac.graph.traverse import dependents
from fermiac.graph.views import broadcast_to
from fermiac.modeling.centring.elements import Centred
from fermiac.modeling.density.terms import add_up, barrier
from fermiac.modeling.language.story import Site


class CentredSeries(Centred):
    starting_precision = 1.0  # with none, a slope above 1 would make the series explode

    def __init__(self, site: Site, noise: Array, series: Node, rest: Any) -> None:
        first, shape = site.d.first, series[..., 1:].shape
        means = broadcast_to(as_node(rest.mu), shape)
        self.slope = _lagged(gradient(means.sum(), [series])[0])
        self.standards = first.standard() or first, rest.standard()
        mu, sigma = (0.0, 1.0) if first.standard() is None else (first.mu, first.sigma)
        (offsets,) = substitute([means], {series: zeros(site.shape)})
        scales = broadcast_to(as_node(rest.sigma), shape)
        super().__init__(site, noise, _joined(mu, offsets), _joined(sigma, scales))

    @classmethod
    def of(cls, site: Site, noise: Array) -> Self | None:
        d, series = site.d, variable(site.shape)
        if not isinstance(d, Markov) or d.event_ndim != 1 or site.shape[-1] < 2:
            return None
        rest: Any = d.conditionals(series)
        if not isinstance(d.transform, Identity) or rest.standard() is None:
            return None
        if any(depends(p, series) for p in (rest.sigma, *traced_parameters(rest.standard()))):
            return None
        if not _is_affine(as_node(rest.mu), series):
            return None
        found = cls(site, noise, series, rest)
        found.log_prior += barrier(c for c in rest.conditions() if not depends(c, series))
        return found

    def _condition(self, precision: Array, centre: Array) -> Array:
        def pass_back(later: Node, row: tuple[Node, ...]) -> tuple[Node, Node]:
            own, squared_slope, variance = row
            total = own + later
            return squared_slope * total / (1 + total * variance), total

        total = _along_time(pass_back, precision, self.slope**2, self.scale**2, reverse=True)
        information = 1 + total * self.scale**2
        self.spread, self.kept = 1 / np.sqrt(information), self.slope / information
        own = precision * centre - total * self.mu
        pull = _along_time(
            lambda later, row: (row[0] * (later + row[1]), later + row[1]), self.kept, own, reverse=True
        )
        self.drag = self.spread * self.scale * total * self.slope
        self.shift = self.spread * self.scale * pull
        return -0.5 * np.log(information)

    def _forward(self, shifted: Array) -> tuple[Array, Array]:
        fresh = self.mu + self.scale * self.spread * shifted
        x = _along_time(lambda x, row: (row[0] * x + row[1],) * 2, self.kept, fresh)
        # Not from differences of x, which a small scale would round to 0.
        return self.spread * (shifted - self.drag * _lagged(x)), x

    def _backward(self, x: Array) -> tuple[Array, Array]:
        z = (x - self.mu - self.slope * _lagged(x)) / self.scale
        return z, z / self.spread + self.drag * _lagged(x)

    def _log_standard(self, z: Array) -> Node:
        first, rest = self.standards
        return add_up([first.log_density(z[..., 0]), rest.log_density(z[..., 1:])])


def _along_time(step: Callable[..., Any], *rows: Array, reverse: bool = False) -> Array:
    return np.moveaxis(scan(step, 0.0, tuple(np.moveaxis(x, -1, 0) for x in rows), reverse=reverse)[1], 0, -1)


def _is_affine(output: Node, x: Node) -> bool:
    moving = dependents(toposort([output]), [x])
    return all(
        node.op.name in ("view", "slice") or is_affine(node, [arg in moving for arg in node.args])
        for node in moving - {x}
    )


def _joined(first: Array, rest: Array) -> Array:
    return np.concatenate([np.broadcast_to(as_node(first), rest.shape[:-1])[..., None], rest], -1)


def _lagged(x: Array) -> Array:
    return _joined(0, x[..., :-1])
