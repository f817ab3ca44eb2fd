"""A text file as a stream of UTF-8."""

import codecs
from collections.abc import Iterator
from functools import partial
from itertools import chain

from colonnade.contracts.files.errors import ReadError
from colonnade.contracts.files.sources import Source

CHUNK_BYTES = 2**20
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


def utf8_chunks(source: Source) -> Iterator[bytes]:
    """The text in pieces that end anywhere between two characters, without its byte order mark."""
    with source.open() as file:
        chunks = iter(partial(file.read, CHUNK_BYTES), b"")
        for chunk in chunks:
            if chunk.isascii() and b"\0" not in chunk:
                yield chunk  # Says nothing of the encoding, and is the same in all that are left.
            else:
                yield from _transcoded(source, chunk, chunks)


def _transcoded(source: Source, first: bytes, rest: Iterator[bytes]) -> Iterator[bytes]:
    from charset_normalizer import from_bytes

    # The sample must not end inside a character: stop at a delimiter, on an even byte for UTF-16.
    end = max(map(first.rfind, b"\n\r, ")) if len(first) == CHUNK_BYTES else -1
    match = from_bytes(first[: end + end % 2] if end > 0 else first, cp_isolation=ENCODINGS).best()
    if match is None:
        raise not_text(source)
    try:
        texts = codecs.iterdecode(chain([first], rest), match.encoding)
        yield next(texts, "").removeprefix("\ufeff").encode()
        yield from map(str.encode, texts)
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 30) : error.end + 10]
        raise ReadError(
            f"{source.name} starts as {error.encoding} text and stops being so at {near!r}; save it as UTF-8"
        ) from error


def not_text(source: Source) -> ReadError:
    return ReadError(
        f"{source.name} is binary, or text in an unknown encoding; save it as UTF-8 CSV, JSON, Parquet or xlsx"
    )
