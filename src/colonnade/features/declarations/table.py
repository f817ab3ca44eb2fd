"""A table's declaration, the `FeatureSource` that it and an aggregate both are, and views of either."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

from pydantic import ValidationError

from colonnade.contracts import Contract, Description, FieldSpec, ValueType, cells_of, field_checker, to_cell
from colonnade.errors import UsageError, did_you_mean
from colonnade.features.declarations.keys import KEY_KINDS, has_rules, key_text
from colonnade.features.declarations.rows import RowCodec
from colonnade.features.declarations.schema import TableSchema
from colonnade.features.times import MICROSECOND, given_us
from colonnade.spans import read_span

C = TypeVar("C", bound=Contract)

MAX_SPAN = timedelta(days=365_000)


class FeatureSource(ABC):
    """What a feature set reads from: some fields, their values for keys now, and their values in the past.

    Every source is computed from one stored table, whose commit a receipt names for it. A lookup and a join
    open that table, and the source makes its own reader from the table's.
    """

    name: str

    def __getstate__(self) -> dict[str, Any]:
        return without_caches(self)

    @property
    @abstractmethod
    def table(self) -> Table[Any]:
        """The table that it is computed from."""

    @property
    @abstractmethod
    def key_fields(self) -> tuple[str, ...]:
        """The fields of that table that it is looked up by."""

    @property
    @abstractmethod
    def features(self) -> tuple[str, ...]:
        """The fields that a join or a lookup adds."""

    @property
    @abstractmethod
    def description(self) -> Description:
        """The types of at least those fields."""

    @abstractmethod
    def reader(self, table_reader: Any) -> Any:
        """What serves its current values: a `read.readers.Reader`, made from a `TableReader`."""

    @abstractmethod
    def replayer(self, table_replayer: Any) -> Any:
        """What gives its past values to a join: a `join.protocol.Replayer`, made from a `TableReplayer`."""

    @abstractmethod
    def with_table_named(self, name: str) -> Self:
        """A copy of it whose table has another name."""

    @property
    def title(self) -> str:
        """How a message names it."""
        return f'table "{self.name}"'

    def key_contract(self, field: str) -> type[Contract]:
        """The contract that validates one field of the key."""
        return self.table.contract

    @cached_property
    def key_checkers(self) -> tuple[Callable[[Any], Any], ...]:
        """For each field of the key, what validates a value and gives it as its column holds it."""
        return tuple(cell_checker(self.key_contract(field), field) for field in self.key_fields)

    def key_text(self, key: object) -> str:
        """The stored form of a key given as a value, a tuple of values or a mapping of the key's fields."""
        checkers = self.key_checkers
        if len(checkers) == 1 and type(key) in (str, int):
            return key_text((checkers[0](key),))
        parts = [check(part) for check, part in zip(checkers, self._key_parts(key), strict=True)]
        if None in parts:
            raise self._refusal(f"key {key!r} has a null, which is in no group; give a value")
        return key_text(parts)

    def key_texts(self, keys: Iterable[object]) -> list[str]:
        if type(keys) is not list:
            if isinstance(keys, str | bytes | Mapping) or not isinstance(keys, Iterable):
                raise UsageError(f"{keys!r} is one key; give a list of keys")
            keys = list(keys)
        return list(map(str if self._need_no_check(keys) else self.key_text, keys))

    def select(self, *fields: str) -> View:
        """A view of only these fields. It may name a table's event time."""
        view = View.of(self)
        known = {name: field for field, name in view.columns.items()}
        table = view.table
        if view.source is table and table.event_time and table.event_time not in (*table.key, *view.columns):
            prefix = view.name.removesuffix(table.name)
            known.setdefault(prefix + table.event_time, table.event_time)
        if not fields:
            raise self._refusal(f"select names no field{did_you_mean('', known)}")
        for field in fields:
            if field in view.key:
                raise self._refusal(f'"{field}" is in the key, which the request holds; leave it out')
            if not isinstance(field, str) or field not in known:
                raise self._refusal(f'there is no "{field}" to select{did_you_mean(str(field), known)}')
        return replace(view, columns={known[field]: field for field in fields})

    def renamed(self, /, **names: str) -> View:
        """A view with fields under other names. A key field's name says which label column holds it."""
        view = View.of(self)
        known = (*view.key_fields, *view.columns)
        for field, name in names.items():
            if field not in known:
                raise UsageError(f'{self.title} joins no field "{field}"{did_you_mean(field, known)}')
            if not isinstance(name, str) or not name or name.startswith("_"):
                raise UsageError(
                    f'cannot rename "{field}" to {name!r}; give a name with no leading underscore'
                )
        key = tuple(names.get(part.field, part.column) for part in view.key_parts)
        return replace(view, key=key, columns={old: names.get(old, now) for old, now in view.columns.items()})

    def prefixed(self, prefix: str) -> View:
        """A view with `prefix` before the name of each field that it adds, and of its status."""
        view, name = View.of(self), checked_name(f"{prefix}{self.name}", "prefixed table")
        return replace(view, name=name, columns={old: f"{prefix}{now}" for old, now in view.columns.items()})

    @cached_property
    def _plain_key_kind(self) -> str | None:
        first, *others = (self.table.description[field].type for field in self.key_fields)
        return None if others or has_rules(first) else first.kind

    def _need_no_check(self, keys: list[Any]) -> bool:
        """Whether the contract is sure to give each key back as it is."""
        types = set(map(type, keys))
        if self._plain_key_kind == "str":
            return types == {str} and "".join(keys).isascii()
        return self._plain_key_kind == "int" and types == {int} and max(map(abs, keys)) < 2**63

    def _key_parts(self, key: object) -> Sequence[object]:
        fields = self.key_fields
        if isinstance(key, Mapping):
            if key.keys() == set(fields):
                return [key[field] for field in fields]
        elif len(parts := key if isinstance(key, tuple | list) else (key,)) == len(fields):
            return parts
        raise UsageError(
            f"the key of {self.title} is ({', '.join(fields)}), and {key!r} is not; "
            "give one value for each of those fields"
        )

    def _field(self, role: str, field: object) -> FieldSpec:
        """The field of its table that an option names."""
        description: Description = self.table.contract.describe()
        if not isinstance(field, str) or field not in description:
            hint = did_you_mean(str(field), description.names)
            raise self._refusal(f'{role} "{field}" is not a field of {description.name}{hint}')
        return description[field]

    def _refusal(self, problem: str) -> UsageError:
        return UsageError(f"{self.title}: {problem}")


