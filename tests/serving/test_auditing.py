import json
import pickle
from datetime import timedelta
from uuid import UUID, uuid4

import pytest
from pydantic import Field

from colonnade import Aggregate, Contract, Count, FeatureSet, Scorer, Table, fit
from colonnade.serving import audit, auditing, logged_rows
from colonnade.serving.traffic import NothingLoggedError
from tests.server import definitions
from tests.server.definitions import Borrower, Loan, borrowers, market, oddments, risk
from tests.server.records import borrower, loan, oddment

LOOKUP = "/feature-sets/risk/lookup"


def audited(client, store, **options):
    client.app.flush()
    return audit(store, **{"tables": [oddments], "feature_sets": [risk]} | options)


def plant(store, table, *, key, copy_of):
    """Changes what is served behind history's back."""
    family = store.engine.families()[f"table:{table.name}"]
    store.engine.write(family, [(key, copy_of and store.engine.read(family, copy_of))])


def test_all_that_was_served_audits_clean_whatever_came_later(serve, store, clock, risk_model, monkeypatch):
    monkeypatch.setattr(auditing, "BATCH_CELLS", 150)
    client = serve(models={"default": risk_model})
    client.post("/tables/oddments/rows", json=[oddment(), oddment(serial=8, size=None, embedding=[])])
    for step in range(4):
        client.post(
            LOOKUP, json=[loan(borrower_id=key, amount="5", term="60 months") for key in (1, 2, 3, 4)]
        )
        client.post("/models/default/score", json=loan())
        client.post("/tables/borrowers/read", json=[1, "2", {"borrower_id": 3}, [4]])
        client.post("/tables/oddments/read", json=[7, 8, 9])
        client.get("/tables/market/rows?state=CA&purpose=car")
        client.post(
            "/get-online-features", json={"features": ["borrowers:income"], "entities": {"borrower_id": [1]}}
        )
        store.put(borrowers, borrower(step + 1, clock.hours_ago(0.5), income=step))
        clock.advance(hours=10)
    store.compact()
    report = audited(client, store)
    assert (report.checked, report.differences, report.skipped) == (4 * 14, (), {})
    assert audited(client, store, limit=5).checked == 5


def test_a_planted_difference_is_reported_wherever_it_was_served(client, store, clock):
    store.put(borrowers, borrower(9, clock.now(), income=7))
    client.post(LOOKUP, json=loan())
    plant(store, borrowers, key="1", copy_of="9")
    receipt = client.post(LOOKUP, json=loan()).json()["receipt"]
    client.get("/tables/borrowers/rows?borrower_id=1")
    report = audited(client, store)
    assert not report.clean
    assert [
        (each.source, each.served, each.replayed) for each in report.differences if each.field == "income"
    ] == [
        ("borrowers", 7, 45000),
        ("risk", 7, 45000),
    ]
    assert f"income: served 7.0, but the join gives 45000.0 (receipt {receipt})" in str(report)
    assert pickle.loads(pickle.dumps(report)) == report


def test_a_row_that_serving_lost_is_a_difference(client, store):
    plant(store, borrowers, key="1", copy_of=None)
    client.get("/tables/borrowers/rows?borrower_id=1")
    (difference,) = audited(client, store).differences
    assert (difference.key, difference.served, difference.replayed) == (
        {"borrower_id": 1},
        "missing",
        "found",
    )


def test_a_request_that_training_would_now_read_differently_is_a_difference(client, store):
    class Longer(Loan):
        term: int = 60

    client.post(LOOKUP, json=loan())
    report = audited(
        client, store, feature_sets=[FeatureSet("risk", request=Longer, tables=[borrowers, market])]
    )
    assert [(each.field, each.served, each.replayed) for each in report.differences] == [("term", 36, 60)]


def test_aliases_null_keys_and_fresh_defaults_are_no_differences(serve, store):
    class Visit(Contract):
        guarantor: int | None = Field(None, alias="Guarantor ID")
        visit_id: UUID = Field(default_factory=uuid4)

    visit = FeatureSet(
        "visit", request=Visit, tables=[borrowers.renamed(borrower_id="guarantor").prefixed("g_")]
    )
    client = serve(feature_sets=[visit])
    client.post("/feature-sets/visit/lookup", json=[{"Guarantor ID": 1}, {"guarantor": "1"}, {}])
    report = audited(client, store, feature_sets=[visit])
    assert (report.checked, report.differences, report.skipped) == (3, (), {})


def test_what_cannot_be_replayed_is_counted_with_its_reason(serve, store, plain_model):
    class Small(Loan):
        amount: int

    client = serve(models={"loss": plain_model})
    client.post(LOOKUP, json=[loan(amount=5), loan(amount=5.5)])
    client.post("/models/loss/score", json=loan())
    client.get("/tables/market/rows?state=CA&purpose=car")
    report = audited(client, store, feature_sets=[FeatureSet("risk", request=Small, tables=[borrowers])])
    assert (report.checked, report.clean) == (1, True)
    assert report.skipped == {
        "risk has changed, and now refuses them": 1,
        "Loan is scored with no lookup": 1,
        '"market" is not among the definitions': 1,
    }


def test_history_that_retention_dropped_is_no_difference(serve, store, clock):
    day = timedelta(days=1)
    brief = Table("brief", Borrower, key="borrower_id", event_time="updated_at", ttl=day, retention=2 * day)
    client = serve(tables=[brief])
    store.put(brief, borrower(2, clock.now()))
    for income in range(5):
        store.put(brief, borrower(1, clock.now(), income=income))
        client.post("/tables/brief/read", json=[1, 2])
        clock.advance(hours=23)
    store.compact()
    report = audited(client, store, tables=[brief])
    assert (report.checked, report.differences, list(report.skipped.values())) == (4, (), [6])


