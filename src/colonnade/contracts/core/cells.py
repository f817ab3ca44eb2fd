"""Between instances and cells, with no validation.

A cell is a value as its column holds it: an Enum's value, a UUID's text, a nested contract as a dict.
"""

from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import UUID

from pydantic import BaseModel, ValidationError

from colonnade.contracts.core.instances import mark_checked
from colonnade.contracts.core.safe_defaults import type_checker
from colonnade.contracts.fields import FieldSpec, ValueType
from colonnade.contracts.scalars import decimal_fitter
from colonnade.errors import UsageError

if TYPE_CHECKING:
    from colonnade.contracts.contract import Contract

M = TypeVar("M", bound=BaseModel)
C = TypeVar("C", bound="Contract")
Convert = Callable[[Any], Any]


def trusted(model: type[M]) -> Callable[[dict[str, Any]], M]:
    """Makes instances from values that are already valid. It keeps the dict, which must hold every field."""
    new, names, computed = object.__new__, set(model.model_fields), tuple(model.model_computed_fields)
    set_values, set_names, set_extra, set_private = (
        vars(BaseModel)[slot].__set__
        for slot in ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
    )

    def make(values: dict[str, Any]) -> M:
        instance = new(model)
        set_values(instance, values)
        set_names(instance, names)
        set_extra(instance, None)
        set_private(instance, None)
        return instance

    def make_in_full(values: dict[str, Any]) -> M:
        instance = make({name: value for name, value in values.items() if name not in computed})
        if model.__private_attributes__:
            instance.model_post_init(None)
        return instance

    return make_in_full if computed or model.__private_attributes__ else make


def cells_of(contract: type[C]) -> Callable[[C], dict[str, Any]]:
    """Gives an instance's cells, computed fields included."""
    return _cells_of(contract.describe().fields)


def from_cells(contract: type[C]) -> Callable[[dict[str, Any]], C]:
    """Makes trusted instances from the rows of a valid frame."""
    return _from_cells(contract, contract.describe().fields)


def to_cell(value_type: ValueType) -> Convert | None:
    """Turns a value into its cell. None if they are the same."""
    convert: Convert | None = None
    if value_type.item:
        convert = _each(to_cell(value_type.item), value_type.cls and list)
    elif value_type.kind == "struct":
        convert = _cells_of(value_type.fields)
    elif value_type.cls:
        convert = attrgetter("value")
    elif value_type.kind == "uuid":
        convert = str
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
    elif value_type.kind == "struct" and value_type.cls:
        convert = _from_cells(value_type.cls, value_type.fields)
    elif value_type.kind == "uuid":
        convert = UUID
    return _passing_none(convert)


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
    if getattr(model, "__watched__", False):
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


def _passing_none(convert: Convert | None) -> Convert | None:
    return convert and (lambda value: None if value is None else convert(value))
