"""Files that are replaced whole or not at all, and large writes that spare the processor."""

import contextlib
import io
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from fermiac.errors import ModelError

if sys.platform == "linux":
    import fcntl

PAGE = 4096
LARGE = 1 << 18  # bytes, from which a write repays the wait for the disk
_BLOCK = 1 << 21  # a huge page, which the processor's cache still holds
_OTHER_FORMATS = ".py", ".csv", ".tsv", ".xlsx", ".xlsm", ".parquet", ".json"


def path_of(path: Any) -> Path:
    """Where a file really is, behind `~` and links."""
    if not isinstance(path, str | os.PathLike):
        raise ModelError(f"expected the path of a file, not {path!r:.60}")
    return Path(os.path.realpath(Path(path).expanduser()))


def writable_path(path: Any) -> Path:
    """The path of a file that may be created or replaced."""
    place = path_of(path)
    if place.exists() and not place.is_file():
        raise ModelError(f"{path} is a folder or a device: give the path of a file")
    if place.suffix.lower() in _OTHER_FORMATS:
        raise ModelError(
            f"{path} is named for another format, and might overwrite a model or data: a fit is saved as .nc "
            "and a report as .html, and fit.summary().to_csv(path) writes the table"
        )
    if not place.parent.is_dir():
        raise ModelError(f"{path} cannot be written, since there is no folder {place.parent}: create it")
    return place


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path` once it is all on disk."""
    partial = path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with partial.open("x+b") as file:
            if path.exists():
                shutil.copymode(path, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def blocks(buffers: list[Any]) -> Iterator[Any]:
    """Buffers of bytes, gathered in turn in one array that begins on a page."""
    room = min(sum(map(len, buffers)), _BLOCK)
    alignment = _BLOCK if room == _BLOCK else PAGE
    spare = np.empty(room + alignment, np.uint8)
    block = spare[-spare.ctypes.data % alignment :][:room]
    view, filled = block.data, 0
    for piece in buffers:
        while filled + len(piece) > room:
            view[filled:], piece, filled = piece[: room - filled], piece[room - filled :], 0
            yield block
        view[filled : filled + len(piece)] = piece
        filled += len(piece)
    yield block[:filled]


def put(file: io.FileIO, block: Any, direct: bool) -> None:
    """Write all of a block. If it begins on a page, in memory and in the file, it can go `direct` to disk.

    The system's cache costs more to fill than a cheap model's draws cost to make.
    """
    if sys.platform == "linux" and direct and len(block) >= LARGE:
        with contextlib.suppress(OSError):  # the plain write follows, and reports any true fault
            fcntl.fcntl(file, fcntl.F_SETFL, os.O_DIRECT)
            try:
                block = block[file.write(block[: len(block) // PAGE * PAGE]) :]
            finally:
                fcntl.fcntl(file, fcntl.F_SETFL, 0)
    while len(block):
        block = block[file.write(block) :]
