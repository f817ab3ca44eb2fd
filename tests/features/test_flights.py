"""Each flight of nycflights13 with the weather at its origin. The answers are those of pandas' merge_asof."""

from datetime import datetime, timedelta

import polars as pl
import pytest

from colonnade import Contract, Table


class Weather(Contract):
    origin: str
    time_hour: datetime
    temp: float | None


@pytest.fixture(scope="module")
def flights(public_data):
    frame = pl.read_csv(
        public_data / "flights" / "flights.csv.gz",
        columns=["origin", "time_hour", "minute"],
        try_parse_dates=True,
    )
    return frame.select("origin", at=pl.col("time_hour") + pl.duration(minutes="minute"))


@pytest.mark.parametrize(
    ("ttl_hours", "delay_minutes", "found", "temperatures", "total"),
    [
        (None, 0, 336_776, 336_759, 19_169_510.34),
        (1, 0, 335_220, 335_203, 19_105_388.72),
        (3, 0, 335_932, 335_915, 19_144_306.84),
        (3, 20, 335_926, 335_911, 19_105_902.20),
    ],
)
def test_flights_get_the_weather_known_at_the_time(
    memory, public_data, flights, ttl_hours, delay_minutes, found, temperatures, total
):
    ttl, delay = ttl_hours and timedelta(hours=ttl_hours), timedelta(minutes=delay_minutes)
    weather = Table("weather", Weather, key="origin", event_time="time_hour", ttl=ttl, delay=delay)
    memory.ingest(weather, public_data / "flights" / "weather.csv.gz", ignore_extra=True)
    joined = memory.join(flights, weather, at="at", status=True)
    assert joined.height == 336_776
    assert (joined["weather_status"] == "found").sum() == found
    assert joined["temp"].count() == temperatures
    assert joined["temp"].sum() == pytest.approx(total, abs=0.005)
