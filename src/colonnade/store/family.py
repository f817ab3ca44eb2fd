"""A column family: rows of timestamped cells, with no schema."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from colonnade.errors import UsageError
from colonnade.store import limits, rules
from colonnade.store.codec import StoredRow, unpack
from colonnade.store.edits import compact, edit, edited
from colonnade.store.engines import Engine, best_snapshot, best_transaction
from colonnade.store.errors import ColumnNotFoundError, RowNotFoundError
from colonnade.store.limits import Duration, checked_key, checked_name
from colonnade.store.queries import KeyRange, filtered, limited, live_rows
from colonnade.store.reserved import TABLE_PREFIX, refuse_reserved, table_unpacker
from colonnade.store.values import Column, Row, Tombstone

if TYPE_CHECKING:
    import polars as pl

DEFAULT_GRACE = timedelta(days=10)


class ColumnFamily:
    """A named set of rows. Get one from `Keyspace.create_column_family` or `Keyspace.get_column_family`."""

    def __init__(self, name: str, number: int, engine: Engine, clock: Callable[[], float]) -> None:
        self._name = name
        self._number = number
        self._engine = engine
        self._clock = clock
        self._is_table = name.startswith(TABLE_PREFIX)

    @property
    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<ColumnFamily {self._name!r}>"

    def put(self, row_key: str, column: Column, *, ttl: Duration | None = None) -> bool:
        """Write one cell. `False` means that it lost to a newer write or delete, and changed nothing."""
        if not isinstance(column, Column):
            raise UsageError(f"put takes a Column(name, value), not {type(column).__name__}; or use put_row")
        values = {checked_name(column.name): column.value}
        return self.put_row(row_key, values, timestamp=column.timestamp, ttl=ttl) == 1

    def put_row(
        self,
        row_key: str,
        values: Mapping[str, Any],
        *,
        timestamp: float | None = None,
        ttl: Duration | None = None,
    ) -> int:
        """Write several cells at once, leaving the row's others alone. Returns how many landed."""
        if not isinstance(values, Mapping):
            raise UsageError(f"put_row takes a mapping of name to value, not {type(values).__name__}")
        checked = {checked_name(name): limits.checked_value(value, name) for name, value in values.items()}
        write = self._checked_write(timestamp, ttl)
        return self._edit(row_key, lambda cells: rules.put(cells, checked, write()))

    def put_frame(
        self, frame: Any, *, key: str, timestamp: float | str | None = None, ttl: Duration | None = None
    ) -> int:
        """`put_row` for each row of a Polars, pandas or Arrow frame, in one transaction.

        `key` names the column of row keys. `timestamp` is a time for all rows, or names a column of times.
        Returns how many cells landed.
        """
        from colonnade.store.frames import CellFrame, write_frame

        refuse_reserved(self._name)
        column, timestamp = (timestamp, None) if isinstance(timestamp, str) else (None, timestamp)
        write = self._checked_write(timestamp, ttl)
        checked = CellFrame.of(frame, key=key, timestamp=column)
        with best_transaction(self._engine):
            return write_frame(self._engine, self._number, checked, write())

    def delete_column(self, row_key: str, name: str, *, timestamp: float | None = None) -> None:
        """Cross out a live cell. Later writes must be newer than `timestamp`: by default, the cell's own."""
        self._delete(row_key, checked_name(name), timestamp)

    def delete_row(self, row_key: str, *, timestamp: float | None = None) -> None:
        """`delete_column` for each live cell of the row."""
        self._delete(row_key, None, timestamp)

    def compact(self, *, grace: Duration = DEFAULT_GRACE) -> int:
        """Forget what has been dead for at least `grace`, give its space back, and return the count."""
        refuse_reserved(self._name)
        return compact(self._engine, [self._number], grace, self._now())

    def get_column(self, row_key: str, name: str) -> Column:
        return self.get_row(row_key).column(checked_name(name))

    def get_row(self, row_key: str) -> Row:
        key = checked_key(row_key)
        packed = self._engine.read(self._number, key)
        if packed is not None:
            stored = self._unpacker()(packed) if self._is_table else unpack(packed)
            if values := stored.live_values(self._clock()):
                return Row(key, values, stored)
        raise self._no_row(key)

    def get_rows(self, row_keys: Iterable[str]) -> dict[str, Row]:
        """The live rows among `row_keys`, by key, in the order asked."""
        keys = list(map(checked_key, _several(row_keys, "row_keys")))
        found = zip(keys, self._engine.read_many(self._number, keys), strict=True)
        return {row.key: row for row in live_rows([found], self._clock, self._unpacker)}

    def has_row(self, row_key: str) -> bool:
        try:
            self.get_row(row_key)
        except RowNotFoundError:
            return False
        return True

    def row_keys(self) -> list[str]:
        with best_snapshot(self._engine):
            return [row.key for row in self.range_query()]

    def row_count(self) -> int:
        with best_snapshot(self._engine):
            return sum(1 for _ in self.range_query())

    def get_tombstones(self) -> list[Tombstone]:
        """The deletes that compaction has not forgotten, by row key and then by name."""
        with best_snapshot(self._engine):
            return [
                Tombstone(key, name, cell.timestamp_s)
                for page in self._engine.scan(self._number)
                for key, packed in page
                if (stored := unpack(packed)).own_times
                for name, cell in sorted(stored.cells().items())
                if cell.deleted
            ]

    def to_frame(self, *, key: str = "key") -> "pl.DataFrame":
        """The live rows as a Polars frame: their keys under the name `key`, then the columns by name."""
        from colonnade.store.frames import frame_of

        with best_snapshot(self._engine):
            return frame_of(self.range_query(), key=checked_name(key))

    def range_query(
        self,
        start: str | None = None,
        end: str | None = None,
        *,
        inclusive_start: bool = True,
        inclusive_end: bool = True,
        prefix: str | None = None,
        reverse: bool = False,
        limit: int | None = None,
    ) -> Iterator[Row]:
        """Stream the live rows between two keys, in code-point order. `reverse` does not swap the bounds."""
        keys = KeyRange.between(
            start, end, inclusive_start=inclusive_start, inclusive_end=inclusive_end, prefix=prefix
        )
        pages = self._engine.scan(self._number, keys.start, keys.stop, reverse=reverse)
        return limited(live_rows(pages, self._clock, self._unpacker), limit)

    def query_with_filter(
        self,
        column_names: Iterable[str],
        start: str | None = None,
        end: str | None = None,
        *,
        where: Callable[[Row], object] | None = None,
        inclusive_start: bool = True,
        inclusive_end: bool = True,
        prefix: str | None = None,
        reverse: bool = False,
        limit: int | None = None,
    ) -> Iterator[Row]:
        """A range, cut down to some columns. Rows with none of them, or that fail `where`, are left out."""
        names = frozenset(map(checked_name, _several(column_names, "column_names")))
        if not (where is None or callable(where)):
            raise UsageError(
                f'where is a function of a row, such as lambda row: row["math"] > 50, not {where!r}'
            )
        rows = self.range_query(
            start,
            end,
            inclusive_start=inclusive_start,
            inclusive_end=inclusive_end,
            prefix=prefix,
            reverse=reverse,
        )
        return limited(filtered(rows, names, where), limit)

    def _checked_write(self, timestamp: float | None, ttl: Duration | None) -> Callable[[], rules.Write]:
        """A function that makes the `Write`, so that the clock is read once it is this writer's turn."""
        timestamp_s = None if timestamp is None else limits.checked_timestamp(timestamp)
        ttl_s = None if ttl is None else limits.checked_ttl(ttl)
        return lambda: rules.Write(timestamp_s, ttl_s, self._now())

    def _delete(self, row_key: str, name: str | None, timestamp: float | None) -> None:
        timestamp_s = None if timestamp is None else limits.checked_timestamp(timestamp)

        def rule(cells: rules.Cells) -> int:
            now_s = self._now()
            live = [each for each, cell in cells.items() if rules.is_live(cell, now_s)]
            if not live:
                raise self._no_row(row_key)
            if name is not None and name not in live:
                raise ColumnNotFoundError.among(sorted(live), row_key, name)
            names = live if name is None else [name]
            rules.delete(cells, names, timestamp_s, now_s)
            return len(names)

        self._edit(row_key, rule)

    def _edit(self, row_key: str, rule: Callable[[rules.Cells], int]) -> int:
        refuse_reserved(self._name)
        return edit(
            self._engine, self._number, [checked_key(row_key)], lambda _key, packed: edited(packed, rule)
        )

    def _unpacker(self) -> Callable[[bytes], StoredRow]:
        """The function that decodes rows. Get it after the read, as a table may just have gained a field."""
        return table_unpacker(self._engine, self._name) if self._is_table else unpack

    def _now(self) -> float:
        return limits.checked_timestamp(self._clock())

    def _no_row(self, row_key: str) -> RowNotFoundError:
        return RowNotFoundError(f'family "{self._name}" has no live row "{row_key}"')


def _several(texts: Iterable[str], argument: str) -> Iterable[str]:
    if isinstance(texts, str) or not isinstance(texts, Iterable):
        raise UsageError(f"{argument} is a list; for one, write [{texts!r}]")
    return texts
