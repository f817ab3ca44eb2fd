"""Aggregates as a store builds, keeps and serves them."""

import subprocess
import sys
from datetime import date, datetime, timedelta

import pytest
from pydantic import Field, create_model

import colonnade as cn
from colonnade.contracts import COLUMN_TYPES
from colonnade.errors import PersistenceError, UsageError
from colonnade.features.errors import AggregateOverflowError, TableNotFoundError
from colonnade.features.windows.group import Sizes
from colonnade.store.engines.copying import copy_store
from colonnade.store.restoring import repairing, restore
from tests.features.tables import hour


class Payment(cn.Contract):
    id: str
    card: str | None
    at: datetime
    amount: float
    shop: str = "corner"


class Attempt(cn.Contract):
    id: str
    card: str | None
    at: datetime


def payments_with(contract=Payment, **options):
    return cn.Table("payments", contract, key="id", event_time="at", **options)


def activity_of(table):
    features = {
        "count": cn.Count(),
        "spent_3h": cn.Sum("amount", within="3h"),
        "online": cn.Max("amount", where={"shop": "web"}),
        "shops": cn.Distinct("shop"),
    }
    return cn.Aggregate("activity", table, by="card", features=features)


payments = payments_with()
activity = activity_of(payments)
fraud = cn.FeatureSet("fraud", request=Attempt, at="at", tables=[activity, payments.select("shop")])


def payment(id, at_hour, amount=1.0, card="ada", **others):
    return {"id": str(id), "card": card, "at": hour(at_hour), "amount": amount, **others}


def hourly(count, **others):
    return [payment(f"{others.get('card', 'p')}{n}", -n, **others) for n in range(1, count + 1)]


def served(store, card="ada", aggregate=activity):
    return tuple(store.get(aggregate, card).model_dump().values())[1:]


@pytest.fixture(autouse=True)
def small_nodes(monkeypatch):
    monkeypatch.setattr("colonnade.features.windows.group.SIZES", Sizes(2, 3, 3))
    monkeypatch.setattr("colonnade.features.windows.group.NODES_PER_WRITE", 3)
    monkeypatch.setattr("colonnade.features.windows.keeping.MAX_WAITING_EVENTS", 7)
    monkeypatch.setattr("colonnade.features.windows.bulk.MAX_HELD_BYTES", 1000)


def test_every_kind_of_write_keeps_an_aggregate_current(store, clock):
    store.ingest(payments, hourly(40))
    assert served(store) == (40, 3.0, None, 1)
    store.put(payments, payment("late", -2.5, 5.0, shop="web"))
    assert served(store) == (41, 8.0, 5.0, 2)
    store.update(payments, "p3", {"amount": 0.5, "at": hour(-3)})
    assert served(store) == (41, 7.5, 5.0, 2)
    store.ingest(payments, [payment("p1", -1, card="bob"), payment("p2", -2), payment("p9", -9, card=None)])
    store.put(payments, payment("p2", -30, 99.0))
    assert (served(store), served(store, "bob")) == ((39, 6.5, 5.0, 2), (1, 1.0, None, 1))
    store.delete(payments, "late")
    store.erase(payments, "p2")
    store.compact()
    assert served(store) == (37, 0.5, None, 1)
    assert store.verify().aggregates == 1


def test_every_read_takes_an_aggregate(store):
    store.ingest(payments, hourly(10))
    assert [(row.card, row.count) for row in store.get_many(activity, ["zed", "ada"])] == [
        ("zed", 0),
        ("ada", 10),
    ]
    (answer,), (receipt,) = store.read(activity, ["ada"])
    assert (answer.status, answer.row.count) == ("found", 10)
    assert f"/payments:{store.tables()[0].commit}@" in receipt
    assert store.get(activity, "ada", as_of=hour(-4)).count == 6
    requests = [{"id": "p4", "card": "ada", "at": hour(-4)}, {"id": "x", "card": None, "at": hour(0)}]
    known, unknown = store.lookup_many(fraud, requests)
    assert (known.row.count, known.row.spent_3h, known.row.shop) == (6, 3.0, "corner")
    assert (unknown.row.count, unknown.answers["activity"].status) == (None, "missing")


