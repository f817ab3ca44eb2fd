import json
import os
import signal
import socket
import sys
from datetime import UTC, datetime
from pathlib import Path

import httpx2
import psutil
import pytest

from colonnade import FeatureStore
from colonnade.server import audit, runner
from colonnade.testing import FakeClock
from tests.server import definitions
from tests.server.definitions import borrowers, risk
from tests.server.process import PATIENCE_S, serving
from tests.server.records import borrower, fill, loan

ROWS = "/tables/borrowers/rows"


def test_sigterm_finishes_a_request_that_is_under_way_and_flushes_the_log(tmp_path, store, risk_model):
    store.close()
    risk_model.save("default.cnm")
    body = json.dumps(borrower(70, datetime.now(UTC))).encode()
    head = (
        f"POST {ROWS} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\nExpect: 100-continue\r\n\r\n"
    )
    with (
        serving(tmp_path, "--model", "default.cnm") as server,
        socket.create_connection(("127.0.0.1", server.port), PATIENCE_S) as slow,
        socket.create_connection(("127.0.0.1", server.port), PATIENCE_S) as idle,
        server.client() as client,
    ):
        slow.sendall(head.encode())
        assert b"100 Continue" in slow.recv(1000)
        assert "probability" in client.post("/models/default/score", json=loan()).json()
        server.process.terminate()
        assert idle.recv(1) == b""  # Idle connections close as the draining begins.
        slow.sendall(body)
        assert b"200 OK" in slow.recv(1000)
        assert server.process.wait(PATIENCE_S) == 0
    assert server.complaints() == ""
    assert not Path("colonnade.db-wal").exists()
    with FeatureStore(store.location) as after:
        assert after.get(borrowers, 70) is not None
        assert audit(after, feature_sets=[risk]).checked == 1


def test_killed_workers_lose_no_write_and_no_count_and_are_replaced(tmp_path, store):
    with (
        serving(tmp_path, "--workers", "2") as server,
        server.client(headers={"connection": "close"}) as client,
    ):
        for key in range(100, 120):
            assert client.post(ROWS, json=borrower(key, datetime.now(UTC))).status_code == 200
        killed = server.workers()
        assert len(killed) == 2
        for worker in killed:
            worker.kill()
        psutil.wait_procs(killed, PATIENCE_S)
        # The transport waits between its attempts to connect.
        with server.client(transport=httpx2.HTTPTransport(retries=8)) as patient:
            answers = patient.post("/tables/borrowers/read", json=list(range(100, 120))).json()
            assert {each["status"] for each in answers} == {"found"}
            assert 'colonnade_writes_total{table="borrowers"} 20.0' in patient.get("/metrics").text


WORKERS_NEVER_CLOSE = """
import multiprocessing, os, threading

from tests.server.definitions import borrowers

if multiprocessing.parent_process():
    threading.Thread(target=lambda: (threading.main_thread().join(), os._exit(0))).start()
"""


def test_a_write_ahead_log_that_the_workers_leave_is_folded_as_the_server_ends(tmp_path, store, pytestconfig):
    store.close()
    Path("features.py").write_text(WORKERS_NEVER_CLOSE)
    path = os.pathsep.join([str(pytestconfig.rootpath), *sys.path])
    with (
        serving(tmp_path, "--workers", "2", definitions_file="features.py", PYTHONPATH=path) as server,
        server.client() as client,
    ):
        assert client.post(ROWS, json=borrower(70, datetime.now(UTC))).status_code == 200
        assert server.stop() == 0
    assert not Path("colonnade.db-wal").exists()
    with FeatureStore(store.location) as after:
        assert after.get(borrowers, 70) is not None


def test_workers_do_not_outlive_a_killed_main_process(tmp_path, store):
    with serving(tmp_path) as server:
        server.process.kill()
        # Each worker holds the other end of this pipe until it exits.
        assert server.process.communicate(timeout=PATIENCE_S)[0] == b""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands a signal to the thread that is named")
def test_a_signal_that_reaches_another_thread_still_stops_the_server(tmp_path, store):
    with serving(tmp_path) as server, server.client() as client:
        client.get("/health")
        threads = {thread.id for thread in psutil.Process(server.process.pid).threads()}
        os.kill(min(threads - {server.process.pid}), signal.SIGTERM)
        assert server.process.wait(PATIENCE_S) == 0


def test_ctrl_c_which_reaches_every_process_stops_the_server_quietly(tmp_path, store):
    with serving(tmp_path) as server:
        for each in (*server.workers(), server.process):
            each.send_signal(signal.SIGINT)
        assert server.process.wait(PATIENCE_S) == 0
    assert server.complaints() == ""


def test_a_port_in_use_is_refused_even_if_its_owner_would_share_it(cli):
    with socket.create_server(("127.0.0.1", 0), reuse_port=hasattr(socket, "SO_REUSEPORT")) as taken:
        result = cli("serve", "--port", taken.getsockname()[1])
    assert result.exit_code == 2
    assert "already in use; change --port" in result.output


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ([], "there is no definitions file features.py"),
        (["--definitions", "empty.py"], "there is nothing to serve"),
        (["--model", "absent.cnm"], "absent.cnm"),
        (["--model", "default.cnm"], "there is no definitions file"),
        (["--model", "default.cnm", "--definitions", "empty.py"], 'feature set "risk"'),
        (["--model", "default.cnm", "--model", "./default.cnm"], 'both be served as "default"'),
        (["default.cnm"], "write --model default.cnm"),
        (["--workers", "0"], "workers"),
        (["--definitions", definitions.__file__, "--store", "absent/store.db"], "absent"),
    ],
)
def test_a_mistake_is_a_message_and_leaves_no_store_behind(cli, risk_model, options, said):
    risk_model.save("default.cnm")
    Path("empty.py").touch()
    result = cli("serve", "--port", 0, *options)
    assert result.exit_code == 2
    assert said in result.output
    assert not Path("colonnade.db").exists()


def test_a_model_with_a_plain_contract_is_served_with_no_definitions_or_store(cli, plain_model, monkeypatch):
    monkeypatch.setattr(runner, "run", lambda _build, settings, announce: announce(f"http://{settings.host}"))
    plain_model.save("loss.cnm")
    result = cli("serve", "--port", 0, "--model", "loss.cnm")
    assert (result.exit_code, result.stdout) == (0, "Serving on http://127.0.0.1 (Ctrl-C stops it)\n")
    assert result.stderr == ""


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """One server for the tests that change nothing."""
    folder, clock = tmp_path_factory.mktemp("served"), FakeClock()
    with FeatureStore(folder / "colonnade.db", clock=clock) as store:
        fill(store, clock.now())
    with serving(folder) as server:
        yield server


def test_starting_names_each_table_that_has_nothing_to_serve(shared_server):
    expired, empty = shared_server.errors.read_text().splitlines()
    assert 'table "borrowers" is past its TTL' in expired
    assert 'Table "oddments" has no rows' in empty


def test_http_1_0_as_a_bare_nginx_sends_it_needs_a_token(shared_server):
    with socket.create_connection(("127.0.0.1", shared_server.port), PATIENCE_S) as proxy:
        proxy.sendall(f"GET {ROWS}?borrower_id=1 HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n".encode())
        assert b"403 Forbidden" in proxy.recv(1000)
