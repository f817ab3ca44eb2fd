"""Reads what a class declares from pydantic's core schema, and refuses what no column can hold."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC
from typing import Any, cast

from pydantic.dataclasses import is_pydantic_dataclass
from pydantic_core import ValidationError

from colonnade.contracts.column_types import BOUNDS, COLUMN_TYPES, NESTED, Kind
from colonnade.contracts.core.cells import to_cell
from colonnade.contracts.core.markers import MARKERS, Format, Id, Marker, Narrow, Unique, Unit, Zone
from colonnade.contracts.core.safe_defaults import type_checker
from colonnade.contracts.core.schemas import (
    DECLARATION,
    NOT_RULES,
    Resolve,
    Schema,
    fields_in,
    is_enum_value,
    layer,
    model_validators,
    name_of,
    parser_of,
)
from colonnade.contracts.core.shapes import CONTAINERS, RECORDS, parts_of, simplified, text_class_in
from colonnade.contracts.fields import (
    DECIMAL_DIGITS,
    INT64_MAX,
    INT64_MIN,
    FieldSpec,
    ValueType,
    to_float32,
    zone_named,
)
from colonnade.contracts.scalars import in_utc
from colonnade.contracts.text_types import URL_RULES, text_types, url_rules
from colonnade.errors import UsageError

_UNSAID = (("microseconds_precision", "truncate"), ("regex_engine", "rust-regex"))
_RECURSIVE = "no column can hold a type that contains itself; refer to it by a key"
_RULES_IN_CONFIG = {
    "float": {"allow_inf_nan": "allow_inf_nan"},
    "str": {
        **{f"str_{rule}": rule for rule in ("min_length", "max_length", "strip_whitespace")},
        "str_to_lower": "to_lower",
        "str_to_upper": "to_upper",
        **{rule: rule for rule in ("coerce_numbers_to_str", "regex_engine")},
    },
}
_INSTEAD = {
    "union": "choose one type (a float also takes ints, and one Literal takes many values)",
    "tagged-union": "give each case its own optional field",
    "any": "say what it holds, as in list[int] or dict[str, float], or keep it as JSON in a str",
}
#: The keywords of JSON Schema and OpenAPI that only describe.
_ANNOTATIONS = {
    "title", "description", "example", "examples", "deprecated", "format", "readOnly", "writeOnly",
    "contentEncoding", "contentMediaType", "externalDocs",
}  # fmt: skip
_INSTEAD_OF_KEYWORD = {
    "unique": "write Annotated[int, Unique()]",
    "isin": 'write the choices as Literal["a", "b"]',
    "nullable": 'add "| None" to the type',
    "unit": 'write Annotated[float, Unit("%")]',
}
_HELD = (
    f"use {', '.join(column.python.__name__ for column in COLUMN_TYPES.values())}, a Literal, an Enum, "
    "a URL, an IP address, a list, a set, a tuple, a dict or a nested contract"
)


class _Undeclarable(Exception):
    """Why a field cannot be part of a contract. Whoever catches it knows which field."""


def read_fields(schema: Schema, resolve: Resolve, *, timezone: str | None) -> tuple[FieldSpec, ...]:
    """The fields of a model's schema, then its computed fields."""
    try:
        return _Reader(resolve, {}, timezone, ()).fields(schema)
    except _Undeclarable as error:
        raise UsageError(f"{layer(schema, 'model')['cls'].__name__}: {error}") from None


def require_enforceable(owner: str, fields: Iterable[FieldSpec], *, nested: bool = False) -> None:
    """Refuse a declaration that would not do what it says. A stored description is never judged so."""
    readers: dict[tuple[str | int, ...], str] = {}
    for spec in fields:
        place = f"{owner}.{spec.name}"
        if spec.unique and nested:
            raise UsageError(
                f"{place}: Unique() does not hold inside a nested contract; put it on an outer field"
            )
        for source in spec.sources or [(spec.name,)]:
            if (other := readers.setdefault(source, spec.name)) != spec.name:
                raise UsageError(
                    f'{place}: "{".".join(map(str, source))}" would also fill {other}, as a field is read by '
                    "its name and by its alias; rename one of the two"
                )
        require_enforceable(place, spec.type.innermost.fields, nested=True)


