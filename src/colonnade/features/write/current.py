"""The one place where a table's current rows change. Nothing here loads Polars."""

from array import array
from collections.abc import Iterable, Sequence
from itertools import compress, repeat
from typing import Any

from colonnade.features.declarations.rows import count_deletes, rank_of
from colonnade.features.storage.stored import StoredTable, TableState
from colonnade.features.windows.keeping import AggregateWriter, writers

NO_ROW = -(2**62) - 1
"""The rank of a key that holds nothing: that of a delete, and below any change."""


def wins(rank: Any, held_rank: Any) -> Any:
    """Whether a change replaces what its key holds, or else is late. It takes arrays too."""
    return rank >= held_rank


class CurrentRows:
    """The current rows of some distinct keys, read in a transaction to be replaced or removed once.

    Keys are written fastest in the order of their text. `are_new` says that the table has none of them.
    A caller with many batches of keys shares `aggregates` between them, and flushes those at its end.
    """

    def __init__(
        self,
        stored: StoredTable,
        state: TableState,
        keys: Sequence[str],
        *,
        are_new: bool = False,
        aggregates: Sequence[AggregateWriter] = (),
    ) -> None:
        self._stored, self._state, self._keys, self._aggregates = stored, state, keys, aggregates
        self.packed: Sequence[bytes | None]
        self.ranks: Sequence[int]
        """Of what each key held."""
        if are_new:
            self.packed, self.ranks = [None] * len(keys), array("q", [NO_ROW]) * len(keys)
        else:
            self.packed = stored.engine.read_many(stored.family, keys)
            self.ranks = array("q", [NO_ROW if row is None else rank_of(row) for row in self.packed])

    def remove(self) -> None:
        """Leave the keys with nothing, not even the mark of a delete."""
        held = [row is not None for row in self.packed]
        self.replace(held, repeat(None, sum(held)), not_rows=sum(held))

    def replace(
        self, chosen: list[bool], new: Iterable[bytes | None], *, not_rows: int = 0, frame: Any = None
    ) -> None:
        """Each chosen key goes from its old row to the next in `new`.

        Whatever is derived from current rows is kept up here, in the same transaction. `not_rows` counts the
        deletes and the `None`s in `new`. An ingest also gives its new rows as a `frame`, for its aggregates.
        """
        had_no_row = count_deletes(compress(self.ranks, chosen)) if any(self.packed) else chosen.count(True)
        self._state.rows += had_no_row - not_rows
        if self._stored.aggregates:
            new = list(new)
            keys, old = list(compress(self._keys, chosen)), list(compress(self.packed, chosen))
            for aggregate in self._aggregates or writers(self._stored):
                aggregate.change(keys, old, new, frame)
                if not self._aggregates:
                    aggregate.flush()
        self._stored.engine.write(self._stored.family, zip(compress(self._keys, chosen), new, strict=True))
