"""Other programs read, copy, replace and remove a store's file."""

import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from colonnade.store import Keyspace, PersistenceError
from colonnade.store.engines import open_engine
from colonnade.store.engines.sqlite import file
from tests.store import processes
from tests.store.others import (
    SELECT,
    another_process,
    copy_over,
    files_of,
    glance,
    move_over,
    this_process,
)


def write(school, first, count):
    grades = school.get_column_family("grades")
    with school.transaction():
        for number in range(first, first + count):
            grades.put_row(f"{number:04}", {"math": number, "note": "x" * 200})


def marks(path):
    with Keyspace(path, create=False) as school:
        school.verify()
        return [row["math"] for row in school.get_column_family("grades").range_query()]


@pytest.fixture
def path(path):
    with Keyspace(path) as school:
        school.create_column_family("grades")
        write(school, 0, 50)
    return path


@pytest.fixture(params=["backup", "cp"])
def backup(request, path):
    target = path.with_name("backup.db")
    if request.param == "cp":
        return shutil.copyfile(path, target)
    with closing(open_engine(path)) as engine:
        engine.backup(str(target))
    return target


def crash(path, first=50, count=30):
    processes.run(processes.write_and_die, path, first, count)


@pytest.mark.parametrize("tool", [another_process, this_process])
@pytest.mark.parametrize("sql", [SELECT, f"BEGIN;{SELECT}"])
def test_a_tool_that_reads_and_closes_last_does_no_harm(path, tool, sql):
    school = Keyspace(path)
    write(school, 50, 1)
    with tool(path, sql):
        write(school, 51, 49)
        school.close()
    assert marks(path) == list(range(100))
    assert list(path.parent.iterdir()) == [path]


def test_a_tool_that_was_there_first_and_closes_last_leaves_a_file_that_is_whole_by_itself(path):
    with another_process(path), Keyspace(path) as school:
        write(school, 50, 25)
        write(school, 75, 25)
    assert marks(shutil.copyfile(path, path.with_name("alone.db"))) == list(range(100))


def test_a_tool_that_reads_after_a_kill_does_no_harm(path):
    crash(path)
    glance(path)
    with another_process(path):
        assert marks(path) == list(range(80))


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="needs the sqlite3 shell")
def test_the_shell_does_no_harm_after_a_kill(path):
    crash(path)
    subprocess.run(["sqlite3", path, ".dump"], check=True, capture_output=True)
    assert marks(path) == list(range(80))


def test_sqlite3_in_this_process_does_not_take_the_log_from_an_open_store(path):
    with Keyspace(path) as school:
        write(school, 50, 10)
        write(school, 60, 10)
        with this_process(path):
            pass
        glance(path)
        write(school, 70, 10)
        crash(path, 80, 10)
        assert school.get_column_family("grades").row_count() == 90
    assert marks(path) == list(range(90))


def test_a_snapshot_whose_lock_sqlite3_dropped_is_refused_if_it_was_overtaken(path):
    with Keyspace(path) as school, pytest.raises(PersistenceError, match="lost its lock"), school.snapshot():
        with this_process(path):
            pass
        crash(path)


@pytest.mark.parametrize("also_in_the_log", [False, True])
def test_a_damaged_page_gets_no_checksum_after_a_tools_checkpoint(path, also_in_the_log):
    crash(path)
    glance(path)
    for damaged in [path, Path(f"{path}-wal-kept")][: 1 + also_in_the_log]:
        damaged.write_bytes(damaged.read_bytes().replace(b"note 0079", b"nose 0079"))
    with pytest.raises(PersistenceError, match="fails its checksum"):
        marks(path)


def test_a_log_that_is_deleted_after_a_kill_is_put_back(path):
    crash(path)
    Path(f"{path}-wal").unlink()
    assert marks(path) == list(range(80))


@pytest.mark.parametrize("share", [0, 0.1, 0.5, 0.8])
def test_damage_to_a_crashed_stores_log_is_refused_and_drops_no_commit_in_silence(path, share):
    crash(path)
    log = Path(f"{path}-wal")
    content = bytearray(log.read_bytes())
    content[int(share * len(content)) + 16] ^= 1
    log.write_bytes(content)
    for _ in range(2):
        with pytest.raises(PersistenceError, match=r"commits in it cannot be read.*colonnade repair"):
            marks(path)


@pytest.mark.parametrize("replace", [copy_over, move_over])
def test_a_backup_copied_in_beside_an_old_log_is_refused_and_left_untouched(path, backup, replace):
    crash(path)
    replace(backup, path)
    before = files_of(path)
    with pytest.raises(PersistenceError, match=r"log of another file.*colonnade restore"):
        Keyspace(path)
    assert files_of(path) == before


def test_a_mix_that_another_tool_made_of_a_backup_and_an_old_log_is_refused(path, backup):
    crash(path, 0, 5)
    copy_over(backup, path)
    glance(path)
    with pytest.raises(PersistenceError, match=r"mix of two stores.*colonnade restore"):
        Keyspace(path)


