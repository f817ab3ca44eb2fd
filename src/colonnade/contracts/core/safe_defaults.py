"""Writes the safe defaults into pydantic's core schema, so that they hold wherever the class is used.

To guard a schema is to put a reader from `scalars` before each value, and a check that the value still fits
its column after each piece of the user's code.
"""

from array import array
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from enum import Enum
from functools import partial, reduce
from typing import Any
from uuid import UUID

from pydantic import BaseModel
from pydantic_core import (
    PydanticCustomError,
    PydanticKnownError,
    SchemaValidator,
    ValidationError,
    to_jsonable_python,
)

from colonnade.contracts.column_types import BOUNDS, COLUMN_TYPES, NARROW_INTS
from colonnade.contracts.core.compiled import is_contract
from colonnade.contracts.core.instances import is_same, is_watched, mark_checked
from colonnade.contracts.core.schemas import (
    DECLARATION,
    VALIDATORS,
    Resolve,
    Schema,
    around,
    bare_schema,
    layer,
    layers,
    model_validators,
    with_fields,
    with_step,
    without_step,
)
from colonnade.contracts.core.shapes import (
    CONTAINERS,
    RECORDS,
    parts_of,
    record_of,
    record_values,
    simplified,
    text_class_in,
    text_schema,
    with_parts,
)
from colonnade.contracts.fields import (
    INT64_MAX,
    ContractSpec,
    FieldSpec,
    ValueType,
    shortest_float32,
    to_float32,
)
from colonnade.contracts.messages import MANY_KEYS, without_most_unknown
from colonnade.contracts.scalars import Reader, decimal_fitter, plain, plain_dict, reader_for
from colonnade.contracts.text_types import as_its_text

_DURATIONS = (timedelta(microseconds=-INT64_MAX), timedelta(microseconds=INT64_MAX))
_NATIVE_TO_JSON = {kind for kind, column in COLUMN_TYPES.items() if column.in_json}
_CHOICE_TYPES = (int, float, bool, str, bytes)
_READER = "colonnade_reader"
_FINAL_STEP = "colonnade_final_step"


def guard_model(schema: Schema, declaration: ContractSpec, resolve: Resolve) -> Schema:
    """A model's schema with the safe defaults."""
    fields, sees_rows = declaration.fields, declaration.sees_rows
    types = {spec.name: spec.type.keeping_zone() if sees_rows else spec.type for spec in fields}
    guarded = with_fields(schema, lambda name, declared: _guard_field(declared, types[name], resolve))
    model = layer(schema, "model")["cls"]
    watched = is_contract(model) and is_watched(model, declaration)
    if declaration.reshapes_records and model.model_config.get("extra") == "forbid":
        # Only after such a validator is it known which keys are unknown.
        holder = next(
            found for found in layers(guarded) if found.get("schema", {}).get("type") == "model-fields"
        )
        holder["schema"] = around("before", lambda record: _shortened(record, fields), holder["schema"])
    if not (sees_rows or watched or any(spec.computed for spec in fields)):
        return guarded
    return with_step(guarded, _FINAL_STEP, "wrap", _final_step(model, declaration, watched=watched))


def _final_step(
    model: type[BaseModel], declaration: ContractSpec, *, watched: bool
) -> Callable[[Any, Reader], Any]:
    """Runs around the model validators, and checks the types and computed fields of what they leave."""
    fields, reshapes, sees_rows = declaration.fields, declaration.reshapes_records, declaration.sees_rows
    computed = {spec.name: type_checker(spec.type) for spec in fields if spec.computed}
    check_types = _types_checker(declaration.input_fields)
    # An assignment comes here too, as the instance that is assigned to.
    takes_instances = is_contract(model) and not model.model_config.get("validate_assignment")

    def run(record: Any, validate: Reader) -> Any:
        stated = {}
        if type(record) is dict:
            if reshapes:
                # A validator of whole records sees None for a missing value, as it does in a frame.
                record = {key: plain(value) for key, value in record.items()}
            if computed and (stated := {name: record[name] for name in computed if name in record}):
                record = {key: value for key, value in record.items() if key not in stated}
        elif takes_instances and isinstance(record, model):
            return model.model_validate(record)
        instance = validate(record)
        if not isinstance(instance, model):
            raise TypeError(
                f"a model validator of {model.__name__} gave {instance!r}; end it with return self"
            )
        if sees_rows:
            vars(instance).update(check_types(vars(instance)))
        for name, value in stated.items():
            _require_computed(name, value, getattr(instance, name), computed[name])
        mark_checked(instance, watched=watched)
        return instance

    return run


