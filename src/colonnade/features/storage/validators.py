"""Refuses validators that answer otherwise than those that a table's stored rows passed."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec

from colonnade.contracts.behaviour import Behaviour, Code, Row, changes, code_of, record
from colonnade.features.declarations.schema import newly_validated
from colonnade.features.declarations.table import Table
from colonnade.features.errors import ContractChangeError
from colonnade.features.storage.stored import StoredTable

MODEL_VALIDATORS = "model_validators"


def check_reader(stored: StoredTable, table: Table[Any]) -> None:
    """A read runs only the validators of the key, and the computed fields."""
    run = {*table.key, *(spec.name for spec in table.schema.description.fields if spec.computed)}
    if (recorded := _recorded(stored)) is not None:
        _refuse(table, _differences(stored, table, recorded, only=run & recorded.keys()))


def check_writer(stored: StoredTable, table: Table[Any], *, is_return: bool) -> bool:
    """Refuse validators that now answer otherwise. Returns whether the record of them is out of date.

    A return to an older declaration gives up those that were added since.
    """
    old = stored.schema.description
    if (recorded := _recorded(stored)) is None or not old.has_validators:
        return True
    codes, new = _codes(table), table.schema.description
    differences = _differences(stored, table, recorded, only=recorded.keys() | codes.keys())
    excused = {*newly_validated(old, new), *(recorded.keys() - codes.keys() if is_return else ())}
    _refuse(
        table,
        {
            name: how
            for name, how in differences.items()
            if name not in excused and ((name in old and name in new) or name == MODEL_VALIDATORS)
        },
    )
    return bool(differences)


def unlike_stored(stored: StoredTable, table: Table[Any]) -> list[str]:
    """How an older writer's validators answer otherwise than the stored ones, in the fields that it has."""
    codes, recorded = _codes(table), _recorded(stored) or {}
    shared = {name: codes[name] for name in codes if name in recorded and name not in table.accept_changed}
    found = changes({name: _narrowed(name, recorded[name], code) for name, code in shared.items()}, shared)
    return [f"{name}: {how}" for name, how in found.items()]


def _narrowed(name: str, behaviour: Behaviour, code: Code) -> Behaviour:
    """Its probes, less the fields that the code does not take."""

    def own(row: Row) -> Row:
        return {field: value for field, value in row.items() if field in code.takes}

    probes = [
        (own(row), list(map(own, answer)) if name == MODEL_VALIDATORS else answer)
        for row, answer in behaviour.probes
    ]
    return msgspec.structs.replace(behaviour, probes=probes)


def save(stored: StoredTable, table: Table[Any]) -> None:
    packed = msgspec.msgpack.encode(record(_codes(table)))
    stored.engine.write(stored.catalog_family, [(f"code/{stored.place}", packed)])


def _recorded(stored: StoredTable) -> dict[str, Behaviour] | None:
    packed = stored.engine.read(stored.catalog_family, f"code/{stored.place}")
    return None if packed is None else msgspec.msgpack.decode(packed, type=dict[str, Behaviour])


def _codes(table: Table[Any]) -> dict[str, Code]:
    """Less the default factories, since a default may change."""
    wanted = (*table.schema.description.names, MODEL_VALIDATORS)
    return {name: code for name, code in code_of(table.contract).items() if name in wanted and code.functions}


def _differences(
    stored: StoredTable, table: Table[Any], recorded: Mapping[str, Behaviour], *, only: Collection[str]
) -> dict[str, str]:
    old, codes = stored.schema.description, _codes(table)
    is_tighter = any(change.kind == "tighter" for change in old.changes_to(table.schema.description))
    found = changes(
        {name: each for name, each in recorded.items() if name in only and name not in codes},
        {name: each for name, each in codes.items() if name in only and name not in recorded},
    )
    fields = [name for name in old.names if name in table.schema.description]
    for name in sorted(recorded.keys() & codes.keys() & set(only)):
        behaviour = _narrowed(name, recorded[name], codes[name])
        for how in _changed(name, behaviour, codes[name], fields=fields, may_refuse=is_tighter):
            found[name] = how
            break
    return found


def _changed(
    name: str, behaviour: Behaviour, code: Code, *, fields: Collection[str], may_refuse: bool
) -> Iterator[str]:
    """Only what was accepted can be in the table. A tighter rule, which its rows passed, may refuse it."""
    answered = False

    def call(row: Row) -> Any:
        nonlocal answered
        answer, answered = code.call(row), True
        return {field: answer[field] for field in fields} if name == MODEL_VALIDATORS else answer

    watched = {name: replace(code, call=call)}
    yield from changes({name: Behaviour(fingerprint=behaviour.fingerprint)}, watched).values()
    for row, answer in behaviour.probes:
        answered = False
        found = changes({name: Behaviour([(row, answer)])}, watched) if answer else {}
        if answered or not may_refuse:
            yield from found.values()


def _refuse(table: Table[Any], differences: Mapping[str, str]) -> None:
    if refused := [name for name in differences if name not in table.accept_changed]:
        listed = "".join(f"  {name}: {differences[name]}\n" for name in refused)
        raise ContractChangeError(
            f'the validators of table "{table.name}" differ from those that its rows passed:\n{listed}'
            "Restore them, or put the new code on a new field. If the stored rows are still right, "
            f"declare the table with accept_changed={refused} for one write, or for one store.apply(table)."
        )
