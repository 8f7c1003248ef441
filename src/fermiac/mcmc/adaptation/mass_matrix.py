"""Mass matrix adaptation: diagonal, low-rank or dense, fitted to the draws and gradients of a window.

The mass matrix, or metric, is kept as the linear map that makes the posterior most like a standard normal.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fermiac.density import add_scaled, dot
from fermiac.runtime import jit
from fermiac.target import Floats, Ints

#: The non-Gaussianities below which a posterior counts as Gaussian, and as having one time scale.
GAUSSIAN, REGULAR = 0.1, 1.5
_RIDGE = 1e-13  # just above rounding
_EXACT = 0.004  # a non_gaussianity that leaves nothing to gain
_LARGEST_DENSE = 500  # coordinates, beyond which a dense fit costs more than a window
_LARGEST_RANK = 32  # beyond which the metric costs more than most gradients
_SHARE = 0.15  # of the energy error, that a direction must remove to be worth its cost
_GROWTH = 1e8  # of a scale in one window


class Metric(NamedTuple):
    """`x = scale * (u + directions.T @ (stretch * (directions @ u)))`, with orthonormal directions.

    Without directions it is diagonal, and with as many as there are coordinates it is dense.
    """

    scale: Floats
    directions: Floats
    stretch: Floats


class MetricFit(NamedTuple):
    """A metric, and how far the draws are from a standard normal under it."""

    metric: Metric
    spread: Floats  # each coordinate's standard deviation under the metric
    non_gaussianity: float = (
        2.0  # 0 for a Gaussian that the metric matches; 2 if a coordinate is blind to its own force
    )


def diagonal(scale: Floats) -> Metric:
    """The metric that only scales."""
    return Metric(scale, np.empty((0, len(scale))), np.empty(0))


def restored(saved: Mapping[str, Any], size: int) -> Metric:
    """A metric from its `_asdict`. Kernels check no bounds, so the shapes are checked here."""
    stretch = saved["stretch"].ravel()
    return Metric(saved["scale"].reshape(size), saved["directions"].reshape(len(stretch), size), stretch)


@jit
def stretch_into(metric: Metric, vector: Floats, out: Floats) -> None:
    """Add to `out` what the metric's directions add to `vector`. The two may be one array."""
    stretch, directions, rest = metric.stretch, metric.directions, len(metric.stretch) % 4
    for k in range(rest):
        add_scaled(stretch[k] * dot(directions[k], vector), directions[k], out)
    for k in range(rest, len(stretch), 4):
        _stretch_by_four(stretch[k:], directions[k:], vector, out)


@jit(fastmath=True)
def _stretch_by_four(stretch: Floats, directions: Floats, vector: Floats, out: Floats) -> None:
    """Four directions in one pass, since a short inner product mostly waits for its own sum."""
    a = b = c = d = 0.0
    for i in range(len(vector)):
        a, b = a + directions[0, i] * vector[i], b + directions[1, i] * vector[i]
        c, d = c + directions[2, i] * vector[i], d + directions[3, i] * vector[i]
    a, b, c, d = a * stretch[0], b * stretch[1], c * stretch[2], d * stretch[3]
    for i in range(len(vector)):
        out[i] += a * directions[0, i] + b * directions[1, i] + c * directions[2, i] + d * directions[3, i]


def fit_to_gradients(points: Floats, gradients: Floats, old: Metric) -> MetricFit:
    """The metric of least Fisher divergence (arXiv 2603.18845), from arrays of (chain, draw, coordinate).

    It is exact for a Gaussian from any draws that span the space, whether or not they have mixed.
    """
    x, g = _centred(points), _centred(gradients)
    count, size = len(x) - len(points), x.shape[1]
    scale = _bounded(_balance(x, g), old.scale)
    x /= scale
    g *= scale
    non_gaussianity = _non_gaussianity(x, g)
    if size == 1 or non_gaussianity < _EXACT:
        return MetricFit(diagonal(scale), scale, non_gaussianity)
    dense = 1.5 * size <= count and size <= _LARGEST_DENSE
    directions, variances = _fisher_directions(x, g, count, dense)
    if len(variances) and not dense:
        # One stiff direction inflates every coordinate's gradient, so balance the scales again without it.
        root = np.sqrt(variances)
        factor = _bounded(
            _balance(_stretched(x, directions, 1 / root), _stretched(g, directions, root)), np.ones(size)
        )
        scale, x, g = scale * factor, x / factor, g * factor
        directions, variances = _fisher_directions(x, g, count, dense)
        non_gaussianity = _non_gaussianity(x, g)
    if not len(variances):
        return MetricFit(diagonal(scale), scale, non_gaussianity)
    spread = scale * np.sqrt(np.maximum(1 + (variances - 1) @ directions**2, _RIDGE))
    metric = Metric(scale, directions, np.sqrt(variances) - 1)
    return MetricFit(metric, spread, _non_gaussianity(x, _stretched(g, directions, variances)))


