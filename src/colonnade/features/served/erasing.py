"""How an erase finds a key in the serving log, and keeps out the entries that servers still buffer."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from colonnade.features.declarations.keys import key_parts, key_text
from colonnade.features.read.receipts import Receipt

# An online copy's receipts may show an old commit for ever, so age decides too. It has the erase by then.
ERASE_SETTLES_S = 10
# Among an exchange's keys, this says that its request may hold keys of tables that its writer did not know.
UNLISTED = "*"
# And this, that it may hold any key in any form, as a refused request may.
ANY_KEY = "!"
MAX_NEEDLES = 16
# No instant, bool or text with an escape.
_SPELLED_ALIKE = re.compile(r"(?!true$|false$)[\w@.+ -]+", re.ASCII)

Keys = Mapping[str, Collection[str]]


def group_name(table: str, by: Sequence[str], *, is_read: bool = True) -> str:
    """What the keys of an aggregate's groups are logged under. Aggregates with one `by` share it.

    A last `/` says that a request only held the key, so that its answer has no value from the group's rows.
    """
    return "/".join([table, *by]) + ("" if is_read else "/")


@dataclass(frozen=True, kw_only=True)
class Traces:
    """The keys that are being erased from one table, as the log spells them."""

    table: str
    key_fields: tuple[str, ...]
    row_keys: frozenset[str]
    by: tuple[str, ...] = ()
    groups: frozenset[str] = frozenset()
    """The groups that are being erased, with their fields in `by`. An erase of rows has none."""
    counted_in: Mapping[tuple[str, ...], frozenset[str]]
    """For each `by`, the groups that the rows were ever in. With a `by` that is not here, any may be."""
    cutoff_us: int | None
    """An answer from before this may have counted a change that retention has since dropped."""

    @cached_property
    def by_fields(self) -> dict[tuple[str, ...], frozenset[str]]:
        """The erased keys of rows and of groups, under the fields that hold them."""
        found = {self.by: self.groups, self.key_fields: self.row_keys}
        if self.by == self.key_fields:
            found[self.by] |= self.groups
        return {fields: frozenset(map(_as_in_json, keys)) for fields, keys in found.items() if fields}

    def may_be_in(self, text: bytes) -> bool:
        """False if MessagePack or JSON surely has no erased key. It spares most segments their decoding."""
        return self._needles is None or any(needle in text for needle in self._needles)

    @cached_property
    def _needles(self) -> list[bytes] | None:
        """Bytes of which each erased key has one, however it is spelled. None if a search would not pay."""
        needles: list[bytes] = []
        for fields, keys in self.by_fields.items():
            for key in keys:
                part = max(key_parts(key, len(fields)), key=len)
                if len(needles) > MAX_NEEDLES or not _SPELLED_ALIKE.fullmatch(part):
                    return None
                needles.append(part.encode())
                if re.fullmatch(r"-?[0-9]{1,19}", part) and int(part) >= -(2**63):
                    needles.append(msgspec.msgpack.encode(int(part)))
        return needles or None

    def held_by(self, cells: Mapping[str, Any]) -> bool:
        """Whether a request has an erased key in fields of that key's names."""
        for fields, erased in self.by_fields.items():
            parts = list(map(cells.get, fields))
            if None not in parts and _as_in_json(key_text(parts)) in erased:
                return True
        return False

    def named_in(self, keys: Keys) -> bool:
        """Whether these keys name an erased row, an erased group or a finer group within one."""
        if self.groups:
            for by, key_texts in self._groups_in(keys):
                if set(self.by) <= set(by):
                    parts = (dict(zip(by, key_parts(each, len(by)), strict=True)) for each in key_texts)
                    if any(key_text([each[name] for name in self.by]) in self.groups for each in parts):
                        return True
        return not self.row_keys.isdisjoint(keys.get(self.table, ()))

    def shown_in(self, keys: Keys, time_s: float) -> bool:
        """Whether an answer for these keys names what is erased, or may have counted it."""
        is_old = self.cutoff_us is not None and time_s < self.cutoff_us / 1e6 + ERASE_SETTLES_S
        for by, _ in self._groups_in(keys):
            if key_texts := keys.get(group_name(self.table, by)):
                groups = None if is_old else self.counted_in.get(by)
                if groups is None or not groups.isdisjoint(key_texts):
                    return True
        return ANY_KEY in keys or self.named_in(keys)

    def _groups_in(self, keys: Keys) -> Iterable[tuple[tuple[str, ...], Collection[str]]]:
        for name, key_texts in keys.items():
            table, *by = name.removesuffix("/").split("/")
            if table == self.table and by:
                yield tuple(by), key_texts


class Erasure(msgspec.Struct, array_like=True, frozen=True):
    """When a table was last erased from, and the fields of its erased keys. Nothing remembers the keys."""

    commit: int
    time_s: float
    fields: frozenset[str] = frozenset()

    def follows(self, receipt_text: str, table: str) -> bool:
        """Whether a request may have come before this erase."""
        receipt = Receipt.parse(receipt_text)
        if table not in receipt.commits:
            return receipt.time_us <= 1e6 * self.time_s + 1
        return receipt.commits[table] < self.commit and receipt.time_us < 1e6 * (
            self.time_s + ERASE_SETTLES_S
        )


def unsettled(erased: Mapping[str, Erasure], oldest_s: float) -> dict[str, Erasure]:
    """The erases that a request from `oldest_s` or later may still have come before."""
    return {table: each for table, each in erased.items() if oldest_s <= each.time_s + ERASE_SETTLES_S}


def has_table(keys: Keys, table: str) -> bool:
    return any(name.partition("/")[0] == table for name in keys)


def _as_in_json(text: str) -> str:
    """A key's instant always has a fraction, and JSON leaves out one of zero."""
    return text.replace(".000000Z", "Z")
