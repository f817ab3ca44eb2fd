"""What `colonnade.contracts.core` assumes of pydantic, checked on plain pydantic models.

If one of these fails after an upgrade, its message names the code that relies on the old behaviour.
"""

import copy
import pickle
import re
from enum import Enum
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Generic, Literal, TypeVar, get_args

import pydantic
import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    Field,
    PlainValidator,
    computed_field,
    create_model,
    field_validator,
    model_validator,
)
from pydantic_core import SchemaValidator, core_schema

import colonnade
from colonnade.contracts import COLUMN_TYPES
from colonnade.contracts.core.schemas import bare_schema, rule_names
from colonnade.contracts.core.shapes import text_class_in
from colonnade.contracts.text_types import text_types

SOURCE = Path(colonnade.__file__).parent
CORE = SOURCE / "contracts" / "core"
T = TypeVar("T")


def look_at(code):
    return f"pydantic {pydantic.VERSION} has changed this; look at {code} in src/colonnade/contracts/core"


def same(value):
    return value


def field_of(annotation, **config):
    model = create_model("Model", x=annotation, __config__=config)
    return model.__pydantic_core_schema__["schema"]["fields"]["x"]


def holds(found, wanted):
    """Whether `found` has at least what `wanted` has, at every depth."""
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(
            key in found and holds(found[key], wanted[key]) for key in wanted
        )
    if isinstance(wanted, list):
        return len(found) == len(wanted) and all(map(holds, found, wanted))
    return found == wanted


class Grade(Enum):
    GOOD = "A"


class Sample(BaseModel, extra="forbid"):
    x: int

    @field_validator("x")
    @classmethod
    def one(cls, x):
        return x

    @model_validator(mode="before")
    @classmethod
    def first(cls, record):
        return record

    @model_validator(mode="after")
    def last(self):
        return self

    @computed_field
    @property
    def double(self) -> int:
        return 2 * self.x


INT = {"type": "int"}
FIELD_SHAPES = {
    "optional": (int | None, {"type": "nullable", "schema": INT}),
    "list": (list[int], {"type": "list", "items_schema": INT}),
    "tuple": (tuple[int, ...], {"type": "tuple", "items_schema": [INT], "variadic_item_index": 0}),
    "literal": (Literal[1, 2], {"type": "literal", "expected": [1, 2]}),
    "rules": (Annotated[int, Field(ge=1, strict=True)], {**INT, "ge": 1, "strict": True}),
    "default": (Annotated[int, Field(default=1)], {"type": "default", "schema": INT, "default": 1}),
    "factory": (
        Annotated[int, Field(default_factory=same)],
        {"type": "default", "default_factory": same, "default_factory_takes_data": True},
    ),
    "validator": (
        Annotated[int, AfterValidator(same)],
        {"type": "function-after", "function": {"type": "no-info", "function": same}, "schema": INT},
    ),
    "validator with info": (
        Annotated[int, AfterValidator(lambda value, _info: value)],
        {"function": {"type": "with-info"}},
    ),
    "plain validator": (
        Annotated[int, PlainValidator(same)],
        {"type": "function-plain", "serialization": {"schema": INT}},
    ),
    **{kind: (column.python, bare_schema(kind)) for kind, column in COLUMN_TYPES.items()},
}


@pytest.mark.parametrize(("annotation", "shape"), FIELD_SHAPES.values(), ids=FIELD_SHAPES)
def test_a_field_has_the_schema_that_is_read_and_rewritten(annotation, shape):
    assert holds(field_of(annotation)["schema"], shape), look_at("declarations.py and safe_defaults.py")


def test_a_model_has_its_after_validators_outside_it_and_its_before_validators_inside():
    fields = {
        "type": "model-fields",
        "fields": {"x": {"type": "model-field"}},
        "computed_fields": [{"type": "computed-field", "property_name": "double", "return_schema": INT}],
    }
    model = {
        "type": "model",
        "cls": Sample,
        "config": {"extra_fields_behavior": "forbid"},
        "schema": {"type": "function-before", "schema": fields},
    }
    shape = {"type": "function-after", "schema": model}
    assert holds(Sample.__pydantic_core_schema__, shape), look_at("`layers` and `with_fields` of schemas.py")


