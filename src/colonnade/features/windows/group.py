"""One group's events as they are stored: a short tail, and a B+ tree whose branches hold exact summaries.

The group's *head* is one row: its tail, the tree's root, the tree's height, and the last node number used.
New events join the tail, whatever their time, and go into the tree together when it is full. So most groups
are one row, and most writes change only that. A window takes whole children from their summaries and opens
only those that its two edges cut, so its cost grows with the tree's height alone.

Distinct values have no short summary. A branch has them in a row beside it, unless it is the last of its
level: nearly every write changes those few, and a reader opens them instead.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import pairwise
from typing import Any, NamedTuple

from msgspec.msgpack import Encoder

from colonnade.errors import PersistenceError
from colonnade.features.windows.layout import CHILD, KEY, LAST_TIME, TIME, Layout, Node, Row, Series
from colonnade.features.windows.summaries import NO_PARTS, Parts
from colonnade.store.engines import Engine

ReadRows = Callable[[Sequence[str]], Sequence[bytes | None]]
Slice = tuple[Node, int, int]
"""A node's rows from one place up to another."""
Branches = list[tuple[Slice, int]]
"""Slices of branches, each with its height."""

# A key may have 900 bytes, and a character up to four.
MAX_KEY_CHARACTERS = 200
NODES_PER_WRITE = 2048

encode = Encoder().encode


class Sizes(NamedTuple):
    """The most events in a tail and in a leaf, and the most children of a branch, which is at least 2."""

    tail: int = 64
    leaf: int = 128
    branch: int = 32


SIZES = Sizes()


def head_key(key_text: str) -> str:
    """A field of `by` may hold any text, and a row's key must be short."""
    if len(key_text) <= MAX_KEY_CHARACTERS:
        return key_text
    return key_text[:MAX_KEY_CHARACTERS] + sha256(key_text.encode()).hexdigest()


def read_rows(engine: Engine, family: int, keys: Sequence[str]) -> list[bytes | None]:
    """`read_many`, which for one key costs twice what `read` does."""
    return [engine.read(family, keys[0])] if len(keys) == 1 else engine.read_many(family, keys)


def damaged(layout: Layout, problem: str) -> PersistenceError:
    table, by = layout.definition.table, ", ".join(layout.definition.by)
    return PersistenceError(
        f'the aggregate of table "{table}" by {by} is damaged: {problem}; restore the store from a backup'
    )


