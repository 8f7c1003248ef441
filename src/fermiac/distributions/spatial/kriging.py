"""A Gaussian process at some points given its values at others: exactly, or given the nearest (Vecchia)."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg, sparse, spatial
from scipy.sparse.linalg import spsolve_triangular

from fermiac.graph import Array, solve_triangular
from fermiac.graph.ops.sparse_gaussian import Floats, Ints
from fermiac.graph.special_functions.formulas import LOG_SQRT_2PI
from fermiac.kernels import Kernel
from fermiac.runtime.parallel import blocks_of

#: The share of its variance that a process has as white noise, so that a smooth one can be factored.
JITTER = 1e-9
MOST_DENSE = 1500  # points that are drawn or scored jointly. Further ones follow their nearest neighbours
_GROWTH = 1.25  # of the points from level to level, each of which takes two searches for neighbours
_BLOCK = 1 << 21  # covariances that are held at a time


def covariance(kernel: Kernel, points: Floats) -> Any:
    """Of each set of points, along the last two axes, with the jitter."""
    variances = kernel.between(points, points)
    jitter = JITTER * np.mean(variances, -1)[..., None, None] + 1e-300  # a scale may be 0
    return kernel.between(points[..., None, :], points[..., None, :, :]) + jitter * np.eye(points.shape[-2])


def in_lengths(kernel: Kernel, points: Floats) -> Any:
    """The points in units that make a kernel with a length for each column the same in all directions."""
    return points / next((p for role, p in kernel.parameters if role == "length"), 1.0)


def spread_out(points: Floats, count: int) -> Ints:
    """So many of some distinct points, each as far as can be from those before it (maximin order)."""
    chosen, gaps, columns = [int(points[:, 0].argmin())], np.full(len(points), np.inf), points.T.copy()
    while len(chosen) < min(count, len(points)):
        np.minimum(gaps, sum((x - x[chosen[-1]]) ** 2 for x in columns), out=gaps)
        gaps[chosen[-1]] = -1
        chosen.append(int(gaps.argmax()))
    return np.array(chosen)


def nearest(known: Floats, new: Floats) -> Any:
    """For each new point, the known ones that screen off the rest: about two rings of them."""
    count = min(8 if known.shape[1] == 1 else 24, len(known))
    return spatial.KDTree(known).query(new, count)[1].reshape(len(new), count)


def local_weights(kernel: Kernel, near: Floats, new: Floats) -> tuple[Floats, Floats]:
    """The regression of each new point on its own `near` ones, and the standard deviation that it leaves."""
    weights, sds = np.empty(near.shape[:2]), np.empty(len(new))
    for rows in blocks_of(len(new), _BLOCK // near.shape[1] ** 2):
        whole = covariance(kernel, np.concatenate([near[rows], new[rows, None]], 1))
        weights[rows] = np.linalg.solve(whole[:, :-1, :-1], whole[:, :-1, -1:])[..., 0]
        sds[rows] = np.sqrt(np.abs(whole[:, -1, -1] - np.vecdot(weights[rows], whole[:, -1, :-1])))
    return weights, sds


class Levels:
    """New points in an order: a spread of them that follow `known` ones jointly, then level after level."""

    def __init__(self, known: Floats, new: Floats) -> None:
        first = np.arange(len(new)) if len(new) <= MOST_DENSE else spread_out(new, MOST_DENSE)
        rest = np.random.default_rng(0).permutation(np.delete(np.arange(len(new)), first))
        self.order, self.dense = np.r_[first, rest], len(known) + len(first)
        points, start = np.vstack([known, new[self.order]]), self.dense
        #: The places of each level's points, and of their neighbours, among the known and the ordered ones.
        self.later: list[tuple[slice, Ints]] = []
        while start < len(points):
            rows = slice(start, start := math.ceil(start * _GROWTH))
            self.later.append((rows, _nearest_earlier(points, rows)))


def _nearest_earlier(points: Floats, rows: slice) -> Any:
    """For each point of a level, its nearest ones among all before it, in that level too."""
    own = points[rows]
    before, beside = nearest(points[: rows.start], own), nearest(own, own)
    near = np.c_[before, rows.start + beside]
    gaps = np.sum((points[near] - own[:, None]) ** 2, -1)
    gaps[near >= rows.start + np.arange(len(own))[:, None]] = np.inf
    return np.take_along_axis(near, gaps.argsort(1)[:, : before.shape[1]], 1)


def draws(kernel: Kernel, known: Floats, values: Floats, new: Floats, levels: Levels, noise: Floats) -> Any:
    """The process at new points, for each row of its `values` at the known ones and of standard `noise`."""
    points, count = np.vstack([known, new[levels.order]]), len(known)
    root = np.linalg.cholesky(covariance(kernel, points[: levels.dense]))
    x = np.vstack([linalg.solve_triangular(root[:count, :count], values.T, lower=True), noise.T])
    x[count : levels.dense], x[:count] = root[count:] @ x[: levels.dense], values.T
    for rows, near in levels.later:
        weights, sds = local_weights(kernel, points[near], points[rows])
        starts = near.shape[1] * np.arange(len(near) + 1)
        links = sparse.csr_array((weights.ravel(), near.ravel(), starts), (len(near), rows.start + len(near)))
        given = sds[:, None] * x[rows] + links[:, : rows.start] @ x[: rows.start]
        x[rows] = spsolve_triangular(
            sparse.eye_array(len(near), format="csr") - links[:, rows.start :], given
        )
    return x[count:][np.argsort(levels.order)].T


def means(kernel: Kernel, known: Floats, values: Floats, new: Floats) -> Any:
    """The same without noise, which is a smooth function of the new points."""
    solved = linalg.cho_solve((np.linalg.cholesky(covariance(kernel, known)), True), values.T)
    return np.vstack(
        [kernel(new[rows], known) @ solved for rows in blocks_of(len(new), _BLOCK // len(known))]
    ).T


def log_density(kernel: Kernel, points: Floats, values: Array) -> Any:
    """Of a vector at distinct points. It and the kernel may be traced."""
    levels = Levels(points[:0], points)
    return sum(np.sum(x) for x in _log_terms(kernel, points[levels.order], values[levels.order], levels))


def _log_terms(kernel: Kernel, points: Floats, values: Array, levels: Levels) -> Iterator[Any]:
    sets = [np.c_[near, np.arange(len(points))[rows]] for rows, near in levels.later]
    for own, scored in (np.arange(levels.dense), slice(None)), *((x, slice(-1, None)) for x in sets):
        root = np.linalg.cholesky(covariance(kernel, points[own]))
        z = solve_triangular(root, values[own][..., None])[..., scored, 0]
        yield -0.5 * z**2 - np.log(root.diagonal(0, -2, -1)[..., scored]) - LOG_SQRT_2PI
