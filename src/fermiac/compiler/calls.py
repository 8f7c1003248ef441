"""Ways out of straight vector code: a branch that is seldom taken, and calls to scalar routines."""

import ctypes
import functools
from collections.abc import Callable
from types import ModuleType

from fermiac.compiler.ir import REAL, Value, select
from fermiac.graph.ops.special import RoutineOutput


def rarely(condition: Value, function: Callable[..., Value], otherwise: Value, *args: Value) -> Value:
    """`select(condition, function(*args), otherwise)`, where the function runs only if a lane needs it."""
    return condition.code.branch(
        condition.any(), lambda *inner: select(condition, function(*inner), otherwise), otherwise, args
    )


def routine(output: RoutineOutput, *operands: Value) -> Value:
    """One result of a routine, lane by lane. Its other results share the call."""
    code = operands[0].code
    function = code.function_pointer(output.routine.address())

    def call(*args: Value) -> Value:
        text = f"call void {function.ref}({', '.join(map(str, args))}"

        def write(depth: int) -> Value:
            out = code.allocate(output.size)
            code.effect(f"{text}, {out})", depth=depth)
            return Value(code, out.ref, out.element, 1, depth)  # so that loads stay after the call

        address = code.offset(code.once(text, args, write), output.position)
        return code.pure(f"load double, {address}", REAL, 1, address)

    return code.by_lane(call, *operands)


@functools.cache
def scipy_address(module: ModuleType, name: str) -> int:
    """The address of a function in one of SciPy's Cython interfaces."""
    capsule = module.__pyx_capi__[name]
    label = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, label(capsule)))


def scipy_special(name: str, *operands: Value) -> Value:
    """A function of `scipy.special`, lane by lane. The last argument is Cython's `skip_dispatch`."""
    from scipy.special import cython_special

    code = operands[0].code
    function = code.function_pointer(scipy_address(cython_special, name))

    def call(*args: Value) -> Value:
        return code.pure(f"call double {function.ref}({', '.join(map(str, args))}, i32 0)", REAL, 1, *args)

    return code.by_lane(call, *operands)
