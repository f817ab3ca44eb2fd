"""New York's flights of 2013: the weather at its three airports, and the departures as they happen."""

from datetime import datetime, timedelta
from typing import Annotated, Literal

from pydantic import Field

import colonnade as cn

Airport = Literal["EWR", "JFK", "LGA"]
NOTICE_MINUTES = 60


class Flight(cn.Contract):
    """What is known of a flight an hour before it is due to leave."""

    asked_at: datetime
    tailnum: Annotated[str, cn.Id()]
    origin: Airport
    dest: str
    carrier: str
    distance: int = Field(gt=0)
    hour: int = Field(ge=0, le=23)


class Departure(cn.Contract):
    """A delay is known only once the flight has left, so that is its event time."""

    flight_id: int
    left_at: datetime
    origin: Airport
    carrier: str
    tailnum: str
    # One that left before it was asked about would show its own delay to the model.
    delay: int = Field(gt=-NOTICE_MINUTES, description="minutes")


class Reading(cn.Contract):
    origin: Airport
    time_hour: datetime
    temp: float | None
    humid: float | None = Field(ge=0, le=100)
    wind_speed: float | None = Field(ge=0, le=200, description="miles per hour")
    precip: float = Field(ge=0)
    pressure: float | None
    visib: float = Field(ge=0)


# A reading is labelled with the start of its hour and covers that hour, so it is known only an hour later.
weather = cn.Table(
    "weather", Reading, key="origin", event_time="time_hour", delay=timedelta(hours=1), ttl=timedelta(hours=3)
)
departures = cn.Table("departures", Departure, key="flight_id", event_time="left_at")

airport = cn.Aggregate(
    "airport",
    departures,
    by="origin",
    features={
        "departures_1h": cn.Count(within="1h"),
        "airport_delay_1h": cn.Mean("delay", within="1h"),
        "airport_delay_6h": cn.Mean("delay", within="6h"),
    },
)
airline = cn.Aggregate(
    "airline",
    departures,
    by="carrier",
    features={
        "airline_delay_3h": cn.Mean("delay", within="3h"),
        "airline_delay_7d": cn.Mean("delay", within="7d"),
    },
)
plane = cn.Aggregate(
    "plane",
    departures,
    by="tailnum",
    features={"last_delay": cn.Last("delay", within="12h"), "since_last_s": cn.SinceLast(within="12h")},
)


def delay_trend(airport_delay_1h: float, airport_delay_6h: float) -> float:
    """Above zero, the airport is falling behind."""
    return airport_delay_1h - airport_delay_6h


timetable = cn.FeatureSet("timetable", request=Flight, at="asked_at", tables=[])
with_weather = cn.FeatureSet("with_weather", request=Flight, at="asked_at", tables=[weather])
live = cn.FeatureSet(
    "live", request=Flight, at="asked_at", tables=[weather, airport, airline, plane], derived=[delay_trend]
)
