import json
from functools import partial
from pathlib import Path

import pytest


@pytest.fixture
def cells(cli):
    return partial(cli, "cells")


@pytest.fixture
def filled(cells):
    cells("put", "grades", "alice", "math=91", "art=70", "--timestamp", 1)
    cells("put", "grades", "bob", "math=40", "--timestamp", 1)
    return cells


def test_a_put_is_read_back_with_its_timestamp(cells):
    assert (
        cells("put", "grades", "alice", "math=91", "--timestamp", "1970-01-01T00:01Z").output
        == "wrote 1 cell\n"
    )
    assert cells("get", "grades", "alice").output == "math=91  @ 60.0\n"


def test_a_put_says_how_many_cells_lost(filled):
    late = ("put", "grades", "alice", "math=0", "music=5", "--timestamp", 0)
    assert filled(*late).output == "wrote 1 cell; 1 lost to a newer write or delete\n"
    assert json.loads(filled(*late, "--json").output) == {"written": 1, "lost": 1}


@pytest.mark.parametrize(
    ("assignment", "shown"),
    [
        ("v=-2.50", "v=-2.5"),
        ("v=true", "v=true"),
        ("v=null", "v=null"),
        ("v=007", 'v="007"'),
        ("v=1e5", 'v="1e5"'),
        ("v=", 'v=""'),
        ("v=a=é", 'v="a=é"'),
        ("v=\x1b[2J", r'v="\u001b[2J"'),
        ("home room:a=1", '"home room:a"=1'),
        ("v:str=91", 'v="91"'),
        ("v:float=1e5", "v=100000.0"),
        ("v:bytes=00ff", "v=0x00ff"),
        ("v:date=2009-05-01", "v=2009-05-01"),
        ("v:datetime=2024-01-15T09:00+01:00", "v=2024-01-15T09:00:00+01:00"),
    ],
)
def test_only_a_plain_spelling_or_a_named_type_is_more_than_text(cells, assignment, shown):
    cells("put", "grades", "alice", assignment)
    assert cells("scan", "grades").output == f"alice  {shown}\n"


def test_a_scan_takes_bounds_and_columns(filled):
    assert filled("scan").output == "grades\n"
    assert filled("scan", "grades").output == "alice  art=70  math=91\nbob  math=40\n"
    assert filled("scan", "grades", "--reverse", "--limit", 1).output == "bob  math=40\n"
    assert filled("scan", "grades", "-c", "art", "--start", "a", "--end", "c").output == "alice  art=70\n"
    assert json.loads(filled("scan", "grades", "--prefix", "z", "--json").output) == []


def test_get_and_scan_give_the_same_json(filled):
    alice = json.loads(filled("get", "grades", "alice", "math", "--json").output)
    assert alice == {"key": "alice", "columns": {"math": {"value": 91, "timestamp": 1.0}}}
    assert json.loads(filled("scan", "grades", "-c", "math", "--json").output)[0] == alice


def test_deletes_leave_tombstones_until_compaction(filled):
    assert (
        filled("delete", "grades", "alice", "art", "--timestamp", 5).output == "deleted art from row alice\n"
    )
    assert filled("delete", "grades", "bob").output == "deleted row bob\n"
    assert filled("scan", "grades", "--tombstones").output == "alice  art  @ 5.0\nbob  math  @ 1.0\n"
    assert filled("compact").output == filled("compact", "--grace", "1h").output == "forgot 0 dead cells\n"
    assert filled("compact", "grades", "--grace", 0).output == "forgot 2 dead cells\n"
    assert filled("scan", "grades", "--tombstones").output == "no tombstones\n"


def test_a_save_loads_into_another_store_with_its_expiries(filled):
    filled("put", "passes", "alice", "hall=true", "--ttl", "1.5h")
    assert filled("save", "school.json").output == "saved 2 families to school.json\n"
    assert (
        filled("load", "school.json", "--store", "copy.db").output == "loaded 2 families from school.json\n"
    )
    assert filled("scan", "grades", "--store", "copy.db").output == filled("scan", "grades").output
    [hall_pass] = json.loads(Path("school.json").read_bytes())["families"][1]["rows"]
    assert hall_pass["expires"] - hall_pass["timestamp"] == pytest.approx(5400)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["get", "grades", "alice"], "there is no store at colonnade.db"),
        (["compact"], "there is no store"),
        (["load", "absent.json"], "cannot read absent.json"),
        (["put", "grades", "alice", "math", "91"], "is not NAME=VALUE"),
        (["put", "grades", "alice", "a=1", "a=2"], "given twice"),
        (["put", "grades", "alice", "a:date=May"], 'cannot read "May"'),
        (["put", "grades", "alice", "a:datetime=2024-01-15"], "no time zone"),
        (["put", "grades", "alice", "a=1", "--ttl", 0], "positive, finite"),
        (["put", "grades", "alice", "a=1", "--ttl", "soon"], "not a duration"),
        (["put", "grades", "alice", "a=1", "--timestamp", "2024-01-15"], "one with a zone"),
        (["put", "grades", "alice", "a=1", "--timestamp", "nan"], "not a time"),
        (["put", "table:market", "CA", "a=1"], "reserved"),
        (["scan", "grades", "--tombstones", "--limit", 0], "leave out --tombstones"),
    ],
)
def test_a_mistake_is_named_and_creates_nothing(cells, arguments, message):
    result = cells(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert list(Path().iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["get", "grade", "alice"], 'did you mean "grades"?'),
        (["get", "grades", "zoe"], 'no live row "zoe"'),
        (["delete", "grades", "alice", "maths"], 'did you mean "math"?'),
        (["save", "colonnade.db"], "saving would destroy it"),
    ],
)
def test_a_wrong_name_is_named(filled, arguments, message):
    result = filled(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr
