"""The one place where a table's current rows change. Nothing here loads Polars."""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress, repeat
from operator import ge

from colonnade.features.declarations.rows import count_deletes, rank_of
from colonnade.features.storage.stored import StoredTable, TableState

NO_ROW = -(2**62) - 1
"""The rank of a key that holds nothing: that of a delete, and below any change."""


class CurrentRows:
    """The current rows of some distinct keys, read in a transaction to be replaced or removed once.

    Keys are written fastest in the order of their text. `are_new` says that the table has none of them.
    """

    def __init__(
        self, stored: StoredTable, state: TableState, keys: Sequence[str], *, are_new: bool = False
    ) -> None:
        self._stored, self._state, self._keys = stored, state, keys
        self._old = [None] * len(keys) if are_new else stored.engine.read_many(stored.family, keys)
        self.ranks = [NO_ROW if row is None else rank_of(row) for row in self._old]
        """Of what each key held. A change of a lower rank is late."""

    def offer(self, ranks: Sequence[int], pack: Callable[[list[bool]], Iterable[bytes]]) -> None:
        """Offer each key one change. `pack` is told which of them win, and gives the rows of those."""
        wins = list(map(ge, ranks, self.ranks))
        self._replace(wins, ranks, pack(wins))

    def remove(self) -> None:
        """Leave the keys with nothing, not even the mark of a delete."""
        held = [row is not None for row in self._old]
        self._replace(held, [NO_ROW] * len(held), repeat(None, sum(held)))

    def _replace(self, chosen: list[bool], ranks: Sequence[int], new: Iterable[bytes | None]) -> None:
        """Each chosen key goes from its row in `_old` to the next one in `new`.

        Whatever is derived from current rows is kept up here, in the same transaction.
        """
        old_ranks, new_ranks = compress(self.ranks, chosen), compress(ranks, chosen)
        self._state.rows += count_deletes(old_ranks) - count_deletes(new_ranks)
        self._stored.engine.write(self._stored.family, zip(compress(self._keys, chosen), new, strict=True))
