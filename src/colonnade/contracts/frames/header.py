"""Matches a chunk's columns to a contract's fields."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from colonnade.contracts.contract import Description
from colonnade.contracts.frames.problems import ErrorRow
from colonnade.contracts.messages import MOST_UNKNOWN, unknown_name
from colonnade.errors import did_you_mean, nearest

#: The column that names the contract whose validators have already run on a row.
CHECKED_BY = "_checked_by"
_MOST_COMPARED = 1000


@dataclass(frozen=True)
class Header:
    """Which columns a contract wants, and which others the caller allows."""

    description: Description
    ignore_extra: bool
    keep: tuple[str, ...]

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

    def missing(self, names: Collection[str]) -> Iterator[ErrorRow]:
        matched = self.matched(names)
        wanted = [] if self.description.reshapes_records else self.description.fields
        absent = [
            spec.column for spec in wanted if spec.required and not spec.computed and spec.name not in matched
        ]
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
