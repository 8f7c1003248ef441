"""`fm.ode` against exact solutions, SciPy and finite differences."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, interpolate, linalg, special
from support.graphs import check

import fermiac as fm
from fermiac.compiler import build
from fermiac.graph import as_node, evaluate, gradient, variable
from fermiac.solvers import methods
from fermiac.solvers.equation import Equation

TIGHT = {"rtol": 1e-11, "atol": 1e-13}
RATES = np.array([0.55, 0.028, 0.8, 0.024])
ROBERTSON = np.array([0.04, 3e7, 1e4])


def lotka_volterra(t, y, a):
    return np.array([(a[0] - a[1] * y[1]) * y[0], (a[3] * y[0] - a[2]) * y[1]])


def robertson(t, y, k):
    slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return [back - slow, slow - back - fast, fast]


def van_der_pol(t, y, mu):
    return [y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]]


def forced(t, y, rate):
    return -rate * (y - np.cos(t))


def heat(t, y, conductivity):
    padded = np.concatenate([[0.0], y, [1.0]])
    return conductivity * (padded[2:] - 2 * y + padded[:-2]) - y**3


def by_scipy(f, y0, times, arg):
    solved = integrate.solve_ivp(f, (0, times[-1]), y0, "LSODA", times, args=(arg,), rtol=1e-12, atol=1e-17)
    return solved.y.T


def compiled_gradient(function, *values):
    inputs = [variable(np.shape(x)) for x in values]
    objective = function(*inputs)
    program, slope = build([inputs], [[objective]], objective, inputs), np.empty(sum(x.size for x in inputs))
    program(np.hstack([np.ravel(x) for x in values]).astype(float), np.empty(1), slope)
    return slope


# With the most steps that each may take. The explicit method alone would need thousands on the stiff ones.
PROBLEMS = {
    "lotka_volterra": (lotka_volterra, [34, 6], np.arange(21.0), RATES, 100),
    "robertson": (robertson, [1, 0, 0], np.logspace(-4, 5, 10), ROBERTSON, 400),
    "van_der_pol": (van_der_pol, [2, 0], np.linspace(1, 290, 4), np.array(100.0), 2000),
    "forced": (forced, [0], np.linspace(0.1, 1, 4), np.array(1e5), 400),
    "heat": (heat, np.zeros(7), np.logspace(-2, 1, 4), np.array(500.0), 300),
    "long_heat": (heat, np.zeros(30), np.logspace(-2, 1, 4), np.array(500.0), 400),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_solutions_and_gradients_match_scipy(name):
    f, y0, times, arg, most = PROBLEMS[name]
    expected = by_scipy(f, y0, times, arg)
    assert_allclose(fm.ode(f, y0, times, args=(arg,), max_steps=most), expected, 3e-5, 1e-9)

    weights = np.random.default_rng(0).normal(size=expected.shape) / abs(expected).max(0)
    # The gradient of a relaxation oscillation is a small difference of large terms, as the manual says.
    options = {"rtol": 1e-8, "atol": 1e-11} if f is van_der_pol else {}
    found = compiled_gradient(
        lambda s: np.sum(weights * fm.ode(f, y0, times, args=(arg * np.exp(s),), **options)), 0 * arg
    )
    steps = 1e-4 * np.eye(arg.size).reshape(-1, *arg.shape)
    ends = np.array([[by_scipy(f, y0, times, arg * np.exp(s)) for s in (step, -step)] for step in steps])
    assert_allclose(found, np.sum(weights * (ends[:, 0] - ends[:, 1]), (1, 2)) / 2e-4, 2e-4, 1e-6)


@pytest.mark.parametrize("method", [methods.explicit, methods.implicit])
def test_each_method_has_its_order(method):
    t, y, h = variable(), variable((1,)), variable()
    step = method(Equation(t, y, {}, -2 * t * y * y), methods.Span(t, t + h), y)  # y = 1 / (1 + t^2)
    errors = []
    for length in 0.02, 0.01:
        result, estimate = evaluate([step.result, step.error], {t: 1.0, y: [0.5], h: length})
        errors.append(np.r_[result - 1 / (1 + (1 + length) ** 2), estimate])
    assert_allclose(np.log2(errors[0] / errors[1]), [step.order + 1, step.order], atol=0.3)


def test_every_input_is_differentiated_batched_and_compiled():
    def solve(y0, rates, closed_over, amounts, when, times, t0):
        def f(t, y, a):
            return lotka_volterra(t, y, a) + closed_over * np.sin(t)

        return fm.ode(f, y0, times, args=(rates,), t0=t0, jumps=(when, amounts), **TIGHT)

    check(solve, [34.0, 6], RATES, 0.3, [[3.0, 1], [0, 2]], [1.5, 0.7], [2.0, 0.5, 1.0], 0.1, lanes=(4, 8))


def test_stiff_steps_are_differentiated_batched_and_compiled():
    def solve(scales, y0):
        return fm.ode(robertson, y0, [0.1, 4.0], args=(ROBERTSON * scales,), rtol=1e-10, atol=1e-14)

    check(solve, np.ones(3), [1.0, 1e-5, 0.1], lanes=(4, 8))


@pytest.mark.parametrize("count", [3, 19])
def test_systems_are_solved_apart(count):
    """Some are stiff, and the last has no times."""
    rng = np.random.default_rng(count)
    who, dosed = rng.integers(count - 1, size=40), rng.integers(count, size=25)
    times, when, t0 = rng.uniform(0, 4, 40), rng.uniform(0, 5, 25), -rng.random(count)

    def solve(y0, speeds, shared, doses):
        def f(t, y, rate):
            return [-rate * y[0], rate * y[0] - shared * y[1]]

        jumps, rates = (when, np.outer(doses, [1, 0]), dosed), speeds * 1000 ** (np.arange(count) % 2)
        return fm.ode(f, y0, times, args=(rates,), t0=t0, jumps=jumps, system=who, **TIGHT)

    def exact(y0, speeds, shared, doses):
        def state(time, i):
            rate = speeds[i] * 1000 ** (i % 2)
            matrix, before = np.array([[-rate, 0], [rate, -shared]]), (dosed == i) & (when < time)
            inputs = [
                (t0[i], y0[i]),
                *((at, [dose, 0]) for at, dose in zip(when[before], doses[before], strict=True)),
            ]
            return sum(linalg.expm(matrix * (time - at)) @ amount for at, amount in inputs)

        return np.array([*map(state, times, who)])

    check(solve, rng.random((count, 2)), 1 + rng.random(count), 0.4, rng.random(25), twin=exact, lanes=(4, 8))


def test_systems_that_overflow_the_tape_are_solved_again():
    rates = np.linspace(1, 2, 80)

    def total(rates, **limit):
        return fm.ode(
            lambda t, y, k: -k * y,
            np.ones(80),
            np.full(80, 9.0),
            args=(rates,),
            system=np.arange(80),
            **limit,
        ).sum()

    found = compiled_gradient(lambda k: total(k, max_steps=70), rates)
    assert_array_equal(found, compiled_gradient(total, rates))
    assert_allclose(found, -9 * np.exp(-9 * rates), 1e-4, 1e-9)


def test_a_time_sees_the_state_before_its_jump():
    found = fm.ode(lambda t, y: 0 * y, 1, [0, 1, 2, 2, 3], jumps=([2, 0, 2, 7], [10, 100, 1000, 5]))
    assert_array_equal(found, [1, 101, 101, 101, 1111])


def test_a_row_does_not_depend_on_the_other_times():
    times = np.random.default_rng(0).uniform(0, 30, 200)
    every, some = (fm.ode(lotka_volterra, [34, 6], x, args=(RATES,)) for x in (times, times[:3]))
    assert_array_equal(some, every[:3])


def test_the_state_may_have_any_shape():
    matrix = np.array([[-1.0, 2], [0.5, -3]])
    assert_allclose(fm.ode(lambda t, y: matrix @ y, np.eye(2), [1.0])[0], linalg.expm(matrix), 1e-5)
    assert fm.ode(lambda t, y: -y, 1, [1, 2]).shape == (2,)
    assert fm.ode(lambda t, y: -y, [1, 2], []).shape == (0, 2)


PULSES = {
    "where": (lambda t, a: np.where((t > a) & (t <= a + 0.01), 1, 0), lambda a: 0.01),
    "late_start": (lambda t, a: 1.0 * (t >= a), lambda a: 100 - a),
    "daily": (lambda t, a: t % 24 < a / 500, lambda a: 5 * a / 500),
    "triangle": (lambda t, a: np.maximum(0, 1 - 10 * abs(t - a)), lambda a: 0.1),
    "table": (lambda t, a: np.interp(t, [0, 49, 50, 51, 99], [0, 0, 1, 0, 0]) * a, lambda a: a),
    "weekly": (lambda t, a: fm.math.take(np.eye(15)[7], np.floor(t / 7)) * a, lambda a: 7 * a),
    "curved": (lambda t, a: t * t > a, lambda a: 100 - np.sqrt(a)),
}


@pytest.mark.parametrize("name", PULSES)
def test_steps_end_where_f_switches(name):
    rate, area = PULSES[name]

    def total(a):
        return fm.ode(lambda t, y: rate(t, a), 0, [100.0])[0]

    assert total(50.0) == pytest.approx(area(50.0), 1e-6)
    assert compiled_gradient(total, 50.0) == pytest.approx((area(50.001) - area(49.999)) / 0.002, 1e-6, 1e-9)


INPUTS = {
    "daylight": (lambda t: np.sin(np.pi * t / 5) > 0.99, 100 * np.arccos(0.99) / np.pi),
    "bell": (lambda t: np.exp(-(((t - 50) / 0.01) ** 2)), 0.01 * np.sqrt(np.pi)),
    "low bell": (lambda t: np.exp(-3 - (t - 50) ** 2), np.exp(-3) * np.sqrt(np.pi)),
    "power of 2": (lambda t: 2 ** -((t - 50) ** 2), np.sqrt(np.pi / np.log(2))),
    "ramps": (lambda t: np.tanh(50 * (t - 50)) - np.tanh(50 * (t - 51)), 2),
    "logistic": (lambda t: special.expit(50 * (t - 50)) * special.expit(50 * (51 - t)), 1),
    "erf": (lambda t: special.erf(50 * (t - 50)) - special.erf(50 * (t - 51)), 2),
    "daily peaks": (lambda t: np.exp(200 * (np.cos(np.pi * t / 5) - 1)), 100 * special.i0e(200)),
    "degree days": (
        lambda t: np.maximum(np.sin(2 * np.pi * t) - 0.8, 0),
        100 * (0.6 - 0.8 * np.arccos(0.8)) / np.pi,
    ),
    "a branch in Python": (lambda t: 1.0 if t % 24 < 0.5 else 0.0, 2.5),
    "a table in Python": (lambda t: np.eye(101)[57][int(t)], 1),
}


@pytest.mark.parametrize("name", INPUTS)
def test_no_step_leaps_over_an_input(name):
    rate, area = INPUTS[name]
    assert fm.ode(lambda t, y: rate(t), 0, [100.0], rtol=1e-8)[0] == pytest.approx(area, 1e-4)


@pytest.mark.parametrize("time", [0.3, 3.0, 3000.0])
def test_a_state_at_rest_has_its_gradient(time):
    found = compiled_gradient(lambda y0, a: fm.ode(lambda t, y: a - 2 * y, y0, [time])[0], 1.5, 3.0)
    assert_allclose(found, [np.exp(-2 * time), -np.expm1(-2 * time) / 2], atol=1e-4)


def test_a_power_of_an_empty_compartment_has_a_gradient():
    def final(hill):
        def f(t, y):
            return [-0.1 * y[0], y[0] ** hill / (1 + y[0] ** hill) - y[1]]

        return fm.ode(f, [0, 0], [9.0], jumps=([5], [[2, 0]]), **TIGHT)[0, 1]

    assert compiled_gradient(final, 0.7) == pytest.approx((final(0.7001) - final(0.6999)) / 2e-4, 1e-6)


def test_f_needs_no_value_past_the_last_time():
    assert fm.ode(lambda t, y: np.sqrt(1 - t), 0, [1.0]) == pytest.approx(2 / 3, 1e-5)


def test_plain_numbers_may_go_through_any_python():
    table = interpolate.interp1d([0, 2], [1, 3])  # which raises an error past 2

    def f(t, y):
        rates = np.zeros(2)
        rates[0], rates[1] = table(t), -1e5 * (y[1] - math.sin(t)) if t >= 0 else 0
        return rates

    assert_allclose(fm.ode(f, [0, 0], [2.0], max_steps=500)[0], [4, np.sin(2) - 1e-5 * np.cos(2)], 1e-5)
    with pytest.raises(ZeroDivisionError):
        fm.ode(lambda t, y: 1 / int(t < 1), 0, [2.0])


def test_a_failure_leaves_the_earlier_rows_and_their_gradients():
    y0 = variable()
    rows = as_node(fm.ode(lambda t, y: y * y, y0, [0.5, 2.0]))
    found, slope = evaluate([rows, *gradient(rows[0], [y0])], {y0: 1.0})
    assert_allclose([*found, slope], [2, np.nan, 4], 1e-5)


def decay(t, y):
    return -y


SEVERAL = {"y0": np.ones((2, 2)), "system": [0, 1]}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"f": lambda t, y: y * y}, "could not go on, at t = 1"),
        ({"f": lambda t, y: y * np.sin(1e4 * t), "max_steps": 100}, "more than max_steps"),
        ({"f": lambda t, y: y * y, **SEVERAL}, "of system 1"),
        ({"f": lambda t, y, rate: -y}, r"calls f\(t, y, \*args\).*rate"),
        ({"f": 3}, "takes a function first"),
        ({"f": lambda t, y: None}, "returned None"),
        ({"f": lambda y, t: -y}, r"shape \(\), but the state has shape \(2,\).*time first"),
        ({"y0": [1, np.nan]}, "y0 of fm.ode must be finite"),
        ({"y0": []}, "y0 of fm.ode is empty"),
        ({"times": 3}, "times of fm.ode must be a vector"),
        ({"times": ["a"]}, "times of fm.ode: expected real numbers"),
        ({"t0": 2}, "hold 1, which is before t0 = 2"),
        ({"t0": [0, 0]}, "t0 of fm.ode has shape"),
        ({"args": np.ones(2)}, r"args=\(a,\)"),
        ({"jumps": ([1, 2], [5, 5])}, r"needs \(2, 2\).*np.outer"),
        ({"jumps": ([-1], [[5, 5]])}, "jumps of fm.ode hold -1"),
        ({"jumps": ([1], [[5, 5]]), **SEVERAL}, r"\(when, amounts, codes\)"),
        ({"jumps": ([1], [[5, 5]], [2]), **SEVERAL}, "codes of jumps of fm.ode holds 2"),
        ({**SEVERAL, "system": ["a", "b"]}, "fm.groups"),
        ({**SEVERAL, "system": [0]}, "each of the 2 times"),
        ({**SEVERAL, "y0": 1}, "a row for each system"),
        ({**SEVERAL, "args": (np.ones(3),)}, r"args\[0\] of fm.ode has shape \(3,\)"),
        ({"rtol": 0}, "rtol of fm.ode"),
        ({"atol": [1, 1, 1]}, "atol of fm.ode"),
        ({"max_steps": 0.5}, "max_steps of fm.ode"),
    ],
)
def test_errors_teach(changes, message):
    with pytest.raises(fm.ModelError, match=message):
        fm.ode(**{"f": decay, "y0": [1, 1], "times": [1, 3], **changes})
