"""Rules hold wherever data meets a contract: tables, joins, models, skew and HTTP."""

from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from starlette.testclient import TestClient

import colonnade as cn
from colonnade.errors import UsageError
from colonnade.features.errors import ContractChangeError
from colonnade.server import create_app
from colonnade.testing import frames


class Hotel(cn.Contract):
    id: int


class Bare(cn.Contract):
    id: int
    hotel: int
    start: int
    end: int


class Stay(Bare, unique=[("hotel", "start")]):
    hotel: Annotated[int, cn.References(Hotel, "id")]

    @cn.rule
    def in_order(self):
        """A stay ends after it starts"""
        return self.end > self.start

    @cn.frame_rule
    def is_short() -> pl.Expr:
        return pl.col("end") - pl.col("start").min() < 1000


hotels = cn.Table("hotels", Hotel, key="id")
stays = cn.Table("stays", Stay, key="id")
GOOD = {"id": 1, "hotel": 1, "start": 0, "end": 2}
BAD = [
    GOOD | {"id": 2, "end": 0},
    GOOD | {"id": 3, "hotel": 9},
    GOOD | {"id": 4},
    GOOD | {"id": 5, "start": 1, "end": 5000},
]


@pytest.fixture
def store(tmp_path, clock):
    with cn.FeatureStore(tmp_path / "colonnade.db", clock=clock) as store:
        store.put(hotels, {"id": 1})
        yield store


def test_an_ingest_sets_aside_the_rows_that_break_each_kind_of_rule(store, tmp_path):
    report = store.ingest(stays, pl.DataFrame([GOOD, *BAD]), rejects=tmp_path / "bad.csv")
    assert (report.written, store.history(stays)["id"].to_list()) == (1, [1])
    assert pl.read_csv(tmp_path / "bad.csv")["rejected_because"].to_list() == [
        "A stay ends after it starts",
        "hotel: No Hotel has this id",
        "An earlier row has the same hotel, start",
        "Breaks the rule is_short",
    ]


def test_an_ingest_past_max_rejected_writes_nothing(store, tmp_path):
    with pytest.raises(cn.ContractError, match="4 of 5 rows"):
        store.ingest(stays, [GOOD, *BAD], rejects=tmp_path / "bad.csv", max_rejected=0.5)
    assert [table.name for table in store.tables()] == ["hotels"]
    assert not (tmp_path / "bad.csv").exists()
    with pytest.raises(UsageError, match="name a file for them in rejects"):
        store.ingest(stays, [GOOD], max_rejected=0.5)


def test_a_reference_is_to_the_rows_that_the_table_serves_now(store, clock):
    brief = cn.Table("brief", Hotel, key="id", ttl=timedelta(hours=1))
    store.put_many(brief, [{"id": 1}])
    clock.advance(hours=2)
    store.put_many(brief, [{"id": 2}, {"id": 3}])
    store.delete(brief, 2)
    rows = [GOOD | {"id": hotel, "hotel": hotel} for hotel in (1, 2, 3)]
    with pytest.raises(UsageError, match="the store has the tables brief, hotels"):
        store.ingest(stays, rows)
    with pytest.raises(cn.ContractError) as refusal:
        store.ingest(stays, rows, references={Hotel: brief})
    assert refusal.value.errors["value"].to_list() == ["1", "2"]
    assert store.ingest(stays, rows, references={Hotel: None}).written == 3


def test_a_reference_to_a_table_that_was_never_written_says_so():
    with cn.FeatureStore() as empty, pytest.raises(UsageError, match="no table yet; ingest that first"):
        empty.ingest(stays, [GOOD])


def test_the_ingest_command_takes_both_options(store, cli):
    Path("features.py").write_text(f"from {__name__} import stays")
    pl.DataFrame([GOOD, *BAD]).write_csv("stays.csv")
    Path("hotels.csv").write_text("id\n1\n9\n")
    command = ("ingest", "stays", "stays.csv", "--rejects", "bad.csv", "--max-rejected", "0.6")
    assert "4 of 5 rows" in cli(*command).output
    assert cli(*command, "--references", "Hotel=hotels.csv").exit_code == 0


def test_a_put_and_an_update_keep_the_row_rules(store):
    store.put(stays, GOOD)
    for write in (lambda: store.put(stays, BAD[0]), lambda: store.update(stays, 1, {"start": 2})):
        with pytest.raises(ValidationError, match="in_order"):
            write()
    store.update(stays, 1, {"start": 1})
    assert store.get(stays, 1).start == 1


def test_a_new_or_edited_rule_must_hold_for_the_stored_rows(store):
    class Longer(Stay):
        @cn.rule
        def in_order(self):
            return self.end > self.start + 5

    store.put(cn.Table("stays", Bare, key="id"), GOOD)
    store.put(stays, GOOD | {"id": 2, "end": 9})
    with pytest.raises(ContractChangeError, match="in_order"):
        store.put(cn.Table("stays", Longer, key="id"), GOOD | {"id": 3, "end": 9})


