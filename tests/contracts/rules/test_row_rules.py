"""`@rule`: one verdict on a record and on a row, with Python as the only judge."""

import importlib
import operator
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from functools import cached_property
from typing import Annotated
from unittest.mock import patch

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, ValidationError, computed_field

import colonnade as cn
from colonnade.contracts import Description, explain, revise
from colonnade.contracts.frames import accepting, row_rules
from colonnade.errors import UsageError
from tests.contracts import parity
from tests.contracts.generated_rules import Colour, a_case_of_rules, declared


class Span(cn.Contract):
    start: int
    end: int | None
    note: str = ""

    @cn.rule
    def in_order(self) -> bool:
        """A span ends
        after it starts

        More, for a reader of the code.
        """
        return self.end is None or self.end > self.start


def broken_by(contract, **columns):
    """The rows that break a rule, on which a frame and its records must agree."""
    frame = pl.DataFrame(columns)
    verdict = parity.by_frame(contract, frame)
    assert verdict == parity.by_records(contract, frame.rows(named=True))
    assert contract.check_frame(frame.to_dicts()).errors.equals(contract.check_frame(frame).errors)
    return [row for row, *_ in verdict[1]]


def with_rule(test, **fields):
    lines = "".join(f"    {name}: fields[{name!r}]\n" for name in fields)
    source = f"class C(Contract):\n{lines}    @rule\n    def holds(self):\n        return {test}\n"
    return declared(source, fields=fields)["C"]


def is_compiled(contract):
    return "(vectorised)" in repr(contract.describe())


def test_an_error_has_the_rules_name_its_docstring_and_the_values_that_it_read():
    errors = Span.check_frame(pl.DataFrame({"start": [1, 5, 1], "end": [2, 3, None]})).errors
    assert errors.rows() == [(1, None, "in_order", "start=5, end=3", "A span ends after it starts")]
    with pytest.raises(ValidationError) as refusal:
        Span(start=5, end=3)
    assert explain(refusal.value) == "start=5, end=3: A span ends after it starts"


def test_a_row_gets_every_rule_that_it_breaks_but_none_if_a_field_is_bad():
    class Short(Span):
        @cn.rule
        def is_noted(self):
            return self.note != ""

    frame = pl.DataFrame({"start": ["5", "x"], "end": [3, 3]})
    assert Short.check_frame(frame).errors["type"].to_list() == ["in_order", "is_noted", "int_parsing"]
    assert broken_by(Short, **frame.to_dict()) == [0, 0, 1]


@settings(max_examples=150)
@given(seed=st.integers(0, 2**32), rows=st.integers(1, 40))
def test_generated_rules_judge_a_frame_as_they_judge_its_records(seed, rows):
    parity.compare(seed, rows, a_case_of_rules)


def test_the_parity_check_notices_a_translation_that_accepts_what_it_is_unsure_of():
    def careless(rule, description):
        test = accepting(rule, description)
        return test if test is None else test.fill_null(True)

    with patch.object(row_rules, "accepting", careless), pytest.raises(AssertionError, match="only one edge"):
        for seed in range(200):
            parity.compare(seed, 60, a_case_of_rules)


BIG, DAY = 2**53, timedelta(days=1)


@pytest.mark.parametrize(
    ("test", "types", "good", "bad"),
    [
        ("self.a * self.b <= 100", (int, int), (2**62, -4), (2**62, 4)),
        ("self.a + self.b < 0", (int, int), (-(2**63), -1), (2**63 - 1, 1)),
        ("abs(self.a) <= self.b", (int, int), (-5, 5), (-(2**63), 0)),
        ("self.a // self.b <= 0", (int, int), (-1, 2), (-(2**63), -1)),
        ("self.a <= self.b", (int, float), (BIG, float(BIG)), (BIG + 1, float(BIG))),
        ("self.a / self.b > 0", (float, float), (1.0, 3.0), (1.0, -0.0)),
        ("self.a / 3 != self.b", (float, float), (5.0, 5 * (1 / 3)), (5.0, 5 / 3)),
        ("self.a * 9 - self.a * 9 >= self.b", (float, float), (1.0, 0.0), (1e308, 0.0)),
        ("self.a > 0 or self.b > 0", (int | None, int), (0, 1), (None, 1)),
        ("not (self.a > 0 and self.b > 0)", (int | None, int), (1, 0), (None, 0)),
        ("self.a not in (None, 1) or self.b", (int | None, bool), (2, False), (None, False)),
        ("self.a + timedelta(1) > self.b", (date, date), (date.min, date.min), (date.max, date.min)),
        ("self.a - self.b == self.a", (date, timedelta), (date.max, DAY / 2), (date.max, -DAY / 2)),
        ("self.a is Colour.RED or len(self.b) > 1", (Colour, str), ("red", "é"), ("green", "é")),
        (
            "(self.a - self.b).days == 0",
            (datetime, datetime),
            (datetime(2024, 1, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, tzinfo=UTC)),
            (datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, 1, tzinfo=UTC)),
        ),
    ],
)
def test_a_compiled_rule_accepts_nothing_on_which_polars_and_python_differ(test, types, good, bad):
    contract = with_rule(test, a=types[0], b=types[1])
    assert is_compiled(contract)
    assert broken_by(contract, a=[good[0], bad[0]], b=[good[1], bad[1]]) == [1]