def test_a_writer_that_opened_the_store_before_the_build_keeps_every_version(store_arguments, clock):
    other = cn.Aggregate("activity", payments, by="card", features={"count": cn.Count(within="1h")})
    with (
        cn.FeatureStore(**store_arguments, clock=clock) as writer,
        cn.FeatureStore(**store_arguments, clock=clock) as reader,
    ):
        for row in hourly(3):
            writer.put(payments, row)
        assert reader.apply(fraud, payments, other).built == ("activity", "activity")
        writer.put(payments, payment("new", -0.5))
        assert (reader.get(activity, "ada").count, reader.get(other, "ada").count) == (4, 2)
        assert str(writer.apply(activity)).startswith("activity: already built\n")
        assert [list(each.features) for each in writer.tables()[0].aggregates][1] == ["count"]


def test_an_aggregate_that_is_applied_before_the_first_write_is_kept_from_it(store):
    assert store.apply(activity).awaiting == store.apply(activity).awaiting == ("activity",)
    with pytest.raises(TableNotFoundError):
        store.get(activity, "ada")
    store.ingest(payments, hourly(5))
    assert store.apply(activity).unchanged == ("activity",)
    assert served(store) == (5, 3.0, None, 1)


def test_a_row_stops_counting_when_it_expires_and_retention_removes_it(on_file, clock):
    table = payments_with(ttl=timedelta(hours=5), retention=timedelta(hours=1))
    aggregate = activity_of(table)
    features = cn.FeatureSet("f", request=Attempt, at="at", tables=[aggregate])
    on_file.ingest(table, hourly(9, shop="a-secret-shop"))
    assert on_file.get(aggregate, "ada").count == 4
    assert on_file.lookup(features, {"id": "x", "card": "ada", "at": hour(-2)}).row.count == 2
    clock.advance(hours=7)
    on_file.compact()
    on_file.verify()
    assert b"a-secret-shop" not in on_disk(on_file)


def test_a_date_counts_from_the_end_of_its_day_in_the_contracts_zone(memory, clock):
    class Sale(cn.Contract, timezone="America/New_York"):
        id: int
        shop: int
        open: bool
        day: date

    sales = cn.Table("sales", Sale, key="id", event_time="day", ttl=timedelta(days=3))
    features = {"day": cn.Count(within="1d"), "all": cn.Count(), "idle": cn.SinceLast()}
    totals = cn.Aggregate("totals", sales, by=("shop", "open"), features=features)
    memory.ingest(sales, [{"id": n, "shop": 7, "open": True, "day": date(2023, 12, n)} for n in (29, 30, 31)])
    clock.advance(hours=4)
    assert tuple(memory.get(totals, (7, True)).model_dump().values()) == (7, True, 1, 2, 82800.000001)
    clock.advance(hours=1)
    assert tuple(memory.get(totals, (7, True)).model_dump().values()) == (7, True, 1, 2, 1e-6)


def on_disk(store):
    return b"".join(path.read_bytes() for path in store.location.parent.iterdir())


def test_an_erased_key_leaves_no_trace_in_a_tree(on_file):
    on_file.apply(activity)
    on_file.ingest(payments, [*hourly(30), payment("a-secret-id", -99, shop="a-secret-shop")])
    on_file.erase(payments, "a-secret-id")
    assert b"a-secret" not in on_disk(on_file)
    assert served(on_file) == (30, 3.0, None, 1)


@pytest.mark.parametrize("is_built", [False, True])
def test_erasing_a_group_erases_every_key_that_was_ever_in_it(on_file, tiny, is_built):
    on_file.ingest(payments, [*hourly(40, card="a-secret"), *hourly(20, card="bob")])
    if is_built:
        on_file.apply(activity)
    on_file.put(payments, payment("a-secret1", -1, card="bob"))
    on_file.delete(payments, "a-secret2")
    assert on_file.erase(activity, "a-secret").changes == 42
    assert b"a-secret" not in on_disk(on_file)
    assert (on_file.get(activity, "bob").count, on_file.verify().keys) == (20, 20)
    assert on_file.erase(activity, "nobody").changes == 0


def test_an_erased_group_leaves_the_online_copy_too(store):
    store.ingest(payments, [*hourly(30), payment("kept", -1, card="bob")])
    store.erase(activity, "nobody")
    store.erase(activity, "ada")
    assert [row and row.id for row in store.get_many(payments, ["p1", "p30", "kept"])] == [None, None, "kept"]
    store.verify()


