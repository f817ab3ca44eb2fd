import os
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="signals are POSIX's")

FEATURES = """
import atexit, os, signal, threading
from datetime import date
import polars as pl
from pydantic import field_validator
import colonnade as cn

def wait_for_ever():
    os.read(os.pipe()[0], 1)

def here():
    signal.raise_signal(int(os.environ["SIGNAL"]))

def in_polars():
    pl.LazyFrame({"a": [1]}).select(pl.col("a").map_batches(lambda a: here() or a, pl.Int64)).collect()
    wait_for_ever()

def in_a_thread():
    threading.Thread(target=here).start()
    wait_for_ever()

def again_as_it_ends():
    def again():
        for thread in threading.enumerate():
            if thread.name == "colonnade-signals":
                thread.join()
        here()

    atexit.register(again)
    here()

def as_another_error():
    try:
        here()
    except BaseException:
        raise OSError("the file is damaged")

class Shop(cn.Contract):
    shop: str
    day: date

    @field_validator("shop")
    @classmethod
    def stop(cls, shop):
        if shop == "last":
            globals()[os.environ["WHERE"]]()
        return shop

shops = cn.Table("shops", Shop, key="shop", event_time="day")
"""
VALIDATE = "validate Shop shops.csv -o out.parquet --rejects bad.csv"


@pytest.mark.parametrize(
    ("command", "number", "where"),
    [
        (VALIDATE, signal.SIGTERM, "here"),
        (VALIDATE, signal.SIGINT, "in_polars"),
        (VALIDATE, signal.SIGINT, "in_a_thread"),
        (VALIDATE, signal.SIGINT, "as_another_error"),
        (VALIDATE, signal.SIGTERM, "again_as_it_ends"),
        ("ingest shops - --rejects bad.csv", signal.SIGTERM, "in_polars"),
        ("join shops shops.csv --at day -o out.parquet", signal.SIGTERM, "here"),
        ("join shops shops.csv --at day -o out.parquet", signal.SIGINT, "in_polars"),
        ("train Shop labels.csv --target sold -o out.model", signal.SIGTERM, "here"),
    ],
)
def test_a_stopped_command_ends_by_its_signal_quietly_and_leaves_nothing(
    cli, tmp_path, command, number, where
):
    rows = "shop,day\na,2024-01-01\nlast,2024-01-02\n"
    (tmp_path / "features.py").write_text(FEATURES)
    (tmp_path / "shops.csv").write_text(rows)
    (tmp_path / "labels.csv").write_text("shop,day,sold\na,2024-01-01,0\nlast,2024-01-02,1\n")
    cli("ingest", "shops", "-", input="shop,day\na,2023-01-01\n")
    before = set(tmp_path.rglob("*"))
    ended = subprocess.run(
        [sys.executable, "-m", "colonnade", *command.split()],
        env=os.environ | {"SIGNAL": str(int(number)), "WHERE": where, "TMPDIR": str(tmp_path)},
        input=rows,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (ended.returncode, ended.stderr) == (-number, "")
    assert set(tmp_path.rglob("*")) == before
