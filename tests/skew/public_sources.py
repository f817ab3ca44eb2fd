"""The public loans and flights, with the columns that a model could use."""

import os
import sys
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache, cached_property
from pathlib import Path

import polars as pl
from pydantic import create_model

from colonnade import Contract, FeatureSet, FeatureStore, Table

LOAN_COLUMNS = """loan_id loan_amnt term int_rate installment grade emp_length home_ownership annual_inc
    verification_status purpose addr_state dti delinq_2yrs inq_last_6mths revol_util mths_since_last_delinq
    open_acc pub_rec revol_bal total_acc""".split()  # noqa: SIM905
WEATHER_COLUMNS = ["temp", "dewp", "humid", "wind_dir", "wind_speed", "precip", "pressure", "visib"]
IDENTIFIERS = ("loan_id", "tailnum")


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    rows: pl.DataFrame
    # The year of each loan, or the month of each flight; for the weather, the hour.
    period: pl.Series
    feature_set: FeatureSet | None = None

    @cached_property
    def contract(self) -> type[Contract]:
        return self.feature_set.contract if self.feature_set else _contract(self.name.title(), self.rows)

    @property
    def numbers(self) -> list[str]:
        return [column.name for column in self.rows if column.dtype.is_numeric()]

    @property
    def categories(self) -> list[str]:
        return [name for name in self.rows.columns if name not in (*self.numbers, *IDENTIFIERS)]

    def during(self, period: int) -> pl.DataFrame:
        return self.rows.filter(self.period == period)


def _contract(name: str, rows: pl.DataFrame, **more: type) -> type[Contract]:
    """Types alone, and every column nullable, so that no planted fault is caught by a rule."""
    types = {column: dtype.to_python() | None for column, dtype in rows.schema.items()} | more
    return create_model(name, __base__=Contract, **{field: (each, ...) for field, each in types.items()})


def _read(path: str) -> pl.DataFrame:
    if not (folder := os.environ.get("PUBLIC_DATA")):
        sys.exit("set PUBLIC_DATA to the folder of data sets that docs/internals/contributing.md describes")
    return pl.read_csv(Path(folder, path), null_values="NA", infer_schema_length=None)


@cache
def loans() -> Source:
    rows = _read("loans/lending_club_2007_2011.csv.gz")
    return Source("loans", rows.select(LOAN_COLUMNS), rows["issue_d"].str.head(4).cast(pl.Int64))


@cache
def flights() -> Source:
    rows = _read("flights/flights.csv.gz")
    return Source("flights", rows.drop("year", "month", "time_hour"), rows["month"])


@cache
def weather() -> Source:
    """The flights that found a reading, each joined to its airport's weather: a table of three keys."""
    at = pl.col("time_hour").str.to_datetime(time_zone="UTC")
    readings = _read("flights/weather.csv.gz").select("origin", at, *WEATHER_COLUMNS)
    reading = _contract("Reading", readings, origin=str, time_hour=datetime)
    table = Table("weather", reading, key="origin", event_time="time_hour", ttl=timedelta(hours=3))
    departure = FeatureSet(
        "departure", request=_contract("Airport", pl.DataFrame(), origin=str), tables=[table]
    )
    with FeatureStore() as store:
        store.ingest(table, readings)
        labels = _read("flights/flights.csv.gz").select("origin", at)
        rows = store.join(labels, departure, at="time_hour", status=True).filter(weather_status="found")
    return Source(
        "weather", rows.select("origin", *WEATHER_COLUMNS), rows["time_hour"].dt.epoch("s") // 3600, departure
    )
