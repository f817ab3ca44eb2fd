"""Keys, references, frame rules, `max_rejected` and `extra="keep"`, over a frame and over a stream."""

import json
import weakref
from collections import Counter
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import Annotated
from uuid import UUID

import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

import colonnade as cn
from colonnade.contracts.files import inputs
from colonnade.contracts.frames import check_batches
from colonnade.errors import UsageError


class Hotel(cn.Contract):
    id: int
    name: str


class Stay(cn.Contract, unique=[("hotel", "room")]):
    hotel: Annotated[int, cn.References(Hotel, "id")] | None
    room: float | None
    ticket: Annotated[int | None, cn.Unique()] = None
    guests: int = Field(1, ge=0)

    @cn.rule
    def has_guests(self):
        return self.guests > 0

    @cn.frame_rule
    def few_guests() -> pl.Expr:
        """A hotel takes four guests"""
        return pl.col("guests").sum().over("hotel") <= 4


class Feed(cn.Contract):
    a: int

    @cn.frame_rule
    def is_long() -> pl.Expr:
        """A feed has three rows"""
        return pl.len() >= 3


HOTELS = {Hotel: [{"id": n, "name": "x"} for n in (1, 2, 3)]}
SCHEMA = {"hotel": pl.Int64, "room": pl.Float64, "ticket": pl.Int64, "guests": pl.Int64}


def by_hand(rows):
    """Each bad row's number and error type, by a plain scan."""
    errors, kept, keys, tickets = [], [], set(), set()
    for number, (hotel, room, ticket, guests) in enumerate(rows):
        if guests <= 0:
            errors.append((number, "has_guests" if guests == 0 else "greater_than_equal"))
        elif hotel not in (1, 2, 3, None):
            errors.append((number, "references"))
        elif repeats := (ticket in tickets) + ((hotel, room) in keys):
            errors += [(number, "unique")] * repeats
        else:
            kept.append((number, hotel, guests))
            tickets |= {ticket} - {None}
            keys |= set() if None in (hotel, room) else {(hotel, room)}
    totals = Counter()
    for _, hotel, guests in kept:
        totals[hotel] += guests
    return sorted(errors + [(number, "few_guests") for number, hotel, _ in kept if totals[hotel] > 4])


stays = st.lists(
    st.tuples(
        st.sampled_from([1, 2, 3, 4, None]),
        st.sampled_from([0.0, -0.0, 1.0, 2.5, None]),
        st.none() | st.integers(0, 6),
        st.integers(-1, 3),
    ),
    max_size=25,
)


@settings(max_examples=60)
@given(rows=stays, size=st.integers(1, 30), as_records=st.booleans())
def test_rules_across_rows_give_the_verdict_of_a_plain_scan_however_the_rows_are_cut(rows, size, as_records):
    frame = pl.DataFrame(rows, schema=SCHEMA, orient="row")
    data = iter(frame.to_dicts()) if as_records else frame
    batches = list(check_batches(Stay, data, references=HOTELS, batch_rows=size))
    errors = pl.concat(batch.errors for batch in batches)
    assert sorted(errors.select("row", "type").rows()) == by_hand(rows)
    good = [row for number, row in enumerate(rows) if number not in errors["row"]]
    assert pl.concat(batch.valid for batch in batches).rows() == good


def test_keys_whose_hashes_collide_are_still_told_apart(monkeypatch):
    monkeypatch.setattr(pl.DataFrame, "hash_rows", lambda frame: pl.zeros(len(frame), pl.UInt64, eager=True))
    frame = pl.DataFrame({"hotel": [1, 1, 2, 1, 2], "room": [1, 2, 1, 2, 2]})
    batches = check_batches(Stay, frame, references=HOTELS, batch_rows=2)
    assert pl.concat(batch.errors for batch in batches)["row"].to_list() == [3]


def test_a_stream_under_a_frame_rule_does_not_stay_in_memory():
    alive = []

    def stream():
        for n in range(6):
            assert sum(frame() is not None for frame in alive) <= 2
            alive.append(weakref.ref(frame := pl.DataFrame({"a": [n], "wide": ["x" * 100]})))
            yield frame

    assert Feed.check_frame(stream(), extra="keep").valid.rows() == [(n, "x" * 100) for n in range(6)]


