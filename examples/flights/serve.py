"""Live through a snowy day with an unreliable feed, and then ask training for the rows that were served."""

import random
import sys
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import data
import polars as pl
from features import Departure, Flight, Reading, departures, live, weather

import colonnade as cn
from colonnade.testing import FakeClock

START = datetime(2013, 12, 10, 8, tzinfo=UTC)
END = START + timedelta(days=1)
LATE_SHARE, LATEST = 0.1, timedelta(hours=3)


def main(out: Path) -> None:
    model, clock = cn.Model.load(out / "late.model"), FakeClock(START)
    flights = data.flights()
    readings = Reading.check_frame(data.WEATHER, ignore_extra=True).valid
    readings = readings.with_columns(known_at=pl.col("time_hour") + weather.delay)

    with cn.FeatureStore(clock=clock) as store:
        last_week = pl.col("left_at").is_between(START - timedelta(days=7), START, closed="left")
        store.ingest(departures, flights.filter(last_week), ignore_extra=True)
        store.ingest(weather, readings.filter(pl.col("known_at") < START), ignore_extra=True)

        requests, served, chances = [], [], []
        for at, table, record in sorted(day(flights, readings), key=lambda event: event[0]):
            clock.advance(seconds=(at - clock.now()).total_seconds())
            if table:
                store.put(table, record)
            else:
                found = store.lookup(live, record)
                chances.append(model.score(found.row).probability)
                requests.append(record | {"receipt": found.receipt})
                served.append(dict(found.row))
        print(f"{len(served)} flights scored; {sum(chances):.0f} are expected to leave late")

        joins = {"by receipt": {"receipts": "receipt"}, "by time": {}, "in hindsight": {"hindsight": True}}
        for name, options in joins.items():
            joined = store.join(requests, live, **options).select(*served[0]).to_dicts()
            differ = sum(row != other for row, other in zip(joined, served, strict=True))
            print(f"joined {name}: {differ} rows differ from what was served")


def day(flights: pl.DataFrame, readings: pl.DataFrame) -> Iterator[tuple[datetime, Any, dict[str, Any]]]:
    """Each record with its time of arrival and its table. A request has no table."""

    def during(rows: pl.DataFrame, time: str, contract: type[cn.Contract]) -> Iterator[Any]:
        rows = rows.filter(pl.col(time).is_between(START, END))
        return zip(rows[time], rows.select(*contract.model_fields).to_dicts(), strict=True)

    chance = random.Random(0)
    for at, record in during(flights, "left_at", Departure):
        yield at + LATEST * chance.random() * (chance.random() < LATE_SHARE), departures, record
    for at, record in during(readings, "known_at", Reading):
        yield at, weather, record
    for at, record in during(flights, "asked_at", Flight):
        yield at, None, record


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "flights-out"))
