"""A feature set's model takes only rows that its request's code has run on, once, in the model's version."""

import os
import re
import subprocess
import sys
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated

import pandas as pd
import polars as pl
import pytest
from pydantic import AfterValidator, BeforeValidator, computed_field, create_model, model_validator

from colonnade import Contract, FeatureSet, FeatureStore, Model, Table, fit
from colonnade.contracts.marks import mark_of
from colonnade.errors import UsageError

LABELS = pl.DataFrame({"miles": [100.0 + 7 * n for n in range(120)]}).with_columns(
    origin=pl.lit("JFK"), at=datetime(2020, 2, 1, tzinfo=UTC), late=pl.col("miles") > 500
)
UNJOINED = 'Join the raw rows to the feature set "flights"'


class Weather(Contract):
    origin: str
    hour: datetime
    temp: float


weather = Table("weather", Weather, key="origin", event_time="hour")


def request(miles, **more):
    fields = {"origin": str, "miles": miles, **more}
    return create_model("Flight", __base__=Contract, **{name: (kind, ...) for name, kind in fields.items()})


def flights(change=lambda miles: miles / 100):
    return FeatureSet("flights", request=request(Annotated[float, AfterValidator(change)]), tables=[weather])


@pytest.fixture
def store():
    with FeatureStore() as store:
        store.ingest(weather, [{"origin": "JFK", "hour": datetime(2020, 1, 1, tzinfo=UTC), "temp": 3.0}])
        yield store


@pytest.fixture
def joined(store):
    return store.join(LABELS, flights(), at="at")


@pytest.fixture
def model(joined, path):
    fit(joined, contract=flights().contract, target="late").save(path)
    return Model.load(path)


def test_rows_joined_to_the_tables_alone_are_neither_scored_nor_learned(store, model):
    raw = store.join(LABELS, [weather], at="at")
    for use in (
        model.score_frame,
        model.evaluate,
        lambda rows: fit(rows, contract=flights().contract, target="late"),
    ):
        with pytest.raises(UsageError, match=UNJOINED):
            use(raw)
    with pytest.raises(UsageError, match=UNJOINED):
        model.score({"origin": "JFK", "miles": 305, "temp": 3})


def test_raw_rows_among_joined_ones_are_refused(joined, model):
    with pytest.raises(UsageError, match=UNJOINED):
        model.score_frame(pl.concat([joined, LABELS.with_columns(temp=3.0)], how="diagonal_relaxed"))


def test_the_command_scores_a_joined_file_and_refuses_a_raw_one(cli, joined, model, path):
    joined.write_csv("joined.csv")
    LABELS.with_columns(temp=3.0).write_csv("raw.csv")
    assert cli("score", str(path), "joined.csv", "-o", "scored.csv").exit_code == 0
    assert pl.read_csv("scored.csv")["prediction"].equals(LABELS["late"])
    refused = cli("score", str(path), "raw.csv", "-o", "wrong.csv")
    assert UNJOINED in refused.stderr
    assert not Path("wrong.csv").exists()


def test_joined_and_looked_up_rows_score_alike_in_every_form(store, joined, model):
    row = store.lookup(flights(), {"origin": "JFK", "miles": 100}).row
    expected, contract = model.score(row).probability, flights().contract
    checked = contract.validate_frame(joined, ignore_extra=True)
    in_pandas = contract.check_frame(joined.to_pandas(), ignore_extra=True).valid
    for rows in (joined, checked, in_pandas, joined.with_columns(_checked_by=pl.lit("Flight"))):
        assert model.score_frame(rows)["probability"][0] == expected
    served = flights()
    rows = [store.lookup(served, {"origin": "JFK", "miles": 100}).row]
    assert (
        fit(joined, contract=served.contract, target="late").score_frame(rows)["probability"][0] == expected
    )
    assert model.score(checked.row(0, named=True)).probability == expected


@pytest.mark.parametrize("name", ["joined.parquet", "joined.csv", "parts"])
def test_a_joined_file_is_not_transformed_again_by_its_request(store, joined, tmp_path, name):
    store.join(LABELS, flights(), at="at", out=tmp_path / name)
    again = flights().request.validate_frame(tmp_path / name, ignore_extra=True)
    assert again["miles"].equals(joined["miles"])


