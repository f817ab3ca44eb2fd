"""Random stories, in which every read is noted and must be replayed."""

from dataclasses import replace
from datetime import timedelta
from math import ceil

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.promise.player import PLACES, Player, Shape
from tests.promise.window_player import GROUPS, VALUES, EventShape, WindowPlayer, group_fields

pytestmark = pytest.mark.usefixtures("tiny_storage")

KEYS = range(3)
keys = st.sampled_from(KEYS)
ages = st.integers(0, 5)  # few, so that ties are common
options = {
    "dates": st.booleans(),
    "ttl": st.sampled_from([None, None, 2, 4, 5]),
    "delay": st.sampled_from([None, None, 0, 1, 3]),
    "place": st.sampled_from(PLACES),
    "stamped": st.booleans(),
    "retention": st.sampled_from([None, None, 2]),
}
shapes = st.builds(Shape, key=st.sampled_from(["text", "int", "pair"]), **options)
event_shapes = st.builds(
    EventShape,
    key=st.sampled_from(["text", "int", "pair", "timed"]),
    by=st.sampled_from([("card",), ("card", "shop")]),
    time=st.sampled_from([None, "happened"]),
    own_time=st.booleans(),
    hops=st.booleans(),
    **options,
).map(lambda shape: replace(shape, time=None) if shape.ttl else shape)
rows = st.tuples(keys, ages, st.none() | ages)


def record(player, key, age, known_age):
    return player.record(key, player.ago(age), player.ago(known_age))


class Stories(RuleBasedStateMachine):
    asked = KEYS

    def __init__(self, locations):
        super().__init__()
        self.locations, self.player = locations, None

    @initialize(shape=shapes, ticking=st.booleans())
    def declare(self, shape, ticking):
        """On a ticking clock each write has a time of its own. On the other, only a wait moves time."""
        self.player, self.ticking = Player(shape, self.locations.new_store()), ticking

    def tick(self):
        self.player.wait(self.player.shape.span(self.ticking))

    @rule(row=rows)
    def put(self, row):
        self.tick()
        self.player.put(record(self.player, *row))

    @rule(batch=st.lists(rows, min_size=1, max_size=6), way=st.sampled_from([Player.ingest, Player.put_many]))
    def write_batch(self, batch, way):
        self.tick()
        way(self.player, [record(self.player, *row) for row in batch])

    @rule(key=keys, minutes=st.sampled_from([5, 6]), way=st.sampled_from([Player.ingest, Player.put_many]))
    def write_ahead_of_the_clock(self, key, minutes, way):
        player = self.player
        way(player, [player.record(key, player.event(player.clock.now() + timedelta(minutes=minutes)))])

    @precondition(lambda self: self.player.sent)
    @rule(back=st.integers(0, 9), what=st.sampled_from(["again", "tie", "delete"]), in_batch=st.booleans())
    def repeat_an_event_time(self, back, what, in_batch):
        self.tick()
        player = self.player
        key, values = player.sent[-1 - back % len(player.sent)]
        if what == "delete":
            player.delete(key, values["event"])
        else:
            write = player.ingest if in_batch else player.put_many
            write([(key, values) if what == "again" else player.record(key, values["event"])])

    @rule(key=keys, age=st.none() | ages)
    def update(self, key, age):
        self.tick()
        self.player.update(key, self.player.ago(age))

    @rule(key=keys, age=st.none() | ages)
    def delete(self, key, age):
        self.tick()
        self.player.delete(key, self.player.ago(age))

    @rule(key=keys)
    def erase(self, key):
        self.player.erase(key)

    @rule(steps=st.integers(1, 4))
    def wait(self, steps):
        self.player.wait(self.player.shape.span(steps))

    @rule(
        days=st.sampled_from([7, 8, 20]),
        batch=st.lists(st.tuples(keys, st.integers(0, 20)), min_size=1, max_size=4),
    )
    def pause_and_catch_up(self, days, batch):
        player = self.player
        player.wait(timedelta(days=days))
        now = player.clock.now()
        player.ingest([player.record(key, player.event(now - timedelta(days=age))) for key, age in batch])

    @precondition(lambda self: self.player.commits and not self.player.wide)
    @rule()
    def add_a_field(self):
        self.player.add_a_field()

    @precondition(lambda self: self.player.wide and self.player.sent)
    @rule(way=st.sampled_from([Player.ingest, Player.put_many]))
    def backfill(self, way):
        self.tick()
        self.player.backfill(way)

    @precondition(lambda self: self.player.commits and not self.player.shape.retention)
    @rule(row=rows, days=st.sampled_from([-4000, 4000]), elsewhere=st.booleans())
    def write_with_a_wrong_clock(self, row, days, elsewhere):
        self.tick()
        if elsewhere:
            self.player.write_elsewhere(timedelta(days=days))
        else:
            self.player.put_with_a_wrong_clock(record(self.player, *row), timedelta(days=days))

    # A row that retention has dropped as expired cannot come back with the clock.
    @precondition(lambda self: not self.player.dropped_before)
    @rule(steps=st.integers(1, 4))
    def step_back(self, steps):
        self.player.wait(-self.player.shape.span(steps))

    @rule(upkeep=st.sampled_from([Player.compact, Player.reopen, Player.write_elsewhere]))
    def do_what_changes_no_answer(self, upkeep):
        upkeep(self.player)

    @rule(key=keys, age=ages)
    def look_back(self, key, age):
        self.player.check_one(key, self.player.clock.now() - self.player.shape.span(age))
        self.player.check_the_past_stands(KEYS)

    @invariant()
    def each_read_is_right(self):
        self.player.note_reads(self.asked)

    def teardown(self):
        if self.player:
            try:
                self.player.check_everything(self.asked)
            finally:
                self.player.close()


