from contextlib import ExitStack

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from fermiac.compiler import row_program
from fermiac.compiler.evaluator import Workload, evaluate_draws, in_blocks
from fermiac.graph import variable
from fermiac.runtime.blas import one_thread_for


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_blocks_that_end_during_a_run_leave_its_limit_on_blas():
    product, run = variable((300, 300)) @ variable((300, 300)), ExitStack()

    def work(rows):
        if not rows.start:
            run.enter_context(one_thread_for(100))
        return [np.arange(rows.start, rows.stop)]

    with threadpool_limits(2):
        before = blas_threads()
        with run:
            assert list(in_blocks(work, 20, Workload.of([product]), 2)[0]) == list(range(20))
            assert blas_threads() <= {1}
        assert blas_threads() == before


@pytest.mark.parametrize(
    ("count", "steps", "size", "compiles"), [(10, 1, 50, False), (5000, 1, 500, True), (5000, 200, 1, False)]
)
def test_only_much_work_on_few_nodes_is_compiled(count, steps, size, compiles, monkeypatch):
    def iterate(x, rate):
        for _ in range(steps):
            x = np.sin(rate * x + 1)
        return x

    built, build = [], row_program.build
    monkeypatch.setattr(row_program, "build", lambda *graph: built.append(graph) or build(*graph))
    x, rate, draws = variable((size,)), variable(), np.random.default_rng(0).normal(size=(count, size))
    one, three = (evaluate_draws([iterate(x, rate)], {x: draws}, {rate: 0.5}, count, n)[0] for n in (1, 3))
    np.testing.assert_allclose(one, iterate(draws, 0.5), atol=1e-14)
    assert (one == three).all() and bool(built) == compiles