def test_a_model_says_whether_it_has_code_of_its_own():
    class Own(BaseModel):
        def __init__(self): ...
        def model_post_init(self, _context): ...

    class Marked(BaseModel):
        def __init__(self): ...

        __init__.__pydantic_base_init__ = True

    shape = {"custom_init": True, "post_init": "model_post_init"}
    assert holds(Own.__pydantic_core_schema__, shape), look_at("`model_validators` of schemas.py")
    assert not Marked.__pydantic_core_schema__.get("custom_init"), look_at("`__init__` of model.py")


def test_aliases_and_unknown_keywords_are_where_they_are_looked_for():
    aliased = field_of(Annotated[int, Field(validation_alias=AliasChoices("a", AliasPath("b", 0)))])
    assert aliased.get("validation_alias") == [["a"], ["b", 0]], look_at("`_sources` of declarations.py")
    noted = field_of(Annotated[int, Field(json_schema_extra={"isin": 1})])
    shape = {"metadata": {"pydantic_js_extra": {"isin": 1}}}
    assert holds(noted, shape), look_at("`_require_known_keywords` of declarations.py")


def test_an_enum_shows_its_members_and_the_step_that_takes_its_value():
    schema = pydantic.TypeAdapter(Grade).core_schema
    assert holds(schema, {"type": "enum", "cls": Grade, "members": [Grade.GOOD]}), look_at("declarations.py")
    step = field_of(Grade, use_enum_values=True)["schema"].get("function", {}).get("function")
    assert isinstance(step, attrgetter), look_at("`is_enum_value` of schemas.py")


def test_a_function_in_the_metadata_writes_the_json_schema():
    class Shown:
        def __get_pydantic_core_schema__(self, _source, _handler):
            return {**INT, "metadata": {"pydantic_js_functions": [lambda _schema, _export: {"x-unit": "%"}]}}

    shown = pydantic.TypeAdapter(Annotated[int, Shown()]).json_schema()
    assert shown == {"x-unit": "%"}, look_at("`_with_reader` of safe_defaults.py")


def test_a_changed_copy_of_a_finished_schema_can_be_compiled():
    inner = create_model("Inner", x=int)
    schema = copy.deepcopy(inner.__pydantic_core_schema__)
    schema["schema"]["fields"]["x"]["schema"] = {"type": "str"}
    try:
        made = SchemaValidator(schema, _use_prebuilt=False).validate_python({"x": "a"})
    except (TypeError, ValueError):
        pytest.fail(look_at("`validator_of` of schemas.py"))
    assert made.x == "a"


def test_an_instance_is_four_slots_and_its_set_of_fields_travels_with_it():
    slots = {"__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__"}
    assert set(BaseModel.__slots__) == slots, look_at("`trusted` of instances.py")
    instance = Sample(x=1)
    assert type(instance.__pydantic_fields_set__) is set, look_at("`model_validate` of model.py")
    object.__setattr__(instance, "__pydantic_fields_set__", Names({"x"}))
    for twin in (instance.model_copy(), instance.model_copy(deep=True), pickle.loads(pickle.dumps(instance))):
        assert type(twin.__pydantic_fields_set__) is Names, look_at("`Origin` of instances.py")


class Names(set):
    pass


def test_a_class_lists_its_fields_and_validators():
    decorators = Sample.__pydantic_decorators__
    one, last = decorators.field_validators["one"], decorators.model_validators["last"]
    assert (one.func, one.info.mode, one.info.fields) == (Sample.one, "after", ("x",)), look_at("building.py")
    assert last.func is Sample.last, look_at("revalidation.py and `_is_model` of safe_defaults.py")
    assert list(Sample.__pydantic_fields__) == ["x"], look_at("`_values` of revalidation.py")


