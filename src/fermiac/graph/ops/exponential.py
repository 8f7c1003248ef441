"""The matrix exponential, by scaling and squaring a Taylor polynomial."""

import math
from typing import Any, NamedTuple

import numpy as np

from fermiac.graph.node import Array
from fermiac.graph.ops.elementwise import where
from fermiac.graph.ops.kernels import Kernel
from fermiac.runtime import jit, kernel
from fermiac.runtime.vectors import WIDTH, fma, load, padded, store, zero

_NORM, _DEGREE = 0.5, 14  # within this norm, the terms past this degree add less than 3e-17


class _Matrix(NamedTuple):
    matrix: Any


class _Work(NamedTuple):
    """Rows are padded to whole vectors."""

    current: Any
    following: Any


@jit
def _multiply(factor: float, left: Any, right: Any, out: Any) -> None:
    n = len(right)
    for i in range(n):
        for j in range(0, right.shape[1], WIDTH):
            row = zero()
            for k in range(n):
                row = fma(factor * left[i, k], load(right, k, j), row)
            store(out, i, j, row)


@jit
def _norm(a: Any) -> float:
    """The largest sum over a row, or NaN."""
    largest = 0.0
    for i in range(len(a)):
        size = 0.0
        for j in range(len(a)):
            size += abs(a[i, j])
        largest = size if size > largest or size != size else largest
    return largest


@kernel
def _exponential(given: _Matrix, out: _Matrix, work: _Work) -> None:
    a, (current, following) = given.matrix, work
    n, norm, scale, squarings = len(a), _norm(a), 1.0, 0
    if not norm < math.inf:
        out.matrix[:] = math.nan
        return
    while norm * scale > _NORM:
        scale, squarings = 0.5 * scale, squarings + 1
    current[:] = 0.0
    for degree in range(_DEGREE + 1, 0, -1):  # Horner's rule
        _multiply(scale / degree, a, current, following)
        current, following = following, current
        for i in range(n):
            current[i, i] += 1.0
    for _ in range(squarings):
        _multiply(1.0, current, current, following)
        current, following = following, current
    for i in range(n):
        for j in range(n):
            out.matrix[i, j] = current[i, j]


def _shapes(given: _Matrix, _: None) -> tuple[_Matrix, _Work]:
    n = given.matrix[0]
    return given, _Work((n, padded(n)), (n, padded(n)))


def _pullback(given: _Matrix, _: None, cotangents: _Matrix, wanted: list[int]) -> list[Array]:
    """The corner of the exponential of [[A', G], [0, A']]. G is scaled, so that it adds no squarings."""
    a, g, n = given.matrix.mT, cotangents.matrix, given.matrix.shape[-1]
    size = abs(g).sum((-2, -1), keepdims=True) / _NORM
    block = np.block([[a, where(size == 0, 0, g / size)], [np.zeros(a.shape), a]])
    return [where(size == 0, 0, size * exponential(block)[..., :n, n:])]


_EXPONENTIAL = Kernel(_exponential, _Matrix(2), _shapes, _pullback)


def exponential(a: Array) -> Array:
    """That of each square matrix of a batch."""
    result: Array = _EXPONENTIAL(a).matrix
    return result
