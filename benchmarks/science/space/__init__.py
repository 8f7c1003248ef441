"""A disease map of 2,000 areas, and a Matérn process on 2,000 points.

The peers get what their manuals advise: the map's pairwise differences, non-centred and with a soft
constraint on their sum, and the Hilbert-space approximation of the process.
"""

import numpy as np

ROWS, COLUMNS = 40, 50
SINES, HALF_WIDTH = 80, 7.5  # of the peers' basis, on a box half as wide again as the points


def areas(folder):
    rng, places = np.random.default_rng(0), np.arange(ROWS * COLUMNS).reshape(ROWS, COLUMNS)
    edges = np.c_[[places[:-1].ravel(), places[1:].ravel()], [places[:, :-1].ravel(), places[:, 1:].ravel()]]
    laplacian = np.diag(np.bincount(edges.ravel()).astype(float))
    laplacian[*edges] = laplacian[*edges[::-1]] = -1
    values, vectors = np.linalg.eigh(laplacian)
    root = vectors[:, 1:] / np.sqrt(values[1:])
    scaling = np.exp(np.log((root**2).sum(1)).mean())
    expected = rng.gamma(3, 3, places.size)
    y = rng.poisson(expected * np.exp(0.4 * root @ rng.normal(size=places.size - 1) / np.sqrt(scaling)))
    return {"edges": edges, "scaling": float(scaling), "expected": expected, "y": y}


def process(folder):
    rng = np.random.default_rng(0)
    x = rng.uniform(-5, 5, 2000)
    frequencies = np.pi * np.arange(1, SINES + 1) / (2 * HALF_WIDTH)
    basis = np.sin(np.outer(x + HALF_WIDTH, frequencies)) / np.sqrt(HALF_WIDTH)
    y = rng.normal(np.sin(x) + 0.5 * np.cos(3 * x), 0.3)
    return {"x": x, "frequencies": frequencies, "basis": basis, "y": y}


CASES = {"areas": areas, "process": process}
DERIVED = {"process": {"f", "z"}}
