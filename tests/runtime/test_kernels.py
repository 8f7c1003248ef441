import ctypes
import gc
import math
import os
import threading
import weakref
from typing import NamedTuple

import numpy as np
import pytest

from fermiac.runtime import call, jit, kernel


class Inner(NamedTuple):
    weights: np.ndarray
    shift: float


class Outer(NamedTuple):
    inner: Inner
    rows: np.ndarray
    count: int
    negate: bool


@jit(fastmath=True)
def dot(a, b):
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@jit(inline=True)
def scaled(x, by=2.0):
    return x * by


@kernel
def project(outer, out):
    out[:] = 0.0
    for i in range(outer.count):
        value = scaled(dot(outer.rows[i], outer.inner.weights)) + scaled(outer.inner.shift, by=3)
        out[i] = -value if outer.negate else value


@kernel
def last(a):
    return a[-1, -1, -1]


@kernel
def same(x):
    return x


@pytest.mark.parametrize("negate", [True, np.False_])
def test_nested_tuples_views_and_keywords(negate):
    rng = np.random.default_rng(0)
    rows, weights, out = rng.normal(size=(4, 37)), rng.normal(size=37), np.ones(4)
    rows.flags.writeable = False
    assert project(Outer(Inner(weights, 0.5), rows, 3, negate), out) is None
    expected = (2 * rows[:3] @ weights + 1.5) * (-1 if negate else 1)
    np.testing.assert_allclose(out, [*expected, 0])


@pytest.mark.parametrize("dtype", ["float64", "int64", "uint64", "int32", "uint8", "bool"])
def test_every_dtype(dtype):
    a = np.arange(24).reshape(2, 3, 4).astype(dtype)
    assert last(a) == a[-1, -1, -1]


@pytest.mark.parametrize("value", [-3, 2.5, True, 2**62, np.uint64(2**64 - 1), (1, 2.0, False)])
def test_values_come_back(value):
    assert same(value) == value


@pytest.mark.parametrize("value", [np.ones(4)[::2], np.ones(2, "float32"), np.ones(2, ">f8"), "text", [1.0]])
def test_other_arguments_are_refused(value):
    with pytest.raises(TypeError, match="a kernel takes"):
        same(value)


def test_an_array_cannot_be_returned():
    with pytest.raises(TypeError, match="returned to Python"):
        same(np.ones(2))


def test_fastmath_keeps_nan_and_infinity():
    @jit(fastmath=True)
    def classify(x, y):
        return math.isnan(x / y), math.isinf(x / y)

    assert classify(0.0, 0.0) == (True, False)
    assert classify(1.0, 0.0) == (False, True)


def test_plain_functions_are_not_reassociated_inside_fast_ones():
    @jit(inline=True)
    def absorb(x, big):
        return (x + big) - big

    @jit(fastmath=True)
    def outer(x, big):
        return absorb(x, big)

    assert outer(1.0, 1e30) == 0


def test_bind_keeps_arrays_alive_and_sees_changes():
    a = np.ones(5)
    bound, alive = dot.bind(a, a), weakref.ref(a)
    a[0] = 3
    del a
    gc.collect()
    assert alive() is not None
    assert bound() == 13


def test_call_passes_pointers_and_words():
    @ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.POINTER(ctypes.c_double))
    def callback(word, array):
        array[0] = word
        return -7

    @kernel
    def through(address, a):
        return call(address, 2**40, a[1:])

    a = np.zeros(2)
    assert through(ctypes.cast(callback, ctypes.c_void_p).value, a) == -7
    assert list(a) == [0, 2**40]


def test_scalar_address():
    @jit
    def special(a, b, out):
        out[0] = math.lgamma(a) + math.log1p(b)
        out[1] = math.erfc(a) + a**b + max(a, b)

    out = (ctypes.c_double * 2)()
    ctypes.CFUNCTYPE(None, ctypes.c_double, ctypes.c_double, ctypes.c_void_p)(special.address())(
        3.5, 0.25, out
    )
    assert list(out) == pytest.approx([math.lgamma(3.5) + math.log1p(0.25), math.erfc(3.5) + 3.5**0.25 + 3.5])


def test_the_gil_is_released():
    @kernel
    def wait(address, flags):
        flags[0] = 1
        while flags[1] == 0:
            call(address)

    flags = np.zeros(2, np.int64)
    function = ctypes.WinDLL("kernel32").SwitchToThread if os.name == "nt" else ctypes.CDLL(None).sched_yield
    pause = ctypes.cast(function, ctypes.c_void_p).value
    thread = threading.Thread(target=wait.bind(pause, flags), daemon=True)
    thread.start()
    while not flags[0]:
        pass
    flags[1] = 1
    thread.join(10)
    assert not thread.is_alive()


def test_closures_do_not_share_code():
    def adder(n):
        return kernel(lambda x: x + n)

    assert (adder(1)(1), adder(2)(1)) == (2, 3)


def test_an_exception_is_not_lost():
    @kernel
    def check(x):
        if x < 0:
            raise ValueError("negative")

    check(1)
    with pytest.raises(RuntimeError, match="check"):
        check(-1)


def test_the_runtime_is_refused():
    with pytest.raises(TypeError, match="needs Numba's runtime"):
        kernel(lambda x: math.frexp(x)[0])(3.0)
    with pytest.raises(Exception, match="NRT"):
        kernel(lambda n: np.empty(n).size)(3)


@pytest.mark.parametrize("numbers", [(1, 2, -3), (1.5, np.nan, 2.5), (np.nan, 1.0, -2.7), (2, 0.5, True)])
def test_min_max_and_int_agree_with_python(numbers):
    np.testing.assert_equal(_extremes(*numbers), _extremes.function(*numbers))


@kernel
def _extremes(a, b, c):
    return min(a, b), max(a, b), min(a, b, c), max(a, b, c), int(c)
