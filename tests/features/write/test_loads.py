"""Tables with no event time, snapshots, and loads that add nothing."""

import math
import random
from datetime import date, datetime, timedelta
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import Field

from colonnade import Aggregate, Contract, ContractError, Count, FeatureStore, Sum, Table
from colonnade.errors import UsageError
from colonnade.features import SnapshotError
from colonnade.testing import FakeClock
from tests.features.tables import borrower, borrowers, hour, incomes


class Shop(Contract):
    shop: int
    size: int = Field(ge=0)
    town: str = "Ely"
    opened: date = date(2020, 1, 1)


shops = Table("shops", Shop, key="shop")
towns = Aggregate("towns", shops, by="town", time="opened", features={"shops": Count(), "size": Sum("size")})
KEYS = range(4)


def rows(sizes):
    return [{"shop": shop, "size": size} for shop, size in sizes.items()]


def served(store, keys=KEYS, table=shops):
    return {row.shop: row.size for row in store.get_many(table, keys) if row}


def joined(store, at, keys=KEYS, **options):
    found = store.join(pl.DataFrame({"shop": keys}), shops, at=at, **options)
    return dict(found.drop_nulls().select("shop", "size").rows())


some_sizes = st.dictionaries(st.sampled_from(KEYS), st.integers(0, 1))
steps = st.tuples(
    st.sampled_from(["snapshot", "dated snapshot", "ingest", "put", "delete"]),
    some_sizes,
    st.sampled_from([0, 0, 1]),
)


