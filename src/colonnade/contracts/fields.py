"""What a contract declares, as plain values: the type of a value, a field, and all the fields."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, tzinfo
from functools import cached_property
from typing import Any

from colonnade.contracts.column_types import BOUNDS, COLUMN_TYPES, LENGTHS, NARROW_INTS, Kind
from colonnade.errors import UsageError, did_you_mean

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1
_FLOAT32_MAX = 3.4e38
DECIMAL_DIGITS = 38
DEFAULT_DECIMAL_PLACES = 18
#: The `format` of a time that is given in seconds since 1970.
EPOCH_SECONDS = "%s"


@dataclass(frozen=True)
class ValueType:
    """The values that a field, or an item of a list, may hold."""

    kind: Kind
    nullable: bool = False
    strict: bool = False
    rules: Mapping[str, Any] = field(default_factory=dict, hash=False)
    choices: tuple[Any, ...] | None = None
    unit: str | None = None
    format: str | None = None
    timezone: str | None = None
    #: Each as when it runs, then its name: "before parse_term".
    validators: tuple[str, ...] = ()
    item: "ValueType | None" = None
    #: Those of a struct, or a dict's `key` and `value`.
    fields: "tuple[FieldSpec, ...]" = ()
    #: What it is, where that is not its kind's plain type: a narrow number such as "Float32", a class that is
    #: held as text such as "HttpUrl", a list that is a "set", or a struct that is a "tuple".
    form: str | None = None
    #: The Enum, the container, or the class of a record or of text. A stored description has only the values.
    cls: Any = field(default=None, compare=False)
    #: Whether a time stays in its own zone for now, because a validator has yet to see it.
    keeps_zone: bool = field(default=False, compare=False, repr=False)

    def __str__(self) -> str:
        if self.choices is not None:
            name = f"Literal[{', '.join(map(repr, self.choices))}]"
        elif self.kind == "list":
            name = f"{self.form or 'list'}[{self.item}]"
        elif self.kind == "dict" or self.form == "tuple":
            name = f"{self.form or 'dict'}[{', '.join(str(spec.type) for spec in self.fields)}]"
        elif self.kind == "struct":
            name = "{" + ", ".join(f"{spec.name}: {spec.type}" for spec in self.fields) + "}"
        else:
            name = self.form or COLUMN_TYPES[self.kind].python.__name__
        return f"{name} | None" if self.nullable else name

    @property
    def decimal_places(self) -> int:
        """The scale of a Decimal's column."""
        most = min(self.rules.get("max_digits", DECIMAL_DIGITS), DEFAULT_DECIMAL_PLACES)
        return int(self.rules.get("decimal_places", most))

    @property
    def int_range(self) -> tuple[int, int]:
        """The least and the greatest int that its column holds."""
        return NARROW_INTS.get(self.form or "", (INT64_MIN, INT64_MAX))

    @property
    def is_held_as_text(self) -> bool:
        return self.kind == "str" and self.form is not None

    @property
    def entries(self) -> "ValueType":
        """A dict's type as a list of its entries, each a struct of `key` and `value`."""
        return ValueType("list", rules=self.rules, item=ValueType("struct", fields=self.fields))

    @property
    def innermost(self) -> "ValueType":
        """The type inside any lists."""
        return self.item.innermost if self.item else self

    @property
    def has_validators(self) -> bool:
        inside = self.item.has_validators if self.item else any(spec.has_validators for spec in self.fields)
        return bool(self.validators) or inside

    @property
    def reads_raw(self) -> bool:
        """Whether a validator of the user's sees the input before it is typed."""
        return any(not validator.startswith("after") for validator in self.validators)

    @property
    def wants_instances(self) -> bool:
        """Whether it is a strict Enum, UUID or tuple, which takes only its instances and its cells."""
        return self.strict and (bool(self.choices) or self.kind == "uuid" or self.cls is tuple)

    @property
    def vectorised(self) -> bool:
        """Whether Polars can tell that a value is certainly valid."""
        if self.has_validators or self.wants_instances:
            return False
        if self.is_held_as_text:
            return self.form in ("IPv4Address", "IPvAnyAddress")
        if self.kind == "dict":
            return self.entries.vectorised
        if self.item:
            # Of 0.0 and -0.0, a set keeps whichever came first.
            is_certain = self.form is None or self.item.kind != "float"
            return self.rules.keys() <= set(LENGTHS) and self.item.vectorised and is_certain
        if self.kind == "struct":
            return all(spec.type.vectorised and not spec.sources for spec in self.fields)
        return self.rules.keys() <= set(COLUMN_TYPES[self.kind].vectorised_rules)

    def keeping_zone(self) -> "ValueType":
        """This type with its times left in the zone that they were given in."""
        return replace(self, keeps_zone=True, item=self.item and self.item.keeping_zone())

    @property
    def float32_bounds(self) -> dict[float, float]:
        """The bounds that fail their own rule as a Float32, such as `le=0.1`: rounded value to bound."""
        rounded = {}
        for name in BOUNDS if self.kind == "float" else ():
            if 0 < abs(bound := self.rules.get(name, 0)) < _FLOAT32_MAX:
                near = to_float32(bound)
                if float(f"{near:.7g}") == bound and (near > bound if name in ("le", "gt") else near < bound):
                    rounded[near] = bound
        return rounded

    def for_display(self, value: Any) -> Any:
        """A value or a bound of this type, with each Float32 in its fewest digits: 0.1, not 0.100000001."""
        if self.form == "Float32" and type(value) is float:
            return shortest_float32(value)
        if self.item and self.innermost.form == "Float32" and type(value) in (list, tuple):
            return type(value)(map(self.item.for_display, value))
        return value

    def without_validators(self, *, keep_rules: bool = True) -> "ValueType":
        """This type for values that have been checked, and so must not be transformed again."""
        keep_rules = keep_rules and all(validator.startswith("before") for validator in self.validators)
        if keep_rules:
            # A date that was in the future when it was written stays valid.
            rules = {name: rule for name, rule in self.rules.items() if not name.startswith("now_")}
        elif self.kind == "decimal":
            rules = {"decimal_places": self.decimal_places}
        else:
            rules = {name: rule for name, rule in self.rules.items() if name == "allow_inf_nan"}
        fields = tuple(spec.without_validators(keep_rules=keep_rules) for spec in self.fields)
        same_class = self.kind != "struct" or (fields == self.fields and not self.validators)
        return replace(
            self,
            strict=False,
            rules=rules,
            validators=(),
            item=self.item and self.item.without_validators(keep_rules=keep_rules),
            fields=fields,
            cls=self.cls if same_class else None,
        )


