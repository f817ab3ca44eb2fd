"""New York's flights of 2013, and the hourly weather at its three airports."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import Field

import colonnade as cn

Airport = Literal["EWR", "JFK", "LGA"]


class Departure(cn.Contract):
    """What the timetable says of a flight."""

    origin: Airport
    dest: str
    carrier: str
    distance: int = Field(gt=0)
    hour: int = Field(ge=0, le=23)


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
departure = cn.FeatureSet("departure", request=Departure, tables=[weather])
