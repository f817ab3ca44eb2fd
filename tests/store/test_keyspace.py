import subprocess
import sys
from contextlib import closing

import msgspec
import polars as pl
import pytest

from colonnade.errors import UsageError
from colonnade.store import (
    Column,
    ColumnFamilyAlreadyExistsError,
    ColumnFamilyNotFoundError,
    Keyspace,
    PersistenceError,
    StoreNotFoundError,
)
from colonnade.store.engines import open_engine


def test_families_are_created_listed_and_dropped(school, grades):
    school.create_column_family("clubs")
    assert school.column_family_names() == ["clubs", "grades"]
    assert (grades.name, repr(grades)) == ("grades", "<ColumnFamily 'grades'>")
    with pytest.raises(ColumnFamilyAlreadyExistsError, match="get_column_family"):
        school.create_column_family("grades")
    with pytest.raises(ColumnFamilyNotFoundError, match='no family "grade"; did you mean "grades"'):
        school.get_column_family("grade")
    school.drop_column_family("clubs")
    with pytest.raises(ColumnFamilyNotFoundError):
        school.drop_column_family("clubs")
    assert school.column_family_names() == ["grades"]
    school.verify()


def test_a_dropped_family_does_not_come_back_with_its_name(school, grades):
    grades.put("alice", Column("math", 91))
    school.drop_column_family("grades")
    again = school.create_column_family("grades")
    for use in (lambda: grades.get_row("alice"), lambda: grades.put_row("bob", {"a": 1}), grades.row_count):
        with pytest.raises(ColumnFamilyNotFoundError):
            use()
    assert again.row_count() == 0


def test_a_transaction_lands_whole_and_an_inner_one_fails_alone(places, school, grades):
    if places.engine == "valkey":
        with pytest.raises(UsageError), school.transaction():
            grades.put("alice", Column("math", 91))
        return
    with school.transaction():
        grades.put("alice", Column("math", 91))
        with pytest.raises(InterruptedError), school.transaction():
            school.create_column_family("clubs")
            grades.put("bob", Column("math", 40))
            assert grades.row_keys() == ["alice", "bob"]
            raise InterruptedError
        grades.put("carol", Column("math", 75))
    assert grades.row_keys() == ["alice", "carol"]
    assert school.column_family_names() == ["grades"]


def test_a_snapshot_does_not_see_later_writes(path):
    with Keyspace(path) as school, Keyspace(path) as other:
        grades = school.create_column_family("grades")
        with school.snapshot():
            other.get_column_family("grades").put("alice", Column("math", 91))
            assert not grades.has_row("alice")
        assert grades.has_row("alice")


def test_what_cannot_happen_inside_a_block_is_refused(path):
    with Keyspace(path) as school, Keyspace(path) as other:
        grades = school.create_column_family("grades")
        with school.snapshot(), pytest.raises(UsageError, match="a snapshot only reads"):
            grades.put("alice", Column("math", 91))
        with school.transaction():
            with pytest.raises(UsageError, match="inside a transaction"):
                school.compact()
            with pytest.raises(UsageError, match="inside a transaction"):
                school.close()
            with pytest.raises(UsageError, match="would wait for ever"):
                other.create_column_family("clubs")
            grades.put("alice", Column("math", 91))
        assert other.get_column_family("grades").has_row("alice")


def test_a_closed_keyspace_says_so(school, grades):
    school.close()
    school.close()
    with pytest.raises(UsageError, match="closed"):
        grades.get_row("alice")


def test_a_store_is_one_file_that_stays_put_when_the_folder_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Keyspace("school.db") as school:
        assert repr(school) == "<Keyspace at school.db>"
        monkeypatch.chdir(tmp_path.parent)
        school.create_column_family("grades").put("alice", Column("math", 91))
    assert [file.name for file in tmp_path.iterdir()] == ["school.db"]