def test_a_stream_may_hold_objects_that_cannot_be_pickled():
    class Local(Feed):
        pass

    records = iter([Local(a=1), {"a": lambda: 1}, {"a": 2}, {"a": 3}])
    assert [batch.rejected_count for batch in check_batches(Local, records, batch_rows=1)] == [0, 1, 0, 0]
    frames = (pd.DataFrame({"a": [n, lambda: 1]}) for n in range(3))
    assert Feed.check_frame(frames).valid["a"].to_list() == [0, 1, 2]


def test_a_rule_of_the_whole_frame_fails_the_call_and_counts_only_valid_rows():
    with pytest.raises(cn.ContractError) as failure:
        Feed.check_frame(pl.DataFrame({"a": ["1", "2", "x"]}))
    assert failure.value.errors.select("row", "type").rows() == [(None, "is_long"), (2, "int_parsing")]
    assert str(failure.value).startswith(
        "the data as a whole failed Feed\n  is_long: A feed has three rows\n1 row"
    )
    for rows in (0, 1):
        with pytest.raises(cn.ContractError, match="is_long"):
            Feed.validate_frame(pl.DataFrame({"a": range(rows)}))
    assert Feed.check_frame(pl.DataFrame({"a": range(60_000)}))
    assert Feed(a=1).a == 1


def test_a_frame_of_one_row_loses_that_row_to_a_rule_on_rows():
    assert len(Stay.check_frame([{"hotel": 1, "room": 1, "guests": 5}], references=HOTELS).rejected) == 1


@pytest.mark.parametrize("value", ["a", b"a", True, date(2024, 1, 1), time(1), Decimal("1.5"), UUID(int=1)])
def test_any_single_value_can_be_in_a_key_or_a_reference(value):
    class Known(cn.Contract):
        a: type(value)

    class Row(cn.Contract, unique=[("a", "n")]):
        a: Annotated[type(value), cn.References(Known, "a")]
        b: Annotated[type(value), cn.References(Known, "a")] = value
        n: int

    rows = iter([{"a": value, "n": n} for n in (1, 1, 2, 1)])
    batches = check_batches(Row, rows, references={Known: iter([{"a": value}])}, batch_rows=3)
    assert pl.concat(batch.errors for batch in batches)["row"].to_list() == [1, 3]


def test_a_referred_value_is_never_rounded_into_a_match():
    hotels = {Hotel: pl.Series([7.5, 8.0])}
    assert (
        Stay.check_frame(pl.DataFrame({"hotel": [7, 8], "room": 1}), references=hotels).valid["hotel"].item()
        == 8
    )


def under(expression):
    class Pair(cn.Contract):
        a: int
        b: int | None

        @cn.frame_rule
        def holds():
            return expression

    return Pair.check_frame(pl.DataFrame({"a": [1, 1, 9], "b": [None, 2, 9]}))


def test_a_frame_rule_passes_a_null_and_may_select_columns_by_pattern():
    assert under(pl.col("b") < 5).errors.select("row", "value").rows() == [(2, "b=9")]
    assert under(pl.sum_horizontal(pl.all()) < 10).errors["row"].to_list() == [2]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (True, "Pair.holds gave bool; return a Polars expression"),
        (pl.col("a") + 1, "Pair.holds gave Int64; give one column of bools"),
        (pl.col("aa") > 1, 'Pair has no field "aa"'),
        (pl.col("a").unique() > 1, "gave 2 values for 3 rows"),
        (pl.col("a").str.starts_with("x"), "Pair.holds: "),
    ],
)
def test_a_frame_rule_that_gives_no_verdict_is_named(expression, message):
    with pytest.raises(UsageError, match=message):
        under(expression)


def test_a_reference_is_never_skipped_unless_the_caller_says_so():
    stay = [{"hotel": 7, "room": 1}]
    with pytest.raises(UsageError, match=r"Stay.hotel refers to Hotel; give its rows as references=\{Hotel"):
        Stay.check_frame(stay)
    assert not Stay.check_frame(stay, references={**HOTELS, Feed: []})
    assert Stay.check_frame(stay, references={Hotel: None})


