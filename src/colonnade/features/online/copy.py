"""The online copy as a store uses it: reads, catching up after a write, and upkeep."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from colonnade.errors import PersistenceError, UsageError
from colonnade.features.online.buckets import (
    NO_VERSION,
    BucketState,
    Held,
    commit_of,
    term_in,
    unstamped,
)
from colonnade.features.online.delivery import Wrote
from colonnade.features.online.trust import CopiedTable, CopyServer
from colonnade.features.storage.stored import BUCKETS, StoredTable, TableState, bucket_of
from colonnade.store.engines.url import ServerUrl, is_valkey, redacted


class OnlineCopy:
    """A store's copy in Valkey. Whatever it cannot answer for certain, the primary does."""

    def __init__(self, location: str, *, clock: Callable[[], float], check_every_s: float) -> None:
        if not is_valkey(location):
            raise UsageError(f"online: {redacted(location)} is not a valkey:// location; give one, or none")
        self.server = CopyServer(ServerUrl.parse(location))
        self._clock, self._check_every_s = clock, check_every_s
        self._tables: dict[str, CopiedTable] = {}

    def read(self, places: Sequence[tuple[StoredTable, str]]) -> list[Held]:
        """Each key's current row, with a commit as of which it is current, and its term."""
        answers = self._read_copy(places)
        if None in answers:
            self._read_primary(places, answers)
        return answers  # type: ignore[return-value]

    def last_state(self, stored: StoredTable) -> TableState:
        """A table's state as of the last check of its copy, which spares the primary another question."""
        trust = self._table(stored).trust
        return trust.state if trust else self.server.ask_primary(stored)[0]

    def catch_up(
        self, stored: StoredTable, state: TableState, *, previous_commit: int, keys: Sequence[str]
    ) -> None:
        """Return once the copy has the commit that left this state."""
        try:
            self._table(stored).catch_up(
                self.server.writing, state, Wrote(previous_commit, state.commit, keys)
            )
        except PersistenceError as error:
            raise PersistenceError(
                f'the write to "{stored.name}" is safe in the store and need not be repeated,'
                f" but its online copy lacks it for now: {error}"
            ) from error

    def rebuild(self, stored: StoredTable) -> int:
        """Remove whatever the copy holds under the table's name, copy it anew, and count its keys."""
        self._refuse_standby(stored)
        self.server.writing.delete_matching(self._table(stored).buckets.pattern)
        return self.verify(stored)

    def drop(self, stored: StoredTable, *, unreachable: bool) -> None:
        """Remove the table's rows from the copy, and the copy from the table's state."""
        with stored.transaction():
            if not unreachable:
                self.server.learn_name(self.server.writing)
                self._table(stored).buckets.discard_all(self.server.writing)
            state = stored.state()
            state.copies = [name for name in state.copies if name not in self.server.names]
            state.marks = state.marks if state.copies else b""
            stored.save(state)
        self._tables.pop(stored.id, None)

    def verify(self, stored: StoredTable) -> int:
        """Catch up, compare the copy with the primary, and count the keys. Safe beside writers."""
        self._refuse_standby(stored)
        table, count = self._table(stored), 0
        table.catch_up(self.server.writing, stored.state())
        for page in stored.engine.scan(stored.family):
            self._require_equal(table, [key for key, _ in page])
            count += len(page)
        for held in table.buckets.pages(self.server.writing, range(BUCKETS)):
            self._require_equal(table, held)
        return count

    def close(self) -> None:
        self.server.closing.set()
        for table in list(self._tables.values()):
            if table.repair:
                table.repair.join()
        self.server.close()

    def _table(self, stored: StoredTable) -> CopiedTable:
        return self._tables.get(stored.id) or self._tables.setdefault(
            stored.id, CopiedTable(self.server, stored, self._clock)
        )

    def _refuse_standby(self, stored: StoredTable) -> None:
        if stored.engine.is_standby():
            raise UsageError(
                f"a standby may lag behind the copy at {self.server.writing.shown};"
                " verify or rebuild the copy from the primary"
            )

    def _require_equal(self, table: CopiedTable, keys: list[str]) -> None:
        if not (suspects := table.buckets.differing(self.server.writing, keys)):
            return
        # A write may be on its way from one to the other. None can be while this is the writer.
        stored = table.buckets.stored
        with stored.transaction():
            table.catch_up(self.server.writing, stored.state())
            if wrong := table.buckets.differing(self.server.writing, suspects):
                raise PersistenceError(
                    f"{self.server.writing.shown} differs from the store at key {wrong[0]!r}"
                    f' of "{stored.name}"; rebuild the copy: colonnade copy STORE ONLINE'
                )

    def _read_copy(self, places: Sequence[tuple[StoredTable, str]]) -> list[Held | None]:
        """The answers that the copy is sure of, and `None` for the rest."""
        now_s = self._clock()
        answers: list[Held | None] = [None] * len(places)
        asked, commands, last = [], [], None
        for position, (stored, key) in enumerate(places):
            if stored is not last:
                table, last = self._table(stored), stored
                if abs(now_s - table.checked_s) >= self._check_every_s:
                    table.check()
                trust = table.trust
                commit, term = (trust.checked.commit, term_in(trust.checked.version)) if trust else (0, "")
            if trust:
                bucket = bucket_of(key)
                asked.append((position, table, bucket, trust.checked.needs(bucket), commit, term))
                commands.append(table.buckets.reading(bucket, key))
        try:
            replies = self.server.reading.run(commands) if commands else []
        except PersistenceError:
            for _, table, *_ in asked:
                table.distrust()
            return answers
        for (position, table, bucket, needs, commit, term), (held, value) in zip(asked, replies, strict=True):
            if (held or NO_VERSION) != needs:
                has, touched = BucketState.of(held)
                if has < commit_of(needs) or not table.is_known(bucket, touched):
                    table.distrust()
                    continue
                if commit_of(touched) > commit:
                    commit, term = max(commit, has), term_in(touched)
            row, copied_at = unstamped(value) if value else (None, 0)
            answers[position] = row, (seen := commit if commit > copied_at else copied_at), term
            if seen > table.served_commit:
                table.served_commit = seen
        return answers

    def _read_primary(self, places: Sequence[tuple[StoredTable, str]], answers: list[Held | None]) -> None:
        """Fill in the missing answers, from one snapshot for each table."""
        positions = defaultdict(list)
        for position, answer in enumerate(answers):
            if answer is None:
                positions[places[position][0]].append(position)
        for stored, some in positions.items():
            table = self._table(stored)
            served_commit = table.served_commit
            with stored.engine.snapshot():
                commit = (state := stored.state()).commit
                if commit < served_commit and stored.engine.is_standby():
                    raise PersistenceError(
                        f'the copy at {self.server.reading.shown} cannot answer for "{stored.name}", and the'
                        f" standby is at commit {commit}, behind commit {served_commit} that was already"
                        " served; try again, or read from the primary"
                    )
                rows = stored.engine.read_many(stored.family, [places[position][1] for position in some])
            table.served_commit = max(table.served_commit, commit)
            table.floor_commit = max(table.floor_commit, commit)
            for position, row in zip(some, rows, strict=True):
                answers[position] = row, commit, stored.term_of(state)
