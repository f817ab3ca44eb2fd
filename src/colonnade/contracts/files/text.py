"""A text file as a stream of UTF-8."""

import codecs
from collections.abc import Iterator
from itertools import chain

from colonnade.contracts.files.errors import ReadError
from colonnade.contracts.files.sources import Source

# One code page only: given a choice of several, detectors read a lone "José" as Cyrillic.
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
SAMPLE_BYTES = 2**16
_PLAIN_AS_ONE = bytes(0 < byte < 128 for byte in range(256))


def utf8_chunks(source: Source, size_bytes: int) -> Iterator[bytes]:
    """The text in pieces that end between two characters, without its byte order mark."""
    chunks = source.chunks(size_bytes)
    for chunk in chunks:
        if chunk.isascii() and b"\0" not in chunk[:SAMPLE_BYTES]:
            yield chunk  # It says nothing of the encoding, and is the same in all that are left.
        else:
            yield from _transcoded(source, chunk + next(chunks, b""), chunks)


def _transcoded(source: Source, first: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    import chardet

    start = first.translate(_PLAIN_AS_ONE).index(0) // 64 * 64
    sample = first[start : start + SAMPLE_BYTES]
    encoding = chardet.detect(sample, include_encodings=ENCODINGS, prefer_superset=True)["encoding"]
    if encoding is None:
        raise not_text(source)
    try:
        yield from map(str.encode, codecs.iterdecode(chain([first], rest), encoding))
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 30) : error.end + 10]
        raise ReadError(
            f"{source.name} starts as {encoding} text and stops being so at {near!r}; save it as UTF-8"
        ) from error


def not_text(source: Source) -> ReadError:
    return ReadError(
        f"{source.name} is binary, or text in an unknown encoding; save it as UTF-8 CSV or as Parquet"
    )
