"""Standard normal draws as a function of a key, for the part of a block that needs no sampler.

The key is the parameters' point. So a draw is the same whenever and wherever that point is recorded.
"""

from typing import Any, NamedTuple

import numpy as np

from fermiac.graph import Node
from fermiac.graph.ops.kernels import Kernel
from fermiac.mcmc.stream import fill_normal
from fermiac.runtime import jit, kernel

_STATE = 4  # words of a stream


class _Vector(NamedTuple):
    values: Any


def standard_normals(key: Node, size: int) -> Node:
    """A vector of draws. Keys that differ in any bit give unrelated ones."""
    draws: Node = _NOISE(key, option=size).values
    return draws


@jit(inline=True)
def _mixed(word: Any) -> Any:
    """A step of SplitMix64 (Steele, Lea and Flood)."""
    word += np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@kernel
def _fill(key: _Vector, out: _Vector, state: _Vector) -> None:
    stream, word = state.values.view(np.uint64), np.uint64(0)
    for x in key.values:
        word = _mixed(word ^ np.float64(x).view(np.uint64))
    for i in range(_STATE):
        stream[i] = word = _mixed(word)
    fill_normal(stream, out.values)


_NOISE = Kernel(_fill, _Vector(1), lambda key, size: (_Vector((size,)), _Vector((_STATE,))))
