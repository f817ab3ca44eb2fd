"""A query is data, wherever data goes."""

import sys
import traceback
from contextlib import closing
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Literal
from uuid import UUID

import polars as pl
import pytest
from pydantic import Field

import colonnade as cn
from colonnade.contracts.infer import infer_source
from colonnade.errors import MissingExtraError, SourceError, UsageError
from tests.servers import HOST, free_ports
from tests.sources.declared import Shop, payment, payments

SHOPS = ["create table shops (shop text, country text)", "insert into shops values ('a', 'NO'), ('b', 'PE')"]


def told(raised):
    return "".join(traceback.format_exception(raised.type, raised.value, None))


def test_a_query_and_a_cursor_give_the_same_rows(database):
    database.run(*SHOPS)
    rows = Shop.validate_frame(cn.Sql("select * from shops -- all\n;", url=database.url))
    assert rows.rows() == [("a", "NO"), ("b", "PE")]
    with closing(database.connect()) as connection:
        assert Shop.validate_frame(connection.execute("select * from shops")).equals(rows)


def test_an_empty_result_still_has_its_columns_checked(database):
    database.run(*SHOPS)
    assert Shop.validate_frame(cn.Sql("select * from shops where 1 = 0", url=database.url)).is_empty()
    with pytest.raises(cn.ContractError, match="country"):
        Shop.validate_frame(cn.Sql("select shop from shops where 1 = 0", url=database.url))


def test_a_query_cannot_write(database):
    database.run(*SHOPS)
    with pytest.raises(SourceError, match=r"(?i)read.?only"):
        list(cn.Sql("delete from shops returning *", url=database.url))
    assert len(Shop.validate_frame(cn.Sql("select * from shops", url=database.url))) == 2


@pytest.mark.parametrize("kind", ["sqlite", "duckdb"])
def test_a_missing_database_file_is_not_created(kind, tmp_path):
    with pytest.raises(SourceError, match="cannot read the query on"):
        list(cn.Sql("select 1", url=f"{kind}:///{tmp_path}/typo.db"))
    assert not list(tmp_path.iterdir())


def test_a_sqlite_column_may_be_null_for_any_number_of_rows(lite):
    lite.run("create table t (x)")
    rows = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 2000) "
    query = cn.Sql(rows + "select case when i = 2000 then 'last' end as note from n", url=lite.url)
    assert pl.concat(query)["note"][-1] == "last"


class Size(cn.Contract):
    width: int


@pytest.mark.service
def test_postgresql_types_arrive_with_their_values(pg):
    class Row(cn.Contract):
        price: Decimal = Field(decimal_places=2, strict=True)
        ratio: float
        total: int
        id: UUID
        id_as_text: str
        size: Size
        wait: timedelta
        mood: Literal["sad", "glad"]
        at: datetime
        day: date
        tags: list[str]

    one = "00000000-0000-0000-0000-0000000000ab"
    pg.run(
        "create type mood as enum ('sad', 'glad')",
        "alter database " + pg.url.rpartition("/")[2] + " set timezone = 'Asia/Kolkata'",
    )
    query = cn.Sql(
        f"""select 12345678901234567890.12::numeric(30, 2) price, 1 / 4.0 ratio, sum(7::bigint) total,
        '{one}'::uuid id, '{one}'::uuid id_as_text, '{{"width": 3}}'::jsonb size,
        interval '1 day 2 hours' wait, 'glad'::mood mood,
        '2024-01-01 05:30:00.000001'::timestamptz at, '2024-02-29'::date as day, array['a'] tags""",
        url=pg.url,
    )
    at = datetime(2024, 1, 1, 0, 0, 0, 1, tzinfo=UTC)
    values = (Decimal("12345678901234567890.12"), 0.25, 7, one, one, {"width": 3}, timedelta(hours=26))
    assert Row.validate_frame(query).rows() == [(*values, "glad", at, date(2024, 2, 29), ["a"])]
    scope = {}
    exec(infer_source(query, name="Inferred"), scope)
    assert scope["Inferred"].check_frame(query).passed


@pytest.mark.service
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (float, "'NaN'::numeric"),
        (timedelta, "interval '1 month'"),
        (datetime, "'infinity'::timestamptz"),
        (datetime, "'-infinity'::timestamptz"),
        (date, "'infinity'::date"),
        (date, "'-infinity'::date"),
        (list[datetime], "array['infinity'::timestamptz]"),
    ],
)
def test_a_value_that_python_lacks_is_a_bad_row(pg, kind, value, capfd):
    row = type("Row", (cn.Contract,), {"__annotations__": {"v": kind}})
    assert len(row.check_frame(cn.Sql(f"select {value} v", url=pg.url)).rejected) == 1
    assert "panicked" not in capfd.readouterr().err


