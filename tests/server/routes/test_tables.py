import json
from datetime import date, datetime, time
from uuid import UUID

import pytest
from hypothesis import given
from pydantic import Field

from colonnade import Contract, FeatureStore, Table
from colonnade.contracts.core.cells import cells_of
from colonnade.contracts.json_spelling import as_json
from colonnade.serving.answers import json_writer
from colonnade.testing import instances
from tests.server.definitions import borrowers, market, oddments
from tests.server.records import JSON, borrower, oddment, problems

ROWS = "/tables/borrowers/rows"


def test_a_read_gives_the_row_and_a_receipt_that_the_join_replays(client, store, clock):
    answer = client.get(ROWS, params={"borrower_id": 1}).json()
    assert answer["status"] == "found"
    assert answer["row"] == {
        "borrower_id": 1,
        "updated_at": "2023-12-31T23:00:00Z",
        "income": 45000,
        "note": None,
    }
    store.put(borrowers, borrower(1, clock.now(), income=1))
    replayed = store.join([{"borrower_id": 1, "receipt": answer["receipt"]}], borrowers, receipts="receipt")
    assert replayed["income"].to_list() == [45000]


def test_many_keys_come_back_in_order_and_only_a_live_one_has_a_row(client):
    answers = client.post("/tables/borrowers/read", json=[99, {"borrower_id": 3}, "2", [1]]).json()
    assert [each["status"] for each in answers] == ["missing", "deleted", "expired", "found"]
    assert [each["row"] is not None for each in answers] == [False, False, False, True]


def test_a_composite_key_is_its_fields_or_a_list(client):
    one = client.get("/tables/market/rows?purpose=car&state=CA").json()
    many = client.post("/tables/market/read", json=[["CA", "car"], {"purpose": "car", "state": "CA"}]).json()
    assert [each["row"]["rate"] for each in (one, *many)] == [10.65 / 100] * 3


@pytest.mark.parametrize("purpose", ["a/b", "a&b=c", "a+b c", "100%", "é|😀", "", " "])
def test_any_text_can_be_a_key_in_the_address(client, purpose):
    key = {"state": "NY", "purpose": purpose}
    client.post("/tables/market/rows", json=key | {"month_end": "2023-11-30", "rate": 1})
    assert client.get("/tables/market/rows", params=key).json()["row"]["purpose"] == purpose


def test_what_another_store_writes_is_served_at_once(client, store, clock):
    assert client.get(ROWS, params={"borrower_id": 50}).json()["status"] == "missing"
    with FeatureStore(store.location, clock=clock) as other:
        other.ingest(borrowers, [borrower(50, clock.now())])
    assert client.get(ROWS, params={"borrower_id": 50}).json()["status"] == "found"


def test_a_table_is_served_from_its_first_write(client):
    before = client.get("/tables/oddments/rows?serial=7")
    assert before.status_code == 404
    assert "oddments" in before.json()["error"]
    client.post("/tables/oddments/rows", json=oddment())
    assert client.get("/tables/oddments/rows?serial=7").json()["status"] == "found"


def test_a_write_is_in_history_when_it_is_acknowledged(client, store, clock):
    written = client.post(ROWS, json=[borrower(1, clock.hours_ago(5)), borrower(8, clock.now())]).json()
    assert (written["rows"], written["late"]) == (2, 1)
    assert store.history(borrowers, 8)["_commit"].to_list() == [written["commit"]]


def test_a_value_passes_its_validator_once(client, store):
    client.post(
        "/tables/market/rows", json={"state": "TX", "purpose": "car", "month_end": "2023-11-30", "rate": 50}
    )
    client.patch("/tables/market/rows?state=TX&purpose=car", json={})
    assert store.get(market, ("TX", "car")).rate == 0.5


def test_one_bad_row_writes_nothing_and_every_bad_value_is_named(client, store, clock):
    now = clock.now()
    batch = [borrower(10, now), borrower(11, now, income="forty-five"), borrower(True, now, incme=1), 5]
    response = client.post(ROWS, json=batch)
    assert problems(response) == [
        (1, "income", "forty-five"),
        (2, "borrower_id", True),
        (2, "incme", 1),
        (3, None, 5),
    ]
    assert response.json()["error"].startswith("row 1, income: ")
    assert 'did you mean "income"' in response.json()["errors"][2]["message"]
    assert store.get(borrowers, 10) is None


def test_a_time_in_the_future_names_its_row(client, clock):
    response = client.post(ROWS, json=[borrower(10, clock.now()), borrower(11, clock.hours_ago(-1))])
    assert problems(response) == [(1, "updated_at", "2024-01-01T01:00:00Z")]


def test_a_key_past_the_limit_names_its_row(client):
    rows = [
        {"state": "CA", "purpose": text, "month_end": "2023-11-30", "rate": 1} for text in ("car", "x" * 2000)
    ]
    response = client.post("/tables/market/rows", json=rows)
    assert [row for row, _, _ in problems(response)] == [1]
    assert len(response.content) < 2000


def test_nan_is_missing_and_infinity_is_refused(client):
    start = '{"borrower_id": 9, "updated_at": "2024-01-01T00:00:00Z", '
    assert client.post(ROWS, content=start + '"income": 1, "note": NaN}', headers=JSON).status_code == 200
    assert problems(client.post(ROWS, content=start + '"income": 1e999}', headers=JSON)) == [
        (0, "income", "Infinity")
    ]


