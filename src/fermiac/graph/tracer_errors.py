"""Errors for code that asks a latent for its value."""

import sys
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from itertools import takewhile
from typing import Any, NoReturn

import numpy as np

from fermiac.errors import TraceError

#: Collects each time that code asked a node for its value, even if it then caught the error.
REFUSALS: ContextVar[list[str]] = ContextVar("refusals")
#: Whether NumPy may hold the elements of a node in an array of objects.
OBJECT_ARRAYS = ContextVar("object_arrays", default=False)


def refusal(message: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **options: Any) -> NoReturn:
        REFUSALS.get([]).append(message)
        raise TraceError(message)

    return refuse


#: What to write in place of a call that wants a plain array, by the start of that call's full name.
_FOR_PLAIN_CALLS = {
    "numpy._core.numeric.full": "np.broadcast_to(a, shape) for np.full(shape, a)",
    "numpy.lib._index_tricks_impl.__getitem__": "np.hstack for np.r_, and np.column_stack for np.c_",
    "scipy.sparse": "sparse matrices of data, as in W @ x and tau * (D - alpha * W), or else .toarray()",
    "scipy.special._logsumexp": "fm.math for logsumexp and softmax",
    "scipy.stats": "Fermiac's distributions for scipy.stats",
    "scipy": "fm.math for expm, solve_triangular, cho_solve, block_diag, cdist and solve_discrete_lyapunov; "
    "np.linalg for cholesky, solve, inv, det and eigh; or else fm.external",
    "pandas": "a name of its own, as pandas cannot hold latents, and df.to_numpy() @ beta for df @ beta",
    "": "np.stack([a, b]) for `out[i] = a` and for a list, as in np.array([a, b]) or np.exp([a, b]); "
    "X @ beta for X.dot(beta); and fm.math.take(data, z) for data[z]",
}
_SPARSE_OPERATORS = ".__matmul__", ".__mul__", ".__truediv__"


def refuse_array(node: Any, dtype: Any = None, **options: Any) -> Any:
    """A node's `__array__`, with advice for the call into a library that reached it.

    An operator of a sparse matrix gets an array of one object, by which it knows to give way to the node's.
    """
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    names = (f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}" for frame in frames)
    calls = [*takewhile(lambda name: name.startswith(("numpy.", "scipy.", "pandas.")), names), ""]
    if calls[0].startswith("scipy.sparse.") and calls[-2].endswith(_SPARSE_OPERATORS):
        return np.empty((), object)
    if OBJECT_ARRAYS.get() and dtype is None:
        return np.fromiter((node[i] for i in np.ndindex(node.shape)), object).reshape(node.shape)
    way = next(way for start, way in _FOR_PLAIN_CALLS.items() if any(c.startswith(start) for c in calls))
    refusal(f"a latent has no value yet, so it cannot become a plain array: use {way}")()
