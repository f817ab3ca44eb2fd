import hashlib
import json
import math
import shutil
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from colonnade.errors import UsageError
from colonnade.store import Column, Keyspace, PersistenceError, Tombstone
from colonnade.store.engines import batches
from colonnade.testing import FakeClock
from tests.disks import no_room
from tests.store import strategies as some
from tests.store.model import contents_of, exactly

FORMATS = Path(__file__).parent.parent / "formats"
SAVED = FORMATS / "keyspace-v1.json"
EVERY_TYPE = {
    "bool": True,
    "bytes": b"\x00\xff",
    "date": date(2009, 5, 1),
    "float": 1.0,
    "infinity": -math.inf,
    "int": 2**63 - 1,
    "nan": math.nan,
    "none": None,
    "text": "Zoë",
    "utc": datetime(2024, 1, 15, 9, 0, 0, 1, tzinfo=UTC),
    "zoned": datetime(2024, 1, 15, 9, tzinfo=timezone(timedelta(hours=-5))),
}


@pytest.fixture(scope="session")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("saves") / "school.json"


def loaded(file, content):
    """Everything in the keyspace that `content` loads as, or `None` for a `PersistenceError`."""
    file.write_bytes(content)
    try:
        school = Keyspace.load(file, clock=FakeClock(100))
    except PersistenceError:
        return None
    with school:
        school.verify()
        return {name: contents_of(school.get_column_family(name)) for name in school.column_family_names()}


def signed(document):
    """The document with a right checksum, worked out as the docs describe."""
    digest = hashlib.sha256()
    with suppress(TypeError, KeyError, AttributeError):
        for family in document["families"]:
            digest.update(family["name"].encode() + b"\n")
            for row in family["rows"]:
                digest.update(json.dumps(row, separators=(",", ":")).encode() + b"\n")
        document["sha256"] = digest.hexdigest()
    return json.dumps(document).encode()


def pieces(node, place=()):
    yield place
    if isinstance(node, dict | list):
        for step in node if isinstance(node, dict) else range(len(node)):
            yield from pieces(node[step], (*place, step))


def swapped(place, value):
    root = {"file": json.loads(SAVED.read_bytes())}
    *way, last = ("file", *place)
    reduce(getitem, way, root)[last] = value
    return root["file"]


any_piece = st.deferred(lambda: st.sampled_from(list(pieces(json.loads(SAVED.read_bytes())))))


@pytest.mark.parametrize("kept", ["keyspace-v1.json", "keyspace-v1.db", "keyspace-v2.db"])
def test_a_file_of_each_released_format_still_opens(kept, tmp_path):
    clock = FakeClock(100)
    copy = shutil.copy(FORMATS / kept, tmp_path)
    with (Keyspace.load if kept.endswith("json") else Keyspace)(copy, clock=clock) as school:
        school.verify()
        assert school.column_family_names() == ["empty", "grades"]
        grades = school.get_column_family("grades")
        assert list(map(exactly, grades.get_row("types").values())) == list(map(exactly, EVERY_TYPE.values()))
        assert grades.get_row("essay") == {"text": "long " * 300}
        assert list(grades.get_row("alice").columns.values()) == [
            Column("math", 91, 1),
            Column("pass", "A", 2),
        ]
        assert grades.get_tombstones() == [Tombstone("alice", "art", 1.5)]
        clock.advance(60)
        assert grades.get_row("alice") == {"math": 91}
        assert (grades.compact(grace=61), grades.compact(grace=60)) == (0, 1)


@given(st.binary() | some.json_values.map(lambda value: json.dumps(value).encode()))
@example(b"\x80")
@example(b"[" * 1_000_000)
@example(b'{"format": "colonnade-keyspace", "version": 1, "families": ' + b"[" * 1_000_000)
@example(b'{"format": "colonnade-keyspace", "version": 1' + b"0" * 5000 + b"}")
def test_other_bytes_and_other_json_are_refused(file, content):
    """Any bytes and any JSON that `save` did not write give `PersistenceError`, and no other error."""
    assert loaded(file, content) is None


@given(any_piece, some.json_values)
def test_a_swapped_piece_never_loads_as_other_data(file, place, value):
    """A real save file with any one piece swapped gives the same keyspace, or `PersistenceError`."""
    content = json.dumps(swapped(place, value), ensure_ascii=False).encode()
    assert loaded(file, content) in (None, loaded(file, SAVED.read_bytes()))


