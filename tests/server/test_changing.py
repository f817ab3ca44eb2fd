"""A server, its log and the commands, beside tables that change."""

from datetime import timedelta
from pathlib import Path
from typing import Annotated

import pytest
from click.testing import CliRunner
from pydantic import AfterValidator

import colonnade as cn
from colonnade.cli.main import main
from colonnade.model import ContractDriftError
from colonnade.serving import audit
from tests.features.tables import borrower, hour
from tests.features.test_changing import AGE, Ruled, declared

old, new = declared("people"), declared("people", **AGE)


class Asking(cn.Contract):
    name: Annotated[str, cn.Id()]


def test_a_server_is_not_ready_while_its_writes_would_fail(serve, store):
    store.put(old, borrower("ada", 1, 0))
    writing, reading = (serve(tables=[old], feature_sets=[], token=token) for token in (None, "t" * 32))
    store.put(new, borrower("ada", 1, 0, age=30))
    assert writing.get("/ready").status_code == 200
    store.apply(declared("people", income=Annotated[int, AfterValidator(abs)], **AGE))
    row = {"name": "bo", "updated_at": "2024-01-01T00:00:00Z", "income": 1}
    assert writing.post("/tables/people/rows", json=row).status_code == 409
    assert [each.get("/ready").status_code for each in (writing, reading)] == [503, 200]
    store.apply(new)
    assert writing.get("/ready").status_code == 200


def test_a_server_that_starts_with_old_code_leaves_the_declaration_alone(serve, store):
    store.put(old, borrower("ada", 1, 0))
    store.apply(new)
    serve(tables=[cn.Aggregate("counts", old, by="name", features={"rows": cn.Count()})], feature_sets=[])
    assert not store.apply(new, dry_run=True).changed


@pytest.mark.parametrize("retention", [None, timedelta(hours=1)])
def test_the_log_of_a_renamed_table_is_audited_erased_and_dropped(serve, store, clock, retention):
    table, renamed = (declared(name, {"retention": retention}) for name in ("people", "persons"))
    store.put_many(table, [borrower(name, 1, at) for name in ("ada", "bo") for at in (-1, 0)])
    clock.advance(hours=2)
    store.compact(table)
    client = serve(tables=[table], feature_sets=[])
    for name in ("ada", "bo"):
        client.get("/tables/people/rows", params={"name": name})
    client.app.flush()
    store.rename("people", "persons")
    assert client.get("/ready").status_code == 503
    report = audit(store, tables=[renamed])
    assert (report.checked, report.clean) == (2, True)
    assert store.erase(renamed, "ada").logged_requests == 1
    assert [store.drop(renamed, dry_run=dry).logged_requests for dry in (True, False)] == [1, 1]
    assert store.served.summary().exchanges == 0


def test_a_model_is_served_after_a_rename_and_not_from_another_table(store, tmp_path):
    def risk(name, within="9h"):
        table = declared(name, income=Annotated[int, AfterValidator(abs)], boss=str)
        totals = cn.Aggregate("totals", table, by="boss", features={"total": cn.Sum("income", within=within)})
        boss = table.select("income").renamed(name="boss").prefixed("boss_")
        return cn.FeatureSet("risk", request=Asking, tables=[table, totals, boss])

    def scorer(feature_set, store=store):
        return cn.Scorer(store, feature_set, cn.Model.load(tmp_path / "risk.model"))

    before = risk("people")
    rows = [borrower(f"p{n}", n, -2, boss="p1") for n in range(40)]
    for table in (*before.tables, *risk("others").tables):
        store.ingest(table, rows)
    joined = store.join([{"name": f"p{n}", "loss": n * 1.5} for n in range(40)], before, at=hour(-1))
    cn.fit(joined, contract=before.contract, target="loss").save(tmp_path / "risk.model")
    with scorer(before) as served:
        expected = served.score({"name": "p7"}).prediction
    store.rename("people", "humans")
    store.rename("humans", "persons")
    with scorer(risk("persons")) as served:
        assert served.score({"name": "p7"}).prediction == expected
    for changed in (risk("others"), risk("persons", within="3h")):
        with pytest.raises(ContractDriftError, match="total: was sum"):
            scorer(changed)
    with pytest.raises(ContractDriftError):
        scorer(risk("persons"), cn.FeatureStore(tmp_path / "absent.db"))


def test_the_commands_say_what_they_would_do_and_ask_first(store):
    def run(line, *, exits=0):
        result = CliRunner().invoke(main, line.split())
        assert result.exit_code == exits, result.output
        return result.output

    Path("features.py").write_text(
        "from tests.features.test_changing import AGE, declared, total_of\n"
        "new, old = declared('people', **AGE), declared('people')\nages = total_of(new, 'age')"
    )
    store.put(old, borrower("ada", 1, 0))
    bad = store.put(old, borrower("ada", 99, 0)).commit
    assert "people: would be changed\n  age: added" in run("apply --dry-run")
    assert "can no longer write" in run("apply", exits=2)
    assert "totals: built" in run("apply --yes")
    assert "totals: already built" in run("apply")
    assert "1 restored" in run(f"revert people {bad}", exits=2)
    assert store.get(old, "ada").income == 99
    run(f"revert people {bad} --yes")
    assert store.get(old, "ada").income == 1
    assert "dropped" in run("drop totals")
    run("rename people persons")
    assert "would be dropped, with 1 row and 2 changes" in run("drop persons", exits=2)
    run("drop persons --yes")
    assert "no such table" in run("drop persons --yes", exits=2)


def test_the_revert_command_reads_the_definitions_only_to_run_a_newer_rule(store):
    commits = [str(store.put(old, borrower("ada", income, 0)).commit) for income in (90, 1, 2, 3)]
    Path("features.py").write_text("broken(")
    assert "1 restored" in CliRunner().invoke(main, ["revert", "people", commits.pop(), "--yes"]).output
    store.apply(declared("people", base=Ruled))
    Path("features.py").write_text(
        "from tests.features.test_changing import Ruled, declared\npeople = declared('people', base=Ruled)"
    )
    for outcome in ("1 restored", "is_small"):
        assert outcome in CliRunner().invoke(main, ["revert", "people", commits.pop(), "--yes"]).output
