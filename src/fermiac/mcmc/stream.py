"""Random numbers in kernels: xoshiro256++ (Blackman and Vigna), ziggurat normals (Marsaglia and Tsang)."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fermiac.runtime import jit

Stream = NDArray[np.uint64]

_LAYERS = 256
_TAIL = 3.6541528853610088  # where the tail begins if all layers are to have one area


def _layer_edges() -> NDArray[np.float64]:
    height = math.exp(-0.5 * _TAIL**2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    edges = [area / height, _TAIL]
    for _ in range(_LAYERS - 2):
        height += area / edges[-1]
        edges.append(math.sqrt(-2 * math.log(height)))
    return np.array([*edges, 0.0])


_EDGES = _layer_edges()
_HEIGHTS = np.exp(-0.5 * _EDGES**2)


def new_streams(count: int, rng: np.random.Generator) -> Stream:
    """One stream per row. Four words are the state; the rest keep two threads off one cache line."""
    return rng.integers(2**64, size=(count, 16), dtype=np.uint64)


@jit(inline=True)
def _rotate(word: Any, by: int) -> Any:
    return (word << np.uint64(by)) | (word >> np.uint64(64 - by))


@jit
def _next(stream: Stream) -> Any:
    a, b, c, d = stream[0], stream[1], stream[2], stream[3]
    stream[0], stream[1] = a ^ b ^ d, a ^ b ^ c
    stream[2], stream[3] = a ^ c ^ (b << np.uint64(17)), _rotate(b ^ d, 45)
    return _rotate(a + d, 23) + a


@jit
def uniform(stream: Stream) -> float:
    """A draw from [0, 1)."""
    return float(np.int64(_next(stream) >> np.uint64(11))) * 2.0**-53


@jit(inline=True)
def normal(stream: Stream) -> float:
    """A standard normal draw."""
    while True:
        word = np.int64(_next(stream))
        layer = word & (_LAYERS - 1)
        x: float = ((word >> 11) + 0.5) * 2.0**-52 * _EDGES[layer]
        if abs(x) < _EDGES[layer + 1]:
            return x
        if layer == 0:
            return math.copysign(_beyond_tail(stream), x)
        if _HEIGHTS[layer] + uniform(stream) * (_HEIGHTS[layer + 1] - _HEIGHTS[layer]) < math.exp(
            -0.5 * x * x
        ):
            return x


@jit
def _beyond_tail(stream: Stream) -> float:
    while True:
        excess = -math.log(1.0 - uniform(stream)) / _TAIL
        if -2.0 * math.log(1.0 - uniform(stream)) > excess * excess:
            return _TAIL + excess


@jit
def fill_normal(stream: Stream, out: NDArray[np.float64]) -> None:
    """Fill a vector with standard normal draws."""
    for i in range(len(out)):
        out[i] = normal(stream)
