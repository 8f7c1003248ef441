"""Finds the version of a NumPy call for nodes, or says what to write in its place."""

import difflib
import inspect
from typing import Any

import numpy as np

from fermiac.errors import TraceError
from fermiac.graph import special
from fermiac.graph.node import FUNCTIONS

_INSTEAD = {
    "argsort": "np.sort",
    "argmax": "np.max, or np.where on a comparison",
    "argmin": "np.min, or np.where on a comparison",
    "quantile": "np.sort",
    "percentile": "np.sort",
    "nansum": "np.sum with np.where",
    "eig": "np.linalg.cholesky",
    "eigh": "np.linalg.cholesky",
    "svd": "np.linalg.cholesky",
    "pinv": "np.linalg.solve",
    "lstsq": "np.linalg.solve",
    "correlate": "np.convolve",
    "digitize": "np.searchsorted",
    "block": "np.concatenate",
    "add.reduce": "np.sum",
    "add.accumulate": "np.cumsum",
    "add.at": "np.bincount with weights",
    "logaddexp.reduce": "fm.math.logsumexp",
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
