"""A generator whose long runs of normals come from vector code, several times faster than NumPy's."""

import functools
import math
from typing import Any

import numpy as np

from fermiac.compiler import Program, build
from fermiac.graph import variable

_PAIRS = 1 << 13  # made by one call
_WORTH_IT = 1 << 16
_TERMS = 11  # of the series for sine and cosine, which then meet rounding error up to a right angle


class Noise(np.random.Generator):
    def standard_normal(self, size: Any = None, *args: Any, **options: Any) -> Any:
        if size is None or args or options or (count := int(np.prod(size))) < _WORTH_IT:
            return super().standard_normal(size, *args, **options)
        rows, uniforms = np.empty((-(-count // (2 * _PAIRS)), 2 * _PAIRS)), np.empty(2 * _PAIRS)
        for row in rows:
            _box_muller()(self.random(out=uniforms), row)
        return rows.ravel()[:count].reshape(size)


@functools.cache
def _box_muller() -> Program:
    """The direction is twice an angle within a right angle of 0, where short series suffice."""
    u, v = variable((_PAIRS,)), variable((_PAIRS,))
    radius, half = np.sqrt(-2 * np.log(1 - u)), np.pi * (v - 0.5)
    sine: Any = 0
    cosine: Any = 0
    for k in reversed(range(_TERMS)):
        sine = 1 / math.factorial(2 * k + 1) - sine * half**2
        cosine = 1 / math.factorial(2 * k) - cosine * half**2
    sine = sine * half
    return build([[u, v]], [[radius * (cosine**2 - sine**2), 2 * radius * sine * cosine]])
