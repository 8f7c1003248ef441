"""Seeded random programs, run by NumPy, the interpreter and the compiler."""

import itertools

import numpy as np
import pytest
from support.graphs import check, run_fenced

from fermiac.compiler import build
from fermiac.graph import evaluate, holds_node, scan, solve_triangular, variable
from fermiac.graph.ops.recurrence import linear_recurrence
from fermiac.math import logsumexp, softplus, take

LENGTHS = [0, 1, 4, 5, 7, 8, 9, 17, 33]


def loop(step, carry, xs):
    """`scan` for nodes, and a plain loop for arrays."""
    if holds_node([carry, xs]):
        return scan(step, carry, xs)
    outs = []
    for x in xs:
        carry, out = step(carry, x)
        outs.append(out)
    return carry, np.stack(outs)


def fitted(y, shape, rng):
    """Something made of y that broadcasts to `shape`."""
    if y.ndim <= len(shape) and all(a in (1, b) for a, b in zip(y.shape[::-1], shape[::-1], strict=False)):
        return y
    if not y.size or rng.random() < 0.3:
        return np.sum(y) / max(y.size, 1)
    rows = [n if rng.random() < 0.8 else 1 for n in shape]
    return y[tuple(rng.integers(n, size=rows) for n in y.shape)]


def unary(rng, x, y, z):
    functions = [np.sin, np.cos, np.tanh, np.negative, softplus, np.arctan, lambda x: np.expm1(np.sin(x))]
    functions += [lambda x: np.log1p(x * x), lambda x: np.log(2 + np.cos(x)), lambda x: np.sqrt(1 + x * x)]
    functions += [lambda x: np.exp(-abs(x - 0.123)), lambda x: x * np.floor(x + 0.123)]
    return rng.choice(functions)(x)


def binary(rng, x, y, z):
    functions = [np.add, np.subtract, np.multiply, np.logaddexp, lambda a, b: a / (1 + b * b)]
    functions += [lambda a, b: np.maximum(a, b + 0.01), lambda a, b: np.minimum(a, b + 0.01)]
    functions += [lambda a, b: (1 + a * a) ** np.sin(b)]
    functions += [lambda a, b: np.where((a > 0.1) & ~(b <= -0.2), np.log(a + 0.5), b)]
    other = fitted(y, x.shape, rng) if rng.random() < 0.7 else rng.normal(size=x.shape[rng.integers(2) :])
    return rng.choice(functions)(x, other)


def reduction(rng, x, y, z):
    axes = tuple(axis for axis in range(x.ndim) if rng.random() < 0.6)
    function = rng.choice([np.mean, np.max, np.min, logsumexp]) if x.size else np.sum
    return function(x, axes, keepdims=bool(rng.integers(2)))


def rearrange(rng, x, y, z):
    if x.ndim < 3 and rng.random() < 0.4:
        wider = np.expand_dims(x, int(rng.integers(x.ndim + 1)))
        return np.broadcast_to(wider, [rng.choice([2, 5, 9]) if n == 1 else n for n in wider.shape])
    return np.reshape(x, x.shape[::-1]) if rng.random() < 0.2 else np.transpose(x, rng.permutation(x.ndim))


def window(rng, x, y, z):
    choices = np.s_[:, :, 1:, :-1, ::-1, ::2, 5:, -2::-3, 2:7]
    return x[
        tuple(int(rng.integers(n)) if n and rng.random() < 0.2 else choices[rng.integers(9)] for n in x.shape)
    ]


def join(rng, x, y, z):
    other = np.broadcast_to(fitted(y, x.shape, rng), x.shape)
    if x.ndim == 0 or (x.ndim < 3 and rng.random() < 0.5):
        return np.stack([x, other, x * other, -x, other + 1][: rng.integers(1, 6)], rng.integers(x.ndim + 1))
    axis = int(rng.integers(x.ndim))
    return np.concatenate([x, other[*[slice(None)] * axis, : rng.choice([1, 3, 99])]], axis)


def pick(rng, x, y, z):
    if not x.ndim or not x.size:
        return x
    axis = int(rng.integers(x.ndim))
    n = x.shape[axis]
    by_data = rng.integers(n, size=rng.choice(LENGTHS))
    return take(
        x, [by_data, np.sort(by_data), np.minimum(z, n - 1), np.minimum(z[0], n - 1)][rng.integers(4)], axis
    )


