"""Fields as JSON. A key at its usual value is left out, so that a new key changes no old description."""

from dataclasses import MISSING, fields, replace
from typing import Any, get_args

from pydantic_core import to_jsonable_python

from colonnade.contracts.column_types import BOUNDS, NARROW_INTS, Kind
from colonnade.contracts.core.schemas import parser_of, rule_names
from colonnade.contracts.fields import FieldSpec, ValueType
from colonnade.contracts.text_types import URL_RULES, text_types

_FORMS = {"int": NARROW_INTS, "float": ["Float32"], "list": ["set"], "struct": ["tuple"]}


def field_to_json(spec: FieldSpec) -> dict[str, Any]:
    return _jsonable(_said(spec) | {"type": _type_to_json(spec.type)})


def _type_to_json(value_type: ValueType) -> dict[str, Any]:
    said = _said(value_type)
    if value_type.item:
        said["item"] = _type_to_json(value_type.item)
    if value_type.fields:
        said["fields"] = [field_to_json(spec) for spec in value_type.fields]
    return said


def _said(spec: FieldSpec | ValueType) -> dict[str, Any]:
    usual: dict[str, Any] = {
        key.name: {} if key.default is MISSING else key.default for key in fields(spec) if key.compare
    }
    return {name: value for name in usual if (value := getattr(spec, name)) != usual[name]}


def _jsonable(value: dict[str, Any]) -> dict[str, Any]:
    return dict(to_jsonable_python(value, bytes_mode="hex", inf_nan_mode="strings"))


def field_from_json(value: dict[str, Any]) -> FieldSpec:
    spec = replace(FieldSpec(**value), type=_type_from_json(value["type"]))
    if spec.name.startswith("_"):
        raise ValueError(f"no field can be named {spec.name!r}")
    sources = tuple(map(tuple, spec.sources))
    return replace(spec, default=_cell_from_json(spec.type, spec.default), sources=sources)


def _type_from_json(value: dict[str, Any]) -> ValueType:
    said = ValueType(**value, cls=None)
    if said.kind not in get_args(Kind) or (said.kind == "list") != (said.item is not None):
        raise ValueError(f"unknown kind {said.kind!r}")
    if said.form and said.form not in (text_types() if said.kind == "str" else _FORMS[said.kind]):
        raise ValueError(f"unknown form {said.form!r}")
    if unknown := said.rules.keys() - (URL_RULES if said.is_held_as_text else rule_names(said.kind)):
        raise ValueError(f"unknown rules {sorted(unknown)}")
    return replace(
        said,
        rules={
            name: _cell_from_json(said, rule) if name in (*BOUNDS, "multiple_of") else rule
            for name, rule in said.rules.items()
        },
        choices=said.choices and tuple(_cell_from_json(said, choice) for choice in said.choices),
        validators=tuple(said.validators),
        item=_type_from_json(value["item"]) if "item" in value else None,
        fields=tuple(map(field_from_json, value.get("fields", ()))),
    )


def _cell_from_json(value_type: ValueType, value: Any) -> Any:
    if value is None:
        return None
    if value_type.item:
        return [_cell_from_json(value_type.item, item) for item in value]
    match value_type.kind:
        case "struct":
            return {spec.name: _cell_from_json(spec.type, value[spec.name]) for spec in value_type.fields}
        case "dict":
            keys, values = (spec.type for spec in value_type.fields)
            return {_cell_from_json(keys, key): _cell_from_json(values, each) for key, each in value.items()}
        case "bytes":
            return bytes.fromhex(value)
        case "uuid":
            return str(value)
    return parser_of(value_type.kind)(value)
