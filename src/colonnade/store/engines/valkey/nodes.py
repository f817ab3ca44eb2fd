"""Sends each command to the node that owns its key, many at once, and follows redirects and failovers.

The client library supplies the connections and the protocol. Its cluster pipeline takes several times as
long as the servers do, and gives up before a failover ends, so the routing is here.
"""

import math
import os
import time
import weakref
from binascii import crc_hqx
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import valkey
from libvalkey import pack_command
from valkey.exceptions import (
    AuthenticationError,
    AuthorizationError,
    ReadOnlyError,
    ResponseError,
    ValkeyError,
)

from colonnade.errors import PersistenceError, UsageError
from colonnade.store.engines import refusals
from colonnade.store.engines.url import ServerUrl

SLOTS = 16384
# A cluster with default settings takes 15 seconds to declare a primary failed, and a few more to replace it.
PATIENCE_S = 30.0
TIMEOUT_S = 5.0
PAUSE_S = 0.05
# Outside a cluster, a primary that has become a replica goes on answering reads, and gives no sign of it.
CHECK_ROLE_EVERY_S = 1.0

_UNREACHABLE = (valkey.ConnectionError, valkey.TimeoutError, valkey.InvalidResponse)
_PASSING = ("MOVED ", "ASK ", "TRYAGAIN ", "CLUSTERDOWN ", "MASTERDOWN ")

Address = tuple[str, int]
Command = tuple[str | bytes | int, ...]
Links = dict[Address, Any]


class Place(NamedTuple):
    """A key, with the slot that decides its node."""

    key: str
    slot: int

    @classmethod
    def tagged(cls, tag: str) -> "Place":
        """The key `{tag}`. Any key that starts with it is in the same slot."""
        return cls(f"{{{tag}}}", crc_hqx(tag.encode(), 0) % SLOTS)


class _SlotMap(NamedTuple):
    """The primary that owns each range of slots, and when to ask again even if no command has failed."""

    last_slots: list[int]
    primaries: list[Address]
    due_s: float = math.inf

    def owner(self, slot: int) -> Address:
        return self.primaries[bisect_left(self.last_slots, slot)]


