import json
import os
import subprocess
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

from colonnade import Contract, FeatureSet, FeatureStore, Settings, Table
from colonnade.errors import UsageError
from colonnade.features import Receipt
from colonnade.server import audit
from colonnade.testing import FakeClock
from tests.server.definitions import borrowers, market, oddments, risk
from tests.server.process import serving
from tests.server.records import oddment, problems

READ, WRITE = "/get-online-features", "/write-to-online-store"


class Recorded(Contract):
    id: int
    ts: datetime
    income: int
    score: float | None
    name: str


class Entity(Contract):
    id: int


view = Table("v", Recorded, key="id", event_time="ts", ttl=timedelta(days=1))


def columns_of(answer):
    return dict(zip(answer["metadata"]["feature_names"], answer["results"], strict=True))


def without_expired_values(column):
    pairs = zip(column["values"], column["statuses"], strict=True)
    return column | {"values": [None if status == "OUTSIDE_MAX_AGE" else value for value, status in pairs]}


def test_exchanges_recorded_with_feast_get_its_answers_except_where_it_lets_bad_data_through(
    serve, running, public_data
):
    folder = public_data.parent / "feast"
    exchanges = json.loads((folder / "server_exchanges.json").read_text())
    store = running.enter_context(
        FeatureStore("recorded.db", clock=FakeClock(datetime(2027, 1, 2, 7, 40, tzinfo=UTC)))
    )
    service = FeatureSet("svc", request=Entity, tables=[view])
    client = serve(on=store, feature_sets=[service], push_sources={"p": ["v"]})
    for exchange in exchanges:
        note, status, body = exchange["note"], exchange["status"], exchange["request"]
        ours = client.request("POST" if body else "GET", exchange["path"], json=body)
        assert ours.status_code == (422 if status == 500 or note == "write 3.9" else status), note
        if status == 404:
            theirs = json.loads(json.loads(exchange["response_raw"]))
            assert json.loads(ours.json()).keys() == theirs.keys()
        elif status == 200 and exchange["path"] == READ and note != "get inf":
            theirs = columns_of(json.loads(exchange["response_raw"]))
            expected = {name: without_expired_values(column) for name, column in theirs.items()}
            assert columns_of(ours.json()) == expected, note
    for request in json.loads((folder / "remote_client_requests.json").read_text()):
        assert client.post(request["path"], json=request["body"]).status_code == 200
    assert store.get(view, 1).ts == datetime(2027, 1, 2, 7, 39, 51, tzinfo=UTC)


def test_an_expired_or_deleted_value_is_never_returned(client):
    body = {"features": ["borrowers:income"], "entities": {"borrower_id": [1, 2, 3, 4]}}
    assert columns_of(client.post(READ, json=body).json())["income"] == {
        "values": [45000, None, None, None],
        "statuses": ["PRESENT", "OUTSIDE_MAX_AGE", "NOT_FOUND", "NOT_FOUND"],
        "event_timestamps": ["2023-12-31T23:00:00Z", "2023-12-30T00:00:00Z", *["1970-01-01T00:00:00Z"] * 2],
    }


def test_a_feature_set_is_a_feature_service_that_needs_only_its_keys(client):
    entities = {"borrower_id": [1], "state": ["CA"], "purpose": ["car"]}
    response = client.post(
        READ, json={"feature_service": "risk", "entities": entities, "full_feature_names": True}
    )
    assert list(columns_of(response.json())) == [
        *entities,
        "borrowers__income",
        "borrowers__note",
        "market__rate",
    ]
    receipts = response.headers["colonnade-receipts"].split(", ")
    assert [list(Receipt.parse(each).commits) for each in receipts] == [["borrowers"], ["market"]]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({"entities": {"borrower_id": [1]}}, "name the features"),
        ({"entities": {"borrower_id": [1], "x": []}, "features": ["borrowers:income"]}, "differ in length"),
        ({"entities": {"id": [1]}, "features": ["borrowers:income"]}, 'lacks "borrower_id"'),
        ({"entities": {"borrower_id": [1]}, "features": ["borrowers:incme"]}, 'did you mean "income"'),
        (
            {"entities": {"borrower_id": [1], "note": [1]}, "features": ["borrowers:note"]},
            "full_feature_names",
        ),
        ({"entities": {"borrower_id": [1, 2.9]}, "features": ["borrowers:income"]}, "row 1, borrower_id"),
        ({"entities": [], "features": ["borrowers:income"]}, "entities: Input should be"),
        ([], "the body: Input should be"),
    ],
)
def test_a_bad_read_is_a_422_that_names_the_cause(client, body, said):
    response = client.post(READ, json=body)
    assert response.status_code == 422
    assert said in response.json()["error"]