def test_a_backup_a_copy_a_restore_and_a_repair_carry_an_aggregate(store, tmp_path, clock):
    store.apply(activity)
    store.ingest(payments, hourly(20))
    store.backup(tmp_path / "backup.db")
    copy_store(store.location, tmp_path / "copy.db")
    restore(tmp_path / "backup.db", tmp_path / "restored.db")
    with repairing(tmp_path / "copy.db"):
        pass
    for name in ("backup.db", "copy.db", "restored.db"):
        with cn.FeatureStore(tmp_path / name, clock=clock) as twin:
            twin.put(payments, payment("new", -1))
            assert twin.verify().aggregates == 1
            assert served(twin) == (21, 4.0, None, 1)


@pytest.mark.parametrize(
    ("family", "key", "takes_from", "problem"),
    [
        ("groups", "ada", None, "differ from the table's rows"),
        ("groups", "bob", "cy", "differ from the table's rows"),
        ("nodes", "ada/1", None, "lost some events"),
        ("nodes", "ada/1", "ada/2", "summary of group 'ada'"),
        ("nodes", "ada/99", "ada/2", "in no group"),
        ("nodes", "ada/1", "ada/9", "cannot be read"),
    ],
)
def test_verify_finds_an_aggregate_that_is_out_of_step(memory, family, key, takes_from, problem):
    memory.ingest(payments, [*hourly(20), *hourly(1, card="bob"), *hourly(1, card="cy")])
    memory.apply(activity)
    (number,) = (number for name, number in memory.engine.families().items() if f":{family}/" in name)
    memory.engine.write(number, [(key, takes_from and memory.engine.read(number, takes_from))])
    with pytest.raises(PersistenceError, match=problem):
        memory.verify()


def test_a_sum_that_no_float_holds_fails_its_reads_and_never_a_write(memory):
    class Looser(Payment):
        amount: float = Field(allow_inf_nan=True)

    memory.apply(activity)
    memory.ingest(payments, [payment(n, -1 - n / 100, 1.5e308) for n in range(9)])
    with pytest.raises(AggregateOverflowError, match="spent_3h"):
        served(memory)
    memory.ingest(payments, [payment(f"-{n}", -2 - n / 100, -1.5e308) for n in range(8)])
    assert served(memory)[1] == 1.5e308
    memory.ingest(payments_with(Looser), [payment(f"inf{n}", -1, float("inf")) for n in range(4)])
    with pytest.raises(AggregateOverflowError, match="spent_3h"):
        served(memory)
    memory.verify()


def test_an_aggregate_may_read_a_field_that_no_writer_has_yet(memory):
    class Tipped(Payment):
        tip: float | None = None

    tipped = payments_with(Tipped)
    tips = cn.Aggregate("tips", tipped, by="card", features={"sum": cn.Sum("tip"), "most": cn.Max("tip")})
    memory.ingest(payments, hourly(9))
    assert served(memory, aggregate=tips) == (0.0, None)
    memory.ingest(payments, hourly(20))
    memory.ingest(tipped, hourly(4, tip=0.5))
    assert served(memory, aggregate=tips) == (2.0, 0.5)
    memory.verify()


def test_an_aggregate_goes_when_its_new_field_comes_with_another_type(on_file):
    class Tipped(Payment):
        tip: float | None = None

    class Advised(Payment):
        tip: str | None = None

    tips, advice = (
        cn.Aggregate("tips", payments_with(contract), by="card", features={"most": cn.Max("tip")})
        for contract in (Tipped, Advised)
    )
    on_file.put(payments, payment("a-secret", -1))
    on_file.prepare(tips, advice)
    on_file.put(advice.table, payment("new", -1, tip="be early"))
    on_file.erase(payments, "a-secret")
    assert (served(on_file, aggregate=advice), on_file.verify().aggregates) == (("be early",), 1)
    assert b"a-secret" not in on_disk(on_file)


def test_erasing_a_group_takes_the_mark_of_a_delete_whose_key_names_it(on_file):
    table = cn.Table("payments", Payment, key=("shop", "id"), event_time="at")
    on_file.put(table, payment("kept", -1))
    on_file.delete(table, ("a-secret", "never put"))
    on_file.erase(cn.Aggregate("shops", table, by="shop", features={"count": cn.Count()}), "a-secret")
    assert b"a-secret" not in on_disk(on_file)


