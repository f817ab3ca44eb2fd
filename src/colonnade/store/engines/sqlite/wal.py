"""SQLite's write-ahead log, read as bytes: https://sqlite.org/fileformat2.html#the_write_ahead_log."""

import os
import struct
from collections.abc import Iterator
from io import FileIO

from colonnade.store.engines.sqlite import revision
from colonnade.store.engines.sqlite.file import CHECKSUM_BYTES, PAGE_BYTES
from colonnade.store.engines.sqlite.revision import Revision

_HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24


def read(file: FileIO, offset: int, size_bytes: int) -> bytes:
    file.seek(offset)
    return file.read(size_bytes)


def revision_of(database: FileIO) -> Revision:
    """The revision of the database file itself, without its log."""
    return Revision.find(read(database, (revision.PAGE - 1) * PAGE_BYTES, PAGE_BYTES))


def last_number(log: FileIO) -> int:
    """The number of the last commit that was begun in the log, even past damage at which SQLite stops."""
    return max((logged.number for logged, _ in _revisions(log, None)), default=0)


def belongs(log: FileIO, database: FileIO) -> bool:
    """Whether the log carries on from a state that the database file is in."""
    header, base = read(log, 0, _HEADER_BYTES), revision_of(database)
    fits = True
    for logged, offset in _revisions(log, header):
        if logged.is_or_follows(base):
            return True
        # A crash can leave a new header on an old page.
        fits = fits and not _is_intact(log, header, offset)
    # If either has changed meanwhile, a writer that has checked them is at work.
    return fits or (header, base) != (read(log, 0, _HEADER_BYTES), revision_of(database))


def add_checksums(log: FileIO, database: FileIO) -> None:
    """Finish another program's checkpoint, which copied pages from the log and gave them no checksums.

    A page gets one only if it equals a frame byte for byte, and that frame passes the log's own checksum.
    """
    header = read(log, 0, _HEADER_BYTES)
    for page_number, offset in _frames(log, header):
        page, start = read(log, offset + _FRAME_HEADER_BYTES, PAGE_BYTES), (page_number - 1) * PAGE_BYTES
        if read(database, start, PAGE_BYTES) == page and _is_intact(log, header, offset):
            database.seek(start + PAGE_BYTES - CHECKSUM_BYTES)
            database.write(struct.pack("=2I", *_checksum(page[:-CHECKSUM_BYTES], "<", 0, 0)))
    if header:
        os.fsync(database.fileno())


def _is_intact(log: FileIO, header: bytes, offset: int) -> bool:
    # A frame's checksum carries on from the one that ends the header before it.
    seed = read(log, offset - (8 if offset == _HEADER_BYTES else PAGE_BYTES + 8), 8)
    frame = read(log, offset, _FRAME_HEADER_BYTES + PAGE_BYTES)
    if len(seed + frame) < 8 + _FRAME_HEADER_BYTES + PAGE_BYTES:
        return False
    order = ">" if header[3] & 1 else "<"
    found = _checksum(frame[:8] + frame[_FRAME_HEADER_BYTES:], order, *struct.unpack(">2I", seed))
    return found == struct.unpack(">2I", frame[16:_FRAME_HEADER_BYTES])


def _revisions(log: FileIO, header: bytes | None) -> Iterator[tuple[Revision, int]]:
    for page_number, offset in _frames(log, header):
        if page_number == revision.PAGE:
            yield Revision.find(read(log, offset + _FRAME_HEADER_BYTES, PAGE_BYTES)), offset


def _frames(log: FileIO, header: bytes | None) -> Iterator[tuple[int, int]]:
    """Each frame's page number and offset. A `header` leaves out those from before the log's last restart."""
    offset = _HEADER_BYTES
    while len(frame := read(log, offset, 16)) == 16:
        if header is not None and (frame[8:] != header[16:24] or not any(frame[:4])):
            return
        yield int.from_bytes(frame[:4]), offset
        offset += _FRAME_HEADER_BYTES + PAGE_BYTES


def _checksum(content: bytes, order: str, first: int, second: int) -> tuple[int, int]:
    """The one sum that both SQLite's log and `cksumvfs` use."""
    for even, odd in struct.iter_unpack(f"{order}2I", content):
        first = (first + even + second) & 0xFFFFFFFF
        second = (second + odd + first) & 0xFFFFFFFF
    return first, second