def test_a_write_passes_the_contract_whole_and_reaches_history(client, store):
    frame = {"borrower_id": [7, 8], "income": [1, -1], "event_timestamp": ["2023-12-31T12:00:00"] * 2}
    body = {"feature_view_name": "borrowers", "df": frame | {"created": [None, None]}}
    assert problems(client.post(WRITE, json=body)) == [(1, "income", -1)]
    assert store.get(borrowers, 7) is None
    body["df"]["income"] = [1, 2]
    assert client.post(WRITE, json=body).text == "null"
    assert store.history(borrowers, 8)["updated_at"].to_list() == [datetime(2023, 12, 31, 12, tzinfo=UTC)]


def test_times_bytes_and_structs_cross_in_feasts_spellings(client, store):
    row = oddment(day=1703980800, seen_at="2023-12-31 10:00:00", blob="/wA=", size='{"width": 2}')
    client.post(
        WRITE, json={"feature_view_name": "oddments", "df": {name: [value] for name, value in row.items()}}
    )
    stored = store.get(oddments, 7)
    assert (stored.day, stored.blob, stored.size.width) == (date(2023, 12, 31), b"\xff\x00", 2)
    features = ["oddments:day", "oddments:blob", "oddments:embedding"]
    answer = client.post(READ, json={"features": features, "entities": {"serial": [7]}}).json()
    assert [column["values"] for column in answer["results"]] == [[7], [1703980800], ["/wA="], [[0.1, -2.5]]]


def test_feasts_null_time_is_null(serve, store):
    class Visit(Contract):
        id: int
        left_at: datetime | None
        count: int

    visits = Table("visits", Visit, key="id")
    frame = {"id": [1], "left_at": [-(2**63)], "count": [-(2**63)]}
    serve(tables=[visits]).post(WRITE, json={"feature_view_name": "visits", "df": frame})
    assert store.get(visits, 1) == Visit(id=1, left_at=None, count=-(2**63))


def test_a_frame_may_come_as_to_dict_gives_it_and_with_a_created_timestamp(serve, store):
    def push(**columns):
        times = {name: dict.fromkeys("35", 1704067200) for name in ("event_timestamp", "created_timestamp")}
        frame = {"borrower_id": {"3": 7, "5": 8}} | times | columns
        return client.post("/push", json={"push_source_name": "borrowers", "df": frame})

    client = serve(max_records=2)
    assert push(income={"5": 80, "3": 70}).status_code == 200
    assert [row.income for row in store.get_many(borrowers, [7, 8])] == [70, 80]
    assert "differ in their rows' labels" in push(income={"3": 1, "4": 1}).json()["error"]
    assert "limit of 2 rows" in push(income=dict.fromkeys("345", 1)).json()["error"]
    assert problems(push(income={"3": 1, "5": -1})) == [(1, "income", -1)]


@pytest.mark.parametrize("asked", [{"features": ["borrowers:income"]}, {"feature_service": "doubled"}])
def test_an_entitys_name_stands_for_its_key(serve, asked):
    class Asker(Contract):
        borrower_id: int

    def twice(income: float) -> float:
        return 2 * income

    client = serve(feature_sets=[FeatureSet("doubled", request=Asker, tables=[borrowers], derived=[twice])])
    by_key, by_name, by_both = (
        columns_of(client.post(READ, json=asked | {"entities": entities}).json())
        for entities in ({"borrower_id": [1]}, {"borrower": [1]}, {"borrower": [4], "borrower_id": [1]})
    )
    assert by_name == by_key
    assert by_name["income"]["values"] == by_both["income"]["values"] == [45000]