class WindowStories(Stories):
    """The same steps and a few more, on a table of events that is read through aggregates."""

    asked = range(len(GROUPS))
    groups, events = st.sampled_from(asked), st.integers(0, 11)

    @initialize(shape=event_shapes, ticking=st.booleans(), seed=st.integers(0, 999), crowd=st.integers(0, 12))
    def declare(self, shape, ticking, seed, crowd):
        self.player, self.ticking = WindowPlayer(shape, self.locations.new_store(), seed), ticking
        if crowd:
            self.player.ingest([record(self.player, key, key % 6, None) for key in range(crowd)])

    def sent_key(self, back):
        sent = self.player.sent
        return sent[-1 - back % len(sent)][0] if sent else self.player.key(back, self.player.ago(0))

    @rule(key=events, age=ages, side=st.sampled_from([-1, 0, 1]))
    def put_beside_an_edge(self, key, age, side):
        self.tick()
        player = self.player
        moment = player.clock.now() - player.shape.span(age) + timedelta(microseconds=side)
        player.put(player.record(key, player.event(moment)))

    @rule(back=events, amount=st.sampled_from(VALUES["amount"]), group=st.none() | groups)
    def update(self, back, amount, group):
        self.tick()
        self.player.update(self.sent_key(back), amount=amount, **{} if group is None else group_fields(group))

    @rule(back=events, age=ages)
    def correct_a_time(self, back, age):
        self.tick()
        self.player.update(self.sent_key(back), happened=self.player.ago(age))

    @rule(back=events, age=st.none() | ages)
    def delete(self, back, age):
        self.tick()
        self.player.delete(self.sent_key(back), self.player.ago(age))

    @rule(back=events, group=st.none() | st.sampled_from(asked[:-1]))
    def erase(self, back, group):
        if group is None:
            self.player.erase(self.sent_key(back))
        else:
            self.player.erase_group(group)

    @rule(change=st.sampled_from([WindowPlayer.swap_stores, WindowPlayer.declare_another_aggregate]))
    def deploy(self, change):
        change(self.player)

    @rule(group=st.sampled_from(asked[:-1]), age=ages)
    def look_back(self, group, age):
        self.player.check_one(group, self.player.clock.now() - self.player.shape.span(age))


def examples_on(locations, *, share=1):
    examples = settings().max_examples * share
    if locations.is_service:
        # Shrinking takes minutes on a server. A fault that is not the engine's own shrinks on the file.
        return settings(max_examples=ceil(examples / 10), phases=[Phase.generate])
    return settings(max_examples=int(examples / 3))


def test_a_training_row_is_what_serving_returned(store_locations):
    run_state_machine_as_test(lambda: Stories(store_locations), settings=examples_on(store_locations))


def test_a_computed_training_row_is_what_serving_returned(store_locations):
    examples = examples_on(store_locations, share=0.15)
    run_state_machine_as_test(lambda: WindowStories(store_locations), settings=examples)


def test_a_batch_equals_its_rows_put_one_by_one(store_locations):
    @examples_on(store_locations)
    @given(shape=shapes, batches=st.lists(st.lists(rows, min_size=1, max_size=8), min_size=1, max_size=3))
    def check(shape, batches):
        outcomes = []
        for write in (Player.ingest, Player.put_many, lambda player, batch: [*map(player.put, batch)]):
            with Player.playing(shape, store_locations.new_store()) as player:
                for batch in batches:
                    write(player, [record(player, *row) for row in batch])
                    player.note_reads(KEYS)
                    player.wait(shape.step)
                moments = [
                    (key, shape.place[1] + shape.span(step))
                    for key in KEYS
                    for step in range(-5 * player.reference.can_reconstruct(shape.dates), len(batches))
                ]
                history = [player.store.history(player.table, shape.key_fields(key)) for key in KEYS]
                outcomes.append(
                    (
                        [read.answer for read in player.reads],
                        player.join(moments),
                        [
                            changes.drop("_commit").sort("_committed_at", "event", maintain_order=True).rows()
                            for changes in history
                        ],
                    )
                )
        assert outcomes[0] == outcomes[1] == outcomes[2]

    check()
