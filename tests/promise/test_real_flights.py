"""New York's flights of 2013, replayed minute by minute. One in ten is written up to three hours late."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from datetime import datetime, timedelta
from random import Random

import polars as pl
import pytest

import colonnade as cn
from colonnade.testing import FakeClock
from tests.promise.declared import declared
from tests.promise.window_reference import Event, Feature, aggregate, spell

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
FEATURES = {
    "carrier": {
        "departures_1h": Feature("Count", within=HOUR),
        "cancelled_6h": Feature("Count", within=6 * HOUR, where={"delay_h": None}),
        "delay_1h": Feature("Mean", "delay_h", HOUR),
        "spread_1h": Feature("Std", "delay_h", HOUR),
        "worst_3h": Feature("Max", "delay_h", 3 * HOUR),
        "places_3h": Feature("Distinct", "dest", 3 * HOUR),
    },
    "tailnum": {
        "miles_7d": Feature("Sum", "distance", 7 * DAY),
        "lost_30d": Feature("Sum", "delay_h", 30 * DAY, zero=0.0),
        "best_7d": Feature("Min", "delay_h", 7 * DAY),
        "last_dest": Feature("Last", "dest", 30 * DAY),
        "idle_s": Feature("SinceLast", within=30 * DAY),
    },
}
NAMES = [name for features in FEATURES.values() for name in features]


class Departure(cn.Contract):
    carrier: str
    tailnum: str | None
    at: datetime


class Flight(Departure):
    id: int
    dest: str
    distance: int
    delay_h: float | None


flights = cn.Table("flights", Flight, key="id", event_time="at")
aggregates = [declared(f"by_{by}", flights, features, by=by) for by, features in FEATURES.items()]
departures = cn.FeatureSet("departures", request=Departure, at="at", tables=aggregates)


@pytest.fixture(scope="module")
def year(public_data):
    frame = pl.read_csv(public_data / "flights" / "flights.csv.gz", null_values="NA", try_parse_dates=True)
    frame = frame.with_row_index("id").with_columns(
        at=pl.col("time_hour") + pl.duration(minutes=pl.col("minute") + pl.col("dep_delay").fill_null(0)),
        delay_h=pl.col("dep_delay") / 60,
    )
    return frame.select(*Flight.model_fields).sort("at")


def replay(store, clock, rows):
    """Each flight is looked up as it leaves, after that minute's writes."""
    random, leaving, arriving = Random(0), defaultdict(list), defaultdict(list)
    for row in rows:
        leaving[row["at"]].append(row)
        late = random.random() < 0.1 and row is not rows[0]
        arriving[row["at"] + timedelta(minutes=random.randint(1, 180) * late)].append(row)

    groups, served, expected, receipts = defaultdict(list), [], [], []
    for now in sorted(leaving | arriving):
        clock.advance(now - clock.now())
        if arriving[now]:
            store.put_many(flights, arriving[now])
        for row in arriving[now]:
            for by in FEATURES:
                insort(groups[by, row[by]], Event(row["at"], row["id"], row))
        requests = [{name: row[name] for name in Departure.model_fields} for row in leaving[now]]
        for request, lookup in zip(requests, store.lookup_many(departures, requests), strict=True):
            served.append(text_of(vars(lookup.row)))
            expected.append(text_of(reference(groups, request)))
            receipts.append(lookup.receipt)
    return served, expected, receipts


def reference(groups, request):
    answer = dict.fromkeys(NAMES)
    for by, features in FEATURES.items():
        if request[by] is not None:
            events, longest = groups[by, request[by]], max(each.within for each in features.values())
            recent = events[bisect_left(events, (request["at"] - longest,)) :]
            answer |= aggregate(features, recent, request["at"])
    return answer


def text_of(row):
    return " ".join(spell(row[name]) for name in NAMES)


def test_real_flights_that_come_late_replay_exactly(year, store_locations, full):
    days = 0.3 if store_locations.is_service else 367 if full else 1.5
    frame = year.filter(pl.col("at") < pl.col("at").min() + days * DAY)
    clock, labels = FakeClock(frame["at"].min()), frame.select(*Departure.model_fields)
    # Other names and one more feature: these are declared afterwards, and were never stored.
    afterwards = [
        declared(f"new_{by}", flights, features | {f"all_{by}": Feature("Count")}, by=by)
        for by, features in FEATURES.items()
    ]
    with cn.FeatureStore(**store_locations.new_store(), clock=clock) as store:
        served, expected, receipts = replay(store, clock, frame.to_dicts())
        joins = {
            "by time": store.join(labels, departures),
            "by receipt": store.join(
                labels.with_columns(receipt=pl.Series(receipts)), departures, receipts="receipt"
            ),
            "backfilled": store.join(
                labels, cn.FeatureSet("new", request=Departure, at="at", tables=afterwards)
            ),
            "had none been late": store.join(labels, departures, hindsight=True),
        }
        store.verify()

    answers = {name: map(text_of, joined.iter_rows(named=True)) for name, joined in joins.items()}
    differing = Counter(
        {
            name: sum(one != other for one, other in zip(rows, served, strict=True))
            for name, rows in (answers | {"the reference": expected}).items()
        }
    )
    print(f"of {len(served):,} served rows, these differ: {dict(differing)}")
    assert differing.pop("had none been late") > len(served) / 10
    assert differing == Counter()
    assert days < 367 or len(served) == 336_776
