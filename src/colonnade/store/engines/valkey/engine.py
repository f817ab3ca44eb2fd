"""The `Engine` interface on Valkey: each row changes atomically, and nothing spans two rows.

A family is spread over buckets by a hash of the key. A bucket is a hash of rows and, in the same slot, a
sorted set of their keys, and a scan merges those sets.
"""

import heapq
import os
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NoReturn
from zlib import crc32

from colonnade.atomic import A_SERVER
from colonnade.errors import ColonnadeError, PersistenceError, UsageError
from colonnade.store.engines import refusals
from colonnade.store.engines.base import Page, Rule, changes
from colonnade.store.engines.batches import batches
from colonnade.store.engines.url import ServerUrl
from colonnade.store.engines.valkey.nodes import Command, Nodes, Place

FORMAT = 1
BUCKETS = 64
FIRST_PAGE_ROWS = 128
PAGE_ROWS = 2048
PAGE_BYTES = 4 * 2**20

# No UTF-8 holds this byte, so no row key or family name is this field. It holds the format in the hash of
# families, and is in every bucket until its family is dropped.
_MARK = b"\xff"

# Far longer than a command is sent again for.
REMEMBER_S = 300

# After the request's number, arguments come in threes: a key, the row that it must hold ("*" for any), and
# its new row. A row starts with "=", and "" is none. Returns the places, from 0, of the threes whose key held
# something else, or nil if the family is dropped. KEYS[3] remembers this writer's last request and its
# answer, so a request that is sent again, or arrives late, changes nothing.
_COMPARE_AND_SET = f"""
if redis.call('HEXISTS', KEYS[1], '\\255') == 0 then return false end
local request, last = tonumber(ARGV[1]), redis.call('GET', KEYS[3])
if last then
    local number, answer = cmsgpack.unpack(last)
    if number >= request then return answer end
end
local lost = {{}}
for i = 2, #ARGV, 3 do
    local key, old, new = ARGV[i], ARGV[i + 1], ARGV[i + 2]
    local held = old
    if old ~= '*' then
        held = redis.call('HGET', KEYS[1], key)
        held = held and '=' .. held or ''
    end
    if held ~= old then
        lost[#lost + 1] = (i - 2) / 3
    elseif new == '' then
        redis.call('HDEL', KEYS[1], key)
        redis.call('ZREM', KEYS[2], key)
    elseif redis.call('HSET', KEYS[1], key, string.sub(new, 2)) == 1 then
        redis.call('ZADD', KEYS[2], 0, key)
    end
end
redis.call('SET', KEYS[3], cmsgpack.pack(request, lost), 'EX', {REMEMBER_S})
return lost
"""


class _Writer(threading.local):
    """Gives each thread of each process a name of its own, and numbers its requests."""

    _pid = 0

    def next_request(self) -> tuple[str, int]:
        if self._pid != os.getpid():
            self._pid, self._name, self._requests = os.getpid(), os.urandom(8).hex(), 0
        self._requests += 1
        return self._name, self._requests


