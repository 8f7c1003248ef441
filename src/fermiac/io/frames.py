"""The bytes of a checkpoint: frames of packed data, each with a checksum and filling whole pages.

A cheap model makes draws about as fast as they can be copied. So the pages of its large arrays go from where
they lie straight to the disk, and only the rest is gathered.
"""

import io
import os
import struct
import time
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from fermiac.io.files import LARGE, PAGE, blocks, put
from fermiac.io.packing import pieces, unpack

FORMAT = 1
MAGIC = b"fermiac checkpoint "
_LINE = b"%s%-4d\n" % (MAGIC, FORMAT)
_HEAD = struct.Struct(f"<{len(_LINE)}sQQQ")  # the bytes of the frame and its gathered part; its stretches
_WORD = 8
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
    for block in blocks([head, table, *rest, bytes(size - end)]):
        checksum, left = _checksum(block, checksum), left - len(block)
        if not left:
            block[end - size :].view("<u8")[0] = checksum
        put(file, block, time.monotonic() < deadline)
    for stretch in stretches:
        put(file, stretch, time.monotonic() < deadline)


def _sorted_out(buffers: list[Any]) -> tuple[bytes, list[Any], list[Any]]:
    """The place in the rest and the length of each stretch of whole pages; that rest; and the stretches."""
    table, rest, stretches, place = list[int](), [], [], 0
    for piece in buffers:
        if len(piece) >= LARGE:
            array = np.frombuffer(piece, np.uint8)
            first = -array.ctypes.data % PAGE
            length, place = (len(piece) - first) // PAGE * PAGE, place + first
            table += place, length
            rest.append(piece[:first])
            stretches.append(array[first : first + length])
            piece = piece[first + length :]
        rest.append(piece)
        place += len(piece)
    return np.array(table, "<u8").tobytes(), rest, stretches


def read(file: io.FileIO) -> list[Any]:
    """The records of the next frame. If that is not whole there are none, and the file stays where it was."""
    start, (line, size, end, count) = (
        file.tell(),
        _HEAD.unpack(file.read(_HEAD.size).ljust(_HEAD.size)),
    )
    file.seek(start)
    room = os.fstat(file.fileno()).st_size - start  # a frame that lacks only its padding is whole
    if line != _LINE or size % PAGE or end % _WORD or not end < size < room + PAGE:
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
    return (end // PAGE + 1) * PAGE


def _checksum(pages: Any, earlier: int) -> int:
    """The CRC-32 of each page's sum of words, which is several times quicker than that of its bytes."""
    return zlib.crc32(pages.view("<u8").reshape(-1, PAGE // _WORD).sum(1).astype("<u8").data, earlier)
