"""Small writes: put, update and delete. Each transaction adds one delta to the log.

Only a late row may need a data frame, to be looked for in history.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from itertools import starmap
from operator import itemgetter
from typing import Any, NamedTuple

from pydantic import ValidationError

from colonnade.contracts import Contract, as_record, from_cells, revise
from colonnade.errors import UsageError
from colonnade.features.connection import Connection, Opened
from colonnade.features.declarations.keys import key_text
from colonnade.features.declarations.rows import count_deletes, rank
from colonnade.features.declarations.schema import TableSchema, status_of
from colonnade.features.declarations.table import Table
from colonnade.features.errors import KeyNotFoundError
from colonnade.features.reports import Written
from colonnade.features.storage.deltas import PendingDelta, commit_deltas
from colonnade.features.storage.log import encode
from colonnade.features.storage.positions import Move, move_position
from colonnade.features.storage.stored import StoredTable, TableState
from colonnade.features.times import day_of, from_local, not_ahead, to_datetime, to_us
from colonnade.features.write.current import CurrentRows, wins
from colonnade.features.write.older import completed_rows, own_cells
from colonnade.store.limits import checked_key

KEY_REWRITTEN = (
    "A model validator changes this key, so a read of it would find nothing; do that in a field validator"
)
MAX_DELTAS = 512
MAX_DELTA_BYTES = 4 * 2**20
# A small write must not stall behind a large merge. An ingest or a compaction does those.
MAX_MERGE_BYTES = 32 * 2**20


class RowChange(NamedTuple):
    """One checked put or delete, not yet committed."""

    key: str
    event_us: int
    cells: Mapping[str, Any] | None
    """`None` for a delete."""

    @classmethod
    def of(cls, cells: Mapping[str, Any], schema: TableSchema, *, now_us: int) -> "RowChange":
        key = checked_key(key_text([cells[field] for field in schema.key]))
        if schema.event_time is None:
            return cls(key, now_us, cells)
        event_us = to_us(cells[schema.event_time])
        began_us = from_local(event_us, schema.event_zone) if schema.event_zone else event_us
        not_ahead(began_us, now_us, place=f"key {key!r}, {schema.event_time}")
        return cls(key, event_us, cells)


def puts(table: Table[Any], records: Iterable[object], *, now_us: int) -> list[RowChange]:
    if isinstance(records, Mapping | Contract) or not isinstance(records, Iterable):
        raise UsageError("put_many takes a list of records; pass one record to put")
    changes = []
    for record in records:
        instance = table.contract.model_validate(record)
        check_key(table, record, instance)
        changes.append(_put(table, instance, now_us=now_us))
    return changes


def check_key(table: Table[Any], record: object, instance: Contract) -> None:
    """Refuse a record that a read by the same key would miss, since that runs no model validator."""
    description = table.schema.description
    if not description.model_validators or not isinstance(record := as_record(record), Mapping):
        return
    cells = table.cells_of(instance)
    for field, check in zip(table.key, table.key_checkers, strict=True):
        for column in {field, *description[field].columns} & record.keys():
            with suppress(ValidationError):  # A read refuses that key too.
                if check(record[column]) != cells[field]:
                    raise UsageError(f'table "{table.name}", {field} {record[column]!r}: {KEY_REWRITTEN}')


def _put(table: Table[Any], instance: Contract, *, now_us: int) -> RowChange:
    return RowChange.of(table.codec.storable(table.cells_of(instance)), table.schema, now_us=now_us)


def update(
    stored: StoredTable, table: Table[Any], key: str, changes: Mapping[str, Any], *, now_us: int
) -> RowChange:
    schema = table.schema
    if not isinstance(changes, Mapping):
        raise UsageError(f"changes is {type(changes).__name__}; give a mapping of fields to their new values")
    packed = stored.engine.read(stored.family, key)
    row = None if packed is None else stored.codec.unpack(packed)
    expiry = stored.declarations[-1].expiry
    status = "missing" if row is None else status_of(row.deleted, row.event_us, expiry, now_us)
    if row is None or status != "found":
        raise KeyNotFoundError(f'key {key!r} of table "{schema.name}" is {status}; put a whole row instead')
    passed = {}
    if (time := schema.event_time) and changes.keys().isdisjoint((time, *schema.description[time].columns)):
        # The row's own time was accepted once, and stays acceptable if the clock has stepped back since.
        now_us = max(now_us, from_local(row.event_us, schema.event_zone))
        if not _holds_events(stored, table):
            passed[time] = _event_at(now_us, schema)
    cells = stored.codec.named(row.cells)
    own = own_cells(stored, table, cells) if stored.shortfall else cells
    revised = revise(from_cells(table.contract)(own), changes, passed=passed)
    change = _put(table, revised, now_us=now_us)
    if change.key != key:
        raise UsageError(
            f"an update cannot change key {key!r} to {change.key!r}; put the new row and delete the old"
        )
    return change._replace(cells={**cells, **(change.cells or {})})


def _holds_events(stored: StoredTable, table: Table[Any]) -> bool:
    """Whether the key or a window uses the event time, so that a correction must leave it alone."""
    built = (each.definition.time for each in stored.aggregates)
    return table.has_windows or stored.schema.event_time in (*stored.schema.key, *built)


def delete(stored: StoredTable, table: Table[Any], key: str, at_us: int | None, *, now_us: int) -> RowChange:
    event_us = to_us(_event_at(now_us if at_us is None else at_us, stored.schema))
    if at_us is None and (packed := stored.engine.read(stored.family, checked_key(key))) is not None:
        own_us = stored.codec.unpack(packed).event_us
        # A delete wins a tie, so at the event's own time it takes the event back in hindsight too.
        event_us = own_us if _holds_events(stored, table) else max(event_us, own_us)
    return RowChange(checked_key(key), event_us, None)


def _event_at(time_us: int, schema: TableSchema) -> date:
    return day_of(time_us, schema.timezone) if schema.is_date(schema.event_time) else to_datetime(time_us)


def commit(
    connection: Connection, table: Table[Any], changes: Sequence[RowChange], move: Move | None = None
) -> Written:
    """Commit changes, with the position that they bring the table's source to."""
    if not changes:
        if move:
            move_position(connection.catalog(create=True).engine, table.name, move)
        return Written(table=table.name, commit=None, rows=0, late=0)
    with connection.writing(table, [change.key for change in changes]) as (stored, state):
        move_position(stored.engine, table.name, move)
        return write_each(stored, state, [changes])[0]


