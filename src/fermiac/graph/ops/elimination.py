"""The order in which a sparse Cholesky factorisation eliminates columns, and the pattern of its factor."""

import heapq
from typing import Any

import numpy as np
from scipy import sparse

from fermiac.graph.ops.sparse_gaussian import Ints, Pattern


def minimum_degree(
    rows: Ints, columns: Ints, size: int, most: float, constants: int = 1
) -> tuple[Ints, Pattern] | None:
    """For a symmetric matrix with these entries, the place of each column in the order, and the pattern.

    None if the factorisation would take more than `most` products.
    """
    graph = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (size, size))
    neighbours = [set(x.tolist()) - {j} for j, x in enumerate(np.split(graph.indices, graph.indptr[1:-1]))]
    queue = [(len(x), j) for j, x in enumerate(neighbours)]
    heapq.heapify(queue)
    places, done, products = np.arange(size + constants).clip(size), list[list[int]](), 0
    while queue:
        degree, j = heapq.heappop(queue)
        if places[j] < size or degree != len(own := neighbours[j]):
            continue
        if (products := products + degree * (degree + 3) // 2) > most:
            return None
        places[j] = len(done)
        done.append([j, *own, *range(size, size + constants)])
        for i in own:
            neighbours[i] |= own
            neighbours[i] -= {i, j}
            heapq.heappush(queue, (len(neighbours[i]), i))
    lengths = np.array([len(x) for x in done])
    owners = np.repeat(np.arange(size), lengths)
    keys = np.sort(owners * (size + constants) + places[np.concatenate(done)])
    pattern = Pattern(np.r_[0, np.cumsum(lengths)], keys % (size + constants), np.zeros(1, np.int64))
    below = np.flatnonzero((pattern.rows != owners) & (pattern.rows < size))
    counts = pattern.starts[owners[below] + 1] - below
    firsts = np.repeat(below, counts)
    targets = entries_at(pattern, pattern.rows[firsts + ranks_within(counts)], pattern.rows[firsts])
    return places, pattern._replace(targets=np.append(targets, 0))


def entries_at(pattern: Pattern, rows: Ints, columns: Ints) -> Any:
    """The numbers of some entries on or below the diagonal."""
    width = pattern.rows[-1] + 1
    keys = np.repeat(np.arange(len(pattern.starts) - 1), np.diff(pattern.starts)) * width + pattern.rows
    return np.searchsorted(keys, columns * width + rows)


def ranks_within(counts: Ints) -> Any:
    """0, 1, 2 ... afresh for each run of these lengths."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
