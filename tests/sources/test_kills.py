"""A sync is killed again and again, while its source grows."""

import json
import os
import signal
import sys
from itertools import count
from pathlib import Path
from subprocess import PIPE, Popen

import polars as pl
import pytest

import colonnade as cn
from colonnade.contracts.files import write
from tests.sources.declared import ids_in, payment, payments, payments_from, spending

KILLS = 100
ROWS = 30


def in_database(request, _tmp_path, name):
    database = request.getfixturevalue(name)
    database.create_payments()
    options = {"url": database.url, "cursor": "at"}
    return ["Sql", "select * from payments", options], database.insert


def in_files(request, tmp_path, name):
    folder = request.getfixturevalue("lake") if name == "lake" else tmp_path / "files"
    (tmp_path / "files").mkdir()
    return ["File", str(folder), {}], lambda rows: write(pl.DataFrame(rows), f"{folder}/{rows[0]['id']}.csv")


def in_delta(_request, tmp_path, _name):
    folder = str(tmp_path / "delta")
    return ["Delta", folder, {}], lambda rows: pl.DataFrame(rows).write_delta(folder, mode="append")


def in_kafka(request, _tmp_path, _name):
    kafka = request.getfixturevalue("kafka")
    return ["Kafka", "payments", {"servers": kafka.servers}], lambda rows: kafka.send("payments", rows)


SOURCES = {
    "pg": in_database,
    "lite": in_database,
    "duck": in_database,
    "folder": in_files,
    "lake": in_files,
    "delta": in_delta,
    "kafka": in_kafka,
}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and POSIX timers")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.service] * (name in ("pg", "lake"))) for name in SOURCES]
)
def test_a_kill_loses_no_row_and_counts_none_twice(name, request, tmp_path, full):
    (kind, first, options), add = SOURCES[name](request, tmp_path, name)
    table, location = payments_from(getattr(cn, kind)(first, **options)), str(tmp_path / "colonnade.db")
    with cn.FeatureStore(location) as store:
        store.put(payments, payment(0))
        store.apply(spending)
    good, bad, kills = [0], [], 0
    command = [sys.executable, "-m", "tests.sources.victim", json.dumps([kind, first, options, location])]
    (scratch := tmp_path / "scratch").mkdir()
    settings = {"cwd": Path(__file__).parents[2], "env": os.environ | {"TMPDIR": str(scratch)}, "text": True}
    with Popen(command, stdin=PIPE, stdout=PIPE, **settings) as victims:
        for turn in count():
            *ids, bad_id = range(turn * ROWS + 1, (turn + 1) * ROWS + 1)
            add([*map(payment, ids), payment(bad_id) | {"amount": None}])
            good, bad = good + ids, [*bad, bad_id]
            print(turn, file=victims.stdin, flush=True)
            ending = int(victims.stdout.readline())
            assert ending in (0, -signal.SIGALRM)
            kills += ending != 0
            is_last = kills == (KILLS if full else 2)
            with cn.FeatureStore(location) as store:
                store.verify()
                # Otherwise the next victim finds what this one left.
                if is_last or turn % 3 == 2:
                    store.sync(table, rejects=tmp_path / "rejects")
                    assert ids_in(store) == good
                stored = ids_in(store)
                assert len(set(stored)) == len(stored)
                total = store.get(spending, "ada")
                assert (total.n, total.spent) == (len(stored), sum(stored))
            if is_last:
                break
    rows = [
        row for file in (tmp_path / "rejects").glob("payments-*") for row in pl.read_ndjson(file).to_dicts()
    ]
    assert {int(json.loads(row["message"])["id"] if "message" in row else row["id"]) for row in rows} == set(
        bad
    )