class Table(FeatureSource, Generic[C]):
    """Rows that satisfy `contract`, one current row per `key`, and the history of every change.

    `event_time` names the field that says when a row became true. With none, that is when it was written, or
    the `as_of` of its load. A row is served until `ttl` after that time.
    Before the table's first write, a row counts as available from its `available_at` field, or else from
    `delay` after its event, or with neither from just after it. `retention` lets compaction drop changes that
    were committed longer ago. `accept_changed` names fields whose validators may differ from the stored ones.
    The table is stale once its feed has been quiet for over `max_lag`. `source` is what `sync` reads.
    """

    def __init__(
        self,
        name: str,
        contract: type[C],
        *,
        key: str | Sequence[str],
        event_time: str | None = None,
        ttl: timedelta | str | None = None,
        delay: timedelta | str | None = None,
        available_at: str | None = None,
        retention: timedelta | str | None = None,
        max_lag: timedelta | str | None = None,
        source: Any = None,
        accept_changed: Sequence[str] = (),
    ) -> None:
        self.name = checked_name(name, "table")
        self.contract = checked_contract(contract, f'table "{name}"')
        self.key = tuple(key) if isinstance(key, list | tuple) else (key,)
        self.event_time = event_time
        self.ttl = self._checked_span("ttl", ttl)
        self.delay = self._checked_span("delay", delay, least=timedelta(0))
        self.available_at = available_at
        self.retention = self._checked_span("retention", retention)
        self.max_lag = self._checked_span("max_lag", max_lag)
        self.source = source
        self.accept_changed = (accept_changed,) if isinstance(accept_changed, str) else tuple(accept_changed)
        self.has_windows = False
        """Whether an aggregate over the event time has been declared on it, which that aggregate sets."""
        self._check_key(contract.describe())
        self._check_times()

    def __repr__(self) -> str:
        return f"Table({self.name!r}, {self.contract.__name__}, key={self.key!r})"

    @cached_property
    def schema(self) -> TableSchema:
        # With no event to come after, a row counts from its time itself.
        delay = timedelta(0) if self.event_time is None and self.delay is None else self.delay
        return TableSchema(
            name=self.name,
            description=self.contract.describe(),
            key=self.key,
            event_time=self.event_time,
            available_at=self.available_at,
            ttl_us=None if self.ttl is None else self.ttl // MICROSECOND,
            delay_us=None if delay is None else delay // MICROSECOND,
            retention_us=None if self.retention is None else self.retention // MICROSECOND,
            timezone=(self._event_type and self._event_type.timezone) or self.contract.__timezone__,
            max_lag_us=None if self.max_lag is None else self.max_lag // MICROSECOND,
        )

    @property
    def _event_type(self) -> ValueType | None:
        return None if self.event_time is None else self.contract.describe()[self.event_time].type

    @property
    def table(self) -> Table[C]:
        return self

    @property
    def key_fields(self) -> tuple[str, ...]:
        return self.key

    @property
    def features(self) -> tuple[str, ...]:
        """All fields but the key and the event time."""
        return self.schema.features

    @property
    def description(self) -> Description:
        return self.schema.description

    def reader(self, table_reader: Any) -> Any:
        return table_reader

    def replayer(self, table_replayer: Any) -> Any:
        return table_replayer

    def with_table_named(self, name: str) -> Self:
        table = copy(self)
        table.name = name
        return table

    @cached_property
    def cells_of(self) -> Callable[[C], dict[str, Any]]:
        return cells_of(self.contract)

    @cached_property
    def codec(self) -> RowCodec:
        return RowCodec(self.schema)

    def given_us(self, moment: object, *, argument: str, now_us: int) -> int:
        """A time that a caller passed. Text may also be spelled as the event time's `Format` says."""
        if isinstance(moment, str) and (event := self._event_type) and event.format:
            spelled = Description(argument, (FieldSpec("at", replace(event, rules={}, validators=())),))
            with suppress(ValidationError):
                moment = field_checker(spelled.build(), "at")(moment)
        return given_us(moment, argument=argument, timezone=self.schema.timezone, now_us=now_us)

    def _checked_span(
        self, option: str, given: object, *, least: timedelta = MICROSECOND
    ) -> timedelta | None:
        if given is None:
            return None
        if (span := span_of(given, least=least)) is not None:
            return span
        raise self._refusal(
            f"{option} is {given!r}; give a {'positive ' if least else 'non-negative '}timedelta of at most "
            '1,000 years, such as timedelta(hours=1), or text such as "90s", "1h" or "7d"'
        )

    def _check_key(self, description: Description) -> None:
        if not self.key or len(set(self.key)) < len(self.key):
            raise self._refusal(f"key is {self.key!r}; name one field, or several different ones")
        for field in self.key:
            self._check_field("key", field, KEY_KINDS)
            if description[field].computed:
                raise self._refusal(f'key "{field}" is computed; use the fields that it is made of')

    def _check_times(self) -> None:
        if self.event_time is not None:
            self._check_field("event_time", self.event_time, ("datetime", "date"))
        elif self.available_at is not None:
            raise self._refusal(f'available_at needs an event_time; try event_time="{self.available_at}"')
        if self.available_at is not None:
            self._check_field("available_at", self.available_at, ("datetime", "date"))
            if self.available_at in (self.event_time, *self.key):
                raise self._refusal(f'available_at "{self.available_at}" must be a field of its own')

    def _check_field(self, role: str, field: str, kinds: Sequence[str]) -> None:
        spec = self._field(role, field)
        if spec.kind not in kinds:
            raise self._refusal(f'{role} "{field}" is {spec.type}; make it {" or ".join(kinds)}')
        if spec.nullable and role != "available_at":
            raise self._refusal(f'{role} "{field}" may be None; make it a required value')