def calls_of(function, action):
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    try:
        action()
    finally:
        sys.setprofile(None)
    return calls.count(function.__code__)


def test_the_function_runs_only_on_the_rows_that_polars_does_not_accept():
    frame = pl.DataFrame({"start": range(1000), "end": 998})
    assert calls_of(Span.in_order, lambda: Span.check_frame(frame)) == 2


def test_a_rule_that_only_python_can_judge_leaves_the_fields_on_their_own_path():
    contract = with_rule("self.a.isupper()", a=str, b=Annotated[int, Field(ge=0)])
    assert repr(contract.describe()).count("vectorised") == 2
    assert "rule holds (each row)" in repr(contract.describe())
    assert broken_by(contract, a=["A", "a", "A"], b=[0, 0, -1]) == [1, 2]


def test_a_rule_with_no_source_still_holds():
    scope = {"cn": cn}
    exec("class C(cn.Contract):\n a: int\n @cn.rule\n def holds(self): return self.a > 0", scope)
    assert not is_compiled(scope["C"])
    assert broken_by(scope["C"], a=[1, 0]) == [1]


def test_a_file_that_was_edited_after_it_was_loaded_does_not_speak_for_the_rule(tmp_path, monkeypatch):
    source = (
        "import colonnade as cn\nclass C(cn.Contract):\n a: int\n @cn.rule\n def r(self): return self.a > 5\n"
    )
    # The module edits its own file, so that the class is declared with the wrong source on disk.
    edit = f"import pathlib; pathlib.Path(__file__).write_text({chr(10) + source.replace('> 5', '> 0')!r})\n"
    (tmp_path / "edited_rule.py").write_text(edit + source)
    monkeypatch.syspath_prepend(tmp_path)
    assert broken_by(importlib.import_module("edited_rule").C, a=[6, 3]) == [1]
    del sys.modules["edited_rule"]


def test_a_constant_is_read_anew_for_each_frame():
    limit = 5

    class Limited(cn.Contract):
        a: int

        @cn.rule
        def is_small(self):
            return self.a <= limit

    assert is_compiled(Limited)
    assert broken_by(Limited, a=[4, 6]) == [1]
    limit = 3
    assert broken_by(Limited, a=[4, 6]) == [0, 1]


def test_a_rule_may_use_the_whole_instance():
    class Box(cn.Contract):
        width: int
        depth: int

        @property
        def area(self):
            return self.width * self.depth

        @cn.rule
        def is_small(self):
            return self.area < 10

        @cn.rule
        def is_narrow(self):
            return operator.attrgetter("width")(self) < self.depth

        @cn.rule
        def has_no_ones(self):
            return all(getattr(self, name) != 1 for name in ("width", "depth"))

    assert broken_by(Box, width=[2, 3, 3, 1], depth=[3, 4, 2, 2]) == [1, 2, 3]


def test_a_rule_may_build_on_the_one_that_it_replaces():
    class Noted(Span):
        @cn.rule
        def in_order(self):
            return super().in_order() or self.note != ""

    assert broken_by(Noted, start=[1, 5, 5], end=[2, 3, 3], note=["", "", "late"]) == [1]


def test_a_rule_sees_values_after_their_validators_also_in_rows_that_have_passed_them():
    class Rate(cn.Contract):
        rate: Annotated[float, AfterValidator(lambda percent: percent / 100)]

        @computed_field
        def double(self) -> float:
            return 2 * self.rate

        @cn.rule
        def is_a_share(self):
            return self.double <= 1

    assert broken_by(Rate, rate=[50.0, 51.0]) == [1]
    marked = pl.DataFrame({"rate": [0.5, 0.6], "double": [1.0, 1.2], "_checked_by": "Rate"})
    assert Rate.check_frame(marked).errors.select("row", "type").rows() == [(1, "is_a_share")]


