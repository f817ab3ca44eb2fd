import shutil
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated

import polars as pl
import pytest
from pydantic import AfterValidator, Field

import colonnade as cn
from colonnade.errors import UsageError
from colonnade.features.served.segments import Segments
from colonnade.serving import Scorer, audit, recorder
from colonnade.serving.predictions import lost_predictions, predictions
from colonnade.store.engines.copying import copy_store
from tests.disks import no_room
from tests.server import payments
from tests.server.definitions import Loan, Oddment, borrowers, market, risk
from tests.server.records import fill, loan, oddment

MARKER = "zq-marker-zq"


@pytest.fixture(autouse=True)
def _only_flush_when_asked(monkeypatch):
    monkeypatch.setattr(recorder, "FLUSH_EVERY_S", 3600)


class Quote(cn.Contract):
    borrower_id: Annotated[int, cn.Id()]
    share: Annotated[float, AfterValidator(lambda percent: percent / 100)] = Field(alias="Share %")
    probability: float = 0.5


quotes = cn.FeatureSet("quotes", request=Quote, tables=[borrowers])


def test_predictions_joined_by_their_receipts_are_the_rows_that_were_served(store, clock, cli):
    labels = [{"borrower_id": 1, "Share %": n, "probability": 0.5, "y": n % 2} for n in range(40)]
    model = cn.fit(store.join(labels, quotes, at=clock.now()), contract=quotes.contract, target="y")
    with Scorer(store, quotes, model) as scorer:
        served = [scorer.score({"borrower_id": 1, "Share %": "30"})]
        clock.advance(hours=1)
        store.update(borrowers, 1, {"income": 7})
        served.append(scorer.score(Quote(**{"borrower_id": 1, "Share %": 40})))
    assert cli("predictions", "quotes", "-o", "made.csv").exit_code == 0
    for made in (predictions(store, "quotes"), "made.csv"):
        joined = store.join(made, quotes, receipts="_receipt")
        assert joined["share", "income"].rows() == [(0.3, 45000), (0.4, 7)]
        assert model.score_frame(joined)["probability"].to_list() == [each.probability for each in served]
    assert predictions(store, "quotes")["_score_probability"].to_list() == [
        each.probability for each in served
    ]
    report = audit(store, feature_sets=[quotes])
    assert (report.checked, report.clean) == (2, True)


def test_each_type_of_field_comes_back_in_its_own_column_type(store, serve):
    class Ask(Oddment):
        amount: float

    client = serve()
    client.post("/tables/oddments/rows", json=oddment())
    whole = dict(store.get(cn.Table("oddments", Oddment, key="serial", event_time="seen_at"), 7))
    asks = cn.FeatureSet("asks", request=Ask)

    class Amount(cn.Contract):
        amount: float

    model = cn.fit([{"amount": n, "y": n / 2} for n in range(40)], contract=Amount, target="y")
    with Scorer(store, asks, model) as scorer:
        for _ in range(40):  # Enough for their segments to be merged.
            scorer.score(whole | {"amount": 1})
            scorer.flush()
    expected = Ask.validate_frame([whole | {"amount": 1}] * 40)
    assert predictions(store, "asks").select(expected.columns).equals(expected)


def test_a_day_is_read_without_opening_the_others(store, risk_model, clock, monkeypatch):
    with Scorer(store, risk, risk_model) as scorer:
        for hour in range(0, 240, 6):
            scorer.score(loan(amount=hour + 1))
            scorer.flush()
            clock.advance(hours=6)
    opened, blob = [], Segments.blob
    monkeypatch.setattr(Segments, "blob", lambda *given: opened.append(1) or blob(*given))
    day = predictions(store, "risk", since="2024-01-03", until=date(2024, 1, 4))
    assert day["amount"].to_list() == [49, 55, 61, 67]
    assert day["_at"][0] == datetime(2024, 1, 3, tzinfo=UTC)
    assert len(opened) <= 5
    assert predictions(store, "risk", since="2030-01-01").schema == day.schema


def test_a_prediction_takes_a_few_bytes(store, risk_model, loans, clock):
    with Scorer(store, risk, risk_model) as scorer:
        for each in loans:
            scorer.score(each)
            clock.advance(0.012345)
    stored = store.engine.entries(store.engine.families()["colonnade:predictions"])
    assert sum(each.size_bytes for each in stored) < 60 * len(loans)


def test_predictions_outlive_the_exchanges_for_their_own_names_retention(store, risk_model, clock):
    def ask(name, **settings):
        with Scorer(store, risk, risk_model, name=name, settings=cn.Settings(**settings)) as scorer:
            scorer.score(loan())

    ask("usual")
    ask("long", prediction_retention=timedelta(days=365))
    for days, left in ((89, 1), (2, 0)):
        clock.advance(days=days)
        ask("other")
        assert (predictions(store, "usual").height, predictions(store, "long").height) == (left, 1)
    assert {each.name for each in store.served.newest_first()} == {"other"}


def test_a_field_that_only_a_later_request_has_is_null_before(store, plain_model, clock):
    class Wider(Loan):
        channel: str

    for request, given in ((Loan, loan()), (Wider, loan(channel="web"))):
        with Scorer(store, cn.FeatureSet("loss", request=request), plain_model) as scorer:
            scorer.score(given)
        clock.advance(1)
    assert predictions(store, "loss")["channel"].to_list() == [None, "web"]
    with pytest.raises(UsageError, match='did you mean "loss"'):
        predictions(store, "los")