@given(any_piece, some.json_values)
def test_a_swapped_piece_behind_a_right_checksum_is_checked_too(file, place, value):
    """With its checksum made right, such a file is refused, or gives a keyspace that saves and loads."""
    contents = loaded(file, signed(swapped(place, value)))
    if contents is not None:
        with Keyspace.load(file) as school:
            school.save(file)
        assert loaded(file, file.read_bytes()) == contents


@given(st.data())
def test_a_changed_byte_or_a_cut_never_loads_as_other_data(file, data):
    """A real save file with one byte changed, or its end cut off, gives the same keyspace or is refused."""
    whole = SAVED.read_bytes()
    at = data.draw(st.integers(0, len(whole) - 1))
    tail = data.draw(
        st.just(b"") | st.binary(min_size=1, max_size=1).map(lambda byte: byte + whole[at + 1 :])
    )
    assert loaded(file, whole[:at] + tail) in (None, loaded(file, whole))


ALICE = ("families", 1, "rows", 0)


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (("format",), "other", "its format is not"),
        (("version",), 2, "has format 2, and this Colonnade reads up to 1; upgrade"),
        (("families", 0, "name"), "grades", "appears twice"),
        (("families", 0, "name"), "table:x", "reserved"),
        ((*ALICE, "key"), "essay", 'family "grades", row 2: key "essay" is repeated'),
        ((*ALICE, "key"), "a" * 901, "901 bytes"),
        ((*ALICE, "timestamp"), "1", "Expected `float`"),
        (ALICE, {"key": "alice", "timestamp": 1, "values": {}}, "no cells"),
        ((*ALICE, "values"), {"n" * 256: 1}, "256 bytes"),
        ((*ALICE, "values", "math"), 2**63, "64 bits"),
        ((*ALICE, "values", "math"), [[1]], "got `array`"),
        ((*ALICE, "values", "math"), {"type": "datetime", "value": "2024-01-15"}, "no time zone"),
        ((*ALICE, "own_times", "art", 1), None, "does not say when"),
    ],
)
def test_a_wrong_shape_is_named_and_creates_no_store(file, path, place, value, message):
    file.write_bytes(signed(swapped(place, value)))
    with pytest.raises(PersistenceError, match=message):
        Keyspace.load(file, path)
    assert not path.exists()


def test_new_line_endings_indents_and_a_byte_order_mark_do_no_harm(file):
    whole = SAVED.read_bytes()
    expected = loaded(file, whole)
    assert expected is not None
    assert loaded(file, b"\xef\xbb\xbf" + whole.replace(b"\n", b"\r\n")) == expected
    assert loaded(file, json.dumps(json.loads(whole), indent=4, ensure_ascii=False).encode()) == expected
    assert loaded(file, signed(json.loads(whole))) == expected


def test_loading_never_mixes_into_a_keyspace_in_use(path):
    with Keyspace(path) as school:
        school.create_column_family("clubs")
        with pytest.raises(UsageError, match="is in use; load into a new location"):
            Keyspace.load(SAVED, path)
        assert school.column_family_names() == ["clubs"]


def test_a_large_file_is_loaded_a_page_at_a_time(file):
    with Keyspace(clock=FakeClock(100)) as school:
        for name in "essays", "grades":
            family = school.create_column_family(name)
            for key in "abc":
                family.put_row(key, {name: key * (batches.BATCH_BYTES // 2)})
        school.save(file)
        whole = {name: contents_of(school.get_column_family(name)) for name in school.column_family_names()}
    assert loaded(file, file.read_bytes()) == whole


def test_a_full_temporary_folder_is_named_and_creates_no_store(path):
    with pytest.raises(PersistenceError, match="temporary folder: File too large"), no_room():
        Keyspace.load(SAVED, path)
    assert not path.exists()


def test_a_database_and_a_save_file_are_never_taken_for_each_other(path):
    with Keyspace(path) as school, pytest.raises(UsageError, match="saving would destroy it"):
        school.save(path)
    with Keyspace() as school, pytest.raises(UsageError, match="saving would destroy it"):
        school.save(path)
    with pytest.raises(PersistenceError, match="is a database, not a save file"):
        Keyspace.load(path)
    with pytest.raises(PersistenceError, match="looks like a save file"):
        Keyspace(SAVED)


@pytest.mark.parametrize("name", ["absent.json", ".", "n" * 300])
def test_a_file_that_cannot_be_read_is_named(tmp_path, name):
    with pytest.raises(PersistenceError, match="cannot read"):
        Keyspace.load(tmp_path / name)