def test_a_later_join_keeps_the_mark_and_transforms_nothing_again(store, joined):
    for tables in ([weather], flights()):
        again = store.join(joined.drop("temp"), tables, at="at")
        assert again.select("miles", "_checked_by").equals(joined.select("miles", "_checked_by"))
    said_raw = store.join(LABELS.to_pandas().assign(_checked_by=""), flights(), at="at")
    assert said_raw["_checked_by"].tolist() == joined["_checked_by"].to_list()


@pytest.mark.parametrize("edit", [lambda miles: miles / 1000, lambda miles: miles])
def test_rows_joined_under_other_code_are_refused(store, joined, model, edit):
    edited = flights(edit)
    with pytest.raises(UsageError, match=r"other code of Flight.*join and train again"):
        fit(joined, contract=edited.contract, target="late")
    with pytest.raises(UsageError, match=r"other code of Flight.*join the raw rows again"):
        fit(joined, contract=edited.request, target="late")
    with pytest.raises(UsageError, match="Undo the change, or join and train again"):
        model.admit(edited.contract)
    with pytest.raises(UsageError, match=f"join and train again|{UNJOINED}"):
        model.score_frame(store.join(LABELS, edited, at="at"))


def test_a_model_that_has_seen_the_refactored_code_scores_its_join(store, joined, model, path):
    refactored = flights(lambda miles: miles * 0.01)
    loaded = Model.load(path, contract=refactored.contract)
    assert loaded.score_frame(store.join(LABELS, refactored, at="at")).height == LABELS.height
    assert loaded.score_frame(joined).equals(model.score_frame(joined))


def positive(miles):
    if miles <= 0:
        raise ValueError("not positive")
    return miles


def not_future(day):
    if day > date.today():
        raise ValueError("in the future")
    return day


def tail_number(text):
    if not re.fullmatch(r"N\d{3}[A-Z]{2}", text):
        raise ValueError("no tail number")
    return text


class Judged(Contract):
    origin: str
    miles: float

    @model_validator(mode="after")
    def is_far(self):
        positive(self.miles)
        return self


class Computed(Judged):
    @computed_field
    def km(self) -> float:
        return self.miles * 1.609


class Rewritten(Judged):
    @model_validator(mode="before")
    @classmethod
    def halved(cls, row):
        return {**row, "miles": row["miles"] / 2}


@pytest.mark.parametrize(
    ("contract", "is_marked"),
    [
        (request(float), False),
        (request(Annotated[float, AfterValidator(positive)]), False),
        (request(Annotated[float, BeforeValidator(lambda raw: raw)]), False),
        (request(float, day=Annotated[date, AfterValidator(not_future)]), False),
        (request(float, tail=Annotated[str, AfterValidator(tail_number)]), False),
        (Judged, False),
        (request(Annotated[float, AfterValidator(lambda miles: min(miles, 700))]), True),
        (request(float, tail=Annotated[str, AfterValidator(lambda text: tail_number(text)[1:])]), True),
        (Computed, True),
        (Rewritten, True),
    ],
)
def test_only_code_that_changes_values_adds_a_column(store, contract, is_marked):
    labels = LABELS.with_columns(day=date(2020, 1, 1), tail=pl.lit("N123AB"))
    feature_set = FeatureSet("flights", request=contract, tables=[weather])
    joined = store.join(labels, feature_set, at="at")
    assert set(joined.columns) - {*labels.columns, "km", "temp"} == ({"_checked_by"} if is_marked else set())
    assert fit(joined, contract=feature_set.contract, target="late").rows == LABELS.height


def worded():
    return flights(lambda miles: miles / 100 if str(miles) not in {"a", "b", "c"} else 0).contract


def test_a_mark_is_the_same_in_another_process():
    code = "from tests.model.test_joined import *; print(mark_of(worded()))"
    env = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], env=env, text=True
    )
    assert printed.strip() == mark_of(worded())


@pytest.mark.parametrize("order", [1, -1])
def test_checked_rows_put_end_to_end_with_raw_ones_are_refused(order):
    contract, raw = flights().request, LABELS.to_pandas()
    checked = contract.validate_frame(raw, ignore_extra=True).assign(late=raw["late"])
    with pytest.raises(UsageError, match="reads two ways"):
        fit(pd.concat([checked.head(60), raw.tail(60)][::order]), contract=contract, target="late")


def test_raw_rows_that_are_also_earlier_results_are_no_mixture():
    contract = flights(lambda miles: miles + 7).request
    first = contract.validate_frame(LABELS, ignore_extra=True)
    assert contract.validate_frame(LABELS, ignore_extra=True).equals(first)