@dataclass(frozen=True)
class KeyPart:
    """One part of a view's key: the row's `column` that holds it, and the `field` that checks it."""

    column: str
    field: str
    contract: type[Contract]
    is_validated: bool
    """Whether the column's values have already been through the field's validators."""
    is_hop: bool
    """Whether the column is another table's field or a derived feature, and not the request's."""

    @property
    def spec(self) -> FieldSpec:
        return self.contract.describe()[self.field]


@dataclass(frozen=True, eq=False)
class View(FeatureSource):
    """A source under a request's names: which columns hold its key, and what its fields are called."""

    source: FeatureSource
    name: str
    key: tuple[str, ...]
    columns: Mapping[str, str]
    """For each of the source's fields that it adds, the name in the row."""
    validated: frozenset[str] = frozenset()
    """The key's fields whose validators have already run on the columns that hold them."""
    hops: frozenset[str] = frozenset()
    """The key's fields that a feature set takes from other features."""

    @classmethod
    def of(cls, source: FeatureSource) -> View:
        if isinstance(source, View):
            return source
        if not isinstance(source, FeatureSource):
            raise UsageError(f"{source!r} is not a Table; pass the declaration itself")
        return cls(source, source.name, source.key_fields, {field: field for field in source.features})

    @property
    def table(self) -> Table[Any]:
        return self.source.table

    @property
    def key_fields(self) -> tuple[str, ...]:
        return self.source.key_fields

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(self.columns.values())

    @cached_property
    def description(self) -> Description:
        """Its features as a row has them: already validated, and null where the key is not found."""
        specs = self.source.description.without_validators()
        fields = (replace(specs[old].nullable_required(), name=new) for old, new in self.columns.items())
        return Description(self.name, tuple(fields))

    @property
    def title(self) -> str:
        return self.source.title.replace(f'"{self.source.name}"', f'"{self.name}"')

    def key_contract(self, field: str) -> type[Contract]:
        return self.source.key_contract(field)

    def reader(self, table_reader: Any) -> Any:
        return self.source.reader(table_reader)

    def replayer(self, table_replayer: Any) -> Any:
        if isinstance(self.source, Table):
            return table_replayer.selecting(tuple(self.columns))
        return self.source.replayer(table_replayer)

    def with_table_named(self, name: str) -> Self:
        source = self.source.with_table_named(name)
        return replace(self, source=source, name=self.name.removesuffix(self.source.name) + source.name)

    @property
    def status_column(self) -> str:
        return f"{self.name}_status"

    @cached_property
    def key_parts(self) -> tuple[KeyPart, ...]:
        return tuple(
            KeyPart(column, field, self.key_contract(field), field in self.validated, field in self.hops)
            for column, field in zip(self.key, self.key_fields, strict=True)
        )

    def key_text_in(self, request: Mapping[str, Any]) -> str | None:
        """The stored key that a checked request asks for, or `None` if a part of it is null.

        A hop's value that the table would refuse is no fault of the request's, and so counts as null.
        """
        parts = []
        for column, check, is_hop in self._key_checks:
            if (part := request[column]) is None:
                return None
            try:
                parts.append(check(part) if check else part)
            except ValidationError:
                if is_hop:
                    return None
                raise
        return key_text(parts)

    @cached_property
    def _key_checks(self) -> tuple[tuple[str, Callable[[Any], Any] | None, bool], ...]:
        return tuple(
            (
                part.column,
                None if part.is_validated else cell_checker(part.contract, part.field),
                part.is_hop,
            )
            for part in self.key_parts
        )