def test_a_class_says_when_it_is_complete_and_whether_it_is_generic():
    completed = []

    class Early(BaseModel):
        x: "Later"  # noqa: F821

        @classmethod
        def __pydantic_on_complete__(cls):
            completed.append(cls)

    class Box(BaseModel, Generic[T]):
        x: T

    assert (Early.__pydantic_complete__, completed) == (False, []), look_at("compiled.py")
    with pytest.raises(pydantic.PydanticUserError, match="not fully defined"):
        Early.__pydantic_validator__.title  # noqa: B018
    Early.model_rebuild(_types_namespace={"Later": int})
    assert completed == [Early], look_at("`__pydantic_on_complete__` of model.py")
    parameters = [cls.__pydantic_generic_metadata__["parameters"] for cls in (Box, Box[int])]
    assert parameters == [(T,), ()], look_at("`__get_pydantic_core_schema__` of model.py")


RULES = {
    "int": "ge gt le lt multiple_of",
    "float": "allow_inf_nan ge gt le lt multiple_of",
    "bool": "",
    "str": "ascii_only coerce_numbers_to_str max_length min_length pattern "
    "regex_engine strip_whitespace to_lower to_upper",
    "bytes": "max_length min_length",
    "date": "ge gt le lt now_op now_utc_offset",
    "datetime": "ge gt le lt microseconds_precision now_op now_utc_offset tz_constraint",
    "naive": "ge gt le lt microseconds_precision now_op now_utc_offset tz_constraint",
    "time": "ge gt le lt microseconds_precision tz_constraint",
    "timedelta": "ge gt le lt microseconds_precision multiple_of",
    "decimal": "allow_inf_nan decimal_places ge gt le lt max_digits multiple_of",
    "uuid": "version",
    "list": "fail_fast max_length min_length",
    "dict": "fail_fast max_length min_length",
}


def test_pydantic_has_no_rule_that_a_contract_has_not_considered():
    found = {kind: " ".join(sorted(rule_names(kind))) for kind in [*COLUMN_TYPES, "list", "dict"]}
    assert found == RULES, look_at("`_rules` of declarations.py, and ../changes.py and ../column_types.py,")


def test_a_bound_on_a_union_is_a_function_of_pydantics_own():
    function = field_of(Annotated[int | float, Field(gt=0)])["schema"]["function"]["function"]
    assert function.func.__module__.startswith("pydantic._internal"), look_at("`_simpler` of shapes.py")
    assert function.keywords == {"gt": 0}, look_at("`_simpler` of shapes.py")


@pytest.mark.parametrize("cls", text_types().values(), ids=list(text_types()))
def test_the_schema_of_a_class_that_is_held_as_text_shows_the_class(cls):
    assert text_class_in(field_of(cls)["schema"]) is cls, look_at("`text_class_in` of shapes.py")


def test_pydantic_has_no_new_way_to_run_a_function():
    functions = {kind for kind in get_args(core_schema.CoreSchemaType) if kind.startswith("function")}
    known = {"function-before", "function-after", "function-wrap", "function-plain"}
    assert functions == known, look_at("`VALIDATORS` of schemas.py")


INTERNALS = re.compile(r"__(?:get_)?pydantic_\w+__|\bcore_schema\b|\bSchemaValidator\b|pydantic(?:_core)?\._")


def test_no_module_outside_the_package_touches_pydantics_core():
    outside = [path for path in SOURCE.rglob("*.py") if CORE not in path.parents]
    found = {str(path): names for path in outside if (names := INTERNALS.findall(path.read_text("utf-8")))}
    assert outside
    assert not found, "give these a function in colonnade.contracts.core, and call that"


def test_every_private_attribute_that_the_package_uses_is_pinned_here():
    used = {name for path in CORE.glob("*.py") for name in INTERNALS.findall(path.read_text("utf-8"))}
    assert used <= set(INTERNALS.findall(Path(__file__).read_text("utf-8")))
