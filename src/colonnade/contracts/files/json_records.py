"""JSON and JSON Lines, whose values keep their types and get the verdicts that requests get."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from colonnade.contracts.batches import Batch, Misfit, as_text
from colonnade.contracts.column_types import NESTED
from colonnade.contracts.fields import INT64_MAX, INT64_MIN, ValueType
from colonnade.contracts.file_options import option
from colonnade.contracts.files.errors import (
    MAX_COLUMNS,
    MAX_ROW_BYTES,
    AmbiguousFileError,
    ReadError,
    empty_file,
    row_too_long,
    too_many_columns,
)
from colonnade.contracts.files.header import Wanted
from colonnade.contracts.files.inputs import InputFile, ahead
from colonnade.contracts.json_spelling import DECODER, MAX_NESTING, decoded, is_too_deep, record_reader
from colonnade.errors import did_you_mean

BATCH_BYTES = 4 * 2**20
_RECORD_OVERHEAD_BYTES = 64
_SPACE = re.compile(r"\s*")
_WHOLE_LINE = re.compile(r"\{[^\r\n]*\}[ \t]*[\r\n]")
_DTYPES: dict[frozenset[type], pl.DataType] = {
    frozenset(): pl.Null(),
    frozenset([bool]): pl.Boolean(),
    frozenset([int]): pl.Int64(),
    frozenset([float]): pl.Float64(),
    frozenset([int, float]): pl.Float64(),
}
# The values of each type that Polars and Python read alike.
_PLAIN_VALUES: dict[pl.DataType, str] = {
    pl.Null(): "null",
    pl.Boolean(): "true|false",
    pl.Int64(): "0|-?[1-9][0-9]{0,17}",
    pl.Float64(): r"0|-?[1-9][0-9]{0,14}|-?(?:0|[1-9][0-9]*)\.[0-9]+|-?[0-9](?:\.[0-9]+)?[eE][-+]?[0-9]{1,2}",
    pl.String(): r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-cA-CefEF][0-9a-fA-F]{3})*"',
}
_PLAIN_KEY = re.compile(r"[\w .-]+")
_MOST_PLAIN_KEYS = 500
_SAMPLE_RECORDS = 1000
_SAVE_AS_RECORDS = 'save each row as an object, as pandas does with orient="records"'


class _Value(NamedTuple):
    """What stands in a record's place: a value, or an error if the text is not JSON."""

    line: int
    text: str
    value: Any


