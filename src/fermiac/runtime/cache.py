"""Compiled code on disk, under a key that covers everything the code depends on."""

import contextlib
import functools
import hashlib
import importlib.util
import os
from collections.abc import Callable
from pathlib import Path

import llvmlite
import numpy as np
import platformdirs

from fermiac.runtime import machine

_NATIVE = Path(__file__).parent
_DIGEST_SIZE = hashlib.sha256().digest_size


def source_digest(file: str) -> bytes | None:
    """A hash of the sources that code in `file` may use: its subpackage and this one. None without a file."""
    path = Path(file)
    if not path.is_file():
        return None
    subpackage = next((folder for folder in path.parents if folder.parent == _NATIVE.parent), None)
    own = _folder_digest(subpackage, "**/*.py") if subpackage else _folder_digest(path.parent, "*.py")
    return own + _folder_digest(_NATIVE, "**/*.py")


@functools.cache
def _folder_digest(folder: Path, pattern: str) -> bytes:
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in sorted(folder.glob(pattern)))).digest()


@functools.cache
def toolchain() -> bytes:
    """The processor and the versions of the libraries, on which machine code and its results depend."""
    numba = importlib.util.find_spec("numba")
    if numba is None or numba.origin is None:
        raise ModuleNotFoundError("Fermiac needs Numba: pip install numba")
    host = (machine.target_machine(2).triple, machine.PROCESSOR, sorted(machine.FEATURES))
    numba_version = Path(numba.origin).with_name("_version.py").read_bytes()
    return repr((host, llvmlite.__version__, np.__version__)).encode() + numba_version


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
