"""Checks on the files that a command names, before any work is done."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from fermiac.errors import ModelError
from fermiac.io.files import path_of, writable_path


def check_paths(inputs: Sequence[Path], outputs: Sequence[Path | None]) -> None:
    """Refuse a missing input, and an output that cannot be written or would replace a file in use."""
    for path in inputs:
        if not path.is_file():
            raise ModelError(
                f"{path} {'is not a file' if path.exists() else 'does not exist'}: check the path"
            )
    taken = dict.fromkeys(inputs, "an input")
    for path in map(path_of, filter(None, outputs)):
        for other, use in taken.items():
            if _same(path, other):
                raise ModelError(
                    f"{path} is {use} of this command, and would be overwritten: choose another name"
                )
        if reason := _obstacle(writable_path(path)):
            raise ModelError(f"{path} cannot be written ({reason}): choose another path")
        taken[path] = "already an output"


def _same(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()


def _obstacle(path: Path) -> str | None:
    if path.exists() and not os.access(path, os.W_OK):
        return "it is read-only"
    try:
        with tempfile.TemporaryFile(dir=path.parent):
            return None
    except OSError as error:
        return f"{path.parent}: {error.strerror}"
