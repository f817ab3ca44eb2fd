"""Kills, full disks and crowds. `pytest --full` runs the full counts."""

import random
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pytest

from colonnade.store import Column, Keyspace, restore
from tests.store import others, processes
from tests.store.model import outcome


@pytest.mark.parametrize("meanwhile", ["alone", "a tool is attached", "a tool looks afterwards"])
def test_a_kill_loses_no_acknowledged_write_and_tears_no_transaction(path, full, meanwhile):
    dice = random.Random(0)
    with Keyspace(path) as school:
        school.create_column_family("ledger")
        school.create_column_family("copies")
    for _ in range(200 if full else 3):
        tool = others.another_process(path) if meanwhile == "a tool is attached" else nullcontext()
        with tool, processes.start(processes.write_until_killed, path) as writer:
            acknowledged = [writer.stdout.readline() for _ in range(dice.randint(1, 12))]
            # Busy work moves the kill to a different point of the next transaction each time.
            sum(range(dice.randrange(100_000)))
            writer.kill()
            acknowledged += writer.stdout.readlines()
        if meanwhile == "a tool looks afterwards":
            others.glance(path)
        last = int(acknowledged[-1])
        with Keyspace(path) as school:
            school.verify()
            numbers = [row["number"] for row in school.get_column_family("ledger").range_query()]
            assert numbers in (list(range(1, last + 1)), list(range(1, last + 2)))
            copy = {"number": numbers[-1], "essay": processes.essay(numbers[-1])}
            assert list(school.get_column_family("copies").range_query()) == [copy] * 3


def test_a_file_replaced_after_a_kill_is_the_backup_or_is_refused_and_a_restore_is_the_backup(path, full):
    dice, backup, verdicts = random.Random(0), path.with_name("backup.db"), Counter()
    with Keyspace(path) as school:
        school.create_column_family("ledger")
        school.create_column_family("copies")

    def contents():
        with Keyspace(path) as school:
            school.verify()
            return [list(school.get_column_family(name).range_query()) for name in ("ledger", "copies")]

    for _ in range(100 if full else 3):
        backed_up = contents()
        others.copy_over(path, backup)
        with processes.start(processes.write_until_killed, path) as writer:
            for _ in range(dice.randint(1, 12)):
                writer.stdout.readline()
            writer.kill()
        dice.choice([others.copy_over, others.move_over])(backup, path)
        found = outcome(contents)
        verdicts[
            "refused" if found == "PersistenceError" else "right" if found == backed_up else "wrong"
        ] += 1
        restore(backup, path, replace=True)
        assert contents() == backed_up
        with Keyspace(path) as school:
            ledger = school.get_column_family("ledger")
            ledger.put_row(f"{ledger.row_count() + 1:08}", {"essay": processes.essay(6)})
    print(verdicts)
    assert "wrong" not in verdicts


def gradebook(path, save_file):
    with Keyspace(path) as school:
        grades = school.create_column_family("grades")
        grades.put_row("alice", {"essay": "word " * 20_000, "draft": "word"})
        # To drop this tombstone, a compaction must write the long row again.
        grades.delete_column("alice", "draft")
        school.save(save_file)
    return save_file.read_bytes()


def test_a_full_disk_is_a_clear_error_and_leaves_the_old_data_and_save_file(path, tmp_path):
    save_file = tmp_path / "school.json"
    saved = gradebook(path, save_file)
    errors = processes.run(processes.write_to_a_full_disk, path, save_file)
    assert len(errors) == 5
    assert all(str(tmp_path) in error and "damaged" not in error for error in errors)
    assert "undid this transaction" in errors[2]
    assert save_file.read_bytes() == saved
    with Keyspace(path) as school:
        school.verify()
        assert school.get_column_family("grades").row_keys() == ["alice", "later"]
    assert sorted(tmp_path.iterdir()) == [path, save_file]


def test_a_read_only_folder_is_a_clear_error_and_leaves_the_old_files():
    # Unlike pytest's own folders, this one can be reached by the unprivileged user that root turns into.
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        saved = gradebook(folder / "school.db", folder / "school.json")
        stored = (folder / "school.db").read_bytes()
        opening, creating, saving = processes.run(processes.write_to_a_read_only_folder, folder)
        assert "both it and its folder must be writable" in opening
        assert "new.db: Permission denied" in creating
        assert "school.json: Permission denied" in saving
        assert ((folder / "school.db").read_bytes(), (folder / "school.json").read_bytes()) == (stored, saved)


def start_counters(school):
    school.create_column_family("counters").put("total", Column("n", 0))


def counts(school):
    school.verify()
    counters = school.get_column_family("counters")
    return counters.get_row("total")["n"], len(counters.get_row("wide"))


@pytest.fixture
def counted(path):
    with Keyspace(path) as school:
        start_counters(school)
    return path


def test_processes_and_threads_on_one_file_lose_no_update(counted, full):
    times = 200 if full else 10
    writers = [processes.start(processes.count_in_threads, counted, 3, times) for _ in range(4)]
    assert [(writer.communicate()[0], writer.returncode) for writer in writers] == [("", 0)] * 4
    with Keyspace(counted) as school:
        assert counts(school) == (12 * times, 12 * times)


def test_threads_on_one_keyspace_in_memory_lose_no_update():
    with Keyspace() as school, ThreadPoolExecutor(4) as pool:
        start_counters(school)
        list(pool.map(processes.add_one, [school] * 4, [25] * 4))
        assert counts(school) == (100, 100)


def test_a_keyspace_can_be_used_on_both_sides_of_a_fork(counted, full):
    children, times = (8, 200) if full else (3, 20)
    processes.run(processes.count_across_forks, counted, children, times)
    with Keyspace(counted) as school:
        assert counts(school) == ((children + 1) * times,) * 2


def test_a_child_forked_inside_a_transaction_is_refused_and_does_no_harm(counted):
    *refusals, child_wrote, parent_sees = processes.run(processes.fork_inside_a_transaction, counted)
    assert ["forked during a transaction" in line for line in refusals] == [True] * 3
    assert (child_wrote, parent_sees) == ("True", "0")
    with Keyspace(counted) as school:
        assert school.get_column_family("counters").get_row("total") == {"n": 1}


def test_processes_that_race_to_create_a_store_all_get_the_same_one(tmp_path, full):
    for attempt in range(20 if full else 1):
        path = tmp_path / f"{attempt}.db"
        racers = [processes.start(processes.create_own_family, path) for _ in range(4)]
        assert [(racer.communicate()[0], racer.returncode) for racer in racers] == [("", 0)] * 4
        with Keyspace(path) as school:
            assert len(school.column_family_names()) == 4


def test_a_reader_neither_waits_for_a_writer_nor_sees_its_open_transaction(counted):
    with Keyspace(counted) as school, ThreadPoolExecutor(1) as pool, school.transaction():
        counters = school.get_column_family("counters")
        counters.put("total", Column("n", 1))
        assert pool.submit(counters.get_row, "total").result(timeout=120) == {"n": 0}


def test_a_new_store_does_not_inherit_the_log_of_a_deleted_one(path):
    log = Path(f"{path}-wal")
    with Keyspace(path) as school:
        start_counters(school)
        left_by_a_crash = log.read_bytes()
    path.unlink()
    log.write_bytes(left_by_a_crash)
    with Keyspace(path) as school:
        assert school.column_family_names() == []
