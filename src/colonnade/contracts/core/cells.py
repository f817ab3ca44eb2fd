"""Converts instances to cells and back, with no validation.

A cell is a value as its column holds it: an Enum's value, the text of a UUID or a URL, a set as a sorted
list, a nested contract or any other record as a dict.
"""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any, TypeVar
from uuid import UUID

from pydantic import BaseModel, ValidationError

from colonnade.contracts.core.compiled import compiled, declaration_of, is_contract
from colonnade.contracts.core.instances import mark_checked, trusted
from colonnade.contracts.core.safe_defaults import type_checker
from colonnade.contracts.core.shapes import record_of, record_values
from colonnade.contracts.fields import FieldSpec, ValueType
from colonnade.contracts.scalars import decimal_fitter
from colonnade.errors import UsageError

M = TypeVar("M", bound=BaseModel)
Convert = Callable[[Any], Any]


def cells_of(contract: type[M]) -> Callable[[M], dict[str, Any]]:
    """Gives an instance's cells, computed fields included."""
    return _cells_of(declaration_of(contract).fields)


def from_cells(contract: type[M]) -> Callable[[dict[str, Any]], M]:
    """Makes trusted instances from the rows of a valid frame."""
    return _from_cells(contract, declaration_of(contract).fields)


def to_cell(value_type: ValueType) -> Convert | None:
    """Turns a value into its cell. None if they are the same."""
    convert: Convert | None = None
    if value_type.item:
        convert = _each(to_cell(value_type.item), _sorted if value_type.form else value_type.cls and list)
    elif value_type.kind == "dict":
        convert = _each_entry(*(to_cell(spec.type) for spec in value_type.fields))
    elif value_type.kind == "struct" and _is_model(value_type):
        convert = _cells_of(value_type.fields)
    elif value_type.kind == "struct":
        convert = _each_part({spec.name: to_cell(spec.type) for spec in value_type.fields}, dict)
    elif value_type.is_held_as_text or value_type.kind == "uuid":
        convert = str
    elif value_type.cls:
        convert = attrgetter("value")
    elif value_type.kind == "decimal":
        convert = decimal_fitter(value_type.decimal_places)
    return _passing_none(convert)


def to_field_cell(spec: FieldSpec) -> Convert | None:
    """As `to_cell`, and it also checks a computed field's value, which pydantic never does."""
    convert = to_cell(spec.type)
    if not spec.computed:
        return convert
    check = type_checker(spec.type)

    def checked(value: Any) -> Any:
        try:
            value = check(value)
        except ValidationError:
            raise UsageError(
                f"the computed field {spec.name} is declared as {spec.type}, but gave {value!r}; "
                "change its code or its return type"
            ) from None
        return convert(value) if convert else value

    return checked


def from_cell(value_type: ValueType) -> Convert | None:
    """Turns a cell into its value. None if they are the same."""
    convert: Convert | None = value_type.cls
    if value_type.item:
        convert = _each(from_cell(value_type.item), value_type.cls)
    elif value_type.kind == "dict":
        convert = _each_entry(*(from_cell(spec.type) for spec in value_type.fields))
    elif value_type.kind == "struct" and not _is_model(value_type):
        convert = _each_part({spec.name: from_cell(spec.type) for spec in value_type.fields}, value_type.cls)
    elif value_type.kind == "struct" and value_type.cls:
        convert = _from_cells(value_type.cls, value_type.fields)
    elif value_type.kind == "uuid":
        convert = UUID
    return _passing_none(convert)


def _is_model(value_type: ValueType) -> bool:
    return issubclass(value_type.cls or BaseModel, BaseModel)


def _cells_of(fields: Iterable[FieldSpec]) -> Callable[[Any], dict[str, Any]]:
    converters = [(spec.name, to_field_cell(spec)) for spec in fields]

    def cells(instance: Any) -> dict[str, Any]:
        return {
            name: convert(getattr(instance, name)) if convert else getattr(instance, name)
            for name, convert in converters
        }

    return cells


def _from_cells(model: type[M], fields: Iterable[FieldSpec]) -> Callable[[dict[str, Any]], M]:
    make = trusted(model)
    if is_contract(model) and compiled(model).watched:
        make = _watching(make)
    converters = [(spec.name, convert) for spec in fields if (convert := from_cell(spec.type))]
    if not converters:
        return make
    return lambda cells: make(cells | {name: convert(cells[name]) for name, convert in converters})


def _watching(make: Callable[[dict[str, Any]], M]) -> Callable[[dict[str, Any]], M]:
    def make_watched(values: dict[str, Any]) -> M:
        instance = make(values)
        mark_checked(instance, watched=True)
        return instance

    return make_watched


def _each(convert: Convert | None, container: Convert | None) -> Convert | None:
    if convert is None:
        return container
    collect = container or list
    return lambda items: collect(map(convert, items))


def _sorted(items: Iterable[Any]) -> list[Any]:
    return sorted(items, key=lambda item: (item is not None, item))


def _each_entry(of_key: Convert | None, of_value: Convert | None) -> Convert | None:
    if not (of_key or of_value):
        return None
    return lambda entries: {
        of_key(key) if of_key else key: of_value(value) if of_value else value
        for key, value in entries.items()
    }


def _each_part(converters: dict[str, Convert | None], cls: type) -> Convert:
    """Makes a record of `cls` from one of another class with the same fields."""

    def convert(record: Any) -> Any:
        values = record_values(record, list(converters))
        return record_of(
            cls, ((name, of(values[name]) if of else values[name]) for name, of in converters.items())
        )

    return convert


def _passing_none(convert: Convert | None) -> Convert | None:
    return convert and (lambda value: None if value is None else convert(value))
