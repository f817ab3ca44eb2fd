"""A stored group against a plain list, with nodes so small that they split and merge all the time."""

import math
from datetime import datetime
from decimal import Decimal
from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

import colonnade as cn
from colonnade.features.windows.group import Group, GroupEdit, NodeRows, Sizes
from colonnade.features.windows.reading import GroupFeatures
from colonnade.features.windows.verify import TreeCheck


class Event(cn.Contract):
    id: int
    group: str
    at: datetime
    x: float | None
    n: int | None
    d: Decimal | None = Field(decimal_places=2)


FUNCTIONS = [cn.Count, cn.Distinct, cn.Sum, cn.Mean, cn.Std, cn.Min, cn.Max, cn.Last]
WITHIN_US = 12_000
events = cn.Table("events", Event, key="id", event_time="at")
everything = cn.Aggregate(
    "everything",
    events,
    by="group",
    features={"rows": cn.Count(), "idle": cn.SinceLast()}
    | {
        f"{function.name}_{field}_{within}": function(field, within=within)
        for field in "xnd"
        for function in FUNCTIONS
        for within in (None, "12ms")
    },
)
features = GroupFeatures(everything.definition, events.schema, None)

floats = st.sampled_from([None, 0.0, -0.0, 0.1, 1e18, -1e18, 1e-6, 5e-324, 1e150, 3.0])
ints = st.sampled_from([None, 0, 1, -7, 2**55 + 1])
decimals = st.sampled_from([None, Decimal("0.10"), Decimal("-3.25"), Decimal("9" * 30 + ".99")])
times_us = st.integers(0, 30).map(lambda ms: 1000 * ms)
changes = st.dictionaries(
    st.integers(0, 60), st.tuples(times_us, floats, ints, decimals), min_size=1, max_size=30
)
deletes = st.tuples(st.integers(0, 60), st.integers(1, 40)).map(
    lambda run: dict.fromkeys(range(run[0], sum(run)))
)
sizes = st.builds(Sizes, st.integers(0, 3), st.integers(1, 6), st.integers(2, 6))


def expected_of(function, values):
    """`values` are in order of time and key."""
    count, total = len(values), sum(map(Fraction, values))
    signed = sorted(values, key=lambda value: (value, math.copysign(1, value)))
    if function in ("count", "distinct"):
        return len(values if function == "count" else set(values))
    if function == "sum":
        return float(total) if values and isinstance(values[0], float) else total
    if count < 1 + (function == "std"):
        return None
    if function == "mean":
        return math.fsum(values) / count if isinstance(values[0], float) else float(total / count)
    if function == "std":
        return math.sqrt(sum((Fraction(value) - total / count) ** 2 for value in values) / (count - 1))
    return repr({"min": signed[0], "max": signed[-1], "last": values[-1]}[function])


def check_answers(group, held, end_us):
    found = features.of("g", group, now_us=0, end_us=end_us)
    before = sorted(event for event in held.values() if event[0] < end_us)
    assert found["rows"] == len(before)
    assert found["idle"] == ((end_us - before[-1][0]) / 1e6 if before else None)
    for window in everything.definition.windows[2:]:
        column, start_us = 2 + "xnd".index(window.field), end_us - WITHIN_US if window.within_us else 0
        values = [event[column] for event in before if event[0] >= start_us and event[column] is not None]
        expected = expected_of(window.function, values)
        assert (repr(found[window.name]) if isinstance(expected, str) else found[window.name]) == expected


class Stored:
    """One group, in a dict."""

    def __init__(self, sizes):
        self.sizes, self.head, self.nodes, self.opened = sizes, None, {}, set()

    def read(self, keys):
        self.opened.update(keys)
        return list(map(self.nodes.get, keys))

    def change(self, removed, added):
        rows = NodeRows(self.read, self.nodes.update)
        self.head = GroupEdit(features.layout, "g", self.head, rows, self.sizes).apply(removed, added)
        rows.flush()
        self.nodes = {key: row for key, row in self.nodes.items() if row}

    def group(self):
        return Group(features.layout, "g", self.head, self.read)


@given(sizes, st.lists(st.tuples(changes | deletes, st.integers(0, 45)), min_size=2, max_size=8), changes)
def test_a_group_answers_as_a_plain_list_does_and_leaves_nothing_behind(sizes, steps, first):
    held, stored = {}, Stored(sizes)
    for step, end_ms in [(first, 45), *steps, (dict.fromkeys(range(61)), 45)]:
        removed = [held.pop(key) for key in step if key in held]
        added = {key: (new[0], key, *new[1:]) for key, new in step.items() if new}
        held |= added
        stored.change(removed, list(added.values()))
        check_answers(stored.group(), held, 1000 * end_ms)
        walk = TreeCheck(features.layout, stored.read)
        if stored.head:
            walk.group("g", stored.head)
        assert walk.node_rows == len(stored.nodes)
    assert stored.head is None


def in_turn(count):
    return [(place, place, float(place % 5), 1, None) for place in range(count)]


def test_a_read_opens_a_few_nodes_of_each_level():
    stored = Stored(Sizes(0, 4, 4))
    stored.change([], in_turn(4**6))
    stored.opened.clear()
    found = features.of("g", stored.group(), now_us=0, end_us=4001)
    assert (found["rows"], found["distinct_x_None"]) == (4001, 5)
    assert len(stored.opened) <= 4 * 5 < len(stored.nodes) / 50


def test_a_tree_shrinks_with_its_events():
    stored = Stored(Sizes(0, 9, 9))
    stored.change([], in_turn(1000))
    before = len(stored.nodes)
    stored.change([event for event in in_turn(1000) if event[0] % 9], [])
    assert len(stored.nodes) < before / 3