def product(rng, x, y, z):
    if not x.ndim:
        return x
    shape = [(x.shape[-1],), (x.shape[-1], int(rng.choice(LENGTHS)))][rng.integers(2)]
    other = np.broadcast_to(fitted(y, shape, rng), shape) if rng.random() < 0.6 else rng.normal(size=shape)
    return (x @ other if rng.random() < 0.7 or x.ndim > 2 else other.T @ x.T) / (1 + shape[0])


def factorise(rng, x, y, z):
    if x.ndim < 2 or not x.size:
        return x
    a = np.sin(x) @ np.sin(x).mT / x.shape[-1] + np.eye(x.shape[-2])
    return [
        lambda: np.linalg.cholesky(a),
        lambda: solve_triangular(a, x, bool(rng.integers(2))),
        lambda: np.linalg.solve(a[..., ::-1], x),
        lambda: np.multiply(*np.linalg.slogdet(a[..., ::-1])),
    ][rng.integers(4)]()


def recurrence(rng, x, y, z):
    if not x.ndim or not x.size:
        return x
    seed, constant = rng.integers(2**32), fitted(y, x.shape[1:], rng)
    inner = rng.choice([unary, binary, pick, reduction, window, product, factorise, recurrence])

    def step(carry, row):
        own = np.random.default_rng(seed)
        a, b = carry
        extra = fitted(inner(own, a + row, b, z), x.shape[1:], own)
        return (np.tanh(0.5 * a + row * constant + 0.3 * extra), 0.5 * b + np.mean(a)), a * b

    (last, total), outs = loop(step, (0 * x[0], np.mean(x)), x)
    return outs if rng.random() < 0.6 else last + total


def smoothing(rng, x, y, z):
    """A linear scan of one number, which is a prefix scan."""
    if not x.size:
        return x
    row = x[*[0] * (x.ndim - 1)] if x.ndim else x * np.ones(9)
    slopes = np.broadcast_to(np.sin(fitted(y, row.shape, rng)), row.shape)
    last, outs = loop(lambda c, r: (r[0] * c + r[1], c), np.mean(x), np.stack([slopes, row], 1))
    return outs if rng.random() < 0.7 else last


MOVES = [unary, binary, binary, reduction, rearrange, window, join, pick, product, factorise, recurrence]
MOVES += [smoothing]


def random_program(seed):
    rng = np.random.default_rng(seed)
    n, m = LENGTHS[seed % len(LENGTHS)], int(rng.choice([2, 3, 5, 8, 17]))
    shapes = [(n,), (n, n), (n, m), (m, n), (2, n, 3), (5, 6, n), ()]
    arrays = [rng.normal(size=shapes[i]) for i in rng.integers(len(shapes), size=2)]

    def program(x, z, y):
        own, pool = np.random.default_rng(seed), [x, y]
        for _ in range(7):
            a, b = pool[-own.integers(1, 3)], pool[own.integers(len(pool))]
            made = own.choice(MOVES)(own, a, b, z)
            pool.append(made if made.size < 4000 else np.mean(made, 0))
        return pool[-1], pool[-2], pool[4]

    return program, arrays[0], rng.integers(9, size=rng.choice(LENGTHS[1:7])), arrays[1]


