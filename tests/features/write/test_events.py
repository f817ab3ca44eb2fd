"""Tables whose rows are events: a key that holds the event time, and corrections that stay in place."""

from datetime import UTC, date, datetime, timedelta, timezone

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import colonnade as cn
from colonnade.errors import UsageError
from colonnade.features.declarations.keys import key_part_columns, key_parts, key_text, key_text_column


class Reading(cn.Contract):
    sensor: str
    at: datetime
    celsius: float


class Daily(cn.Contract, timezone="Asia/Tokyo"):
    sensor: str
    at: date
    celsius: float


def warmth_of(table):
    return cn.Aggregate("warmth", table, by="sensor", features={"total": cn.Sum("celsius", within="7d")})


readings = cn.Table("readings", Reading, key=("sensor", "at"), event_time="at")


@pytest.fixture
def store(clock):
    with cn.FeatureStore(clock=clock) as store:
        yield store


@given(st.lists(st.tuples(st.text("a|%7C2"), st.datetimes(timezones=st.just(UTC))), min_size=1))
def test_an_instant_in_a_key_has_one_spelling_which_sorts_by_time(keys):
    kinds = ["str", "datetime"]
    frame = pl.DataFrame(keys, schema={"name": pl.String, "at": pl.Datetime("us", "UTC")}, orient="row")
    texts = frame.select(key=key_text_column(frame.columns, kinds))
    assert texts["key"].to_list() == list(map(key_text, keys))
    assert texts.select(**dict(zip("ab", key_part_columns(pl.col("key"), kinds), strict=True))).rows() == keys
    assert [key_parts(text, 2)[0] for text in texts["key"]] == [name for name, _ in keys]
    assert sorted(keys, key=lambda key: key[1]) == sorted(keys, key=lambda key: key_text(key[1:]))


@pytest.mark.parametrize("key", [("sensor", "at"), "at"])
@pytest.mark.parametrize("contract", [Reading, Daily])
def test_a_key_with_the_event_time_works_from_write_to_erase(store, clock, contract, key):
    table = cn.Table("readings", contract, key=key, event_time="at")
    times = [clock.now() - timedelta(days=days) for days in (3, 2)]
    times = [time.date() for time in times] if contract is Daily else times
    rows = [{"sensor": "s", "at": time, "celsius": 1.0} for time in times]
    first, second = ({field: row[field] for field in table.key} for row in rows)
    store.ingest(table, pl.DataFrame(rows))
    store.put(table, rows[0])
    clock.advance(minutes=1)
    before = clock.now()
    assert store.get(warmth_of(table), "s").total == 2

    clock.advance(minutes=1)
    store.update(table, first, {"celsius": 5.0})
    assert store.delete(table, second).late == 0
    assert store.get_many(table, [first, second]) == [contract(**rows[0] | {"celsius": 5.0}), None]
    assert store.get(warmth_of(table), "s").total == 5
    assert store.get(warmth_of(table), "s", as_of=before).total == 2
    assert store.history(table, second).select("at", "_deleted").rows() == [
        (times[1], False),
        (times[1], True),
    ]
    labels = [each | {"when": when} for each in (first, second) for when in (before, clock.now())]
    assert store.join(labels, table, at="when")["celsius"].to_list() == [1, 5, 1, None]

    store.compact()
    assert store.erase(table, second).changes == 2
    assert store.verify().keys == 1


def test_an_instant_names_one_event_in_any_zone(store, clock):
    store.put(readings, {"sensor": "s", "at": clock.now(), "celsius": 1})
    elsewhere = clock.now().astimezone(timezone(timedelta(hours=9)))
    assert store.get(readings, ("s", elsewhere.isoformat())).celsius == 1


def test_a_deleted_event_stays_deleted_when_it_is_delivered_again(store, clock):
    store.put(readings, row := {"sensor": "s", "at": clock.hours_ago(1), "celsius": 1})
    store.delete(readings, ("s", row["at"]))
    assert store.put(readings, row).late == 1
    assert store.get(warmth_of(readings), "s").total == 0


