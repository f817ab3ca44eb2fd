"""Joins on a real Dask cluster: a scheduler and two workers, each a process of its own."""

import os
import pickle
import signal
import subprocess
import sys
from concurrent.futures import Executor, Future
from contextlib import suppress
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from colonnade import FeatureStore
from colonnade.errors import PersistenceError
from colonnade.features.join import cluster as dask_cluster
from colonnade.features.join.cluster import ClusterError, dask_executor
from colonnade.testing import FakeClock
from tests.locations import new_keyspace_on
from tests.servers import HOST, free_ports, wait_until
from tests.store.engines import accounts as definitions
from tests.store.engines.accounts import accounts

pytestmark = pytest.mark.service


class Dask:
    def __init__(self, folder, **variables):
        self._environment = os.environ | variables
        (port,) = free_ports(1)
        self.address, self._folder, self._processes = f"tcp://{HOST}:{port}", folder, []
        self.scheduler = self._launch(f"scheduler --port {port} --scheduler-file scheduler.json")

    def __enter__(self):
        wait_until((self._folder / "scheduler.json").exists, "the scheduler listens")
        return self

    def __exit__(self, *_error):
        for process in self._processes:
            process.kill()
            process.wait()

    def add_worker(self):
        self._launch(f"worker {self.address} --no-nanny --nthreads 1 --local-directory .")

    def _launch(self, arguments):
        arguments += f" --host {HOST} --no-dashboard --dashboard-address {HOST}:0"
        with (self._folder / "log").open("a") as log:
            command = [sys.executable, "-m", "dask", *arguments.split()]
            self._processes.append(
                subprocess.Popen(command, cwd=self._folder, env=self._environment, stdout=log, stderr=log)
            )
        return self._processes[-1]


@pytest.fixture(scope="module")
def dask(tmp_path_factory, postgres):
    with Dask(tmp_path_factory.mktemp("dask"), PGPASSWORD=postgres.password) as cluster:
        cluster.add_worker()
        cluster.add_worker()
        yield cluster


@pytest.fixture(scope="module", params=["file", "postgres"])
def store(request, tmp_path_factory):
    clock, users = FakeClock(), pl.int_range(40_000)
    on_file = request.param == "file"
    location = (
        tmp_path_factory.mktemp("store") / "s.db"
        if on_file
        else new_keyspace_on(request.getfixturevalue("postgres"))
    )
    with FeatureStore(location, clock=clock) as opened:
        for day in range(3):
            rows = pl.select(user=users * (day + 1), seen_at=clock.hours_ago(5), balance=users + day)
            opened.ingest(accounts, rows)
            opened.delete(accounts, day)
            clock.advance(days=1)
        yield opened


@pytest.fixture(scope="module")
def labels():
    n = pl.int_range(20_000)
    return pl.select(user=n * 7919 % 60_000, at=pl.lit(FakeClock().now()) + timedelta(hours=1) * (n % 70))


def test_workers_write_the_rows_of_the_local_join(dask, store, labels, tmp_path):
    with dask_executor(dask.address) as executor:
        report = store.join(labels, accounts, at="at", status=True, out=tmp_path / "parts", executor=executor)
    local = store.join(labels, accounts, at="at", status=True)
    assert_frame_equal(pl.read_parquet(tmp_path / "parts"), local)
    assert 0 < report.tables["accounts"].found == local["balance"].count() < len(labels)


def test_the_command_joins_on_a_scheduler(dask, store, labels, cli):
    labels.write_parquet("labels.parquet")
    where = "--store", store.location, "--definitions", definitions.__file__
    result = cli(
        "join",
        "accounts",
        "labels.parquet",
        "--at",
        "at",
        "-o",
        "out.parquet",
        "--scheduler",
        dask.address,
        *where,
    )
    assert result.exit_code == 0, result.output
    assert_frame_equal(pl.read_parquet("out.parquet"), store.join(labels, accounts, at="at"))


def test_no_task_carries_the_password(postgres, clock, monkeypatch):
    class Watched(Executor):
        def submit(self, call):
            assert postgres.password.encode() not in pickle.dumps(call)
            (future := Future()).set_result(call())
            return future

    with FeatureStore(new_keyspace_on(postgres), clock=clock) as store:
        store.put(accounts, definitions.account(1, 5, clock))
        label = pl.DataFrame({"user": [1], "at": [clock.now()]})
        with pytest.raises(PersistenceError, match="PGPASSWORD"):
            store.join(label, accounts, at="at", executor=Watched())
        monkeypatch.setenv("PGPASSWORD", postgres.password)
        assert store.join(label, accounts, at="at", executor=Watched()).height == 1


@pytest.mark.parametrize("found", ["older.db", "unrelated.db"])
def test_a_worker_that_finds_another_store_at_the_path_is_refused(found, clock, tmp_path):
    class Elsewhere(Executor):
        def submit(self, call):
            task, _location, *rest = call.args
            (future := Future()).set_result(call.func(task, str(tmp_path / found), *rest))
            return future

    with (
        FeatureStore(tmp_path / "store.db", clock=clock) as store,
        FeatureStore(tmp_path / "unrelated.db", clock=clock) as unrelated,
    ):
        store.put(accounts, definitions.account(1, 1, clock))
        store.backup(tmp_path / "older.db")
        for each in store, unrelated, unrelated:
            each.put(accounts, definitions.account(1, 2, clock))
        with pytest.raises(PersistenceError, match="another store"):
            store.join([{"user": 1, "at": clock.now()}], accounts, at="at", executor=Elsewhere())


def test_a_worker_killed_in_the_middle_changes_no_row(dask, store, labels, tmp_path):
    # Defined here, so that it travels by value: workers cannot import the tests.
    def run_then_die_once(call, mark):
        result = call()
        with suppress(FileExistsError):
            mark.touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    class Deadly(Executor):
        def submit(self, call):
            return executor.submit(run_then_die_once, call, tmp_path / "died")

    dask.add_worker()
    with dask_executor(dask.address) as executor:
        store.join(labels, accounts, at="at", out=tmp_path / "parts", executor=Deadly())
    assert (tmp_path / "died").exists()
    assert_frame_equal(pl.read_parquet(tmp_path / "parts"), store.join(labels, accounts, at="at"))


def test_a_cluster_that_cannot_work_is_an_error_and_never_a_hang(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    with Dask(tmp_path) as dask:
        with monkeypatch.context() as patch, pytest.raises(ClusterError, match="has no workers"):
            patch.setattr(dask_cluster, "WORKERS_TIMEOUT_S", 0.1)
            dask_executor(dask.address).__enter__()
        dask.add_worker()
        with pytest.raises(ClusterError, match="more memory"), dask_executor(dask.address) as executor:
            executor.submit(os._exit, 1).result()
        dask.add_worker()
        with pytest.raises(ClusterError, match="went away"), dask_executor(dask.address) as executor:
            executor.submit(os.kill, dask.scheduler.pid, signal.SIGKILL).result()
    monkeypatch.setattr(dask_cluster, "CONNECT_TIMEOUT_S", 0.1)
    with pytest.raises(ClusterError, match="cannot reach"):
        dask_executor(dask.address).__enter__()
