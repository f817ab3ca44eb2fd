"""The checks can fail: each bug is planted here, and the check that guards against it must object."""

import pytest

from colonnade.store import ColumnFamily, queries, rules
from tests.store import test_properties as properties
from tests.store import test_stories as stories


def test_the_stories_catch_delete_row_ignoring_its_timestamp(monkeypatch):
    delete_row = ColumnFamily.delete_row
    monkeypatch.setattr(ColumnFamily, "delete_row", lambda self, key, timestamp: delete_row(self, key))
    with pytest.raises(AssertionError, match="delete_row"):
        stories.test_every_story_of_up_to_four_steps_agrees_with_the_model()


def test_the_stories_catch_a_compaction_that_ignores_its_grace(monkeypatch):
    can_forget = rules.can_forget
    monkeypatch.setattr(rules, "can_forget", lambda cell, grace_s, now_s: can_forget(cell, 0, now_s))
    with pytest.raises(AssertionError, match="compact"):
        stories.tell([None, None, stories.ON_THE_FAMILY[-1], None])


def test_the_range_property_catches_less_than_for_at_most(monkeypatch):
    between = queries.KeyRange.between
    monkeypatch.setattr(
        queries.KeyRange, "between", lambda *ends, **flags: between(*ends, **flags | {"inclusive_end": False})
    )
    with pytest.raises(AssertionError):
        properties.test_a_range_holds_exactly_the_live_keys_inside_it()
