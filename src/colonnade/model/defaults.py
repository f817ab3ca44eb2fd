"""Refuses input in which a field's default would silently stand in for values that the model learned from.

A table's column, or a field of a struct column, may never be absent. A record may leave a field out, unless
it has an unknown key, which could be that field under another name.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from pydantic import ValidationError
from pydantic_core import InitErrorDetails, PydanticCustomError

from colonnade.contracts import Contract, ContractError, Description, FieldSpec, as_record
from colonnade.errors import nearest

if TYPE_CHECKING:
    from polars import DataFrame

    from colonnade.contracts.frames import CheckedBatch

C = TypeVar("C", bound=Contract)

_HARM = "its default would stand in for what training had"


class _LeftOut(NamedTuple):
    """A field that one record lacks, and the record's unknown keys at that depth."""

    position: int
    path: tuple[str, ...]
    unknown: list[str]


def arrived_fields(profile: Mapping[str, Any]) -> Iterator[str]:
    """The top-level fields that some row of training had a value for, from its profile as JSON."""
    return (name for name, counts in profile["fields"].items() if counts["defaults"] < counts["arrived"])


def nested_supplied(fields: Iterable[FieldSpec], rows: DataFrame, prefix: str = "") -> Iterator[str]:
    """The dotted name of each nested field that has a default, and held something else in training."""
    for spec in fields:
        name, values = prefix + spec.name, rows[spec.name]
        if prefix and not spec.required and len(values):
            first = values.head(1).to_list()[0]
            if values.n_unique() > 1 or (spec.default_factory is None and first != spec.default):
                yield name
        if spec.kind == "struct":
            yield from nested_supplied(spec.type.fields, values.drop_nulls().struct.unnest(), f"{name}.")


def record_validator(contract: type[C], supplied: Collection[str]) -> Callable[[Any], C]:
    """`contract.model_validate`, which also refuses a record in which a `supplied` field may be renamed."""
    description = contract.describe()
    supplied = _at_risk(description, supplied, top_level=contract.model_config.get("extra") == "ignore")
    if not supplied:
        return contract.model_validate

    def validate(record: Any) -> C:
        instance, record = contract.model_validate(record), as_record(record)
        problems = [
            InitErrorDetails(
                type=PydanticCustomError("missing", _message("field", path[-1], unknown)),
                loc=path,
                input=record,
            )
            for _, path, unknown in _left_out(description.fields, {0: record}, supplied)
            if unknown
        ]
        if problems:
            hidden = contract.model_config.get("hide_input_in_errors", False)
            raise ValidationError.from_exception_data(contract.__name__, problems, hide_input=hidden)
        return instance

    return validate


def refuse_defaulted(
    contract: type[Contract], batch: CheckedBatch, supplied: Collection[str], *, is_list: bool
) -> CheckedBatch:
    """Raise if a `supplied` field has no column, and reject each record in which one may be renamed."""
    import polars as pl

    from colonnade.contracts.frames import Refusal

    if batch.unused or not is_list:
        refuse_absent(
            contract, [(spec.column, batch.unused) for spec in batch.absent if spec.name in supplied]
        )
    description = contract.describe()
    supplied = _at_risk(description, supplied, top_level=bool(batch.unused))
    if not supplied or batch.valid.is_empty():
        return batch
    fields, records = description.fields, batch.raw
    if isinstance(records, pl.DataFrame):
        supplied = [name for name in supplied if "." in name]
        if not supplied:
            return batch
        absent = _left_out(fields, {0: _keys_of(records.schema)}, supplied)
        refuse_absent(contract, [(".".join(path), unknown) for _, path, unknown in absent])
        objects = [column for spec in fields if spec.kind == "struct" for column in spec.columns]
        records = records.select(pl.selectors.by_name(objects, require_all=False) & pl.selectors.object())
        records = records.to_dicts() if records.width else []
    unused, renamed = set(batch.unused), dict[str, dict[int, str]]()
    for position, path, unknown in _left_out(fields, dict(enumerate(records)), supplied):
        if suspects := [key for key in unknown if len(path) > 1 or key in unused]:
            renamed.setdefault(".".join(path), {})[position] = suspects[0]
    refusals = []
    for name, keys in renamed.items():
        values = pl.Series([keys.get(position) for position in range(batch.valid.height)], dtype=pl.String)
        message = _message("field", name, list(dict.fromkeys(keys.values())))
        refusals.append(Refusal(values.is_not_null(), name, "missing", message, values))
    return batch.refuse_all(refusals)


def refuse_absent(contract: type[Contract], absent: list[tuple[str, list[str]]], harm: str = _HARM) -> None:
    """Raise if any column is `absent`. Each comes with the unused columns that could be it."""
    from colonnade.contracts.frames import ErrorRow, errors_frame

    errors = [
        ErrorRow(None, column, "missing", None, _message("column", column, unused, harm))
        for column, unused in absent
    ]
    if errors:
        raise ContractError(contract.__name__, errors_frame(errors))


def _at_risk(description: Description, supplied: Collection[str], *, top_level: bool) -> set[str]:
    """The supplied fields that can be left out: nested ones, and the others if unknown keys get through."""
    if description.reshapes_records:
        return set()
    optional = {spec.name for spec in description.fields if top_level and not spec.required}
    return {name for name in supplied if "." in name or name in optional}


def _left_out(
    fields: Collection[FieldSpec], records: Mapping[int, Any], supplied: Collection[str], *within: str
) -> Iterator[_LeftOut]:
    records = {position: record for position, record in records.items() if isinstance(record, Mapping)}
    layouts = set(map(tuple, records.values()))
    declared = {key for spec in fields for key in (spec.name, *spec.columns)}
    for spec in fields:
        path, columns = (*within, spec.name), set(spec.columns)
        if ".".join(path) in supplied and any(map(columns.isdisjoint, layouts)):
            # A key that some record has beside the field is no other name for it.
            known = declared.union(*(keys for keys in layouts if not columns.isdisjoint(keys)))
            for position, record in records.items():
                if columns.isdisjoint(record):
                    yield _LeftOut(position, path, [str(key) for key in record if key not in known])
        if spec.kind == "struct" and not (spec.type.reads_raw or spec.needs_whole_row):
            inner = {
                position: next((record[key] for key in spec.columns if key in record), None)
                for position, record in records.items()
            }
            yield from _left_out(spec.type.fields, inner, supplied, *path)


def _keys_of(schema: Mapping[str, Any]) -> dict[str, Any]:
    """A frame's schema in the form of a record."""
    import polars as pl

    return {
        name: _keys_of(dtype.to_schema()) if dtype == pl.Struct else None for name, dtype in schema.items()
    }


def _message(what: str, name: str, unused: list[str], harm: str = _HARM) -> str:
    if match := nearest(name.rpartition(".")[2], unused[:1000]):
        return f'Missing {what}, so {harm}; is "{match}" meant to be it?'
    rename = f", or rename the {what} that holds it (unused: {', '.join(unused[:5])})" if unused else ""
    return f"Missing {what}, so {harm}; add it, even if it holds only the default{rename}"
