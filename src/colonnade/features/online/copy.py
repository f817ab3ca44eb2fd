"""Reading through the online copy, and keeping it up with the record."""

import logging
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from colonnade.errors import ColonnadeError, PersistenceError, UsageError
from colonnade.features.online.buckets import Buckets, Held, Index, unstamped
from colonnade.features.online.catching_up import CatchUp, Wrote
from colonnade.features.stored import BUCKETS, StoredTable, bucket_of
from colonnade.store.engines.url import ServerUrl, is_valkey, redacted
from colonnade.store.engines.valkey.nodes import Nodes

CHECK_EVERY_S = 1.0
READ_TIMEOUT_S = 1.0

logger = logging.getLogger("colonnade")


@dataclass
class _Table:
    buckets: Buckets
    index: Index | None = None
    """What reads are judged by. While there is none, the record answers them."""
    checked_s: float = -math.inf
    repair: threading.Thread | None = None
    failing: bool = False


class OnlineCopy:
    """Whatever the copy cannot answer for certain, the record does, while a thread mends the copy."""

    def __init__(self, location: str, *, clock: Callable[[], float]) -> None:
        if not is_valkey(location):
            raise UsageError(f"online: {redacted(location)} is not a valkey:// location; give one, or none")
        url = ServerUrl.parse(location)
        self._keyspace, self._clock = url.keyspace, clock
        # Only a writer waits out a failover. A read has the record, and a repair is tried every second.
        self._reading = Nodes(url, patience_s=0, timeout_s=READ_TIMEOUT_S)
        self._repairing = Nodes(url, patience_s=0)
        self._writing = Nodes(url)
        self._tables: dict[str, _Table] = {}
        self._closing = threading.Event()

    def read(self, places: Sequence[tuple[StoredTable, str]]) -> list[Held]:
        """Each key's current row, with a commit as of which it is current."""
        answers = self._read_copy(places)
        if None in answers:
            _fill_from_record(places, answers)
        return answers  # type: ignore[return-value]

    def catch_up(self, stored: StoredTable, *, wrote: tuple[int, int, Sequence[str]] | None = None) -> None:
        """Return once the copy has all that the table has. `wrote` is a `Wrote`."""
        table, written = self._table(stored), Wrote(*wrote) if wrote else None
        try:
            self._catch_up(table, mend=not (written and written.keys), wrote=written)
        except PersistenceError as error:
            raise PersistenceError(
                f'the write to "{stored.name}" is safe in the store and need not be repeated,'
                f" but its online copy lacks it for now: {error}"
            ) from error

    def rebuild(self, stored: StoredTable) -> int:
        """Remove whatever the copy holds under the table's name, copy it anew, and count its keys."""
        table = self._table(stored)
        self._writing.delete_matching(table.buckets.pattern)
        return self.verify(stored)

    def verify(self, stored: StoredTable) -> int:
        """Catch up, compare the copy with the record key by key, and count the keys. Safe beside writers."""
        table, count = self._table(stored), 0
        self._catch_up(table, mend=True)
        for page in stored.engine.scan(stored.family):
            self._require_equal(table, [key for key, _ in page])
            count += len(page)
        for held in table.buckets.pages(self._writing, range(BUCKETS)):
            self._require_equal(table, held)
        return count

    def close(self) -> None:
        self._closing.set()
        for table in list(self._tables.values()):
            if table.repair:
                table.repair.join()
        for nodes in (self._reading, self._repairing, self._writing):
            nodes.close()

    def _table(self, stored: StoredTable) -> _Table:
        return self._tables.get(stored.id) or self._tables.setdefault(
            stored.id, _Table(Buckets(self._keyspace, stored))
        )

    def _require_equal(self, table: _Table, keys: list[str]) -> None:
        if not (suspects := table.buckets.differing(self._writing, keys)):
            return
        # A write may be on its way from one to the other. None can be while this is the writer.
        stored = table.buckets.stored
        with stored.engine.transaction():
            self._catch_up(table, mend=True)
            if wrong := table.buckets.differing(self._writing, suspects):
                raise PersistenceError(
                    f'{self._writing.shown} differs from the store at key {wrong[0]!r} of "{stored.name}";'
                    " rebuild the copy: colonnade copy STORE ONLINE"
                )

    def _read_copy(self, places: Sequence[tuple[StoredTable, str]]) -> list[Held | None]:
        now_s = self._clock()
        answers: list[Held | None] = [None] * len(places)
        asked, commands, last = [], [], None
        for position, (stored, key) in enumerate(places):
            if stored is not last:
                table, last = self._table(stored), stored
                index = self._trusted(table, now_s)
            if index:
                bucket = bucket_of(key)
                asked.append((position, table, index.needs[bucket], index.commit))
                commands.append(table.buckets.reading(bucket, key))
        try:
            replies = self._reading.run(commands) if commands else []
        except PersistenceError:
            for _, table, _, _ in asked:
                self._distrust(table)
            return answers
        for (position, table, needs, commit), (sealed, value) in zip(asked, replies, strict=True):
            if (has := int(sealed or 0)) < needs:
                self._distrust(table)
            else:
                row, copied_at = unstamped(value) if value else (None, 0)
                answers[position] = row, max(commit, has, copied_at)
        return answers

    def _trusted(self, table: _Table, now_s: float) -> Index | None:
        if abs(now_s - table.checked_s) >= CHECK_EVERY_S:
            table.checked_s = now_s
            try:
                table.index = None if table.failing else self._checked(table)
            except PersistenceError:
                table.index = None
            if table.index is None:
                self._start_repair(table)
        return table.index

    def _checked(self, table: _Table) -> Index | None:
        """The copy's index, if it is level with the record or a writer is making it so."""
        buckets = table.buckets
        index = buckets.index(self._reading)
        try:
            commit = buckets.stored.head().commit
        except PersistenceError:
            # The record is away, so nothing new can be written, and the copy is all there is.
            return index if table.index and index.commit >= table.index.commit else table.index
        if index.commit == commit or (
            0 < index.commit < commit and buckets.is_leased(self._reading, "publishing")
        ):
            return index
        return None

    def _distrust(self, table: _Table) -> None:
        if table.index:
            table.index = None
            self._start_repair(table)

    def _start_repair(self, table: _Table) -> None:
        if not (table.repair and table.repair.is_alive()):
            repair = threading.Thread(target=self._repair, args=[table], name="colonnade-online", daemon=True)
            repair.start()
            table.repair = repair

    def _repair(self, table: _Table) -> None:
        was_failing = table.failing
        try:
            # Every reader of a flushed copy gets here at once, and one of them is enough.
            if not table.buckets.is_leased(self._repairing, "publishing", "repairing"):
                self._catch_up(table, mend=True, nodes=self._repairing)
        except ColonnadeError as error:
            table.failing = True
            if not was_failing and not self._closing.is_set():
                logger.warning(
                    'reading "%s" from the store, not its online copy: %s', table.buckets.stored.name, error
                )

    def _catch_up(
        self, table: _Table, *, mend: bool, wrote: Wrote | None = None, nodes: Nodes | None = None
    ) -> None:
        try:
            index = CatchUp(nodes or self._writing, table.buckets, self._closing).run(mend=mend, wrote=wrote)
        except BaseException:
            table.index, table.failing = None, True
            raise
        table.index, table.failing = index, False


def _fill_from_record(places: Sequence[tuple[StoredTable, str]], answers: list[Held | None]) -> None:
    positions = defaultdict(list)
    for position, answer in enumerate(answers):
        if answer is None:
            positions[places[position][0]].append(position)
    for stored, some in positions.items():
        with stored.engine.snapshot():
            commit = stored.head().commit
            rows = stored.engine.read_many(stored.family, [places[position][1] for position in some])
        for position, row in zip(some, rows, strict=True):
            answers[position] = row, commit
