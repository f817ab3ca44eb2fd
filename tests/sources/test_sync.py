"""`store.sync` from a query, from files and from a Delta table."""

import os
import shutil
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

import colonnade as cn
from colonnade.contracts.files import ReadError, write
from colonnade.errors import SourceError, UsageError
from colonnade.testing import FakeClock
from tests.servers import HOST, cloud_settings, free_ports
from tests.sources.declared import (
    Payment,
    Shop,
    ids_in,
    payment,
    payments,
    payments_from,
    shops_from,
    spending,
)

SHOPS = [
    "create table shops (shop text, country text)",
    "insert into shops values ('a', 'NO'), ('b', 'PE'), ('c', 'JP')",
]


def by_cursor(database, **options):
    return payments_from(cn.Sql("select * from payments", url=database.url, **{"cursor": "at", **options}))


def countries(store, shops):
    return [row and row.country for row in store.get_many(shops, ["a", "b", "c"])]


def test_a_cursor_reads_only_new_rows_and_misses_no_tie_or_late_row(store, database):
    database.create_payments()
    table = by_cursor(database)
    assert str(store.sync(table)) == "payments: nothing new"
    database.insert([payment(1), payment(50), payment(100)])
    assert store.sync(table).written == 3
    # Row 1 has changed without moving its cursor, which shows whether it is read.
    database.run("update payments set amount = 7 where id = 1")
    database.insert([payment(2, minutes=100), payment(3, minutes=90), payment(101)])
    assert store.sync(table).written == 3
    assert str(store.sync(table)) == "payments: nothing new"
    assert ids_in(store) == [1, 2, 3, 50, 100, 101]
    assert store.get(spending, "ada").spent == 257
    assert store.sync(table, full=True).written == 1
    assert store.get(payments, 1).amount == 7


@pytest.mark.service
def test_a_transaction_that_commits_after_a_later_one_is_not_missed(store, pg):
    pg.run("create table payments (id int, card text, at timestamptz default now(), amount int)")
    table = by_cursor(pg)
    with closing(pg.connect()) as slow, slow.transaction():
        slow.execute("insert into payments (id, card, amount) values (1, 'ada', 1)")
        pg.run("insert into payments (id, card, amount) values (2, 'ada', 2)")
        store.sync(table)
        assert ids_in(store) == [2]
    store.sync(table)
    assert ids_in(store) == [1, 2]


@pytest.mark.parametrize(
    ("kind", "values", "overlap"),
    [
        ("bigint", ["1", "20", "15", "14"], 5),
        ("decimal(20, 0)", ["1", "20", "20", "19"], 0),
        ("date", ["'2024-01-01'", "'2024-01-20'", "'2024-01-19'", "'2024-01-18'"], None),
        ("timestamp", [f"'2024-01-01 {hour:02}:00:00'" for hour in (1, 20, 18, 17)], "2h"),
    ],
)
def test_a_cursor_of_each_type_reads_exactly_its_overlap(store, database, kind, values, overlap):
    first, last, inside, outside = values
    if database.kind == "sqlite" and kind == "date":
        overlap = "1d"
    if database.kind == "postgres":
        database.run(f"alter database {database.url.rpartition('/')[2]} set timezone = 'America/Los_Angeles'")
    database.run(f'create table shops (shop text, country text, "Changed" {kind})')
    shops = shops_from(cn.Sql("select * from shops", url=database.url, cursor="Changed", overlap=overlap))
    database.run(f"insert into shops values ('a', 'new', {last}), ('a', 'old', {first})")
    store.sync(shops)
    database.run(f"insert into shops values ('b', 'in', {inside}), ('c', 'out', {outside})")
    store.sync(shops)
    assert countries(store, shops) == ["new", "in", None]