@settings(max_examples=settings().max_examples // 2)
@given(st.lists(steps, max_size=8))
def test_a_table_with_no_event_time_is_a_dict_whose_history_holds_only_its_changes(steps):
    clock, held, changes, past = FakeClock(), {0: 0}, 1, {}
    with FeatureStore(clock=clock) as store:
        store.ingest(shops, rows(held))
        store.apply(towns)
        for call, sizes, hours in steps:
            clock.advance(hours=hours)
            new = sum(held.get(shop) != size for shop, size in sizes.items())
            if call == "delete":
                store.delete(shops, len(sizes))
                held.pop(len(sizes), None)
                changes += 1
            elif call == "put":
                report = store.put_many(shops, rows(sizes))
                assert (report.rows, report.unchanged, report.late) == (new, len(sizes) - new, 0)
                held, changes = held | sizes, changes + new
            else:
                is_all, as_of = "snapshot" in call, clock.now() if "dated" in call else None
                options = {"snapshot": True, "max_deleted": 1} if is_all else {}
                report = store.ingest(shops, rows(sizes), as_of=as_of, **options)
                gone = len(held.keys() - sizes.keys()) if is_all else 0
                assert (report.written, report.deleted, report.late) == (new, gone, 0)
                assert (report.commit is None) == (not new + gone)
                held, changes = dict(sizes) if is_all else held | sizes, changes + new + gone
            assert served(store) == held
            town = store.get(towns, "Ely")
            assert (town.shops, town.size) == (len(held), sum(held.values()))
            past[clock.now() + timedelta(minutes=1)] = dict(held)
        assert store.verify().changes == changes
        for at, then in past.items():
            assert joined(store, at) == joined(store, at, hindsight=True) == then


places = st.tuples(st.sampled_from("ab"), st.integers(-3, -1))
batches = st.lists(st.tuples(places, st.integers(0, 1)), min_size=1, max_size=5)


@given(st.lists(st.tuples(st.sampled_from(["ingest", "put_many", "delete"]), batches), max_size=7))
def test_a_row_adds_nothing_exactly_when_it_equals_the_winner_at_its_key_and_time(steps):
    winners, changes = {("a", -4): 0}, 1
    with FeatureStore(clock=FakeClock()) as store:
        store.put(borrowers, borrower("a", 0, -4))
        for call, batch in steps:
            if call == "delete":
                name, at = batch[0][0]
                store.delete(borrowers, name, event_time=hour(at))
                winners[name, at], changes = None, changes + 1
                continue
            report = getattr(store, call)(borrowers, [borrower(name, n, at) for (name, at), n in batch])
            lasts = dict(batch)
            same = sum(winners.get(place) == lasts[place] for place, _ in batch)
            assert (report.unchanged, report.commit is None) == (same, same == len(batch))
            winners |= {place: n for place, n in lasts.items() if winners.get(place, 0) is not None}
            changes += len(batch) - same
        assert store.verify().changes == changes
        asked = [(name, at + 0.5) for name, at in winners]
        assert incomes(store, borrowers, *asked) == list(winners.values())


def test_snapshots_larger_than_memory_write_only_what_changed(store, clock, tiny, tmp_path):
    chance, held, changes, past = random.Random(0), {}, 0, {}
    keys = range(300)
    for _ in range(5):
        sizes = {shop: held.get(shop, 0) + (chance.random() < 0.1) for shop in chance.sample(keys, 250)}
        bad = dict.fromkeys(chance.sample(sorted(sizes), 20), -1)
        frames = pl.DataFrame(rows(sizes | bad)).iter_slices(60)
        store.ingest(shops, frames, snapshot=True, rejects=tmp_path / "bad.csv")
        now = {
            shop: size for shop in sizes if (size := (held if shop in bad else sizes).get(shop)) is not None
        }
        changes += sum(held.get(shop) != now.get(shop) for shop in keys)
        held = past[clock.now()] = now
        assert served(store, keys) == held
        clock.advance(days=1)
    assert store.verify().changes == changes
    assert {at: joined(store, at, keys) for at in past} == past


def test_a_reload_larger_than_memory_adds_nothing(memory, tiny):
    frame = pl.DataFrame([borrower(f"n{n % 90}", n, -1 - n % 7) for n in range(700)])
    memory.ingest(borrowers, frame.iter_slices(50))
    again = memory.ingest(borrowers, frame.iter_slices(70))
    assert (again.commit, again.written, again.unchanged) == (None, 0, 700)
    assert memory.verify().changes == 700


@pytest.mark.parametrize("call", ["ingest", "put_many"])
def test_a_revision_that_was_available_earlier_is_not_taken_for_a_repeat(memory, call):
    class Figure(Contract):
        name: str
        updated_at: datetime
        known: datetime
        income: int

    table = Table("figures", Figure, key="name", event_time="updated_at", available_at="known")
    first, revised = borrower("ada", 1, -9, known=hour(-8)), borrower("ada", 2, -9, known=hour(-4))
    write = getattr(memory, call)
    write(table, [revised])
    assert write(table, [first, revised]).unchanged == 0
    assert write(table, [first, revised]).unchanged == 2
    assert incomes(memory, table, ("ada", -6), ("ada", -2)) == [1, 2]


@pytest.mark.parametrize("call", ["ingest", "put_many"])
def test_nulls_infinities_and_lists_equal_themselves(memory, call):
    class Odd(Contract):
        name: str
        ratio: float = Field(allow_inf_nan=True)
        tags: list[str | None] | None

    table = Table("odd", Odd, key="name")
    records = [{"name": "a", "ratio": math.inf, "tags": None}, {"name": "b", "ratio": 1, "tags": ["x", None]}]
    memory.ingest(table, records)
    assert getattr(memory, call)(table, records).unchanged == 2


@pytest.mark.parametrize("sizes", [{}, {0: 1}])
def test_a_snapshot_that_would_delete_over_half_is_refused_whole(store, sizes):
    store.ingest(shops, rows(dict.fromkeys(KEYS, 0)), snapshot=True)
    share = 1 - len(sizes) / 4
    with pytest.raises(SnapshotError, match=f"of its 4 keys.*max_deleted={share:g}"):
        store.ingest(shops, rows(sizes), snapshot=True)
    assert (served(store), store.verify().changes) == (dict.fromkeys(KEYS, 0), 4)
    assert store.ingest(shops, rows(sizes), snapshot=True, max_deleted=share).deleted == 4 - len(sizes)
    assert served(store) == sizes


def test_an_empty_snapshot_creates_no_table(memory):
    assert memory.ingest(shops, [], snapshot=True).commit is None
    assert memory.tables() == []


@pytest.mark.parametrize("form", ["records", "csv", "jsonl"])
def test_a_rejected_rows_key_is_kept_however_it_is_spelled(memory, tmp_path, form):
    table = Table("shops", Shop, key=("shop", "town"))
    memory.ingest(table, rows(dict.fromkeys(KEYS, 0)))
    data = [
        {"shop": shop, "size": size, "town": "Ely"}
        for shop, size in [(0, 1), ("1", "big"), (2, -1), ("x", 1)]
    ]
    if form != "records":
        frame, data = (
            pl.DataFrame([{k: str(v) for k, v in row.items()} for row in data]),
            tmp_path / f"shops.{form}",
        )
        (frame.write_csv if form == "csv" else frame.write_ndjson)(data)
    report = memory.ingest(table, data, snapshot=True, rejects=tmp_path / "bad.csv")
    assert (report.written, report.rejected, report.deleted, report.duplicated) == (1, 3, 1, 0)
    assert served(memory, [(shop, "Ely") for shop in KEYS], table) == {0: 1, 1: 0, 2: 0}


@pytest.mark.parametrize("bad", [{"shop": 0, "size": -1}, {"size": 1}, "no record"])
def test_a_rejected_row_keeps_a_key_that_has_a_default_and_no_other(memory, tmp_path, bad):
    table = Table("shops", Shop, key=("shop", "town"))
    memory.ingest(table, rows({0: 0, 1: 0}))
    report = memory.ingest(table, [*rows({1: 0}), bad], snapshot=True, rejects=tmp_path / "bad.csv")
    assert report.deleted == ("shop" not in bad)


def test_a_snapshot_deletes_no_key_that_may_be_in_a_broken_line(memory, tmp_path):
    memory.ingest(shops, rows(dict.fromkeys(KEYS, 0)))
    (file := tmp_path / "shops.csv").write_text("shop,size\n0,0\n1,0\n2,0\n3,1,000\n")
    with pytest.raises(SnapshotError, match="1 line that could not be read"):
        memory.ingest(shops, file, snapshot=True, rejects=tmp_path / "bad.csv")
    assert len(served(memory)) == 4


def test_a_join_from_before_the_table_names_as_of_and_that_advice_works(memory, tmp_path):
    memory.ingest(shops, rows({0: 5}), snapshot=True)
    labels = pl.DataFrame({"shop": 0, "at": ["2023-06-01", "2024-01-01"]})
    with pytest.raises(ContractError, match=r'(?s)before all of table "shops".*as_of='):
        memory.join(labels, shops, at="at")
    assert memory.join(labels, shops, at="at", rejects=tmp_path / "early.csv")["size"].to_list() == [5]
    memory.ingest(shops, rows({0: 5}), as_of="2023-06-01")
    assert memory.join(labels, shops, at="at")["size"].to_list() == [5, 5]


def test_a_load_cannot_slip_between_two_others(memory):
    for month in (1, 3):
        memory.ingest(shops, rows({0: 1}), as_of=date(2023, month, 1))
    for options in ({}, {"snapshot": True}):
        with pytest.raises(UsageError, match="loaded as of 2023-03-01"):
            memory.ingest(shops, rows({0: 2}), as_of="2023-02-01", **options)
    assert memory.ingest(shops, rows({0: 1}), as_of="2023-01-01").unchanged == 1
    assert served(memory) == {0: 1}


def test_a_put_after_a_snapshots_time_outlives_that_snapshot(memory):
    memory.ingest(shops, rows({0: 1, 1: 1, 2: 1}), as_of="2023-01-01")
    memory.put_many(shops, rows({0: 9, 1: 9}))
    memory.ingest(shops, rows({0: 2, 2: 1}), as_of="2023-02-01", snapshot=True)
    assert served(memory) == {0: 9, 1: 9, 2: 1}
    assert joined(memory, date(2023, 2, 1)) == {0: 2, 2: 1}


@pytest.mark.parametrize("call", ["ingest", "put_many"])
def test_the_last_write_wins_though_the_clock_steps_back(memory, clock, call):
    memory.put(shops, {"shop": 0, "size": 1})
    clock.advance(minutes=-2)
    getattr(memory, call)(shops, rows({0: 2}))
    assert served(memory) == {0: 2}


@pytest.mark.parametrize("call", ["ingest", "put_many"])
def test_with_a_ttl_an_equal_row_renews_its_key(memory, clock, call):
    table = Table("shops", Shop, key="shop", ttl="2d")
    for _ in range(3):
        assert getattr(memory, call)(table, rows({0: 1})).unchanged == 0
        assert getattr(memory, call)(table, rows({0: 1})).unchanged == 1
        clock.advance(days=1)
    assert served(memory, table=table) == {0: 1}
    clock.advance(days=1)
    assert served(memory, table=table) == {}


def test_every_read_works_with_no_event_time(store, clock):
    store.ingest(shops, rows({0: 1}), as_of="2023-01-01")
    clock.advance(hours=1)
    store.update(shops, 0, {"size": 2})
    clock.advance(hours=1)
    store.delete(shops, 0)
    assert [store.get(shops, 0, as_of=at).size for at in ("2023-01-01", hour(1))] == [1, 2]
    assert "delete of 2024-01-01T02:00:00Z, commit 3, won" in str(store.explain(shops, 0))
    assert store.history(shops)["_as_of"].to_list()[1:] == [hour(1), hour(2)]
    labels = pl.DataFrame({"town": "Ely", "at": [hour(-1), hour(1), hour(2)]})
    assert store.join(labels, towns, at="at")["size"].to_list() == [1, 2, 0]


def test_a_load_that_adds_nothing_still_records_a_new_field(memory, clock):
    class Wider(Shop):
        staff: int | None = None

    wider = Table("shops", Wider, key="shop")
    memory.ingest(shops, rows({0: 1}))
    clock.advance(hours=1)
    report = memory.ingest(wider, rows({0: 1}))
    assert (report.written, report.commit) == (0, 2)
    assert memory.get(wider, 0, as_of=hour(1)).staff is None


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (borrowers, {"as_of": "2023-01-01"}, 'dated by "updated_at"'),
        (borrowers, {"snapshot": True}, "snapshot is for a table with no event time"),
        (Table("shops", Shop, key="shop", ttl="1d"), {"snapshot": True}, "has a ttl"),
        (shops, {"max_deleted": 0.9}, "give it with snapshot"),
        (shops, {"snapshot": True, "max_deleted": 10}, "from 0 to 1"),
        (shops, {"as_of": "soon"}, "as_of: 'soon' is not a time"),
    ],
)
def test_an_option_that_cannot_apply_is_refused(memory, table, options, message):
    with pytest.raises(UsageError, match=message):
        memory.ingest(table, [], **options)


