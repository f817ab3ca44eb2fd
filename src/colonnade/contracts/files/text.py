"""A text file as a stream of UTF-8."""

import codecs
import re
from collections.abc import Iterable, Iterator
from io import BytesIO
from itertools import chain, filterfalse, islice

from colonnade.contracts.files.errors import ReadError
from colonnade.contracts.files.sources import Source

ENCODINGS = [
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"),
    *(f"cp{number}" for number in (874, 932, 949, *range(1250, 1258))),
    *("gb18030", "big5"),
]
SAMPLE_BYTES = 2**16
SAMPLE_LINES = 100
_SEARCHED_BYTES = 2**20
_NOTHING_PENDING = (b"", 0)
_NOT_PLAIN = re.compile(rb"[^\x01-\x7f]")
# A word or two cannot show a code page, and chardet would read a lone "Genève" as the Czech "Genčve".
# With this in its sample, it takes Windows-1252 unless the file's own letters outweigh it.
# Its length is even, to keep UTF-16 in step.
_ENGLISH = (
    b"This is a table of data with a name for each of its columns and one record on every line, "
    b"which was saved by a spreadsheet or by another program, so that people could read it later.\n"
)


def utf8_chunks(source: Source, size_bytes: int) -> Iterator[tuple[bytes, bool]]:
    """The source's chunks, ending between two characters and without a byte order mark."""
    chunks = source.chunks(size_bytes)
    for chunk, last in chunks:
        if _is_plain(chunk):
            yield chunk, last
            continue
        start = max(0, next(_NOT_PLAIN.finditer(chunk)).start() // 2 * 2 - 256)
        if len(chunk) < (end := start + _SEARCHED_BYTES):
            more, last = next(chunks, (b"", True))
            chunk += more
        yield from _transcoded(source, chain([(chunk, last)], chunks), _sample(chunk[start:end]))


def _is_plain(text: bytes) -> bool:
    """Whether it is ASCII and not UTF-16, and so is the same in every encoding that is left."""
    return text.isascii() and b"\0" not in text[:1024]


def _transcoded(
    source: Source, chunks: Iterable[tuple[bytes, bool]], sample: bytes
) -> Iterator[tuple[bytes, bool]]:
    import chardet

    found = chardet.detect(sample, max_bytes=SAMPLE_BYTES, include_encodings=ENCODINGS, prefer_superset=True)
    if (encoding := found["encoding"]) is None:
        raise not_text(source)
    decoder = codecs.getincrementaldecoder(encoding)()
    is_utf8 = encoding.lower().startswith("utf-8")
    try:
        for chunk, last in chunks:
            if is_utf8 and decoder.getstate() == _NOTHING_PENDING and chunk.endswith(b"\n"):
                # Whole lines of UTF-8 need only be checked, which is quickest a little at a time.
                for start in range(0, len(chunk), SAMPLE_BYTES):
                    decoder.decode(chunk[start : start + SAMPLE_BYTES])
                yield chunk, last
            else:
                yield decoder.decode(chunk, last).encode(), last
    except UnicodeDecodeError as error:
        near = error.object[max(0, error.start - 30) : error.end + 10]
        raise ReadError(
            f"{source.name} starts as {encoding} text and stops being so at {near!r}; save it as UTF-8"
        ) from error


def _sample(text: bytes) -> bytes:
    """The lines that are not plain. chardet weighs only the top of its input, where they may be few."""
    top, *others = islice(filterfalse(_is_plain, BytesIO(text)), SAMPLE_LINES)
    return b"".join([top, _ENGLISH, *others])


def not_text(source: Source) -> ReadError:
    return ReadError(
        f"{source.name} is binary, or text in an unknown encoding; save it as UTF-8 CSV or as Parquet"
    )
