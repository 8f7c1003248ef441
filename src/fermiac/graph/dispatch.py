"""Finds the version of a NumPy call for nodes, or says what to write in its place."""

import difflib
import inspect
from typing import Any

import numpy as np

from fermiac.errors import TraceError
from fermiac.graph import special
from fermiac.graph.node import FUNCTIONS

_INSTEAD = {
    "sort": "fm.Ordered for a latent that increases",
    "argmax": "np.max, or np.where on a comparison",
    "argmin": "np.min, or np.where on a comparison",
    "median": "np.mean",
    "nansum": "np.sum with np.where",
    "einsum": "`@`, or `*` with np.sum",
    "tensordot": "`@`, or `*` with np.sum",
    "eig": "np.linalg.cholesky",
    "eigh": "np.linalg.cholesky",
    "svd": "np.linalg.cholesky",
    "pinv": "np.linalg.solve",
    "lstsq": "np.linalg.solve",
    "convolve": "a sum of slices, or fm.scan",
    "add.reduce": "np.sum",
    "add.accumulate": "np.cumsum",
    "add.at": "`@` with a matrix of zeros and ones",
    "bincount": "`@` with a matrix of zeros and ones",
    "logaddexp.reduce": "fm.math.logsumexp",
    "interp": "np.where or np.clip",
}


def dispatch(name: str, args: Any, options: dict[str, Any]) -> Any:
    function = FUNCTIONS.get(name)
    if function is None:
        nearest = _INSTEAD.get(name) or _nearest(name)
        raise TraceError(f"{name} cannot be applied to latents: the nearest that can is {nearest}")
    try:
        return function(*args, **options)
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **options)
        except TypeError as error:
            raise TraceError(f"{name} on latents: {error}; leave out what it does not take") from None
        raise


def _nearest(name: str) -> str:
    public = {f"np.{known}": known for known in FUNCTIONS if hasattr(np, known.split(".")[0])}
    public |= {f"np.linalg.{known}": known for known in FUNCTIONS if hasattr(np.linalg, known)}
    public |= {f"scipy.special.{known}": known for known in special.UFUNCS}
    return max(public, key=lambda call: difflib.SequenceMatcher(None, name, public[call]).ratio())
