"""A prior for a vector whose elements have distributions of different families."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fermiac.distributions import Distribution, MvNormal, Normal
from fermiac.distributions.attributes import bounds, untraceable
from fermiac.distributions.base import ParameterMap
from fermiac.distributions.numerics import all_over, tracing
from fermiac.formula.moments import triangle_of
from fermiac.graph import Array, ArrayLike, Shape, asarray


class PriorBlock(NamedTuple):
    """Some positions of a vector, and the distribution of the elements there."""

    positions: list[int]
    d: Distribution


def joined(blocks: Sequence[PriorBlock], shear: Any = None) -> Distribution:
    """The distribution of `x`, where the blocks of `x + shear @ x` are independent.

    `shear` adds some blocks to others that are unbounded, so it changes neither the support nor the volume.
    Where all blocks are normal, so is the result, which samplers can make use of.
    """
    size = sum(len(block.positions) for block in blocks)
    shear = np.zeros((size, size)) if shear is None else shear
    if len(blocks) == 1:
        return blocks[0].d
    if not all(type(block.d) in (Normal, MvNormal) for block in blocks):
        return BlockPrior(blocks, shear)
    mean, root = np.zeros(size), np.zeros((size, size))
    for positions, part in blocks:
        d: Any = part
        mean[positions] = d.mu
        root[np.ix_(positions, positions)] = d.chol if d.event_ndim else d.sigma * np.eye(len(positions))
    return normal_of(mean - shear @ mean, root - shear @ root)


def normal_of(mean: Any, root: Any) -> Distribution:
    """The normal distribution with the covariance `root @ root.T`."""
    if np.count_nonzero(root) == len(root):
        return Normal(mean, abs(root).sum(1))
    return MvNormal(mean, chol=triangle_of(root.T).T)


class BlockPrior(Distribution):
    """See `joined`. No part may depend on a latent."""

    event_ndim = 1

    def __init__(self, blocks: Sequence[PriorBlock], shear: Any) -> None:
        self._blocks, self._shear = tuple(blocks), shear
        ends = np.zeros((2, len(shear)))
        for positions, d in blocks:
            ends[0, positions], ends[1, positions] = bounds(d.support)
        self.support = ends[0], ends[1]

    @property
    def shape(self) -> Shape:
        return (len(self._shear),)

    def logpdf(self, x: ArrayLike) -> Array:
        z = asarray(x)
        z = z + z @ self._shear.T if self._shear.any() else z
        parts = ((d.logpdf(z[..., positions]), d.event_ndim) for positions, d in self._blocks)
        return asarray(sum(log_p if joint else np.sum(log_p, axis=-1) for log_p, joint in parts))

    def contains(self, x: Array) -> Array:
        return all_over(super().contains(x), -1)

    def draw(self, shape: Shape, rng: np.random.Generator) -> Array:
        if tracing(rng):
            raise untraceable(self, "sample")
        z = np.zeros(shape)
        for positions, d in self._blocks:
            z[..., positions] = d.draw((*shape[:-1], len(positions)), rng)
        return asarray(z - z @ self._shear.T)

    @property
    def proper(self) -> bool:  # type: ignore[override]
        return all(block.d.proper for block in self._blocks)

    @property
    def normalised(self) -> bool:  # type: ignore[override]
        return all(block.d.normalised for block in self._blocks)

    def map_parameters(self, f: ParameterMap) -> Self:
        return self
