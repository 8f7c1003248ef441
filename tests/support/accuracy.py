"""Run a function of arrays through NumPy or through compiled code, and compare it with mpmath."""

import mpmath
import numpy as np
from support.compiled import compile_function

from fermiac.graph import evaluate, gradient, variable

EPS = np.finfo(float).eps
DENORMAL = 5e-324
#: The interpreter, compiled scalars, and compiled vectors of each width.
ENGINES = ["numpy", 1, 2, 4, 8]
EDGES = [0.0, DENORMAL, 1e-310, 2.3e-308, 1e-200, 0.5, 1.0, 2.0, 3.0, 1e18, 1e200, 1.7e308, np.inf, np.nan]
EDGES = np.array([*EDGES, *(-x for x in EDGES[1:])])


def run(function, args, engine, slopes=False):
    """The values of `function` at these columns, or with `slopes` its derivatives in each."""
    args = np.array(np.broadcast_arrays(*args), float)
    inputs = [variable(() if engine == 1 else args.shape[1:]) for _ in args]
    value = function(*inputs)
    outputs = gradient(value.sum(), inputs) if slopes else [value]
    if engine == "numpy":
        results = evaluate(outputs, dict(zip(inputs, args, strict=True)))
    elif engine == 1:
        results = np.transpose(list(map(compile_function(inputs, outputs), *args)))
    else:
        results = compile_function(inputs, outputs, lanes=engine)(*args)
    return np.array(results if slopes else results[0])


def exact(function, *args, digits=50):
    with mpmath.workdps(digits):
        return np.array([float(function(*map(mpmath.mpf, row))) for row in np.broadcast(*args)])


def assert_ulps(actual, expected, ulps, floor=2 * DENORMAL):
    np.testing.assert_allclose(actual, expected, rtol=ulps * EPS, atol=floor)


def spread(low, high, count=200, signs=(1,)):
    """Sizes spread evenly in the log, with each of the signs."""
    sizes = np.exp(np.random.default_rng(1).uniform(np.log(low), np.log(high), count))
    return np.concatenate([sign * sizes for sign in signs])
