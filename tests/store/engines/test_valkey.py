"""A keyspace on Valkey: what is refused, and what happens as slots move and nodes fail."""

import re
import select
import socket
import socketserver
import subprocess
import threading
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from colonnade import FeatureStore
from colonnade.errors import PersistenceError, UsageError
from colonnade.store import Keyspace
from colonnade.store.engines import open_engine
from colonnade.store.engines.url import ServerUrl
from colonnade.store.engines.valkey import nodes as routing
from colonnade.store.engines.valkey.nodes import Nodes, Place
from tests.locations import needs, new_keyspace_on
from tests.servers import HOST, Valkey, free_ports, wait_until
from tests.store.engines.accounts import account, accounts, balances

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


@pytest.fixture
def replica(single):
    with needs(Valkey)(primaries=0) as server:
        [port] = server.ports
        server.call(port, "CONFIG", "SET", "masterauth", single.password, "requirepass", single.password)
        server.password = single.password
        single.call(single.ports[0], "CONFIG", "SET", "repl-ping-replica-period", 1)
        server.call(port, "REPLICAOF", HOST, single.ports[0])
        wait_until(lambda: server.call(port, "ROLE")[3] == b"connected", "the replica has caught up")
        yield server


def fail_over(old, new):
    wait_until(lambda: old.call(old.ports[0], "ROLE")[2], "the replica is listed")
    old.call(old.ports[0], "FAILOVER")
    wait_until(lambda: new.primaries() and not old.primaries(), "the replica takes over")


@pytest.mark.parametrize("may_ask_roles", [True, False])
def test_writes_follow_a_failover_outside_a_cluster(single, replica, may_ask_roles):
    url = single.url
    if not may_ask_roles:
        for server in single, replica:
            server.call(server.ports[0], "ACL", "SETUSER", "ada", "on", ">x", "~*", "+@all", "-role")
        url = f"valkey://ada:x@{HOST}:{single.ports[0]},{HOST}:{replica.ports[0]}"
    with Keyspace(url) as keyspace:
        grades = keyspace.create_column_family("grades")
        for mark, (old, new) in enumerate([(single, replica), (replica, single)]):
            fail_over(old, new)
            grades.put_row("alice", {"math": mark})
            assert grades.get_row("alice")["math"] == mark


def test_a_process_that_only_reads_leaves_a_primary_that_became_a_replica(single, replica, monkeypatch):
    monkeypatch.setattr(routing, "CHECK_ROLE_EVERY_S", 0)
    with closing(Nodes(ServerUrl.parse(single.url))) as nodes:
        nodes.call(0, "PING")
        fail_over(single, replica)
        assert nodes.call(0, "ROLE")[0] == b"master"


def test_a_replica_whose_primary_is_gone_still_answers_reads(single, replica):
    url = single.url.replace(f":{single.ports[0]}", f":{replica.ports[0]}")
    single.kill(single.ports[0])
    with closing(Nodes(ServerUrl.parse(url), patience_s=0)) as nodes:
        assert nodes.call(0, "GET", "a") is None
        with pytest.raises(PersistenceError, match="read only replica"):
            nodes.call(0, "SET", "a", 1)


def as_the_manuals_user(server, *more_rules):
    manual = (Path(__file__).parents[3] / "docs" / "scaling.md").read_text()
    [command] = re.findall(r"^ACL SETUSER .*", manual, re.MULTILINE)
    for port in server.ports:
        server.call(port, *command.split(), *more_rules)
    return f"valkey://colonnade:PASSWORD@{HOST}:{server.ports[0]}"


@pytest.mark.parametrize(("kind", "more_rules"), [("valkey", []), ("single", ["-cluster", "-role"])])
def test_the_manuals_acl_is_enough_for_a_keyspace_and_a_copy(request, kind, more_rules, clock):
    url = as_the_manuals_user(request.getfixturevalue(kind), *more_rules)
    with closing(open_engine(url)) as engine:
        family = engine.create_family("grades")
        engine.write(family, [("a", b"1"), ("b", b"2"), ("c", None)])
        engine.change(family, ["a"], lambda _key, row: row + b"1")
        assert list(engine.scan(family)) == [[("a", b"11"), ("b", b"2")]]
        assert list(engine.scan(family, reverse=True)) == [[("b", b"2"), ("a", b"11")]]
        engine.verify()
        engine.drop_family(family)
    with FeatureStore(clock=clock, online=url) as store:
        store.ingest(accounts, [account(user, 1, clock) for user in range(3)])
        store.put(accounts, account(0, 2, clock))
        store.erase(accounts, 1)
        assert balances(store, range(3)) == [2, None, 1]
        assert store.rebuild_online() == {"accounts": 2}
        store.drop_online()


def test_a_cluster_that_hides_its_slots_says_what_to_allow(valkey):
    url = ServerUrl.parse(as_the_manuals_user(valkey, "-cluster"))
    with closing(Nodes(url, patience_s=0)) as nodes, pytest.raises(PersistenceError, match="CLUSTER SLOTS"):
        nodes.run([(slot, ("GET", key)) for key, slot in (Place.tagged(f"colonnade:{n}") for n in range(9))])


def test_a_certificate_is_checked_unless_the_location_says_not_to(tmp_path):
    key, certificate, [port] = tmp_path / "key", tmp_path / "certificate", free_ports(1)
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=other -keyout {key} -out {certificate}"
    subprocess.run(request.split(), check=True, capture_output=True)
    options = f"--tls-port {port} --tls-cert-file {certificate} --tls-key-file {key} --tls-auth-clients no"
    with needs(Valkey)(primaries=0, options=options) as server:
        url = f"valkeys://:{server.password}@{HOST}:{port}"
        for query, said in ("", "self.signed"), (f"?ssl_ca_certs={certificate}", "mismatch"):
            with pytest.raises(PersistenceError, match=said):
                Keyspace(url + query)
        with pytest.raises(UsageError, match="not a Valkey address"):
            Keyspace(f"{url}?ssl_cert_reqs=never")
        with Keyspace(f"{url}?ssl_cert_reqs=none") as keyspace:
            assert keyspace.create_column_family("grades").row_count() == 0


def test_a_call_with_no_patience_waits_for_a_frozen_server_once(single, monkeypatch):
    waits, receive = [], routing._receive
    monkeypatch.setattr(routing, "CHECK_ROLE_EVERY_S", 3600)
    with closing(Nodes(ServerUrl.parse(single.url), patience_s=0, timeout_s=1)) as nodes:
        nodes.call(0, "PING")
        monkeypatch.setattr(routing, "_receive", lambda *given: waits.append(given) or receive(*given))
        with single.frozen(single.ports[0]):
            for calls in 1, 2:
                with pytest.raises(PersistenceError, match="Timeout"):
                    nodes.call(0, "PING")
                assert len(waits) == calls
        assert nodes.call(0, "PING") == b"PONG"
