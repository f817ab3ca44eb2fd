"""Validators made from a contract's schema: for one field, or for a record whose unknown fields are ignored.

A judge is a function that gives the checked value, or raises pydantic's `ValidationError`.
"""

from collections.abc import Callable
from typing import Any

from pydantic import BaseModel
from pydantic_core import SchemaValidator, ValidationError

from colonnade.contracts.core.compiled import declaration_of, hides_values, prepared
from colonnade.contracts.core.schemas import Schema, layer, validator_of, with_fields
from colonnade.contracts.messages import MANY_KEYS, with_advice, without_most_unknown


def declared_schema(contract: type[BaseModel], name: str) -> Schema:
    """One field's core schema, with its default."""
    spec = declaration_of(contract)[name]
    schema: Schema = layer(schema_of(contract), "model-fields")["fields"][spec.name]["schema"]
    return schema


def field_schema(contract: type[BaseModel], name: str, *, with_default: bool = False) -> Schema:
    """The schema of one field's value. `with_default` keeps a default that does not need the whole row."""
    schema = declared_schema(contract, name)
    keeps_default = with_default and not schema.get("default_factory_takes_data")
    return schema["schema"] if schema["type"] == "default" and not keeps_default else schema


def judge_of(contract: type[BaseModel], schema: Schema) -> SchemaValidator:
    """A validator for a schema made of the contract's parts, under the contract's settings."""
    whole = schema_of(contract)
    if whole["type"] == "definitions" and schema["type"] != "definitions":
        schema = {**whole, "schema": schema}
    return validator_of(schema, layer(whole, "model")["config"])


def value_judge(contract: type[BaseModel], name: str) -> Callable[[Any], Any]:
    """Checks one value of a field. Its errors are pydantic's own, with no place and no advice."""
    return judge_of(contract, field_schema(contract, name, with_default=True)).validate_python


def field_judge(contract: type[BaseModel], name: str, schema: Schema) -> Callable[[Any], Any]:
    """Checks a dict of one field against `schema`."""
    config = layer(schema_of(contract), "model")["config"]
    fields = {name: {"type": "typed-dict-field", "schema": schema}}
    return judge_of(contract, {"type": "typed-dict", "fields": fields, "config": config}).validate_python


def field_checker(contract: type[BaseModel], name: str) -> Callable[[Any], Any]:
    """One field's own validation, as for a key. It raises a `ValidationError` located at the field."""
    validate = field_judge(contract, name, field_schema(contract, name, with_default=True))

    def check(value: Any) -> Any:
        try:
            return validate({name: value})[name]
        except ValidationError as error:
            raise with_advice(error, (), hide_input=hides_values(contract)) from None

    return check


def record_judge(contract: type[BaseModel], *, ignore_extra: bool) -> Callable[[Any], Any]:
    """The contract's own validator. Unknown fields may be ignored, but not those of nested contracts."""
    validate = contract.__pydantic_validator__.validate_python
    if ignore_extra:
        validate = prepared(contract, "ignoring extra", lambda: _ignoring_extra(contract)).validate_python

    def judge_record(record: Any) -> Any:
        if type(record) is not dict:
            return contract.model_validate(record) if isinstance(record, contract) else validate(record)
        if len(record) > MANY_KEYS and not ignore_extra:
            record = shortened(contract, record)
        return validate(record)

    return judge_record


def _ignoring_extra(contract: type[BaseModel]) -> SchemaValidator:
    schema = with_fields(schema_of(contract), lambda _name, field: field)
    layer(schema, "model-fields")["extra_behavior"] = "ignore"
    return judge_of(contract, schema)


def schema_of(contract: type[BaseModel]) -> Schema:
    return dict(contract.__pydantic_core_schema__)


def shortened(contract: type[BaseModel], record: dict[Any, Any]) -> dict[Any, Any]:
    """The record without most of its unknown keys, if the contract refuses unknown keys."""
    declaration = declaration_of(contract)
    refuses = contract.model_config.get("extra") == "forbid" and not declaration.reshapes_records
    return without_most_unknown(record, declaration.fields) if refuses else record


def advised_error(contract: type[BaseModel], error: ValidationError) -> ValidationError:
    """The error of a whole record, with the fix added where the contract knows it."""
    fields = declaration_of(contract).fields if "__compiled__" in vars(contract) else ()
    return with_advice(error, fields, hide_input=hides_values(contract))
