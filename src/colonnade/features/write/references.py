"""What the `References` of a table's contract mean in an ingest: the rows that other tables serve now."""

from typing import TYPE_CHECKING, Any

import polars as pl

from colonnade.contracts.contract import Referred
from colonnade.contracts.frames import by_name, series_of
from colonnade.errors import UsageError
from colonnade.features.declarations.schema import status_of
from colonnade.features.declarations.table import Table
from colonnade.features.storage.stored import StoredTable
from colonnade.features.times import from_seconds

if TYPE_CHECKING:
    from colonnade.features.connection import Connection


def referred(table: Table[Any], given: Referred | None, connection: "Connection") -> Referred:
    """`given`, with rows for each contract that it leaves out, and for each `Table` in it."""
    found = by_name(given)
    fields: dict[str, set[str]] = {}
    for rule in table.contract.describe().rules_of("references"):
        fields.setdefault(rule.code.contract.__name__, set()).add(rule.code.field)
    if (unused := found.keys() - fields.keys()) and (left_out := fields.keys() - found.keys()):
        raise UsageError(
            f'table "{table.name}" refers to {min(left_out)}, and not to {min(unused)}; '
            "correct that name in references, or leave it out"
        )
    for contract, names in fields.items():
        if contract in found and not isinstance(found[contract], Table):
            continue
        catalog = connection.catalog(create=True)
        with catalog.engine.snapshot():
            if contract in found:
                tables = [catalog.stored(found[contract].name)]
            else:
                tables = [*map(catalog.stored, catalog.names())]
                tables = [each for each in tables if each.schema.description.name == contract]
            if len(tables) != 1:
                has = f"the tables {', '.join(each.name for each in tables)}" if tables else "no table yet"
                fix = f"give references={{{contract}: table or data}}"
                raise UsageError(
                    f'table "{table.name}" refers to {contract}, of which the store has {has}; '
                    + (fix if tables else f"ingest that first, or {fix}")
                )
            found[contract] = _served(tables[0], names, now_us=from_seconds(connection.clock()))
    return found


def _served(stored: StoredTable, names: set[str], *, now_us: int) -> dict[str, pl.Series]:
    codec, expiry, description = stored.codec, stored.declarations[-1].expiry, stored.schema.description
    parts = {name: [series_of(description[name].type, [])] for name in names}
    for page in stored.engine.scan(stored.family):
        rows = (codec.unpack(packed) for _key, packed in page)
        cells = codec.columns(
            [row for row in rows if status_of(row.deleted, row.event_us, expiry, now_us) == "found"]
        )
        for name in names:
            parts[name].append(series_of(description[name].type, cells[name]))
    return {name: pl.concat(each) for name, each in parts.items()}
