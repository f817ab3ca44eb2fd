"""A URL of an object store goes wherever a path does."""

import gzip
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

import colonnade as cn
from colonnade import objects
from colonnade.cli.reloading import Reloader
from colonnade.contracts.files import ReadError, read_batches, write, writing
from colonnade.errors import SourceError, UsageError
from colonnade.store.restoring import restore
from tests.servers import cloud_settings, free_ports
from tests.sources.declared import Payment, payment, payments

pytestmark = pytest.mark.service

FILES = {
    "a.csv": b"n\n1\n",
    "b c.csv.gz": gzip.compress(b"n\n2\n"),
    "empty.csv": b"",
    "_SUCCESS": b"done",
    ".hidden/c.csv": b"n\n3\n",
    "zip=00501/d.jsonl": b'{"n": 4}\n',
    "zip=a%2Fb/deep/e.csv": b"n\n5\n",
}


@pytest.fixture
def put(s3, lake):
    return lambda name, content: s3.bucket().put(f"{lake.removeprefix('s3://lake/')}/{name}", content)


def rows_at(path):
    return [row for batch in read_batches(path) for row in pl.DataFrame(batch.data).to_dicts()]


def test_a_prefix_or_a_glob_reads_as_the_same_files_do_on_disk(lake, put, tmp_path):
    for name, content in FILES.items():
        put(name, content)
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    assert [row["n"] for row in rows_at(lake)] == [1, 2, 4, 5]
    for ending in (
        "",
        "/",
        "/a.csv",
        "/b c.csv.gz",
        "/*.csv",
        "/**/*.csv",
        "/zip=*/**",
        "/[ab]*",
        "/*/*.jsonl",
    ):
        assert rows_at(lake + ending) == rows_at(f"{tmp_path}{ending}"), ending


def test_a_listing_goes_past_its_first_page(s3, lake):
    bucket = s3.bucket()
    for number in range(1005):
        bucket.put(f"{lake.removeprefix('s3://lake/')}/{number:04}.csv", b"n\n%d\n" % number)
    assert rows_at(f"{lake}/100*.csv") == [{"n": number} for number in range(1000, 1005)]


def test_a_large_object_is_written_and_read_in_parts(lake, monkeypatch):
    monkeypatch.setattr(objects, "_RANGE_BYTES", 2**20)
    frame = pl.DataFrame({"n": pl.int_range(1_500_000, eager=True)})
    write(frame, f"{lake}/big.arrow")
    assert pl.concat(batch.data for batch in read_batches(f"{lake}/big.arrow")).equals(frame)


def test_an_error_names_the_object_and_its_line(lake, put):
    put("a.csv", b"id,card,at,amount\n1,a,2024-01-01T00:00:00Z,much\n")
    assert Payment.check_frame(lake).errors.select("file", "line").rows() == [(f"{lake}/a.csv", 2)]


@pytest.mark.parametrize("ending", ["", "/p=1", "/p=1/*.csv", "/*/*.csv"])
def test_the_files_of_a_delta_table_are_refused(lake, put, ending):
    put("_delta_log/0.json", b"{}")
    put("p=1/a.csv", b"n\n1\n")
    with pytest.raises(ReadError, match=f"{lake} is a Delta Lake table.*colonnade.Delta"):
        rows_at(lake + ending)


def test_an_output_appears_whole_or_not_at_all(lake):
    with pytest.raises(KeyError), writing(f"{lake}/out.csv") as add:
        add(pl.DataFrame({"n": [1]}))
        raise KeyError
    with pytest.raises(ReadError, match=f"no data at {lake}/out.csv"):
        rows_at(f"{lake}/out.csv")


@pytest.mark.parametrize("ending", ["/a.csv", "/", "/*.csv"])
def test_an_output_never_replaces_an_input(lake, put, ending):
    put("a.csv", b"n\n1\n")
    with pytest.raises(UsageError, match="would be overwritten"):
        write(pl.DataFrame(), f"{lake}/a.csv", inputs=[lake + ending])


@pytest.mark.parametrize("name", ["train.parquet", "parts"])
def test_a_join_takes_its_labels_from_a_bucket_and_writes_to_one(store, lake, name):
    store.ingest(payments, [payment(1), payment(2) | {"amount": "?"}], rejects=f"{lake}/bad.csv")
    write(pl.DataFrame({"id": [1], "asked": [datetime.now(UTC)]}), f"{lake}/labels.csv")
    store.join(f"{lake}/labels.csv", [payments], at="asked", out=f"{lake}/{name}")
    assert [row["amount"] for row in rows_at(f"{lake}/{name}")] == [1]
    assert [row["id"] for row in rows_at(f"{lake}/bad.csv")] == [2]


def test_a_backup_in_a_bucket_restores_and_is_never_overwritten(store, lake, tmp_path):
    store.put(payments, payment(1))
    store.backup(f"{lake}/backup.db")
    with pytest.raises(UsageError, match="exists"):
        store.backup(f"{lake}/backup.db")
    restore(f"{lake}/backup.db", tmp_path / "restored.db")
    with cn.FeatureStore(tmp_path / "restored.db") as restored:
        assert restored.get(payments, 1).amount == 1


def test_the_commands_go_from_rows_to_scores_in_a_bucket(cli, lake):
    Path("features.py").write_text("import colonnade as cn\nclass Point(cn.Contract):\n    x: float\n")
    write(pl.DataFrame([{"x": number, "y": number > 100} for number in range(200)]), f"{lake}/rows.csv")
    for command in (
        "validate Point @rows.csv --ignore-extra -o @valid.parquet --html @valid.html",
        "train Point @rows.csv --target y -o @m.model",
        "score @m.model @valid.parquet -o @scores.csv",
        "skew @m.model @valid.parquet --html @skew.html",
    ):
        result = cli(*command.replace("@", f"{lake}/").split())
        assert result.exit_code == 0, result.output
    assert len(rows_at(f"{lake}/scores.csv")) == 200
    assert len(list(objects.Object.at(lake).under())) == 6
    assert not list(Path().glob("s3:*"))


def test_a_model_that_is_replaced_in_a_bucket_is_reloaded(lake, put, tmp_path):
    put("m.model", b"old")
    reloader, loads = Reloader([Path(f"{lake}/m.model")], tmp_path), []
    put("m.model", b"new")
    for _ in range(3):
        reloader.look(lambda: loads.append("loaded"), loads.append)
    assert loads == ["loaded"]


def test_a_wrong_secret_is_an_error_that_does_not_hold_it(lake, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-one")
    with pytest.raises(SourceError, match=r"403 Forbidden \(SignatureDoesNotMatch\)$") as raised:
        rows_at(f"{lake}/")
    assert "not-the-one" not in str(raised.value)


def test_a_store_that_is_down_is_a_clear_error(monkeypatch):
    for name, value in cloud_settings(*free_ports(1)).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SourceError, match=r"^cannot read s3://lake/a\.csv: .*127\.0\.0\.1"):
        rows_at("s3://lake/a.csv")