def test_a_lookup_and_a_join_refuse_the_same_requests(store, clock, tmp_path):
    def per_start(start: int) -> float:
        return 1 / (start - 7)

    booking = cn.FeatureSet("booking", request=Stay, tables=[hotels.renamed(id="hotel")], derived=[per_start])
    with pytest.raises(ValidationError, match="in_order"):
        store.lookup(booking, BAD[0])
    labels = pl.DataFrame([GOOD, BAD[0], GOOD | {"start": 7, "end": 8}, BAD[1]]).with_columns(at=clock.now())
    options = {"at": "at", "rejects": tmp_path / "bad.csv"}
    assert store.join(labels, booking, max_rejected=0.5, **options)["id"].to_list() == [1, 3]
    for share, count in ((0.2, 1), (0.3, 2)):
        with pytest.raises(cn.ContractError, match=f"{count} of 4 rows"):
            store.join(labels, booking, max_rejected=share, out=tmp_path / "parts", **options)
        assert not (tmp_path / "parts").exists()


def test_http_refuses_a_row_that_breaks_a_rule(store):
    app = create_app(store, tables=[stays], settings=cn.Settings())
    with TestClient(app, "http://localhost", client=("127.0.0.1", 50000)) as client:
        assert client.post("/tables/stays/rows", json=GOOD).status_code == 200
        refusal = client.post("/tables/stays/rows", json=BAD[0])
    assert refusal.status_code == 422
    assert "in_order" in refusal.text and "A stay ends after it starts" in refusal.text


def test_a_model_learns_from_and_scores_only_rows_that_keep_the_rules(tmp_path):
    rows = [GOOD | {"id": n, "start": -n, "label": n % 2} for n in range(60)]
    data = pl.DataFrame([*rows, *(each | {"label": 0} for each in BAD)])
    options = {"target": "label", "rejects": tmp_path / "bad.csv", "references": {Hotel: [{"id": 1}]}}
    with pytest.raises(cn.ContractError, match="4 of 64 rows"):
        cn.fit(data, contract=Stay, max_rejected=0.01, **options)
    model = cn.fit(data, contract=Stay, **options)
    assert model.rows_rejected == 4
    model.save(tmp_path / "model.cnm")
    loaded = cn.Model.load(tmp_path / "model.cnm", contract=Stay)
    assert len(loaded.score_frame(pl.DataFrame(BAD[1:]))) == 3
    with pytest.raises(ValidationError, match="in_order"):
        loaded.score(BAD[0])


def test_skew_judges_a_sample_by_its_row_rules_and_needs_no_referred_rows():
    before = pl.DataFrame([GOOD | {"start": -n} for n in range(50)])
    report = cn.compare(Stay, before, pl.DataFrame([GOOD, BAD[0], BAD[1], BAD[3]]))
    assert [problem.type for problem in report.problems] == ["in_order"]


@settings(max_examples=15)
@given(frames(Stay, max_size=4, fields={"start": st.integers(0, 3), "end": st.integers(2, 1100)}))
def test_drawn_frames_keep_the_rules(frame):
    assert Stay.check_frame(frame, references={Hotel: None})


def test_a_reader_with_a_rule_that_the_writers_lack_raises_at_a_row_that_breaks_it(store):
    loose = cn.Table("stays", Bare, key="id")
    store.put(loose, GOOD)
    assert store.get(stays, 1).end == 2
    store.put(loose, BAD[0])
    with pytest.raises(ContractChangeError, match="in_order: A stay ends after it starts"):
        store.get(stays, 2)


def test_an_ingest_does_not_take_the_stores_rows_for_those_given_under_a_wrong_name(store):
    with pytest.raises(UsageError, match="refers to Hotel, and not to Hotle"):
        store.ingest(stays, [GOOD], references={"Hotle": [{"id": 9}]})


def test_an_update_of_an_unknown_field_is_refused_though_the_contract_keeps_extra_columns(store):
    class Labelled(Bare, extra="keep"):
        pass

    table = cn.Table("labelled", Labelled, key="id")
    store.put(table, GOOD | {"label": 1})
    with pytest.raises(ValidationError, match='did you mean "start"'):
        store.update(table, 1, {"strat": 1})
    store.update(table, 1, {"start": 1})
    assert store.get(table, 1) == Labelled(**GOOD | {"start": 1, "label": 0})


@pytest.mark.parametrize("narrow", [cn.Int8, cn.UInt8, cn.UInt32])
def test_a_narrow_int_can_be_the_group_of_an_aggregate(store, clock, narrow):
    class Ask(cn.Contract):
        room: narrow

    class Visit(Ask):
        id: int
        at: datetime

    visits = cn.Table("visits", Visit, key="id", event_time="at")
    counts = cn.Aggregate("counts", visits, by="room", features={"visits": cn.Count(within="1d")})
    rows = [{"id": n, "room": room, "at": clock.hours_ago(2)} for n, room in enumerate([126, 127, 127])]
    store.ingest(visits, rows)
    busy = cn.FeatureSet("busy", request=Ask, tables=[counts])
    joined = store.join(pl.DataFrame({"room": [126, 127]}), busy, at=clock.hours_ago(1))
    assert joined["visits"].to_list() == [1, 2]