class Group:
    """Reads a stored group. `read` fetches the rows of nodes, from the snapshot that `head` came from."""

    __slots__ = ("_nodes", "_read", "_unions", "height", "key", "last_node", "layout", "root", "tail")

    def __init__(self, layout: Layout, key: str, head: bytes | None, read: ReadRows) -> None:
        self.layout, self.key, self._read = layout, key, read
        self._nodes: dict[int, Node] = {}
        self._unions: dict[object, tuple[Branches, set[Any]]] = {}
        self.tail: Node
        self.root: Node
        self.height: int
        """Of the root. A leaf's is 0, and so is that of a tree with nothing in it."""
        if head is None:
            self.tail, self.root = [()] * layout.leaf_width, [()] * layout.branch_width
            self.height = self.last_node = 0
        else:
            self.tail, self.root, self.height, self.last_node = layout.unpack_head(head)

    def cover(self, start: float, end: float) -> tuple[list[Slice], Branches]:
        """The events, and the whole children, that together are those with `start <= time < end`."""
        times = self.tail[TIME]
        leaves: list[Slice] = [(self.tail, bisect_left(times, start), bisect_left(times, end))]
        branches: Branches = []
        if self.height:
            self._cover(self.root, self.height, start, end, leaves, branches)
        return leaves, branches

    def tally(self, series: Series, leaves: list[Slice], branches: Branches) -> tuple[list[Any], Parts]:
        """A series over a cover: its loose values, and the summaries of the rest."""
        column = series.column
        values = [value for leaf, i, j in leaves for value in leaf[column][i:j] if value is not None]
        if not branches and "last" not in series.summaries:
            return values, NO_PARTS
        parts = dict(NO_PARTS)
        for measure, (place, _rule) in series.summaries.items():
            parts[measure] = [
                part for (node, i, j), _ in branches for part in node[place][i:j] if part is not None
            ]
        if "last" in series.summaries:
            parts["last"] = [*parts["last"], *_last_events(leaves, column)]
        return values, parts

    def distinct(self, column: int, branches: Branches) -> Iterator[Iterable[Any]]:
        """Collections that together hold each value of a column under these children."""
        for (branch, i, j), height in branches:
            children = branch[CHILD][i:j]
            if height == 1:
                for leaf in self.nodes(children, 0):
                    yield [value for value in leaf[column] if value is not None]
                continue
            for child, packed in zip(
                children, self._read(list(map(self.distinct_key, children))), strict=True
            ):
                if packed is None:
                    (node,) = self.nodes([child], height - 1)
                    yield from self.distinct(column, [(whole(node), height - 1)])
                else:
                    yield self.layout.unpack_distinct(packed)[self.layout.distinct_columns.index(column)]

    def union(self, column: int, branches: Branches, *, span: float) -> set[Any]:
        """All of `distinct`. The last is kept for each span, since windows that end nearby share children."""
        known = self._unions.get((column, span))
        if known is None or known[0] != branches:
            known = self._unions[column, span] = branches, set().union(*self.distinct(column, branches))
        return known[1]

    def distinct_under(self, branch: Node, height: int) -> list[set[Any]]:
        """What the row beside a branch holds."""
        columns, children = self.layout.distinct_columns, [(whole(branch), height)]
        return [set().union(*self.distinct(column, children)) for column in columns]

    def entry(self, number: int, node: Node, height: int) -> Row:
        """What a node's parent holds of it."""
        entry: list[Any] = [None] * self.layout.branch_width
        entry[: CHILD + 1] = node[TIME][0], node[KEY][0], node[LAST_TIME if height else TIME][-1], number
        cover: Any = ([], [(whole(node), height)]) if height else ([whole(node)], [])
        for series in self.layout.series:
            values, parts = self.tally(series, *cover)
            for place, rule in series.summaries.values():
                entry[place] = rule(values, parts)
        return tuple(entry)

    def nodes(self, numbers: Sequence[int], height: int) -> list[Node]:
        known = self._nodes
        if wanted := [number for number in numbers if number not in known]:
            unpack = self.layout.unpack_branch if height else self.layout.unpack_leaf
            for number, packed in zip(wanted, self._read(list(map(self.node_key, wanted))), strict=True):
                if packed is None:
                    raise damaged(self.layout, f"group {self.key!r} has lost some events")
                known[number] = unpack(packed)
        return [known[number] for number in numbers]

    def forget_nodes(self) -> None:
        self._nodes.clear()

    def node_key(self, number: int) -> str:
        return f"{self.key}/{number}"

    def distinct_key(self, number: int) -> str:
        return f"{self.key}/{number}d"

    def _cover(
        self, branch: Node, height: int, start: float, end: float, leaves: list[Slice], branches: Branches
    ) -> None:
        firsts, lasts = branch[TIME], branch[LAST_TIME]
        i, j = bisect_left(firsts, start), bisect_left(lasts, end)
        if i < j:
            branches.append(((branch, i, j), height))
        low, high = bisect_left(lasts, start), bisect_left(firsts, end) - 1
        if low <= high and (cut := [branch[CHILD][place] for place in {low, high} if not i <= place < j]):
            for node in self.nodes(cut, height - 1):
                if height > 1:
                    self._cover(node, height - 1, start, end, leaves, branches)
                else:
                    leaves.append((node, bisect_left(node[TIME], start), bisect_left(node[TIME], end)))


class NodeRows:
    """The rows of an aggregate's nodes as a writer sees them. It stores its changes in batches."""

    def __init__(self, read: ReadRows, write: Callable[[list[tuple[str, bytes | None]]], object]) -> None:
        self._read, self._write = read, write
        self._changed: dict[str, bytes | None] = {}

    def read(self, keys: Sequence[str]) -> list[bytes | None]:
        unchanged = [key for key in keys if key not in self._changed]
        stored = dict(zip(unchanged, self._read(unchanged) if unchanged else (), strict=True))
        return [self._changed.get(key) or stored.get(key) for key in keys]

    def set(self, key: str, row: bytes | None) -> None:
        self._changed[key] = row
        if len(self._changed) >= NODES_PER_WRITE:
            self.flush()

    def flush(self) -> None:
        if self._changed:
            self._write(sorted(self._changed.items()))
            self._changed.clear()


