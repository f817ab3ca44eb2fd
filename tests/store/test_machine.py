"""Random stories, played on a keyspace and on a dict of dicts, which must agree after every step."""

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from colonnade.store import Keyspace
from colonnade.testing import FakeClock
from tests.store import strategies as some
from tests.store.model import Model, Step, cells_in, contents_of, outcome


class Gradebook(RuleBasedStateMachine):
    students = Bundle("students")

    def __init__(self, places, save_file):
        super().__init__()
        self.places, self.save_file = places, save_file
        self.clock = FakeClock(some.START_S)
        self.model = Model(self.clock)
        self.location = places.new()
        self.school = Keyspace(self.location, clock=self.clock)
        self.grades = self.school.create_column_family("grades")

    def teardown(self):
        self.school.close()

    def play(self, step):
        got, expected = step.play(self.clock, self.grades, self.model)
        assert got == expected

    def switch_to(self, school):
        self.school, self.grades = school, school.get_column_family("grades")

    @initialize(target=students, key=some.keys, values=some.rows, timestamp=some.timestamps, ttl=some.ttls)
    def enrol(self, key, values, timestamp, ttl):
        return self.put_row(key, values, timestamp, ttl)

    @rule(target=students, key=some.keys, column=some.columns, ttl=some.ttls)
    def put(self, key, column, ttl):
        self.play(Step("put", key, column, ttl=ttl))
        return key

    @rule(target=students, key=some.keys, values=some.rows, timestamp=some.timestamps, ttl=some.ttls)
    def put_row(self, key, values, timestamp, ttl):
        self.play(Step("put_row", key, values, timestamp=timestamp, ttl=ttl))
        return key

    @rule(step=some.frame_puts())
    def put_frame(self, step):
        self.play(step)

    @rule(key=students, name=some.names, timestamp=some.timestamps)
    def delete_column(self, key, name, timestamp):
        self.play(Step("delete_column", key, name, timestamp=timestamp))

    @rule(key=students, timestamp=some.timestamps)
    def delete_row(self, key, timestamp):
        self.play(Step("delete_row", key, timestamp=timestamp))

    @rule(seconds=some.waits | st.just(-3))
    def wait(self, seconds):
        self.clock.advance(seconds)

    @rule(grace=some.graces)
    def compact(self, grace):
        self.play(Step("compact", grace=grace))

    @rule(key=students, name=some.names)
    def read(self, key, name):
        def from_store():
            return cells_in({name: self.grades.get_column(key, name)})

        assert outcome(from_store) == outcome(lambda: cells_in({name: self.model.cell(key, name)}))
        assert self.grades.has_row(key) == bool(self.model.live(key))
        assert self.grades.row_keys() == list(self.grades.get_rows(some.KEYS)) == self.model.keys_in()
        assert self.grades.row_count() == len(self.model.keys_in())

    @rule(bounds=some.ranges(some.keys | st.just("b")), names=st.lists(some.names), limit=some.limits)
    def query(self, bounds, names, limit):
        inside = self.model.keys_in(**bounds)
        assert [row.key for row in self.grades.range_query(**bounds, limit=limit)] == inside[:limit]
        cut = {
            key: {name: cell for name, cell in self.model.live(key).items() if name in names}
            for key in inside
        }
        found = self.grades.query_with_filter(names, **bounds, limit=limit)
        expected = [(key, cells_in(cells)) for key, cells in cut.items() if cells][:limit]
        assert [(row.key, cells_in(row.columns)) for row in found] == expected

    @precondition(lambda self: self.places.engine != "valkey")
    @rule(step=some.steps.filter(lambda step: step.method != "wait"))
    def roll_back(self, step):
        with pytest.raises(InterruptedError), self.school.transaction():
            step.play(self.clock, self.grades)
            raise InterruptedError

    @rule()
    def save_and_load(self):
        self.school.save(self.save_file)
        self.school.close()
        self.location = self.places.new()
        self.switch_to(Keyspace.load(self.save_file, self.location, clock=self.clock))

    @precondition(lambda self: self.location is not None)
    @rule()
    def reopen(self):
        self.school.close()
        self.switch_to(Keyspace(self.location, clock=self.clock))

    @invariant()
    def has_the_same_live_cells_and_tombstones(self):
        assert contents_of(self.grades) == self.model.contents()


def test_the_store_agrees_with_a_dict_of_dicts(places, tmp_path):
    examples = settings().max_examples // (4 if places.is_service else 1)
    run_state_machine_as_test(
        lambda: Gradebook(places, tmp_path / "school.json"), settings=settings(max_examples=examples)
    )
