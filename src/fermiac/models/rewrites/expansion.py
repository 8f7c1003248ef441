"""Expands a regression's log likelihood to second order about its maximum, and bounds what that leaves out.

For both families |A'''| <= A'', and A'' changes by at most the factor exp(|t|) over a distance t. So a row's
remainder is bounded through its curvature at the maximum, which is small where its outcome is rare.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fermiac.graph import Node, as_node
from fermiac.math import softplus
from fermiac.models.rewrites.regression import Regression
from fermiac.runtime import blas
from fermiac.runtime.parallel import blocks_of, for_each
from fermiac.target import Floats

T = TypeVar("T")

_BLOCK = 1 << 17  # elements of the design in one piece of work, which stay in the cache
_SAMPLE = 1000  # rows for each column, from which Newton's method gets its start for all rows
_STEPS, _HALVINGS = 50, 40  # enough to cross the range of exp from a start of 0
_CLOSE = 1.0  # standard errors from the maximum. Any centre is exact; one this close costs no more
_RIDGE = 1e-8  # lets columns be collinear, and makes a step dear long before rounding spoils the expansion
#: The standard error of a row's predictor above which the row stays in the density as it is. The others then
#: have a skewness of at most this in any direction, so that the expansion also fits the posterior's tails.
_LARGEST_REACH = 0.2
_ROUNDS = 3  # of setting rows aside, each of which leaves the others with larger standard errors


class Taylor(NamedTuple):
    """A log likelihood at a point, with its gradient and its negative Hessian."""

    value: Any
    gradient: Floats
    information: Floats


class Expansion(NamedTuple):
    """A regression as a quadratic about `centre`, with a few rows as they are."""

    centre: Floats
    quadratic: Taylor  # of the other rows
    exact: Regression
    eta: Floats  # of all rows, at the centre
    root: Floats  # of a metric in which a step of length 1 moves no row's eta by more than its reach
    reach: Floats  # 0 for the exact rows
    curvature: Floats

    def log_likelihood(self, coefficients: Node) -> Node:
        """The expansion as a graph, without the constant that `Regression` leaves out."""
        step, (value, gradient, information) = coefficients - self.centre, self.quadratic
        total = value + np.sum(step * (gradient - information / 2 @ step))
        return as_node(total + kernel_of(self.exact, self.exact.design @ coefficients + self.exact.offset))


def kernel_of(regression: Regression, eta: Any) -> Any:
    """The log likelihood without its constant."""
    partition = softplus(eta) if regression.logistic else np.exp(eta)
    return np.sum(regression.counts * eta - regression.exposures * partition)


@np.errstate(all="ignore")
def expanded(regression: Regression, most_exact: int, cores: int) -> Expansion | None:
    """The expansion, unless no maximum is found or too many rows would have to stay exact."""
    count, width = regression.design.shape
    sample = regression.rows(slice(None, None, max(count // (_SAMPLE * width), 1)))
    with blas.one_thread():
        start = _maximum(sample, np.zeros(width), cores)
        if not (found := _maximum(regression, start[0] if start else np.zeros(width), cores)):
            return None
        (centre, whole), exact = found, np.zeros(count, bool)
        quadratic, ridge = whole, _ridge(whole.information)
        for _ in range(_ROUNDS):
            root = np.asarray(np.linalg.cholesky(quadratic.information + ridge), float)
            eta, reach, curvature = _by_row(regression, centre, root, cores)
            if not (far := (reach > _LARGEST_REACH) & ~exact).any():
                break
            if (exact := exact | far).sum() > most_exact:
                return None
            own = _taylor(regression.rows(exact), centre, cores)
            quadratic = Taylor(*(a - b for a, b in zip(whole, own, strict=True)))
    return Expansion(centre, quadratic, regression.rows(exact), eta, root, reach * ~exact, curvature)


def _ridge(information: Floats) -> Floats:
    return np.diag(_RIDGE * np.where(information.diagonal() > 0, information.diagonal(), 1.0))


def _maximum(regression: Regression, point: Floats, cores: int) -> tuple[Floats, Taylor] | None:
    """Newton's method, with steps that are halved until they gain."""
    here = _taylor(regression, point, cores)
    for _ in range(_STEPS):
        if not all(np.isfinite(x).all() for x in here):
            return None
        step = np.linalg.solve(here.information + _ridge(here.information), here.gradient)
        if step @ here.gradient < _CLOSE**2:
            return point, here
        for _ in range(_HALVINGS):
            if (there := _taylor(regression, point + step, cores)).value > here.value:
                break
            step = step / 2
        else:
            return None
        point, here = point + step, there
    return None


def _in_blocks(work: Callable[[Regression], T], regression: Regression, cores: int) -> list[T]:
    """The blocks do not depend on the cores, so neither does the rounding of their sum."""
    blocks = blocks_of(len(regression.design), _BLOCK // regression.design.shape[1])
    results: dict[int, T] = {}
    quiet = np.errstate(all="ignore")(work)
    for_each(lambda rows: results.update({rows.start: quiet(regression.rows(rows))}), blocks, cores)
    return [results[rows.start] for rows in blocks]


def _moments(regression: Regression, eta: Floats) -> tuple[Floats, Floats, Floats]:
    """A(eta) and its first two derivatives, each times the exposure."""
    if not regression.logistic:
        return (regression.exposures * np.exp(eta),) * 3
    odds = np.exp(-np.abs(eta))  # of the rarer outcome
    common = regression.exposures / (1 + odds)
    partition = regression.exposures * (np.maximum(eta, 0) + np.log1p(odds))
    return partition, np.where(eta > 0, common, common * odds), common * odds / (1 + odds)


def _taylor(regression: Regression, point: Floats, cores: int) -> Taylor:
    def work(part: Regression) -> Taylor:
        eta = part.design @ point + part.offset
        partition, mean, variance = _moments(part, eta)
        scaled = part.design * np.sqrt(variance)[:, None]
        return Taylor(
            part.counts @ eta - partition.sum(), (part.counts - mean) @ part.design, scaled.T @ scaled
        )

    return Taylor(*(np.sum(x, 0) for x in zip(*_in_blocks(work, regression, cores), strict=True)))


def _by_row(regression: Regression, centre: Floats, root: Floats, cores: int) -> Floats:
    """Each row's predictor, the standard error of that, and the curvature there."""
    scales = np.linalg.norm(root, axis=1)  # taken out first, so that the columns' units cost no digits
    whitening = (np.linalg.inv(root / scales[:, None]) / scales).T

    def work(part: Regression) -> Floats:
        eta, whitened = part.design @ centre + part.offset, part.design @ whitening
        return np.array([eta, np.sqrt(np.vecdot(whitened, whitened)), _moments(part, eta)[2]])

    return np.hstack(_in_blocks(work, regression, cores))


def most_columns(rows: int) -> int:
    """The columns beyond which the bound asks for more rows than a gradient costs."""
    return math.isqrt(rows // 20)
