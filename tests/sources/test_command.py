"""`colonnade sync`, once and on a schedule."""

import json
import os
import signal
import sys
from pathlib import Path
from subprocess import PIPE, Popen

import pytest

import colonnade as cn
from colonnade.cli.sync import run_on_schedule
from colonnade.errors import DataError, SourceError
from tests.servers import wait_until
from tests.sources.declared import payment, payments


def declare(*, shops, payments):
    Path("features.py").write_text(
        "import colonnade as cn\nfrom tests.sources.declared import payments_from, shops_from\n"
        f"shops = shops_from({shops})\npayments = payments_from({payments})\n"
    )


def test_a_source_that_fails_does_not_stop_the_others(cli, lite):
    lite.create_payments()
    lite.insert([payment(1)])
    declare(shops='cn.File("shops.csv")', payments=f'cn.Sql("select * from payments", url="{lite.url}")')
    first = cli("sync")
    assert (first.exit_code, first.stderr) == (2, "shops: there is no file shops.csv\n")
    assert first.stdout.startswith("payments: 1 row written")
    Path("shops.csv").write_text("shop\na\n")
    assert cli("sync", "shops").exit_code == 1
    Path("shops.csv").write_text("shop,country\na,NO\n")
    last = cli("sync", "--json")
    assert [json.loads(line)["written"] for line in last.stdout.splitlines()] == [1, 0]


def test_a_sync_that_rejects_every_row_exits_as_after_bad_data(cli, kafka):
    kafka.send("payments", [b"{not json"])
    declare(shops=None, payments=f'cn.Kafka("payments", servers="{kafka.servers}")')
    assert cli("sync").exit_code == 1
    assert "failed to sync" in cli("tables").stdout


def test_a_table_whose_first_sync_failed_is_listed_until_it_is_dropped(cli):
    declare(shops='cn.File("shops.csv")', payments=None)
    cli("sync")
    assert "there is no file shops.csv" in cli("tables").stdout
    [listed] = json.loads(cli("tables", "--json").stdout)
    assert (listed["name"], listed["rows"], listed["last_write"]) == ("shops", 0, None)
    assert cli("drop", "shops", "--dry-run").exit_code == 0
    assert "shops" in cli("tables").stdout
    assert cli("drop", "shops").exit_code == 0
    assert "no tables" in cli("tables").stdout


def test_a_validator_that_crashes_does_not_stop_the_other_tables(cli):
    Path("shops.csv").write_text("shop,country\na,NO\n")
    Path("features.py").write_text("""
import pydantic, colonnade as cn
from tests.sources.declared import Shop, shops_from

class Named(Shop):
    @pydantic.field_validator("country")
    def named(code):
        return {"PE": "Peru"}[code]

named = cn.Table("named", Named, key="shop", source=cn.File("shops.csv"))
shops = shops_from(named.source)
""")
    result = cli("sync")
    assert (result.exit_code, result.stdout) == (2, "shops: 1 row written in commit 1\n")
    assert 'features.py", line 8' in result.stderr
    assert "KeyError: 'NO'" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["--every", "often"], "such as 30s"),
        (["--every", "1m", "--full"], "for one sync"),
        (["shops"], "source"),
    ],
)
def test_a_sync_that_cannot_work_says_why(cli, arguments, problem):
    declare(shops=None, payments='cn.File("payments.csv")')
    result = cli("sync", *arguments)
    assert result.exit_code == 2
    assert problem in result.stderr


def starts_of(outcomes, *, every_s):
    """When a job is run, by a fake clock, if it ends in each of these ways in turn."""
    now_s, starts = 0, []

    def wait(span_s):
        nonlocal now_s
        now_s += span_s
        return len(starts) == len(outcomes)

    def job():
        starts.append(now_s)
        return outcomes[len(starts) - 1]

    run_on_schedule([job], every_s=every_s, wait=wait, now=lambda: now_s)
    return starts


def test_retries_back_off_to_a_limit_and_start_over_after_a_success():
    down = SourceError()
    assert starts_of([down] * 8 + [None, down, None], every_s=10) == [
        0,
        1,
        3,
        7,
        15,
        31,
        63,
        123,
        183,
        193,
        194,
    ]
    assert starts_of([DataError(), None, None], every_s=300) == [0, 300, 600]


def start_syncing():
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    command = [sys.executable, "-m", "colonnade", "sync", "--every", "100ms"]
    with Path("log").open("w") as log:
        return Popen(command, env=environment, stdout=log, stderr=PIPE, text=True)


def test_a_schedule_follows_a_topic_beside_a_source_that_is_down_and_stops_cleanly(store, kafka):
    kafka.send("payments", [payment(0)])
    store.put(payments, payment(0))
    declare(
        shops='cn.Sql("select 1", url="sqlite:///absent.db")',
        payments=f'cn.Kafka("payments", servers="{kafka.servers}")',
    )
    with start_syncing() as process:
        try:
            assert "shops: cannot read the query on sqlite:///absent.db" in process.stderr.readline()
            for number in (1, 2):
                kafka.send("payments", [payment(number)])
                wait_until(lambda number=number: store.get(payments, number), "the event is served")
        finally:
            process.terminate()
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == -signal.SIGTERM
    assert Path("log").read_text().count("1 row written") == 2


@pytest.mark.service
def test_a_stop_cancels_a_query_that_is_still_running(store, pg):
    declare(shops=f'cn.Sql("select pg_sleep(3000)::text shop", url="{pg.url}")', payments=None)
    waiting = cn.Sql("select 1 from pg_stat_activity where wait_event = 'PgSleep'", url=pg.url)
    with start_syncing() as process:
        try:
            wait_until(lambda: len(next(iter(waiting))), "the query runs")
            process.terminate()
            assert process.communicate(timeout=120)[1] == ""
        finally:
            process.kill()
    wait_until(lambda: not len(next(iter(waiting))), "the query has ended")