def test_a_null_or_future_cursor_hides_no_row(store, database):
    database.run(f"create table shops (shop text, country text, changed {database.time})")
    shops = shops_from(cn.Sql("select * from shops", url=database.url, cursor="changed"))
    database.run(
        "insert into shops values ('a', 'NO', '2999-01-01 00:00:00Z'), ('z', '', '2024-01-01 00:00:00Z')"
    )
    store.sync(shops)
    database.run("insert into shops values ('b', 'PE', '2024-06-01T00:00:00Z'), ('c', 'JP', null)")
    store.sync(shops)
    assert countries(store, shops) == ["NO", "PE", "JP"]


@pytest.mark.service
@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz"])
@pytest.mark.parametrize("placeholder", ["infinity", "-infinity", "0001-01-01"])
def test_a_placeholder_for_a_time_does_not_move_the_cursor(store, pg, kind, placeholder):
    pg.run(f"create table shops (shop text, country text, changed {kind})")
    shops = shops_from(cn.Sql("select * from shops", url=pg.url, cursor="changed"))
    for shop, changed in zip("abc", [placeholder, "2024-01-01", "infinity"], strict=True):
        pg.run(f"insert into shops values ('{shop}', 'NO', '{changed}')")
        assert store.sync(shops).written == 1


def test_an_unsigned_cursor_may_be_less_than_its_overlap(store):
    query = "select 'a' shop, 'NO' country, 3::utinyint changed"
    assert store.sync(shops_from(cn.Sql(query, url="duckdb://", cursor="changed"))).written == 1


def test_sqlite_times_compare_as_times_however_they_are_spelled(store, lite):
    lite.run(
        "create table shops (shop, country, changed)",
        "insert into shops values ('a', 'NO', '2024-01-01T12:00:00Z')",
    )
    shops = shops_from(cn.Sql("select * from shops", url=lite.url, cursor="changed"))
    store.sync(shops)
    lite.run(
        "insert into shops values ('b', 'PE', '2024-01-01 12:01:00'), ('c', 'JP', '2024-01-01T05:00-08:00')"
    )
    store.sync(shops)
    assert countries(store, shops) == ["NO", "PE", "JP"]


def test_any_adbc_driver_can_be_named(store, lite):
    import adbc_driver_sqlite

    lite.create_payments()
    lite.insert([payment(1)])
    driver = str(next(Path(adbc_driver_sqlite.__file__).parent.glob("libadbc_driver_sqlite.*")))
    table = payments_from(
        cn.Sql("select * from payments", url=lite.path.as_uri(), driver=driver, cursor="id")
    )
    store.sync(table)
    lite.insert([payment(2)])
    assert store.sync(table).written == 1


def test_a_bare_query_as_a_source_is_refused_as_what_it_is(store):
    with pytest.raises(cn.ColonnadeError, match="has a str as its source; give it source=Sql"):
        store.sync(payments_from("select * from payments"))


def test_a_tables_name_in_place_of_a_query_is_refused_with_the_query(lite):
    with pytest.raises(cn.ColonnadeError, match=r'give "select \* from main\.payments"'):
        cn.Sql("main.payments", url=lite.url)


def test_an_edited_query_is_read_from_its_start(store, lite):
    lite.create_payments()
    lite.insert([payment(1), payment(100)])
    store.sync(payments_from(cn.Sql("select * from payments where id > 1", url=lite.url, cursor="at")))
    store.sync(by_cursor(lite))
    assert ids_in(store) == [1, 100]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"cursor": "at; --"}, "name one column"),
        ({"cursor": None, "overlap": 5}, "name one with cursor="),
        ({"overlap": "soon"}, 'such as "10m"'),
        ({"overlap": timedelta(-1)}, 'such as "10m"'),
        ({"overlap": 5}, "holds times"),
        ({"cursor": "id", "overlap": "5m"}, "holds numbers"),
        ({"cursor": "updated"}, "updated"),
    ],
)
def test_a_cursor_that_cannot_work_fails_the_first_sync(store, lite, options, problem):
    lite.create_payments()
    lite.insert([payment(1)])
    with pytest.raises(cn.ColonnadeError, match=problem):
        store.sync(by_cursor(lite, **options))


