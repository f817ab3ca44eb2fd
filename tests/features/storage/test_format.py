"""Every later version must open the stores that earlier ones wrote. Never write a kept file again.

`python -m tests.features.storage.test_format FILE` writes one in the current format.
"""

import re
import shutil
import sys
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from colonnade import FeatureStore, Table
from colonnade.features import HistoryDroppedError
from colonnade.store.engines import open_engine
from colonnade.testing import FakeClock
from tests.features.storage.test_types import FULL, SPARSE, Everything, everything
from tests.features.tables import Borrower, borrower, borrowers_with, hour, incomes
from tests.features.test_time import NEW_YORK, daily, sale
from tests.locations import new_keyspace_on

FORMATS = Path(__file__).parents[2] / "formats"

borrowers = borrowers_with(ttl=timedelta(days=30), retention=timedelta(hours=10))
pairs = Table("pairs", Borrower, key=("name", "income"), event_time="updated_at")


def write_sample(path):
    """A merged run that retention and an erase have touched, then an ingested run, then deltas."""
    clock = FakeClock()
    with FeatureStore(path, clock=clock) as store:
        store.ingest(borrowers, [borrower("ada", 1, -2), borrower("ada", 2, -1), borrower("bo", 3, -1)])
        clock.advance(hours=12)
        store.put_many(borrowers, [borrower("ada", 4, 11), borrower("cy", 5, 11)])
        store.compact()
        store.erase(borrowers, "cy")
        clock.advance(hours=1)
        store.ingest(borrowers, [borrower("ada", 6, 12)])
        clock.advance(hours=1)
        store.update(borrowers, "ada", {"income": 7})
        store.delete(borrowers, "bo")
        store.ingest(pairs, [borrower("a|b", 8, 0, note="composite")])
        store.ingest(everything, [FULL])
        store.put(everything, SPARSE)


@pytest.mark.parametrize(("name", "store_id"), [("features-v1.db", ""), ("features-v2.db", "@d04c3270.0")])
def test_a_store_of_an_earlier_version_is_read_and_written(tmp_path, name, store_id):
    check_sample(shutil.copy(FORMATS / name, tmp_path), store_id)


@pytest.fixture
def dumped(request, postgres):
    """The sample as `pg_dump` gave it in the file named, and a function that runs SQL in its schema."""
    import psycopg

    schema = (location := new_keyspace_on(postgres)).rpartition("=")[2]
    with psycopg.connect(postgres.url, autocommit=True) as connection:
        connection.execute(re.sub(r"\bcolonnade\b", schema, (FORMATS / request.param).read_text()))
        connection.execute(f"SET search_path = {schema}")
        yield location, connection.execute


@pytest.mark.service
@pytest.mark.parametrize(
    ("dumped", "store_id"), [("postgres-v1.sql", ""), ("postgres-v2.sql", "@293565ec.0")], indirect=["dumped"]
)
def test_a_postgresql_store_of_an_earlier_version_is_read_and_written(dumped, store_id):
    check_sample(dumped[0], store_id)


@pytest.mark.service
@pytest.mark.parametrize("dumped", ["postgres-v1.sql"], indirect=True)
def test_the_first_write_to_postgresql_shuts_out_format_1_and_reuses_no_position(dumped):
    location, sql = dumped
    with closing(open_engine(location)) as engine, closing(open_engine(location)) as other:
        family = engine.families()["table:borrowers"]
        assert sql("SELECT format, position FROM colonnade_state").fetchone() == (1, 15)
        assert [each.append(family, b"", b"") for each in (engine, other)] == [16, 17]
    assert sql("SELECT format FROM colonnade_state").fetchone() == (2,)
    with pytest.raises(Exception, match="out of range"):
        sql("UPDATE colonnade_state SET position = position + 1")


def check_sample(location, store_id):
    with FeatureStore(location, clock=FakeClock(hour(15))) as store:
        assert store.verify().to_json() == {"tables": 3, "keys": 5, "changes": 9, "aggregates": 0}
        assert incomes(
            store, borrowers, *(("ada", at) for at in (11, 12, 13, 14)), ("bo", 13), ("bo", 14)
        ) == [2, 4, 6, 7, 3, None]
        receipt = f"1704114000000000/borrowers:2{store_id}"
        assert store.join([{"name": "ada", "r": receipt}], borrowers, receipts="r")["income"].item() == 4
        with pytest.raises(HistoryDroppedError):
            incomes(store, borrowers, ("ada", 1))
        assert store.get(pairs, ("a|b", 8)).note == "composite"
        for record in (FULL, SPARSE):
            row = Everything.model_validate(record)
            assert store.get(everything, row.id) == store.get(everything, row.id, as_of=hour(15)) == row
        assert store.put(borrowers, borrower("ada", 9, 15)).commit == 10
        store.compact()
        assert store.verify().changes == 10
        assert store.erase(borrowers, "ada").changes == 5
        assert store.verify().changes == 5


def test_days_that_format_1_expired_in_utc_replay_so_and_follow_their_zone_from_the_next_write(tmp_path):
    """The sample has 30 May to 1 June 2024, and was read an hour either side of 3 June's start in UTC."""
    sales = daily(NEW_YORK, ttl=timedelta(days=2))
    clock = FakeClock(datetime.fromisoformat("2024-06-03T02:00Z"))
    receipts = ["1717369200000000/sales:1", "1717376400000000/sales:1"]
    times = ["2024-06-02T23:00Z", "2024-06-03T01:00Z", "2024-05-31T21:00-04:00"]
    with FeatureStore(shutil.copy(FORMATS / "features-v1-zoned.db", tmp_path), clock=clock) as store:
        for served in (None, 1):
            (answer,), (receipt,) = store.read(sales, ["a"])
            assert (answer.row and answer.row.total) == served
            receipts.append(receipt)
            times.append(clock.now().isoformat())
            clock.advance(minutes=1)
            store.put(sales, sale("2024-06-01") | {"shop": "b"})
        by_receipt = store.join([{"shop": "a", "r": each} for each in receipts], sales, receipts="r")
        by_time = store.join([{"shop": "a", "at": each} for each in times], sales, at="at")
        assert by_receipt["total"].to_list() == [1, None, None, 1]
        assert by_time["total"].to_list() == [1, None, 30, None, 1]
        assert store.verify().keys == 2


if __name__ == "__main__":
    write_sample(sys.argv[1])
