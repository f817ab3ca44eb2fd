"""The one writer: frames to a file, in the format that its extension names."""

import codecs
import gzip
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import date
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import polars as pl
from polars.datatypes import DataTypeClass

from colonnade.atomic import replacing
from colonnade.contracts.file_options import File
from colonnade.contracts.files.inputs import FORMATS, FileFormat, files_at, format_of, listing
from colonnade.errors import PersistenceError, UsageError
from colonnade.objects import Object, is_object_url
from colonnade.paths import FilePath

Add = Callable[[pl.DataFrame], None]

MAX_SHEET_ROWS = 1_048_576
#: Comes before text that a spreadsheet would run. An apostrophe alone could not be told from a user's own.
FORMULA_GUARD = "'\\"
_GUARD = pl.escape_regex(FORMULA_GUARD)
# Text that already starts with the guard gets one more, so that taking one off is always right.
_FORMULA = rf"(?:{_GUARD})*[=+\-@\t\r]"
_NEGATIVE_NUMBER = r"\A-[0-9]+(\.[0-9]+)?\z"
# Spreadsheets disagree about the days before this one.
_FIRST_DAY = date(1900, 3, 1)
_TEXTS = (pl.String, pl.Binary, pl.Categorical, pl.Enum)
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
    inputs = list(inputs)
    spare_inputs(target, inputs)
    # The mark overrules `encoding=`, should that be given again for this file, which is UTF-8.
    marked = file_format in ("csv", "tsv") and any(
        isinstance(each, File) and each.encoding for each in inputs
    )
    with replacing(target) as draft:
        if file_format in _TEXT_FORMATS:
            with draft.open("wb") as file, _packed(file, gzipped) as out, _text(out, file_format) as add:
                out.write(codecs.BOM_UTF8 if marked else b"")
                yield add
        else:
            with _sheet_rows(draft) if file_format == "xlsx" else _columnar(draft, file_format, path) as add:
                yield add


def spare_inputs(target: Path, inputs: Iterable[object]) -> None:
    """Refuse to write `target` if it is one of the files that the paths among `inputs` name."""
    exists = os.path.exists(target)  # noqa: PTH110 - Path.exists raises at a name that is too long
    for path in (Path(path).expanduser() for path in inputs if isinstance(path, str | os.PathLike)):
        same = exists and any(map(target.samefile, files_at(path)))
        if is_object_url(target) and is_object_url(path):
            same = str(Object.at(target)) in (str(each.place) for each in listing(File(path)))
        if same or target.resolve() == path.resolve():
            raise UsageError(
                f"{target} is in use by this command, and would be overwritten; name another file"
            )


def _packed(file: IO[bytes], gzipped: bool) -> AbstractContextManager[Any]:
    return gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0) if gzipped else file


@contextmanager
def _text(out: IO[bytes], file_format: FileFormat) -> Iterator[Add]:
    started = False

    def add(frame: pl.DataFrame) -> None:
        nonlocal started
        if file_format == "jsonl":
            out.write(_json_lines(frame))
        elif file_format != "json":
            out.write(_csv_text(frame, separator="\t" if file_format == "tsv" else ",", header=not started))
        elif frame.is_empty():
            return
        else:
            out.write((b",\n" if started else b"[\n") + _json_lines(frame).rstrip().replace(b"\n", b",\n"))
        started = True

    yield add
    if file_format == "json":
        out.write(b"\n]\n" if started else b"[]\n")


@contextmanager
def _columnar(draft: Path, file_format: FileFormat, name: FilePath) -> Iterator[Add]:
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


