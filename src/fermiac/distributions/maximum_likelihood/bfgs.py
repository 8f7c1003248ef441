"""Minimises a mean log loss by BFGS, to the accuracy of its gradient.

SciPy's line search stops where the loss no longer falls, with half of the digits of the parameters.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

_EXACT = 1e-10  # a distance from the minimum, in standard errors of one value, at which to stop
_NEAR = 1e-3  # the distance that still counts as a minimum, if noise keeps the search from coming closer
_NOISE = 1e-9  # a change in the loss that may be rounding, as the terms of a density cancel
_MOST_STEPS = 500  # a few dozen reach a minimum, if there is one
_MOST_IDLE = 12  # steps without a gain, which are enough to go from _NEAR to _EXACT
_SHARES = 0.25 ** np.arange(25)  # of a step, tried in turn: down to the rounding of a coordinate


def minimise(
    loss: Callable[[NDArray[Any]], float], gradient: Callable[[NDArray[Any]], NDArray[Any]], size: int
) -> tuple[NDArray[Any], bool]:
    """The best point, for coordinates of about unit scale that start at 0, and whether it is a minimum."""
    u, inverse_hessian = np.zeros(size), np.eye(size)
    slope, first = gradient(u), (value := loss(u))
    idle = 0
    for _ in range(_MOST_STEPS):
        step = -inverse_hessian @ slope
        if (distance := np.sqrt(abs(step @ slope))) < _EXACT:
            return u, True
        for move in np.outer(_SHARES, step / max(1, np.abs(step).max())):
            if (new := loss(u + move)) < value + _NOISE * (distance < _NEAR):
                break
        else:
            break
        u, value, idle = u + move, min(new, value), (idle + 1) * (new > value - _NOISE)
        if idle > _MOST_IDLE:
            break
        change = gradient(u) - slope
        slope = slope + change
        if (curvature := change @ move) > 0:
            shift = inverse_hessian @ change
            cross = np.outer(move, shift - 0.5 * (1 + change @ shift / curvature) * move)
            inverse_hessian -= (cross + cross.T) / curvature
    if np.isfinite(distance) and first - value < _NOISE:  # the gradient is noise: keep the start
        return np.zeros(size), True
    return u, bool(min(distance, np.abs(slope).max()) < _NEAR)
