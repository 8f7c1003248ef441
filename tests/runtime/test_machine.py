import ctypes
import gc
import math
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fermiac.runtime import machine

VECTOR = f"<{machine.LANES} x double>"
DOUBLE = f"""define void @twice(ptr %p) {{
  %x = load {VECTOR}, ptr %p, align 8
  %y = fadd {VECTOR} %x, %x
  store {VECTOR} %y, ptr %p, align 8
  ret void
}}"""


def calling(name, constant=0.0):
    return f"""declare double @{name}(double)
    define double @f(double %x) {{
      %y = call double @{name}(double %x)
      %z = fadd double %y, {constant}
      ret double %z
    }}"""


def evaluate(ir, x):
    library = machine.load(machine.assemble(ir))
    return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(library.address("f"))(x)


@pytest.mark.parametrize("level", range(4))
def test_vectors_of_the_host_width(level):
    obj = machine.assemble(DOUBLE, level=level)
    library, x = machine.load(obj), np.arange(machine.LANES, dtype=float)
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(library.address("twice"))(x.ctypes.data)
    assert list(x) == list(range(0, 2 * machine.LANES, 2))
    if machine.LANES == 8:
        assert bytes.fromhex("62f1fd4858") in obj  # vaddpd on zmm registers


@pytest.mark.parametrize(("name", "twin"), [("erfc", math.erfc), ("llvm.sin.f64", math.sin)])
def test_libm_resolves(name, twin):
    assert evaluate(calling(name), 0.3) == pytest.approx(twin(0.3))


def test_missing_symbols_are_errors_and_not_aborts():
    with pytest.raises(RuntimeError, match="no_such_function"):
        machine.assemble(calling("no_such_function"))
    with pytest.raises(KeyError, match="thrice"):
        machine.load(machine.assemble(DOUBLE)).address("thrice")


def test_threads_get_their_own_code():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda i: evaluate(calling("exp", float(i)), 0), range(40))) == [*range(1, 41)]


def test_the_engine_goes_with_its_library():
    engine = weakref.ref(machine.load(machine.assemble(DOUBLE))._engine)
    gc.collect()
    assert engine() is None