class GroupEdit(Group):
    """Changes a stored group."""

    __slots__ = ("_free", "_rows", "_sizes")

    def __init__(self, layout: Layout, key: str, head: bytes | None, rows: NodeRows, sizes: Sizes) -> None:
        super().__init__(layout, key, head, rows.read)
        self._rows, self._sizes = rows, sizes
        self._free: list[int] = []

    def apply(self, removed: Sequence[Row], added: Sequence[Row]) -> bytes | None:
        """Remove some stored events, then add others. Returns the new head, or `None` if no event is left."""
        tail, gone = rows_of(self.tail), []
        if removed:
            places = {event[:2] for event in removed}
            gone = sorted(places.difference([event[:2] for event in tail]))
            tail = [event for event in tail if event[:2] not in places]
        tail += added
        tail.sort()
        if len(tail) > self._sizes.tail:
            self._change_tree(gone, tail)
            tail = []
        elif gone:
            self._change_tree(gone, [])
        if not tail and not self.height:
            return None
        return encode((_columns(tail, self.layout.leaf_width), self.root, self.height, self.last_node))

    def _change_tree(self, gone: list[Row], added: list[Row]) -> None:
        if height := self.height:
            entries = self._changed(rows_of(self.root), height, gone, added, is_last=True)
        else:
            entries, height = self._store(added, 0, is_last=True), 1
        while len(entries) > self._sizes.branch:
            entries, height = self._store(entries, height, is_last=True), height + 1
        while len(entries) == 1 and height > 1:
            entries, height = self._take(entries[0][CHILD], height - 1), height - 1
        self.root, self.height = _columns(entries, self.layout.branch_width), height if entries else 0

    def _changed(
        self, rows: list[Row], height: int, gone: list[Row], added: list[Row], *, is_last: bool
    ) -> list[Row]:
        """A node's rows after a change, however many they are. `is_last` says that it ends its level."""
        if not height:
            if places := set(gone):
                rows = [event for event in rows if event[:2] not in places]
            return sorted(rows + added)
        starts = [entry[:2] for entry in rows[1:]]
        entries: list[Row] = []
        too_few: list[Row] = []
        for entry, its_gone, its_added in zip(rows, _cut(gone, starts), _cut(added, starts), strict=True):
            if not (its_gone or its_added or too_few):
                entries.append(entry)
                continue
            ends_level = is_last and entry is rows[-1]
            child = self._take(entry[CHILD], height - 1)
            child = too_few + self._changed(child, height - 1, its_gone, its_added, is_last=ends_level)
            # A child that has shrunk is merged into the next.
            if 2 * len(child) < self._room(height - 1) and entry is not rows[-1]:
                too_few = child
            else:
                entries += self._store(child, height - 1, is_last=ends_level)
                too_few = []
        return entries

    def _take(self, number: int, height: int) -> list[Row]:
        """Remove a node, and return its rows."""
        (node,) = self.nodes([number], height)
        del self._nodes[number]
        self._free.append(number)
        self._rows.set(self.node_key(number), None)
        if height and self.layout.distinct_columns:
            self._rows.set(self.distinct_key(number), None)
        return rows_of(node)

    def _store(self, rows: list[Row], height: int, *, is_last: bool) -> list[Row]:
        """Cut rows evenly into the fewest nodes, and return the entry of each."""
        count, entries = -(-len(rows) // self._room(height)), []
        for part in range(count):
            node = _columns(rows[len(rows) * part // count : len(rows) * (part + 1) // count], 0)
            self.last_node += not self._free
            number = self._free.pop() if self._free else self.last_node
            self._rows.set(self.node_key(number), encode(node))
            if height and self.layout.distinct_columns and not (is_last and part == count - 1):
                self._rows.set(self.distinct_key(number), encode(self.distinct_under(node, height)))
                self.forget_nodes()
            entries.append(self.entry(number, node, height))
        return entries

    def _room(self, height: int) -> int:
        return self._sizes.branch if height else self._sizes.leaf


def whole(node: Node) -> Slice:
    return node, 0, len(node[TIME])


def _last_events(leaves: list[Slice], column: int) -> Iterator[Row]:
    for leaf, i, j in leaves:
        for place in reversed(range(i, j)):
            if (value := leaf[column][place]) is not None:
                yield leaf[TIME][place], leaf[KEY][place], value
                break


def _cut(rows: list[Row], starts: list[Row]) -> list[list[Row]]:
    cuts = [bisect_left(rows, start) for start in starts]
    return [rows[i:j] for i, j in pairwise([0, *cuts, len(rows)])]


def rows_of(node: Node) -> list[Row]:
    return list(zip(*node, strict=True))


def _columns(rows: list[Row], width: int) -> Node:
    return list(zip(*rows, strict=True)) or [()] * width
