"""Finding one's way around pydantic's core schema of a model."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import Any

from pydantic_core import SchemaValidator

Schema = dict[str, Any]
Resolve = Callable[[Any], Any]

#: Holds the description, in the metadata of a contract's schema whose safe defaults are in place.
DESCRIPTION = "colonnade_description"
NOT_RULES = {"type", "ref", "metadata", "serialization", "strict", "items_schema", "variadic_item_index"}
VALIDATORS = ("function-before", "function-after", "function-wrap")


def layers(schema: Schema) -> Iterator[Schema]:
    """A model's schema and each one inside it, down to its fields."""
    yield schema
    if "schema" in schema:
        yield from layers(schema["schema"])


def layer(schema: Schema, wanted: str) -> Schema:
    return next(found for found in layers(schema) if found["type"] == wanted)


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
    """By default pydantic would use a class's finished validator in place of a changed copy of its schema."""
    return SchemaValidator(schema, config, _use_prebuilt=False)


def is_enum_value(schema: Schema) -> bool:
    """Whether this is the step that `use_enum_values` adds, which is no validator of the user's."""
    return isinstance(schema.get("function", {}).get("function"), attrgetter)


def around(when: str, function: Callable[..., Any], schema: Schema) -> Schema:
    return {
        "type": f"function-{when}",
        "function": {"type": "no-info", "function": function},
        "schema": schema,
    }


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
