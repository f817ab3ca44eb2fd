"""When a reader may believe a table's copy, and what it does about one that it cannot believe."""

import logging
import math
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import NamedTuple

from colonnade.atomic import A_SERVER
from colonnade.errors import ColonnadeError, PersistenceError
from colonnade.features.online.buckets import Buckets, Index, Version, commit_of, is_recent, version_of
from colonnade.features.online.delivery import CatchUp, Wrote
from colonnade.features.storage.stored import StoredTable, TableState
from colonnade.store.engines.url import ServerUrl
from colonnade.store.engines.valkey.nodes import Nodes, Place

READ_TIMEOUT_S = 1.0
PRIMARY_TIMEOUT_S = 1.0
"""How long a reader waits to check the copy against a database server, before it takes that to be away."""
# Enough keys to reach every node of a cluster.
PROBES = 128

logger = logging.getLogger("colonnade")


class CopyServer:
    """The clients of the Valkey that holds a copy, and the names that the copy goes by."""

    def __init__(self, url: ServerUrl) -> None:
        self.keyspace, self._address = url.keyspace, url.address
        self.names = {url.address}
        """What a table's state may call this copy: its address here, and where it was first used."""
        # Only a writer waits out a failover. A read has the primary, and a repair is tried every second.
        self.reading = Nodes(url, patience_s=0, timeout_s=READ_TIMEOUT_S)
        self.repairing = Nodes(url, patience_s=0)
        self.writing = Nodes(url)
        self.closing = threading.Event()
        self.told_commits: dict[str, int] = {}
        """By table id, the commit in a server's last answer, however late that came."""
        self._overdue: dict[tuple[int, str], Future[tuple[TableState, bool]]] = {}

    def ask_primary(self, stored: StoredTable) -> tuple[TableState, bool]:
        """A table's state, and whether it is a standby's.

        A server that has stopped without closing its connections fails a call only at the database's own
        deadline. So a thread does that waiting, and until it has done, no reader waits for any table.
        """
        if stored.engine.path != A_SERVER:
            return stored.state(), False
        place = os.getpid(), stored.id
        overdue = [at for at, each in self._overdue.copy().items() if at[0] == place[0] and not each.done()]
        if place not in overdue:
            answer = Future[tuple[TableState, bool]]()
            ask = partial(self._ask, stored, answer)
            threading.Thread(target=ask, name="colonnade-check", daemon=True).start()
            if wait([answer], 0 if overdue else PRIMARY_TIMEOUT_S).done:
                return answer.result()
            self._overdue[place] = answer
        raise PersistenceError("the store does not answer")

    def check_writable(self) -> None:
        """Raise if some node would refuse a write. With `XX`, these write nothing."""
        places = (Place.tagged(f"{self.keyspace}:probe:{number}") for number in range(PROBES))
        self.reading.run([(slot, ("SET", key, "", "XX")) for key, slot in places])

    def learn_name(self, nodes: Nodes) -> str:
        """The copy's first address, which the server keeps, since machines may spell it differently."""
        key, slot = Place.tagged(f"{self.keyspace}:online")
        if (name := nodes.call(slot, "GET", key)) is None:
            _, name = nodes.run([(slot, ("SET", key, self._address, "NX")), (slot, ("GET", key))])
        self.names = {self._address, name.decode()}
        return str(name.decode())

    def close(self) -> None:
        for nodes in (self.reading, self.repairing, self.writing):
            nodes.close()

    def _ask(self, stored: StoredTable, answer: Future[tuple[TableState, bool]]) -> None:
        try:
            state = stored.state()
            self.told_commits[stored.id] = state.commit
            answer.set_result((state, stored.engine.is_standby()))
        except Exception as error:  # noqa: BLE001 - The reader raises it.
            answer.set_exception(error)


class Trust(NamedTuple):
    """An index that was found to agree with the primary, and the table's state at that time."""

    checked: Index
    state: TableState
    may_lag: bool = False
    """The state is a standby's, or the primary is away, so it says nothing about later commits."""

    def knows(self, bucket: int, version: Version) -> bool:
        return (
            version == self.checked.needs(bucket)
            or is_recent(version, self.state)
            or (self.may_lag and commit_of(version) > self.state.commit)
        )