def span_of(given: object, *, least: timedelta = MICROSECOND) -> timedelta | None:
    """A timedelta, or text such as "1h", as a span. It is `None` if that is no span, or is out of bounds."""
    span = read_span(given) if isinstance(given, str) else given
    return span if isinstance(span, timedelta) and least <= span <= MAX_SPAN else None


def checked_name(name: str, what: str) -> str:
    # Names appear in receipts, URLs and column names.
    if isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,99}", name):
        return name
    article = "an" if what[0] in "aeiou" else "a"
    raise UsageError(
        f"{name!r} cannot name {article} {what}; "
        "use up to 100 letters, digits, _ and -, starting with a letter"
    )


def checked_table(table: Table[C]) -> Table[C]:
    if isinstance(table, Table):
        return table
    if isinstance(table, FeatureSource):
        raise UsageError(f"{table.title} is not a Table, and has no rows of its own; use {table.table.title}")
    raise UsageError(f"{table!r} is not a Table; pass the declaration itself")


def checked_contract(contract: type[C], owner: str) -> type[C]:
    if isinstance(contract, type) and issubclass(contract, Contract):
        return contract
    raise UsageError(f"{owner}: {contract!r} is not a contract; pass a subclass of colonnade.Contract")


def without_caches(declaration: object) -> dict[str, Any]:
    """An object's state less its cached properties, which are closures and classes that cannot be pickled."""
    return {
        name: value
        for name, value in vars(declaration).items()
        if not isinstance(getattr(type(declaration), name, None), cached_property)
    }


def cell_checker(contract: type[Contract], field: str) -> Callable[[Any], Any]:
    check, convert = field_checker(contract, field), to_cell(contract.describe()[field].type)
    return check if convert is None else lambda value: convert(check(value))