def test_a_query_with_no_cursor_is_a_snapshot_that_never_empties_the_table(store, database):
    database.run(*SHOPS)
    shops = shops_from(cn.Sql("select * from shops", url=database.url))
    store.sync(shops, as_of="2024-01-01")
    database.run("delete from shops where shop = 'b'")
    assert store.sync(shops).deleted == 1
    assert store.get(shops, "b", as_of="2024-06-01", hindsight=True).country == "PE"
    for change in ("delete from shops", "alter table shops rename country to land", "drop table shops"):
        database.run(change)
        with pytest.raises(cn.ColonnadeError):
            store.sync(shops, max_deleted=1)
        assert countries(store, shops) == ["NO", None, "JP"]


@pytest.mark.service
def test_a_query_that_fails_part_way_writes_nothing(store, pg):
    query = (
        "select n::text shop, repeat('x', 1000) || 1 / (40000 - n) country from generate_series(1, 40000) n"
    )
    shops = shops_from(cn.Sql(query, url=pg.url))
    store.put(shops, {"shop": "a", "country": "NO"})
    with pytest.raises(SourceError, match="division by zero"):
        store.sync(shops)
    assert len(store.history(shops)) == 1


def test_a_bad_row_holds_the_position_unless_it_is_set_aside(store, lite):
    lite.create_payments()
    lite.insert([payment(1), payment(100) | {"amount": "much"}])
    table = by_cursor(lite)
    store.put(table, payment(0))
    with pytest.raises(cn.ContractError, match="much"):
        store.sync(table)
    kept = store.tables()[0].sync.error
    assert "amount" in kept
    assert "much" not in kept
    report = store.sync(table, rejects="bad")
    assert (report.written, report.rejected) == (1, 1)
    assert pl.read_ndjson(*report.rejects)["id"].to_list() == [100]
    assert str(store.sync(table, rejects="bad", max_rejected=0.1)) == "payments: nothing new"
    assert str(store.sync(table)) == "payments: nothing new"
    lite.insert([payment(101) | {"amount": "more"}])
    with pytest.raises(cn.ContractError, match="max_rejected"):
        store.sync(table, rejects="bad", max_rejected=0.1)


def test_rows_that_are_only_read_again_do_not_feed_a_table(tmp_path, database):
    database.run(*SHOPS)
    source = cn.Sql("select *, 1 as version from shops", url=database.url, cursor="version")
    shops, clock = cn.Table("shops", Shop, key="shop", ttl="2d", max_lag="1d", source=source), FakeClock()
    with cn.FeatureStore(tmp_path / "colonnade.db", clock=clock) as store:
        store.sync(shops)
        clock.advance(days=3)
        assert store.sync(shops).commit is None
        assert [(info.live, info.stale, info.sync.error) for info in store.tables()] == [(0, True, None)]


@pytest.mark.parametrize(
    "change",
    [
        "update shops set country = case shop when 'a' then 'PE' when 'b' then 'NO' else country end",
        "update shops set shop = 'd' where shop = 'c'",
        "insert into shops values ('d', 'NO')",
    ],
)
def test_any_change_inside_the_overlap_is_new(store, database, change):
    database.run(*SHOPS)
    shops = shops_from(cn.Sql("select *, 1 as version from shops", url=database.url, cursor="version"))
    store.sync(shops)
    database.run(change)
    assert store.sync(shops).written


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("'x'::enum('x', 'y')", "'y'::enum('y', 'x')"),
        ("[1, 2]", "[2, 1]"),
        ("{'a': [1.5]}", "{'a': [2.5]}"),
        ("null::int", "0"),
        ("1.5::decimal(4, 1)", "0.15::decimal(4, 2)"),
        ("interval 1 month", "interval 2 months"),
        ("[interval 1 month, interval 1 day]", "[interval 1 month, interval 2 days]"),
    ],
)
def test_a_change_of_any_type_is_noticed_inside_the_overlap(store, duck, old, new):
    source = cn.Sql("select * from shops", url=duck.url, cursor="changed")
    read = []
    for value in (old, old, new):
        duck.run(f"create or replace table shops as select 'a' shop, 'NO' country, 1 changed, {value} more")
        report = store.sync(shops_from(source), ignore_extra=True)
        read.append(report.written + report.unchanged)
    assert read == [1, 0, 1]


