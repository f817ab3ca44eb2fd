"""Reading through the online copy, and keeping it up with the store."""

import logging
import math
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from colonnade.errors import ColonnadeError, PersistenceError, UsageError
from colonnade.features.online.buckets import (
    NO_VERSION,
    Buckets,
    BucketState,
    Held,
    Index,
    Version,
    commit_of,
    is_recent,
    unstamped,
    version_of,
)
from colonnade.features.online.catch_up import CatchUp, Wrote
from colonnade.features.storage.stored import BUCKETS, MARK_BYTES, StoredTable, TableState, bucket_of
from colonnade.store.engines.url import ServerUrl, is_valkey, redacted
from colonnade.store.engines.valkey.nodes import Nodes, Place

READ_TIMEOUT_S = 1.0

logger = logging.getLogger("colonnade")


class _Trust(NamedTuple):
    """An index that was found to agree with the store, and the table's state at that time."""

    checked: Index
    state: TableState
    may_lag: bool = False
    """The state is a standby's, or the store is away, so it says nothing about later commits."""

    def knows(self, bucket: int, version: Version) -> bool:
        return (
            version == self.checked.needs(bucket)
            or is_recent(version, self.state)
            or (self.may_lag and commit_of(version) > self.state.commit)
        )


@dataclass
class _Table:
    buckets: Buckets
    trust: _Trust | None = None
    """What reads are judged by. While there is none, the store answers them."""
    checked_s: float = -math.inf
    repair: threading.Thread | None = None
    failing: bool = False
    served_commit: int = 0
    """The newest commit that any answer had."""
    floor_commit: int = 0
    """The newest commit that the whole table was seen at."""