def _types_checker(fields: Sequence[FieldSpec]) -> Reader:
    """Checks that what a model validator left still fits its columns, and puts times in UTC."""
    typed = _typed_dict({spec.name: _schema_of(spec.type, keep_rules=False) for spec in fields})["fields"]
    quick = with_fast_path({"type": "model-fields", "fields": typed}, fields)["fields"]
    accept, judge = (
        SchemaValidator({"type": "typed-dict", "fields": each}).validate_python for each in (quick, typed)
    )

    def check(values: Any) -> Any:
        try:
            return accept(values)
        except ValidationError:
            return judge(values)

    return check


def _require_computed(name: str, stated: Any, computed: Any, check: Reader) -> None:
    """A record may give a computed field, as a checked row does, but only with the computed value."""
    with suppress(ValueError):
        if is_same(check(stated), check(computed)):
            return
    with suppress(ValueError):
        if to_jsonable_python(plain(stated)) == to_jsonable_python(computed):
            return
    message = "{field} is computed, and the value given is not the one that it comes to; leave it out"
    raise PydanticCustomError("computed", message, {"field": name})


def without_final_step(schema: Schema) -> Schema:
    return without_step(schema, _FINAL_STEP)


def _shortened(record: Any, fields: Iterable[FieldSpec]) -> Any:
    return (
        without_most_unknown(record, fields) if type(record) is dict and len(record) > MANY_KEYS else record
    )


def with_fast_path(schema: Schema, fields: Iterable[FieldSpec]) -> Schema:
    """A guarded model in which a value of exactly the right type skips its reader, and so skips Python.

    It gives the same values, but words its errors as a union's, so it is only for accepting records.
    """
    types = {spec.name: spec.type for spec in fields}

    def gate(name: str, guarded: Schema) -> Schema:
        if guarded["type"] == "default":
            return {**guarded, "schema": gate(name, guarded["schema"])}
        if _READER not in guarded.get("metadata", {}) or "allow_inf_nan" in types[name].rules:
            return guarded
        if types[name].float32_bounds and types[name].rules.keys() & {"gt", "lt"}:
            return guarded
        inner = guarded["schema"]
        leaf = inner["schema"] if inner["type"] == "nullable" else inner
        exact: Schema
        if leaf["type"] == "float":
            # Even a strict float takes anything that can become one, such as NumPy's True.
            exact = {"type": "chain", "steps": [{"type": "is-instance", "cls": float}, leaf]}
        elif leaf["type"] in ("int", "bool", "str", "date"):
            exact = {**leaf, "strict": True}
        elif leaf["type"] == "literal" and types[name].kind == "str":
            exact = leaf
        else:
            return guarded
        exact = exact if leaf is inner else {**inner, "schema": exact}
        return {"type": "union", "mode": "left_to_right", "choices": [exact, guarded]}

    return with_fields(schema, gate)


def type_checker(value_type: ValueType) -> Callable[[Any], Any]:
    """Checks a value that user code made: a default, or what a validator or a computed field returned."""
    return SchemaValidator(_schema_of(value_type)).validate_python


def _schema_of(value_type: ValueType, *, keep_rules: bool = True) -> Schema:
    checked = replace(value_type.without_validators(keep_rules=keep_rules), cls=value_type.cls)
    schema: Schema = {**bare_schema(checked.kind), **checked.rules}
    if checked.kind == "struct" and issubclass(checked.cls or BaseModel, BaseModel):
        schema = {"type": "is-instance", "cls": checked.cls or object}
    elif value_type.fields:
        parts = {spec.name: _schema_of(spec.type, keep_rules=keep_rules) for spec in value_type.fields}
        if checked.kind == "dict":
            schema = with_parts(schema, lambda name, _: parts[name])
        else:
            named = around("before", partial(record_values, names=list(parts)), _typed_dict(parts))
            schema = around("after", lambda values: record_of(checked.cls, values.items()), named)
    elif value_type.item:
        item = _schema_of(value_type.item, keep_rules=keep_rules)
        items = around("before", plain, {**schema, "type": checked.form or "list", "items_schema": item})
        schema = around("after", checked.cls, items) if checked.cls else items
    elif checked.is_held_as_text:
        schema = _guard_text(checked)
    elif checked.cls:
        schema = _guard_leaf({"type": "enum", "cls": checked.cls, "members": list(checked.cls)}, checked)
    elif checked.choices:
        schema = _guard_leaf({"type": "literal", "expected": list(checked.choices)}, checked)
    else:
        schema = _guard_leaf(schema, checked)
    return around("before", plain, {"type": "nullable", "schema": schema}) if checked.nullable else schema


