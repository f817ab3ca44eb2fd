"""What happens when a table's declaration changes after rows have been stored."""

from datetime import datetime, timedelta
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, Field, create_model

from colonnade import Contract, FeatureStore, Table, Unit
from colonnade.features import ContractChangeError
from tests.features.tables import borrower, hour, labels

FIELDS = {
    "name": str,
    "updated_at": datetime,
    "income": Annotated[int, Field(ge=0, le=100)],
    "note": (str | None, None),
}


def declared(options=(), **fields):
    kept = {name: field for name, field in (FIELDS | fields).items() if field is not None}
    options = {"key": "name", "event_time": "updated_at", **dict(options)}
    return Table("borrowers", create_model("Borrower", __base__=Contract, **kept), **options)


@pytest.fixture
def original(store):
    table = declared()
    store.ingest(table, [borrower("ada", 90, -3)])
    store.put(table, borrower("ada", 10, -2, note="kept"))
    return table


def test_a_new_field_that_defaults_to_none_is_null_in_old_rows(store, original):
    wider = declared(age=(int | None, None))
    asked = labels(("ada", -2.5), ("ada", 0), ("bo", 0))
    assert store.get(wider, "ada").age is None
    assert store.join(asked, wider, at="at")["age"].to_list() == [None] * 3
    store.ingest(wider, [borrower("bo", 1, 0, age=30)])
    store.erase(wider, "nobody")
    for _before_and_after_compaction in range(2):
        assert store.join(asked, wider, at="at").select("income", "age").rows() == [
            (90, None),
            (10, None),
            (1, 30),
        ]
        store.compact()
    assert store.verify().keys == 2


def test_old_code_still_uses_a_wider_table_and_does_not_blank_its_new_field(store, original):
    wider = declared(age=(int | None, None))
    assert store.get(original, "ada").income == 10
    store.ingest(wider, [borrower("ada", 20, 0, age=30), borrower("bo", 1, 0)])
    assert store.get(original, "ada").income == 20
    store.update(original, "ada", {"income": 30})
    store.erase(original, "bo")
    store.compact(original)
    assert store.history(wider)["age"].to_list() == [None, None, 30, 30]


def test_a_default_is_filled_in_at_the_write(store, original):
    store.put(declared(note=(str | None, "first")), borrower("bo", 1, 0))
    assert store.get(declared(note=(str | None, "second")), "bo").note == "first"


def test_a_looser_rule_is_accepted_and_old_readers_are_not_served_what_they_forbid(on_file, clock):
    strict = declared()
    on_file.put(strict, borrower("ada", 10, 0))
    assert on_file.get(strict, "ada")
    with FeatureStore(on_file.location, clock=clock) as other:
        other.put(declared(income=int), borrower("ada", 500, 0))
    with pytest.raises(ContractChangeError, match="500"):
        on_file.get(strict, "ada")


@pytest.mark.parametrize(
    "read",
    [
        lambda store, table: store.get(table, "ada").income,
        lambda store, table: store.read(table, ["ada"]).answers[0].row.income,
        lambda store, table: store.get(table, "ada", as_of=hour(0)).income,
        lambda store, table: store.join(labels(("ada", 0)), table, at="at")["income"].item(),
    ],
)
def test_a_stricter_reader_is_not_served_what_is_written_after_its_first_read(memory, read):
    strict, loose = declared(), declared(income=int)
    for income in (10, 20):
        memory.put(loose, borrower("ada", income, 0))
        assert read(memory, strict) == income
    memory.put(loose, borrower("ada", 500, 0))
    with pytest.raises(ContractChangeError, match=r"income = 500"):
        read(memory, strict)


def test_a_tighter_rule_needs_only_the_current_rows_to_pass(store, original):
    with pytest.raises(ContractChangeError, match=r"(?s)income.*key 'ada' has income = 10"):
        store.put(declared(income=Annotated[int, Field(ge=0, le=5)]), borrower("bo", 1, 0))
    store.delete(original, "cy")
    store.put(tighter := declared(income=Annotated[int, Field(ge=0, le=50)]), borrower("bo", 1, 0))
    assert store.get(original, "bo").income == 1
    assert store.get(tighter, "ada", as_of=hour(-2.5)).income == 90


def test_a_field_becomes_required_only_if_no_row_lacks_it(store, original):
    assert store.get(declared(note=str), "ada").note == "kept"
    store.put(original, borrower("bo", 1, 0))
    with pytest.raises(ContractChangeError, match="note"):
        store.get(declared(note=str), "ada")