class ValkeyEngine:
    """An `Engine` with no transactions, snapshots or logs, on the cluster that a location names."""

    transactional = False
    path = A_SERVER

    def __init__(self, location: str, *, create: bool = True) -> None:
        self._url = ServerUrl.parse(location)
        self._nodes = Nodes(self._url)
        self._names = Place.tagged(f"{self._url.keyspace}:families")
        self._writer = _Writer()
        self._places: dict[int, list[Place]] = {}
        try:
            self._check_server(create)
        except BaseException:
            self.close()
            raise

    def now_s(self) -> float:
        return time.time()

    def is_standby(self) -> bool:
        return False

    def families(self) -> dict[str, int]:
        flat = self._on_names("HGETALL")
        named = sorted(zip(flat[::2], flat[1::2], strict=True))
        return {name.decode(): int(family) for name, family in named if name != _MARK}

    def create_family(self, name: str) -> int | None:
        # A counter could give a number out again after a failover.
        family = int.from_bytes(os.urandom(6))
        self._nodes.run([(slot, ("HSET", key, _MARK, "")) for key, slot in self._buckets(family)])
        self._on_names("HSETNX", name, family)
        if self._on_names("HGET", name) == b"%d" % family:
            return family
        self._remove_buckets(family)
        return None

    def drop_family(self, family: int) -> None:
        if (name := self._name_of(family)) is None:
            raise refusals.dropped()
        # The rows go first: a drop that is cut short leaves a name to drop again, and nothing unreachable.
        self._remove_buckets(family)
        script = (
            "if redis.call('HGET', KEYS[1], ARGV[1]) == ARGV[2] then redis.call('HDEL', KEYS[1], ARGV[1]) end"
        )
        self._nodes.call(self._names.slot, "EVAL", script, 1, self._names.key, name, family)

    def read(self, family: int, key: str) -> bytes | None:
        field = key.encode()
        bucket = self._buckets(family)[crc32(field) % BUCKETS]
        reply: list[bytes | None] = self._nodes.call(bucket.slot, "HMGET", bucket.key, field, _MARK)
        if reply[1] is None:
            raise self._no_bucket(family)
        return reply[0]

    def read_many(self, family: int, keys: Sequence[str]) -> list[bytes | None]:
        fields = list(map(str.encode, keys))
        return list(map(self._read(family, fields).__getitem__, fields))

    def scan(
        self, family: int, start: str | None = None, stop: str | None = None, *, reverse: bool = False
    ) -> Iterator[Page]:
        low, high = b"[" + (start or "").encode(), b"+" if stop is None else b"(" + stop.encode()
        fields = self._ordered_keys(family, *((high, low) if reverse else (low, high)), reverse)
        page_rows = FIRST_PAGE_ROWS
        while wanted := list(islice(fields, page_rows)):
            found = self._read(family, wanted)
            if page := [(field.decode(), value) for field in wanted if (value := found[field]) is not None]:
                mean_bytes = sum(len(value) for _, value in page) // len(page) + 1
                page_rows = min(PAGE_ROWS, PAGE_BYTES // mean_bytes + 1)
                yield page

    def change(self, family: int, keys: Sequence[str], rule: Rule) -> None:
        while keys:
            rows = self.read_many(family, keys)
            before, changed = dict(zip(keys, rows, strict=True)), changes(keys, rows, rule)
            lost = self._compare_and_set(
                family, ((key, _framed(before[key]), changed[key]) for key in changed)
            )
            keys = [key for key in keys if key in lost]

    def write(self, family: int, rows: Iterable[tuple[str, bytes | None]]) -> None:
        self._compare_and_set(family, ((key, b"*", value) for key, value in rows))

    def in_transaction(self) -> bool:
        return False

    def last_commit(self) -> None:
        return None

    def reclaim(self, *, wait: bool = True) -> bool:
        """Valkey frees memory as rows are removed."""
        return True

    def verify(self) -> None:
        script = "return redis.call('HLEN', KEYS[1]) - redis.call('ZCARD', KEYS[2])"
        for name, family in self.families().items():
            buckets = self._buckets(family)
            surplus = self._nodes.run(
                [(slot, ("EVAL", script, 2, key, f"{key}:keys")) for key, slot in buckets]
            )
            if set(surplus) != {1}:
                raise self._incomplete(name)

    def close(self) -> None:
        self._nodes.close()

    def _refuse(self, *_arguments: Any, **_options: Any) -> NoReturn:
        raise UsageError(
            f"{self._url.shown}: Valkey has no transactions or snapshots across rows, so it cannot hold"
            " feature tables or be copied whole; keep those in a file or PostgreSQL, with Valkey as `online`"
        )

    transaction = long_transaction = snapshot = read_across = stamp = restore_commit = backup = _refuse
    append = restore_blobs = entries = read_blobs = remove_blobs = rename_family = _refuse

    def _check_server(self, create: bool) -> None:
        version = self._on_names("HGET", _MARK)
        if version is None and not create:
            raise refusals.no_store(self._url.shown)
        refusals.check_format(self._url.shown, int(version or FORMAT), newest=FORMAT)
        for memory in self._nodes.on_each_primary("INFO", "memory"):
            if b"maxmemory_policy:allkeys" in memory and b"\nmaxmemory:0\r" not in memory:
                raise PersistenceError(
                    f"{self._url.shown} evicts keys when it is full, which would lose rows;"
                    " set its maxmemory-policy to noeviction"
                )
        if version is None:
            self._on_names("HSETNX", _MARK, FORMAT)

    def _on_names(self, command: str, *arguments: str | bytes | int) -> Any:
        return self._nodes.call(self._names.slot, command, self._names.key, *arguments)

    def _name_of(self, family: int) -> str | None:
        return next((name for name, number in self.families().items() if number == family), None)

    def _no_bucket(self, family: int) -> ColonnadeError:
        name = self._name_of(family)
        return refusals.dropped() if name is None else self._incomplete(name)

    def _incomplete(self, name: str) -> PersistenceError:
        return PersistenceError(
            f'{self._url.shown}: part of the family "{name}" is missing, as after a restart with no file or a'
            " drop that has not ended; drop it, and write it again or load a save file"
        )

    def _buckets(self, family: int) -> list[Place]:
        if family not in self._places:
            self._places[family] = [
                Place.tagged(f"{self._url.keyspace}:{family}:{n}") for n in range(BUCKETS)
            ]
        return self._places[family]

    def _remove_buckets(self, family: int) -> None:
        self._nodes.run([(slot, ("UNLINK", key, f"{key}:keys")) for key, slot in self._buckets(family)])

    def _read(self, family: int, fields: list[bytes]) -> dict[bytes, bytes | None]:
        buckets, wanted = self._buckets(family), defaultdict(list)
        for field in fields:
            wanted[buckets[crc32(field) % BUCKETS]].append(field)
        replies = self._nodes.run(
            [(slot, ("HMGET", key, *some, _MARK)) for (key, slot), some in wanted.items()]
        )
        if None in [reply.pop() for reply in replies]:
            raise self._no_bucket(family)
        return dict(zip(chain.from_iterable(wanted.values()), chain.from_iterable(replies), strict=True))

    def _compare_and_set(self, family: int, swaps: Iterator[tuple[str, bytes, bytes | None]]) -> set[str]:
        """Make the swaps whose rows hold what is expected, and return the keys of the others."""
        buckets, lost = self._buckets(family), set[str]()
        for batch in batches(swaps, lambda swap: len(swap[1]) + len(swap[2] or b"")):
            arguments: dict[Place, list[bytes]] = defaultdict(list)
            for key, old, new in batch:
                field = key.encode()
                arguments[buckets[crc32(field) % BUCKETS]] += (field, old, _framed(new))
            (writer, request), sent_s = self._writer.next_request(), time.monotonic()
            commands: list[tuple[int, Command]] = []
            for (bucket, slot), threes in arguments.items():
                keys = bucket, f"{bucket}:keys", f"{bucket}:{writer}"
                commands.append((slot, ("EVAL", _COMPARE_AND_SET, len(keys), *keys, request, *threes)))
            replies = self._nodes.run(commands)
            if None in replies:
                raise self._no_bucket(family)
            for threes, places in zip(arguments.values(), replies, strict=True):
                lost.update(threes[3 * place].decode() for place in places)
            if lost and time.monotonic() - sent_s > REMEMBER_S:
                raise PersistenceError(
                    f"{self._url.shown}: a write took too long to tell if it landed; read it"
                )
        return lost

    def _ordered_keys(self, family: int, first: bytes, last: bytes, reverse: bool) -> Iterator[bytes]:
        def listing(bucket: Place, first: bytes, count: int) -> tuple[int, Command]:
            order = "ZREVRANGEBYLEX" if reverse else "ZRANGEBYLEX"
            return bucket.slot, (order, f"{bucket.key}:keys", first, last, "LIMIT", 0, count)

        def continued(bucket: Place, fields: list[bytes], count: int) -> Iterator[bytes]:
            yield from fields
            while len(fields) == count:
                count = min(8 * count, PAGE_ROWS)
                [fields] = self._nodes.run([listing(bucket, b"(" + fields[-1], count)])
                yield from fields

        buckets, count = self._buckets(family), 4 * FIRST_PAGE_ROWS // BUCKETS
        starts = self._nodes.run([listing(bucket, first, count) for bucket in buckets])
        # A bucket that the server has lost lists no keys either, and its rows must not just be left out.
        silent = [bucket for bucket, fields in zip(buckets, starts, strict=True) if not fields]
        if not all(self._nodes.run([(slot, ("HEXISTS", key, _MARK)) for key, slot in silent])):
            raise self._no_bucket(family)
        return heapq.merge(*map(continued, buckets, starts, [count] * BUCKETS), reverse=reverse)


def _framed(row: bytes | None) -> bytes:
    return b"" if row is None else b"=" + row
