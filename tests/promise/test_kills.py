"""A process is killed in the middle of an operation, again and again, on one store."""

import json
import signal
from collections import defaultdict
from copy import deepcopy
from datetime import UTC, datetime

import pytest

from colonnade import FeatureStore
from tests.promise.window_reference import Event, aggregate, bits
from tests.promise.workers import (
    BATCH_ROWS,
    CHANGES,
    SHELVES,
    batch_of,
    entries,
    entry,
    redeclared,
    shelves,
    start,
)
from tests.store.others import glance
from tests.store.steps import leftovers

KILLS_OF_EACH = 50
KEYS = range(3 * BATCH_ROWS)


def after(state, step, number):
    """`state` has the batches that each key's history should hold."""
    state = deepcopy(state)
    if step == "batch":
        for row in batch_of(number):
            state.setdefault(row["id"], []).append(number)
    elif step == "erase":
        state.pop(number, None)
    return state


def state_of(store):
    state = defaultdict(list)
    for key, batch in store.history(entries).select("id", "batch").iter_rows():
        state[key].append(batch)
    return dict(state)


def check_shelves(store, state, shelves=shelves):
    rows = [entry(key, batches[-1]) for key, batches in state.items()]
    for shelf in range(3):
        events = [Event(row["event"], row["id"], row) for row in rows if row["shelf"] == shelf]
        expected = aggregate(SHELVES, events, datetime.now(UTC))
        assert bits(vars(store.get(shelves, shelf)), SHELVES) == bits(expected, SHELVES)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
@pytest.mark.parametrize("operation", ["ingest", "fold", "compact", "erase"])
@pytest.mark.parametrize("aggregated", [False, True], ids=["plain", "aggregated"])
def test_a_kill_loses_nothing_acknowledged_and_leaves_nothing_half_done(
    aggregated, operation, store_locations, full
):
    arguments, state = store_locations.new_store(), after({}, "batch", 0)
    with FeatureStore(**arguments) as store:
        store.ingest(entries, batch_of(0))
        if aggregated:
            check_shelves(store, state)  # This builds it. The victim has only the table.

    for seed in range(KILLS_OF_EACH if full else 1):
        with start(operation, arguments, seed) as victim:
            journal = [json.loads(line) for line in victim.stdout]
        assert (victim.returncode, journal[-1][0]) == (-signal.SIGALRM, "begun")
        for progress, *step in journal:
            state = after(state, *step) if progress == "done" else state

        if seed % 2 == 0 and "://" not in str(arguments["location"]):
            glance(arguments["location"])
        with FeatureStore(**arguments) as store:
            found = state_of(store)
            assert found in (state, after(state, *journal[-1][1:])), f"killed in {journal[-1]}"
            state = found
            store.verify()
            if arguments["online"]:
                # The copy may be one commit behind a writer that died, until the next write.
                store.compact(entries)
            current = {row.id: row.batch for row in store.get_many(entries, KEYS) if row}
            assert current == {key: batches[-1] for key, batches in state.items()}
            if aggregated:
                check_shelves(store, state)

    if "://" not in str(arguments["location"]):
        with FeatureStore(**arguments) as store:
            store.delete(entries, -1)
        assert leftovers(arguments["location"]) == []


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX timers")
@pytest.mark.parametrize("operation", CHANGES)
def test_a_change_that_is_killed_is_whole_or_absent(operation, store_locations, full):
    for seed in range(KILLS_OF_EACH if full else 1):
        with start(operation, arguments := store_locations.new_store(), seed) as victim:
            before, expected = [json.loads(line) for line in victim.stdout][-1]
        assert victim.returncode == -signal.SIGALRM

        with FeatureStore(**arguments) as store:
            store.verify()
            if not (tables := store.tables()):
                assert expected is None
                assert not any(
                    name.startswith(("table:", "colonnade:groups")) for name in store.engine.families()
                )
                continue
            ((name, days, kept),) = [(info.name, info.ttl.days, info.aggregates) for info in tables]
            table, its_shelves = redeclared(name, days)
            assert its_shelves.definition.id in [each.id for each in kept]
            current = {row.id: [row.batch] for row in store.get_many(table, KEYS) if row}
            batches = sorted({batch for (batch,) in current.values()})
            assert {"name": name, "days": days, "batches": batches} in (before, expected)
            assert current == {row["id"]: [batch] for batch in batches for row in batch_of(batch)}
            check_shelves(store, current, its_shelves)