def test_referred_rows_are_any_data_typed_by_their_own_contract(tmp_path):
    (tmp_path / "hotels.csv").write_text("name,id\nRitz,007\nSavoy,eight\n")
    frame = pl.DataFrame({"hotel": [7, 8, None], "room": 1})
    for hotels in (tmp_path / "hotels.csv", pd.DataFrame({"id": [7.0]}), pl.Series(["7"])):
        errors = Stay.check_frame(frame, references={Hotel: hotels}).errors
        assert errors.rows() == [(1, "hotel", "references", "8", "No Hotel has this id")]


@pytest.mark.parametrize(
    ("annotation", "options", "message"),
    [
        (Annotated[str, cn.References(Hotel, "id")], {}, "is str, and Hotel.id is int"),
        (list[Annotated[int, cn.References(Hotel, "id")]], {}, "between single values"),
        (Annotated[int, cn.References(Hotel, "idd")], {}, 'did you mean "id"'),
        (Feed, {}, "does not hold in a nested class"),
        (int, {"unique": ("x", "y")}, "give a list of keys"),
        (int, {"unique": [("x", "y")]}, 'no field "y"'),
        (list[int], {"unique": [("x",)]}, "takes single values"),
    ],
)
def test_a_key_or_reference_that_could_not_hold_is_refused_with_the_class(annotation, options, message):
    with pytest.raises(UsageError, match=message):

        class Odd(cn.Contract, **options):
            x: annotation


def test_a_subclass_keeps_its_bases_keys_and_adds_its_own():
    class Later(Stay, unique=[("room", "guests")]):
        pass

    assert [rule.fields for rule in Later.describe().rules_of("unique")] == [
        ("hotel", "room"),
        ("room", "guests"),
    ]


def test_max_rejected_fails_the_call_only_past_its_share():
    frame = pl.DataFrame({"a": ["x"] * 7 + ["1"] * 93})
    assert len(Feed.check_frame(frame, max_rejected=0.07).rejected) == 7
    with pytest.raises(cn.ContractError, match=r"7 of 100 rows \(7%\) are bad, and max_rejected allows 6%"):
        Feed.check_frame(frame, max_rejected=0.06)
    for share in (5, -0.1, float("nan"), True, "1%"):
        with pytest.raises(UsageError, match="a share of the rows from 0 to 1"):
            Feed.check_frame(frame, max_rejected=share)


def test_kept_columns_follow_the_fields_and_stay_with_their_rows():
    frame = pl.DataFrame({"label": [0.5, 1.5, 2.5, 3.5], "a": ["1", "x", "2", "3"]})
    for data in (frame, frame.to_dicts()):
        assert Feed.check_frame(data, extra="keep").valid.rows() == [(1, 0.5), (2, 2.5), (3, 3.5)]
    given = frame.to_pandas().astype({"label": "category"}).set_axis(list("wwyz"))
    valid = Feed.check_frame(given, extra="keep").valid
    pd.testing.assert_series_equal(valid["label"], given["label"].iloc[[0, 2, 3]])


def test_a_class_may_keep_extra_columns_but_never_a_misspelt_field():
    class Row(cn.Contract, extra="keep"):
        amount: int = 0

    class Strict(Row, extra="forbid"):
        pass

    frame = pl.DataFrame({"amount": [1], "label": [True]})
    assert Row.validate_frame(frame).equals(frame)
    assert Row.validate_frame(frame, ignore_extra=True).columns == ["amount"]
    assert Row(amount=1, label=True) == Row(amount=1)
    for contract, data in ((Row, frame.rename({"amount": "amuont"})), (Strict, frame)):
        with pytest.raises(cn.ContractError, match="Unknown column"):
            contract.validate_frame(data)


