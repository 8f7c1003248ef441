"""The reparameterisation of a series with `x[t] = mu[t] + slope[t] * x[t - 1] + scale[t] * z[t]`.

Later data inform an element too, so the coordinates are the innovations of a Kalman smoother. Its
Riccati recursion would cost several times the rest of a gradient, so the gains come from that recursion's
steady state, which has a closed form. Where the data are uneven, warm-up weights it for each element.
All is measured from the mean `path` of the draws, so that an inexact gain meets only small residuals.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from fermiac.distributions import Markov
from fermiac.distributions.attributes import traced_parameters
from fermiac.distributions.families.real import LocationScale
from fermiac.distributions.transforms import Identity
from fermiac.graph import Node, Shape, as_node, depends, gradient, substitute, variable
from fermiac.graph.ops.recurrence import is_affine_in, linear_recurrence
from fermiac.graph.ops.views import broadcast_to, unbroadcast
from fermiac.models.batch import Batch
from fermiac.models.joint.terms import add_up, barrier
from fermiac.models.reparameterisation.coordinates import as_stored, free_array
from fermiac.models.reparameterisation.non_centred import NonCentred, fit_gaussian
from fermiac.models.tracing.trace import Site


class AutoregressiveInnovations(NonCentred):
    """`precision` is a typical one and `centre` is the mean path. z is a pair: the first, and the rest."""

    starting_precision = 1.0  # with none, a slope above 1 would make the series explode
    shift = 0
    first_scale: Any

    def __init__(self, site: Site, noise: Any, rest: Any, series: Node, even: bool) -> None:
        """`rest` is the distribution of the later elements, given `series[..., :-1]`."""
        self.first, self.rest, self.past = site.d.first, rest.standard(), variable(series[..., :-1].shape)
        means, scale = (broadcast_to(as_node(x), self.past.shape) for x in (rest.mu, rest.sigma))
        (self.means,) = substitute([means], {series[..., :-1]: self.past})
        self.slope = gradient(self.means.sum(), [self.past])[0]
        self.even = even and _is_even(self.slope) and _is_even(scale)
        (scores, self.scores), (near, self.near), (far, self.far) = (free_array(site.shape) for _ in range(3))
        super().__init__(site, noise, 0, scale)
        self.settings = {**self.settings, scores: 0.0, near: 1.0, far: 0.0}

    @classmethod
    def of(cls, site: Site, noise: Any, statements: Sequence[Site]) -> Self | None:
        d, series = site.d, variable(site.shape)
        if not isinstance(d, Markov) or d.event_ndim != 1 or site.shape[-1] < 2:
            return None
        rest: Any = d.conditionals(series)
        if not isinstance(d.transform, Identity) or rest.standard() is None:
            return None
        if any(depends(p, series) for p in (rest.sigma, *traced_parameters(rest.standard()))):
            return None
        if not is_affine_in(as_node(rest.mu), series):
            return None
        readers = [other for other in statements if any(depends(x, site.node) for x in other.inputs)]
        found = cls(site, noise, rest, series, all(_informs_evenly(x, site.node) for x in readers))
        found.log_prior += barrier(c for c in rest.conditions() if not depends(c, series))
        return found

    def _precision_shape(self) -> Shape:
        return self.shape[:-1]

    def _condition(self, precision: Any, centre: Any) -> Any:
        slope, scale, steady = self.slope, self.scale, _steady_state(precision, self.slope, self.scale)
        if self.even:
            self.spread, log_spread = 1 / np.sqrt(1 + steady), -0.5 * np.log1p(steady)
        else:  # Near data the information grows with theirs. Far from any, it levels off.
            growing, levelling = -0.5 * np.log1p(steady), -0.5 * steady / (1 + steady)
            log_spread = self.near[..., 1:] * growing + self.far[..., 1:] * levelling
            self.spread = np.exp(log_spread)
        variance = self.spread**2
        self.path, self.kept, self.lost = centre, slope * variance, 1 - variance
        self.residual = substitute([self.means], {self.past: centre[..., :-1]})[0] - centre[..., 1:]
        own = variance / self.noise**2 * self.scores[..., 1:] - self.lost / scale**2 * self.residual
        score = _along_time(_shifted_ahead(slope) * variance, own, 0, reverse=True)
        self.drift = scale * score[..., :-1]
        return add_up([self._condition_first(steady[..., 0], slope[..., 0] * score[..., 0]), log_spread])

    def _condition_first(self, steady: Any, later_score: Any) -> Any:
        located, start = self.first.standard() is not None, self.path[..., 0]
        self.first_mu, self.first_scale = (self.first.mu, self.first.sigma) if located else (start, 1)
        total = (self.near[..., 0] + self.far[..., 0] / (1 + steady)) * steady / self.scale[..., 0] ** 2
        score = later_score + (self.scores[..., 0] / self.noise**2 - total * (self.first_mu - start))
        information = 1 + total * self.first_scale**2
        self.first_spread = 1 / np.sqrt(information)
        self.first_shift = self.first_spread * self.first_scale * score
        return -0.5 * np.log(information)

    def _forward(self, shifted: Any) -> tuple[Any, Any]:
        first = self.first_spread * (shifted[..., 0] + self.first_shift)
        fresh = self.spread * shifted[..., 1:] + self.drift
        start = self.first_mu - self.path[..., 0] + self.first_scale * first
        away = _along_time(self.kept, self.residual + self.scale * fresh, start)
        # Not from differences of x, which a small scale would round to 0.
        return (first, fresh - self.slope / self.scale * self.lost * away[..., :-1]), self.path + away

    def _backward(self, x: Any) -> tuple[Any, Any]:
        first, away = (x[..., 0] - self.first_mu) / self.first_scale, x - self.path
        step = away[..., 1:] - self.residual
        z, fresh = ((step - slope * away[..., :-1]) / self.scale for slope in (self.slope, self.kept))
        start = first / self.first_spread - self.first_shift
        return (first, z), np.concatenate([start[..., None], (fresh - self.drift) / self.spread], -1)

    def _log_standard(self, z: Any) -> Node:
        standard = self.first.standard()
        first = standard.log_density(z[0]) if standard else self.first.log_density(self.first_mu + z[0])
        return add_up([first, self.rest.log_density(z[1])])

    def _log_scale(self) -> Any:
        first: Any = np.broadcast_to(as_node(np.log(self.first_scale)), self.shape[:-1])
        return np.concatenate([first[..., None], np.log(self.scale)], -1)

    def refit(self, batch: Batch, slopes: Mapping[Node, Any]) -> list[Any]:
        (x, scores), variances = self._scores(batch, slopes), self._noise_variances(batch)
        precision, centre = fit_gaussian(x, scores * variances)
        drawn = batch([unbroadcast(self.slope), unbroadcast(as_node(self.scale))])
        slope, scale = (np.broadcast_to(np.median(each, 0), self.scale.shape) for each in drawn)
        scale = scale / np.sqrt(np.median(variances))
        typical = precision.mean(-1) if self.even else _typical(precision, scale)
        path = x.mean(0)
        found = typical, path, precision * (centre - path), *_weights(precision, typical, slope, scale)
        return [as_stored(np.nan_to_num(setting, posinf=0, neginf=0), setting.ndim) for setting in found]


def _steady_state(precision: Any, slope: Any, scale: Any) -> Any:
    """The fixed point of `total = precision + slope^2 / (1 / total + scale^2)`, times `scale^2`.

    The slope is damped so that, as in the series itself, no score reaches further than its length.
    """
    own = precision[..., None] * scale**2
    half = 0.5 * (1 - slope**2 * (1 - 1 / (1 + slope.shape[-1])) - own)
    return own / (np.sqrt(half**2 + own) + np.abs(half)) + (np.abs(half) - half)  # so that nothing cancels


def _typical(precision: Any, scale: Any) -> Any:
    """A geometric mean that leaves out the gaps."""
    weights = np.log1p(precision * np.mean(scale**2, -1, keepdims=True))
    return np.nan_to_num(np.exp(np.nansum(weights * np.log(precision), -1) / weights.sum(-1)))


def _weights(precision: Any, typical: Any, slope: Any, scale: Any) -> tuple[Any, Any]:
    """`near` and `far`, to match Riccati's recursion as it is and, if they can, at twice the precision."""
    totals = np.multiply.outer((1, 2), precision)
    for t in reversed(range(slope.shape[-1])):
        totals[..., t] += slope[..., t] ** 2 / (1 / totals[..., t + 1] + scale[..., t] ** 2)
    steady = _steady_state(np.multiply.outer((1, 2), typical), slope, scale)
    steady, scale = (np.concatenate([x[..., :1], x], -1) for x in (steady, scale))
    exact, growing, levelling = totals * scale**2, steady.copy(), steady / (1 + steady)
    exact[..., 1:], growing[..., 1:] = np.log1p(exact[..., 1:]), np.log1p(steady[..., 1:])
    exact, growing = exact / levelling, growing / levelling
    near = np.clip((exact[1] - exact[0]) / (growing[1] - growing[0]), 0, exact[0] / growing[0])
    return near, exact[0] - near * growing[0]