def test_a_store_is_not_created_unless_it_is_wanted(path):
    with pytest.raises(StoreNotFoundError, match="there is no store at"):
        Keyspace(path, create=False)
    assert list(path.parent.iterdir()) == []


@pytest.mark.parametrize(
    ("location", "error", "message"),
    [
        ("", UsageError, "not a file's path"),
        (":memory:", UsageError, "no location to work in memory"),
        (5, UsageError, "a path or a URL, not int"),
        ("mysql://me:secret@localhost", UsageError, "^no engine for mysql:// locations"),
        (".", PersistenceError, "is not a file"),
        ("absent/school.db", PersistenceError, "does not exist; create it"),
        ("n" * 300, PersistenceError, "too long"),
    ],
)
def test_a_bad_location_is_named(tmp_path, monkeypatch, location, error, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=message):
        Keyspace(location)
    assert list(tmp_path.iterdir()) == []


def test_compaction_gives_the_space_back_and_leaves_no_byte_behind(path, clock):
    frame = pl.select(key=pl.int_range(5000).cast(pl.String), note=pl.lit("a secret " * 10))
    with Keyspace(path, clock=clock) as school:
        grades = school.create_column_family("grades")
        grades.put_frame(frame, key="key", ttl=1)
        grades.put_row("alice", {"math": 91, "essay": "a secret " * 1000})
        grades.delete_column("alice", "essay")
        clock.advance(1)
        assert school.compact(grace=0) == 5001
        on_disk = b"".join(file.read_bytes() for file in path.parent.iterdir())
    assert b"a secret" not in on_disk
    assert len(on_disk) < 100_000


def test_a_feature_stores_families_cannot_be_changed(path, tmp_path):
    with closing(open_engine(path)) as engine:
        rows = [("CA", msgspec.msgpack.encode([1.0, None, {"rate": 5}, None, "more"]))]
        engine.write(engine.create_family("table:market"), rows)
        engine.write(engine.create_family("colonnade:tables"), [("head", b"opaque")])
    with Keyspace(path) as keyspace:
        assert keyspace.column_family_names() == ["table:market"]
        market = keyspace.get_column_family("table:market")
        for change in (
            lambda: market.put("CA", Column("rate", 0)),
            lambda: market.put_frame(pl.DataFrame({"k": ["CA"], "rate": [0]}), key="k"),
            lambda: market.delete_row("CA"),
            market.compact,
            lambda: keyspace.drop_column_family("table:market"),
            lambda: keyspace.create_column_family("table:new"),
            lambda: keyspace.create_column_family("market"),
        ):
            with pytest.raises(UsageError, match="reserved for a feature store"):
                change()
        with pytest.raises(UsageError, match="backup"):
            keyspace.save(tmp_path / "all.json")
        assert keyspace.compact(grace=0) == 0
        keyspace.verify()
        assert market.get_row("CA") == {"rate": 5}


@pytest.mark.parametrize(
    "packed", [b"\xc1", msgspec.msgpack.encode([1.0, None, {"a": msgspec.msgpack.Ext(9, b"")}])]
)
def test_a_row_that_is_not_a_row_is_reported_as_damage(path, packed):
    with Keyspace(path) as school, closing(open_engine(path)) as engine:
        engine.write(engine.create_family("grades"), [("alice", packed)])
        for read in (school.verify, school.get_column_family("grades").row_count):
            with pytest.raises(PersistenceError, match="a stored row is damaged"):
                read()


def test_reading_and_writing_rows_loads_no_heavy_library(path):
    script = f"""if True:
        import sys
        from colonnade.store import Keyspace
        grades = Keyspace({str(path)!r}).create_column_family("grades")
        grades.put_row("alice", dict(math=91))
        print(grades.get_row("alice"), sorted({{"polars", "numpy", "pydantic"}} & sys.modules.keys()))
    """
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (printed.stdout, printed.stderr) == ("Row('alice', {'math': 91}) []\n", "")
