"""Old and new code side by side, and the changes that are made on purpose."""

import subprocess
import sys
from datetime import datetime, timedelta
from enum import Enum
from pathlib import Path
from typing import Annotated

import pytest
from pydantic import AfterValidator, Field, create_model, model_validator

import colonnade as cn
from colonnade.errors import UsageError
from colonnade.features import ContractChangeError, HistoryDroppedError, TableNotFoundError
from colonnade.features.reports import tabulate
from colonnade.features.storage import stored
from colonnade.features.storage.history import History
from tests.features.tables import borrower, hour, incomes, labels

AGE = {"age": (int | None, None)}
AT_MOST_50 = Annotated[int, Field(le=50)]
CAPPED = Annotated[int, AfterValidator(lambda income: min(income, 50))]
TRIMMED = Annotated[str, AfterValidator(lambda name: name.strip())]


def declared(name="borrowers", options=(), base=cn.Contract, key=str, **fields):
    contract = create_model(
        "Borrower", __base__=base, **{"name": key, "updated_at": datetime, "income": int} | fields
    )
    return cn.Table(name, contract, **{"key": "name", "event_time": "updated_at", **dict(options)})


def total_of(table, field="income", **options):
    return cn.Aggregate("totals", table, by="updated_at", features={"total": cn.Sum(field)}, **options)


def receipt_of(store, table, key):
    return {"name": key, "receipt": store.read(table, [key]).receipts[0]}


old, new = declared(), declared(**AGE)
writes = pytest.mark.parametrize("write", [cn.FeatureStore.put_many, cn.FeatureStore.ingest])


@writes
def test_an_old_writer_keeps_what_it_does_not_know_of_a_stored_row(store, write):
    store.put(old, borrower("ada", 1, -2))
    store.put_many(new, [borrower("ada", 1, -2, age=30), borrower("ada", 2, -1, age=31)])
    write(store, old, [borrower("ada", 3, -2), borrower("ada", 4, -1), borrower("ada", 5, 0)])
    assert store.history(new).select("income", "age").rows()[-3:] == [(3, 30), (4, 31), (5, None)]
    assert write(store, old, [borrower("ada", 4, -1)]).commit is None


@writes
def test_an_old_writer_is_held_to_a_tighter_rule_and_cannot_loosen_it(memory, write):
    tighter = declared(income=AT_MOST_50)
    memory.put(old, borrower("ada", 1, 0))
    memory.put(tighter, borrower("ada", 2, 0))
    write(memory, old, [borrower("ada", 3, 0)])
    with pytest.raises(ContractChangeError, match=r"(?s)key 'bo' has income = 90.*store.apply"):
        write(memory, old, [borrower("ada", 4, 0), borrower("bo", 90, 0)])
    assert memory.get(tighter, "ada").income == 3
    assert "rule was" in memory.apply(old).changed["borrowers"][0]
    write(memory, old, [borrower("bo", 90, 0)])
    assert memory.get(tighter, "ada").income == 3
    with pytest.raises(ContractChangeError, match="income = 90"):
        memory.get(tighter, "bo")


def test_writers_in_turn_read_no_history_and_change_no_declaration(memory, blobs_read):
    tighter = declared(income=AT_MOST_50, **AGE)
    memory.ingest(old, [borrower("ada", 1, -9)])
    memory.put(tighter, borrower("ada", 2, -8))
    read = blobs_read(memory)
    for at in range(-7, 0):
        memory.put([old, tighter][at % 2], borrower("ada", 3, at))
    assert not read
    assert not memory.apply(tighter, dry_run=True).changed


