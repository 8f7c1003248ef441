"""The host processor: LLVM IR to object code, and object code to addresses."""

import ctypes
import functools
import sys
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from fermiac.runtime import versions

versions.check("llvmlite", llvmlite.__version__)
llvm.initialize_native_target()
llvm.initialize_native_asmprinter()
if sys.platform == "linux":
    llvm.load_library_permanently("libm.so.6")
elif sys.platform == "win32":
    # Numba binds these to the universal C runtime. Without Numba, LLVM would find msvcrt's, with other bits.
    for _name in "exp", "log", "log10", "pow", "sin", "cos", "tan", "sinh", "cosh", "tanh", "atan", "atan2":
        llvm.add_symbol(_name, ctypes.cast(ctypes.CDLL("ucrtbase")[_name], ctypes.c_void_p).value)

_HOST = llvm.get_host_cpu_features()

PROCESSOR: str = llvm.get_host_cpu_name()
FEATURES: frozenset[str] = frozenset(name for name, present in _HOST.items() if present)
#: The float64 lanes of the widest vector.
LANES: int = 8 if "avx512f" in FEATURES else 4 if "avx2" in FEATURES else 2


def _new_target_machine(level: int) -> Any:
    target = llvm.Target.from_triple(llvm.get_process_triple())
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(PROCESSOR, _HOST.flatten(), level, relocation, jit=True)


#: Shared between threads, since llvmlite holds one lock around every call into LLVM.
target_machine = functools.cache(_new_target_machine)


def imports(module: Any) -> list[str]:
    """The symbols that a parsed module needs from outside."""
    symbols = (*module.functions, *module.global_variables)
    return [s.name for s in symbols if s.is_declaration and not s.name.startswith("llvm.")]


def assemble(ir: str, *, level: int = 2) -> bytes:
    """A host object file from textual IR, at a code generation level of 0 to 3, with no IR passes."""
    machine = target_machine(level)
    # A context keeps every type and constant that it has seen, so each module gets its own.
    with llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
        module.triple = machine.triple
        module.data_layout = str(machine.target_data)
        # LLVM ends the process on invalid IR and on a symbol that it cannot find.
        module.verify()
        if missing := [name for name in imports(module) if not _in_process(name)]:
            raise RuntimeError(f"the code needs symbols that this process lacks: {', '.join(missing)}")
        return bytes(machine.emit_object(module))


def _in_process(name: str) -> bool:
    _open_process()
    return bool(llvm.address_of_symbol(name))


@functools.cache
def _open_process() -> None:
    """LLVM searches the symbols of the process only once an engine has been made."""
    _new_engine().close()


def _new_engine() -> Any:
    # The engine owns its module and its target machine.
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_target_machine(0))


class Library:
    """Loaded machine code. Its addresses are valid until it is collected."""

    def __init__(self, obj: bytes) -> None:
        self._obj = obj  # LLVM reads it in place
        self._engine = _new_engine()
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(obj))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        """The address of an exported function."""
        if address := self._engine.get_function_address(name):
            return int(address)
        raise KeyError(f"the library exports no function {name!r}")


def load(obj: bytes) -> Library:
    """Link an object file from `assemble` against libm and the C library."""
    return Library(obj)