@pytest.mark.parametrize("seed", range(54))
def test_random_program(seed):
    lanes = (2, 4, 8)[seed // len(LENGTHS) % 3]
    check(*random_program(seed), lanes=(lanes,) if seed % 4 else (8, lanes))


@pytest.mark.parametrize("lanes", [2, 4, 8])
@pytest.mark.parametrize("n", LENGTHS)
def test_regression_at_each_length_and_width(n, lanes):
    rng = np.random.default_rng(n)
    design, group = rng.normal(size=(n, 3)), rng.integers(6, size=n)

    def program(beta, alpha, e):
        eta = design @ beta + alpha[group] + e
        return eta, np.sum(eta * eta), np.diff(e), np.concatenate([e[::-1], alpha]), np.cumsum(e)

    check(program, rng.normal(size=3), rng.normal(size=6), rng.normal(size=n), lanes=(lanes,))


@pytest.mark.parametrize("shape", [(1, 1), (7, 2, 2), (4, 4), (5, 5), (2, 3, 6, 6), (5, 17, 17), (40, 40)])
def test_linear_algebra(shape):
    rng = np.random.default_rng(2)

    def program(x, b):
        a = x @ x.mT / shape[-1] + np.eye(shape[-1])
        lower = np.linalg.cholesky(a)
        solved = (
            solve_triangular(lower, b),
            solve_triangular(lower, b[:, :1], True),
            np.linalg.solve(x + 3 * a, b),
        )
        return lower, *solved, *np.linalg.slogdet(x)

    check(
        program,
        rng.normal(size=shape),
        rng.normal(size=(shape[-1], 2)),
        lanes=(8,) if shape[0] == 4 else (4,),
    )


@pytest.mark.parametrize("lanes", [2, 4, 8])
@pytest.mark.parametrize("n", LENGTHS[1:])
def test_linear_recurrences_in_both_directions(n, lanes):
    def program(slopes, offsets, rate):
        def step(x, row):
            following = row[0] * (x - rate) + row[1]
            return following, x * following

        rows = np.stack([slopes, offsets], 1)
        if holds_node(rows):
            last, outs = scan(step, rate, rows, reverse=True)
        else:
            last, outs = loop(step, rate, rows[::-1])
            outs = outs[::-1]
        smoothed = loop(lambda level, y: (level + rate * (y - level), level), 0.0, offsets)[1]
        return last, outs, smoothed, *loop(step, rate, rows)

    check(program, *np.random.default_rng(n).normal(size=(2, n)), 0.7, lanes=(lanes,))


@pytest.mark.parametrize("shape", [(3, 2, 2), (6, 5, 3), (5, 7, 9)])
def test_nested_scans(shape):
    def program(x, rate):
        def outer(level, block):
            last, outs = loop(
                lambda c, row: (np.tanh(rate * c + row[::-1]), c[[0, 0, 1]].sum()), level, block
            )
            return 0.5 * last + np.mean(outs), outs

        return loop(outer, x[0, 0], x)

    check(program, np.random.default_rng(3).normal(size=shape), 0.7, lanes=(2, 8))


@pytest.mark.parametrize("lanes", [2, 4, 8])
@pytest.mark.parametrize("groups", [1, 3, 4, 5, 12])
def test_rows_in_runs_of_one_group(groups, lanes):
    rng = np.random.default_rng(groups)
    group = np.sort(rng.integers(groups, size=131))
    other = rng.integers(6, size=131)

    def program(table):
        return np.sin(table[group, 0]) * table[group].sum(1) + table[group, other], table[:, :2][group[3:]]

    check(program, rng.normal(size=(groups, 6)), lanes=(lanes,))


@pytest.mark.parametrize("n", [1, 2, 3, 4])
def test_systems_that_need_pivoting(n):
    orders = np.array(list(itertools.permutations(np.eye(n))))
    matrices = orders + 1e-14 * np.random.default_rng(n).normal(size=orders.shape)
    check(lambda a: (np.linalg.inv(a), *np.linalg.slogdet(a)), np.concatenate([matrices, -2 * orders]))
    check(np.linalg.slogdet, np.zeros((n, n)), smooth=False)


def test_a_sum_over_change_points():
    before = np.arange(17) < np.arange(9)[:, None]

    def program(rates):
        rate = np.where(before, np.exp(rates[0]), np.exp(rates[1]))
        return logsumexp(np.sum(np.arange(17) * np.log(rate) - rate, 1))

    check(program, [0.3, 1.2], lanes=(2, 8))


@pytest.mark.parametrize("lanes", [2, 4, 8])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("n", "even"), [(5, True), (7, False), (8, False), (9, True), (17, False)])
def test_a_prefix_scan_is_finite_wherever_the_plain_loop_is(n, even, reverse, lanes):
    inputs = variable(() if even else (n,)), variable((n,)), variable()
    history, rng = linear_recurrence(*inputs, reverse), np.random.default_rng(n)
    program = build([[x] for x in inputs], [[history]], lanes=lanes)
    for odd, share in itertools.product([0, -1e45, 1e200, 1e-200, np.inf, np.nan], [0.2, 1]):
        slopes = odd if even else np.where(rng.random(n) < share, odd, rng.normal(size=n))
        offsets = rng.choice([0, 0, 0, 0, 0, 0, 1, -2, odd], n)
        values = slopes, offsets, rng.choice([0, 1e-300])
        (found,) = run_fenced(program, values, [history.shape])
        (expected,) = evaluate([history], dict(zip(inputs, values, strict=True)))
        np.testing.assert_allclose(*(np.where(np.isfinite(x), x, np.nan) for x in (found, expected)), 1e-9)
