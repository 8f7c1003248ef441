"""Locks on files, which the system releases when their process ends in any way."""

import io
import sys


def try_lock(file: io.FileIO) -> bool:
    """Lock a file until it is closed, unless another holds it. `OSError` means that there are no locks."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
