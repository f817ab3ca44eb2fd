"""Every short story of one group of events, and a few long ones."""

from datetime import datetime, timedelta
from itertools import count, permutations, product

import pytest

import colonnade as cn
from colonnade.errors import ColonnadeError
from tests.promise.player import START
from tests.promise.reference import ALLOWED_AHEAD
from tests.promise.window_player import GROUPS, VALUES, EventShape, Question, WindowPlayer, group_fields

HOUR = timedelta(hours=1)
OLD, RECENT = START - 2 * HOUR, START - HOUR


class Story:
    """A group and a neighbour, with five keys. It begins with 1e18 in the first and 1e-6 in the second."""

    def __init__(self, player, number):
        self.player, self.keys = player, range(5 * number, 5 * number + 5)
        self.group = len(GROUPS) + 2 * number
        self.neighbour = self.group + 1
        self.opening = [self.event(0, RECENT, 1e18), self.event(1, OLD, 1e-6)]
        self.first = self.opening[0][0]

    def event(self, key, at, amount, **given):
        return self.player.record(self.keys[key], at, group=self.group, amount=amount, happened=at, **given)

    def put(self, *arguments, **given):
        self.player.put(self.event(*arguments, **given))


WRITES = {
    "new": lambda story: story.put(2, story.player.clock.now(), 3.0),
    "late": lambda story: story.put(3, OLD, -1e18),
    "tied": lambda story: story.put(4, RECENT, 0.0),
    "future": lambda story: story.put(2, story.player.clock.now() + ALLOWED_AHEAD, 0.1),
    "redeliver": lambda story: story.player.put(story.opening[0]),
    "correct": lambda story: story.player.update(story.first, amount=-0.0),
    "move": lambda story: story.put(0, story.player.clock.now(), 1e18),
    "regroup": lambda story: story.player.update(story.first, **group_fields(story.neighbour)),
    "blank": lambda story: story.player.update(story.first, **dict.fromkeys([*VALUES, "happened"])),
    "delete": lambda story: story.player.delete(story.first),
}
SHARED = {
    "ingest": lambda player, stories: player.ingest(
        [story.event(key, RECENT, 0.1 * key) for story in stories for key in (0, 3, 3)]
    ),
    "wait": lambda player, stories: player.wait(3 * HOUR),
    "step back": lambda player, stories: None if player.dropped_before else player.wait(-3 * HOUR),
    "compact": lambda player, stories: player.compact(),
    "reopen": lambda player, stories: (player.reopen(), player.swap_stores()),
    "erase": lambda player, stories: [player.erase(story.first) for story in stories],
    "erase group": lambda player, stories: [player.erase_group(story.neighbour) for story in stories],
}
BACKFILL = {
    "add a field": lambda player, stories: (player.add_a_field(), player.wait(HOUR)),
    "backfill": lambda player, stories: player.backfill(WindowPlayer.put_many),
}
SHAPES = {
    "expiring": EventShape(key="int", ttl=6, retention=2),
    "own times": EventShape(by=("card", "shop"), time="happened", own_time=True, hops=True),
    "timed keys": EventShape(key="timed", retention=2),
}


def batches(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


def play(shape, arguments, plots):
    """Stories that differ only in their writes share a store and a clock, each on groups of its own."""
    with WindowPlayer.playing(shape, arguments) as player:
        stories = [Story(player, number) for number in range(len(plots))]
        groups = [group for story in stories for group in (story.group, story.neighbour)]
        try:
            player.put_many([event for story in stories for event in story.opening])
            player.note_reads(groups[:1])
            for steps in zip(*plots, strict=True):
                if steps[0] in WRITES or steps[0] == "ingest":
                    player.wait(HOUR)
                if steps[0] in WRITES:
                    for story, step in zip(stories, steps, strict=True):
                        WRITES[step](story)
                else:
                    (SHARED | BACKFILL)[steps[0]](player, stories)
                player.note_reads(groups)
            player.check_everything(groups, moments=2)
        except Exception as error:
            error.add_note(f"the stories, by group: {dict(zip(groups[::2], plots, strict=True))}")
            raise


@pytest.mark.usefixtures("tiny_storage")
@pytest.mark.parametrize("shape", SHAPES)
def test_every_story_of_up_to_three_steps_replays(shape, tmp_path, full):
    """By default, each pair of writes."""
    steps = [WRITES, *([name] for name in SHARED)] if full else [WRITES]
    serials = count()
    for length in (1, 2, 3) if full else [2]:
        for outline in product(steps, repeat=length):
            for plots in batches(list(product(*outline)), 100):
                play(SHAPES[shape], {"location": tmp_path / f"{next(serials)}.db"}, plots)


@pytest.mark.usefixtures("tiny_storage")
def test_each_write_replays_through_all_the_other_steps(store_locations):
    shape = SHAPES["timed keys" if store_locations.is_service else "own times"]
    play(shape, store_locations.new_store(), [(write, *BACKFILL, *SHARED) for write in WRITES])


def test_a_large_group_replays_as_it_grows_and_empties_at_the_real_sizes(tmp_path, full):
    """It is built from an ingest, grows by rows that come in no order, and loses whole stretches."""
    size = 5000 if full else 300
    with WindowPlayer.playing(
        EventShape(key="int", own_time=True), {"location": tmp_path / "large.db"}
    ) as player:
        random, keys = player.random, count()

        def events(many, *, hours):
            now = player.clock.now()
            ages = (timedelta(seconds=random.randint(0, hours * 3600)) for _ in range(many))
            return [player.record(next(keys), now - age, group=0, units=age.seconds) for age in ages]

        def read():
            edge = random.choice(player.sent)[1]["event"] + random.choice([0, 1, 3]) * HOUR
            player.note_reads(
                [], [Question(0, min(edge, player.clock.now())), Question(0, player.clock.now())]
            )
            player.wait(HOUR / 4)

        player.ingest(events(size, hours=4))
        read()
        for write, hours in [(player.put_many, 0), (player.put_many, 6), (player.ingest, 6)]:
            for batch in batches(events(size // 2, hours=hours), 100):
                write(batch)
            read()
        in_order = sorted(player.sent, key=lambda sent: sent[1]["event"])
        for key, _ in in_order[size // 2 : size]:
            player.delete(key)
        read()
        player.ingest([(key, values | group_fields(1)) for key, values in in_order[size:-3]])
        read()
        player.check_everything([0, 1], moments=1)


class Reading(cn.Contract):
    id: int
    sensor: str
    at: datetime
    real: float
    whole: int


readings = cn.Table("readings", Reading, key="id", event_time="at")


@pytest.mark.parametrize(("field", "large"), [("real", 1e308), ("whole", 2**63 - 1)])
def test_a_sum_is_refused_on_both_edges_only_while_it_does_not_fit(field, large, clock):
    totals = cn.Aggregate("totals", readings, by="sensor", features={"total": cn.Sum(field)})
    for signs in set(permutations([1, 1, -1])):
        with cn.FeatureStore(clock=clock) as store:
            for seen, sign in enumerate(signs, 1):
                row = {"id": seen, "sensor": "a", "at": clock.now(), "real": 0.0, "whole": 0}
                store.put(readings, row | {field: sign * large})
                clock.advance(1)
                labels, times = [{"sensor": "a", "at": clock.now()}], sum(signs[:seen])
                if times < 2:
                    joined = store.join(labels, totals, at="at")["total"].item()
                    assert store.get(totals, "a").total == joined == times * large
                    continue
                with pytest.raises(ColonnadeError) as online:
                    store.get(totals, "a")
                with pytest.raises(type(online.value)):
                    store.join(labels, totals, at="at")
