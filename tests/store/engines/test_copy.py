"""`colonnade copy` moves a whole store, and keeps nothing that it has not checked."""

import json
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from colonnade import FeatureStore, Keyspace
from colonnade.store.engines import batches, open_engine
from colonnade.store.engines.sqlite import SQLiteEngine
from tests.locations import new_keyspace_on
from tests.store.engines.accounts import account, accounts, balances


@pytest.fixture
def receipt(tmp_path, clock):
    """Writes old.db, and gives the receipt of a read in the middle of its history."""
    with FeatureStore(tmp_path / "old.db", clock=clock) as store:
        store.ingest(accounts, [account(user, 1, clock) for user in range(500)])
        [receipt] = store.read(accounts, [1]).receipts
        clock.advance(hours=1)
        store.put(accounts, account(1, 2, clock))
        store.delete(accounts, 2)
    with Keyspace(tmp_path / "old.db", clock=clock) as keyspace:
        keyspace.create_column_family("grades").put_row("a\0é", {"math": 91})
    return receipt


def assert_same_store(location, receipt, clock):
    with FeatureStore("old.db", clock=clock) as old, FeatureStore(location, clock=clock) as new:
        assert_frame_equal(new.history(accounts), old.history(accounts))
        assert new.verify() == old.verify()
        assert balances(new, [0, 1, 2]) == [1, 2, None]
        labels = pl.DataFrame({"user": [1], "receipt": [receipt]})
        assert new.join(labels, accounts, receipts="receipt")["balance"].item() == 1
    with Keyspace(location, clock=clock) as keyspace:
        assert keyspace.get_column_family("grades").get_row("a\0é")["math"] == 91


@pytest.mark.service
def test_a_store_goes_to_postgresql_and_back_with_its_history_and_receipts(cli, receipt, clock, postgres):
    url = new_keyspace_on(postgres)
    there, back = cli("copy", "old.db", url), cli("copy", url, "back.db")
    assert there.exit_code == back.exit_code == 0
    assert postgres.password not in there.output + back.output
    for location in url, "back.db":
        assert_same_store(location, receipt, clock)
        with FeatureStore(location, clock=clock) as store:
            assert store.put(accounts, account(1, 3, clock)).commit == 4
            store.verify()
    assert "already holds a store" in cli("copy", "old.db", url).output


def test_a_file_is_copied_to_a_file_a_few_blobs_at_a_time(cli, receipt, clock):
    blobs = [letter * (batches.BATCH_BYTES // 2) for letter in (b"a", b"b", b"c")]
    with closing(open_engine("old.db")) as old:
        grades = old.families()["grades"]
        positions = [old.append(grades, b"essay", blob) for blob in blobs]
    report = json.loads(cli("copy", "old.db", "new.db", "--json").output)
    assert (report["families"], report["last_commit"]) == (3, 3)
    assert_same_store("new.db", receipt, clock)
    with closing(open_engine("new.db")) as new:
        assert list(new.read_blobs(new.families()["grades"], positions)) == blobs
    assert sorted(path.name for path in Path().iterdir()) == ["new.db", "old.db"]


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("old.db", "old.db", "never overwrites"),
        ("absent.db", "new.db", "no store at absent.db"),
        ("old.db", "absent/new.db", "does not exist"),
        ("valkey://127.0.0.1:0", "new.db", "cells save"),
        ("old.db", "~nobody-at-all/new.db", "does not exist"),
        ("old.db", " mysql://db", "no engine for mysql://"),
        ("old.db", "mysql://db", "no engine for mysql://"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(cli, receipt, source, target, message):
    result = cli("copy", source, target)
    assert result.exit_code == 2 and message in result.output
    assert [path.name for path in Path().iterdir()] == ["old.db"]


@pytest.mark.parametrize("method", ["write", "restore_blobs"])
def test_a_copy_that_reads_back_differently_is_not_kept(cli, receipt, monkeypatch, method):
    whole = getattr(SQLiteEngine, method)
    monkeypatch.setattr(
        SQLiteEngine, method, lambda engine, family, items: whole(engine, family, [*items][1:])
    )
    assert "reads back differently" in cli("copy", "old.db", "new.db").output
    assert [path.name for path in Path().iterdir()] == ["old.db"]