def test_predictions_wait_for_a_failing_store_and_count_what_overflows(store, risk_model, monkeypatch, cli):
    monkeypatch.setattr(recorder, "PREDICTION_BUFFER_BYTES", 1)
    with Scorer(store, risk, risk_model) as scorer:
        scorer.score(loan(amount=1))
        with no_room():
            scorer.flush()
        scorer.score(loan(amount=2))
    assert predictions(store, "risk")["amount"].to_list() == [1]
    assert "1 more were made, and are not in the log: overload" in cli("predictions", "risk").stderr


def test_the_log_gives_way_before_the_disk_is_full(store, serve, risk_model, monkeypatch):
    client = serve(models={"risk": risk_model})

    def ask(free):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=100 << 20, free=free))
        client.post("/models/risk/score", json=loan())
        client.app.flush()
        return store.served.summary().exchanges, client.get("/ready").json().get("status", "not ready")

    assert [ask(50 << 20), ask(20 << 20), ask(0), ask(50 << 20)] == [
        (1, "ready"),
        (2, "degraded"),
        (0, "not ready"),
        (1, "ready"),
    ]
    assert (predictions(store, "risk").height, lost_predictions(store, "risk")) == (2, {"disk": 2})


def test_the_log_leaves_a_small_disk_the_room_that_a_write_needs(store, client, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=12 << 20, free=11 << 20))
    client.post("/tables/borrowers/read", json=[1])
    client.app.flush()
    assert store.served.summary() == (0, 0, 1)


@pytest.mark.parametrize("flushed", [True, False], ids=["stored", "buffered"])
def test_an_erase_reaches_predictions_shadows_and_refusals(
    store_arguments, clock, risk_model, plain_model, flushed
):
    with cn.FeatureStore(**store_arguments, clock=clock) as store:
        fill(store, clock.now())
        with Scorer(store, risk, risk_model, shadow=plain_model) as scorer:
            scorer.score(loan(amount=1))
            scorer.flush()
            scorer.score(loan(purpose=MARKER))
            with pytest.raises(cn.ColonnadeError):
                scorer.score(loan(amount=MARKER))
            if flushed:
                scorer.flush()
            with cn.FeatureStore(**store_arguments, clock=clock) as elsewhere:
                elsewhere.erase(market, ("CA", MARKER))
            clock.advance(60)
            scorer.score(loan(amount=2))
        assert predictions(store, "risk", shadows=True)["amount"].to_list() == [1, 1, 2, 2]
        assert lost_predictions(store, "risk", shadows=True) == {"erased": 2}
        assert MARKER not in repr(list(store.served.newest_first()))


@pytest.mark.parametrize(
    ("kind", "erased", "other"),
    [
        (int, 70_000, 5),
        (str, 'Zoë "Z"', "ada"),
        (str, "ada", "adam"),
        (date, date(2024, 1, 1), date(2023, 1, 1)),
        (datetime, datetime(2023, 1, 2, tzinfo=UTC), datetime(2023, 1, 1, tzinfo=UTC)),
    ],
)
def test_an_erase_from_a_table_that_the_scorer_never_knew_finds_its_key(
    store, clock, plain_model, kind, erased, other
):
    class Ask(Loan):
        case: kind

    class Outcome(cn.Contract):
        case: kind
        at: datetime

    with Scorer(store, cn.FeatureSet("ask", request=Ask), plain_model) as scorer:
        for case in (erased, other):
            scorer.score(loan(case=case))
            scorer.lookup(loan(case=case))
    outcomes = cn.Table("outcomes", Outcome, key="case", event_time="at")
    store.put(outcomes, {"case": erased, "at": clock.now()})
    assert store.erase(outcomes, erased).logged_requests == 3
    assert predictions(store, "ask")["case"].to_list() == [other]


def test_an_erase_finds_a_key_that_a_request_with_no_lookup_spelled_otherwise(store, plain_model, clock):
    with Scorer(store, None, plain_model) as scorer:
        for key in ("0_1", 2):
            scorer.score(loan(borrower_id=key))
            clock.advance(1)
    assert store.erase(borrowers, 1).logged_requests == 2
    assert [b"0_1" in each.request for each in store.served.newest_first()] == [False]


def test_erasing_one_event_spares_its_groups_predictions_and_erasing_the_group_does_not(store, clock):
    at = clock.now() - timedelta(minutes=5)
    store.put(
        payments.payments,
        {"payment_id": "p1", "card": "ada", "shop": "s", "at": at, "amount": 5, "status": "paid"},
    )
    cards = cn.FeatureSet("cards", request=payments.Attempt, at="at", tables=[payments.activity])
    asked = [{"card": card, "shop": "s", "at": clock.now(), "amount": 1} for card in ("ada", "bob")]
    labels = pl.DataFrame(asked * 20).with_columns(y=pl.int_range(40) % 2)
    with Scorer(
        store, cards, cn.fit(store.join(labels, cards), contract=cards.contract, target="y")
    ) as scorer:
        scorer.score_many(asked)
    store.erase(payments.payments, "p1")
    assert predictions(store, "cards")["card"].to_list() == ["ada", "bob"]
    store.erase(payments.activity, "ada")
    assert predictions(store, "cards")["card"].to_list() == ["bob"]


@pytest.mark.parametrize("how", ["backup", "copy"])
def test_a_backup_or_a_copy_holds_the_predictions(store, risk_model, how):
    with Scorer(store, risk, risk_model) as scorer:
        scorer.score(loan())
    store.backup("twin.db") if how == "backup" else copy_store(store.location, Path("twin.db"))
    with cn.FeatureStore("twin.db") as twin:
        assert predictions(twin, "risk").equals(predictions(store, "risk"))
        assert twin.served.counts("requests") == store.served.counts("requests") != []
