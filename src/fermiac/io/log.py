"""The checkpoint file: an append-only log of plain records, held by one run at a time."""

import collections
import contextlib
import io
import math
import os
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fermiac.errors import ModelError
from fermiac.io import frames
from fermiac.io.files import writable_path

_WRITE_SECONDS, _SYNC_SECONDS = 1.0, 5.0
_BRIEF = 0.05  # seconds of work that are not worth a thread
_SPARED = 0.01  # the share of a finished run's time that its last write may take
_RECORD_SECONDS, _BYTE_SECONDS = 5e-5, 5e-10  # of a write, roughly
_OPEN: set[io.FileIO] = set()


def _let_go() -> None:
    """A forked worker that outlives a killed run must not keep its lock."""
    while _OPEN:
        _OPEN.pop().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go)


class Log:
    """A header, then records. Read all of them before appending: a torn last frame is then written over."""

    def __init__(self, path: Path, file: io.FileIO, header: Any) -> None:
        """A new log gets the `header`, and an old one has its own."""
        self.path, self._file, self.new = path, file, not os.fstat(file.fileno()).st_size
        self.header = self._begin(header) if self.new else self._old_header()
        #: Set once the run is over, if a repeat of it would make the records that still wait.
        self.repeatable = False
        self._reading = not self.new
        self._unread: collections.deque[Any] = collections.deque()
        self._waiting: collections.deque[Any] = collections.deque()
        self._began = self._synced = time.monotonic()
        self._writer: threading.Thread | None = None
        self._closing = threading.Event()
        self._failure: Exception | None = None
        self._reported = False

    def _begin(self, header: Any) -> Any:
        try:
            frames.write(self._file, frames.packed([header]))
        except BaseException:
            self._file.truncate(0)
            raise
        return header

    def _old_header(self) -> Any:
        line, _, _ = self._file.read(40).partition(b"\n")
        if not frames.MAGIC.startswith(line[: len(frames.MAGIC)]) or not line:
            raise ModelError(f"{self.path} is not a Fermiac checkpoint, and is left alone: choose a new path")
        if (version := line[len(frames.MAGIC) :].strip()).isdigit() and int(version) > frames.FORMAT:
            raise ModelError(f"{self.path} has the newer checkpoint format {int(version)}: upgrade Fermiac")
        self._file.seek(0)
        if not (records := frames.read(self._file)):
            raise ModelError(f"the checkpoint {self.path} is truncated or damaged at its start: delete it")
        return records[0]

    def read(self) -> Any:
        """The next record that an earlier run left, or None once there are no more."""
        if self._reading and not self._unread:
            self._unread.extend(frames.read(self._file))
            self._reading = bool(self._unread)
        return self._unread.popleft() if self._reading else None

    def __iter__(self) -> Iterator[Any]:
        while (record := self.read()) is not None:
            yield record

    def append(self, record: Any) -> None:
        """Have a record written within a second. Its arrays must not change until the log is closed."""
        if self._failure:
            self._report()
            return
        self._waiting.append(record)
        if self._writer is None and time.monotonic() - self._began > _BRIEF:
            writer = threading.Thread(target=self._keep_writing, name="fermiac-checkpoint", daemon=True)
            self._writer = writer
            writer.start()

    def _keep_writing(self) -> None:
        while not self._closing.wait(_WRITE_SECONDS):
            self.flush()

    def flush(self, seconds: float = math.inf) -> None:
        """Write the records that wait, unless that would take longer than this."""
        count = len(self._waiting)
        if self._failure or not count or count * _RECORD_SECONDS > seconds:
            return
        content = frames.packed(self._waiting.popleft() for _ in range(count))
        if sum(map(len, content)) * _BYTE_SECONDS > seconds:
            return
        try:
            if self._file.tell() < os.fstat(self._file.fileno()).st_size:
                self._file.truncate()
            frames.write(self._file, content)
        except (OSError, ValueError) as error:  # Ctrl-C may close the file under the writer
            self._failure = error
        if time.monotonic() - self._synced > _SYNC_SECONDS:  # against a power cut; a kill loses nothing
            self._synced = time.monotonic()
            threading.Thread(target=_sync, args=[self.path], daemon=True).start()

    def close(self) -> None:
        """Write what is left, unless it is quicker made again."""
        self._closing.set()
        with contextlib.suppress(KeyboardInterrupt):  # the run is over, and its draws must reach the caller
            if self._writer and self._writer.is_alive():
                self._writer.join()
            self.flush(_SPARED * (time.monotonic() - self._began) if self.repeatable else math.inf)
        self._report()

    def _report(self) -> None:
        """A full disk ends the log with a warning, but not the run."""
        if self._failure and not self._reported:
            self._reported = True
            self._waiting.clear()
            message = f"The run goes on without its checkpoint {self.path}: {self._failure}"
            warnings.warn(message, stacklevel=3)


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
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        raise ModelError(
            f"the checkpoint {file.name} is in use by a running process: wait for it, or choose another path"
        ) from None
    except OSError as error:  # some network file systems have no locks
        warnings.warn(f"Nothing keeps a second run from the checkpoint {file.name}: {error}", stacklevel=2)
