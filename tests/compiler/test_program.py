"""Caches, code size, deep graphs and threads."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.compiled import compile_function

import fermiac as fm
from fermiac.compiler import build, program
from fermiac.errors import TraceError
from fermiac.graph import evaluate, gradient, node, scan, variable
from fermiac.math import softplus


@pytest.fixture
def texts(monkeypatch):
    """The IR of each plan that is made."""
    seen, assemble = [], program.machine_code
    monkeypatch.setattr(
        program, "machine_code", lambda text, level: seen.append(text) or assemble(text, level)
    )
    program._compile.cache_clear()
    return seen


def value_and_gradient(objective, x, at):
    value, slope = np.empty(1), np.empty(x.shape)
    build([[x]], [[objective]], objective, [x])(at, value, slope)
    return value[0], slope


def assert_compiles(objective, x, at):
    expected = evaluate([objective, *gradient(objective, [x])], {x: at})
    for found, right in zip(value_and_gradient(objective, x, at), expected, strict=True):
        assert_allclose(found, right, 1e-9, 1e-11)


def regression(rows, groups=11, columns=6):
    rng, x = np.random.default_rng(rows), variable((columns + groups,))
    eta = rng.normal(size=(rows, columns)) @ x[:columns] + x[columns:][rng.integers(groups, size=rows)]
    return (
        np.sum(rng.integers(2, size=rows) * eta - softplus(eta)) * rng.normal(),
        x,
        rng.normal(size=x.shape),
    )


def series(steps):
    x, y = variable((2,)), np.random.default_rng(steps).normal(size=steps)
    _, variance = scan(lambda v, e: (0.1 + x[0] * e * e + x[1] * v, v), 1.0, y)
    return np.sum(np.log(variance) + y * y / variance), x, np.array([0.2, 0.5])


@pytest.mark.parametrize("model", [regression, series])
def test_data_of_another_length_reuses_the_machine_code(model):
    assert_compiles(*model(100))
    misses = program.machine_code.cache_info().misses
    for length in 100, 101, 128, 1003:
        assert_compiles(*model(length))
    assert program.machine_code.cache_info().misses == misses


def test_the_same_shapes_reuse_the_plan_but_not_the_data(texts):
    for scale in 3.0, 7.5:
        x = variable((9,))
        assert value_and_gradient(np.sum(x * np.full(9, scale)) + scale, x, np.ones(9))[0] == 10 * scale
    assert len(texts) == 1


@pytest.mark.parametrize(
    ("rows", "lanes", "loops"), [(777, 8, 1), (777, 4, 3), (200_000, 8, 1), (200_000, 4, 1)]
)
def test_value_and_gradient_of_a_regression_share_one_loop_over_the_rows(monkeypatch, rows, lanes, loops):
    """In AVX2, a short softplus and its argument have loops of their own."""
    monkeypatch.setattr(program.machine, "LANES", lanes)
    lengths, loop = [], program.Code.loop

    def counted(code, length, lanes=1):
        lengths.extend(number for (_, number), value in code._integers.items() if value is length)
        return loop(code, length, lanes)

    monkeypatch.setattr(program.Code, "loop", counted)
    program._compile.cache_clear()
    assert_compiles(*regression(rows))
    assert lengths.count(rows) == loops


def scalar_chain(x):
    level, levels = x[0], []
    for t in range(len(x)):
        level = 0.9 * level + x[t]
        levels.append(level)
    return np.sum(np.stack(levels) ** 2)


def vector_chain(x):
    y = x[:9]
    for _ in range(len(x)):
        y = 0.5 * y[::-1] * 0.5 + x[:9] if _ % 100 < 50 else 0.5 * y + x[:9]
    return np.sum(y * y)


def turning_chain(x):
    y = x[:25].reshape(5, 5)
    for _ in range(len(x)):
        y = y.T[::-1]
    return np.sum(y * y)


@pytest.mark.parametrize(
    ("chain", "steps"), [(scalar_chain, 3000), (vector_chain, 1000), (turning_chain, 600)]
)
def test_a_long_python_loop(chain, steps):
    x = variable((steps,))
    objective = chain(x)
    assert_compiles(objective, x, np.random.default_rng(0).normal(size=steps))
    first = weakref.ref(x)
    del objective, x
    gc.collect()
    assert first() is None


def test_a_graph_too_large_is_refused(monkeypatch):
    monkeypatch.setattr(node, "MAX_NODES", 100)
    x = variable((200,))
    with pytest.raises(TraceError, match=r"more than the 100 .*fm\.scan"):
        build([[x]], [[scalar_chain(x)]])


def test_a_model_too_large_is_stopped_while_it_is_traced(monkeypatch):
    monkeypatch.setattr(node, "MAX_NODES", 100)
    steps = iter(range(1000))

    @fm.model
    def long():
        x = fm.latent("x", fm.Normal())
        for _ in steps:
            x = np.sin(x)

    with pytest.raises(fm.ModelError, match=r"fm\.scan"):
        fm.sample(long())
    assert next(steps) <= 102


def test_division_by_a_whole_latent_is_exact():
    period, days = variable((), "int"), 49.0 * np.arange(9)
    assert (compile_function([period], [days // period])(49)[0] == np.arange(9)).all()


def test_wrong_buffers_are_refused():
    x = variable((9,))
    double = build([[x]], [[2 * x]])
    for wrong in np.zeros(8), np.zeros(18)[::2], np.zeros(9, np.float32):
        with pytest.raises(ValueError, match=r"sizes \[9, 9\]"):
            double(np.zeros(9), wrong)


def test_threads_trace_compile_and_share_programs():
    shared = variable((33,))
    total = compile_function([shared], [np.cumsum(shared)[-1]])

    def work(i):
        assert_compiles(*regression(40 + i % 5, columns=2 + i % 3))
        return [total(np.full(33, i))[0] for _ in range(20)]

    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(work, range(16))), 33 * np.arange(16)[:, None] * np.ones(20))


def test_caches_are_bounded_and_keep_no_graph_or_data():
    def compile_distinct(number):
        y = x = variable()
        for bit in f"{number:b}":
            y = y + x if bit == "1" else y * x
        return build([[x]], [[y]])

    values = np.arange(9.0)
    values.flags.writeable = False
    x = variable((9,))
    kept, first = build([[x]], [[x * values]]), weakref.ref(compile_distinct(999)._compiled.library)
    held = weakref.ref(values)
    del values
    gc.collect()
    assert held() is None
    nodes = len(node._interned)
    for number in range(1, program._compile.cache_info().maxsize + 2):
        compile_distinct(number)
    gc.collect()
    assert first() is None
    assert len(node._interned) <= nodes
    kept(np.ones(9), result := np.empty(9))
    assert_allclose(result, np.arange(9))
