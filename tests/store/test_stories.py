"""Every story of up to four steps on one cell. Random stories seldom find the few that matter."""

from itertools import product

from colonnade.store import Column, Keyspace
from colonnade.testing import FakeClock
from tests.store.model import Model, Step, contents_of

# These touch one row, so stories that differ only in them can share a keyspace, each on its own row.
ON_A_ROW = [
    lambda key, n: Step("put", key, Column("math", n)),
    lambda key, n: Step("put", key, Column("math", n, 1)),
    lambda key, n: Step("put", key, Column("math", n, 2)),
    lambda key, n: Step("put", key, Column("math", n, 1), ttl=5),
    lambda key, n: Step("put", key, Column("math", n, 2), ttl=5),
    lambda key, n: Step("delete_column", key, "math"),
    lambda key, n: Step("delete_column", key, "math", timestamp=2),
    lambda key, n: Step("delete_row", key, timestamp=1),
]
ON_THE_FAMILY = [Step("wait", 5), Step("compact", grace=0), Step("compact", grace=5)]


def test_every_story_of_up_to_four_steps_agrees_with_the_model():
    told = sum(tell(outline) for outline in product([None, *ON_THE_FAMILY], repeat=4))
    assert told == (len(ON_A_ROW) + len(ON_THE_FAMILY)) ** 4


def tell(outline):
    """Play each story that fills the outline's blanks, checking after every step, and count them."""
    stories = {}
    for number, makers in enumerate(product(*[[None] if step else ON_A_ROW for step in outline])):
        key = str(number)
        stories[key] = [
            step or make(key, n) for n, (step, make) in enumerate(zip(outline, makers, strict=True))
        ]
    clock = FakeClock(1)
    with Keyspace(clock=clock) as school:
        grades, model = school.create_column_family("grades"), Model(clock)
        for n, shared in enumerate(outline):
            for story in [outline] if shared else stories.values():
                got, expected = story[n].play(clock, grades, model)
                assert got == expected, story[: n + 1]
            for got, expected in zip(contents_of(grades), model.contents(), strict=True):
                assert got == expected, stories[first_difference(got, expected)][: n + 1]
    return len(stories)


def first_difference(got, expected):
    return next(item[0] for item in got + expected if item not in got or item not in expected)
