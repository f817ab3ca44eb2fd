"""The commands, on aggregates and on a feature set that computes."""

import json
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest

from tests.server import payments as definitions

START = datetime.now(UTC).replace(microsecond=0) - timedelta(days=2)


def at(minutes):
    return (START + timedelta(minutes=minutes)).isoformat()


@pytest.fixture
def run(cli):
    def run(line, *, exits=0):
        result = cli(*line.split())
        assert result.exit_code == exits, result.output
        return json.loads(result.stdout) if "--json" in line else result.output

    shutil.copy(definitions.__file__, "features.py")
    files = {
        "payments": f"payment_id,card,shop,at,amount\np1,ada,deli,{at(0)},10\np2,ada,deli,{at(90)},20\n",
        "shops": f"shop,country,updated_at\ndeli,FR,{at(0)}\n",
        "countries": f"country,risk,updated_at\nFR,0.25,{at(0)}\n",
        "readings": f"sensor,at,celsius\ns1,{at(0)},1\ns1,{at(10)},3\ns1,{at(10)},3\n",
    }
    for name, text in files.items():
        Path(f"{name}.csv").write_text(text)
        run(f"ingest {name} {name}.csv")
    return run


def test_get_reads_an_aggregate_now_and_then_and_says_what_counted(run):
    assert run("get activity ada --json")["row"]["spent_7d"] == 30
    row = run(f"get activity ada --as-of {at(30)} --json")["row"]
    assert row == {"card": "ada", "payments_1h": 1, "spent_7d": 10, "idle_s": 1800}
    assert "p2" in run("get activity ada --explain")
    assert run("get activity ada --explain --json")["row"]["spent_7d"] == 30
    assert 'the key of aggregate "visits" is (shop, card)' in run("get visits deli", exits=2)
    assert 'did you mean "activity"' in run("get activty ada", exits=2)


def test_apply_builds_the_aggregates_and_tables_lists_them(run):
    assert "payments_1h" not in run("tables")
    assert "activity" in run("apply")
    assert "payments_1h" in run("tables")
    assert "sound" in run("verify")


def test_a_join_takes_its_time_from_the_feature_set_and_trains_a_model(run):
    rows = [f"ada,deli,{at(minutes)},{minutes},{minutes > 60}" for minutes in range(1, 121)]
    Path("labels.csv").write_text("\n".join(["card,shop,at,amount,fraud", *rows]))
    run("join fraud labels.csv -o train.parquet")
    assert pl.read_parquet("train.parquet").select("spent_7d", "risk", "share").row(-1) == (30, 0.25, 0.8)
    assert run("train fraud train.parquet --target fraud -o fraud.model --json")["rows"] == 120
    assert "with --at" in run("join activity,sales labels.csv -o both.csv", exits=2)
    run("join activity,sales labels.csv --at at -o both.csv")
    assert pl.read_csv("both.csv").select("payments_1h", "takings").row(-1) == (1, 30)


def test_an_exception_in_a_derived_feature_ends_a_join_with_its_call(run):
    Path("labels.csv").write_text(f"card,shop,at,amount\neve,deli,{at(1)},0\n")
    assert "share(amount=0.0, spent_7d=0.0) raised Zero" in run("join fraud labels.csv -o out.csv", exits=1)
    assert not Path("out.csv").exists()


def test_an_aggregate_is_erased_by_group_and_never_written(run):
    assert 'name its table, "payments"' in run("ingest activity payments.csv", exits=2)
    assert 'name its table, "payments"' in run("delete activity ada", exits=2)
    assert run("erase activity ada --json")["changes"] == 2
    assert run("get payments p1 --json")["status"] == "missing"


def test_a_key_may_hold_the_event_time(run):
    assert run(f"get readings s1 {at(10)} --json")["row"]["celsius"] == 3
    assert run(f"get warmth s1 --as-of {at(20)} --json")["row"]["mean_1h"] == 2
    run(f"delete readings s1 {at(10)}")
    assert run(f"get readings s1 {at(10)} --json")["status"] == "deleted"
    assert "delete of" in run(f"get readings s1 {at(10)} --explain")
    assert run(f"erase readings s1 {at(0)} --json")["changes"] == 1
    assert "sound" in run("verify")
