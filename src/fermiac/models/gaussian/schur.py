"""Eliminates the levels from the quadratic expansion, at one value of the parameters.

The first level is eliminated exactly, and so is any whose groups are nested. In crossed levels, elimination
links each group to many of its own level. The strong links get a frozen factor, and the sampler copes with
the others, which keeps the cost linear.
What all levels pass on to the top is exact, by conjugate gradients, since intercepts trade off along very
narrow ridges.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fermiac.graph import Node
from fermiac.models.gaussian.levels import Level, block_diagonal
from fermiac.target import Floats

_SWEEPS, _DAMPING = 30, 0.7  # of Jacobi's method. A damping below 1 converges where levels trade off exactly
_MOST_STEPS, _TOLERANCE = 300, 1e-16  # of conjugate gradients, on squared residuals


class Elimination(NamedTuple):
    settings: dict[Node, Floats]  # of the levels and their links
    couplings: list[Floats]  # of each level's features to the top's
    absorbed: Floats  # what the levels take from the top's part of H


class _Step(NamedTuple):
    """The elimination of one level."""

    loadings: Any
    precision: Floats  # (group, feature, feature)
    covariance: Any  # of z
    links: Any  # to the features of all later levels
    rest: Any  # H among those
    settings: dict[Node, Floats]  # of the level


def eliminated(levels: Sequence[Level], among: Any, across: Floats, given: Mapping[Node, Any]) -> Elimination:
    """From the parts of H among the levels' features, and across from those to the top's."""
    steps: list[_Step] = []
    settings: dict[Node, Floats] = {}
    for i, level in enumerate(levels):
        steps.append(
            step := _step(level, levels[i + 1 :], steps[-1].rest if i else among, given, exact=not i)
        )
        settings |= step.settings
        for link in level.links:
            settings |= link.settings(step.links[:, _spans(levels[i + 1 :])[link.later]])
    first, *later = steps
    own, others = across[: first.loadings.shape[0]], across[first.loadings.shape[0] :]
    response = first.loadings @ first.covariance @ first.loadings.T @ own
    couplings, absorbed = [own], own.T @ response
    if later:
        others = others - first.links.T @ response
        loadings = sparse.block_diag([step.loadings for step in later], "csr")
        covariance = sparse.block_diag([step.covariance for step in later], "csr")
        response = loadings @ _conjugate_gradients(
            loadings.T @ first.rest @ loadings, loadings.T @ others, covariance
        )
        absorbed += others.T @ response
        # Each level gets the coupling under which its own approximate rule gives that exact response.
        residual = others - first.rest @ response
        for step, span in zip(later, _spans(levels[1:]).values(), strict=True):
            explained = block_diagonal(step.precision) @ response[span] + step.links @ response[span.stop :]
            couplings.append(residual[span] + explained)
    return Elimination(settings, couplings, (absorbed + absorbed.T) / 2)


def _spans(levels: Sequence[Level]) -> dict[Level, slice]:
    ends = list(accumulate(level.features * level.count for level in levels))
    return {
        level: slice(end - level.features * level.count, end) for level, end in zip(levels, ends, strict=True)
    }


def _step(level: Level, later: Sequence[Level], among: Any, given: Mapping[Node, Any], exact: bool) -> _Step:
    count, size = level.count, level.features * level.count
    own, links, rest = among[:size, :size], among[:size, size:], among[size:, size:]
    precision = np.empty((count, level.features, level.features))
    for a, b in level.precision:
        precision[:, a, b] = precision[:, b, a] = own.diagonal((a - b) * count)[b * count :][:count]
    within = own - block_diagonal(precision)
    if not exact:  # rounding or an approximate step may have left a block indefinite
        values, vectors = np.linalg.eigh(np.nan_to_num(precision))
        precision = vectors * values.clip(0)[:, None] @ vectors.mT
    blocks = level.loadings_at(given)
    covariance = np.linalg.inv(information := np.eye(level.width) + blocks.mT @ precision @ blocks)
    settings = {node: precision[:, *key] for key, node in level.precision.items()}
    if level.factor:
        by_v = block_diagonal(blocks @ np.linalg.inv(np.linalg.cholesky(information)).mT)
        matrix = sparse.csr_array(by_v.T @ within @ by_v + sparse.eye_array(level.free.size))
        settings |= level.factor.fitted(sparse.csr_array(matrix * level.factored))
    gain, kept = block_diagonal(blocks @ covariance @ blocks.mT), links
    if later and not exact:
        pairs = {link.later: link.pairs for link in level.links}
        tiles = [
            [
                pairs.get(other, sparse.csr_array((count, other.count)))
                for other in later
                for _ in range(other.features)
            ]
        ]
        mask = sparse.block_array(tiles * level.features, format="csr")
        kept = mask * links
        for _ in range(_SWEEPS if within.nnz else 0):
            kept = kept + _DAMPING * (mask * (links - within @ (gain @ kept)) - kept)
    passed = links.T @ (gain @ kept)
    rest = sparse.csr_array(rest - (passed if exact else (passed + passed.T) / 2))
    return _Step(
        block_diagonal(blocks), precision, block_diagonal(covariance), sparse.csr_array(kept), rest, settings
    )


def _conjugate_gradients(matrix: Any, columns: Floats, preconditioner: Any) -> Floats:
    """The solution of `(I + matrix) x = column` for each column."""
    matrix = sparse.csr_array(matrix + sparse.eye_array(len(columns)))
    x, residual = np.zeros_like(columns), columns.copy()
    direction = preconditioner @ residual
    first = size = np.einsum("ij,ij->j", residual, direction)
    for _ in range(_MOST_STEPS):
        if not np.any(size > _TOLERANCE * first):
            break
        image = matrix @ direction
        step = np.nan_to_num(size / np.einsum("ij,ij->j", direction, image), posinf=0)
        x += step * direction
        residual -= step * image
        scaled = preconditioner @ residual
        size, before = np.einsum("ij,ij->j", residual, scaled), size
        direction = scaled + np.nan_to_num(size / before) * direction
    return x
