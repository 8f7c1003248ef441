"""The checkpoint file: an append-only log of plain records, held by one run at a time."""

import contextlib
import os
import struct
import threading
import time
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from fermiac.errors import ModelError
from fermiac.results.files import replacing, writable_path
from fermiac.results.packing import pieces, unpack

FORMAT = 1
_MAGIC = b"fermiac checkpoint "
_FRAME = struct.Struct("<QI")  # the length of a record and its CRC-32
_SYNC_SECONDS = 5.0


class Log:
    """A header, then records. Read all of them before appending: a torn last one is then written over."""

    def __init__(self, path: Path, stack: contextlib.ExitStack) -> None:
        self.path, self._stack = path, stack
        self.header: Any = None  # for a new log, until `begin`
        self._reading = self._writing = True
        self._synced = time.monotonic()
        if path.exists() and path.stat().st_size:
            self._open()

    def begin(self, header: Any) -> None:
        """Create the file."""
        with replacing(self.path) as file:
            file.write(b"%s%d\n" % (_MAGIC, FORMAT))
            _write(file, header)
        self._open()

    def _open(self) -> None:
        self._file = self.path.open("r+b")
        self._stack.callback(self._close)
        self._size, line = self.path.stat().st_size, self._file.readline(40)
        if not _MAGIC.startswith(line[: len(_MAGIC)]):
            raise ModelError(f"{self.path} is not a Fermiac checkpoint, and is left alone: choose a new path")
        if (version := line[len(_MAGIC) :].strip()).isdigit() and int(version) > FORMAT:
            raise ModelError(f"{self.path} has the newer checkpoint format {int(version)}: upgrade Fermiac")
        self.header = self._next()
        if self.header is None:
            raise ModelError(f"the checkpoint {self.path} is truncated or damaged at its start: delete it")

    def _close(self) -> None:
        with contextlib.suppress(OSError):  # `append` has reported a full disk
            self._file.close()

    def _next(self) -> Any:
        start, frame = self._file.tell(), self._file.read(_FRAME.size)
        length, checksum = _FRAME.unpack(frame) if len(frame) == _FRAME.size else (0, 0)
        if 0 < length <= self._size - start:
            content = bytearray(length)
            if self._file.readinto(content) == length and zlib.crc32(content) == checksum:
                return unpack(content)
        self._file.seek(start)
        return None

    def read(self) -> Any:
        """The next record that an earlier run left, or None once there are no more."""
        record = self._next() if self._reading else None
        self._reading = record is not None
        return record

    def __iter__(self) -> Iterator[Any]:
        while (record := self.read()) is not None:
            yield record

    def append(self, record: Any) -> None:
        """Add a record. A full disk ends the log with a warning, but not the run."""
        if not self._writing:
            return
        try:
            if self._size:
                self._file.truncate()
                self._size = 0
            _write(self._file, record)
            if time.monotonic() - self._synced > _SYNC_SECONDS:  # against a power cut; a kill loses nothing
                self._synced = time.monotonic()
                threading.Thread(target=_sync, args=[os.dup(self._file.fileno())], daemon=True).start()
        except OSError as error:
            self._writing = False
            warnings.warn(f"The run goes on without its checkpoint {self.path}: {error}", stacklevel=2)


def _write(file: IO[bytes], record: Any) -> None:
    buffers, checksum = pieces(record), 0
    for buffer in buffers:
        checksum = zlib.crc32(buffer, checksum)
    file.writelines([_FRAME.pack(sum(map(len, buffers)), checksum), *buffers])
    file.flush()


def _sync(descriptor: int) -> None:
    with contextlib.suppress(OSError):
        os.fsync(descriptor)
    os.close(descriptor)


@contextlib.contextmanager
def held(path: Any) -> Iterator[Log]:
    """The log at `path`, under a lock that the system lifts if the process dies."""
    import filelock

    place = writable_path(path)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(f"{place}.lock", blocking=False))
        except filelock.Timeout:
            raise ModelError(
                f"the checkpoint {path} is in use by a running process: wait for it, or choose another path"
            ) from None
        yield Log(place, stack)
