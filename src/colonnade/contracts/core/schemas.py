"""The shape of pydantic's core schema, which is nested dicts: how to walk, copy and compile one."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any

from pydantic_core import SchemaValidator, core_schema

Schema = dict[str, Any]
Resolve = Callable[[Any], Any]

#: Holds the `ContractSpec`, in the metadata of a contract's schema whose safe defaults are in place.
DECLARATION = "colonnade_declaration"
NOT_RULES = {
    "type", "ref", "metadata", "serialization", "strict",
    "items_schema", "variadic_item_index", "keys_schema", "values_schema",
}  # fmt: skip
VALIDATORS = ("function-before", "function-after", "function-wrap")
_NOT_VALIDATION = ("metadata", "serialization", "default")


def layers(schema: Schema) -> Iterator[Schema]:
    """A model's schema and each one inside it, down to its fields."""
    yield schema
    if "schema" in schema:
        yield from layers(schema["schema"])


def every_part(schema: Any) -> Iterator[Schema]:
    """Each dict, at any depth, that bears on validation."""
    if isinstance(schema, dict):
        yield schema
        # In a dict of fields, these keys would be the user's own names.
        skipped = _NOT_VALIDATION if isinstance(schema.get("type"), str) else ()
        schema = [part for key, part in schema.items() if key not in skipped]
    for part in schema if isinstance(schema, list) else ():
        yield from every_part(part)


def layer(schema: Schema, wanted: str) -> Schema:
    """The outermost of the `layers` that has this type."""
    return next(found for found in layers(schema) if found["type"] == wanted)


def fields_in(schema: Schema) -> dict[str, Schema]:
    """A model's fields by name, then its computed fields."""
    declared = layer(schema, "model-fields")
    computed = {found["property_name"]: found for found in declared.get("computed_fields", ())}
    return {**declared["fields"], **computed}


def with_fields(schema: Schema, change: Callable[[str, Schema], Schema]) -> Schema:
    """A copy of a model's schema with each field's own schema changed."""
    if schema["type"] == "model-fields":
        fields = {
            name: {**field, "schema": change(name, field["schema"])}
            for name, field in schema["fields"].items()
        }
        return {**schema, "fields": fields}
    return {**schema, "schema": with_fields(schema["schema"], change)}


def validator_of(schema: Schema, config: Any) -> SchemaValidator:
    """Compiles a changed copy of a class's schema. By default pydantic would use the class's validator."""
    return SchemaValidator(schema, config, _use_prebuilt=False)


def bare_schema(kind: str) -> Schema:
    """The schema of a kind of column, with no rules."""
    return {"type": "datetime", "tz_constraint": "naive"} if kind == "naive" else {"type": kind}


def parser_of(kind: str) -> Callable[[Any], Any]:
    """Pydantic's own parser for a type of single values, with no rules and no safe defaults."""
    return SchemaValidator(bare_schema(kind)).validate_python


def rule_names(kind: str) -> set[str]:
    """The names of all the rules that pydantic has for a type."""
    if kind == "struct":
        return set()
    schema = getattr(
        core_schema, "StringSchema" if kind == "str" else f"{bare_schema(kind)['type'].title()}Schema"
    )
    return set(schema.__annotations__) - NOT_RULES


def is_enum_value(schema: Schema) -> bool:
    """Whether this is the step that `use_enum_values` adds, which is no validator of the user's."""
    return isinstance(schema.get("function", {}).get("function"), attrgetter)


def around(when: str, function: Callable[..., Any], schema: Schema) -> Schema:
    """The schema with a function that runs "before", "after" or as a "wrap" around it."""
    return {
        "type": f"function-{when}",
        "function": {"type": "no-info", "function": function},
        "schema": schema,
    }


def with_step(schema: Schema, label: str, when: str, function: Callable[..., Any]) -> Schema:
    """A model's schema with an outermost function, which `without_step` finds by its `label`."""
    inner = dict(schema)
    ref = {"ref": inner.pop("ref")} if "ref" in inner else {}
    return {**around(when, function, inner), **ref, "metadata": {label: True}}


def without_step(schema: Schema, label: str) -> Schema:
    if schema["type"] == "definitions":
        return {**schema, "schema": without_step(schema["schema"], label)}
    return schema["schema"] if label in schema.get("metadata", {}) else schema


def model_validators(schema: Schema) -> tuple[str, ...]:
    """The Python code that sees a whole record: when each runs, and its name."""
    model = layer(schema, "model")
    return (
        *(["before __init__"] if model.get("custom_init") else []),
        *(
            f"{found['type'].removeprefix('function-')} {name_of(found['function']['function'])}"
            for found in layers(schema)
            if found["type"] in VALIDATORS
        ),
        *(["after model_post_init"] if model.get("post_init") else []),
    )


def name_of(function: Any) -> str:
    if isinstance(function, partial):
        settings = ", ".join(f"{name}={value}" for name, value in function.keywords.items())
        return f"{name_of(function.func)}({settings})"
    return str(getattr(function, "__name__", type(function).__name__))