def test_values_that_feast_has_no_spelling_for_are_those_of_a_plain_read(client):
    client.post("/tables/oddments/rows", json=oddment())
    row = client.get("/tables/oddments/rows?serial=7").json()["row"]
    fields = ["opens", "lasts", "price", "token", "colour", "grade", "active", "size", "label"]
    body = {"features": [f"oddments:{field}" for field in fields], "entities": {"serial": [7, 8]}}
    columns = columns_of(client.post(READ, json=body).json())
    assert [columns[field]["values"] for field in fields] == [[row[field], None] for field in fields]


def test_no_keys_get_empty_columns_and_no_tables_get_only_the_entities(serve):
    client = serve(feature_sets=[risk, FeatureSet("bare", request=Entity, tables=[])])
    empty = {"values": [], "statuses": [], "event_timestamps": []}
    body = {"features": ["borrowers:income", "borrowers:note"], "entities": {"borrower_id": []}}
    assert client.post(READ, json=body).json()["results"] == [empty] * 3
    assert client.post(READ, json={"feature_service": "bare", "entities": {"id": []}}).json()["results"] == [
        empty
    ]
    assert client.post(READ, json={"feature_service": "bare", "entities": {}}).json()["results"] == []


@pytest.mark.parametrize("moment", ["2023-11-30T10:30:00", "2023-13-45T00:00:00", 10**30, True])
def test_a_time_that_is_no_day_is_refused_for_a_date(client, moment):
    frame = {"state": ["CA"], "purpose": ["car"], "rate": [1], "event_timestamp": [moment]}
    (problem,) = problems(client.post(WRITE, json={"feature_view_name": "market", "df": frame}))
    assert problem[:2] == (0, "month_end")


def test_a_push_source_feeds_each_of_its_tables_once_all_accept(serve, store):
    client = serve(push_sources={"applications": ["borrowers", "market"]})
    frame = {"borrower_id": [7], "income": [1], "state": ["Texas"], "purpose": ["car"], "rate": [5]}
    body = {"push_source_name": "applications", "df": frame | {"event_timestamp": ["2024-01-01T00:00:00"]}}
    assert problems(client.post("/push", json=body)) == [(0, "state", "Texas")]
    assert store.get(borrowers, 7) is None
    body["df"]["state"] = ["TX"]
    assert client.post("/push", json=body).status_code == 200
    assert (store.get(borrowers, 7).income, store.get(market, ("TX", "car")).rate) == (1, 0.05)


def test_a_push_source_that_names_no_table_stops_the_start(serve):
    with pytest.raises(UsageError, match='did you mean "borrowers"'):
        serve(push_sources={"applications": ["borowers"]})


@pytest.mark.service
def test_feasts_own_remote_client_reads_writes_and_pushes(tmp_path, store):
    if not (python := os.environ.get("FEAST_PYTHON")):
        pytest.skip("set FEAST_PYTHON to an interpreter that has Feast")
    script = Path(__file__).with_name("feast_client.py")
    with serving(tmp_path, COLONNADE_TOKEN="to-read", COLONNADE_WRITE_TOKEN="to-write") as server:
        run = subprocess.run(
            [python, script, server.url],
            capture_output=True,
            text=True,
            env=os.environ
            | {"DO_NOT_TRACK": "1", "FEAST_USAGE": "False", "COLONNADE_WRITE_TOKEN": "to-write"},
        )
    assert run.returncode == 0, run.stderr
    got = json.loads(run.stdout.splitlines()[-1])
    assert got["features"]["income"] == [10.5, None, 20, None]
    assert got["service"]["borrowers__income"] == [10.5]
    assert "row 0, income" in got["refused"]
    assert 'there is no table "lenders"' in got["unknown"]
    assert store.history(borrowers)["borrower_id"].to_list()[-3:] == [10, 11, 20]
    report = audit(store, feature_sets=[risk])
    assert (report.checked, report.clean) == (6, True)


def test_push_sources_in_the_environment_are_json(monkeypatch):
    monkeypatch.setenv("COLONNADE_PUSH_SOURCES", '{"applications": ["borrowers"]}')
    assert Settings().push_sources == {"applications": ["borrowers"]}
    monkeypatch.setenv("COLONNADE_PUSH_SOURCES", "applications=borrowers")
    with pytest.raises(UsageError, match="is not JSON"):
        Settings()