def test_the_command_exits_1_on_a_difference_and_2_if_it_could_check_nothing(cli, client, store, tmp_path):
    def run(*options):
        client.app.flush()
        return cli("audit", "--definitions", definitions.__file__, *options)

    assert (run().exit_code, run().output) == (0, "The serving log is empty\n")
    client.post(LOOKUP, json=loan())
    assert (run().exit_code, run().output) == (
        0,
        "1 answer replayed through the training join: no differences\n",
    )
    (tmp_path / "features.py").write_text("")
    assert cli("audit").exit_code == 2

    plant(store, market, key="CA|car", copy_of=None)
    client.post(LOOKUP, json=loan())
    assert run().exit_code == 1
    assert [each["field"] for each in json.loads(run("--json").output)["differences"]] == [
        "rate",
        "market_status",
    ]


def test_skew_reads_the_log_with_the_types_as_they_arrived(serve, store, risk_model, loans):
    client = serve(models={"default": risk_model})
    with pytest.raises(NothingLoggedError, match="no requests for risk"):
        logged_rows(store, risk_model)
    client.post("/models/default/score", json=loans)
    client.app.flush()
    assert risk_model.skew(logged_rows(store, risk_model)).findings == ()

    client.post("/models/default/score", json=[each | {"amount": str(each["amount"])} for each in loans])
    client.app.flush()
    findings = risk_model.skew(logged_rows(store, risk_model, limit=len(loans))).findings
    assert [(each.field, each.kind) for each in findings] == [("amount", "coercion")]


def test_logged_rows_know_aliases_and_leave_defaults_out(serve, store):
    class Ask(Contract):
        borrower_id: int
        term: int = Field(36, alias="Term")

    ask = FeatureSet("ask", request=Ask, tables=[borrowers])
    rows = [{"borrower_id": 1, "term": n, "income": 1.0, "note": None, "y": n} for n in range(30)]
    client = serve(feature_sets=[ask])
    client.post("/feature-sets/ask/lookup", json=[{"borrower_id": 1, "Term": "60"}, {"borrower_id": 2}])
    client.app.flush()
    assert logged_rows(store, fit(rows, contract=ask.contract, target="y")) == [
        {"borrower_id": 1, "term": "60", "income": 45000, "note": None},
        {"borrower_id": 2, "income": None, "note": None},
    ]


def test_the_skew_command_with_no_file_finds_cents_in_the_log(cli, serve, plain_model, loans):
    plain_model.save("loss.cnm")
    client = serve(models={"loss": plain_model})
    client.post("/models/loss/score", json=[each | {"amount": each["amount"] * 100} for each in loans])
    client.app.flush()
    result = cli("skew", "loss.cnm", "--json")
    assert result.exit_code == 1
    assert [(each["field"], each["kind"]) for each in json.loads(result.output)["findings"]] == [
        ("amount", "unit")
    ]


def test_a_key_that_serving_ignored_does_not_stop_the_audit(serve, store):
    class Loose(Contract, extra="ignore"):
        borrower_id: int
        channel: str = "web"

    loose = FeatureSet("loose", request=Loose, tables=[borrowers])
    client = serve(feature_sets=[loose])
    assert client.post("/feature-sets/loose/lookup", json={"borrower_id": 1, "trace": "x"}).is_success
    report = audited(client, store, feature_sets=[loose])
    assert (report.checked, report.differences) == (1, ())


@pytest.mark.parametrize(("within", "ttl"), [("1h", "9d"), (None, "1h")])
def test_what_was_served_under_another_window_is_no_difference(serve, store, clock, within, ttl):
    def declared(within, ttl):
        table = Table("borrowers", Borrower, key="borrower_id", event_time="updated_at", ttl=ttl)
        seen = Aggregate("seen", table, by="borrower_id", features={"updates": Count(within=within)})
        return {"tables": [seen], "feature_sets": [FeatureSet("risk", request=Loan, tables=[seen])]}

    def ask(declarations):
        store.apply(*declarations["tables"])
        client = serve(**declarations)
        client.post(LOOKUP, json=loan(borrower_id=1))
        client.post("/tables/seen/read", json=[1])
        client.app.flush()

    old, new = declared(None, "9d"), declared(within, ttl)
    store.apply(*old["tables"])
    store.put(old["tables"][0].table, borrower(1, clock.now()))
    clock.advance(hours=2)
    ask(old)
    ask(new)
    report = audit(store, **new)
    assert (report.checked, report.differences) == (2, ())
    assert report.skipped == {
        "risk served updates under another definition": 1,
        "seen served updates under another definition": 1,
    }


def test_what_was_scored_under_another_window_is_no_difference(store, clock):
    def declared(within):
        seen = Aggregate("seen", borrowers, by="borrower_id", features={"updates": Count(within=within)})
        return FeatureSet("risk", request=Loan, tables=[seen])

    old, new = declared("1d"), declared("1h")
    store.put(borrowers, borrower(1, clock.now()))
    clock.advance(hours=2)
    labels = [
        Loan(**loan(borrower_id=n)).model_dump() | {"late": n % 2, "asked_at": clock.now()}
        for n in range(1, 9)
    ]
    model = fit(store.join(labels, old, at="asked_at"), contract=old.contract, target="late")
    with Scorer(store, old, model) as scorer:
        assert scorer.score(loan(borrower_id=1)).row.updates == 1
    assert audit(store, feature_sets=[old]).checked == 1
    report = audit(store, feature_sets=[new])
    assert (report.differences, report.skipped) == ((), {"risk served updates under another definition": 1})
