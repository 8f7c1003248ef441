"""Finds the version of a NumPy call for nodes, or says what to write in its place."""

import inspect
from typing import Any

import numpy as np

from fermiac.errors import TraceError
from fermiac.graph.node import FUNCTIONS
from fermiac.graph.ops import special

#: The way out, for the calls that it serves.
_INSTEAD = {
    "np.linalg.cholesky": "eig eigh eigvals eigvalsh svd qr",
    "scipy.special.ndtri": "erfinv",
    "scipy.special.gammaln": "binom poch",
    "scipy.special.exprel, as log(x) * exprel(power * log(x))": "boxcox",
    "np.linalg.solve": "pinv lstsq",
    "np.convolve": "correlate fft rfft",
    "np.searchsorted": "digitize",
    "np.bincount with weights": "add.at add.reduceat",
    "np.where": "nan_to_num piecewise choose copysign fill_diagonal put place copyto nonzero",
    "np.maximum": "fmax",
    "np.minimum": "fmin",
    "np.diff": "gradient ediff1d",
    "np.broadcast_arrays": "meshgrid",
    "np.power.outer": "vander",
    "np.mean, and then `@`": "cov corrcoef",
    "np.stack of a list": "apply_along_axis",
}


def dispatch(name: str, args: Any, options: dict[str, Any]) -> Any:
    function = FUNCTIONS.get(name)
    if function is None:
        raise TraceError(f"{name} cannot be applied to latents: the nearest that can is {_nearest(name)}")
    try:
        return function(*args, **options)
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **options)
        except TypeError as error:
            raise TraceError(f"{name} on latents: {error}; get that effect by other calls") from None
        raise


def _nearest(name: str) -> str:
    """A listed way out, or else the longest name within this one: `mean` for `nanmean`."""
    for way, names in _INSTEAD.items():
        if name in names.split():
            return way
    homes = {"scipy.special": special.UFUNCS, "np.linalg": vars(np.linalg), "np": vars(np)}
    calls = {known: f"{home}.{known}" for home in homes for known in homes[home] if known in FUNCTIONS}
    within = max((known for known in calls if known in name), key=len, default="")
    return calls.get(within, "fm.external(f, x), which calls any function of NumPy values")