@pytest.fixture
def validate(cli, monkeypatch):
    monkeypatch.setattr(inputs, "BLOCK_BYTES", 32)
    Path("features.py").write_text(f"from {__name__} import Feed, Stay")
    Path("hotels.csv").write_text("id\n1\n2\n")
    rooms = "".join(f"2,{room}.50,0,b\n" for room in range(8))
    Path("stays.csv").write_text(f"hotel,room,guests,label\n1,1.0,3,a\n{rooms}9,1,1,c\n2,1,1,d\n1,2,2,e\n")
    return lambda *options: cli("validate", "Stay", "stays.csv", "--references", "Hotel=hotels.csv", *options)


def test_validate_judges_a_whole_file_and_sets_rows_aside_as_they_were_written(validate):
    result = validate("--keep-extra", "-o", "-", "--rejects", "bad.csv", "--html", "page.html")
    assert (result.exit_code, result.stdout) == (1, "hotel,room,ticket,guests,label\n2,1.0,,1,d\n")
    bad = pl.read_csv("bad.csv", infer_schema=False)
    assert bad.row(0) == ("1", "1.0", "3", "a", "2", "A hotel takes four guests")
    assert bad["rejected_line"].to_list() == [*map(str, range(2, 12)), "13"]
    page = Path("page.html").read_text()
    assert all(rule.in_words() in page for rule in Stay.describe().rules)


def test_validate_passes_within_max_rejected_and_writes_nothing_past_it(validate):
    assert validate("--ignore-extra", "--max-rejected", "0.95").exit_code == 0
    result = validate(
        "--ignore-extra", "--max-rejected", "0.5", "-o", "out.csv", "--html", "page.html", "--json"
    )
    found = json.loads(result.stdout)
    assert (result.exit_code, found["passed"], found["rows_rejected"]) == (1, False, 11)
    assert found["failures"][0] in Path("page.html").read_text()
    assert not Path("out.csv").exists()


def test_validate_does_not_overwrite_a_referred_file(validate):
    assert validate("--ignore-extra", "-o", "hotels.csv").exit_code != 0
    assert Path("hotels.csv").read_text() == "id\n1\n2\n"


def test_validate_says_what_max_rejected_decided(validate):
    within = validate("--ignore-extra", "--max-rejected", "0.95", "--html", "page.html")
    assert "within the 95% that --max-rejected allows" in within.stdout
    assert "within the 95% allowed" in Path("page.html").read_text()
    past = validate("--ignore-extra", "--max-rejected", "0.5", "-o", "out.csv", "--rejects", "bad.csv")
    assert past.stdout.endswith("Nothing was written to out.csv.\nNothing was written to bad.csv.\n")


def test_a_failure_says_when_it_counts_only_the_first_problems():
    with pytest.raises(cn.ContractError, match="Only the first 100,000 problems are counted"):
        Hotel.check_frame(pl.DataFrame({"id": [None] * 100_001, "name": "x"}), max_rejected=0.5)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"references": [HOTELS]}, UsageError, "references is list; give a dict"),
        ({"references": pl.DataFrame({"id": [1]})}, UsageError, "references is DataFrame; give a dict"),
        ({"references": {Hotel: [1, 2]}}, cn.ContractError, "2 rows of the data failed Hotel"),
        ({"references": {Hotel: [{"id": "Ritz"}]}}, cn.ContractError, "1 row of the data failed Hotel"),
        ({"reference": HOTELS}, TypeError, "reference is no option; choose from"),
        ({"max_rejected": 0.1}, UsageError, "use check_frame"),
    ],
)
def test_a_mistake_in_the_options_is_not_blamed_on_the_rows(options, error, message):
    with pytest.raises(error, match=message):
        Stay.validate_frame([{"hotel": 1, "room": 1}], **options)


def test_a_key_among_pydantics_settings_is_refused_and_not_ignored():
    with pytest.raises(UsageError, match=r"write class Keyed\(Contract, unique="):

        class Keyed(Hotel):
            model_config = {"unique": [("id", "name")]}  # noqa: RUF012


def test_a_frame_rule_holds_under_classmethod():
    class Long(Hotel):
        @classmethod
        @cn.frame_rule
        def is_late() -> pl.Expr:
            return pl.col("id") > 1

    assert Long.check_frame(HOTELS[Hotel]).errors["row", "type"].rows() == [(0, "is_late")]
