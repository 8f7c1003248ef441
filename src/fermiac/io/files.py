"""Paths for output, and files that are replaced whole or not at all."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from fermiac.errors import ModelError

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
        try:
            partial.replace(path)
        except PermissionError as error:
            cause = "it is protected, or open in a program such as xarray: close it, or choose another path"
            raise PermissionError(error.errno, cause, str(path)) from None
    finally:
        partial.unlink(missing_ok=True)