def test_a_flood_of_errors_is_cut_short(client):
    assert len(problems(client.post(ROWS, json=[{}] * 5000))) == 1000


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("borrower_id=2.9", [(0, "borrower_id", "2.9")]),
        ("", [(0, "borrower_id", None)]),
        ("borower_id=1", [(0, "borower_id", "1"), (0, "borrower_id", None)]),
        ("borrower_id=1&borrower_id=2", [(0, "borrower_id", "2")]),
    ],
)
@pytest.mark.parametrize("method", ["GET", "PATCH", "DELETE"])
def test_a_bad_key_in_the_address_is_named(client, method, query, expected):
    assert problems(client.request(method, f"{ROWS}?{query}", json={})) == expected


def test_each_bad_key_in_a_list_is_named(client):
    response = client.post("/tables/borrowers/read", json=[1, True, 2.9, {"id": 1}, None])
    assert [(row, value) for row, _, value in problems(response)] == [
        (1, True),
        (2, 2.9),
        (3, {"id": 1}),
        (4, None),
    ]
    assert "list of keys" in client.post("/tables/borrowers/read", json={"keys": [1]}).json()["error"]


def test_an_empty_list_gets_an_empty_answer(client):
    assert client.post("/tables/borrowers/read", json=[]).json() == []
    assert client.post(ROWS, json=[]).json()["rows"] == 0


def test_an_update_keeps_the_other_fields(client, store):
    assert client.patch(f"{ROWS}?borrower_id=1", json={"note": "called"}).status_code == 200
    assert (store.get(borrowers, 1).income, store.get(borrowers, 1).note) == (45000, "called")


def test_a_bad_update_changes_nothing(client, store):
    address, later = f"{ROWS}?borrower_id=1", "2030-01-01T00:00:00Z"
    assert problems(client.patch(address, json={"income": -1})) == [(0, "income", -1)]
    assert problems(client.patch(address, json={"updated_at": later})) == [(0, "updated_at", later)]
    assert client.patch(address, json=[]).status_code == 422
    assert client.patch(address, json={"borrower_id": 5}).status_code == 422
    assert client.patch(f"{ROWS}?borrower_id=2", json={"income": 1}).status_code == 404
    assert len(store.history(borrowers, 1)) == 1


def test_a_delete_stops_serving_unless_it_is_older_than_the_row(client, store):
    older = client.delete(ROWS, params={"borrower_id": 1, "updated_at": "2023-01-01T00:00:00Z"})
    assert older.json()["late"] == 1
    assert store.get(borrowers, 1) is not None
    client.delete(ROWS, params={"borrower_id": 1})
    assert store.get(borrowers, 1) is None


@pytest.mark.parametrize("moment", ["yesterday", "2030-01-01", "2023-01-01T00:00:00"])
def test_a_delete_at_an_unusable_time_is_refused(client, moment):
    response = client.delete(ROWS, params={"borrower_id": 1, "updated_at": moment})
    assert problems(response) == [(0, "updated_at", moment)]


def test_every_type_goes_in_and_comes_back_as_it_was_spelled(client, store):
    assert client.post("/tables/oddments/rows", json=oddment()).status_code == 200
    assert client.get("/tables/oddments/rows?serial=7").json()["row"] == oddment()
    assert client.post("/tables/oddments/read", json=[7]).json()[0]["row"] == oddment()
    assert (store.get(oddments, 7).blob, store.get(oddments, 7).size.photo) == (b"\xff\x00", b"\x00\x01")


@pytest.mark.parametrize(
    ("field", "value"), [("serial", "7"), ("blob", "not base64"), ("day", 20240101), ("colour", "green")]
)
def test_a_spelling_does_not_loosen_a_contract(client, field, value):
    assert problems(client.post("/tables/oddments/rows", json=oddment(**{field: value}))) == [
        (0, field, value)
    ]


def test_an_unknown_address_or_method_says_what_was_meant(client):
    missing, wrong = client.get("/tables/borowers/rows"), client.get("/tables/borrowers/read")
    assert (missing.status_code, wrong.status_code, wrong.headers["allow"]) == (404, 405, "POST")
    assert "colonnade ingest" in client.post("/materialize").json()["error"]
    assert "choose from GET /tables/market/rows" in client.get("/tables/market/CA").json()["error"]
    assert 'did you mean "/tables/borrowers/rows"' in missing.json()["error"]


class Plain(Contract):
    id: UUID
    at: datetime
    day: date
    opens: time
    count: int
    share: float | None
    active: bool
    names: list[str]


def test_an_infinity_is_served_as_one_and_not_as_null(serve, store, clock):
    class Limit(Contract):
        name: str
        at: datetime
        most: float = Field(allow_inf_nan=True)

    limits = Table("limits", Limit, key="name", event_time="at")
    store.put(limits, {"name": "a", "at": clock.now(), "most": float("inf")})
    assert serve(tables=[limits]).get("/tables/limits/rows?name=a").json()["row"]["most"] == "Infinity"


@given(instances(Plain))
def test_the_quick_writer_spells_a_row_as_the_general_one_does(row):
    cells, write = cells_of(Plain)(row), json_writer(Plain.describe().fields)
    assert write is not as_json
    assert json.loads(write(cells)) == json.loads(as_json(cells))
