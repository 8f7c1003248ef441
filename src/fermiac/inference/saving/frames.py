"""The bytes of a checkpoint: frames of packed data, each with a checksum and filling whole pages.

A cheap model makes draws about as fast as they can be copied. So the pages of its large arrays go from where
they lie straight to the disk, and only the rest is gathered.
"""

import contextlib
import io
import os
import struct
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fermiac.results.packing import pieces, unpack

if sys.platform == "linux":
    import fcntl

FORMAT = 1
MAGIC = b"fermiac checkpoint "
_LINE = b"%s%-4d\n" % (MAGIC, FORMAT)
_HEAD = struct.Struct(f"<{len(_LINE)}sQQQ")  # the bytes of the frame and its gathered part; its stretches
_WORD, _PAGE = 8, 4096
_BLOCK = 1 << 21  # a huge page, which the processor's cache still holds
_DIRECT_BYTES = 1 << 18  # from which a write repays the wait for the disk
_DIRECT_SECONDS = 0.5  # after which the disk is too slow to wait for


def packed(records: Iterable[Any]) -> list[Any]:
    """Buffers with the length and the bytes of each record. Packed as one, they would wake the collector."""
    return [x for own in map(pieces, records) for x in (sum(map(len, own)).to_bytes(_WORD, "little"), *own)]


def _unpacked(content: Any) -> Iterator[Any]:
    while len(content):
        end = _WORD + int.from_bytes(content[:_WORD], "little")
        yield unpack(content[_WORD:end])
        content = content[end:]


def write(file: io.FileIO, buffers: list[Any]) -> None:
    """Add a frame of `packed` records."""
    (table, rest, stretches), deadline = _sorted_out(buffers), time.monotonic() + _DIRECT_SECONDS
    end = _HEAD.size + len(table) + sum(map(len, rest))
    left = size = _padded(end)
    head, checksum = _HEAD.pack(_LINE, size + sum(map(len, stretches)), end, len(stretches)), 0
    for stretch in stretches:
        checksum = _checksum(stretch, checksum)
    for block in _blocks([head, table, *rest, bytes(size - end)], size):
        checksum, left = _checksum(block, checksum), left - len(block)
        if not left:
            block[end - size :].view("<u8")[0] = checksum
        _put(file, block, deadline)
    for stretch in stretches:
        _put(file, stretch, deadline)


def _sorted_out(buffers: list[Any]) -> tuple[bytes, list[Any], list[Any]]:
    """The place in the rest and the length of each stretch of whole pages; that rest; and the stretches."""
    table, rest, stretches, place = list[int](), [], [], 0
    for piece in buffers:
        if len(piece) >= _DIRECT_BYTES:
            array = np.frombuffer(piece, np.uint8)
            first = -array.ctypes.data % _PAGE
            length, place = (len(piece) - first) // _PAGE * _PAGE, place + first
            table += place, length
            rest.append(piece[:first])
            stretches.append(array[first : first + length])
            piece = piece[first + length :]
        rest.append(piece)
        place += len(piece)
    return np.array(table, "<u8").tobytes(), rest, stretches


def read(file: io.FileIO) -> list[Any]:
    """The records of the next frame. If that is not whole there are none, and the file stays where it was."""
    start, (line, size, end, count) = file.tell(), _HEAD.unpack(file.read(_HEAD.size).ljust(_HEAD.size))
    file.seek(start)
    room = os.fstat(file.fileno()).st_size - start  # a frame that lacks only its padding is whole
    if line != _LINE or size % _PAGE or end % _WORD or not end < size < room + _PAGE:
        return []
    frame = unread = np.zeros(size, np.uint8)
    while length := file.readinto(unread.data):
        unread = unread[length:]
    gathered, stretches = np.split(frame, [_padded(end)])
    word = gathered[end:].view("<u8")
    checksum, word[0] = int(word[0]), 0
    whole = checksum == _checksum(gathered, _checksum(stretches, 0))
    file.seek(start + whole * size)
    return [*_unpacked(_joined(gathered[_HEAD.size : end], stretches, count))] if whole else []


def _joined(gathered: Any, stretches: Any, count: int) -> Any:
    """Undoes `_sorted_out`."""
    table, rest = np.split(gathered, [2 * _WORD * count])
    places, lengths = table.view("<i8").reshape(-1, 2).T
    pairs = zip(np.split(rest, places), np.split(stretches, lengths.cumsum()), strict=True)
    return np.concatenate([part for pair in pairs for part in pair])


def _padded(end: int) -> int:
    """With room for the checksum."""
    return (end // _PAGE + 1) * _PAGE


def _checksum(pages: Any, earlier: int) -> int:
    """The CRC-32 of each page's sum of words, which is several times quicker than that of its bytes."""
    return zlib.crc32(pages.view("<u8").reshape(-1, _PAGE // _WORD).sum(1).astype("<u8").data, earlier)


def _blocks(buffers: list[Any], size: int) -> Iterator[Any]:
    """The buffers, gathered in turn in one aligned block."""
    room, alignment = min(size, _BLOCK), _BLOCK if size >= _BLOCK else _PAGE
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


def _put(file: io.FileIO, block: Any, deadline: float) -> None:
    if len(block) >= _DIRECT_BYTES and time.monotonic() < deadline:
        block = block[_write_directly(file, block) :]
    while len(block):
        block = block[file.write(block.data) :]


def _write_directly(file: io.FileIO, block: Any) -> int:
    """The bytes that could be written past the system's cache, which is slow to fill."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # a plain write follows, and reports any true fault
            fcntl.fcntl(file, fcntl.F_SETFL, os.O_DIRECT)
            try:
                return file.write(block.data)
            finally:
                fcntl.fcntl(file, fcntl.F_SETFL, 0)
    return 0
