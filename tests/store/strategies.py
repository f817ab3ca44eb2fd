"""Names come from pools of three, and times from a handful, so that steps collide."""

from datetime import datetime, timedelta, timezone

import polars as pl
from hypothesis import strategies as st

from colonnade.store import Column
from tests.store.model import Step

KEYS = ("alice", "bob", "carol")
NAMES = ("art", "math", "music")
START_S = 2.0

keys = st.sampled_from(KEYS)
names = st.sampled_from(NAMES)
# The clock starts among these, so a write with no timestamp meets older, equal and newer cells.
times = st.sampled_from([0, 1.0, 2.0, 3.0, 7.0, 1e9])
timestamps = st.none() | times
ttls = st.sampled_from([None, 1, 5])
waits = st.sampled_from([1, 4, 5, 10])
graces = st.sampled_from([0, 1, 5, 100])

zones = st.integers(-86399, 86399).map(lambda seconds: timezone(timedelta(seconds=seconds)))
values = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(),
    st.text(),
    st.binary(),
    st.just("long " * 400),
    st.dates(),
    st.datetimes(
        datetime(1, 1, 2), datetime(9999, 12, 30), timezones=st.just(timezone(timedelta(0))) | zones
    ),
)
columns = st.builds(Column, names, values, timestamps)
rows = st.dictionaries(names, values)

# The edges of Unicode, of ASCII and of the surrogates, and a pair that UTF-16 sorts the other way.
awkward_keys = st.text("\0ab\x7f\x80\ud7ff\ue000\uffff\U00010000\U0010ffff", max_size=2)


def ranges(bounds):
    bound = st.none() | bounds
    flags = dict.fromkeys(["inclusive_start", "inclusive_end", "reverse"], st.booleans())
    return st.fixed_dictionaries({}, optional={"start": bound, "end": bound, "prefix": bound, **flags})


limits = st.none() | st.integers(0, 3)


@st.composite
def frame_puts(draw):
    row_keys = draw(st.lists(keys, max_size=4))

    def column(cells):
        return draw(st.lists(cells, min_size=len(row_keys), max_size=len(row_keys)))

    data = {"student": pl.Series(row_keys, dtype=pl.String)}
    for name in draw(st.lists(names, unique=True)):
        cells = draw(st.sampled_from([st.integers(0, 100), st.floats(), st.text(max_size=3), st.dates()]))
        data[name] = column(st.none() | cells)
    timestamp = draw(timestamps | st.just("at"))
    if timestamp == "at":
        data["at"] = pl.Series(column(times.map(float)), dtype=pl.Float64)
    return Step("put_frame", pl.DataFrame(data), key="student", timestamp=timestamp, ttl=draw(ttls))


def step(method, *arguments, **options):
    return st.builds(Step, st.just(method), *arguments, **options)


steps = st.one_of(
    step("put", keys, columns, ttl=ttls),
    step("put_row", keys, rows, timestamp=timestamps, ttl=ttls),
    step("delete_column", keys, names, timestamp=timestamps),
    step("delete_row", keys, timestamp=timestamps),
    step("wait", waits),
)
stories = st.lists(steps, max_size=20)

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=6), inner, max_size=3),
    max_leaves=8,
)
