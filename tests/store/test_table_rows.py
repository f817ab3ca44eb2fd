"""A keyspace reads a feature table's rows with their types."""

import shutil
from datetime import UTC, date, datetime
from pathlib import Path

import pytest

from colonnade import Contract, FeatureStore, Table
from colonnade.store import Keyspace
from tests.features.storage.test_types import FULL, Everything, everything


class Pupil(Contract):
    name: str
    at: datetime
    born: date
    motto: str
    exams: list[date]


pupils = Table("pupils", Pupil, key="name", event_time="at")
AT, BORN = datetime(2024, 1, 1, tzinfo=UTC), date(2009, 5, 1)


def pupil(name, motto="2020-02-02"):
    return {"name": name, "at": AT, "born": BORN, "motto": motto, "exams": [BORN]}


@pytest.mark.parametrize("write", [FeatureStore.put_many, FeatureStore.ingest])
def test_a_keyspace_reads_a_tables_dates_as_dates_and_its_text_as_text(path, write):
    with FeatureStore(path) as store, Keyspace(path) as school:
        write(store, pupils, [pupil("ada")])
        table = school.get_column_family("table:pupils")
        assert table.get_row("ada") == table.get_rows(["ada"])["ada"] == pupil("ada")
        assert list(table.range_query()) == [pupil("ada")]
        assert table.get_column("ada", "born").value == table.to_frame()["born"][0] == BORN


def test_a_keyspace_reads_the_types_of_a_table_of_format_1(tmp_path):
    path = shutil.copy(Path(__file__).parents[1] / "formats" / "features-v1.db", tmp_path)
    written = Everything.model_validate(FULL).model_dump()
    shared = {
        name: value for name, value in written.items() if type(value) in (bool, int, bytes, date, datetime)
    }
    assert date in map(type, shared.values())
    with Keyspace(path) as school:
        rows = school.get_column_family(f"table:{everything.name}").range_query()
        assert shared in [{name: row.get(name) for name in shared} for row in rows]
