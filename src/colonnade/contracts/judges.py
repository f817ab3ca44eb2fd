"""Pydantic's verdict on less than a whole record."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar

from pydantic_core import SchemaValidator, ValidationError

from colonnade.contracts.contract import Contract
from colonnade.contracts.messages import with_advice
from colonnade.contracts.schemas import Schema, around, layer, validator_of, with_fields

C = TypeVar("C", bound=Contract)
_KEPT: ContextVar[Mapping[str, Any]] = ContextVar("kept")


def field_schema(contract: type[Contract], name: str) -> Schema:
    """One field's core schema, without its default."""
    spec = contract.describe()[name]
    schema: Schema = layer(_schema_of(contract), "model-fields")["fields"][spec.name]["schema"]
    return schema["schema"] if schema["type"] == "default" else schema


def judge_of(contract: type[Contract], schema: Schema) -> SchemaValidator:
    """A validator for a schema made of the contract's parts, under the contract's settings."""
    whole = _schema_of(contract)
    if whole["type"] == "definitions" and schema["type"] != "definitions":
        schema = {**whole, "schema": schema}
    return validator_of(schema, layer(whole, "model")["config"])


def field_checker(contract: type[Contract], name: str) -> Callable[[Any], Any]:
    """One field's own validation, as for a key. It raises a `ValidationError` located at the field."""
    config = layer(_schema_of(contract), "model")["config"]
    fields = {name: {"type": "typed-dict-field", "schema": field_schema(contract, name)}}
    validate = judge_of(contract, {"type": "typed-dict", "fields": fields, "config": config}).validate_python

    def check(value: Any) -> Any:
        try:
            return validate({name: value})[name]
        except ValidationError as error:
            raise with_advice(error, (), hide_input=config.get("hide_input_in_errors", False)) from None

    return check


def record_judge(contract: type[Contract], *, ignore_extra: bool) -> Callable[[Any], Any]:
    """The contract's own validator. Unknown fields may be ignored, but not those of nested contracts."""
    if not ignore_extra:
        return contract.__pydantic_validator__.validate_python
    if (judge := contract.__prepared__.get("ignoring extra")) is None:
        schema = with_fields(_schema_of(contract), lambda _name, field: field)
        layer(schema, "model-fields")["extra_behavior"] = "ignore"
        judge = contract.__prepared__["ignoring extra"] = judge_of(contract, schema)
    return judge.validate_python


def revise(instance: C, changes: Mapping[str, Any]) -> C:
    """The instance with `changes`, which pass their validators. No other field is transformed again."""
    contract = type(instance)
    fields = contract.describe().fields
    kept = {
        spec.name: getattr(instance, spec.name)
        for spec in fields
        if not spec.computed and changes.keys().isdisjoint((spec.name, *spec.columns))
    }

    if (judge := contract.__prepared__.get("revising")) is None:
        schema = with_fields(_schema_of(contract), _unless_kept)
        judge = contract.__prepared__["revising"] = judge_of(contract, schema)
    outer = _KEPT.set(kept)
    try:
        revised: C = judge.validate_python({**kept, **changes}, by_name=True)
    except ValidationError as error:
        hide_input = contract.model_config.get("hide_input_in_errors", False)
        raise with_advice(error, fields, hide_input=hide_input) from None
    finally:
        _KEPT.reset(outer)
    # A model validator may judge the stored values, but they have had its changes once already.
    vars(revised).update(kept)
    return revised


def _unless_kept(name: str, schema: Schema) -> Schema:
    def read(value: Any, validate: Callable[[Any], Any]) -> Any:
        kept = _KEPT.get()
        return kept[name] if name in kept else validate(value)

    return around("wrap", read, schema)


def _schema_of(contract: type[Contract]) -> Schema:
    return dict(contract.__pydantic_core_schema__)
