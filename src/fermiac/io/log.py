"""The checkpoint file: an append-only log of records, held by one run at a time.

After a first line that names the format, each record is its length, its CRC-32 and its packed data.
"""

import contextlib
import io
import os
import struct
import threading
import time
import warnings
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from fermiac.errors import ModelError
from fermiac.io.files import writable_path
from fermiac.io.packing import pieces, unpack
from fermiac.runtime.locks import try_lock

MAGIC = b"fermiac checkpoint "
_FIRST_LINE = MAGIC + b"2\n"
_PREFIX = struct.Struct("<QI")
_SYNC_SECONDS = 5.0  # of work that a power cut may lose
_OPEN: set[io.FileIO] = set()


def _close_inherited() -> None:
    """Close the logs in a forked worker, which would otherwise keep their locks after the run has ended."""
    while _OPEN:
        _OPEN.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)


class Log:
    """A header, then records. Read all of them before appending: a damaged tail is then written over."""

    def __init__(self, path: Path, file: io.FileIO, header: Any) -> None:
        """A new log gets the `header`, and an old one has its own."""
        self.path, self._file = path, io.BufferedRandom(file)
        self.new = not self._size()
        self._reading = not self.new
        self.header = self._begin(header) if self.new else self._old_header()
        self._header_end, self._synced = self._file.tell(), time.monotonic()
        self._writer = ThreadPoolExecutor(1, "fermiac-checkpoint")
        self._failure: Exception | None = None
        self._reported = False

    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def _begin(self, header: Any) -> Any:
        try:
            self._file.writelines([_FIRST_LINE, *_encoded(header)])
            self._file.flush()
        except BaseException:
            self._file.raw.truncate(0)
            raise
        return header

    def _old_header(self) -> Any:
        line = self._file.read(len(_FIRST_LINE))
        if not MAGIC.startswith(line[: len(MAGIC)]):
            raise ModelError(f"{self.path} is not a Fermiac checkpoint, and is left alone: choose a new path")
        if not _FIRST_LINE.startswith(line):
            raise ModelError(
                f"the checkpoint {self.path} comes from an older or newer Fermiac, and is left as it is: "
                "resume it with that version, or choose a new path"
            )
        if (header := self.read()) is None:
            raise ModelError(f"the checkpoint {self.path} is truncated or damaged at its start: delete it")
        return header

    def read(self) -> Any:
        """The next record that an earlier run left, or None once there are no more that are whole."""
        if not self._reading:
            return None
        start = self._file.tell()
        length, checksum = _PREFIX.unpack(self._file.read(_PREFIX.size).ljust(_PREFIX.size, b"\xff"))
        if 0 < length <= self._size() - self._file.tell():
            self._file.readinto(content := bytearray(length))
            if zlib.crc32(content) == checksum:
                return unpack(content)
        self._file.seek(start)
        self._reading = False
        return None

    def __iter__(self) -> Iterator[Any]:
        while (record := self.read()) is not None:
            yield record

    def append(self, record: Any) -> None:
        """Have a record written in the background. Its arrays must not change until the log is closed."""
        self._report()
        self._writer.submit(self._attempt, self._write, record)

    def _write(self, record: Any) -> None:
        if self._file.tell() < self._size():
            self._file.truncate()
        self._file.writelines(_encoded(record))
        self._file.flush()
        if time.monotonic() - self._synced > _SYNC_SECONDS:  # on a thread that nothing waits for
            threading.Thread(target=_sync, args=[self.path], daemon=True).start()
            self._synced = time.monotonic()

    def rewind(self) -> None:
        """Drop every record after the header."""
        self._reading = False
        self._writer.submit(self._attempt, self._file.seek, self._header_end)
        self._writer.submit(self._attempt, self._file.truncate, self._header_end)

    def _attempt(self, change: Callable[[Any], object], argument: Any) -> None:
        """Change the file, unless an earlier change has failed. A failure is kept for `_report`."""
        try:
            if not self._failure:
                change(argument)
        except (OSError, ValueError) as error:  # Ctrl-C may close the file under the writer
            self._failure = error

    def close(self) -> None:
        """Write what is left."""
        with contextlib.suppress(KeyboardInterrupt):  # the run is over, and its draws must reach the caller
            self._writer.shutdown()
        self._report()

    def _report(self) -> None:
        """Warn, once, of a failed write. A full disk ends the log, but not the run."""
        if self._failure and not self._reported:
            self._reported = True
            message = f"The run goes on without its checkpoint {self.path}: {self._failure}"
            warnings.warn(message, stacklevel=3)


def _encoded(record: Any) -> list[Any]:
    """The buffers of a record in the file."""
    buffers, checksum = pieces(record), 0
    for buffer in buffers:
        checksum = zlib.crc32(buffer, checksum)
    return [_PREFIX.pack(sum(map(len, buffers)), checksum), *buffers]


def _sync(path: Path) -> None:
    with contextlib.suppress(OSError), path.open("r+b") as file:
        os.fsync(file.fileno())


@contextlib.contextmanager
def held(path: Any, header: Any) -> Iterator[Log]:
    """The log at `path`, under a lock that the system lifts if the process dies."""
    place = writable_path(path)
    with io.FileIO(place, "r+", opener=lambda name, flags: os.open(name, flags | os.O_CREAT, 0o666)) as file:
        try:
            _OPEN.add(file)
            _lock(file)
            with contextlib.closing(Log(place, file, header)) as log:
                yield log
        finally:
            _OPEN.discard(file)


def _lock(file: io.FileIO) -> None:
    try:
        if not try_lock(file):
            raise ModelError(
                f"the checkpoint {file.name} is in use by a running process: "
                "wait for it, or choose another path"
            )
    except OSError as error:  # some network file systems have no locks
        warnings.warn(f"Nothing keeps a second run from the checkpoint {file.name}: {error}", stacklevel=2)