class OnlineCopy:
    """Whatever the copy cannot answer for certain, the store does, while a thread mends the copy."""

    def __init__(self, location: str, *, clock: Callable[[], float], check_every_s: float) -> None:
        if not is_valkey(location):
            raise UsageError(f"online: {redacted(location)} is not a valkey:// location; give one, or none")
        url = ServerUrl.parse(location)
        self._keyspace, self._address = url.keyspace, url.address
        self._clock, self._check_every_s = clock, check_every_s
        self.names = {url.address}
        """What a table's state may call this copy: its address here, and where it was first used."""
        # Only a writer waits out a failover. A read has the store, and a repair is tried every second.
        self._reading = Nodes(url, patience_s=0, timeout_s=READ_TIMEOUT_S)
        self._repairing = Nodes(url, patience_s=0)
        self._writing = Nodes(url)
        self._tables: dict[str, _Table] = {}
        self._closing = threading.Event()

    def read(self, places: Sequence[tuple[StoredTable, str]]) -> list[Held]:
        """Each key's current row, with a commit as of which it is current."""
        answers = self._read_copy(places)
        if None in answers:
            self._read_store(places, answers)
        return answers  # type: ignore[return-value]

    def catch_up(
        self, stored: StoredTable, state: TableState, *, previous_commit: int, keys: Sequence[str]
    ) -> None:
        """Return once the copy has the commit that left this state."""
        table = self._table(stored)
        try:
            self._catch_up(table, state, mend=not keys, wrote=Wrote(previous_commit, state.commit, keys))
        except PersistenceError as error:
            raise PersistenceError(
                f'the write to "{stored.name}" is safe in the store and need not be repeated,'
                f" but its online copy lacks it for now: {error}"
            ) from error

    def learn_name(self, nodes: Nodes | None = None) -> str:
        """Machines may spell one server's address differently, so the server keeps the first spelling."""
        nodes, (key, slot) = nodes or self._writing, Place.tagged(f"{self._keyspace}:online")
        if (name := nodes.call(slot, "GET", key)) is None:
            _, name = nodes.run([(slot, ("SET", key, self._address, "NX")), (slot, ("GET", key))])
        self.names = {self._address, name.decode()}
        return str(name.decode())

    def rebuild(self, stored: StoredTable) -> int:
        """Remove whatever the copy holds under the table's name, copy it anew, and count its keys."""
        self._refuse_standby(stored)
        self._writing.delete_matching(self._table(stored).buckets.pattern)
        return self.verify(stored)

    def drop(self, stored: StoredTable, *, unreachable: bool) -> None:
        """Remove the table's rows from the copy, and the copy from the table's state."""
        with stored.engine.transaction():
            if not unreachable:
                self.learn_name()
                self._table(stored).buckets.discard_all(self._writing)
            state = stored.state()
            state.copies = [name for name in state.copies if name not in self.names]
            state.marks = state.marks if state.copies else b""
            stored.save(state)
        self._tables.pop(stored.id, None)

    def verify(self, stored: StoredTable) -> int:
        """Catch up, compare the copy with the store key by key, and count the keys. Safe beside writers."""
        self._refuse_standby(stored)
        table, count = self._table(stored), 0
        self._catch_up(table, stored.state(), mend=True)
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

    def _refuse_standby(self, stored: StoredTable) -> None:
        if stored.engine.is_standby():
            raise UsageError(
                f"a standby may lag behind the copy at {self._writing.shown};"
                " verify or rebuild the copy from the primary"
            )

    def _require_equal(self, table: _Table, keys: list[str]) -> None:
        if not (suspects := table.buckets.differing(self._writing, keys)):
            return
        # A write may be on its way from one to the other. None can be while this is the writer.
        stored = table.buckets.stored
        with stored.engine.transaction():
            self._catch_up(table, stored.state(), mend=True)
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
                if abs(now_s - table.checked_s) >= self._check_every_s:
                    self._check(table)
                trust = table.trust
                commit = trust.checked.commit if trust else 0
            if trust:
                bucket = bucket_of(key)
                asked.append((position, table, bucket, trust.checked.needs(bucket), commit))
                commands.append(table.buckets.reading(bucket, key))
        try:
            replies = self._reading.run(commands) if commands else []
        except PersistenceError:
            for _, table, *_ in asked:
                self._distrust(table)
            return answers
        for (position, table, bucket, needs, commit), (bucket_state, value) in zip(
            asked, replies, strict=True
        ):
            if (bucket_state or NO_VERSION) != needs:
                has, touched = BucketState.of(bucket_state)
                if has < commit_of(needs) or not self._is_known(table, bucket, touched):
                    self._distrust(table)
                    continue
                commit = max(commit, has)
            row, copied_at = unstamped(value) if value else (None, 0)
            answers[position] = row, (seen := commit if commit > copied_at else copied_at)
            if seen > table.served_commit:
                table.served_commit = seen
        return answers

    def _read_store(self, places: Sequence[tuple[StoredTable, str]], answers: list[Held | None]) -> None:
        positions = defaultdict(list)
        for position, answer in enumerate(answers):
            if answer is None:
                positions[places[position][0]].append(position)
        for stored, some in positions.items():
            table = self._table(stored)
            served_commit = table.served_commit
            with stored.engine.snapshot():
                commit = stored.state().commit
                if commit < served_commit and stored.engine.is_standby():
                    raise PersistenceError(
                        f'the copy at {self._reading.shown} cannot answer for "{stored.name}", and the'
                        f" standby is at commit {commit}, behind commit {served_commit} that was already"
                        " served; try again, or read from the primary"
                    )
                rows = stored.engine.read_many(stored.family, [places[position][1] for position in some])
            table.served_commit = max(table.served_commit, commit)
            table.floor_commit = max(table.floor_commit, commit)
            for position, row in zip(some, rows, strict=True):
                answers[position] = row, commit

    def _is_known(self, table: _Table, bucket: int, version: Version) -> bool:
        """Whether the store has a commit that reached a bucket after the last check."""
        if (trust := table.trust) is None or trust.knows(bucket, version):
            return trust is not None
        newer = self._trust(table, must_be_level=False)
        # Another thread's check may have withdrawn the trust meanwhile.
        if newer and table.trust is trust:
            table.trust = newer
        return newer is not None and newer.knows(bucket, version)

    def _check(self, table: _Table) -> None:
        # A check counts from its start, and only once it has ended: writers rely on that.
        started_s = self._clock()
        trust = None if table.failing else self._trust(table, must_be_level=True)
        table.trust, table.checked_s = trust, self._clock() if trust is None or trust.may_lag else started_s
        if trust is None:
            self._start_repair(table)
        else:
            table.floor_commit = trust.checked.commit

    def _trust(self, table: _Table, *, must_be_level: bool) -> _Trust | None:
        try:
            return self._compare(table, must_be_level=must_be_level)
        except PersistenceError:
            return None

    def _compare(self, table: _Table, *, must_be_level: bool) -> _Trust | None:
        """Trust a copy that is level with the store, is being made so by a writer, or leads a standby."""
        buckets, before = table.buckets, table.trust
        index = buckets.index(self._reading)
        try:
            state = buckets.stored.state()
            is_standby = buckets.stored.engine.is_standby()
        except PersistenceError:
            # The store is away, so nothing new can be written, and the copy is all there is.
            if before is None:
                return None
            return _Trust(max(before.checked, index, key=lambda one: one.commit), before.state, may_lag=True)
        if index.commit < table.floor_commit and (is_standby or index.commit < state.commit):
            return None
        if is_standby and index.commit > state.commit:
            return _Trust(index, state, may_lag=True)
        if self.names.isdisjoint(state.copies):
            self.learn_name(self._reading)
        if self.names.isdisjoint(state.copies) or not index.commit or not is_recent(index.version, state):
            return None
        is_level = index.commit == state.commit
        if is_level or not must_be_level or buckets.publishing(self._reading) == version_of(state):
            return _Trust(index, state, may_lag=is_standby)
        return None

    def _distrust(self, table: _Table) -> None:
        if table.trust:
            table.trust = None
            self._start_repair(table)

    def _start_repair(self, table: _Table) -> None:
        if not (table.repair and table.repair.is_alive()):
            repair = threading.Thread(target=self._repair, args=[table], name="colonnade-online", daemon=True)
            repair.start()
            table.repair = repair

    def _repair(self, table: _Table) -> None:
        stored, was_failing = table.buckets.stored, table.failing
        try:
            # A standby cannot tell a commit that it has yet to get from one that was lost.
            # Every reader of a flushed copy gets here at once, and one of them is enough.
            if stored.engine.is_standby() or table.buckets.is_leased(self._repairing):
                table.failing = False
            else:
                self._catch_up(table, stored.state(), mend=True, nodes=self._repairing)
        except ColonnadeError as error:
            table.failing = True
            if not was_failing and not self._closing.is_set():
                logger.warning('reading "%s" from the store, not its online copy: %s', stored.name, error)

    def _catch_up(
        self,
        table: _Table,
        state: TableState,
        *,
        mend: bool,
        wrote: Wrote | None = None,
        nodes: Nodes | None = None,
    ) -> None:
        nodes, started_s = nodes or self._writing, self._clock()
        try:
            if self.names.isdisjoint(state.copies) and (name := self.learn_name(nodes)) not in state.copies:
                _register(table.buckets.stored, name)
            trust = _Trust(*CatchUp(nodes, table.buckets, self._closing).run(mend=mend, wrote=wrote))
        except BaseException:
            table.trust, table.failing = None, True
            raise
        table.checked_s, table.trust, table.failing = started_s, trust, False


def _register(stored: StoredTable, name: str) -> None:
    """Name a copy in the table's state before any row goes to it, so that no write or erase overlooks it."""
    with stored.engine.transaction():
        state = stored.state()
        state.copies = sorted({*state.copies, name})
        state.marks = state.marks or os.urandom(MARK_BYTES)
        stored.save(state)
        stored.save_declarations()