@pytest.mark.parametrize(
    ("test", "why"),
    [
        ("1 / self.a > 0", "raised ZeroDivisionError: division by zero"),
        ("self.a or True and 'no'", "gave str"),
        (
            "__import__('polars').col('a') > 0",
            "gave Expr, not bool; a Polars expression goes in a frame_rule",
        ),
    ],
)
def test_a_rule_that_cannot_answer_refuses_the_row_and_says_why(test, why):
    [message] = with_rule(test, a=int).check_frame(pl.DataFrame({"a": [0]})).errors["message"]
    assert message.startswith(f"Breaks the rule holds (the rule {why}")


def test_hidden_values_stay_out_of_a_rules_error():
    class Secret(cn.Contract, hide_input_in_errors=True):
        pin: str

        @cn.rule
        def is_a_number(self):
            return int(self.pin) > 0

    assert "hunter" not in str(Secret.check_frame(pl.DataFrame({"pin": ["hunter"]})).errors.rows())
    with pytest.raises(ValidationError) as refusal:
        Secret(pin="hunter")
    assert "hunter" not in str(refusal.value)


def test_no_way_of_making_an_instance_gets_round_a_rule():
    class Loose(Span):
        def in_order(self):
            return True

    span = Span(start=1, end=2)
    for make in (
        lambda: Span.model_validate_json('{"start": 3, "end": 2}'),
        lambda: Span.model_validate(span.model_copy(update={"start": 3})),
        lambda: Span.model_validate(Span.model_construct(start=3, end=2)),
        lambda: Span.model_validate(Loose(start=3, end=2)),
        lambda: revise(span, {"start": 3}),
    ):
        with pytest.raises(ValidationError, match="in_order"):
            make()
    assert revise(span, {"start": 0}).start == 0


def test_the_rule_of_a_nested_contract_holds():
    class Trip(cn.Contract):
        legs: list[Span]
        whole: Span

    good, bad = {"start": 1, "end": 2, "note": ""}, {"start": 2, "end": 1, "note": ""}
    assert broken_by(Trip, legs=[[good], [good, bad], []], whole=[good, good, bad]) == [1, 2]


def test_a_rule_that_would_not_hold_is_refused_where_it_is_declared():
    class Plain(BaseModel):
        a: int

        @cn.rule
        def holds(self):
            return self.a > 0

    with pytest.raises(UsageError, match="make Plain a Contract"):

        class Outer(cn.Contract):
            inner: Plain

    for wrap in (property, cached_property):
        with pytest.raises(UsageError, match="leave only @rule on it"):

            class Hidden(cn.Contract):
                holds = wrap(cn.rule(lambda self: False))

    with pytest.raises(UsageError, match=r"straight above def <lambda>\(\), which takes no self, cls"):
        cn.frame_rule(lambda cls: pl.len() > 0)
    for mark in (cn.rule, cn.frame_rule):
        with pytest.raises(UsageError, match="with no brackets"):
            mark()


def test_a_description_keeps_its_rules_and_says_which_changed():
    def changes(old, new):
        stored = Description.from_json(old.describe().to_json())
        assert stored == old.describe()
        return [(change.kind, str(change)) for change in stored.changes_to(new.describe())]

    class Bare(cn.Contract):
        a: int

    class Keyed(Bare, unique=[("a",)]):
        pass

    ruled = with_rule("self.a > 0", a=int)
    assert [each.describe().to_json()["version"] for each in (Bare, Keyed, ruled)] == [1, 2, 2]
    assert changes(Bare, ruled) == [("tighter", "rule holds: added")]
    assert changes(ruled, Keyed) == [("looser", "rule holds: removed"), ("other", "unique (a): added")]
    assert changes(ruled, with_rule("self.a > 1", a=int)) == [("tighter", "rule holds: edited")]
    assert changes(ruled, with_rule("(self.a>0)  # the same", a=int)) == []
    assert len(Keyed.describe().build().check_frame([{"a": 1}, {"a": 1}]).rejected) == 1
    with pytest.raises(UsageError, match="use the class itself"):
        ruled.describe().build()


def test_checking_a_record_by_a_rule_loads_no_polars():
    source = (
        "import sys, colonnade as cn\n"
        "class C(cn.Contract):\n a: int\n @cn.rule\n def r(self): return self.a > 0\n"
        "C(a=1); C.describe().to_json(); sys.exit('polars' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", source], check=True)
