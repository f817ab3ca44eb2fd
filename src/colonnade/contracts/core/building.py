"""New contracts: one from a description, and one from some fields of another."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any, Literal, cast
from uuid import UUID

import pydantic
from pydantic import AliasChoices, AliasPath, Field, GetCoreSchemaHandler

from colonnade.contracts.contract import Contract
from colonnade.contracts.core.cells import cells_of, from_cell, from_cells
from colonnade.contracts.core.markers import Format, Unique, Unit, Zone
from colonnade.contracts.description import Description
from colonnade.contracts.fields import FieldSpec, ValueType
from colonnade.errors import UsageError

_CLASSES = {
    cls.__name__.lower(): cls
    for cls in (int, float, bool, str, bytes, date, datetime, time, timedelta, Decimal, UUID)
}
_VALIDATORS_BY_MODE: dict[str, Any] = {
    "before": pydantic.BeforeValidator,
    "after": pydantic.AfterValidator,
    "wrap": pydantic.WrapValidator,
    "plain": pydantic.PlainValidator,
}


@dataclass(frozen=True, eq=False)
class _Rules:
    """A description's rules go back into the core schema under the names that they were read by."""

    of: ValueType

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        return {**handler(source), **self.of.rules, **({"strict": True} if self.of.strict else {})}


def build(description: Description, *, nested: bool = False) -> type[Contract]:
    """A `nested` class also reads the instances of the class that it stands in for."""
    if description.has_validators:
        raise UsageError(
            f"{description.name} has Python validators, computed fields or default factories, which a "
            "description does not hold; use the class itself"
        )
    types = {
        spec.name: _with_classes(spec.type, f"{description.name}_{spec.name}") for spec in description.fields
    }
    return _new_class(
        description.name,
        {
            spec.name: Annotated[_annotation(types[spec.name]), *_field(spec, types[spec.name])]
            for spec in description.fields
        },
        model_config={"validate_by_name": False, "from_attributes": nested},
        __feature_set__=description.feature_set,
        __lookups__=description.lookups,
        __reduce__=_reduce,
    )


def subset(contract: type[Contract], names: Iterable[str]) -> type[Contract]:
    """Some of a contract's fields with their own validators, but no model validators and no `Unique`."""
    annotations = {}
    for name in names:
        if contract.describe()[name].computed:
            raise UsageError(f"{contract.__name__}.{name} is computed; name a field that is given")
        validators = [
            _VALIDATORS_BY_MODE[found.info.mode](found.func)
            for found in contract.__pydantic_decorators__.field_validators.values()
            if {name, "*"} & set(found.info.fields)
        ]
        info = contract.model_fields[name]
        annotations[name] = Annotated[info.annotation, info, *validators]
    part = _new_class(
        contract.__name__, annotations, model_config=contract.model_config, __timezone__=contract.__timezone__
    )
    fields = tuple(replace(spec, unique=False) for spec in part.describe().fields)
    part.__description__ = replace(part.describe(), fields=fields)
    return part


def _new_class(name: str, annotations: dict[str, Any], **attributes: Any) -> type[Contract]:
    namespace = {"__annotations__": annotations, "__module__": __name__, "__built__": True, **attributes}
    return cast(type[Contract], type(name, (Contract,), namespace))


def _with_classes(value_type: ValueType, name: str) -> ValueType:
    if value_type.item:
        return replace(value_type, item=_with_classes(value_type.item, name))
    if value_type.kind == "struct" and value_type.cls is None:
        nested = build(Description(name, value_type.fields), nested=True)
        return replace(value_type, cls=nested, fields=nested.describe().fields)
    return value_type


def _annotation(value_type: ValueType) -> Any:
    base: Any
    if value_type.item:
        item = _annotation(value_type.item)
        base = tuple[item, ...] if value_type.cls else list[item]  # type: ignore[valid-type]
    elif value_type.cls:
        base = value_type.cls
    else:
        base = Literal[value_type.choices] if value_type.choices else _CLASSES[value_type.kind]
    said = ((Unit, value_type.unit), (Format, value_type.format), (Zone, value_type.timezone))
    markers: list[Any] = [_Rules(value_type)] if value_type.rules or value_type.strict else []
    markers += [marker(text) for marker, text in said if text]
    annotated = Annotated[base, *markers] if markers else base
    return annotated | None if value_type.nullable else annotated


def _field(spec: FieldSpec, value_type: ValueType) -> list[Any]:
    options: dict[str, Any] = {}
    if spec.sources:
        paths = (str(key) if not steps else AliasPath(str(key), *steps) for key, *steps in spec.sources)
        options["validation_alias"] = AliasChoices(*paths)
    if not spec.required:
        convert = from_cell(value_type)
        options["default"] = convert(spec.default) if convert else spec.default
    return [Field(**options), *([Unique()] if spec.unique else [])]


def _reduce(instance: Contract) -> tuple[Any, ...]:
    """A built class has no name to be imported by, so its instances are pickled with its description."""
    contract = type(instance)
    cells = cells_of(contract)(contract.model_validate(instance))
    return _restore, (json.dumps(contract.describe().to_json()), cells)


def _restore(description: str, cells: dict[str, Any]) -> Contract:
    return from_cells(_built(description))(cells)


@lru_cache(maxsize=64)
def _built(description: str) -> type[Contract]:
    return build(Description.from_json(json.loads(description)))