@dataclass(frozen=True, eq=False, repr=False)
class _Reader:
    """Reads one model's schema, under that model's settings."""

    resolve: Resolve
    config: Schema
    timezone: str | None
    #: The classes and aliases being read, to notice one that contains itself.
    within: tuple[object, ...]

    def fields(self, schema: Schema) -> tuple[FieldSpec, ...]:
        model = layer(schema, "model")
        if model.get("root_model") or model["config"].get("extra_fields_behavior") == "allow":
            raise _Undeclarable('no column can hold a RootModel or extra="allow"; declare each field')
        reader = replace(self._entering(model["cls"]), config=model["config"])
        return reader._fields(model["cls"].__name__, fields_in(model))

    def _fields(self, owner: str, declared: dict[str, Schema]) -> tuple[FieldSpec, ...]:
        specs = []
        for name, field in declared.items():
            try:
                specs.append(self._field(name, field))
            except _Undeclarable as error:
                raise UsageError(f"{owner}.{name}: {error}") from None
        return tuple(specs)

    def _entering(self, owner: object) -> "_Reader":
        if owner in self.within:
            raise _Undeclarable(_RECURSIVE)
        return replace(self, within=(*self.within, owner))

    def _field(self, name: str, field: Schema) -> FieldSpec:
        seen: list[object] = []
        if field.get("type") == "computed-field":
            value_type = self._type(field["return_schema"], seen)
            if Unique() in seen:
                raise _Undeclarable("Unique() does not hold on a computed field; put it on one that is given")
            return FieldSpec(name, value_type, identifies=Id() in seen, computed=True)
        _require_known_keywords(field)
        schema = field["schema"]
        has_default = schema["type"] == "default"
        value_type = self._type(schema["schema"] if has_default else schema, seen)
        spec = FieldSpec(
            name,
            value_type,
            sources=self._sources(name, field.get("validation_alias")),
            unique=Unique() in seen,
            identifies=Id() in seen,
            reads_row="with-info" in seen or schema.get("default_factory_takes_data", False),
        )
        if spec.unique and spec.kind in NESTED:
            raise _Undeclarable("Unique() is for a field of single values; put it on an identifier")
        return self._with_default(spec, schema) if has_default else spec

    def _with_default(self, spec: FieldSpec, schema: Schema) -> FieldSpec:
        factory = schema.get("default_factory")
        if factory not in (None, list, tuple, set, frozenset, dict):
            return replace(spec, required=False, default_factory=name_of(factory))
        default = factory() if factory else schema["default"]
        if schema.get("validate_default", self.config.get("validate_default")) and spec.has_validators:
            return replace(spec, required=False, default_factory=f"validated {default!r}")
        try:
            value = type_checker(spec.type)(default)
        except ValidationError as error:
            fix = f"declare it as {spec.type} | None" if default is None else "change the default"
            if isinstance(default, Marker):
                fix = f"a marker goes in the type, as in Annotated[{spec.type}, ...]"
            raise _Undeclarable(
                f"its default, {default!r}, is refused ({error.errors()[0]['msg']}); {fix}"
            ) from None
        convert = to_cell(spec.type)
        return replace(spec, required=False, default=convert(value) if convert else value)

    def _sources(self, name: str, alias: Any) -> tuple[tuple[str | int, ...], ...]:
        if alias is None or self.config.get("validate_by_alias") is False:
            return ()
        paths = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
        by_name = [[name]] if self.config.get("validate_by_name") else []
        sources = tuple(dict.fromkeys(map(tuple, [*paths, *by_name])))
        return () if sources == ((name,),) else sources

    def _type(self, schema: Schema, seen: list[object]) -> ValueType:
        """`seen` gathers what bears on the whole field: its markers, and how its validators are called."""
        _require_known_keywords(schema := simplified(schema))
        markers = schema.get("metadata", {}).get(MARKERS, ())
        zoned = (replace(self, timezone=each.name) for each in markers if isinstance(each, Zone))
        value_type = next(zoned, self)._unmarked(schema, seen)
        for marker in markers:
            seen.append(marker)
            value_type = _marked(value_type, marker)
        return value_type

    def _unmarked(self, schema: Schema, seen: list[object]) -> ValueType:
        if nested := schema.get("metadata", {}).get(DECLARATION):
            cls = layer(schema, "model")["cls"]
            return ValueType("struct", fields=nested.fields, validators=nested.model_validators, cls=cls)
        if cls := text_class_in(schema):
            return self._text(schema, cls)
        match schema["type"]:
            case "definition-ref":
                return self._referred(schema, seen)
            case "nullable":
                return replace(self._type(schema["schema"], seen), nullable=True)
            case "function-after" if is_enum_value(schema):
                return replace(self._type(schema["schema"], seen), cls=None)
            case "function-before" | "function-after" | "function-wrap":
                return self._validated(schema["schema"], schema, seen)
            case "function-plain" | "any" if "schema" in schema.get("serialization", {}):
                return self._validated(schema["serialization"]["schema"], schema, seen)
            case "chain":
                return self._validated(schema["steps"][0], schema, seen)
            case "literal":
                # Only one that was built in place of a strict Enum is strict.
                return replace(_one_of(schema["expected"]), strict=schema.get("strict", False))
            case "enum":
                values = _one_of([member.value for member in schema["members"]])
                return replace(values, strict=self._is_strict(schema), cls=schema["cls"])
            case "list" | "set" | "frozenset" | "deque":
                return self._list(schema, schema.get("items_schema", {"type": "any"}), seen)
            case "tuple" if schema.get("variadic_item_index") == 0 and len(schema["items_schema"]) == 1:
                return self._list(schema, schema["items_schema"][0], seen)
            case "dict":
                return self._dict(schema, seen)
            case kind if kind in RECORDS and "variadic_item_index" not in schema:
                return self._record(schema, seen)
            case "datetime" if schema.get("tz_constraint") == "naive":
                rules = self._rules({**schema, "type": "naive", "tz_constraint": None})
                return ValueType("naive", strict=self._is_strict(schema), rules=rules)
            case "model":
                fields, validators = self.fields(schema), model_validators(schema)
                return ValueType("struct", fields=fields, validators=validators, cls=schema["cls"])
            case kind if kind in COLUMN_TYPES:
                zone = self.timezone if kind == "datetime" else None
                return ValueType(
                    kind, strict=self._is_strict(schema), rules=self._rules(schema), timezone=zone
                )
        raise _Undeclarable(f"no column can hold this type; {_INSTEAD.get(schema['type'], _HELD)}")

    def _referred(self, schema: Schema, seen: list[object]) -> ValueType:
        try:
            target = self.resolve(schema)
        except LookupError:
            raise _Undeclarable(_RECURSIVE) from None
        return self._entering(schema["schema_ref"])._type(target, seen)

    def _validated(self, inner: Schema, schema: Schema, seen: list[object]) -> ValueType:
        call = schema.get("function", {"type": "no-info", "function": None})
        seen.append(call["type"])
        value_type = self._type(inner, seen)
        when = {"chain": "after", "any": "plain"}.get(
            schema["type"], schema["type"].removeprefix("function-")
        )
        name = f"{when} {name_of(call['function']) if call['function'] else schema['type']}"
        return replace(value_type, validators=(*value_type.validators, name))

    def _list(self, schema: Schema, item: Schema, seen: list[object]) -> ValueType:
        item_type = self._type(item, seen)
        cls, rules = CONTAINERS[schema["type"]], self._rules(schema)
        if cls not in (set, frozenset):
            strict = self._is_strict(schema) and cls in (None, tuple)
            return ValueType("list", strict=strict, rules=rules, item=item_type, cls=cls)
        if item_type.kind in NESTED:
            raise _Undeclarable(f"a set's column holds single values, not {item_type}; use a list")
        return ValueType("list", rules=rules, item=item_type, form="set", cls=cls)

    def _dict(self, schema: Schema, seen: list[object]) -> ValueType:
        key, value = (
            FieldSpec(name, self._type(part["schema"], seen)) for name, part in parts_of(schema).items()
        )
        if key.nullable or key.kind not in ("str", "int", "uuid", "date"):
            raise _Undeclarable(
                f"a dict's keys are text, ints, UUIDs or dates, not {key.type}; use one of those"
            )
        return ValueType(
            "dict", strict=self._is_strict(schema), rules=self._rules(schema), fields=(key, value)
        )

    def _record(self, schema: Schema, seen: list[object]) -> ValueType:
        """An instance of one is read as input, so it must have no code that has already run on its values."""
        cls, config = schema.get("cls", tuple), schema.get("config", self.config)
        own_code = f"{cls.__name__} runs code of its own when it is made; declare it as a nested contract"
        if schema.get("post_init") or schema.get("schema", {}).get("type", "").startswith("function"):
            raise _Undeclarable(own_code)
        parts = parts_of(schema)
        is_open = "allow" in (config.get("extra_fields_behavior"), schema.get("extra_behavior"))
        if (
            is_open
            or not parts
            or any(part.get("init_only") or not part.get("init", True) for part in parts.values())
        ):
            raise _Undeclarable(
                f"no column can hold {cls.__name__}; declare each field, as one that is given"
            )
        reader = replace(self if cls is tuple else self._entering(cls), config=config)
        fields = (
            reader._fields(cls.__name__, parts)
            if cls is not tuple
            else tuple(FieldSpec(name, self._type(part["schema"], seen)) for name, part in parts.items())
        )
        record = ValueType("struct", fields=fields, form="tuple" if issubclass(cls, tuple) else None, cls=cls)
        if is_pydantic_dataclass(cls) and (
            record.has_validators or cls.__pydantic_decorators__.model_validators
        ):
            raise _Undeclarable(own_code)
        return record

    def _text(self, schema: Schema, cls: type) -> ValueType:
        form = next(base.__name__ for base in cls.__mro__ if base in text_types().values())
        url, usual = schema.get("schema", {}), url_rules(text_types()[form])
        if "Url" in form and (url.get("preserve_empty_path") or self.config.get("url_preserve_empty_path")):
            raise _Undeclarable("a URL is held in its usual form; drop preserve_empty_path, or use str")
        rules = {name: url[name] for name in sorted(URL_RULES & url.keys()) if url[name] != usual.get(name)}
        return ValueType("str", strict=self._is_strict(schema), rules=rules, form=form, cls=cls)

    def _is_strict(self, schema: Schema) -> bool:
        return bool(schema.get("strict", self.config.get("strict")))

    def _rules(self, schema: Schema) -> dict[str, Any]:
        inherited = _RULES_IN_CONFIG.get(schema["type"], {})
        said = {rule: self.config[setting] for setting, rule in inherited.items() if setting in self.config}
        said |= {rule: value for rule, value in schema.items() if rule not in NOT_RULES}
        rules = {
            rule: self._bound(schema["type"], value) if rule in (*BOUNDS, "multiple_of") else value
            for rule, value in sorted(said.items())
            if value is not None and value is not False and (rule, value) not in _UNSAID
        }
        if isinstance(pattern := rules.get("pattern"), re.Pattern):
            flags = "".join(letter for letter in "aimsx" if pattern.flags & re.RegexFlag[letter.upper()])
            inline = f"(?{flags})" if flags and not pattern.pattern.startswith(f"(?{flags})") else ""
            rules |= {"pattern": inline + pattern.pattern, "regex_engine": "python-re"}
        _require_a_column(schema["type"], rules)
        return rules

    def _bound(self, kind: str, bound: Any) -> Any:
        try:
            value = parser_of(kind)(bound)
        except ValidationError:
            raise _Undeclarable(f"its bound {bound!r} is no {kind}; give one that is") from None
        return (
            in_utc(value, zone_named(self.timezone) if self.timezone else UTC)
            if kind == "datetime"
            else value
        )


