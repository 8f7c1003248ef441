"""NumPy's interpolation, polynomials and quadrature, on nodes."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.graph.conversion import as_node, asarray, moveaxis
from fermiac.graph.node import Array, ArrayLike, Node
from fermiac.graph.ops.elementwise import where


def _interp(x: ArrayLike, xp: ArrayLike, fp: ArrayLike, left: Any = None, right: Any = None) -> Array:
    x, xp, fp = asarray(x), asarray(xp), as_node(fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not len(xp):
        raise ModelError(
            f"np.interp needs vectors xp and fp of one length, not shapes {xp.shape} and {fp.shape}"
        )
    if not isinstance(xp, Node) and not (np.diff(xp) >= 0).all():
        raise ModelError("np.interp needs xp in increasing order: sort xp, and fp with it")
    i = np.searchsorted(xp[1:-1], x, "right")
    j, xp = i + int(len(xp) > 1), as_node(xp)
    inside = fp[i] + (x - xp[i]) / (xp[j] - xp[i]) * (fp[j] - fp[i])
    above = fp[-1] if right is None else where(x > xp[-1], right, fp[-1])
    return where(x < xp[0], fp[0] if left is None else left, where(x >= xp[-1], above, inside))


def _polyval(p: ArrayLike, x: ArrayLike) -> Array:
    """Horner's rule."""
    at = as_node(x)
    return reduce(lambda total, coefficient: total * at + coefficient, as_node(p), np.zeros(at.shape))


def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    heights = moveaxis(asarray(y), axis, -1)
    if x is not None:
        dx = np.diff(x if (x := asarray(x)).ndim == 1 else np.moveaxis(x, axis, -1))
    elif np.ndim(dx):
        raise ModelError("np.trapezoid takes one number for dx: pass uneven points as x")
    return 0.5 * np.sum((heights[..., 1:] + heights[..., :-1]) * dx, -1)


def _linspace(start: Any, stop: ArrayLike, num: int = 50, endpoint: bool = True) -> Any:
    return np.multiply.outer(np.linspace(0, 1, num, endpoint), as_node(stop) - start) + start


CALLS: dict[str, Callable[..., Any]] = {
    "interp": _interp,
    "polyval": _polyval,
    "trapezoid": _trapezoid,
    "linspace": _linspace,
}