class CopiedTable:
    """What this process knows of one table's copy. A thread repairs the copy when it loses trust."""

    def __init__(self, server: CopyServer, stored: StoredTable, clock: Callable[[], float]) -> None:
        self.buckets = Buckets(server.keyspace, stored)
        self.trust: Trust | None = None
        """What reads are judged by. While there is none, the primary answers them."""
        self.checked_s = -math.inf
        self.served_commit = 0
        """The newest commit that any answer had."""
        self.floor_commit = 0
        """The newest commit that the whole table was seen at."""
        self.repair: threading.Thread | None = None
        self._server, self._stored, self._clock = server, stored, clock
        self._is_failing = False

    def check(self) -> None:
        """Compare the copy with the primary, and renew or withdraw the trust in it."""
        # A check counts from its start, and only once it has ended: writers rely on that.
        started_s = self._clock()
        trust = None if self._is_failing else self._earned_trust(must_be_level=True)
        self.trust, self.checked_s = trust, self._clock() if trust is None or trust.may_lag else started_s
        if trust is None:
            self._start_repair()
        else:
            self.floor_commit = trust.checked.commit

    def is_known(self, bucket: int, version: Version) -> bool:
        """Whether the primary has a commit that reached a bucket after the last check."""
        if (trust := self.trust) is None or trust.knows(bucket, version):
            return trust is not None
        newer = self._earned_trust(must_be_level=False)
        # Another thread's check may have withdrawn the trust meanwhile.
        if newer and self.trust is trust:
            self.trust = newer
        return newer is not None and newer.knows(bucket, version)

    def distrust(self) -> None:
        if self.trust:
            self.trust = None
            self._start_repair()

    def catch_up(self, nodes: Nodes, state: TableState, wrote: Wrote | None = None) -> None:
        """Bring the copy up to the primary, and trust it from then on."""
        server, started_s = self._server, self._clock()
        try:
            if (
                server.names.isdisjoint(state.copies)
                and (name := server.learn_name(nodes)) not in state.copies
            ):
                self._register(name)
            trust = Trust(*CatchUp(nodes, self.buckets, server.closing).run(wrote))
        except BaseException:
            self.trust, self._is_failing = None, True
            raise
        self.checked_s, self.trust, self._is_failing = started_s, trust, False

    def _earned_trust(self, *, must_be_level: bool) -> Trust | None:
        try:
            return self._compare(must_be_level=must_be_level)
        except PersistenceError:
            return None

    def _compare(self, *, must_be_level: bool) -> Trust | None:
        """Trust a copy that is level with the primary, is being made so by a writer, or leads a standby."""
        server, before = self._server, self.trust
        index = self.buckets.index(server.reading)
        try:
            state, is_standby = server.ask_primary(self._stored)
        except PersistenceError:
            # The copy is all there is, unless a slow primary has told of a commit that it lacks.
            if before is None:
                return None
            index = max(before.checked, index, key=lambda one: one.commit)
            is_behind = index.commit < server.told_commits.get(self._stored.id, 0)
            return None if is_behind else Trust(index, before.state, may_lag=True)
        if index.commit < self.floor_commit and (is_standby or index.commit < state.commit):
            return None
        if is_standby and index.commit > state.commit:
            return Trust(index, state, may_lag=True)
        if server.names.isdisjoint(state.copies):
            server.learn_name(server.reading)
        if server.names.isdisjoint(state.copies) or not index.commit or not is_recent(index.version, state):
            return None
        is_level = index.commit == state.commit
        if is_level or not must_be_level or self.buckets.publishing(server.reading) == version_of(state):
            return Trust(index, state, may_lag=is_standby)
        return None

    def _start_repair(self) -> None:
        if not (self.repair and self.repair.is_alive()):
            repair = threading.Thread(target=self._run_repair, name="colonnade-online", daemon=True)
            repair.start()
            self.repair = repair

    def _run_repair(self) -> None:
        server, stored, was_failing = self._server, self._stored, self._is_failing
        try:
            # A standby cannot tell a commit that it has yet to get from one that was lost.
            # Every reader of a flushed copy gets here at once, and one of them is enough.
            if stored.engine.is_standby() or self.buckets.is_leased(server.repairing):
                self._is_failing = False
            else:
                self.catch_up(server.repairing, stored.state())
        except ColonnadeError as error:
            self._is_failing = True
            if not was_failing and not server.closing.is_set():
                logger.warning('reading "%s" from the store, not its online copy: %s', stored.name, error)

    def _register(self, name: str) -> None:
        """Name the copy in the table's state before any row goes to it, so that no erase overlooks it."""
        stored = self._stored
        with stored.transaction():
            state = stored.state()
            state.copies = sorted({*state.copies, name})
            state.marks = state.marks or stored.new_mark(state)
            stored.save(state)
            # This raises the table to the current format, which shuts out writers that would drop the name.
            stored.save_entry(stored.entry())