def test_a_first_validator_judges_the_stored_rows_and_may_not_change_them(store, original):
    def at_most_fifty(income):
        assert income <= 50, "too much"
        return income

    def with_validator(validator):
        return declared(income=Annotated[int, Field(ge=0, le=100), AfterValidator(validator)])

    store.put(original, borrower("bo", 90, 0))
    with pytest.raises(ContractChangeError, match="too much"):
        store.get(with_validator(at_most_fifty), "ada")
    with pytest.raises(ContractChangeError, match="would change the stored values of income"):
        store.get(with_validator(lambda income: income // 10), "ada")
    assert store.get(with_validator(abs), "ada").income == 10


@pytest.mark.parametrize(
    ("options", "fields", "difference"),
    [
        ({}, {"income": float}, r"income: .*int.*float.*store.apply"),
        ({}, {"income": Annotated[int, Field(ge=0, le=100), Unit("%")]}, "income: .*%.*store.rename"),
        ({}, {"age": int}, "age.*backfill"),
        ({}, {"age": (int, 0)}, "age.*backfill"),
        ({}, {"note": None, "remark": (str | None, None)}, "note.*store.apply"),
        ({"ttl": timedelta(hours=36)}, {}, "ttl: was none, now 36 hours.*store.apply"),
        ({"ttl": timedelta(seconds=1.5)}, {}, "ttl: was none, now 1.5 s.*store.apply"),
        (
            {"key": ("name", "income")},
            {},
            r"key: was \(name\), now \(name, income\).*colonnade drop.*store.rename",
        ),
        ({"event_time": "at"}, {"at": datetime}, "event_time: was updated_at, now at.*store.rename"),
    ],
)
def test_a_refusal_shows_the_difference_and_names_the_call_that_makes_it(memory, options, fields, difference):
    memory.put(declared(), borrower("ada", 10, 0))
    changed = declared(options, **fields)
    for call in (
        lambda: memory.get(changed, "ada"),
        lambda: memory.delete(changed, ("ada", 1)[: len(changed.key)]),
    ):
        with pytest.raises(ContractChangeError, match=f"(?s){difference}"):
            call()


def test_erase_refuses_a_key_of_another_kind_which_would_erase_nothing(memory):
    memory.put(declared(), borrower("ada", 10, 0))
    with pytest.raises(ContractChangeError, match="name: str"):
        memory.erase(declared(name=int), 7)


def test_a_literal_may_gain_a_choice_and_cannot_lose_one_that_is_served(memory):
    memory.ingest(declared(kind=Literal["car"]), [borrower("ada", 1, -1, kind="car")])
    looser = declared(kind=Literal["boat", "car"])
    memory.ingest(looser, [borrower("ada", 1, 0, kind="boat")])
    assert memory.history(looser)["kind"].to_list() == ["car", "boat"]
    assert memory.history(declared(kind=Literal["boat"]))["kind"].to_list() == ["car", "boat"]
    memory.put(looser, borrower("bo", 1, 0, kind="car"))
    with pytest.raises(ContractChangeError, match="kind = car"):
        memory.get(declared(kind=Literal["boat"]), "ada")


def test_a_nested_contract_with_another_field_is_another_type(memory):
    def housed(**fields):
        return declared(home=create_model("Home", __base__=Contract, city=str, **fields))

    memory.ingest(housed(), [borrower("ada", 1, -1, home={"city": "Oslo"})])
    with pytest.raises(ContractChangeError, match="home"):
        memory.get(housed(zip=(str | None, None)), "ada")


def test_delay_and_retention_may_change(store, original):
    changed = declared({"delay": timedelta(hours=1), "retention": timedelta(days=1)})
    assert store.get(changed, "ada", as_of=hour(-2)).income == 90
    store.put(changed, borrower("bo", 1, 0))
    assert store.tables()[0].retention == timedelta(days=1)


def test_a_reader_is_told_when_a_writer_has_given_its_new_field_another_type(memory):
    numbered = declared(age=(int | None, None))
    memory.put(declared(), borrower("ada", 1, 0))
    assert memory.get(numbered, "ada").age is None
    memory.put(declared(age=(str | None, None)), borrower("ada", 1, 0, age="old"))
    with pytest.raises(ContractChangeError, match="age"):
        memory.get(numbered, "ada")


def scaled(by, options=(), **fields):
    return declared(options, income=Annotated[int, AfterValidator(lambda cents: cents // by)], **fields)


def test_a_writer_whose_validator_now_answers_otherwise_is_refused_until_that_is_accepted(memory):
    memory.put(scaled(100), borrower("ada", 5000, 0))
    for edited in (scaled(1000), declared(income=int)):
        with pytest.raises(ContractChangeError, match=r"(?s)income: .*accept_changed=\['income'\]"):
            memory.put(edited, borrower("bo", 5000, 0))
    rewritten = Annotated[int, AfterValidator(lambda amount: amount // 10 // 10)]
    memory.put(declared(income=rewritten, age=(int | None, None)), borrower("bo", 5000, 0))
    memory.put(scaled(1000, {"accept_changed": ["income"]}, age=(int | None, None)), borrower("cy", 5000, 0))
    assert memory.history(scaled(1000))["income"].to_list() == [50, 50, 5]
    with pytest.raises(ContractChangeError, match="income"):
        memory.put(scaled(100, age=(int | None, None)), borrower("bo", 5000, 0))


def test_a_reader_whose_key_validator_now_answers_otherwise_is_refused(memory):
    def folding(case):
        return declared(name=Annotated[str, AfterValidator(lambda name: case(name))])

    memory.put(folding(str.lower), borrower("Ada", 1, 0))
    with pytest.raises(ContractChangeError, match="name"):
        memory.get(folding(str.upper), "Ada")


def test_a_validator_on_a_further_field_judges_its_stored_values(memory):
    memory.put(scaled(100), borrower("ada", 5000, 0, note="Kept"))
    with pytest.raises(ContractChangeError, match="would change the stored values of note"):
        memory.put(
            scaled(100, note=Annotated[str | None, AfterValidator(lambda note: note.lower())]),
            {**borrower("bo", 1, 0), "note": ""},
        )
    memory.put(
        scaled(100, note=(Annotated[str, AfterValidator(str.strip)] | None, None)), borrower("bo", 1, 0)
    )
    assert memory.get(declared(income=int), "ada").income == 50