def test_the_overlap_of_a_result_of_several_batches_is_known_again(store, lite, monkeypatch):
    monkeypatch.setattr("colonnade.sources.databases.BATCH_ROWS", 2)
    lite.create_payments()
    lite.insert(map(payment, [1, 2, 50, 51, 52]))
    store.sync(by_cursor(lite))
    assert store.sync(by_cursor(lite)).unchanged == 0


@pytest.mark.parametrize("remove", ["erase", "delete"])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_removed_key_stays_away_until_its_row_changes_at_the_source(store, database, remove, version):
    database.run("create table shops (shop text, country text, version int)")
    database.run("insert into shops values ('a', 'NO', 2), ('c', 'JP', null)")
    shops = shops_from(cn.Sql("select * from shops", url=database.url, cursor="version"))
    store.sync(shops)
    for key in "ac":
        getattr(store, remove)(shops, key)
    database.run(f"insert into shops values ('b', 'PE', {version})")
    store.sync(shops)
    assert countries(store, shops) == [None, "PE", None]
    database.run("update shops set country = 'SE' where shop = 'a'")
    store.sync(shops)
    assert countries(store, shops) == ["SE", "PE", None]


def test_an_erased_key_stays_away_while_the_cursor_has_had_no_value(store, lite):
    lite.run(*SHOPS)
    shops = shops_from(cn.Sql("select *, null as version from shops", url=lite.url, cursor="version"))
    store.sync(shops)
    store.erase(shops, "a")
    store.sync(shops)
    assert countries(store, shops) == [None, "PE", "JP"]


@pytest.mark.parametrize("batch_rows", [1, 100])
def test_a_late_row_does_not_replace_a_later_one_that_was_loaded(store, lite, monkeypatch, batch_rows):
    monkeypatch.setattr("colonnade.sources.databases.BATCH_ROWS", batch_rows)
    lite.run("create table shops (shop, country, version)", "insert into shops values ('a', 'new', 9)")
    shops = shops_from(cn.Sql("select * from shops", url=lite.url, cursor="version"))
    store.sync(shops)
    lite.run("insert into shops values ('a', 'old', 8)")
    store.sync(shops)
    assert store.get(shops, "a").country == "new"


def test_a_row_is_known_whatever_types_its_neighbours_have(store, lite):
    lite.run("create table shops (shop, country, version, size, note)")
    lite.run("insert into shops values ('a', 'NO', 1, 40, null), ('c', 'JP', 1, 7, null)")
    shops = shops_from(cn.Sql("select * from shops", url=lite.url, cursor="version"))
    store.sync(shops, ignore_extra=True)
    lite.run("insert into shops values ('b', 'PE', 2, 12.5, 'new')")
    report = store.sync(shops, ignore_extra=True)
    assert (report.written, report.unchanged) == (1, 0)


def test_an_overlap_too_large_to_know_by_row_is_still_known_as_a_whole(store, lite, monkeypatch):
    monkeypatch.setattr("colonnade.sources.overlap.MAX_KNOWN_ROWS", 2)
    lite.create_payments()
    lite.insert(map(payment, range(5)))
    store.sync(by_cursor(lite))
    assert store.sync(by_cursor(lite)).unchanged == 0
    lite.insert([payment(5)])
    report = store.sync(by_cursor(lite))
    assert (report.written, report.unchanged) == (1, 3)


