from contextlib import ExitStack

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from fermiac.graph import variable
from fermiac.models.predictive.blocks import by_blocks
from fermiac.models.tracing.trace import Role, Site
from fermiac.runtime.blas import one_thread_for


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_blocks_that_end_during_a_run_leave_its_limit_on_blas():
    product, run = variable((300, 300)) @ variable((300, 300)), ExitStack()

    def work(rows):
        if not rows.start:
            run.enter_context(one_thread_for(100))
        return {"x": np.arange(rows.start, rows.stop)}

    with threadpool_limits(2):
        before = blas_threads()
        with run:
            assert list(by_blocks(work, 20, [Site("x", Role.TRACKED, product)])["x"]) == list(range(20))
            assert blas_threads() <= {1}
        assert blas_threads() == before
