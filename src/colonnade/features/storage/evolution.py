"""How a declaration may differ from the stored one: to read the table, to write it, or to replace it.

A write stores a *newer* declaration if the rows can follow it. An *older* one, which the store has held or
which only lacks fields, writes under the stored one. Any other change is made on purpose, by `apply`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from pydantic import ValidationError

from colonnade.contracts import Contract, Description, FieldSpec, from_cells
from colonnade.contracts.core.class_rules import keeping_rules
from colonnade.features.declarations.keys import key_text
from colonnade.features.declarations.schema import TableSchema, newly_validated
from colonnade.features.declarations.table import FeatureSource, Table
from colonnade.features.errors import ContractChangeError
from colonnade.features.storage.stored import StoredTable
from colonnade.features.storage.versions import CatalogEntry, Shortfall
from colonnade.features.times import show_span

APPLY = "store.apply(table) or `colonnade apply`"
ON_PURPOSE = f"Restore the declaration, or make the change with {APPLY}."
USE_STORED = f"Use the stored declaration, or go back to this one with {APPLY}."

_TRANSFORMS = ("strip_whitespace", "to_lower", "to_upper")
_SPANS = ("ttl", "delay", "retention", "max_lag")


def check_reader(entry: CatalogEntry, table: Table[Any]) -> None:
    """A reader may ignore fields, or add some, but one that does both has more likely renamed them."""
    if not entry.declared_before(table.schema):
        _refuse_impossible(entry, table)
        _refuse_unapplied(entry, table, may_lack_fields=not _adds_fields(entry, table.schema))


def check_writer(stored: StoredTable, entry: CatalogEntry, table: Table[Any]) -> bool:
    """Refuse a declaration that cannot write. Returns whether its write must store it."""
    schema, was_held = table.schema, entry.declared_before(table.schema)
    lacks_fields = not set(entry.schema.description.names) <= set(schema.description.names)
    if not was_held:
        _refuse_impossible(entry, table)
        _refuse_unapplied(entry, table, may_lack_fields=not _adds_fields(entry, schema))
    if not (was_held or lacks_fields):
        return _check_code_and_rows(stored, entry, table) or not entry.declares(schema)
    reasons = list(why_not_write(entry, schema))
    if not reasons and schema.description.has_validators:
        from colonnade.features.storage.validators import unlike_stored

        reasons = unlike_stored(stored, table)
    if reasons:
        raise _refusal(table, reasons, f"It is older, and cannot write. {USE_STORED}")
    return False


def check_applied(stored: StoredTable, entry: CatalogEntry, table: Table[Any]) -> bool:
    """Refuse a declaration that not even `apply` can store. Returns whether it differs from the stored."""
    _refuse_impossible(entry, table)
    if fields := widened(stored.schema, table.schema):
        from colonnade.features.storage.rechecking import first_inexact

        if failure := first_inexact(stored, fields):
            raise _refusal(table, changes_in_words(entry.schema, table.schema), f"{failure} Add a new field.")
    return _check_code_and_rows(stored, entry, table) or not entry.declares(table.schema)


def _check_code_and_rows(stored: StoredTable, entry: CatalogEntry, table: Table[Any]) -> bool:
    """Refuse rules that a row breaks, and changed validators. Returns whether their record is out of date."""
    if not entry.declares(table.schema) and is_stricter(stored.schema, table.schema):
        check_rows(stored, table)
    if not (entry.schema.description.has_validators or table.schema.description.has_validators):
        return False
    from colonnade.features.storage import validators

    declared = replace(stored, schema=entry.schema)
    return validators.check_writer(declared, table, is_return=entry.declared_before(table.schema))


def is_stricter(old: TableSchema, new: TableSchema) -> bool:
    changes = old.description.changes_to(new.description)
    is_tighter = any(change.kind == "tighter" for change in changes)
    return is_tighter or bool(newly_validated(old.description, new.description) or widened(old, new))


def check_rows(stored: StoredTable, table: Table[Any], *, after_commit: int = 0) -> None:
    """Refuse rules that a current row breaks. The rows up to `after_commit` are known to pass."""
    from colonnade.features.storage.rechecking import first_failure

    if failure := first_failure(stored, table, after_commit=after_commit):
        fix = f"{failure}\nLoosen the contract, or correct those rows with store.update or store.delete."
        raise _refusal(table, changes_in_words(stored.schema, table.schema), fix)


def why_not_write(entry: CatalogEntry, older: TableSchema) -> Iterator[str]:
    """Each reason why code with an older declaration cannot write the table."""
    stored, own = entry.schema.description, older.description
    read = {field: each for each in entry.aggregates for field in each.definition.fields}
    for spec in stored.fields:
        if spec.name in own:
            if not _code_of(spec) <= _code_of(own[spec.name]):
                yield f"{spec.name}: it lacks a stored validator, or a rule that goes with one"
        elif spec.name in read:
            yield f"{spec.name}: it lacks this field, which aggregate {read[spec.name].label} reads"
        elif spec.computed or spec.reads_row or not spec.nullable:
            yield f"{spec.name}: it lacks this field, which every row must have"
    for validator in stored.model_validators:
        if validator not in own.model_validators:
            yield f"it lacks the model validator {validator}"
    digests = {str(rule): rule.digest for rule in own.rules}
    for rule in stored.rules:
        if str(rule) not in digests or len({rule.digest, digests[str(rule)]} - {""}) > 1:
            yield f"it lacks the stored {rule}"


def as_written_by(stored: StoredTable, entry: CatalogEntry, table: Table[Any]) -> StoredTable:
    """The stored table with what this writer's rows lack. `check_writer` must have passed the writer."""
    whole, own = stored.schema.description, table.schema.description
    fields = tuple(name for name in whole.names if name not in own)
    if not fields and entry.declares(table.schema):
        return replace(stored, schema=table.schema)
    is_looser = any(change.kind in ("tighter", "type") for change in own.changes_to(whole))
    return replace(stored, shortfall=Shortfall(fields, rules_of(whole) if is_looser else None))