def test_a_cursor_of_text_that_cannot_be_compared_fails_the_first_sync(store, database):
    database.run(*SHOPS)
    for value in ["shop"] if database.kind == "sqlite" else ["shop", "'2024-01-01'::text"]:
        source = cn.Sql(f"select *, {value} as changed from shops", url=database.url, cursor="changed")
        with pytest.raises(UsageError, match='the cursor "changed" is'):
            store.sync(shops_from(source))


@pytest.mark.parametrize("kind", ["cursor", "folder"])
def test_a_rule_on_the_whole_does_not_judge_an_increment(store, lite, kind):
    class Ruled(Payment):
        @cn.frame_rule
        def is_complete():
            return pl.len() >= 3

        @cn.frame_rule
        def is_small():
            return pl.col("amount") < 1000

    def add(*numbers):
        lite.insert(map(payment, numbers))
        pl.DataFrame(map(payment, numbers)).write_csv(f"landing/{numbers[0]}.csv")

    lite.create_payments()
    Path("landing").mkdir()
    source = by_cursor(lite).source if kind == "cursor" else cn.File("landing")
    table = cn.Table("payments", Ruled, key="id", event_time="at", source=source)
    add(1, 100)
    with pytest.raises(cn.ContractError, match="is_complete"):
        store.sync(table)
    add(200)
    assert store.sync(table).written == 3
    add(300)
    assert store.sync(table).written == 1
    add(1000)
    with pytest.raises(cn.ContractError, match="is_small"):
        store.sync(table)


def test_a_reference_is_to_the_table_that_the_store_has(store):
    class Sale(cn.Contract):
        id: int
        shop: Annotated[str, cn.References(Shop, "shop")]

    store.put(shops_from(None), {"shop": "a", "country": "NO"})
    Path("sales.csv").write_text("id,shop\n1,a\n2,b\n")
    report = store.sync(cn.Table("sales", Sale, key="id", source=cn.File("sales.csv")), rejects="bad")
    assert (report.written, report.rejected) == (1, 1)


@pytest.mark.service
def test_the_store_holds_the_last_error_and_never_a_secret(store, pg, postgres, monkeypatch, tmp_path):
    pg.create_payments()
    pg.insert([payment(1)])
    table = payments_from(cn.Sql("select * from payments", url="${SHOP_DB}", cursor="at"))
    monkeypatch.setenv("SHOP_DB", pg.url)
    store.sync(table)
    monkeypatch.setenv("SHOP_DB", pg.url.replace(f":{postgres.port}", f":{free_ports(1)[0]}"))
    with pytest.raises(SourceError, match=HOST):
        store.sync(table)
    assert "refused" in store.tables()[0].sync.error
    monkeypatch.setenv("SHOP_DB", pg.url)
    store.sync(table)
    assert store.tables()[0].sync.error is None
    store.close()
    assert not any(postgres.password.encode() in file.read_bytes() for file in tmp_path.glob("colonnade.db*"))


@pytest.fixture(params=["disk", pytest.param("lake", marks=pytest.mark.service)])
def folder(request, tmp_path):
    (tmp_path / "landing").mkdir()
    return request.getfixturevalue("lake") if request.param == "lake" else str(tmp_path / "landing")


def test_a_folder_gives_only_its_new_and_changed_files(store, folder):
    table = payments_from(cn.File(f"{folder}/"))
    assert str(store.sync(table)) == "payments: nothing new"
    write(pl.DataFrame([payment(1)]), f"{folder}/b.csv")
    write(pl.DataFrame([payment(2), payment(3)]), f"{folder}/c.parquet")
    assert store.sync(table).written == 3
    write(pl.DataFrame([payment(4)]), f"{folder}/a.csv")
    write(pl.DataFrame([payment(1) | {"amount": 10}]), f"{folder}/b.csv")
    report = store.sync(table)
    assert (report.written, report.unchanged) == (2, 0)
    report = store.sync(table)
    assert (report.written, report.unchanged) == (0, 0)
    assert store.get(spending, "ada").spent == 19