def _typed_dict(parts: dict[str, Schema]) -> Schema:
    fields = {name: {"type": "typed-dict-field", "schema": part} for name, part in parts.items()}
    return {"type": "typed-dict", "fields": fields}


def _guard_field(schema: Schema, value_type: ValueType, resolve: Resolve) -> Schema:
    if schema["type"] != "default":
        return _guard_value(schema, value_type, resolve)
    guarded = {**schema, "schema": _guard_value(schema["schema"], value_type, resolve)}
    check = type_checker(value_type)
    if factory := schema.get("default_factory"):
        return {**guarded, "default_factory": lambda *data: check(factory(*data))}
    # With `validate_default`, the default is an input, which only its validators may be able to read.
    with suppress(ValidationError):
        guarded["default"] = check(schema["default"])
    return guarded


def _guard_value(schema: Schema, value_type: ValueType, resolve: Resolve) -> Schema:
    if not value_type.validators:
        return _guard_inside(schema, value_type, resolve)
    guarded = _guard_inside(schema, value_type.keeping_zone(), resolve)
    # A validator sees the same input on both edges, and what it returns must still fit the column.
    return around("after", type_checker(value_type), around("before", plain, guarded))


def _guard_inside(declared: Schema, value_type: ValueType, resolve: Resolve) -> Schema:
    schema = {key: value for key, value in simplified(resolve(declared)).items() if key != "ref"}
    if DECLARATION in schema.get("metadata", {}):
        return around("wrap", _nested_reader(value_type), declared)
    if _is_model(schema):
        guarded = guard_model(schema, ContractSpec("", value_type.fields, model_validators(schema)), resolve)
        return around("wrap", _nested_reader(value_type), guarded)
    if text_class_in(schema):
        return _guard_text(
            value_type, **{key: schema[key] for key in ("metadata", "serialization") if key in schema}
        )
    match schema["type"]:
        case "nullable":
            return _guard_nullable(schema, _guard_inside(schema["schema"], value_type, resolve))
        case kind if kind in VALIDATORS:
            return {**schema, "schema": _guard_inside(schema["schema"], value_type, resolve)}
        case "chain":
            first, *rest = schema["steps"]
            return {**schema, "steps": [_guard_inside(first, value_type, resolve), *rest]}
        case "function-plain" | "any":
            return schema
        case kind if kind in CONTAINERS and value_type.item:
            return _guard_list(schema, value_type.item, resolve)
        case kind if kind in (*RECORDS, "dict"):
            types = {spec.name: spec.type for spec in value_type.fields}
            guarded = with_parts(schema, lambda name, part: _guard_field(part, types[name], resolve))
            return (
                around("before", plain_dict, guarded)
                if kind == "dict"
                else _guard_record(guarded, value_type)
            )
    return _guard_leaf(schema, value_type)


def _guard_text(value_type: ValueType, **declared: Any) -> Schema:
    takes_numbers = str(value_type.form).startswith("IP") and not value_type.strict
    schema = {**text_schema(value_type), **declared}
    return around("before", lambda value: as_its_text(plain(value), takes_numbers=takes_numbers), schema)


