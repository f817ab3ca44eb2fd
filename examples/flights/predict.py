"""Predict late departures an hour ahead, from what was known at the time."""

import sys
from datetime import UTC, datetime
from pathlib import Path

import data
import polars as pl
from features import Flight, departures, live, timetable, weather, with_weather

import colonnade as cn

TEST_FROM = datetime(2013, 10, 1, tzinfo=UTC)


def main(out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    flights = data.flights()
    labels = flights.select(*Flight.model_fields, "scheduled", "late")

    with cn.FeatureStore(out / "flights.db") as store:
        print(store.ingest(weather, data.WEATHER, ignore_extra=True, rejects=out / "bad_weather.csv"))
        print(store.ingest(departures, flights, ignore_extra=True))
        rows = store.join(labels, live)

    earlier = rows.filter(pl.col("scheduled") < TEST_FROM)
    later = rows.filter(pl.col("scheduled") >= TEST_FROM)
    for features in (timetable, with_weather, live):
        model = cn.fit(earlier, contract=features.contract, target="late")
        print(f"{features.name}: {model.evaluate(later)}")
    model.save(out / "late.model")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "flights-out"))