def test_every_type_of_value_is_served_alike_from_a_put_an_ingest_and_a_build(clock):
    fields = {f"{kind}_": (column.python | None, None) for kind, column in COLUMN_TYPES.items()}
    table = payments_with(create_model("Typed", __base__=Payment, **fields))
    examples = {f"{kind}_": column.example for kind, column in COLUMN_TYPES.items()}
    features = {f"last_{name}": cn.Last(name, where={name: value}) for name, value in examples.items()}
    features |= {f"distinct_{name}": cn.Distinct(name) for name in examples}
    by = ("date_", "datetime_", "uuid_", "bool_")
    aggregate = cn.Aggregate("typed", table, by=by, features=features, time="date_")
    key = {name: examples[name] for name in by}
    with cn.FeatureStore(clock=clock) as store:
        store.ingest(table, hourly(12, **examples))
        store.apply(aggregate)
        store.ingest(table, hourly(30, amount=2.0, **examples))
        store.put_many(table, hourly(20, amount=3.0, **examples))
        found = store.get(aggregate, key).model_dump().values()
        assert list(found) == [*key.values(), *examples.values(), *[1] * len(examples)]
        store.verify()


def test_a_group_may_have_a_longer_key_than_a_row(store):
    cards = ["é" * 5000 + end for end in "ab"]
    store.apply(activity)
    store.put_many(payments, [payment(n, -1, card=cards[n > 0]) for n in range(9)])
    assert (
        [row.count for row in store.get_many(activity, cards)]
        == [1, store.get(activity, cards[1]).count]
        == [1, 8]
    )
    store.verify()


def test_get_of_a_feature_set_points_to_lookup(memory):
    with pytest.raises(UsageError, match="is a feature set, which needs a request; read it with lookup"):
        memory.get(cn.FeatureSet("fraud", request=Payment, tables=[activity]), "ada")


def test_a_view_is_refused_where_a_declaration_is_needed(memory):
    with pytest.raises(UsageError, match="not a Table or an Aggregate"):
        memory.get(activity.select("count"), "ada")


@pytest.mark.service
def test_a_role_that_cannot_write_is_told_to_apply(postgres, clock):
    location = f"{postgres.url}?keyspace=read_only_aggregate"
    read_only = f"{location}&options=-cdefault_transaction_read_only%3Don"
    with cn.FeatureStore(location, clock=clock) as owner, cn.FeatureStore(read_only, clock=clock) as reader:
        owner.ingest(payments, hourly(9))
        with pytest.raises(PersistenceError, match=r'(?s)aggregate "activity" is not built.*store\.apply'):
            served(reader)
        owner.apply(activity)
        assert reader.apply(activity).unchanged == ("activity",)
        assert served(reader) == (9, 3.0, None, 1)


def test_building_writing_and_reading_an_aggregate_load_no_polars():
    program = """
import sys, datetime, colonnade as cn
class Click(cn.Contract):
    id: int
    page: str
    at: datetime.datetime
clicks = cn.Table("clicks", Click, key="id", event_time="at")
pages = cn.Aggregate("pages", clicks, by="page", features={"clicks": cn.Count()})
with cn.FeatureStore() as store:
    for n in range(100):
        store.put(clicks, {"id": n, "page": "home", "at": "2024-01-01T00:00:00Z"})
        assert store.get(pages, "home").clicks == n + 1
assert not {"polars", "numpy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_batch_that_asks_again_and_again_of_a_few_groups_gets_each_its_own_windows(store, monkeypatch):
    monkeypatch.setattr("colonnade.features.read.readers.MAX_OPENED_GROUPS", 2)
    shops = {f"shops_{hours}": cn.Distinct("shop", within=f"{hours}h") for hours in (9, 40)}
    visits = cn.Aggregate("visits", payments, by="card", features=shops)
    features = cn.FeatureSet("visiting", request=Attempt, at="at", tables=[visits])
    cycles = {"ada": 50, "bo": 7, "cy": 23}
    for card, cycle in cycles.items():
        store.ingest(payments, [payment(f"{card}{n}", -n, card=card, shop=str(n % cycle)) for n in range(60)])
    asked = [(card, back) for back in range(60) for card in ("ada", "bo", "ada", "cy")]
    found = store.lookup_many(
        features, [{"id": "a", "card": card, "at": hour(-back)} for card, back in asked]
    )
    assert [(each.row.shops_9, each.row.shops_40) for each in found] == [
        tuple(min(hours, 59 - back, cycles[card]) for hours in (9, 40)) for card, back in asked
    ]
