"""Python functions that run as machine code.

Numba compiles each one ahead of time, and is not imported by a process that finds it in the cache. Without
Numba's runtime, jitted code cannot allocate: views, slices and `a[:] = 0.0` work, but `np.empty`, `a + b` on
arrays and `a[:] = b` do not. Nothing checks bounds or the read-only flag, and division follows NumPy's rules.
"""

import ctypes
import functools
import struct
import threading
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, overload

from fermiac.runtime import arguments, cache, machine, versions
from fermiac.runtime.arguments import Kind

P = ParamSpec("P")
R = TypeVar("R")

#: failed = entry(argument words, result words)
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_void_p)


class _Entry:
    """A function's machine code for one signature."""

    def __init__(self, name: str, kind: Kind, compiled: bytes) -> None:
        result, obj = compiled.split(b"\n", 1)
        self._name = name
        self._library = machine.load(obj)
        self.address = self._library.address("entry")
        self._function = _ENTRY(self.address)
        self._is_tuple = result.startswith(b"(")
        self._result = struct.Struct("=" + "".join(map(arguments.layout, result.decode().strip("()"))))
        self._buffer = ctypes.c_char * self._result.size
        self.pack = struct.Struct("=" + arguments.layout(kind)).pack

    def run(self, words: bytes, keep_alive: object) -> Any:
        buffer = self._buffer()
        if self._function(words, buffer):
            raise RuntimeError(f"the kernel {self._name} raised an exception")
        result = self._result.unpack(buffer)
        return result if self._is_tuple else result[0] if result else None


class Jitted(Generic[P, R]):
    """A function that is compiled on first use, once for each signature.

    From Python it takes numbers, C-contiguous arrays and nested (named) tuples of them, by position. It
    returns None, a number or a flat tuple of numbers, and runs without the GIL.
    """

    def __init__(self, function: Callable[P, R], inline: bool, fastmath: bool) -> None:
        self.function, self.inline, self.fastmath = function, inline, fastmath
        self.__doc__ = function.__doc__
        # Hashed on import, so that a later edit cannot file the old code under the new source.
        self._source = cache.source_digest(function.__code__.co_filename)
        self._entries: dict[Kind, _Entry] = {}
        self._scalar_library: machine.Library | None = None
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        code, closure = self.function.__code__, self.function.__closure__ or ()
        place = f"{self.function.__module__}.{code.co_qualname}:{code.co_firstlineno}"
        # The hash puts a function into the key of any other that holds it in a closure.
        source = (self._source or b"").hex()
        return f"<jitted {place} {source} {[cell.cell_contents for cell in closure]}>"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.bind(*args, **kwargs)()

    def bind(self, *args: P.args, **kwargs: P.kwargs) -> Callable[[], R]:
        """The call with these arguments, marshalled once. It keeps the arrays alive."""
        if kwargs:
            raise TypeError(f"{self.function.__name__} takes its arguments by position")
        words: list[Any] = []
        kind = arguments.flatten(args, words)
        entry = self._entries.get(kind) or self._load(kind)
        return functools.partial(entry.run, entry.pack(*words), args)

    def address(self) -> int:
        """The C address of the function as `void f(double, ..., double *out)`, with results in `out[i]`."""
        with self._lock:
            if self._scalar_library is None:
                obj = self._compiled("scalar", lambda: _aot().compile_scalar(self))
                self._scalar_library = machine.load(obj)
        return self._scalar_library.address("entry")

    def entry_address(self, *examples: Any) -> int:
        """The C address of `entry(argument words, result words)`, for arguments of these kinds."""
        return self._load(arguments.flatten(examples, [])).address

    def _load(self, kind: Kind) -> _Entry:
        with self._lock:
            if kind not in self._entries:
                compiled = self._compiled(arguments.describe(kind), lambda: _aot().compile_entry(self, kind))
                self._entries[kind] = _Entry(self.function.__name__, kind, compiled)
        return self._entries[kind]

    def _compiled(self, signature: str, build: Callable[[], bytes]) -> bytes:
        if self._source is None:
            return build()
        name = self.function.__name__.strip("<>")
        return cache.cached(name, f"{self!r}{signature}".encode(), build)

    @functools.cached_property
    def _numba_type_(self) -> Any:
        """Numba looks for this attribute when it meets the function in jitted code."""
        return _aot().function_type(self)


class _Call:
    """`call(address, *args)`, in jitted code only, calls a C function that returns an int64.

    Arrays are passed as their data pointers and integers as 64-bit words.
    """

    def __call__(self, address: int, *args: Any) -> int:
        raise TypeError("call works only inside a jitted function")

    @functools.cached_property
    def _numba_type_(self) -> Any:
        return _aot().call_type()


call = _Call()


def _aot() -> Any:
    import numba

    versions.check("numba", numba.__version__)
    from fermiac.runtime import aot

    return aot


@overload
def jit(function: Callable[P, R], /) -> Jitted[P, R]: ...
@overload
def jit(*, inline: bool = False, fastmath: bool = False) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(function: Any = None, /, *, inline: bool = False, fastmath: bool = False) -> Any:
    """Mark a function that other jitted functions call.

    `fastmath` allows contraction, reassociation and reciprocals in this function alone. NaN and infinity keep
    their meaning.
    """
    wrap = functools.partial(Jitted, inline=inline, fastmath=fastmath)
    return wrap if function is None else wrap(function)


#: Marks an entry point, which Python calls. The options are those of `jit`.
kernel = jit