def write_all(tables: Iterable[tuple[Opened, Sequence[RowChange]]]) -> list[Written]:
    """Commit each table's changes, in their order of arrival. It is a transaction's last step."""
    added = [_add(stored, state, [given]) for (stored, state), given in tables]
    commit_deltas([delta for deltas, _ in added for delta in deltas])
    return [reports()[0] for _, reports in added]


def write_each(stored: StoredTable, state: TableState, parts: Sequence[Sequence[RowChange]]) -> list[Written]:
    """As `write_all`, for one table and several callers whose keys differ. Each has its own commit."""
    deltas, reports = _add(stored, state, parts)
    commit_deltas(deltas)
    return reports()


def _add(
    stored: StoredTable, state: TableState, parts: Sequence[Sequence[RowChange]]
) -> tuple[list[PendingDelta], Callable[[], list[Written]]]:
    """All of a write but its commit: its delta if it has one, and what gives its reports after the commit."""
    given = [change for part in parts for change in part]
    # Folding comes first, so that its failure can never be taken for that of a write that has landed.
    if state.deltas >= MAX_DELTAS or state.delta_bytes >= MAX_DELTA_BYTES:
        from colonnade.features.storage.runs import fold_deltas, merge_newest

        fold_deltas(stored, state)
        merge_newest(stored, state, max_bytes=MAX_MERGE_BYTES)

    keys = sorted({change.key for change in given})
    current = CurrentRows(stored, state, keys)
    held = dict(zip(keys, current.ranks, strict=True))
    if stored.shortfall:
        completed = completed_rows(
            stored, stored.shortfall, given, dict(zip(keys, current.packed, strict=True))
        )
        given = list(starmap(RowChange, completed))
    is_dated_here = stored.schema.event_time is None
    changes = _in_turn(given, held) if is_dated_here else given
    if is_dated_here or any(rank(event_us, False) <= held[key] for key, event_us, _cells in changes):
        changes = _news(stored, changes, dict(zip(keys, current.packed, strict=True)))
    if not changes:
        number = stored.leave_unchanged(state)
        return [], lambda: [
            Written(table=stored.name, commit=number, rows=0, late=0, unchanged=len(part)) for part in parts
        ]

    rows = _packed(stored, changes)
    stored.check_sizes([row for _key, row in rows])
    ranks = [rank(event_us, cells is None) for _key, event_us, cells in changes]
    on_time = [
        (key, each, row) for each, (key, row) in zip(ranks, rows, strict=True) if wins(each, held[key])
    ]
    winners = {key: (each, row) for key, each, row in sorted(on_time, key=itemgetter(0, 1))}
    deletes = count_deletes([each for each, _row in winners.values()])
    current.replace([key in winners for key in keys], [row for _, row in winners.values()], not_rows=deletes)
    delta = encode(rows)
    if events_us := [event_us for _key, event_us, cells in changes if cells is not None]:
        state.count_rows(min(events_us), max(events_us))
    state.changes += len(changes)
    state.deltas += 1
    state.delta_bytes += len(delta)
    owners = {change.key: place for place, part in enumerate(parts) for change in part}
    new, timely = (Counter([owners[each[0]] for each in some]) for some in (changes, on_time))
    # The changes are still in the order of their callers.
    later = {place: len(new) - turn for turn, place in enumerate(new, 1)}
    return [PendingDelta(stored, state, delta, len(winners) > deletes, tuple(new.values())[:-1])], lambda: [
        Written(
            table=stored.name,
            commit=state.commit - later[place] if new[place] else None,
            rows=new[place],
            late=new[place] - timely[place],
            unchanged=len(part) - new[place],
        )
        for place, part in enumerate(parts)
    ]


