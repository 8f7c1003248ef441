"""Bases for penalised cubic splines, in which the penalty is that of independent normal weights.

The penalty is the integral of the squared second derivative. A curve with two ends is a thin plate regression
spline (Wood 2003), which goes on as a straight line beyond the data. A periodic one is a Fourier series.
"""

from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.runtime import blas

#: Twice that of mgcv. The penalty sets the smoothness, so the size need only be enough.
DEFAULT_SIZE = 20
_KNOTS_PER_FUNCTION = 2  # the smoothest half of the functions on some knots hardly depend on their places
_NEGLIGIBLE = 1e-7  # of the largest singular value: the data cannot tell such a function from the others


def fit_basis(name: str, x: Any, period: float | None, size: int) -> dict[str, Any]:
    """What defines the basis, as plain data.

    It is orthogonal on these rows, also to a constant and a straight line, which are not penalised. Weights
    of size 1 give a curve of size 1.
    """
    distinct = np.unique(x % period if period else x)
    if len(distinct) < 3:
        raise ModelError(f"{name} needs at least 3 distinct values for a curve: write it as a plain term")
    basis: dict[str, Any] = {"period": period, "start": distinct[0], "span": np.ptp(distinct)}
    with blas.one_thread():  # so that the basis does not depend on the cores
        if period:
            basis["knots"] = np.arange(1.0, max(size // 2, 1) + 1)  # here, the frequencies
            weights = np.diag(np.tile(basis["knots"], 2) ** -2)
        else:
            levels = np.linspace(0, 1, min(len(distinct), _KNOTS_PER_FUNCTION * size))
            basis["knots"] = np.quantile((distinct - basis["start"]) / basis["span"], levels)
            weights = _smoothest(basis["knots"], size - 2)
        free, bent = _functions(basis, x)
        bent = bent @ weights
        trend = np.linalg.lstsq(free, bent)[0]
        _, sizes, axes = np.linalg.svd(np.linalg.qr(bent - free @ trend, "r"), full_matrices=False)
    rotation = axes[sizes > _NEGLIGIBLE * sizes[0]].T * np.sqrt(len(x)) / np.linalg.norm(sizes)
    return basis | {"weights": weights @ rotation, "trend": trend @ rotation}


def basis_at(basis: dict[str, Any], x: Any) -> Any:
    """The basis functions, with a row for each x."""
    free, bent = _functions(basis, x)
    return bent @ basis["weights"] - free @ basis["trend"]


def _smoothest(knots: Any, count: int) -> Any:
    """The mixes of `|x - knot|**3` that are straight beyond the knots, and largest for a penalty of 1."""
    natural = np.linalg.qr(np.vander(knots, 2), "complete")[0][:, 2:]
    penalties, mixes = np.linalg.eigh(natural.T @ abs(knots[:, None] - knots) ** 3 @ natural)
    chosen = np.flatnonzero(penalties > _NEGLIGIBLE**2 * penalties[-1])[-count:]
    return natural @ mixes[:, chosen] / np.sqrt(penalties[chosen])


def _functions(basis: dict[str, Any], x: Any) -> tuple[Any, Any]:
    """The functions that are free of the penalty, and the others."""
    if period := basis["period"]:
        angles = np.outer(2 * np.pi * ((x - basis["start"]) % period) / period, basis["knots"])
        return np.ones((len(x), 1)), np.hstack([np.sin(angles), np.cos(angles)])
    position = (x - basis["start"]) / basis["span"]
    distances = abs(position[:, None] - basis["knots"])
    return np.vander(position, 2), distances * distances * distances
