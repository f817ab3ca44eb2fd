"""Small writes: put, update and delete. Each commit adds one delta to the log, and needs no data frame."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import date
from itertools import compress
from operator import itemgetter
from typing import Any, NamedTuple

from pydantic import ValidationError

from colonnade.contracts import Contract, as_record, from_cells, revise
from colonnade.errors import UsageError
from colonnade.features.declarations.keys import key_text
from colonnade.features.declarations.rows import count_deletes, rank
from colonnade.features.declarations.schema import TableSchema, status_of
from colonnade.features.declarations.table import Table
from colonnade.features.errors import KeyNotFoundError
from colonnade.features.reports import Written
from colonnade.features.storage.log import DeltaLabel, encode
from colonnade.features.storage.stored import StoredTable, TableState
from colonnade.features.times import day_of, from_local, not_ahead, to_datetime, to_us
from colonnade.features.write.current import CurrentRows, wins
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
    if changes.keys().isdisjoint((schema.event_time, *schema.description[schema.event_time].columns)):
        # The row's own time was accepted once, and stays acceptable if the clock has stepped back since.
        now_us = max(now_us, from_local(row.event_us, schema.event_zone))
        if not _holds_events(stored, table):
            passed[schema.event_time] = _event_at(now_us, schema)
    revised = revise(from_cells(table.contract)(stored.codec.named(row.cells)), changes, passed=passed)
    change = _put(table, revised, now_us=now_us)
    if change.key != key:
        raise UsageError(
            f"an update cannot change key {key!r} to {change.key!r}; put the new row and delete the old"
        )
    return change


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


def write(stored: StoredTable, state: TableState, changes: Sequence[RowChange]) -> Written:
    """Commit changes, in their order of arrival. Call it inside a transaction."""
    # Folding comes first, so that its failure can never be taken for that of a write that has landed.
    if state.deltas >= MAX_DELTAS or state.delta_bytes >= MAX_DELTA_BYTES:
        from colonnade.features.storage.runs import fold_deltas, merge_newest

        fold_deltas(stored, state)
        merge_newest(stored, state, max_bytes=MAX_MERGE_BYTES)

    rows = [
        (key, stored.codec.pack(event_us, cells, version=stored.version)) for key, event_us, cells in changes
    ]
    stored.check_sizes([row for _key, row in rows])
    late = _offer(stored, state, changes, rows)
    delta = encode(rows)
    state.count_changes(len(changes), newest_event_us=max(change.event_us for change in changes))
    state.deltas += 1
    state.delta_bytes += len(delta)
    stored.stamp(state)
    stored.engine.append(stored.family, encode(DeltaLabel(state.commit, state.time_us)), delta)
    return Written(table=stored.name, commit=state.commit, rows=len(changes), late=late)


def _offer(
    stored: StoredTable, state: TableState, changes: Sequence[RowChange], rows: Sequence[tuple[str, bytes]]
) -> int:
    """Offer each key the strongest of its changes. Returns how many changes were late."""
    ranked = [
        (key, rank(change.event_us, change.cells is None), row)
        for change, (key, row) in zip(changes, rows, strict=True)
    ]
    strongest = {each[0]: each for each in sorted(ranked, key=itemgetter(0, 1))}
    keys, ranks, packed = zip(*strongest.values(), strict=True)
    current = CurrentRows(stored, state, keys)
    won = list(map(wins, ranks, current.ranks))
    current.replace(won, compress(packed, won), not_rows=count_deletes(compress(ranks, won)))
    before = dict(zip(keys, current.ranks, strict=True))
    return sum([not wins(strength, before[key]) for key, strength, _row in ranked])
