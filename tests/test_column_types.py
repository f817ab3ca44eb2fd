"""Every row of `COLUMN_TYPES` works in every layer. After adding a row, these say what is left to edit."""

import json
from contextlib import contextmanager
from datetime import datetime
from typing import Annotated, get_args

import pytest
from hypothesis import find
from pydantic import AfterValidator, create_model
from sklearn.ensemble import RandomForestClassifier
from starlette.testclient import TestClient

import colonnade as cn
from colonnade import testing
from colonnade.contracts import COLUMN_TYPES, Description, Kind, cells_of, files
from colonnade.contracts.behaviour import code_of, record
from colonnade.contracts.json_spelling import as_json
from colonnade.server import create_app


@contextmanager
def handled_in(place):
    try:
        yield
    except Exception as error:
        error.add_note(f"If this type of column is new, add it in src/colonnade/{place}")
        raise


def contract_of(annotation, default=..., **others):
    with handled_in("contracts/core/declarations.py"):
        return create_model("Row", __base__=cn.Contract, x=(annotation, default), **others)


@pytest.fixture(params=COLUMN_TYPES.values(), ids=list(COLUMN_TYPES))
def column(request):
    return request.param


@pytest.fixture
def contract(column):
    return contract_of(column.python)


@pytest.fixture
def table(column):
    return cn.Table("rows", contract_of(column.python, id=int, at=datetime), key="id", event_time="at")


def test_every_kind_of_single_value_has_a_row():
    assert set(get_args(Kind)) == {*COLUMN_TYPES, "list", "struct"}


def test_a_record_keeps_its_value(contract, column):
    with handled_in("contracts/scalars.py"):
        row = contract(x=column.example)
        assert row.x == column.example
        assert type(cells_of(contract)(row)["x"]) is column.cell


def test_a_description_stores_it_as_a_default(column):
    with handled_in("contracts/field_json.py"):
        stored = json.dumps(contract_of(column.python, column.example).describe().to_json())
        assert Description.from_json(json.loads(stored)).build()().x == column.example


def test_a_frame_holds_its_cell_in_polars_and_in_pandas(contract, column):
    with handled_in("contracts/frames/, starting at `dtype_of`"):
        frame = contract.validate_frame([{"x": column.example}])
        assert frame.to_dicts() == [cells_of(contract)(contract(x=column.example))]
        assert contract.validate_frame(frame.clone()).equals(frame)
        assert contract.model_validate(contract.validate_frame(frame.to_pandas()).iloc[0]).x == column.example


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_a_file_gives_back_what_was_written(contract, column, tmp_path, extension):
    with handled_in("contracts/files/, in the writer and in the spellings"):
        frame = contract.validate_frame([{"x": column.example}])
        files.write(frame, tmp_path / f"rows.{extension}")
        assert contract.validate_frame(tmp_path / f"rows.{extension}").equals(frame)


def test_a_validator_of_it_can_be_probed(column):
    with handled_in("contracts/behaviour.py"):
        checked = contract_of(Annotated[column.python, AfterValidator(lambda value: value)])
        assert record(code_of(checked))["x"].probes


@pytest.mark.parametrize("write", ["put_many", "ingest"])
def test_a_table_serves_it_and_joins_it(table, column, tmp_path, clock, write):
    with (
        handled_in("features/, where rows are packed"),
        cn.FeatureStore(tmp_path / "db", clock=clock) as store,
    ):
        rows = [{"id": 1, "at": clock.hours_ago(1), "x": column.example}]
        getattr(store, write)(table, rows)
        assert store.get(table, 1).x == column.example
        clock.advance(1)
        joined = store.join([{"id": 1}], table, at=clock.now())
        assert joined["x"].equals(table.contract.validate_frame(rows)["x"])


def test_the_server_takes_it_gives_it_and_describes_it(table, column, tmp_path, clock):
    with (
        handled_in("contracts/json_spelling.py, then serving/tables.py"),
        cn.FeatureStore(tmp_path / "db", clock=clock) as store,
        TestClient(create_app(store, tables=[table]), "http://localhost", client=("127.0.0.1", 1)) as client,
    ):
        row = json.loads(as_json({"id": 1, "at": clock.now(), "x": column.example}))
        client.post("/tables/rows/rows", json=row).raise_for_status()
        assert store.get(table, 1).x == column.example
        served = client.get("/tables/rows/rows?id=1").json()["row"]
        client.post("/tables/rows/rows", json=served | {"id": 2}).raise_for_status()
        assert store.get(table, 2).x == column.example
        assert "x" in client.get("/openapi.json").json()["components"]["schemas"]["Row"]["properties"]


def test_a_model_learns_from_it(column):
    with handled_in("model/, at `learn_encoding`"):
        rows = [{"x": column.example if n % 2 else None, "y": n % 2} for n in range(60)]
        model = cn.fit(
            rows,
            contract=contract_of(column.python | None),
            target="y",
            estimator=RandomForestClassifier(3, random_state=0),
        )
        assert [model.score({"x": x}).prediction for x in (column.example, None)] == [1, 0]


def test_a_comparison_notices_it_going_missing(column):
    with handled_in("skew/, where a field is given its role"):
        present, missing = [{"x": column.example}] * 200, [{"x": None}] * 200
        report = cn.compare(contract_of(column.python | None), present, present + missing)
        assert [finding.kind for finding in report.findings] == ["missing"]


def test_a_strategy_draws_it(contract, column):
    with handled_in("testing/values.py"):
        assert type(find(testing.instances(contract), lambda _: True).x) is column.python