def fit_to_draws(points: Floats, effective: float, old: Metric) -> MetricFit:
    """The metric from the covariance of draws, of which about `effective` are independent."""
    x = _centred(points)
    scale = _bounded(np.sqrt(_squares(x) / len(x)), old.scale)
    size = len(scale)
    if size == 1 or size > min(effective, _LARGEST_DENSE):
        return MetricFit(diagonal(scale), scale)
    x /= scale
    variances, vectors = np.linalg.eigh(np.nan_to_num(x.T @ x / len(x)))
    variances = variances.clip(_RIDGE, size)
    keep = np.abs(np.log(variances)) > math.sqrt(size / effective)
    stretch = np.sqrt(variances[keep]) - 1
    return MetricFit(Metric(scale, np.ascontiguousarray(vectors.T[keep]), stretch), scale)


def fit_beside_edges(points: Floats, gradients: Floats, old: Metric, smooth: Ints) -> MetricFit:
    """`fit_to_gradients` for the `smooth` coordinates. The others get the scale of their draws."""
    if len(smooth) == len(old.scale):
        return fit_to_gradients(points, gradients, old)
    scale = fit_to_draws(points, 0.0, old).spread
    if not len(smooth):
        return MetricFit(diagonal(scale), scale, 0.0)
    part = fit_to_gradients(points[..., smooth], gradients[..., smooth], diagonal(old.scale[smooth]))
    spread, directions = scale.copy(), np.zeros((len(part.metric.stretch), len(scale)))
    scale[smooth], spread[smooth], directions[:, smooth] = (
        part.metric.scale,
        part.spread,
        part.metric.directions,
    )
    return MetricFit(Metric(scale, directions, part.metric.stretch), spread, part.non_gaussianity)


def _centred(draws: Floats) -> Floats:
    """All chains' draws, each about its own chain's mean: the gap between two modes is no scale."""
    centred: Floats = draws - np.add.reduce(draws, axis=1, keepdims=True) / draws.shape[1]
    return centred.reshape(-1, draws.shape[2])


def _squares(rows: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->j", rows, rows)
    return squares


def _bounded(scale: Floats, old: Floats) -> Floats:
    """Usable scales, also for a coordinate that never moved (0 or NaN) or that feels no force (infinite)."""
    ratio = scale / old
    if ratio.min() > 1 / _GROWTH and ratio.max() < _GROWTH:
        return scale
    ratio = np.where(ratio > 0, np.where(ratio < np.inf, np.clip(ratio, 1 / _GROWTH, _GROWTH), 100.0), 0.1)
    return np.clip(old * ratio, 1e-100, 1e100)


def _balance(x: Floats, g: Floats) -> Floats:
    """The scales under which draws and gradients vary alike."""
    return np.sqrt(np.sqrt(_squares(x) / _squares(g)))


def _stretched(rows: Floats, directions: Floats, factors: Floats) -> Floats:
    return rows + (rows @ directions.T * (factors - 1)) @ directions


def _non_gaussianity(x: Floats, score: Floats) -> float:
    """The largest share of a coordinate's variance by which the score on it differs from a unit spring's."""
    worst = float((_squares(x + score) / _squares(x)).max())
    return worst if worst < 2 else 2.0


def _fisher_directions(x: Floats, g: Floats, count: int, dense: bool) -> tuple[Floats, Floats]:
    """The directions worth their cost, and the variances along them, from `count` free draws."""
    size = x.shape[1]
    try:
        basis = None if dense else _worst_fitted(x + g, count // 4)
        if basis is not None:
            x, g = x @ basis.T, g @ basis.T
        variances, vectors, traced = _solve_fisher(x.T @ x, g.T @ g)
    except np.linalg.LinAlgError:
        return x[:0], np.empty(0)
    non_gaussianity = 2 * min(max(1 + float(np.einsum("ij,ij->", x, g)) / traced, 0.0), 1.0)
    noise = 2 * math.sqrt(non_gaussianity * len(variances) / count)
    # A direction adds about log(variance)^2 to the energy error, and each coordinate about `non_gaussianity`.
    worthwhile = min(max(math.sqrt(_SHARE * non_gaussianity * size), 0.05), math.log(2))
    keep = np.abs(np.log(variances)) > max(noise, worthwhile)
    directions = vectors.T[keep]
    return np.ascontiguousarray(directions if basis is None else directions @ basis), variances[keep]


def _worst_fitted(residuals: Floats, rank: int) -> Floats:
    """Orthonormal rows that span most of the residuals, by subspace iteration from a few of them."""
    rank = max(min(rank, _LARGEST_RANK), 1)
    basis = residuals[:: -(len(residuals) // rank)][:rank].T
    for _ in range(2):
        basis = np.linalg.qr(residuals.T @ (residuals @ basis))[0]
    return basis.T


def _solve_fisher(cx: Floats, cg: Floats) -> tuple[Floats, Floats, float]:
    """The eigenvalues and vectors of the S with `S @ cg @ S = cx`, and the trace of `S @ cg`."""
    ridge = np.eye(len(cx)) * (_RIDGE * (cx.trace() + cg.trace()))
    lower = np.linalg.cholesky(cg + ridge)
    squares, vectors = np.linalg.eigh(lower.T @ (cx + ridge) @ lower)
    roots = np.sqrt(np.abs(squares))
    root = np.linalg.solve(lower.T, vectors * np.sqrt(roots))
    variances, vectors = np.linalg.eigh(root @ root.T)
    traced = float(roots.sum())
    if not 0 < traced * variances[-1] < math.inf:
        raise np.linalg.LinAlgError
    return variances.clip(_RIDGE, 1 / _RIDGE), vectors, traced
