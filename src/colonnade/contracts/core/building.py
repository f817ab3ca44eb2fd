"""Makes new classes: one from a declaration, and one from some fields of another class."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from types import GenericAlias
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, cast

import pydantic
from pydantic import AliasChoices, AliasPath, Field, GetCoreSchemaHandler

from colonnade.contracts.column_types import COLUMN_TYPES, NARROW
from colonnade.contracts.core.cells import from_cell
from colonnade.contracts.core.compiled import declaration_of, is_contract
from colonnade.contracts.core.markers import Format, Id, Narrow, Unique, Unit, Zone
from colonnade.contracts.core.model import SafeModel
from colonnade.contracts.fields import ContractSpec, FieldSpec, ValueType
from colonnade.contracts.text_types import text_class
from colonnade.errors import UsageError

S = TypeVar("S", bound=SafeModel)
_VALIDATORS_BY_MODE: dict[str, Any] = {
    "before": pydantic.BeforeValidator,
    "after": pydantic.AfterValidator,
    "wrap": pydantic.WrapValidator,
    "plain": pydantic.PlainValidator,
}


@dataclass(frozen=True, eq=False, repr=False)
class _Rules:
    """A description's rules go back into the core schema under the names that they were read by."""

    of: ValueType

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> Any:
        schema, strict = handler(source), {"strict": True} if self.of.strict else {}
        if self.of.is_held_as_text and self.of.rules:
            return {**schema, "schema": {**schema["schema"], **self.of.rules}, **strict}
        return {**schema, **self.of.rules, **strict}


def build_class(
    base: type[S],
    declaration: ContractSpec,
    build_nested: Callable[[str, tuple[FieldSpec, ...]], type[S]],
    *,
    nested: bool,
    **attributes: Any,
) -> type[S]:
    """A class with these fields. A `nested` one also reads instances of the class that it stands in for."""
    annotations = {}
    for spec in declaration.fields:
        value_type = _with_classes(spec.type, f"{declaration.name}_{spec.name}", build_nested)
        annotations[spec.name] = Annotated[_annotation(value_type), *_field(spec, value_type)]
    config = {"validate_by_name": False, "from_attributes": nested}
    return _new_class(base, declaration.name, annotations, model_config=config, **attributes)


def subset_class(base: type[S], contract: type[S], names: Iterable[str]) -> type[S]:
    """A subclass of `base` with some fields of `contract`, each with its own validators."""
    annotations = {}
    for name in names:
        if declaration_of(contract)[name].computed:
            raise UsageError(f"{contract.__name__}.{name} is computed; name a field that is given")
        validators = [
            _VALIDATORS_BY_MODE[found.info.mode](found.func)
            for found in contract.__pydantic_decorators__.field_validators.values()
            if {name, "*"} & set(found.info.fields)
        ]
        info = contract.model_fields[name]
        annotations[name] = Annotated[info.annotation, info, *validators]
    part = _new_class(
        base,
        contract.__name__,
        annotations,
        model_config=contract.model_config,
        __timezone__=contract.__timezone__,
    )
    declaration = declaration_of(part)
    fields = tuple(replace(spec, unique=False) for spec in declaration.fields)
    part.__compiled__ = part.__compiled__._replace(declaration=replace(declaration, fields=fields))
    return part


def _new_class(base: type[S], name: str, annotations: dict[str, Any], **attributes: Any) -> type[S]:
    namespace = {"__annotations__": annotations, "__module__": __name__, "__built__": True, **attributes}
    return cast(type[S], type(name, (base,), namespace))


def _with_classes(
    value_type: ValueType, name: str, build: Callable[[str, tuple[FieldSpec, ...]], type[S]]
) -> ValueType:
    """The type with a class for its nested fields, which a stored description lacks."""
    if value_type.item:
        return replace(value_type, item=_with_classes(value_type.item, name, build))
    if value_type.kind == "dict" or (value_type.form == "tuple" and value_type.cls in (None, tuple)):
        fields = tuple(
            replace(spec, type=_with_classes(spec.type, name, build)) for spec in value_type.fields
        )
        if value_type.kind == "dict":
            return replace(value_type, fields=fields)
        parts = [(spec.name, Annotated[_annotation(spec.type), *_field(spec, spec.type)]) for spec in fields]
        return replace(value_type, fields=fields, cls=cast(Any, NamedTuple)("Tuple", parts))
    if value_type.kind == "struct" and value_type.cls is None:
        nested = build(name, value_type.fields)
        return replace(value_type, cls=nested, fields=declaration_of(nested).fields)
    return value_type


def _annotation(value_type: ValueType) -> Any:
    base: Any
    if value_type.item:
        item = _annotation(value_type.item)
        container = value_type.cls or (set if value_type.form else list)
        base = GenericAlias(container, (item, ...) if container is tuple else item)
    elif value_type.kind == "dict":
        base = GenericAlias(dict, tuple(_annotation(spec.type) for spec in value_type.fields))
    elif value_type.is_held_as_text:
        base = text_class(value_type)
    elif value_type.cls:
        base = value_type.cls
    else:
        base = Literal[value_type.choices] if value_type.choices else COLUMN_TYPES[value_type.kind].python
    said = ((Unit, value_type.unit), (Format, value_type.format), (Zone, _zone_of(value_type)))
    markers: list[Any] = [_Rules(value_type)] if value_type.rules or value_type.strict else []
    markers += [marker(text) for marker, text in said if text]
    markers += [Narrow(name) for name in NARROW if name == value_type.form]
    annotated = Annotated[base, *markers] if markers else base
    return annotated | None if value_type.nullable else annotated


def _zone_of(value_type: ValueType) -> str | None:
    """That of a time, or of those in a nested class that has none of its own, being no contract."""
    inside = () if is_contract(value_type.cls) else value_type.fields
    return value_type.timezone or next(filter(None, (_zone_of(spec.type.innermost) for spec in inside)), None)


def _field(spec: FieldSpec, value_type: ValueType) -> list[Any]:
    options: dict[str, Any] = {}
    if spec.sources:
        paths = (str(key) if not steps else AliasPath(str(key), *steps) for key, *steps in spec.sources)
        options["validation_alias"] = AliasChoices(*paths)
    if not spec.required:
        convert = from_cell(value_type)
        options["default"] = convert(spec.default) if convert else spec.default
    return [Field(**options), *[Unique()] * spec.unique, *[Id()] * spec.identifies]
