"""`fm.root` against exact roots, SciPy and finite differences."""

import math

import numpy as np
import pytest
from scipy import optimize, special
from support.graphs import check

import fermiac as fm


def kepler(anomaly, mean, eccentricity):
    return anomaly - eccentricity * np.sin(anomaly) - mean


def binding(x, totals, constant):
    """Free ligand, free receptor and their complex. The equations differ in their units."""
    return np.array([x[0] + x[2] - totals[0], 1e6 * (x[1] + x[2] - totals[1]), x[0] * x[1] - constant * x[2]])


@pytest.mark.parametrize("shape", [(), (3,), (11,)])
def test_elements_are_differentiated_batched_and_compiled(shape):
    twin = np.vectorize(lambda *args: optimize.brentq(kepler, -1, 7, args, xtol=1e-15))
    means = np.random.default_rng(0).uniform(0, 6, shape)
    check(lambda *args: fm.root(kepler, 0, args=args, bounds=(-1, 7)), means, 0.95, twin=twin, lanes=(4, 8))


def test_a_system_is_differentiated_batched_and_compiled():
    def twin(totals, constant):
        middle = (totals.sum() + constant) / 2
        bound = middle - np.sqrt(middle**2 - totals.prod())
        return np.append(totals - bound, bound)

    check(lambda *args: fm.root(binding, [1, 1, 0], args=args), [2.0, 3], 0.1, twin=twin, lanes=(4, 8))


def test_a_larger_system_closes_over_its_parameters():
    def f(x, matrix):
        return matrix @ x + x**3 - 1

    def twin(matrix):
        return optimize.root(f, np.zeros(6), (matrix,), tol=1e-14).x

    matrix = 3 * np.eye(6) + np.random.default_rng(0).random((6, 6))
    check(lambda a: fm.root(lambda x: f(x, a), np.zeros(6)), matrix, twin=twin, lanes=(4, 8))


@pytest.mark.parametrize(
    ("f", "start", "bounds", "exact"),
    [
        (np.arctan, 30, None, 0),  # from which Newton's full steps diverge
        (lambda x: x * x - 2, 0, None, 2**0.5),
        (lambda x: x * x - 2, -1, None, -(2**0.5)),
        (lambda x: x * x, 0, None, 0),
        (lambda x: np.log(x) + 9, 1, None, np.exp(-9)),
        (lambda x: np.log(x) + 9, 0, (0, None), np.exp(-9)),
        (lambda x: 1 / x - 1e-6, 1, (0, np.inf), 1e6),
        (lambda x: np.exp(x) - 2, 600, (-np.inf, np.inf), np.log(2)),
        (lambda x: x * x - 1e-30, 1, (0, 1), 1e-15),
        (lambda x: np.sqrt(x) - 0.1, 0, (0, 1), 0.01),
        (lambda x: x**3, 1, (-1, 2), 0),
        (lambda x: x * x - 2, -1, (-5, 5), -(2**0.5)),
        (lambda x: kepler(x, 0, 0.99), 3, (0, 7), 0),
        # The final size of an epidemic, for which 0 is always a root.
        (lambda x: x - 1 + np.exp(-2 * x), 0.1, (0, 1), 1 + special.lambertw(-2 * np.exp(-2)).real / 2),
        (lambda x: x - 1 + np.exp(-2 * x), 0.9, (0, 1), 1 + special.lambertw(-2 * np.exp(-2)).real / 2),
        (lambda x: math.cos(x) if x > 0 else 1.0, 0.1, (0, 3), np.pi / 2),
        (lambda x: math.exp(x) - 2, 0, None, np.log(2)),
    ],
)
def test_hard_roots(f, start, bounds, exact):
    assert fm.root(f, start, bounds=bounds) == pytest.approx(exact, 1e-12, 1e-25)


def test_a_root_inside_a_stiff_equation_has_its_gradient():
    def solve(cube_root):
        return lambda a: fm.ode(lambda t, y: 1e4 * (a + t - cube_root(y)), 1.0, [1.0], rtol=1e-10)

    check(solve(lambda y: fm.root(lambda x: x**3 - y, 1.0, bounds=(0, 9))), 1.2, twin=solve(np.cbrt))


def test_a_root_of_a_solution_has_its_gradient():
    def trough(rate):
        """Of repeated doses, at their steady state."""
        return fm.root(
            lambda y: fm.ode(lambda t, y: -rate * y, y + 1, [2.0], rtol=1e-12, atol=1e-14)[0] - y, 1.0
        )

    check(trough, 0.4, twin=lambda rate: 1 / np.expm1(2 * rate))


def test_both_solvers_run_inside_a_scan():
    def step(carry, rate):
        new = fm.ode(lambda t, y: -rate * y, carry, [1.0], rtol=1e-12, atol=1e-14)[0]
        return (fm.root(lambda x: x * x - new, 1.0),) * 2

    def exact(carry, rate):
        return (np.sqrt(carry * np.exp(-rate)),) * 2

    check(
        lambda x: fm.scan(step, 2.0, x)[1], np.linspace(0.1, 1, 6), twin=lambda x: fm.scan(exact, 2.0, x)[1]
    )


@pytest.mark.parametrize(
    ("f", "start", "options", "message"),
    [
        (lambda x: x * x + 1, 1, {}, "found no root"),
        (np.exp, 1, {}, "found no root"),
        (lambda x: x - np.array([0.5, 3]), 0, {"bounds": (0, 1)}, r"no root for element \[1\]"),
        (lambda x: 1 / (x - 0.3), 0, {"bounds": (0, 1)}, "found no root"),
        (lambda x: np.where(x < 0.3, -1, 1), 0, {"bounds": (0, 1)}, "found no root"),
        (lambda x: x - np.ones(2), 0, {}, "an equation for each unknown, or bounds="),
        (lambda x: x + x.sum() - 1, [0, 0], {"bounds": (0, 1)}, "depends on other elements"),
        (np.sin, np.nan, {}, "start of fm.root must be finite"),
        (np.sin, 0, {"bounds": 1}, r"must be \(lower, upper\)"),
        (np.sin, 0, {"bounds": (1, 0)}, "lower one first"),
        (np.add, 0, {"args": 1}, r"args=\(a,\)"),
    ],
)
def test_errors_teach(f, start, options, message):
    with pytest.raises(fm.ModelError, match=message):
        fm.root(f, start, **options)
