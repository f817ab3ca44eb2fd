"""The one writer: frames to a file, in the format that its extension names."""

import gzip
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, cast

import polars as pl

from colonnade.atomic import replacing
from colonnade.contracts.files.rendering import csv_text, json_lines
from colonnade.contracts.files.sources import FORMATS, FileFormat, files_at, format_of
from colonnade.errors import PersistenceError, UsageError
from colonnade.paths import FilePath

Add = Callable[[pl.DataFrame], None]
_TEXT_FORMATS = ("csv", "tsv", "json", "jsonl")


def write(frame: pl.DataFrame, path: FilePath, *, inputs: Iterable[object] = ()) -> None:
    with writing(path, inputs=inputs) as add:
        add(frame)


@contextmanager
def writing(path: FilePath, *, inputs: Iterable[object] = ()) -> Iterator[Add]:
    """Yield a function that adds rows to `path`, which appears whole when the block ends or not at all.

    `-` is CSV on standard output. `path` may not be one of the files that the paths among `inputs` name.
    """
    if os.fspath(path) == "-":
        with _text(sys.stdout.buffer, "csv") as add:
            yield add
        sys.stdout.buffer.flush()
        return
    target = Path(path).expanduser()
    file_format, gzipped = format_of(target), target.suffix.lower() == ".gz"
    if file_format is None or (gzipped and file_format not in _TEXT_FORMATS):
        raise UsageError(f"cannot tell the format of {path}; end it in {', '.join(FORMATS)} or .csv.gz")
    spare_inputs(target, inputs)
    with replacing(target) as draft:
        if file_format in _TEXT_FORMATS:
            with draft.open("wb") as file, _packed(file, gzipped) as out, _text(out, file_format) as add:
                yield add
        elif file_format == "xlsx":
            from colonnade.contracts.files.xlsx import sheet_rows

            with sheet_rows(draft) as add:
                yield add
        else:
            with _columnar(draft, file_format, name=str(path)) as add:
                yield add


def spare_inputs(target: Path, inputs: Iterable[object]) -> None:
    """Refuse to write `target` if it is one of the files that the paths among `inputs` name."""
    exists = os.path.exists(target)  # noqa: PTH110 - Path.exists raises at a name that is too long
    for path in (Path(path).expanduser() for path in inputs if isinstance(path, str | os.PathLike)):
        same = exists and any(map(target.samefile, files_at(path)))
        if same or target.resolve() == path.resolve():
            raise UsageError(
                f"{target} is in use by this command, and would be overwritten; name another file"
            )


@contextmanager
def _packed(file: IO[bytes], gzipped: bool) -> Iterator[IO[bytes]]:
    if not gzipped:
        yield file
        return
    with gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) as out:
        yield cast(IO[bytes], out)


@contextmanager
def _text(out: IO[bytes], file_format: FileFormat) -> Iterator[Add]:
    started = False

    def add(frame: pl.DataFrame) -> None:
        nonlocal started
        if file_format == "jsonl":
            out.write(json_lines(frame))
        elif file_format != "json":
            out.write(csv_text(frame, separator="\t" if file_format == "tsv" else ",", header=not started))
        elif frame.is_empty():
            return
        else:
            out.write((b",\n" if started else b"[\n") + json_lines(frame).rstrip().replace(b"\n", b",\n"))
        started = True

    yield add
    if file_format == "json":
        out.write(b"\n]\n" if started else b"[]\n")


@contextmanager
def _columnar(draft: Path, file_format: FileFormat, *, name: str) -> Iterator[Add]:
    """Polars cannot append to a file, so each frame but the latest waits on disk until all are there."""
    with TemporaryDirectory(prefix=".draft-", dir=draft.parent) as folder:
        parts: list[pl.LazyFrame] = []
        held = [pl.DataFrame()]

        def add(frame: pl.DataFrame) -> None:
            if held[0].width:
                part = Path(folder, f"{len(parts)}.arrow")
                held[0].write_ipc(part)
                parts.append(pl.scan_ipc(part, glob=False))
            held[0] = frame

        yield add
        whole = pl.concat([*parts, held[0].lazy()], how="diagonal_relaxed")
        try:
            if file_format == "parquet":
                whole.sink_parquet(draft)
            else:
                whole.sink_ipc(draft, compat_level=pl.CompatLevel.oldest())
        except pl.exceptions.PolarsError as error:
            raise PersistenceError(f"cannot write {name}: {error}") from error