@dataclass(frozen=True)
class FieldSpec:
    """One field of a contract, which is one column of its frames."""

    name: str
    type: ValueType
    required: bool = True
    #: As its column holds it: an Enum's value, a nested contract as a dict.
    default: Any = field(default=None, hash=False)
    default_factory: str | None = None
    #: Where a field with an alias is looked for, in order: each a key, then any steps into its value.
    sources: tuple[tuple[str | int, ...], ...] = ()
    unique: bool = False
    #: Whether it is marked with `Id()`, and so is no input of a model.
    identifies: bool = False
    computed: bool = False
    #: Whether its validators or its default can see the row's other fields.
    reads_row: bool = False

    @property
    def kind(self) -> Kind:
        return self.type.kind

    @property
    def nullable(self) -> bool:
        return self.type.nullable

    @property
    def unit(self) -> str | None:
        return self.type.unit

    @property
    def format(self) -> str | None:
        return self.type.format

    @property
    def choices(self) -> tuple[Any, ...] | None:
        return self.type.choices

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it may be read from. The first one present is used."""
        return () if self.computed else tuple(str(source[0]) for source in self.sources) or (self.name,)

    @property
    def column(self) -> str:
        return str(self.sources[0][0]) if self.sources else self.name

    @property
    def aliases(self) -> tuple[str, ...]:
        return tuple(column for column in self.columns if column != self.name)

    @property
    def has_validators(self) -> bool:
        return self.type.has_validators or self.computed or self.default_factory is not None

    @property
    def needs_whole_row(self) -> bool:
        return self.computed or self.reads_row or any(len(source) > 1 for source in self.sources)

    def without_validators(self, *, keep_rules: bool = True) -> "FieldSpec":
        """This field under its own name, for values that have passed its validators once."""
        return FieldSpec(
            self.name,
            self.type.without_validators(keep_rules=keep_rules and not self.computed),
            required=self.required or self.default_factory is not None,
            default=self.default,
            identifies=self.identifies,
        )

    def nullable_required(self) -> "FieldSpec":
        """This field as a lookup gives it: None if there is no row, but never left out."""
        return replace(
            self, type=replace(self.type, nullable=True), required=True, default=None, default_factory=None
        )


@dataclass(frozen=True, repr=False)
class ContractSpec:
    """What a class declares: its fields, and the validators of a whole record."""

    name: str
    fields: tuple[FieldSpec, ...]
    #: Each as when it runs, then its name: "after check_dates".
    model_validators: tuple[str, ...] = ()

    def __getitem__(self, name: str) -> FieldSpec:
        for spec in self.fields:
            if spec.name == name:
                return spec
        raise UsageError(f'{self.name} has no field "{name}"{did_you_mean(name, self.names)}')

    def __contains__(self, name: object) -> bool:
        return name in self.names

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(spec.name for spec in self.fields)

    @cached_property
    def input_fields(self) -> tuple[FieldSpec, ...]:
        """The fields that data gives: all but the computed ones."""
        return tuple(spec for spec in self.fields if not spec.computed)

    @property
    def has_validators(self) -> bool:
        """Whether it needs the user's Python: validators, computed fields or default factories."""
        return bool(self.model_validators) or any(spec.has_validators for spec in self.fields)

    @cached_property
    def reshapes_records(self) -> bool:
        """Whether user code sees a record before its fields are read, and so may add or rename them."""
        return any(not validator.startswith("after") for validator in self.model_validators)

    @cached_property
    def sees_rows(self) -> bool:
        """Whether any of the user's code sees more than one field."""
        return bool(self.model_validators) or any(spec.reads_row for spec in self.fields)

    @cached_property
    def needs_whole_rows(self) -> bool:
        return bool(self.model_validators) or any(spec.needs_whole_row for spec in self.fields)

    def path_of(self, spec: FieldSpec) -> str:
        """How a frame's column is checked: in Polars, or by pydantic for each distinct value or each row."""
        if self.needs_whole_rows:
            return "each row"
        return "vectorised" if spec.type.vectorised else "each value"


def to_float32(number: float) -> float:
    """The nearest 32-bit float, which is infinite beyond their range."""
    return array("f", (number,))[0]


def shortest_float32(number: float) -> float:
    """The number of the fewest digits that rounds to this 32-bit one."""
    shorter = (float(f"{number:.{digits}g}") for digits in range(1, 10))
    return next((each for each in shorter if to_float32(each) == number), number)


def zone_named(name: str) -> tzinfo:
    """The zone that `timezone=` names."""
    if name == "UTC":
        return UTC
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, OSError, TypeError, ValueError):
        raise UsageError(
            f'timezone={name!r} is not the name of a time zone; use one such as "UTC" or "Europe/Paris"'
        ) from None
