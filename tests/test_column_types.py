"""Every type of column works in every layer. After adding one, these say what is left to edit."""

import json
from collections import deque
from collections.abc import Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from ipaddress import IPv4Address, IPv6Address, IPv6Network
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Literal, NamedTuple, get_args
from uuid import UUID

import pytest
from hypothesis import Phase, find, settings
from pydantic import AfterValidator, Field, HttpUrl, IPvAnyAddress, create_model
from sklearn.ensemble import RandomForestClassifier
from starlette.testclient import TestClient
from typing_extensions import TypedDict

import colonnade as cn
from colonnade import testing
from colonnade.contracts import COLUMN_TYPES, NESTED, Description, Kind, cells_of, files
from colonnade.contracts.behaviour import code_of, record
from colonnade.contracts.json_spelling import as_json
from colonnade.server import create_app


@dataclass(frozen=True)
class Place:
    city: str
    since: date


class Pair(NamedTuple):
    count: int
    raw: bytes = b""


class Visit(TypedDict):
    page: HttpUrl
    seconds: float


NOON = datetime(2021, 3, 14, 12, tzinfo=UTC)
#: The types that are a form of some kind, or hold others: the annotation, a value and its cell's class.
FORMS = {
    "Float32": (cn.Float32, 0.10000000149011612, float),
    "embedding": (list[cn.Float32], [0.10000000149011612, -2.5], list),
    "Int8": (cn.Int8, -128, int),
    "UInt32": (cn.UInt32, 2**32 - 1, int),
    "number": (int | float, 2.5, float),
    "literals": (Literal["a"] | Literal["b"], "b", str),
    "url": (HttpUrl, HttpUrl("https://example.com/a?b=1"), str),
    "ipv4": (IPv4Address, IPv4Address("192.0.2.7"), str),
    "ip": (IPvAnyAddress, IPv6Address("2001:db8::1"), str),
    "network": (IPv6Network, IPv6Network("2001:db8::/32"), str),
    "path": (Path, Path("data/a.csv"), str),
    "set": (set[str], {"b", "a"}, list),
    "frozenset": (frozenset[int], frozenset({3, 1}), list),
    "deque": (deque[int], deque([3, 1]), list),
    "Sequence": (Sequence[float], [2.5, 1.0], list),
    "point": (tuple[float, float], (2.5, 1.0), list),
    "tuple": (tuple[int, str, datetime], (7, "car", NOON), dict),
    "NamedTuple": (Pair, Pair(7, b"\xff"), dict),
    "dataclass": (Place, Place("Oslo", NOON.date()), dict),
    "TypedDict": (Visit, {"page": HttpUrl("https://example.com/"), "seconds": 2.5}, dict),
    "dict": (dict[str, float], {"b": 2.5, "": 1.0}, dict),
    "dict of ints": (dict[int, set[date]], {7: {NOON.date()}}, dict),
    "dict of days": (dict[date, Decimal | None], {NOON.date(): Decimal("1.5"), date.min: None}, dict),
    "dict of UUIDs": (dict[UUID, Place], {UUID(int=7): Place("Oslo", NOON.date())}, dict),
    "dict of dicts": (dict[str, dict[str, bytes]], {"a": {"b": b"\xff"}, "c": {}}, dict),
}
EVERY_TYPE = COLUMN_TYPES | {
    name: SimpleNamespace(python=python, example=example, cell=cell)
    for name, (python, example, cell) in FORMS.items()
}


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


@pytest.fixture(params=EVERY_TYPE.values(), ids=list(EVERY_TYPE))
def column(request):
    return request.param


@pytest.fixture
def contract(column):
    return contract_of(column.python)


@pytest.fixture
def table(column):
    return cn.Table("rows", contract_of(column.python, id=int, at=datetime), key="id", event_time="at")


def test_every_kind_of_single_value_has_a_row():
    assert set(get_args(Kind)) == {*COLUMN_TYPES, *NESTED}


def test_a_record_keeps_its_value(contract, column):
    with handled_in("contracts/scalars.py"):
        row = contract(x=column.example)
        assert row.x == column.example
        assert type(row.x) is type(column.example)
        assert contract.model_validate(row.model_dump()) == row
        assert type(cells_of(contract)(row)["x"]) is column.cell


def test_a_description_stores_it_as_a_default(column):
    with handled_in("contracts/field_json.py"):
        contract = contract_of(column.python, Field(column.example))
        built = Description.from_json(json.loads(json.dumps(contract.describe().to_json()))).build()
        assert built.describe() == contract.describe()
        assert (
            cells_of(built)(built())
            == cells_of(built)(built(x=column.example))
            == cells_of(contract)(contract())
        )


def test_a_frame_holds_its_cell_in_polars_and_in_pandas(contract, column):
    with handled_in("contracts/frames/, starting at `dtype_of`"):
        frame = contract.validate_frame([{"x": column.example}])
        assert frame.to_dicts() == [cells_of(contract)(contract(x=column.example))]
        assert contract.validate_frame(frame.clone()).equals(frame)
        assert contract.model_validate(contract.validate_frame(frame.to_pandas()).iloc[0]).x == column.example


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet", "xlsx"])
def test_a_file_gives_back_what_was_written(contract, column, tmp_path, extension):
    with handled_in("contracts/files/, in the writer and in the spellings"):
        frame = contract.validate_frame([{"x": column.example}])
        files.write(frame, tmp_path / f"rows.{extension}")
        assert contract.validate_frame(tmp_path / f"rows.{extension}").equals(frame)


def test_a_validator_of_it_can_be_probed(column):
    with handled_in("contracts/behaviour.py"):
        checked = contract_of(Annotated[column.python, AfterValidator(lambda value: value)])
        assert record(code_of(checked))["x"].probes
        assert checked(x=column.example).x == column.example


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
        typed = table.contract.validate_frame(rows)["x"]
        assert joined["x"].equals(typed, check_dtypes=True)
        store.compact()
        assert store.history(table, 1)["x"].equals(typed, check_dtypes=True)
        assert store.get(table, 1, as_of=clock.now()).x == column.example
        store.update(table, 1, {"at": clock.now()})
        assert store.get(table, 1).x == column.example


JSON_TYPES = {int: "integer", float: "number", bool: "boolean", str: "string", list: "array", dict: "object"}


def json_types_of(schema, schemas):
    if "$ref" in schema:
        return json_types_of(schemas[schema["$ref"].rpartition("/")[2]], schemas)
    return {schema.get("type")}.union(*(json_types_of(each, schemas) for each in schema.get("anyOf", ())))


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
        schemas = client.get("/openapi.json").json()["components"]["schemas"]
        assert JSON_TYPES[type(served["x"])] in json_types_of(schemas["Row"]["properties"]["x"], schemas)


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
        assert model.score_frame([{"x": None}, {"x": column.example}])["prediction"].to_list() == [0, 1]


def test_a_comparison_notices_it_going_missing(column):
    with handled_in("skew/, where a field is given its role"):
        present, missing = [{"x": column.example}] * 200, [{"x": None}] * 200
        report = cn.compare(contract_of(column.python | None), present, present + missing)
        assert [finding.kind for finding in report.findings] == ["missing"]


def test_a_strategy_draws_it(contract, column):
    with handled_in("testing/values.py"):
        unshrunk = settings(phases=[Phase.generate], derandomize=True)
        drawn = find(testing.frames(contract, min_size=1, max_size=2), lambda _: True, settings=unshrunk)
        assert type(contract.validate_frame(drawn).row(0)[0]) is column.cell
