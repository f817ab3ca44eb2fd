"""Small writes that arrive together share a transaction, and each gets what it would have got alone."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from colonnade import Contract, FeatureStore, Table
from colonnade.errors import PersistenceError, UsageError
from colonnade.features import KeyNotFoundError
from colonnade.features.storage.catalog import Catalog
from colonnade.features.write import grouping
from colonnade.store.limits import MAX_ROW_BYTES
from colonnade.testing import FakeClock
from tests.servers import wait_until


class Note(Contract):
    id: int
    at: datetime
    text: str


notes = Table("notes", Note, key="id", event_time="at")


def note(id, text="", *, day=1):
    return {"id": id, "at": f"2023-01-0{day}T00:00:00Z", "text": text}


@pytest.fixture
def store(store_arguments, clock):
    with FeatureStore(**store_arguments, clock=clock) as store:
        store.put_many(notes, [note(id, day=2) for id in range(3)])
        yield store


@contextmanager
def behind_a_slow_commit(store, *calls):
    """Futures of calls that are all waiting, in order, behind a write that goes on when the block ends."""
    began, released, write_each = threading.Event(), threading.Event(), grouping.write_each

    def slowly(*given):
        if not began.is_set():
            began.set()
            assert released.wait(60)
        return write_each(*given)

    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(len(calls) + 1) as threads:
        patch.setattr(grouping, "write_each", slowly)
        futures = [threads.submit(store.put, notes, note(99))]
        try:
            assert began.wait(60)
            [queue] = [queue for (table, _), queue in store._groups._queues.items() if table is notes]
            for call in calls:
                futures.append(threads.submit(*call))
                wait_until(lambda: len(queue.waiting) == len(futures), "the write is queued")
            yield futures[1:]
        finally:
            released.set()


def test_threads_share_a_transaction_and_each_has_its_own_commit_and_counts(store):
    with behind_a_slow_commit(
        store,
        (store.put_many, notes, [note(5), note(6)]),
        (store.put, notes, note(0, "late")),
        (store.put, notes, note(1, day=2)),
        (store.update, notes, 2, {"text": "changed"}),
        (store.delete, notes, 7),
    ) as futures:
        assert not any(each.done() for each in futures)
    counts = [(it.commit, it.rows, it.late, it.unchanged) for it in (each.result() for each in futures)]
    assert counts == [(3, 2, 0, 0), (4, 1, 1, 0), (None, 0, 0, 1), (5, 1, 0, 0), (6, 1, 0, 0)]
    assert [delta.commit for delta in Catalog(store.engine).stored("notes").log().deltas.values()] == [
        1,
        2,
        6,
    ]
    assert [row and row.text for row in store.get_many(notes, [0, 2, 5, 7])] == ["", "changed", "", None]
    store.verify()


@pytest.mark.parametrize("is_compacted", [False, True])
def test_reverting_a_write_leaves_those_that_arrived_with_it(store, is_compacted):
    _, bad, _ = store.put_each(notes, [[note(5)], [note(0, "bad", day=3), note(6)], [note(7)]])
    if is_compacted:
        store.compact()
    assert store.revert(notes, bad.commit).changes == 2
    assert [row and row.text for row in store.get_many(notes, [5, 0, 6, 7])] == ["", "", None, ""]
    store.verify()


def test_a_table_may_begin_with_writes_that_arrive_together(store, clock):
    drafts = Table("drafts", Note, key="id", event_time="at")
    written = store.put_each(drafts, [[note(1)], [note(2)]])
    labels = [{"id": id, "asked": clock.now()} for id in (1, 2)]
    texts = [store.join(labels, drafts, at="asked", upto=it.commit)["text"].to_list() for it in written]
    assert texts == [["", None], ["", ""]]


def test_writes_in_a_transaction_of_the_caller_have_its_commit(store):
    with store.engine.transaction():
        written = [store.put(notes, note(5)), *store.put_each(notes, [[note(6)], [note(7)]])]
    assert [each.commit for each in written] == [2, 2, 2]


def test_a_write_fails_alone(store):
    with behind_a_slow_commit(
        store,
        (store.put, notes, note(5)),
        (store.update, notes, 8, {"text": "no such key"}),
        (store.update, notes, 1, {"text": 1}),
        (store.put_many, notes, [note(7), note(9, "x" * MAX_ROW_BYTES)]),
        (store.put, notes, note(6)),
    ) as futures:
        pass
    errors = [each.exception() and type(each.exception()) for each in futures]
    assert errors == [None, KeyNotFoundError, ValidationError, UsageError, None]
    assert [row is not None for row in store.get_many(notes, [5, 6, 7, 9])] == [True, True, False, False]


def test_a_commit_that_fails_acknowledges_none_and_is_tried_once(store, monkeypatch):
    tries, transaction = [], store.engine.transaction

    @contextmanager
    def failing_to_commit(*tables):
        # In an outermost block, a write to a server commits by itself.
        with transaction(*tables), transaction():
            yield
            tries.append(tables)
            raise PersistenceError("the disk failed")

    monkeypatch.setattr(store.engine, "transaction", failing_to_commit)
    outcomes = store.put_each(notes, [[note(id)] for id in (5, 6, 7)])
    assert ([str(each) for each in outcomes], len(tries)) == (["the disk failed"] * 3, 1)
    assert store.get_many(notes, [5, 6, 7]) == [None] * 3


def test_an_interrupted_caller_leaves_the_rest_of_its_group_to_be_written(store):
    class Interrupting(dict):
        def keys(self):
            if not interrupted:
                interrupted.append(True)
                raise KeyboardInterrupt
            return super().keys()

    interrupted = []
    with behind_a_slow_commit(
        store, (store.put, notes, note(5)), (store.update, notes, 1, Interrupting(text="new"))
    ) as futures:
        pass
    # Either caller may have been the one to commit for both.
    landed = [store.get(notes, 5) is not None, store.get(notes, 1).text == "new"]
    assert landed == [each.exception() is None for each in futures] and sum(landed) == 1


def test_a_thread_with_a_transaction_open_does_not_queue_behind_one_that_waits_for_it(store):
    with ThreadPoolExecutor(1) as thread:
        with store.engine.transaction():
            waiting = thread.submit(store.put, notes, note(5))
            [queue] = store._groups._queues.values()
            wait_until(lambda: queue.is_committing, "the other thread waits for the lock")
            store.delete(notes, 0)
        assert waiting.result().rows == 1


rows = st.builds(note, st.integers(0, 3), st.sampled_from(["a", "b", None]), day=st.integers(1, 3))


@given(st.lists(st.lists(rows, max_size=3), max_size=6))
def test_together_or_in_turn_the_outcomes_and_the_rows_are_the_same(lists):
    def told(outcome):
        return (
            type(outcome)
            if isinstance(outcome, Exception)
            else (outcome.rows, outcome.late, outcome.unchanged)
        )

    def held(store):
        store.put(notes, note(9))
        history = store.history(notes).select("id", "at", "text")
        return sorted(history.rows()), store.get_many(notes, range(4))

    with FeatureStore(clock=FakeClock()) as together, FeatureStore(clock=FakeClock()) as in_turn:
        alone = [outcome for each in lists for outcome in in_turn.put_each(notes, [each])]
        assert list(map(told, together.put_each(notes, lists))) == list(map(told, alone))
        assert held(together) == held(in_turn)
