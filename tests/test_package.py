import re
import subprocess
import sys
from pathlib import Path

import colonnade as cn

SOURCE = Path(cn.__file__).parent

IMPORT_EVERYTHING = """
import importlib, os, pkgutil, threading, colonnade
for module in pkgutil.walk_packages(colonnade.__path__, "colonnade."):
    importlib.import_module(module.name)
assert os.listdir() == [] and threading.active_count() == 1
"""

READ_ONE_ROW = """
import sys, datetime, colonnade as cn
class Row(cn.Contract):
    id: int
    at: datetime.date
table = cn.Table("rows", Row, key="id", event_time="at")
with cn.FeatureStore("rows.db") as store:
    store.put(table, {"id": "1", "at": "2024-01-01"})
    assert store.get(table, 1).id == 1
print(*{"polars", "numpy", "sklearn", "pandas"} & set(sys.modules), end="")
"""


def printed_by(program, folder):
    done = subprocess.run([sys.executable, "-c", program], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_importing_any_module_does_no_work(tmp_path):
    assert printed_by(IMPORT_EVERYTHING, tmp_path) == ""


def test_a_record_and_a_row_need_no_heavy_library(tmp_path):
    assert printed_by(READ_ONE_ROW, tmp_path) == ""


def test_every_public_name_resolves():
    found = [getattr(cn, name) for name in cn.__all__]
    # A narrow number is an `Annotated`, whose marker has its name.
    names = [each.__metadata__[0].name if hasattr(each, "__metadata__") else each.__name__ for each in found]
    assert names == cn.__all__
    assert not hasattr(cn, "Contrcat")


def test_sql_appears_only_in_the_engines():
    sql = re.compile(r"\b(SELECT .* FROM|INSERT INTO|DELETE FROM|CREATE TABLE|PRAGMA)\b")
    with_sql = [path.relative_to(SOURCE) for path in SOURCE.rglob("*.py") if sql.search(path.read_text())]
    assert {path.parts[:2] for path in with_sql} == {("store", "engines")}