def test_a_declaration_that_needs_an_event_time_says_so():
    with pytest.raises(UsageError, match="no event time; give time="):
        Aggregate("towns", shops, by="town", features={"shops": Count()})
    with pytest.raises(UsageError, match="a ttl and no event time"):
        Aggregate("towns", Table("shops", Shop, key="shop", ttl="1d"), by="town", time="opened", features={})
    with pytest.raises(UsageError, match="available_at needs an event_time"):
        Table("shops", Shop, key="shop", available_at="opened")


def test_erasing_many_keys_or_groups_is_one_commit_that_leaves_no_byte(on_file, tiny):
    records = [{"shop": shop, "size": 0, "town": f"TOWN{shop % 5}"} for shop in range(200)]
    on_file.ingest(shops, records)
    on_file.apply(towns)
    assert on_file.erase_many(shops, []).commit is None
    erased = on_file.erase_many(shops, (shop for shop in [*range(0, 200, 5), "5", 999]))
    assert (erased.commit, erased.changes) == (2, 40)
    assert on_file.erase_many(towns, ["TOWN1", "TOWN2"]).changes == 80
    assert served(on_file, range(200)).keys() == {shop for shop in range(200) if shop % 5 > 2}
    assert on_file.verify().changes == 80
    on_disk = b"".join(path.read_bytes() for path in on_file.location.parent.iterdir())
    assert [b"TOWN%d" % town in on_disk for town in range(5)] == [False, False, False, True, True]


