"""Products and solves with a sparse unit upper triangular matrix, whose pattern is known only at run time."""

from typing import Any, NamedTuple

import numpy as np

from fermiac.graph.node import Array, Node
from fermiac.graph.ops.kernels import Kernel
from fermiac.runtime import jit, kernel


class Triangle(NamedTuple):
    """The entries above the diagonal, by rows. The last two arrays may have room to spare."""

    starts: Any  # of each row, and the end of the last
    columns: Any
    entries: Any


class _System(NamedTuple):
    starts: Any
    columns: Any
    entries: Any
    vector: Any


class _Vector(NamedTuple):
    values: Any


def solved(matrix: Triangle, vector: Array) -> Any:
    """It has a derivative in the vector alone."""
    return _SOLVE(*matrix, vector).values


def transposed_solved(matrix: Triangle, vector: Array) -> Any:
    """It has no derivative."""
    return _SOLVE_TRANSPOSED(*matrix, vector).values


def product(matrix: Triangle, vector: Node) -> Any:
    """It has no derivative."""
    return _MULTIPLY(*matrix, vector).values


@jit(inline=True, fastmath=True)
def _row_times(system: _System, row: int, x: Any) -> float:
    total = 0.0
    for a in range(int(system.starts[row]), int(system.starts[row + 1])):
        total += system.entries[np.uint64(a)] * x[np.uint64(int(system.columns[np.uint64(a)]))]
    return total


@kernel(fastmath=True)
def _multiply(system: _System, out: _Vector, _: _Vector) -> None:
    for row in range(len(out.values)):
        out.values[row] = system.vector[row] + _row_times(system, row, system.vector)


@kernel(fastmath=True)
def _solve(system: _System, out: _Vector, _: _Vector) -> None:
    for row in range(len(out.values) - 1, -1, -1):
        out.values[row] = system.vector[row] - _row_times(system, row, out.values)


@kernel(fastmath=True)
def _solve_transposed(system: _System, out: _Vector, _: _Vector) -> None:
    (starts, columns, entries, vector), x = system, out.values
    for row in range(len(x)):
        x[row] = vector[row]
    for row in range(len(x)):
        known = x[row]
        for a in range(int(starts[row]), int(starts[row + 1])):
            x[np.uint64(int(columns[np.uint64(a)]))] -= known * entries[np.uint64(a)]


def _pullback(system: _System, _: None, cotangents: _Vector, wanted: list[int]) -> list[Node]:
    assert len(wanted) == 1
    return list(_SOLVE_TRANSPOSED(*system._replace(vector=cotangents.values)))


def _shapes(shapes: _System, _: None) -> tuple[_Vector, _Vector]:
    return _Vector(shapes.vector), _Vector((1,))


_VECTORS = _System(1, 1, 1, 1)
_MULTIPLY = Kernel(_multiply, _VECTORS, _shapes)
_SOLVE = Kernel(_solve, _VECTORS, _shapes, _pullback)
_SOLVE_TRANSPOSED = Kernel(_solve_transposed, _VECTORS, _shapes)
