"""A keyspace on Valkey: what is refused, and what happens as slots move and nodes fail."""

import select
import socket
import socketserver
import threading
from contextlib import closing, contextmanager

import pytest

from colonnade.errors import PersistenceError, UsageError
from colonnade.store import Keyspace
from colonnade.store.engines import open_engine
from colonnade.store.engines.url import ServerUrl
from colonnade.store.engines.valkey.nodes import Nodes, Place
from tests.locations import needs, new_keyspace_on
from tests.servers import HOST, Valkey, free_ports

pytestmark = pytest.mark.service

KEYS = list(map(str, range(1000)))


@pytest.fixture
def single():
    with needs(Valkey)(primaries=0) as server:
        yield server


def test_what_spans_rows_is_refused_and_never_faked(valkey):
    with Keyspace(new_keyspace_on(valkey)) as keyspace:
        for block in keyspace.transaction, keyspace.snapshot:
            with pytest.raises(UsageError, match="no transactions or snapshots"), block():
                pass


def test_a_family_is_spread_over_every_primary(valkey):
    url = new_keyspace_on(valkey)
    with Keyspace(url) as keyspace:
        grades = keyspace.create_column_family("grades")
        for n in range(200):
            grades.put_row(str(n), {"math": n})
    pattern = f"{{{url.rpartition('=')[2]}:*}}:keys"
    assert all(valkey.call(port, "KEYS", pattern) for port in valkey.primaries())


def test_slots_are_those_that_the_server_computes(valkey):
    for tag in "a", "é", "colonnade:12:63":
        assert Place.tagged(tag).slot == valkey.call(valkey.ports[0], "CLUSTER", "KEYSLOT", f"{{{tag}}}:keys")


def test_any_listed_node_will_do_even_a_replica(valkey):
    hosts = f"{HOST}:{free_ports(1)[0]},{HOST}:{valkey.ports[-1]}"
    with Keyspace(f"redis://:{valkey.password}@{hosts}?keyspace=listed") as keyspace:
        assert keyspace.create_column_family("grades").row_count() == 0


def test_one_plain_server_will_do(single):
    with Keyspace(f"{single.url}/3") as keyspace:
        keyspace.create_column_family("grades").put_row("alice", {"math": 91})
        assert keyspace.get_column_family("grades").get_row("alice")["math"] == 91
    assert single.call(single.ports[0], "DBSIZE") == 0


def test_a_server_that_evicts_is_refused(single):
    single.call(single.ports[0], "CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    with pytest.raises(PersistenceError, match="noeviction"):
        Keyspace(single.url)


def test_a_full_server_is_a_clear_error_and_its_rows_stay(single):
    with Keyspace(single.url) as keyspace:
        grades = keyspace.create_column_family("grades")
        grades.put_row("alice", {"math": 91})
        single.call(single.ports[0], "CONFIG", "SET", "maxmemory", 1)
        with pytest.raises(PersistenceError, match="maxmemory"):
            grades.put_row("alice", {"math": 0})
        assert grades.get_row("alice")["math"] == 91


def test_a_newer_format_is_refused(single):
    single.call(single.ports[0], "HSET", "{colonnade:families}", b"\xff", 2)
    with pytest.raises(PersistenceError, match=r"format 2.*upgrade"):
        Keyspace(single.url)


@pytest.mark.parametrize(
    "use",
    [
        lambda engine, family: engine.verify(),
        lambda engine, family: list(engine.scan(family)),
        lambda engine, family: engine.read_many(family, KEYS),
        lambda engine, family: engine.write(family, [(key, b"new") for key in KEYS]),
    ],
)
def test_a_lost_bucket_is_an_error_and_never_fewer_rows(single, use):
    with closing(open_engine(single.url)) as engine:
        family = engine.create_family("grades")
        engine.write(family, [(key, b"row") for key in KEYS])
        use(engine, family)
        bucket = f"{{colonnade:{family}:7}}"
        single.call(single.ports[0], "DEL", bucket, f"{bucket}:keys")
        with pytest.raises(PersistenceError, match='"grades" is missing'):
            use(engine, family)


@contextmanager
def losing_an_answer(server, meanwhile):
    """A relay's URL, and an event: once that is set, the relay hangs up in place of one write's answer."""
    armed = threading.Event()

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", server.ports[0])) as valkey:
                peer = {self.request: valkey, valkey: self.request}
                while data := (ready := select.select(list(peer), [], [])[0][0]).recv(2**16):
                    if data == b"*0\r\n" and armed.is_set():
                        armed.clear()
                        meanwhile()
                        return
                    peer[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.01]).start()
        try:
            yield server.url.replace(f":{server.ports[0]}", f":{relay.server_address[1]}"), armed
        finally:
            relay.shutdown()


@pytest.mark.parametrize("later", [b"later", b"old"])
@pytest.mark.parametrize("blind", [False, True])
def test_a_write_whose_answer_was_lost_lands_once(single, blind, later):
    with (
        closing(open_engine(single.url)) as other,
        losing_an_answer(single, lambda: other.write(family, [("a", later)])) as (url, armed),
        closing(open_engine(url)) as engine,
    ):
        family = engine.create_family("rows")
        engine.write(family, [("a", b"old")])
        armed.set()
        if blind:
            engine.write(family, [("a", b"first")])
        else:
            engine.change(family, ["a"], lambda _key, _row: b"first")
        assert engine.read(family, "a") == later


def test_two_changes_with_one_result_both_count(single):
    def add_one(_key, row):
        if rivals:
            rivals.pop().change(family, ["a"], add_one)
        return (row or b"") + b"1"

    with closing(open_engine(single.url)) as engine, closing(open_engine(single.url)) as other:
        family, rivals = engine.create_family("rows"), [other]
        engine.change(family, ["a"], add_one)
        assert engine.read(family, "a") == b"11"


def test_a_server_that_stays_away_is_an_error_and_is_found_again_when_it_returns(single):
    with closing(Nodes(ServerUrl.parse(single.url), patience_s=0.1)) as nodes:
        nodes.call(0, "PING")
        single.kill(single.ports[0])
        with pytest.raises(PersistenceError, match="refused"):
            nodes.call(0, "PING")
        single.start(single.ports[0])
        assert nodes.call(0, "PING") == b"PONG"


def test_a_key_is_followed_while_its_slot_moves_and_after():
    key, slot = Place.tagged("b")
    with needs(Valkey)() as cluster, closing(Nodes(ServerUrl.parse(cluster.url))) as nodes:
        old, new = cluster.ports[:2]
        old_id, new_id = (cluster.call(port, "CLUSTER", "MYID") for port in (old, new))
        nodes.call(slot, "INCR", key)
        cluster.call(new, "CLUSTER", "SETSLOT", slot, "IMPORTING", old_id)
        cluster.call(old, "CLUSTER", "SETSLOT", slot, "MIGRATING", new_id)
        assert nodes.call(slot, "INCR", key) == 2
        cluster.call(old, "MIGRATE", HOST, new, key, 0, 60_000, "AUTH", cluster.password)
        assert nodes.call(slot, "INCR", key) == 3
        for port in new, old:
            cluster.call(port, "CLUSTER", "SETSLOT", slot, "NODE", new_id)
        assert nodes.call(slot, "INCR", key) == 4
        assert cluster.call(new, "GET", key) == b"4"
