"""Checks that a stored aggregate holds just the events of its table's rows, and summarises them rightly."""

from collections.abc import Iterable
from functools import partial
from hashlib import blake2b
from itertools import pairwise

import msgspec

from colonnade.features.declarations.keys import key_text
from colonnade.features.storage.aggregates import StoredAggregate
from colonnade.features.storage.stored import StoredTable
from colonnade.features.windows.group import Group, ReadRows, damaged, encode, head_key, rows_of
from colonnade.features.windows.layout import CHILD, Layout, Node, Row


def verify_aggregate(stored: StoredTable, aggregate: StoredAggregate) -> None:
    """Call it inside a snapshot. It holds a page of rows at a time, so the two sides meet as a checksum."""
    engine, layout = stored.engine, Layout(aggregate.definition, stored.schema)
    expected = 0
    for page in engine.scan(stored.family):
        events = layout.events([key for key, _row in page], [row for _key, row in page])
        expected += sum([_hash(head_key(key_text(by)), event) for by, event in events])
    check = TreeCheck(layout, partial(engine.read_many, aggregate.nodes))
    for page in engine.scan(aggregate.heads):
        for key, head in page:
            check.group(key, head)
    if check.checksum != expected:
        raise damaged(layout, "its events differ from the table's rows")
    if check.node_rows != sum(map(len, engine.scan(aggregate.nodes))):
        raise damaged(layout, "it holds events that are in no group")


class TreeCheck:
    """Checks each group's tree, and adds up the hashes of its events and the rows of its nodes."""

    def __init__(self, layout: Layout, read: ReadRows) -> None:
        self._layout, self._read = layout, read
        self.checksum = self.node_rows = 0

    def group(self, key: str, head: bytes) -> None:
        try:
            group = Group(self._layout, key, head, self._read)
            self._node(group, group.tail, 0)
            if group.height:
                self._node(group, group.root, group.height)
        except (msgspec.DecodeError, ValueError, IndexError) as error:
            raise damaged(self._layout, f"group {key!r} cannot be read ({error})") from error

    def _node(self, group: Group, node: Node, height: int) -> list[Row]:
        """Returns the time and key of its first event and of its last."""
        rows = rows_of(node)
        if height:
            places = [place for entry in rows for place in self._child(group, entry, height - 1)]
        else:
            places = [event[:2] for event in rows]
            self.checksum += sum([_hash(group.key, event) for event in rows])
        if not _rise(places):
            raise damaged(self._layout, f"group {group.key!r} is out of order")
        return places[:1] + places[1:][-1:]

    def _child(self, group: Group, entry: Row, height: int) -> list[Row]:
        (child,) = group.nodes([number := entry[CHILD]], height)
        places, is_right = self._node(group, child, height), group.entry(number, child, height) == entry
        self.node_rows += 1
        if height and self._layout.distinct_columns:
            (packed,) = self._read([group.distinct_key(number)])
            if packed is not None:
                self.node_rows += 1
                is_right &= list(map(set, self._layout.unpack_distinct(packed))) == group.distinct_under(
                    child, height
                )
        if not is_right:
            raise damaged(self._layout, f"a summary of group {group.key!r} differs from its events")
        group.forget_nodes()
        return places


def _rise(places: Iterable[Row]) -> bool:
    return all(before < after for before, after in pairwise(places))


def _hash(key: str, event: Row) -> int:
    return int.from_bytes(blake2b(encode((key, event)), digest_size=8).digest())