class JsonReader:
    def __init__(self, file: InputFile, wanted: Wanted) -> None:
        self._file, self._wanted = file, wanted
        self._read_spellings = record_reader(wanted.fields)
        text = _Text(file)
        if not text.peek():
            raise empty_file(file.name)
        looks_like_lines = file.format() == "jsonl" or _WHOLE_LINE.match(text.buffer, text.at)
        self._has_lines = bool(looks_like_lines) and text.peek() != "[" and not file.options.records
        self.schema, self.points = None, None

    def batches(self, types: Mapping[str, pl.DataType]) -> Iterator[Batch]:
        if not self._has_lines:
            yield from self._gathered(self._unwrapped(_Text(self._file).values()), types)
            return
        first = self._unwrapped(self._lines(next(self._file.line_blocks())[0], 1))
        schema = self._flat_schema([found.value for found in islice(first, _SAMPLE_RECORDS)])
        line = 1
        tasks = (partial(self._flat_frame, block, schema) for block, _ in self._file.line_blocks())
        for block, frame in ahead(tasks, threads=2):
            if frame is None:
                yield from self._gathered(self._lines(block, line), types)
            else:
                numbers = pl.int_range(line, line + len(frame), eager=True).alias("line")
                yield Batch(frame, lines=numbers, written=partial(_lines_as_written, block, schema))
            line += len(block.splitlines() if frame is None else frame)

    def _lines(self, block: bytes, first_line: int) -> Iterator[_Value]:
        self._file.check_line_sizes(block, first_line)
        for number, line in enumerate(block.splitlines(), first_line):
            if text := line.decode().strip():
                if is_too_deep(text):
                    raise _nested_too_deep(self._file, number)
                try:
                    value = decoded(text)
                except ValueError as error:
                    value = error
                yield _Value(number, text, value)

    def _unwrapped(self, values: Iterator[_Value]) -> Iterator[_Value]:
        """The values, unless the file is one object that seems to hold a whole table."""
        first, file, types = list(islice(values, 2)), self._file, self._wanted.types
        only = first[0].value if len(first) == 1 else None
        if isinstance(only, dict) and not (file.options.records or file.head().lstrip().startswith(b"[")):
            nested = {
                key: value
                for key, value in only.items()
                if isinstance(value, dict | list) and not (key in types and types[key].kind in NESTED)
            }
            keys = " or ".join(option("records", key) for key in islice(_keys_of_records(nested), 3))
            if keys or len(nested) == len(only) > 1:
                fix = f"for the records in it, give {keys}" if keys else _SAVE_AS_RECORDS
                raise AmbiguousFileError(
                    f"{file.name} is one object; {fix}. If it is one record, put it in an array"
                )
        return chain(first, values)

    def _flat_schema(self, records: list[Any]) -> dict[str, pl.DataType]:
        """The keys and types of these records, if a frame of them would get the verdicts that they get."""
        if self._read_spellings or self._wanted.whole_records or set(map(type, records)) != {dict}:
            return {}
        names = list(dict.fromkeys(chain.from_iterable(records)))
        if len(names) > _MOST_PLAIN_KEYS or not all(map(_PLAIN_KEY.fullmatch, names)):
            return {}
        return {name: _flat_type(records, name, self._wanted.types.get(name)) for name in names}

    def _flat_frame(self, block: bytes, schema: dict[str, pl.DataType]) -> tuple[bytes, pl.DataFrame | None]:
        """Polars coerces values and drops keys in silence, so it reads only a block that fits the schema."""
        pair = "|".join(
            f'"{pl.escape_regex(name)}": ?(?:{_PLAIN_VALUES[dtype]}|null)' for name, dtype in schema.items()
        )
        text, flat = pl.Series([block]).cast(pl.String), rf"\A(?:\{{(?:{pair})(?:, ?(?:{pair}))*\}}\r?\n)+\z"
        if not schema or len(block) > MAX_ROW_BYTES or not text.str.contains(flat)[0]:
            return block, None
        try:
            frame = pl.read_ndjson(block, schema=schema)
        except pl.exceptions.ComputeError:  # Such as a number beyond a float's range.
            return block, None
        # A null may be an absent key, and a key that a record repeats shows only in the count of all keys.
        lines, rows_with = text.str.split("\n").explode(), dict.fromkeys(schema, len(frame))
        for name in (column.name for column in frame if column.has_nulls()):
            rows_with[name] = int(lines.str.contains(f'"{name}":', literal=True).sum())
        absent = [name for name, count in rows_with.items() if count < len(frame)]
        if sum(rows_with.values()) != _count_keys(block) or not all(map(self._absent_is_null, absent)):
            return block, None
        return block, frame

    def _absent_is_null(self, name: str) -> bool:
        """Whether a record without this key gets the verdict and the values of one with a null there."""
        if name not in self._wanted.types:
            return self._wanted.ignores_extra
        return any(
            spec.name == name
            and spec.type.nullable
            and spec.default is None
            and not (spec.required or spec.sources or spec.has_validators)
            for spec in self._wanted.fields
        )

    def _gathered(self, values: Iterable[_Value], types: Mapping[str, pl.DataType]) -> Iterator[Batch]:
        held, size = list[_Value](), 0
        for found in values:
            if size >= BATCH_BYTES:
                yield self._batch(held, types)
                held, size = [], 0
            held.append(found)
            size += len(found.text) + _RECORD_OVERHEAD_BYTES
        yield self._batch(held, types)

    def _batch(self, values: list[_Value], types: Mapping[str, pl.DataType]) -> Batch:
        records = [found.value for found in values if isinstance(found.value, dict)]
        lines = pl.Series("line", [found.line for found in values if isinstance(found.value, dict)], pl.Int64)
        broken = [_unreadable(found) for found in values if not isinstance(found.value, dict)]
        keys = list(dict.fromkeys(chain.from_iterable(records)))
        if len(keys) > MAX_COLUMNS:
            raise too_many_columns(self._file.name)
        others = [
            _column(records, name, as_text=types.get(name) == pl.String)
            for name in keys
            if name not in self._wanted.types
        ]
        data = list(map(self._read_spellings, records)) if self._read_spellings else records
        return replace(
            Batch.at_lines(data, lines, broken),
            others=pl.DataFrame(others),
            written=lambda positions: _as_written([records[at] for at in positions], keys),
        )


