"""Maps, and the dense forms of the distributions on them."""

import numpy as np
from scipy import sparse, spatial

#: A weighted chain of three areas, an island of two, and an area without neighbours, all interleaved.
ISLANDS = np.zeros((6, 6))
ISLANDS[[0, 2, 1], [2, 5, 4]] = 1.0, 2.0, 1.0
ISLANDS += ISLANDS.T


def triangulated(size, seed=0):
    """The adjacency of random areas."""
    corners = spatial.Delaunay(np.random.default_rng(seed).random((size, 2))).simplices
    edges = sparse.csr_array((np.ones(corners.size), (corners.ravel(), np.roll(corners, 1, 1).ravel())))
    return 1.0 * (edges + edges.T > 0)


def intrinsic_covariance(adjacency):
    parts = sparse.csgraph.connected_components(adjacency)[1]
    cov = np.linalg.pinv(np.diag(adjacency.sum(1)) - adjacency, 1e-10) + np.diag(adjacency.sum(1) == 0)
    return cov / np.exp([np.log(cov.diagonal()[parts == part]).mean() for part in parts])


def proper_precision(adjacency, alpha):
    return np.diag(adjacency.sum(1) + (adjacency.sum(1) == 0)) - alpha * adjacency


def exact_process(unit, x, y, new, priors, grids):
    """By quadrature, the posterior means and sds of amplitude, length, noise, and the process at x and new.

    `unit(length)` is the kernel of variance 1, and `grids` has evenly spaced logs for each of the three.
    """
    every, logs, moments = np.concatenate([x, new]), [], []
    amplitude, noise = (np.exp(g).ravel() for g in np.meshgrid(grids[0], grids[2]))
    for length in np.exp(grids[1]):
        values, vectors = np.linalg.eigh(unit(length)(x))
        theta, across = np.c_[amplitude, 0 * noise + length, noise], unit(length)(every, x) @ vectors
        totals, a2 = amplitude[:, None] ** 2 * values.clip(0) + noise[:, None] ** 2, amplitude[:, None] ** 2
        prior = sum(d.logpdf(t) + np.log(t) for d, t in zip(priors, theta.T, strict=True))
        logs.append(prior - 0.5 * np.sum(np.log(totals) + (y @ vectors) ** 2 / totals, 1))
        mean, variance = a2 * (y @ vectors / totals) @ across.T, a2 - a2**2 / totals @ across.T**2
        weights = np.exp(logs[-1] - logs[-1].max())
        moments.append(
            [weights @ np.c_[theta, mean], weights @ np.c_[theta**2, mean**2 + variance]] / weights.sum()
        )
    first, second = np.average(moments, 0, np.exp(np.array(logs) - np.max(logs)).sum(1))
    return first, np.sqrt(second - first**2)