def _require_known_keywords(schema: Schema) -> None:
    """Pydantic moves an unknown keyword of `Field` to `json_schema_extra`, and checks nothing."""
    extra = schema.get("metadata", {}).get("pydantic_js_extra")
    for keyword in extra if isinstance(extra, dict) else ():
        if keyword not in _ANNOTATIONS and not keyword.startswith(("x-", "$")):
            fix = _INSTEAD_OF_KEYWORD.get(keyword, "use a keyword of pydantic's Field, or a validator")
            raise _Undeclarable(
                f"Field({keyword}=...) checks nothing; {fix}. If it is a note for the JSON Schema, "
                f'write json_schema_extra={{"x-{keyword}": ...}}'
            )


def _require_a_column(kind: str, rules: dict[str, Any]) -> None:
    if kind == "datetime" and rules.get("tz_constraint", "aware") != "aware":
        raise _Undeclarable(
            "a datetime comes back in UTC; use datetime, or NaiveDatetime for one with no zone"
        )
    if kind == "decimal" and max(rules.get("max_digits", 0), rules.get("decimal_places", 0)) > DECIMAL_DIGITS:
        raise _Undeclarable(f"no column can hold more than {DECIMAL_DIGITS} digits; ask for fewer")
    if kind == "decimal" and "allow_inf_nan" in rules:
        raise _Undeclarable("no column can hold an infinite Decimal; use a float")


