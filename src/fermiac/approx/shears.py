"""Quadratic shears that straighten a curved ridge, along whose ends no mixture of ellipses would reach."""

import math
from typing import Any, NamedTuple

import numpy as np

from fermiac.density import add_scaled, dot
from fermiac.runtime import jit, kernel
from fermiac.target import Floats

_MOST_SHEARS = 8  # each costs two passes over the point in every proposal
_LEAST_GAIN = 0.25  # in mean log density; a slighter curve is skew, which a parabola extrapolates badly
_REFINEMENTS = 6  # Gauss-Newton steps


class Shears(NamedTuple):
    """One row per shear `x -= shift * (axis @ x - origin) ** 2`. It keeps volume, as `axis @ shift = 0`."""

    axes: Floats
    origins: Floats
    shifts: Floats


def no_shears(size: int) -> Shears:
    """The identity."""
    return Shears(np.empty((0, size)), np.empty(0), np.empty((0, size)))


@jit
def straighten(shears: Shears, point: Floats) -> None:
    """Apply the shears in place."""
    for i in range(len(shears.origins)):
        add_scaled(-((dot(shears.axes[i], point) - shears.origins[i]) ** 2), shears.shifts[i], point)


@jit
def unstraighten(shears: Shears, point: Floats) -> None:
    """Undo `straighten`."""
    for i in range(len(shears.origins) - 1, -1, -1):
        add_scaled((dot(shears.axes[i], point) - shears.origins[i]) ** 2, shears.shifts[i], point)


def straightened(shears: Shears, points: Floats) -> Floats:
    """A copy of the rows of `points` after the shears."""
    points = np.array(points, order="C")
    if len(shears.origins):
        _straighten_rows(shears, points)
    return points


@kernel
def _straighten_rows(shears: Shears, points: Floats) -> None:
    for row in range(len(points)):
        straighten(shears, points[row])


def fit_shears(points: Floats, effective: float) -> tuple[Shears, Floats]:
    """The shears that clearly shrink the covariance of some draws, and the draws after them."""
    size = points.shape[1]
    shears = no_shears(size)
    while size > 1 and len(shears.origins) < _MOST_SHEARS:
        centre = points.mean(0)
        try:
            root: Any = np.linalg.cholesky(np.cov(points.T))
            whitener = np.linalg.inv(root)
            direction, gain, shift = _best_parabola((points - centre) @ whitener.T, root)
        except np.linalg.LinAlgError:  # the draws do not span the space
            break
        if not gain > _LEAST_GAIN + 5 * size / effective:
            break
        axis, shift = direction @ whitener, root @ shift
        points = points - np.outer(((points - centre) @ axis) ** 2, shift)
        new = axis, axis @ centre, shift
        shears = Shears(*(np.concatenate([old, [row]]) for old, row in zip(shears, new, strict=True)))
    return shears, points


def _best_parabola(z: Floats, guesses: Floats) -> tuple[Floats, float, Floats]:
    """For white draws, the direction whose square best predicts the others, by Gauss-Newton from a guess."""
    fits = [_parabola(z, guess) for guess in (*guesses, *_across_the_skew(z))]
    best = max(fits, key=lambda fit: fit[1])
    for _ in range(_REFINEMENTS if best[1] > _LEAST_GAIN / 5 else 0):
        along = z @ best[0]
        across = z - np.outer(along, best[0])
        design = np.column_stack([np.ones(len(z)), z, -2 * along[:, None] * across])
        turn = np.linalg.lstsq(design.T @ design, design.T @ along**2, 1e-12)[0][-z.shape[1] :]
        best = max(best, *(_parabola(z, best[0] + f * turn) for f in (1, 2, 0.3)), key=lambda fit: fit[1])
    return best


def _across_the_skew(z: Floats) -> Any:
    """A parabola opens in the direction of skew. Its axis is where the spread changes with that."""
    skew = np.vecdot(z, z) @ z
    skew /= np.linalg.norm(skew)
    across = z - np.outer(z @ skew, skew)
    return np.linalg.eigh(across.T * (z @ skew) @ across)[1].T[[0, -1]]


def _parabola(z: Floats, direction: Floats) -> tuple[Floats, float, Floats]:
    """The unit direction, the gain in log density from its shear, and the shear's shift."""
    direction = direction / np.linalg.norm(direction)
    along = z @ direction
    square = along**2 - np.mean(along**2)
    square -= along * (square @ along) / (along @ along)
    shift = square @ z / (square @ square)
    shift -= direction * (direction @ shift)
    explained = float(shift @ shift * (square @ square)) / (len(z) - 1)
    return direction, -0.5 * math.log(max(1 - explained, 1e-12)), shift
