"""Batches from JSON and JSON Lines, whose values keep their types."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, compress
from typing import Any

import polars as pl

from colonnade.contracts.fields import INT64_MAX, INT64_MIN
from colonnade.contracts.files.batch import Batch
from colonnade.contracts.files.errors import MAX_COLUMNS, too_many_columns
from colonnade.contracts.files.grid import UNREADABLE, Grid
from colonnade.contracts.files.jsontext import Broken, json_records
from colonnade.contracts.files.others import read_times
from colonnade.contracts.files.sources import Source
from colonnade.contracts.files.spelling import Style
from colonnade.contracts.files.survey import TimeSurvey
from colonnade.contracts.files.wanted import Wanted
from colonnade.contracts.frames.dtypes import as_text

BATCH_BYTES = 4 * 2**20
_RECORD_OVERHEAD_BYTES = 64
Records = list[dict[str, Any]]
_DTYPES: dict[frozenset[type], pl.DataType] = {
    frozenset(): pl.Null(),
    frozenset([bool]): pl.Boolean(),
    frozenset([int]): pl.Int64(),
    frozenset([float]): pl.Float64(),
    frozenset([int, float]): pl.Float64(),
}


@dataclass
class RecordReader:
    source: Source
    wanted: Wanted
    styles: dict[str, Style] = field(default_factory=dict)

    def other_types(self) -> dict[str, pl.DataType]:
        if not self.wanted.infer_others and self.wanted.fields.keys() >= set(self.wanted.names):
            return {}
        seen: defaultdict[str, set[type]] = defaultdict(set)
        surveys = {name: TimeSurvey() for name in self.wanted.times}
        for records, grid in self._parts():
            for name in self._other_keys(records):
                seen[name].update(_type_of(record.get(name)) for record in records)
            for name, survey in surveys.items():
                survey.add(grid.cells[name], grid.lines)
        types = {
            name: _DTYPES.get(frozenset(found - {type(None)}), pl.String()) for name, found in seen.items()
        }
        for name in seen.keys() & surveys.keys():
            types[name], self.styles[name] = surveys[name].settle(self.source.name, name)
        return types

    def batches(self, other_types: Mapping[str, pl.DataType]) -> Iterator[Batch]:
        for records, grid in self._parts():
            grid, times, kept = read_times(
                grid, {name: (other_types[name], style) for name, style in self.styles.items()}
            )
            if len(kept) < len(records):
                records = [records[index] for index in kept]
            types = other_types or dict.fromkeys(self._other_keys(records), pl.String())
            others = [
                times[name] if name in times else _column(records, name, dtype)
                for name, dtype in types.items()
            ]
            data = list(map(self.wanted.read_json, records)) if self.wanted.read_json else records
            yield Batch.of(
                self.source.name, data, pl.DataFrame(others), grid, written=partial(_as_text, records)
            )

    def _other_keys(self, records: Records) -> list[str]:
        keys = _keys(records)
        if len(keys) > MAX_COLUMNS:
            raise too_many_columns(self.source.name, len(keys))
        return [name for name in keys if name not in self.wanted.fields]

    def _parts(self) -> Iterator[tuple[Records, Grid]]:
        """Records, beside a grid of their lines and their times as text."""
        found: list[tuple[int, dict[str, Any] | Broken]] = []
        size = 0
        for line, length, value in json_records(self.source):
            if size >= BATCH_BYTES:
                yield _part(found, self.wanted.times)
                found, size = [], 0
            found.append((line, value))
            size += length + _RECORD_OVERHEAD_BYTES
        yield _part(found, self.wanted.times)


def _part(found: list[tuple[int, dict[str, Any] | Broken]], times: Collection[str]) -> tuple[Records, Grid]:
    records = [value for _, value in found if isinstance(value, dict)]
    lines = pl.Series("line", [line for line, value in found if isinstance(value, dict)], dtype=pl.Int64)
    broken = [
        (line, None, value.kind, value.text, value.message)
        for line, value in found
        if isinstance(value, Broken)
    ]
    cells = pl.DataFrame([_column(records, name, pl.String()) for name in times])
    return records, Grid(cells, lines, pl.DataFrame(broken, schema=UNREADABLE, orient="row"))


def _keys(records: Records) -> list[str]:
    return list(dict.fromkeys(chain.from_iterable(records)))


def _type_of(value: Any) -> type:
    return str if type(value) is int and not INT64_MIN <= value <= INT64_MAX else type(value)


def _column(records: Records, name: str, dtype: pl.DataType) -> pl.Series:
    values = [record.get(name) for record in records]
    if dtype == pl.String:
        values = list(map(_text, values))
    column = pl.Series(_text(name), values, dtype=dtype)
    return column.fill_nan(None) if dtype == pl.Float64 else column


def _text(value: Any) -> str | None:
    return as_text(
        value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    )


def _as_text(records: Records, mask: pl.Series) -> pl.DataFrame:
    chosen = list(compress(records, mask))
    return pl.DataFrame([_column(chosen, name, pl.String()) for name in _keys(records)])
