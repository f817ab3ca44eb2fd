"""From a path, a folder, a glob, a URL or `-` to files, each with its format, its bytes and its text."""

import codecs
import errno
import glob
import gzip
import io
import os
import shutil
import stat
import sys
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from itertools import chain, islice, product, repeat, takewhile
from operator import attrgetter
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple, TypeVar
from urllib.parse import unquote

from colonnade.contracts.file_options import File, SomeFiles, option
from colonnade.contracts.files.errors import MAX_ROW_BYTES, ReadError, empty_file, row_too_long
from colonnade.contracts.messages import shown
from colonnade.errors import SourceError, did_you_mean, nearest
from colonnade.objects import Object, is_object_url

T = TypeVar("T")
P = TypeVar("P", bound=PurePath)
FileFormat = Literal["csv", "tsv", "json", "jsonl", "parquet", "arrow", "xlsx"]

FORMATS: dict[str, FileFormat] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
    ".xlsx": "xlsx",
}
ARROW_STREAM = b"\xff\xff\xff\xff"
BLOCK_BYTES = 12 * 2**20
_SIGNATURES: dict[bytes, FileFormat] = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0": "arrow",
    ARROW_STREAM: "arrow",
    b"PK\x03\x04": "xlsx",
}
_OTHER_FORMATS = {
    (b"\xd0\xcf\x11\xe0",): "an old or password-protected workbook; save it as .xlsx or CSV",
    (b"SQLite format 3\0",): "a SQLite database; give a query instead, with --url sqlite:///FILE or Sql()",
    (b"BZh91AY", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd"): "compressed, and not with gzip; unpack it first",
}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Drafts, Spark's bookkeeping, Excel's lock files and notes.
_NOT_DATA = (".", "_", "~$", "readme", "thumbs.db", "desktop.ini")
# The files of these tables include rows that have since been deleted or replaced.
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
# Small enough for the processor's cache.
_CHECKED_BYTES = 2**16
# With one, Polars would idle while the next block is read.
_TASKS_AHEAD = 2
_DOWNLOADS_AT_ONCE = 8


@dataclass(frozen=True)
class InputFile:
    """One file on disk, what messages call it, and what the user said of it."""

    name: str
    path: Path
    options: File
    #: The columns that its folders hold, as in `year=2024`.
    partitions: dict[str, str | None] = field(default_factory=dict)

    @contextmanager
    def open(self) -> Iterator[io.BufferedReader | gzip.GzipFile]:
        """The file's bytes, unpacked if it is gzipped."""
        try:
            with self.path.open("rb") as file:
                yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise self.damaged("gzip", error) from error
        except OSError as error:
            raise ReadError(f"cannot read {self.name}: {error.strerror}") from error

    def head(self, size_bytes: int = 1024) -> bytes:
        with self.open() as file:
            return file.read(size_bytes)

    def format(self) -> FileFormat:
        """The format that the first bytes show, else the one that the extension names."""
        head = self.head()
        if not head:
            raise empty_file(self.name)
        for signatures, what in _OTHER_FORMATS.items():
            if head.startswith(signatures):
                raise ReadError(f"{self.name} is {what}")
        for signature, file_format in _SIGNATURES.items():
            if head.startswith(signature):
                return file_format
        is_json = head.decode(self._encoding(), "replace").lstrip("\ufeff \t\r\n").startswith(("[", "{"))
        return format_of(self.path) or ("json" if is_json else "csv")

    def damaged(self, kind: str, cause: BaseException) -> ReadError:
        detail = str(cause).strip().partition("\n")[0][:200]
        return ReadError(
            f"{self.name} is cut short, damaged or not {kind} ({detail}); export or download it again"
        )

    def text(self) -> Iterator[tuple[bytes, bool]]:
        """The text as UTF-8 in chunks, each with whether it is the last. A chunk may end in a character."""
        encoding = self._encoding()
        decoder = codecs.getincrementaldecoder(encoding)()
        try:
            for number, (chunk, last) in enumerate(self._chunks()):
                if encoding != "utf-8":
                    chunk = decoder.decode(chunk, last).encode()
                elif not chunk.isascii() or decoder.getstate()[0]:
                    for start in range(0, len(chunk), _CHECKED_BYTES):
                        end = start + _CHECKED_BYTES
                        decoder.decode(chunk[start:end], last and end >= len(chunk))
                yield chunk if number else chunk.removeprefix(codecs.BOM_UTF8), last
        except UnicodeError as error:
            raise self._not_in(encoding) from error

    def line_blocks(self, *, skip_bytes: int = 0) -> Iterator[tuple[bytes, bool]]:
        """The text in blocks of whole lines, each with whether it is the last.

        A line past the limit ends the stream, so that `check_line_sizes` refuses it before it fills memory.
        """
        held = b""
        for chunk, last in self.text():
            held += chunk[skip_bytes:]
            skip_bytes = max(0, skip_bytes - len(chunk))
            # A carriage return at the very end may be half of a line end.
            if not last and (end := held.rfind(b"\n") + 1 or held.rfind(b"\r", 0, -1) + 1):
                yield held[:end], False
                held = held[end:]
            elif len(held) > MAX_ROW_BYTES:
                break
        yield held if held.endswith((b"\n", b"\r")) else held + b"\n", True

    def check_line_sizes(self, block: bytes, first_line: int) -> None:
        for line, text in enumerate(block.splitlines() if len(block) > MAX_ROW_BYTES else (), first_line):
            if len(text) > MAX_ROW_BYTES:
                raise row_too_long(self.name, line)

    def not_text(self) -> ReadError:
        return ReadError(
            f"{self.name} is binary, or text that is not UTF-8; save it as CSV or Parquet, "
            f"or name its encoding, such as {option('encoding', 'utf-16-le')}"
        )

    def _encoding(self) -> str:
        head = self.head(4)
        marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if head.startswith(mark))
        return next(marked, codecs.lookup(self.options.encoding or "utf-8").name)

    def _chunks(self) -> Iterator[tuple[bytes, bool]]:
        """They start small, so that work starts at once."""
        with self.open() as file:
            for size in chain([BLOCK_BYTES // 6 + 1, BLOCK_BYTES // 3 + 1], repeat(BLOCK_BYTES)):
                # A chunk that ends with a line need not be copied again. In a gzip file, seeking is slow.
                if not isinstance(file, gzip.GzipFile):
                    start = file.seek(size, os.SEEK_CUR) - size
                    size += len(file.readline(min(size, 2**16)))
                    file.seek(start)
                chunk, more = file.read(size), file.peek(1)
                yield chunk, not more
                if not more:
                    return

    def _not_in(self, encoding: str) -> ReadError:
        with self.open() as file:
            lines = iter(partial(io.TextIOWrapper(file, encoding, "replace").readline, MAX_ROW_BYTES), "")
            number, line = next((found for found in enumerate(lines, 1) if "\ufffd" in found[1]), (1, "\0"))
        if b"\0" in self.head() and encoding == "utf-8":
            return self.not_text()
        near = line[max(0, line.find("\ufffd") - 20) :].rstrip()
        usual = (
            f", such as {option('encoding', 'cp1252')}, which Excel writes in Western Europe and the Americas"
        )
        return ReadError(
            f"{self.name}, line {number}: {shown(near)} is not {encoding.upper()}. If the other lines are, "
            f"mend this one. If not, name the file's encoding{'' if self.options.encoding else usual}"
        )


def ahead(tasks: Iterator[Callable[[], T]], *, threads: int = 1) -> Iterator[T]:
    """Each task's result, in order. The next few run in other threads while the caller works on one."""
    workers = ThreadPoolExecutor(threads)
    try:
        coming = deque(map(workers.submit, islice(tasks, _TASKS_AHEAD)))
        while coming:
            coming.extend(map(workers.submit, islice(tasks, 1)))
            yield coming.popleft().result()
    finally:
        # The garbage collector may end this from a worker's own thread, which cannot wait for itself.
        workers.shutdown(wait=False, cancel_futures=True)


def format_of(path: PurePath) -> FileFormat | None:
    return FORMATS.get(_extension(path))


def _extension(path: PurePath) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def input_files(location: File) -> Iterator[list[InputFile]]:
    """The files that `location` names, in order of name. Of several, the empty ones are left out."""
    name = str(location)
    path = Path(name).expanduser()
    with ExitStack() as cleanup:
        # A column is decided by all of its cells, so a pipe or an object is copied, to be read twice.
        if name == "-" or _is_pipe(path):
            copy = Path(cleanup.enter_context(TemporaryDirectory(prefix="colonnade-")), "piped")
            with (
                nullcontext(sys.stdin.buffer) if name == "-" else path.open("rb") as pipe,
                copy.open("wb") as out,
            ):
                shutil.copyfileobj(pipe, out)
            yield [InputFile("standard input" if name == "-" else name, copy, location)]
            return
        found = listing(location)
        if isinstance(location, SomeFiles):
            found = [each for each in found if each.name in location.names]
        if not found:
            raise ReadError(_nothing_at(name, path))
        paths = [each.place for each in found if isinstance(each.place, Path)] or _downloaded(found, cleanup)
        files = [
            InputFile(each.name, path, location, _partitions(each.relative))
            for each, path in zip(found, paths, strict=True)
        ]
        yield [file for file in files if file.head(1)] or files


class Listed(NamedTuple):
    """A file or an object that a location names."""

    name: str
    place: Path | Object
    #: From the folder, or from the fixed start of the glob. Empty if the location is this very file.
    relative: PurePath


def listing(location: File) -> list[Listed]:
    """What a location names, in order of name. A folder with a table's log, or a stray file, is refused."""
    name = str(location)
    found = _objects_at(name) if is_object_url(name) else _local_files_at(name)
    is_glob = glob.escape(name) != name and not Path(name).expanduser().is_dir()
    for each in () if is_glob else found:
        if _extension(each.relative) and not format_of(each.relative):
            raise ReadError(
                f"cannot tell whether {each.name} is data; move it, or name the files to read with a glob, "
                f'such as "{name.rstrip("/")}/*.csv"'
            )
    return found


def _local_files_at(name: str) -> list[Listed]:
    path = Path(name).expanduser()
    if path.is_file():
        return [Listed(name, path, PurePath())]
    if not path.is_dir() and (glob.escape(name) == name or "://" in name):
        raise ReadError(_nothing_at(name, path))
    paths, root = files_at(path), path if path.is_dir() else _fixed_start(path)
    for folder in dict.fromkeys(folder for file in paths for folder in file.absolute().parents):
        for log in _TABLE_LOGS:
            if any(folder.glob(log)):
                raise _is_a_table(folder, log)
    return [Listed(str(file), file, file.relative_to(root)) for file in paths]


def _objects_at(url: str) -> list[Listed]:
    asked = Object.at(url)
    root = asked.with_key(_fixed_start(asked.key))
    pattern = asked.key.relative_to(root.key).parts
    if not pattern and not url.endswith("/") and (only := asked.stat()):
        return [Listed(url, only, PurePath())]
    objects = sorted(root.under(), key=attrgetter("key"))
    # Some programs mark a folder with an empty object.
    relatives = [(each, each.key.relative_to(root.key)) for each in objects if each.size_bytes]
    found = [
        Listed(str(each), each, relative)
        for each, relative in relatives
        if (_matches(relative.parts, pattern) if pattern else _is_data(relative))
    ]
    for log, key in product(_TABLE_LOGS, root.key.parents):
        with suppress(SourceError):  # A login may be allowed its own prefix alone.
            objects += islice(root.with_key(key / log.partition("/")[0]).under(), 1000)
    folders = {folder for each in found for folder in (root.key / each.relative).parents}
    for log, each in product(_TABLE_LOGS, objects):
        if each.key.match(log if "/" in log else f"{log}/*") and each.key.parents[1] in folders:
            raise _is_a_table(root.with_key(each.key.parents[1]), log)
    return found


def _downloaded(found: list[Listed], cleanup: ExitStack) -> list[Path]:
    folder = cleanup.enter_context(TemporaryDirectory(prefix="colonnade-", ignore_cleanup_errors=True))
    objects = [each.place for each in found if isinstance(each.place, Object)]
    copies = [Path(folder, f"{n}{''.join(each.key.suffixes[-2:])}") for n, each in enumerate(objects)]
    with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as workers:
        return list(workers.map(Object.download, objects, copies))


def _fixed_start(path: P) -> P:
    return type(path)(*takewhile(lambda part: glob.escape(part) == part, path.parts))


def _matches(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    """As `glob` matches a path."""
    if not parts or not pattern:
        return not parts and pattern in ((), ("**",))
    if parts[0].startswith(".") and not pattern[0].startswith("."):
        return False
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _is_data(relative: PurePath) -> bool:
    return not any(part.lower().startswith(_NOT_DATA) for part in relative.parts)


def _is_a_table(folder: object, log: str) -> ReadError:
    kind = _TABLE_LOGS[log]
    fix = (
        "with colonnade.Delta (--delta)"
        if log == "_delta_log"
        else f"with a {kind} library, and pass the frame"
    )
    return ReadError(
        f"{folder} is a {kind} table, whose files hold deleted and replaced rows too; read it {fix}"
    )


def files_at(path: Path) -> list[Path]:
    """The file itself, the files under a folder, or the matches of a glob."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        matches = glob.glob(str(path), recursive=True)  # noqa: PTH207 - Path.glob refuses an absolute pattern
        return sorted(file for file in map(Path, matches) if file.is_file())
    return sorted(file for file in path.rglob("*") if file.is_file() and _is_data(file.relative_to(path)))


def _partitions(relative: PurePath) -> dict[str, str | None]:
    pairs = (folder.split("=", 1) for folder in relative.parts[:-1] if "=" in folder[1:])
    return {
        unquote(name): None if value in ("", "__HIVE_DEFAULT_PARTITION__") else unquote(value)
        for name, value in pairs
    }


def _is_pipe(path: Path) -> bool:
    try:
        return stat.S_IFMT(path.stat().st_mode) in (stat.S_IFIFO, stat.S_IFCHR)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return False
    except OSError as error:
        if error.errno == errno.EINVAL:  # Windows says this of a glob.
            return False
        raise ReadError(
            f"cannot read {shown(str(path))}: {error.strerror}; give the path of a file"
        ) from error


def _nothing_at(name: str, path: Path) -> str:
    if "\n" in name:
        return f"{shown(name)} looks like a file's text; save it, and give its path"
    if is_object_url(name):
        return f"there is no data at {name}"
    if "://" in name:
        return (
            "only files and object stores such as s3:// are read, and this is another URL; download it first"
        )
    if path.is_dir():
        return f"the folder {name} holds no file that ends in {', '.join(FORMATS)}"
    if glob.escape(name) != name:
        return f"no file matches {name}"
    neighbours = [file.name for file in path.parent.glob("*")]
    hint = did_you_mean(path.name, neighbours) if nearest(path.name, neighbours) else ""
    return f"there is no file {name}{hint}"