class Nodes:
    """A cluster, or a plain server and its replicas. A command may be sent twice, so must be safe to repeat.

    No wait on a node is longer than `timeout_s`, and none is tried again once a call has taken `patience_s`.
    """

    def __init__(
        self, url: ServerUrl, *, patience_s: float = PATIENCE_S, timeout_s: float = TIMEOUT_S
    ) -> None:
        self.shown = url.shown
        self._patience_s = patience_s
        self._connection_class, self._options, self._seeds = _parse(url, timeout_s)
        self._known = self._seeds
        self._map: _SlotMap | None = None
        self._idle: list[Links] = []
        self._pid = os.getpid()
        self._closer = weakref.finalize(self, _disconnect_all, self._idle)

    def call(self, slot: int, *command: str | bytes | int) -> Any:
        return self.run([(slot, command)])[0]

    def run(self, commands: Sequence[tuple[int, Command]]) -> list[Any]:
        """The reply to each command, given with its key's slot. The nodes work on them at the same time."""
        links = self._borrow()
        try:
            replies = self._run(links, commands)
        except BaseException:
            # Replies that were never read would be taken for those of the next commands.
            _disconnect_all([links])
            raise
        self._idle.append(links)
        return replies

    def on_each_primary(self, *command: str | bytes | int) -> list[Any]:
        return self.run([(slot, command) for slot in self._a_slot_of_each_primary()])

    def delete_matching(self, pattern: str) -> None:
        for slot in self._a_slot_of_each_primary():
            for keys in self._scan(slot, pattern):
                tags = [key[1 : key.index(b"}")].decode() for key in keys]
                self.run(
                    [(Place.tagged(tag).slot, ("UNLINK", key)) for tag, key in zip(tags, keys, strict=True)]
                )

    def close(self) -> None:
        self._closer()

    def _a_slot_of_each_primary(self) -> list[int]:
        self._map = None
        self.call(0, "PING")
        assert self._map is not None
        return list(dict(zip(self._map.primaries, self._map.last_slots, strict=True)).values())

    def _scan(self, slot: int, pattern: str) -> Iterator[list[bytes]]:
        cursor = None
        while cursor != b"0":
            cursor, keys = self.call(slot, "SCAN", cursor or 0, "MATCH", pattern, "COUNT", 4096)
            yield keys

    def _borrow(self) -> Links:
        if not self._closer.alive:
            raise refusals.closed(self.shown)
        if self._pid != os.getpid():
            _disconnect_all(self._idle)
            self._pid = os.getpid()
        try:
            return self._idle.pop()
        except IndexError:
            return {}

    def _run(self, links: Links, commands: Sequence[tuple[int, Command]]) -> list[Any]:
        replies: list[Any] = [None] * len(commands)
        waiting: Sequence[int] = range(len(commands))
        deadline_s, is_first = time.monotonic() + self._patience_s, True
        while True:
            slots = self._current_map(links, deadline_s)
            self._attempt(links, slots, commands, waiting, replies)
            waiting = [index for index in waiting if isinstance(replies[index], Exception)]
            if not waiting:
                return replies
            for index in waiting:
                self._raise_if_lasting(replies[index])
            self._map, error = slots._replace(due_s=-math.inf), replies[waiting[0]]
            # The first retry is free: it is all that a moved slot or an idle connection needs.
            if not is_first or isinstance(error, valkey.TimeoutError):
                if time.monotonic() >= deadline_s:
                    raise self._failure(error) from error
                time.sleep(PAUSE_S)
            is_first = False

    def _attempt(
        self,
        links: Links,
        slots: _SlotMap,
        commands: Sequence[tuple[int, Command]],
        waiting: Sequence[int],
        replies: list[Any],
    ) -> None:
        """Fill in each waiting command's reply, or the error that it met."""
        by_node = defaultdict(list)
        for index in waiting:
            by_node[slots.owner(commands[index][0])].append(index)
        failures = {
            address: self._send(links, address, [commands[index][1] for index in indexes])
            for address, indexes in by_node.items()
        }
        for address, indexes in by_node.items():
            received = _receive(links[address], len(indexes), failures[address])
            for index, reply in zip(indexes, received, strict=True):
                replies[index] = reply
                if isinstance(reply, ReadOnlyError):
                    self._pass_over(links, address)
        for index in waiting:
            if isinstance(reply := replies[index], ResponseError) and str(reply).startswith("ASK "):
                slot, command = commands[index]
                replies[index] = self._ask(links, str(reply), slots.owner(slot), command)

    def _ask(self, links: Links, redirect: str, sender: Address, command: Command) -> Any:
        """Send one command after a key that has left a slot that is being moved."""
        host, _, port = redirect.split()[2].rpartition(":")
        return self._exchange(links, (host or sender[0], int(port)), [("ASKING",), command])[1]

    def _exchange(self, links: Links, address: Address, commands: list[Command]) -> list[Any]:
        failure = self._send(links, address, commands)
        return _receive(links[address], len(commands), failure)

    def _send(self, links: Links, address: Address, commands: list[Command]) -> Exception | None:
        if address not in links:
            links[address] = self._connection_class(**self._options, host=address[0], port=address[1])
        try:
            links[address].send_packed_command([b"".join(map(pack_command, commands))])
        except (*_UNREACHABLE, ResponseError) as error:
            return error
        return None

    def _current_map(self, links: Links, deadline_s: float) -> _SlotMap:
        slots = self._map
        if slots is None or time.monotonic() >= slots.due_s:
            try:
                slots = self._map = self._discover(links, deadline_s if slots else math.inf)
            except _UNREACHABLE as error:
                # A wrong address is far likelier than a failover, so the first contact has no patience.
                if slots is None or time.monotonic() >= deadline_s:
                    raise self._failure(error) from error
        return slots

    def _discover(self, links: Links, deadline_s: float) -> _SlotMap:
        """Ask each known node for the cluster's slots or, outside a cluster, for its role."""
        asked, replica = list(self._known), None
        for address in asked:
            reply, role = self._exchange(links, address, [("CLUSTER", "SLOTS"), ("ROLE",)])
            if isinstance(reply, list) and reply:
                return self._learn(reply, address)
            # Cluster support is off, or the command is denied or unknown.
            if isinstance(reply, ResponseError) and not isinstance(role, _UNREACHABLE):
                if isinstance(role, ResponseError) or role[0] != b"slave":
                    self._known = list(dict.fromkeys([address, *self._known]))
                    return _SlotMap([SLOTS], [address], time.monotonic() + CHECK_ROLE_EVERY_S)
                replica = replica or address
                if (primary := (role[1].decode(), role[2])) not in asked:
                    asked.append(primary)
            elif isinstance(role, _UNREACHABLE):
                self._raise_if_lasting(role)
            self._pass_over(links, address)
            if isinstance(role, valkey.TimeoutError) and time.monotonic() >= deadline_s:
                break
        if replica:
            return _SlotMap([SLOTS], [replica], time.monotonic() + PATIENCE_S)
        raise (
            role if isinstance(role, _UNREACHABLE) else valkey.ConnectionError("the cluster has no slots yet")
        )

    def _pass_over(self, links: Links, address: Address) -> None:
        """Ask the others first next time, and connect anew, since a failover may move a host's name."""
        self._known = [*(other for other in self._known if other != address), address]
        links[address].disconnect()

    def _learn(self, ranges: list[Any], asked: Address) -> _SlotMap:
        shards = {
            last: [((host or b"").decode() or asked[0], port) for host, port, *_ in nodes]
            for _, last, *nodes in sorted(ranges, key=lambda entry: entry[0])
        }
        members = [address for shard in shards.values() for address in shard]
        self._known = list(dict.fromkeys([asked, *members, *self._seeds]))
        # A slot with no owner goes to a neighbour, which answers that the cluster is down.
        return _SlotMap([*list(shards)[:-1], SLOTS - 1], [shard[0] for shard in shards.values()])

    def _raise_if_lasting(self, error: Exception) -> None:
        refused = isinstance(error, AuthenticationError | AuthorizationError)
        if refused or not (
            isinstance(error, (*_UNREACHABLE, ReadOnlyError)) or str(error).startswith(_PASSING)
        ):
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> PersistenceError:
        advice = "; a cluster's user must be allowed CLUSTER SLOTS" if str(error).startswith("MOVED ") else ""
        return PersistenceError(f"{self.shown}: {error}{advice}")


