"""Matches a batch's columns to a contract's fields, and refuses missing and unknown ones."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import polars as pl

from colonnade.contracts.batches import Batch
from colonnade.contracts.contract import Description
from colonnade.contracts.errors import ContractError
from colonnade.contracts.frames.error_rows import ErrorRow, errors_frame
from colonnade.contracts.marks import CHECKED_BY
from colonnade.contracts.messages import MOST_UNKNOWN, unknown_name
from colonnade.errors import did_you_mean, nearest

_MOST_COMPARED = 1000


@dataclass(frozen=True, eq=False, repr=False)
class ColumnMatcher:
    """Which columns a contract wants, and which others the caller allows."""

    description: Description
    ignore_extra: bool
    #: Columns outside the contract that must be there.
    keep: tuple[str, ...] = ()

    def matched(self, names: Collection[str]) -> dict[str, str]:
        """The column that each field is read from, for the fields that have one."""
        present = set(names)
        return {
            spec.name: column
            for spec in self.description.fields
            for column in reversed(spec.columns)
            if column in present
        }

    @cached_property
    def _of_contract(self) -> set[str]:
        return {
            CHECKED_BY,
            *(name for spec in self.description.fields for name in (spec.name, *spec.columns)),
        }

    @cached_property
    def computed(self) -> list[str]:
        return [spec.name for spec in self.description.fields if spec.computed]

    def others(self, names: Collection[str]) -> list[str]:
        return [name for name in names if name not in self._of_contract]

    def require_fit(self, given: Batch) -> None:
        """Raise `ContractError` for a missing or unknown column.

        Among records, a column is missing if none has the key, and unknown only if all have it.
        """
        in_every_row: set[str] | None = None
        if isinstance(given.data, list):
            if not given.data or any(type(record) is not dict for record in given.data):
                return
            in_every_row = set(min(given.data, key=len))
            for record in given.data:
                in_every_row &= record.keys()
        if found := [*self._missing(given.names), *self.unknown(given.names, among=in_every_row)]:
            errors = errors_frame(found)
            if given.file:
                errors = errors.with_columns(line=pl.lit(None, pl.Int64), file=pl.lit(given.file))
            raise ContractError(self.description.name, errors)

    def require_none_in_index(self, levels: Collection[object], columns: Collection[object]) -> None:
        """A pandas index is never read, so a field there would seem missing, or silently get its default."""
        if not (named := [name for name in levels if isinstance(name, str)]):
            return
        in_columns = self.matched(list(map(str, columns)))
        if stranded := [column for name, column in self.matched(named).items() if name not in in_columns]:
            message = "Missing column; it is in the index, so call reset_index() first"
            errors = errors_frame([ErrorRow(None, column, "missing", None, message) for column in stranded])
            raise ContractError(self.description.name, errors)

    def _missing(self, names: Collection[str]) -> Iterator[ErrorRow]:
        matched = self.matched(names)
        wanted = [] if self.description.reshapes_records else self.description.input_fields
        absent = [spec.column for spec in wanted if spec.required and spec.name not in matched]
        supply = "add it, or give the field a default"
        if feature_set := self.description.feature_set:
            supply = f'add it; if it is a feature, first join the rows to "{feature_set}"'
        # Rows that lack all of a table's fields have not been joined, whatever their other columns resemble.
        unjoined = {
            name
            for lookup in self.description.lookups
            if matched.keys().isdisjoint(lookup.fields)
            for name in lookup.fields
        }
        others = self.others(list(islice(names, _MOST_COMPARED))) if absent else []
        for column in absent:
            match = None if column in unjoined else nearest(column, others)
            fix = f'is "{match}" meant to be it?' if match else supply
            yield ErrorRow(None, column, "missing", None, f"Missing column; {fix}")
        for column in self.keep:
            if column not in names:
                yield ErrorRow(None, column, "missing", None, f"Missing column{did_you_mean(column, names)}")

    def unknown(self, names: Collection[str], *, among: Collection[str] | None = None) -> Iterator[ErrorRow]:
        """The first of the columns that are refused. If `among` is given, only those in it count."""
        return islice(self._unknown(names, among), MOST_UNKNOWN)

    def _unknown(self, names: Collection[str], among: Collection[str] | None) -> Iterator[ErrorRow]:
        if self.description.reshapes_records:
            return
        matched = self.matched(names)
        allowed = {*matched.values(), *self.keep, *self.computed, CHECKED_BY}
        absent = [spec for spec in self.description.fields if spec.name not in matched]
        absent_columns = [column for spec in absent for column in spec.columns]
        for name in names:
            if name in allowed or (among is not None and name not in among):
                continue
            if absent_columns and name not in self._of_contract and nearest(name, absent_columns):
                yield ErrorRow(None, name, "extra_forbidden", None, unknown_name("column", name, absent))
            elif not self.ignore_extra:
                yield ErrorRow(None, name, "extra_forbidden", None, self._unwanted(name))

    def _unwanted(self, name: str) -> str:
        if name not in self._of_contract:
            return "Unknown column; declare it, drop it, or allow it with ignore_extra (--ignore-extra)"
        return unknown_name("column", name, self.description.fields)
