"""What simulates a linear Gaussian system: roots of singular covariances, and the path of its states."""

import math
from typing import Any, NamedTuple

from fermiac.graph.node import Array
from fermiac.graph.ops.kernels import Kernel
from fermiac.runtime import jit, kernel

#: As a correlation, how far a covariance may be from symmetric and semidefinite. Single precision passes.
_TOLERANCE = 1e-6
_ROUNDING = 1e-14  # a share of a variance that is left over by rounding alone


class _One(NamedTuple):
    array: Any


@jit
def _pivot(cov: Any, rest: Any) -> int:
    """The element with the most variance left, or -1 if all that is left is rounding."""
    best, largest = -1, 0.0
    for i in range(len(cov)):
        if rest[i, i] > max(largest, _ROUNDING * cov[i, i]):
            best, largest = i, rest[i, i]
    return best


@jit
def _factorise(cov: Any, root: Any, rest: Any) -> bool:
    """Cholesky's method with pivoting, which stops at the rank. Returns whether it left nothing over."""
    n, largest, valid = len(cov), 0.0, True
    for i in range(n):
        largest = max(largest, cov[i, i])
        for j in range(n):
            rest[i, j], root[i, j] = cov[i, j], 0.0
    for column in range(n):
        pivot = _pivot(cov, rest)
        if pivot < 0 or rest[pivot, pivot] < _ROUNDING**2 * largest:
            break
        scale = 1 / math.sqrt(rest[pivot, pivot])
        for i in range(n):
            root[i, column] = rest[pivot, i] * scale
        for i in range(n):
            for j in range(n if root[i, column] != 0 else 0):
                rest[i, j] -= root[i, column] * root[j, column]
    for i in range(n):
        for j in range(n):
            valid &= (
                rest[i, j] ** 2 <= _TOLERANCE**2 * abs(cov[i, i] * cov[j, j]) + (_ROUNDING * largest) ** 2
            )
    return valid and largest < math.inf


@kernel
def _roots(covs: _One, roots: _One, work: _One) -> None:
    for t in range(len(covs.array)):
        if not _factorise(covs.array[t], roots.array[t], work.array):
            roots.array[t] = math.nan


_ROOTS = Kernel(_roots, _One(3), lambda covs, _: (covs, _One(covs.array[1:])))


def semidefinite_root(covs: Array) -> Array:
    """For each of a stack of covariances, an r with `r @ r.T = cov`, or NaN if there is none.

    Its columns past the rank are 0. It has no derivative.
    """
    roots: Array = _ROOTS(covs).array
    return roots


class _Dynamics(NamedTuple):
    """Axes of time are as in `kalman.Series`."""

    transition: Any
    root: Any  # (t, m, rank), of the state's covariance
    first: Any  # (m,)
    noise: Any  # (n, rank), standard normal


@kernel
def _path(given: _Dynamics, out: _One, work: _One) -> None:
    states, (steps, rank), m = out.array, given.noise.shape, len(given.first)
    for i in range(m):
        states[0, i] = given.first[i]
    for t in range(1, steps):
        move = given.transition[max(t + len(given.transition) - steps, 0)]
        root = given.root[max(t + len(given.root) - steps, 0)]
        for i in range(m):
            x = 0.0
            for k in range(m):
                x += move[i, k] * states[t - 1, k]
            for k in range(rank):
                x += root[i, k] * given.noise[t, k]
            states[t, i] = x


_PATH = Kernel(
    _path, _Dynamics(3, 3, 1, 2), lambda given, _: (_One((given.noise[0], *given.first)), _One((0,)))
)


def path(transition: Array, root: Array, first: Array, noise: Array) -> Array:
    """`x[t] = transition @ x[t - 1] + root @ noise[t]`, from `x[0] = first`. It has no derivative."""
    states: Array = _PATH(transition, root, first, noise).array
    return states