def test_a_list_of_bare_keys_is_a_snapshot_too(memory):
    class Ban(Contract):
        name: str

    bans = Table("bans", Ban, key="name")
    memory.ingest(bans, pl.DataFrame({"name": ["a", "b"]}), snapshot=True)
    report = memory.ingest(bans, pl.DataFrame({"name": ["b", "c"]}), snapshot=True)
    assert (report.written, report.unchanged, report.deleted) == (1, 1, 1)
    assert [bool(row) for row in memory.get_many(bans, ["a", "b", "c"])] == [False, True, True]


@pytest.mark.parametrize("call", ["ingest", "put_many"])
def test_nested_values_are_compared_whole_and_deleted_whole(memory, call):
    class Address(Contract):
        town: str | None

    class Site(Contract):
        name: str
        address: Address | None
        hours: dict[str, int]
        rent: Decimal = Field(decimal_places=2)

    table = Table("sites", Site, key="name")
    addresses = {"a": None, "b": {"town": None}, "c": {"town": "Ely"}}
    sites = [
        {"name": name, "address": at, "hours": {"mon": 8}, "rent": "1.5"} for name, at in addresses.items()
    ]
    memory.ingest(table, sites)
    write = getattr(memory, call)
    assert write(table, sites).unchanged == 3
    changed = [sites[0] | {"address": {"town": None}}, sites[1] | {"address": None}, sites[2] | {"hours": {}}]
    assert write(table, changed).unchanged == 0
    assert memory.ingest(table, changed[1:], snapshot=True).deleted == 1
    assert memory.verify().changes == 7
