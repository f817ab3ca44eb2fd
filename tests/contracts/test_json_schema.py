"""JSON Schema: our export, and the keyword cases of the JSON-Schema-Test-Suite."""

import json
from datetime import date, datetime
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, create_model

from colonnade import Contract, Unit
from colonnade.errors import UsageError
from tests.contracts.edges import Refused, contract_of, verdict

NUMBER_RULES = {"maximum": "le", "minimum": "ge", "exclusiveMaximum": "lt", "exclusiveMinimum": "gt"}
NUMBER_RULES["multipleOf"] = "multiple_of"
TEXT_RULES = {"maxLength": "max_length", "minLength": "min_length", "pattern": "pattern"}
TYPES = {"integer": int, "number": float, "string": str, "boolean": bool}


def annotation_for(schema, value):
    """The field that says the same as this schema of a value of this type, if there is one."""
    (keyword, rule), *more = ((key, rule) for key, rule in schema.items() if not key.startswith("$"))
    if more and not (keyword == "type" and rule in ("integer", "string", "number") and len(more) == 1):
        return None
    base = TYPES[rule] if more else None
    keyword, rule = more[0] if more else (keyword, rule)
    if keyword in NUMBER_RULES and type(value) in (int, float):
        return Annotated[base or float, Field(**{NUMBER_RULES[keyword]: rule})]
    if keyword in TEXT_RULES and isinstance(value, str):
        return Annotated[str, Field(**{TEXT_RULES[keyword]: rule if keyword == "pattern" else int(rule)})]
    if keyword == "type" and isinstance(rule, str) and rule in TYPES:
        # JSON Schema counts 1.0 as an integer, as a lax int does.
        return Annotated[TYPES[rule], Field(strict=rule != "integer" or isinstance(value, str))]
    choices = {"const": [rule], "enum": rule}.get(keyword)
    if choices and not any(isinstance(choice, list | dict) for choice in choices):
        return Literal[tuple(choices)]
    return None


def cases(public_data):
    for path in sorted((public_data / "json-schema").glob("*.json")):
        for group in json.loads(path.read_text()):
            for case in group["tests"]:
                yield group["description"], group["schema"], case


def test_the_cases_that_a_field_can_express_get_the_suites_verdict_on_both_edges(public_data):
    ran, different = 0, set()
    for group, schema, case in cases(public_data):
        annotation = annotation_for(schema, case["data"])
        try:
            outcome = annotation and verdict(annotation, case["data"])
        except UsageError:
            continue
        ran += annotation is not None
        if annotation and isinstance(outcome, Refused) == case["valid"]:
            different.add((group, case["description"]))
    assert different == set()
    assert ran >= 120, ran


def test_required_properties_get_the_suites_verdict_on_both_edges(public_data):
    ran = 0
    for _, schema, case in cases(public_data):
        if set(schema) - {"$schema", "properties"} != {"required"} or not isinstance(case["data"], dict):
            continue
        if any(schema.get("properties", {}).values()) or not schema["required"]:
            continue
        fields = {f"f{n}": (str, Field(alias=name)) for n, name in enumerate(schema["required"])}
        nested = create_model("Required", __base__=Contract, __cls_kwargs__={"extra": "ignore"}, **fields)
        outcome = verdict(nested, dict.fromkeys(case["data"], "given") or {"other": "given"})
        assert isinstance(outcome, Refused) != case["valid"], case
        ran += 1
    assert ran >= 8


@pytest.mark.parametrize("mode", ["validation", "serialization"])
def test_the_export_says_what_was_declared_and_nothing_of_the_machinery(mode):
    fields = {
        "count": (int, Field(ge=0, description="How many")),
        "rate": (float | None, None),
        "name": (str, ...),
        "grade": (Literal["a", "b"], "a"),
        "day": (date, ...),
        "moment": (datetime, ...),
        "vector": (list[int], Field(max_length=3)),
    }
    exported = create_model("Same", __base__=Contract, **fields).model_json_schema(mode=mode)
    plain = create_model("Same", __base__=BaseModel, **fields).model_json_schema(mode=mode)
    assert exported == plain | {"additionalProperties": False}


def test_the_export_names_a_unit():
    assert contract_of(Annotated[float, Unit("%")]).model_json_schema()["properties"]["x"]["x-unit"] == "%"