@pytest.mark.service
@pytest.mark.parametrize("value", ["1::money", "'127.0.0.1'::inet"])
def test_a_type_that_the_driver_would_garble_is_refused(pg, value):
    with pytest.raises(SourceError, match="cast it in the query, as in v::"):
        list(cn.Sql(f"select {value} v", url=pg.url))


@pytest.mark.service
@pytest.mark.parametrize("url", ["${URL}", "postgresql://colonnade:${PASSWORD}@{host}", "{literal}"])
@pytest.mark.parametrize("password", ["hunter2-wrong", "hunter2@wr/ong"])
@pytest.mark.parametrize("is_down", [False, True])
def test_no_error_holds_the_password(postgres, monkeypatch, url, password, is_down):
    host = f"{HOST}:{free_ports(1)[0] if is_down else postgres.port}/postgres"
    literal = f"postgresql://colonnade:{password}@{host}"
    monkeypatch.setenv("URL", literal)
    monkeypatch.setenv("PASSWORD", password)
    query = cn.Sql("select 1", url=url.replace("{host}", host).replace("{literal}", literal))
    with pytest.raises(cn.ColonnadeError, match=r"authentication failed|refused|percent-encode") as raised:
        list(query)
    assert "hunter2" not in f"{told(raised)} {query} {query!r}"
    assert "wr/ong" not in told(raised)


@pytest.mark.parametrize(
    "url",
    [
        "ada:hunter2@account/shop",
        "Server=account;Pwd=hunter2;Uid=ada",
        "host=account password=hunter2 user=ada",
        "absent://account/shop;token=hunter2",
    ],
)
def test_no_error_holds_a_secret_from_a_drivers_own_form_of_url(monkeypatch, url):
    def connect(*_, **__):
        raise RuntimeError("hunter2 is wrong")

    monkeypatch.setattr("adbc_driver_manager.dbapi.connect", connect)
    query = cn.Sql("select 1", url=url, driver="absent")
    with pytest.raises(cn.ColonnadeError, match=r"\*\*\* is wrong") as raised:
        list(query)
    assert "hunter2" not in f"{told(raised)} {query!r}"


def test_an_unset_variable_is_named(monkeypatch):
    monkeypatch.delenv("SHOP_DB", raising=False)
    with pytest.raises(UsageError, match="SHOP_DB is not set"):
        list(cn.Sql("select 1", url="${SHOP_DB}"))


@pytest.mark.parametrize(
    ("module", "read", "extra"),
    [
        (
            "adbc_driver_postgresql.dbapi",
            lambda port: list(cn.Sql("select 1", url=f"postgresql://{HOST}:{port}")),
            "sql",
        ),
        ("duckdb", lambda _: list(cn.Sql("select 1", url="duckdb://")), "duckdb"),
        ("deltalake", lambda _: list(cn.Delta("table")), "delta"),
        ("obstore.store", lambda _: Shop.check_frame("s3://lake/a.csv"), "cloud"),
        (
            "confluent_kafka",
            lambda port: list(cn.Kafka("t", servers=f"{HOST}:{port}").batches(None, follow=False)),
            "kafka",
        ),
    ],
)
def test_a_missing_extra_is_named(monkeypatch, module, read, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=rf'pip install "\.\[{extra}\]"'):
        read(*free_ports(1))


def test_infer_validate_and_join_take_a_query(cli, store, lite, monkeypatch):
    lite.run(*SHOPS)
    monkeypatch.setenv("SHOP_DB", lite.url)
    inferred = cli("infer", "select * from shops", "--url", "${SHOP_DB}", "--name", "Shop").stdout
    Path("features.py").write_text(f"{inferred}\nfrom tests.sources.declared import payments\n")
    checked = cli("validate", "Shop", "select * from shops", "--url", "${SHOP_DB}")
    assert checked.stdout == "the query on ${SHOP_DB}: 2 rows passed Shop\n"
    assert "name that with --url" in cli("validate", "Shop", "select * from shops").stderr

    store.put(payments, payment(1))
    labels = "select 1 as id, '2024-06-01T00:00:00Z' as asked"
    joined = cli("join", "payments", labels, "--url", lite.url, "--at", "asked", "-o", "out.csv")
    assert joined.exit_code == 0, joined.output
    assert pl.read_csv("out.csv")["amount"].to_list() == [1]
