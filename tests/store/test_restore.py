"""Backups and copies: who may read them, putting one back, and repairing what another tool wrote."""

import os
import shutil
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from colonnade import Contract, FeatureStore, Table
from colonnade.errors import UsageError
from colonnade.store import Keyspace, PersistenceError, restore
from colonnade.store.engines.copying import copy_store
from colonnade.store.restoring import repairing, restoring
from tests.store import others, processes


class Pupil(Contract):
    name: str
    at: datetime
    motto: str


pupils = Table("pupils", Pupil, key="name", event_time="at")


def pupil(name, motto=""):
    return {"name": name, "at": datetime(2024, 1, 1, tzinfo=UTC), "motto": motto}


def names(path):
    with FeatureStore(path) as store:
        store.verify()
        return [row.name for row in store.get_many(pupils, ["ada", "bob"]) if row]


@pytest.fixture
def backup(path):
    """It has Ada. The store has Bob too."""
    with Keyspace(path) as school:
        school.create_column_family("grades")
    with FeatureStore(path) as store:
        store.put(pupils, pupil("ada", "per aspera"))
        store.backup(path.with_name("backup.db"))
        store.put(pupils, pupil("bob"))
    return path.with_name("backup.db")


def test_a_restore_replaces_a_crashed_store_and_its_log(path, backup):
    processes.run(processes.write_and_die, path, 0, 5)
    others.copy_over(backup, path)
    path.chmod(0o640)
    restore(backup, path, replace=True)
    assert sorted(path.parent.iterdir()) == [backup, path]
    assert (names(path), path.stat().st_mode & 0o777) == (["ada"], 0o640)


def test_a_restore_takes_the_log_of_a_source_that_crashed(path, backup):
    processes.run(processes.write_and_die, backup, 0, 5)
    restore(backup, path.with_name("new.db"))
    with Keyspace(path.with_name("new.db")) as school:
        assert school.get_column_family("grades").row_count() == 5


def test_a_restore_says_what_it_would_destroy_and_needs_a_yes(path, backup, cli):
    with pytest.raises(UsageError, match="replace=True"):
        restore(backup, path)
    asked = cli("restore", backup, "--store", path)
    assert f"This destroys {path}: grades, table:pupils, up to commit 2" in asked.stderr
    assert "pass --yes" in asked.stderr
    assert names(path) == ["ada", "bob"]
    done = cli("restore", backup, "--store", path, "--yes")
    assert (done.exit_code, done.stderr) == (0, "")
    assert "Before, it had grades, table:pupils, up to commit 2" in done.stdout
    assert names(path) == ["ada"]


@pytest.mark.parametrize("user", [Keyspace, others.another_process])
def test_a_restore_is_refused_while_the_store_is_open(path, backup, user):
    with user(path), pytest.raises(PersistenceError, match="is open, so nothing was changed"):
        restore(backup, path, replace=True)
    assert names(path) == ["ada", "bob"]


def test_a_damaged_backup_restores_nothing(path, backup):
    backup.write_bytes(backup.read_bytes().replace(b"aspera", b"asthma"))
    before = others.files_of(path)
    with pytest.raises(PersistenceError, match=r"backup\.db is damaged"):
        restore(backup, path, replace=True)
    assert others.files_of(path) == before


def vacuum_into(path, copy):
    others.glance(path, f"VACUUM INTO '{copy}'")


def dot_backup(path, copy):
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(copy)) as target:
        source.backup(target)


def checkpoint_with_no_kept_log(path, copy):
    shutil.copyfile(path, copy)
    processes.run(processes.write_and_die, copy, 0, 30)
    Path(f"{copy}-wal-kept").unlink()
    others.glance(copy)


@pytest.mark.parametrize("make", [vacuum_into, dot_backup, checkpoint_with_no_kept_log])
def test_what_another_tool_wrote_is_repaired_by_the_command_that_the_error_names(path, backup, make, cli):
    copy = path.with_name("copy.db")
    make(path, copy)
    with pytest.raises(PersistenceError, match=f"colonnade repair --store {copy}"):
        names(copy)
    before = others.files_of(path)
    assert "pass --yes" in cli("repair", "--store", copy).stderr
    assert others.files_of(path) == before
    assert cli("repair", "--store", copy, "--yes").exit_code == 0
    assert names(copy) == ["ada", "bob"]


@pytest.mark.parametrize("place", [bytes.index, bytes.rindex])
def test_a_repair_refuses_a_damaged_row_or_history(path, backup, place, cli):
    copy = path.with_name("copy.db")
    vacuum_into(path, copy)
    content = copy.read_bytes()
    at = place(content, b"aspera")
    copy.write_bytes(content := content[:at] + b"o" + content[at + 1 :])
    refused = cli("repair", "--store", copy, "--yes")
    assert refused.exit_code == 2 and "damaged" in refused.stderr
    assert copy.read_bytes() == content


def test_a_repair_keeps_the_commits_before_the_damage_to_a_log(path, backup, cli):
    processes.run(processes.write_and_die, path, 0, 10)
    log = Path(f"{path}-wal")
    log.write_bytes(log.read_bytes().replace(b"note 0005", b"nose 0005"))
    before = others.files_of(path)
    assert "pass --yes" in cli("repair", "--store", path).stderr
    assert others.files_of(path) == before
    assert cli("repair", "--store", path, "--yes").exit_code == 0
    with Keyspace(path) as school:
        assert school.get_column_family("grades").row_count() == 5


def test_a_repair_never_drops_a_write_that_was_made_while_it_waited(path, backup):
    with pytest.raises(PersistenceError, match="written to during its repair"), repairing(path):
        processes.run(processes.write_and_die, path, 0, 10)
    with Keyspace(path) as school:
        assert school.get_column_family("grades").row_count() == 10


def test_a_restore_whose_draft_never_reaches_the_disk_leaves_the_old_log(path, backup):
    processes.run(processes.write_and_die, path, 0, 10)
    log = Path(f"{path}-wal")
    log.write_bytes(content := log.read_bytes().replace(b"note 0005", b"nose 0005"))
    with pytest.raises(PersistenceError, match="cannot write"), restoring(backup, path) as draft:
        draft.unlink()
        # A folder cannot be opened for writing, so its sync fails.
        draft.mkdir()
    assert log.read_bytes() == content


@pytest.mark.parametrize("mode", [0o600, 0o640])
def test_no_copy_or_side_file_is_wider_than_its_store(path, mode, request):
    umask = os.umask(0)
    request.addfinalizer(lambda: os.umask(umask))
    Keyspace(path).close()
    path.chmod(mode)
    with Keyspace(path) as school, FeatureStore(path) as store:
        school.create_column_family("grades")
        school.save(path.with_name("saved.json"))
        store.backup(path.with_name("backup.db"))
        copy_store(path, path.with_name("copy.db"))
        restore(path.with_name("backup.db"), path.with_name("restored.db"))
        assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {mode}