def _informs_evenly(reader: Site, series: Node) -> bool:
    """Whether a statement's Fisher information is the same for every element of the series."""
    d = reader.d
    exact = isinstance(reader.value, np.ndarray) and reader.upper is None and reader.weights is None
    if not exact or not isinstance(d, LocationScale) or reader.shape != series.shape:
        return False
    mu, log_sigma = (broadcast_to(as_node(x), series.shape) for x in (d.mu, np.log(d.sigma)))
    rates = [gradient(x.sum(), [series])[0] for x in (mu, log_sigma)]
    return all(map(_is_even, rates)) and (_is_even(log_sigma) or not depends(mu, series))


def _is_even(x: Node) -> bool:
    return unbroadcast(x).shape[-1:] in ((), (1,))


def _shifted_ahead(x: Node) -> Any:
    """Each step's value at the next step. The last has none, and keeps its own."""
    return x if _is_even(x) else np.concatenate([x[..., 1:], x[..., -1:]], -1)


def _along_time(slopes: Any, offsets: Any, start: Any, reverse: bool = False) -> Any:
    slopes, offsets = np.moveaxis(slopes, -1, 0), np.moveaxis(offsets, -1, 0)
    history: Any = linear_recurrence(slopes, offsets, as_node(start), reverse)
    return np.moveaxis(history, 0, -1)
