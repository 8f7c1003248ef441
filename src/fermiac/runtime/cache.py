"""Compiled code on disk, under a key that covers everything the code depends on."""

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path

import llvmlite
import numpy as np
import platformdirs

from fermiac.runtime import machine

_RUNTIME = Path(__file__).parent
_IMPORT = re.compile(r"\nfrom fermiac([\w.]*) import (\([^)]*|.*)")
_DIGEST_SIZE = hashlib.sha256().digest_size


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
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:_DIGEST_SIZE] == _checksum(key, stored[_DIGEST_SIZE:]):
            return stored[_DIGEST_SIZE:]
    content = build()
    with contextlib.suppress(OSError):
        _write_atomically(path, _checksum(key, content) + content)
    return content


def _checksum(key: bytes, content: bytes) -> bytes:
    return hashlib.sha256(key + content).digest()


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
