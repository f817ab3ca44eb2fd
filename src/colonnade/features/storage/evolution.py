"""Which changes to a table's declaration its stored rows can follow."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from typing import Any

from pydantic import ValidationError

from colonnade.contracts import Description
from colonnade.features.declarations.keys import key_text
from colonnade.features.declarations.schema import TableSchema
from colonnade.features.declarations.table import Table
from colonnade.features.errors import ContractChangeError
from colonnade.features.storage.stored import StoredTable
from colonnade.features.times import show_span


def check_change(stored: StoredTable, table: Table[Any], *, writing: bool, after_commit: int = 0) -> bool:
    """Accept new fields that default to `None` and looser rules, and tighter ones that the rows pass.

    Returns whether `table` is the stricter. The rows up to `after_commit` are known to pass.
    """
    old, new = stored.schema, table.schema
    changes = old.description.changes_to(new.description)
    kinds = {change.kind for change in changes}
    refused = {"added", "type", "unit"}
    # A reader may ignore a field, as old code does during a deploy. A writer would blank it, and a field
    # that goes while another comes is more likely renamed.
    if writing or "added_optional" in kinds:
        refused.add("removed")
    problems = [*_changed_options(old, new), *(str(change) for change in changes if change.kind in refused)]
    if problems:
        raise _refusal(table, problems, "Restore the declaration, or give the table a new name.")

    validated = newly_validated(old.description, new.description)
    if "tighter" not in kinds and not validated:
        return False
    from colonnade.features.storage.rechecking import first_failure

    if failure := first_failure(stored, table, validated=validated, after_commit=after_commit):
        fix = f"{failure}\nLoosen the contract, erase those keys, or give the table a new name."
        raise _refusal(table, [str(change) for change in changes], fix)
    return True


def newly_validated(old: Description, new: Description) -> list[str]:
    """The stored fields that can be put through the new validators, since none has seen them."""
    if not old.has_validators:
        return [name for name in new.names if name in old] if new.has_validators else []
    return [
        spec.name
        for spec in new.fields
        if spec.name in old and spec.type.has_validators and not spec.needs_whole_row
        if not (old[spec.name].type.has_validators or old.model_validators)
    ]


def row_check(table: Table[Any]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """For a reader that is stricter than the table's writers: refuses a row that breaks its rules."""
    validate = table.schema.description.without_validators().build().model_validate

    def check(cells: dict[str, Any]) -> dict[str, Any]:
        try:
            validate(cells)
        except ValidationError as refusal:
            key = key_text([cells[field] for field in table.key])
            found = [f"{error['loc'][0]} = {error['input']}: {error['msg']}" for error in refusal.errors()]
            fix = f"The row of key {key!r} was written under a looser contract. Loosen this one too."
            raise _refusal(table, found, fix) from None
        return cells

    return check


def check_same_keys(stored: StoredTable, table: Table[Any]) -> None:
    was, now = (
        [f"{field}: {schema.description[field].kind}" for field in schema.key]
        for schema in (stored.schema, table.schema)
    )
    if was != now:
        raise _refusal(
            table, [f"key: was ({', '.join(was)}), now ({', '.join(now)})"], "Restore the declaration."
        )


def _changed_options(old: TableSchema, new: TableSchema) -> Iterator[str]:
    if old.key != new.key:
        yield f"key: was ({', '.join(old.key)}), now ({', '.join(new.key)})"
    if old.event_time != new.event_time:
        yield f"event_time: was {old.event_time}, now {new.event_time}"
    if old.ttl_us != new.ttl_us:
        yield f"ttl: was {_shown(old.ttl_us)}, now {_shown(new.ttl_us)}"


def _shown(ttl_us: int | None) -> str:
    return "none" if ttl_us is None else show_span(timedelta(microseconds=ttl_us))


def _refusal(table: Table[Any], differences: Sequence[str], fix: str) -> ContractChangeError:
    listed = "".join(f"  {difference}\n" for difference in differences)
    return ContractChangeError(f'table "{table.name}" differs from the one in the store:\n{listed}{fix}')