def _guard_record(schema: Schema, value_type: ValueType) -> Schema:
    """A dataclass or a tuple also takes its cell, which is a dict. An instance is checked like one."""
    fields, names = value_type.fields, [spec.name for spec in value_type.fields]

    def read(value: Any) -> Any:
        value = plain(value)
        if schema["type"] == "dataclass" and isinstance(value, schema["cls"]):
            return _as_given(record_values(value, names), fields)
        if schema["type"] == "tuple" and type(value) is dict and value.keys() == set(names):
            return [value[name] for name in names]
        return list(value) if isinstance(value, tuple) else value

    guarded = around("before", read, {**schema, "strict": False})
    if value_type.form == "tuple":
        cell = _typed_dict({name: part["schema"] for name, part in parts_of(schema).items()})
        either = {"type": "union", "choices": [schema, cell]}
        guarded["metadata"] = {"pydantic_js_functions": [lambda _, export: export(either)]}
    return guarded


def _is_model(schema: Schema) -> bool:
    """Whether this is a class's own schema, with any model validators around it but no field's."""
    inner = next(found for found in layers(schema) if found["type"] not in VALIDATORS)
    if inner["type"] != "model":
        return False
    own = inner["cls"].__pydantic_decorators__.model_validators.values()
    return inner is schema or schema["function"]["function"] in [found.func for found in own]


def _nested_reader(value_type: ValueType) -> Callable[[Any, Reader], Any]:
    model, fields = value_type.cls, value_type.fields
    checks = {spec.name: type_checker(spec.type) for spec in fields if not spec.computed}
    may_shorten = model.model_config.get("extra") == "forbid" and not value_type.reads_raw

    def read(value: Any, validate: Reader) -> Any:
        if not isinstance(value, model):
            return validate(
                _shortened(value, fields) if may_shorten and type(value) is dict else plain(value)
            )
        if is_contract(model):
            return model.model_validate(value)
        # Nothing says how this instance was made, so its values must pass, but they are kept as they are.
        held = vars(value)
        validate(_as_given(held, fields))
        return value.model_copy(update={name: fit(held[name]) for name, fit in checks.items()})

    return read


def _as_given(values: dict[str, Any], fields: Iterable[FieldSpec]) -> dict[Any, Any]:
    """A record with each value under its field's alias. A list index in an alias path becomes a dict key."""
    record: dict[Any, Any] = {}
    for spec in fields:
        if not spec.computed and spec.name in values:
            *steps, last = min(spec.sources, key=len, default=(spec.name,))
            reduce(lambda within, step: within.setdefault(step, {}), steps, record)[last] = values[spec.name]
    return record


def _guard_nullable(schema: Schema, inner: Schema) -> Schema:
    if _READER in inner.get("metadata", {}):
        # Every reader turns NaN into None and lets None through, so one call serves both.
        return {**inner, "schema": {**schema, "schema": inner["schema"]}}
    return around("before", plain, {**schema, "schema": inner})


def _guard_list(schema: Schema, item_type: ValueType, resolve: Resolve) -> Schema:
    if schema["type"] not in ("list", "tuple"):
        # Its cell is a list, and so is its JSON.
        schema = {**schema, "strict": False}

    def of(item: Schema) -> Schema:
        return {**schema, "items_schema": [item] if schema["type"] == "tuple" else item}

    declared = schema["items_schema"][0] if schema["type"] == "tuple" else schema["items_schema"]
    guarded = of(_guard_value(declared, item_type, resolve))
    if schema["type"] == "tuple":
        python = around("before", lambda cell: tuple(cell) if type(cell) is list else cell, guarded)
        guarded = _by_input(json={**guarded, "strict": False}, python=python)
    if (
        item_type.kind not in ("int", "float")
        or item_type.choices
        or not item_type.vectorised
        or item_type.float32_bounds
    ):
        return around("before", plain, guarded)
    number = _limited({"type": item_type.kind, **item_type.rules}, item_type)
    return around("wrap", _numbers_reader(of(number), item_type), guarded)


def _numbers_reader(unguarded: Schema, item_type: ValueType) -> Callable[[Any, Reader], Any]:
    """Reads a list of plain numbers, such as an embedding, with no Python call for each of them."""
    check = SchemaValidator(unguarded).validate_python
    container = tuple if unguarded["type"] == "tuple" else list
    number, rounds = COLUMN_TYPES[item_type.kind].python, item_type.form == "Float32"

    def read(value: Any, validate: Reader) -> Any:
        value = plain(value)
        if type(value) is container and set(map(type, value)) == {number}:
            with suppress(ValidationError):
                return check(container(array("f", value).tolist()) if rounds else value)
        return validate(value)

    return read


