"""Targets for testing samplers without models: plain functions as a `Target`."""

import ctypes
import functools
import math

import numba
import numpy as np

from fermiac.mcmc import Run, warm_up
from fermiac.target import DENSITY, Entry, Target

_POINTER = numba.types.CPointer(numba.float64)


class Toy(Target):
    """A compiled `density(point, gradient, parameters)` over one vector named x."""

    has_gradient = compiled = True

    def __init__(self, density, size, parameters=(), discrete=0):
        self.density, self.size, self.discrete = density, size, discrete
        self.settings, self.shapes = np.ones(1), {"x": (size + discrete,)}
        self.data = np.concatenate([[size, size + discrete, np.size(parameters)], np.ravel(parameters)]) * 1.0

    def entry(self, gradient):
        return Entry(_compile(self.density).address, self.data.ctypes.data, 0)

    def constrain(self, points, settings):
        return {"x": points.copy()}

    def unconstrain(self, values, points, settings):
        return np.array(values["x"], float)

    def log_jacobian(self, points, settings):
        return np.zeros(len(points))

    def support(self, name):
        return -np.inf, np.inf

    def guess(self, count, rng):
        return np.hstack([rng.normal(0, 10, (count, self.size)), rng.integers(0, 2, (count, self.discrete))])

    def explain(self, point, settings):
        return "the toy density is not finite"


class Callback(Toy):
    """The same, called as a Python function."""

    compiled = False

    def entry(self, gradient):
        self._callback = getattr(self, "_callback", None) or DENSITY(self._call)
        return Entry(ctypes.cast(self._callback, ctypes.c_void_p).value, 0, 0)

    def _call(self, data, scratch, settings, point, value, gradient):
        try:
            lp = self.density(_array(point, self.size), _array(gradient, self.size), self.data[3:])
        except BaseException as error:
            self._error = error
            return 1
        _array(value, 2)[:] = lp, 0.0
        return 0

    def raise_failure(self):
        raise self._error


def _array(address, length):
    return np.frombuffer((ctypes.c_double * length).from_address(address))


@functools.cache
def _compile(density):
    jitted = numba.njit(density, error_model="numpy")

    @numba.cfunc(numba.int64(*[_POINTER] * 6))
    def entry(data, scratch, settings, point, value, gradient):
        parameters = numba.carray(data, 3 + int(data[2]))[3:]
        value[0] = jitted(numba.carray(point, int(data[1])), numba.carray(gradient, int(data[0])), parameters)
        value[1] = 0.0
        return 0

    return entry


def _normals(x, gradient, parameters):
    total = 0.0
    for i in range(len(x)):
        z = (x[i] - parameters[i]) / parameters[len(x) + i]
        total, gradient[i] = total - z * z / 2, -z / parameters[len(x) + i]
    return total


def normals(mean, sd):
    return Toy(_normals, len(mean), [mean, sd])


def _correlated(x, gradient, precision):
    total = 0.0
    for i in range(len(x)):
        gradient[i] = 0.0
        for j in range(len(x)):
            gradient[i] -= precision[i * len(x) + j] * x[j]
        total += gradient[i] * x[i] / 2
    return total


def correlated(precision):
    return Toy(_correlated, len(precision), precision)


def _log_gammas(x, gradient, shapes):
    total = 0.0
    for i in range(len(x)):
        total, gradient[i] = total + shapes[i] * x[i] - math.exp(x[i]), shapes[i] - math.exp(x[i])
    return total


def log_gammas(*shapes):
    """The logs of Gamma variables: skewed, with one long tail and one stiff one."""
    return Toy(_log_gammas, len(shapes), shapes)


def _funnel(x, gradient, parameters):
    precision = math.exp(-x[0])
    gradient[0], gradient[1] = -x[0] / 9 - 0.5 + precision * x[1] ** 2 / 2, -precision * x[1]
    return -(x[0] ** 2) / 18 - x[0] / 2 - precision * x[1] ** 2 / 2


def funnel():
    """v ~ N(0, 3) and x ~ N(0, exp(v / 2))."""
    return Toy(_funnel, 2)


def _two_modes(x, gradient, parameters):
    log_weight, sd = parameters[0], parameters[1]
    left, right = -((x[0] + 10) ** 2) / 2, log_weight - math.log(sd) - ((x[0] - 10) / sd) ** 2 / 2
    total = np.logaddexp(left, right)
    gradient[0] = -math.exp(left - total) * (x[0] + 10) - math.exp(right - total) * (x[0] - 10) / sd**2
    return total


def two_modes(log_weight, sd=1.0):
    """N(-10, 1), and N(10, sd) with exp(log_weight) times its mass."""
    return Toy(_two_modes, 1, [log_weight, sd])


def _count_and_switch(x, gradient, parameters):
    count, switch, total = x[-2], x[-1], 0.0
    if count < 0 or not 0 <= switch <= 1:
        return -math.inf
    for i in range(len(gradient)):
        gradient[i] = switch - x[i]
        total -= gradient[i] ** 2 / 2
    return total + count * math.log(400.0) - math.lgamma(count + 1) + switch * math.log(0.3 / 0.7)


def count_and_switch(size):
    """`size` of N(switch, 1), then count ~ Poisson(400) and switch ~ Bernoulli(0.3)."""
    return Toy(_count_and_switch, size, discrete=2)


def run_chains(target, sampler, seed=0, draws=1000, inits=(), cores=1, warmup=None):
    """The run, its transition and its kept trace."""
    run = Run(target, 4, np.random.default_rng(seed), cores)
    with np.errstate(all="ignore"):
        transition = warm_up(run, sampler, inits, warmup)
    return run, transition, run.advance(transition, draws, transition.thin)
