"""SciPy's BLAS without the rest of `scipy.linalg`."""

import subprocess
import sys

SCRIPT = """
import sys
import numpy as np
import threadpoolctl
from fermiac.compiler.program import compile_function
from fermiac.graph import variable
from fermiac.native import blas

with blas.one_thread():
    assert not blas.scipy_is_loaded()
    blas.scipy_linalg("_fblas")
    assert {x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"} <= {1}
x = variable((6, 6))
assert (compile_function([x], [np.linalg.cholesky(x)])(4 * np.eye(6))[0] == 2 * np.eye(6)).all()
assert "scipy.linalg" not in sys.modules
with threadpoolctl.threadpool_limits(2), blas.one_thread():
    assert {x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"} <= {1}

import scipy.linalg.cython_lapack
assert scipy.linalg.cython_lapack.__pyx_capi__ == blas.scipy_linalg("cython_lapack").__pyx_capi__
"""


def test_lapack_is_loaded_alone_held_to_one_thread_and_can_still_be_imported():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