def test_a_delete_takes_an_event_back_in_hindsight_and_leaves_what_was_served(store, clock):
    samples = cn.Table("samples", Reading, key="sensor", event_time="at")
    warmth = cn.Aggregate("warmth", samples, by="sensor", features={"total": cn.Count(within="7d")})
    began = clock.now()
    store.put_many(samples, [{"sensor": name, "at": began, "celsius": 1} for name in ("wrong", "ended")])
    clock.advance(hours=2)
    assert store.delete(samples, "wrong").late == 0
    store.delete(samples, "ended", event_time=clock.now())
    clock.advance(hours=1)
    labels = [{"sensor": name, "when": began + timedelta(hours=1)} for name in ("wrong", "ended")]
    assert store.join(labels, warmth, at="when", hindsight=True)["total"].to_list() == [0, 1]
    assert store.join(labels, warmth, at="when", hindsight=False)["total"].to_list() == [1, 1]
    assert store.get_many(samples, ["wrong", "ended"]) == [None, None]


def test_a_write_to_an_aggregate_names_its_table(store):
    with pytest.raises(UsageError, match='no rows of its own; use table "readings"'):
        store.delete(warmth_of(readings), "s")


def test_a_filter_takes_a_column_of_values_and_refuses_what_looks_like_a_condition():
    def counting(**where):
        return cn.Aggregate("some", readings, by="sensor", features={"n": cn.Count(where=where)}).definition

    column = pl.Series(["a", "b"])
    for values in (column, column.to_numpy(), column.to_pandas().unique(), ("a", "b")):
        assert counting(sensor=values) == counting(sensor=["a", "b"])
    for where in ({"celsius": (15, 60)}, {"sensor": "!=a"}, {"celsius": ">15"}, {"celsius": abs}):
        with pytest.raises(UsageError, match="make a condition a computed field"):
            counting(**where)


def test_an_update_cannot_move_an_event_whose_key_holds_its_time(store, clock):
    store.put(readings, {"sensor": "s", "at": clock.hours_ago(1), "celsius": 1})
    with pytest.raises(UsageError, match="put the new row and delete the old"):
        store.update(readings, ("s", clock.hours_ago(1)), {"at": clock.now()})


def test_an_update_keeps_the_event_time_once_a_stored_window_runs_over_it(tmp_path, clock):
    class Stay(cn.Contract):
        stay: int
        sensor: str
        at: datetime
        began: datetime
        celsius: float

    stays, path = cn.Table("stays", Stay, key="stay", event_time="at"), tmp_path / "colonnade.db"
    by_start = cn.Aggregate("by_start", stays, by="sensor", time="began", features={"n": cn.Count()})
    with cn.FeatureStore(path, clock=clock) as writer, cn.FeatureStore(path, clock=clock) as reader:
        writer.put(stays, {"stay": 1, "sensor": "s", "at": clock.now(), "began": clock.now(), "celsius": 1})
        reader.apply(by_start)
        clock.advance(hours=1)
        writer.update(stays, 1, {"celsius": 2})
        assert writer.get(stays, 1).at == (moved := clock.now())

        # The writer's own declaration has never had this aggregate.
        reader.apply(warmth := warmth_of(cn.Table("stays", Stay, key="stay", event_time="at")))
        clock.advance(hours=1)
        writer.update(stays, 1, {"celsius": 3})
        assert (writer.get(stays, 1).at, reader.get(warmth, "s").total) == (moved, 3)
        writer.update(stays, 1, {"at": clock.now()})
        assert writer.get(stays, 1).at == clock.now()


def test_an_update_keeps_the_event_time_under_a_window_that_is_only_ever_joined(store, clock):
    class Sample(Reading):
        sample: int

    samples = cn.Table("samples", Sample, key="sample", event_time="at")
    warmth = warmth_of(samples)
    store.put(samples, {"sample": 1, "sensor": "s", "at": (taken := clock.now()), "celsius": 1})
    clock.advance(days=8)
    store.update(samples, 1, {"celsius": 2})
    clock.advance(hours=1)
    assert store.join([{"sensor": "s", "when": clock.now()}], warmth, at="when")["total"].item() == 0
    assert (store.get(samples, 1).at, store.tables()[0].aggregates) == (taken, ())