def rules_of(description: Description) -> type[Contract]:
    """A contract for stored values, with the rules that need none of the user's code."""
    return description.without_validators().build()


def widened(old: TableSchema, new: TableSchema) -> list[str]:
    """The features that were ints and are now floats."""
    was, now = old.description, new.description
    kept = (name for name in old.features if name in now and not now[name].type.form)
    return [name for name in kept if (was[name].kind, now[name].kind) == ("int", "float")]


def changes_in_words(old: TableSchema, new: TableSchema) -> list[str]:
    changes = old.description.changes_to(new.description)
    return [*_options(old, new, "key", "event_time", "available_at", "timezone", *_SPANS), *map(str, changes)]


def row_check(table: Table[Any]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """For a reader that is stricter than the table's writers: refuses a row that breaks its rules."""
    contract, rules = table.contract, rules_of(table.schema.description)
    row_of = from_cells(contract) if contract.describe().rules_of("rule") else None

    def check(cells: dict[str, Any]) -> dict[str, Any]:
        found = broken_rules(rules, cells)
        if row_of and not found:
            try:
                keeping_rules(contract, row_of(dict(cells)))
            except ValidationError as refusal:
                found = [f"{error['type']}: {error['msg']}" for error in refusal.errors()]
        if found:
            key = key_text([cells[field] for field in table.key])
            fix = f"The row of key {key!r} was written under a looser contract. Loosen this one too."
            raise _refusal(table, found, fix)
        return cells

    return check


def as_ints(cells: Mapping[str, Any], fields: Sequence[str]) -> dict[str, Any]:
    """With each whole number in these fields as an int."""
    values = ((name, cells[name]) for name in fields)
    return {**cells, **{name: int(value) for name, value in values if value is not None and value % 1 == 0}}


def int_check(source: FeatureSource, fields: Sequence[str]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """For code that declares as ints what are now floats: gives it the whole ones, and refuses any other."""

    def check(cells: dict[str, Any]) -> dict[str, Any]:
        cells = as_ints(cells, fields)
        if found := [f"{name} = {cells[name]}" for name in fields if isinstance(cells[name], float)]:
            key = key_text([cells[field] for field in source.key_fields])
            raise floats_error(source.table, found, f"hold that, for key {key!r} of {source.title}")
        return cells

    return check


def floats_error(table: Table[Any], fields: Sequence[str], doing: str) -> ContractChangeError:
    found = [f"{field}: it is a float now" for field in fields]
    return _refusal(table, found, f"Code that declares an int cannot {doing}. Declare a float.")


def broken_rules(rules: type[Contract], cells: dict[str, Any]) -> list[str]:
    try:
        rules.model_validate(cells)
    except ValidationError as refusal:
        return [f"{error['loc'][0]} = {error['input']}: {error['msg']}" for error in refusal.errors()]
    return []


def looser_writer_error(name: str, key: object, problem: str) -> ContractChangeError:
    return ContractChangeError(
        f'table "{name}" has a tighter contract in the store, and the row of key {key!r} has {problem}\n'
        + USE_STORED
    )


def check_same_keys(stored: StoredTable, table: Table[Any]) -> None:
    was, now = (
        [f"{field}: {schema.description[field].kind}" for field in schema.key]
        for schema in (stored.schema, table.schema)
    )
    if was != now:
        raise _refusal(
            table, [f"key: was ({', '.join(was)}), now ({', '.join(now)})"], "Restore the declaration."
        )


def _refuse_impossible(entry: CatalogEntry, table: Table[Any]) -> None:
    old, new = entry.whole_schema, table.schema
    changes, floats = old.description.changes_to(new.description), widened(old, new)
    retyped = (each for each in changes if each.kind == "unit" or each.kind == "type")
    retyped = (each for each in retyped if each.field not in floats)
    moved = _options(old, new, "key", "event_time") + [
        f"{name}: unit was {old.description[name].unit}, now {new.description[name].unit}"
        for name in floats
        if old.description[name].unit != new.description[name].unit
    ]
    if problems := [*moved, *map(str, retyped)]:
        raise _refusal(
            table,
            problems,
            "Stored rows cannot follow that. Restore the declaration and add a new field, or run "
            f"`colonnade drop {new.name}` and load it again. To go on serving meanwhile, load a table "
            f'under a new name and then run store.drop("{new.name}") and store.rename(NEW, "{new.name}").',
        )
    if added := [str(each) for each in changes if each.kind == "added"]:
        raise _refusal(
            table,
            added,
            "Stored rows lack it. Declare it with `| None = None`, backfill it with store.ingest, and then "
            "make it required.",
        )


def _refuse_unapplied(entry: CatalogEntry, table: Table[Any], *, may_lack_fields: bool) -> None:
    old, new = entry.schema, table.schema
    problems = _options(old, new, "ttl")
    problems += [f"{name}: type was int, now float" for name in widened(entry.whole_schema, new)]
    if not may_lack_fields:
        changes = old.description.changes_to(new.description)
        problems += [str(change) for change in changes if change.kind == "removed"]
    if problems:
        raise _refusal(table, problems, ON_PURPOSE)


def _adds_fields(entry: CatalogEntry, schema: TableSchema) -> bool:
    return not set(schema.description.names) <= set(entry.whole_schema.description.names)


def _code_of(spec: FieldSpec) -> set[str]:
    """A field's validators and transforms, which the store cannot run again on a checked value."""
    found, value_type = set(), spec.type
    for each in (value_type, value_type.innermost):
        again = each.without_validators().rules
        rules = (f"{n}={rule}" for n, rule in each.rules.items() if n in _TRANSFORMS or n not in again)
        found |= {*each.validators, *rules, *(code for part in each.fields for code in _code_of(part))}
    return found


def _options(old: TableSchema, new: TableSchema, *names: str) -> list[str]:
    found = ((name, _shown(old, name), _shown(new, name)) for name in names)
    return [f"{name}: was {was}, now {now}" for name, was, now in found if was != now]


def _shown(schema: TableSchema, option: str) -> str:
    value = getattr(schema, f"{option}_us" if option in _SPANS else option)
    if isinstance(value, int):
        return show_span(timedelta(microseconds=value))
    return f"({', '.join(value)})" if isinstance(value, tuple) else value or "none"


def _refusal(table: Table[Any], differences: Sequence[str], fix: str) -> ContractChangeError:
    listed = "".join(f"  {difference}\n" for difference in differences)
    return ContractChangeError(f'table "{table.name}" differs from the one in the store:\n{listed}{fix}')