def test_a_file_that_leaves_a_folder_deletes_nothing_and_one_file_is_a_snapshot(store, tmp_path):
    (folder := tmp_path / "landing").mkdir()
    (folder / "1.csv").write_text("shop;country\na;NO\nb;PE\n")
    shops = shops_from(cn.File(folder, separator=";"))
    store.sync(shops)
    (folder / "1.csv").unlink()
    (folder / "2.csv").write_text("shop;country\nc;JP\n")
    store.sync(shops)
    assert countries(store, shops) == ["NO", "PE", "JP"]
    Path("all.csv").write_text("shop,country\na,NO\nc,JP\n")
    store.sync(shops_from(cn.File("all.csv")))
    assert countries(store, shops) == ["NO", None, "JP"]


def test_a_position_follows_a_rename_and_goes_with_a_drop(store):
    Path("shops.csv").write_text("shop,country\na,NO\n")
    shops = shops_from(cn.File("shops.csv"))
    store.sync(shops)
    store.rename(shops, "stores")
    stores = cn.Table("stores", Shop, key="shop", source=shops.source)
    assert store.sync(stores).unchanged == 0
    store.drop(stores)
    assert store.sync(stores).written == 1


def test_a_file_that_is_still_empty_is_read_once_it_is_filled(store, tmp_path):
    (file := tmp_path / "shops.csv").touch()
    shops = shops_from(cn.File("*.csv"))
    store.sync(shops)
    written = file.stat()
    file.write_text("shop,country\na,NO\n")
    os.utime(file, ns=(written.st_atime_ns, written.st_mtime_ns))
    assert store.sync(shops).written == 1


def test_a_file_that_is_not_there_is_an_error(store, folder):
    with pytest.raises(ReadError, match="typo"):
        store.sync(payments_from(cn.File(f"{folder}/typo.csv")))


def test_a_delta_table_is_read_as_its_log_has_it_and_only_when_it_has_moved(store, folder):
    write_deltalake(folder, pl.DataFrame({"shop": ["a", "b", "c"], "country": "NO"}), partition_by="country")
    shops = shops_from(cn.Delta(folder))
    assert store.sync(shops).written == 3
    DeltaTable(folder).delete("shop = 'b'")
    DeltaTable(folder).update({"country": "'JP'"}, predicate="shop = 'c'")
    store.sync(shops)
    assert countries(store, shops) == ["NO", None, "JP"]
    report = store.sync(shops)
    assert (report.written, report.unchanged) == (0, 0)


def test_a_delta_table_made_anew_is_read_though_its_version_is_the_same(store, tmp_path):
    table = payments_from(cn.Delta("events"))
    for number in (1, 2):
        shutil.rmtree("events", ignore_errors=True)
        at = datetime(2024, 1, 1, tzinfo=UTC)
        write_deltalake("events", pl.DataFrame([payment(number) | {"at": at}]))
        store.sync(table)
    assert ids_in(store) == [1, 2]


def test_a_command_reads_a_delta_table(cli):
    write_deltalake("shops", pl.DataFrame({"shop": ["a", "b"], "country": "NO"}))
    DeltaTable("shops").delete("shop = 'b'")
    assert "--delta" in cli("infer", "shops").output
    assert "from 1 row" in cli("infer", "shops", "--delta").output


def test_a_delta_table_that_is_absent_or_out_of_reach_is_a_clear_error(store, monkeypatch):
    for name, value in cloud_settings(*free_ports(1)).items():
        monkeypatch.setenv(name, value)
    for path in ("absent", "s3://lake/shops"):
        with pytest.raises(SourceError, match=rf'^cannot read Delta\("{path}"\): '):
            store.sync(shops_from(cn.Delta(path)))


@pytest.mark.parametrize("source", [None, "shops.csv"])
def test_a_table_with_no_source_says_how_to_give_one(store, source):
    with pytest.raises(UsageError, match="Sql"):
        store.sync(shops_from(source))
