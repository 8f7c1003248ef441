"""Derivatives where finite differences cannot go: beside NaN, and at ties."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fermiac.compiler import build
from fermiac.graph import evaluate, gradient, scan, solve_triangular, variable


def slopes(function, value):
    """The gradient by the interpreter and by the compiler."""
    value = np.array(value, float)
    x, compiled = variable(value.shape), np.empty(value.shape)
    output = np.sum(function(x))
    build([[x]], [], output, [x])(value, compiled)
    return evaluate(gradient(output, [x]), {x: value})[0], compiled


def spoilt(n):
    return np.full((n, n), np.nan)


BRANCHES = [
    np.sqrt,
    lambda x: np.log(x) * x,
    lambda x: 1 / (x + 1),
    lambda x: x**1.5,
    lambda x: np.exp(-1e4 * x) * x,
    lambda x: x * np.nan,
    lambda x: np.sum(np.sqrt(x)) * x,
    lambda x: np.max(np.log(x)),
    lambda x: np.sqrt(x)[np.arange(len(x))[::-1]],
    lambda x: np.cumprod(np.sqrt(x)),
    lambda x: scan(lambda c, row: (np.log(c * row), c), 1.0, x)[1],
    lambda x: scan(lambda c, row: (c * np.log(row) + row, c), 1.0, x)[1],
    lambda x: spoilt(len(x)) @ x,
    lambda x: np.sqrt(x) @ np.log(x),
    lambda x: (np.outer(x, np.log(x)) @ np.outer(x, x))[0],
    lambda x: np.linalg.cholesky(np.diag(x))[-1],
    lambda x: np.linalg.solve(np.outer(x, x), x),
    lambda x: solve_triangular(np.diag(x + 1), x[:, None])[:, 0],
    lambda x: np.linalg.slogdet(np.outer(x, x))[1],
]


@pytest.mark.parametrize("n", [2, 17])
@pytest.mark.parametrize("branch", BRANCHES)
def test_the_branch_not_taken_contributes_exactly_zero(branch, n):
    for slope in slopes(lambda x: np.where(x > 0, branch(x), 3 * x), -np.ones(n)):
        assert (slope == 3).all()


@pytest.mark.parametrize(
    "used", [lambda y: y[1:], lambda y: y[np.arange(1, 9)], lambda y: np.where(np.arange(9) > 0, y, 0)]
)
def test_elements_not_used_contribute_exactly_zero(used):
    design = np.ones((9, 9))
    design[0] = np.nan
    for slope in slopes(lambda x: used(np.sqrt(x) + design @ x), [-1.0] + [4.0] * 8):
        assert_allclose(slope, [8] + [8.25] * 8)


def test_steps_of_a_scan_that_are_not_used_contribute_exactly_zero():
    for slope in slopes(
        lambda x: scan(lambda c, row: (np.sqrt(c * row),) * 2, 1.0, x)[1][0], [4.0] + [-1.0] * 8
    ):
        assert_allclose(slope, [0.25] + [0] * 8)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_linear_scan_is_not_spoilt_by_its_later_steps(reverse):
    def third(x):
        outs = scan(lambda c, row: (np.sqrt(row) * c + row,) * 2, 1.0, x, reverse=reverse)[1]
        return outs[-3 if reverse else 2]

    order = slice(None, None, -1 if reverse else 1)
    for slope in slopes(third, ([4.0] * 3 + [-1.0] * 8)[order]):
        assert_allclose(slope[order], [5, 5, 5] + [0] * 8)


def test_a_reverse_scan_starts_from_the_last_row():
    for slope in slopes(
        lambda x: scan(lambda c, row: (np.sqrt(c * row),) * 2, 1.0, x, reverse=True)[1][-1],
        [-1.0] * 8 + [4.0],
    ):
        assert_allclose(slope, [0] * 8 + [0.25])


def test_nan_in_the_branch_taken_is_not_hidden():
    for slope in slopes(lambda x: np.where(x < 0, np.sqrt(x), 0), [-1.0, 1.0]):
        assert_allclose(slope, [np.nan, 0])


@pytest.mark.parametrize(
    ("function", "at", "expected"),
    [
        (lambda x: np.maximum(x, x), [1.0], [1]),
        (np.max, [2.0, 2.0, 1.0], [0.5, 0.5, 0]),
        (np.prod, [0.0, 2, 3, 1, 1, 1], [6, 0, 0, 0, 0, 0]),
        (lambda x: x ** np.array([0.0, 1.0, 3.0]), [0.0, 0.0, 0.0], [0, 1, 0]),
        (lambda x: 0.0**x, [2.0], [0]),
        (lambda x: np.logaddexp(x, -np.inf), [-800.0], [1]),
        (np.tanh, [30.0, 800.0], [4 * np.exp(-60), 0]),
        (lambda x: np.log(1 + 0 * x) + np.log1p(np.exp(x)), [800.0], [1]),
    ],
)
def test_ties_zeros_and_tails(function, at, expected):
    for slope in slopes(function, at):
        assert_allclose(slope, expected, 1e-12)


@pytest.mark.parametrize("join", [np.multiply, np.divide, lambda a, b: b / a])
def test_log_of_a_scaled_exponential(join):
    x, a, at = variable((4,)), variable(), np.array([-3.0, 0.5, 2.0, 30.0])
    for factor, value in [(a, 2.5), (a, -1.0), *((c, c) for c in (np.arange(4.0), np.arange(4.0) - 1))]:
        with np.errstate(all="ignore"):
            expected = np.log(join(value, np.exp(at)))
        (found,) = evaluate([np.log(join(factor, np.exp(x)))], {x: at, a: np.ravel(value)[0]})
        assert_allclose(found, expected, 1e-14)
    for slope in slopes(lambda x: np.log(join(2.0, np.exp(x))), [-800.0, 800.0]):
        assert_allclose(slope, np.log(join(1, np.e)))
