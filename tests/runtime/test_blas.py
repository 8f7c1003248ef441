"""SciPy's BLAS without the rest of `scipy.linalg`."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info, threadpool_limits

from fermiac.runtime import blas

SCRIPT = """
import sys
import numpy as np
import threadpoolctl
from fermiac.compiler import build
from fermiac.graph import variable
from fermiac.runtime import blas

with blas.one_thread():
    assert not blas.scipy_is_loaded()
    blas.scipy_linalg("_fblas")
    assert {x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"} <= {1}
x, factor = variable((6, 6)), np.empty((6, 6))
build([[x]], [[np.linalg.cholesky(x)]])(4 * np.eye(6), factor)
assert (factor == 2 * np.eye(6)).all()
assert "scipy.linalg" not in sys.modules
with threadpoolctl.threadpool_limits(2), blas.one_thread():
    assert {x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"} <= {1}

import scipy.linalg.cython_lapack
assert scipy.linalg.cython_lapack.__pyx_capi__ == blas.scipy_linalg("cython_lapack").__pyx_capi__
"""


def test_lapack_is_loaded_alone_held_to_one_thread_and_can_still_be_imported():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)


THREADS = """
from concurrent.futures import ThreadPoolExecutor
import scipy
import threadpoolctl
from fermiac.runtime import blas

with blas.one_thread(), ThreadPoolExecutor(8) as pool:
    assert len(set(pool.map(blas.scipy_linalg, ["cython_lapack"] * 8))) == 1
    assert {x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"} <= {1}
"""


def test_threads_load_lapack_once_and_a_limit_in_force_covers_it():
    subprocess.run([sys.executable, "-c", THREADS], check=True)


def test_the_limit_is_lifted_by_whichever_thread_leaves_last():
    def counts():
        return {x["num_threads"] for x in threadpool_info() if x["user_api"] == "blas"}

    with threadpool_limits(2), ThreadPoolExecutor(1) as other:
        before, first, second = counts(), blas.one_thread(), blas.one_thread()
        with first:
            other.submit(second.__enter__).result()
        assert counts() <= {1}
        other.submit(second.__exit__, None, None, None).result()
        assert counts() == before
