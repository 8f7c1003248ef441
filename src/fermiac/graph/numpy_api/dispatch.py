"""Finds the version of a NumPy call for nodes, or says what to write in its place."""

import inspect
from typing import Any

from fermiac.errors import TraceError
from fermiac.graph.node import FUNCTIONS

#: Calls that can be written with others.
_INSTEAD = {
    "np.linalg.eigh, if the matrix is symmetric": "eig eigvals",
    "np.exp of scipy.special.gammaln": "binom",
    "np.linalg.solve(A.T @ A, A.T @ b), if the columns of A are independent": "pinv lstsq",
    "np.searchsorted": "digitize",
    "np.bincount with weights": "add.at add.reduceat",
    "np.where": "nan_to_num piecewise choose copysign fill_diagonal put place copyto",
    "np.maximum, if there is no NaN": "fmax",
    "np.minimum, if there is no NaN": "fmin",
    "np.diff": "ediff1d",
    "np.broadcast_arrays": "meshgrid",
    "np.power.outer": "vander",
    "np.mean, and then `@`": "cov corrcoef",
    "np.stack of a list": "apply_along_axis",
}


def dispatch(name: str, args: Any, options: dict[str, Any]) -> Any:
    function = FUNCTIONS.get(name)
    if function is None:
        raise TraceError(f"{name} cannot be applied to latents: use {_way_out(name)}")
    try:
        return function(*args, **options)
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **options)
        except TypeError as error:
            raise TraceError(f"{name} on latents: {error}; get that effect by other calls") from None
        raise


def _way_out(name: str) -> str:
    for way, names in _INSTEAD.items():
        if name in names.split():
            return way
    if name.startswith("nan") and name[3:] in FUNCTIONS:
        return f"np.{name[3:]} of the elements that are not NaN"
    return "fm.external(f, x), which calls any function of NumPy values"