class _Text:
    """A window that moves over a JSON file, so that an array need not fit in memory."""

    def __init__(self, file: InputFile) -> None:
        self.file, self.chunks = file, codecs.iterdecode((chunk for chunk, _ in file.text()), "utf-8")
        self.buffer, self.at, self.line = "", 0, 1

    def values(self) -> Iterator[_Value]:
        """The values of the array under the `records` key, of the file's array, or one after another."""
        key = self.file.options.records
        if key or self.peek() == "[":
            yield from self._under(key.split(".") if key else [])
        else:
            while self.peek():
                yield self._value()
        if self.peek():
            raise self._invalid("nothing should follow the array; write each row as an object")

    def _under(self, path: list[str]) -> Iterator[_Value]:
        if not path:
            yield from (self._value() for _ in self._members("[]"))
            return
        keys = []
        for _ in self._members("{}"):
            keys.append(str(self._value().value))
            self._take(":")
            if keys[-1] == path[0]:
                yield from self._under(path[1:])
            else:
                self._value()
        if path[0] not in keys:
            raise ReadError(f'{self.file.name} has no key "{path[0]}"{did_you_mean(path[0], keys)}')

    def _members(self, brackets: str) -> Iterator[None]:
        """Stops at each member of an array or an object, for the caller to read it."""
        self._take(brackets[0])
        while self.peek() != brackets[1]:
            yield
            if self.peek() != brackets[1]:
                self._take(",", f"a comma or {brackets[1]}")
        self.at += 1

    def _take(self, mark: str, wanted: str | None = None) -> None:
        if self.peek() != mark:
            raise self._invalid(f"{wanted or mark} should come here")
        self.at += 1

    def peek(self) -> str:
        """The next character after any white space, or nothing at the end."""
        while True:
            if space := _SPACE.match(self.buffer, self.at):
                self._advance(space.end())
            if self.at < len(self.buffer) or not self._more():
                return self.buffer[self.at : self.at + 1]

    def _more(self) -> bool:
        if len(self.buffer) - self.at > MAX_ROW_BYTES:
            raise row_too_long(self.file.name, self.line)
        chunk = next(self.chunks, None)
        if chunk is not None:
            self.buffer, self.at = self.buffer[self.at :] + chunk, 0
        return chunk is not None

    def _advance(self, end: int) -> None:
        self.line += self.buffer.count("\n", self.at, end)
        self.at = end

    def _value(self) -> _Value:
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self.buffer, self.at)
            except json.JSONDecodeError as error:
                at_edge = error.pos > len(self.buffer) - 12 or error.msg.startswith("Unterminated")
                if not (at_edge and self._more()):
                    self._advance(error.pos)
                    raise self._invalid(error.msg) from None
            except RecursionError:
                raise _nested_too_deep(self.file, self.line) from None
            except ValueError as error:
                raise self._invalid(str(error)) from None
            else:
                # A number may go on in the next chunk.
                if end < len(self.buffer) - 2 or not self._more():
                    break
        found = _Value(self.line, self.buffer[self.at : end], value)
        if len(found.text) > MAX_ROW_BYTES:
            raise row_too_long(self.file.name, self.line)
        if is_too_deep(found.text):
            raise _nested_too_deep(self.file, self.line)
        self._advance(end)
        return found

    def _invalid(self, problem: str) -> ReadError:
        place = f"{self.file.name}, line {self.line}"
        if near := self.buffer[self.at : self.at + 20].partition("\n")[0]:
            return ReadError(f"{place}: not valid JSON at {near!r}: {problem}")
        return ReadError(f"{place}: the JSON is cut short; export or download it again")


def _flat_type(records: list[dict[str, Any]], name: str, field: ValueType | None) -> pl.DataType:
    """The type of a key's values. Only a float field may be given floats, as 5 would become 5.0."""
    dtype = _dtype_of([record.get(name) for record in records])
    if field and field.kind == "float" and not field.reads_raw and dtype not in (pl.String, pl.Boolean):
        return pl.Float64()
    if field and dtype in (pl.Null, pl.Float64):
        return {"int": pl.Int64(), "bool": pl.Boolean()}.get(field.kind, pl.String())
    return dtype


def _count_keys(block: bytes) -> int:
    """Counts each unescaped quote before a colon: every key, and any text that starts with a colon."""
    data = np.frombuffer(block, np.uint8)
    return int(np.count_nonzero((data[:-2] != ord("\\")) & (data[1:-1] == ord('"')) & (data[2:] == ord(":"))))


def _lines_as_written(block: bytes, keys: Iterable[str], positions: pl.Series) -> pl.DataFrame:
    lines = block.splitlines()
    return _as_written([json.loads(lines[at]) for at in positions], keys)


def _nested_too_deep(file: InputFile, line: int) -> ReadError:
    return ReadError(f"{file.name}, line {line}: values are nested past the limit of {MAX_NESTING} levels")


def _keys_of_records(record: dict[str, Any]) -> Iterator[str]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _keys_of_records(value))
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield key


def _unreadable(found: _Value) -> Misfit:
    line, text, value = found
    if isinstance(value, json.JSONDecodeError):
        return line, None, "json_invalid", text, f"not valid JSON: {value.msg}, at character {value.colno}"
    if isinstance(value, ValueError):
        return line, None, "json_invalid", text, as_text(value)
    return line, None, "not_a_row", text, 'not a JSON object; write each row like {"name": value}'


def _dtype_of(values: list[Any]) -> pl.DataType:
    classes = {
        str if type(value) is int and not INT64_MIN <= value <= INT64_MAX else type(value) for value in values
    }
    return _DTYPES.get(frozenset(classes - {type(None)}), pl.String())


def _column(records: list[dict[str, Any]], name: str, *, as_text: bool) -> pl.Series:
    values = [record.get(name) for record in records]
    dtype = pl.String() if as_text else _dtype_of(values)
    column = pl.Series(_text(name), list(map(_text, values)) if dtype == pl.String else values, dtype)
    return column.fill_nan(None) if dtype == pl.Float64 else column


def _text(value: Any) -> str | None:
    return as_text(
        value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    )


def _as_written(records: list[dict[str, Any]], keys: Iterable[str]) -> pl.DataFrame:
    return pl.DataFrame([_column(records, name, as_text=True) for name in keys])