def _receive(connection: Any, count: int, failure: Exception | None) -> list[Any]:
    replies: list[Any] = []
    while failure is None and len(replies) < count:
        try:
            replies.append(connection.read_response())
        except ResponseError as error:
            replies.append(error)
        except _UNREACHABLE as error:
            failure = error
    return replies + [failure] * (count - len(replies))


def _parse(url: ServerUrl, timeout_s: float) -> tuple[Any, dict[str, Any], list[Address]]:
    """The class and options of a connection, and the nodes to ask first: `host:port,host:port`."""
    try:
        parts = urlsplit(url.for_driver)
        login, at, hosts = parts.netloc.rpartition("@")
        seeds = [urlsplit(f"//{host}") for host in hosts.split(",")]
        pool = valkey.ConnectionPool.from_url(  # type: ignore[no-untyped-call]
            parts._replace(netloc=f"{login}{at}host").geturl(),
            socket_timeout=timeout_s,
            socket_connect_timeout=timeout_s,
            lib_name=None,
            lib_version=None,
        )
        pool.make_connection()
        # The library ignores a path that is no database's number, and two stores would then share one.
        int(parts.path.strip("/") or 0)
        addresses = [(seed.hostname or "localhost", seed.port or 6379) for seed in seeds]
    except (ValueError, TypeError, ValkeyError):
        # The library's own words may quote the password.
        raise UsageError(
            f"{url.shown} is not a Valkey address; write valkey://[[user]:password@]host:port[?keyspace=name]"
        ) from None
    options = {name: value for name, value in pool.connection_kwargs.items() if name != "host"}
    if parts.scheme in ("valkeys", "rediss"):
        # The library's default is to take a trusted certificate for any host.
        is_checked = options.get("ssl_cert_reqs") != "none"
        options["ssl_check_hostname"] = is_checked and options.get("ssl_check_hostname", True)
    return pool.connection_class, options, addresses


def _disconnect_all(idle: list[Links]) -> None:
    while idle:
        for connection in idle.pop().values():
            connection.disconnect()
