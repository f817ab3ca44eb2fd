"""Finds the user's own functions in a contract's schema, and runs them on made-up input."""

from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic_core import SchemaValidator

from colonnade.contracts.core.class_rules import without_row_rules
from colonnade.contracts.core.compiled import declaration_of
from colonnade.contracts.core.schemas import every_part
from colonnade.contracts.core.validators import (
    declared_schema,
    field_judge,
    field_schema,
    judge_of,
    schema_of,
)


def validator_functions(contract: type[BaseModel], name: str) -> set[object]:
    """The functions that check one field, except for the safe defaults."""
    found = _under(field_schema(contract, name), ("function",))
    return {getattr(function, "__func__", function) for function in found if not _is_safe_default(function)}


def validators_of(contract: type[BaseModel], name: str) -> set[object]:
    """A field's validators: by name, and since two may share a name, also by the function itself."""
    labels = declaration_of(contract)[name].type.validators
    functions = validator_functions(contract, name)
    names = {label.partition(" ")[2] for label in labels}
    return {*labels, *(function for function in functions if getattr(function, "__name__", None) in names)}


def is_type_check(function: object) -> bool:
    """Whether it is pydantic's own check of a type, which is in the schema as a function too."""
    return isinstance(getattr(function, "__self__", None), SchemaValidator)


def users_functions(contract: type[BaseModel], name: str | None = None) -> list[Any]:
    """The user's code that may run on one field's value or, with no `name`, on a whole record."""
    whole = schema_of(contract)
    schema = whole if name is None else [declared_schema(contract, name), whole.get("definitions", [])]
    return _users(schema, ("function",))


def default_functions(contract: type[BaseModel], name: str) -> list[Any]:
    """The user's code that may run when a field is left out."""
    return _users(declared_schema(contract, name), ("function", "default_factory"))


def field_probe(contract: type[BaseModel], name: str, *, patterns: bool) -> Callable[[Any], Any]:
    """Gives one field's checked value from a dict, with or without the patterns that its text must fit."""
    schema = declared_schema(contract, name)
    validate = field_judge(contract, name, schema if patterns else _without_patterns(schema))
    return lambda row: validate(row)[name]


def record_probe(contract: type[BaseModel]) -> Callable[[Any], Any]:
    """Gives an instance from a dict of field names, whatever patterns and row rules it breaks."""
    schema = _without_patterns(without_row_rules(schema_of(contract)))
    return partial(judge_of(contract, schema).validate_python, by_name=True)


def _under(schema: Any, keys: Collection[str]) -> Iterator[Any]:
    return (part[key] for part in every_part(schema) for key in keys if callable(part.get(key)))


def _users(schema: Any, keys: Collection[str]) -> list[Any]:
    """The functions under `keys`, and those that a model class brings, except for pydantic's and our own."""
    found = list(_under(schema, keys))
    for cls in (part["cls"] for part in every_part(schema) if part.get("type") == "model"):
        properties = [each.wrapped_property for each in cls.model_computed_fields.values()]
        found += [getattr(each, "fget", None) or each.func for each in properties]
        found += [cls.__init__, cls.model_post_init]
    return [
        each for each in found if _package_of(getattr(each, "func", each)) not in ("colonnade", "pydantic")
    ]


def _is_safe_default(function: Any) -> bool:
    is_ours = _module_of(function).startswith("colonnade.contracts.")
    return is_ours or is_type_check(function) or function is tuple


def _module_of(function: Any) -> str:
    return getattr(function, "__module__", None) or ""


def _package_of(function: Any) -> str:
    return _module_of(function).partition(".")[0]


def _without_patterns(schema: Any) -> Any:
    if type(schema) is list:
        return list(map(_without_patterns, schema))
    if type(schema) is not dict:
        return schema
    dropped = "pattern" if schema.get("type") == "str" else None
    return {key: _without_patterns(each) for key, each in schema.items() if key != dropped}