def test_an_old_writer_of_one_row_loads_no_polars():
    program = """
import sys
from tests.features.test_changing import *
for name in [name for name in sys.modules if name.startswith("polars")]: del sys.modules[name]
store = cn.FeatureStore()
for income, table in enumerate([new, old]): store.put(table, borrower("ada", income, 0))
assert "polars" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(__file__).parents[2])


class Ruled(cn.Contract):
    @cn.rule
    def is_small(self) -> bool:
        return self.income < 50


class Validated(cn.Contract):
    @model_validator(mode="after")
    def is_small(self):
        assert self.income < 50
        return self


@pytest.mark.parametrize(
    ("declaration", "lack"),
    [
        (declared(income=Annotated[int, AfterValidator(abs)]), "income: it lacks a stored validator"),
        (declared(base=Ruled), "rule is_small"),
        (declared(base=Validated), "model validator after is_small"),
        (total_of(new, "age"), r"age: it lacks this field, which aggregate totals"),
    ],
)
def test_apply_says_beforehand_that_it_shuts_old_writers_out(memory, declaration, lack):
    memory.put(old, borrower("ada", 1, 0))
    (warning,) = memory.apply(declaration, dry_run=True).warnings
    assert lack in warning
    memory.put(old, borrower("ada", 2, 0))
    memory.apply(declaration)
    for call in (lambda: memory.put(old, borrower("ada", 3, 0)), lambda: memory.check_writable(old)):
        with pytest.raises(ContractChangeError, match=f"(?s){lack}.*store.apply"):
            call()
    assert memory.get(old, "ada").income == 2
    memory.apply(old)
    memory.put(old, borrower("ada", 3, 0))
    memory.verify()


def test_a_new_rule_judges_the_current_rows_of_a_table_that_has_validators(memory):
    absolute = Annotated[int, AfterValidator(abs)]
    memory.put(declared(income=absolute), borrower("ada", 90, 0))
    with pytest.raises(ContractChangeError, match=r"key 'ada' has income=90.*is_small"):
        memory.apply(declared(income=absolute, base=Ruled))


@pytest.mark.parametrize("base", [Ruled, Validated])
def test_an_old_writer_that_has_the_stored_code_goes_on(memory, base):
    before, after = declared(base=base), declared(base=base, **AGE)
    for income, table in enumerate([before, after, before]):
        memory.put(table, borrower("ada", income, 0, **({"age": 30} if table is after else {})))
    assert (memory.get(after, "ada").income, memory.get(after, "ada").age) == (2, 30)


def test_an_old_writer_whose_validator_answers_otherwise_is_refused(memory):
    def scaled(by, options=(), **fields):
        return declared(options=options, income=Annotated[int, AfterValidator(lambda n: n // by)], **fields)

    memory.put(scaled(10), borrower("ada", 500, 0))
    memory.put(scaled(100, {"accept_changed": ["income"]}, **AGE), borrower("bo", 500, 0))
    with pytest.raises(ContractChangeError, match=r"income: .* gave"):
        memory.put(scaled(10), borrower("cy", 500, 0))


def test_a_field_that_is_backfilled_and_made_required_shuts_out_who_lacks_it(memory):
    memory.put(old, borrower("ada", 1, 0))
    memory.put(new, borrower("ada", 1, 0, age=30))
    memory.apply(declared(age=int))
    with pytest.raises(ContractChangeError, match="every row must have"):
        memory.put(old, borrower("bo", 1, 0))


def test_a_new_ttl_holds_from_then_on_even_for_a_reader_that_is_open(store_arguments, store, clock):
    brief = declared(options={"ttl": timedelta(hours=1)})
    store.put(old, borrower("ada", 1, -5))
    with cn.FeatureStore(**store_arguments, clock=clock) as reader:
        assert reader.get(old, "ada")
        clock.advance(hours=1)
        assert str(store.apply(brief)) == "borrowers: changed\n  ttl: was none, now 1 hour"
        clock.advance(hours=1)
        assert reader.get(old, "ada") is None
        assert store.get(old, "ada") is None
    for table in (old, brief):
        assert incomes(store, table, ("ada", 0.5), ("ada", 1.5)) == [1, None]
    assert store.explain(brief, "ada", as_of=hour(0.5)).expires_at is None


def test_retention_keeps_a_row_that_an_earlier_ttl_served(memory, clock):
    day = {"retention": timedelta(hours=10)}
    memory.put(declared(options=day), borrower("ada", 1, 0))
    clock.advance(hours=20)
    memory.apply(brief := declared(options=day | {"ttl": timedelta(hours=1)}))
    assert memory.compact().dropped_keys == 0
    assert incomes(memory, brief, ("ada", 15)) == [1]
    clock.advance(hours=11)
    assert memory.compact().dropped_keys == 1


def test_an_int_becomes_a_float_in_history_rows_and_aggregates(store):
    floats = declared(income=float)
    store.ingest(old, [borrower("ada", 1, -2), borrower("bo", 2, -2)])
    store.apply(total_of(old))
    plan = store.apply(total_of(floats))
    assert plan.built == ("totals",)
    assert "income cannot become an int again" in plan.warnings[0]
    store.put(floats, borrower("ada", 1.5, -1))
    store.ingest(old, [borrower("cy", 3, -1)])
    store.update(old, "cy", {"updated_at": hour(-0.5)})
    store.compact()
    assert [repr(each) for each in store.history(floats)["income"]] == ["1.0", "2.0", "1.5", "3.0", "3.0"]
    assert repr(store.get(total_of(floats), hour(-2)).total) == "2.0"
    store.verify()
    with pytest.raises(ContractChangeError, match="was float, now int"):
        store.apply(old)


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_code_that_declares_an_int_serves_whole_floats(store_arguments, store, clock, is_rebuilt):
    floats, total = declared(income=float), total_of(old)
    store.put_many(old, [borrower("ada", 1, -2), borrower("bo", 2, -4)])
    with cn.FeatureStore(**store_arguments, clock=clock) as reader:
        assert (reader.get(old, "ada").income, reader.get(total, hour(-2)).total) == (1, 1)
        store.apply(total_of(floats) if is_rebuilt else floats)
        store.put_many(floats, [borrower("ada", 1.5, -1), borrower("bo", 3, -3)])
        assert repr((reader.get(old, "bo").income, reader.get(total, hour(-3)).total)) == "(3, 3)"
        for source, field, key, shown in [
            (old, "income", "ada", "'ada'"),
            (total, "total", hour(-1), ".*2023"),
        ]:
            with pytest.raises(ContractChangeError, match=f"(?s){field} = 1.5.*key {shown}"):
                reader.get(source, key)
    assert len(store.tables()[0].aggregates) == 1
    assert store.get(total_of(floats), hour(-1)).total == 1.5
    with pytest.raises(ContractChangeError, match="cannot join"):
        store.join(labels(("bo", 0)), old, at="at")
    with pytest.raises(ContractChangeError, match="cannot group"):
        store.get(cn.Aggregate("counts", old, by="income", features={"rows": cn.Count()}), 3)
    store.verify()


def test_apply_warns_of_windows_that_a_ttl_cuts_short(memory):
    windows = {"ever": cn.Count(), "week": cn.Count(within="7d"), "day": cn.Count(within="1d")}
    memory.put(old, borrower("ada", 1, 0))
    memory.apply(cn.Aggregate("counts", old, by="name", features=windows))
    (warning,) = memory.apply(declared(options={"ttl": "1d"})).warnings
    assert "only the last 1 day in ever, week, and" in warning
    assert not memory.apply(declared(options={"ttl": "2d"})).warnings


def test_a_name_that_is_no_stored_table_is_called_what_it_is(memory):
    memory.put(old, borrower("ada", 1, 0))
    plan = memory.apply(total := total_of(old), declared("people"))
    assert str(plan) == "people: not in the store; its first write will create it\ntotals: built"
    assert f"by updated_at: total ({total.definition.id})" in tabulate(memory.tables())
    for call in (lambda: memory.revert("totals", 1), lambda: memory.rename("totals", "sums")):
        with pytest.raises(TableNotFoundError, match='an aggregate of "borrowers"'):
            call()


def test_an_int_that_a_float_would_round_stops_the_whole_apply(memory):
    other = declared("others")
    memory.put_all(
        {old: [borrower("ada", 2**53 + 1, -1), borrower("ada", 1, 0)], other: [borrower("a", 1, 0)]}
    )
    with pytest.raises(ContractChangeError, match="9007199254740993, which a float would round"):
        memory.apply(declared("others", **AGE), declared(income=float))
    assert not memory.apply(other, dry_run=True).changed


def test_a_removed_field_still_replays_and_may_come_back(store, clock):
    store.put(new, borrower("ada", 1, 0, age=30))
    asked = [receipt_of(store, new, "ada")]
    store.apply(total_of(new, "age"))
    plan = store.apply(old)
    assert (plan.changed, len(plan.dropped)) == ({"borrowers": ("age: removed (was int | None)",)}, 1)
    store.ingest(old, [borrower("bo", 2, 0)])
    store.compact()
    assert store.join(asked, new, receipts="receipt")["age"].to_list() == [30]
    with pytest.raises(ContractChangeError, match="age: type was"):
        store.apply(declared(age=(str | None, None)))
    store.apply(new)
    assert store.get(new, "ada").age == 30


def test_apply_takes_the_declaration_with_the_most_fields(memory):
    memory.put(old, borrower("ada", 1, 0))
    assert memory.apply(new, old).changed == {"borrowers": ("age: added (int | None, default None)",)}
    assert str(memory.apply(old, new)) == "There is nothing to change"


def test_a_ttl_drops_an_aggregate_that_has_its_own_time(memory):
    timed = declared(born=datetime)
    memory.put(timed, borrower("ada", 1, 0, born=hour(-9)))
    memory.apply(total := total_of(timed, time="born"))
    assert memory.apply(declared(options={"ttl": timedelta(hours=1)}, born=datetime)).dropped
    with pytest.raises(ContractChangeError, match="has been given a ttl"):
        memory.get(total, hour(0))


def test_a_dropped_table_is_gone_for_whoever_has_it_open_and_its_name_is_free(store_arguments, store, clock):
    store.put(old, borrower("ada", 1, -1))
    store.apply(total_of(old))
    with cn.FeatureStore(**store_arguments, clock=clock) as other:
        asked = [receipt_of(other, old, "ada")]
        other.put(old, borrower("bo", 1, 0))
        assert (store.drop(old, dry_run=True).rows, len(store.tables())) == (2, 1)
        assert "2 rows and 2 changes of history\n  and the aggregate totals" in str(store.drop("borrowers"))
        assert not store.tables()
        assert list(store.engine.families()) == ["colonnade:served", "colonnade:tables"]
        with pytest.raises(TableNotFoundError):
            other.get(old, "ada")
        other.put(old, borrower("cy", 1, 0))
    assert [row and row.name for row in store.get_many(old, ["ada", "cy"])] == [None, "cy"]
    with pytest.raises(cn.ContractError, match="receipt"):
        store.join(asked, old, receipts="receipt")
    store.verify()


def test_a_drop_leaves_no_byte_in_the_file(on_file):
    on_file.put(old, borrower("a-marked-person", 1, 0))
    on_file.apply(total_of(old))
    on_file.drop(old)
    assert not any(b"a-marked-person" in file.read_bytes() for file in on_file.location.parent.iterdir())


def test_an_aggregate_is_dropped_by_its_declaration_name_or_id(memory):
    memory.put(new, borrower("ada", 1, -1, age=30))
    first, second = total_of(new), total_of(new, "age")
    memory.apply(first, second)
    assert memory.get(first, hour(-1)).total == 1
    with pytest.raises(UsageError, match=f"{second.definition.id}: total = sum of age"):
        memory.drop("totals")
    for each in (first, "totals"):
        memory.drop(each)
    assert not memory.tables()[0].aggregates
    assert memory.get(first, hour(-1)).total == 1
    assert memory.drop(first.definition.id).kind == "aggregate"
    with pytest.raises(TableNotFoundError, match='did you mean "borrowers"'):
        memory.drop("borowers")


def test_the_old_name_of_a_renamed_table_is_refused_until_it_is_dropped(store, clock):
    store.put(old, borrower("ada", 1, 0))
    assert store.get(old, "ada")
    store.rename(old, "people")
    for call in (lambda: store.put(old, borrower("bo", 1, 0)), lambda: store.get(old, "ada")):
        with pytest.raises(ContractChangeError, match='was renamed "people"'):
            call()
    assert store.drop("borrowers").kind == "name"
    store.put(old, borrower("ada", 2, 0))
    assert [store.get(each, "ada").income for each in (declared("people"), old)] == [1, 2]
    with pytest.raises(UsageError, match='already a table "people"'):
        store.rename("borrowers", "people")
    assert store.verify().tables == 2


def test_a_receipt_replays_after_two_tables_swap_names(memory):
    one, other = declared("one"), declared("other")
    memory.put(one, borrower("ada", 1, 0))
    memory.put(other, borrower("ada", 2, 0))
    asking = create_model("Asking", __base__=cn.Contract, name=str)
    both = cn.FeatureSet("both", request=asking, tables=[one, other.prefixed("other_")])
    asked = [{"name": "ada", "receipt": memory.lookup(both, {"name": "ada"}).receipt}]
    for names in [("one", "spare"), ("other", "one"), ("spare", "other")]:
        memory.rename(*names)
    assert [memory.join(asked, each, receipts="receipt")["income"].item() for each in (one, other)] == [2, 1]


@pytest.fixture
def bad(store, clock):
    store.put_many(old, [borrower("ada", 1, -1), borrower("bo", 1, -1)])
    clock.advance(hours=1)
    commit = store.ingest(old, [borrower(name, 99, -0.5) for name in ("ada", "bo", "cy")]).commit
    clock.advance(hours=1)
    store.put(old, borrower("bo", 2, 0))
    clock.advance(hours=1)
    return commit


def test_a_revert_restores_removes_and_leaves_later_changes(store, bad, clock):
    assert store.revert(old, bad, dry_run=True).commit is None
    assert store.get(old, "ada").income == 99
    assert "1 restored, 1 removed, 1 left" in str(reverted := store.revert(old, bad))
    assert [row and row.income for row in store.get_many(old, ["ada", "bo", "cy"])] == [1, 2, None]
    asked = [("ada", -0.25), ("ada", 1.5), ("ada", 3)]
    assert incomes(store, old, *asked) == [1, 99, 1]
    assert incomes(store, old, *asked, hindsight=True) == [1, 1, 1]
    assert incomes(store, old, *asked, upto=reverted.commit - 1) == [99, 99, 99]
    assert store.history(old, "ada")["_reverted"].to_list() == [False, True]
    assert [each.outcome for each in store.explain(old, "ada").changes] == ["reverted", "won"]
    assert [each.outcome for each in store.explain(old, "ada", as_of=hour(2)).changes] == ["won", "older"]
    latest = cn.Aggregate("latest", old, by="name", features={"income": cn.Last("income")})
    assert store.explain(latest, "ada").outcomes == {"counted": 1, "reverted": 1}
    assert store.put(old, borrower("ada", 99, -0.5)).commit
    assert store.erase(old, "cy").changes == 1
    store.verify()


def test_a_commit_that_cannot_be_reverted_is_refused_and_nothing_changes(memory, clock):
    first = memory.put(old, borrower("ada", 90, -1)).commit
    second = memory.put(old, borrower("ada", 1, 0)).commit
    memory.apply(declared(income=AT_MOST_50))
    for commit, message in [
        (second, "key 'ada' has income = 90"),
        (77, "no change"),
        (None, "number"),
    ]:
        with pytest.raises(UsageError, match=message):
            memory.revert(old, commit)
    for commit in (first, memory.revert(old, first).commit):
        with pytest.raises(UsageError, match="neither can be reverted"):
            memory.revert(old, commit)
    clock.advance(days=2)
    assert memory.compact(declared(options={"retention": timedelta(days=1)})).dropped_changes == 1
    with pytest.raises(HistoryDroppedError):
        memory.revert(old, second)
    assert memory.get(old, "ada").income == 1


@pytest.mark.parametrize(
    ("before", "after", "problem"),
    [
        (old, declared(base=Ruled), "key 'ada' has .*is_small"),
        (old, declared(base=Validated), "key 'ada' has .*Assertion"),
        (old, declared(income=CAPPED), "would change the stored values of income"),
        (declared(key=TRIMMED), declared(key=TRIMMED, base=Ruled), "key 'ada' has .*is_small"),
        (declared(key=TRIMMED), declared(key=TRIMMED, income=CAPPED), "would change"),
    ],
)
def test_a_revert_brings_back_no_row_that_newer_code_refuses(memory, before, after, problem):
    commits = [memory.put(before, borrower("ada", income, 0)).commit for income in (90, 1, 2)]
    memory.apply(after)
    for codeless in ("borrowers", before):
        with pytest.raises(ContractChangeError, match="give the Table"):
            memory.revert(codeless, commits[2])
    assert memory.revert(after, commits[2]).restored == 1
    with pytest.raises(ContractChangeError, match=problem):
        memory.revert(after, commits[1])
    assert memory.get(after, "ada").income == 1


def test_the_day_of_a_bad_snapshot_can_be_loaded_again(memory, clock):
    lookup = declared(options={"event_time": None})
    memory.ingest(lookup, [borrower("ada", 1, 0), borrower("bo", 1, 0)], snapshot=True, as_of=hour(-48))
    bad = memory.ingest(lookup, [borrower("ada", 99, 0)], snapshot=True, as_of=hour(-1)).commit
    memory.revert(lookup, bad)
    memory.ingest(lookup, [borrower("ada", 2, 0), borrower("bo", 1, 0)], snapshot=True, as_of=hour(-24))
    joined = memory.join(labels(("ada", -0.5), ("bo", -0.5)), lookup, at="at")
    assert joined["income"].to_list() == [2, 1]


def test_a_member_that_an_enum_has_lost_is_still_read_in_the_past(memory):
    before, after = (declared(kind=Enum("Kind", {name: name for name in names})) for names in ("ab", "b"))
    memory.put_many(before, [borrower("ada", 1, -2, kind="a"), borrower("ada", 1, -1, kind="b")])
    memory.apply(after)
    assert memory.join(labels(("ada", -1.5)), after, at="at")["kind"].item() == "a"
    assert memory.get(after, "ada", as_of=hour(-1.5)).kind == "a"


def test_a_keyspace_reads_a_table_under_its_new_name_and_ttl(on_file, clock):
    on_file.put(old, borrower("ada", 1, -2))
    on_file.rename(old, "people")
    with cn.Keyspace(on_file.location, clock=clock) as keyspace:
        assert keyspace.get_column_family("table:people").get_row("ada")
        on_file.apply(declared("people", {"ttl": timedelta(hours=1)}))
        assert not keyspace.get_column_family("table:people").has_row("ada")


@pytest.mark.parametrize("kind", [str, int])
@pytest.mark.parametrize("searched_blocks", [0, 16])
@writes
def test_a_late_row_reads_its_keys_history_only_if_it_may_be_there(
    memory, monkeypatch, write, kind, searched_blocks
):
    before, after = declared(key=kind), declared(key=kind, **AGE)
    rows = [borrower(kind(key), 1, at, age=30) for key in (9, 10) for at in (-9, -key / 2, 0)]
    write(memory, after, rows)
    monkeypatch.setattr(stored, "MAX_SEARCHED_BLOCKS", searched_blocks)
    assert memory.put_many(after, rows).unchanged == len(rows)
    assert memory.put(before, borrower(kind(9), 2, -9)).late == 1
    assert memory.history(after).select("income", "age").row(-1) == (2, 30)
    if searched_blocks:
        monkeypatch.delattr(History, "read")
    assert memory.put(before, borrower(kind(9), 1, -5)).late == 1
    assert memory.put(after, borrower(kind(10), 1, -4.5)).late == 1
