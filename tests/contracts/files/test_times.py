"""One rule reads a time's text at every door."""

import json
from datetime import UTC, datetime

import polars as pl
import pytest
from pydantic import ValidationError

from colonnade import Contract, FeatureStore, Table
from colonnade.contracts.time_text import read_time
from tests.contracts.files.reading import column, contract

MOMENT = datetime(2021, 5, 5, 12, 30, tzinfo=UTC)
Row = contract(n=int, x=datetime)
SPELLINGS = [
    "2021-05-05 12:30:00+00",
    "2021-05-05 12:30:00 UTC",
    " 2021-05-05T18:00+0530",
    "2021/5/5 12:30 GMT",
    "May 5, 2021 7:30 AM -05:00",
]


class Level(Contract):
    n: int
    since: datetime
    level: int


@pytest.mark.parametrize("text", SPELLINGS)
def test_a_record_a_frame_and_a_file_read_a_time_alike(save, text):
    record = {"n": 0, "x": text}
    assert read_time(text) == Row(**record).x == Row.model_validate_json(json.dumps(record)).x == MOMENT
    for data in pl.DataFrame([record]), save(column([text])), save(json.dumps(record), "data.jsonl"):
        assert Row.validate_frame(data)["x"][0] == MOMENT


@pytest.mark.parametrize("text", [*SPELLINGS, "6 May 2021"])
def test_a_label_and_an_argument_read_a_time_alike(tmp_path, text):
    levels = Table("levels", Level, key="n", event_time="since")
    with FeatureStore(tmp_path / "store.db") as store:
        times = MOMENT.replace(minute=29), MOMENT.replace(day=7)
        store.ingest(levels, [{"n": 0, "since": time, "level": level} for level, time in enumerate(times)])
        assert store.get(levels, 0, as_of=text).level == 0
        assert store.join(pl.DataFrame({"n": [0], "x": [text]}), levels, at="x")["level"][0] == 0


@pytest.mark.parametrize("text", ["13/05/2021 12:30Z", "05/06/2021 12:30Z", "2021-05-05 12:30 EST"])
def test_a_value_alone_never_has_its_order_or_its_zone_guessed(text):
    assert read_time(text) is None
    with pytest.raises(ValidationError):
        Row(n=0, x=text)
