"""The parameters' coordinates as a Gaussian copula: correlated normals, each through a monotone warp.

The log of a spread that may be 0 has a long tail to the left, which the warp turns into a normal one.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fermiac.graph import Array, Node, variable
from fermiac.graph.ops.elementwise import expit, softplus
from fermiac.models.gaussian.block import Unsuitable
from fermiac.target import Floats

#: Normal scores. The warp is linear between them, with rounded corners, and beyond them.
_SCORES = np.arange(-4.0, 5.0)
_KNOTS = _SCORES[1:-1]
_SHARPNESS = 2.5  # of a corner. Sharper ones would show as ripples in the gradient
_DEPTH = 13.0  # the fall in log density beyond which lies less mass than beyond the last score
_GROWTH, _MOST_STOPS = 1.3, 20  # of the steps along a profile, which then reaches 600 standard deviations
_FINE = 16  # points between two stops
_BISECTIONS = 70  # to the last digit


class Copula:
    """The map from standard normal coordinates to the plain ones, with its settings."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._root, self._offset, self._log_det = variable((size, size)), variable((size,)), variable()
        self._slopes = variable((len(_KNOTS) + 1, size))
        #: Settings under which it is the identity.
        self.neutral: dict[Node, Floats] = {
            self._root: np.eye(size),
            self._log_det: np.zeros(()),
            self._offset: np.zeros(size),
            self._slopes: np.ones(self._slopes.shape),
        }

    def forward(self, u: Node) -> tuple[Node, Node]:
        """The plain coordinates, and the log Jacobian."""
        t, slopes = self._root @ u, self._slopes
        slope = slopes[0] + np.sum(np.diff(slopes, axis=0) * expit(_SHARPNESS * (t - _KNOTS[:, None])), 0)
        return self._offset + _warp(t, slopes), np.sum(np.log(slope)) + self._log_det

    def inverse(self, plain: Floats, settings: Mapping[Node, Any]) -> Any:
        """For each row of plain coordinates."""
        goal, slopes = plain - settings[self._offset], settings[self._slopes]
        t, reach = 0 * goal, np.abs(goal - _warp(0 * goal, slopes)) / slopes.min(0)
        for _ in range(_BISECTIONS):
            t, reach = t + np.sign(goal - _warp(t, slopes)) * reach / 2, reach / 2
        return np.linalg.solve(settings[self._root], t.T).T

    def fitted(
        self, function: Callable[[Floats], Floats], mode: Floats, covariance: Floats
    ) -> dict[Node, Floats]:
        """The settings for a log density, which `function` gives in front of its gradient.

        Each marginal is taken to be the profile: the density at its highest in the other coordinates.
        """
        spreads, top = np.sqrt(covariance.diagonal()), function(mode)
        lines = covariance / spreads[:, None]
        scores = [_quantiles(function, mode, top, line, covariance - np.outer(line, line)) for line in lines]
        quantiles = mode + spreads * np.transpose(scores)
        slopes = np.diff(quantiles, axis=0)
        values, vectors = np.linalg.eigh(lines / spreads)
        return {
            self._root: vectors * np.sqrt(values) @ vectors.T,
            self._log_det: np.log(values).sum() / 2,
            self._offset: quantiles[len(_SCORES) // 2] - _warp(0 * mode, slopes),
            self._slopes: slopes,
        }


def _warp(t: Array, slopes: Array) -> Any:
    corners = softplus(_SHARPNESS * (t[..., None, :] - _KNOTS[:, None])) / _SHARPNESS
    return slopes[0] * t + np.sum(np.diff(slopes, axis=0) * corners, -2)


def _quantiles(
    function: Callable[[Floats], Floats], mode: Floats, top: Floats, line: Floats, rest: Floats
) -> Any:
    """Of a profile that sets out along `line`, in units of that. `rest` is the covariance across it.

    They are those of a normal if it meets a density that is not finite.
    """
    stops = [(0.0, 0.0, top[1:] @ line)]
    for side in -1, 1:
        point, way, at = mode, line, 0.0
        for step in side * _GROWTH ** np.arange(_MOST_STOPS):
            found = function(ahead := point + step * way)
            if (corrected := function(ahead + rest @ found[1:]))[0] > found[0]:
                ahead, found = ahead + rest @ found[1:], corrected
            if not np.isfinite(found).all():
                return _SCORES
            point, way, at = ahead, (ahead - point) / step, at + step
            stops.append((at, found[0] - top[0], found[1:] @ way))
            if found[0] < top[0] - _DEPTH:
                break
        else:
            raise Unsuitable
    places, heights, slopes = np.array(sorted(stops)).T[..., None]
    # A cubic between each two stops, which a cliff must not make overshoot.
    share, width, rise = (np.arange(_FINE) + 0.5) / _FINE, np.diff(places, axis=0), np.diff(heights, axis=0)
    bulge = (1 - share) * (slopes[:-1] * width - rise) - share * (slopes[1:] * width - rise)
    curve = np.minimum(
        heights[:-1] + share * (rise + (1 - share) * bulge), np.maximum(heights[:-1], heights[1:]) + 0.5
    )
    mass = np.cumsum(np.exp(curve - curve.max()) * width)
    levels = [0.5 * math.erfc(-score / math.sqrt(2)) for score in _SCORES]
    found = np.interp(levels, mass / mass[-1], (places[:-1] + (share + 0.5 / _FINE) * width).ravel())
    return found if np.all(np.diff(found) > 0) else _SCORES
