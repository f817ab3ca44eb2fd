"""From a path, a folder, a glob or `-` to files, each of a known format."""

import errno
import glob
import gzip
import os
import shutil
import stat
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedReader
from itertools import chain, repeat
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from colonnade.contracts.files.errors import ReadError, empty_file
from colonnade.contracts.messages import shown
from colonnade.errors import did_you_mean, nearest
from colonnade.paths import FilePath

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
_SIGNATURES: dict[bytes, FileFormat] = {
    b"PAR1\x15": "parquet",
    b"ARROW1\0": "arrow",
    ARROW_STREAM: "arrow",
    b"PK\x03\x04": "xlsx",
}


@dataclass(frozen=True)
class Source:
    """One file, and what messages call it."""

    name: str
    path: Path
    partitioned: bool = False
    """Whether folders such as `year=2024` hold some of its columns."""

    @contextmanager
    def open(self) -> Iterator[BufferedReader | gzip.GzipFile]:
        """The file's bytes, unpacked if it is gzipped."""
        try:
            with self.path.open("rb") as file:
                yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise self.damaged("gzip", error) from error
        except OSError as error:
            raise ReadError(f"cannot read {self.name}: {error.strerror}") from error

    def chunks(self, size_bytes: int) -> Iterator[tuple[bytes, bool]]:
        """The bytes in pieces, each with whether it is the last. They start small, so work starts at once."""
        with self.open() as file:
            for size in chain([size_bytes // 6 + 1, size_bytes // 3 + 1], repeat(size_bytes)):
                # A piece that ends with a line need not be copied again. In a gzip file, seeking is slow.
                if not isinstance(file, gzip.GzipFile):
                    start = file.seek(size, os.SEEK_CUR) - size
                    size += len(file.readline(min(size, 2**16)))
                    file.seek(start)
                chunk, more = file.read(size), file.peek(1)
                yield chunk, not more
                if not more:
                    return

    def head(self) -> bytes:
        with self.open() as file:
            return file.read(1024)

    def format(self) -> FileFormat:
        """The format that the first bytes show, else the one that the extension names."""
        head = self.head()
        if not head:
            raise empty_file(self.name)
        if head.startswith(b"\xd0\xcf\x11\xe0"):
            raise ReadError(f"{self.name} is an old or password-protected workbook; save it as .xlsx or CSV")
        for signature, file_format in _SIGNATURES.items():
            if head.startswith(signature):
                return file_format
        return format_of(self.path) or ("json" if head.lstrip().startswith((b"[", b"{")) else "csv")

    def damaged(self, kind: str, cause: BaseException) -> ReadError:
        detail = str(cause).strip().partition("\n")[0][:200]
        return ReadError(
            f"{self.name} is cut short, damaged or not {kind} ({detail}); export or download it again"
        )


def format_of(path: Path) -> FileFormat | None:
    return FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix)


@contextmanager
def open_sources(location: FilePath) -> Iterator[list[Source]]:
    """The files that `location` names, in order of name."""
    name = os.fspath(location)
    path = Path(name).expanduser()
    if name == "-" or _is_pipe(path):
        # A column is decided by all of its cells, and a pipe cannot be read twice.
        with TemporaryDirectory(prefix="colonnade-") as folder:
            copy = Path(folder, "piped")
            _drain(name, copy)
            yield [Source("standard input" if name == "-" else name, copy)]
    elif path.is_file():
        yield [Source(name, path)]
    elif files := files_at(path):
        yield [Source(str(file), file, "=" in os.path.relpath(file.parent, path)) for file in files]
    else:
        raise ReadError(_nothing_at(name, path))


def files_at(path: Path) -> list[Path]:
    """The file itself, the data files under a folder, or the matches of a glob."""
    if path.is_file():
        return [path]
    if not path.is_dir():
        matches = glob.glob(str(path), recursive=True)  # noqa: PTH207 - Path.glob refuses an absolute pattern
        return sorted(file for file in map(Path, matches) if file.is_file())
    return sorted(
        file
        for file in path.rglob("*")
        if format_of(file)
        and file.is_file()
        # Drafts, Spark's bookkeeping and Excel's lock files.
        and not any(part.startswith((".", "_", "~$")) for part in file.relative_to(path).parts)
    )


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


def _drain(name: str, copy: Path) -> None:
    with copy.open("wb") as out:
        if name == "-":
            shutil.copyfileobj(sys.stdin.buffer, out)
        else:
            with Path(name).open("rb") as pipe:
                shutil.copyfileobj(pipe, out)


def _nothing_at(name: str, path: Path) -> str:
    if "\n" in name:
        return f"{shown(name)} looks like a file's text; save it, and give its path"
    if "://" in name:
        return f"{name} is a URL, and only local files are read; download it first"
    if path.is_dir():
        return f"the folder {name} holds no file that ends in {', '.join(FORMATS)}"
    if glob.escape(name) != name:
        return f"no file matches {name}"
    neighbours = [file.name for file in path.parent.glob("*")]
    hint = did_you_mean(path.name, neighbours) if nearest(path.name, neighbours) else ""
    return f"there is no file {name}{hint}"
