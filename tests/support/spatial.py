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
