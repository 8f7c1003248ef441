"""Plain functions mean the same whether they are compiled or called."""

import contextlib
import math

import numpy as np
import pytest
from scipy import stats
from support.moments import assert_moments

import fermiac as fm


def standard(x):
    return -0.5 * x @ x


def by_scipy(x):
    return stats.norm.logpdf(x).sum()


def branching(x):
    return -0.5 * x @ x if x[0] < 50 else -np.inf


def swallowing(x):
    with contextlib.suppress(ValueError):
        return -0.5 * float(x @ x)
    return -np.abs(x).sum()


def aliasing(x):
    y = x
    y *= 0.5  # changes x too, but only in NumPy
    return -2 * x @ x


@pytest.mark.parametrize("function", [standard, by_scipy, branching, swallowing, aliasing])
def test_tracing_never_changes_the_meaning(function):
    fit = fm.sample(function, init=np.zeros(2), rng=1)
    assert ("was compiled" in str(fit)) == (function is standard)
    assert_moments(fit["x"], 0, 1)


@pytest.mark.parametrize("exp", [np.exp, math.exp])
def test_bounds_bring_their_jacobian(exp):
    density = fm.log_density(lambda a, b: np.log(exp(-a)) + np.log(b), bounds={"a": (0, None), "b": (0, 1)})
    fit = fm.sample(density, init={"a": 1.0, "b": 0.5}, rng=1)
    assert_moments(fit["a"], 1, 1)
    assert_moments(fit["b"], 2 / 3, math.sqrt(1 / 18))


@pytest.mark.parametrize("cast", [lambda p: p, float])
def test_an_invalid_parameter_is_a_rejection(cast):
    fit = fm.sample(
        lambda p: fm.Binomial(3, cast(p)).logpdf(1), init={"p": 0.5}, sampler=fm.Metropolis(), rng=1
    )
    assert_moments(fit["p"], 0.4, 0.2)


def test_a_supplied_gradient_gives_nuts():
    fit = fm.sample(fm.log_density(branching, grad=lambda x: -x), init=np.zeros(2), rng=1)
    assert "diverging" in fit.stats
    assert_moments(fit["x"], 0, 1)


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyError])
def test_an_exception_in_the_function_reaches_the_caller(kind):
    calls = iter(range(500))

    def failing(x):
        value = -0.5 * float(x) ** 2
        if next(calls, None) is None:
            raise kind("late")
        return value

    with pytest.raises(kind, match="late"):
        fm.sample(failing, init=0.0, rng=1, cores=1)


NOISE = np.random.default_rng(1)


@pytest.mark.parametrize(
    ("target", "init", "message"),
    [
        (lambda x: -x * x + NOISE.normal(), 0.0, "two values"),
        (standard, None, "needs a start"),
        (lambda x: -x * x, np.zeros(2), r"one number.*\(2,\)"),
        (lambda x: None, 0.0, "one number, but is None"),
        (lambda a, b: a + b, {"a": 0}, "init does not match"),
        (standard, [0, np.nan], "x starts at.*nan"),
        (lambda x: np.log(-x * x - 1), 0.0, "cannot start at init"),
        (fm.log_density(standard, bounds={"y": (0, 1)}), [0.5], "bounds for 'y'"),
        (fm.log_density(standard, bounds={"x": (1, 0)}), [0.5], "crossed"),
        (fm.log_density(standard, bounds={"x": 0}), [0.5], r"must be \(lower, upper\)"),
        (fm.log_density(standard, bounds={"x": (1, None)}), [0.5], "not strictly inside"),
    ],
)
def test_mistakes(target, init, message):
    with pytest.raises(fm.ModelError, match=message):
        fm.sample(target, init=init, rng=1)