def _packed(stored: StoredTable, changes: Sequence[RowChange]) -> list[tuple[str, bytes]]:
    pack, version = stored.codec.pack, stored.version
    return [(key, pack(event_us, cells, version=version)) for key, event_us, cells in changes]


def _in_turn(changes: Sequence[RowChange], held: Mapping[str, int]) -> list[RowChange]:
    """Rows with no event time, each dated so that it wins, even just after a delete or by a slow clock."""
    ranks, dated = dict(held), []
    for key, event_us, cells in changes:
        since_us = event_us if cells is None else max(event_us, (ranks[key] + 1) // 2)
        ranks[key] = max(ranks[key], rank(since_us, cells is None))
        dated.append(RowChange(key, since_us, cells))
    return dated


def _news(stored: StoredTable, changes: Sequence[RowChange], held: Mapping[str, Any]) -> list[RowChange]:
    """The changes that add something, by the rule of `differences`. Most need only the current row."""
    schema, codec = stored.schema, stored.codec
    is_timeless = schema.event_time is None and schema.ttl_us is None
    deleted = {key for key, _event_us, cells in changes if cells is None}
    lasts = {(key, event_us): cells for key, event_us, cells in changes if held[key] and key not in deleted}
    repeats, doubtful = set(), set()
    for (key, event_us), cells in lasts.items():
        row = codec.unpack(held[key])
        if event_us < row.event_us or (event_us == row.event_us and schema.available_at and len(changes) > 1):
            doubtful.add((key, event_us))
        elif (
            (is_timeless or event_us == row.event_us) and not row.deleted and codec.named(row.cells) == cells
        ):
            repeats.add((key, event_us))
    if doubtful and (doubtful := stored.may_have(doubtful)):
        repeats |= doubtful - _not_in_history(stored, [each for each in changes if each[:2] in doubtful])
    return [change for change in changes if change[:2] not in repeats]


def _not_in_history(stored: StoredTable, changes: Sequence[RowChange]) -> set[tuple[str, int]]:
    from colonnade.features.storage.columns import EVENT, KEY, in_order, unpacked
    from colonnade.features.storage.history import EVERY_KEY, History
    from colonnade.features.write.differences import differences

    rows = in_order(unpacked(stored.codec, *zip(*_packed(stored, changes), strict=True)))
    news = differences(History(stored, standing=True), EVERY_KEY, rows, None, Counter())
    return {(str(key), event_us) for each in news for key, event_us in each.select(KEY, EVENT).rows()}