def _one_of(values: list[Any]) -> ValueType:
    choices = tuple(value for value in values if value is not None)
    kinds = {type(value).__name__ for value in choices}
    if len(kinds) != 1 or not kinds <= {"int", "float", "bool", "str", "bytes"}:
        raise _Undeclarable(
            f"no column can hold the choices {values}; make them all text, or all ints, or use a whole Enum"
        )
    if kinds == {"int"} and not all(INT64_MIN <= value <= INT64_MAX for value in choices):
        raise _Undeclarable("no column can hold a choice beyond 64 bits; make it text")
    return ValueType(cast(Kind, kinds.pop()), nullable=None in values, choices=choices)


def _marked(value_type: ValueType, marker: Marker) -> ValueType:
    match marker:
        case Unit(symbol):
            if value_type.kind not in ("int", "float", "decimal") or value_type.choices:
                raise _Undeclarable(f"Unit is for an int, a float or a Decimal, not {value_type}")
            return replace(value_type, unit=symbol)
        case Format(pattern):
            if value_type.kind not in ("date", "datetime", "naive", "time"):
                raise _Undeclarable(f"Format is for a date, a datetime or a time, not {value_type}")
            if value_type.kind != "time" and not marker.has_year:
                raise _Undeclarable(f"Format({pattern!r}) has no year; add %Y")
            return replace(value_type, format=pattern)
        case Narrow("Float32"):
            if "multiple_of" in value_type.rules:
                raise _Undeclarable("a Float32 is rounded, and so is seldom a multiple; use float or Decimal")
            bounds = {name: to_float32(value_type.rules[name]) for name in BOUNDS if name in value_type.rules}
            return replace(value_type, form="Float32", rules={**value_type.rules, **bounds})
        case Narrow(name):
            return replace(value_type, form=name)
    return value_type
