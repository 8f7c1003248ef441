"""Compiled code on disk, under a key that covers everything the code depends on."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import llvmlite
import numpy as np
import platformdirs

from fermiac.runtime import machine
from fermiac.runtime.locks import try_lock

_RUNTIME = Path(__file__).parent
_IMPORT = re.compile(r"\nfrom fermiac([\w.]*) import (\([^)]*|.*)")
_DIGEST_SIZE = hashlib.sha256().digest_size
_PATIENCE = 30.0  # seconds, after which a process that holds a lock is taken to be suspended
_POLL = 0.02  # seconds between tries of a lock
_LISTENERS: list[Callable[[], None]] = []
_CALLING = threading.Lock()  # so that no block ends while another thread calls its listener


def source_digest(file: str) -> bytes | None:
    """A hash of the sources that code in `file` may use, or None if there is no such file.

    They are this folder and the modules of Fermiac that the file imports, directly or not. Outside
    Fermiac they include the file's whole folder.
    """
    path = Path(file)
    return _digest(path) if path.is_file() else None


@functools.cache
def _digest(path: Path) -> bytes:
    pending = {path} if path.is_relative_to(_RUNTIME.parent) else set(path.parent.glob("*.py"))
    sources = set(_runtime_sources())
    while pending:
        sources |= pending
        pending = {module for source in pending for module in _read(source)[1]} - sources
    return hashlib.sha256(b"".join(_read(source)[0] for source in sorted(sources, key=str))).digest()


@functools.cache
def _runtime_sources() -> list[Path]:
    return list(_RUNTIME.glob("*.py"))


@functools.cache
def _read(path: Path) -> tuple[bytes, set[Path]]:
    """A file's hash, and the files of Fermiac from which it takes global names."""
    source, imported = path.read_bytes(), set()
    for package, names in _IMPORT.findall(source.decode(errors="replace")):
        place = _RUNTIME.parent.joinpath(*package.split("."))
        if not place.is_dir():
            imported.add(place.with_suffix(".py"))
            continue
        for name in re.findall(r"\w+", names):
            imported.add(module if (module := place / f"{name}.py").is_file() else place / "__init__.py")
    return hashlib.sha256(source).digest(), imported


@functools.cache
def toolchain() -> bytes:
    """The processor, the Python and the versions of the libraries, on which machine code depends."""
    numba = importlib.util.find_spec("numba")
    if numba is None or numba.origin is None:
        raise ModuleNotFoundError("Fermiac needs Numba: pip install numba")
    host = (machine.target_machine(2).triple, machine.PROCESSOR, sorted(machine.FEATURES))
    # Numba compiles bytecode, and kernels read arrays behind an object header whose size varies by build.
    python = sys.implementation.cache_tag, getattr(sys, "abiflags", ""), object.__basicsize__
    numba_version = Path(numba.origin).with_name("_version.py").read_bytes()
    return repr((host, python, llvmlite.__version__, np.__version__)).encode() + numba_version


def cached(name: str, key: bytes, build: Callable[[], bytes]) -> bytes:
    """What `build` returns, read from disk if a call with this key and toolchain left it there whole."""
    key = hashlib.sha256(key + toolchain()).digest()
    folder = os.environ.get("FERMIAC_CACHE") or platformdirs.user_cache_dir("fermiac")
    path = Path(folder, f"{name}-{key.hex()[:32]}.bin")
    if (content := _stored(path, key)) is not None:
        return content
    _announce()
    with _CALLING:
        while _LISTENERS:
            _LISTENERS.pop()()
    with _claimed(path.with_suffix(".lock")):
        if (content := _stored(path, key)) is None:
            content = build()
            with contextlib.suppress(OSError):
                _write_atomically(path, _checksum(key, content) + content)
    return content


@contextlib.contextmanager
def on_first_miss(listener: Callable[[], None]) -> Iterator[None]:
    """Call `listener` once, if the cache lacks anything that is asked of it during this block."""
    _LISTENERS.append(listener)
    try:
        yield
    finally:
        with _CALLING, contextlib.suppress(ValueError):
            _LISTENERS.remove(listener)


def is_watched() -> bool:
    """Whether a person sees standard error, on a terminal or in a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@functools.cache
def _announce() -> None:
    import multiprocessing

    if is_watched() and multiprocessing.parent_process() is None:
        print("Compiling for this machine, which takes a few seconds. Later runs skip this.", file=sys.stderr)


def _stored(path: Path, key: bytes) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_SIZE] == _checksum(key, stored[_DIGEST_SIZE:]):
            return stored[_DIGEST_SIZE:]
    return None


@contextlib.contextmanager
def _claimed(lock: Path) -> Iterator[None]:
    """Wait for any process that is building the same code. Without the lock, work is only repeated."""
    try:
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                lock.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                file, began = stack.enter_context(lock.open("ab", buffering=0)), time.monotonic()
                while not try_lock(file) and time.monotonic() - began < _PATIENCE:
                    time.sleep(_POLL)
            yield
    finally:
        with contextlib.suppress(OSError):
            lock.unlink()


def _checksum(key: bytes, content: bytes) -> bytes:
    return hashlib.sha256(key + content).digest()


def _write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
