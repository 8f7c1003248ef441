"""Checks a derivative that the user supplied against finite differences."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fermiac.errors import ModelError
from fermiac.graph.node import Array

_STEPS = 1e-4, 1e-6, 1e-2, 1e-8  # as shares of the argument, or of 1 where that is 0
_TOLERANCE = 0.01
_MOST_ELEMENTS = 30  # of one argument


@np.errstate(all="ignore")
def check_jacobians(
    function: Callable[..., Any], values: Sequence[Any], jacobians: Sequence[Any], names: Sequence[str]
) -> None:
    """Refuse Jacobians, shaped (*result, *argument), that no step confirms and some step refutes."""
    for position, (value, name) in enumerate(zip(values, names, strict=True)):
        for flat in range(0, np.size(value), np.size(value) // _MOST_ELEMENTS + 1):
            index: Any = np.unravel_index(flat, np.shape(value))

            def moved(by: float, position: int = position, index: Any = index) -> Array:
                copies = [np.array(x, float) for x in values]
                copies[position][index] += by
                return np.asarray(function(*(x[()] for x in copies)), float)

            given = np.asarray(jacobians[position], float)[..., *index]
            if (found := _refuted(moved, abs(np.asarray(value)[index]) or 1.0, given)) is not None:
                element = f"{name}[{', '.join(map(str, index))}]" if index else name
                raise ModelError(
                    f"grad disagrees with the function for {element}: it gives {given}, but finite "
                    f"differences give {found}, at {describe(names, values)}. Correct it, or leave grad= out"
                )


def _refuted(moved: Callable[[float], Any], scale: float, given: Any) -> Any:
    """The slope that two step lengths agree on, unless some step length gives the slope `given`."""
    refuted = None
    for step in scale * np.array(_STEPS):
        try:
            ends = np.array([moved(by * step) for by in (1, -1, 2.7, -2.7)])
        except Exception:  # the step left the function's domain
            continue
        near, far = (ends[0] - ends[1]) / (2 * step), (ends[2] - ends[3]) / (5.4 * step)
        error = np.abs(near - given).max()
        doubt = np.abs(near - far).max() + 1e-14 * np.abs(ends).max() / step
        kink = np.abs(ends[0] + ends[1] - ends[2] - ends[3]).max() / step
        if error <= _TOLERANCE * np.abs(near).max():
            return None
        if refuted is None and not error <= 20 * doubt + kink and np.isfinite(doubt):
            refuted = near
    return refuted


def describe(names: Sequence[str], values: Sequence[Any]) -> str:
    """A point as text, with all the digits that it takes to call the function there again."""
    texts = [
        np.array2string(np.asarray(x), 10**6, separator=", ", threshold=100, formatter={"float_kind": str})
        for x in values
    ]
    return ", ".join(f"{name}={text}" for name, text in zip(names, texts, strict=True))