def _guard_leaf(schema: Schema, value_type: ValueType) -> Schema:
    if value_type.strict and schema["type"] not in _NATIVE_TO_JSON:
        lax = _guard_leaf({**schema, "strict": False}, replace(value_type, strict=False))
        return _by_input(json=lax, python=_with_reader(schema, value_type))
    return _with_reader(schema, value_type)


def _with_reader(schema: Schema, value_type: ValueType) -> Schema:
    unit = {"x-unit": value_type.unit} if value_type.unit else {}
    # The JSON Schema shows what was declared, without the limits of a column unless that was declared too.
    declared = _limited(schema, value_type) if value_type.form in NARROW_INTS else schema
    shown = {"pydantic_js_functions": [lambda _, export: export(declared) | unit]}

    leaf = _limited(schema, value_type)
    if value_type.form == "Float32":
        number = {"type": "float", "strict": value_type.strict, "allow_inf_nan": True}
        leaf = around("after", _float32_checker(leaf), number)
    leaf = {**leaf, "metadata": shown}
    if value_type.kind == "decimal":
        leaf = around("after", _only_checking(decimal_fitter(value_type.decimal_places)), leaf)
    read = reader_for(value_type)
    if schema["type"] == "literal":
        read = _by_value(read or plain)
    elif value_type.wants_instances:
        read = _from_cell(schema, read or plain)
    return {**around("before", read, leaf), "metadata": {_READER: True}} if read else leaf


def _float32_checker(schema: Schema) -> Reader:
    """The rules judge the rounded number, so that a checked one passes again. Errors show it unrounded."""
    validate = SchemaValidator(schema).validate_python

    def check(number: float) -> Any:
        try:
            return validate(to_float32(number))
        except ValidationError as error:
            problem: Any = error.errors()[0]
            bounds = {name: shortest_float32(bound) for name, bound in problem.get("ctx", {}).items()}
            raise PydanticKnownError(problem["type"], bounds or None) from None

    return check


def _only_checking(convert: Reader) -> Reader:
    def check(value: Any) -> Any:
        convert(value)
        return value

    return check


def _by_value(read: Reader) -> Reader:
    """A class built from a description has a Literal in place of the Enum whose members it may be sent."""
    return lambda value: read(value.value if isinstance(value, Enum) else value)


def _from_cell(schema: Schema, read: Reader) -> Reader:
    """A strict Enum or UUID also takes its value exactly as a column holds it."""
    members = {(type(member.value), member.value): member for member in schema.get("members", ())}

    def read_cell(value: Any) -> Any:
        value = read(value)
        if schema["type"] == "uuid" and type(value) is str:
            with suppress(ValueError):
                return uuid if str(uuid := UUID(value)) == value else value
        return members.get((type(value), value), value) if type(value) in _CHOICE_TYPES else value

    return read_cell


def _limited(schema: Schema, value_type: ValueType) -> Schema:
    """The schema, refusing what its column cannot hold."""
    rules = value_type.rules
    match schema["type"]:
        case "int" | "timedelta":
            least, most = value_type.int_range if schema["type"] == "int" else _DURATIONS
            if max(rules.get("ge", least), rules.get("gt", least)) <= least:
                schema = {**schema, "ge": least}
            if min(rules.get("le", most), rules.get("lt", most)) >= most:
                schema = {**schema, "le": most}
            return schema
        case "float":
            bounds = {bound: rules[bound] for bound in BOUNDS if bound in rules}
            return {**schema, **bounds, "allow_inf_nan": rules.get("allow_inf_nan", False)}
        case "str":
            # Any rule makes pydantic decode the text, and so refuse half of a surrogate pair.
            return {**schema, "min_length": rules.get("min_length", 0)}
        case "datetime":
            return {**schema, **{bound: rules[bound] for bound in BOUNDS if bound in rules}}
        case "time":
            return {**schema, "tz_constraint": "naive"}
    return schema


def _by_input(*, json: Schema, python: Schema) -> Schema:
    """One schema for JSON and one for Python. After a reader, a strict date would refuse JSON's text."""
    return {"type": "json-or-python", "json_schema": json, "python_schema": python}