@contextmanager
def _sheet_rows(path: Path) -> Iterator[Add]:
    """Yield a function that adds rows. Text is written as text, so none of it runs as a formula."""
    import xlsxwriter

    with xlsxwriter.Workbook(path, {"constant_memory": True, "default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        sheet.add_write_handler(str, lambda sheet, *cell: sheet.write_string(*cell))
        sheet.freeze_panes(1, 0)
        written = 0

        def add(frame: pl.DataFrame) -> None:
            nonlocal written
            if max(written, 1) + frame.height > MAX_SHEET_ROWS:
                raise UsageError(f"a sheet holds {MAX_SHEET_ROWS:,} rows; write a .csv or .parquet file")
            if not written:
                sheet.write_row(0, 0, frame.columns, book.add_format({"bold": True}))
                for position, name in enumerate(frame.columns):
                    sheet.set_column(position, position, max(12, len(name) + 2))
                written = 1
            for row in _rows(frame):
                if sheet.write_row(written, 0, row):
                    raise UsageError(
                        f"row {written} has more text or cells than a sheet holds; write a .csv file"
                    )
                written += 1

        yield add


def _rows(frame: pl.DataFrame) -> Iterator[tuple[Any, ...]]:
    columns = list(map(_values, frame))
    if marker := _null_marker(frame):
        position, blank = marker
        for index in blank.arg_true():
            columns[position][index] = "null"
    return zip(*columns, strict=True)


def _values(column: pl.Series) -> list[Any]:
    """A value that a spreadsheet's cell would change is written as text."""
    values = _as_cells(column).to_list()
    if column.dtype.is_numeric():
        return [value if value is None or _survives(value) else str(value) for value in values]
    if column.dtype == pl.Date:
        return [value.isoformat() if value and value < _FIRST_DAY else value for value in values]
    return values


def _survives(number: Any) -> bool:
    return abs(number) < 10**15 and bool(type(number)(f"{number:.16g}") == number)


def _csv_text(frame: pl.DataFrame, *, separator: str, header: bool) -> bytes:
    cells = [_guarded(_as_cells(column)) if column.dtype in _TEXTS else _as_cells(column) for column in frame]
    if marker := _null_marker(frame):
        position, blank = marker
        cells[position] = cells[position].cast(pl.String).set(blank, "null")
    out, names = BytesIO(), _guarded(pl.Series(frame.columns, dtype=pl.String))
    table = pl.DataFrame(dict(zip(names, cells, strict=True)))
    table.write_csv(out, separator=separator, include_header=header and bool(cells))
    return out.getvalue()


def _json_lines(frame: pl.DataFrame) -> bytes:
    out = BytesIO()
    pl.DataFrame([_for_json(column) for column in frame]).write_ndjson(out)
    return out.getvalue()


def _as_cells(column: pl.Series) -> pl.Series:
    """The column as text, unless it is of numbers, booleans or dates. Lists and structs become JSON."""
    if not column.dtype.is_nested():
        return column if column.dtype.is_decimal() else _for_json(column)
    wrapped = _for_json(column).alias("v").to_frame().to_struct().struct.json_encode()
    texts = wrapped.str.strip_prefix('{"v":').str.strip_suffix("}")
    return texts.set(column.is_null(), None).alias(column.name)


def _for_json(column: pl.Series) -> pl.Series:
    if column.dtype.is_integer() or column.dtype in (pl.Float64, pl.String):
        return column
    return pl.select(_json_form(pl.lit(column), column.dtype)).to_series().alias(column.name)


def _json_form(values: pl.Expr, dtype: pl.DataType | DataTypeClass) -> pl.Expr:
    match dtype:
        case pl.Datetime(time_zone=None):
            return values.dt.to_string("%Y-%m-%dT%H:%M:%S%.f")
        case pl.Datetime():
            return values.dt.convert_time_zone("UTC").dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
        case pl.Float32():
            # Text is read by way of 64 bits, and that second rounding moves 7.038531e-26 to its neighbour.
            short = values.cast(pl.String).cast(pl.Float64)
            return pl.when(short.cast(pl.Float32) == values).then(short).otherwise(values.cast(pl.Float64))
        case pl.Time():
            return values.dt.to_string("%H:%M:%S%.f")
        case pl.Duration():
            return values.dt.to_string("iso")
        case pl.Binary():
            return values.bin.encode("base64")
        case pl.Categorical() | pl.Enum() | pl.Decimal():
            return values.cast(pl.String)
        case pl.Array(inner=inner):
            return _json_form(values.arr.to_list(), pl.List(inner))
        case pl.List(inner=inner) if inner != pl.Float64:
            return values.list.eval(_json_form(pl.element(), inner))
        case pl.Map(value=inner):
            key, value = pl.element().struct["key"], _json_form(pl.element().struct["value"], inner)
            return values.map.entries().list.eval(pl.struct(key.cast(pl.String), value=value)).list.to_map()
        case pl.Struct(fields=fields) if fields:
            parts = [
                _json_form(values.struct[i], part.dtype).alias(part.name) for i, part in enumerate(fields)
            ]
            return pl.when(values.is_not_null()).then(pl.struct(parts))
    return values


def _null_marker(frame: pl.DataFrame) -> tuple[int, pl.Series] | None:
    """The column and the rows that must say `null`, because a row that looks blank is skipped when read."""
    is_text = [dtype in (pl.String, pl.Binary) for dtype in frame.dtypes]
    if all(is_text) or not all(
        text or column.has_nulls() for text, column in zip(is_text, frame, strict=True)
    ):
        return None
    empty = [
        column.is_null() | (column.str.strip_chars() == "") if column.dtype == pl.String else column.is_null()
        for column in frame
    ]
    return is_text.index(False), pl.select(pl.all_horizontal(empty)).to_series()


def _guarded(texts: pl.Series) -> pl.Series:
    runs = texts.str.contains(rf"\A{_FORMULA}")
    if not runs.any():
        return texts
    runs &= ~texts.str.contains(_NEGATIVE_NUMBER)
    return (FORMULA_GUARD + texts).zip_with(runs, texts).alias(texts.name)


def unguarded(texts: pl.Expr) -> pl.Expr:
    """The texts without the guard that this writer gave them."""
    return texts.str.replace(rf"\A{_GUARD}({_FORMULA})", "$1")