def test_a_backup_copied_in_with_the_old_log_deleted_is_the_backup(path, backup):
    crash(path)
    copy_over(backup, path)
    Path(f"{path}-wal").unlink()
    assert marks(path) == list(range(50))


def test_a_kill_between_a_frames_header_and_its_page_is_not_taken_for_another_files_log(path, backup):
    crash(path, 50, 2)
    log = Path(f"{path}-wal")
    header_end = 32 + 24
    assert log.read_bytes()[32:36] == (4).to_bytes(4)
    log.write_bytes(log.read_bytes()[:header_end] + backup.read_bytes()[3 * 4096 : 4 * 4096])
    assert marks(path) == list(range(51))


def test_a_file_of_format_1_is_read_unchanged_and_is_protected_from_its_first_write(tmp_path):
    first = Path(__file__).parents[3] / "formats" / "keyspace-v1.db"
    path = shutil.copyfile(first, tmp_path / "first.db")
    with Keyspace(path) as school:
        school.verify()
    assert path.read_bytes() == first.read_bytes()
    with Keyspace(path) as school:
        if "grades" not in school.column_family_names():
            school.create_column_family("grades")
    crash(path)
    glance(path)
    with Keyspace(path) as school:
        school.verify()
        assert school.get_column_family("grades").get_row("0079")["math"] == 79
    crash(path, 80)
    copy_over(first, path)
    with pytest.raises(PersistenceError, match="log of another file"):
        Keyspace(path)


def test_a_file_of_format_2_is_read_unchanged_and_its_revision_is_understood(tmp_path):
    second = Path(__file__).parents[3] / "formats" / "keyspace-v2.db"
    path = shutil.copyfile(second, tmp_path / "second.db")
    with Keyspace(path) as school:
        school.verify()
    assert path.read_bytes() == second.read_bytes()
    assert path.read_bytes()[60:64] == (2).to_bytes(4)
    crash(path)
    with Keyspace(path) as school:
        assert school.get_column_family("grades").get_row("0079")["math"] == 79
    crash(path, 80)
    copy_over(second, path)
    with pytest.raises(PersistenceError, match="log of another file"):
        Keyspace(path)


def test_a_crashed_stores_folder_can_be_copied(path, tmp_path_factory):
    crash(path)
    elsewhere = shutil.copytree(path.parent, tmp_path_factory.mktemp("else") / "where")
    assert marks(elsewhere / path.name) == list(range(80))


def remove(_backup, path):
    path.unlink()


def remove_log(_backup, path):
    Path(f"{path}-wal").unlink()


@pytest.mark.parametrize("harm", [remove, remove_log, copy_over, move_over])
@pytest.mark.parametrize("commits", [1, 3])
def test_nothing_is_acknowledged_or_served_from_a_file_that_is_gone(path, backup, harm, commits):
    with Keyspace(path) as school:
        grades = school.get_column_family("grades")
        for number in range(commits):
            write(school, 50 + number, 1)
        with pytest.raises(PersistenceError, match="removed or replaced"), school.transaction():
            grades.put_row("late", {"math": 0})
            harm(backup, path)
        for use in (lambda: grades.get_row("0001"), grades.row_keys, school.compact, school.verify):
            with pytest.raises(PersistenceError, match="removed or replaced"):
                use()
    if harm in (copy_over, move_over):
        assert path.read_bytes() == backup.read_bytes()
    if harm is remove_log:
        assert marks(path) == list(range(50 + commits))


def test_a_process_that_only_reads_notices_a_replaced_file(path, backup):
    crash(path)
    with Keyspace(path) as school:
        grades = school.get_column_family("grades")
        assert grades.has_row("0079")
        subprocess.run(["cp", backup, path], check=True)
        with pytest.raises(PersistenceError, match="removed or replaced"):
            grades.has_row("0079")


def test_closing_a_removed_store_does_not_harm_the_new_one_in_its_place(path):
    old = Keyspace(path)
    path.unlink()
    with Keyspace(path) as new:
        new.create_column_family("grades")
        write(new, 0, 2)
        old.close()
        write(new, 2, 2)
    assert marks(path) == list(range(4))


def test_a_store_on_a_network_file_system_is_refused_and_a_backup_to_one_is_not(path, monkeypatch):
    share, mounts = path.with_name("team share"), path.with_name("mounts")
    share.mkdir()
    mounts.write_text(f"/dev/a / ext4 rw 0 0\nhost:/a {path.parent}/team\\040share nfs4 rw 0 0\n")
    monkeypatch.setattr(file, "MOUNTS", mounts)
    with pytest.raises(PersistenceError, match=r"network file system \(nfs4\)"):
        Keyspace(share / "school.db")
    with closing(open_engine(path)) as engine:
        engine.backup(str(share / "backup.db"))
    assert list(share.iterdir()) == [share / "backup.db"]
